//! Proxmox disks as a cluster's persistent volumes.

use super::names::{Name, ObjectName, ProxmoxId, Region, Word};
use crate::manifest::input::{Count, Named, Raw, Text, record};
use crate::model::volumes::DEFAULT_OWNER;

record! {
    /// Proxmox disks as persistent volumes, through proxmox-csi-plugin. Adding it replaces the workers.
    pub struct Volumes {
        /// The name that the plugin's configuration gives this Proxmox cluster. It cannot change later.
        #[example = "home"]
        pub region: Text<Region>,
        /// A Secret in the cluster's kube-system namespace, with the plugin's `config.yaml` and perhaps a `ca.crt`.
        #[example = "proxmox-csi"]
        pub config_secret: Text<ObjectName>,
        /// The VMID that owns the disks: `controllerVmID` in that file. No guest may have it. Default: 9999.
        #[example = "9999"]
        pub vmid: Option<Count<101, 999_999_999>>,
        /// StorageClasses by name, each with its Proxmox storage. A class's storage cannot change later. At least one
        /// is required.
        #[example = "{local: local-lvm}"]
        pub classes: Named<Name, Text<ProxmoxId>>,
        /// The class of claims that name none. Default: no class.
        #[example = "local"]
        pub default_class: Option<Text<Name>>,
        /// The version of the plugin's chart. Default: 0.5.9.
        #[example = "0.5.9"]
        pub version: Option<Text<Word>>,
        /// Helm values, merged over labform's.
        #[example = "{replicaCount: 2}"]
        pub values: Option<Raw>,
    }
}

impl Volumes {
    pub fn owner(&self) -> u32 {
        self.vmid.map_or(DEFAULT_OWNER, |vmid| vmid.0)
    }
}
