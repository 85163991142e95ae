//! A management cluster and a Proxmox cluster in memory, whose controllers make one move at a time when asked to.
//!
//! It follows the real programs, and shares no logic with the planner.

mod api;
mod attached;
mod autoscaler;
mod controllers;
mod group;
mod log;
mod machine;
mod machine_objects;
mod mishaps;
mod proxmox;
mod rollout;
mod tasks;
mod view;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

pub use api::Request;
pub use attached::{ATTACHED_NAMESPACE, ATTACHED_POOLS, AttachedForm};
pub use group::Group;
pub use log::{Actor, Destroyed, Event, EventId, Verb, Written};
pub use machine::{Machine, State};
pub use proxmox::Proxmox;
pub use tasks::Progress;
pub use view::View;

use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;

#[derive(Clone, Default)]
pub struct World {
    pub objects: BTreeMap<ObjectKey, LiveObject>,
    owners: BTreeMap<ObjectKey, api::Owners>,
    /// The objects whose controller has not seen their latest spec.
    unobserved: BTreeSet<ObjectKey>,
    /// Each MachineDeployment and control plane, as its controller reads it.
    pub controlled: Vec<Group>,
    pub machines: Vec<Machine>,
    /// Without it, machines need no host.
    pub proxmox: Option<Proxmox>,
    /// It stays down when other faults end.
    pub dead_host: Option<&'static str>,
    /// Machines of this version never join.
    pub broken_version: Option<&'static str>,
    /// Nor do those of the groups whose names start so.
    pub broken_pool: Option<&'static str>,
    /// No machine joins.
    pub is_join_broken: bool,
    /// No machine that is being deleted goes.
    pub is_drain_blocked: bool,
    /// Lists of these kinds fail.
    pub unreadable: Vec<Kind>,
    pub log: Vec<Event>,
    serial: u64,
}

impl World {
    pub fn key(&self, kind: Kind, name: &str) -> ObjectKey {
        self.find(kind, name).unwrap_or_else(|| panic!("no {kind} {name}")).key.clone()
    }

    pub fn find(&self, kind: Kind, name: &str) -> Option<&LiveObject> {
        self.all(kind).find(|object| object.key.name == name)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &LiveObject> {
        let from_first = self.objects.range(ObjectKey::new(kind, "", "")..);
        from_first.map(|(_, object)| object).take_while(move |object| object.key.kind == kind)
    }

    pub fn group(&self, name: &str) -> &LiveObject {
        &self.objects[&self.key(Kind::MachineDeployment, name)]
    }

    pub fn groups(&self) -> impl Iterator<Item = &LiveObject> {
        self.all(Kind::MachineDeployment)
    }

    pub fn scale(&mut self, group: &str, replicas: u32) {
        self.patch(&self.key(Kind::MachineDeployment, group), &json!({"spec": {"replicas": replicas}}));
    }

    /// A merge patch by hand.
    pub fn patch(&mut self, key: &ObjectKey, patch: &Value) {
        self.merge(&Actor::Person, key, patch);
    }

    /// An object that no controller acts on.
    pub fn add_foreign(&mut self, key: &ObjectKey, spec: Value) {
        self.serial += 1;
        let metadata = json!({"labels": {marks::CLUSTER_NAME: "lab1"}, "resourceVersion": self.serial.to_string()});
        self.objects.insert(key.clone(), LiveObject::new(key.clone(), json!({"metadata": metadata, "spec": spec})));
    }

    /// Copies a group as `kubectl get`, an editor and `kubectl create` would: with its labels and annotations.
    pub fn copy_group(&mut self, group: &str, name: &str, replicas: u32) {
        let original = self.group(group);
        let (metadata, mut spec) = (&original.body["metadata"], original.body["spec"].clone());
        spec["replicas"] = json!(replicas);
        spec["selector"]["matchLabels"][marks::DEPLOYMENT_NAME] = json!(name);
        spec["template"]["metadata"]["labels"][marks::DEPLOYMENT_NAME] = json!(name);
        let metadata = json!({"name": name, "labels": metadata["labels"], "annotations": metadata["annotations"]});
        let key = original.key.sibling(Kind::MachineDeployment, name);
        self.create(&key, &json!({"metadata": metadata, "spec": spec}));
    }

    /// As if the copy had been made with `--show-managed-fields`.
    pub fn copy_field_owners(&mut self, group: &str, copy: &str) {
        let (owners, key) = (self.group(group).applied_fields.clone(), self.key(Kind::MachineDeployment, copy));
        self.touch(&key);
        self.objects.get_mut(&key).unwrap().applied_fields = owners;
    }

    /// As after a restore from the output of `kubectl get`.
    pub fn drop_field_owners(&mut self, group: &str) {
        let key = self.key(Kind::MachineDeployment, group);
        self.touch(&key);
        self.objects.get_mut(&key).unwrap().applied_fields.clear();
        self.share_replicas(&key);
    }

    /// Takes an object away at once, whatever its finalizers.
    pub fn remove(&mut self, key: &ObjectKey) {
        self.objects.remove(key);
        self.owners.remove(key);
        self.unobserved.remove(key);
        self.controlled.retain(|group| group.key != *key);
    }

    pub fn available(&self, group: &Group) -> u32 {
        self.machines_of(group).filter(|machine| machine.is_available()).count() as u32
    }

    /// How many of its machines are not being deleted.
    pub fn staying(&self, group: &Group) -> u32 {
        self.machines_of(group).filter(|machine| machine.state != State::Leaving).count() as u32
    }

    pub fn destroyed_since(&self, start: EventId) -> impl Iterator<Item = &Destroyed> {
        self.log[start..]
            .iter()
            .filter_map(|event| if let Event::Destroyed(destroyed) = event { Some(destroyed) } else { None })
    }

    pub fn written(&self, id: EventId) -> &Written {
        let Event::Written(write) = &self.log[id] else { panic!("event {id} is no write") };
        write
    }

    /// How many kinds, and Proxmox as one more, labform cannot read.
    pub fn failed_reads(&self) -> usize {
        self.unreadable.len() + usize::from(self.proxmox.as_ref().is_some_and(|proxmox| proxmox.is_unreachable))
    }

    pub fn machines_of(&self, group: &Group) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(move |machine| machine.is_in(group))
    }

    pub fn names(&self, group: &str) -> Vec<String> {
        self.machines.iter().filter(|machine| machine.group.name == group).map(|machine| machine.name.clone()).collect()
    }

    pub fn now(&self) -> jiff::Timestamp {
        machine::time_at(self.serial) + jiff::SignedDuration::from_secs(5)
    }

    /// Changes whenever anything that labform can read does.
    pub fn serial(&self) -> u64 {
        self.serial
    }
}
