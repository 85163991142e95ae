//! The keys that a control plane and a pool have in common: sizes, labels, taints, bootstrap and health check.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::placement::template_vm;
use super::source::{Group, Source};
use super::{compact, entries, items, texts};
use crate::base::units::{format_duration, format_mib};
use crate::expand::{SUPER_ADMIN_FIX, is_for_dual_stack, stays_readable};
use crate::manifest::labels::{Route, route};
use crate::manifest::spec::opens_jinja;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::proxmox::Vm;

/// The kubelet flags that labform derives from other keys.
const DERIVED_FLAGS: [&str; 4] = ["provider-id", "node-labels", "register-with-taints", "max-pods"];

/// A size that no key allows is stated as nearly as it can be. A patch then sets the exact value.
pub fn keys(source: &Source, group: &Group) -> Value {
    let is_control_plane = group.object.key.kind == Kind::KubeadmControlPlane;
    let (least_cores, least_mib) = if is_control_plane { (2_u64, 2048) } else { (1, 512) };
    let (vm, template) = (group.vm, template_vm(source, group));
    let guest = source.proxmox().and_then(|seen| seen.guests.as_ref().ok()?.get(&group.vmid));
    let size = |own: &Value, inherited: u64, written: &dyn Fn(u64) -> Value| match own.as_u64() {
        Some(own) if own > 0 => written(own),
        _ => json!({"template": written(inherited)}),
    };
    let sockets = vm["numSockets"].as_u64().unwrap_or(1).max(1);
    let cores = |cores: u64| json!(cores.max(least_cores.div_ceil(sockets)));
    let memory = |mib: u64| json!(format_mib(mib.max(least_mib) / 8 * 8));
    let disk = |gib: u64| json!(format!("{}Gi", gib.max(5)));
    json!({
        "cores": size(&vm["numCores"], template.and_then(|vm| vm.cores).unwrap_or(2), &cores),
        "sockets": size(&vm["numSockets"], 1, &Value::from),
        "memory": size(&vm["memoryMiB"], guest.map_or(2048, |guest| guest.memory_mib), &memory),
        "disk": size(&vm["disks"]["bootVolume"]["sizeGb"], template.map_or(20, Vm::size_gib), &disk),
        "labels": labels(source, group),
        "bootstrap": bootstrap(group.config),
        "healthCheck": health_check(source, group),
    })
}

/// Whether any machine has the zone label that labform would give it.
pub fn has_zone_labels(source: &Source) -> bool {
    source.groups().any(|group| {
        kubelet_labels(group).any(|(key, value)| key == marks::ZONE_LABEL && group.only_node() == Some(value))
    })
}

fn kubelet_labels<'a>(group: &Group<'a>) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
    let flag = kubelet_flags(group.config).find(|(name, _)| *name == "node-labels");
    flag.into_iter().flat_map(|(_, labels)| labels.split(',')).filter_map(|pair| pair.split_once('='))
}

fn labels<'a>(source: &Source, group: &Group<'a>) -> BTreeMap<&'a str, &'a str> {
    let spec = &group.object.body["spec"];
    let synced = entries(&spec.get("machineTemplate").unwrap_or(&spec["template"])["metadata"]["labels"])
        .filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
        .filter(|(key, _)| route(key) == Some(Route::Synced) && *key != marks::POOL_LABEL);
    let registered = kubelet_labels(group)
        .filter(|(key, value)| route(key) == Some(Route::Kubelet) && !opens_jinja(value))
        .filter(|(key, _)| *key != marks::ZONE_LABEL || !has_zone_labels(source));
    synced.chain(registered).collect()
}

/// None where the configuration leaves them to kubeadm.
pub fn taints(config: &Value) -> Option<Vec<String>> {
    let taint = |taint: &Value| {
        let value = taint["value"].as_str().map(|value| format!("={value}")).unwrap_or_default();
        Some(format!("{}{value}:{}", taint["key"].as_str()?, taint["effect"].as_str()?))
    };
    Some(config["joinConfiguration"]["nodeRegistration"]["taints"].as_array()?.iter().filter_map(taint).collect())
}

