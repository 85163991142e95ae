//! Invariants 6 to 8: a write rests on known facts, touches only what is ours, and takes no template from its users.

use super::lab::{Lab, is_delete, write_of};
use super::losses::cost;
use super::spread;
use crate::base::json::follow;
use crate::model::capi::{BOOTSTRAP_REF, CONTROL_PLANE_INFRASTRUCTURE_REF, INFRASTRUCTURE_REF};
use crate::model::kind::{Kind, KindRole, ObjectKey};
use crate::model::live::{Listing, LiveObject, Presence};
use crate::model::marks;
use crate::model::owner::Owner;
use crate::model::plan::{Action, Step, StepId, Write};
use crate::model::proxmox::{Content, CopyTemplate, ProxmoxWork, Vm, VmidState};

const TEMPLATE_USERS: [Kind; 3] = [Kind::MachineDeployment, Kind::MachineSet, Kind::KubeadmControlPlane];

/// What was seen on the VMID that a step makes or deletes.
fn vmid_state<'a>(lab: &Lab<'a>, step: &Step) -> Option<&'a VmidState> {
    let work = step.proxmox_work()?;
    let vmid = if let ProxmoxWork::Management(work) = work { work.mark.vmid } else { work.marker()?.vmid };
    lab.inputs.live.proxmox.observed()?.vmids.get(&vmid)?.as_ref().ok()
}

pub fn rests_on_unknown(lab: &Lab, step: &Step) -> bool {
    if !step.is_ready() || lab.is_offline() {
        return false;
    }
    let is_unknown = |kinds: &[Kind]| lab.source(step).failure(kinds).is_some();
    match (write_of(step), lab.presence(step)) {
        (Some(Write::Apply(apply)), Some(presence)) if apply.resource_version.is_none() => presence != Presence::Absent,
        (Some(_), Some(Presence::Unknown(_))) => true,
        (Some(Write::Resize(_) | Write::Scale { .. }), Some(Presence::Absent)) => step.after.is_empty(),
        (Some(Write::Delete { uid, .. }), Some(presence)) => {
            presence.present().is_none_or(|live| live.uid() != uid)
                || step.key().is_some_and(|key| key.kind.is_template() && is_unknown(&TEMPLATE_USERS))
                || step.key().is_some_and(|key| {
                    (key.kind.has_machines() || key.kind == Kind::Cluster) && is_unknown(&[Kind::Machine])
                })
        }
        // An attached cluster's machines may be hidden from us, and its count is known without them.
        (Some(Write::Patch(_)), _) => false,
        (Some(_), _) => !cost(lab, step).is_none() && is_unknown(&[Kind::Machine, Kind::MachineDeployment]),
        (None, _) => match step.proxmox_work() {
            Some(ProxmoxWork::CreatePool { .. }) => {
                lab.inputs.live.proxmox.observed().is_none_or(|seen| seen.pools.is_err())
            }
            Some(ProxmoxWork::StartOnBoot(_) | ProxmoxWork::Destroy(_)) => {
                lab.inputs.live.proxmox.observed().is_none_or(|seen| seen.guests.is_err())
                    || is_unknown(&[Kind::Machine, Kind::ProxmoxMachine])
            }
            Some(ProxmoxWork::Copy(copy)) => vmid_state(lab, step).is_none() || lacks_base(lab, step, copy),
            Some(ProxmoxWork::Build(_) | ProxmoxWork::Retire(_) | ProxmoxWork::Management(_)) | None => {
                vmid_state(lab, step).is_none()
            }
        },
    }
}

/// Whether a variant would be cloned from a base that was not seen, and that no earlier step makes.
fn lacks_base(lab: &Lab, step: &Step, copy: &CopyTemplate) -> bool {
    let Content::Variant { lineage, .. } = &copy.marker.content else { return false };
    let base = lab.inputs.live.proxmox.observed().and_then(|seen| seen.template(copy.source));
    let makes_base =
        [Action::Copy, Action::Build].map(|action| StepId::new(action, step.kind, &copy.source.to_string()));
    base.is_none_or(|vm| vm.lineage() != *lineage) && !step.after.iter().any(|id| makes_base.contains(id))
}

