//! Keeps what an adopted cluster came with where ours would mean the same, but cost machines or a reinstall:
//! the names of its templates and charts, and its selectors.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::scope::Scope;
use super::{ip_pools, sets};
use crate::base::json::follow;
use crate::model::capi::{selected_labels, template_references};
use crate::model::desired::{Cluster, Group, Object};
use crate::model::host_list::HostList;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;

const SELECTORS: [(Kind, &str); 3] = [
    (Kind::MachineDeployment, "selector"),
    (Kind::HelmChartProxy, "clusterSelector"),
    (Kind::ClusterResourceSet, "clusterSelector"),
];

pub fn bind<'a>(scope: &Scope, cluster: &Cluster, objects: &[&'a Object]) -> Vec<Cow<'a, Object>> {
    let mut objects: Vec<Cow<Object>> = objects.iter().map(|object| Cow::Borrowed(*object)).collect();
    ip_pools::bind(scope, cluster, &mut objects);
    let mut bound = bind_templates(scope, cluster, &objects);
    let live = scope.find(&scope.key(Kind::Cluster, &cluster.name));
    live.inspect(|live| bind_charts(scope, live, &mut bound));
    for object in &mut bound {
        keep_selector(scope, object);
        keep_cluster_configuration(scope, object);
        keep_order(scope, object);
    }
    live.inspect(|live| keep_selected_labels(live, &mut bound));
    bound
}

/// An add-on that keeps its selector is uninstalled unless the Cluster keeps the labels for it.
fn keep_selected_labels(live: &LiveObject, objects: &mut [Cow<Object>]) {
    let addons = objects.iter().filter(|object| SELECTORS.contains(&(object.key.kind, "clusterSelector")));
    let selected = addons.flat_map(|addon| selected_labels(&addon.body));
    let kept: Vec<(String, &str)> = selected.filter_map(|key| Some((key.to_owned(), live.label(key)?))).collect();
    let Some(cluster) = objects.iter_mut().find(|object| object.key == live.key) else { return };
    for (key, value) in kept {
        if cluster.body["metadata"]["labels"][&key].is_null() {
            cluster.to_mut().body_mut()["metadata"]["labels"][key] = json!(value);
            cluster.to_mut().set_hash();
        }
    }
}

/// For the objects that a lab installs in an attached cluster.
pub fn bind_installs<'a>(scope: &Scope, cluster: Option<&LiveObject>, objects: &[&'a Object]) -> Vec<Cow<'a, Object>> {
    let mut bound: Vec<Cow<Object>> = objects.iter().map(|object| Cow::Borrowed(*object)).collect();
    cluster.inspect(|cluster| bind_charts(scope, cluster, &mut bound));
    bound.iter_mut().for_each(|object| keep_selector(scope, object));
    bound
}

/// A second proxy for a release would fight the first, so the cluster's own proxy for it is used in place of ours.
/// An add-on with a new `release` keeps its proxy too, and that change is then refused.
fn bind_charts(scope: &Scope, cluster: &LiveObject, objects: &mut [Cow<Object>]) {
    let is_chart = |object: &Object| object.key.kind == Kind::HelmChartProxy;
    let is_unbound = |object: &Object| is_chart(object) && scope.find(&object.key).is_none();
    if !objects.iter().any(|object| is_unbound(object)) {
        return;
    }
    let taken: HashSet<&ObjectKey> = objects.iter().map(|object| &object.key).collect();
    let mut free: Vec<&LiveObject> =
        scope.live.all(Kind::HelmChartProxy).filter(|live| !taken.contains(&live.key)).collect();
    let path_of_ours = |live: &LiveObject| live.recorded_path().filter(|_| live.belongs_to(&scope.desired.lab));
    let has_release = |chart: &Object, live: &LiveObject| {
        let is_ours = || path_of_ours(live).is_some_and(|path| path.truncated(2) == chart.path.truncated(2));
        live.body["spec"]["releaseName"] == chart.body["spec"]["releaseName"]
            && (is_ours() || (live.label(marks::LAB).is_none() && live.serves_only(cluster, scope.live)))
    };
    let has_path = |chart: &Object, live: &LiveObject| {
        live.label(marks::CLUSTER_NAME) == Some(&cluster.key.name)
            && !live.is_terminating()
            && path_of_ours(live).as_ref() == Some(&chart.path)
    };
    let mut names = HashMap::new();
    for is_same in [&has_release as &dyn Fn(&Object, &LiveObject) -> bool, &has_path] {
        for chart in objects.iter_mut().filter(|object| is_unbound(object)) {
            let Some(position) =
                free.iter().position(|live| live.key.namespace == chart.key.namespace && is_same(chart, live))
            else {
                continue;
            };
            let live = free.remove(position);
            names.insert(chart.key.clone(), live.key.clone());
            *chart = Cow::Owned(renamed(chart, live));
        }
    }
    for object in objects.iter_mut().filter(|object| object.after.iter().any(|key| names.contains_key(key))) {
        object.to_mut().after.iter_mut().for_each(|key| *key = names.get(key).unwrap_or(key).clone());
    }
}

