//! `labform providers install`, and the same work as a stage of another command.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint;

use super::output::{self, Format};
use super::progress::Progress;
use super::{Exit, Failure, prompt};
use crate::base::text::{count, printable};
use crate::base::units::parse_duration;
use crate::kubernetes::Kubernetes;
use crate::model::providers::Component;
use crate::providers::{self, Event, Release, State, Survey};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show which of cert-manager and the providers the cluster lacks, ask, and install those
    Install(Args),
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// When to stop waiting. That undoes nothing
    #[arg(long, default_value = "15m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,
    /// The kubeconfig context of the cluster [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(clap::Args)]
pub struct Files {
    /// Read the providers' release files from this directory, and download none [default: $LABFORM_PROVIDERS_DIR]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    from: Option<PathBuf>,
}

impl Files {
    #[cfg(feature = "sandbox")]
    pub fn in_directory(directory: PathBuf) -> Self {
        Self { from: Some(directory) }
    }

    /// Fetches and parses the files. It needs no cluster.
    pub async fn load(&self, components: &[&'static Component]) -> Result<Vec<Release>, Failure> {
        let default = || std::env::var_os("LABFORM_PROVIDERS_DIR").filter(|value| !value.is_empty()).map(PathBuf::from);
        let from = self.from.clone().or_else(default);
        if from.is_none() && !components.is_empty() {
            output::note(&format!("Downloading {} from GitHub\n", count(components.len(), "release file")));
        }
        Ok(providers::load(components, from.as_deref()).await?)
    }
}

pub async fn run(Command::Install(args): &Command) -> Result<Exit, Failure> {
    let kubernetes = Kubernetes::connect(args.context.as_deref()).await?;
    let survey = Survey::of(&kubernetes).await?;
    let releases = args.files.load(&survey.missing()).await?;
    output::print(&printable(&preview(&kubernetes, &survey, &releases).await?))?;
    if !releases.is_empty() && !args.yes {
        let answer = prompt::confirm("Install them?", false, "pass --yes").await;
        answer.map_err(|declined| Failure::new(declined.to_string()))?;
    }
    output::print("\n")?;
    install(&kubernetes, &survey, &releases, args.timeout, Format::Text).await?;
    output::print(
        "cert-manager and the providers run. `labform doctor` checks the rest, such as CAPMOX's credentials.\n",
    )?;
    Ok(Exit::Done)
}

/// Installs what the survey found missing, with a line for each, and waits until all run.
pub async fn install(
    kubernetes: &Kubernetes,
    survey: &Survey,
    releases: &[Release],
    timeout: Duration,
    format: Format,
) -> Result<(), Failure> {
    let progress = Progress::new(format);
    let listener = |event: Event<'_>| match event {
        Event::Activity(text) => progress.activity(text),
        Event::Installed(release) => progress.done(&format!("install {} {}", release.component.title, release.version)),
    };
    progress.start();
    let outcome = providers::install(kubernetes, survey, releases, timeout, &listener).await;
    progress.clear();
    Ok(outcome?)
}

async fn preview(kubernetes: &Kubernetes, survey: &Survey, releases: &[Release]) -> Result<String, Failure> {
    let mut text = format!("The cluster at {}\n\n", kubernetes.server());
    for (component, state) in &survey.states {
        let title = component.title;
        if let State::Present(version) = state {
            text += &format!(
                "    {title} {}is there, and stays as it is\n",
                version.as_ref().map_or(String::new(), |it| format!("{it} "))
            );
        }
        let Some(release) = releases.iter().find(|release| release.component == *component) else { continue };
        text += &format!("  + {title} {}, in namespace {}\n", release.version, component.namespace);
        text += &format!("      {}  sha256:{}\n", component.file, release.digest);
        if *state == State::Unfinished {
            text += "      finishes an installation that was interrupted\n";
        } else if let found @ 1.. = Survey::definitions_in_place(kubernetes, release).await? {
            text += &format!("      replaces {} that the cluster has already\n", count(found, "CRD"));
        }
    }
    Ok(survey.warnings.iter().fold(text, |text, warning| format!("{text}\n  warning: {warning}\n")))
}
