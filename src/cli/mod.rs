//! The command line: a file per command, and the wiring between the other modules.

mod apply;
mod backup;
mod completions;
mod connection;
mod converge;
#[cfg(feature = "sandbox")]
mod demo;
mod doctor;
mod failure;
mod git;
mod import;
mod init;
mod install;
mod kubeconfig;
mod lab;
mod live;
mod logging;
mod man;
mod management;
mod manifest;
mod output;
mod pause;
mod plan;
mod progress;
mod prompt;
mod providers;
mod render;
mod replace;
mod restore;
#[cfg(feature = "sandbox")]
mod sandbox;
mod saved_plan;
mod schema;
mod signals;
mod status;
#[cfg(all(test, feature = "sandbox"))]
mod tests;
mod trust;
mod up;
mod validate;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use failure::Failure;

#[derive(Parser)]
#[command(name = "labform", version, about, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Check the manifest, with no cluster
    Validate(validate::Args),
    /// Show what applying the manifest would do to the lab and its machines. It writes nothing
    #[command(visible_alias = "diff")]
    Plan(plan::Args),
    /// Show the plan, ask, and carry it out
    Apply(apply::Args),
    /// From an empty host to a running lab: bake templates, make the management VM, install the providers, and apply
    Up(up::Args),
    /// Converge on every change of a file, a git repository or the live lab
    Watch(watch::Args),
    /// Show the revision, holds, hosts, groups, and the cause and the way out of each mishap. It needs no manifest
    Status(status::Args),
    /// Print the kubeconfig of one of the lab's clusters
    Kubeconfig(kubeconfig::Args),
    /// Keep Cluster API and labform from making, repairing or deleting a cluster's machines, during work on a host
    Pause(pause::Args),
    /// Say what the health checks would replace, and end a pause that `labform pause` made
    Resume(pause::ResumeArgs),
    /// Show a plan that replaces a machine, or every machine of a group, ask, and carry it out
    Replace(replace::Args),
    /// Write the lab's management state, certificate authorities included, to a file encrypted with age
    Backup(backup::Args),
    /// Compare a backup with Proxmox, show the plan, ask, and restore it into a new management cluster
    Restore(restore::Args),
    /// Print the Kubernetes objects that the manifest stands for
    Render(render::Args),
    /// Check providers, versions, rights and quorum, and print the command that mends each finding
    Doctor(doctor::Args),
    /// Print a first lab.yaml, from what Proxmox has
    Init(init::Args),
    /// Install cert-manager and Cluster API's providers in a cluster of your own
    #[command(subcommand)]
    Providers(providers::Command),
    /// Print the objects that run `watch` in the management cluster
    Install(install::Args),
    /// Print a lab.yaml for a running CAPMOX cluster, to adopt it without replacing a machine. It writes nothing
    Import(import::Args),
    /// Print the JSON Schema of lab.yaml, for editors
    Schema,
    /// Print a script that makes a shell complete commands and flags
    Completions(completions::Args),
    /// Print the man page. Read it with `labform man | man -l -`
    Man,
    /// Run a lab on this machine: a real Kubernetes API server, a simulated Proxmox and stand-in controllers
    #[cfg(feature = "sandbox")]
    Sandbox(sandbox::Args),
    /// See git pushes converge a lab in a sandbox. It needs no cluster and no Proxmox
    #[cfg(feature = "sandbox")]
    Demo(demo::Args),
}

impl Command {
    /// Whether it prints progress itself, so that the watcher's logs would repeat it.
    fn prints_own_progress(&self) -> bool {
        #[cfg(feature = "sandbox")]
        return matches!(self, Command::Demo(_));
        #[cfg(not(feature = "sandbox"))]
        false
    }
}

/// How a command ended. The numbers are the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    ChangesPending = 2,
    Unfinished = 3,
}

/// Runs a command line, program name first, as the `labform` binary does. It starts an async runtime of its own.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> ExitCode {
    let exit = match Cli::try_parse_from(args) {
        Ok(cli) => {
            logging::start(&cli.logging, cli.command.prints_own_progress());
            block_on(cli.command).unwrap_or_else(|failure| {
                cli.logging.report(&failure);
                Exit::Failed
            })
        }
        // clap would exit with 2, which here means that changes are pending.
        Err(usage) => {
            usage.print().ok();
            if usage.use_stderr() { Exit::Failed } else { Exit::Done }
        }
    };
    ExitCode::from(exit as u8)
}

/// What is wrong with these arguments of labform, if anything.
fn check_command_line(arguments: &[String]) -> Result<(), String> {
    let parsed = Cli::try_parse_from(std::iter::once("labform").chain(arguments.iter().map(String::as_str)));
    parsed.map(drop).map_err(|error| error.kind().to_string())
}

/// By default glibc gives each thread its own heap. Each keeps the memory that it has freed, and needs a system call
/// for every page that it grows by.
#[allow(unsafe_code)]
fn share_heap_between_threads() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: this sets one integer under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

fn block_on(command: Command) -> Result<Exit, Failure> {
    share_heap_between_threads();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let exit = runtime.block_on(dispatch(command));
    // A blocking read, of a terminal or a remote that hangs, must not keep the process alive.
    runtime.shutdown_background();
    exit
}

async fn dispatch(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Validate(args) => validate::run(&args),
        Command::Plan(args) => plan::run(&args).await,
        Command::Apply(args) => apply::run(&args).await,
        Command::Up(args) => up::run(&args).await,
        Command::Watch(args) => watch::run(args).await,
        Command::Status(args) => status::run(&args).await,
        Command::Kubeconfig(args) => kubeconfig::run(&args).await,
        Command::Pause(args) => pause::pause(&args).await,
        Command::Resume(args) => pause::resume(&args).await,
        Command::Replace(args) => replace::run(&args).await,
        Command::Backup(args) => backup::run(&args).await,
        Command::Restore(args) => restore::run(&args).await,
        Command::Render(args) => render::run(&args),
        Command::Doctor(args) => doctor::run(&args).await,
        Command::Init(args) => init::run(&args).await,
        Command::Providers(command) => providers::run(&command).await,
        Command::Install(args) => install::run(&args),
        Command::Import(args) => import::run(&args).await,
        Command::Schema => schema::run(),
        Command::Completions(args) => completions::run(&args),
        Command::Man => man::run(),
        #[cfg(feature = "sandbox")]
        Command::Sandbox(args) => sandbox::run(args).await,
        #[cfg(feature = "sandbox")]
        Command::Demo(args) => demo::run(&args).await,
    }
}
