//! `labform kubeconfig`.

use secrecy::ExposeSecret;

use super::lab::{self, Choice, hint};
use super::management::ManagementVm;
use super::manifest::{Loaded, refuse};
use super::output::{self, Format};
use super::{Exit, Failure, connection};
use crate::files;

#[derive(clap::Args)]
pub struct Args {
    /// A cluster that the lab builds or has attached
    #[arg(required_unless_present = "management")]
    cluster: Option<String>,
    /// Read the management cluster's from its VM, store it for labform's own use, and print it
    #[arg(long, conflicts_with_all = ["cluster", "lab", "namespace", "context"])]
    management: bool,
    #[command(flatten)]
    lab: lab::Args,
    #[command(flatten)]
    connection: connection::Args,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let Some(name) = &args.cluster else { return of_management(args).await };
    let (namespace, kubernetes) = match args.lab.choose() {
        Err(findings) => return refuse(Format::Text, None, &findings),
        Ok(Choice::Manifest(loaded)) => {
            (declared_namespace(&loaded, name)?, args.connection.kubernetes_of(&loaded.target.lab).await?)
        }
        Ok(Choice::Search(search)) => {
            let kubernetes = search.connect(&args.connection).await?;
            let found = match search.cluster(&kubernetes, name).await {
                Ok(found) => found,
                Err(finding) => return refuse(Format::Text, None, &search.failure(finding)),
            };
            search.note(&found.lab, &found.namespace).inspect(|note| output::note(note));
            (found.cluster.namespace, kubernetes)
        }
    };
    let Some(kubeconfig) = kubernetes.workload_kubeconfig(&namespace, name).await? else {
        return Err(Failure::new(format!(
            "the Secret {namespace}/{name}-kubeconfig holds no kubeconfig yet. Cluster API writes it with the control plane; see `labform status`"
        )));
    };
    output::print(&kubeconfig)?;
    Ok(Exit::Done)
}

async fn of_management(args: &Args) -> Result<Exit, Failure> {
    let vm = match args.lab.choose() {
        Ok(Choice::Manifest(loaded)) => ManagementVm::of(&loaded.target.lab),
        Ok(Choice::Search(search)) if search.manifest_faults.is_empty() => None,
        Ok(Choice::Search(search)) => return refuse(Format::Text, None, &search.manifest_faults),
        Err(findings) => return refuse(Format::Text, None, &findings),
    };
    let vm =
        vm.ok_or_else(|| Failure::new("--management needs a manifest that has `management`; name one with -f FILE"))?;
    let (_, text) = vm.fetch(&args.connection.proxmox()?, Some(&vm.copy_in(&files::config_dir()?))).await?;
    output::print(text.expose_secret())?;
    Ok(Exit::Done)
}

fn declared_namespace(loaded: &Loaded, name: &str) -> Result<String, Failure> {
    let desired = &loaded.target.desired;
    let built = desired.clusters.iter().map(|cluster| (cluster.name.as_str(), &desired.namespace));
    let clusters = built
        .chain(desired.attached.iter().map(|attached| (attached.cluster.name.as_str(), &attached.cluster.namespace)));
    match clusters.clone().find(|cluster| cluster.0 == name) {
        Some((_, namespace)) => Ok(namespace.clone()),
        None => {
            let hint = hint(name, clusters.map(|(name, _)| name));
            Err(Failure::new(format!("{} has no cluster `{name}`{hint}", loaded.file.display())))
        }
    }
}
