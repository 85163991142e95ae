//! The autoscaler against the management cluster: that it is the only one, can run there, and is safe in a rollout.

mod conflicts;
mod placement;
mod template_version;

use serde_json::Value;

use self::conflicts::Subject;
use super::review::Review;
use crate::base::diagnostic::Diagnostic;
use crate::manifest::flags;
use crate::model::autoscaler::{Container, image_minor};
use crate::model::desired::Object;
use crate::model::kind::Kind;
use crate::model::live::{Live, LiveObject};
use crate::model::marks;
use crate::model::plan::{Action, Step};
use crate::plan::facts::{BuiltCluster, Scope};

/// The first minor that leaves a MachineDeployment alone while it rolls out.
const SPARES_ROLLOUTS: u32 = 35;

pub fn built(scope: &Scope, cluster: &BuiltCluster, review: &mut Review) {
    let of_kind = |kind| cluster.objects.iter().map(|object| &**object).filter(move |object| object.key.kind == kind);
    let Some(ours) = of_kind(Kind::Deployment).next() else {
        if let Some(live) = scope.autoscalers.existing(scope.live, &cluster.key) {
            let theirs = Object::new(live.key.clone(), &cluster.wanted.path.join("autoscaler"), live.body.clone());
            let advice = Some("labform does not edit it, so make this change in its Deployment:");
            check_other(scope.live, &theirs, Some(cluster.wanted.control_plane.version.minor), advice, review);
        }
        return;
    };
    let groups: Vec<&Object> = of_kind(Kind::MachineDeployment)
        .filter(|group| group.body["metadata"]["annotations"][marks::MAX_SIZE].is_string())
        .collect();
    check_surroundings(
        ours,
        groups.iter().map(|group| &*group.body).collect(),
        scope.autoscalers.beside(&ours.body),
        scope.live,
        review,
    );
    review.note(risky_rollout(scope, ours, &groups, review.steps()));
}

/// Looks among `deployments` for a second autoscaler of these groups, and in `live` for what ours needs to run.
pub fn check_surroundings<'a>(
    ours: &Object,
    groups: Vec<&Value>,
    deployments: impl Iterator<Item = &'a LiveObject>,
    live: &Live,
    review: &mut Review,
) {
    if let Some(finding) = template_version::check(live, ours, &groups) {
        review.report(finding, |step| step.path == ours.path && step.action != Action::Delete);
    }
    Subject { ours, groups }.refuse_conflicts(deployments, review);
    review.note(placement::check(live, ours));
}

/// Whether an autoscaler that labform has not made can run, and fits the cluster's `minor`. `advice` comes before the
/// fix for its placement, where the manifest's keys do not reach it.
pub fn check_other(live: &Live, theirs: &Object, minor: Option<u32>, advice: Option<&str>, review: &mut Review) {
    let mut unplaced = placement::check(live, theirs);
    if let Some((finding, advice)) = unplaced.as_mut().zip(advice) {
        finding.fix = finding.fix.as_ref().map(|fix| format!("{advice}\n{fix}"));
    }
    review.note(unplaced);
    let own = Container::of(&theirs.body).and_then(|container| image_minor(container.image));
    review.note(own.zip(minor).filter(|(own, minor)| own != minor).map(|(own, minor)| {
        let message = format!("{} is for Kubernetes 1.{own}, and the cluster runs 1.{minor}", theirs.key.name);
        Diagnostic::warning("autoscaler-version", &theirs.path, message)
            .with_fix(format!("give it the image {} with the tool that installs it", flags::release(minor)))
    }));
}

/// The autoscaler that matters is the one that runs now: it is upgraded after the machines.
fn risky_rollout(scope: &Scope, ours: &Object, groups: &[&Object], steps: &[Step]) -> Option<Diagnostic> {
    let mut rollouts = steps.iter().filter(|step| step.is_rollout() && step.costs_machines());
    let step = rollouts.find(|step| groups.iter().any(|group| step.key() == Some(&group.key)))?;
    let running = Container::of(scope.find(&ours.key).map_or(&ours.body, |live| &live.body))?;
    let minor = image_minor(running.image).filter(|minor| *minor < SPARES_ROLLOUTS)?;
    (running.value("scale-down-enabled") != Some("false")).then(|| {
        let message = format!("cluster-autoscaler 1.{minor} may remove the wrong node if it scales down during this rollout");
        Diagnostic::warning("autoscaler-rollout", &step.path, message).with_fix(format!(
            "apply `autoscaler.scaleDown.enabled: false` first, and take it back afterwards. From 1.{SPARES_ROLLOUTS} it waits by itself"
        ))
    })
}
