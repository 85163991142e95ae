//! What `doctor` reads from the management cluster. It writes nothing: an access review stores no object.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::try_join_all;
use http::Method;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use serde_json::{Value, json};

use super::{Error, JSON, Kubernetes};
use crate::base::json::{items, text};
use crate::model::checkup::{CAPMOX, Controller, Credentials, Management, PROVIDER_LABEL, manager};
use crate::model::kind::Kind;
use crate::model::live::Known;
use crate::model::marks;
use crate::model::proxmox::rights::is_token_id;

/// A Secret's keys and values.
type Data = BTreeMap<String, String>;

impl Kubernetes {
    /// `secret` is the lab's `credentialsSecret`.
    pub async fn checkup(&self, namespace: &str, lab: &str, secret: Option<&str>) -> Result<Management, Error> {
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
        Ok(Management {
            version,
            served,
            controllers: providers
                .map(|all| all.into_iter().map(|(label, found)| (label, Controller::of(found))).collect()),
            denied: known(self.denied(namespace, lab).await),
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

    async fn denied(&self, namespace: &str, lab: &str) -> Result<Vec<(&'static str, String)>, Error> {
        let ask = async |group: &str, resource: &str, verb: &'static str| {
            // A Role may grant this on the lab's own Lease only, so the review names it.
            let object = (resource == "leases" && verb != "create").then(|| marks::own_name(lab));
            let attributes = ResourceAttributes {
                namespace: Some(namespace.into()),
                group: Some(group.into()),
                resource: Some(resource.into()),
                name: object,
                verb: Some(verb.into()),
                ..ResourceAttributes::default()
            };
            let name = format!("{resource}.{group}").trim_end_matches('.').to_owned();
            Ok::<_, Error>((!self.is_allowed(attributes).await?).then_some((verb, name)))
        };
        let on = |kind: Kind, verbs: &'static [&'static str]| (kind.api().group, kind.api().plural, verbs);
        let mut needs = Vec::from(Kind::MANAGED.map(|kind| on(kind, &["list", "create", "patch", "delete"])));
        needs.extend(Kind::DERIVED.map(|kind| on(kind, &["list"])));
        needs.push(("coordination.k8s.io", "leases", &["get", "create", "update", "patch"]));
        let mut denied = Vec::new();
        for (group, resource, verbs) in needs {
            denied
                .extend(try_join_all(verbs.iter().map(|verb| ask(group, resource, verb))).await?.into_iter().flatten());
        }
        Ok(denied)
    }

    pub(super) async fn is_allowed(&self, attributes: ResourceAttributes) -> Result<bool, Error> {
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(attributes);
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        review = self.typed(self.send(Method::POST, path, JSON, Some(&json!(review))).await?)?;
        Ok(review.status.is_some_and(|status| status.allowed))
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
