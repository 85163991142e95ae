//! Proxmox's side: how full each host is, what takes its memory, and the VMs that no Machine accounts for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::{Basis, Inputs};
use crate::model::capi::MachineIndex;
use crate::model::kind::Kind;
use crate::model::marks;
use crate::model::proxmox::Guest;
use crate::model::status::{AbandonedVm, Cluster, Host, HostState, StrayVm, Vm, VmRole, Whereabouts};
use crate::plan;

pub fn hosts(
    inputs: &Inputs,
    index: &MachineIndex,
    clusters: &[Cluster],
    strays: &[StrayVm],
    abandoned: &[AbandonedVm],
) -> Vec<Host> {
    let Inputs { desired, live, basis, .. } = inputs;
    let observed = live.proxmox.observed();
    let guests = observed.and_then(|seen| seen.guests.as_ref().ok());
    let mut vms = vms_by_host(inputs, index, clusters, strays, abandoned);
    let limits = match basis {
        Basis::LiveObjects => live_limits(inputs, vms.keys().copied()),
        Basis::Plan(_) | Basis::Watch(_) => {
            let memory = plan::full_scale(desired, live).into_iter();
            // While the machines are unknown, their VMs pass for other guests.
            let is_known = live.failure(&Kind::FOR_MACHINES).is_none();
            memory.map(|one| (one.node, one.total_mib, is_known.then_some(one.needed_mib + one.surge_mib))).collect()
        }
    };
    let mut templates: HashMap<&str, Vec<u32>> = HashMap::new();
    for (vmid, guest) in guests.into_iter().flatten().filter(|(_, guest)| guest.is_template) {
        templates.entry(&guest.node).or_default().push(*vmid);
    }
    let host = |(name, total_mib, full_scale_mib): Limits| {
        let (node, mut vms) = (observed.and_then(|seen| seen.nodes.get(&name)), vms.remove(&*name).unwrap_or_default());
        let is_counted = guests.is_some() && total_mib.is_some();
        vms.iter_mut().for_each(|vm| vm.memory_mib = vm.memory_mib.filter(|_| is_counted));
        vms.sort_by_key(|vm| (vm.role, vm.vmid.unwrap_or(u32::MAX)));
        let wanted = desired.proxmox.as_ref().and_then(|wanted| wanted.nodes.get(&name));
        Host {
            state: match node {
                Some(node) if node.online => HostState::Online,
                Some(_) => HostState::Offline,
                None if observed.is_some() => HostState::Absent,
                None => HostState::Unknown,
            },
            online: node.map(|node| node.online),
            maintenance: wanted.is_some_and(|node| node.maintenance),
            lost: desired.is_lost(&name),
            machines: vms.iter().filter(|vm| vm.role == VmRole::Machine).count(),
            used_mib: is_counted.then(|| vms.iter().filter_map(|vm| vm.memory_mib).fold(0, u64::saturating_add)),
            full_scale_mib,
            total_mib,
            installed_mib: node.and_then(|node| node.memory_mib.clone().ok()),
            templates: templates.remove(&*name).unwrap_or_default(),
            vms,
            name,
        }
    };
    limits.into_iter().map(host).collect()
}

/// A host's name, the memory that its guests may have, and what they have at full scale.
type Limits = (String, Option<u64>, Option<u64>);

/// `used` are the hosts that have VMs.
fn live_limits<'a>(inputs: &Inputs<'a>, used: impl Iterator<Item = &'a str>) -> Vec<Limits> {
    let Inputs { desired, live, .. } = *inputs;
    let observed = live.proxmox.observed();
    let own = |kind| live.all(kind).filter(|object| object.belongs_to(&desired.lab));
    let pinned =
        own(Kind::ProxmoxMachineTemplate).flat_map(|template| template.items("/spec/template/spec/allowedNodes"));
    let allowed = pinned.chain(own(Kind::ProxmoxCluster).flat_map(|cluster| cluster.items("/spec/allowedNodes")));
    let mut names: BTreeSet<&str> = allowed.filter_map(Value::as_str).chain(used).collect();
    names.extend(observed.iter().flat_map(|seen| seen.nodes.keys()).map(String::as_str));
    let overcommit =
        own(Kind::ProxmoxCluster).find_map(|cluster| cluster.number("/spec/schedulerHints/memoryAdjustment"));
    let percent = u64::from(overcommit.filter(|percent| *percent > 0).unwrap_or(100));
    let total = |name: &str| Some(observed?.nodes.get(name)?.memory_mib.as_ref().ok()?.saturating_mul(percent) / 100);
    names.into_iter().map(|name| (name.to_owned(), total(name), None)).collect()
}

