//! The Secret from which CAPMOX takes its Proxmox credentials.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{APPLY, Error, JSON, Kubernetes};
use crate::model::marks;

pub struct CapmoxCredentials {
    /// Without `/api2/json`, which CAPMOX adds.
    pub url: String,
    pub token: String,
    pub secret: SecretString,
    /// None for a certificate that the public authorities vouch for.
    pub root_ca: Option<String>,
    pub insecure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretState {
    Missing,
    Current,
    Outdated,
    /// Somebody else has made it, so it stays as it is.
    Foreign,
}

impl CapmoxCredentials {
    /// CAPMOX skips the check of the certificate when `insecure` is absent.
    fn data(&self) -> Value {
        let insecure = self.insecure.to_string();
        let keys = [
            ("url", &*self.url),
            ("token", &self.token),
            ("secret", self.secret.expose_secret()),
            ("insecure", &insecure),
        ];
        let keys = keys.into_iter().chain(self.root_ca.as_deref().map(|pem| ("root_ca", pem)));
        keys.map(|(key, text)| (key, STANDARD.encode(text))).collect()
    }
}

fn secret_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/secrets/{name}")
}

impl Kubernetes {
    pub async fn credentials_state(
        &self,
        lab: &str,
        (namespace, name): (&str, &str),
        wanted: &CapmoxCredentials,
    ) -> Result<SecretState, Error> {
        Ok(match self.find(&secret_path(namespace, name)).await? {
            None => SecretState::Missing,
            Some(found) if found["metadata"]["labels"][marks::LAB] != lab => SecretState::Foreign,
            Some(found) if found["data"] == wanted.data() => SecretState::Current,
            Some(_) => SecretState::Outdated,
        })
    }

    /// Also creates the namespace.
    pub async fn write_credentials(
        &self,
        lab: &str,
        (namespace, name): (&str, &str),
        credentials: &CapmoxCredentials,
    ) -> Result<(), Error> {
        let mut owner = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        owner = match self.find(&format!("/api/v1/namespaces/{namespace}")).await? {
            Some(found) => found,
            None => self.send(Method::POST, "/api/v1/namespaces", JSON, Some(&owner)).await?,
        };
        // CAPMOX makes each ProxmoxCluster an owner. With no other, the Secret would go with the last of them.
        let owner =
            json!({"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": owner["metadata"]["uid"]});
        let metadata = json!({"name": name, "labels": {marks::LAB: lab}, "ownerReferences": [owner]});
        let body = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": credentials.data()});
        let path = format!("{}?fieldManager={}&force=true", secret_path(namespace, name), marks::FIELD_MANAGER);
        self.send(Method::PATCH, &path, APPLY, Some(&body)).await.map(drop)
    }
}
