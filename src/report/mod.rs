//! Plans, findings and outcomes, for people and for programs. Text holds colour, which the printer drops if need be.

pub mod diagnostics;
mod diff;
pub mod doctor;
pub mod json;
pub mod markdown;
mod outline;
pub mod page;
pub mod status;
pub mod style;
pub mod text;

use crate::base::text::{count, printable};
use crate::model::plan::{Action, Change, Effect, Plan, Step};

/// How much of a plan to show besides what it means for the lab.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    #[default]
    Lab,
    Objects,
    Diffs,
}

/// A step that has run, on one line.
pub fn step_line(step: &Step) -> String {
    const MOST_CHANGES: usize = 3;
    if step.key().is_none() {
        return printable(&step.summary);
    }
    let mut notes: Vec<String> = step.changes.iter().take(MOST_CHANGES).map(change_phrase).collect();
    if step.changes.len() > MOST_CHANGES {
        notes.push(format!("and {} more", step.changes.len() - MOST_CHANGES));
    }
    if step.is_move() {
        notes.push(step.summary.clone());
    }
    if let Some(replicas) = step.replicas_written() {
        notes.push(format!("now {}", count(replicas, "machine")));
    }
    if let Effect::Replaces(Some(machines)) = &step.effect {
        notes.extend((!machines.is_empty()).then(|| format!("replaces {}", count(machines.len(), "machine"))));
    }
    printable(&if notes.is_empty() { step.to_string() } else { format!("{step}: {}", notes.join("; ")) })
}

fn change_phrase(change: &Change) -> String {
    let field = &change.field;
    match (change.from.as_deref(), change.to.as_deref()) {
        (None, None) => format!("{field} changed"),
        (None, Some("")) => format!("{field} added"),
        (None, Some(to)) => format!("{field} set to {to}"),
        (Some(""), None) => format!("{field} removed"),
        (Some(from), None) => format!("{field} removed, was {from}"),
        (Some(from), Some(to)) => format!("{field} {from} -> {to}"),
    }
}

/// "4 to create, 2 to update; replaces 3 machines; 1 held".
fn totals(plan: &Plan) -> String {
    let number = |is_counted: &dyn Fn(&Step) -> bool| plan.steps.iter().filter(|step| is_counted(step)).count();
    let actions = [Action::Copy, Action::Build, Action::Create, Action::Update, Action::Scale, Action::Delete];
    let actions = actions.map(|action| (number(&|step| step.action == action), format!("to {action}")));
    let gates = [(number(&|step| step.gate.held().is_some()), "held".to_owned())];
    let listed = |parts: &[(usize, String)]| {
        parts
            .iter()
            .filter(|part| part.0 > 0)
            .map(|(number, what)| format!("{number} {what}"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let mut sentences = vec![listed(&actions), listed(&gates)];
    for verb in ["replaces", "deletes"] {
        let lists =
            plan.steps.iter().filter(|step| step.gate.held().is_none()).filter_map(|step| match (&step.effect, verb) {
                (Effect::Replaces(machines), "replaces") | (Effect::Deletes(machines), "deletes") => Some(machines),
                _ => None,
            });
        match lists.map(|machines| machines.as_ref().map(Vec::len)).sum::<Option<usize>>() {
            Some(0) => {}
            Some(machines) => sentences.push(format!("{verb} {}", count(machines, "machine"))),
            None => sentences.push(format!("{verb} machines")),
        }
    }
    sentences.retain(|sentence| !sentence.is_empty());
    sentences.join("; ")
}

/// "3 steps were not tried on the API server: the credentials are read-only."
fn unconfirmed(plan: &Plan) -> Option<String> {
    let reasons: Vec<&str> = plan.steps.iter().filter_map(|step| step.unconfirmed.as_deref()).collect();
    Some(format!("The API server could not dry-run {}: {}.", count(reasons.len(), "step"), reasons.first()?))
}

/// What to say in place of steps when there are none.
fn nothing_to_do(plan: &Plan) -> &'static str {
    if plan.has_errors() { "No step could be planned." } else { "No changes." }
}
