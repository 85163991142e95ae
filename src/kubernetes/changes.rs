//! Notices that one of a lab's objects has changed, from a watch on each kind.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use kube::api::{Api, DynamicObject, ObjectMeta, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::{Kubernetes, api_resource};
use crate::model::kind::Kind;
use crate::model::marks;

/// Dropping it ends the watches.
pub struct Changes {
    changed: Arc<Notify>,
    _watches: JoinSet<()>,
}

impl Changes {
    /// Resolves once for any number of changes since it last did. Cancel-safe.
    pub async fn next(&self) {
        self.changed.notified().await;
    }
}

impl Kubernetes {
    pub fn changes(&self, lab: &str, namespace: &str) -> Changes {
        let changed = Arc::new(Notify::new());
        let mut watches = JoinSet::new();
        for kind in Kind::MANAGED {
            let objects = Api::namespaced_with(self.client.clone(), namespace, &api_resource(kind));
            let ours = watcher::Config::default().labels(&format!("{}={lab}", marks::LAB));
            watches.spawn(follow(kind, objects, ours, changed.clone()));
        }
        Changes { changed, _watches: watches }
    }
}

async fn follow(
    kind: Kind,
    objects: Api<PartialObjectMeta<DynamicObject>>,
    config: watcher::Config,
    changed: Arc<Notify>,
) {
    let mut fingerprints = HashMap::new();
    let mut events = pin!(watcher::watcher(objects, config).default_backoff());
    while let Some(event) = events.next().await {
        let is_change = match event {
            Ok(Event::Init) => {
                fingerprints.clear();
                false
            }
            Ok(Event::InitApply(object)) => {
                fingerprints.insert(object.metadata.name.clone(), fingerprint(&object.metadata));
                false
            }
            // Anything may have happened while the watch was not there.
            Ok(Event::InitDone) => true,
            Ok(Event::Apply(object)) => {
                let new = fingerprint(&object.metadata);
                fingerprints.insert(object.metadata.name, new) != Some(new)
            }
            Ok(Event::Delete(object)) => fingerprints.remove(&object.metadata.name).is_some(),
            Err(error) => {
                tracing::debug!("the watch on {kind} failed, and is retried: {error}");
                false
            }
        };
        if is_change {
            changed.notify_one();
        }
    }
}

/// Leaves out status, which controllers write all the time. A kind without generations has no status either.
fn fingerprint(metadata: &ObjectMeta) -> u64 {
    let mut hasher = DefaultHasher::new();
    let version = metadata.resource_version.as_ref().filter(|_| metadata.generation.is_none());
    (
        &metadata.uid,
        metadata.generation,
        version,
        &metadata.labels,
        &metadata.annotations,
        metadata.deletion_timestamp.is_some(),
    )
        .hash(&mut hasher);
    hasher.finish()
}
