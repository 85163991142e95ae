//! Differences between objects, in the words of the manifest.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Siblings;
use super::bind::drop_empty;
use super::compare::{Difference, differences};
use super::rollout::causes_rollout;
use crate::base::json::{escaped, unescaped};
use crate::base::units::format_mib;
use crate::base::{credentials, digest};
use crate::model::capi::template_references;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::marks;
use crate::model::plan::Change;
use crate::plan::Context;

/// The manifest's name for the field whose pointer ends so.
const NAMES: [(&str, &str); 40] = [
    ("/memoryMiB", "memory"),
    ("/numCores", "cores"),
    ("/bootVolume/sizeGb", "disk"),
    ("/templateID", "template VMID"),
    ("/sourceNode", "template node"),
    ("/spec/storage", "storage"),
    ("/spec/pool", "resourcePool"),
    ("/allowedNodes", "nodes"),
    ("/vmIDRange/start", "vmidRange start"),
    ("/vmIDRange/end", "vmidRange end"),
    ("/network/networkDevices", "network"),
    ("/spec/tags", "VM tags"),
    ("/users", "sshKeys"),
    ("/files", "file"),
    ("/preKubeadmCommands", "preCommands"),
    ("/postKubeadmCommands", "postCommands"),
    ("/kubeletExtraArgs", "kubelet"),
    ("/nodeRegistration/taints", "taints"),
    ("/spec/replicas", "replicas"),
    ("-node-group-min-size", Change::MIN),
    ("-node-group-max-size", "max"),
    ("/rollingUpdate/maxSurge", "maxSurge"),
    ("/rollingUpdate/maxUnavailable", "maxUnavailable"),
    ("/nodeDrainTimeoutSeconds", "drainTimeout seconds"),
    ("/nodeStartupTimeoutSeconds", "startupTimeout seconds"),
    ("/unhealthyNodeConditions", "healthCheck"),
    ("/ipv4Config/addresses", Change::ADDRESSES),
    ("/ipv4Config/gateway", "gateway"),
    ("/ipv4Config/prefix", "subnet prefix"),
    ("/dnsServers", "dns"),
    ("/controlPlaneEndpoint/host", "endpoint"),
    ("/memoryAdjustment", "memoryOvercommit percent"),
    ("/credentialsRef/name", "credentialsSecret"),
    ("/pods/cidrBlocks", "pods"),
    ("/services/cidrBlocks", "services"),
    ("/valuesTemplate", "values"),
    ("/repoURL", "repo"),
    ("/chartName", "chart"),
    ("labform.dev~1shapes", Change::NODE_SHAPES),
    ("labform.dev~1renamed-from", "renamedFrom"),
];
const CAPACITY: &str = "/metadata/annotations/capacity.cluster-autoscaler.kubernetes.io~1";
const LONGEST_VALUE: usize = 72;

pub fn changes(cx: &Context, key: &ObjectKey, found: &[Difference], siblings: &Siblings) -> Vec<Change> {
    let is_rollout = found.iter().any(|difference| causes_rollout(key.kind, difference));
    let mut changes = BTreeSet::new();
    for difference in found {
        let replaces = causes_rollout(key.kind, difference);
        let repeats_the_shape = is_rollout && difference.at.starts_with(CAPACITY);
        if let Some(inside) = within_template(cx, key, difference, siblings) {
            changes.extend(inside);
        } else if !repeats_the_shape && !is_our_mark(difference) {
            changes.extend(describe(key.kind, difference, replaces));
        }
    }
    changes.into_iter().collect()
}

fn is_our_mark(difference: &Difference) -> bool {
    [marks::LAB, marks::PATH].iter().any(|mark| difference.at.ends_with(&escaped(mark)))
}

/// A new template name says nothing, so compare the two templates.
fn within_template(cx: &Context, key: &ObjectKey, difference: &Difference, siblings: &Siblings) -> Option<Vec<Change>> {
    let (kind, _) = template_references(key.kind).iter().find(|(_, pointer)| *pointer == difference.at)?;
    let new = key.sibling(*kind, difference.to?.as_str()?);
    let mut before = cx.find(&key.sibling(*kind, difference.from?.as_str()?))?.body["spec"].clone();
    let mut after = siblings.get(&new)?.body["spec"].clone();
    drop_empty(&mut before);
    drop_empty(&mut after);
    let changes: Vec<_> =
        differences(&before, &after, None).iter().flat_map(|inner| describe(*kind, inner, true)).collect();
    (!changes.is_empty()).then_some(changes)
}

fn describe(kind: Kind, difference: &Difference, replaces: bool) -> Vec<Change> {
    let field = field_name(kind, &difference.at);
    // Two digests would tell the reader nothing.
    if field == Change::NODE_SHAPES {
        return vec![Change { field, from: None, to: None, replaces }];
    }
    let (before, after) = (parts(&field, difference.from), parts(&field, difference.to));
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let changed = names.into_iter().filter(|name| before.get(*name) != after.get(*name));
    let show = |name: &str, value: Option<&Value>| value.map(|value| shown(name, value));
    let changes: Vec<_> = changed
        .map(|name| Change {
            field: name.clone(),
            from: show(name, before.get(name)),
            to: show(name, after.get(name)),
            replaces,
        })
        .collect();
    if !changes.is_empty() {
        return changes;
    }
    // The parts are equal, so their order changed, or something that they leave out.
    vec![Change { from: show("", difference.from), to: show("", difference.to), field, replaces }]
}