/// A setting that an object of ours lacks has been turned off. Any other object gains labform's default.
pub fn or_off(source: &Source, object: &LiveObject, stated: Value, off: Value) -> Value {
    if stated.is_null() && source.is_ours(object) { off } else { stated }
}

pub fn seconds(value: &Value) -> Option<String> {
    value.as_u64().map(|seconds| format_duration(Duration::from_secs(seconds)))
}

/// The kubelet's flags on a machine that joins.
pub fn kubelet_flags(config: &Value) -> impl Iterator<Item = (&str, &str)> {
    let flags = items(&config["joinConfiguration"]["nodeRegistration"]["kubeletExtraArgs"]);
    flags.iter().filter_map(|flag| flag["name"].as_str().zip(flag["value"].as_str()))
}

/// Only what expands back to the same text. Jinja does not, because manifest keys escape it.
fn bootstrap(config: &Value) -> Value {
    let commands = |key: &str| -> Vec<String> {
        let plain = texts(&config[key])
            .filter(|command| *command != SUPER_ADMIN_FIX && !is_for_dual_stack(command))
            .filter(|command| !opens_jinja(&command.replace(marks::JINJA_BRACE, " ")));
        plain.map(|command| command.replace(marks::JINJA_BRACE, "{")).collect()
    };
    let flags = kubelet_flags(config)
        .filter(|(name, value)| !DERIVED_FLAGS.contains(name) && !opens_jinja(value) && !is_for_dual_stack(value));
    compact(json!({
        "files": items(&config["files"]).iter().filter_map(file).collect::<Vec<_>>(),
        "preCommands": commands("preKubeadmCommands"),
        "postCommands": commands("postKubeadmCommands"),
        "kubeletArgs": flags.map(|(name, value)| (name.to_owned(), json!(value))).collect::<Map<_, _>>(),
    }))
}

fn file(live: &Value) -> Option<Value> {
    live["path"].as_str().filter(|path| !is_for_dual_stack(path))?;
    let mut file = json!({"path": live["path"], "owner": live["owner"], "permissions": live["permissions"]});
    let (secret, encoding) = (&live["contentFrom"]["secret"], live["encoding"].as_str());
    match (live["content"].as_str(), encoding) {
        _ if secret.is_object() => {
            file["contentFrom"] =
                compact(json!({"secret": secret["name"], "key": secret["key"], "encoding": encoding}));
        }
        (None, None) => file["content"] = json!(""),
        (Some(content), None) if stays_readable(content) => file["content"] = json!(content),
        (Some(content), Some("base64")) => {
            let plain = String::from_utf8(BASE64_STANDARD.decode(content).ok()?).ok()?;
            file["content"] = json!(Some(plain).filter(|plain| !stays_readable(plain))?);
        }
        _ => return None,
    }
    Some(compact(file))
}

/// A new health check could replace a machine at once, so this is `false` unless one named after the group exists.
fn health_check(source: &Source, group: &Group) -> Value {
    let own = source.get(Kind::MachineHealthCheck, group.name());
    let Some(check) = own.filter(|check| check.text("/spec/clusterName") == Some(source.name())) else {
        return json!(false);
    };
    let checks = &check.body["spec"]["checks"];
    let timeout = |status: &str| {
        let mut conditions = items(&checks["unhealthyNodeConditions"]).iter();
        let condition = conditions.find(|condition| condition["type"] == "Ready" && condition["status"] == status);
        condition.and_then(|condition| seconds(&condition["timeoutSeconds"])).unwrap_or_else(|| "0s".into())
    };
    let in_flight = group.object.body["spec"]["remediation"]["maxInFlight"].clone();
    let unhealthy = check.body["spec"]["remediation"]["triggerIf"]["unhealthyLessThanOrEqualTo"].clone();
    let is_pool = group.object.key.kind == Kind::MachineDeployment;
    compact(json!({
        "startupTimeout": seconds(&checks["nodeStartupTimeoutSeconds"]),
        "unreachableTimeout": timeout("Unknown"),
        "notReadyTimeout": timeout("False"),
        "maxInFlight": is_pool.then(|| or_off(source, group.object, in_flight, json!("100%"))),
        "maxUnhealthy": or_off(source, check, unhealthy, json!("100%")),
    }))
}
