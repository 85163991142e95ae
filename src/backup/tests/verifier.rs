//! The verifier refuses what a faulty planner might write.

use fastrand::Rng;
use serde_json::{Value, json};

use super::simulation::lab;
use super::world::{World, key};
use crate::backup::verify::check;
use crate::model::backup::Backup;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::restore::Write;

type Writes = Vec<(ObjectKey, Write)>;

/// The world after this many stages, and the writes of the next: 0 creates, 1 links, 2 writes statuses, 3 unpauses.
fn at_stage(stage: usize) -> (World, Backup, Writes) {
    let mut world = lab(&mut Rng::with_seed(1), &["one"]);
    let backup = world.lose_management_cluster();
    for _ in 0..stage {
        world.plan(&backup).writes.iter().for_each(|(key, write)| world.write(key, write));
    }
    let writes = world.plan(&backup).writes;
    assert!(!writes.is_empty());
    (world, backup, writes)
}

#[track_caller]
fn refuses(stage: usize, violation: &str, spoil: impl FnOnce(&mut World, &mut Writes)) {
    let (mut world, backup, mut writes) = at_stage(stage);
    spoil(&mut world, &mut writes);
    let found = world.with_inputs(&backup, |inputs| check(inputs, &writes)).unwrap_err();
    assert!(found.contains(violation), "{found}");
}

fn edit(writes: &mut Writes, kind: Kind, patch: Value) {
    let (_, write) = writes.iter_mut().find(|(key, _)| key.kind == kind).unwrap();
    let (Write::Create(body) | Write::Patch(body) | Write::Status(body)) = write else { panic!() };
    json_patch::merge(body, &patch);
}

fn first(world: &World, kind: Kind) -> ObjectKey {
    world.all(kind).next().unwrap().key.clone()
}

#[test]
fn it_refuses_unsafe_creates() {
    let without = |kind| move |_: &mut World, writes: &mut Writes| writes.retain(|(key, _)| key.kind != kind);
    refuses(0, "it is not paused", |_, writes| edit(writes, Kind::Cluster, json!({"spec": {"paused": null}})));
    refuses(0, "its cluster is not paused", without(Kind::Cluster));
    refuses(0, "another address", without(Kind::IpAddress));
    refuses(0, "has no ProxmoxMachine", without(Kind::ProxmoxMachine));
    refuses(0, "does not hold its VM", |world, _| world.vms.get_mut(&100).unwrap().uuid = "other".into());
    refuses(0, "does not hold its VM", |world, _| world.vms.get_mut(&100).unwrap().name = "other".into());
    refuses(0, "does not hold its VM", |world, _| world.offline = Some(world.vms[&100].node));
    refuses(0, "outside the lab's namespace", |_, writes| writes[1].0.namespace = "kube-system".into());
}

#[test]
fn it_refuses_unsafe_patches_and_deletions() {
    let stale = json!({"metadata": {"ownerReferences": [{"kind": "Cluster", "name": "one", "uid": "uid-1"}]}});
    refuses(1, "missing owner", |_, writes| edit(writes, Kind::Machine, stale));
    refuses(1, "content changes", |_, writes| edit(writes, Kind::Secret, json!({"data": {"a": "b"}})));
    refuses(2, "a task that is over", |_, writes| {
        edit(writes, Kind::ProxmoxMachine, json!({"status": {"taskRef": "UPID"}}))
    });
    for (kind, violation) in [
        (Kind::ProxmoxMachine, "it has its VM"),
        (Kind::Machine, "CAPMOX would delete"),
        (Kind::IpAddress, "a VM has its address"),
        (Kind::Cluster, "its cluster runs"),
    ] {
        refuses(3, violation, |world, writes| *writes = vec![(first(world, kind), Write::Discard(String::new()))]);
    }
}

#[test]
fn it_refuses_to_unpause_a_cluster_that_disagrees() {
    let dice = &mut Rng::with_seed(2);
    let without = |kind| move |world: &mut World, _: &mut Writes| drop(world.objects.remove(&first(world, kind)));
    refuses(3, "does not name its own VM", |world, _| drop(world.vms.remove(&100)));
    refuses(3, "a VM that is off", |world, _| world.vms.get_mut(&100).unwrap().is_running = false);
    refuses(3, "another node", |world, _| world.edit(&first(world, Kind::ProxmoxMachine), &json!({"status": null})));
    refuses(3, "has no machine", |world, _| _ = world.add_vm(dice, Some("one"), false));
    refuses(3, "would be given out again", |world, _| {
        world.accepted = [world.add_vm(dice, Some("one"), false)].into();
    });
    refuses(3, "empty etcd", |world, _| world.objects.retain(|key, _| key.kind != Kind::ProxmoxMachine));
    refuses(3, "not both there", without(Kind::Machine));
    refuses(3, "another address", without(Kind::IpAddress));
    refuses(3, "authority is missing", |world, _| drop(world.objects.remove(&key(Kind::Secret, "one-ca"))));
    let (_, _, unpause) = at_stage(3);
    refuses(1, "owners are missing", |_, writes| *writes = unpause);
}
