//! Moves the machines of a spread control plane off the hosts that have more than their share.
//!
//! A machine is marked as made from another template. Cluster API then takes it alone for outdated: it adds a member
//! first, and removes this one only while all the others are healthy.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::object;
use super::placement::until_host_is_ready;
use crate::model::capi::Machine;
use crate::model::desired::Group;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::plan::{Cause, Impact, Loss, Need, Purpose, Step, StepId};
use crate::model::proxmox::ProxmoxState;
use crate::model::spread::{Candidates, Counts, count_on, in_deletion_order, occupancy};
use crate::plan::facts::{BuiltCluster, Scope};

const GOAL: &str = "relocate";
const NOTICE_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

/// `steps` are the cluster's other steps.
pub fn steps(scope: &Scope, cluster: &BuiltCluster, steps: &[Step]) -> Vec<Step> {
    let group = &cluster.wanted.control_plane;
    let (Some(lab), Some(live)) = (&scope.desired.proxmox, cluster.control_plane(scope)) else { return Vec::new() };
    let notices = |moves: &[Step]| -> Vec<Step> {
        scope.machines.seen(&group.key).iter().filter_map(|machine| notify(scope, group, machine, moves)).collect()
    };
    // A move that has begun goes on, even if the file no longer spreads the control plane.
    let Some(list) = &group.spread else { return notices(&[]) };
    let own = steps.iter().filter(|step| step.path == group.path && step.apply().is_some());
    let rollout = own.clone().flat_map(Step::losses).find(|loss| loss.cause == Cause::Replace);
    let candidates = Candidates::new(lab, list.hosts.keys(), group.size.max());
    let mut moves = match rollout.map(|loss| &loss.among) {
        Some(None) => Vec::new(),
        _ if scope.live.is_offline() => predicted(scope, group, live, &candidates),
        among => {
            let replaced = among.into_iter().flatten().flatten().map(|machine| machine.name.as_str()).collect();
            of_machines(scope, group, live, &candidates, &replaced)
        }
    };
    // The machine template must list the new host first, and a lower count must have removed its machines.
    let is_needed = |step: &&Step| step.writes(Kind::ProxmoxMachineTemplate) || step.writes(Kind::KubeadmControlPlane);
    let earlier: Vec<StepId> = own.filter(is_needed).map(|step| step.id.clone()).collect();
    moves.iter_mut().for_each(|step| step.after.extend(earlier.iter().cloned()));
    moves.extend(notices(&moves));
    moves
}

/// A control plane watches Machines and not ProxmoxMachines, so it sees the mark only once the Machine changes too.
/// Its cache may still lack the mark then, so this repeats until it has noticed.
fn notify(scope: &Scope, group: &Group, machine: &Machine, moves: &[Step]) -> Option<Step> {
    let vm = machine
        .infrastructure
        .filter(|_| !machine.object.is_terminating() && !machine.object.is_reported_outdated())?;
    let marking = moves.iter().find(|step| step.key() == Some(&vm.key));
    if marking.is_none() && vm.annotation(marks::CLONED_FROM) != Some(marks::MOVED) {
        return None;
    }
    let note = json!({"metadata": {"annotations": {marks::NOTIFIED: scope.now.strftime("%FT%TZ").to_string()}}});
    let mut step = object::patch(machine.object, &group.path, GOAL, note);
    (step.purpose, step.after) = (Purpose::Notify, marking.iter().map(|step| step.id.clone()).collect());
    let last = machine.object.annotation(marks::NOTIFIED).and_then(|time| time.parse::<Timestamp>().ok());
    let is_recent = last.is_some_and(|last| scope.now.duration_since(last).abs() < NOTICE_INTERVAL);
    step.block(is_recent.then(|| Need::Noticed(machine.name().to_owned())));
    Some(step)
}

