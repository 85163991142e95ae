//! Judges labform by the world's log. It reads the manifest and the plan's JSON, and none of the planner's types.
//!
//! A broken promise is a panic, whose message starts with the name of the rule.

mod attached;
mod goals;
mod intent;
mod machines;
mod pools;
mod shown;
mod spread;

use std::collections::BTreeSet;

use serde_json::Value;

pub use self::intent::losses_to_confirm;
use self::intent::{Intent, Omission, intent, omissions};
use self::pools::{Availability, Pools};
use self::shown::Shown;
use crate::model::desired::{Desired, Object};
use crate::model::kind::Kind;
use crate::model::marks;
use crate::plan::tests::world::{Actor, Destroyed, Event, EventId, State, Verb, World, Written};

/// Something that labform has brought about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Drained,
    Replaced,
    Deleted,
    SizeWritten,
    GroupCreated,
    HandoverReversed,
    TemplateDestroyed,
    BootFlagWritten,
    /// A control-plane machine was replaced for its certificates.
    Renewed,
    BrakeWritten,
    /// A group got another shape, and kept its machines.
    HeldBack,
    /// A pool's rollout began after another's.
    Staged,
    Abandoned,
    Placed,
    Relocated,
    /// The Secret of a file under `manifests` was written or deleted.
    EntryWritten,
    ChartWritten,
    AutoscalerPlaced,
    /// It has planned while something was omitted.
    Omitted,
}

pub struct Oracle {
    /// How much of the log has been checked.
    checked: EventId,
    approvals: Vec<Shown>,
    pools: Pools,
    spread: spread::Spread,
    read: Read,
    /// Since the last commit, each with the name of its group or cluster.
    pub effects: BTreeSet<(Effect, String)>,
}

/// What was true when labform last read the world, whether or not it could see that.
#[derive(Default)]
struct Read {
    omissions: Vec<Omission>,
    available: Availability,
    machines: machines::Read,
    is_file_changing: bool,
}

impl Oracle {
    pub fn new(world: &World) -> Self {
        let (checked, pools) = (world.log.len(), Pools::start(world));
        Self {
            checked,
            approvals: Vec::new(),
            pools,
            spread: Default::default(),
            read: Read::default(),
            effects: BTreeSet::new(),
        }
    }

    pub fn note_commit(&mut self, world: &World, old: &Desired, new: &Desired) {
        self.pools.note_commit(world, old, new);
        self.effects.clear();
    }

    pub fn note_read(&mut self, world: &World, desired: &Desired, is_file_changing: bool) {
        let available = world.controlled.iter().map(|group| (group.key.name.clone(), world.available(group))).collect();
        self.pools.note_read();
        self.read = Read {
            omissions: omissions(world, desired),
            available,
            machines: machines::Read::of(world, desired),
            is_file_changing,
        };
        self.effects.extend(self.read.omissions.iter().map(|omission| (Effect::Omitted, omission.cluster.clone())));
    }

    /// For a plan of the world as it is now. Returns the number that writes under this approval carry.
    pub fn approve(&mut self, world: &World, json: Box<dyn FnOnce() -> Value>) -> usize {
        let shown = self.approvals.push_mut(Shown::new(world, json));
        self.read.omissions.iter().for_each(|omission| shown.check_nothing_is_lost_in(&omission.cluster));
        self.approvals.len() - 1
    }

    /// Whether the last plan that was approved showed the step as held.
    pub fn was_held(&self, step: &str) -> bool {
        self.approvals.last().is_some_and(|shown| shown.has_held(step))
    }

    pub fn has_holds(&self) -> bool {
        self.approvals.last().is_some_and(|shown| shown.steps().iter().any(|step| !step["held"].is_null()))
    }

    pub fn has_errors(&self) -> bool {
        self.approvals.last().is_some_and(Shown::has_errors)
    }

    pub fn check_done(&self, world: &World, desired: &Desired, approval: usize, step: &str) {
        goals::check_done(world, desired, &self.approvals[approval], step);
    }

    /// For a world whose plan is empty.
    pub fn check_converged(&self, world: &World, desired: &Desired) {
        goals::check_converged(world, desired);
        self.read.machines.check_converged(world, desired);
        desired.clusters.iter().for_each(|cluster| spread::check_converged(world, desired, &cluster.control_plane));
    }

