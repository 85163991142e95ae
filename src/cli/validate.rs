//! `labform validate`.

use super::output::{self, Format};
use super::{Exit, Failure, manifest};
use crate::base::text::count;
use crate::report::{diagnostics, json};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    manifest: manifest::Args,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let loaded = args.manifest.load();
    let desired = loaded.as_ref().ok().map(|loaded| &loaded.target.desired);
    let findings = loaded.as_ref().map_or_else(Vec::as_slice, |loaded| loaded.target.lab.warnings());
    if args.output == Format::Json {
        output::print_json(&json::findings(desired.map(|desired| desired.lab.as_str()), findings))?;
    } else {
        let mut facts = Vec::from_iter(desired.map(|desired| {
            let groups: usize = desired.clusters.iter().map(|cluster| cluster.workers.len()).sum();
            let groups = groups + desired.attached.iter().map(|cluster| cluster.pools.len()).sum::<usize>();
            format!(
                "{}, {}, {}",
                count(desired.clusters.len() + desired.attached.len(), "cluster"),
                count(groups, "group"),
                count(desired.objects.len(), "object")
            )
        }));
        let mut report = diagnostics::text(findings);
        if !findings.is_empty() {
            facts.push(diagnostics::tally(findings));
            report.push('\n');
        }
        let verdict = if desired.is_some() { "valid" } else { "not valid" };
        output::print_styled(&format!(
            "{report}{} is {verdict}: {}.\n",
            manifest::label(&args.manifest.file),
            facts.join("; ")
        ))?;
    }
    Ok(if desired.is_some() { Exit::Done } else { Exit::Failed })
}
