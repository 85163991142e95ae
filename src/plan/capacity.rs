//! Whether the lab fits its Proxmox nodes: at the size that must exist, and at full scale with one rollout.

use std::collections::{BTreeMap, HashSet};

use super::Context;
use super::room::{memory_limit, spread};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::count;
use crate::base::units::gib_figure;
use crate::model::desired::{Group, Size};
use crate::model::plan::{AddressBudget, Capacity, Gate, Needs, NodeMemory};

/// The machines of each group on one node.
type Placed<'a> = Vec<(&'a Group, u32)>;

pub fn weigh(cx: &Context, needs: &mut BTreeMap<Path, Needs>, found: &mut Vec<Diagnostic>) -> Capacity {
    let groups: Vec<&Group> = cx.desired.clusters.iter().flat_map(|cluster| cluster.groups()).collect();
    let others = memory_of_others(cx, &groups);
    let free: BTreeMap<&str, i64> = others.iter().map(|(node, used)| (*node, free_mib(cx, node, *used))).collect();
    let (least, most) = (place(&groups, &free, Size::min), place(&groups, &free, Size::max));
    let mut hold = |concerned: &Placed, error: Diagnostic, found: &mut Vec<Diagnostic>| {
        for (group, _) in concerned {
            needs.entry(group.path.clone()).or_default().gate.tighten(Gate::Held(error.message.clone()));
        }
        found.push(error);
    };

    let mut capacity = Capacity::default();
    for (node, others_mib) in others {
        let (least, most) = (least.get(node).cloned().unwrap_or_default(), most.get(node).cloned().unwrap_or_default());
        let surge = most.iter().map(|(group, _)| u64::from(group.surge) * group.memory_mib).max().unwrap_or(0);
        let memory = NodeMemory {
            node: node.to_owned(),
            needed_mib: others_mib + total(&most, |group| group.memory_mib),
            surge_mib: surge,
            total_mib: memory_limit(cx, node),
        };
        match check_memory(cx, &memory, others_mib, &least, &most) {
            Some(error) if error.is_error() => hold(&most, error, found),
            warning => found.extend(warning),
        }
        capacity.memory.push(memory);
    }
    for (concerned, finding) in check_disks(cx, &least, &most) {
        if finding.is_error() { hold(&concerned, finding, found) } else { found.push(finding) }
    }
    for cluster in &cx.desired.clusters {
        let budget = AddressBudget {
            cluster: cluster.name.clone(),
            needed: cluster.most_machines(),
            surge: cluster.surge(),
            total: cluster.network.usable_addresses(),
        };
        let held = super::prune::held_machines(cx, cluster);
        if budget.needed + budget.surge <= budget.total && budget.needed + budget.surge + held > budget.total {
            let message = format!(
                "{} has {} addresses and can need {}: {} machines + {} for a rollout + {held} in groups that have left the file",
                cluster.name,
                budget.total,
                budget.needed + budget.surge + held,
                budget.needed,
                budget.surge
            );
            let short =
                Diagnostic::warning("addresses-short", &cluster.path.join("network").join("addresses"), message);
            found.push(short.with_fix("list those groups under `removed`, or add addresses"));
        }
        capacity.addresses.push(AddressBudget { needed: budget.needed + held, ..budget });
    }
    capacity
}

fn free_mib(cx: &Context, node: &str, used_mib: u64) -> i64 {
    memory_limit(cx, node).map_or(i64::from(u32::MAX), u64::cast_signed) - used_mib.cast_signed()
}

fn total(placed: &Placed, each: impl Fn(&Group) -> u64) -> u64 {
    placed.iter().map(|(group, machines)| u64::from(*machines) * each(group)).sum()
}

/// For each declared node, what CAPMOX counts there besides the machines of declared groups and those being handed over.
fn memory_of_others<'a>(cx: &Context<'a>, groups: &[&Group]) -> BTreeMap<&'a str, u64> {
    let leaving =
        cx.desired.clusters.iter().flat_map(|cluster| super::handover::Handovers::find(cx, cluster).sources());
    let keys: Vec<_> = groups.iter().map(|group| group.key.clone()).chain(leaving).collect();
    let machines: Vec<_> = keys.iter().flat_map(|key| cx.fleet.seen(key)).collect();
    let names: HashSet<&str> = machines.iter().map(|machine| machine.name()).collect();
    let vmids: HashSet<u32> = machines.iter().filter_map(|machine| machine.vmid()).collect();
    let nodes = cx.desired.proxmox.iter().flat_map(|proxmox| proxmox.nodes.keys());
    let mut others: BTreeMap<&str, u64> = nodes.map(|node| (node.as_str(), 0)).collect();
    for (vmid, guest) in cx.live.proxmox.observed().iter().filter_map(|seen| seen.guests.as_ref().ok()).flatten() {
        let is_ours = vmids.contains(vmid) || guest.name.as_deref().is_some_and(|name| names.contains(name));
        if let Some(used) = others.get_mut(guest.node.as_str()).filter(|_| !guest.is_template && !is_ours) {
            *used += guest.memory_mib;
        }
    }
    others
}

/// Pinned groups first; the others then go where there is most room, which is close to what CAPMOX does.
fn place<'a>(
    groups: &[&'a Group],
    free: &BTreeMap<&'a str, i64>,
    size: fn(Size) -> u32,
) -> BTreeMap<&'a str, Placed<'a>> {
    let mut free = free.clone();
    let mut placed: BTreeMap<&str, Placed> = BTreeMap::new();
    let mut groups = groups.to_vec();
    groups.sort_by_key(|group| group.nodes.len());
    for group in groups {
        for (node, machines) in spread(group, size(group.size), &mut free) {
            placed.entry(node).or_default().push((group, machines));
        }
    }
    placed
}

