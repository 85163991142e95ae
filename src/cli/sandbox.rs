//! `labform sandbox`.

use std::path::{Path, PathBuf};

use clap::ValueHint;

use super::manifest::{self, DEFAULT_FILE};
use super::{Exit, Failure, output, signals};
use crate::manifest::Lab;
use crate::sandbox::{Generation, Options, Sandbox, shell_quoted};

#[derive(clap::Args)]
pub struct Args {
    /// Where to keep credentials, logs and the `env` file
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    dir: PathBuf,
    /// The lab whose nodes, storages, bridges and templates to simulate [default: lab.yaml, else the reference lab]
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// Run no stand-ins for the Cluster API controllers, so that no machine ever appears
    #[arg(long)]
    no_controllers: bool,
    /// The major version of Proxmox VE to simulate
    #[arg(long, value_name = "8|9", default_value_t = 9, value_parser = clap::value_parser!(u8).range(8..=9))]
    proxmox_version: u8,
    /// Use another sandbox's API server, with stand-ins for the lab's namespace only
    #[arg(long, hide = true, value_name = "KUBECONFIG")]
    join: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let mut termination = std::pin::pin!(signals::termination()?);
    let file = args.file.as_deref().or(Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists()));
    let lab = load(file)?;
    let generation = if args.proxmox_version == 8 { Generation::Pve8 } else { Generation::Pve9 };
    let options = Options {
        dir: &args.dir,
        lab: &lab,
        controllers: !args.no_controllers,
        generation,
        join: args.join.as_deref(),
    };
    let mut sandbox = tokio::select! {
        started = Sandbox::start(options) => started?,
        () = &mut termination => return Ok(Exit::Done),
    };
    let controllers = if args.no_controllers { "none" } else { "stand-ins for Cluster API and CAPMOX" };
    output::note(&format!(
        "The sandbox is ready. Ctrl-C stops it.\n\n  \
         Kubernetes    a real kube-apiserver and etcd\n  \
         CRDs          {}\n  \
         Controllers   {controllers}\n  \
         Proxmox VE {}  simulated at {}, for {}\n\n\
         In another terminal:\n\n  . {}\n",
        sandbox.crds(),
        args.proxmox_version,
        sandbox.proxmox_url(),
        file.map_or("the reference lab".into(), |file| file.display().to_string()),
        shell_quoted(&sandbox.env_file().display().to_string()),
    ));
    let outcome = tokio::select! {
        error = sandbox.failure() => Err(error.into()),
        () = termination => Ok(Exit::Done),
    };
    sandbox.stop().await;
    outcome
}

fn load(file: Option<&Path>) -> Result<Lab, Failure> {
    let name = file.map_or(DEFAULT_FILE.into(), |file| file.display().to_string());
    let content = file.map_or_else(|| Ok(include_bytes!("../../lab.yaml").to_vec()), manifest::read);
    content.and_then(|content| Lab::parse(&name, content)).map_err(|diagnostics| {
        output::note(&crate::report::diagnostics::text(&diagnostics));
        Failure::new(format!("the sandbox takes its hardware from {name}, which has errors"))
    })
}
