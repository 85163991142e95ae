//! An attached cluster's add-ons, and the autoscaler of its owner.

use serde_json::json;

use super::Effect;
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::plan::tests::world::{ATTACHED_NAMESPACE, World, Written};

fn in_attached(world: &World, kind: Kind) -> impl Iterator<Item = &LiveObject> {
    world.all(kind).filter(|live| live.key.namespace == ATTACHED_NAMESPACE)
}

pub fn check_write(world: &World, desired: &Desired, write: &Written) -> Option<Effect> {
    if write.key.namespace != ATTACHED_NAMESPACE {
        return None;
    }
    let charts: Vec<_> = in_attached(world, Kind::HelmChartProxy).collect();
    assert!(charts.len() < 2, "second copy: of the chart, after a write to {}", write.key);
    let selects = |chart: &&LiveObject| in_attached(world, Kind::Cluster).any(|cluster| chart.selects(cluster));
    assert!(charts.iter().all(selects), "uninstalled by its label: after a write to {}", write.key);
    match write.key.kind {
        Kind::HelmChartProxy => Some(Effect::ChartWritten),
        Kind::Deployment if desired.attached.iter().any(|it| it.existing.is_some()) => {
            assert!(world.owners_autoscaler().is_some(), "the owner's autoscaler is gone, or taken over");
            Some(Effect::AutoscalerPlaced)
        }
        _ => None,
    }
}

/// For a world whose plan is empty.
pub fn check_converged(world: &World, desired: &Desired) {
    let wanted =
        desired.objects.iter().any(|it| it.key.kind == Kind::HelmChartProxy && it.key.namespace == ATTACHED_NAMESPACE);
    let is_labelled = |cluster: &LiveObject| cluster.body["metadata"]["labels"].to_string().contains("labform.dev");
    let found =
        (in_attached(world, Kind::HelmChartProxy).count() == 1, in_attached(world, Kind::Cluster).any(is_labelled));
    assert_eq!(found, (wanted, wanted), "empty plan, wrong add-on or label");

    let Some(deployment) = world.owners_autoscaler() else { return };
    let policy = desired.attached.iter().find_map(|attached| attached.existing.as_ref());
    let pod = &deployment.body["spec"]["template"]["spec"];
    let wanted = policy.map_or((json!({"owners": "yes"}), 0), |policy| (json!(policy.node_selector), 2));
    let found = (pod["nodeSelector"].clone(), deployment.items("/spec/template/spec/tolerations").len());
    assert_eq!(found, wanted, "empty plan, wrong placement");
}
