//! What a simulated Proxmox VE holds when it starts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// None is a standalone host, which has exactly one node.
    pub cluster_name: Option<String>,
    pub nodes: Vec<NodeSetup>,
    pub storages: Vec<StorageSetup>,
    /// Linux bridges, present on every node, each with its MTU if it states one.
    pub bridges: BTreeMap<String, Option<u32>>,
    /// PCI resource mappings, each with one device on every node.
    pub mappings: BTreeSet<String>,
    /// Custom CPU models, without `custom-`.
    pub cpu_models: BTreeSet<String>,
    pub templates: Vec<TemplateSetup>,
    pub generation: Generation,
    /// Where API requests are written, as JSON lines.
    pub request_log: Option<PathBuf>,
}

/// A node with 64 GiB and 16 cores. Its address is reported, and never listened on.
#[derive(Clone, Debug)]
pub struct NodeSetup {
    pub name: String,
    pub address: IpAddr,
}

/// A storage of 1 TiB: on each of its nodes, or in all when it is shared.
#[derive(Clone, Debug)]
pub struct StorageSetup {
    pub id: String,
    /// Proxmox's storage type: `dir`, `lvm`, `lvmthin`, `zfspool`, `rbd`, `nfs` and so on.
    pub kind: String,
    pub shared: bool,
    pub content: Vec<String>,
    /// Empty means every node.
    pub nodes: Vec<String>,
}

/// A template that is fit for CAPMOX: a 10G `scsi0` to boot from, the guest agent on, `onboot` set and `ide0` free.
#[derive(Clone, Debug)]
pub struct TemplateSetup {
    pub node: String,
    pub vmid: u32,
    pub name: String,
    pub storage: String,
    pub bridge: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Generation {
    Pve8,
    #[default]
    Pve9,
}
