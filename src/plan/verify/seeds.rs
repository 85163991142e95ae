//! Invariant 14: the VMs that labform starts itself have an address each, and only `up` touches the management VM.

use std::collections::HashSet;
use std::net::IpAddr;

use super::lab::Lab;
use crate::model::plan::{Step, StepId};
use crate::model::proxmox::{ProxmoxWork, VmidState};

fn address(step: &Step) -> Option<IpAddr> {
    step.proxmox_work()?.seed()?.network.ip()
}

pub fn is_unsound(lab: &Lab, step: &Step) -> bool {
    let Some(work) = step.proxmox_work() else { return false };
    let management = lab.desired.proxmox.as_ref().and_then(|wanted| wanted.management.as_ref());
    let state = management.and_then(|it| lab.inputs.live.proxmox.observed()?.vmids.get(&it.vmid)?.as_ref().ok());
    let concerns_management = match work {
        ProxmoxWork::Management(_) => !lab.desired.makes_management,
        ProxmoxWork::Build(_) => {
            management.is_some_and(|it| address(step) == Some(it.address.into())) && state != Some(&VmidState::Free)
        }
        ProxmoxWork::Retire(marker) => is_management_vm(lab, marker.vmid),
        ProxmoxWork::Destroy(vm) => is_management_vm(lab, vm.vmid),
        ProxmoxWork::StartOnBoot(work) => work.vms.keys().any(|vmid| is_management_vm(lab, *vmid)),
        ProxmoxWork::CreatePool { .. } | ProxmoxWork::Copy(_) => false,
    };
    concerns_management || shares_address(lab, step)
}

fn is_management_vm(lab: &Lab, vmid: u32) -> bool {
    lab.inputs.live.proxmox.observed().and_then(|seen| seen.vm(vmid)).is_some_and(|vm| vm.management.is_some())
}

/// Whether an earlier step uses the same address, and this one does not come after it.
fn shares_address(lab: &Lab, step: &Step) -> bool {
    let Some(own) = address(step) else { return false };
    let earlier: Vec<&Step> = lab.plan.steps.iter().take_while(|other| other.id != step.id).collect();
    let mut awaited: HashSet<&StepId> = step.after.iter().collect();
    for other in earlier.iter().rev() {
        if awaited.contains(&other.id) {
            awaited.extend(&other.after);
        }
    }
    earlier.iter().any(|other| address(other) == Some(own) && !awaited.contains(&other.id))
}
