//! Which changes make Cluster API replace machines, and which machines those are.

use serde_json::Value;

use super::compare::Difference;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::plan::Effect;
use crate::plan::Context;

const GROUP_CAUSES: [&str; 5] = [
    "/spec/template/spec/version",
    "/spec/template/spec/infrastructureRef",
    "/spec/template/spec/bootstrap",
    "/spec/template/spec/failureDomain",
    ROLLOUT_AFTER,
];
const CONTROL_PLANE_CAUSES: [&str; 5] = [
    "/spec/version",
    "/spec/machineTemplate/spec/infrastructureRef",
    "/spec/kubeadmConfigSpec",
    "/spec/rollout/before",
    ROLLOUT_AFTER,
];
const ROLLOUT_AFTER: &str = "/spec/rollout/after";
/// The parts of `kubeadmConfigSpec` that the control plane's controller does not compare.
const NOT_COMPARED: [&str; 4] = [
    "/clusterConfiguration/dns",
    "/joinConfiguration/discovery",
    "/joinConfiguration/caCertPath",
    "/timeouts/controlPlaneComponentHealthCheckSeconds",
];

pub fn causes_rollout(kind: Kind, difference: &Difference) -> bool {
    let causes: &[&str] = match kind {
        Kind::MachineDeployment => &GROUP_CAUSES,
        Kind::KubeadmControlPlane => &CONTROL_PLANE_CAUSES,
        _ => &[],
    };
    let is_withdrawn = difference.at.starts_with("/spec/rollout/") && difference.to.is_none();
    causes.iter().any(|cause| difference.at.starts_with(cause))
        && !is_withdrawn
        && !NOT_COMPARED.iter().any(|part| difference.at.contains(part))
}

pub fn effect(cx: &Context, live: &LiveObject, outcome: &Value, differences: &[Difference]) -> Effect {
    let kind = live.key.kind;
    let causes: Vec<&str> = differences.iter().filter(|d| causes_rollout(kind, d)).map(|d| d.at.as_str()).collect();
    if causes.is_empty() {
        let is_group = matches!(kind, Kind::MachineDeployment | Kind::KubeadmControlPlane);
        return match super::stated_replicas(outcome) {
            Some(to) if is_group && to != live.replicas() => Effect::Resizes { from: live.replicas(), to },
            _ => Effect::None,
        };
    }
    // After a revert, the machines that the unfinished rollout had not reached are right again. Only the version and
    // the template names tell us so.
    let is_traceable = causes.iter().all(|at| at.ends_with("/version") || at.ends_with("Ref/name"));
    let machines = cx.fleet.of(&live.key).map(|machines| {
        machines
            .iter()
            .filter(|machine| !machine.object.is_terminating())
            .filter(|machine| !(is_traceable && machine.is_made_from(kind, outcome) == Some(true)))
            .map(|machine| machine.for_plan())
            .collect()
    });
    Effect::Replaces(machines)
}
