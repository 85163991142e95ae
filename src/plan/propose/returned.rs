//! Cleaning up when a lost host returns: its abandoned VMs are destroyed, and then their addresses are released.

use std::collections::HashSet;

use super::object;
use super::proxmox::until_storages_are_active;
use crate::base::path::Path;
use crate::model::abandoned::AbandonedVm;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::plan::{Blocker, Cause, Fact, Impact, Loss, Machine, Need, Purpose, Step};
use crate::model::proxmox::{Observation, ProxmoxWork};
use crate::plan::facts::Scope;

/// While a VM cannot be read it gets no step, so that a host which stays away keeps no plan from being empty.
pub fn steps(scope: &Scope, seen: &Observation) -> Vec<Step> {
    let (abandoned, mut steps) = (AbandonedVm::all(scope.live, &scope.desired.lab), Vec::new());
    let Some(guests) = seen.guests.as_ref().ok().filter(|_| !abandoned.is_empty()) else { return steps };
    let named: HashSet<(&str, u32)> = scope
        .live
        .all(Kind::ProxmoxMachine)
        .filter_map(|machine| Some((machine.key.name.as_str(), machine.number("/spec/virtualMachineID")?)))
        .collect();
    for (vm, claims) in abandoned {
        // CAPMOX still has this one, and deletes it by itself.
        let is_left = !named.contains(&(&vm.machine, vm.vmid)) && !is_in_use(scope, &vm);
        let found = guests.get(&vm.vmid).filter(|guest| !guest.is_container && !guest.is_template);
        let settings = seen.machine_vms.get(&vm.vmid);
        // With no node in the manifest, only the VM's own host tells that this is the right Proxmox.
        let is_right_proxmox = scope.desired.proxmox.is_some() || seen.nodes.contains_key(&vm.node);
        if !is_left || !is_right_proxmox || (found.is_some() && settings.is_none()) {
            continue;
        }
        let path = &Path::parse("proxmox.nodes").join(&vm.node);
        let mut own = Vec::new();
        if let Some(same) = settings.filter(|found| found.uuid.as_ref() == Some(&vm.uuid) && !found.is_template) {
            let machine = Machine { name: vm.machine.clone(), node: Some(same.node.clone()), vmid: Some(vm.vmid) };
            let step = own.push_mut(Step::proxmox(ProxmoxWork::Destroy(vm.clone()), path, Purpose::DestroyVm));
            step.impacts.push(Impact::Loses(Loss::all(Cause::Delete, Some(vec![machine]))));
            step.block(same.protected.then(|| Blocker::VmProtected(Box::new(same.as_ref().clone()))));
            // While it runs it can rejoin the cluster, so stopping it waits for no storage.
            let is_running = found.is_some_and(|guest| guest.is_running);
            step.block(until_storages_are_active(seen, same).filter(|_| !is_running));
        }
        let destroy = own.first().map(|step| step.id.clone());
        for claim in claims.into_iter().filter(|claim| !claim.is_terminating()) {
            let purpose = Purpose::ReleaseAddress { machine: vm.machine.clone() };
            own.push_mut(object::delete_at(scope, claim, path, purpose)).after.extend(destroy.clone());
        }
        let unknown = scope.failure(&[Kind::Cluster, Kind::Machine, Kind::ProxmoxMachine]);
        let is_paused = scope.find(&scope.key(Kind::Cluster, &vm.cluster)).is_some_and(LiveObject::is_paused);
        for step in &mut own {
            step.block(unknown.map(|reason| Blocker::unknown(Fact::Machines, reason)));
            step.block((!seen.quorate).then_some(Need::Quorum));
            step.block(is_paused.then(|| Blocker::ClusterPaused(vm.cluster.clone())));
        }
        steps.extend(own);
    }
    steps
}

/// A restore from a backup can bring back a machine that was given up.
fn is_in_use(scope: &Scope, vm: &AbandonedVm) -> bool {
    let has_uuid = |id: &str| id.strip_prefix("proxmox://").is_some_and(|uuid| uuid.eq_ignore_ascii_case(&vm.uuid));
    let mut staying = scope.live.all(Kind::ProxmoxMachine).filter(|machine| !machine.is_terminating());
    staying.any(|machine| machine.text("/spec/providerID").is_some_and(has_uuid))
}
