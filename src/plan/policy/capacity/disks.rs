//! The free space of each storage. It already lacks the disks that exist, so only what is added counts against it.

use std::collections::BTreeMap;

use super::load::{Finding, Load, Placed, groups_of, total};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::count;
use crate::model::desired::Group;
use crate::model::proxmox::Fittings;
use crate::plan::facts::Scope;

/// Proxmox's replies are not bounded as the manifest is, and sums must not overflow.
const MOST_GIB: u64 = 1 << 30;

pub fn check<'a>(scope: &Scope, load: &Load<'a>) -> Vec<Finding<'a>> {
    let Some(observation) = scope.live.proxmox.observed() else { return Vec::new() };
    let mut stores = BTreeMap::new();
    for (i, by_node) in [&load.least, &load.planned, &load.most].into_iter().enumerate() {
        for (node, entry) in by_node.iter().flat_map(|(node, placed)| placed.iter().map(move |entry| (*node, *entry))) {
            let name = entry.0.storage_on(node);
            let storages = observation.nodes.get(node).and_then(|node| node.storages.as_ref().ok());
            let Some(storage) = storages.and_then(|storages| storages.get(name)) else { continue };
            let store = stores.entry((name, (!storage.shared).then_some(node)));
            store.or_insert((node, storage, <[Placed; 3]>::default())).2[i].push(entry);
        }
    }
    let mut found = Vec::new();
    for ((name, _), (node, storage, [least, planned, most])) in stores {
        let path = Path::parse("proxmox.nodes").join(node).join("storage");
        let has = format!("{name} on {node} has {} GiB free", storage.free_gib);
        let data_gib =
            |group: &Group| load.fittings(group, node).map_or(0, |fittings| fittings.disks_gib.min(MOST_GIB));
        let each = |group: &Group| group.disk_gib + data_gib(group);
        let surge = most.iter().map(|(group, _)| u64::from(group.surge) * each(group)).max().unwrap_or(0);
        let is_here = |host: &str| storage.shared || host == node;
        let (needed, possible) =
            (missing_gib(scope, &least, is_here, each), missing_gib(scope, &most, is_here, each) + surge);
        let (growing, growth) = growth_gib(scope, load, &planned, data_gib);
        let (concerned, finding) = if needed > storage.free_gib && !storage.thin {
            let message = format!("{has}, and the machines that must exist need {needed}");
            (groups_of(&most), Diagnostic::error("disk-short", &path, message))
        } else if growth > storage.free_gib && !storage.thin {
            (growing, Diagnostic::error("disk-short", &path, format!("{has}, and the larger disks need {growth} more")))
        } else if possible > storage.free_gib {
            let when = if storage.thin { ", once their disks fill up" } else { "" };
            let machines = count(total(&most, |_| 1), "machine");
            let message = format!("{has}, and {machines} with a rollout can need {possible} more{when}");
            (Vec::new(), Diagnostic::warning("disk-short", &path, message))
        } else {
            continue;
        };
        let or_data =
            if most.iter().any(|(group, _)| data_gib(group) > 0) { ", the templates' data disks" } else { "" };
        found.push((
            concerned,
            finding.with_fix(format!("lower `disk`{or_data} or the pools' sizes, or free space there")),
        ));
    }
    found
}

/// `is_here` tells the hosts that use the storage.
fn missing_gib(scope: &Scope, placed: &Placed, is_here: impl Fn(&str) -> bool, each: impl Fn(&Group) -> u64) -> u64 {
    let mut by_group: BTreeMap<&Path, (&Group, u64)> = BTreeMap::new();
    for (group, machines) in placed {
        by_group.entry(&group.path).or_insert((group, 0)).1 += u64::from(*machines);
    }
    let missing = |(group, machines): (&Group, u64)| {
        let existing = scope.machines.seen(&group.key).iter();
        let existing = existing
            .filter(|machine| group.spread.is_none() || machine.placed_on(scope.proxmox()).is_some_and(&is_here));
        machines.saturating_sub(existing.count() as u64) * each(group)
    };
    by_group.into_values().map(missing).sum()
}

/// The groups whose machines get larger disks, and how much more that takes.
fn growth_gib<'a>(
    scope: &Scope,
    load: &Load,
    planned: &Placed<'a>,
    data_gib: impl Fn(&Group) -> u64,
) -> (Vec<&'a Group>, u64) {
    // The size of an old machine, whether it overlaps with its successor, and by how much that is larger.
    let change = |group: &Group| {
        let (old, new_data) = (load.replaced.get(&group.key)?, data_gib(group));
        let old_gib =
            old.disk_gib.saturating_add(least_data_gib(scope, group).map_or(new_data, |gib| gib.min(new_data)));
        let more = (group.disk_gib + new_data).checked_sub(old_gib).filter(|more| *more > 0)?;
        Some((old_gib, old.overlaps, more))
    };
    let growing: Vec<&Group> = groups_of(planned).into_iter().filter(|group| change(group).is_some()).collect();
    let overlapping = growing.iter().filter_map(|group| change(group)).filter(|(_, overlaps, _)| *overlaps);
    let overlap = overlapping.map(|(old_gib, ..)| old_gib).max().unwrap_or(0);
    (growing, total(planned, |group| change(group).map_or(0, |(.., more)| more)) + overlap)
}

/// The data disks that a group's machines have now. Their VMs tell, since their template may have left the manifest.
fn least_data_gib(scope: &Scope, group: &Group) -> Option<u64> {
    let seen = scope.proxmox()?;
    let joined = scope.machines.seen(&group.key).iter().filter(|machine| machine.has_joined());
    joined.filter_map(|machine| seen.machine_vms.get(&machine.vmid()?)).map(|vm| Fittings::of_vm(vm).disks_gib).min()
}
