//! Restores of stale backups, cut short at any write, while the VMs keep changing. The oracle knows the true VMs.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::json;

use super::world::{HOSTS, World, key};
use crate::model::backup::Backup;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::restore::{RestorePlan, Write};

pub fn lab(dice: &mut Rng, clusters: &[&'static str]) -> World {
    let mut world = World::default();
    for cluster in clusters {
        world.add_cluster(cluster);
        for is_member in [vec![true; [1, 3][dice.usize(..2)]], vec![false; dice.usize(1..4)]].concat() {
            world.add_machine(dice, cluster, is_member);
        }
    }
    world
}

/// A machine that is being made, waits for its host, or is being deleted.
fn add_machine_in_flight(world: &mut World, dice: &mut Rng) {
    let is_member = dice.u8(..4) == 0;
    let name = world.add_machine(dice, "one", is_member);
    let (kind, patch) = match dice.u8(..3) {
        0 => (Kind::Machine, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})),
        1 => (Kind::ProxmoxMachine, json!({"status": {"initialization": null}})),
        _ => (Kind::ProxmoxMachine, json!({"spec": {"virtualMachineID": null, "providerID": null}, "status": null})),
    };
    world.edit(&key(kind, &name), &patch);
    if dice.bool() {
        world.vms.retain(|_, vm| vm.name != name);
    }
}

/// With `is_managed`, the old management cluster still makes VMs.
fn drift(world: &mut World, dice: &mut Rng, is_managed: bool) {
    let Some(vmid) = dice.choice(world.vms.keys().copied()) else { return };
    let (is_member, is_reachable) = (dice.u8(..6) == 0, Some(world.vms[&vmid].node) != world.offline);
    let (vm, host) = (world.vms.get_mut(&vmid).unwrap(), HOSTS[dice.usize(..3)]);
    match dice.u8(..11) {
        0..3 if is_reachable => drop(world.vms.remove(&vmid)),
        3..6 if is_managed => _ = world.add_vm(dice, Some("one"), is_member),
        6 if world.offline.is_none() => _ = world.add_vm(dice, None, false),
        7 if is_reachable && Some(host) != world.offline => vm.node = host,
        8 if is_reachable => vm.is_running ^= true,
        9 if is_reachable => vm.name = vm.name.strip_suffix("-old").map_or(format!("{}-old", vm.name), str::to_owned),
        10 if is_reachable && is_managed => vm.uuid = format!("{:032x}", dice.u128(..)),
        _ => {}
    }
}

fn has_own_vm(world: &World, machine: &LiveObject) -> bool {
    let vm = machine.number("/spec/virtualMachineID").and_then(|vmid| world.vms.get(&vmid));
    vm.is_some_and(|vm| {
        vm.name == machine.key.name && machine.body["spec"]["providerID"] == format!("proxmox://{}", vm.uuid)
    })
}

/// What must hold at the moment when the controllers start.
fn check_unpaused(world: &World, cluster: &str) {
    let is_its = |object: &&LiveObject| object.label(marks::CLUSTER_NAME) == Some(cluster);
    let machines: BTreeMap<_, _> = world
        .all(Kind::ProxmoxMachine)
        .filter(is_its)
        .map(|it| (it.number("/spec/virtualMachineID").unwrap(), it))
        .collect();
    let is_lost = |vmid: &u32| world.vms.get(vmid).is_some_and(|vm| Some(vm.node) == world.offline);
    for (vmid, machine) in machines.iter().filter(|(vmid, _)| !is_lost(vmid)) {
        assert!(has_own_vm(world, machine), "CAPMOX would destroy another VM with {}", machine.key);
        assert_eq!(machine.text("/status/proxmoxNode"), Some(world.vms[vmid].node));
        assert!(
            machine.body["status"]["taskRef"].is_null()
                && (world.vms[vmid].is_running || world.accepted.contains(vmid))
        );
    }
    assert!(machines.keys().any(|vmid| world.vms[vmid].is_member && !is_lost(vmid)), "etcd would start empty");
    let taken: Vec<_> = world.all(Kind::IpAddress).filter_map(|address| address.text("/spec/address")).collect();
    for (vmid, vm) in world.vms.iter().filter(|(_, vm)| vm.cluster == Some(cluster)) {
        // Nothing shows what a later VM on a lost host has beyond its first address, or that it is a later one.
        let shown = if is_lost(vmid) { &vm.addresses[..1] } else { &vm.addresses };
        assert!(shown.iter().all(|address| taken.contains(&address.as_str())), "an address of {vm:?} is free");
        let is_known = machines.contains_key(vmid) || is_lost(vmid);
        let is_given_up = world
            .all(Kind::IpAddressClaim)
            .any(|it| it.annotation(marks::ABANDONED).is_some_and(|it| it.contains(&vm.uuid)));
        let can_be_told = vm.name.len() == format!("{cluster}-control-plane-bcdfg").len();
        assert!(
            is_known || is_given_up || world.accepted.contains(vmid) && !(vm.is_member && can_be_told),
            "{vm:?} has no machine"
        );
    }
    assert_eq!(world.objects[&key(Kind::Secret, &format!("{cluster}-ca"))].body["data"]["tls.key"], cluster);
    for object in
        world.objects.values().filter(is_its).filter(|it| matches!(it.key.kind, Kind::Machine | Kind::ProxmoxMachine))
    {
        assert_eq!(object.items("/metadata/ownerReferences").len(), 1, "{}", object.key);
    }
}

