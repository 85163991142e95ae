//! Reading and editing the objects of attached clusters, in whichever version of Cluster API is preferred.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use http::Method;
use serde_json::Value;

use super::query::Query;
use super::{Error, Kubernetes, MERGE, versioned_path};
use crate::model::attached::Attachments;
use crate::model::desired::Desired;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, Live, Verdict};
use crate::model::marks;
use crate::model::plan::Patch;

/// The ClusterResourceSets of a Cluster API that lacks `v1beta2`. Their spec is the same, so only the client knows.
pub(super) const OLD_SETS: &str = "addons.cluster.x-k8s.io/v1beta1";

pub(super) fn is_old(cluster_api_version: &str) -> bool {
    cluster_api_version.ends_with("/v1beta1")
}

impl Kubernetes {
    /// Never fails. It costs a lab without attached clusters one request.
    pub async fn observe_attached(&self, desired: &Desired) -> Attachments {
        let (lab, ours) = (&desired.lab, format!("{}={}", marks::LAB, desired.lab));
        let query = Query { selector: Some(ours), ..Query::new(Kind::ConfigMap, &desired.namespace) };
        let home = Live::of([(Kind::ConfigMap, self.listing_of(&query, lab).await)].into());
        let mut attachments = Attachments { home, namespaces: BTreeMap::new() };
        let declared = desired.attached.iter().map(|attached| attached.cluster.namespace.clone());
        let namespaces: BTreeSet<String> =
            declared.chain(attachments.records().map(|(_, cluster)| cluster.namespace)).collect();
        if !namespaces.is_empty() {
            let version = &self.cluster_api_version().await;
            let listed =
                join_all(namespaces.iter().map(|namespace| self.observe_namespace(lab, namespace, version))).await;
            attachments.namespaces = namespaces.into_iter().zip(listed).collect();
        }
        attachments
    }

    async fn observe_namespace(&self, lab: &str, namespace: &str, version: &Result<String, Error>) -> Live {
        let lists = Kind::FOR_ATTACHED.map(|kind| async move {
            let mut query = Query { is_whole: true, ..Query::new(kind, namespace) };
            if kind.api().group == Kind::Cluster.api().group {
                match version {
                    Ok(version) => version.clone_into(&mut query.api_version),
                    Err(error) => return (kind, self.unlisted(&query, error).await),
                }
            }
            if kind == Kind::ClusterResourceSet && version.as_deref().is_ok_and(is_old) {
                OLD_SETS.clone_into(&mut query.api_version);
            }
            (kind, self.listing_of(&query, lab).await)
        });
        let mut live = Live::of(join_all(lists).await.into_iter().collect());
        self.add_entries(lab, namespace, &mut live.listings).await;
        if let Some(Listing::Listed(sets)) = live.listings.get_mut(&Kind::ClusterResourceSet) {
            sets.values_mut()
                .map(Arc::make_mut)
                .for_each(|set| set.body["apiVersion"] = set.key.kind.api().api_version().into());
        }
        // KubeKey's hosts serve one warning, so a failure to list them is no fault.
        let hosts = Kind::KubeKeyCluster;
        if live.all(Kind::Cluster).any(|cluster| cluster.text("/spec/infrastructureRef/kind") == Some(hosts.name()))
            && let listed @ Listing::Listed(_) = self.listing_of(&Query::new(hosts, namespace), lab).await
        {
            live.listings.insert(hosts, listed);
        }
        live
    }

    /// Such as `cluster.x-k8s.io/v1beta1`.
    pub(super) async fn cluster_api_version(&self) -> Result<String, Error> {
        let group = self.get_or_recall(&format!("/apis/{}", Kind::Cluster.api().group)).await?;
        let unusable = || self.unreachable("its reply names no version");
        group["preferredVersion"]["groupVersion"].as_str().map(str::to_owned).ok_or_else(unusable)
    }

    /// The API version in which to write an object, and its path there.
    pub(super) async fn locate(&self, key: &ObjectKey) -> Result<(String, String), Error> {
        let is_old = key.kind == Kind::ClusterResourceSet && is_old(&self.cluster_api_version().await?);
        let version = if is_old { OLD_SETS.to_owned() } else { key.kind.api().api_version() };
        let path = format!("{}/{}", versioned_path(key.kind, &version, &key.namespace), key.name);
        Ok((version, path))
    }

    pub async fn dry_run_patch(&self, key: &ObjectKey, patch: &Patch) -> Verdict {
        super::write::verdict(self.patch(key, patch, super::DRY_RUN).await)
    }

    pub(super) async fn patch(&self, key: &ObjectKey, patch: &Patch, options: &str) -> Result<Value, Error> {
        let collection = versioned_path(key.kind, &patch.api_version, &key.namespace);
        let subresource = if patch.replicas.is_some() { "/scale" } else { "" };
        let path = format!("{collection}/{}{subresource}?fieldManager={}{options}", key.name, patch.manager);
        self.send(Method::PATCH, &path, MERGE, Some(&patch.body)).await
    }
}