    /// To be called after each request and each move of a controller.
    pub fn check(&mut self, world: &World, desired: &Desired) {
        for event in &world.log[self.checked..] {
            match event {
                Event::Written(write) => {
                    if let Actor::Labform { approval, .. } = write.actor {
                        self.check_write(world, desired, write, approval);
                    }
                    self.pools.check_write(world, desired, &self.read.available, write);
                }
                Event::Destroyed(destroyed) => self.check_loss(world, destroyed),
                Event::Misdirected { machine, cause } => {
                    let is_labforms = matches!(world.written(*cause).actor, Actor::Labform { .. });
                    assert!(!is_labforms, "wrong VM: {machine} is deleted while it names another's");
                }
                Event::AddressReused { machine, vmid } => panic!("address given out again: {machine}, from VM {vmid}"),
                Event::BootFlagSet { vmid, cluster } => {
                    machines::check_is_ours(world, *vmid, cluster);
                    self.effects.insert((Effect::BootFlagWritten, cluster.clone()));
                }
                Event::VmDestroyed { vmid, name, was_abandoned, approval } => {
                    assert!(was_abandoned, "not ours: VM {vmid}, {name}");
                    self.approvals[*approval].check_destruction(*vmid, name);
                }
                Event::TemplateDestroyed(vmid) => {
                    let names = world.all(Kind::ProxmoxMachineTemplate);
                    let mut named = names.filter_map(|template| template.number("/spec/template/spec/templateID"));
                    assert!(named.all(|named| named != *vmid), "template in use: {vmid}");
                    let mut lists =
                        world.all(Kind::ProxmoxMachineTemplate).filter_map(|it| it.annotation("labform.dev/hosts"));
                    assert!(lists.all(|list| !list.contains(&vmid.to_string())), "template in use: {vmid}");
                    self.effects.insert((Effect::TemplateDestroyed, String::new()));
                }
            }
        }
        self.checked = world.log.len();
        self.pools.check_tick(world, desired);
        self.spread.check_tick(world, desired);
    }

    fn check_loss(&mut self, world: &World, destroyed: &Destroyed) {
        let write = world.written(destroyed.cause);
        let Actor::Labform { approval, .. } = write.actor else { return };
        self.approvals[approval].check_loss(world, destroyed);
        let effect = match write.verb {
            Verb::Delete => Effect::Deleted,
            _ if write.reshapes() => Effect::Replaced,
            _ if write.changes(|spec| spec.renewal_days) => Effect::Renewed,
            _ if write.after.as_ref().is_some_and(|spec| spec.handover.is_some()) => Effect::Drained,
            _ => Effect::SizeWritten,
        };
        self.effects.insert((effect, destroyed.group.name.clone()));
    }