/// Runs until nothing is left to write, or an error stops it. `crashes` says after which writes it starts afresh.
pub fn restore(world: &mut World, backup: &Backup, mut crashes: impl FnMut(&mut World) -> bool) -> RestorePlan {
    for _ in 0..2000 {
        let plan = world.plan(backup);
        assert!(plan.diagnostics.iter().all(|finding| finding.code != "internal"), "{:#?}", plan.diagnostics);
        if plan.writes.is_empty() {
            return plan;
        }
        for (key, write) in &plan.writes {
            let was_paused = world.objects.get(key).is_none_or(LiveObject::is_paused);
            if let (Kind::ProxmoxMachine, Write::Discard(_)) = (key.kind, write) {
                assert!(!has_own_vm(world, &world.objects[key]), "{key} is discarded, but has its VM");
            }
            world.write(key, write);
            if key.kind == Kind::Cluster && was_paused && !world.objects[key].is_paused() {
                check_unpaused(world, &key.name);
            }
            // During the pause their finalizers keep them, and afterwards their deletion takes effect.
            let is_running = |key| {
                let cluster = world.objects[key].label(marks::CLUSTER_NAME).unwrap();
                !world.objects[&super::world::key(Kind::Cluster, cluster)].is_paused()
            };
            assert!(!world.orphans().iter().any(is_running), "{:?} have lost their owners", world.orphans());
            if crashes(world) {
                break;
            }
        }
    }
    panic!("the restore does not end")
}

#[test]
fn a_crash_after_every_write_ends_in_the_objects_of_the_backup() {
    let mut world = lab(&mut Rng::with_seed(1), &["one", "two"]);
    let essence = |world: &World| -> Vec<_> {
        let owners =
            |it: &LiveObject| Vec::from_iter(it.items("/metadata/ownerReferences").iter().map(|it| it["name"].clone()));
        world
            .objects
            .values()
            .map(|it| (it.key.clone(), it.body["spec"].clone(), it.body["data"].clone(), owners(it)))
            .collect()
    };
    let before = essence(&world);
    let backup = world.lose_management_cluster();
    let mut crashes = 0;
    restore(&mut world, &backup, |_| {
        crashes += 1;
        true
    });
    assert_eq!(essence(&world), before);
    assert!(crashes > 2 * before.len());
}

#[test]
fn a_restore_creates_as_many_objects_as_its_plan_shows() {
    let (mut has_reserved, mut has_others) = (false, false);
    for seed in 0..10 {
        let dice = &mut Rng::with_seed(seed);
        let mut world = lab(dice, &["one", "two"]);
        world.add_secret_of_watch();
        let backup = world.lose_management_cluster();
        (0..4).for_each(|_| drift(&mut world, dice, true));
        world.accepted = (100..200).collect();
        let shown = world.plan(&backup);
        restore(&mut world, &backup, |_| false);
        let creates = shown.clusters.iter().map(|cluster| cluster.creates).sum::<usize>() + shown.also_creates.len();
        assert_eq!(world.objects.len(), creates, "seed {seed}");
        has_reserved |= world.all(Kind::IpAddress).any(|address| address.annotation(marks::RESERVED).is_some());
        has_others |= !shown.also_creates.is_empty();
    }
    assert!(has_reserved && has_others);
}

