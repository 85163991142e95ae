//! A cache of what a lab's status is made from. Watches keep it current, so reading it costs no request.

mod subjects;

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::{SignedDuration, Timestamp};
use kube::api::{Api, DynamicObject};
use kube::runtime::watcher::Event;
use serde_json::json;
use tokio::task::JoinSet;

pub use self::subjects::Extent;
use self::subjects::{Subject, subjects};
use super::{Error, Kubernetes, events};
use crate::base::text::error_chain;
use crate::model::attached::Attachments;
use crate::model::autoscaler::Container;
use crate::model::desired::Desired;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{DeletedVm, Listing, Live, LiveObject};
use crate::model::marks;

const DELETIONS_KEPT: SignedDuration = SignedDuration::from_mins(5);

/// Dropping it ends the watches.
#[derive(Default)]
pub struct Mirror {
    contents: Arc<Mutex<Mirrored>>,
    watches: BTreeMap<Subject, JoinSet<()>>,
}

/// A kind is unknown until it has been listed, and while its watch cannot reach the server.
pub struct Mirrored {
    pub live: Live,
    pub attachments: Attachments,
    /// Those of the last minutes.
    pub deleted_vms: Vec<DeletedVm>,
}

impl Default for Mirrored {
    fn default() -> Self {
        Self { live: Live::of(BTreeMap::new()), attachments: Attachments::none(), deleted_vms: Vec::new() }
    }
}

impl Mirror {
    /// Starts the watches that this lab needs, and ends all others.
    pub fn follow(&mut self, kubernetes: &Kubernetes, desired: Option<&Desired>, extent: Extent) {
        let subjects = desired.map(|desired| subjects(desired, extent)).unwrap_or_default();
        for (subject, _) in self.watches.extract_if(.., |subject, _| !subjects.contains(subject)) {
            lock(&self.contents).edit(&subject, |listings| drop(listings.remove(&subject.kind)));
        }
        for subject in subjects {
            self.watches.entry(subject.clone()).or_insert_with(|| {
                lock(&self.contents).edit(&subject, |listings| drop(listings.remove(&subject.kind)));
                JoinSet::from_iter([kubernetes.clone().reflect(subject, self.contents.clone())])
            });
        }
    }

    /// Whether each kind has been listed, or has failed to.
    pub fn is_filled(&self) -> bool {
        let mut contents = self.lock();
        self.watches.keys().all(|subject| {
            let mut is_listed = true;
            contents.edit(subject, |listings| is_listed &= listings.contains_key(&subject.kind));
            is_listed
        })
    }

    /// The watches wait for as long as this is held.
    pub fn lock(&self) -> MutexGuard<'_, Mirrored> {
        lock(&self.contents)
    }
}

fn lock(contents: &Mutex<Mirrored>) -> MutexGuard<'_, Mirrored> {
    contents.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Kubernetes {
    async fn reflect(self, subject: Subject, contents: Arc<Mutex<Mirrored>>) {
        let resource = self.resource_to_watch(subject.kind, !subject.is_own).await;
        let objects = Api::namespaced_with(self.client.clone(), &subject.namespace, &resource);
        let mut listed = BTreeMap::new();
        let on_event = |event| lock(&contents).store(&subject, &mut listed, event);
        let on_outage = |error: &kube::Error| {
            let failed = Listing::Failed(self.outage(&subject, error));
            lock(&contents).edit(&subject, |listings| drop(listings.insert(subject.kind, failed.clone())));
        };
        events::follow(subject.kind, objects, subject.selector.clone(), on_event, Some(&on_outage)).await;
    }

    fn outage(&self, Subject { kind, namespace, .. }: &Subject, error: &kube::Error) -> String {
        match error {
            kube::Error::Api(status) if status.code == 403 => {
                format!("the credentials may not list and watch {kind} objects in the namespace {namespace}")
            }
            kube::Error::Api(status) => format!("{kind} objects cannot be listed: {}", status.message.trim()),
            _ => Error::Unreachable { server: self.server.clone(), reason: error_chain(error) }.to_string(),
        }
    }
}

type Objects = BTreeMap<ObjectKey, LiveObject>;

