//! Reading and writing the objects of a release file, whose kinds are known only from the API server's discovery.

use http::Method;
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{APPLY, DRY_RUN, Error, Kubernetes};
use crate::base::json::{items, text};
use crate::model::marks::FIELD_MANAGER;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');

impl Kubernetes {
    pub async fn version(&self) -> Result<String, Error> {
        Ok(text(&self.get("/version").await?["gitVersion"]).to_owned())
    }

    /// Whether the credentials may do anything, which is what it takes to grant a provider its rights.
    pub async fn is_cluster_admin(&self) -> Result<bool, Error> {
        let any = || Some("*".to_owned());
        self.is_allowed(ResourceAttributes { group: any(), resource: any(), verb: any(), ..Default::default() }).await
    }

    /// The items at a collection's URL path. There are none of a kind that is not served.
    pub async fn items_at(&self, path: &str) -> Result<Vec<Value>, Error> {
        let Some(mut list) = self.find(path).await? else { return Ok(Vec::new()) };
        list.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).ok_or_else(|| self.unexpected("list"))
    }

    /// The live counterpart of an object. `namespace` is for one that needs a namespace and names none.
    pub async fn find_component(&self, object: &Value, namespace: &str) -> Result<Option<Value>, Error> {
        self.find(&self.component_path(object, namespace).await?).await
    }

    pub async fn apply_component(&self, object: &Value, namespace: &str) -> Result<(), Error> {
        self.patch_component(object, namespace, "").await
    }

    pub async fn dry_run_component(&self, object: &Value, namespace: &str) -> Result<(), Error> {
        self.patch_component(object, namespace, DRY_RUN).await
    }

    async fn patch_component(&self, object: &Value, namespace: &str, options: &str) -> Result<(), Error> {
        let path = self.component_path(object, namespace).await?;
        let path = format!("{path}?fieldManager={FIELD_MANAGER}&force=true{options}");
        self.exchange(Method::PATCH, &path, APPLY, Some(object)).await.map(drop)
    }

    /// A kind that is not served gives a 404.
    async fn component_path(&self, object: &Value, namespace: &str) -> Result<String, Error> {
        let (version, kind, metadata) = (text(&object["apiVersion"]), text(&object["kind"]), &object["metadata"]);
        let encoded = |segment: &str| utf8_percent_encode(segment, RESERVED).to_string();
        let root = match version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", encoded(group), encoded(version)),
            None => format!("/api/{}", encoded(version)),
        };
        let served = self.find(&root).await?.unwrap_or_default();
        let is_its = |resource: &&Value| resource["kind"] == kind && !text(&resource["name"]).contains('/');
        let Some(resource) = items(&served["resources"]).iter().find(is_its) else {
            return Err(Error::Refused { code: 404, message: format!("the cluster serves no {kind} in {version}") });
        };
        let scope = match resource["namespaced"].as_bool() {
            Some(true) => format!("/namespaces/{}", encoded(metadata["namespace"].as_str().unwrap_or(namespace))),
            _ => String::new(),
        };
        Ok(format!("{root}{scope}/{}/{}", text(&resource["name"]), encoded(text(&metadata["name"]))))
    }
}
