//! A cluster's persistent volumes, which proxmox-csi-plugin keeps as Proxmox disks.

use std::collections::BTreeMap;

use crate::base::path::Path;

/// The name of the chart, and of labform's release of it.
pub const CHART: &str = "proxmox-csi-plugin";
/// The plugin names its disks after this VMID. Destroying a guest that has it destroys them.
pub const DEFAULT_OWNER: u32 = 9999;

#[derive(Clone, Debug)]
pub struct Volumes {
    pub path: Path,
    pub owner: u32,
    /// The storage of each class.
    pub classes: BTreeMap<String, String>,
}
