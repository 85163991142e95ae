//! Nothing is lost by omission. What has left the file stays until its path is under `removed`.
//!
//! Until then the file may be truncated (`max: 12` read as `max: 1`), so its cluster's destructive steps are held too.

use std::collections::{HashMap, HashSet};

use super::review::{Review, every_step};
use crate::base::path::Path;
use crate::model::kind::ObjectKey;
use crate::model::plan::{Action, Blocker, Omission, Step};
use crate::plan::facts::{AttachedCluster, BuiltCluster, Facts, Scope, UndeclaredCluster};

/// For a cluster's path, the missing cluster that counts against it. A cut that took a whole cluster fell in the one
/// that now ends the file.
pub fn missing_cluster<'f>(facts: &'f Facts) -> impl Fn(&Path) -> Option<&'f Omission> {
    let (missing, last) = (facts.missing_cluster(), facts.lab.desired.last_cluster.as_ref());
    move |cluster| missing.filter(|_| last == Some(cluster))
}

/// Returns the omission that holds the cluster, if there is one.
pub fn built<'a>(
    scope: &Scope<'a>,
    cluster: &BuiltCluster<'a>,
    outside: Option<&Omission>,
    review: &mut Review,
) -> Option<Omission> {
    let omitted = cluster.omitted(scope);
    let mut first = outside.or(omitted.first().map(|(_, omission)| omission)).cloned();
    if !omitted.is_empty() {
        let by_key: HashMap<&ObjectKey, Omission> = omitted.into_iter().collect();
        review.block_each(|step| step.key().and_then(|key| by_key.get(key)).cloned().map(Blocker::Omitted));
    }
    for handover in &cluster.handovers {
        let Some(surplus) = handover.surplus().filter(|surplus| !scope.desired.is_removed(&surplus.path)) else {
            continue;
        };
        let groups: HashSet<&ObjectKey> = handover.keys().collect();
        let is_part = |step: &Step| step.key().is_some_and(|key| groups.contains(key)) && !is_update_in_place(step);
        review.block(Blocker::Omitted(surplus.clone()), is_part);
        first.get_or_insert(surplus);
    }
    hold_harmful(first.as_ref(), review);
    first
}

pub fn undeclared(cluster: &UndeclaredCluster, review: &mut Review) {
    review.block(cluster.omission.clone().map(Blocker::Omitted), every_step);
}

/// The first omitted pool or add-on of each entry under `attached`. One with a new `namespace` stands for two clusters.
pub fn attached_parts<'f>(facts: &'f Facts) -> HashMap<&'f Path, &'f Omission> {
    let omitted = |cluster: &'f AttachedCluster| {
        let pools = cluster.edits.iter().filter_map(|edit| edit.omission.as_ref());
        Some((&cluster.path, pools.chain(cluster.installs.omitted.iter().map(|(_, omission)| omission)).next()?))
    };
    facts.attached.iter().rev().filter_map(omitted).collect()
}

/// `first` is the omission that counts against the cluster, if there is one.
pub fn attached(cluster: &AttachedCluster, first: Option<&Omission>, review: &mut Review) -> Option<Omission> {
    review.block(cluster.omission.clone().map(Blocker::Omitted), every_step);
    hold_harmful(first, review);
    first.cloned()
}

/// The part of the file that is missing may have used these VM templates.
pub fn retirements(any: Option<&Omission>, review: &mut Review) {
    review.block(any.cloned().map(Blocker::AfterOmission), every_step);
}

fn is_update_in_place(step: &Step) -> bool {
    step.action == Action::Update && step.apply().is_some() && !step.is_rollout()
}

fn hold_harmful(omission: Option<&Omission>, review: &mut Review) {
    let is_harmful = |step: &Step| step.is_rollout() || (step.needs_whole_file() && !step.is_harmless_repair());
    review.block(omission.cloned().map(Blocker::AfterOmission), is_harmful);
}
