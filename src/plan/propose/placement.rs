//! Gives each new machine of a spread control plane its host.
//!
//! CAPMOX clones all machines of a template from one VM template, which local storage keeps on one host. So these
//! machines are made paused. One write gives each its host, VM template and storage, and ends its pause.

use serde_json::{Value, json};

use super::object;
use crate::base::json::whole_number;
use crate::model::capi::Machine;
use crate::model::desired::Group;
use crate::model::host_list::{Host, HostList};
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::plan::{Action, Blocker, Blockers, Fact, Need, Purpose, Shortfall, Step, StepId};
use crate::model::proxmox::ProxmoxState;
use crate::model::spread::{Candidates, count_on, in_deletion_order, occupancy};
use crate::plan::facts::{BuiltCluster, Scope, memory_limit};

const GOAL: &str = "place";

/// One step for the whole control plane, so that its approval also covers the machines that `steps` have yet to make.
pub fn step(scope: &Scope, cluster: &BuiltCluster, steps: &[Step]) -> Option<Step> {
    let (group, live) = (&cluster.wanted.control_plane, cluster.control_plane(scope));
    let machines = scope.machines.seen(&group.key);
    let waiting =
        machines.iter().filter(|machine| needs_host(scope, machine)).find_map(|machine| machine.infrastructure);
    let mut step = match live.zip(waiting) {
        Some((live, vm)) => place(scope, group, live, vm),
        None if expects_machine(scope, cluster)
            || (group.spread.is_some() && causes(group, steps).next().is_some()) =>
        {
            let shares = group.shares(scope.desired, machines, scope.proxmox()).unwrap_or_default();
            let mut step =
                object::future_patch(&group.key.sibling(Kind::ProxmoxMachine, &group.key.name), &group.path, GOAL);
            step.purpose = Purpose::AwaitPlacement { hosts: shares.into_keys().map(str::to_owned).collect() };
            step.block(Need::NewMachine(group.key.name.clone()));
            step
        }
        None => return None,
    };
    step.id =
        StepId::of_object(Action::Update, &group.key.sibling(Kind::ProxmoxMachine, &group.key.name)).at_stage(GOAL);
    step.block(scope.failure(&Kind::FOR_MACHINES).map(|reason| Blocker::unknown(Fact::Machines, reason)));
    // `labform replace` stays for the machines that it has asked for, and for no others.
    let is_meant = scope.desired.replacement.as_ref().is_none_or(|request| {
        request.names_group(group) || request.target.rsplit_once('-').is_some_and(|(owner, _)| owner == group.key.name)
    });
    is_meant.then_some(step)
}

/// While it waits only for machines that other steps would make, it comes after those, and is held if they all are.
pub fn link_to_causes(scope: &Scope, cluster: &BuiltCluster, steps: &mut [Step]) {
    wait_for_update(scope, cluster, steps);

    let is_awaited = |step: &Step| matches!(step.purpose, Purpose::AwaitPlacement { .. });
    let Some(position) = steps.iter().position(is_awaited).filter(|_| !expects_machine(scope, cluster)) else { return };
    let is_run = |step: &&Step| scope.desired.replacement.is_none() || step.purpose == Purpose::Replace;
    let (held, others): (Vec<_>, Vec<_>) =
        causes(&cluster.wanted.control_plane, steps).filter(is_run).partition(|step| step.is_held());
    let after = if others.is_empty() { held } else { others }.iter().map(|step| step.id.clone()).collect();
    steps[position].after = after;
}

/// An update of the control plane may make the waiting machine needless, as a revert does, or change which one goes next.
fn wait_for_update(scope: &Scope, cluster: &BuiltCluster, steps: &mut [Step]) {
    let key = &cluster.wanted.control_plane.key;
    let is_update = |step: &Step| step.key() == Some(key) && step.is_ready() && step.makes_machines();
    if scope.desired.replacement.is_none() && steps.iter().any(is_update) {
        let placements = steps.iter_mut().filter(|step| matches!(step.purpose, Purpose::Place { .. }));
        placements.for_each(|step| step.block(Need::Status(key.name.clone())));
    }
}

