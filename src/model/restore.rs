//! The plan of a restore. It is also the JSON of `restore`: add fields, and never rename one.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::backup::Backup;
use super::desired::Desired;
use super::kind::ObjectKey;
use super::live::Live;
use super::proxmox::Observation;
use crate::base::diagnostic::Diagnostic;

/// All that a restore is planned and verified from.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub backup: &'a Backup,
    /// The management cluster to restore into.
    pub live: &'a Live,
    pub seen: &'a Observation,
    /// The manifest, if one is at hand.
    pub desired: Option<&'a Desired>,
    /// The VMIDs whose difference from the backup a person accepts.
    pub accepted: &'a BTreeSet<u32>,
}

impl Inputs<'_> {
    /// Whether the manifest says that this host is dead, and Proxmox does not say otherwise.
    pub fn is_lost(&self, node: &str) -> bool {
        self.desired.is_some_and(|desired| desired.is_lost(node)) && !self.seen.is_online(node)
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RestorePlan {
    pub lab: String,
    pub namespace: String,
    pub taken_at: Timestamp,
    pub clusters: Vec<ClusterPlan>,
    /// The objects to create that belong to no cluster.
    pub also_creates: Vec<String>,
    /// The reserved addresses that become free, since their VMs are gone.
    pub releases: Vec<String>,
    /// Those that can be made now, in order. What follows them is planned from their result.
    #[serde(skip)]
    pub writes: Vec<(ObjectKey, Write)>,
    #[serde(skip)]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterPlan {
    pub name: String,
    pub state: ClusterState,
    /// How many objects are still to be created.
    pub creates: usize,
    pub machines: Vec<MachineMatch>,
    pub vms_without_machine: Vec<ExtraVm>,
    /// Why it stays paused. Each has a warning too.
    pub holds: Vec<String>,
    /// Whether it was paused when the backup was taken, and so stays.
    pub was_paused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ClusterState {
    /// The management cluster does not have it.
    Absent,
    /// A restore has begun, and keeps it paused.
    Unfinished,
    /// It has been restored from this backup.
    Restored,
    /// The management cluster has it by other means, so it is left alone.
    Present,
    /// Proxmox has none of its VMs, so it is left out.
    Gone,
}

impl ClusterState {
    pub fn is_to_restore(self) -> bool {
        matches!(self, Self::Absent | Self::Unfinished)
    }
}

/// A machine of the backup, beside what Proxmox has now.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineMatch {
    pub name: String,
    pub control_plane: bool,
    pub vmid: Option<u32>,
    /// Where its VM is, or else where it was.
    pub node: Option<String>,
    pub state: MachineState,
    pub restored: bool,
    /// The name of the guest that has its VMID, if that is another name.
    pub found: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum MachineState {
    Agrees,
    /// Its VM is on another node.
    Moved,
    /// Its VM is off.
    Stopped,
    Gone,
    /// Its VMID holds another guest.
    VmidTaken,
    /// Its VM has another name, by which CAPMOX would not know it.
    Renamed,
    /// It was being made or deleted when the backup was taken.
    InFlight,
    /// It is on a lost host.
    Abandoned,
}

/// A VM of a cluster that no restored machine accounts for.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtraVm {
    pub vmid: u32,
    pub node: String,
    pub name: Option<String>,
    pub control_plane: bool,
    /// They are reserved.
    pub addresses: Vec<String>,
    /// Whether it has no others.
    pub addresses_known: bool,
}

/// It may hold a Secret, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub enum Write {
    Create(Value),
    /// A merge patch.
    Patch(Value),
    /// A merge patch of the status.
    Status(Value),
    /// Deletes the object with this UID, without its finalizers, so that no controller acts on the deletion.
    Discard(String),
}
