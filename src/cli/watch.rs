//! `labform watch`.

use std::path::PathBuf;

use clap::ValueHint;

use super::manifest::DEFAULT_FILE;
use super::{Exit, Failure, connection, git, management, signals};
use crate::kubernetes::Kubernetes;
use crate::manifest::Lab;
use crate::reconcile::Reconciler;
use crate::reconcile::backup::Recipients;
use crate::source::{Credentials, Source};
use crate::watch::{Backups, Watcher, Webhook, bind, step_logger};

#[derive(clap::Args)]
pub struct Args {
    /// Follow this file [default: lab.yaml]
    #[arg(short, long, conflicts_with = "git", value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// Follow a git repository: an ssh or https URL, or a directory
    #[arg(long, value_name = "URL_OR_PATH", value_hint = ValueHint::DirPath)]
    git: Option<String>,
    #[command(flatten)]
    repository: git::Args,
    /// Serve the status page, /webhook, /metrics, /healthz and /readyz: on HOST:PORT, on :PORT of every interface, or on
    /// PORT of loopback
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Feed the lab from this source, although it has recorded another repository
    #[arg(long)]
    take_over: bool,
    /// Write a backup there whenever the machines have changed and settled, and keep the last 10
    #[arg(long, value_name = "DIR", requires = "backup_recipient", value_hint = ValueHint::DirPath)]
    backup_dir: Option<PathBuf>,
    /// An age public key, whose secret key opens those backups. Repeat it for several
    #[arg(long, value_name = "KEY", requires = "backup_dir")]
    backup_recipient: Vec<String>,
    #[command(flatten)]
    connection: connection::Args,
}

impl Args {
    fn source(&self) -> Result<Source, Failure> {
        Ok(match &self.git {
            None => Source::file(self.file.clone().unwrap_or_else(|| DEFAULT_FILE.into())),
            Some(location) => Source::git(self.repository.options(location, Credentials::from_env()))?,
        })
    }

    /// Only the manifest says whether the lab has a management VM. That matters only where `up` has made one.
    async fn kubernetes(&self) -> Result<Kubernetes, Failure> {
        if self.connection.names_kubeconfig() || management::copies(None).is_empty() {
            return Ok(self.connection.kubernetes().await?);
        }
        let snapshot = git::read_once(self.source()?).await?;
        let lab = snapshot.content.ok().and_then(|content| Lab::parse(&snapshot.file_name, content).ok());
        let advice = "only a valid manifest says which management cluster is meant: mend it, or set KUBECONFIG";
        Ok(self.connection.kubernetes_of(&lab.ok_or_else(|| Failure::new(advice))?).await?)
    }
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let termination = signals::termination()?;
    let recipients = Recipients::parse(&args.backup_recipient, "--backup-recipient")?;
    let source = args.source()?;
    let (kubernetes, proxmox) = (args.kubernetes().await?, args.connection.proxmox());
    let reconciler = Reconciler::new(kubernetes, proxmox.clone().map_err(|error| error.to_string()), step_logger());
    tracing::info!(
        "watching {}, for the management cluster at {}",
        source.identity(),
        reconciler.kubernetes().server()
    );
    let mut watcher = Watcher::new(reconciler, source)?;
    watcher.take_over = args.take_over;
    if let Some(directory) = args.backup_dir {
        watcher.keep_backups(Backups { directory, recipients });
    }
    if let Ok(proxmox) = &proxmox {
        watcher.track_refusals(proxmox);
    }
    if let Some(address) = &args.listen {
        let listener = bind(address).await.map_err(|error| {
            Failure::new(format!(
                "cannot listen on {address}: {error}. Give --listen a free one, such as 127.0.0.1:8080"
            ))
        })?;
        let webhook = std::env::var("LABFORM_WEBHOOK_SECRET").ok().and_then(|secret| Webhook::new(&secret));
        let note = if webhook.is_some() {
            "with the webhook"
        } else {
            "with no webhook, as LABFORM_WEBHOOK_SECRET is not set"
        };
        tracing::info!("listening on http://{} {note}", listener.local_addr()?);
        watcher.serve(listener, webhook);
    }
    watcher.run(termination).await?;
    tracing::info!("stopped");
    Ok(Exit::Done)
}
