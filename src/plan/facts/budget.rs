//! What is spare right now: addresses, VMIDs and memory. Rollouts and handovers draw on it as they are admitted.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::ip_pools;
use super::scope::Scope;
use crate::base::path::Path;
use crate::model::abandoned::AbandonedVm;
use crate::model::capi::{named_ip_pools, named_templates};
use crate::model::desired::{Cluster, Group};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::plan::Shortfall;

#[derive(Default)]
pub struct Budget {
    /// By node. A node whose memory is unknown is left out, and sets no limit here: its groups wait for other reasons.
    memory_mib: BTreeMap<String, i64>,
    /// Each of those nodes' own memory, and the lab's overcommit, which `memory_mib` counts with.
    installed_mib: BTreeMap<String, u64>,
    overcommit: u32,
    /// By cluster.
    addresses: HashMap<String, i64>,
    /// By the path of a pool: the subnet of each of its further networks, with what is spare there.
    further: HashMap<Path, Vec<(IpNet, i64)>>,
    vmids: HashMap<RangeInclusive<u32>, i64>,
}

fn installed_memory(scope: &Scope, node: &str) -> Option<u64> {
    scope.live.proxmox.observed()?.nodes.get(node)?.memory_mib.as_ref().ok().copied()
}

fn share(installed_mib: u64, percent: u32) -> u64 {
    installed_mib.saturating_mul(percent.into()) / 100
}

/// The memory that CAPMOX lets the guests of a node have: when it places a VM of this group, or else by the lab's setting.
pub fn memory_limit(scope: &Scope, node: &str, group: Option<&Group>) -> Option<u64> {
    let stated = scope.desired.proxmox.as_ref()?.memory_overcommit;
    Some(share(installed_memory(scope, node)?, group.map_or(stated, |group| group.request.memory_overcommit)))
}

/// Places machines one by one on the allowed node with most free memory, and takes that from `free`.
pub fn spread<'a, K: Ord + std::borrow::Borrow<str>>(
    group: &'a Group,
    machines: u32,
    free: &mut BTreeMap<K, i64>,
) -> BTreeMap<&'a str, u32> {
    let mut placed = BTreeMap::new();
    let batch = if group.nodes.len() == 1 { machines } else { 1 };
    for _ in (0..machines).step_by(batch.max(1) as usize) {
        let Some(node) = group.nodes.iter().rev().max_by_key(|node| free.get(node.as_str())) else { break };
        if let Some(free) = free.get_mut(node.as_str()) {
            *free -= i64::from(batch) * group.memory_mib.cast_signed();
        }
        *placed.entry(node.as_str()).or_default() += batch;
    }
    placed
}

impl Budget {
    pub fn new(scope: &Scope) -> Self {
        let overcommit = scope.desired.proxmox.as_ref().map_or(100, |proxmox| proxmox.memory_overcommit);
        let mut budget = Self { overcommit, ..Self::default() };
        let guests = scope.live.proxmox.observed().and_then(|observation| observation.guests.as_ref().ok());
        let nodes = scope.desired.proxmox.iter().flat_map(|proxmox| proxmox.nodes.keys()).filter(|_| guests.is_some());
        for (node, installed) in nodes.filter_map(|node| Some((node, installed_memory(scope, node)?))) {
            budget.memory_mib.insert(node.clone(), share(installed, overcommit).cast_signed());
            budget.installed_mib.insert(node.clone(), installed);
        }
        for guest in guests.into_iter().flat_map(BTreeMap::values).filter(|guest| !guest.is_template) {
            if let Some(free) = budget.memory_mib.get_mut(&guest.node) {
                *free -= guest.memory_mib.cast_signed();
            }
        }
        let has_vm =
            |vmid: Option<u32>| vmid.is_some_and(|vmid| guests.is_some_and(|guests| guests.contains_key(&vmid)));
        let abandoned = AbandonedVm::all(scope.live, &scope.desired.lab);
        for cluster in &scope.desired.clusters {
            let mut addresses = cluster.network.usable_addresses().min(u32::MAX.into()).cast_signed();
            let is_reserved = |vm: &&AbandonedVm| {
                vm.cluster == cluster.name && scope.find(&scope.key(Kind::Machine, &vm.machine)).is_none()
            };
            addresses -= abandoned.keys().filter(is_reserved).count() as i64;
            let ranges: HashSet<_> = cluster.groups().filter_map(|group| group.request.vmid_range.as_ref()).collect();
            for (&range, guests) in ranges.iter().filter_map(|range| Some((range, guests?))) {
                let size = i64::from(range.end() - range.start()) + 1;
                budget.vmids.entry(range.clone()).or_insert_with(|| size - guests.range(range.clone()).count() as i64);
            }
            let declared: HashMap<_, _> = cluster.groups().map(|group| (&group.key, group)).collect();
            let mut leased: HashMap<ObjectKey, i64> = HashMap::new();
            for live in scope.marked_in(&cluster.path).iter().filter(|live| live.key.kind.has_machines()) {
                let (machines, group) = (scope.machines.seen(&live.key), declared.get(&live.key));
                let surge = group.filter(|_| scope.machines.is_rolling(live)).map_or(0, |group| group.surge);
                let claimed = (live.replicas().saturating_add(surge) as usize).max(machines.len());
                let unbuilt = claimed - machines.iter().filter(|machine| has_vm(machine.vmid())).count();
                addresses -= claimed as i64;
                if !cluster.pool_networks.is_empty() {
                    for template in named_templates(&live.key, &live.body).filter_map(|key| scope.find(&key)) {
                        named_ip_pools(&template.key, &template.body)
                            .for_each(|pool| *leased.entry(pool).or_default() += claimed as i64);
                    }
                }
                // A group that has left the file may draw on any of them.
                let drawn_on = group.map_or_else(|| ranges.clone(), |group| group.request.vmid_range.iter().collect());
                for range in drawn_on {
                    budget.vmids.get_mut(range).into_iter().for_each(|spare| *spare -= unbuilt as i64);
                }
                if let Some(group) = group {
                    spread(group, unbuilt.min(10_000) as u32, &mut budget.memory_mib);
                }
            }
            budget.addresses.insert(cluster.name.clone(), addresses);
            for network in &cluster.pool_networks {
                let own = leased.iter().filter(|(key, _)| {
                    scope.find(key).is_some_and(|pool| ip_pools::overlaps(pool, &network.addresses))
                });
                let spare = network.addresses.usable().min(u32::MAX.into()).cast_signed()
                    - own.map(|(_, count)| count).sum::<i64>();
                budget.further.entry(network.path.truncated(4)).or_default().push((network.addresses.subnet, spare));
            }
        }
        budget
    }

