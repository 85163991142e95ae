//! One step of a plan.

use std::fmt;

use super::blocker::{Blocker, Blockers, Gate};
use super::edit::Edit;
use super::id::{Action, StepId, VM_TEMPLATE};
use super::impact::{Cause, Impact, Loss, Machine};
use super::purpose::Purpose;
use super::work::{Apply, Patch, Work, Write};
use crate::base::path::Path;
use crate::model::comparison::Comparison;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::packed::Packed;
use crate::model::proxmox::ProxmoxWork;

#[derive(Clone, Debug)]
pub struct Step {
    pub id: StepId,
    pub action: Action,
    /// For display: a Kubernetes kind, or `ProxmoxTemplate`, `ProxmoxPool`, `ProxmoxVM` or `ProxmoxVMs`.
    pub kind: &'static str,
    pub name: String,
    pub path: Path,
    pub work: Work,
    pub purpose: Purpose,
    /// Empty for a change in place that no rule cares about.
    pub impacts: Vec<Impact>,
    pub edits: Vec<Edit>,
    pub after: Vec<StepId>,
    /// Whether it may run in the same pass as the steps in `after`. Otherwise it needs a plan that has seen their result.
    pub shares_pass: bool,
    /// Why the API server could not try the write first.
    pub unconfirmed: Option<String>,
    /// For a unified diff. A create needs none.
    pub comparison: Option<Comparison<Packed>>,
    blockers: Blockers,
}

/// Where a step only prefers to come after many others, it names this many. Otherwise the plan of a large lab would grow
/// with the square of its size.
pub const MOST_AWAITED: usize = 32;

/// What must be so before a step may run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    pub after: Vec<StepId>,
    pub blockers: Blockers,
}

impl Needs {
    pub fn add(&mut self, other: &Needs) {
        self.after.extend(other.after.iter().cloned());
        self.blockers.add(&other.blockers);
    }
}

impl From<Blocker> for Needs {
    fn from(blocker: Blocker) -> Self {
        Self { after: Vec::new(), blockers: blocker.into() }
    }
}

impl Step {
    pub fn kubernetes(action: Action, key: &ObjectKey, path: &Path, write: Write, impacts: Vec<Impact>) -> Self {
        let step = Self::new(action, key.kind.name(), key.name.clone(), path, Work::Kubernetes(key.clone(), write));
        Self { id: StepId::of_object(action, key), impacts, ..step }
    }

    pub fn proxmox(work: ProxmoxWork, path: &Path, purpose: Purpose) -> Self {
        let (action, kind, name) = match &work {
            ProxmoxWork::CreatePool { pool } => (Action::Create, "ProxmoxPool", pool.clone()),
            ProxmoxWork::Copy(copy) => (Action::Copy, VM_TEMPLATE, copy.marker.vmid.to_string()),
            ProxmoxWork::Build(build) => (Action::Build, VM_TEMPLATE, build.marker.vmid.to_string()),
            ProxmoxWork::Retire(marker) => (Action::Delete, VM_TEMPLATE, marker.vmid.to_string()),
            ProxmoxWork::StartOnBoot(work) => (Action::Update, "ProxmoxVMs", work.cluster.clone()),
            ProxmoxWork::Destroy(vm) => (Action::Delete, "ProxmoxVM", vm.vmid.to_string()),
            ProxmoxWork::Management(work) => (Action::Create, "ProxmoxVM", work.mark.vmid.to_string()),
        };
        Self { purpose, ..Self::new(action, kind, name, path, Work::Proxmox(work)) }
    }

    fn new(action: Action, kind: &'static str, name: String, path: &Path, work: Work) -> Self {
        Self {
            id: StepId::new(action, kind, &name),
            action,
            kind,
            name,
            path: path.clone(),
            work,
            purpose: Purpose::Converge,
            impacts: Vec::new(),
            edits: Vec::new(),
            after: Vec::new(),
            shares_pass: false,
            unconfirmed: None,
            comparison: None,
            blockers: Blockers::default(),
        }
    }

    pub fn block(&mut self, blockers: impl Into<Blockers>) {
        self.blockers.add(blockers);
    }

    pub fn require(&mut self, needs: &Needs) {
        self.after.extend(needs.after.iter().cloned());
        self.block(&needs.blockers);
    }

    pub fn blockers(&self) -> &Blockers {
        &self.blockers
    }

