//! Machines whose VM is off, gone, another's, changed or not deletable, and machines that are behind their group.

use std::collections::BTreeMap;

use super::{Cluster, Lab, is_control_plane, names, with_vmids};
use crate::base::text::{count, list};
use crate::base::units::gib_figure;
use crate::inspect::status::vms::Outage;
use crate::model::capi::{Machine, is_on_delete};
use crate::model::kind::Kind;
use crate::model::machine_vm::VM_MISMATCH;
use crate::model::proxmox::Observation;
use crate::model::status::Problem;

pub(super) fn switched_off(lab: &Lab, cluster: &Cluster, seen: &Observation) -> Vec<Problem> {
    let mut by_host: BTreeMap<&str, Vec<&Machine>> = BTreeMap::new();
    for machine in cluster.staying() {
        if let Some(Outage::Off { host, .. }) = lab.outage(machine) {
            by_host.entry(host).or_default().push(machine);
        }
    }
    let name = cluster.name();
    let problem = |(host, machines): (&str, Vec<&Machine>)| {
        let (vmids, is_one) = (machines.iter().filter_map(|machine| machine.vmid()), machines.len() == 1);
        let detail = format!(
            "{} of {name} {} off on {host}, and CAPMOX never starts a VM again: {}",
            count(machines.len(), "VM"),
            if is_one { "is" } else { "are" },
            with_vmids(&machines)
        );
        let when = if seen.quorate { "" } else { "once Proxmox has quorum, " };
        let starts = Vec::from_iter(vmids.clone().map(|vmid| format!("qm start {vmid}")));
        let problem = Problem::new("vm-off", detail).in_cluster(name).on_host(host).with_machines(names(&machines));
        let problem = problem.remedy_with(format!("{when}as root on {host}, run:"), starts);
        let stays_off = |vmid: &u32| seen.machine_vms.get(vmid).is_some_and(|vm| !vm.starts_on_boot);
        let unset: Vec<u32> = vmids.filter(stays_off).collect();
        let key = format!("clusters.{name}.startOnBoot");
        let lacking = format!("`onboot` is not set on VM {}", list(&unset));
        match lab.desired.clusters.iter().find(|wanted| wanted.name == name) {
            _ if unset.is_empty() => problem,
            Some(wanted) if !wanted.start_on_boot => problem.remedy(format!("{lacking}, since `{key}` is false")),
            _ => problem.remedy(format!("{lacking}. `labform apply` sets it, unless `{key}` is false")),
        }
    };
    by_host.into_iter().map(problem).collect()
}

/// One at most for each machine.
pub(super) fn of_vm(lab: &Lab, seen: &Observation, machine: &Machine) -> Option<Problem> {
    let (name, vmid, is_leaving) = (machine.name(), machine.vmid()?, machine.object.is_terminating());
    match lab.outage(machine) {
        Some(Outage::HostOffline(_)) => return None,
        Some(Outage::Gone) if is_leaving => return None,
        Some(Outage::Gone) => {
            let problem = Problem::new("vm-missing", format!("VM {vmid} of {name} no longer exists in Proxmox"));
            let otherwise = if is_control_plane(machine) { "if etcd still has quorum, run:" } else { "run:" };
            let remedy = format!("restore it under that VMID, or, {otherwise}");
            return Some(problem.remedy_with(remedy, [format!("labform replace {name}")]));
        }
        Some(Outage::Off { .. }) | None => {}
    }
    if let Some(fault) = machine.vm_fault(seen) {
        let is_mismatch = fault.code() == VM_MISMATCH;
        let hanging = if is_leaving && !is_mismatch { ". Its deletion hangs on that" } else { "" };
        let problem = Problem::new(fault.code(), fault.problem() + hanging).on_host(&fault.node).remedy(fault.fix());
        return Some(if is_mismatch || is_leaving { problem } else { problem.for_later() });
    }
    let guest = machine.vm(seen)?;
    let host = &guest.node;
    if is_leaving {
        let lock = &seen.machine_vms.get(&vmid)?.lock.as_ref().filter(|lock| lock.kind != "destroyed")?.kind;
        let detail =
            format!("VM {vmid} of {name} is locked ({lock}), so CAPMOX cannot delete it. Its deletion hangs on that");
        let remedy = format!("wait for that task. If none runs, as root on {host}, run:");
        return Some(
            Problem::new("vm-undeletable", detail).on_host(host).remedy_with(remedy, [format!("qm unlock {vmid}")]),
        );
    }
    let asked = machine.infrastructure.filter(|_| machine.has_joined())?;
    let allowed = asked.items("/spec/allowedNodes");
    let difference = match asked.number("/spec/memoryMiB").map(u64::from) {
        _ if !allowed.is_empty() && !allowed.iter().any(|node| node == host) => {
            format!("is on {host}, and its group is for {}", list(allowed.iter().filter_map(|node| node.as_str())))
        }
        Some(memory) if memory != guest.memory_mib => {
            format!("has {} GiB of memory, and was made with {}", gib_figure(guest.memory_mib), gib_figure(memory))
        }
        _ => return None,
    };
    let problem = Problem::new("vm-changed", format!("VM {vmid} of {name} {difference}")).on_host(host).for_later();
    Some(problem.remedy_with("undo that in Proxmox, or run:", [format!("labform replace {name}")]))
}

pub(super) fn behind(lab: &Lab, cluster: &Cluster) -> Vec<Problem> {
    let groups = lab.live.all(Kind::MachineDeployment).filter(|group| {
        group.belongs_to(&lab.desired.lab)
            && group.text("/spec/clusterName") == Some(cluster.name())
            && is_on_delete(&group.body)
    });
    let problems = groups.filter_map(|group| {
        let (name, mut old) = (&group.key.name, lab.index.outdated(&group.key, &group.body));
        old.retain(|machine| !machine.object.is_terminating());
        let first = old.first()?.name();
        let detail = format!(
            "{name} is held back by `onDelete`, and has {} of an old shape, which no health check repairs: {}",
            count(old.len(), "machine"),
            with_vmids(&old)
        );
        let problem = Problem::new("machines-behind", detail).in_cluster(cluster.name()).with_machines(names(&old));
        let commands = [first, name].map(|target| format!("labform replace {target}"));
        Some(problem.for_later().remedy_with("when it suits you, replace one, or all in turn:", commands))
    });
    problems.collect()
}
