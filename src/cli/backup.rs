//! `labform backup`.

use std::path::PathBuf;

use clap::ValueHint;
use serde_json::json;

use super::lab::{self, Choice};
use super::manifest::refuse;
use super::output::{self, Format};
use super::{Exit, Failure, connection};
use crate::backup::select::in_flight;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::{count, list, printable};
use crate::kubernetes::Kubernetes;
use crate::model::backup::Backup;
use crate::model::kind::Kind;
use crate::reconcile::backup::{self, Recipients};
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, with mode 600. It replaces only an earlier backup
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    out: PathBuf,
    /// An age public key, whose secret key opens the backup. Repeat it for several
    #[arg(short, long, value_name = "KEY", required = true)]
    recipient: Vec<String>,
    #[command(flatten)]
    lab: lab::Args,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    connection: connection::Args,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let (backup, bytes, warnings) = match write(args).await {
        Ok(written) => written,
        Err(findings) => return refuse(args.output, None, &findings),
    };
    let clusters: Vec<_> = backup.clusters().map(|cluster| &cluster.key.name).collect();
    let (machines, objects) = (backup.objects.all(Kind::Machine).count(), backup.all().count());
    let file = backup::shown(&args.out);
    if args.output == Format::Json {
        output::print_json(&json!({
            "version": 1, "lab": backup.lab, "namespace": backup.namespace, "takenAt": backup.taken_at,
            "file": file, "bytes": bytes, "clusters": clusters, "machines": machines, "objects": objects,
            "diagnostics": Vec::from_iter(warnings.iter().map(report::json::diagnostic)),
        }))?;
    } else {
        output::note(&report::diagnostics::text(&warnings));
        output::print(&printable(&format!(
            "Wrote {file}: {}, with {} in {} ({} KiB). Keep it and its key off the lab's hosts.\n",
            list(clusters),
            count(machines, "machine"),
            count(objects, "object"),
            bytes.div_ceil(1024),
        )))?;
    }
    Ok(Exit::Done)
}

/// Returns the backup, the size of its file, and warnings.
async fn write(args: &Args) -> Result<(Backup, usize, Vec<Diagnostic>), Vec<Diagnostic>> {
    let alone = |finding| vec![finding];
    let recipients = Recipients::parse(&args.recipient, "--recipient").map_err(alone)?;
    backup::check_destination(&args.out).map_err(alone)?;
    let choice = args.lab.choose()?;
    let kubernetes = choice.connect(&args.connection).await?;
    let (lab, namespace) = find_lab(&choice, &kubernetes).await?;
    let taken = backup::take(&kubernetes, &lab, &namespace).await.map_err(alone)?;
    let bytes = backup::save(&taken, &recipients, &args.out).map_err(alone)?;

    let mut warnings = Vec::from_iter(backup::note(&kubernetes, &taken).await.err());
    let changing = in_flight(&taken.objects, &lab);
    if !changing.is_empty() {
        let message =
            format!("machines are being made or deleted, so this backup will soon be stale: {}", list(changing));
        let fix = "take another when they have settled";
        warnings.push(Diagnostic::warning("backup-in-flight", &Path::root(), message).with_fix(fix));
    }
    Ok((taken, bytes, warnings))
}

/// Its name and namespace.
async fn find_lab(choice: &Choice<'_>, kubernetes: &Kubernetes) -> Result<(String, String), Vec<Diagnostic>> {
    let search = match choice {
        Choice::Manifest(loaded) => {
            return Ok((loaded.target.desired.lab.clone(), loaded.target.desired.namespace.clone()));
        }
        Choice::Search(search) => search,
    };
    let clusters = search.clusters(kubernetes).await.map_err(|finding| search.failure(finding))?;
    let labs = lab::labs(&clusters);
    let [(name, namespace)] = Vec::from_iter(labs.clone())[..] else {
        return Err(search.failure(lab::several(&labs, "are in this management cluster")));
    };
    search.note(name, namespace).inspect(|note| output::note(note));
    Ok((name.to_owned(), namespace.to_owned()))
}
