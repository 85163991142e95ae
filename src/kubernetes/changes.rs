//! Notices that one of a lab's objects has changed, from a watch on each kind.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use kube::api::{Api, ApiResource, DynamicObject, ObjectMeta, PartialObjectMeta};
use kube::runtime::watcher::Event;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::attached::{OLD_SETS, is_old};
use super::{Kubernetes, api_resource, events};
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::marks;

const DISCOVERY_RETRY: Duration = Duration::from_secs(10);

/// Dropping it ends the watches.
pub struct Changes {
    changed: Arc<Notify>,
    subjects: BTreeSet<Subject>,
    _watches: JoinSet<()>,
}

/// A kind, a namespace, and a label selector. Without one, all the objects of an attached cluster's kind are watched.
type Subject = (Kind, String, Option<String>);

impl Changes {
    /// Resolves once for any number of changes since it last did. Cancel-safe.
    pub async fn next(&self) {
        self.changed.notified().await;
    }

    /// Whether it has exactly the watches that this lab needs.
    pub fn covers(&self, desired: &Desired) -> bool {
        self.subjects == subjects(desired)
    }
}

fn subjects(desired: &Desired) -> BTreeSet<Subject> {
    let subject = |kind, namespace: &str, is_ours: bool| {
        (kind, namespace.to_owned(), is_ours.then(|| format!("{}={}", marks::LAB, desired.lab)))
    };
    let mut subjects = BTreeSet::new();
    if desired.proxmox.is_some() || desired.attached.is_empty() {
        subjects.extend(Kind::MANAGED.map(|kind| subject(kind, &desired.namespace, true)));
    }
    if desired.clusters.iter().any(|cluster| !cluster.pool_networks.is_empty()) {
        subjects.insert(subject(Kind::IpPool, &desired.namespace, true));
    }
    for secret in desired.objects.iter().filter(|object| object.payload.is_some()) {
        let ours = format!("{}={},{}", marks::LAB, desired.lab, marks::ENTRY);
        subjects.insert((Kind::Secret, secret.key.namespace.clone(), Some(ours)));
    }
    // A repair or a renewal makes a machine that waits to be placed, and changes no object of ours.
    if desired.clusters.iter().any(|cluster| cluster.control_plane.spread.is_some()) {
        subjects.insert((Kind::Machine, desired.namespace.clone(), Some(marks::CONTROL_PLANE.to_owned())));
    }
    for attached in &desired.attached {
        subjects.insert(subject(Kind::ConfigMap, &desired.namespace, true));
        let is_theirs = |kind: Kind| kind.holds_pools() || (kind == Kind::Deployment && attached.existing.is_some());
        subjects.extend(
            attached.kinds().into_iter().map(|kind| subject(kind, &attached.cluster.namespace, !is_theirs(kind))),
        );
    }
    subjects
}

impl Kubernetes {
    pub fn changes(&self, desired: &Desired) -> Changes {
        let (changed, subjects) = (Arc::new(Notify::new()), subjects(desired));
        let mut watches = JoinSet::new();
        for subject in &subjects {
            watches.spawn(self.clone().watch(subject.clone(), changed.clone()));
        }
        Changes { changed, subjects, _watches: watches }
    }

    /// An attached cluster is watched in the API version that the management cluster prefers.
    pub(super) async fn resource_to_watch(&self, kind: Kind, is_attached: bool) -> ApiResource {
        let mut resource = api_resource(kind);
        let is_set = matches!(kind, Kind::ClusterResourceSet | Kind::ClusterResourceSetBinding);
        while is_set || (is_attached && resource.group == Kind::Cluster.api().group) {
            if let Ok(preferred) = self.cluster_api_version().await {
                if !is_set || is_old(&preferred) {
                    resource.api_version = if is_set { OLD_SETS.to_owned() } else { preferred };
                    resource.version = resource.api_version.rsplit('/').next().unwrap_or_default().into();
                }
                break;
            }
            tokio::time::sleep(DISCOVERY_RETRY).await;
        }
        resource
    }

    async fn watch(self, (kind, namespace, selector): Subject, changed: Arc<Notify>) {
        let resource = self.resource_to_watch(kind, selector.is_none()).await;
        let objects: Api<PartialObjectMeta<DynamicObject>> = Api::namespaced_with(self.client, &namespace, &resource);
        let mut fingerprints = HashMap::new();
        let on_event = |event| {
            if is_change(&mut fingerprints, event) {
                changed.notify_one();
            }
        };
        events::follow(kind, objects, selector, on_event, None).await;
    }
}

fn is_change(fingerprints: &mut HashMap<Option<String>, u64>, event: Event<PartialObjectMeta<DynamicObject>>) -> bool {
    match event {
        Event::Init => {
            fingerprints.clear();
            false
        }
        Event::InitApply(object) => {
            fingerprints.insert(object.metadata.name.clone(), fingerprint(&object.metadata));
            false
        }
        // Anything may have happened while the watch was down.
        Event::InitDone => true,
        Event::Apply(object) => {
            let new = fingerprint(&object.metadata);
            fingerprints.insert(object.metadata.name, new) != Some(new)
        }
        Event::Delete(object) => fingerprints.remove(&object.metadata.name).is_some(),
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
