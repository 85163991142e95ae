//! Proxmox as the manifest wants it, as it was observed, and the work between the two.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;

use super::live::Known;
use crate::base::path::Path;
use crate::base::version::Version;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WantedProxmox {
    /// Refuse to act on a Proxmox cluster of another name.
    pub cluster: Option<String>,
    /// The share of a node's memory that guests may be given, in percent.
    pub memory_overcommit: u32,
    pub credentials_secret: Option<String>,
    pub nodes: BTreeMap<String, WantedNode>,
    pub templates: BTreeMap<String, WantedTemplate>,
    /// Resource pools, each with the manifest path that asks for it.
    pub pools: BTreeMap<String, Path>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WantedNode {
    /// Where VM disks go, those of our templates included.
    pub storage: String,
    pub maintenance: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WantedTemplate {
    pub kubernetes: Version,
    /// Node to VMID.
    pub vmids: BTreeMap<String, u32>,
    pub origin: TemplateOrigin,
    /// Its one VMID is on shared storage and serves every node.
    pub shared: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TemplateOrigin {
    /// Every VMID exists, and is only checked.
    Existing,
    /// This node's VMID exists, and the others are our copies of it.
    CopyFrom(String),
    /// We build every VMID.
    Image(Image),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Image {
    pub url: String,
    pub sha256: String,
    /// The storage that the file is downloaded to.
    pub storage: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProxmoxState {
    /// The manifest has no `proxmox` block, so nothing was asked.
    Unused,
    /// `plan --against`: exactly what the other manifest wants is taken to exist.
    Assumed(WantedProxmox),
    /// Nothing is known, for this reason.
    Unknown(String),
    Observed(Observation),
}

impl ProxmoxState {
    pub fn observed(&self) -> Option<&Observation> {
        match self {
            ProxmoxState::Observed(observation) => Some(observation),
            _ => None,
        }
    }
}

/// Holds no figure that changes by itself, such as load or uptime: two equal observations mean nothing to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    /// Every node of the Proxmox cluster, declared or not.
    pub nodes: BTreeMap<String, Node>,
    /// Every VM and container by VMID; unknown when the token may not see them all.
    pub guests: Known<BTreeMap<u32, Guest>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub address: Option<IpAddr>,
    /// Unknown while the node is offline.
    pub memory_mib: Known<u64>,
    pub storages: Known<BTreeMap<String, Storage>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Storage {
    pub shared: bool,
    /// Whether disks take room only as they are written to.
    pub thin: bool,
    pub total_gib: u64,
    pub free_gib: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Guest {
    pub node: String,
    pub name: Option<String>,
    pub is_template: bool,
    /// The configured maximum, which CAPMOX counts whether or not the guest runs.
    pub memory_mib: u64,
    /// In lower case.
    pub tags: Vec<String>,
}

/// A write to Proxmox. It states the goal and not the progress, so it is the same before and after an interruption.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum ProxmoxWork {
    CreatePool { pool: String },
}
