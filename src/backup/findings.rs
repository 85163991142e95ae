//! What a person must know of a comparison, and which of that keeps the cluster paused.

use super::compare::{Comparison, Scene};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::list;
use crate::model::kind::Kind;
use crate::model::marks;
use crate::model::restore::{ExtraVm, MachineMatch, MachineState};

/// The reasons for the cluster to stay paused.
pub fn holds(scene: &Scene, found: &Comparison) -> Vec<Diagnostic> {
    let path = &found.cluster.recorded_path().unwrap_or_else(Path::root);
    let is_accepted = |vmid: Option<u32>| vmid.is_some_and(|vmid| scene.inputs.accepted.contains(&vmid));
    let machines = || found.machines.iter().map(|(_, machine)| machine);
    let mut holds = Vec::new();

    let is_member = |machine: &MachineMatch| machine.control_plane && machine.restored;
    let has_control_plane = machines().any(|machine| is_member(machine) && machine.state != MachineState::Abandoned);
    if !has_control_plane {
        let message = format!(
            "no control-plane machine of {} can be restored, so Cluster API would start an empty etcd",
            found.cluster.key.name
        );
        let fix = "restore a backup that was taken since the control plane last changed";
        holds.push(Diagnostic::warning("control-plane-differs", path, message).with_fix(fix));
    }
    for machine in machines().filter(|machine| !is_accepted(machine.vmid)) {
        let (name, vmid) = (&machine.name, machine.vmid.unwrap_or_default());
        match machine.state {
            MachineState::Stopped => {
                let message = format!("VM {vmid} of {name} is off, so a health check would soon replace it");
                let fix = format!("start it and restore again, or pass --accept {vmid}");
                holds.push(Diagnostic::warning("vm-stopped", path, message).with_fix(fix));
            }
            MachineState::Gone | MachineState::VmidTaken if machine.control_plane && has_control_plane => {
                let message = format!("the control-plane machine {name} has lost its VM {vmid} since the backup");
                let fix = format!("restore a newer backup, or pass --accept {vmid} to have Cluster API replace it");
                holds.push(Diagnostic::warning("control-plane-differs", path, message).with_fix(fix));
            }
            MachineState::Agrees
            | MachineState::Moved
            | MachineState::Gone
            | MachineState::VmidTaken
            | MachineState::Renamed
            | MachineState::InFlight
            | MachineState::Abandoned => {}
        }
    }
    for (vm, _) in &found.extras {
        if vm.control_plane || !vm.addresses_known || !is_accepted(Some(vm.vmid)) {
            let renamed = machines().find(|it| it.state == MachineState::Renamed && it.vmid == Some(vm.vmid));
            holds.push(without_machine(path, vm, renamed, has_control_plane));
        }
    }

    let is_foreign = |kind| {
        let live = scene.inputs.live.all(kind);
        live.filter(|it| {
            it.label(marks::CLUSTER_NAME) == Some(&found.cluster.key.name) && !found.keys.contains(&it.key)
        })
    };
    let foreign: Vec<_> = [Kind::Machine, Kind::ProxmoxMachine].into_iter().flat_map(is_foreign).collect();
    if !foreign.is_empty() {
        let message = format!("the backup does not have the {}", list(foreign.iter().map(|object| &object.key)));
        let fix = "restore into a new management cluster";
        holds.push(Diagnostic::warning("restore-conflict", path, message).with_fix(fix));
    }
    holds
}

fn without_machine(path: &Path, vm: &ExtraVm, renamed: Option<&MachineMatch>, has_control_plane: bool) -> Diagnostic {
    let ExtraVm { vmid, node, .. } = vm;
    let name = vm.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let danger = match () {
        () if vm.control_plane => ", so Cluster API would remove its etcd member",
        () if !vm.addresses_known => ", and Proxmox does not show all its addresses",
        () => "",
    };
    let destroy = format!("as root on {node} run `qm stop {vmid}; qm destroy {vmid}`, and restore again");
    let fix = match renamed {
        Some(machine) => format!("as root on {node} run `qm set {vmid} --name {}`, and restore again", machine.name),
        None if vm.control_plane && !has_control_plane => "keep it: it may be all that is left of etcd".to_owned(),
        None if vm.control_plane => {
            format!("restore a newer backup. Or, if etcd has a majority without this VM, {destroy}")
        }
        None if vm.addresses_known => {
            format!(
                "drain its Node, {destroy}.\nOr pass --accept {vmid} to leave it running, with its address reserved"
            )
        }
        None => format!("drain its Node, {destroy}"),
    };
    let message = format!("VM {vmid}{name} on {node} has no machine that can be restored{danger}");
    Diagnostic::warning("vm-without-machine", path, message).with_fix(fix)
}

/// For VMs of the lab whose cluster is neither in the backup nor in the management cluster.
pub fn unknown_clusters(scene: &Scene) -> Option<Diagnostic> {
    let (backup, live) = (scene.inputs.backup, scene.inputs.live);
    let known: Vec<_> = backup.clusters().chain(live.all(Kind::Cluster)).map(|cluster| &*cluster.key.name).collect();
    let prefix = marks::vm_tag(&backup.lab, "");
    let is_unknown = |tag: &String| tag.strip_prefix(&prefix).is_some_and(|cluster| !known.contains(&cluster));
    let vms = scene.guests.iter().filter(|(vmid, guest)| {
        !guest.is_template && guest.tags.iter().any(is_unknown) && !scene.abandoned.iter().any(|vm| vm.vmid == **vmid)
    });
    let vmids: Vec<_> = vms.map(|(vmid, _)| vmid).collect();
    let message = format!("the backup does not have the cluster that these VMs are tagged for: {}", list(&vmids));
    let warning = Diagnostic::warning("cluster-not-in-backup", &Path::root(), message);
    (!vmids.is_empty()).then(|| warning.with_fix("restore a newer backup. Without one, nothing can manage them"))
}
