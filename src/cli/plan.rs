//! `labform plan`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{ValueEnum, ValueHint};

use super::manifest::{self, Loaded, fatal};
use super::{Exit, Failure, connection, output, saved_plan};
use crate::base::diagnostic::Diagnostic;
use crate::model::plan::Plan;
use crate::reconcile::{Mode, PlannedPass, Reconciler, Target};
use crate::report::{self, Detail};
use crate::{kubernetes, source};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    manifest: manifest::Args,
    /// Compare with this manifest, or with the manifest at this git revision, instead of the live lab
    #[arg(long, value_name = "FILE_OR_GIT_REV", value_hint = ValueHint::FilePath)]
    against: Option<String>,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    detail: DetailArgs,
    /// Save the plan, for `labform apply FILE`
    #[arg(long, value_name = "FILE", conflicts_with = "against", value_hint = ValueHint::FilePath)]
    out: Option<PathBuf>,
    /// Exit with 2 if there are changes
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    connection: connection::Args,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Markdown,
}

#[derive(clap::Args, Default)]
pub struct DetailArgs {
    /// List every step and its object
    #[arg(long)]
    objects: bool,
    /// Show a unified diff of each object
    #[arg(long)]
    diff: bool,
}

impl DetailArgs {
    pub fn level(&self) -> Detail {
        match (self.diff, self.objects) {
            (true, _) => Detail::Diffs,
            (false, true) => Detail::Objects,
            (false, false) => Detail::Lab,
        }
    }
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let (loaded, old_side) = match load(args).await {
        Ok(found) => found,
        Err(findings) => return refuse(args.output, None, &findings),
    };
    // It asks git, and does so while the lists are on their way.
    let (revision, detail) = (loaded.revision(), args.detail.level());
    let plan = match make(old_side, &loaded).await {
        Ok(plan) => plan,
        Err(findings) => return refuse(args.output, Some(&loaded.target.desired.lab), &findings),
    };
    match args.output {
        Format::Text => output::print_styled(&report::text::plan(&plan, &revision, detail))?,
        Format::Json => output::print_json(&report::json::plan(&plan, &revision, detail))?,
        Format::Markdown => output::print(&report::markdown::plan(&plan, &revision, detail))?,
    }
    if let Some(file) = &args.out {
        saved_plan::save(file, &loaded, &plan)?;
        output::note(&format!("Saved. To carry it out: labform apply {}\n", file.display()));
    }
    let exit = match () {
        () if plan.has_errors() => Exit::Failed,
        () if args.exit_code && !plan.steps.is_empty() => Exit::ChangesPending,
        () => Exit::Done,
    };
    drop_aside((loaded, plan));
    Ok(exit)
}

/// What the manifest is compared with.
enum OldSide<'a> {
    Manifest(&'a str),
    Live(Box<Result<Reconciler, kubernetes::Error>>),
}

async fn load(args: &Args) -> Result<(Loaded, OldSide<'_>), Vec<Diagnostic>> {
    let parsed = args.manifest.parse()?;
    if let Some(against) = &args.against {
        return Ok((parsed.expand()?, OldSide::Manifest(against)));
    }
    let mut reconciler = args.connection.reconciler(&parsed.lab, Arc::new(|_| {})).await;
    reconciler.iter_mut().for_each(|reconciler| reconciler.look_ahead(&parsed.lab));
    Ok((parsed.expand()?, OldSide::Live(Box::new(reconciler))))
}

async fn make(old_side: OldSide<'_>, loaded: &Loaded) -> Result<Plan, Vec<Diagnostic>> {
    let mut reconciler = match old_side {
        OldSide::Manifest(against) => {
            let old = old_manifest(&loaded.file, against)?.map(|old| old.desired);
            return Ok(loaded.target.plan_against(old));
        }
        OldSide::Live(reconciler) => reconciler.map_err(|error| fatal("kubernetes-unconfigured", error))?,
    };
    reconciler.only_shows = true;
    let PlannedPass { plan, live, .. } = reconciler.plan_pass(&loaded.target, Mode::Thorough).await;
    drop_aside(live);
    Ok(plan.into_plan())
}

/// Freeing a large lab value by value takes a tenth of a plan's own time, and the exit need not wait for it.
fn drop_aside(large: impl Send + 'static) {
    tokio::task::spawn_blocking(|| drop(large));
}

/// `None` if the manifest is missing at that revision, or is the empty file that `git show` leaves in that case.
fn old_manifest(file: &Path, against: &str) -> Result<Option<Target>, Vec<Diagnostic>> {
    let other = Path::new(against);
    let (name, content) = if against == "-" || (other.exists() && !other.is_dir()) {
        let content = manifest::read(other)?;
        let files = source::read_files(other, &content);
        (against.to_owned(), Some((content, files)))
    } else {
        let unreadable =
            |error| fatal("unreadable", format!("--against {against} is neither a file nor a git revision: {error}"));
        (format!("{against}:{}", file.display()), source::read_revision(file, against).map_err(unreadable)?)
    };
    let old = content.filter(|(content, _)| !content.is_empty());
    old.map(|(content, files)| Target::load(&name, &content, &files)).transpose()
}

fn refuse(format: Format, lab: Option<&str>, findings: &[Diagnostic]) -> Result<Exit, Failure> {
    match format {
        Format::Text => manifest::refuse(output::Format::Text, lab, findings),
        Format::Json => manifest::refuse(output::Format::Json, lab, findings),
        Format::Markdown => Ok(output::print(&report::markdown::findings(findings)).map(|()| Exit::Failed)?),
    }
}
