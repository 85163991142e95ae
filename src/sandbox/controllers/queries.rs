//! What one controller needs to know about the objects of another. Nothing here writes.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::object::{Object, items, text, time};
use super::world::World;
use crate::base::digest;
use crate::sandbox::kinds::{self, Kind};

pub const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";
/// Upstream compares each machine's KubeadmConfig. There are none here, so a machine records what it was made from.
pub const MADE_FROM: &str = "sandbox.labform.dev/made-from";
/// The same without `initConfiguration`, which upstream does not compare for a machine that has joined.
pub const JOINED_FROM: &str = "sandbox.labform.dev/joined-from";
pub const CLONED_FROM: &str = "cluster.x-k8s.io/cloned-from-name";
pub const DAY: i64 = 24 * 60 * 60;
const HEALTH_TIMEOUT: &str = "controlPlaneComponentHealthCheckSeconds";

pub fn infrastructure(world: &World, cluster: &Object) -> Option<Object> {
    world.referent(cluster, &cluster["spec"]["infrastructureRef"], kinds::PROXMOX_CLUSTER)
}

pub fn control_plane(world: &World, cluster: &Object) -> Option<Object> {
    world.referent(cluster, &cluster["spec"]["controlPlaneRef"], kinds::CONTROL_PLANE)
}

/// True for another provider's part, which is assumed to be ready.
pub fn part_has_condition(world: &World, cluster: &Object, reference: &str, kind: Kind, condition: &str) -> bool {
    let reference = &cluster["spec"][reference];
    reference["kind"] != kind.name || world.referent(cluster, reference, kind).is_some_and(|part| part.is(condition))
}

pub fn is_provisioned(world: &World, cluster: &Object) -> bool {
    part_has_condition(world, cluster, "infrastructureRef", kinds::PROXMOX_CLUSTER, "ProxmoxAvailable")
}

pub fn is_initialized(world: &World, cluster: &Object) -> bool {
    part_has_condition(world, cluster, "controlPlaneRef", kinds::CONTROL_PLANE, "Initialized")
}

/// The clusters that an add-on's `clusterSelector` matches.
pub fn selected_by(world: &World, addon: &Object) -> Vec<Object> {
    let mut clusters = world.all(kinds::CLUSTER);
    clusters.retain(|cluster| {
        cluster.namespace() == addon.namespace() && selects(&addon["spec"]["clusterSelector"], cluster)
    });
    clusters
}

pub fn selects(selector: &Value, object: &Object) -> bool {
    let label = |key: &str| &object["metadata"]["labels"][key];
    let meets = |rule: &Value| {
        let value = label(text(&rule["key"]));
        match text(&rule["operator"]) {
            "In" => items(&rule["values"]).contains(value),
            "NotIn" => !items(&rule["values"]).contains(value),
            "Exists" => !value.is_null(),
            _ => value.is_null(),
        }
    };
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| label(key) == value)
        && items(&selector["matchExpressions"]).iter().all(meets)
}

pub fn control_plane_template(control_plane: &Object) -> &Value {
    &control_plane["spec"]["machineTemplate"]["spec"]["infrastructureRef"]
}

/// A digest of all that replaces machines when it changes.
pub fn spec_digest(control_plane: &Object) -> String {
    digest_with(control_plane, compared_config(control_plane))
}

/// None for a first machine that does not pass for one that has joined.
pub fn join_digest(control_plane: &Object, is_first: bool) -> Option<String> {
    let mut config = compared_config(control_plane);
    let init = config.as_object_mut()?.remove("initConfiguration").unwrap_or_default();
    let is_alike = |key: &&str| init[key] == config["joinConfiguration"][key];
    (!is_first || ["nodeRegistration", "patches", "skipPhases", "timeouts"].iter().all(is_alike))
        .then(|| digest_with(control_plane, config))
}

fn digest_with(control_plane: &Object, config: Value) -> String {
    digest::of_json(&json!([control_plane["spec"]["version"], control_plane_template(control_plane)["name"], config]))
}

