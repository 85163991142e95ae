//! Invariants 11 and 12: single machines and their VMs are touched only with cause, and no other VM is harmed.

use serde_json::Value;

use super::lab::{Lab, is_delete};
use super::losses::cost;
use super::spread;
use crate::model::kind::{Kind, KindRole};
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::plan::Step;
use crate::model::proxmox::ProxmoxWork;

const VMID: &str = "/spec/virtualMachineID";

/// The ProxmoxMachine of a Machine or a claim, or that object itself.
fn infrastructure<'a>(lab: &Lab<'a>, live: &'a LiveObject) -> Option<&'a LiveObject> {
    let owner = || live.items("/metadata/ownerReferences").iter().find(|owner| owner["kind"] == "ProxmoxMachine");
    let name =
        live.text("/spec/infrastructureRef/name").or_else(|| owner()?["name"].as_str()).unwrap_or(&live.key.name);
    lab.inputs.live.get(&live.key.sibling(Kind::ProxmoxMachine, name)).present()
}

fn uuid(infrastructure: &LiveObject) -> Option<String> {
    Some(infrastructure.text("/spec/providerID")?.rsplit('/').next()?.to_lowercase())
}

/// Whether CAPMOX or Proxmox has its VM on a host that is declared lost. With `is_seen`, that host must be down too.
pub fn is_dead(lab: &Lab, live: &LiveObject, is_seen: bool) -> bool {
    let Some(infrastructure) = lab.inputs.live.get(&live.key).present().and_then(|live| infrastructure(lab, live))
    else {
        return false;
    };
    let seen = lab.inputs.live.proxmox.observed();
    let listed = || seen?.guests.as_ref().ok()?.get(&infrastructure.number(VMID)?).map(|guest| guest.node.as_str());
    let is_down =
        |node: &str| seen.is_some_and(|seen| seen.quorate && seen.nodes.get(node).is_none_or(|node| !node.online));
    let mut nodes = infrastructure.text("/status/proxmoxNode").into_iter().chain(listed());
    nodes.any(|node| lab.desired.is_lost(node) && (!is_seen || is_down(node)))
}

pub fn is_unjustified(lab: &Lab, step: &Step) -> bool {
    let live = lab.inputs.live;
    if let Some(ProxmoxWork::Destroy(vm)) = step.proxmox_work() {
        let is_recorded = live.all(Kind::IpAddressClaim).filter_map(record).any(|record| record["uuid"] == *vm.uuid);
        let is_in_use = |other: &LiveObject| {
            uuid(other).as_ref() == Some(&vm.uuid) && (!other.is_terminating() || other.number(VMID).is_some())
        };
        return !is_recorded
            || vm_uuid(lab, vm.vmid) != Some(&vm.uuid)
            || live.all(Kind::ProxmoxMachine).any(is_in_use);
    }
    // Invariant 13 judges these.
    if spread::places(step) || spread::relocates(step) || spread::notifies(step) {
        return false;
    }
    let is_of_machine =
        |kind: Kind| kind.role() == KindRole::ReadOnly && ![Kind::Namespace, Kind::RancherCluster].contains(&kind);
    let Some(target) = step.key().filter(|key| is_of_machine(key.kind)).and_then(|key| live.get(key).present()) else {
        return false;
    };
    if is_delete(step) && target.key.kind == Kind::IpAddressClaim {
        return releases_early(lab, step, target);
    }
    if is_delete(step) && step.is_ready() && costs_quorum(lab, target) {
        return true;
    }
    if is_delete(step) && is_asked_for(lab, target) {
        return false;
    }
    let is_too_early = match step.patch().filter(|_| step.is_ready() && step.after.is_empty()) {
        // CAPMOX would clone a second VM, or the claims would go with it.
        Some(_) if target.key.kind == Kind::ProxmoxMachine => {
            let is_its = |claim: &LiveObject| infrastructure(lab, claim).is_some_and(|owner| owner.key == target.key);
            !target.is_terminating()
                || live.failure(&[Kind::IpAddressClaim]).is_some()
                || live.all(Kind::IpAddressClaim).any(is_its)
        }
        Some(_) | None => false,
    };
    is_too_early || !is_dead(lab, target, step.is_ready())
}

