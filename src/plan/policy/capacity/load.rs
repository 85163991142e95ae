//! Which machines each node has to carry.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::base::diagnostic::Diagnostic;
use crate::model::capi::named_templates;
use crate::model::desired::Group;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::plan::Step;
use crate::model::proxmox::{Fittings, Guest};
use crate::plan::facts::{Facts, Scope, memory_limit, spread};

/// The machines of each group on one node.
pub type Placed<'a> = Vec<(&'a Group, u32)>;
/// A finding, with the groups that it holds if it is an error.
pub type Finding<'a> = (Vec<&'a Group>, Diagnostic);

pub struct Load<'a> {
    /// For each declared node, the memory of the guests that belong to no declared group and no handover.
    pub others_mib: BTreeMap<&'a str, u64>,
    /// Those guests, on any node.
    pub other_guests: BTreeMap<u32, &'a Guest>,
    /// By the VMID of each group's template.
    fittings: HashMap<u32, Fittings>,
    /// With every group at its minimum, at its count once the plan is done, and at its maximum.
    pub least: BTreeMap<&'a str, Placed<'a>>,
    pub planned: BTreeMap<&'a str, Placed<'a>>,
    pub most: BTreeMap<&'a str, Placed<'a>>,
    /// By the group whose new machines take their place.
    pub replaced: HashMap<&'a ObjectKey, Replaced>,
}

/// The machines that a rollout or a handover replaces.
pub struct Replaced {
    /// Of the smallest.
    pub memory_mib: u64,
    pub disk_gib: u64,
    /// Whether the last of them still runs when its replacement starts.
    pub overlaps: bool,
}

impl<'a> Load<'a> {
    pub fn new(facts: &Facts<'a>, steps: &[Vec<Step>]) -> Self {
        let scope = &facts.lab;
        let groups: Vec<&Group> = scope.desired.groups().map(|(_, group)| group).collect();
        let other_guests = other_guests(facts, &groups);
        let others_mib = memory_by_node(scope, &other_guests);
        let sources: HashSet<u32> = groups.iter().flat_map(|group| group.vmids()).collect();
        let fittings = |vmid| Some((vmid, Fittings::of(vmid, scope.desired.proxmox.as_ref()?, scope.proxmox()?)));
        let free = |node: &str, used: u64| {
            memory_limit(scope, node, None).map_or(u32::MAX.into(), u64::cast_signed) - used.cast_signed()
        };
        let free: BTreeMap<&str, i64> = others_mib.iter().map(|(node, used)| (*node, free(node, *used))).collect();
        // A handover's release comes after its raise, and repeats a count that the raise has changed.
        let resized = steps.iter().flatten().filter_map(|step| Some((step.key()?, step.counts()?)));
        let counts: HashMap<_, _> =
            resized.filter(|(_, (from, to))| from != to).map(|(key, (_, to))| (key, to)).collect();
        let planned = |group: &Group| {
            let count = counts.get(&group.key).copied().or_else(|| scope.find(&group.key)?.count());
            count.unwrap_or(0).clamp(group.size.min(), group.size.max())
        };
        Self {
            least: place(scope, &groups, &free, |group| group.size.min()),
            planned: place(scope, &groups, &free, planned),
            most: place(scope, &groups, &free, |group| group.size.max()),
            replaced: replaced(facts, steps),
            fittings: sources.into_iter().filter_map(fittings).collect(),
            others_mib,
            other_guests,
        }
    }

    /// What a group's machines on a node get from their template. None without a look at Proxmox.
    pub fn fittings(&self, group: &Group, node: &str) -> Option<&Fittings> {
        self.fittings.get(&group.vmid_on(node))
    }
}

pub fn total(placed: &[(&Group, u32)], each: impl Fn(&Group) -> u64) -> u64 {
    placed.iter().map(|(group, machines)| u64::from(*machines) * each(group)).sum()
}

pub fn groups_of<'a>(placed: &[(&'a Group, u32)]) -> Vec<&'a Group> {
    placed.iter().map(|(group, _)| *group).collect()
}

fn other_guests<'a>(facts: &Facts<'a>, groups: &[&Group]) -> BTreeMap<u32, &'a Guest> {
    let scope = &facts.lab;
    let sources = facts.built.iter().flat_map(|cluster| &cluster.handovers).flat_map(|handover| &handover.sources);
    let keys = groups.iter().map(|group| &group.key).chain(sources.map(|source| &source.live.key));
    let machines: Vec<_> = keys.flat_map(|key| scope.machines.seen(key)).collect();
    let names: HashSet<&str> = machines.iter().map(|machine| machine.name()).collect();
    let vmids: HashSet<u32> = machines.iter().filter_map(|machine| machine.vmid()).collect();
    let is_ours = |vmid: &u32, guest: &Guest| {
        vmids.contains(vmid) || guest.name.as_deref().is_some_and(|name| names.contains(name))
    };
    let guests = scope.live.proxmox.observed().into_iter().filter_map(|seen| seen.guests.as_ref().ok()).flatten();
    guests
        .filter(|(vmid, guest)| !guest.is_template && !is_ours(vmid, guest))
        .map(|(vmid, guest)| (*vmid, guest))
        .collect()
}

