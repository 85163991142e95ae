//! What labform may do to single machines and their VMs, and when a staged pool may start its rollout.

use super::goals::has_shape;
use super::{Effect, spread};
use crate::model::desired::{Desired, Group};
use crate::model::kind::{Kind, ObjectKey};
use crate::plan::tests::world::{State, Verb, World, Written};

/// What was true when labform last read the world.
#[derive(Default)]
pub struct Read {
    /// The declared groups that were not up to date and available.
    unfinished: Vec<ObjectKey>,
    /// The names of the machines that were available.
    available: Vec<String>,
}

impl Read {
    pub fn of(world: &World, desired: &Desired) -> Self {
        let is_finished = |wanted: &Group| {
            let group = world.controlled.iter().find(|group| group.key == wanted.key)?;
            let is_up = world.machines_of(group).filter(|it| it.is_available() && !it.is_outdated).count() as u32
                >= group.wanted();
            Some(is_up && has_shape(world, desired, &wanted.key))
        };
        let staged = desired.clusters.iter().filter(|cluster| cluster.workers.iter().any(|it| !it.after.is_empty()));
        let workers = staged.flat_map(|cluster| &cluster.workers).filter(|wanted| wanted.size.max() > 0);
        Self {
            unfinished: workers.filter(|it| is_finished(it) != Some(true)).map(|it| it.key.clone()).collect(),
            available: world.machines.iter().filter(|it| it.is_available()).map(|it| it.name.clone()).collect(),
        }
    }

    /// For a write that starts a rollout. Returns whether the group comes after any pool.
    pub fn check_stage(&self, desired: &Desired, key: &ObjectKey) -> bool {
        let Some((cluster, group)) = desired.groups().find(|(_, group)| group.key == *key) else { return false };
        let is_earlier = |other: &&Group| other.pool.as_ref().is_some_and(|pool| group.after.contains(pool));
        for earlier in cluster.workers.iter().filter(is_earlier) {
            assert!(!self.unfinished.contains(&earlier.key), "out of turn: {key} rolls before {}", earlier.key);
        }
        !group.after.is_empty()
    }

    /// For a world whose plan is empty.
    pub fn check_converged(&self, world: &World, desired: &Desired) {
        let Some(proxmox) = &world.proxmox else { return };
        for machine in world.machines.iter().filter(|machine| self.available.contains(&machine.name)) {
            let Some((cluster, _)) = desired.groups().find(|(_, group)| group.key == machine.group) else { continue };
            let vm = &proxmox.guests[&machine.vm.as_ref().unwrap().1].vm;
            assert_eq!(vm.starts_on_boot, cluster.start_on_boot, "empty plan, wrong onboot: {}", machine.name);
        }
        if let Some(guest) = world.abandoned_vms().next() {
            panic!("empty plan, abandoned VM left: {}", guest.vm.vmid);
        }
        if let Some(claim) = world.all(Kind::IpAddressClaim).next() {
            panic!("empty plan, address still reserved: {}", claim.key);
        }
    }
}

/// For a VM or a template that labform has changed on behalf of a cluster.
pub fn check_is_ours(world: &World, vmid: u32, cluster: &str) {
    let vm = &world.proxmox.as_ref().unwrap().guests[&vmid].vm;
    let is_machine = world.machines.iter().any(|machine| machine.uuid == vm.uuid && machine.cluster == cluster);
    assert!(is_machine || vm.marker.is_some(), "not ours: VM {vmid}");
}

/// For any write of labform's.
pub fn check_write(world: &World, desired: &Desired, write: &Written) -> Option<Effect> {
    let key = &write.key;
    let machine = world.machines.iter().find(|machine| machine.key(key.kind).as_ref() == Some(key))?;
    let group = world.controlled.iter().find(|group| machine.is_in(group))?;
    assert!(group.is_labforms || group.deleted_by.is_some(), "not ours: {key}");
    if write.verb == Verb::Delete && group.is_control_plane() && group.deleted_by.is_none() {
        assert!(world.has_etcd_quorum(&machine.cluster), "quorum lost: {key} is deleted");
    }
    if let Some(effect) = spread::check_write(world, desired, write, machine) {
        return Some(effect);
    }
    if desired.replacement.is_none() {
        let is_lost = machine.is_host_offline && machine.vm.as_ref().is_some_and(|(host, _)| desired.is_lost(host));
        assert!(is_lost, "host not lost: {key}");
    }
    (key.kind == Kind::ProxmoxMachine && machine.state == State::Leaving).then_some(Effect::Abandoned)
}
