//! The API server: versions, server-side apply, finalizers, and the defaulting of `replicas`.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::group::{self, Group, Spec};
use super::{Actor, Event, State, Verb, World, Written};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;

type Bounds = Option<(u32, u32)>;

/// One HTTP request.
pub enum Request {
    /// Gives up the ownership of `spec.replicas`.
    ReleaseReplicas,
    Apply(Arc<Value>),
    Merge(Value),
    Delete,
}

/// The object is not at the version that the request names.
#[derive(Debug)]
pub struct Conflict;

/// The fields of an object, by who has set them.
#[derive(Clone, Default)]
pub struct Owners {
    applied: Arc<Value>,
    /// Whether labform is the applier.
    is_labforms: bool,
    /// By a patch or through `/scale`. These outlast an apply that leaves them out.
    updated: Value,
}

impl World {
    pub fn version_of(&self, key: &ObjectKey) -> Option<String> {
        let stored = self.objects.get(key).map(|object| object.resource_version().to_owned());
        stored.or_else(|| Some(self.machines[self.machine_behind(key)?].version()))
    }

    /// Returns the object's new version.
    pub fn send(
        &mut self,
        actor: &Actor,
        key: &ObjectKey,
        version: Option<&str>,
        request: &Request,
    ) -> Result<Option<String>, Conflict> {
        if let Some(position) = self.machine_behind(key) {
            self.send_to_machine(actor, key, position, version, request)?;
            return Ok(self.version_of(key));
        }
        match (self.objects.get(key), request) {
            (Some(object), _) if Some(object.resource_version()) != version => return Err(Conflict),
            (None, Request::ReleaseReplicas | Request::Merge(_)) => return Err(Conflict),
            (None, Request::Delete) => {}
            (Some(_), Request::Delete) => self.delete(actor, key),
            (Some(_), Request::Merge(patch)) => self.merge(actor, key, patch),
            (Some(_), Request::ReleaseReplicas) => {
                self.disown(key, &json!({"spec": {"replicas": null}}));
                self.touch(key);
            }
            // An apply creates a missing object, whichever version it names.
            (_, Request::Apply(body)) => self.server_side_apply(actor, key, body),
        }
        Ok(self.version_of(key))
    }

    /// By the tool that builds an attached cluster.
    pub(super) fn apply_as_builder(&mut self, key: &ObjectKey, body: Value) {
        self.server_side_apply(&Actor::Controller, key, &Arc::new(body));
    }

    /// By hand.
    pub fn create(&mut self, key: &ObjectKey, body: &Value) {
        self.edit(&Actor::Person, key, |live| json_patch::merge(live, body));
    }

    fn server_side_apply(&mut self, actor: &Actor, key: &ObjectKey, body: &Arc<Value>) {
        let mut owners = self.owners.remove(key).unwrap_or_default();
        self.edit(actor, key, |live| apply_to(live, &owners.applied, &mut owners.updated, body));
        let is_labforms = matches!(actor, Actor::Labform { .. });
        self.owners.insert(key.clone(), Owners { applied: body.clone(), is_labforms, ..owners });
        self.publish_owners(key);
    }

    pub(super) fn merge(&mut self, actor: &Actor, key: &ObjectKey, patch: &Value) {
        if let Some(changes) = changes(&self.objects[key].body, patch) {
            self.disown(key, &changes);
            json_patch::merge(&mut self.owners.entry(key.clone()).or_default().updated, &changes);
            self.edit(actor, key, |body| json_patch::merge(body, &changes));
        }
    }

    /// Whoever creates an object owns its count, so that outlasts an apply that leaves it out.
    pub(super) fn share_replicas(&mut self, key: &ObjectKey) {
        let count = json!({"spec": {"replicas": self.objects[key].body["spec"]["replicas"]}});
        json_patch::merge(&mut self.owners.entry(key.clone()).or_default().updated, &count);
    }

    /// Takes the fields that a patch names from the applier.
    fn disown(&mut self, key: &ObjectKey, patch: &Value) {
        if let Some(owners) = self.owners.get_mut(key).filter(|owners| overlaps(&owners.applied, patch)) {
            remove_fields(Arc::make_mut(&mut owners.applied), patch);
            // Only an apply gives a restored object its entry back.
            if !owners.is_labforms || !self.objects[key].applied_fields.is_empty() {
                self.publish_owners(key);
            }
        }
    }

    /// Puts the applier's entry of `managedFields` where labform's lists have it. Every list counts as atomic.
    fn publish_owners(&mut self, key: &ObjectKey) {
        let (owners, object) = (&self.owners[key], self.objects.get_mut(key).unwrap());
        let fields = field_set(&owners.applied);
        if owners.is_labforms {
            object.applied_fields = vec![fields.to_string()];
        } else {
            let entry = json!({"manager": "builder", "operation": "Apply", "fieldsV1": fields});
            object.body["metadata"]["managedFields"] = json!([entry]);
        }
    }

    pub fn delete(&mut self, actor: &Actor, key: &ObjectKey) {
        let write = self.log.len();
        let before = self.controlled.iter().find(|group| group.key == *key).map(|group| group.spec.clone());
        self.log.push(Event::Written(Written { before, ..Written::new(actor, Verb::Delete, &self.objects[key]) }));
        self.touch(key);
        if key.kind == Kind::IpAddressClaim {
            self.remove(&key.sibling(Kind::IpAddress, &key.name));
        }
        if !matches!(key.kind, Kind::Cluster | Kind::KubeadmControlPlane | Kind::MachineDeployment) {
            return self.remove(key);
        }
        self.objects.get_mut(key).unwrap().body["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        for group in &mut self.controlled {
            if group.key == *key || (key.kind == Kind::Cluster && group.spec.cluster == key.name) {
                group.deleted_by.get_or_insert(write);
            }
        }
    }

