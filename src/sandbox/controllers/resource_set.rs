//! ClusterResourceSet: it becomes an owner of what it lists, and keeps each cluster's binding, as it does upstream.
//!
//! It installs nothing here. An entry counts as applied unless it is not YAML, or needs a namespace that nothing makes.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::object::{Object, items, text};
use super::status::{self, Condition};
use super::world::{Result, World};
use super::{queries, workload};
use crate::base::digest;
use crate::sandbox::kinds;

const FINALIZER: &str = "addons.cluster.x-k8s.io";
/// Cluster API refuses a Secret of any other type.
const SECRET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";
const APPLIED: &str = "ResourcesApplied";
const FIRST_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

/// An entry that leaves the list keeps its owner reference, so deleting the set still deletes it.
pub async fn reconcile(world: &mut World, mut set: Object) -> Result {
    let clusters = clusters_of(world, &set);
    if set.is_deleting() {
        for cluster in &clusters {
            unbind(world, &set, cluster).await?;
        }
        return world.remove_finalizer(set, FINALIZER).await;
    }
    world.add_finalizer(&mut set, FINALIZER).await?;
    let mut conditions = vec![Condition::new("Paused", false)];
    for cluster in &clusters {
        conditions.splice(1.., [apply(world, &set, cluster).await?]);
    }
    status::report(world, &set, json!({}), conditions).await
}

async fn apply(world: &mut World, set: &Object, cluster: &Object) -> Result<Condition> {
    let (found, mut wrong_type) = (resources(world, set), None);
    for mut resource in found.iter().cloned() {
        if resource.kind == kinds::SECRET && resource["type"] != SECRET_TYPE {
            wrong_type = Some(format!("Secret type of resource {} is not supported", resource.name()));
        } else {
            world.adopt(&mut resource, set, false).await?;
        }
    }
    if let Some(message) = wrong_type {
        return Ok(Condition::new(APPLIED, false).reason("WrongSecretType").message(message));
    }
    let key = cluster.sibling(kinds::BINDING, cluster.name());
    let mut binding = match world.get(&key) {
        Some(binding) => binding,
        None => world.create(&key, json!({"spec": {"clusterName": cluster.name()}})).await?,
    };
    world.adopt(&mut binding, set, false).await?;
    if !queries::is_initialized(world, cluster) || !workload::api_is_up(world, cluster) {
        return Ok(Condition::new(APPLIED, false)
            .reason("InternalError")
            .message("Please check controller logs for errors"));
    }
    let mut bindings = items(&binding["spec"]["bindings"]).to_vec();
    let position = bindings.iter().position(|each| each["clusterResourceSetName"] == set.name());
    let own = match position {
        Some(position) => &mut bindings[position],
        None => bindings.push_mut(json!({"clusterResourceSetName": set.name()})),
    };
    // What has left the set stays in the binding.
    let (mut noted, namespaces, mut is_applied) = (items(&own["resources"]).to_vec(), namespaces(world, cluster), true);
    for resource in &found {
        let (content, documents) = (content(resource), documents(resource));
        let has_namespace =
            |object: &Value| object["metadata"]["namespace"].as_str().is_none_or(|name| namespaces.contains(name));
        let applied = documents.as_ref().is_some_and(|all| all.iter().all(has_namespace));
        let mut entry = json!({"kind": resource.kind.name, "name": resource.name(), "applied": applied});
        if documents.is_some() {
            entry["hash"] = json!(format!("sha256:{}", digest::of_bytes(&content.concat())));
        }
        match noted.iter_mut().find(|each| each["kind"] == entry["kind"] && each["name"] == entry["name"]) {
            Some(old) if old["applied"] == true && old["hash"] == entry["hash"] => continue,
            Some(old) => *old = entry,
            None => noted.push(entry),
        }
        is_applied &= applied;
    }
    own["resources"] = json!(noted);
    world.patch(&mut binding, json!({"spec": {"bindings": bindings}})).await?;
    Ok(match is_applied {
        true => Condition::new(APPLIED, true).reason("Applied"),
        false => Condition::new(APPLIED, false)
            .reason("NotApplied")
            .message("Failed to apply ClusterResourceSet resources to Cluster"),
    })
}

/// A binding is deleted with its cluster.
pub async fn reconcile_binding(world: &mut World, binding: &Object) -> Result {
    match world.cluster_of(binding) {
        Some(cluster) if !cluster.is_deleting() => Ok(()),
        _ => world.delete(binding).await,
    }
}

async fn unbind(world: &mut World, set: &Object, cluster: &Object) -> Result {
    let Some(mut binding) = world.get(&cluster.sibling(kinds::BINDING, cluster.name())) else { return Ok(()) };
    let mut others = items(&binding["spec"]["bindings"]).to_vec();
    others.retain(|each| each["clusterResourceSetName"] != set.name());
    if others.is_empty() {
        return world.delete(&binding).await;
    }
    let owners: Vec<_> = binding.owners().iter().filter(|owner| owner["uid"] != set.uid()).cloned().collect();
    world.patch(&mut binding, json!({"metadata": {"ownerReferences": owners}, "spec": {"bindings": others}})).await
}

/// Unlike other selectors, an empty one matches nothing.
fn clusters_of(world: &World, set: &Object) -> Vec<Object> {
    let selector = &set["spec"]["clusterSelector"];
    let has_labels = selector["matchLabels"].as_object().is_some_and(|labels| !labels.is_empty());
    let mut clusters = queries::selected_by(world, set);
    clusters
        .retain(|cluster| (has_labels || !items(&selector["matchExpressions"]).is_empty()) && !cluster.is_deleting());
    clusters
}

/// Those of its entries that exist.
fn resources(world: &World, set: &Object) -> Vec<Object> {
    let find = |entry| [kinds::SECRET, kinds::CONFIG_MAP].into_iter().find_map(|kind| world.referent(set, entry, kind));
    items(&set["spec"]["resources"]).iter().filter_map(find).collect()
}

/// Its values, in the order of their keys.
fn content(resource: &Object) -> Vec<Vec<u8>> {
    let decode = |value: &Value| match resource.kind == kinds::SECRET {
        true => BASE64_STANDARD.decode(text(value)).unwrap_or_default(),
        false => text(value).into(),
    };
    resource["data"].as_object().into_iter().flat_map(|values| values.values()).map(decode).collect()
}

fn documents(resource: &Object) -> Option<Vec<Value>> {
    let content = content(resource);
    let all = content.iter().flat_map(|text| serde_yaml::Deserializer::from_slice(text));
    all.map(|document| Value::deserialize(document).ok().filter(|object| object.is_object() || object.is_null()))
        .collect()
}

/// Those that a cluster starts with, and those that its charts and its sets make.
fn namespaces(world: &World, cluster: &Object) -> BTreeSet<String> {
    let selecting =
        |kind| world.beside(cluster, kind).filter(|addon| queries::selects(&addon["spec"]["clusterSelector"], cluster));
    let objects = selecting(kinds::RESOURCE_SET)
        .flat_map(|set| resources(world, set))
        .filter_map(|each| documents(&each))
        .flatten();
    let made = objects
        .filter(|object| object["kind"] == "Namespace")
        .map(|object| text(&object["metadata"]["name"]).to_owned());
    let of_charts = selecting(kinds::CHART).map(|chart| text(&chart["spec"]["namespace"]).to_owned());
    FIRST_NAMESPACES.map(str::to_owned).into_iter().chain(made).chain(of_charts).collect()
}
