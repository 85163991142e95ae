//! Reports for programs. Keys are added over time, and never removed or changed.

use std::collections::{BTreeMap, HashSet};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Detail, diff, steps};
use crate::base::diagnostic::Diagnostic;
use crate::model::outcome::Applied;
use crate::model::plan::{Action, Cause, Loss, Machine, Plan, Purpose, Step};
use crate::model::revision::Revision;

const VERSION: u32 = 1;

/// What `validate` prints, and `plan` and `apply` when they get no further. `lab` is unknown for an invalid file.
pub fn findings(lab: Option<&str>, diagnostics: &[Diagnostic]) -> Value {
    json!({"version": VERSION, "lab": lab, "steps": [], "diagnostics": diagnostics.iter().map(diagnostic).collect::<Value>()})
}

pub fn plan<'a>(plan: &'a Plan, revision: &Revision, detail: Detail) -> impl Serialize + use<'a> {
    let mut report = findings(Some(&plan.lab), &plan.diagnostics);
    report["revision"] = json!(revision);
    report["loses"] =
        json!(plan.losses().into_iter().map(|(_, machines)| machines.map(u64::from)).sum::<Option<u64>>());
    report["capacity"] = json!(plan.capacity);
    let whole = report.as_object_mut().map(std::mem::take).unwrap_or_default().into_iter();
    let mut parts: BTreeMap<_, _> = whole.map(|(key, value)| (key, Part::Whole(value))).collect();
    parts.insert("steps".to_owned(), Part::Steps(&plan.steps, detail));
    parts
}

enum Part<'a> {
    Whole(Value),
    /// Written one at a time, since the steps of a large lab would take gigabytes as one `Value`.
    Steps(&'a [Step], Detail),
}

impl Serialize for Part<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Part::Whole(value) => value.serialize(serializer),
            Part::Steps(steps, detail) => serializer.collect_seq(steps.iter().map(|each| step(each, *detail))),
        }
    }
}

/// Like a plan, with an outcome on each step.
pub fn applied(lab: &str, revision: &Revision, applied: &Applied) -> Value {
    let mut report = findings(Some(lab), &applied.diagnostics);
    report["revision"] = json!(revision);
    report["unhealthy"] = json!(applied.unhealthy);
    let steps = applied.steps.iter().map(|(each, outcome)| {
        let mut entry = step(each, Detail::Lab);
        (entry["outcome"], entry["reason"]) = (json!(outcome.word()), json!(outcome.reason()));
        entry
    });
    report["steps"] = steps.collect();
    report
}

pub fn diagnostic(diagnostic: &Diagnostic) -> Value {
    let at = diagnostic.location.as_ref();
    json!({
        "severity": diagnostic.severity,
        "code": diagnostic.code,
        "message": diagnostic.message,
        "fix": diagnostic.fix,
        "path": diagnostic.path,
        "file": at.map(|at| &at.file),
        "line": at.map(|at| at.line),
        "column": at.map(|at| at.column),
    })
}

fn step(step: &Step, detail: Detail) -> Value {
    let replaced = step.losses().find(|loss| loss.cause == Cause::Replace);
    let removed = step.losses().find(|loss| loss.cause != Cause::Replace);
    // Where Cluster API chooses, it is not known which machines go.
    let certain =
        |loss: Option<&Loss>| loss.map_or(json!([]), |loss| if loss.is_choice() { Value::Null } else { names(loss) });
    let mut machines: Vec<&Machine> = step.losses().flat_map(|loss| loss.among.iter().flatten()).collect();
    let mut listed = HashSet::new();
    machines.retain(|machine| listed.insert(&machine.name));
    let is_shown =
        |(from, to): &(u32, u32)| step.action == Action::Create || (step.action != Action::Delete && from != to);
    let mut entry = json!({
        "id": step.id,
        "action": step.action,
        "kind": step.kind,
        "name": step.name,
        "path": step.path,
        "summary": steps::summary(step),
        "after": step.after,
        "held": step.gate().held().map(ToString::to_string),
        "waiting": step.gate().waiting().map(ToString::to_string),
        "unconfirmed": step.unconfirmed,
        "changes": steps::masked_changes(&step.edits),
        "rollout": step.is_rollout(),
        "replaces": certain(replaced),
        "deletes": certain(removed),
        "candidates": removed.filter(|loss| loss.is_choice() || loss.among.is_none()).map_or(json!([]), names),
        "loses": step.losses().try_fold(0, |most, loss| Some(loss.at_most?.max(most))),
        "machines": machines,
        "behind": step.left_behind().unwrap_or(Some(&[])).map(|all| Vec::from_iter(all.iter().map(|machine| &machine.name))),
        "replicas": step.counts().filter(is_shown).map(|(from, to)| json!({"from": from, "to": to})),
    });
    if let Purpose::Entry(change) = &step.purpose {
        entry["objects"] = json!(change);
    }
    if detail == Detail::Diffs {
        entry["diff"] = json!(diff::unified(step));
    }
    entry
}

fn names(loss: &Loss) -> Value {
    json!(loss.among.as_ref().map(|all| all.iter().map(|machine| &machine.name).collect::<Vec<_>>()))
}
