//! Why a step is in the plan. `report` words it.

use std::fmt;
use std::net::IpAddr;

use crate::base::version::Version;
use crate::model::attached::Reference;
use crate::model::desired::Size;
use crate::model::entry::EntryChange;
use crate::model::proxmox::Hardware;

#[derive(Clone, Debug, PartialEq)]
pub enum Purpose {
    /// It makes an object match the manifest, or deletes one. Its edits say the rest.
    Converge,
    Adopt,
    CreateCluster {
        version: Version,
        endpoint: IpAddr,
    },
    CreateGroup {
        size: Size,
        cores: u64,
        memory_mib: u64,
        disk_gib: u64,
        templates: Vec<u32>,
    },
    InstallChart {
        chart: String,
        version: String,
    },
    /// It writes or deletes the Secret of one file under `manifests`.
    Entry(Box<EntryChange>),
    /// An add-on has a new name, and this release stays installed.
    KeepRelease(String),
    /// Without an image when that depends on a cluster which was not read.
    RunAutoscaler {
        image: Option<String>,
    },
    /// It brings a count inside its bounds.
    Clamp,
    /// The four stages of a handover.
    Freeze {
        successors: Vec<String>,
    },
    Raise,
    Drain,
    Release {
        is_evacuated: bool,
    },
    /// The last stage for a group on a lost host.
    ReleaseLost,
    Attach(Reference),
    Detach(Reference),
    /// It changes only the record of which bounds of an attached pool are ours.
    ClaimBounds,
    /// It gives an attached Cluster the label that add-ons select it by, or takes that away.
    LabelCluster,
    UnlabelCluster,
    /// It sets where an autoscaler of the cluster's owner may run, or puts the owner's settings back.
    PlaceAutoscaler,
    RestoreAutoscaler,
    CreatePool,
    /// `storage` is where the manifest wants it, which Proxmox cannot always migrate it into.
    CopyTemplate {
        storage: String,
    },
    BuildTemplate,
    /// The three states in which `up` may find the management VM with something left to do.
    MakeManagement,
    FinishManagement,
    StartManagement,
    DeleteTemplate {
        node: String,
        why: Obsolete,
    },
    StartOnBoot,
    /// The four stages of giving up a machine on a lost host.
    SkipDrain,
    DeleteLostMachine,
    ReserveAddress,
    AbandonVm {
        vmid: u32,
        node: String,
    },
    /// The two stages of cleaning up when that host returns.
    DestroyVm,
    ReleaseAddress {
        machine: String,
    },
    /// A person has asked for it.
    Replace,
    /// It gives a machine of a spread control plane its host and VM template. The same step does so for each new one.
    Place {
        host: String,
        vmid: u32,
    },
    /// That step, while no machine waits for it.
    AwaitPlacement {
        hosts: Vec<String>,
    },
    /// It has a machine of a spread control plane replaced by one on another host.
    Relocate {
        from: String,
        to: Vec<String>,
    },
    /// It makes the control plane notice that.
    Notify,
}

/// Why a VM template of ours is not what the manifest wants on its VMID.
#[derive(Clone, Debug, PartialEq)]
pub enum Obsolete {
    Undeclared,
    OtherVersion { held: String, wanted: Version },
    OtherImage,
    OtherRecipe,
    OtherHardware { held: Hardware, wanted: Hardware },
    LostHardware,
    HalfDeleted,
    OtherNode { wanted: String },
    SourceRebuilt { source: u32 },
    OtherSource { wanted: u32 },
}

impl Obsolete {
    /// Whether machines cloned from it would not be what the manifest says.
    pub fn makes_wrong_machines(&self) -> bool {
        match self {
            Self::OtherVersion { .. } | Self::OtherImage | Self::HalfDeleted | Self::OtherNode { .. } => true,
            Self::OtherHardware { .. } | Self::LostHardware | Self::OtherRecipe => true,
            Self::Undeclared | Self::SourceRebuilt { .. } | Self::OtherSource { .. } => false,
        }
    }
}

/// Completes "template 9101 …".
impl fmt::Display for Obsolete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Undeclared => f.write_str("the lab no longer uses"),
            Self::OtherVersion { held, wanted } => write!(f, "holds Kubernetes {held}, not {wanted}"),
            Self::OtherImage => f.write_str("was not built from this image"),
            Self::OtherRecipe => f.write_str("was not baked from this image, packages and commands"),
            Self::OtherHardware { held, wanted } => write!(f, "has {held}, and should have {wanted}"),
            Self::LostHardware => f.write_str("no longer has the hardware that it was made with"),
            Self::HalfDeleted => f.write_str("is half deleted"),
            Self::OtherNode { wanted } => write!(f, "belongs on {wanted}"),
            Self::SourceRebuilt { source } => write!(f, "was copied before {source} was rebuilt"),
            Self::OtherSource { wanted } => write!(f, "is not a copy of {wanted}"),
        }
    }
}