/// `replaced` are the machines that a rollout of this plan replaces anyway.
fn of_machines(
    scope: &Scope,
    group: &Group,
    live: &LiveObject,
    candidates: &Candidates,
    replaced: &HashSet<&str>,
) -> Vec<Step> {
    let (machines, seen) = (scope.machines.seen(&group.key), scope.proxmox());
    let mut remaining = in_deletion_order(live, machines);
    remaining.retain(|machine| !scope.is_on_lost_host(machine));
    remaining.sort_by_key(|machine| !replaced.contains(machine.name()));
    remaining.drain(..remaining.len().saturating_sub(group.size.max() as usize));
    let now = occupancy(remaining.iter().copied(), seen);
    let shares = candidates.shares(&now, seen);
    remaining.retain(|machine| !machine.is_outdated_in(live) && !replaced.contains(machine.name()));

    let (mut kept, mut leaving) = (Counts::new(), Vec::new());
    for machine in remaining.into_iter().rev().filter(|_| !shares.is_empty()) {
        let Some((vm, host)) = machine.infrastructure.zip(machine.placed_on(seen)) else { continue };
        if vm.is_as_listed(group) && count_on(&kept, host) < count_on(&shares, host) {
            *kept.entry(host).or_default() += 1;
        } else if machine.vmid().is_some() {
            leaving.insert(0, (machine, vm, host));
        }
    }
    let is_settled = machines.len() == live.replicas() as usize
        && machines.iter().all(|machine| machine.is_available() && !machine.is_outdated_in(live))
        && !scope.machines.is_rolling(live);
    let step = |(i, (machine, vm, host)): (usize, (&Machine, &LiveObject, &str))| {
        let mark = json!({"metadata": {"annotations": {marks::CLONED_FROM: marks::MOVED}}});
        let mut step = object::patch(vm, &group.path, GOAL, mark);
        let to = shares
            .iter()
            .filter(|(other, share)| count_on(&now, other) < **share)
            .map(|(other, _)| (*other).to_owned());
        let to: Vec<String> = to.collect();
        // A successor that cannot be placed would stop the control plane's repairs too.
        for (node, target) in group.spread.iter().flat_map(|list| &list.hosts).filter(|(node, _)| to.contains(node)) {
            step.block(until_host_is_ready(scope, group, node, target, group.memory_mib));
        }
        step.purpose = Purpose::Relocate { from: host.to_owned(), to };

        step.impacts.push(Impact::Loses(Loss::all(Cause::Replace, Some(vec![machine.for_plan()]))));
        step.block(seen.is_some_and(|seen| !seen.is_online(host)).then(|| Need::NodeOnline(host.to_owned())));
        step.block((i > 0 || !is_settled).then(|| Need::Settled(group.key.name.clone())));
        step
    };
    leaving.into_iter().enumerate().map(step).collect()
}

/// Two manifests do not tell where the machines are, so each host counts as having had as many as it might.
fn predicted(scope: &Scope, group: &Group, live: &LiveObject, candidates: &Candidates) -> Vec<Step> {
    let (ProxmoxState::Offline(old_lab), Some(old)) = (&*scope.live.proxmox, scope.host_list(live)) else {
        return Vec::new();
    };
    let before = Candidates::new(old_lab, old.hosts.keys(), live.replicas().min(group.size.max()));
    let step = |host: &String| {
        let surplus = before.most_on(host).checked_sub(candidates.most_on(host)).filter(|surplus| *surplus > 0)?;
        let key = group.key.sibling(Kind::ProxmoxMachine, &format!("{}-on-{host}", group.key.name));
        let mut step = object::future_patch(&key, &group.path, GOAL);
        step.purpose = Purpose::Relocate { from: host.clone(), to: Vec::new() };
        step.impacts.push(Impact::Loses(Loss { cause: Cause::Replace, among: None, at_most: Some(surplus) }));
        Some(step)
    };
    old.hosts.keys().filter_map(step).collect()
}
