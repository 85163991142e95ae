//! `labform status`.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::lab::{self, Choice, Search};
use super::manifest::{Loaded, fatal, refuse};
use super::output::{self, Format};
use super::{Exit, Failure, connection, live};
use crate::base::diagnostic::has_errors;
use crate::inspect::status::{Basis, Inputs, status};
use crate::model::status::Status;
use crate::reconcile::{Mode, PlannedPass};
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: lab::Args,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    connection: connection::Args,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    match args.lab.choose() {
        Ok(Choice::Manifest(loaded)) => against_manifest(args, &loaded).await,
        Ok(Choice::Search(search)) => from_live_objects(args, &search).await,
        Err(findings) => refuse(args.output, None, &findings),
    }
}

async fn against_manifest(args: &Args, loaded: &Loaded) -> Result<Exit, Failure> {
    let desired = &*loaded.target.desired;
    let mut reconciler = match args.connection.reconciler(&loaded.target.lab, Arc::new(|_| {})).await {
        Ok(reconciler) => reconciler,
        Err(error) => return refuse(args.output, Some(&desired.lab), &fatal("kubernetes-unconfigured", error)),
    };
    let kubernetes = reconciler.kubernetes().clone();
    let (PlannedPass { live, attachments, plan, .. }, record, pods) = tokio::join!(
        reconciler.plan_pass(&loaded.target, Mode::Thorough),
        kubernetes.record(&desired.lab, &desired.namespace),
        kubernetes.autoscaler_pods(&desired.namespace, desired.attached.iter().map(|attached| &attached.cluster)),
    );
    let now = Timestamp::now();
    let inputs =
        Inputs { desired, live: &live, attachments: &attachments, basis: Basis::Plan(&plan), pods: &pods, now };
    print(args.output, &status(&inputs, Some(loaded.revision()), record.ok()))
}

async fn from_live_objects(args: &Args, search: &Search<'_>) -> Result<Exit, Failure> {
    let kubernetes = match search.connect(&args.connection).await {
        Ok(kubernetes) => kubernetes,
        Err(error) => {
            let findings = [search.manifest_faults.clone(), fatal("kubernetes-unconfigured", error)].concat();
            return refuse(args.output, None, &findings);
        }
    };
    let clusters = match search.clusters(&kubernetes).await {
        Ok(clusters) => clusters,
        Err(finding) => return refuse(args.output, None, &search.failure(finding)),
    };
    let labs = lab::labs(&clusters);
    let [(name, namespace)] = Vec::from_iter(labs.clone())[..] else {
        let findings = search.failure(lab::several(&labs, "are in this management cluster"));
        if args.output == Format::Text {
            return refuse(args.output, None, &findings);
        }
        let mut report = report::json::findings(None, &findings);
        report["labs"] = labs.iter().map(|(name, namespace)| json!({"name": name, "namespace": namespace})).collect();
        output::print_json(&report)?;
        return Ok(Exit::Failed);
    };
    search.note(name, namespace).inspect(|note| output::note(note));

    let desired = &live::unknown_manifest(name, namespace, clusters.iter().any(|found| !found.is_attached));
    let (live, attachments, record, pods) = tokio::join!(
        live::observe(&kubernetes, &args.connection, desired),
        kubernetes.observe_attached(desired),
        kubernetes.record(name, namespace),
        kubernetes.autoscaler_pods(namespace, clusters.iter().map(|found| &found.cluster)),
    );
    let now = Timestamp::now();
    let inputs =
        Inputs { desired, live: &live, attachments: &attachments, basis: Basis::LiveObjects, pods: &pods, now };
    let mut status = status(&inputs, None, record.ok());
    status.diagnostics.extend_from_slice(&search.manifest_faults);
    print(args.output, &status)
}

fn print(format: Format, status: &Status) -> Result<Exit, Failure> {
    match format {
        Format::Text => output::print_styled(&report::status::text(status))?,
        Format::Json => output::print_json(&report::status::json(status))?,
    }
    Ok(if has_errors(&status.diagnostics) { Exit::Failed } else { Exit::Done })
}