/// The steps after which the control plane makes a machine.
fn causes<'s>(group: &'s Group, steps: &'s [Step]) -> impl Iterator<Item = &'s Step> {
    let grows = |step: &Step| step.counts().is_some_and(|(from, to)| to > from);
    let replaces =
        |step: &Step| (step.is_rollout() && step.costs_machines()) || step.purpose == Purpose::DeleteLostMachine;
    steps.iter().filter(move |step| step.path == group.path && (grows(step) || replaces(step)))
}

/// Whether the live control plane is spread, and will make a machine without any further step.
fn expects_machine(scope: &Scope, cluster: &BuiltCluster) -> bool {
    let Some(live) = cluster.control_plane(scope).filter(|_| !scope.live.is_offline()) else { return false };
    let staying = scope.machines.seen(&live.key).iter().filter(|machine| !machine.object.is_terminating());
    let is_short = staying.clone().count() < live.replicas() as usize;
    let has_outdated = staying.clone().any(|machine| machine.is_outdated_in(live));
    scope.host_list(live).is_some() && (is_short || has_outdated || scope.machines.is_rolling(live))
}

/// A machine whose host was lost before it got a VM gets another.
fn needs_host(scope: &Scope, machine: &Machine) -> bool {
    let is_stranded = |vm: &LiveObject| {
        let is_dead = |node| scope.desired.is_lost(node) && scope.proxmox().is_some_and(|seen| !seen.is_online(node));
        vm.text("/spec/sourceNode").is_some_and(is_dead)
            && template_of(scope, vm).is_some_and(|(_, list)| list.is_some())
    };
    let has_no_vm = !machine.object.is_terminating() && machine.vmid().is_none() && machine.node().is_none();
    machine.is_unplaced() || (has_no_vm && machine.infrastructure.is_some_and(is_stranded))
}

/// The machine template that a ProxmoxMachine came from, which may be older than the one that the manifest asks for.
fn template_of<'a>(scope: &Scope<'a>, vm: &LiveObject) -> Option<(&'a LiveObject, Option<HostList>)> {
    let template = scope.find(&vm.key.sibling(Kind::ProxmoxMachineTemplate, vm.annotation(marks::CLONED_FROM)?))?;
    Some((template, HostList::of(&template.body)))
}

fn place(scope: &Scope, group: &Group, live: &LiveObject, vm: &LiveObject) -> Step {
    let template = vm.key.sibling(Kind::ProxmoxMachineTemplate, vm.annotation(marks::CLONED_FROM).unwrap_or_default());
    let found = template_of(scope, vm).and_then(|(template, list)| Some((template, list?)));
    let chosen = found
        .as_ref()
        .and_then(|(template, list)| Some((template, list.hosts.get_key_value(choose(scope, live, list)?)?)));
    let Some((source, (node, host))) = chosen else {
        let mut step = object::future_patch(&vm.key, &group.path, GOAL);
        (step.purpose, step.after) =
            (Purpose::AwaitPlacement { hosts: Vec::new() }, StepId::applying(&template).into());
        step.block(match scope.failure(&[Kind::ProxmoxMachineTemplate]) {
            Some(reason) => Blocker::unknown(Fact::Object(template), reason),
            None => Blocker::NoHost,
        });
        return step;
    };
    let mut spec =
        json!({"templateSelector": null, "sourceNode": node, "templateID": host.vmid, "allowedNodes": [node]});
    // A patch may have given all hosts one storage, or asked for linked clones, which have none.
    let stated = &source.body["spec"]["template"]["spec"];
    if stated["storage"].is_null() && stated["full"] != false {
        spec["storage"] = json!(host.storage);
    }
    let unpause = if vm.is_unplaced() { json!({marks::PAUSED: Value::Null}) } else { json!({}) };
    let mut step = object::patch(vm, &group.path, GOAL, json!({"metadata": {"annotations": unpause}, "spec": spec}));
    step.purpose = Purpose::Place { host: node.clone(), vmid: host.vmid };
    step.after.extend(StepId::applying(&template));
    step.after.extend(StepId::making_template(host.vmid));
    step.block(until_host_is_ready(scope, group, node, host, whole_number(&stated["memoryMiB"]).unwrap_or(0)));
    step.block(is_order_unsure(scope, live).then(|| Need::Status(live.key.name.clone())));
    step
}

