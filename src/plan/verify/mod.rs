//! Phase 5: checks the finished plan against the promises, on every pass.
//!
//! It works out what each step does from the write and the raw objects, and takes a step's impacts only as claims to
//! check. It shares no code with the other phases, so that one mistake cannot be in both.

mod abandon;
mod access;
mod addons;
mod counts;
mod entries;
mod lab;
mod losses;
mod order;
mod removal;
mod seeds;
mod spread;

use std::collections::HashSet;
use std::ops::Deref;

use self::lab::Lab;
use super::inputs::Inputs;
use crate::base::diagnostic::Diagnostic;
use crate::model::owner::Owner;
use crate::model::plan::{Blocker, Invariant, Plan, Step, Violation};

/// A plan in which every step that breaks an invariant is held. The executor takes no other.
#[derive(Clone, Debug)]
pub struct VerifiedPlan(Plan);

impl VerifiedPlan {
    pub fn diagnostics_mut(&mut self) -> &mut Vec<Diagnostic> {
        &mut self.0.diagnostics
    }

    pub fn into_plan(self) -> Plan {
        self.0
    }
}

impl Deref for VerifiedPlan {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.0
    }
}

/// Whether a step that is not held breaks the invariant.
type Check = fn(&Lab, &Step) -> bool;

const CHECKS: [(Invariant, Check, &str); 16] = [
    (Invariant::LossesAreNamed, losses::are_unnamed, "a plan names every machine that it loses"),
    (Invariant::RemovalIsMeant, removal::is_unmeant, "nothing goes without `removed` or a successor"),
    (Invariant::OmissionHoldsLosses, removal::harms_during_omission, "an omission holds its cluster's losses"),
    (Invariant::CountsAreInBounds, counts::is_out_of_bounds, "counts stay inside their bounds"),
    (Invariant::DrainKeepsCapacity, counts::breaks_handover, "a handover keeps the pool's size"),
    (Invariant::UnknownIsNotAbsent, access::rests_on_unknown, "nothing is made or deleted on an unknown fact"),
    (Invariant::OnlyOurs, access::is_not_ours, "only what is ours and not paused is written"),
    (Invariant::TemplateIsUnused, access::deletes_used_template, "no template in use is deleted"),
    (Invariant::VersionsAreInOrder, order::breaks_versions, "versions change in order"),
    (Invariant::StepsAreInOrder, order::is_misplaced, "a step runs only after those that it needs"),
    (Invariant::OnlyTheLostAreAbandoned, abandon::is_unjustified, "only a dead host's machines are given up"),
    (Invariant::VmIsTheMachines, abandon::endangers_other_vm, "a machine's deletion destroys no other VM"),
    (Invariant::ControlPlaneIsSpread, spread::is_unsound, "a control plane keeps its spread"),
    (Invariant::ManagementIsKept, seeds::is_unsound, "no step disturbs the management VM or shares an address"),
    (Invariant::EntriesAreRecorded, entries::is_unsound, "a file's Secret has its content and its set"),
    (Invariant::InstallsAreSound, addons::is_unsound, "nothing is installed twice, or taken from an attached cluster"),
];

pub fn verify(inputs: &Inputs, plan: Plan) -> VerifiedPlan {
    let violations = violations(inputs, &plan);
    #[cfg(test)]
    assert!(violations.is_empty(), "the planner has broken an invariant: {violations:#?}");
    hold(plan, &violations)
}

pub fn violations(inputs: &Inputs, plan: &Plan) -> Vec<Violation> {
    if plan.steps.iter().all(Step::is_held) {
        return Vec::new();
    }
    let lab = &Lab::new(inputs, plan);
    let broken = |step| {
        let failed = CHECKS.iter().filter(move |(_, breaks, _)| breaks(lab, step));
        failed.map(move |(invariant, ..)| Violation { invariant: *invariant, step: step.id.clone() })
    };
    plan.steps.iter().filter(|step| !step.is_held()).flat_map(broken).collect()
}

/// Holds each step that breaks an invariant, every step in its cluster that could lose something, and what comes
/// after those. Drift is still repaired.
pub fn hold(mut plan: Plan, violations: &[Violation]) -> VerifiedPlan {
    // One of each kind says enough, and a large lab could have thousands.
    let mut reported = HashSet::new();
    for violation in violations {
        let Some(step) = plan.steps.iter_mut().find(|step| step.id == violation.step) else { continue };
        step.block(Blocker::Unsafe(violation.clone()));
        let cluster = Owner::of(&step.path).cluster_path();
        if !reported.insert((violation.invariant, cluster.clone())) {
            continue;
        }
        plan.diagnostics.push(error(step, violation.invariant));
        let is_inside = |step: &Step| cluster.as_ref().is_some_and(|cluster| cluster.covers(&step.path));
        for step in plan.steps.iter_mut().filter(|step| is_inside(step) && !step.is_harmless_repair()) {
            if step.is_rollout() || step.needs_whole_file() {
                step.block(Blocker::Unsafe(violation.clone()));
            }
        }
    }
    if let Some(first) = violations.first() {
        hold_dependants(&mut plan.steps, first);
    }
    VerifiedPlan(plan)
}

/// The order itself may be what is wrong, so this repeats until nothing changes.
fn hold_dependants(steps: &mut [Step], violation: &Violation) {
    let mut held: HashSet<_> = steps.iter().filter(|step| step.is_held()).map(|step| step.id.clone()).collect();
    loop {
        let known = held.len();
        for step in steps.iter_mut().filter(|step| !step.is_held()) {
            if step.after.iter().any(|id| held.contains(id)) {
                step.block(Blocker::Unsafe(violation.clone()));
                held.insert(step.id.clone());
            }
        }
        if held.len() == known {
            return;
        }
    }
}

fn error(step: &Step, invariant: Invariant) -> Diagnostic {
    let rule = CHECKS.iter().find(|(each, ..)| *each == invariant).map_or("", |(.., rule)| rule);
    let message = format!("labform has planned `{step}`, which breaks its own rule that {rule}");
    let fix = "this is a bug in labform: report it with the output of `labform plan -o json`. \
               Until then, undo the last change, or make it in smaller steps";
    Diagnostic::error("internal", &step.path, message).with_fix(fix)
}
