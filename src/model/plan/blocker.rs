//! What keeps a step from running. `report` words each reason.

use std::sync::Arc;

use super::id::StepId;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::entry::Undecrypted;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::proxmox::Vm;

#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    /// The verifier has refused the step, or another in its cluster.
    Unsafe(Violation),
    ClusterPaused(String),
    ClusterTerminating(String),
    /// One of the objects that make the cluster is not ours.
    ForeignCluster(Foreign),
    Foreign(Foreign),
    /// It would be deleted with its Cluster.
    ForeignGroup(ObjectKey),
    /// The group belongs to the cluster of this name.
    InOtherCluster(ObjectKey, String),
    Paused(ObjectKey),
    NoProvider(Kind),
    /// A finding concerns the step.
    Refused(Diagnostic),
    /// This entry under `attached` has an error.
    InvalidEntry(Path),
    /// The step would lose something that the file does not say is meant.
    Omitted(Omission),
    /// Something else is omitted, so the file may be truncated.
    AfterOmission(Omission),
    /// A new add-on has the chart of this release, which has left the file at this path.
    SecondCopy {
        release: String,
        path: Path,
        /// The new one is an entry of `addons`, and not the chart of `volumes` or the CNI.
        takes_release: bool,
    },
    /// A cluster that has run has lost its control plane. The path is the one that permits a new one.
    ControlPlaneLost(ObjectKey, Path),
    /// Its cluster is declared, and cannot do without an object of this kind.
    Essential(ObjectKey),
    /// A handover has no group to move the pool's machines to.
    PoolWouldEmpty,
    NoRoom(Shortfall),
    /// The default for renewing certificates would replace a machine at once. The path is that of the key.
    RenewalUnasked(Path),
    /// The manifest says that this node is lost.
    NodeIsOnline(String),
    /// The step needs this node.
    NodeIsLost(String),
    /// Only this many of the control plane's machines would be left.
    EtcdQuorum {
        left: u32,
        of: u32,
    },
    /// A machine of a spread control plane waits, and its machine template lists no host that can be used.
    NoHost,
    /// This pool comes first, and keeps its old machines until somebody replaces them.
    PoolBehind(String),
    /// A replacement was asked for, and this other step would have to run first.
    Unapplied(StepId),
    TokenCannotRead,
    /// By a task that no longer runs.
    VmLocked(Box<Vm>),
    VmProtected(Box<Vm>),
    /// Or removed. It holds a disk of this VM, which a deletion would leave behind.
    StorageDisabled {
        storage: String,
        node: String,
        vmid: u32,
    },
    /// Machine templates in other namespaces may name this VMID.
    UsersUnseen(u32),
    /// Of the SOPS file with this name.
    Undecrypted(String, Undecrypted),
    /// With the reason.
    Unknown(Fact, String),
    Awaits(Need),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Foreign {
    pub key: ObjectKey,
    /// The other lab, if a lab made it.
    pub lab: Option<String>,
    /// What `adopt` would have to list.
    pub path: Path,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Omission {
    /// What `removed` would have to list.
    pub path: Path,
    pub what: Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Cluster,
    /// With this many machines, if that is known.
    Group(Option<u32>),
    Chart,
    LoadBalancer,
    /// A pool's new groups hold fewer machines than it has.
    Room {
        machines: u32,
        room: u32,
    },
    AttachedCluster,
    AttachedPool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shortfall {
    /// Of a cluster, or of a further network.
    Addresses {
        of: String,
        spare: u64,
        needed: u32,
    },
    Vmids {
        cluster: String,
        spare: u64,
        needed: u32,
    },
    Memory {
        node: String,
        spare_mib: u64,
        needed_mib: u64,
    },
}

/// Something that could not be read.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Object(ObjectKey),
    /// The objects that make this cluster.
    Cluster(String),
    /// A cluster's machines, groups or add-ons.
    ClusterParts,
    Machines,
    Autoscaler,
    AddressesInUse,
    TemplateUsers,
    Guests,
    /// Any other part of Proxmox. The reason says which.
    Proxmox,
}

/// Something that time brings.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    /// An object is being deleted, and is then made again.
    Recreation(ObjectKey),
    /// Cluster API finishes deleting the step's own object.
    Deletion(ObjectKey),
    /// Another object goes first.
    Gone(ObjectKey),
    NamespaceGone(String),
    AddonReady(String),
    /// This object stops naming the template.
    TemplateUnused(ObjectKey),
    RolloutEnd(ObjectKey),
    ControlPlane,
    /// This other group finishes its rollout.
    OtherGroup(String, Shortfall),
    Rollouts,
    /// This pool is up to date and available.
    Pool(String),
    /// Cluster API begins to delete this machine.
    MachineDeleting(String),
    /// This group has its full number of machines, and they are available.
    GroupAvailable(String),
    /// This control plane has exactly its number of machines, all up to date and available.
    Settled(String),
    /// This control plane makes its next machine.
    NewMachine(String),
    /// Cluster API sees that this machine is to be replaced.
    Noticed(String),
    /// This control plane has to say which of its machines are outdated.
    Status(String),

    /// This host has the VM template with this VMID.
    Template(String, u32),
    SpareMemory(Shortfall),
    /// No machine has an address from this IP pool, and no machine template names it.
    IpPoolUnused(String),
    /// New machines get their VMs.
    NewVms,
    OldGroupsGone,
    GroupEmpty(String),
    /// Old machines go, and free what is short.
    Room(Option<Shortfall>),
    /// `progress` is how many machines are available of how many, if that is known.
    Successors {
        of: String,
        progress: Option<(u32, u32)>,
    },
    ProxmoxAnswer,
    Quorum,
    NodeOnline(String),
    StorageActive {
        storage: String,
        node: String,
    },
    /// These machine templates go first.
    VmidUnused(u32, Vec<String>),
    OldTemplateGone(u32),
    /// The manifest stops changing. An editor may be half-way through writing it.
    FileUnchanged,
    /// A read shows that the step has reached its goal.
    Confirmation,
    NodeReadable,
}

