//! What `status`, `kubeconfig`, `pause` and `resume` need beyond what a plan does.

mod labs;
mod nodes;
mod pause;

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;

use super::query::Query;
use super::{Error, Kubernetes};
use crate::model::attached::Reference;
use crate::model::kind::Kind;
use crate::model::live::{Listing, LiveObject};

impl Kubernetes {
    /// None if the Secret or its key is missing.
    pub async fn workload_kubeconfig(&self, namespace: &str, cluster: &str) -> Result<Option<String>, Error> {
        let secret = match self.get(&format!("/api/v1/namespaces/{namespace}/secrets/{cluster}-kubeconfig")).await {
            Err(error) if error.is_not_found() => return Ok(None),
            reply => reply?,
        };
        let bytes = secret["data"]["value"].as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        Ok(bytes.and_then(|bytes| String::from_utf8(bytes).ok()).filter(|text| !text.is_empty()))
    }

    /// They only add detail, so those that may not be read are left out.
    pub async fn autoscaler_pods<'a>(
        &self,
        namespace: &'a str,
        clusters: impl Iterator<Item = &'a Reference>,
    ) -> Vec<LiveObject> {
        let namespaces: BTreeSet<&str> =
            clusters.map(|cluster| cluster.namespace.as_str()).chain([namespace]).collect();
        let lists = namespaces.into_iter().map(|namespace| async move {
            let query = Query {
                // The second is the name that the autoscaler's chart gives it, as under Magnum.
                selector: Some("app.kubernetes.io/name in (cluster-autoscaler,clusterapi-cluster-autoscaler)".into()),
                ..Query::new(Kind::Pod, namespace)
            };
            match self.listing_of(&query, "").await {
                Listing::Listed(pods) => pods.into_values().map(std::sync::Arc::unwrap_or_clone).collect(),
                _ => Vec::new(),
            }
        });
        join_all(lists).await.concat()
    }
}
