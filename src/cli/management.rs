//! The copy of the management VM's kubeconfig that labform keeps, by which commands find that cluster unaided.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use crate::files;
use crate::kubernetes::{Error, Kubernetes};
use crate::manifest::Lab;
use crate::proxmox::{self, Proxmox};

const FOLDER: &str = "management";
const ENDING: &str = ".kubeconfig";
/// The VM renews its certificates long before they expire, so a copy of this age is still valid.
const FRESH_FOR: Duration = Duration::from_hours(30 * 24);

/// A lab's management VM, as its manifest names it.
pub struct ManagementVm {
    lab: String,
    vmid: u32,
    address: Ipv4Addr,
}

impl ManagementVm {
    pub fn of(lab: &Lab) -> Option<Self> {
        let (spec, management) = (lab.spec(), lab.spec().management.as_ref()?);
        Some(Self { lab: spec.name.to_string(), vmid: management.vmid.0, address: management.network.address?.addr() })
    }

    pub fn vmid(&self) -> u32 {
        self.vmid
    }

    /// With the address, so that two labs of one name never take each other's.
    pub fn copy_in(&self, config_dir: &Path) -> PathBuf {
        config_dir.join(FOLDER).join(format!("{}@{}{ENDING}", self.lab, self.address))
    }

    /// Reads the kubeconfig from the VM, and stores it if there is a place.
    pub async fn fetch(&self, proxmox: &Proxmox, copy: Option<&Path>) -> Result<(Kubernetes, SecretString), Error> {
        let read = async { proxmox.management_kubeconfig(&proxmox.management_vm(&self.lab, self.vmid).await?).await };
        let text = read.await.map_err(unavailable)?;
        let kubernetes = Kubernetes::from_text(text.expose_secret()).await?;
        if let Some(copy) = copy {
            let written = files::write_private(copy, text.expose_secret().as_bytes());
            written.map_err(|error| Error::Management(format!("cannot write {}: {error}", copy.display())))?;
        }
        Ok((kubernetes, text))
    }

    /// A copy that has aged is renewed if Proxmox allows. Without one, the VM is asked each time, and nothing is stored.
    pub async fn connect(
        &self,
        proxmox: impl FnOnce() -> Result<Proxmox, proxmox::Error>,
    ) -> Result<Kubernetes, Error> {
        let copy = files::config_dir().ok().map(|directory| self.copy_in(&directory));
        let Some((written, copy)) = copy.and_then(|copy| Some((copy.metadata().ok()?.modified().ok()?, copy))) else {
            return Ok(self.fetch(&proxmox().map_err(unavailable)?, None).await?.0);
        };
        if written.elapsed().is_ok_and(|age| age > FRESH_FOR)
            && let Ok(proxmox) = proxmox()
            && let Err(error) = self.fetch(&proxmox, Some(&copy)).await
        {
            tracing::debug!("keeping {}: {error}", copy.display());
        }
        Kubernetes::from_file(&copy).await
    }
}

fn unavailable(error: proxmox::Error) -> Error {
    let reason = error.to_string();
    Error::Management(format!("cannot get the management cluster's kubeconfig: {reason}. Or name one in KUBECONFIG"))
}

/// The stored copies of this lab, or of every lab.
pub fn copies(lab: Option<&str>) -> Vec<PathBuf> {
    let entries = files::config_dir().and_then(|directory| directory.join(FOLDER).read_dir());
    let is_wanted = |path: &PathBuf| {
        let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(ENDING)?.split_once('@'));
        name.is_some_and(|(own, _)| lab.is_none_or(|lab| lab == own))
    };
    entries.into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_wanted).collect()
}
