//! A Proxmox node, and the VMs on it.

use serde::Serialize;

use super::cluster::Stage;
use crate::base::path::Path;

/// What Proxmox did not tell is none.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    pub name: String,
    pub state: HostState,
    pub online: Option<bool>,
    pub maintenance: bool,
    /// Whether the manifest says that it is dead.
    pub lost: bool,
    /// The lab's machines on it.
    pub machines: usize,
    /// By all its guests, as CAPMOX counts.
    pub used_mib: Option<u64>,
    /// With every group at its `max`, and one rollout. It takes a manifest.
    pub full_scale_mib: Option<u64>,
    /// What the overcommit lets its guests have.
    pub total_mib: Option<u64>,
    pub installed_mib: Option<u64>,
    /// The lab's machines first. While Proxmox cannot be read, there are no others.
    pub vms: Vec<Vm>,
    pub templates: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HostState {
    Online,
    Offline,
    /// Proxmox has no node of this name.
    Absent,
    Unknown,
}

impl HostState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Online => "online",
            Self::Offline => "offline",
            Self::Absent => "not in the cluster",
            Self::Unknown => "unknown",
        }
    }
}

/// A guest, or a machine that is placed on the host and has none.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Vm {
    pub vmid: Option<u32>,
    pub name: Option<String>,
    pub role: VmRole,
    /// What it adds to its host's `used_mib`.
    pub memory_mib: Option<u64>,
    /// The path of a machine's group.
    pub group: Option<Path>,
    pub stage: Option<Stage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum VmRole {
    Machine,
    Stray,
    Abandoned,
    Other,
}

/// A VM with the tag of one of the lab's clusters, which no Machine accounts for.
#[derive(Clone, Debug, Serialize)]
pub struct StrayVm {
    pub vmid: u32,
    pub node: String,
    pub name: Option<String>,
    pub cluster: String,
    /// The VMID of a Machine's VM that has the same name.
    pub twin: Option<u32>,
}
