//! The write that a step makes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::model::entry::Payload;
use crate::model::kind::ObjectKey;
use crate::model::proxmox::ProxmoxWork;

#[derive(Clone, Debug)]
pub enum Work {
    Kubernetes(ObjectKey, Write),
    Proxmox(ProxmoxWork),
}

#[derive(Clone, Debug)]
pub enum Write {
    Apply(Apply),
    Resize(Resize),
    Patch(Patch),
    Scale {
        replicas: u32,
        resource_version: String,
    },
    Delete {
        uid: String,
        resource_version: String,
        /// Leave the objects that it owns in place.
        orphan: bool,
    },
}

/// A server-side apply.
#[derive(Clone, Debug)]
pub struct Apply {
    pub body: Arc<Value>,
    /// The digest that `body` records.
    pub hash: String,
    /// The version of the object that the plan saw; none if it saw that there was none.
    pub resource_version: Option<String>,
    /// The object was last applied from this same manifest, so the step only undoes somebody's edit.
    pub is_repair: bool,
    /// Take over the fields of whoever applied the object before.
    pub adopt: bool,
    /// Give up `spec.replicas` first, so that leaving it out does not reset it.
    pub release_replicas: bool,
    /// Annotations to remove although others own them.
    pub strip_annotations: Vec<&'static str>,
    /// For a Secret: what its content is made from.
    pub payload: Option<Arc<Payload>>,
}

/// A merge patch of an object that another tool owns, or of a field that an apply must leave alone.
#[derive(Clone, Debug)]
pub struct Patch {
    pub api_version: String,
    pub manager: String,
    /// It names the version of the object that the plan saw. Null while the object or the content is not known.
    pub body: Arc<Value>,
    /// With a count, the patch is for `/scale`.
    pub replicas: Option<u32>,
    /// What gets approved. The body also repeats values that others change meanwhile.
    pub goal: String,
}

/// One move of a handover: annotations, and perhaps a count. The same step makes such moves until its goal is reached.
#[derive(Clone, Debug)]
pub struct Resize {
    /// A digest of the pool's groups and their bounds, which is what gets approved.
    pub goal: String,
    pub resource_version: String,
    /// `None` removes one.
    pub annotations: BTreeMap<&'static str, Option<String>>,
    /// The group has those already, as after a crash between the two writes.
    pub is_annotated: bool,
    pub replicas: Option<u32>,
}