    /// Gives an object a new version, as any write does. Returns its body.
    pub fn touch(&mut self, key: &ObjectKey) -> &mut Value {
        self.serial += 1;
        let body = &mut self.objects.get_mut(key).unwrap().body;
        body["metadata"]["resourceVersion"] = self.serial.to_string().into();
        body
    }

    fn edit(&mut self, actor: &Actor, key: &ObjectKey, change: impl FnOnce(&mut Value)) {
        let now = self.now();
        let verb = if self.objects.contains_key(key) { Verb::Update } else { Verb::Create };
        // Only the order of these times matters.
        let metadata = || json!({"uid": self.serial.to_string(), "creationTimestamp": format!("{:012}", self.serial)});
        let blank = || LiveObject::new(key.clone(), json!({"metadata": metadata()}));
        let object = self.objects.entry(key.clone()).or_insert_with(blank);
        let (old_spec, old_bounds) = (object.body["spec"].clone(), super::attached::bounds_in(object));
        change(&mut object.body);
        if key.kind == Kind::MachineDeployment && object.body["spec"]["replicas"].is_null() {
            let count = old_spec["replicas"].as_u64().unwrap_or(0) as u32;
            let bounds = group::bounds(&object.body["metadata"]["annotations"]);
            object.body["spec"]["replicas"] = json!(bounds.map_or(1, |(min, max)| count.clamp(min, max)));
        }
        if old_spec != object.body["spec"] {
            object.body["metadata"]["generation"] = json!(object.number("/metadata/generation").unwrap_or(0) + 1);
            self.unobserved.extend((!key.kind.is_template()).then(|| key.clone()));
        }
        let new_bounds = super::attached::bounds_in(object);
        for (min, max) in new_bounds.iter().flatten() {
            assert!(min <= max, "{key} has min {min} above max {max}, so the autoscaler would see no group at all");
        }
        // A fixed group's count is its minimum.
        let fixed =
            old_spec["replicas"].as_u64().filter(|_| key.kind == Kind::MachineDeployment).map(|count| count as u32);
        let is_lower = |(old, new): (&Bounds, &Bounds)| {
            old.map(|(min, _)| min).or(fixed).zip(*new).is_some_and(|(old, (new, _))| new < old)
        };
        let lowers_min = old_bounds.iter().zip(&new_bounds).any(is_lower);

        let written =
            Written { lowers_min, changes_bounds: old_bounds != new_bounds, ..Written::new(actor, verb, object) };

        let (write, group) = (self.log.len(), self.controlled.iter_mut().find(|group| group.key == *key));
        let before = group.as_ref().map(|group| group.spec.clone());
        let after = Spec::read(object, before.as_deref()).map(Arc::new);
        match (group, after.clone()) {
            (Some(group), Some(spec)) => {
                let staying = self.machines.iter().filter(|each| each.is_in(group) && each.state != State::Leaving);
                let staying = staying.count() as u32;
                group.update(spec, write, staying);
                for machine in self.machines.iter_mut().filter(|machine| machine.is_in(group)) {
                    machine.review(group, now, write);
                }
            }
            (None, Some(spec)) => self.controlled.push(Group::new(key, spec, actor)),
            (_, None) => {}
        }
        self.log.push(Event::Written(Written { before, after, ..written }));
        self.touch(key);
    }
}

/// A forced apply: it removes what the applier alone had set before, and takes over what it changes.
fn apply_to(live: &mut Value, applied: &Value, updated: &mut Value, new: &Value) {
    let (Some(entries), Some(wanted)) = (live.as_object_mut(), new.as_object()) else {
        if live != new {
            (*live, *updated) = (new.clone(), Value::Null);
        }
        return;
    };
    entries.retain(|key, _| applied.get(key).is_none() || wanted.contains_key(key) || !updated[key].is_null());
    for (key, value) in wanted {
        let mut nobody = Value::Null;
        let updated = updated.get_mut(key).unwrap_or(&mut nobody);
        apply_to(entries.entry(key).or_insert(Value::Null), &applied[key], updated, value);
    }
}

/// The part of a merge patch that changes something.
fn changes(live: &Value, patch: &Value) -> Option<Value> {
    let Some(entries) = patch.as_object() else { return (live != patch).then(|| patch.clone()) };
    let changed: Map<_, _> =
        entries.iter().filter_map(|(key, value)| Some((key.clone(), changes(&live[key], value)?))).collect();
    (!changed.is_empty()).then(|| changed.into())
}

fn overlaps(fields: &Value, patch: &Value) -> bool {
    patch
        .as_object()
        .is_none_or(|all| all.iter().any(|(key, inner)| fields.get(key).is_some_and(|f| overlaps(f, inner))))
}

fn remove_fields(fields: &mut Value, patch: &Value) {
    let Some(fields) = fields.as_object_mut() else { return };
    for (key, inner) in patch.as_object().into_iter().flatten() {
        match fields.get_mut(key).filter(|_| inner.is_object()) {
            Some(within) => remove_fields(within, inner),
            None => _ = fields.remove(key),
        }
    }
}

fn field_set(applied: &Value) -> Value {
    let entries = applied.as_object().into_iter().flatten();
    Value::Object(entries.map(|(key, value)| (format!("f:{key}"), field_set(value))).collect())
}
