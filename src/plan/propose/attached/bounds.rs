//! The writes to objects that others own: a pool's annotations, and a count that lies outside its bounds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::base::digest;
use crate::expand::attached::field_name;
use crate::model::attached::{AttachedPool, Form};
use crate::model::comparison::Comparison;
use crate::model::kind::ObjectKey;
use crate::model::live::{LiveObject, Verdict};
use crate::model::marks;
use crate::model::plan::{Action, Edit, Impact, Patch, Purpose, Step, StepId, Write};
use crate::plan::facts::{AttachedCluster, PoolEdit, Scope};
use crate::plan::propose::object::resizing;

/// The pools of one object change in one write, since each write names the version that it is for. A pool that is
/// held gets a step of its own, so that it holds no other.
pub fn steps(cluster: &AttachedCluster) -> Vec<Step> {
    let (scope, mut steps) = (&cluster.scope, Vec::new());
    let mut by_holder: BTreeMap<&ObjectKey, Vec<&PoolEdit>> = BTreeMap::new();
    for edit in cluster.edits.iter().filter(|edit| edit.annotations != edit.pool.annotations()) {
        if edit.blockers.is_empty() {
            by_holder.entry(&edit.pool.holder.key).or_default().push(edit);
        } else {
            let step = steps.push_mut(step(scope, edit, &[]));
            step.id = step.id.at_stage(edit.pool.name);
            step.block(&edit.blockers);
        }
    }
    for (key, mut edits) in by_holder {
        edits.sort_by_key(|edit| edit.pool.name);
        let Some((first, others)) = edits.split_first() else { continue };
        let step = steps.push_mut(step(scope, first, others));
        let verdict = step.patch().and_then(|patch| scope.verdict(key, &patch.body));
        step.unconfirmed = verdict.and_then(Verdict::untried).map(str::to_owned);
    }
    steps
}

fn step(scope: &Scope, first: &PoolEdit, others: &[&PoolEdit]) -> Step {
    let (holder, form) = (first.pool.holder, first.pool.form);
    let all = || [first].into_iter().chain(others.iter().copied());
    let mut after = holder.body.clone();
    all().for_each(|change| set_annotations(&mut after, change));
    // A merge patch replaces a list whole. The version makes sure that all else in it is still as we read it.
    let edit = match form.list() {
        Some(list) => {
            let parents = list.rsplit('/').filter(|key| !key.is_empty());
            parents.fold(json!(after.pointer(list)), |inner, key| json!({key: inner}))
        }
        None => {
            let changed: Map<_, _> = changed(first).map(|(key, _, to)| (key, json!(to))).collect();
            json!({"metadata": {"annotations": changed}})
        }
    };
    let goal = json!([holder.uid(), all().map(|change| change.annotations.get(marks::BOUNDS)).collect::<Vec<_>>()]);
    let path = first.path.truncated(if others.is_empty() { 4 } else { 2 });
    let write = Write::Patch(Patch { goal: digest::of_json(&goal), ..patch(scope, holder, edit) });
    let impacts = Vec::from_iter(all().any(lowers_min).then_some(Impact::LowersMin));
    let mut step = Step::kubernetes(Action::Update, &holder.key, &path, write, impacts);
    for edit in all() {
        let pool = (!others.is_empty()).then(|| edit.pool.name.to_owned());
        let shown = changed(edit).filter(|(key, ..)| key != marks::BOUNDS);
        let annotation = |(key, from, to): (String, _, _)| Edit::Annotation {
            pool: pool.clone(),
            setting: field_name(&key),
            from,
            to,
        };
        step.edits.extend(shown.map(annotation));
    }
    if step.edits.is_empty() {
        step.purpose = Purpose::ClaimBounds;
    }
    let (before, after): (Vec<Value>, Vec<Value>) = all().map(excerpts).unzip();
    step.comparison = Some(Comparison::<Value> { before: before.into(), after: Some(after.into()) }.pack());
    step
}

