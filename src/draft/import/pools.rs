//! MachineDeployments as pools. Those that differ only in their node and count become one pool with `perNode`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::placement::Placement;
use super::source::{Group, Source};
use super::{Draft, compact, machine, networks, remove};
use crate::model::capi::is_on_delete;
use crate::model::marks;

pub const CAPACITY: &str = "capacity.cluster-autoscaler.kubernetes.io/";
const OPTIONS: &str = "cluster.x-k8s.io/autoscaling-options-";

pub fn draft(source: &Source, placement: &mut Placement, draft: &mut Draft) -> Map<String, Value> {
    let mut by_pool: BTreeMap<String, Vec<&Group>> = BTreeMap::new();
    for group in &source.workers {
        by_pool.entry(pool_name(source, group)).or_default().push(group);
    }
    let mut pools = Map::new();
    let mut singles = Vec::new();
    // These go first, since each needs one template for all of its nodes.
    for (name, groups) in by_pool {
        match is_per_node(source, &groups).then(|| placement.template_for(&groups)).flatten() {
            Some(template) => {
                let mut pool = shape(source, groups[0]);
                pool["template"] = json!(template);
                // Only its default differs from group to group.
                let limit = "/healthCheck/maxUnhealthy";
                if groups.iter().any(|group| shape(source, group).pointer(limit) != pool.pointer(limit)) {
                    remove(&mut pool, limit);
                }
                for group in &groups {
                    pool["perNode"][group.only_node().unwrap_or_default()] = size(source, group, draft);
                }
                add(source, draft, &mut pools, name, pool, &groups);
            }
            None if groups.len() == 1 && !is_split_name(source, groups[0], &name) => singles.push((name, groups[0])),
            None => singles.extend(groups.iter().map(|group| (short_name(source, group).to_owned(), *group))),
        }
    }
    for (name, group) in singles {
        let mut pool = shape(source, group);
        json_patch::merge(&mut pool, &size(source, group, draft));
        pool["template"] = json!(placement.template_for(&[group]));
        pool["nodes"] = placement.nodes_of(source, group);
        add(source, draft, &mut pools, name, pool, &[group]);
    }
    pools
}

fn add(source: &Source, draft: &mut Draft, pools: &mut Map<String, Value>, name: String, pool: Value, of: &[&Group]) {
    let mut candidates = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}-{number}")));
    let name = candidates.find(|name| !pools.contains_key(name)).unwrap_or_default();
    let path = source.path.join("pools").join(&name);
    draft.groups.insert(path, of.iter().map(|group| group.name().to_owned()).collect());
    pools.insert(name, compact(pool));
}

fn short_name<'a>(source: &Source, group: &Group<'a>) -> &'a str {
    group.name().strip_prefix(source.name()).and_then(|rest| rest.strip_prefix('-')).unwrap_or(group.name())
}

/// The pool in the group's recorded manifest path, or else in its pool label.
fn stated_pool(group: &Group) -> Option<String> {
    let label = group.object.body["spec"]["template"]["metadata"]["labels"][marks::POOL_LABEL].as_str();
    let is_name = |name: &&str| !name.is_empty() && !name.contains(|c: char| c.is_uppercase() || "._".contains(c));
    let recorded = group.object.recorded_path().and_then(|path| path.segments().get(3).cloned());
    recorded.or(label.filter(is_name).map(str::to_owned))
}

fn pool_name(source: &Source, group: &Group) -> String {
    let name = short_name(source, group);
    let without_node = group.only_node().and_then(|node| name.strip_suffix(&node.to_lowercase())?.strip_suffix('-'));
    stated_pool(group).unwrap_or_else(|| without_node.unwrap_or(name).to_owned())
}

/// Whether the pool's name is only a guess, made by removing the node from the group's name.
fn is_split_name(source: &Source, group: &Group, pool_name: &str) -> bool {
    stated_pool(group).is_none() && short_name(source, group) != pool_name
}

fn is_per_node(source: &Source, groups: &[&Group]) -> bool {
    let mut nodes: Vec<&str> = groups.iter().filter_map(|group| group.only_node()).collect();
    nodes.sort_unstable();
    nodes.dedup();
    let was_per_node = |group: &&Group| group.object.recorded_path().is_some_and(|path| path.segments().len() > 4);
    let are_alike = || groups.windows(2).all(|pair| shape(source, pair[0]) == shape(source, pair[1]));
    nodes.len() == groups.len() && (groups.iter().all(was_per_node) || (groups.len() > 1 && are_alike()))
}

/// The autoscaler ignores a group whose maximum is 0, but labform would drain it.
fn bounds(source: &Source, group: &Group) -> Option<(u32, u32)> {
    let object = group.object;
    let min = object.annotation(marks::MIN_SIZE).map_or(Some(0), |min| min.parse().ok())?;
    let max: u32 = object.annotation(marks::MAX_SIZE)?.parse().ok()?;
    (min <= max && (max > 0 || source.is_ours(object))).then_some((min, max))
}

fn size(source: &Source, group: &Group, draft: &mut Draft) -> Value {
    let (name, replicas) = (group.name(), group.object.replicas());
    let Some((min, max)) = bounds(source, group) else { return json!({"replicas": replicas, "objectName": name}) };
    if !(min..=max).contains(&replicas) {
        let message =
            format!("{name} has {replicas} replicas, outside its bounds of {min} to {max}, so they are widened");
        draft.warn("import-bounds", message, "narrow them again if you want labform to scale it");
    }
    json!({"min": min.min(replicas), "max": max.max(replicas), "objectName": name})
}

/// The keys that all groups of a pool share.
fn shape(source: &Source, group: &Group) -> Value {
    let spec = &group.object.body["spec"];
    let flag = |wanted: &str| machine::kubelet_flags(group.config).find(|flag| flag.0 == wanted).map(|flag| flag.1);
    let strategy = is_on_delete(&group.object.body).then_some("onDelete");
    let limits = &spec["rollout"]["strategy"]["rollingUpdate"];
    let mut pool = json!({
        "taints": machine::taints(group.config),
        "networks": networks::of_pool(source, group),
        "maxPods": flag("max-pods").and_then(|pods| pods.parse::<u32>().ok()),
        "rollout": compact(json!({"strategy": strategy, "maxSurge": limits["maxSurge"], "maxUnavailable": limits["maxUnavailable"]})),
        "drainTimeout": machine::seconds(&spec["template"]["spec"]["deletion"]["nodeDrainTimeoutSeconds"]),
        "renamedFrom": group.object.annotation(marks::RENAMED_FROM),
    });
    json_patch::merge(&mut pool, &machine::keys(source, group));
    if bounds(source, group).is_some() {
        json_patch::merge(&mut pool, &autoscaling(group));
    }
    pool
}

fn autoscaling(group: &Group) -> Value {
    let capacity = |key: &str| group.object.annotation(&format!("{CAPACITY}{key}"));
    let option = |key: &str| group.object.annotation(&format!("{OPTIONS}scaledown{key}"));
    let mut allocatable =
        json!({"cpu": capacity("cpu"), "memory": capacity("memory"), "ephemeral-storage": capacity("ephemeral-disk")});
    if let Some(gpu) = capacity("gpu-type") {
        allocatable[gpu] = json!(capacity("gpu-count"));
    }
    json!({
        "allocatable": allocatable,
        "scaleDown": {
            "unneededTime": option("unneededtime"),
            "unreadyTime": option("unreadytime"),
            "utilizationThreshold": option("utilizationthreshold"),
            "gpuUtilizationThreshold": option("gpuutilizationthreshold"),
        },
    })
}