fn field_name(kind: Kind, at: &str) -> String {
    let plain = |pointer: &str| unescaped(&pointer.trim_start_matches('/').replace('/', "."));
    if let Some((_, name)) = NAMES.iter().find(|(ending, _)| at.ends_with(ending)) {
        (*name).to_owned()
    } else if at.ends_with("/spec/version") {
        if kind == Kind::HelmChartProxy { "version" } else { Change::KUBERNETES }.to_owned()
    } else if let Some(resource) = at.strip_prefix(CAPACITY) {
        format!("allocatable {resource}")
    } else if let Some(label) = at.strip_prefix("/spec/template/metadata/labels") {
        format!("label {}", plain(label))
    } else {
        plain(at)
    }
}

/// Splits a list whose items have names, so that only the items that differ are shown.
fn parts(field: &str, value: Option<&Value>) -> BTreeMap<String, Value> {
    let Some(value) = value else { return BTreeMap::new() };
    let items = value.as_array().into_iter().flatten();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match field {
        "file" => items.map(|file| (file_name(&text(&file["path"])), file.clone())).collect(),
        "kubelet" => items.flat_map(|arg| kubelet_parts(&text(&arg["name"]), &text(&arg["value"]))).collect(),
        "sshKeys" => {
            let keys = items.flat_map(|user| user["sshAuthorizedKeys"].as_array().into_iter().flatten());
            keys.map(|key| (format!("sshKeys {}", key_name(&text(key))), Value::Null)).collect()
        }
        "network" => {
            let settings = |(i, device): (usize, &'_ Value)| {
                let prefix = if i == 0 { String::new() } else { format!("net{i} ") };
                let settings = device.as_object().cloned().unwrap_or_default();
                settings.into_iter().map(move |(key, value)| (format!("{prefix}{key}"), value))
            };
            items.enumerate().flat_map(settings).collect()
        }
        "spec.template.spec.containers" => items.flat_map(container_parts).collect(),
        _ => BTreeMap::from([(field.to_owned(), value.clone())]),
    }
}

fn file_name(path: &str) -> String {
    if path == marks::KUBE_VIP_FILE { "kube-vip".to_owned() } else { format!("file {path}") }
}

fn key_name(key: &str) -> String {
    let words: Vec<&str> = key.split_whitespace().collect();
    let blob = words.get(1).copied().unwrap_or_default();
    let tail = blob.get(blob.len().saturating_sub(8)..).unwrap_or_default();
    format!("…{tail} {}", words.get(2..).unwrap_or_default().join(" ")).trim_end().to_owned()
}

fn kubelet_parts(flag: &str, value: &str) -> Vec<(String, Value)> {
    match flag {
        "node-labels" => value
            .split(',')
            .filter_map(|pair| pair.split_once('='))
            .map(|(k, v)| (format!("label {k}"), v.into()))
            .collect(),
        "max-pods" => vec![("maxPods".to_owned(), value.into())],
        _ => vec![(format!("kubeletArgs {flag}"), value.into())],
    }
}

fn container_parts(container: &Value) -> BTreeMap<String, Value> {
    let mut flags: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for argument in container["args"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        let (flag, value) = argument.split_once('=').unwrap_or((argument, "true"));
        flags.entry(flag.to_owned()).or_default().push(value.into());
    }
    let image = (Change::IMAGE.to_owned(), container["image"].clone());
    flags.into_iter().map(|(flag, values)| (flag, values.into())).chain([image]).collect()
}

/// A value in a few words. A long one, or a credential, shows as a digest, which still tells two apart.
fn shown(field: &str, value: &Value) -> String {
    let text = match (field, value) {
        (_, Value::Null) => return String::new(),
        ("memory", Value::Number(mib)) => format_mib(mib.as_u64().unwrap_or_default()),
        ("disk", Value::Number(gib)) => format!("{gib}Gi"),
        ("taints", Value::Array(taints)) => {
            let word = |taint: &Value, key: &str| taint[key].as_str().unwrap_or_default().to_owned();
            let taint =
                |t: &Value| format!("{}={}:{}", word(t, "key"), word(t, "value"), word(t, "effect")).replace("=:", ":");
            taints.iter().map(taint).collect::<Vec<_>>().join(", ")
        }
        ("preCommands" | "postCommands", Value::Array(commands)) => {
            commands.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("; ").replace(marks::JINJA_BRACE, "{")
        }
        (_, Value::String(text)) if !text.is_empty() => text.clone(),
        (_, Value::Array(items)) if !items.is_empty() && items.iter().all(Value::is_string) => {
            items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
        }
        _ => value.to_string(),
    };
    if credentials::in_text(&text).is_some() {
        return format!("<hidden {:.3}>", digest::of_bytes(text.as_bytes()));
    }
    if text.chars().count() <= LONGEST_VALUE && !text.trim_end().contains('\n') && !field.starts_with("file ") {
        return text.trim_end().to_owned();
    }
    format!("<content {}>", &digest::of_bytes(text.as_bytes())[..7])
}