fn lowers_min(edit: &PoolEdit) -> bool {
    let number = |text: Option<String>| text?.parse::<u32>().ok();
    changed(edit).any(|(key, from, to)| {
        [marks::MIN_SIZE, marks::RANCHER_MIN_SIZE].contains(&&*key) && number(to) < number(from).or(edit.pool.count())
    })
}

/// What a diff may show of a pool, before and after: the annotations that labform writes. The rest of another's object
/// can hold credentials.
fn excerpts(edit: &PoolEdit) -> (Value, Value) {
    let stated = edit.wanted.into_iter().flat_map(|pool| pool.annotations.keys().cloned());
    let keys: BTreeSet<String> = changed(edit).map(|(key, ..)| key).chain(stated).collect();
    let excerpt = |mut annotations: BTreeMap<String, String>| {
        annotations.retain(|key, _| keys.contains(key));
        json!({"name": edit.pool.name, "annotations": annotations})
    };
    (excerpt(edit.pool.annotations()), excerpt(edit.annotations.clone()))
}

/// Each annotation that differs, before and after.
fn changed(change: &PoolEdit) -> impl Iterator<Item = (String, Option<String>, Option<String>)> {
    let (before, after) = (change.pool.annotations(), &change.annotations);
    let keys: BTreeSet<String> = before.keys().chain(after.keys()).cloned().collect();
    keys.into_iter().filter_map(move |key| {
        let (from, to) = (before.get(&key).cloned(), after.get(&key).cloned());
        (from != to).then_some((key, from, to))
    })
}

fn set_annotations(holder: &mut Value, change: &PoolEdit) {
    let AttachedPool { form, name, .. } = change.pool;
    let pool = match form.list() {
        Some(list) => holder
            .pointer_mut(list)
            .and_then(Value::as_array_mut)
            .and_then(|pools| pools.iter_mut().find(|pool| pool["name"] == name)),
        None => Some(holder),
    };
    let Some(pool) = pool else { return };
    let mut parents = form.annotations().rsplit('/').filter(|key| !key.is_empty());
    let mut edit =
        |value: Value| json_patch::merge(pool, &parents.clone().fold(value, |inner, key| json!({key: inner})));
    edit(Value::Null);
    if !change.annotations.is_empty() {
        edit(json!(change.annotations));
    }
    // The schema of a topology refuses an empty `metadata`.
    if let (Some(outermost), Some(fields)) = (parents.next_back(), pool.as_object_mut()) {
        fields.retain(|key, value| key != outermost || *value != json!({}));
    }
}

pub(super) fn patch(scope: &Scope, object: &LiveObject, mut body: Value) -> Patch {
    body["metadata"]["resourceVersion"] = object.resource_version().into();
    Patch {
        api_version: object.text("/apiVersion").unwrap_or_default().to_owned(),
        manager: format!("{}/{}", marks::FIELD_MANAGER, scope.desired.lab),
        body: Arc::new(body),
        replicas: None,
        goal: String::new(),
    }
}

/// Clamps the count, unless Rancher or the topology sets it. The autoscaler never brings one back inside its bounds.
pub fn clamp(scope: &Scope, edit: &PoolEdit) -> Option<Step> {
    let (pool, wanted) = (&edit.pool, edit.wanted?);
    let is_set_by_owner =
        pool.form == Form::Rancher || (pool.form == Form::Topology && !pool.entry["replicas"].is_null());
    let group = pool.deployment.filter(|group| !is_set_by_owner && !group.is_terminating())?;
    let from = pool.count()?;
    let to = Some(from.clamp(wanted.min, wanted.max)).filter(|to| *to != from)?;
    let scale =
        Patch { replicas: Some(to), goal: to.to_string(), ..patch(scope, group, json!({"spec": {"replicas": to}})) };
    let impacts = resizing(scope, &group.key, from, to);
    let mut step = Step::kubernetes(Action::Scale, &group.key, &wanted.path, Write::Patch(scale), impacts);
    (step.purpose, step.after) = (Purpose::Clamp, vec![StepId::of_object(Action::Update, &pool.holder.key)]);
    step.block(&edit.blockers);
    Some(step)
}
