//! Where the machines of a spread control plane are, at all times and once the plan is empty.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::Effect;
use crate::model::desired::{self, Desired};
use crate::model::kind::Kind;
use crate::plan::tests::world::{Actor, Group, Machine, State, World, Written};

/// The control planes that have had one machine on each of three hosts, with no cause since to give that up.
#[derive(Default)]
pub struct Spread(BTreeSet<String>);

/// The hosts that a machine template lists, and that are not lost.
fn usable_hosts(world: &World, desired: &Desired, template: &str) -> usize {
    let list = world.find(Kind::ProxmoxMachineTemplate, template).and_then(|it| it.annotation("labform.dev/hosts"));
    let hosts = desired.proxmox.iter().flat_map(|lab| lab.nodes.keys()).filter(|host| !desired.is_lost(host));
    hosts.filter(|host| list.is_some_and(|list| list.contains(&format!("\"{host}\":")))).count()
}

fn hosts<'a>(world: &'a World, group: &Group) -> Vec<&'a str> {
    world.machines_of(group).filter(|machine| machine.state != State::Leaving).filter_map(Machine::host).collect()
}

fn most_on_one(hosts: &[&str]) -> usize {
    hosts.iter().map(|host| hosts.iter().filter(|other| *other == host).count()).max().unwrap_or(0)
}

impl Spread {
    pub fn check_tick(&mut self, world: &World, desired: &Desired) {
        for group in world.controlled.iter().filter(|group| group.is_control_plane()) {
            let (name, hosts) = (&group.key.name, hosts(world, group));
            if !self.0.contains(name) && (hosts.len() != 3 || most_on_one(&hosts) > 1) {
                continue;
            }
            let shapes = world.machines_of(group).map(|machine| &machine.shape).chain([&group.spec.shape]);
            let mut templates = shapes.flat_map(|shape| shape.templates());
            // Cluster API removes a failed member before the one whose successor has come.
            let has_failure = world.machines_of(group).any(|machine| machine.is_off);
            // So it does with an older one whose certificates come due in the middle of a move.
            let renewal =
                group.spec.renewal_days.map(|days| world.now() + SignedDuration::from_hours(24 * i64::from(days)));
            let is_due = |machine: &Machine| machine.certificates_expire.is_some_and(|expiry| Some(expiry) < renewal);
            let is_overtaken =
                world.machines_of(group).any(|machine| machine.state == State::Leaving && is_due(machine))
                    && world.machines_of(group).any(|machine| machine.state != State::Leaving && machine.is_marked());
            if group.wanted() != 3
                || has_failure
                || is_overtaken
                || templates.any(|(_, name)| usable_hosts(world, desired, name) < 3)
            {
                self.0.remove(name);
                continue;
            }
            self.0.insert(name.clone());
            assert!(most_on_one(&hosts) * 2 <= hosts.len().max(3), "majority on one host: {name} is on {hosts:?}");
        }
    }
}

/// For a write of labform's to a machine's object. Returns what it is for, unless that is not the spread.
pub fn check_write(world: &World, desired: &Desired, write: &Written, machine: &Machine) -> Option<Effect> {
    let Actor::Labform { step, .. } = &write.actor else { return None };
    if step.ends_with("#relocate") {
        assert!(
            machine.group.kind == Kind::KubeadmControlPlane && machine.has_joined,
            "not to be moved: {}",
            machine.name
        );
        return Some(Effect::Relocated);
    }
    step.ends_with("#place").then(|| {
        assert!(machine.host().is_some_and(|host| !desired.is_lost(host)), "placed on a lost host: {}", machine.name);
        let template = world.proxmox.as_ref().unwrap().guests.get(&(machine.template().unwrap() as u32));
        let version = template.and_then(|template| Some(template.vm.marker.as_ref()?.kubernetes.clone()));
        assert!(version.is_none_or(|it| it == machine.shape.version.to_string()), "wrong template: {}", machine.name);
        Effect::Placed
    })
}

/// For a world whose plan is empty.
pub fn check_converged(world: &World, desired: &Desired, wanted: &desired::Group) {
    let (Some(list), Some(lab)) = (&wanted.spread, &desired.proxmox) else { return };
    let group = world.controlled.iter().find(|group| group.key == wanted.key).unwrap();
    let (hosts, replicas) = (hosts(world, group), wanted.size.max() as usize);
    assert!(world.machines_of(group).all(|machine| !machine.is_paused()), "empty plan, machine waits: {}", wanted.key);
    let usable: Vec<&str> = list.hosts.keys().map(String::as_str).filter(|host| !desired.is_lost(host)).collect();
    let in_service: Vec<&str> = usable.iter().copied().filter(|host| !lab.nodes[*host].maintenance).collect();
    let is_enough = in_service.len() >= if replicas == 3 && usable.len() >= 3 { 3 } else { 1 };
    let allowed = if is_enough { in_service } else { usable };
    // A machine on a host that is online stays, even if the file calls that host lost.
    let is_allowed = |host: &&str| allowed.contains(host) || desired.is_lost(host);
    let is_even = hosts.iter().all(is_allowed) && most_on_one(&hosts) <= replicas.div_ceil(allowed.len().max(1));
    assert!(is_even, "empty plan, uneven control plane: {} is on {hosts:?}", wanted.key);
}
