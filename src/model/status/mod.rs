//! How a lab stands right now. `status`, the page and the metrics only print it.
//!
//! It is also the JSON of `status`: add fields, and never rename one.

mod cluster;
mod host;
mod labs;
mod pause;
mod problem;

use std::collections::HashSet;

use jiff::Timestamp;
use serde::Serialize;

pub use self::cluster::{Addon, Addresses, Autoscaler, Cluster, Condition, Group, Machine, Manifest, Shape, Stage};
pub use self::host::{Host, HostState, StrayVm, Vm, VmRole};
pub use self::labs::{FoundLabs, LabCluster};
pub use self::pause::{Forecast, Nodes, PauseReport, Repair};
pub use self::problem::{AbandonedVm, Certificates, Problem, Whereabouts};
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
    /// Whether the groups and machines could be read.
    pub kubernetes: Condition,
    /// Whether the hosts and VMs could be read. None if it was not asked.
    pub proxmox: Option<Condition>,
    pub problems: Vec<Problem>,
    pub holds: Vec<Hold>,
    pub hosts: Vec<Host>,
    pub clusters: Vec<Cluster>,
    pub stray_vms: Vec<StrayVm>,
    pub abandoned_vms: Vec<AbandonedVm>,
    #[serde(skip)]
    pub diagnostics: Vec<Diagnostic>,
}

impl Status {
    /// Whether something is down or stuck now, or cannot be seen.
    pub fn needs_attention(&self) -> bool {
        self.proxmox.iter().chain([&self.kubernetes]).any(|side| !side.healthy)
            || self.problems.iter().any(|problem| problem.urgent)
            || self.machines().any(|machine| machine.stuck)
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.clusters.iter().flat_map(|cluster| &cluster.groups)
    }

    /// Those that are not available.
    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.clusters.iter().flat_map(|cluster| &cluster.machines)
    }

    /// The machines whose way out is under the problems.
    pub fn explained_machines(&self) -> HashSet<&String> {
        self.problems.iter().filter(|problem| problem.urgent).flat_map(|problem| &problem.machines).collect()
    }

    /// None if the Lease cannot be read, or there is nothing to back up.
    pub fn backup(&self) -> Option<&LastBackup> {
        self.last_backup.as_ref().filter(|_| self.clusters.iter().any(|cluster| !cluster.attached))
    }
}

/// Steps that wait for a person, for one reason.
#[derive(Clone, Debug, Serialize)]
pub struct Hold {
    /// The narrowest place that covers them all.
    pub path: Path,
    pub reason: String,
    pub steps: usize,
}
