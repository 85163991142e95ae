//! The order of rollouts: the control plane, then groups as spare room allows, then the autoscaler.
//!
//! Cluster API would roll everything at once. Without room for every surge, none of them might finish.

use std::collections::HashMap;

use super::room::Room;
use super::{Context, Part};
use crate::base::version::Version;
use crate::model::desired::{Cluster, Group};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::plan::{Action, Change, Gate, Step, StepId};

pub fn pace(cx: &Context, cluster: &Cluster, room: &mut Room, part: &mut Part) {
    let is_rolling = |key: &ObjectKey| cx.find(key).is_some_and(|live| cx.fleet.is_rolling(live));
    let may_have_machines = |key: &ObjectKey| cx.fleet.of(key).is_none_or(|machines| !machines.is_empty());
    let control_plane = &cluster.control_plane.key;
    let first = part.steps.iter().position(|step| step.key() == Some(control_plane) && step.is_rollout());
    if let Some(first) = first {
        require_every_group(cx, cluster, first, &mut part.steps);
    }
    let first = first.map(|i| part.steps[i].clone());
    let control_plane_is_busy = is_rolling(control_plane) || (first.is_some() && may_have_machines(control_plane));

    let workers: HashMap<&ObjectKey, &Group> = cluster.workers.iter().map(|group| (&group.key, group)).collect();
    let mut busy: Option<&ObjectKey> = cluster.workers.iter().map(|group| &group.key).find(|key| is_rolling(key));
    let mut rollouts: Vec<StepId> = first.iter().map(|step| step.id.clone()).collect();
    for step in part.steps.iter_mut().filter(|step| step.is_rollout()) {
        let Some(group) = step.key().and_then(|key| workers.get(key)) else { continue };
        rollouts.push(step.id.clone());
        // Its version must never be ahead of the control plane's.
        let is_upgrade = step.changes_field(Change::KUBERNETES);
        // A group in mid-rollout has its turn already, and this change may be what unsticks it.
        if is_rolling(&group.key) && !is_upgrade {
            continue;
        }
        if let Some(first) = &first {
            step.after.push(first.id.clone());
            step.gate.tighten(first.gate.clone());
        }
        if control_plane_is_busy {
            step.gate.tighten(Gate::Waiting("the control plane is replaced first".into()));
        }
        if !step.is_ready() || !may_have_machines(&group.key) || is_rolling(&group.key) {
            continue;
        }
        match (room.take(cluster, group, group.surge), busy) {
            (Err(shortfall), Some(other)) => {
                step.gate = Gate::Waiting(format!("{} is replaced first, since {shortfall}", other.name))
            }
            _ => busy = busy.or(Some(&group.key)),
        }
    }

    let is_anything_rolling = control_plane_is_busy || busy.is_some();
    for step in
        part.steps.iter_mut().filter(|step| step.action == Action::Update && step.kind == Kind::Deployment.name())
    {
        let (is_upgrade, is_restart) = (step.changes_field(Change::IMAGE), step.changes_field(Change::NODE_SHAPES));
        if is_upgrade || is_restart {
            step.after.extend(rollouts.iter().cloned());
        }
        if is_upgrade && is_anything_rolling && is_new_intent(cx, step) {
            step.gate.tighten(Gate::Waiting("the machines are replaced first".into()));
        }
    }
}

/// Whether the manifest changed, rather than the live object. Drift is repaired without waiting.
pub fn is_new_intent(cx: &Context, step: &Step) -> bool {
    let recorded = step.key().and_then(|key| cx.find(key)?.annotation(crate::model::marks::HASH));
    recorded != step.apply().map(|apply| apply.hash.as_str())
}

/// A group that is left a minor behind cannot scale up, so a minor upgrade starts only when every group can follow.
fn require_every_group(cx: &Context, cluster: &Cluster, first: usize, steps: &mut [Step]) {
    let stated =
        cx.find(&cluster.control_plane.key).and_then(|live| live.text("/spec/version")?.parse::<Version>().ok());
    let is_minor_upgrade = stated.is_some_and(|stated| stated.minor < cluster.control_plane.version.minor);
    let (mut gate, mut after) = (Gate::Ready, Vec::new());
    for step in steps.iter().filter(|step| step.is_rollout() && step.kind == Kind::MachineDeployment.name()) {
        if is_minor_upgrade {
            gate.tighten(step.gate.clone());
        }
        if is_minor_upgrade || step.is_ready() {
            after.extend(step.after.iter().cloned());
        }
    }
    steps[first].gate.tighten(gate);
    steps[first].after.extend(after);
}