/// A step that breaks one of the verifier's invariants.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub invariant: Invariant,
    pub step: StepId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Invariant {
    LossesAreNamed,
    RemovalIsMeant,
    OmissionHoldsLosses,
    CountsAreInBounds,
    DrainKeepsCapacity,
    UnknownIsNotAbsent,
    OnlyOurs,
    TemplateIsUnused,
    VersionsAreInOrder,
    StepsAreInOrder,
    OnlyTheLostAreAbandoned,
    VmIsTheMachines,
    ControlPlaneIsSpread,
    ManagementIsKept,
    EntriesAreRecorded,
    InstallsAreSound,
}

/// Of a step's blockers, the one that it reports is the first of the highest rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Waits,
    /// The step's own hold says more than the general one.
    HeldByOmission,
    Held,
    /// One reason for a whole cluster says more than one for each object.
    HeldByOwner,
    HeldByPause,
    HeldByVerifier,
}

impl Blocker {
    fn rank(&self) -> Rank {
        match self {
            Self::Unknown(..) | Self::Awaits(_) => Rank::Waits,
            Self::AfterOmission(_) => Rank::HeldByOmission,
            Self::ClusterTerminating(_)
            | Self::Foreign(_)
            | Self::ForeignGroup(_)
            | Self::InOtherCluster(..)
            | Self::Paused(_)
            | Self::NoProvider(_)
            | Self::Refused(_)
            | Self::InvalidEntry(_)
            | Self::Omitted(_)
            | Self::SecondCopy { .. }
            | Self::ControlPlaneLost(..)
            | Self::Essential(_)
            | Self::PoolWouldEmpty
            | Self::NoRoom(_)
            | Self::RenewalUnasked(_)
            | Self::NodeIsLost(_)
            | Self::NoHost
            | Self::PoolBehind(_)
            | Self::Unapplied(_)
            | Self::TokenCannotRead
            | Self::VmLocked(_)
            | Self::VmProtected(_)
            | Self::StorageDisabled { .. }
            | Self::Undecrypted(..)
            | Self::UsersUnseen(_) => Rank::Held,
            Self::ForeignCluster(_) | Self::NodeIsOnline(_) | Self::EtcdQuorum { .. } => Rank::HeldByOwner,
            Self::ClusterPaused(_) => Rank::HeldByPause,
            Self::Unsafe(_) => Rank::HeldByVerifier,
        }
    }

    /// Whether a person has to clear it. Time clears the others.
    pub fn is_hold(&self) -> bool {
        self.rank() != Rank::Waits
    }

    pub fn unknown(fact: Fact, reason: &str) -> Self {
        Self::Unknown(fact, reason.to_owned())
    }
}

/// Blockers can be added and never taken away, so no rule can undo another.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blockers(Vec<Arc<Blocker>>);

impl Blockers {
    /// Adds one blocker, or the deciding one of several.
    pub fn add(&mut self, other: impl Into<Blockers>) {
        self.0.extend(other.into().deciding().cloned());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn gate(&self) -> Gate<'_> {
        match self.deciding() {
            None => Gate::Ready,
            Some(blocker) if blocker.is_hold() => Gate::Held(blocker),
            Some(blocker) => Gate::Waiting(blocker),
        }
    }

    fn deciding(&self) -> Option<&Arc<Blocker>> {
        self.0.iter().rev().max_by_key(|blocker| blocker.rank())
    }
}

impl From<Blocker> for Blockers {
    fn from(blocker: Blocker) -> Self {
        Self(vec![Arc::new(blocker)])
    }
}

impl From<Need> for Blockers {
    fn from(need: Need) -> Self {
        Blocker::Awaits(need).into()
    }
}

impl<T: Into<Blockers>> From<Option<T>> for Blockers {
    fn from(blocker: Option<T>) -> Self {
        blocker.map(Into::into).unwrap_or_default()
    }
}

impl From<&Blockers> for Blockers {
    fn from(blockers: &Blockers) -> Self {
        Self(blockers.deciding().cloned().into_iter().collect())
    }
}

/// Whether a step may run, once those that it comes after have. It is always derived from the step's blockers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate<'a> {
    Ready,
    Waiting(&'a Blocker),
    Held(&'a Blocker),
}

impl<'a> Gate<'a> {
    pub fn held(self) -> Option<&'a Blocker> {
        if let Gate::Held(blocker) = self { Some(blocker) } else { None }
    }

    pub fn waiting(self) -> Option<&'a Blocker> {
        if let Gate::Waiting(blocker) = self { Some(blocker) } else { None }
    }
}
