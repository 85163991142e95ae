//! All that the world's drivers know of the planner's types.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::world::{Request, View, World};
use crate::model::approval::Approval;
use crate::model::desired::Desired;
use crate::model::entry::Record;
use crate::model::kind::{Kind, ObjectKey};
pub use crate::model::ledger::Ledger;
use crate::model::ledger::Outcome;
use crate::model::live::DryRuns;
use crate::model::plan::{Apply, StepId, Work, Write};
pub use crate::model::plan::{Plan, Step};
use crate::model::proxmox::ProxmoxWork;
use crate::model::revision::Revision;
use crate::plan::Inputs;
use crate::report::{self, Detail};

pub fn plan(desired: &Desired, view: &View, is_file_changing: bool) -> Plan {
    let View { live, attachments, now } = view;
    Plan::clone(&crate::plan::plan(&Inputs {
        desired,
        live,
        attachments,
        dry_runs: &DryRuns::new(),
        is_file_changing,
        now: *now,
    }))
}

pub fn json(plan: &Plan) -> Value {
    json!(report::json::plan(plan, &Revision { id: String::new(), subject: None }, Detail::Lab))
}

/// A line for each step and each error.
pub fn describe(plan: &Plan) -> String {
    let json = json(plan);
    let line = |step: &Value| {
        let keys = ["held", "waiting", "replicas", "loses", "replaces", "deletes", "candidates"];
        let stated = keys.into_iter().filter(|key| ![json!(null), json!([]), json!(0)].contains(&step[key]));
        format!("\n    | {}", step["id"]) + &stated.map(|key| format!(" {key}={}", step[key])).collect::<String>()
    };
    let errors = plan.diagnostics.iter().filter(|it| it.is_error()).map(|it| format!("\n    ! {}", it.message));
    let lines: String = json["steps"].as_array().unwrap().iter().map(line).chain(errors).collect();
    format!("a plan that loses {}{lines}", json["loses"])
}

/// The approval as a saved plan stores it.
pub struct SavedPlan(String);

impl SavedPlan {
    pub fn of(plan: &Plan) -> Self {
        Self(json!(Approval::of(plan)).to_string())
    }

    pub fn is_stale(&self, plan: &Plan) -> bool {
        !serde_json::from_str::<Approval>(&self.0).unwrap().deviations(plan).is_empty()
    }
}

/// The ids of the steps that `apply` reports as done. `last` was planned from `view`.
pub fn done(ledger: &Ledger, last: &Plan, view: &View) -> Vec<String> {
    let outcomes = ledger.outcomes(last, &view.live, &view.attachments).into_iter();
    outcomes.filter(|(_, outcome)| *outcome == Outcome::Done).map(|(step, _)| step.id.to_string()).collect()
}

/// What the last plan has, with the first step of that kind.
#[derive(Debug, PartialEq)]
pub enum Left {
    Nothing,
    /// Errors, and only held steps.
    Errors,
    Held(String),
    /// With its id first.
    Unfinished(String, String),
}

pub fn left(plan: &Plan) -> Left {
    let line = |step: &Step| format!("{} is {:?}", step.id, step.gate());
    match (plan.steps.iter().find(|step| !step.is_held()), plan.steps.first()) {
        (Some(step), _) => Left::Unfinished(step.id.to_string(), line(step)),
        _ if plan.has_errors() => Left::Errors,
        (None, Some(step)) => Left::Held(line(step)),
        (None, None) => Left::Nothing,
    }
}

/// `done` has the steps that have succeeded in this pass.
pub fn can_start(step: &Step, done: &HashSet<&StepId>) -> bool {
    step.after.is_empty() || (step.shares_pass && step.after.iter().all(|id| done.contains(id)))
}

pub enum Target<'a> {
    /// With the version that the first request names: none for an object that is absent.
    Kubernetes(&'a ObjectKey, Option<String>, Vec<Request>),
    Proxmox(&'a ProxmoxWork),
}

/// The requests that `kubernetes::write` makes for a step.
pub fn target(step: &Step) -> Target<'_> {
    let (key, write) = match &step.work {
        Work::Kubernetes(key, write) => (key, write),
        Work::Proxmox(work) => return Target::Proxmox(work),
    };
    let annotate = |annotations: Value| Request::Merge(json!({"metadata": {"annotations": annotations}}));
    let scale = |replicas: u32| Request::Merge(json!({"spec": {"replicas": replicas}}));
    let (version, requests) = match write {
        Write::Apply(apply) => {
            let release = (apply.adopt || apply.release_replicas).then_some(Request::ReleaseReplicas);
            let removals: Map<_, _> =
                apply.strip_annotations.iter().map(|name| (name.to_string(), Value::Null)).collect();
            let strip = (!removals.is_empty()).then(|| annotate(removals.into()));
            let all = [release, Some(Request::Apply(apply.body.clone())), strip];
            (apply.resource_version.clone(), all.into_iter().flatten().collect())
        }
        Write::Resize(resize) => {
            let bounds = (!resize.annotations.is_empty()).then(|| annotate(json!(resize.annotations)));
            (Some(resize.resource_version.clone()), bounds.into_iter().chain(resize.replicas.map(scale)).collect())
        }
        Write::Patch(patch) => {
            let version = patch.body["metadata"]["resourceVersion"].as_str().map(str::to_owned);
            (version, vec![Request::Merge(Value::clone(&patch.body))])
        }
        Write::Scale { replicas, resource_version } => (Some(resource_version.clone()), vec![scale(*replicas)]),
        Write::Delete { resource_version, .. } => (Some(resource_version.clone()), vec![Request::Delete]),
    };
    Target::Kubernetes(key, version, requests)
}

/// The set that the step of a Secret patches next, and that patch.
pub fn record(step: &Step, world: &World) -> Option<(ObjectKey, Value)> {
    let key = step.key().filter(|key| key.kind == Kind::Secret)?;
    let record =
        |apply: &Apply| Some(Record::new(&apply.body, apply.payload.as_ref()?, b"", world.objects.get(key)?.uid()));
    Record::patch(key, step.apply().and_then(record).as_ref())
}