    /// Whether more machines are asked for than there are addresses or VMIDs, so that some wait for one.
    pub fn is_overdrawn(&self, cluster: &Cluster) -> bool {
        let vmids = cluster.groups().filter_map(|group| self.vmids.get(group.request.vmid_range.as_ref()?));
        let further = cluster.pool_networks.iter().filter_map(|network| self.further.get(&network.path.truncated(4)));
        let further = further.flatten().map(|(_, spare)| spare);
        vmids.chain(further).chain(self.addresses.get(&cluster.name)).any(|spare| *spare < 0)
    }

    /// Takes what that many more machines of a group need, or says what is short and takes nothing.
    pub fn take(&mut self, cluster: &Cluster, group: &Group, machines: u32) -> Result<(), Shortfall> {
        let wanted = i64::from(machines);
        let range = group.request.vmid_range.as_ref();
        let short = |spare: Option<&i64>| {
            spare.map(|spare| spare.max(&0).cast_unsigned()).filter(|spare| *spare < machines.into())
        };
        if let Some(spare) = short(self.addresses.get(&cluster.name)) {
            return Err(Shortfall::Addresses { of: cluster.name.clone(), spare, needed: machines });
        }
        let pool = group.pool_path();
        let mut further = self.further.get(&pool).into_iter().flatten();
        if let Some((subnet, spare)) = further.find_map(|(subnet, spare)| Some((subnet, short(Some(spare))?))) {
            return Err(Shortfall::Addresses { of: subnet.to_string(), spare, needed: machines });
        }
        if let Some(spare) = short(range.and_then(|range| self.vmids.get(range))) {
            return Err(Shortfall::Vmids { cluster: cluster.name.clone(), spare, needed: machines });
        }
        let mut memory = self.memory_mib.clone();
        for (node, placed) in spread(group, machines, &mut memory) {
            // A patch may give the group's cluster another overcommit than the lab's.
            let limit = |percent| self.installed_mib.get(node).map_or(0, |&mib| share(mib, percent).cast_signed());
            let extra = limit(group.request.memory_overcommit) - limit(self.overcommit);
            if memory.get(node).is_some_and(|left| left + extra < 0) {
                let spare_mib = self.memory_mib.get(node).map_or(0, |spare| (spare + extra).max(0).cast_unsigned());
                let needed_mib = u64::from(placed) * group.memory_mib;
                return Err(Shortfall::Memory { node: node.to_owned(), spare_mib, needed_mib });
            }
        }
        self.memory_mib = memory;
        self.further.get_mut(&pool).into_iter().flatten().for_each(|(_, spare)| *spare -= wanted);
        for spare in [self.addresses.get_mut(&cluster.name), range.and_then(|range| self.vmids.get_mut(range))]
            .into_iter()
            .flatten()
        {
            *spare -= wanted;
        }
        Ok(())
    }
}
