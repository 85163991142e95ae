//! One object against its live counterpart: nothing to do, a create, an update or a delete.

mod compare;
mod conceal;
mod edits;
mod entry;
mod impact;

use serde_json::{Value, json};

use self::conceal::Concealer;
pub use self::edits::Siblings;
pub use self::impact::resizing;
use crate::base::path::Path;
use crate::model::capi::template_references;
use crate::model::comparison::{Comparison, presentable};
use crate::model::desired::Object;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{LiveObject, Presence, Verdict};
use crate::model::marks;
use crate::model::plan::{Action, Apply, Impact, Need, Patch, Purpose, Step, Write};
use crate::plan::facts::{Scope, path_of};

/// The step that makes the live object match, if one is needed and enough is known.
pub fn converge(scope: &Scope, object: &Object, siblings: &Siblings) -> Option<Step> {
    // Without its templates we cannot tell which names it should have, nor what a change would replace.
    if template_references(object.key.kind).iter().any(|(kind, _)| scope.failure(&[*kind]).is_some()) {
        return None;
    }
    let verdict = scope.verdict(&object.key, &object.body);
    let mut step = match scope.live.get(&object.key) {
        Presence::Unknown(_) => return None,
        Presence::Absent => create(object),
        Presence::Present(live) if live.is_terminating() => {
            let mut step = create(object);
            step.block(Need::Recreation(live.key.clone()));
            step
        }
        Presence::Present(live) => update(scope, object, live, verdict, siblings)?,
    };
    step.unconfirmed = verdict.and_then(Verdict::untried).map(str::to_owned);
    entry::complete(scope, &mut step);
    Some(step)
}

pub fn create(object: &Object) -> Step {
    let least = || object.body["metadata"]["annotations"][marks::MIN_SIZE].as_str()?.parse().ok();
    let resizes = || Impact::Resizes { from: 0, to: impact::stated_count(&object.body).or_else(least).unwrap_or(0) };
    let impacts = Vec::from_iter(object.key.kind.has_machines().then(resizes));
    Step::kubernetes(Action::Create, &object.key, &object.path, Write::Apply(apply_of(object)), impacts)
}

/// With no impact: the caller knows what goes with the object.
pub fn delete(scope: &Scope, live: &LiveObject) -> Step {
    let write = Write::Delete {
        uid: live.uid().to_owned(),
        resource_version: live.resource_version().to_owned(),
        // Cluster API makes a resource set the owner of the user's Secrets and ConfigMaps.
        orphan: live.key.kind == Kind::ClusterResourceSet,
    };
    let mut step = Step::kubernetes(Action::Delete, &live.key, &path_of(live), write, Vec::new());
    let before = Concealer::new(scope, live, &Value::Null).conceal(&presentable(&live.body));
    step.comparison = Some(Comparison { before, after: None }.pack());
    step.block(live.is_terminating().then(|| Need::Deletion(live.key.clone())));
    entry::complete(scope, &mut step);
    step
}

/// Sets fields that no apply states. `goal` is what gets approved.
pub fn patch(live: &LiveObject, path: &Path, goal: &str, mut body: Value) -> Step {
    body["metadata"]["resourceVersion"] = json!(live.resource_version());
    patch_step(&live.key, path, goal, body)
}

/// Stands for a patch whose object or content is not known yet. It must never be ready to run.
pub fn future_patch(key: &ObjectKey, path: &Path, goal: &str) -> Step {
    patch_step(key, path, goal, Value::Null)
}

fn patch_step(key: &ObjectKey, path: &Path, goal: &str, body: Value) -> Step {
    let patch = Patch {
        api_version: key.kind.api().api_version(),
        manager: format!("{}-{goal}", marks::FIELD_MANAGER),
        body: body.into(),
        replicas: None,
        goal: goal.to_owned(),
    };
    let mut step = Step::kubernetes(Action::Update, key, path, Write::Patch(patch), Vec::new());
    step.id = step.id.at_stage(goal);
    step
}

/// Of a Machine or a claim, which records no path.
pub fn delete_at(scope: &Scope, live: &LiveObject, path: &Path, purpose: Purpose) -> Step {
    let mut step = delete(scope, live);
    (step.path, step.purpose) = (path.clone(), purpose);
    step
}

fn apply_of(object: &Object) -> Apply {
    Apply {
        body: object.body.clone(),
        hash: object.hash().to_owned(),
        resource_version: None,
        is_repair: false,
        adopt: false,
        release_replicas: false,
        strip_annotations: Vec::new(),
        payload: object.payload.clone(),
    }
}

fn update(
    scope: &Scope,
    object: &Object,
    live: &LiveObject,
    verdict: Option<&Verdict>,
    siblings: &Siblings,
) -> Option<Step> {
    let strip: Vec<_> =
        object.forbidden_annotations.iter().copied().filter(|key| live.annotation(key).is_some()).collect();
    // The recorded hash is among the values, so this also notices a field that has left the manifest.
    if strip.is_empty() && compare::contains(&live.body, &object.body) {
        return None;
    }
    let (adopt, applied_fields) = (!live.belongs_to(&scope.desired.lab), live.field_sets());
    let mut outcome = if let Some(Verdict::Accepted(outcome)) = verdict {
        outcome.clone()
    } else if scope.live.is_offline() {
        Value::clone(&object.body)
    } else {
        compare::predict(&live.body, &object.body, &applied_fields)
    };
    if adopt {
        applied_fields.iter().for_each(|fields| compare::drop_unwanted(&mut outcome, &object.body, fields));
    }
    if let Some(annotations) = outcome["metadata"]["annotations"].as_object_mut() {
        annotations.retain(|key, _| !strip.contains(&key.as_str()));
    }
    let is_autoscaled = object.key.kind == Kind::MachineDeployment && impact::stated_count(&object.body).is_none();
    if let Some(spec) = outcome["spec"].as_object_mut().filter(|_| is_autoscaled) {
        spec.remove("replicas");
        spec.extend(live.body["spec"].get("replicas").map(|count| ("replicas".to_owned(), count.clone())));
    }

    let (before, after) = (presentable(&live.body), presentable(&outcome));
    let differences = compare::differences(&before, &after, Some(&object.body));
    let is_repair = live.annotation(marks::HASH) == Some(object.hash());
    // A template never changes, so nothing depends on the hash of one that only states a default in another way.
    if differences.is_empty() && (is_repair || object.key.kind.is_template()) {
        return None;
    }
    let apply = Apply {
        resource_version: Some(live.resource_version().to_owned()),
        is_repair,
        adopt,
        release_replicas: is_autoscaled
            && applied_fields.iter().any(|fields| fields.pointer("/f:spec/f:replicas").is_some()),
        strip_annotations: strip,
        ..apply_of(object)
    };
    let impacts = impact::of_update(scope, live, &outcome, &differences);
    let mut step = Step::kubernetes(Action::Update, &object.key, &object.path, Write::Apply(apply), impacts);
    let concealer = Concealer::new(scope, live, &object.body);
    let shown = Comparison { before: concealer.conceal(&before), after: Some(concealer.conceal(&after)) };
    step.edits = edits::of(scope, &object.key, &differences, &shown, siblings);
    edits::mark_causes(&mut step);
    step.comparison = Some(shown.pack());
    step.purpose = if adopt { Purpose::Adopt } else { Purpose::Converge };
    Some(step)
}