fn compared_config(control_plane: &Object) -> Value {
    let mut config = control_plane["spec"]["kubeadmConfigSpec"].clone();
    for (section, ignored) in [
        ("/clusterConfiguration", "dns"),
        ("/joinConfiguration", "discovery"),
        ("/initConfiguration/timeouts", HEALTH_TIMEOUT),
        ("/joinConfiguration/timeouts", HEALTH_TIMEOUT),
    ] {
        config.pointer_mut(section).and_then(Value::as_object_mut).map(|section| section.remove(ignored));
    }
    drop_empty(&mut config);
    config
}

/// Upstream compares Go structs, in which an empty section equals an absent one.
fn drop_empty(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(drop_empty);
        fields.retain(|_, field| *field != json!({}));
    }
}

/// Seconds until the machine's certificates are due for renewal. None if they never are.
pub fn seconds_to_renewal(control_plane: &Object, member: &Object) -> Option<i64> {
    let days =
        control_plane["spec"]["rollout"]["before"]["certificatesExpiryDays"].as_i64().filter(|days| *days > 0)?;
    let left = time(&member["status"]["certificatesExpiryDate"])?.as_second() - Timestamp::now().as_second();
    Some(left.saturating_sub(days.saturating_mul(DAY)))
}

pub fn is_current_control_plane_machine(world: &World, control_plane: &Object, member: &Object) -> bool {
    let infrastructure = world.referent(member, &member["spec"]["infrastructureRef"], kinds::PROXMOX_MACHINE);
    let source = infrastructure.as_ref().and_then(|machine| machine.annotation(CLONED_FROM));
    let matches_join = |made: &str| join_digest(control_plane, false).is_some_and(|wanted| wanted == made);
    (member.annotation(MADE_FROM) == Some(&spec_digest(control_plane))
        || member.annotation(JOINED_FROM).is_some_and(matches_join))
        && source.is_none_or(|name| control_plane_template(control_plane)["name"] == name)
        && !is_expired(control_plane, member)
        && seconds_to_renewal(control_plane, member).is_none_or(|seconds| seconds > 0)
}

pub fn deployment_machines(world: &World, deployment: &Object) -> Vec<Object> {
    world.owned(deployment, kinds::SET).iter().flat_map(|set| world.owned(set, kinds::MACHINE)).collect()
}

/// Whether the set makes the machines that the deployment wants. Other fields change in place.
pub fn is_current_set(deployment: &Object, set: &Object) -> bool {
    let [wanted, made] = [deployment, set].map(|object| &object["spec"]["template"]["spec"]);
    ["version", "infrastructureRef", "bootstrap", "failureDomain"].iter().all(|field| wanted[field] == made[field])
        && !is_expired(deployment, set)
}

pub fn replaces_on_delete(deployment: &Object) -> bool {
    deployment["spec"]["rollout"]["strategy"]["type"] == "OnDelete"
}

fn rollout_after(owner: &Object) -> Option<Timestamp> {
    time(&owner["spec"]["rollout"]["after"])
}

/// Whether the owner's `rollout.after` has passed, and the object is older than that.
pub fn is_expired(owner: &Object, object: &Object) -> bool {
    let older = |after| object.created().parse::<Timestamp>().is_ok_and(|created| created < after);
    rollout_after(owner).is_some_and(|after| after <= Timestamp::now() && older(after))
}

pub fn expires_later(owner: &Object) -> bool {
    rollout_after(owner).is_some_and(|after| after > Timestamp::now())
}

pub fn is_up_to_date(world: &World, machine: &Object) -> bool {
    if let Some(owner) = world.owner(machine, kinds::CONTROL_PLANE) {
        return is_current_control_plane_machine(world, &owner, machine);
    }
    let Some(set) = world.owner(machine, kinds::SET) else { return true };
    world.owner(&set, kinds::DEPLOYMENT).is_none_or(|owner| is_current_set(&owner, &set))
}
