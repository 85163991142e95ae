//! What a rule may do with a plan: read its steps, block them, and report findings.

use crate::base::diagnostic::Diagnostic;
use crate::model::plan::{Blocker, Blockers, Step};

pub struct Review<'a> {
    steps: &'a mut [Step],
    findings: &'a mut Vec<Diagnostic>,
}

impl<'a> Review<'a> {
    pub fn new(steps: &'a mut [Step], findings: &'a mut Vec<Diagnostic>) -> Self {
        Self { steps, findings }
    }

    pub fn steps(&self) -> &[Step] {
        self.steps
    }

    pub fn block(&mut self, blockers: impl Into<Blockers>, concerns: impl Fn(&Step) -> bool) {
        let blockers = blockers.into();
        if !blockers.is_empty() {
            self.steps.iter_mut().filter(|step| concerns(step)).for_each(|step| step.block(&blockers));
        }
    }

    /// Blocks each step with what `judge` says of it.
    pub fn block_each<B: Into<Blockers>>(&mut self, mut judge: impl FnMut(&Step) -> B) {
        for step in self.steps.iter_mut() {
            let blockers = judge(step);
            step.block(blockers);
        }
    }

    /// Reports the error that `judge` finds in each step, and holds that step.
    pub fn refuse_each(&mut self, judge: impl Fn(&Step) -> Option<Diagnostic>) {
        for step in self.steps.iter_mut() {
            if let Some(error) = judge(step) {
                step.block(Blocker::Refused(error.clone()));
                self.findings.push(error);
            }
        }
    }

    /// If the finding is an error, it holds the steps that it concerns.
    pub fn report(&mut self, finding: Diagnostic, concerns: impl Fn(&Step) -> bool) {
        self.block(finding.is_error().then(|| Blocker::Refused(finding.clone())), concerns);
        self.findings.push(finding);
    }

    /// Findings that hold no step by themselves.
    pub fn note(&mut self, findings: impl IntoIterator<Item = Diagnostic>) {
        self.findings.extend(findings);
    }
}

pub fn every_step(_: &Step) -> bool {
    true
}

/// For a manifest that is refused. Placing rests on live objects, and a control plane cannot be repaired without it.
pub fn every_change(step: &Step) -> bool {
    !step.is_placement()
}
