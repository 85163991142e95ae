//! The rules for an attached cluster's entry, its add-ons and its autoscaler.

use super::autoscaler::{check_other, check_surroundings};
use super::identity::reinstall;
use super::review::{Review, every_step};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::manifest::flags;
use crate::model::attached::INSTALL_KINDS;
use crate::model::desired::Object;
use crate::model::kind::Kind;
use crate::model::plan::{Blocker, Step};
use crate::plan::facts::{AttachedCluster, Autoscaler, Scope};

/// `faulty` are the entries that have had an error so far.
pub fn check(lab: &Scope, cluster: &AttachedCluster, faulty: &[&Path], review: &mut Review) {
    // An entry with a new `namespace` leaves the old one only once it has found the new.
    review.block(faulty.contains(&&cluster.path).then(|| Blocker::InvalidEntry(cluster.path.clone())), every_step);
    review.refuse_each(reinstall);
    if cluster.is_usable && cluster.installs.cluster.is_none() && !cluster.installs.objects.is_empty() {
        let message = format!(
            "Rancher has made no Cluster API Cluster for {}, so nothing can be installed there",
            cluster.reference.name
        );
        let finding = Diagnostic::error("attached-missing", &cluster.path, message)
            .with_fix("wait until Rancher provisions it; an imported cluster never gets one");
        review.report(finding, |step| step.apply().is_some() && INSTALL_KINDS.iter().any(|kind| step.writes(*kind)));
    }
    if let Autoscaler::Other { deployment, edit, minor } = &cluster.autoscaler {
        let body = edit.as_ref().map_or_else(|| deployment.body.clone(), |edit| edit.outcome());
        let theirs = Object::new(deployment.key.clone(), &cluster.path.join("autoscaler"), body);
        let advice = edit.is_none().then_some("with `autoscaler.existing: true`, these keys reach it:");
        check_other(lab.live, &theirs, *minor, advice, review);
    }
    let Autoscaler::On { policy, objects, minor } = &cluster.autoscaler else { return };
    let concerns = |step: &Step| step.path == policy.path;
    if let Some(minor) = *minor {
        for finding in flags::check(policy, Some(minor)).into_iter().chain(flags::check_image(policy, minor)) {
            review.report(finding, concerns);
        }
    }
    let own = cluster.findings.iter().find(|finding| finding.code == "second-autoscaler");
    review.block(own.cloned().map(Blocker::Refused), concerns);
    for ours in objects.iter().filter(|object| object.key.kind == Kind::Deployment) {
        let groups = cluster.pools.iter().filter_map(|pool| pool.deployment).map(|group| &group.body).collect();
        let elsewhere = lab.autoscalers.beside(&ours.body).filter(|other| other.key.namespace != ours.key.namespace);
        check_surroundings(
            ours,
            groups,
            cluster.scope.autoscalers.beside(&ours.body).chain(elsewhere),
            lab.live,
            review,
        );
    }
}
