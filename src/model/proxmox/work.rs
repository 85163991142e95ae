//! The writes that labform makes to Proxmox.

use std::collections::BTreeMap;

use super::abandoned::AbandonedVm;
use super::marker::Marker;
use super::wanted::Image;

/// A write to Proxmox. It states the goal and not the progress, so it is the same before and after an interruption.
#[derive(Clone, Debug, PartialEq)]
pub enum ProxmoxWork {
    CreatePool {
        pool: String,
    },
    Copy(CopyTemplate),
    Build(BuildTemplate),
    /// Deletes the VM that carries exactly this mark.
    Retire(Marker),
    StartOnBoot(StartOnBoot),
    /// Stops and deletes the VM that has exactly this UUID.
    Destroy(AbandonedVm),
}

impl ProxmoxWork {
    /// The mark of the template that it makes or deletes.
    pub fn marker(&self) -> Option<&Marker> {
        match self {
            ProxmoxWork::CreatePool { .. } | ProxmoxWork::StartOnBoot(_) | ProxmoxWork::Destroy(_) => None,
            ProxmoxWork::Copy(CopyTemplate { marker, .. })
            | ProxmoxWork::Build(BuildTemplate { marker, .. })
            | ProxmoxWork::Retire(marker) => Some(marker),
        }
    }
}

/// A variant is a copy whose mark names hardware. Only a variant can stay on the node of its source.
#[derive(Clone, Debug, PartialEq)]
pub struct CopyTemplate {
    pub marker: Marker,
    pub source: u32,
    pub from: String,
    pub to: String,
    pub route: Route,
    pub start_on_boot: bool,
    /// The paths on which it takes `Mapping.Use`.
    pub mapping_paths: Vec<String>,
}

/// Proxmox clones on the source's node only, so a copy is made there and then migrated.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// The storage on the source's node that takes the clone.
    pub staging: String,
    /// Whether the clone must be raw files, for the other storage to read them.
    pub raw: bool,
    /// The storage that holds the copy in the end.
    pub landing: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BuildTemplate {
    pub marker: Marker,
    pub node: String,
    pub storage: String,
    pub image: Image,
    pub start_on_boot: bool,
}

/// Sets `onboot` for a cluster. The same step sets it on each further VM that appears.
#[derive(Clone, Debug, PartialEq)]
pub struct StartOnBoot {
    pub cluster: String,
    pub is_on: bool,
    /// The VMs and templates that lack the setting just now: each VMID with the `identity` that the plan saw on it.
    pub vms: BTreeMap<u32, String>,
}