impl Mirrored {
    /// Edits the listings of each side that the subject is for.
    fn edit(&mut self, subject: &Subject, mut edit: impl FnMut(&mut BTreeMap<Kind, Listing>)) {
        if subject.is_own {
            edit(&mut self.live.listings);
        }
        if subject.is_attached {
            let live = self.attachments.namespaces.entry(subject.namespace.clone());
            edit(&mut live.or_insert_with(|| Live::of(BTreeMap::new())).listings);
        }
    }

    /// `listed` gathers the pages of a list until it is whole.
    fn store(&mut self, subject: &Subject, listed: &mut Objects, event: Event<DynamicObject>) {
        let kind = subject.kind;
        let (object, is_deleted) = match event {
            Event::Init => return listed.clear(),
            Event::InitApply(object) => {
                return listed.extend(stored(kind, object).filter(is_needed).map(|it| (it.key.clone(), it)));
            }
            Event::InitDone => {
                let mut is_needed_again = subject.is_own && subject.is_attached;
                return self.edit(subject, |listings| {
                    let objects = if take(&mut is_needed_again) { listed.clone() } else { take(listed) };
                    listings.insert(kind, Listing::Listed(objects));
                });
            }
            Event::Apply(object) => (stored(kind, object), false),
            Event::Delete(object) => (stored(kind, object), true),
        };
        let Some(object) = object else { return };
        if let Some(vmid) = object.number("/spec/virtualMachineID").filter(|_| is_deleted) {
            let at = Timestamp::now();
            self.deleted_vms.retain(|vm| at.duration_since(vm.at) < DELETIONS_KEPT);
            self.deleted_vms.push(DeletedVm { vmid, name: object.key.name.clone(), at });
        }
        self.edit(subject, |listings| match listings.get_mut(&kind) {
            Some(Listing::Listed(objects)) if is_deleted || !is_needed(&object) => drop(objects.remove(&object.key)),
            Some(Listing::Listed(objects)) => drop(objects.insert(object.key.clone(), object.clone())),
            _ => {}
        });
    }
}

/// Of other people's Deployments, only autoscalers are.
fn is_needed(object: &LiveObject) -> bool {
    object.key.kind != Kind::Deployment || object.label(marks::LAB).is_some() || Container::of(&object.body).is_some()
}

fn stored(kind: Kind, mut object: DynamicObject) -> Option<LiveObject> {
    let key = ObjectKey::new(kind, object.metadata.namespace.as_ref()?, object.metadata.name.as_ref()?);
    // They are most of an object's size.
    object.metadata.managed_fields = None;
    if kind == Kind::IpAddress {
        object.metadata.owner_references = None;
    }
    Some(LiveObject::new(key, json!(object)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::live::Presence;

    #[test]
    fn an_object_is_unknown_until_its_kind_is_listed_and_its_vm_is_remembered_when_it_goes() {
        let key = ObjectKey::new(Kind::ProxmoxMachine, "here", "m");
        let subject =
            Subject { kind: key.kind, namespace: "here".into(), selector: None, is_own: true, is_attached: true };
        let object = |metadata| -> DynamicObject {
            serde_json::from_value(json!({"metadata": metadata, "spec": {"virtualMachineID": 104}})).unwrap()
        };
        let (mut mirrored, mut listed) = (Mirrored::default(), Objects::new());
        let machine = object(json!({"namespace": "here", "name": "m"}));
        for (event, expected) in [
            (Event::InitApply(machine.clone()), "unknown"),
            (Event::InitApply(object(json!({}))), "unknown"),
            (Event::InitDone, "present"),
            (Event::Init, "present"),
            (Event::InitDone, "absent"),
            (Event::Apply(machine.clone()), "present"),
            (Event::Delete(machine), "absent"),
        ] {
            mirrored.store(&subject, &mut listed, event);
            for live in mirrored.attachments.namespaces.values().chain([&mirrored.live]) {
                let presence = match live.get(&key) {
                    Presence::Present(_) => "present",
                    Presence::Absent => "absent",
                    Presence::Unknown(_) => "unknown",
                };
                assert_eq!(presence, expected);
            }
        }
        assert_eq!(mirrored.attachments.namespaces.len(), 1);
        assert_eq!(Vec::from_iter(mirrored.deleted_vms.iter().map(|vm| (vm.vmid, &*vm.name))), [(104, "m")]);
    }
}
