//! Entries of `removed` and `adopt` that have done their work. Left in place, they would approve a later accident.

use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::attached::is_attached;
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::owner::etcd_path;
use crate::model::plan::{Action, Step};
use crate::plan::facts::{Class, Facts, Handover, path_of};

/// `attached_steps` are those of each attached cluster, and `faulty` the ones about which nothing is certain.
pub fn entries(facts: &Facts, attached_steps: &[Vec<Step>], faulty: &[&Path]) -> Vec<Diagnostic> {
    if facts.lab.live.is_offline() {
        return Vec::new();
    }
    [in_built_clusters(facts), in_attached_clusters(facts, attached_steps, faulty)].concat()
}

fn in_built_clusters(facts: &Facts) -> Vec<Diagnostic> {
    let (lab, desired) = (&facts.lab, facts.lab.desired);
    if (desired.removed.is_empty() && desired.adopt.is_empty()) || lab.live.failure(&Kind::MANAGED).is_some() {
        return Vec::new();
    }
    // The paths that permit a loss, and that no object records.
    let mut in_use = Vec::new();
    for cluster in &facts.built {
        let entry = |class: &Class| if let Class::Removed { entry } = class { Some(entry.clone()) } else { None };
        in_use.extend(cluster.classes.values().filter_map(entry));
        in_use.extend(cluster.handovers.iter().filter_map(Handover::surplus).map(|surplus| surplus.path));
        in_use.extend(cluster.recording_load_balancer(lab).map(|_| cluster.wanted.load_balancer_path()));
        in_use.extend(cluster.has_lost_control_plane(lab).then(|| etcd_path(&cluster.wanted.path)));
    }
    let is_gone = |entry: &Path| {
        !in_use.contains(entry) && !lab.marked_in(&entry.truncated(2)).iter().any(|live| entry.covers(&path_of(live)))
    };
    let is_adopted = |entry: &Path| {
        let mut covered = desired.objects.iter().filter(|object| entry.covers(&object.path)).peekable();
        covered.peek().is_some()
            && covered.filter_map(|object| lab.find(&object.key)).all(|live| live.belongs_to(&desired.lab))
    };
    warnings(desired, |entry| !is_attached(entry) && is_gone(entry), |entry| !is_attached(entry) && is_adopted(entry))
}

fn in_attached_clusters(facts: &Facts, steps: &[Vec<Step>], faulty: &[&Path]) -> Vec<Diagnostic> {
    let desired = facts.lab.desired;
    if facts.records.live.failure(&[Kind::ConfigMap]).is_some() {
        return Vec::new();
    }
    let edits = facts.attached.iter().flat_map(|cluster| &cluster.edits);
    let pools = edits.filter(|edit| edit.has_conflict || edit.wanted.is_none()).map(|edit| &edit.path);
    let needs_entry = |step: &&Step| step.action == Action::Delete || step.apply().is_some_and(|apply| apply.adopt);
    let in_use: Vec<&Path> = steps.iter().flatten().filter(needs_entry).map(|step| &step.path).chain(pools).collect();
    let is_unused = |entry: &Path| {
        is_attached(entry) && !faulty.contains(&&entry.truncated(2)) && !in_use.iter().any(|path| entry.covers(path))
    };
    let is_declared = |entry: &Path| desired.attached.iter().any(|attached| attached.cluster.path().covers(entry));
    warnings(desired, is_unused, |entry| is_unused(entry) && is_declared(entry))
}

fn warnings(desired: &Desired, is_gone: impl Fn(&Path) -> bool, is_adopted: impl Fn(&Path) -> bool) -> Vec<Diagnostic> {
    let unused = |section: &str, i: usize, message: String| {
        Diagnostic::warning("spent-entry", &Path::parse(section).join(i), message).with_fix("delete this entry")
    };
    let removed = desired.removed.iter().enumerate().filter(|(_, entry)| is_gone(entry));
    let adopted = desired.adopt.iter().enumerate().filter(|(_, entry)| is_adopted(entry));
    removed
        .map(|(i, entry)| unused("removed", i, format!("nothing is left of `{entry}`")))
        .chain(adopted.map(|(i, entry)| unused("adopt", i, format!("nothing is left to adopt in `{entry}`"))))
        .collect()
}
