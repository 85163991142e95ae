//! Which watches a mirror needs.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::attached::{Attached, Reference};
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::marks;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Clusters, groups and machines.
    Machines,
    /// Also addresses, autoscalers, add-ons and manifests.
    Status,
}

/// What one watch follows.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub kind: Kind,
    pub namespace: String,
    pub selector: Option<String>,
    /// Whom it is for: the lab's own clusters, attached ones, or both.
    pub is_own: bool,
    pub is_attached: bool,
}

pub fn subjects(desired: &Desired, extent: Extent) -> BTreeSet<Subject> {
    let ours = Some(format!("{}={}", marks::LAB, desired.lab));
    let mut all: BTreeMap<(Kind, &str, Option<String>), (bool, bool)> = BTreeMap::new();
    let mut add = |kind, namespace, selector: &Option<String>, is_attached: bool| {
        let users = all.entry((kind, namespace, selector.clone())).or_default();
        *(if is_attached { &mut users.1 } else { &mut users.0 }) = true;
    };
    let namespace = desired.namespace.as_str();
    if desired.proxmox.is_some() {
        Kind::FOR_MACHINES.into_iter().for_each(|kind| add(kind, namespace, &None, false));
    }
    for cluster in desired.attached.iter().map(|attached| &attached.cluster) {
        cluster.machine_kinds().into_iter().for_each(|kind| add(kind, &cluster.namespace, &None, true));
    }
    if extent == Extent::Status {
        for kind in Kind::FOR_STATUS.into_iter().filter(|_| desired.proxmox.is_some()) {
            // Of the claims, only those of abandoned VMs have the lab's mark.
            let is_unmarked = matches!(kind, Kind::IpAddress | Kind::ClusterResourceSetBinding);
            add(kind, namespace, if is_unmarked { &None } else { &ours }, false);
        }
        let placing = desired.attached.iter().filter(|attached| attached.existing.is_some());
        let with_theirs: BTreeSet<&String> = placing.map(|attached| &attached.cluster.namespace).collect();
        for Attached { cluster: Reference { namespace, .. }, installs, .. } in &desired.attached {
            add(Kind::Deployment, namespace, if with_theirs.contains(namespace) { &None } else { &ours }, true);
            if installs.contains(&Kind::HelmChartProxy) {
                add(Kind::HelmChartProxy, namespace, &ours, true);
            }
            if installs.contains(&Kind::ClusterResourceSet) {
                add(Kind::ClusterResourceSet, namespace, &ours, true);
                add(Kind::ClusterResourceSetBinding, namespace, &None, true);
            }
        }
    }
    let subject = |((kind, namespace, selector), (is_own, is_attached)): ((_, &str, _), _)| Subject {
        kind,
        namespace: namespace.to_owned(),
        selector,
        is_own,
        is_attached,
    };
    all.into_iter().map(subject).collect()
}