fn memory_by_node<'a>(scope: &Scope<'a>, guests: &BTreeMap<u32, &Guest>) -> BTreeMap<&'a str, u64> {
    let nodes = scope.desired.proxmox.iter().flat_map(|proxmox| proxmox.nodes.keys());
    let mut by_node: BTreeMap<&str, u64> = nodes.map(|node| (node.as_str(), 0)).collect();
    for guest in guests.values() {
        if let Some(used) = by_node.get_mut(guest.node.as_str()) {
            *used += guest.memory_mib;
        }
    }
    // `up` is about to make it.
    let management = scope.desired.proxmox.as_ref().and_then(|proxmox| proxmox.management.as_ref());
    if let Some(planned) = management.filter(|it| scope.desired.makes_management && !guests.contains_key(&it.vmid)) {
        by_node.entry(&planned.node).and_modify(|used| *used += planned.memory_mib);
    }
    by_node
}

/// Pinned groups first; the others then go where there is most room, which is close to what CAPMOX does.
fn place<'a>(
    scope: &Scope,
    groups: &[&'a Group],
    free: &BTreeMap<&'a str, i64>,
    size: impl Fn(&Group) -> u32,
) -> BTreeMap<&'a str, Placed<'a>> {
    let mut free = free.clone();
    let mut placed: BTreeMap<&str, Placed> = BTreeMap::new();
    let mut groups = groups.to_vec();
    groups.sort_by_key(|group| if group.spread.is_some() { 1 } else { group.nodes.len() });
    for group in groups {
        let shares = group.shares(scope.desired, scope.machines.seen(&group.key), scope.proxmox());
        for (node, machines) in shares.iter().flatten() {
            free.entry(node).and_modify(|free| *free -= i64::from(*machines) * group.memory_mib.cast_signed());
        }
        for (node, machines) in shares.unwrap_or_else(|| spread(group, size(group), &mut free)) {
            placed.entry(node).or_default().push((group, machines));
        }
    }
    placed
}

fn replaced<'a>(facts: &Facts<'a>, steps: &[Vec<Step>]) -> HashMap<&'a ObjectKey, Replaced> {
    let (scope, mut replaced) = (&facts.lab, HashMap::new());
    if scope.live.proxmox.observed().is_none() {
        return replaced;
    }
    for (cluster, steps) in facts.built.iter().zip(steps) {
        let rollouts = steps.iter().filter(|step| step.is_rollout() && step.costs_machines());
        let rollouts: HashMap<_, _> = rollouts.filter_map(|step| step.key().zip(step.apply())).collect();
        for group in cluster.wanted.groups() {
            let Some(apply) = rollouts.get(&group.key) else { continue };
            let unavailable = &apply.body["spec"]["rollout"]["strategy"]["rollingUpdate"]["maxUnavailable"];
            let overlaps = group.surge > 0 && (unavailable.is_null() || *unavailable == 0 || *unavailable == "0%");
            replaced.extend(smallest(scope, [&group.key], overlaps).map(|old| (&group.key, old)));
        }
        for handover in &cluster.handovers {
            for successor in &handover.successors {
                // A handover that lacks room takes its machines one by one, and says so if it cannot.
                let old = smallest(scope, handover.active_sources().map(|live| &live.key), false);
                old.into_iter().for_each(|old| _ = replaced.entry(&successor.group.key).or_insert(old));
            }
        }
    }
    replaced
}

/// Of these groups' machine templates and VMs. The VMs count too, since an earlier rollout may not have reached them.
fn smallest<'k>(scope: &Scope, groups: impl IntoIterator<Item = &'k ObjectKey>, overlaps: bool) -> Option<Replaced> {
    let guests = scope.live.proxmox.observed()?.guests.as_ref().ok()?;
    let (mut memory_mib, mut disk_gib) = (u64::MAX, u64::MAX);
    for live in groups.into_iter().filter_map(|key| scope.find(key)).filter(|live| live.replicas() > 0) {
        let templates = named_templates(&live.key, &live.body).filter(|key| key.kind == Kind::ProxmoxMachineTemplate);
        for template in templates.filter_map(|key| scope.find(&key)) {
            let size = |at: &str| template.number(&format!("/spec/template/spec/{at}")).map_or(u64::MAX, u64::from);
            (memory_mib, disk_gib) = (memory_mib.min(size("memoryMiB")), disk_gib.min(size("disks/bootVolume/sizeGb")));
        }
        // A VM has its template's memory until it is configured, so only machines that have joined tell.
        let joined = scope.machines.seen(&live.key).iter().filter(|machine| machine.has_joined());
        memory_mib = joined
            .filter_map(|machine| guests.get(&machine.vmid()?))
            .map(|vm| vm.memory_mib)
            .fold(memory_mib, u64::min);
    }
    Some(Replaced { memory_mib, disk_gib, overlaps })
}
