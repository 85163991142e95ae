//! Keeping the addresses of VMs without a Machine from being given out. An IPAddress counts as taken, claimed or not.

use serde_json::{Value, json};

use super::compare::{Comparison, Scene};
use crate::base::digest;
use crate::model::backup::Reservation;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::restore::{Inputs, MachineState};

/// The IPAddresses that are still to be created. The Cluster owns them, so they can be written only once it exists.
pub fn missing(scene: &Scene, found: &Comparison) -> Vec<(ObjectKey, Value)> {
    let Inputs { backup, live, seen, .. } = scene.inputs;
    let (cluster, uid) = (found.cluster, live.get(&found.cluster.key).present().map(LiveObject::uid));
    let mut vms: Vec<_> = found.extras.iter().map(|(vm, specs)| (vm.vmid, specs.clone())).collect();
    // On a lost host, a machine's VMID may hold a later VM, and nothing shows that until the host returns.
    let abandoned = found.machines.iter().filter(|(_, it)| it.state == MachineState::Abandoned && !it.restored);
    for vmid in abandoned.filter_map(|(_, it)| it.vmid).filter(|vmid| !seen.machine_vms.contains_key(vmid)) {
        vms.extend(scene.guests.get(&vmid).map(|guest| (vmid, scene.tagged_addresses(cluster, guest))));
    }
    let reservation = |(vmid, mut spec): (u32, Value)| {
        let uuid = seen.machine_vms.get(&vmid).and_then(|vm| vm.uuid.clone());
        let record = json!(Reservation { cluster: cluster.key.name.clone(), vmid, uuid }).to_string();
        let name = format!("vm-{vmid}-net-{}", &digest::of_json(&json!([record, spec["address"]]))[..8]);
        json_patch::merge(&mut spec, &json!({"claimRef": {"name": name}}));
        let (owner, own) = (Kind::Cluster.api(), Kind::IpAddress.api());
        let owner =
            json!({"apiVersion": owner.api_version(), "kind": owner.name, "name": cluster.key.name, "uid": uid});
        let metadata = json!({
            "name": name, "namespace": backup.namespace, "ownerReferences": [owner],
            "labels": {marks::LAB: backup.lab}, "annotations": {marks::RESERVED: record},
        });
        let body = json!({"apiVersion": own.api_version(), "kind": own.name, "metadata": metadata, "spec": spec});
        (cluster.key.sibling(Kind::IpAddress, &name), body)
    };
    let all = vms.into_iter().flat_map(|(vmid, specs)| specs.into_iter().map(move |spec| (vmid, spec)));
    all.map(reservation).filter(|(key, _)| live.get(key).present().is_none()).collect()
}

/// The reservations whose VM is gone, or has a ProxmoxMachine again that `is_staying`.
pub fn spent<'a>(inputs: &Inputs<'a>, is_staying: impl Fn(&LiveObject) -> bool) -> Vec<&'a LiveObject> {
    let is_spent = |address: &&LiveObject| {
        let Some(reservation) = Reservation::of(address) else { return false };
        let id = reservation.uuid.as_ref().map(|uuid| format!("proxmox://{uuid}"));
        let is_its = |machine: &LiveObject| {
            id.is_some() && machine.text("/spec/providerID").map(str::to_lowercase) == id && is_staying(machine)
        };
        reservation.is_spent(address, inputs.seen) || inputs.live.all(Kind::ProxmoxMachine).any(is_its)
    };
    inputs.live.all(Kind::IpAddress).filter(|address| address.belongs_to(&inputs.backup.lab)).filter(is_spent).collect()
}
