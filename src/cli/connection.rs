//! The flags and variables that say where the management cluster and Proxmox are.

use super::trust;
use crate::kubernetes::{self, Kubernetes};
use crate::model::outcome::Listener;
use crate::proxmox::{self, Proxmox};
use crate::reconcile::Reconciler;

#[derive(clap::Args)]
#[group(id = "connection")]
#[command(
    next_help_heading = "Connection (see also KUBECONFIG, PROXMOX_URL, PROXMOX_TOKEN, PROXMOX_SECRET[_FILE], PROXMOX_CA_FILE)"
)]
pub struct Args {
    /// The kubeconfig context of the management cluster [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    #[command(flatten)]
    pub trust: trust::Args,
}

impl Args {
    pub async fn kubernetes(&self) -> Result<Kubernetes, kubernetes::Error> {
        Kubernetes::connect(self.context.as_deref()).await
    }

    pub fn proxmox(&self) -> Result<Proxmox, proxmox::Error> {
        Proxmox::new(self.trust.settings()?)
    }

    /// Without Proxmox a plan still covers Kubernetes, and says what is missing.
    pub async fn reconciler(&self, listener: Listener) -> Result<Reconciler, kubernetes::Error> {
        Ok(Reconciler::new(self.kubernetes().await?, self.proxmox().map_err(|error| error.to_string()), listener))
    }
}
