//! A manifest that is ready to be planned.

use std::sync::Arc;

use jiff::Timestamp;

use crate::base::diagnostic::Diagnostic;
use crate::expand::{ObjectCache, expand_with};
use crate::manifest::Lab;
use crate::model::desired::{Desired, Replacement};
use crate::model::files::Files;
use crate::model::live::DryRuns;
use crate::model::plan::Plan;
use crate::plan::{self, Inputs, VerifiedPlan, offline};

pub struct Target {
    pub lab: Lab,
    pub desired: Arc<Desired>,
}

impl Target {
    /// Loads and expands. The error holds warnings too.
    pub fn load(file_name: &str, content: &[u8], files: &Files) -> Result<Self, Vec<Diagnostic>> {
        Self::expand(Lab::parse(file_name, content)?, files, None)
    }

    /// `files` are those that the lab lists under `manifests`.
    pub fn expand(lab: Lab, files: &Files, cache: Option<&mut ObjectCache>) -> Result<Self, Vec<Diagnostic>> {
        let mut lab = lab.with_files(files)?;
        let mut desired = expand_with(&lab, cache)?;
        lab.add_warnings(std::mem::take(&mut desired.warnings));
        Ok(Self { desired: Arc::new(desired), lab })
    }

    /// The same lab, whose plan has only the steps that replace these machines.
    pub fn replacing(mut self, replacement: Replacement) -> Self {
        Arc::make_mut(&mut self.desired).replacement = Some(replacement);
        self
    }

    /// The same lab, whose plan may have a step for the management VM.
    pub fn making_management(mut self) -> Self {
        Arc::make_mut(&mut self.desired).makes_management = true;
        self
    }

    /// The plan from another manifest to this one, with no cluster. `None` stands for an empty lab.
    pub fn plan_against(&self, old: Option<Arc<Desired>>) -> Plan {
        let old = old.map(Arc::unwrap_or_clone);
        let (desired, dry_runs) = (&*self.desired, &DryRuns::new());
        let attachments = &offline::attachments(old.as_ref(), desired);
        let live = &offline::live(old);
        let inputs = Inputs { desired, live, attachments, dry_runs, is_file_changing: false, now: Timestamp::now() };
        self.finish(plan::plan(&inputs)).into_plan()
    }

    /// Adds the offline warnings, gives every finding its line, and puts errors first.
    pub(super) fn finish(&self, mut plan: VerifiedPlan) -> VerifiedPlan {
        let findings = plan.diagnostics_mut();
        findings.extend_from_slice(self.lab.warnings());
        self.lab.locate(findings);
        findings.sort_by(|a, b| (a.severity, a.line(), &a.message).cmp(&(b.severity, b.line(), &b.message)));
        findings.dedup();
        plan
    }
}
