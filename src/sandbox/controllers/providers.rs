//! Reports the Deployments of cert-manager and the providers as available, though no pod runs.

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Api, Patch};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, ResourceExt};
use serde_json::json;

use crate::sandbox::client::patch_params;

/// Runs until dropped.
pub async fn run(client: Client) {
    let config = watcher::Config::default().labels("clusterctl.cluster.x-k8s.io");
    let mut deployments =
        watcher(Api::<Deployment>::all(client.clone()), config).default_backoff().applied_objects().boxed();
    while let Some(event) = deployments.next().await {
        let Ok(deployment) = event else { continue };
        let count = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
        if deployment.status.as_ref().and_then(|status| status.available_replicas).unwrap_or(0) == count {
            continue;
        }
        let available = json!({"type": "Available", "status": if count > 0 { "True" } else { "False" }});
        let status =
            json!({"replicas": count, "readyReplicas": count, "availableReplicas": count, "conditions": [available]});
        let api = Api::<Deployment>::namespaced(client.clone(), &deployment.namespace().unwrap_or_default());
        let patch = Patch::Merge(json!({"status": status}));
        if let Err(error) = api.patch_status(&deployment.name_any(), &patch_params(), &patch).await {
            tracing::warn!("stand-in controllers: Deployment {}: {error}", deployment.name_any());
        }
    }
}
