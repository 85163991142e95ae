//! The steps for `labform replace`. A request is done when no machine that it names is older than it.

use serde_json::json;

use super::object;
use crate::model::capi::{Machine, is_on_delete};
use crate::model::desired::{Group, Replacement};
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::plan::{Blocker, Cause, Impact, Loss, Need, Purpose, Step};
use crate::model::spread::in_deletion_order;
use crate::plan::facts::{BuiltCluster, Scope};

pub fn add_steps(scope: &Scope, cluster: &BuiltCluster, steps: &mut Vec<Step>) {
    let Some(request) = &scope.desired.replacement else { return };
    for group in cluster.wanted.groups() {
        let Some(live) = scope.find(&group.key) else { continue };
        let machines = scope.machines.seen(&group.key);
        let named = machines.iter().find(|machine| machine.name() == request.target);
        let is_control_plane = group.key.kind == Kind::KubeadmControlPlane;
        let mut own = match named {
            // Deleting it would destroy etcd. A rollout makes the new machine first.
            Some(_) if is_control_plane && (machines.len() == 1 || is_rolled(request, live)) => {
                roll(scope, request, group, live)
            }
            Some(machine) => vec![delete(scope, group, machine)],
            None if !request.names_group(group) => continue,
            None if is_on_delete(&live.body) => delete_in_turn(scope, request, group, live),
            None => roll(scope, request, group, live),
        };
        // The replacements would have the shape that is about to go.
        let earlier = steps.iter().find(|step| step.key() == Some(&group.key) && (step.is_rollout() || step.is_move()));
        for step in &mut own {
            step.block(earlier.map(|earlier| Blocker::Unapplied(earlier.id.clone())));
            step.block(live.is_paused().then(|| Blocker::Paused(live.key.clone())));
        }
        if let Some((step, machine)) =
            own.iter_mut().zip(named).find(|(step, _)| is_control_plane && step.writes(Kind::Machine))
        {
            step.block(without_quorum(scope, machines, machine));
            step.block(is_out_of_turn(scope, live, machine).then(|| Need::Settled(group.key.name.clone())));
        }
        steps.extend(own);
    }
}

fn rollout_time(request: &Replacement) -> String {
    request.at.strftime("%FT%TZ").to_string()
}

/// Whether this request has started a rollout. A lone machine then has its successor beside it.
fn is_rolled(request: &Replacement, live: &LiveObject) -> bool {
    live.text("/spec/rollout/after") == Some(&rollout_time(request))
}

fn roll(scope: &Scope, request: &Replacement, group: &Group, live: &LiveObject) -> Vec<Step> {
    let after = rollout_time(request);
    if is_rolled(request, live) || scope.machines.of(&group.key).is_some_and(<[_]>::is_empty) {
        return Vec::new();
    }
    let mut step = object::patch(live, &group.path, "replace", json!({"spec": {"rollout": {"after": after}}}));
    step.purpose = Purpose::Replace;
    step.impacts.push(Impact::Loses(Loss::all(Cause::Replace, scope.machines.staying(&group.key))));
    vec![step]
}

fn delete(scope: &Scope, group: &Group, machine: &Machine) -> Step {
    let mut step = object::delete_at(scope, machine.object, &group.path, Purpose::Replace);
    let lost = (!machine.object.is_terminating()).then(|| machine.for_plan());
    step.impacts.push(Impact::Loses(Loss::all(Cause::Replace, Some(lost.into_iter().collect()))));
    step
}

/// Cluster API does not roll such a group. Those that are not available go first, since that costs no capacity.
fn delete_in_turn(scope: &Scope, request: &Replacement, group: &Group, live: &LiveObject) -> Vec<Step> {
    let machines = scope.machines.seen(&group.key);
    let is_old =
        |machine: &&Machine| machine.created().is_some_and(|created| created.as_second() < request.at.as_second());
    let (mut old, new): (Vec<&Machine>, Vec<_>) = machines.iter().partition(is_old);
    old.sort_by_key(|machine| (!machine.object.is_terminating(), machine.is_available()));
    let is_settled = machines.len() >= live.replicas() as usize && new.iter().all(|machine| machine.is_available());
    let step = |(i, machine): (usize, &&Machine)| {
        let mut step = delete(scope, group, machine);
        step.block((i > 0 || !is_settled).then(|| Need::GroupAvailable(group.key.name.clone())));
        step
    };
    old.iter().enumerate().map(step).collect()
}

/// A member on a host that the file calls lost does not count, even while that host still answers.
fn without_quorum(scope: &Scope, machines: &[Machine], leaving: &Machine) -> Option<Blocker> {
    let is_left =
        |other: &&Machine| other.name() != leaving.name() && other.is_available() && !scope.is_on_lost_host(other);
    let left = machines.iter().filter(is_left).count() as u32;
    let of = machines.iter().filter(|machine| machine.has_joined()).count() as u32;
    (left * 2 <= of && !leaving.object.is_terminating()).then_some(Blocker::EtcdQuorum { left, of })
}

/// In a rollout, two machines of a spread control plane share a host. Without a third, those two would be a majority.
fn is_out_of_turn(scope: &Scope, live: &LiveObject, leaving: &Machine) -> bool {
    let staying = in_deletion_order(live, scope.machines.seen(&live.key));
    scope.host_list(live).is_some()
        && staying.len() > live.replicas() as usize
        && leaving.is_available()
        && staying.iter().skip(1).any(|machine| machine.name() == leaving.name())
}
