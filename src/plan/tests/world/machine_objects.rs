//! A machine's four objects, as the API server shows them and lets them be written. They are made only when asked for.

use std::sync::Arc;

use serde_json::{Value, json};

use super::api::Conflict;
use super::group::Shape;
use super::machine::time_at;
use super::{Actor, Event, Machine, Request, State, Verb, World, Written};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;

const CLAIM_SUFFIX: &str = "-net0-00-inet";
const CLONED_FROM: &str = "cluster.x-k8s.io/cloned-from-name";
const PLACEMENT: [&str; 4] = ["sourceNode", "templateID", "storage", "allowedNodes"];

pub fn set_name(group: &ObjectKey, shape: &Shape) -> String {
    format!("{}-{}", group.name, shape.digest)
}

impl Machine {
    /// None if it has no object of that kind.
    pub fn key(&self, kind: Kind) -> Option<ObjectKey> {
        match kind {
            Kind::Machine | Kind::ProxmoxMachine => Some(self.group.sibling(kind, &self.name)),
            Kind::IpAddressClaim | Kind::IpAddress => {
                self.address.map(|_| self.group.sibling(kind, &format!("{}{CLAIM_SUFFIX}", self.name)))
            }
            _ => None,
        }
    }

    pub fn object(&self, key: &ObjectKey) -> LiveObject {
        let owned_by = |kind: Kind, name: &str| json!([{"kind": kind.name(), "name": name, "controller": true}]);
        let (mut body, owner) = match key.kind {
            Kind::Machine => (self.machine_body(), Value::Null),
            Kind::ProxmoxMachine => (self.proxmox_machine_body(), owned_by(Kind::Machine, &self.name)),
            Kind::IpAddressClaim => {
                (json!({"status": {"addressRef": {"name": key.name}}}), owned_by(Kind::ProxmoxMachine, &self.name))
            }
            _ => {
                let pool = json!({"name": format!("{}-v4-icip", self.cluster)});
                let spec = json!({"address": self.address, "claimRef": {"name": key.name}, "poolRef": pool});
                (json!({"spec": spec}), owned_by(Kind::IpAddressClaim, &key.name))
            }
        };
        let metadata = &mut body["metadata"];
        metadata["labels"][marks::CLUSTER_NAME] = json!(self.cluster);
        (metadata["resourceVersion"], metadata["ownerReferences"]) = (json!(self.version()), owner);
        metadata["creationTimestamp"] = json!(time_at(self.made_at));
        if self.state == State::Leaving && matches!(key.kind, Kind::Machine | Kind::ProxmoxMachine) {
            metadata["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        }
        let patches = self.patches.iter().filter(|(kind, _)| *kind == key.kind);
        patches.for_each(|(_, patch)| json_patch::merge(&mut body, patch));
        LiveObject::new(key.clone(), body)
    }

    pub fn skips_drain(&self) -> bool {
        let has_it = |patch: &Value| {
            patch["metadata"]["annotations"]["machine.cluster.x-k8s.io/exclude-node-draining"].is_string()
        };
        self.patches.iter().any(|(kind, patch)| *kind == Kind::Machine && has_it(patch))
    }

    fn provider_id(&self) -> Option<String> {
        self.uuid.as_ref().map(|uuid| format!("proxmox://{uuid}"))
    }

    fn machine_body(&self) -> Value {
        let Machine { name, group, shape, .. } = self;
        let labels = match group.kind {
            Kind::MachineDeployment => {
                json!({marks::DEPLOYMENT_NAME: group.name, "cluster.x-k8s.io/set-name": set_name(group, shape)})
            }
            _ => json!({marks::CONTROL_PLANE: ""}),
        };
        let condition = |name, is_true| json!({"type": name, "status": if is_true { "True" } else { "False" }});
        json!({
            "metadata": {"labels": labels},
            "spec": {"version": shape.fields["version"], "infrastructureRef": {"name": name}, "providerID": self.provider_id()},
            "status": {
                "nodeRef": self.has_joined.then(|| json!({"name": name})),
                "certificatesExpiryDate": self.certificates_expire,
                "conditions": [condition("Available", self.is_available()), condition("UpToDate", !self.is_outdated)],
            },
        })
    }

    fn proxmox_machine_body(&self) -> Value {
        let mut annotations = self.vm_annotations.clone();
        annotations[CLONED_FROM] = self.shape.fields["infrastructureRef"]["name"].clone();
        let mut spec = json!({"virtualMachineID": self.named_vmid, "providerID": self.provider_id()});
        self.vm_spec.iter().for_each(|asked| spec["memoryMiB"] = asked["memoryMiB"].clone());
        for field in
            self.vm_spec.iter().filter(|_| self.group.kind == Kind::KubeadmControlPlane).flat_map(|_| PLACEMENT)
        {
            spec[field] = self.vm_spec.as_ref().unwrap()[field].clone();
        }
        json!({ "metadata": {"annotations": annotations}, "spec": spec,
            "status": {
                "proxmoxNode": self.vm.as_ref().map(|(host, _)| host),
                "initialization": {"provisioned": self.address.is_some()},
            },
        })
    }
}

impl World {
    /// The position of the machine that has this object.
    pub(super) fn machine_behind(&self, key: &ObjectKey) -> Option<usize> {
        let name = key.name.strip_suffix(CLAIM_SUFFIX).unwrap_or(&key.name);
        self.machines.iter().position(|machine| machine.name == name && machine.key(key.kind).as_ref() == Some(key))
    }

    pub(super) fn send_to_machine(
        &mut self,
        actor: &Actor,
        key: &ObjectKey,
        position: usize,
        version: Option<&str>,
        request: &Request,
    ) -> Result<(), Conflict> {
        let machine = &mut self.machines[position];
        if version != Some(&machine.version()) {
            return Err(Conflict);
        }
        match request {
            Request::Delete if key.kind == Kind::Machine => self.delete_on_request(actor, position),
            Request::Merge(patch) => {
                if patch["spec"].get("virtualMachineID").is_some_and(Value::is_null) {
                    assert!(machine.state == State::Leaving, "second VM: {key} loses its VMID before it is deleted");
                    machine.named_vmid = None;
                }
                if patch["spec"].get("sourceNode").is_some() {
                    assert!(machine.vm.is_none(), "second VM: {key} is placed after it has a VM");
                    json_patch::merge(Arc::make_mut(machine.vm_spec.as_mut().unwrap()), &patch["spec"]);
                    json_patch::merge(&mut machine.vm_annotations, &patch["metadata"]["annotations"]);
                }
                if !patch["metadata"]["annotations"][CLONED_FROM].is_null() {
                    machine.marked_by = Some((self.log.len(), false));
                }
                // A control plane watches Machines, and not ProxmoxMachines.
                if let Some((write, false)) = machine.marked_by.filter(|_| key.kind == Kind::Machine) {
                    let group = self.controlled.iter().find(|group| machine.is_in(group)).unwrap();
                    machine.review(group, time_at(self.serial), write);
                }
                let mut patch = patch.clone();
                patch["metadata"].as_object_mut().map(|metadata| metadata.remove("resourceVersion"));
                machine.patches.push((key.kind, patch));
                machine.edits += 1;
                self.serial += 1;
                self.log.push(Event::Written(Written::new(actor, Verb::Update, &machine.object(key))));
            }
            // Here a claim is part of its machine, so it can be deleted only once that has gone.
            Request::Delete if key.kind == Kind::IpAddressClaim && machine.is_given_up() => return Err(Conflict),
            Request::Delete | Request::Apply(_) | Request::ReleaseReplicas => panic!("not ours: {key}"),
        }
        Ok(())
    }

    /// Deletes a Machine itself, as against its group letting it go.
    pub(super) fn delete_on_request(&mut self, actor: &Actor, position: usize) {
        let (machine, cause) = (&self.machines[position], self.log.len());
        if machine.state != State::Leaving {
            let object = machine.object(&machine.group.sibling(Kind::Machine, &machine.name));
            self.log.push(Event::Written(Written::new(actor, Verb::Delete, &object)));
            self.delete_machine(position, cause);
        }
    }

    /// A claim without an owner outlives its machine, and keeps its address.
    pub(super) fn keep_disowned_claim(&mut self, machine: &Machine) {
        let keys = [Kind::IpAddressClaim, Kind::IpAddress].map(|kind| machine.key(kind));
        let [Some(claim), Some(address)] = keys else { return };
        let is_patched = machine.patches.iter().any(|(kind, _)| *kind == claim.kind);
        if is_patched && machine.object(&claim).items("/metadata/ownerReferences").is_empty() {
            for key in [claim, address] {
                self.objects.insert(key.clone(), machine.object(&key));
            }
        }
    }
}
