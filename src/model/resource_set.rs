//! Whether Cluster API has applied the entries of a cluster's ClusterResourceSets.
//!
//! Only the binding tells. A set's condition turns true even when an entry is missing.

use serde_json::Value;

use super::entry::{self, Record};
use super::kind::{Kind, ObjectKey};
use super::live::{Live, LiveObject, Presence};
use super::marks;
use crate::base::json::{items, text};

/// A binding takes this many entries for each set, and never drops one.
const BINDING_ENTRIES: usize = 100;

/// One file of `manifests`, or one item of `resources`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetEntry {
    pub set: ObjectKey,
    /// Such as `manifests/team.yaml` or `Secret proxmox-csi`.
    pub name: String,
    pub state: EntryState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EntryState {
    Applied,
    /// Cluster API has not come to its present content yet.
    Pending,
    /// labform has not written its Secret.
    Unwritten,
    /// Cluster API has passed it over, as it does when the Secret or ConfigMap does not exist.
    Missing,
    /// The cluster refused one of its objects. Cluster API keeps trying.
    Failed,
    /// A Secret of this set has the wrong type, so Cluster API applies no entry.
    WrongType(String),
    BindingFull,
    /// With the reason.
    Unknown(String),
}

/// The entries of this lab's sets for one cluster. `live` is of the cluster's namespace.
pub fn entries(live: &Live, lab: &str, cluster: &ObjectKey) -> Vec<SetEntry> {
    let is_for_cluster = |set: &&LiveObject| {
        set.belongs_to(lab)
            && set.key.namespace == cluster.namespace
            && set.label(marks::CLUSTER_NAME) == Some(&cluster.name)
            && !set.is_terminating()
    };
    let binding = live.get(&cluster.sibling(Kind::ClusterResourceSetBinding, &cluster.name));
    live.all(Kind::ClusterResourceSet).filter(is_for_cluster).flat_map(|set| entries_of(set, binding)).collect()
}

fn entries_of(set: &LiveObject, binding: Presence<&LiveObject>) -> Vec<SetEntry> {
    let records = entry::is_set(set).then(|| Record::all(set));
    let mut bindings = binding.present().into_iter().flat_map(|binding| binding.items("/spec/bindings"));
    let bound = bindings.find(|each| each["clusterResourceSetName"] == set.key.name.as_str());
    let bound: &[Value] = bound.map_or(&[], |bound| items(&bound["resources"]));
    let condition = set.items("/status/conditions").iter().find(|each| each["type"] == "ResourcesApplied");
    let condition = condition.filter(|each| each["observedGeneration"] == set.body["metadata"]["generation"]);
    let entry = |reference: &Value| {
        let record = records.as_ref().map(|records| records.get(text(&reference["name"])));
        let noted = bound.iter().find(|each| each["kind"] == reference["kind"] && each["name"] == reference["name"]);
        // Cluster API notes no hash for content that it cannot parse.
        let is_current = |noted: &Value| {
            record.flatten().is_none_or(|record| ["", record.hash.as_str()].contains(&text(&noted["hash"])))
        };
        let state = match (binding, noted) {
            _ if record == Some(None) => EntryState::Unwritten,
            (Presence::Unknown(_), _) => EntryState::Unknown("ClusterResourceSetBindings cannot be listed".to_owned()),
            (_, Some(noted)) if is_current(noted) && noted["applied"] == true => EntryState::Applied,
            (_, Some(noted)) if is_current(noted) => EntryState::Failed,
            (_, Some(_)) => EntryState::Pending,
            (_, None) if bound.len() >= BINDING_ENTRIES => EntryState::BindingFull,
            (_, None) => match condition {
                Some(condition) if condition["reason"] == "WrongSecretType" => {
                    EntryState::WrongType(text(&condition["message"]).to_owned())
                }
                // It notes every entry that it finds, once it has reached the cluster.
                Some(condition) if record.is_none() && (condition["status"] == "True" || !bound.is_empty()) => {
                    EntryState::Missing
                }
                Some(_) | None => EntryState::Pending,
            },
        };
        let name = match record.flatten() {
            Some(record) => record.entry.source.clone(),
            None => format!("{} {}", text(&reference["kind"]), text(&reference["name"])),
        };
        SetEntry { set: set.key.clone(), name, state }
    };
    set.items("/spec/resources").iter().map(entry).collect()
}

impl SetEntry {
    /// What is wrong, and what to do about it where a person has to act. None once it is applied.
    pub fn problem(&self) -> Option<(String, Option<String>)> {
        let Self { set, name, state } = self;
        let (message, fix) = match state {
            EntryState::Applied => return None,
            EntryState::Pending => (format!("{name} has not been applied yet"), None),
            EntryState::Unknown(reason) => (format!("it is not known whether {name} is applied: {reason}"), None),
            EntryState::Unwritten => {
                (format!("{name} has not been written"), Some("`labform plan` says why".to_owned()))
            }
            EntryState::Missing => (
                format!("{name} has not been applied, as Cluster API does not find it"),
                Some(format!("create it in the namespace {} of the management cluster", set.namespace)),
            ),
            EntryState::Failed => (
                format!("Cluster API has failed to apply {name}, and keeps trying"),
                Some(format!(
                    "only its log has the cause: kubectl -n capi-system logs deployment/capi-controller-manager | grep {}",
                    set.name
                )),
            ),
            EntryState::WrongType(message) => (
                format!("{name} has not been applied: {message}"),
                Some("make that Secret again, with the type addons.cluster.x-k8s.io/resource-set".to_owned()),
            ),
            EntryState::BindingFull => (
                format!(
                    "{name} cannot be noted as applied, as the binding holds {BINDING_ENTRIES} present and former entries"
                ),
                Some(format!(
                    "delete the cluster's ClusterResourceSetBinding in the namespace {}; Cluster API then applies every entry again",
                    set.namespace
                )),
            ),
        };
        Some((message, fix))
    }
}
