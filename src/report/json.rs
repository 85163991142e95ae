//! Reports for programs. Keys are added over time, and never removed or changed.

use serde_json::{Value, json};

use super::{Detail, diff};
use crate::base::diagnostic::Diagnostic;
use crate::model::outcome::Applied;
use crate::model::plan::{Effect, Machine, Plan, Step};
use crate::model::revision::Revision;

const VERSION: u32 = 1;

/// What `validate` prints, and `plan` and `apply` when they get no further. `lab` is unknown for an invalid file.
pub fn findings(lab: Option<&str>, diagnostics: &[Diagnostic]) -> Value {
    json!({"version": VERSION, "lab": lab, "steps": [], "diagnostics": diagnostics.iter().map(diagnostic).collect::<Value>()})
}

pub fn plan(plan: &Plan, revision: &Revision, detail: Detail) -> Value {
    let mut report = findings(Some(&plan.lab), &plan.diagnostics);
    report["revision"] = json!(revision);
    report["steps"] = plan.steps.iter().map(|each| step(each, detail)).collect();
    report["capacity"] = json!(plan.capacity);
    report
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
    let none = Some(Vec::new());
    let (replaced, deleted) = match &step.effect {
        Effect::Replaces(machines) => (machines, &none),
        Effect::Deletes(machines) => (&none, machines),
        Effect::None | Effect::Resizes { .. } => (&none, &none),
    };
    let names = |machines: &Option<Vec<Machine>>| {
        json!(machines.as_ref().map(|all| all.iter().map(|machine| &machine.name).collect::<Vec<_>>()))
    };
    let mut entry = json!({
        "id": step.id,
        "action": step.action,
        "kind": step.kind,
        "name": step.name,
        "path": step.path,
        "summary": Some(&step.summary).filter(|summary| !summary.is_empty()),
        "after": step.after,
        "held": step.gate.held(),
        "waiting": step.gate.waiting(),
        "unconfirmed": step.unconfirmed,
        "changes": step.changes,
        "rollout": step.is_rollout(),
        "replaces": names(replaced),
        "deletes": names(deleted),
        "machines": replaced.iter().chain(deleted).flatten().collect::<Vec<_>>(),
        "replicas": if let Effect::Resizes { from, to } = step.effect { json!({"from": from, "to": to}) } else { Value::Null },
    });
    if detail == Detail::Diffs {
        entry["diff"] = json!(diff::unified(step));
    }
    entry
}
