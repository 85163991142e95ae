//! What was observed. Every answer is present, absent, or unknown for a stated reason.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::conditions::PackedCondition;
use super::kind::{Kind, ObjectKey};
pub use super::known::Known;
use super::marks;
use super::payload::Undecrypted;
use super::proxmox::ProxmoxState;
use crate::base::json::follow;
use crate::base::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence<'a, T> {
    Present(T),
    Absent,
    Unknown(&'a str),
}

impl<T> Presence<'_, T> {
    pub fn present(self) -> Option<T> {
        match self {
            Presence::Present(found) => Some(found),
            Presence::Absent | Presence::Unknown(_) => None,
        }
    }
}

/// They are shared with the cache of `watch`, which so holds each only once.
pub type Objects = BTreeMap<ObjectKey, Arc<LiveObject>>;

/// The objects of one kind.
#[derive(Clone, Debug)]
pub enum Listing {
    Listed(Objects),
    /// Of a kind that matters in every namespace, but that was read only in the lab's.
    OwnNamespace(Objects),
    /// The API server does not have the kind, so there are none and none can be made.
    NotServed,
    Failed(String),
}

impl Listing {
    pub fn of(objects: impl IntoIterator<Item = LiveObject>) -> Self {
        Self::Listed(objects.into_iter().map(|object| (object.key.clone(), Arc::new(object))).collect())
    }
}

#[derive(Clone, Debug)]
pub struct Live {
    pub listings: BTreeMap<Kind, Listing>,
    pub proxmox: Arc<ProxmoxState>,
    /// Read only for an autoscaler that may depend on it.
    pub infrastructure: Option<Known<InfrastructureGroup>>,
}

impl Live {
    /// Kubernetes alone.
    pub fn of(listings: BTreeMap<Kind, Listing>) -> Self {
        Self { listings, proxmox: Arc::new(ProxmoxState::Unused), infrastructure: None }
    }

    pub fn get(&self, key: &ObjectKey) -> Presence<'_, &LiveObject> {
        match self.listings.get(&key.kind) {
            Some(Listing::Listed(objects) | Listing::OwnNamespace(objects)) => {
                objects.get(key).map_or(Presence::Absent, |object| Presence::Present(object))
            }
            Some(Listing::NotServed) => Presence::Absent,
            Some(Listing::Failed(reason)) => Presence::Unknown(reason),
            None => Presence::Unknown(NOT_READ),
        }
    }

    /// The objects of a kind that were seen. Ask `failure` before concluding that there are no others.
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &LiveObject> {
        let listed = match self.listings.get(&kind) {
            Some(Listing::Listed(objects) | Listing::OwnNamespace(objects)) => Some(objects.values()),
            _ => None,
        };
        listed.into_iter().flatten().map(Arc::as_ref)
    }

    /// Why one of these kinds is unknown, if one is.
    pub fn failure(&self, kinds: &[Kind]) -> Option<&str> {
        kinds.iter().find_map(|kind| match self.listings.get(kind) {
            Some(Listing::Failed(reason)) => Some(reason.as_str()),
            None => Some(NOT_READ),
            Some(_) => None,
        })
    }

    /// Whether this stands for another manifest rather than a real lab, as under `plan --against`.
    pub fn is_offline(&self) -> bool {
        matches!(*self.proxmox, ProxmoxState::Offline(_))
    }
}

/// The VM of a ProxmoxMachine that was seen to go. CAPMOX deletes the VM first.
#[derive(Clone, Debug)]
pub struct DeletedVm {
    pub vmid: u32,
    pub name: String,
    pub at: Timestamp,
}

/// The API group that all infrastructure providers share, as discovery lists it.
#[derive(Clone, Debug, Default)]
pub struct InfrastructureGroup {
    /// The highest version that any provider serves.
    pub preferred: String,
    /// The resources that are not served in it, each with a version that does serve it.
    pub in_other_versions: BTreeMap<String, String>,
}

/// What the API server said to applies that it was asked to try.
pub type DryRuns = HashMap<ObjectKey, DryRun>;

#[derive(Clone, Debug)]
pub struct DryRun {
    /// The body that was tried, and the version of the object that it was tried on.
    pub body: Arc<Value>,
    pub resource_version: Option<String>,
    pub verdict: Verdict,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    /// The object as it would be stored.
    Accepted(Value),
    Rejected(String),
    /// It could not be tried, for this reason.
    Untried(String),
    /// Its content comes from a SOPS file that cannot be decrypted.
    Undecrypted(Undecrypted),
}

impl Verdict {
    pub fn untried(&self) -> Option<&str> {
        if let Self::Untried(reason) = self { Some(reason) } else { None }
    }
}

const NOT_READ: &str = "live state was not read";

/// A Kubernetes object as the API server holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct LiveObject {
    pub key: ObjectKey,
    /// Read conditions through `condition` and `is`, since they may be in `packed_conditions` instead. Such an
    /// object also lacks the members that `kubernetes/listed.rs` drops.
    pub body: Value,
    pub packed_conditions: Vec<PackedCondition>,
    /// The field sets, as JSON, that labform's next apply speaks for: its own, or before adoption those of the
    /// former applier. Kept as text because few passes need them.
    pub applied_fields: Vec<String>,
}

impl LiveObject {
    /// With no applied fields.
    pub fn new(key: ObjectKey, body: Value) -> Self {
        Self { key, body, packed_conditions: Vec::new(), applied_fields: Vec::new() }
    }

    /// `applied_fields`, parsed.
    pub fn field_sets(&self) -> Vec<Value> {
        self.applied_fields.iter().filter_map(|fields| serde_json::from_str(fields).ok()).collect()
    }

    /// The string at a JSON pointer.
    pub fn text(&self, pointer: &str) -> Option<&str> {
        follow(&self.body, pointer)?.as_str()
    }

    /// The count at a JSON pointer.
    pub fn number(&self, pointer: &str) -> Option<u32> {
        follow(&self.body, pointer)?.as_u64()?.try_into().ok()
    }

    /// The items of the list at a JSON pointer.
    pub fn items(&self, pointer: &str) -> &[Value] {
        follow(&self.body, pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.body["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.body["metadata"]["annotations"][key].as_str()
    }

    pub fn resource_version(&self) -> &str {
        self.body["metadata"]["resourceVersion"].as_str().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.body["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub fn is_terminating(&self) -> bool {
        self.body["metadata"]["deletionTimestamp"].is_string()
    }

    /// Whether it carries this lab's mark.
    pub fn belongs_to(&self, lab: &str) -> bool {
        self.label(marks::LAB) == Some(lab)
    }

    /// The manifest path that it was applied from.
    pub fn recorded_path(&self) -> Option<Path> {
        self.annotation(marks::PATH).map(Path::parse)
    }
}
