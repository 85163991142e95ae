//! `labform apply`.

use std::path::PathBuf;

use clap::ValueHint;

use super::converge::{self, Run};
use super::manifest::{self, DEFAULT_FILE, Loaded, fatal, refuse};
use super::progress::Progress;
use super::saved_plan::SavedPlan;
use super::{Exit, Failure, connection, signals};
use crate::base::diagnostic::Diagnostic;
use crate::reconcile::{ApplyLock, Mode};
use crate::source::Source;

#[derive(clap::Args)]
pub struct Args {
    /// A plan from `labform plan --out`, to carry out without asking
    #[arg(value_name = "SAVED_PLAN", value_hint = ValueHint::FilePath)]
    saved: Option<PathBuf>,
    /// The manifest; - reads standard input [default: lab.yaml, or the saved plan's]
    #[arg(short, long, value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// Apply this file, although the lab has recorded a git repository as its source
    #[arg(long)]
    take_over: bool,
    #[command(flatten)]
    converge: converge::Args,
    #[command(flatten)]
    connection: connection::Args,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let format = args.converge.output;
    let (loaded, saved) = match load(args) {
        Ok(found) => found,
        Err(findings) => return refuse(format, None, &findings),
    };
    let (target, progress) = (&loaded.target, Progress::new(format));
    let lab = Some(target.desired.lab.as_str());
    let mut reconciler = match args.connection.reconciler(&target.lab, progress.listener()).await {
        Ok(reconciler) => reconciler,
        Err(error) => return refuse(format, lab, &fatal("kubernetes-unconfigured", error)),
    };
    let origin = Source::file(&loaded.file).origin();
    let lock = ApplyLock::check(&reconciler, target, origin, args.take_over).await;
    progress.clear();
    let lock = match lock {
        Ok(lock) => lock,
        Err(refusal) => return refuse(format, lab, &[refusal]),
    };
    let mode = if args.converge.yes && saved.is_none() { Mode::Unattended } else { Mode::Thorough };
    let shown = reconciler.plan_pass(target, mode).await;
    if let Some(Err(stale)) = saved.as_ref().map(|saved| saved.check(&shown.plan)) {
        return refuse(format, lab, &[&shown.plan.diagnostics[..], &[stale]].concat());
    }
    let mut run = Run { args: &args.converge, loaded: &loaded, revision: loaded.revision(), progress, reconciler };
    run.show(&shown.plan)?;
    if saved.is_none()
        && let Err(refusal) = run.ask(&shown.plan, "pass --yes, or apply a plan saved with `labform plan --out`").await
    {
        return refuse(format, lab, &[refusal]);
    }
    let termination = signals::termination()?;
    match lock.acquire(&mut run.reconciler, &shown.plan, &run.revision).await {
        Ok(guard) => run.converge(shown, guard, termination).await,
        Err(refusal) => refuse(format, lab, &[refusal]),
    }
}

fn load(args: &Args) -> Result<(Loaded, Option<SavedPlan>), Vec<Diagnostic>> {
    let Some(saved) = &args.saved else {
        let file = args.file.clone().unwrap_or_else(|| DEFAULT_FILE.into());
        return Ok((manifest::Args { file }.load()?, None));
    };
    let saved = SavedPlan::open(saved)?;
    Ok((saved.manifest(args.file.as_deref())?, Some(saved)))
}
