//! What happened in the world, and who caused it.

use std::fmt;
use std::sync::Arc;

use super::group::Spec;
use crate::model::kind::ObjectKey;
use crate::model::live::LiveObject;
use crate::model::marks;

/// A position in the log.
pub type EventId = usize;

#[derive(Clone, Debug)]
pub enum Event {
    Written(Written),
    Destroyed(Destroyed),
    /// Proxmox has begun to destroy the VM template with this VMID.
    TemplateDestroyed(u32),
    /// A machine was deleted whose VMID is that of another VM, which CAPMOX would destroy.
    Misdirected {
        machine: String,
        cause: EventId,
    },
    /// labform has changed the `onboot` of a VM or template, for this cluster.
    BootFlagSet {
        vmid: u32,
        cluster: String,
    },
    /// labform itself has destroyed a VM.
    VmDestroyed {
        vmid: u32,
        name: String,
        was_abandoned: bool,
        approval: usize,
    },
    /// A new machine has the address of the VM with this VMID.
    AddressReused {
        machine: String,
        vmid: u32,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Actor {
    /// `approval` numbers the plan under which the step ran.
    Labform {
        approval: usize,
        step: String,
    },
    Autoscaler,
    Controller,
    Person,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Create,
    Update,
    Delete,
}

#[derive(Clone, Debug)]
pub struct Written {
    pub actor: Actor,
    pub verb: Verb,
    pub key: ObjectKey,
    /// The name of the object's cluster.
    pub cluster: String,
    /// For a group or control plane.
    pub before: Option<Arc<Spec>>,
    pub after: Option<Arc<Spec>>,
    /// Whether it lowered the autoscaler's minimum for a group, or for a pool of an attached cluster.
    pub lowers_min: bool,
    pub changes_bounds: bool,
}

impl Written {
    pub(super) fn new(actor: &Actor, verb: Verb, object: &LiveObject) -> Self {
        let (actor, key) = (actor.clone(), object.key.clone());
        let cluster = object.label(marks::CLUSTER_NAME).unwrap_or(&key.name).to_owned();
        Self { actor, verb, key, cluster, before: None, after: None, lowers_min: false, changes_bounds: false }
    }

    /// A group's count, before and after.
    pub fn counts(&self) -> (u32, u32) {
        let count = |spec: &Option<Arc<Spec>>| spec.as_ref().map_or(0, |spec| spec.replicas);
        (count(&self.before), count(&self.after))
    }

    /// Whether it changed this of a group's spec.
    pub fn changes<T: PartialEq>(&self, field: fn(&Spec) -> T) -> bool {
        self.before.as_deref().zip(self.after.as_deref()).is_some_and(|(old, new)| field(old) != field(new))
    }

    /// Whether it gave a group another shape of machine.
    pub fn reshapes(&self) -> bool {
        self.changes(|spec| spec.shape.digest.clone())
    }
}

/// A machine whose VM is gone, or abandoned.
#[derive(Clone, Debug)]
pub struct Destroyed {
    pub machine: String,
    pub group: ObjectKey,
    pub cluster: String,
    /// The world's serial when the machine was made.
    pub made_at: u64,
    /// The write that made Cluster API delete it.
    pub cause: EventId,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Event::Written(Written { actor, verb, key, before, after, .. }) => {
                match actor {
                    Actor::Labform { approval, step } => write!(f, "plan {approval}, {step}")?,
                    other => write!(f, "{other:?}: {verb:?} {key}")?,
                }
                before.iter().try_for_each(|spec| write!(f, ", was {spec}"))?;
                after.iter().try_for_each(|spec| write!(f, ", now {spec}"))
            }
            Event::Destroyed(Destroyed { machine, cause, .. }) => {
                write!(f, "{machine} is destroyed, because of {cause}")
            }
            Event::TemplateDestroyed(vmid) => write!(f, "template {vmid} is destroyed"),
            Event::Misdirected { machine, cause } => write!(f, "{machine} names another VM, and {cause} deletes it"),
            Event::BootFlagSet { vmid, .. } => write!(f, "onboot of VM {vmid} is changed"),
            Event::VmDestroyed { vmid, name, approval, .. } => write!(f, "plan {approval} destroys VM {vmid}, {name}"),
            Event::AddressReused { machine, vmid } => write!(f, "{machine} gets the address of VM {vmid}"),
        }
    }
}
