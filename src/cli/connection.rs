//! The flags and variables that say where the management cluster and Proxmox are.

use super::management::{self, ManagementVm};
use super::trust;
use crate::kubernetes::{self, Kubernetes};
use crate::manifest::Lab;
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

    pub fn names_kubeconfig(&self) -> bool {
        self.context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|files| !files.is_empty())
    }

    /// Unless a kubeconfig is named, a lab that has a management VM is never looked for anywhere else.
    pub async fn kubernetes_of(&self, lab: &Lab) -> Result<Kubernetes, kubernetes::Error> {
        match ManagementVm::of(lab).filter(|_| !self.names_kubeconfig()) {
            Some(vm) => vm.connect(|| self.proxmox()).await,
            None => self.kubernetes().await,
        }
    }

    /// For when there is no manifest: the management VM that `up` has made from here, if only one fits.
    pub async fn kubernetes_by_name(&self, lab: Option<&str>) -> Result<Kubernetes, kubernetes::Error> {
        match &management::copies(lab)[..] {
            [copy] if !self.names_kubeconfig() => Kubernetes::from_file(copy).await,
            _ => self.kubernetes().await,
        }
    }

    pub fn proxmox(&self) -> Result<Proxmox, proxmox::Error> {
        Proxmox::new(self.trust.settings()?)
    }

    /// Without Proxmox a plan still covers Kubernetes, and says what is missing.
    pub async fn reconciler(&self, lab: &Lab, listener: Listener) -> Result<Reconciler, kubernetes::Error> {
        Ok(Reconciler::new(self.kubernetes_of(lab).await?, self.proxmox().map_err(|error| error.to_string()), listener))
    }
}
