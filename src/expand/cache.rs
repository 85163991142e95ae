//! The objects of the last revision, by all that they were made from. Most commits change few of them.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

#[derive(Clone)]
pub struct Cached {
    pub name: String,
    pub body: Arc<Value>,
    /// What it costs of the lab's budget.
    pub bytes: usize,
}

#[derive(Default)]
pub struct ObjectCache {
    earlier: HashMap<String, Cached>,
    current: HashMap<String, Cached>,
}

impl ObjectCache {
    pub(super) fn take(&mut self, digest: &str) -> Option<Cached> {
        self.earlier.remove(digest)
    }

    pub(super) fn keep(&mut self, digest: String, object: Cached) {
        self.current.insert(digest, object);
    }

    /// Forgets the objects that this revision has not used.
    pub(super) fn end_revision(&mut self) {
        self.earlier = std::mem::take(&mut self.current);
    }
}