#[test]
fn a_backup_leaves_out_an_attached_cluster_in_the_same_namespace() {
    let mut world = lab(&mut Rng::with_seed(1), &["one", "two"]);
    let keys: Vec<_> = world.objects.keys().cloned().collect();
    for key in keys.iter().filter(|key| key.name.starts_with("two")) {
        world.edit(key, &json!({"metadata": {"annotations": {marks::PATH: "attached.two"}}}));
    }
    let saved: BTreeSet<_> = world.lose_management_cluster().all().map(|object| object.key.clone()).collect();
    assert_eq!(saved, keys.into_iter().filter(|key| key.name.starts_with("one")).collect());
}

/// Returns whether the first attempt left a cluster paused, and whether all ran in the end.
fn scenario(seed: u64) -> (bool, bool) {
    let dice = &mut Rng::with_seed(seed);
    let clusters = &["one", "two"][..1 + usize::from(dice.u8(..5) == 0)];
    let mut world = lab(dice, clusters);
    (0..dice.usize(..4).saturating_sub(1)).for_each(|_| add_machine_in_flight(&mut world, dice));
    let backup = &world.lose_management_cluster();
    (0..dice.usize(..6)).for_each(|_| drift(&mut world, dice, true));
    if dice.u8(..5) == 0 {
        (world.offline, world.is_declared_lost) = (Some("c"), dice.u8(..4) > 0);
    }
    world.accepted = (100..115).filter(|_| dice.bool()).collect();
    let mishaps = |world: &mut World| {
        let crashes = dice.u8(..16) == 0;
        match dice.u8(..24) {
            0..5 if crashes => drift(world, dice, false),
            5 if crashes => (world.offline, world.is_declared_lost) = (world.offline.xor(Some("c")), true),
            _ => {}
        }
        crashes
    };
    let is_held = |plan: &RestorePlan| plan.clusters.iter().any(|cluster| cluster.state.is_to_restore());
    let first = restore(&mut world, backup, mishaps);

    // A person does as the warnings say.
    (world.accepted, world.is_declared_lost) = ((100..200).collect(), true);
    let stuck = world.plan(backup).clusters.into_iter().flat_map(|cluster| cluster.vms_without_machine);
    stuck.filter(|vm| vm.control_plane || !vm.addresses_known).for_each(|vm| drop(world.vms.remove(&vm.vmid)));
    let last = restore(&mut world, backup, |_| false);
    for cluster in last.clusters.iter().filter(|cluster| cluster.state.is_to_restore()) {
        let is_member = |machine: &LiveObject| {
            machine.label(marks::CLUSTER_NAME) == Some(&cluster.name)
                && machine.label(marks::CONTROL_PLANE).is_some()
                && has_own_vm(&world, machine)
                && Some(world.vms[&machine.number("/spec/virtualMachineID").unwrap()].node) != world.offline
        };
        assert!(
            !world.all(Kind::ProxmoxMachine).any(is_member),
            "{} stays paused: {:#?}",
            cluster.name,
            last.diagnostics
        );
    }
    (is_held(&first), !is_held(&last))
}

#[test]
fn no_stale_backup_endangers_a_vm_or_an_address() {
    let seeds: u64 = std::env::var("LABFORM_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let outcomes: Vec<_> =
        (0..seeds).map(|seed| std::panic::catch_unwind(|| scenario(seed)).map_err(|_| seed)).collect();
    assert_eq!(Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.err())), [0; 0], "these seeds fail");
    let times = |outcome| outcomes.iter().filter(|found| **found == Ok(outcome)).count();
    let tally = [(false, true), (true, true), (true, false)].map(times);
    eprintln!("unpaused at once, after a remedy, and never: {tally:?}");
    assert!(seeds < 40 || !tally.contains(&0), "{tally:?}");
}
