//! A lab's management state at one moment, and the marks that backups and restores leave in a management cluster.
//!
//! The marks are stored in users' clusters as JSON: add fields, and never rename one.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::kind::Kind;
use super::live::{Live, LiveObject};
use super::marks;
use super::proxmox::Observation;
use super::record::Record;

/// It holds Secrets, so it has no `Debug`.
pub struct Backup {
    pub lab: String,
    pub namespace: String,
    /// It also tells one backup from another.
    pub taken_at: Timestamp,
    pub server: Option<Server>,
    pub record: Record,
    /// With a listing for each of `KINDS`.
    pub objects: Live,
}

impl Backup {
    /// In the order in which they are restored. The paused Cluster comes before all that its pause stops, and an
    /// address before its claim, which would otherwise be given another.
    pub const KINDS: [Kind; 23] = [
        Kind::Cluster,
        Kind::Secret,
        Kind::ConfigMap,
        Kind::ProxmoxCluster,
        Kind::IpPool,
        Kind::IpAddress,
        Kind::IpAddressClaim,
        Kind::ProxmoxMachineTemplate,
        Kind::KubeadmConfigTemplate,
        Kind::KubeadmConfig,
        Kind::ProxmoxMachine,
        Kind::Machine,
        Kind::MachineSet,
        Kind::MachineDeployment,
        Kind::KubeadmControlPlane,
        Kind::MachineHealthCheck,
        Kind::ClusterResourceSetBinding,
        Kind::ClusterResourceSet,
        Kind::HelmChartProxy,
        Kind::ServiceAccount,
        Kind::Role,
        Kind::RoleBinding,
        Kind::Deployment,
    ];

    pub fn all(&self) -> impl Iterator<Item = &LiveObject> {
        Self::KINDS.into_iter().flat_map(|kind| self.objects.all(kind))
    }

    pub fn clusters(&self) -> impl Iterator<Item = &LiveObject> {
        self.objects.built_clusters(&self.lab)
    }
}

/// The API server of a management cluster. Its address may go to its successor, but its authorities do not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    pub url: String,
    /// Certificates in DER, in base64.
    pub authorities: Vec<String>,
}

/// On a restored Cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestoreMark {
    /// When the backup was taken.
    pub backup: Timestamp,
    pub finished: bool,
}

impl RestoreMark {
    pub fn of(cluster: &LiveObject) -> Option<Self> {
        serde_json::from_str(cluster.annotation(marks::RESTORE)?).ok()
    }

    /// The mark of a Cluster that a restore still keeps paused. It outlives a pause that somebody ends by hand, and must
    /// not claim a later one of `labform pause`.
    pub fn unfinished(cluster: &LiveObject) -> Option<Self> {
        let is_untouched = cluster.body["spec"]["paused"] == true && cluster.annotation(marks::PAUSE).is_none();
        Self::of(cluster).filter(|mark| !mark.finished && is_untouched)
    }
}

/// On an IPAddress that keeps the address of a VM without a Machine from being given out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reservation {
    pub cluster: String,
    pub vmid: u32,
    /// Its SMBIOS UUID, if that could be read.
    pub uuid: Option<String>,
}

impl Reservation {
    pub fn of(address: &LiveObject) -> Option<Self> {
        serde_json::from_str(address.annotation(marks::RESERVED)?).ok()
    }

    /// Whether its VM is known to be gone. One whose UUID was not read is known by the tag of its address.
    pub fn is_spent(&self, address: &LiveObject, seen: &Observation) -> bool {
        let tag = format!("{}{}", marks::ADDRESS_TAG, address.text("/spec/address").unwrap_or_default());
        let guest = seen.guests.as_ref().ok().and_then(|guests| guests.get(&self.vmid));
        seen.lacks(self.vmid, self.uuid.as_deref())
            || self.uuid.is_none() && guest.is_some_and(|guest| !guest.tags.contains(&tag))
    }
}

impl Observation {
    /// Whether this VM is known to exist no longer.
    pub fn lacks(&self, vmid: u32, uuid: Option<&str>) -> bool {
        let Ok(guests) = &self.guests else { return false };
        let found = self.machine_vms.get(&vmid).and_then(|vm| vm.uuid.as_deref());
        guests.get(&vmid).is_none_or(|guest| guest.is_container || guest.is_template)
            || found.zip(uuid).is_some_and(|(found, noted)| found != noted)
    }
}
