//! HelmChartProxy. Nothing is installed, and no HelmReleaseProxy is made.

use serde_json::json;

use super::object::Object;
use super::queries::{is_initialized, selected_by};
use super::status::{self, Condition};
use super::world::{Result, World};
use crate::sandbox::kinds;

const FINALIZER: &str = "helmchartproxy.addons.cluster.x-k8s.io";

/// A chart is ready once every cluster that it selects has a control plane. As upstream, so is one that selects none.
pub async fn reconcile(world: &mut World, mut chart: Object) -> Result {
    if chart.is_deleting() {
        return world.remove_finalizer(chart, FINALIZER).await;
    }
    world.add_finalizer(&mut chart, FINALIZER).await?;
    let clusters = selected_by(world, &chart);
    let ready = clusters.iter().all(|cluster| is_initialized(world, cluster));
    let reference = |cluster: &Object| {
        let api_version = kinds::CLUSTER.resource().api_version;
        json!({"apiVersion": api_version, "kind": "Cluster", "name": cluster.name(), "namespace": cluster.namespace()})
    };
    let matching: Vec<_> = clusters.iter().map(reference).collect();
    let fields = json!({"observedGeneration": chart["metadata"]["generation"], "matchingClusters": matching});
    let summary = if ready { "InfoReported" } else { "IssuesReported" };
    let conditions = vec![
        Condition::new("Ready", ready).reason(summary),
        Condition::new("HelmReleaseProxiesReady", ready).reason(if clusters.is_empty() { "Ready" } else { summary }),
        Condition::new("HelmReleaseProxySpecsUpToDate", true),
        Condition::new("Paused", false),
    ];
    status::report(world, &chart, fields, conditions).await
}