/// With a new selector a group loses its machines, and a chart may be uninstalled before its Cluster has the label.
fn keep_selector(scope: &Scope, object: &mut Cow<Object>) {
    let Some(&(_, key)) = SELECTORS.iter().find(|(kind, _)| *kind == object.key.kind) else { return };
    let Some(live) = scope.find(&object.key).filter(|live| !live.is_terminating()) else { return };
    let selector = &live.body["spec"][key];
    // If we last applied it with our selector, the difference is a hand edit, to be repaired.
    let is_drift = || live.annotation(marks::HASH) == Some(object.hash());
    if !selector.is_object() || *selector == object.body["spec"][key] || is_drift() {
        return;
    }
    let object = object.to_mut();
    object.body_mut()["spec"][key] = selector.clone();
    if let Some(labels) = object.body_mut().pointer_mut("/spec/template/metadata/labels").and_then(Value::as_object_mut)
    {
        labels.extend(selector["matchLabels"].as_object().cloned().unwrap_or_default());
    }
    object.set_hash();
}

/// Cluster API lets this block change, but not go. So when the last of our settings goes, kubeadm's default stays.
fn keep_cluster_configuration(scope: &Scope, object: &mut Cow<Object>) {
    let is_dropped = |live: &LiveObject| {
        let is_ours = |fields: &Value| fields.pointer("/f:spec/f:kubeadmConfigSpec/f:clusterConfiguration").is_some();
        live.belongs_to(&scope.desired.lab)
            && live.body["spec"]["kubeadmConfigSpec"]["clusterConfiguration"].is_object()
            && live.field_sets().iter().any(is_ours)
    };
    if object.key.kind == Kind::KubeadmControlPlane
        && object.body["spec"]["kubeadmConfigSpec"]["clusterConfiguration"].is_null()
        && scope.find(&object.key).is_some_and(is_dropped)
    {
        let object = object.to_mut();
        object.body_mut()["spec"]["kubeadmConfigSpec"]["clusterConfiguration"] =
            json!({"encryptionAlgorithm": "RSA-2048"});
        object.set_hash();
    }
}

/// Cluster API would replace a control plane for the order of its files or flags alone.
fn keep_order(scope: &Scope, object: &mut Cow<Object>) {
    if object.key.kind != Kind::KubeadmControlPlane {
        return;
    }
    let Some(live) = scope.find(&object.key) else { return };
    let mut config = object.body["spec"]["kubeadmConfigSpec"].clone();
    if sets::keep_order(&mut config, &live.body["spec"]["kubeadmConfigSpec"]) {
        let object = object.to_mut();
        object.body_mut()["spec"]["kubeadmConfigSpec"] = config;
        object.set_hash();
    }
}

fn renamed(object: &Object, live: &LiveObject) -> Object {
    let mut renamed = object.clone();
    renamed.rename(&live.key.name);
    renamed
}

