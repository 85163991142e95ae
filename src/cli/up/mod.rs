//! `labform up`: its flags, and all that it reads before it looks at the lab.

mod equipment;
mod foundation;
mod stages;
mod watch;

use std::path::PathBuf;

use clap::ValueHint;

pub use self::stages::Up;
use super::manifest::{self, DEFAULT_FILE, Loaded, fatal, refuse};
use super::{Exit, Failure, connection, converge, git, providers, restore};
use crate::base::diagnostic::Diagnostic;
use crate::files;
use crate::kubernetes::CapmoxCredentials;
use crate::model::record::Origin;
use crate::model::revision::Revision;
use crate::proxmox::{Proxmox, Settings, WatchFiles};
use crate::reconcile::restore::Restore;
use crate::source::{Credentials, Source};

#[derive(clap::Args)]
pub struct Args {
    /// The manifest; - reads standard input [default: lab.yaml]
    #[arg(short, long, conflicts_with = "git", value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// Take the manifest from this repository, and leave `watch` following it on the management VM
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    #[command(flatten)]
    repository: git::Args,
    /// The labform that runs `watch` there [default: this one]
    #[arg(long, value_name = "FILE", requires = "git", value_hint = ValueHint::FilePath)]
    binary: Option<PathBuf>,
    /// More flags for that `watch`, such as --listen :8080
    #[arg(last = true, value_name = "WATCH_FLAGS", requires = "git")]
    watch_flags: Vec<String>,
    /// Restore this backup into the management cluster before the lab is applied
    #[arg(long, value_name = "FILE", requires = "identity", value_hint = ValueHint::FilePath)]
    restore: Option<PathBuf>,
    /// The file with the age secret key that opens it
    #[arg(short, long, value_name = "FILE", requires = "restore", value_hint = ValueHint::FilePath)]
    identity: Option<PathBuf>,
    /// Unpause although this VM differs from the backup, where the plan offers that. Repeat it, or use commas
    #[arg(long, value_name = "VMID", value_delimiter = ',', requires = "restore")]
    accept: Vec<u32>,
    /// Go on, although the lab has recorded another git repository, or the backup's management cluster still answers
    #[arg(long)]
    take_over: bool,
    #[command(flatten)]
    providers: providers::Files,
    #[command(flatten)]
    converge: converge::Args,
    #[command(flatten)]
    connection: connection::Args,
}

/// The manifest, and where it is from.
pub struct Manifest {
    loaded: Loaded,
    origin: Origin,
    revision: Revision,
}

impl Manifest {
    pub fn new(loaded: Loaded, origin: Origin, revision: Revision) -> Self {
        Self { loaded: Loaded { target: loaded.target.making_management(), ..loaded }, origin, revision }
    }
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let format = args.converge.output;
    let manifest = match load(args).await {
        Ok(manifest) => manifest,
        Err(findings) => return refuse(format, None, &findings),
    };
    let desired = &manifest.loaded.target.desired;
    let prepared = async {
        let up = prepare(args, &manifest).await.map_err(|failure| fatal("up-failed", failure.message()))?;
        let Some((file, identity)) = args.restore.as_ref().zip(args.identity.as_ref()) else { return Ok(up) };
        let opened =
            restore::open(file, identity, Some(desired.clone()), &args.connection).map_err(|finding| vec![finding])?;
        let restore = Restore { accepted: args.accept.iter().copied().collect(), take_over: args.take_over, ..opened };
        Ok::<_, Vec<Diagnostic>>(Up { restore: Some(restore), ..up })
    };
    match prepared.await {
        Ok(up) => up.run().await,
        Err(findings) => refuse(format, Some(&desired.lab), &findings),
    }
}

async fn load(args: &Args) -> Result<Manifest, Vec<Diagnostic>> {
    let (loaded, origin, revision) = match &args.git {
        None => {
            let loaded = manifest::Args { file: args.file.clone().unwrap_or_else(|| DEFAULT_FILE.into()) }.load()?;
            let (origin, revision) = (Source::file(&loaded.file).origin(), loaded.revision());
            (loaded, origin, revision)
        }
        Some(location) => {
            let (origin, snapshot) =
                fetch(args, location).await.map_err(|failure| fatal("unreadable", failure.message()))?;
            let content = snapshot.content.map_err(|reason| fatal("unreadable", reason))?;
            (Loaded::new(snapshot.file_name.as_ref(), content.to_vec(), snapshot.files)?, origin, snapshot.revision)
        }
    };
    Ok(Manifest::new(loaded, origin, revision))
}

/// With just the credentials that the management VM will have, so that a lack of them shows now.
async fn fetch(args: &Args, location: &str) -> Result<(Origin, crate::source::Snapshot), Failure> {
    let options = || args.repository.options(location, Credentials::from_env().without_personal_login());
    if !options().check_for_publishing()? {
        return Err(Failure::new("--git is a directory of this machine, which the management VM does not have"));
    }
    let source = Source::git(options())?;
    let origin = source.origin();
    let snapshot = git::read_once(source).await.map_err(|failure| {
        let note =
            "The management VM logs in only with LABFORM_GIT_SSH_KEY_FILE or LABFORM_GIT_TOKEN, so `up` does too";
        Failure::new(format!("{}\n{note}", failure.message()))
    })?;
    Ok((origin, snapshot))
}

async fn prepare<'a>(args: &'a Args, manifest: &'a Manifest) -> Result<Up<'a>, Failure> {
    let settings = args.connection.trust.confirmed_settings().await?;
    let (credentials, proxmox) = (capmox_credentials(&settings)?, Proxmox::new(settings)?);
    let has_management = manifest.loaded.target.lab.spec().management.is_some();
    let watch: Option<WatchFiles> = match &args.git {
        Some(_) if !has_management => {
            return Err(Failure::new(
                "--git needs `management`; `labform install` runs `watch` in a cluster of your own",
            ));
        }
        Some(location) => {
            let options = args.repository.options(location, Credentials::from_env());
            Some(watch::files(&options, &args.watch_flags, args.binary.as_deref(), &credentials)?)
        }
        None => None,
    };
    Ok(Up {
        args: &args.converge,
        manifest,
        brought: if has_management { None } else { Some(args.connection.kubernetes().await?) },
        config_dir: files::config_dir()?,
        providers: &args.providers,
        ignores_kubeconfig: has_management && args.connection.names_kubeconfig(),
        take_over: args.take_over,
        proxmox,
        credentials,
        watch,
        restore: None,
    })
}

pub fn capmox_credentials(settings: &Settings) -> Result<CapmoxCredentials, Failure> {
    Ok(CapmoxCredentials {
        url: settings.base_url()?,
        token: settings.token_id.clone(),
        secret: settings.secret.value().ok_or_else(|| Failure::new(settings.secret.advice()))?,
        root_ca: settings.authorities()?,
        insecure: settings.trust.insecure,
    })
}
