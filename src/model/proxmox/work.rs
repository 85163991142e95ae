//! The writes that labform makes to Proxmox.

use std::collections::BTreeMap;

use super::abandoned::AbandonedVm;
use super::management::ManagementMark;
use super::marker::Marker;
use super::seed::Seed;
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
    /// Makes the management VM, finishes it, or starts it. It never deletes it.
    Management(Box<MakeManagement>),
}

impl ProxmoxWork {
    /// What it boots a VM with, if it does.
    pub fn seed(&self) -> Option<&Seed> {
        match self {
            ProxmoxWork::Build(build) => build.seed.as_deref(),
            ProxmoxWork::Management(work) => Some(&work.seed),
            ProxmoxWork::CreatePool { .. }
            | ProxmoxWork::Copy(_)
            | ProxmoxWork::Retire(_)
            | ProxmoxWork::StartOnBoot(_)
            | ProxmoxWork::Destroy(_) => None,
        }
    }

    /// The mark of the template that it makes or deletes.
    pub fn marker(&self) -> Option<&Marker> {
        match self {
            ProxmoxWork::CreatePool { .. } | ProxmoxWork::StartOnBoot(_) | ProxmoxWork::Destroy(_) => None,
            ProxmoxWork::Management(_) => None,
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
    /// For a bake: what the VM boots with before it becomes a template.
    pub seed: Option<Box<Seed>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MakeManagement {
    pub mark: ManagementMark,
    pub node: String,
    pub storage: String,
    /// The template that it is cloned from, and that template's node.
    pub source: u32,
    pub from: String,
    pub cores: u64,
    pub memory_mib: u64,
    pub disk_gib: u64,
    pub seed: Seed,
}

/// Sets `onboot` for a cluster. The same step sets it on each further VM that appears.
#[derive(Clone, Debug, PartialEq)]
pub struct StartOnBoot {
    pub cluster: String,
    pub is_on: bool,
    /// The VMs and templates that lack the setting just now: each VMID with the `identity` that the plan saw on it.
    pub vms: BTreeMap<u32, String>,
}
