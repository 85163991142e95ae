//! Whether the world shows what labform says is done.

use serde_json::Value;

use super::intent::intent;
use super::pools::pool_of;
use super::shown::Shown;
use crate::base::json::text;
use crate::model::desired::Desired;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::marks;
use crate::plan::tests::world::{Actor, Event, Machine, State, World};

/// For a step that `apply` reports as done.
pub fn check_done(world: &World, desired: &Desired, shown: &Shown, id: &str) {
    let step = shown.steps().iter().find(|step| step["id"] == id);
    let step = step.unwrap_or_else(|| panic!("done but not shown: {id}"));
    assert!(is_reached(world, desired, shown, step), "done but not in the world: {id}");
}

fn is_reached(world: &World, desired: &Desired, shown: &Shown, step: &Value) -> bool {
    let (kind, name, is_delete) = (text(&step["kind"]), text(&step["name"]), step["action"] == "delete");
    let mut same_subject = shown.steps().iter().filter(|other| other["kind"] == kind && other["name"] == name);
    if kind == "ProxmoxTemplate" {
        let guest = world.proxmox.as_ref().unwrap().guests.get(&name.parse().unwrap());
        let is_made_again = same_subject.any(|other| other["action"] != "delete");
        return if is_delete { guest.is_none() || is_made_again } else { guest.is_some_and(|it| it.vm.is_template) };
    }
    match kind {
        // New VMs may have come since. `onboot` is checked once the plan is empty.
        "ProxmoxVMs" => return true,
        "ProxmoxVM" if !is_delete => {
            let guest = world.proxmox.as_ref().unwrap().guests.get(&name.parse().unwrap());
            return guest.is_some_and(|it| it.vm.management.as_ref().is_some_and(|mark| mark.is_ready));
        }
        "ProxmoxVM" => {
            return world.abandoned_vms().all(|guest| guest.vm.name.as_deref() != step["deletes"][0].as_str());
        }
        "Machine" | "ProxmoxMachine" => {
            return world.machines.iter().filter(|machine| machine.name == name).all(|machine| match kind {
                _ if text(&step["id"]).ends_with("#place") => !machine.is_paused(),
                _ if text(&step["id"]).ends_with("#relocate") => {
                    machine.is_marked() || (kind == "Machine" && machine.is_outdated)
                }
                "Machine" if is_delete => machine.state == State::Leaving,
                "Machine" => machine.skips_drain(),
                _ => machine.named_vmid.is_none(),
            });
        }
        "IPAddressClaim" if is_delete => return world.find(Kind::IpAddressClaim, name).is_none(),
        "IPAddressClaim" => {
            let claim = |machine: &Machine| {
                Some(machine.object(&machine.key(Kind::IpAddressClaim).filter(|key| key.name == name)?))
            };
            return world.machines.iter().filter_map(claim).all(|it| it.items("/metadata/ownerReferences").is_empty());
        }
        _ if text(&step["id"]).ends_with("#replace") => {
            return world.controlled.iter().filter(|it| it.key.name == name).all(|it| it.spec.rollout_after.is_some());
        }
        _ => {}
    }
    // Somebody may have undone it since, or changed the size of the pool before it was frozen.
    let is_outside_write = |event: &Event| {
        matches!(event, Event::Written(write)
            if pool_of(&write.key.name) == pool_of(name) && matches!(write.actor, Actor::Autoscaler | Actor::Person))
    };
    if world.log[shown.since..].iter().any(is_outside_write) {
        return true;
    }
    let Some(object) = world.objects.values().find(|it| it.key.kind.name() == kind && it.key.name == name) else {
        return same_subject.any(|other| other["action"] == "delete");
    };
    // A later step of the plan may have moved the count on.
    let later = same_subject.skip_while(|other| other["id"] != step["id"]);
    let counts: Vec<u64> = later.filter_map(|other| other["replicas"]["to"].as_u64()).collect();
    let count = object.replicas().into();
    let has_count = step["replicas"].is_null() || (counts.iter().min()..=counts.iter().max()).contains(&Some(&count));
    let has_shape =
        step["rollout"] != true || (!text(&step["id"]).contains('#') && has_shape(world, desired, &object.key));
    !is_delete && has_count && has_shape
}

/// Whether a group makes its machines as the manifest says. A renamed pool keeps its IP pool's name.
pub fn has_shape(world: &World, desired: &Desired, group: &ObjectKey) -> bool {
    let shape = |body_of: &dyn Fn(&ObjectKey) -> Option<Value>| {
        let mut spec = body_of(group)?["spec"]["template"]["spec"].take();
        if let Some(name) = spec.pointer_mut("/infrastructureRef/name") {
            *name = body_of(&group.sibling(Kind::ProxmoxMachineTemplate, text(name)))?["spec"].take();
            let device = name.pointer_mut("/template/spec/network/networkDevices/1/ipPoolRef");
            device.into_iter().for_each(|pools| *pools = Value::Null);
        }
        Some(spec)
    };
    let wanted = shape(&|key| Some(Value::clone(&desired.objects.iter().find(|it| it.key == *key)?.body)));
    wanted.is_some() && wanted == shape(&|key| Some(Value::clone(&world.objects.get(key)?.body)))
}

/// For a world whose plan is empty.
pub fn check_converged(world: &World, desired: &Desired) {
    super::attached::check_converged(world, desired);
    for wanted in desired.clusters.iter().flat_map(|cluster| cluster.groups()) {
        let group = world.controlled.iter().find(|group| group.key == wanted.key);
        let spec = &group.unwrap_or_else(|| panic!("empty plan, missing group: {}", wanted.key)).spec;
        let (min, max) = (wanted.size.min(), wanted.size.max());
        let is_right = (min..=max).contains(&spec.replicas)
            && spec.bounds.map_or(min == max, |bounds| bounds == (min, max))
            && spec.shape.version == wanted.version
            && spec.handover.is_none();
        assert!(is_right, "empty plan, wrong group: {} is {spec}", wanted.key);
    }
    for group in world.controlled.iter().filter(|group| group.is_labforms) {
        let is_wanted = desired.objects.iter().any(|object| object.key == group.key);
        assert!(is_wanted, "empty plan, group left: {} is {:?}", group.key, intent(world, desired, group));
    }
    for (cluster, pool) in desired.attached.iter().flat_map(|it| it.pools.iter().map(|pool| (&it.cluster.name, pool))) {
        let bounds = world.attached_bounds(cluster, &pool.name);
        assert_eq!(bounds, Some((pool.min, pool.max)), "empty plan, wrong bounds: {}", pool.path);
    }
    let entries = |bodies: Vec<&Value>| {
        Vec::from_iter(bodies.into_iter().map(|body| body["metadata"]["annotations"][marks::ENTRY].to_string()))
    };
    let mut wanted: Vec<_> = desired.objects.iter().filter(|object| object.key.kind == Kind::Secret).collect();
    wanted.sort_by_key(|object| &object.key);
    let (wanted, found) =
        (wanted.iter().map(|it| &*it.body).collect(), world.all(Kind::Secret).map(|it| &it.body).collect());
    assert_eq!(entries(found), entries(wanted), "empty plan, wrong Secrets");
    let declared = desired.clusters.len() + world.all(Kind::Cluster).filter(|it| it.recorded_path().is_none()).count();
    assert_eq!(world.all(Kind::Cluster).count(), declared, "empty plan, cluster left");
}
