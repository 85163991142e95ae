//! `labform doctor`.

use std::path::Path;
use std::sync::Arc;

use super::manifest::{self, DEFAULT_FILE};
use super::output::{self, Format};
use super::{Exit, Failure, connection};
use crate::base::diagnostic::Diagnostic;
use crate::inspect::doctor::{Inputs, Unavailable, check, placement};
use crate::kubernetes::Kubernetes;
use crate::model::checkup::{Management, Verdict};
use crate::model::desired::Desired;
use crate::model::live::Live;
use crate::model::proxmox::{ProxmoxState, asks_more_of_capmox};
use crate::proxmox::{self, Proxmox, Settings};
use crate::reconcile::Target;
use crate::{plan, report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    manifest: manifest::Args,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    connection: connection::Args,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    // doctor also runs before there is a manifest.
    let file = &args.manifest.file;
    let loaded = (file != Path::new(DEFAULT_FILE) || file.exists()).then(|| args.manifest.load());
    let target = loaded.iter().flatten().next().map(|loaded| &loaded.target);
    let desired = target.map(|target| &*target.desired);

    // The management VM's kubeconfig may have to be read through Proxmox.
    let settings = args.connection.trust.confirmed_settings().await;
    let ca_file = settings.as_ref().ok().and_then(Settings::authority_file).map(|file| file.display().to_string());
    let kubernetes = match target {
        Some(target) => args.connection.kubernetes_of(&target.lab).await,
        None => args.connection.kubernetes_by_name(None).await,
    };
    let kubernetes = kubernetes.map_err(|error| Unavailable::Unconfigured(error.to_string()));
    let proxmox = settings.and_then(Proxmox::new).map_err(|error| match error {
        proxmox::Error::Unconfigured(_) => Unavailable::Unconfigured(error.to_string()),
        _ => Unavailable::Unreachable(error.to_string()),
    });
    let (management, mut state) = tokio::join!(management(&kubernetes, desired), state(&proxmox, desired));

    let (mut has_qdevice, mut capmox_rights) = (None, None);
    if let (Ok(proxmox), Some(seen)) = (&proxmox, state.observed()) {
        if seen.nodes.len() == 2 {
            has_qdevice = proxmox.has_qdevice().await.ok();
        }
        if let Some(token) = management.iter().find_map(|found| found.capmox_credentials()?.token.as_ref()) {
            capmox_rights = Some(proxmox.rights_of(token).await.map_err(|error| error.to_string()));
        }
    }
    if let (ProxmoxState::Observed(seen), Some(wanted)) =
        (Arc::make_mut(&mut state), desired.and_then(|lab| lab.proxmox.as_ref()))
        && asks_more_of_capmox(wanted, seen)
    {
        seen.hardware.capmox_rights.clone_from(&capmox_rights);
    }
    let diagnostics = match &loaded {
        Some(Ok(loaded)) => {
            let reachable = kubernetes.as_ref().ok().filter(|_| management.is_ok());
            Some(lab_findings(&loaded.target, reachable, &state).await)
        }
        Some(Err(findings)) => Some(findings.clone()),
        None => None,
    };
    let checkup = check(&Inputs {
        file: &file.display().to_string(),
        desired,
        diagnostics: diagnostics.as_deref(),
        management,
        proxmox: proxmox.map(|_| &*state),
        insecure: args.connection.trust.proxmox_insecure,
        ca_file,
        has_qdevice,
        capmox_rights,
    });
    match args.output {
        Format::Text => output::print_styled(&report::doctor::text(&checkup))?,
        Format::Json => output::print_json(&report::doctor::json(&checkup))?,
    }
    Ok(if checkup.count(Verdict::Error) > 0 { Exit::Failed } else { Exit::Done })
}

async fn management(
    kubernetes: &Result<Kubernetes, Unavailable>,
    lab: Option<&Desired>,
) -> Result<Management, Unavailable> {
    kubernetes.clone()?.checkup(lab).await.map_err(|error| Unavailable::Unreachable(error.to_string()))
}

async fn state(proxmox: &Result<Proxmox, Unavailable>, lab: Option<&Desired>) -> Arc<ProxmoxState> {
    Arc::new(match (proxmox, lab) {
        (Ok(proxmox), Some(lab)) => proxmox.observe(lab).await,
        (Ok(proxmox), None) => proxmox.observe_all().await,
        (Err(_), _) => ProxmoxState::Unused,
    })
}

/// What the offline checks, and those of nodes, templates, placement and attached clusters, say.
async fn lab_findings(target: &Target, kubernetes: Option<&Kubernetes>, state: &Arc<ProxmoxState>) -> Vec<Diagnostic> {
    let desired = &target.desired;
    let (listings, record) = match kubernetes {
        Some(kubernetes) => {
            let (lab, namespace) = (&desired.lab, &desired.namespace);
            tokio::join!(kubernetes.observe(lab, namespace), async { kubernetes.record(lab, namespace).await.ok() })
        }
        None => Default::default(),
    };
    let live = &Live { proxmox: state.clone(), ..Live::of(listings) };
    let mut findings = plan::proxmox_findings(desired, live);
    findings.extend(placement::findings(desired, live, record.map(|record| record.holder.is_some())));
    if let Some(kubernetes) = kubernetes.filter(|_| !desired.attached.is_empty()) {
        let attached = plan::attached_findings(desired, live, &kubernetes.observe_attached(desired).await);
        findings.extend(
            attached.into_iter().filter(|found| !target.lab.warnings().iter().any(|it| it.message == found.message)),
        );
    }
    findings.extend_from_slice(target.lab.warnings());
    target.lab.locate(&mut findings);
    findings
}
