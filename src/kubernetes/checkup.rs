//! What `doctor` reads from the management cluster. It writes nothing: an access review stores no object.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Error, Kubernetes};
use crate::base::json::{items, text};
use crate::model::checkup::{CAPMOX, Controller, Credentials, Management, PROVIDER_LABEL, manager};
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::live::Known;
use crate::model::providers::HELM;
use crate::model::proxmox::rights::is_token_id;

/// A Secret's keys and values.
type Data = BTreeMap<String, String>;

impl Kubernetes {
    pub async fn checkup(&self, lab: Option<&Desired>) -> Result<Management, Error> {
        let namespace = lab.map_or("default", |lab| &lab.namespace);
        let secret = lab.and_then(|lab| lab.proxmox.as_ref()?.credentials_secret.as_deref());
        let (version, served) = tokio::try_join!(self.version(), self.served())?;
        let deployments = known(self.providers().await);
        let providers = deployments
            .as_ref()
            .map_err(Clone::clone)
            .map(|list| items(&list["items"]).iter().map(labelled).collect::<BTreeMap<_, _>>());
        let manager_credentials = match providers.as_ref().map(|all| all.get(CAPMOX)) {
            Ok(Some(manager)) => known(self.manager_credentials(manager).await),
            Ok(None) => Ok(None),
            Err(reason) => Err(reason.clone()),
        };
        let lab_secret = match secret {
            Some(name) => known(self.secret(namespace, name).await),
            None => Ok(None),
        };
        let helm = providers.as_ref().ok().and_then(|all| all.get(HELM).or(all.get("helm")).copied());
        let helm_on_rancher = self.helm_on_rancher(lab, helm).await.map(known);
        let (denied, denied_in_attached) = self.denied(namespace, lab).await;
        Ok(Management {
            version,
            served,
            controllers: providers
                .map(|all| all.into_iter().map(|(label, found)| (label, Controller::of(found))).collect()),
            denied,
            denied_in_attached,
            helm_on_rancher,
            manager_credentials,
            lab_credentials: lab_secret.map(|data| data.as_ref().map(secret_credentials)),
        })
    }

    /// The ID of the token that CAPMOX uses for a lab, if that can be read. The manager's own overrides the Secret.
    pub async fn capmox_token(&self, namespace: &str, secret: Option<&str>) -> Option<String> {
        let deployments = self.providers().await.ok()?;
        let manager = items(&deployments["items"]).iter().find(|deployment| labelled(deployment).0 == CAPMOX);
        if let Some(manager) = manager
            && let Some(own) = self.manager_credentials(manager).await.ok()?
        {
            return own.token;
        }
        secret_credentials(&self.secret(namespace, secret?).await.ok()??).token
    }

    async fn providers(&self) -> Result<Value, Error> {
        self.get(&format!("/apis/apps/v1/deployments?labelSelector={PROVIDER_LABEL}")).await
    }

    async fn served(&self) -> Result<BTreeMap<String, BTreeSet<String>>, Error> {
        let groups = self.get("/apis").await?;
        let listed = items(&groups["groups"]).iter().flat_map(|group| {
            items(&group["versions"]).iter().map(|version| (text(&group["name"]), text(&version["version"])))
        });
        // A group that was installed a moment ago is served before it is listed.
        let ours = Kind::MANAGED.map(|kind| (kind.api().group, kind.api().version));
        let versions: BTreeSet<_> =
            listed.chain(ours).filter(|(group, _)| group.ends_with("cluster.x-k8s.io")).collect();
        let mut served: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (group, version) in versions {
            let list = self.find(&format!("/apis/{group}/{version}")).await?.unwrap_or_default();
            for resource in items(&list["resources"]) {
                served.entry(format!("{}.{group}", text(&resource["name"]))).or_default().insert(version.to_owned());
            }
        }
        Ok(served)
    }

    async fn secret(&self, namespace: &str, name: &str) -> Result<Option<Data>, Error> {
        let secret = self.find(&format!("/api/v1/namespaces/{namespace}/secrets/{name}")).await?;
        let decode = |(key, value): (&String, &Value)| {
            (
                key.clone(),
                String::from_utf8_lossy(&BASE64_STANDARD.decode(text(value)).unwrap_or_default()).into_owned(),
            )
        };
        Ok(secret.map(|secret| secret["data"].as_object().into_iter().flatten().map(decode).collect()))
    }

    async fn manager_credentials(&self, deployment: &Value) -> Result<Option<Credentials>, Error> {
        let (container, namespace) = (manager(deployment), text(&deployment["metadata"]["namespace"]));
        let mut data = Data::new();
        for variable in items(&container["env"]) {
            let Some(key) = text(&variable["name"]).strip_prefix("PROXMOX_") else { continue };
            let from = &variable["valueFrom"]["secretKeyRef"];
            let value = match from["name"].as_str() {
                Some(name) => self.secret(namespace, name).await?.and_then(|mut all| all.remove(text(&from["key"]))),
                None => variable["value"].as_str().map(str::to_owned),
            };
            data.extend(value.map(|value| (key.to_lowercase(), value)));
        }
        let flag =
            items(&container["args"]).iter().rev().find_map(|flag| text(flag).strip_prefix("--proxmox-insecure"));
        let verifies_tls = match flag {
            Some(value) => ["=false", "=f", "=0"].contains(&value.to_lowercase().as_str()),
            None => data.get("insecure").is_some_and(|value| value != "true"),
        };
        Ok(Some(credentials(&data, verifies_tls)).filter(|found| found.missing_keys.is_empty()))
    }
}

fn known<T>(outcome: Result<T, Error>) -> Known<T> {
    outcome.map_err(|error| error.to_string())
}

fn labelled(deployment: &Value) -> (String, &Value) {
    (text(&deployment["metadata"]["labels"][PROVIDER_LABEL]).to_owned(), deployment)
}

fn credentials(data: &Data, verifies_tls: bool) -> Credentials {
    let is_missing = |key: &&str| data.get(*key).is_none_or(String::is_empty);
    Credentials {
        token: data.get("token").filter(|token| is_token_id(token)).cloned(),
        missing_keys: ["url", "token", "secret"].into_iter().filter(is_missing).collect(),
        verifies_tls,
    }
}

/// CAPMOX skips verification when `insecure` is absent, even if there is a `root_ca`.
fn secret_credentials(data: &Data) -> Credentials {
    let is_off = |value: &String| !["1", "on", "true", "yes", "y"].contains(&value.to_lowercase().as_str());
    credentials(data, data.get("insecure").is_some_and(is_off))
}
