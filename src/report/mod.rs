//! Plans, findings and outcomes, for people and for programs. Text holds colour, which the printer drops if need be.

pub mod diagnostics;
mod diff;
pub mod doctor;
mod field_names;
pub mod json;
pub mod markdown;
pub mod metrics;
mod outline;
pub mod page;
mod reasons;
pub mod restore;
pub mod status;
mod steps;
pub mod style;
mod table;
#[cfg(test)]
mod tests;
pub mod text;

pub use self::steps::step_line;
use crate::base::text::count;
use crate::model::plan::{Action, Plan, Step};

/// How much of a plan to show besides what it means for the lab.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    #[default]
    Lab,
    Objects,
    Diffs,
}

/// "4 to create, 2 to update; replaces 3 machines; 1 held".
fn totals(plan: &Plan) -> String {
    let number = |is_counted: &dyn Fn(&Step) -> bool| plan.steps.iter().filter(|step| is_counted(step)).count();
    let actions = [Action::Copy, Action::Build, Action::Create, Action::Update, Action::Scale, Action::Delete];
    let actions = actions.map(|action| (number(&|step| step.action == action), format!("to {action}")));
    let gates = [(number(&Step::is_held), "held".to_owned())];
    let listed = |parts: &[(usize, String)]| {
        parts
            .iter()
            .filter(|part| part.0 > 0)
            .map(|(number, what)| format!("{number} {what}"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let mut sentences = vec![listed(&actions), listed(&gates)];
    for (cause, machines) in plan.losses().into_iter().filter(|(_, machines)| *machines != Some(0)) {
        let machines = machines.map_or("machines".to_owned(), |machines| count(machines, "machine"));
        sentences.push(format!("{} {machines}", steps::verb(cause)));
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