/// Whether some machine that must exist has yet to be made, or made again at another size.
fn is_unbuilt(cx: &Context, placed: &Placed) -> bool {
    let guests = cx.live.proxmox.observed().and_then(|seen| seen.guests.as_ref().ok());
    placed.iter().any(|(group, _)| {
        let has_size =
            |vmid: u32| guests.and_then(|guests| guests.get(&vmid)).is_some_and(|vm| vm.memory_mib >= group.memory_mib);
        let built =
            cx.fleet.seen(&group.key).iter().filter_map(|machine| machine.vmid()).filter(|vmid| has_size(*vmid));
        built.count() < group.size.min() as usize
    })
}

fn check_memory(
    cx: &Context,
    memory: &NodeMemory,
    others_mib: u64,
    least: &Placed,
    most: &Placed,
) -> Option<Diagnostic> {
    let (node, limit) = (&memory.node, memory.total_mib?);
    let path = Path::parse("proxmox.nodes").join(node);
    let others =
        if others_mib == 0 { String::new() } else { format!(" + {} for other guests", gib_figure(others_mib)) };
    let has = format!("{node} has {} GiB of memory", gib_figure(limit));
    let ours = total(least, |group| group.memory_mib);
    if ours + others_mib > limit && is_unbuilt(cx, least) {
        let message = format!(
            "{has} and needs {}: {} for machines that must exist{others}",
            gib_figure(ours + others_mib),
            gib_figure(ours)
        );
        let fix = "lower `memory`, `replicas` or `min`, free memory there (stopped guests count), or raise `memoryOvercommit`";
        return Some(Diagnostic::error("memory-short", &path, message).with_fix(fix));
    }
    let shortfall =
        (memory.needed_mib + memory.surge_mib).checked_sub(limit).filter(|short| *short > 0 && !most.is_empty())?;
    let message = format!(
        "{has} and can need {}: {} for machines at full scale{others} + {} for a rollout",
        gib_figure(memory.needed_mib + memory.surge_mib),
        gib_figure(memory.needed_mib - others_mib),
        gib_figure(memory.surge_mib)
    );
    let spare = |group: &Group| u64::from(group.size.max() - group.size.min()) * group.memory_mib;
    let fix = match most
        .iter()
        .map(|(group, _)| *group)
        .max_by_key(|group| spare(group))
        .filter(|group| spare(group) >= shortfall)
    {
        Some(group) => format!(
            "lower the `max` of `{}` to {}",
            group.path,
            u64::from(group.size.max()) - shortfall.div_ceil(group.memory_mib)
        ),
        None => "lower `memory` or the pools' sizes, free memory there, or roll out with `maxSurge: 0`".to_owned(),
    };
    Some(Diagnostic::warning("memory-short", &path, message).with_fix(fix))
}

/// Free space already lacks the disks that exist, so only the missing ones are counted against it.
fn check_disks<'a>(
    cx: &Context,
    least: &BTreeMap<&'a str, Placed<'a>>,
    most: &BTreeMap<&'a str, Placed<'a>>,
) -> Vec<(Placed<'a>, Diagnostic)> {
    let Some(observation) = cx.live.proxmox.observed() else { return Vec::new() };
    let mut stores = BTreeMap::new();
    for (is_least, by_node) in [(true, least), (false, most)] {
        for (node, entry) in by_node.iter().flat_map(|(node, placed)| placed.iter().map(move |entry| (*node, *entry))) {
            let name = entry.0.storage.as_str();
            let Some(storage) = observation.nodes.get(node).and_then(|node| node.storages.as_ref().ok()?.get(name))
            else {
                continue;
            };
            let store = stores.entry((name, (!storage.shared).then_some(node))).or_insert((
                node,
                storage,
                Placed::new(),
                Placed::new(),
            ));
            if is_least { store.2.push(entry) } else { store.3.push(entry) }
        }
    }
    let missing_gib = |placed: &Placed| {
        let mut by_group: BTreeMap<&Path, (&Group, u64)> = BTreeMap::new();
        placed
            .iter()
            .for_each(|(group, machines)| by_group.entry(&group.path).or_insert((group, 0)).1 += u64::from(*machines));
        let missing = |(group, machines): (&Group, u64)| {
            machines.saturating_sub(cx.fleet.seen(&group.key).len() as u64) * group.disk_gib
        };
        by_group.into_values().map(missing).sum::<u64>()
    };
    let mut found = Vec::new();
    for ((name, _), (node, storage, least, most)) in stores {
        let path = Path::parse("proxmox.nodes").join(node).join("storage");
        let has = format!("{name} on {node} has {} GiB free", storage.free_gib);
        let surge = most.iter().map(|(group, _)| u64::from(group.surge) * group.disk_gib).max().unwrap_or(0);
        let (needed, possible) = (missing_gib(&least), missing_gib(&most) + surge);
        let fix = "lower `disk` or the pools' sizes, or free space there";
        if needed > storage.free_gib && !storage.thin {
            let message = format!("{has}, and the machines that must exist need {needed}");
            found.push((most, Diagnostic::error("disk-short", &path, message).with_fix(fix)));
        } else if possible > storage.free_gib {
            let when = if storage.thin { ", once their disks fill up" } else { "" };
            let machines = count(total(&most, |_| 1), "machine");
            let message = format!("{has}, and {machines} with a rollout can need {possible} more{when}");
            found.push((most, Diagnostic::warning("disk-short", &path, message).with_fix(fix)));
        }
    }
    found
}