/// In a rollout the host follows from which machines are outdated, and they get that condition one by one.
fn is_order_unsure(scope: &Scope, live: &LiveObject) -> bool {
    let machines = scope.machines.seen(&live.key);
    let outdated = machines.iter().filter(|machine| machine.is_outdated_in(live)).count() as u32;
    let counted = live.number("/status/replicas").zip(live.number("/status/upToDateReplicas"));
    let disagrees = |(all, current): (u32, u32)| all as usize != machines.len() || outdated + current < all;
    machines.len() > live.replicas() as usize && (live.is_behind() || counted.is_some_and(disagrees))
}

/// The host that lacks most of its share. In a rollout all have theirs, and then it is the host whose machine goes next.
fn choose<'l>(scope: &Scope, live: &LiveObject, list: &'l HostList) -> Option<&'l str> {
    let (machines, seen) = (scope.machines.seen(&live.key), scope.proxmox());
    let now = occupancy(machines, seen);
    let shares =
        Candidates::new(scope.desired.proxmox.as_ref()?, list.hosts.keys(), live.replicas()).shares(&now, seen);
    let freed = in_deletion_order(live, machines).into_iter().find_map(|machine| machine.placed_on(seen));
    let preference = |(host, share): &(&str, u32)| {
        let is_offline = seen.is_some_and(|seen| !seen.is_online(host));
        let surplus = i64::from(count_on(&now, host)) - i64::from(*share);
        (surplus.max(-1), surplus >= 0 && freed != Some(host), is_offline, count_on(&now, host))
    };
    shares.into_iter().min_by_key(preference).map(|(host, _)| host)
}

/// CAPMOX gives a machine up for good if it does not fit, so the machine stays paused until it would.
pub(super) fn until_host_is_ready(scope: &Scope, group: &Group, node: &str, host: &Host, needed_mib: u64) -> Blockers {
    let seen = match &*scope.live.proxmox {
        ProxmoxState::Observed(seen) if super::proxmox::is_the_labs(scope.desired, seen) => seen,
        ProxmoxState::Forbidden(..) => return Blocker::TokenCannotRead.into(),
        ProxmoxState::Observed(_) | ProxmoxState::Unknown(_) | ProxmoxState::Unused | ProxmoxState::Offline(_) => {
            return Need::ProxmoxAnswer.into();
        }
    };
    let Ok(guests) = &seen.guests else { return Blocker::TokenCannotRead.into() };
    let used: u64 =
        guests.values().filter(|guest| guest.node == node && !guest.is_template).map(|guest| guest.memory_mib).sum();
    match memory_limit(scope, node, Some(group)).map(|limit| limit.saturating_sub(used)) {
        _ if !seen.quorate => Some(Need::Quorum),
        _ if !seen.is_online(node) => Some(Need::NodeOnline(node.to_owned())),
        _ if !guests.get(&host.vmid).is_some_and(|guest| guest.is_template && guest.node == node) => {
            Some(Need::Template(node.to_owned(), host.vmid))
        }
        None => Some(Need::NodeReadable),
        Some(spare_mib) => (spare_mib < needed_mib)
            .then(|| Need::SpareMemory(Shortfall::Memory { node: node.to_owned(), spare_mib, needed_mib })),
    }
    .into()
}
