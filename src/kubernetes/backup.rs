//! The reads of a backup, and the writes of a restore.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use http::Method;
use kube::Config;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::login::Origin;
use super::query::Query;
use super::{Error, JSON, Kubernetes, MERGE, collection_path, object_path};
use crate::model::backup::{Backup, Server};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::Live;
use crate::model::restore::Write;

/// Not the manager that applies, which removes the fields that it owns and leaves out.
const FIELD_MANAGER: &str = "labform-restore";
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

impl Server {
    /// None without an authority of its own, since any server could then pass for it.
    pub(super) fn of(config: &Config) -> Option<Self> {
        let certificates = config.root_cert.as_ref().filter(|_| !config.accept_invalid_certs)?;
        let mut url = url::Url::parse(&config.cluster_url.to_string()).ok()?;
        url.set_username("").and(url.set_password(None)).ok()?;
        Some(Self {
            url: url.into(),
            authorities: certificates.iter().map(|der| BASE64_STANDARD.encode(der)).collect(),
        })
    }
}

impl Kubernetes {
    /// Every kind that a backup holds, whole. A kind that cannot be listed says why.
    pub async fn observe_for_backup(&self, namespace: &str) -> Live {
        let listing = |kind| async move {
            (kind, self.listing_of(&Query { is_whole: true, ..Query::new(kind, namespace) }, "").await)
        };
        Live::of(join_all(Backup::KINDS.map(listing)).await.into_iter().collect())
    }

    pub fn identity(&self) -> Option<&Server> {
        self.identity.as_deref()
    }

    /// Whether something answers there with a certificate from those authorities. It is sent no credentials.
    pub async fn answers(server: &Server) -> bool {
        let probe = async {
            let mut config = Config::new(server.url.parse().ok().filter(|_| server.url.starts_with("https://"))?);
            let certificates = server.authorities.iter().map(|encoded| BASE64_STANDARD.decode(encoded).ok());
            config.root_cert = Some(certificates.collect::<Option<_>>()?);
            let old = Self::new(config, Origin::Fixed).ok()?;
            Some(matches!(
                old.exchange_once(Method::GET, "/version", JSON, None).await,
                Ok(_) | Err(Error::Refused { .. })
            ))
        };
        timeout(PROBE_TIMEOUT, probe).await == Ok(Some(true))
    }

    pub async fn restore(&self, key: &ObjectKey, write: &Write) -> Result<(), Error> {
        match write {
            Write::Create(body) => {
                let path = format!("{}?fieldManager={FIELD_MANAGER}", collection_path(key.kind, &key.namespace));
                self.send(Method::POST, &path, JSON, Some(body)).await.map(drop)
            }
            Write::Patch(patch) => self.merge(key, "", patch).await.map(drop),
            Write::Status(patch) => self.merge(key, "/status", patch).await.map(drop),
            Write::Discard(uid) => match self.discard(key, uid).await {
                Err(error) if error.is_not_found() => Ok(()),
                outcome => outcome,
            },
        }
    }

    /// CAPMOX destroys a VM only for a ProxmoxMachine that lingers with its finalizer. Other controllers put theirs back
    /// even during a pause, but cannot once the object is being deleted.
    async fn discard(&self, key: &ObjectKey, uid: &str) -> Result<(), Error> {
        let release = json!({"metadata": {"uid": uid, "finalizers": null}});
        let released = self.merge(key, "", &release).await?;
        let version = (key.kind == Kind::ProxmoxMachine).then(|| &released["metadata"]["resourceVersion"]);
        let options =
            json!({"preconditions": {"uid": uid, "resourceVersion": version}, "propagationPolicy": "Background"});
        self.send(Method::DELETE, &object_path(key), JSON, Some(&options)).await?;
        self.merge(key, "", &release).await.map(drop)
    }

    async fn merge(&self, key: &ObjectKey, subresource: &str, patch: &Value) -> Result<Value, Error> {
        let path = format!("{}{subresource}?fieldManager={FIELD_MANAGER}", object_path(key));
        self.send(Method::PATCH, &path, MERGE, Some(patch)).await
    }
}
