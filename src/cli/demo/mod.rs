//! `labform demo`: `up` on an empty host of a sandbox, and then `watch` between that and a git repository.

mod repository;
mod scenario;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch::Receiver;

use super::manifest::DEFAULT_FILE;
use super::up::{self, Up};
use super::{Exit, Failure, converge, output, providers, signals};
use crate::kubernetes::Kubernetes;
use crate::manifest::Lab;
use crate::model::ledger::Outcome;
use crate::model::outcome::{Event, Listener, Phase, WatchState};
use crate::proxmox::{Proxmox, Settings, Trust};
use crate::reconcile::{Reconciler, Target};
use crate::report::style::{BOLD, DIM, paint};
use crate::report::{diagnostics, step_line, text};
use crate::sandbox::{Generation, Options, Sandbox, shell_quoted};
use crate::source::{Credentials, GitOptions, Source};
use crate::watch::{Watcher, bind};
use repository::Repository;
use scenario::Scenario;

#[derive(clap::Args)]
pub struct Args {
    /// Leave the lab running afterwards, to play with
    #[arg(long)]
    keep: bool,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let mut termination = pin!(signals::termination()?);
    let dir = tempfile::Builder::new().prefix("labform-demo-").tempdir()?;
    print_line(&paint(
        DIM,
        "Starting a real kube-apiserver, a simulated Proxmox and stand-in controllers, all on loopback…",
    ))?;
    let hardware =
        Lab::parse(DEFAULT_FILE, scenario::two_hosts()).map_err(|found| Failure::new(diagnostics::text(&found)))?;
    let options = Options {
        dir: &dir.path().join("sandbox"),
        lab: &hardware,
        controllers: true,
        generation: Generation::Pve9,
        join: None,
    };
    let interrupted = || Failure::new("the demo was interrupted");
    let sandbox = tokio::select! {
        started = Sandbox::start(options) => started?,
        () = &mut termination => return Err(interrupted()),
    };
    let mut is_finished = false;
    let result = tokio::select! {
        result = run_in_sandbox(args, &sandbox, dir.path(), &mut is_finished) => Some(result),
        () = termination => None,
    };
    sandbox.stop().await;
    result.unwrap_or_else(|| if is_finished { Ok(()) } else { Err(interrupted()) }).map(|()| Exit::Done)
}

async fn run_in_sandbox(
    args: &Args,
    sandbox: &Sandbox,
    dir: &std::path::Path,
    is_finished: &mut bool,
) -> Result<(), Failure> {
    let repository = Repository::create(dir)?;
    let settings = Settings {
        urls: vec![sandbox.proxmox_url().to_owned()],
        token_id: sandbox.proxmox_token().to_owned(),
        secret: sandbox.proxmox_secret().to_owned().into(),
        trust: Trust { ca_file: Some(sandbox.proxmox_ca_file()), ..Trust::default() },
    };
    let (credentials, proxmox) = (up::capmox_credentials(&settings)?, Proxmox::new(settings)?);
    let source = Source::git(GitOptions {
        location: repository.origin.clone(),
        reference: None,
        path: DEFAULT_FILE.into(),
        interval: Duration::from_secs(15),
        allowed_signers: None,
        credentials: Credentials::from_env(),
    })?;
    let (loaded, revision) = scenario::first_commit(&repository)?;
    let first = Target::load(DEFAULT_FILE, &loaded.content, &loaded.files)
        .map_err(|found| Failure::new(diagnostics::text(&found)))?;
    let up = Up {
        args: &converge::Args::unattended(),
        manifest: &up::Manifest::new(loaded, source.origin(), revision),
        proxmox: proxmox.clone(),
        credentials,
        brought: None,
        config_dir: sandbox.config_dir(),
        providers: &providers::Files::in_directory(sandbox.providers_dir()),
        watch: None,
        restore: None,
        ignores_kubeconfig: false,
        take_over: false,
    };
    if up.run().await? != Exit::Done {
        return Err(Failure::new("`up` has not finished"));
    }
    let kubernetes = Kubernetes::from_file(&sandbox.kubeconfig()).await?;
    let reconciler = |listener| Reconciler::new(kubernetes.clone(), Ok(proxmox.clone()), listener);
    let mut watcher = Watcher::new(reconciler(step_printer()), source)?;
    let states = watcher.states();
    let listener = bind("0").await?;
    let page = format!("http://{}", listener.local_addr()?);
    watcher.serve(listener, None);
    let watching = watcher.run(std::future::pending());
    let mut scenario =
        Scenario { repository: &repository, planner: reconciler(Arc::new(|_| {})), admin: sandbox.client(), states };
    let running = async {
        scenario.run(&first).await?;
        *is_finished = true;
        if !args.keep {
            return print_line("\nEvery step converged. To play with such a lab yourself: labform demo --keep");
        }
        print_line(&format!(
            "\nIts status page: {page}\n\n{}\n\n  cd {}\n  . {}\n  $EDITOR lab.yaml && labform plan\n  git commit -am 'Try something' && git push\n",
            paint(BOLD, "The lab is yours until Ctrl-C. In another terminal:"),
            shell_quoted(&repository.work_tree.display().to_string()),
            shell_quoted(&sandbox.env_file().display().to_string()),
        ))?;
        report_commits(&mut scenario.states).await
    };
    tokio::select! {
        ended = watching => Err(ended.map_or_else(Failure::from, |()| Failure::new("watch ended before the demo did"))),
        result = running => result,
    }
}

fn print_line(line: &str) -> Result<(), Failure> {
    Ok(output::print_styled(&format!("{line}\n"))?)
}

fn step_printer() -> Listener {
    Arc::new(|event| {
        let line = match event {
            Event::Done(step) => text::outcome(&step_line(step), &Outcome::Done),
            Event::Failed(step, error) => text::outcome(&step.to_string(), &Outcome::Failed(error.to_owned())),
            Event::Progress(..) | Event::Waiting(_) => return,
        };
        output::print_styled(&line).ok();
    })
}

/// Prints the outcome of each of the user's own commits.
async fn report_commits(states: &mut Receiver<WatchState>) -> Result<(), Failure> {
    let mut before = states.borrow_and_update().clone();
    while states.changed().await.is_ok() {
        let now = states.borrow_and_update().clone();
        if let Some((revision, findings)) = now.refused.as_ref().filter(|_| now.refused != before.refused) {
            print_line(&format!("{}Refused {revision}.", diagnostics::text(findings)))?;
        }
        match (&now.accepted, &now.phase) {
            _ if (&now.accepted, &now.phase) == (&before.accepted, &before.phase) => {}
            (Some(revision), Phase::Converged) => print_line(&format!("Converged on {revision}."))?,
            (_, Phase::Held(reason)) => output::print_styled(&text::held("a step", reason))?,
            (_, Phase::Failed(reason)) => {
                output::print_styled(&text::outcome("a step", &Outcome::Failed(reason.clone())))?
            }
            _ => {}
        }
        before = now;
    }
    Ok(())
}
