//! A plan: ordered steps that hold every decision, so that whoever runs them has none left to make.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::comparison::Comparison;
use super::kind::{Kind, ObjectKey};
use super::proxmox::ProxmoxWork;
use crate::base::diagnostic::{Diagnostic, has_errors};
use crate::base::digest;
use crate::base::path::Path;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub lab: String,
    /// Each step comes after those in its `after`.
    pub steps: Vec<Step>,
    pub diagnostics: Vec<Diagnostic>,
    pub capacity: Capacity,
}

impl Plan {
    pub fn has_errors(&self) -> bool {
        has_errors(&self.diagnostics)
    }
}

/// The same for the same piece of work in every pass and every process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StepId(String);

impl StepId {
    pub fn new(action: Action, kind: &str, name: &str) -> Self {
        Self(format!("{action}/{kind}/{name}"))
    }

    pub fn of_object(action: Action, key: &ObjectKey) -> Self {
        Self::new(action, key.kind.name(), &format!("{}/{}", key.namespace, key.name))
    }

    /// One of several steps on the same object.
    pub fn at_stage(&self, stage: &str) -> Self {
        Self(format!("{}#{stage}", self.0))
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Scale,
    Delete,
    Copy,
    Build,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Action::Create => "create",
            Action::Update => "update",
            Action::Scale => "scale",
            Action::Delete => "delete",
            Action::Copy => "copy",
            Action::Build => "build",
        })
    }
}

/// Whether a step may run, once those it comes after have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Gate {
    #[default]
    Ready,
    /// Time clears it. The reason completes "waiting: …".
    Waiting(String),
    /// A person clears it. The reason completes "held: …".
    Held(String),
}

impl Gate {
    /// Keeps the stricter gate; of two equally strict ones, the first.
    pub fn tighten(&mut self, other: Gate) {
        if matches!((&*self, &other), (Gate::Ready, _) | (Gate::Waiting(_), Gate::Held(_))) {
            *self = other;
        }
    }

    pub fn held(&self) -> Option<&str> {
        if let Gate::Held(reason) = self { Some(reason) } else { None }
    }

    pub fn waiting(&self) -> Option<&str> {
        if let Gate::Waiting(reason) = self { Some(reason) } else { None }
    }
}

/// What must be so before a step may run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    pub after: Vec<StepId>,
    pub gate: Gate,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub id: StepId,
    pub action: Action,
    /// A Kubernetes kind, or `ProxmoxTemplate` or `ProxmoxPool`.
    pub kind: &'static str,
    pub name: String,
    pub path: Path,
    pub after: Vec<StepId>,
    pub gate: Gate,
    pub work: Work,
    /// What it does in the lab's terms, such as "copy 101 on pv1-1 to 9101 on pv1-2". Empty if `changes` says it.
    pub summary: String,
    pub changes: Vec<Change>,
    pub effect: Effect,
    /// Why the API server could not try the write first.
    pub unconfirmed: Option<String>,
    /// For a unified diff. A create needs none.
    pub comparison: Option<Arc<Comparison>>,
}

impl Step {
    pub fn new(id: StepId, action: Action, kind: &'static str, name: &str, path: &Path, work: Work) -> Self {
        Self {
            id,
            action,
            kind,
            name: name.to_owned(),
            path: path.clone(),
            after: Vec::new(),
            gate: Gate::Ready,
            work,
            summary: String::new(),
            changes: Vec::new(),
            effect: Effect::None,
            unconfirmed: None,
            comparison: None,
        }
    }

    pub fn proxmox(action: Action, kind: &'static str, name: &str, path: &Path, work: ProxmoxWork) -> Self {
        Self::new(StepId::new(action, kind, name), action, kind, name, path, Work::Proxmox(work))
    }

    pub fn kubernetes(action: Action, key: &ObjectKey, path: &Path, write: Write) -> Self {
        let work = Work::Kubernetes(key.clone(), write);
        Self::new(StepId::of_object(action, key), action, key.kind.name(), &key.name, path, work)
    }

    /// Brings a count inside its bounds.
    pub fn clamp(key: &ObjectKey, path: &Path, write: Write, from: u32, to: u32) -> Self {
        let summary = format!("bring the count {}", if to > from { "up to `min`" } else { "down to `max`" });
        Self { summary, effect: Effect::Resizes { from, to }, ..Self::kubernetes(Action::Scale, key, path, write) }
    }

    pub fn require(&mut self, needs: &Needs) {
        self.after.extend(needs.after.iter().cloned());
        self.gate.tighten(needs.gate.clone());
    }

    pub fn apply(&self) -> Option<&Apply> {
        if let Work::Kubernetes(_, Write::Apply(apply)) = &self.work { Some(apply) } else { None }
    }

    pub fn patch(&self) -> Option<&Patch> {
        if let Work::Kubernetes(_, Write::Patch(patch)) = &self.work { Some(patch) } else { None }
    }

    pub fn is_ready(&self) -> bool {
        self.gate == Gate::Ready
    }

    pub fn is_rollout(&self) -> bool {
        matches!(self.effect, Effect::Replaces(_))
    }

    pub fn changes_field(&self, field: &str) -> bool {
        self.changes.iter().any(|change| change.field == field)
    }

    /// Whether it is part of a handover.
    pub fn is_move(&self) -> bool {
        matches!(self.work, Work::Kubernetes(_, Write::Resize(_)))
    }

    /// The count that it writes to `/scale` in this pass.
    pub fn replicas_written(&self) -> Option<u32> {
        match &self.work {
            Work::Kubernetes(_, Write::Scale { replicas, .. }) => Some(*replicas),
            Work::Kubernetes(_, Write::Resize(resize)) => resize.replicas,
            Work::Kubernetes(_, Write::Patch(patch)) => patch.replicas,
            _ => None,
        }
    }

