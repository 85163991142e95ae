//! Whose autoscaler serves an attached cluster: ours, its owner's, or none.

use super::checks;
use super::placement::{PlacementEdit, Record};
use crate::base::diagnostic::Diagnostic;
use crate::expand::attached::autoscaler_objects;
use crate::manifest::autoscaler_name;
use crate::model::attached::{Attached, AttachedPool, Reference, is_magnums};
use crate::model::autoscaler::Policy;
use crate::model::desired::Object;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::plan::facts::scope::Scope;

const HELM_RELEASE: &str = "meta.helm.sh/release-name";

pub enum Autoscaler<'a> {
    Off,
    On {
        policy: &'a Policy,
        objects: Vec<Object>,
        /// Of the cluster's Kubernetes.
        minor: Option<u32>,
    },
    /// One that labform has not made. With `existing: true` it gets an edit.
    Other {
        deployment: &'a LiveObject,
        edit: Option<PlacementEdit<'a>>,
        minor: Option<u32>,
    },
    /// A finding says why its objects cannot be worked out. What runs stays as it is.
    Undecided,
}

pub fn find<'a>(
    scope: &Scope<'a>,
    wanted: &'a Attached,
    pools: &[AttachedPool],
    findings: &mut Vec<Diagnostic>,
) -> Autoscaler<'a> {
    let (lab, reference) = (&scope.desired.lab, &wanted.cluster);
    let Some(cluster) = scope.find(&reference.key()) else { return Autoscaler::Off };
    let (facts, theirs) = (checks::gather(scope, cluster, pools), scope.autoscalers.existing(scope.live, &cluster.key));
    let other =
        |edit| theirs.map_or(Autoscaler::Off, |deployment| Autoscaler::Other { deployment, edit, minor: facts.minor });
    if let Some(policy) = &wanted.existing {
        let refusal =
            theirs.map_or_else(|| Some(missing(cluster, policy)), |theirs| placed_by_other_lab(lab, theirs, policy));
        let edit =
            theirs.filter(|_| refusal.is_none()).map(|it| PlacementEdit::new(lab, &reference.name, it, Some(policy)));
        findings.extend(refusal);
        return other(edit);
    }
    let Some(policy) = &wanted.autoscaler else {
        return if wanted.pools.is_empty() { Autoscaler::Off } else { other(None) };
    };
    if let Some(finding) = owner_runs_one(scope, cluster, theirs, policy)
        && findings.push_mut(finding).is_error()
    {
        return other(None);
    }
    let objects = match facts.minor {
        None if policy.image.is_none() && !scope.live.is_offline() => {
            let message = format!("no object of {} states its Kubernetes version", reference.name);
            let fix = "name the autoscaler for that version in `autoscaler.image`";
            Err(Diagnostic::error("autoscaler-version", &policy.path, message).with_fix(fix))
        }
        _ => autoscaler_objects(lab, wanted, &facts),
    };
    objects.map(|objects| Autoscaler::On { policy, objects, minor: facts.minor }).unwrap_or_else(|error| {
        findings.push(error);
        Autoscaler::Undecided
    })
}

/// The edits that take this lab's placement off the Deployments that are no longer to have it.
pub fn restorations<'a>(scope: &Scope<'a>, cluster: &Reference, autoscaler: &Autoscaler) -> Vec<PlacementEdit<'a>> {
    let lab = &scope.desired.lab;
    let kept =
        if let Autoscaler::Other { edit: Some(edit), .. } = autoscaler { Some(&edit.deployment.key) } else { None };
    let is_ours = |live: &&LiveObject| Record::of(live).is_some_and(|it| it.lab == *lab && it.cluster == cluster.name);
    // One that is being adopted gets our whole Deployment.
    let is_adopted = |live: &LiveObject| matches!(autoscaler, Autoscaler::On { objects, .. } if objects.iter().any(|it| it.key == live.key && scope.desired.is_adopted(&it.path)));
    let placed = scope.autoscalers.placed.iter().copied().filter(is_ours);
    let placed = placed.filter(|live| Some(&live.key) != kept && !is_adopted(live) && !live.belongs_to(lab));
    placed.map(|live| PlacementEdit::new(lab, &cluster.name, live, None)).collect()
}

/// The owner's Helm release has our objects' names, and fails if they are taken. So ours is never started there, nor
/// is theirs adopted. One that runs already gets only a warning: the cluster would be left with none.
fn owner_runs_one(
    scope: &Scope,
    cluster: &LiveObject,
    theirs: Option<&LiveObject>,
    policy: &Policy,
) -> Option<Diagnostic> {
    const CODE: &str = "owner-autoscaler";
    let (name, release) = (&cluster.key.name, cluster.annotation(HELM_RELEASE));
    let ours = scope.find(&cluster.key.sibling(Kind::Deployment, &autoscaler_name(name)));
    if is_magnums(cluster) && ours.is_some_and(|live| live.belongs_to(&scope.desired.lab)) {
        let message =
            format!("labform's autoscaler has the name of Magnum's own, so Magnum's next upgrade of {name} may fail");
        let fix = "before that upgrade, set `autoscaler.existing: true`, which deletes labform's. The upgrade installs Magnum's";
        return Some(Diagnostic::warning(CODE, &policy.path, message).with_fix(fix));
    }
    let owner = match release {
        _ if is_magnums(cluster) => "Magnum".to_owned(),
        Some(release) if theirs?.annotation(HELM_RELEASE) == Some(release) => format!("the Helm release {release}"),
        _ => return None,
    };
    let message = format!("{owner} builds {name} and installs its own autoscaler, so labform starts none");
    let fix = "set `autoscaler.existing: true`, and leave the bounds to the owner by taking out `pools`";
    Some(Diagnostic::error(CODE, &policy.path, message).with_fix(fix))
}

fn missing(cluster: &LiveObject, policy: &Policy) -> Diagnostic {
    let (name, namespace) = (&cluster.key.name, &cluster.key.namespace);
    let fix = match is_magnums(cluster) {
        true => {
            "Magnum installs it at the end of a creation or an upgrade, if the cluster has the label \
                 `auto_scaling_enabled=true`. If that hangs, look for Helm's error in the log of magnum-conductor"
        }
        false => {
            "install it with the tool that builds the cluster; or take out `existing` and give `pools`, for labform's own"
        }
    };
    let message = format!("the namespace {namespace} has no autoscaler of {name}'s owner, so nothing scales it");
    Diagnostic::warning("autoscaler-missing", &policy.path.join("existing"), message).with_fix(fix)
}

fn placed_by_other_lab(lab: &str, deployment: &LiveObject, policy: &Policy) -> Option<Diagnostic> {
    let other = Record::of(deployment).filter(|record| record.lab != lab)?.lab;
    let message = format!("the lab {other} sets where {} may run", deployment.key.name);
    Some(
        Diagnostic::error("attached-unfit", &policy.path, message)
            .with_fix("take `existing` out of one of the two labs"),
    )
}