/// A new name alone would replace every machine, so an adopted group keeps the templates it came with.
fn bind_templates<'a>(scope: &Scope, cluster: &Cluster, objects: &[Cow<'a, Object>]) -> Vec<Cow<'a, Object>> {
    let positions: HashMap<&ObjectKey, usize> =
        objects.iter().enumerate().map(|(i, object)| (&object.key, i)).collect();
    let mut bound = objects.to_vec();
    let mut holders: HashMap<ObjectKey, usize> = HashMap::new();
    for (i, user) in objects.iter().enumerate() {
        let Some(live_user) = scope.find(&user.key) else { continue };
        for (kind, pointer) in template_references(user.key.kind) {
            let named = |body: &Value| Some(user.key.sibling(*kind, follow(body, pointer)?.as_str()?));
            let (Some(ours), Some(theirs)) = (named(&user.body), named(&live_user.body)) else { continue };
            let (Some(&position), Some(live)) = (positions.get(&ours), scope.find(&theirs).filter(|_| ours != theirs))
            else {
                continue;
            };
            // A hand edit that an earlier group repairs is no reason for the others that share the template to leave.
            let wanted = &*objects[position];
            if user.key == cluster.control_plane.key
                && changes_hosts_in_use(scope, &cluster.control_plane, wanted, live)
            {
                continue;
            }
            let means_the_same = |other: &&Object| {
                normalized_spec(*kind, &other.body["spec"]) == normalized_spec(*kind, &wanted.body["spec"])
            };
            let holder = holders.get(&theirs).or(positions.get(&theirs)).map(|&holder| &*bound[holder]);
            let shared = || holder.filter(|other| other.key == theirs).filter(means_the_same).cloned();
            let Some(kept) = keep(wanted, live).or_else(shared) else { continue };
            bound[position] = Cow::Owned(kept);
            holders.entry(theirs.clone()).or_insert(position);
            let user = bound[i].to_mut();
            if let Some(name) = user.body_mut().pointer_mut(pointer) {
                *name = json!(theirs.name);
            }
            user.set_hash();
        }
    }
    // Adopted groups may share a template. The first group decides its content.
    let mut seen = HashSet::new();
    bound.retain(|object| !object.key.kind.is_template() || seen.insert(object.key.clone()));
    bound
}

/// A spread control plane keeps its template when hosts come and go. It needs a new one if its machines would now be
/// cloned from another VM template, or onto another storage.
fn changes_hosts_in_use(scope: &Scope, group: &Group, wanted: &Object, live: &LiveObject) -> bool {
    let Some((new, old)) = HostList::of(&wanted.body).zip(HostList::of(&live.body)) else { return false };
    let is_in_use = |name: &str| {
        scope.machines.of(&group.key).is_none_or(|machines| {
            machines.iter().filter_map(|machine| machine.infrastructure).any(|vm| {
                vm.annotation(marks::CLONED_FROM) == Some(&live.key.name)
                    && vm.text("/spec/sourceNode") == Some(name)
                    && !vm.is_as_listed(group)
            })
        })
    };
    let is_changed = |name: &String, host| old.hosts.get(name).is_some_and(|before| before != host);
    new.kubernetes != old.kubernetes || new.hosts.iter().any(|(name, host)| is_changed(name, host) && is_in_use(name))
}

/// The template under the live one's name, if they are the same template.
fn keep(template: &Object, live: &LiveObject) -> Option<Object> {
    if live.is_terminating() {
        return None;
    }
    let mut renamed = renamed(template, live);
    if normalized_spec(live.key.kind, &live.body["spec"]) == normalized_spec(live.key.kind, &template.body["spec"]) {
        // CAPMOX refuses even a change of order.
        renamed.body_mut()["spec"] = live.body["spec"].clone();
        return Some(renamed);
    }
    // It was ours with this content, so the difference is a hand edit: repair it, and replace no machine.
    (live.annotation(marks::HASH) == Some(renamed.hash())).then_some(renamed)
}

/// A template's spec without what makes no difference to a machine: defaults, empty values and the order of sets.
pub fn normalized_spec(kind: Kind, spec: &Value) -> Value {
    let mut spec = spec.clone();
    if let Some(vm) = spec
        .pointer_mut("/template/spec")
        .and_then(Value::as_object_mut)
        .filter(|_| kind == Kind::ProxmoxMachineTemplate)
    {
        vm.entry("full").or_insert(json!(true));
        if let Some(selector) = vm.get_mut("templateSelector").and_then(Value::as_object_mut) {
            selector.retain(|key, value| key != "matchPolicy" || value != "exact");
        }
        for set in ["allowedNodes", "tags"] {
            vm.get_mut(set).and_then(Value::as_array_mut).into_iter().for_each(|set| set.sort_by_key(Value::to_string));
        }
        let devices = vm.get_mut("network").and_then(|network| network.get_mut("networkDevices")?.as_array_mut());
        for device in devices.into_iter().flatten().filter_map(Value::as_object_mut) {
            device.entry("name").or_insert(json!("net0"));
            device.entry("model").or_insert(json!("virtio"));
        }
    }
    if kind == Kind::KubeadmConfigTemplate {
        sets::sort(&mut spec);
    }
    drop_empty(&mut spec);
    spec
}

pub fn drop_empty(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_empty),
        Value::Object(entries) => entries.retain(|key, value| {
            drop_empty(value);
            // No taints is not the same as kubeadm's default ones.
            key == "taints" || !(value.is_null() || *value == json!([]) || *value == json!({}))
        }),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
    }
}