fn record(claim: &LiveObject) -> Option<Value> {
    serde_json::from_str(claim.annotation(marks::ABANDONED)?).ok()
}

fn vm_uuid<'a>(lab: &Lab<'a>, vmid: u32) -> Option<&'a String> {
    lab.inputs.live.proxmox.observed()?.machine_vms.get(&vmid)?.uuid.as_ref()
}

/// An address is released only when its VM is known to be gone.
fn releases_early(lab: &Lab, step: &Step, claim: &LiveObject) -> bool {
    let Some((record, seen)) = record(claim).zip(lab.inputs.live.proxmox.observed()) else { return true };
    let vmid = record["vmid"].as_u64().and_then(|vmid| u32::try_from(vmid).ok()).unwrap_or(0);
    let may_exist = match seen.guests.as_ref().map(|guests| guests.get(&vmid)) {
        Ok(Some(guest)) if guest.is_container || guest.is_template => false,
        Ok(Some(_)) => seen
            .machine_vms
            .get(&vmid)
            .is_none_or(|vm| !vm.is_template && vm.uuid.as_deref() == record["uuid"].as_str()),
        Ok(None) => false,
        Err(_) => true,
    };
    may_exist && step.after.is_empty()
}

fn is_asked_for(lab: &Lab, machine: &LiveObject) -> bool {
    let group = machine.label(marks::DEPLOYMENT_NAME).map(|name| machine.key.sibling(Kind::MachineDeployment, name));
    let group = group.and_then(|key| lab.declared.get(&key).copied());
    let request = lab.desired.replacement.as_ref().filter(|_| machine.key.kind == Kind::Machine);
    request.is_some_and(|request| {
        request.target == machine.key.name || group.is_some_and(|group| request.names_group(group))
    })
}

fn costs_quorum(lab: &Lab, machine: &LiveObject) -> bool {
    let cluster = machine.key.sibling(Kind::Cluster, machine.label(marks::CLUSTER_NAME).unwrap_or_default());
    let is_member = |machine: &LiveObject| {
        machine.label(marks::CONTROL_PLANE).is_some() && machine.text("/status/nodeRef/name").is_some()
    };
    let members: Vec<_> = lab.machines(&cluster).iter().filter(|other| is_member(other)).collect();
    let left = members.iter().filter(|other| other.key != machine.key && !is_dead(lab, other, false)).count();
    is_member(machine) && left * 2 <= members.len()
}

pub fn endangers_other_vm(lab: &Lab, step: &Step) -> bool {
    let guests = lab.inputs.live.proxmox.observed().and_then(|seen| seen.guests.as_ref().ok());
    let Some(guests) = guests.filter(|_| step.is_ready() && step.after.is_empty()) else { return false };
    let names_other = |infrastructure: &LiveObject| {
        let vmid = infrastructure.number(VMID)?;
        let guest = guests.get(&vmid)?;
        let is_being_cloned = uuid(infrastructure).is_none() && guest.name == Some(format!("VM {vmid}"));
        let has_other_uuid = vm_uuid(lab, vmid).zip(uuid(infrastructure)).map(|(found, noted)| *found != noted);
        Some(
            guest.is_template
                || has_other_uuid.unwrap_or(!is_being_cloned && *guest.name.as_ref()? != infrastructure.key.name),
        )
    };
    let cost = cost(lab, step);
    !cost.is_none()
        && cost
            .at_risk
            .iter()
            .filter_map(|machine| infrastructure(lab, machine))
            .any(|each| names_other(each) == Some(true))
}
