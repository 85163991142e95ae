//! Only what is ours or adopted is written, and nothing that is paused or being deleted.

use super::review::{Review, every_step};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::attached::is_attached;
use crate::model::kind::{Kind, KindRole};
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::plan::{Action, Blocker, Foreign, Step};
use crate::plan::facts::{AttachedCluster, BuiltCluster, Scope, UndeclaredCluster, path_of};

pub fn built(scope: &Scope, cluster: &BuiltCluster, review: &mut Review) {
    let (key, wanted) = (&cluster.key, cluster.wanted);
    review.block_each(|step| in_other_cluster(scope, step, &wanted.name).or_else(|| access(scope, step)));
    // Whoever owns one of these owns the cluster.
    let core = [
        (key, &wanted.path),
        (&key.sibling(Kind::ProxmoxCluster, &key.name), &wanted.path),
        (&wanted.control_plane.key, &wanted.control_plane.path),
    ];
    let owner = core
        .into_iter()
        .find_map(|(key, path)| foreign(scope, scope.find(key).filter(|live| !live.is_paused())?, path));
    review.block(owner.map(Blocker::ForeignCluster), every_step);
    let live = scope.find(key);
    if live.is_some_and(LiveObject::is_paused) {
        leave_paused(&key.name, &wanted.path, review);
    }
    if live.is_some_and(LiveObject::is_terminating) {
        let fix = "take it out of the file, or it is made again once it is gone";
        leave_terminating(&key.name, &wanted.path, fix.to_owned(), review);
    }
    review.note(cluster.copies.iter().map(|copy| copied(copy)));
}

pub fn undeclared(scope: &Scope, cluster: &UndeclaredCluster, review: &mut Review) {
    review.block_each(|step| access(scope, step));
    review.note(cluster.copies.iter().map(|copy| copied(copy)));
    let Some(live) = scope.find(&cluster.key) else { return };
    if live.is_paused() {
        leave_paused(&cluster.key.name, &cluster.path, review);
    }
    let is_ours = |live: &LiveObject| cluster.objects.iter().any(|ours| ours.key == live.key);
    // Deleting a Cluster deletes every group in it, whoever made that.
    if is_ours(live) && !live.is_terminating() {
        let mut groups = scope.live.all(Kind::MachineDeployment);
        let theirs = groups.find(|group| group.text("/spec/clusterName") == Some(&cluster.key.name) && !is_ours(group));
        review.block(theirs.map(|group| Blocker::ForeignGroup(group.key.clone())), every_step);
    }
}

/// A cluster that is being deleted may still be detached.
pub fn attached(records: &Scope, cluster: &AttachedCluster, review: &mut Review) {
    if !cluster.is_usable {
        return;
    }
    review.block_each(|step| access(if step.key() == Some(cluster.record) { records } else { &cluster.scope }, step));
    let key = cluster.reference.key();
    let objects = [&key, &key.sibling(Kind::Cluster, &key.name)].map(|key| cluster.scope.find(key));
    if objects.into_iter().flatten().any(LiveObject::is_paused) {
        leave_paused(&key.name, &cluster.path, review);
    } else if cluster.wanted.is_some() && objects.into_iter().flatten().any(LiveObject::is_terminating) {
        leave_terminating(&key.name, &cluster.path, format!("move `{}` to `removed`", cluster.path), review);
    }
}

/// An `objectName` can name a group of another cluster, which no `adopt` can move.
fn in_other_cluster(scope: &Scope, step: &Step, cluster: &str) -> Option<Blocker> {
    let live = scope
        .find(step.key()?)
        .filter(|live| live.key.kind == Kind::MachineDeployment && step.action != Action::Delete)?;
    let other = live.text("/spec/clusterName").filter(|other| *other != cluster)?;
    Some(Blocker::InOtherCluster(live.key.clone(), other.to_owned()))
}

/// An attached cluster is another tool's, and its own record says which annotations are ours. A machine has no mark,
/// and gets a step only if its group is ours.
fn access(scope: &Scope, step: &Step) -> Option<Blocker> {
    let live = scope.find(step.key()?)?;
    let needs_mark = live.key.kind.role() != KindRole::ReadOnly && !(step.patch().is_some() && is_attached(&step.path));
    let owner = foreign(scope, live, &step.path).filter(|_| needs_mark);
    let is_paused = live.is_paused() && !(step.is_placement() && live.is_unplaced());
    owner.map(Blocker::Foreign).or_else(|| is_paused.then(|| Blocker::Paused(live.key.clone())))
}

fn foreign(scope: &Scope, live: &LiveObject, path: &Path) -> Option<Foreign> {
    let is_foreign = !live.belongs_to(&scope.desired.lab) && !scope.desired.is_adopted(path);
    is_foreign.then(|| Foreign {
        key: live.key.clone(),
        lab: live.label(marks::LAB).map(str::to_owned),
        path: path.clone(),
    })
}

/// `clusterctl move` and restores pause a cluster. A write meanwhile could bring back what they have moved away.
fn leave_paused(name: &str, path: &Path, review: &mut Review) {
    review.block(Blocker::ClusterPaused(name.to_owned()), every_step);
    let message = format!("the Cluster {name} is paused, so labform leaves it alone");
    let fix = format!(
        "`labform resume {name}` ends labform's own pause, and `labform restore` its own. After a move, clear `spec.paused` and the annotation {}",
        marks::PAUSED
    );
    review.note([Diagnostic::warning("cluster-paused", path, message).with_fix(fix)]);
}

fn leave_terminating(name: &str, path: &Path, fix: String, review: &mut Review) {
    review.block(Blocker::ClusterTerminating(name.to_owned()), every_step);
    let message = format!("the Cluster {name} is being deleted, so labform leaves it alone");
    review.note([Diagnostic::warning("cluster-terminating", path, message).with_fix(fix)]);
}

fn copied(copy: &LiveObject) -> Diagnostic {
    let (key, resource) = (&copy.key, copy.key.kind.api().plural);
    let message = format!("{key} carries this lab's marks, but labform did not make it, and leaves it alone");
    let fix = format!(
        "delete it, or keep it with `kubectl -n {} label {resource} {} {}-`",
        key.namespace,
        key.name,
        marks::LAB
    );
    Diagnostic::warning("copied-object", &path_of(copy), message).with_fix(fix)
}
