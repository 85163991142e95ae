//! What `apply` and `replace` share: showing a plan, asking, and running it with progress.

use std::time::Duration;

use clap::ValueEnum;
use futures::future::OptionFuture;

use super::manifest::Loaded;
use super::output::{self, Format};
use super::plan::DetailArgs;
use super::progress::Progress;
use super::{Exit, Failure, prompt};
use crate::base::diagnostic::{Diagnostic, has_errors};
use crate::base::units::parse_duration;
use crate::kubernetes::LeaseGuard;
use crate::model::ledger::Outcome;
use crate::model::outcome::Applied;
use crate::model::plan::Plan;
use crate::model::revision::Revision;
use crate::reconcile::{self, PlannedPass, Reconciler};
use crate::report;

#[derive(clap::Args)]
#[group(id = "converge")]
pub struct Args {
    /// Do not ask. Needed without a terminal
    #[arg(short, long)]
    pub yes: bool,
    /// What to wait for
    #[arg(long, value_enum, default_value_t)]
    wait: Wait,
    /// When to stop waiting. That undoes nothing
    #[arg(long, default_value = "30m", value_parser = parse_duration, value_name = "DURATION")]
    pub timeout: Duration,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    pub output: Format,
    #[command(flatten)]
    detail: DetailArgs,
}

impl Args {
    /// As with `--yes` alone.
    #[cfg(feature = "sandbox")]
    pub fn unattended() -> Self {
        let (wait, output, detail) = Default::default();
        Self { yes: true, wait, timeout: Duration::from_mins(30), output, detail }
    }

    pub fn show(&self, plan: &Plan, revision: &Revision) -> Result<(), Failure> {
        self.print(&report::text::plan(plan, revision, self.detail.level()))
    }

    /// For text that is the result, unless that is JSON.
    pub fn print(&self, text: &str) -> Result<(), Failure> {
        match self.output {
            Format::Text => output::print_styled(text)?,
            Format::Json => output::note(text),
        }
        Ok(())
    }

    /// What follows the steps in a text report. `known` are the findings that the plan has shown.
    pub fn print_end(&self, applied: &Applied, known: &[Diagnostic]) -> Result<(), Failure> {
        let new: Vec<_> = applied.diagnostics.iter().filter(|finding| !known.contains(finding)).cloned().collect();
        let parts = [report::diagnostics::text(&new), report::text::applied(applied)];
        self.print(&parts.iter().filter(|part| !part.is_empty()).map(|part| format!("\n{part}")).collect::<String>())
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Wait {
    /// Only for the steps that can run now
    None,
    /// For every step, later stages included
    #[default]
    Steps,
    /// Also for every machine to be available and up to date, and every add-on and manifest to be ready
    Healthy,
}

pub struct Run<'a> {
    pub args: &'a Args,
    pub loaded: &'a Loaded,
    pub revision: Revision,
    pub progress: Progress,
    pub reconciler: Reconciler,
}

impl Run<'_> {
    pub fn show(&self, plan: &Plan) -> Result<(), Failure> {
        self.args.show(plan, &self.revision)
    }

    /// Asks only if there is something to run. `otherwise` says how to go on without a terminal.
    pub async fn ask(&self, plan: &Plan, otherwise: &str) -> Result<(), Diagnostic> {
        if self.args.yes || plan.steps.iter().all(|step| step.is_held()) {
            return Ok(());
        }
        let is_costly = plan.steps.iter().any(|step| !step.is_held() && step.costs_machines());
        let question = format!("Apply this to {}?", self.reconciler.kubernetes().server());
        prompt::confirm(&question, is_costly, otherwise).await
    }

    pub async fn converge(
        mut self,
        shown: PlannedPass,
        guard: Option<LeaseGuard>,
        termination: impl Future<Output = ()>,
    ) -> Result<Exit, Failure> {
        let known = shown.plan.diagnostics.clone();
        let applied = self.carry_out(shown, guard, termination).await;
        match self.args.output {
            Format::Json => {
                output::print_json(&report::json::applied(&self.loaded.target.desired.lab, &self.revision, &applied))?;
            }
            Format::Text => self.args.print_end(&applied, &known)?,
        }
        Ok(exit_status(&applied))
    }

    /// With a guard, it stops if the Lease is lost, and records the outcome there.
    pub async fn carry_out(
        &mut self,
        shown: PlannedPass,
        guard: Option<LeaseGuard>,
        termination: impl Future<Output = ()>,
    ) -> Applied {
        let (args, target) = (self.args, &self.loaded.target);
        if args.output == Format::Text && !shown.plan.steps.is_empty() {
            // A closed stdout must not leave the Lease taken.
            output::print("\n").unwrap_or(());
        }
        let wait = match args.wait {
            Wait::None => reconcile::Wait::None,
            Wait::Steps => reconcile::Wait::Steps,
            Wait::Healthy => reconcile::Wait::Healthy,
        };
        let mut loss = None;
        let stop = async {
            tokio::select! {
                () = termination => {}
                Some(reason) = OptionFuture::from(guard.as_ref().map(LeaseGuard::lost)) => loss = Some(reason),
            }
        };
        self.progress.start();
        let mut applied = reconcile::converge(&mut self.reconciler, target, shown, wait, args.timeout, stop).await;
        applied.diagnostics.extend(loss.map(|reason| {
            Diagnostic::error("lease-lost", &Default::default(), format!("apply lost the Lease, and stopped: {reason}"))
                .with_fix("apply again to go on from here")
        }));
        OptionFuture::from(guard.map(|guard| reconcile::record_and_release(guard, &applied))).await;
        self.progress.finish(&applied.steps);
        applied
    }
}

pub fn exit_status(applied: &Applied) -> Exit {
    let outcomes = || applied.steps.iter().map(|(_, outcome)| outcome);
    if has_errors(&applied.diagnostics) || outcomes().any(|outcome| matches!(outcome, Outcome::Failed(_))) {
        Exit::Failed
    } else if applied.unhealthy.is_some() || outcomes().any(|outcome| *outcome != Outcome::Done) {
        Exit::Unfinished
    } else {
        Exit::Done
    }
}
