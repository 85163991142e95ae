//! `labform kubeconfig`.

use super::manifest::{self, refuse};
use super::output::{self, Format};
use super::{Exit, Failure, connection};
use crate::base::text::{closest, list};

#[derive(clap::Args)]
pub struct Args {
    /// A cluster under `clusters` or `attached`
    cluster: String,
    #[command(flatten)]
    manifest: manifest::Args,
    #[command(flatten)]
    connection: connection::Args,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let desired = match args.manifest.load() {
        Ok(loaded) => loaded.target.desired,
        Err(findings) => return refuse(Format::Text, None, &findings),
    };
    let built = desired.clusters.iter().map(|cluster| (cluster.name.as_str(), &desired.namespace));
    let clusters = built
        .chain(desired.attached.iter().map(|attached| (attached.cluster.name.as_str(), &attached.cluster.namespace)));
    let (name, names) = (&args.cluster, clusters.clone().map(|(name, _)| name));
    let Some((_, namespace)) = clusters.clone().find(|cluster| cluster.0 == name) else {
        let hint = match closest(name, names.clone()) {
            Some(meant) => format!("; did you mean `{meant}`?"),
            None if names.clone().next().is_none() => String::new(),
            None => format!("; it has {}", list(names)),
        };
        return Err(Failure::new(format!("{} has no cluster `{name}`{hint}", args.manifest.file.display())));
    };
    let Some(kubeconfig) = args.connection.kubernetes().await?.workload_kubeconfig(namespace, name).await? else {
        return Err(Failure::new(format!(
            "the Secret {namespace}/{name}-kubeconfig holds no kubeconfig yet. Cluster API writes it with the control plane; see `labform status`"
        )));
    };
    output::print(&kubeconfig)?;
    Ok(Exit::Done)
}
