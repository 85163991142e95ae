//! Which of a namespace's objects go into a backup, and whether they are at rest.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::graph::{Graph, Keys};
use crate::base::diagnostic::Diagnostic;
use crate::base::digest;
use crate::base::path::Path;
use crate::model::abandoned::AbandonedVm;
use crate::model::backup::{Backup, RestoreMark};
use crate::model::capi::{Machine, MachineIndex};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, Live, LiveObject};
use crate::model::marks;

/// The Secrets that `install` has its `watch` read.
pub(super) fn secrets_of_watch(lab: &str, namespace: &str) -> [ObjectKey; 2] {
    ["", "-files"].map(|ending| ObjectKey::new(Kind::Secret, namespace, &(marks::own_name(lab) + ending)))
}

/// The objects of the clusters that the lab builds. `live` must list each of `Backup::KINDS`.
pub fn select(live: &Live, lab: &str, namespace: &str) -> Result<Live, Diagnostic> {
    let graph = Graph::new(live);
    let clusters: Vec<_> = live.built_clusters(lab).filter(|cluster| !cluster.is_terminating()).collect();
    if clusters.is_empty() {
        let message = format!("the lab {lab} has built no cluster in the namespace {namespace}");
        let fix = "check KUBECONFIG and --context. An attached cluster is for its owner to back up";
        return Err(Diagnostic::error("nothing-to-back-up", &Path::root(), message).with_fix(fix));
    }
    if let Some(cluster) = clusters.iter().find(|cluster| RestoreMark::unfinished(cluster).is_some()) {
        let message = format!("the restore of {} has not finished, so a backup would lack parts", cluster.key.name);
        let path = cluster.recorded_path().unwrap_or_else(Path::root);
        return Err(Diagnostic::error("restore-unfinished", &path, message).with_fix("run `labform restore` again"));
    }
    let mut keys: Keys = clusters.iter().flat_map(|cluster| graph.of_cluster(lab, cluster)).collect();
    keys.extend(graph.below(AbandonedVm::all(live, lab).into_values().flatten()));
    keys.extend(secrets_of_watch(lab, namespace));
    let listing = |kind| {
        let chosen = live.all(kind).filter(|object| keys.contains(&object.key));
        (kind, Listing::of(chosen.cloned()))
    };
    Ok(Live::of(BTreeMap::from(Backup::KINDS.map(listing))))
}

/// Whether CAPMOX has made and started its VM, and nobody is deleting it.
pub(super) fn is_settled(machine: &Machine) -> bool {
    let is_provisioned = |infrastructure: &LiveObject| {
        infrastructure.body["status"]["initialization"]["provisioned"] == true && !infrastructure.is_terminating()
    };
    !machine.object.is_terminating()
        && machine.infrastructure.is_some_and(is_provisioned)
        && machine.vmid().is_some()
        && machine.uuid().is_some_and(|uuid| !uuid.is_empty())
}

/// The names of the machines that are being made or deleted, and of the groups that are about to do that.
pub fn in_flight(live: &Live, lab: &str) -> Vec<String> {
    let (index, mut names) = (MachineIndex::new(live), Vec::new());
    for cluster in live.built_clusters(lab) {
        let machines = index.of_cluster(&cluster.key).unwrap_or_default().into_iter();
        names.extend(machines.filter(|machine| !is_settled(machine)).map(|machine| machine.name().to_owned()));
    }
    let groups = [Kind::KubeadmControlPlane, Kind::MachineDeployment].into_iter().flat_map(|kind| live.all(kind));
    for group in groups.filter(|group| group.belongs_to(lab) && group.recorded_path().is_some()) {
        let machines = index.seen(&group.key);
        let is_changing = index.is_rolling(group) || machines.len() != group.replicas() as usize;
        names.extend((is_changing && machines.iter().all(is_settled)).then(|| group.key.name.clone()));
    }
    names
}

/// Changes with all that a restore depends on, and not with the conditions that controllers keep rewriting.
pub fn fingerprint<'a>(objects: impl Iterator<Item = &'a LiveObject>) -> String {
    let essence = |object: &LiveObject| -> (String, Value) {
        let (body, metadata) = (&object.body, &object.body["metadata"]);
        let machine = (object.key.kind == Kind::ProxmoxMachine).then(|| &body["status"]);
        let machine = machine.map(|status| [&status["proxmoxNode"], &status["initialization"]]);
        let parts = [&body["spec"], &body["data"], &metadata["ownerReferences"], &metadata["deletionTimestamp"]];
        (object.uid().to_owned(), digest::of_json(&json!([parts, machine])).into())
    };
    digest::of_json(&objects.map(essence).collect())
}
