//! The autoscaler against the management cluster: that it is the only one, can be scheduled, and is safe in a rollout.

mod placement;
mod rivals;

use std::borrow::Cow;

use serde_json::Value;

use super::{Context, Part};
use crate::base::diagnostic::Diagnostic;
use crate::model::autoscaler::{Container, image_minor};
use crate::model::desired::Object;
use crate::model::kind::Kind;
use crate::model::live::{Live, LiveObject};
use crate::model::marks;
use rivals::Subject;

/// The first minor that leaves a MachineDeployment alone while it rolls out.
const SPARES_ROLLOUTS: u32 = 35;

/// `objects` are those of one cluster that labform builds.
pub fn check(cx: &Context, objects: &[Cow<Object>], part: &mut Part) {
    let of_kind = |kind| objects.iter().map(|object| &**object).filter(move |object| object.key.kind == kind);
    let Some(ours) = of_kind(Kind::Deployment).next() else { return };
    let groups: Vec<&Object> = of_kind(Kind::MachineDeployment)
        .filter(|group| group.body["metadata"]["annotations"][marks::MAX_SIZE].is_string())
        .collect();
    check_surroundings(
        ours,
        groups.iter().map(|group| &*group.body).collect(),
        cx.live.all(Kind::Deployment),
        cx.live,
        part,
    );
    part.diagnostics.extend(risky_rollout(cx, ours, &groups, part));
}

/// Looks among `deployments` for a second autoscaler of these groups, and in `live` for a node to run ours on.
pub fn check_surroundings<'a>(
    ours: &Object,
    groups: Vec<&Value>,
    deployments: impl Iterator<Item = &'a LiveObject>,
    live: &Live,
    part: &mut Part,
) {
    Subject { ours, groups }.refuse_rivals(deployments, part);
    part.diagnostics.extend(placement::check(live, ours));
}

/// The autoscaler that matters is the one that runs now: it is upgraded after the machines.
fn risky_rollout(cx: &Context, ours: &Object, groups: &[&Object], part: &Part) -> Option<Diagnostic> {
    let mut rollouts = part.steps.iter().filter(|step| step.is_rollout() && step.effect.is_destructive());
    let step = rollouts.find(|step| groups.iter().any(|group| step.key() == Some(&group.key)))?;
    let running = Container::of(cx.find(&ours.key).map_or(&ours.body, |live| &live.body))?;
    let minor = image_minor(running.image).filter(|minor| *minor < SPARES_ROLLOUTS)?;
    (running.value("scale-down-enabled") != Some("false")).then(|| {
        let message = format!("cluster-autoscaler 1.{minor} may remove the wrong node if it scales down during this rollout");
        Diagnostic::warning("autoscaler-rollout", &step.path, message).with_fix(format!(
            "apply `autoscaler.scaleDown.enabled: false` first, and take it back afterwards. From 1.{SPARES_ROLLOUTS} it waits by itself"
        ))
    })
}
