//! `labform restore`, and the parts of it that `up --restore` shares.

use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use clap::ValueHint;
use jiff::Timestamp;

use super::lab::{self, Choice};
use super::manifest::refuse;
use super::output::{self, Format};
use super::{Exit, Failure, connection, prompt};
use crate::backup::proxmox_unknown;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::kubernetes::Kubernetes;
use crate::model::desired::Desired;
use crate::model::restore::RestorePlan;
use crate::reconcile::backup::{self, shown};
use crate::reconcile::restore::Restore;
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// A file that `labform backup` or `watch` has written
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    backup: PathBuf,
    /// The file with the age secret key that opens it
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    identity: PathBuf,
    /// Do not ask. Needed without a terminal
    #[arg(short, long)]
    yes: bool,
    /// Unpause although this VM differs from the backup, where the plan offers that. Repeat it, or use commas
    #[arg(long, value_name = "VMID", value_delimiter = ',')]
    accept: Vec<u32>,
    /// Go on although the management cluster that the backup was taken from still answers
    #[arg(long)]
    take_over: bool,
    #[command(flatten)]
    lab: lab::Args,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    connection: connection::Args,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let prepared = async {
        let choice = args.lab.choose()?;
        let desired = match &choice {
            Choice::Manifest(loaded) => Some(loaded.target.desired.clone()),
            Choice::Search(search) if search.manifest_faults.is_empty() => None,
            // It may say that a host is lost, or be another lab's.
            Choice::Search(search) => return Err(search.manifest_faults.clone()),
        };
        let opened = open(&args.backup, &args.identity, desired, &args.connection).map_err(|finding| vec![finding])?;
        let (lab, namespace) = args.lab.named();
        check_lab(&args.backup, &opened, lab, namespace).map_err(|finding| vec![finding])?;
        let kubernetes = choice.connect(&args.connection).await?;
        Ok((
            Restore { accepted: args.accept.iter().copied().collect(), take_over: args.take_over, ..opened },
            kubernetes,
        ))
    };
    match prepared.await {
        Ok((restore, kubernetes)) => carry_out(&restore, &kubernetes, args.yes, args.output).await,
        Err(findings) => refuse(args.output, None, &findings),
    }
}

/// Decrypts and checks a backup, and refuses that of another lab than the manifest's. It sends no request.
pub fn open(
    file: &FilePath,
    identity: &FilePath,
    desired: Option<Arc<Desired>>,
    connection: &connection::Args,
) -> Result<Restore, Diagnostic> {
    let backup = backup::open(file, identity)?;
    let proxmox = connection.proxmox().map_err(|error| proxmox_unknown(&error.to_string()))?;
    let restore = Restore { backup, proxmox, desired, accepted: Default::default(), take_over: false };
    if let Some(desired) = &restore.desired {
        check_lab(file, &restore, Some(&desired.lab), Some(&desired.namespace))?;
    }
    Ok(restore)
}

fn check_lab(file: &FilePath, restore: &Restore, lab: Option<&str>, namespace: Option<&str>) -> Result<(), Diagnostic> {
    let (own, own_namespace) = (restore.backup.lab.as_str(), restore.backup.namespace.as_str());
    let (lab, namespace) = (lab.unwrap_or(own), namespace.unwrap_or(own_namespace));
    let message = format!(
        "{} is a backup of the lab {own} in the namespace {own_namespace}, and not of {lab} in {namespace}",
        shown(file)
    );
    let refusal = Diagnostic::error("other-lab", &Path::root(), message);
    match (lab, namespace) == (own, own_namespace) {
        true => Ok(()),
        false => Err(refusal.with_fix("name this lab's backup, or that lab's manifest with -f FILE")),
    }
}

/// Plans, shows, asks unless it `is_confirmed`, and restores. `Unfinished` means that a cluster stays paused.
pub async fn carry_out(
    restore: &Restore,
    kubernetes: &Kubernetes,
    is_confirmed: bool,
    format: Format,
) -> Result<Exit, Failure> {
    let plan = match restore.plan(Some(kubernetes)).await {
        Ok(plan) => plan,
        Err(findings) => return refuse(format, Some(&restore.backup.lab), &findings),
    };
    let text = report::restore::plan(&plan, Timestamp::now());
    match format {
        Format::Text => output::print_styled(&text)?,
        Format::Json if !is_confirmed => output::note(&text),
        Format::Json => {}
    }
    let outcome = confirm_and_run(restore, kubernetes, &plan, is_confirmed).await;
    match (format, &outcome) {
        (Format::Json, Ok(result)) => output::print_json(&report::restore::json(&plan, Some(result), &[]))?,
        (Format::Json, Err(findings)) => output::print_json(&report::restore::json(&plan, None, findings))?,
        (Format::Text, Ok(result)) => output::print_styled(&report::restore::outcome(&plan, result))?,
        (Format::Text, Err(findings)) => output::note(&format!("\n{}", report::diagnostics::text(findings))),
    }
    Ok(match outcome {
        Ok(result) if result.clusters.iter().any(|cluster| cluster.state.is_to_restore()) => Exit::Unfinished,
        Ok(_) => Exit::Done,
        Err(_) => Exit::Failed,
    })
}

async fn confirm_and_run(
    restore: &Restore,
    kubernetes: &Kubernetes,
    plan: &RestorePlan,
    is_confirmed: bool,
) -> Result<RestorePlan, Vec<Diagnostic>> {
    if plan.writes.is_empty() {
        return Ok(plan.clone());
    }
    if !is_confirmed {
        let question =
            format!("The old management cluster must be off for good. Restore into {}?", kubernetes.server());
        prompt::confirm(&question, false, "pass --yes").await.map_err(|finding| vec![finding])?;
    }
    output::note("\n");
    restore.run(kubernetes, plan, |stage| output::note(&report::restore::stage(stage))).await
}
