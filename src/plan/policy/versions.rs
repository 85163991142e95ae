//! Kubernetes is never downgraded, and an upgrade skips no minor version.

use super::review::{Review, every_change};
use crate::base::diagnostic::Diagnostic;
use crate::base::text::count;
use crate::base::version::Version;
use crate::model::capi::is_on_delete;
use crate::model::checkup::{CORE, Controller, PROVIDER_LABEL};
use crate::model::compatibility;
use crate::model::desired::{Cluster, Group};
use crate::model::kind::Kind;
use crate::model::plan::Impact;
use crate::plan::facts::Scope;

/// How many minor versions a kubelet may be behind its control plane.
const MOST_SKEW: u32 = 3;

pub fn check(scope: &Scope, cluster: &Cluster, review: &mut Review) {
    if let Some(refusal) = version_step(scope, cluster) {
        review.report(refusal, every_change);
    }
    let core = scope.live.all(Kind::Deployment).find(|deployment| deployment.label(PROVIDER_LABEL) == Some(CORE));
    review.note(core.and_then(|core| compatibility::check_cluster(&Controller::of(&core.body).release()?, cluster)));
    for group in &cluster.workers {
        let Some(live) = scope.find(&group.key) else { continue };
        let behind = if is_on_delete(&live.body) { scope.machines.outdated(&group.key, &live.body).len() } else { 0 };
        // A step of the group says so itself.
        if behind > 0 && !review.steps().iter().any(|step| step.key() == Some(&group.key) && step.is_rollout()) {
            let message = format!("{} has {} of an old shape", group.key.name, count(behind, "machine"));
            let fix = format!("when it suits you, run `labform replace {}`", group.key.name);
            review.note([Diagnostic::warning("machines-behind", &group.path, message).with_fix(fix)]);
        }
        if let Some(refusal) = kubelet_skew(scope, cluster, group) {
            review.report(refusal, |step| step.has(&Impact::ChangesVersion));
        }
    }
}

/// Only a group that keeps its old machines can get this far behind.
fn kubelet_skew(scope: &Scope, cluster: &Cluster, group: &Group) -> Option<Diagnostic> {
    let wanted = &cluster.control_plane.version;
    let oldest = scope.machines.seen(&group.key).iter().filter_map(|machine| machine.version()).min()?;
    (wanted.minor > oldest.minor + MOST_SKEW).then(|| {
        let message = format!("{} has a machine with {oldest}, which cannot work with {wanted}", group.key.name);
        let fix = format!("before this upgrade, run `labform replace {}`", group.key.name);
        Diagnostic::error("version-skew", &cluster.path.join("template"), message).with_fix(fix)
    })
}

/// Judged by the machines that have joined, so that an upgrade whose first machine never came up can be reverted.
fn version_step(scope: &Scope, cluster: &Cluster) -> Option<Diagnostic> {
    let (control_plane, wanted) = (&cluster.control_plane, &cluster.control_plane.version);
    let stated: Option<Version> =
        scope.find(&control_plane.key)?.text("/spec/version").and_then(|text| text.parse().ok());
    let running: Vec<Version> = match scope.machines.seen(&control_plane.key) {
        [] => stated.into_iter().collect(),
        machines => {
            machines.iter().filter(|machine| machine.has_joined()).filter_map(|machine| machine.version()).collect()
        }
    };
    let (oldest, newest) = (running.iter().min()?, running.iter().max()?);
    let (code, message, fix) = if wanted < newest {
        let message = format!("the control plane runs {newest}, and Kubernetes cannot be downgraded to {wanted}");
        ("downgrade", message, format!("use a template with {newest} or newer"))
    } else if wanted.minor > oldest.minor + 1 {
        let message = format!("the control plane runs {oldest}, and an upgrade to {wanted} would skip a minor version");
        ("skipped-minor", message, format!("upgrade to v1.{} first, and let that finish", oldest.minor + 1))
    } else {
        return None;
    };
    Some(Diagnostic::error(code, &cluster.path.join("template"), message).with_fix(fix))
}