pub fn is_not_ours(lab: &Lab, step: &Step) -> bool {
    let name = &lab.desired.lab;
    let (Some(key), Some(write)) = (step.key(), write_of(step)) else {
        if let Some(ProxmoxWork::StartOnBoot(work)) = step.proxmox_work() {
            return !work.vms.keys().all(|vmid| is_vm_of(lab, &work.cluster, *vmid));
        }
        if let Some(ProxmoxWork::Management(_)) = step.proxmox_work() {
            let is_its = |vm: &Vm| vm.is_stub() || vm.management.as_ref().is_some_and(|mark| mark.lab == *name);
            return vmid_state(lab, step)
                .is_some_and(|state| *state != VmidState::Free && !state.vm().is_some_and(is_its));
        }
        let is_ours = |state: &VmidState| {
            *state == VmidState::Free || state.vm().is_some_and(|vm| vm.is_stub() || vm.marker_of(name).is_some())
        };
        return vmid_state(lab, step).is_some_and(|state| !is_ours(state));
    };
    let is_paused = |live: &LiveObject| {
        live.annotation(marks::PAUSED).is_some_and(|value| !(value == marks::AWAITS_PLACEMENT && spread::places(step)))
            || (live.key.kind == Kind::Cluster && live.body["spec"]["paused"] == true)
    };
    let cluster = match Owner::of(&step.path) {
        Owner::Cluster(cluster) | Owner::Group { cluster, .. } | Owner::Attached(cluster) => {
            lab.source(step).get(&key.sibling(Kind::Cluster, cluster)).present()
        }
        Owner::Lab => None,
    };
    let live = lab.presence(step).and_then(Presence::present);
    let may_write = |live: &LiveObject| match write {
        Write::Patch(_) if matches!(Owner::of(&step.path), Owner::Attached(_)) => true,
        // A machine and what it owns have no mark. Their Cluster has.
        Write::Patch(_) | Write::Delete { .. } if key.kind.role() == KindRole::ReadOnly && !live.belongs_to(name) => {
            let awaits_cluster = !step.is_ready() && lab.source(step).failure(&[Kind::Cluster]).is_some();
            awaits_cluster
                || cluster.is_some_and(|cluster| cluster.belongs_to(name) || lab.desired.is_adopted(&step.path))
        }
        Write::Delete { .. } => live.belongs_to(name) && !is_copy(lab, live),
        Write::Apply(_) | Write::Scale { .. } | Write::Resize(_) if is_of_other_cluster(step, live) => false,
        Write::Apply(_) | Write::Scale { .. } | Write::Resize(_) | Write::Patch(_) => {
            live.belongs_to(name) || lab.desired.is_adopted(&step.path)
        }
    };
    cluster.into_iter().chain(live).any(is_paused) || live.is_some_and(|live| !may_write(live))
}

/// Whether a VMID holds one of this lab's templates, or is named by a machine of the cluster.
fn is_vm_of(lab: &Lab, cluster: &str, vmid: u32) -> bool {
    let live = lab.inputs.live;
    let template = live.proxmox.observed().and_then(|seen| seen.vmids.get(&vmid)?.as_ref().ok()?.vm());
    let vmids = lab.vmids.get_or_init(|| {
        let named = |machine: &LiveObject| {
            let key = machine.key.sibling(Kind::ProxmoxMachine, machine.text("/spec/infrastructureRef/name")?);
            let vmid = live.get(&key).present()?.number("/spec/virtualMachineID")?;
            Some((machine.label(marks::CLUSTER_NAME)?.to_owned(), vmid))
        };
        live.all(Kind::Machine).filter_map(named).collect()
    });
    template.is_some_and(|vm| vm.marker_of(&lab.desired.lab).is_some()) || vmids.contains(&(cluster.to_owned(), vmid))
}

/// Cluster API refuses an edit of a group's `clusterName`, so that tells where the group belongs.
fn is_of_other_cluster(step: &Step, live: &LiveObject) -> bool {
    let Owner::Group { cluster, .. } = Owner::of(&step.path) else { return false };
    live.key.kind == Kind::MachineDeployment && live.text("/spec/clusterName").is_some_and(|own| own != cluster)
}

/// Whether a group has the hash of a declared one, which only a copy can.
fn is_copy(lab: &Lab, live: &LiveObject) -> bool {
    let Some(hash) = live.annotation(marks::HASH).filter(|_| live.key.kind.has_machines()) else { return false };
    let path = live.recorded_path();
    let original = lab.desired.groups().find(|(_, group)| Some(&group.path) == path.as_ref() && group.key != live.key);
    original
        .and_then(|(_, group)| lab.inputs.live.get(&group.key).present())
        .is_some_and(|other| other.annotation(marks::HASH) == Some(hash))
}

pub fn deletes_used_template(lab: &Lab, step: &Step) -> bool {
    let live = lab.inputs.live;
    if !step.is_ready() {
        return false;
    }
    if let Some(ProxmoxWork::Retire(marker)) = step.proxmox_work() {
        let sees_all =
            matches!(live.listings.get(&Kind::ProxmoxMachineTemplate), Some(Listing::Listed(_) | Listing::NotServed));
        let clones_it = |user: &LiveObject| {
            let listed = user
                .annotation(marks::HOSTS)
                .is_some_and(|hosts| hosts.contains(&format!("\"vmid\":{},", marker.vmid)));
            listed || user.number("/spec/template/spec/templateID") == Some(marker.vmid)
        };
        let is_template = vmid_state(lab, step).and_then(VmidState::vm).is_none_or(|vm| vm.is_template);
        return is_template && (!sees_all || live.all(Kind::ProxmoxMachineTemplate).any(clones_it));
    }
    if let Some(pool) = step.key().filter(|key| key.kind == Kind::IpPool && is_delete(step)) {
        let has_leases = live.all(Kind::IpAddress).any(|lease| lease.text("/spec/poolRef/name") == Some(&pool.name));
        return has_leases || (!lab.is_offline() && live.failure(&[Kind::IpAddress]).is_some());
    }
    let named = || {
        let references = [
            (Kind::ProxmoxMachineTemplate, INFRASTRUCTURE_REF),
            (Kind::ProxmoxMachineTemplate, CONTROL_PLANE_INFRASTRUCTURE_REF),
            (Kind::KubeadmConfigTemplate, BOOTSTRAP_REF),
        ];
        let names = |user: &LiveObject| {
            references.map(|(kind, at)| Some(user.key.sibling(kind, follow(&user.body, at)?.as_str()?)))
        };
        TEMPLATE_USERS.into_iter().flat_map(|kind| live.all(kind)).flat_map(names).flatten().collect()
    };
    let is_used = |key: &ObjectKey| key.kind.is_template() && lab.named_templates.get_or_init(named).contains(key);
    is_delete(step) && step.key().is_some_and(is_used)
}