    pub fn gate(&self) -> Gate<'_> {
        self.blockers.gate()
    }

    pub fn is_ready(&self) -> bool {
        self.blockers.is_empty()
    }

    pub fn is_held(&self) -> bool {
        self.gate().held().is_some()
    }

    /// The object that it writes, unless it writes to Proxmox.
    pub fn key(&self) -> Option<&ObjectKey> {
        if let Work::Kubernetes(key, _) = &self.work { Some(key) } else { None }
    }

    pub fn writes(&self, kind: Kind) -> bool {
        self.key().is_some_and(|key| key.kind == kind)
    }

    pub fn apply(&self) -> Option<&Apply> {
        if let Work::Kubernetes(_, Write::Apply(apply)) = &self.work { Some(apply) } else { None }
    }

    pub fn patch(&self) -> Option<&Patch> {
        if let Work::Kubernetes(_, Write::Patch(patch)) = &self.work { Some(patch) } else { None }
    }

    pub fn proxmox_work(&self) -> Option<&ProxmoxWork> {
        if let Work::Proxmox(work) = &self.work { Some(work) } else { None }
    }

    /// Whether it is part of a handover.
    pub fn is_move(&self) -> bool {
        matches!(self.work, Work::Kubernetes(_, Write::Resize(_)))
    }

    /// Whether it may take many writes, and so comes back after each.
    pub fn is_repeated(&self) -> bool {
        self.is_move()
            || self.is_placement()
            || self.purpose == Purpose::Notify
            || matches!(self.proxmox_work(), Some(ProxmoxWork::StartOnBoot(_)))
    }

    pub fn is_placement(&self) -> bool {
        matches!(self.purpose, Purpose::Place { .. } | Purpose::AwaitPlacement { .. })
    }

    /// The count that it writes to `/scale` in this pass.
    pub fn replicas_written(&self) -> Option<u32> {
        let Work::Kubernetes(_, write) = &self.work else { return None };
        match write {
            Write::Scale { replicas, .. } => Some(*replicas),
            Write::Resize(resize) => resize.replicas,
            Write::Patch(patch) => patch.replicas,
            Write::Apply(_) | Write::Delete { .. } => None,
        }
    }

    pub fn has(&self, impact: &Impact) -> bool {
        self.impacts.contains(impact)
    }

    pub fn losses(&self) -> impl Iterator<Item = &Loss> + Clone {
        self.impacts.iter().filter_map(|impact| if let Impact::Loses(loss) = impact { Some(loss) } else { None })
    }

    /// Its group's count, now and once it is done.
    pub fn counts(&self) -> Option<(u32, u32)> {
        let counts = |impact: &Impact| if let Impact::Resizes { from, to } = *impact { Some((from, to)) } else { None };
        self.impacts.iter().find_map(counts)
    }

    /// Whether it gives a group another shape of machine. The group may have none to replace.
    pub fn is_rollout(&self) -> bool {
        self.losses().any(|loss| loss.cause == Cause::Replace)
    }

    /// If its group keeps its machines though it gets another shape: those machines, as far as they are known.
    pub fn left_behind(&self) -> Option<Option<&[Machine]>> {
        self.impacts.iter().find_map(|impact| {
            if let Impact::LeavesBehind(machines) = impact { Some(machines.as_deref()) } else { None }
        })
    }

    /// Whether Cluster API will clone VMs because of it.
    pub fn makes_machines(&self) -> bool {
        self.is_rollout() || self.counts().is_some_and(|(from, to)| to > from)
    }

    pub fn costs_machines(&self) -> bool {
        self.losses().any(|loss| !loss.is_empty())
    }

    /// Whether it only undoes somebody's edit, costs no machine, and lets the autoscaler remove none.
    pub fn is_harmless_repair(&self) -> bool {
        let lowers_min = self.impacts.iter().any(|impact| matches!(impact, Impact::LowersMin));
        self.apply().is_some_and(|apply| apply.is_repair) && !self.costs_machines() && !lowers_min
    }

    /// Whether it could do harm if the manifest had lost its end: the rest of a number, a `min`, or some Helm values.
    pub fn needs_whole_file(&self) -> bool {
        let is_harmful = |impact: &Impact| match impact {
            Impact::Loses(loss) => !loss.is_empty(),
            Impact::LowersMin | Impact::ChangesPayload | Impact::Reinstalls(_) | Impact::RecordsPoolSize(_) => true,
            Impact::Resizes { from, to } => to < from,
            Impact::ChangesVersion
            | Impact::LeavesBehind(_)
            | Impact::SchedulesRenewal { .. }
            | Impact::RestartsAutoscaler
            | Impact::ChangesAddresses
            | Impact::DiscardsUnfinishedVm => false,
        };
        let takes_back = matches!(self.purpose, Purpose::UnlabelCluster | Purpose::RestoreAutoscaler);
        self.action == Action::Delete || takes_back || self.is_move() || self.impacts.iter().any(is_harmful)
    }
}

/// "update MachineDeployment lab1-workers".
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.action, self.kind, self.name)
    }
}