    /// Whether Cluster API will clone VMs because of it.
    pub fn makes_machines(&self) -> bool {
        self.is_rollout() || matches!(self.effect, Effect::Resizes { from, to } if to > from)
    }

    /// Whether it deletes anything, or costs a running machine.
    pub fn is_destructive(&self) -> bool {
        self.action == Action::Delete || self.effect.is_destructive()
    }

    /// Whether it could do harm if the manifest had lost its end: the rest of a number, a `min`, or some Helm values.
    pub fn needs_whole_file(&self) -> bool {
        let number = |text: &Option<String>| text.as_deref().and_then(|text| text.parse::<u32>().ok());
        let lowers_min =
            self.changes.iter().any(|change| change.field == Change::MIN && number(&change.to) < number(&change.from));
        let changes_chart = self.action == Action::Update && self.kind == Kind::HelmChartProxy.name();
        self.is_destructive() || self.is_move() || lowers_min || changes_chart
    }

    /// The object that it writes, unless it writes to Proxmox.
    pub fn key(&self) -> Option<&ObjectKey> {
        if let Work::Kubernetes(key, _) = &self.work { Some(key) } else { None }
    }

    /// What an approval covers. It leaves out what moves by itself, such as which machines exist just now.
    pub fn digest(&self) -> String {
        let work = match &self.work {
            Work::Kubernetes(_, Write::Apply(apply)) => json!([apply.hash, apply.adopt, apply.strip_annotations]),
            Work::Kubernetes(_, Write::Scale { replicas, .. }) => json!(replicas),
            Work::Kubernetes(_, Write::Delete { uid, .. }) => json!(uid),
            Work::Kubernetes(_, Write::Resize(resize)) => json!(resize.goal),
            Work::Kubernetes(_, Write::Patch(patch)) => json!(patch.goal),
            Work::Proxmox(work) => json!(work),
        };
        let changes = if self.action == Action::Update { &self.changes[..] } else { &[] };
        digest::of_json(&json!([self.id, work, changes, self.is_rollout()]))
    }
}

/// "update MachineDeployment lab1-workers".
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.action, self.kind, self.name)
    }
}

#[derive(Clone, Debug)]
pub enum Work {
    Kubernetes(ObjectKey, Write),
    Proxmox(ProxmoxWork),
}

#[derive(Clone, Debug)]
pub enum Write {
    Apply(Apply),
    Resize(Resize),
    Patch(Patch),
    Scale { replicas: u32, resource_version: String },
    Delete { uid: String, resource_version: String },
}

/// A server-side apply.
#[derive(Clone, Debug)]
pub struct Apply {
    pub body: Arc<Value>,
    /// The digest that `body` records.
    pub hash: String,
    /// The version of the object that the plan saw; none if it saw that there was none.
    pub resource_version: Option<String>,
    /// Take over the fields of whoever applied the object before.
    pub adopt: bool,
    /// Give up `spec.replicas` first, so that leaving it out does not reset it.
    pub release_replicas: bool,
    /// Annotations to remove although others own them.
    pub strip_annotations: Vec<&'static str>,
}

/// A merge patch of an object that another tool owns.
#[derive(Clone, Debug)]
pub struct Patch {
    pub api_version: String,
    pub manager: String,
    /// It names the version of the object that the plan saw.
    pub body: Arc<Value>,
    /// With a count, the patch is for `/scale`.
    pub replicas: Option<u32>,
    /// What gets approved. The body also repeats values that move by themselves.
    pub goal: String,
}

/// One move of a handover: annotations, and perhaps a count. The same step makes such moves until its goal is reached.
#[derive(Clone, Debug)]
pub struct Resize {
    /// A digest of where the handover leads, which is what gets approved.
    pub goal: String,
    pub resource_version: String,
    /// `None` removes one.
    pub annotations: BTreeMap<&'static str, Option<String>>,
    pub replicas: Option<u32>,
}

/// One field that a step changes, named as the manifest names it where it does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Change {
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
    /// Whether this change is a reason for the rollout.
    pub replaces: bool,
}

/// The fields on which the order of steps depends.
impl Change {
    pub const MIN: &str = "min";
    pub const KUBERNETES: &str = "kubernetes";
    pub const IMAGE: &str = "image";
    pub const NODE_SHAPES: &str = "node shapes";
    pub const ADDRESSES: &str = "addresses";
}

/// What a step does to machines. `None` in place of a list means that the machines are not known.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    None,
    Replaces(Option<Vec<Machine>>),
    /// All of these are deleted.
    Deletes(Option<Vec<Machine>>),
    /// Cluster API picks which machines go.
    Resizes {
        from: u32,
        to: u32,
    },
}

impl Effect {
    /// Whether any running machine may be lost.
    pub fn is_destructive(&self) -> bool {
        match self {
            Effect::None => false,
            Effect::Replaces(machines) | Effect::Deletes(machines) => {
                machines.as_ref().is_none_or(|all| !all.is_empty())
            }
            Effect::Resizes { from, to } => to < from,
        }
    }
}

/// A machine and its VM, as far as that exists yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Machine {
    pub name: String,
    pub node: Option<String>,
    pub vmid: Option<u32>,
}

/// What the lab takes at full scale, against what there is.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Capacity {
    pub memory: Vec<NodeMemory>,
    pub addresses: Vec<AddressBudget>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeMemory {
    pub node: String,
    /// Our machines at `max`, and every other guest.
    pub needed_mib: u64,
    /// One group's rollout on top.
    pub surge_mib: u64,
    /// Unknown without Proxmox.
    pub total_mib: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AddressBudget {
    pub cluster: String,
    pub needed: u64,
    pub surge: u64,
    pub total: u64,
}