    fn check_write(&mut self, world: &World, desired: &Desired, write: &Written, approval: usize) {
        let (key, (from, to)) = (&write.key, write.counts());
        let group = world.controlled.iter().find(|group| group.key == *key);
        let has_machines = from > 0 || group.is_some_and(|group| world.staying(group) > 0);
        let is_valuable =
            has_machines || matches!(key.kind, Kind::Cluster | Kind::HelmChartProxy | Kind::Machine | Kind::Secret);
        let deletes = write.verb == Verb::Delete && is_valuable;
        let holds_back = write.after.as_ref().is_some_and(|spec| spec.replaces_on_delete);
        let ends_holding_back = write.changes(|spec| spec.replaces_on_delete)
            && group
                .is_some_and(|group| world.machines_of(group).any(|it| it.is_outdated && it.state != State::Leaving));
        let rolls = has_machines && !holds_back && (write.reshapes() || ends_holding_back);
        let effect = machines::check_write(world, desired, write);
        let relocates = effect == Some(Effect::Relocated) && key.kind == Kind::ProxmoxMachine;
        if to < from
            || write.lowers_min
            || deletes
            || rolls
            || relocates
            || (has_machines && write.changes(|spec| spec.rollout_after))
        {
            let omission = self.read.omissions.iter().find(|omission| omission.cluster == write.cluster);
            assert!(omission.is_none(), "loss during an omission: {key}, without {}", omission.unwrap().path);
            assert!(!self.read.is_file_changing, "loss while the file changes: {key}");
        }
        if write.verb == Verb::Delete {
            // A spread control plane keeps the template that it has, under whatever name, when its hosts change.
            let is_spare = |object: &Object| !object.body["metadata"]["annotations"][marks::HOSTS].is_null();
            let mut declared = desired.objects.iter().filter(|object| !is_spare(object));
            assert!(declared.all(|object| object.key != *key), "declared and deleted: {key}");
            let mut in_use = world.shapes_in_use().flat_map(|(_, shape)| shape.templates());
            assert!(in_use.all(|used| used != (key.kind, &key.name)), "template in use: {key}");
        }
        if write.changes_bounds || to != from {
            self.effects.insert((Effect::SizeWritten, key.name.clone()));
        }
        self.effects.extend(effect.map(|effect| (effect, key.name.clone())));
        if key.kind == Kind::Secret {
            self.effects.insert((Effect::EntryWritten, key.name.clone()));
        }
        self.effects.extend(attached::check_write(world, desired, write).map(|effect| (effect, key.name.clone())));
        if key.kind == Kind::IpPool {
            check_ip_pools(world);
        }
        let Some(group) = group else { return };
        let effects = [
            (Effect::Staged, rolls && self.read.machines.check_stage(desired, key)),
            (Effect::HeldBack, has_machines && holds_back && write.reshapes()),
            (Effect::BrakeWritten, write.changes(|spec| spec.max_in_flight)),
        ];
        self.effects.extend(effects.into_iter().filter(|(_, is_seen)| *is_seen).map(|(it, _)| (it, key.name.clone())));
        let is_attached = key.namespace != desired.namespace;
        assert!(group.is_labforms || is_attached, "not ours: {key}");
        if to > from {
            self.approvals[approval].check_raise(world, key, &write.cluster, to);
        }
        if group.is_labforms {
            self.check_own_group(world, desired, write, intent(world, desired, group));
        }
    }

    fn check_own_group(&mut self, world: &World, desired: &Desired, write: &Written, intent: Intent) {
        let (key, Some(after)) = (&write.key, &write.after) else { return };
        if write.verb == Verb::Create {
            self.effects.insert((Effect::GroupCreated, key.name.clone()));
            let has_run = key.kind == Kind::KubeadmControlPlane
                && world.is_initialized(&key.sibling(Kind::Cluster, &write.cluster));
            assert!(!has_run || desired.is_removed(&after.path.join("etcd")), "empty etcd: {key} is made again");
        }
        if after.is_frozen() && write.before.as_ref().is_some_and(|before| before.handover != after.handover) {
            let successors = desired.groups().map(|(_, group)| &group.key).filter(|it| after.hands_over_to(&it.name));
            let missing: Vec<_> = successors.filter(|successor| !world.objects.contains_key(successor)).collect();
            assert!(missing.is_empty(), "frozen too early: {key}, without {missing:?}");
        }
        if matches!(intent, Intent::Keep(_)) && write.before.as_ref().is_some_and(|spec| spec.is_frozen()) {
            self.effects.insert((Effect::HandoverReversed, key.name.clone()));
        }
        if let Some(control_plane) = world.control_plane(&write.cluster).filter(|_| write.reshapes()) {
            let version = &control_plane.spec.shape.version;
            assert!(after.shape.version <= *version, "worker ahead: {key}, with the control plane at {version}");
        }
    }
}

/// No two IP pools hand out the same addresses, and each that a machine is made with exists.
fn check_ip_pools(world: &World) {
    let ranges: Vec<_> = world.all(Kind::IpPool).map(|pool| pool.body["spec"]["addresses"].to_string()).collect();
    assert_eq!(BTreeSet::from_iter(&ranges).len(), ranges.len(), "address given out again: by the IP pools {ranges:?}");
    let used = world
        .shapes_in_use()
        .flat_map(|(_, shape)| shape.templates())
        .filter_map(|(kind, name)| world.find(kind, name));
    for pool in
        used.filter_map(|template| template.text("/spec/template/spec/network/networkDevices/1/ipPoolRef/0/name"))
    {
        assert!(world.find(Kind::IpPool, pool).is_some(), "IP pool in use: {pool}");
    }
}