/// Every machine that has a host, and every other guest but templates. No guest's memory is in it twice.
fn vms_by_host<'a>(
    inputs: &Inputs<'a>,
    index: &MachineIndex<'a>,
    clusters: &[Cluster],
    strays: &[StrayVm],
    abandoned: &[AbandonedVm],
) -> BTreeMap<&'a str, Vec<Vm>> {
    let Inputs { desired, live, .. } = *inputs;
    let observed = live.proxmox.observed();
    let groups = clusters.iter().filter(|cluster| !cluster.attached).flat_map(|cluster| &cluster.groups);
    let members: HashMap<&str, _> = groups
        .flat_map(|group| group.members.iter().map(move |(stage, name)| (name.as_str(), (&group.path, *stage))))
        .collect();
    let (mut vms, mut counted) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
    for machine in live.built_clusters(&desired.lab).filter_map(|cluster| index.of_cluster(&cluster.key)).flatten() {
        let Some(host) = machine.host(observed) else { continue };
        let guest = observed.and_then(|seen| machine.vm(seen)).filter(|_| counted.insert(machine.vmid()));
        let (group, stage) = members.get(machine.name()).map(|(path, stage)| ((*path).clone(), *stage)).unzip();
        let (name, memory_mib) = (Some(machine.name().to_owned()), guest.map(|guest| guest.memory_mib));
        let vm = Vm { vmid: machine.vmid(), name, role: VmRole::Machine, memory_mib, group, stage };
        vms.entry(host).or_default().push(vm);
    }
    let given_up = abandoned.iter().filter(|vm| vm.state != Whereabouts::Gone).map(|vm| (vm.vmid, VmRole::Abandoned));
    let roles: HashMap<u32, VmRole> = strays.iter().map(|vm| (vm.vmid, VmRole::Stray)).chain(given_up).collect();
    let guests = observed.and_then(|seen| seen.guests.as_ref().ok()).into_iter().flatten();
    for (&vmid, guest) in guests.filter(|(vmid, guest)| !guest.is_template && !counted.contains(&Some(**vmid))) {
        let (name, role) = (guest.name.clone(), roles.get(&vmid).copied().unwrap_or(VmRole::Other));
        let vm = Vm { vmid: Some(vmid), name, role, memory_mib: Some(guest.memory_mib), group: None, stage: None };
        vms.entry(&*guest.node).or_default().push(vm);
    }
    vms
}

/// Empty when the machines or the VMs are unknown.
pub fn stray_vms(inputs: &Inputs, abandoned: &[AbandonedVm]) -> Vec<StrayVm> {
    let Inputs { desired, live, .. } = inputs;
    let guests = live.proxmox.observed().and_then(|seen| seen.guests.as_ref().ok());
    let Some(guests) = guests.filter(|_| live.failure(&[Kind::ProxmoxMachine]).is_none()) else { return Vec::new() };
    let machines: HashMap<&str, _> =
        live.all(Kind::ProxmoxMachine).map(|machine| (machine.key.name.as_str(), machine)).collect();
    let named = machines.values().filter_map(|machine| machine.number("/spec/virtualMachineID"));
    let given_up = abandoned.iter().filter(|vm| vm.state != Whereabouts::Gone).map(|vm| vm.vmid);
    let vmids: BTreeSet<u32> = named.chain(given_up).collect();
    let prefix = marks::vm_tag(&desired.lab, "");
    let stray = |(&vmid, guest): (&u32, &Guest)| {
        let same_name = guest.name.as_deref().and_then(|name| machines.get(name));
        let twin = same_name.map(|machine| machine.number("/spec/virtualMachineID"));
        // A machine learns its VMID a moment after the clone has begun.
        if guest.is_template || vmids.contains(&vmid) || twin == Some(None) {
            return None;
        }
        // CAPMOX sets tags only once a clone is done, so one that it lost track of has just the name.
        let tagged = guest.tags.iter().find_map(|tag| tag.strip_prefix(&prefix));
        let named = same_name.and_then(|machine| machine.label(marks::CLUSTER_NAME));
        let cluster = tagged
            .or(named.filter(|name| live.built_clusters(&desired.lab).any(|cluster| cluster.key.name == *name)))?;
        Some(StrayVm {
            vmid,
            node: guest.node.clone(),
            name: guest.name.clone(),
            cluster: cluster.to_owned(),
            twin: twin.flatten(),
        })
    };
    guests.iter().filter_map(stray).collect()
}
