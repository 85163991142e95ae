//! What names a step. Saved plans store these ids, so their form never changes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::kind::ObjectKey;

pub(super) const VM_TEMPLATE: &str = "ProxmoxTemplate";

/// The same for the same piece of work in every pass and every process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StepId(String);

impl StepId {
    pub fn new(action: Action, kind: &str, name: &str) -> Self {
        Self(format!("{action}/{kind}/{name}"))
    }

    pub fn of_object(action: Action, key: &ObjectKey) -> Self {
        Self(format!("{action}/{}/{}/{}", key.kind, key.namespace, key.name))
    }

    /// The ids that a step which applies this object can have.
    pub fn applying(key: &ObjectKey) -> [Self; 2] {
        [Action::Create, Action::Update].map(|action| Self::of_object(action, key))
    }

    /// The ids that a step which makes this VM template can have.
    pub fn making_template(vmid: u32) -> [Self; 2] {
        [Action::Copy, Action::Build].map(|action| Self::new(action, VM_TEMPLATE, &vmid.to_string()))
    }

    pub fn deleting(key: &ObjectKey) -> Self {
        Self::of_object(Action::Delete, key)
    }

    /// One of several steps on the same object.
    pub fn at_stage(&self, stage: &str) -> Self {
        Self(format!("{}#{stage}", self.0))
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Scale,
    Delete,
    Copy,
    Build,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Action::Create => "create",
            Action::Update => "update",
            Action::Scale => "scale",
            Action::Delete => "delete",
            Action::Copy => "copy",
            Action::Build => "build",
        })
    }
}
