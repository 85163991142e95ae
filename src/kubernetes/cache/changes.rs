//! Which events of the cache's watches are a reason for a pass.

use std::collections::BTreeSet;
use std::sync::Mutex;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::sync::Notify;

use crate::base::lock;
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::live::{DeletedVm, LiveObject};
use crate::model::marks;

const DELETIONS_KEPT: SignedDuration = SignedDuration::from_mins(5);

#[derive(Default)]
pub struct Changes {
    changed: Notify,
    /// The lab's name, and the objects beyond those with its mark that a plan follows.
    subjects: Mutex<(String, BTreeSet<Subject>)>,
    deleted_vms: Mutex<Vec<DeletedVm>>,
}

/// A kind, a namespace, and a label that the objects must have.
type Subject = (Kind, String, Option<&'static str>);

impl Changes {
    pub fn follow(&self, desired: &Desired) {
        let mut subjects = BTreeSet::new();
        // A repair or a renewal makes a machine that waits to be placed, and changes no object of ours.
        if desired.clusters.iter().any(|cluster| cluster.control_plane.spread.is_some()) {
            subjects.insert((Kind::Machine, desired.namespace.clone(), Some(marks::CONTROL_PLANE)));
        }
        for attached in &desired.attached {
            let is_theirs =
                |kind: &Kind| kind.holds_pools() || (*kind == Kind::Deployment && attached.existing.is_some());
            let theirs = attached.kinds().into_iter().filter(is_theirs);
            subjects.extend(theirs.map(|kind| (kind, attached.cluster.namespace.clone(), None)));
        }
        *lock(&self.subjects) = (desired.lab.clone(), subjects);
    }

    pub async fn next(&self) {
        self.changed.notified().await;
    }

    pub fn wake(&self) {
        self.changed.notify_one();
    }

    pub fn deleted_vms(&self) -> Vec<DeletedVm> {
        lock(&self.deleted_vms).clone()
    }

    /// An object before and after an event.
    pub fn note(&self, before: Option<&LiveObject>, after: Option<&LiveObject>) {
        if before.into_iter().chain(after).any(|object| self.follows(object)) && before.map(intent) != after.map(intent)
        {
            self.wake();
        }
        let gone = before.filter(|_| after.is_none());
        if let Some((gone, vmid)) = gone.and_then(|gone| Some((gone, gone.number("/spec/virtualMachineID")?))) {
            let (mut all, at) = (lock(&self.deleted_vms), Timestamp::now());
            all.retain(|vm| at.duration_since(vm.at) < DELETIONS_KEPT);
            all.push(DeletedVm { vmid, name: gone.key.name.clone(), at });
        }
    }

    fn follows(&self, object: &LiveObject) -> bool {
        let ((lab, subjects), key) = (&*lock(&self.subjects), &object.key);
        let is_meant = |(kind, namespace, label): &Subject| {
            *kind == key.kind && *namespace == key.namespace && label.is_none_or(|label| object.label(label).is_some())
        };
        let is_made_by_us = key.kind == Kind::ConfigMap || Kind::owned().any(|kind| kind == key.kind);
        (is_made_by_us && object.belongs_to(lab)) || subjects.iter().any(is_meant)
    }
}

/// Leaves out status, which controllers write all the time. A kind without generations has no status either.
fn intent(object: &LiveObject) -> [&Value; 5] {
    let metadata = &object.body["metadata"];
    let version = if metadata["generation"].is_null() { "resourceVersion" } else { "generation" };
    ["uid", version, "labels", "annotations", "deletionTimestamp"].map(|key| &metadata[key])
}
