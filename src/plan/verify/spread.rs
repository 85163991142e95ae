//! Invariant 13: a control-plane machine is placed where it can be made, and never so that one host holds a majority.

use serde_json::{Value, json};

use super::lab::{Lab, count};
use crate::model::capi::CONTROL_PLANE_INFRASTRUCTURE_REF;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::plan::Step;

fn patch_of_machine(step: &Step) -> Option<&Value> {
    Some(&*step.patch().filter(|_| step.writes(Kind::ProxmoxMachine))?.body)
}

/// Whether it gives a machine a host, or stands for a write that will.
pub fn places(step: &Step) -> bool {
    patch_of_machine(step).is_some_and(|patch| patch.is_null() || !patch["spec"]["sourceNode"].is_null())
}

/// Whether it makes a control plane take one machine for outdated.
pub fn relocates(step: &Step) -> bool {
    patch_of_machine(step).is_some_and(|patch| !patch["metadata"]["annotations"][marks::CLONED_FROM].is_null())
}

/// Whether all that it writes is a note on a Machine, which only makes controllers look at that.
pub fn notifies(step: &Step) -> bool {
    step.patch().filter(|_| step.writes(Kind::Machine)).is_some_and(|patch| {
        let metadata = &patch.body["metadata"];
        let note = json!({marks::NOTIFIED: metadata["annotations"][marks::NOTIFIED]});
        *patch.body == json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "annotations": note}})
    })
}

/// The Machine whose ProxmoxMachine a step writes.
pub fn machine_of<'a>(lab: &Lab<'a>, step: &Step) -> Option<&'a LiveObject> {
    let name = step.key()?.name.as_str();
    lab.inputs.live.all(Kind::Machine).find(|machine| machine.text("/spec/infrastructureRef/name") == Some(name))
}

pub fn is_unsound(lab: &Lab, step: &Step) -> bool {
    (places(step) || relocates(step)) && step.is_ready() && !lab.is_offline() && is_sound(lab, step) != Some(true)
}

/// None if something that it rests on is missing.
fn is_sound(lab: &Lab, step: &Step) -> Option<bool> {
    let (live, vm) = (lab.inputs.live, lab.target(step)?);
    let machine = machine_of(lab, step).filter(|machine| machine.label(marks::CONTROL_PLANE).is_some())?;
    let cluster = live.get(&vm.key.sibling(Kind::Cluster, machine.label(marks::CLUSTER_NAME)?)).present()?;
    let control_plane =
        live.get(&vm.key.sibling(Kind::KubeadmControlPlane, cluster.text("/spec/controlPlaneRef/name")?)).present()?;
    let (members, replicas) = (lab.machines(&control_plane.key), count(&control_plane.body) as usize);
    let record = |name: &str| {
        let template = live.get(&vm.key.sibling(Kind::ProxmoxMachineTemplate, name)).present()?;
        serde_json::from_str::<Value>(template.annotation(marks::HOSTS)?).ok()
    };
    if relocates(step) {
        let is_whole = members.len() == replicas && members.iter().all(|member| member.is("Available"));
        return Some(
            is_whole
                && (!step.after.is_empty() || record(control_plane.text(CONTROL_PLANE_INFRASTRUCTURE_REF)?).is_some()),
        );
    }
    let (seen, spec) = (live.proxmox.observed()?, &patch_of_machine(step)?["spec"]);
    let (node, record) = (spec["sourceNode"].as_str()?, record(vm.annotation(marks::CLONED_FROM)?)?);
    let template = seen.guests.as_ref().ok()?.get(&u32::try_from(spec["templateID"].as_u64()?).ok()?)?;
    let can_be_made = vm.body["spec"]["virtualMachineID"].is_null()
        && (spec["templateID"] == record["hosts"][node]["vmid"]
            && machine.body["spec"]["version"] == record["kubernetes"])
        && (template.is_template && template.node == node && spec["allowedNodes"] == Value::from(vec![node]))
        && (seen.is_online(node) && !lab.desired.is_lost(node));

    let host = |member: &&LiveObject| {
        let vm = live
            .get(&member.key.sibling(Kind::ProxmoxMachine, member.text("/spec/infrastructureRef/name")?))
            .present()?;
        let listed = || {
            Some(
                seen.guests
                    .as_ref()
                    .ok()?
                    .get(&vm.number("/spec/virtualMachineID")?)
                    .filter(|guest| guest.name.as_ref() == Some(&vm.key.name))?
                    .node
                    .as_str(),
            )
        };
        listed().or(vm.text("/status/proxmoxNode")).or(vm.text("/spec/allowedNodes/0"))
    };
    let there = 1 + members.iter().filter(|member| member.key != machine.key && host(member) == Some(node)).count();
    let is_usable = |name: &&String| {
        !lab.desired.is_lost(name) && lab.desired.proxmox.as_ref().is_some_and(|lab| lab.nodes.contains_key(*name))
    };
    let has_choice = replicas >= 3 && record["hosts"].as_object()?.keys().filter(is_usable).count() >= 3;
    Some(can_be_made && !(has_choice && there * 2 > members.len().max(replicas)))
}
