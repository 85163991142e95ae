//! A Proxmox cluster as it was seen.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::rights::Rights;
use super::vm::Slot;
use crate::model::live::Known;

/// Holds no figure that changes by itself, such as load or uptime: two equal observations mean nothing to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    /// The name of the Proxmox cluster; none for a standalone host.
    pub cluster: Option<String>,
    pub quorate: bool,
    /// Of the node that answered.
    pub release: Release,
    pub rights: Rights,
    /// Every node of the Proxmox cluster, declared or not.
    pub nodes: BTreeMap<String, Node>,
    /// Every VM and container by VMID; unknown when the token may not see them all.
    pub guests: Known<BTreeMap<u32, Guest>>,
    pub pools: Known<BTreeSet<String>>,
    /// A close look at the VMIDs that the manifest names, and at the VMs that are named like this lab's templates.
    pub slots: BTreeMap<u32, Known<Slot>>,
}

/// A Proxmox VE release, such as 8.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32);

impl Release {
    /// The first that imports a downloaded disk image.
    pub const IMPORTS: Release = Release(8, 4);
    /// The one to give advice for when there is no Proxmox to ask.
    pub const LATEST: Release = Release(9, 0);
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub address: Option<IpAddr>,
    pub online: bool,
    /// Unknown while the node is offline.
    pub memory_mib: Known<u64>,
    /// The enabled ones. Like `bridges`, read for declared nodes only.
    pub storages: Known<BTreeMap<String, Storage>>,
    pub bridges: Known<BTreeMap<String, Bridge>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Storage {
    /// The plugin, such as `lvmthin`.
    pub kind: String,
    /// What it may hold, such as `images` and `iso`.
    pub content: BTreeSet<String>,
    /// Whether it is mounted or reachable. If not, its sizes read as 0.
    pub active: bool,
    pub shared: bool,
    /// Whether disks take room only as they are written to.
    pub thin: bool,
    pub total_gib: u64,
    pub free_gib: u64,
}

impl Storage {
    pub fn takes(&self, content: &str) -> bool {
        self.active && self.content.contains(content)
    }

    /// Whether its volumes are files, which may be qcow2.
    pub fn holds_files(&self) -> bool {
        matches!(self.kind.as_str(), "dir" | "nfs" | "cifs" | "glusterfs" | "cephfs")
    }

    /// Whether making a template renames its disks from `vm-` to `base-`. Plain LVM and iSCSI do not.
    pub fn has_base_images(&self) -> bool {
        self.holds_files() || matches!(self.kind.as_str(), "lvmthin" | "zfspool" | "zfs" | "rbd" | "btrfs")
    }
}

/// A bridge or an SDN vnet, with the host's own address on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bridge {
    pub address: Option<IpNet>,
    pub gateway: Option<IpAddr>,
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
