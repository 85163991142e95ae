//! `watch` reads Proxmox once a minute, and hears of machines at once. This makes up the difference.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::model::capi::{Machine, MachineIndex};
use crate::model::live::{DeletedVm, Live};
use crate::model::proxmox::{Guest, Observation, ProxmoxState};

/// No look at Proxmox is older than this: the time between two, and a slow answer.
const OLDEST_LOOK: SignedDuration = SignedDuration::from_mins(2);

/// Adds the VMs that CAPMOX may have made or started since the look, and drops those that it has deleted.
pub fn catch_up(live: &mut Live, deleted: &[DeletedVm], lab: &str, now: Timestamp) {
    let Some((seen, guests)) = live.proxmox.observed().and_then(|seen| Some((seen, seen.guests.as_ref().ok()?))) else {
        return;
    };
    let is_recent = |at: Timestamp| now.duration_since(at) < OLDEST_LOOK;
    let is_listed = |vm: &&DeletedVm| guests.get(&vm.vmid).is_some_and(|guest| guest.name.as_ref() == Some(&vm.name));
    let gone = deleted.iter().filter(|vm| is_recent(vm.at)).filter(is_listed).map(|vm| (vm.vmid, None));
    let index = MachineIndex::new(live);
    let machines = live.built_clusters(lab).filter_map(|cluster| index.of_cluster(&cluster.key)).flatten();
    let new = machines.filter(|machine| last_start(machine).is_some_and(is_recent));
    let changes: Vec<_> = gone.chain(new.filter_map(|machine| expected_vm(machine, seen))).collect();
    if changes.is_empty() {
        return;
    }
    let (mut seen, mut guests) = (seen.clone(), guests.clone());
    for (vmid, guest) in changes {
        seen.machine_vms.remove(&vmid);
        guests.remove(&vmid);
        guests.extend(guest.map(|guest| (vmid, guest)));
    }
    live.proxmox = Arc::new(ProxmoxState::Observed(Observation { guests: Ok(guests), ..seen }));
}

/// When it last showed that its VM is new or runs.
fn last_start(machine: &Machine) -> Option<Timestamp> {
    let since = |name| machine.object.true_since(name);
    [machine.created(), since("InfrastructureReady"), since("Ready")].into_iter().max().flatten()
}

/// None if the look has that VM running already, or it cannot run.
fn expected_vm(machine: &Machine, seen: &Observation) -> Option<(u32, Option<Guest>)> {
    let (vmid, node, asked) = (machine.vmid()?, machine.node()?, machine.infrastructure?);
    let found = machine.vm(seen);
    if found.is_some_and(|guest| guest.is_running) || !seen.is_online(node) || machine.object.is_terminating() {
        return None;
    }
    let memory_mib = asked.number("/spec/memoryMiB").map(u64::from).or(found.map(|guest| guest.memory_mib));
    let (node, name, memory_mib) = (node.to_owned(), Some(asked.key.name.clone()), memory_mib.unwrap_or(0));
    Some((vmid, Some(Guest { node, name, memory_mib, is_running: true, ..Guest::default() })))
}
