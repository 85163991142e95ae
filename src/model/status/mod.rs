//! How a lab stands right now. It is also the JSON of `status`: add fields, and never rename one.

mod labs;
mod pause;
mod problem;

use jiff::Timestamp;
use serde::Serialize;

pub use self::labs::{FoundLabs, LabCluster};
pub use self::pause::{Forecast, Nodes, PauseReport, Repair};
pub use self::problem::{AbandonedVm, Certificates, Problem, Whereabouts};
use super::pause::Pause;
use super::record::{LastBackup, Record};
use super::revision::Revision;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub lab: String,
    pub namespace: String,
    /// Of the manifest that the lab was compared with, if there is one.
    pub revision: Option<Revision>,
    /// What the lab's Lease remembers; none if that cannot be read.
    pub applied: Option<Record>,
    /// The `apply` or `watch` that the Lease names.
    pub writer: Option<String>,
    /// None if the Lease cannot be read.
    pub last_backup: Option<LastBackup>,
    #[serde(skip)]
    pub read_at: Timestamp,
    /// The steps between the live lab and the manifest, held ones included.
    pub pending_steps: Option<usize>,
    pub problems: Vec<Problem>,
    pub holds: Vec<Hold>,
    pub hosts: Vec<Host>,
    pub clusters: Vec<Cluster>,
    pub stray_vms: Vec<StrayVm>,
    pub abandoned_vms: Vec<AbandonedVm>,
    #[serde(skip)]
    pub diagnostics: Vec<Diagnostic>,
}

/// Steps that wait for a person, for one reason.
#[derive(Clone, Debug, Serialize)]
pub struct Hold {
    /// The narrowest place that covers them all.
    pub path: Path,
    pub reason: String,
    pub steps: usize,
}

/// A Proxmox node. What Proxmox did not tell is none.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    pub name: String,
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
    pub total_mib: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cluster {
    pub name: String,
    pub namespace: String,
    pub attached: bool,
    pub state: Condition,
    /// Only one that `labform pause` made.
    pub pause: Option<Pause>,
    pub version: Option<String>,
    pub addresses: Option<Addresses>,
    pub certificates: Option<Certificates>,
    pub groups: Vec<Group>,
    /// None if no group has bounds.
    pub autoscaler: Option<Autoscaler>,
    pub addons: Vec<Addon>,
    /// Those that are not available.
    pub machines: Vec<Machine>,
}

/// A state in a word or two that a program can match, and the reason for people.
#[derive(Clone, Debug, Serialize)]
pub struct Condition {
    pub code: &'static str,
    pub healthy: bool,
    pub detail: Option<String>,
}

impl Condition {
    pub fn healthy(code: &'static str) -> Self {
        Self { code, healthy: true, detail: None }
    }

    pub fn unhealthy(code: &'static str, detail: impl Into<String>) -> Self {
        Self { code, healthy: false, detail: Some(detail.into()).filter(|detail| !detail.is_empty()) }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Addresses {
    pub used: usize,
    pub total: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub name: String,
    pub path: Path,
    pub min: u32,
    /// How many machines it asks for.
    pub now: Option<u32>,
    pub max: u32,
    pub available: Option<usize>,
    pub state: Condition,
}

#[derive(Clone, Debug, Serialize)]
pub struct Autoscaler {
    pub image: Option<String>,
    pub state: Condition,
}

#[derive(Clone, Debug, Serialize)]
pub struct Addon {
    pub name: String,
    pub version: String,
    pub state: Condition,
}

#[derive(Clone, Debug, Serialize)]
pub struct Machine {
    pub name: String,
    pub node: Option<String>,
    pub vmid: Option<u32>,
    /// Whether it needs a person, as opposed to more time.
    pub stuck: bool,
    pub cause: &'static str,
    pub detail: String,
    pub fix: Option<String>,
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
