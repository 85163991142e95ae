//! A step's edits under the manifest's names for them. They are the `changes` of the JSON plan, and enter digests.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use crate::base::json::unescaped;
use crate::base::units::format_mib;
use crate::base::{credentials, digest};
use crate::model::kind::Kind;
use crate::model::marks;
use crate::model::plan::{Edit, Side};

/// One field that a step changes, as text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Change {
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
    /// Whether this change is a reason for the rollout.
    pub replaces: bool,
}

const NODE_SHAPES: &str = "node shapes";
/// The manifest's name for the field whose pointer ends so.
const NAMES: [(&str, &str); 45] = [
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
    ("-node-group-min-size", "min"),
    ("-node-group-max-size", "max"),
    ("/rollingUpdate/maxSurge", "maxSurge"),
    ("/rollingUpdate/maxUnavailable", "maxUnavailable"),
    ("/strategy/type", "rollout strategy"),
    ("/certificatesExpiryDays", "renewCertificatesBefore days"),
    ("/remediation/maxInFlight", "maxInFlight"),
    ("/unhealthyLessThanOrEqualTo", "maxUnhealthy"),
    ("/nodeDrainTimeoutSeconds", "drainTimeout seconds"),
    ("/machineTemplate/spec/deletion/nodeDeletionTimeoutSeconds", "nodeDeletionTimeout seconds"),
    ("/nodeStartupTimeoutSeconds", "startupTimeout seconds"),
    ("/unhealthyNodeConditions", "healthCheck"),
    ("/ipv4Config/addresses", "addresses"),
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
    ("labform.dev~1shapes", NODE_SHAPES),
    ("labform.dev~1renamed-from", "renamedFrom"),
];
const LONGEST_VALUE: usize = 72;

/// `value` picks the exact values or those that may be shown.
pub fn changes(edits: &[Edit], value: fn(&Side) -> Value) -> Vec<Change> {
    let (mut sorted, mut in_order) = (BTreeSet::new(), Vec::new());
    for edit in edits {
        match edit {
            Edit::Field { kind, at, from, to, replaces } => {
                sorted.extend(describe(
                    *kind,
                    at,
                    from.as_ref().map(value).as_ref(),
                    to.as_ref().map(value).as_ref(),
                    *replaces,
                ));
            }
            Edit::Annotation { pool, setting, from, to } => {
                let field = pool.as_ref().map_or_else(|| setting.clone(), |pool| format!("{pool} {setting}"));
                in_order.push(Change { field, from: from.clone(), to: to.clone(), replaces: false });
            }
        }
    }
    sorted.into_iter().chain(in_order).collect()
}

fn describe(kind: Kind, at: &str, from: Option<&Value>, to: Option<&Value>, replaces: bool) -> Vec<Change> {
    let field = field_name(kind, at);
    // Two digests would tell the reader nothing.
    if field == NODE_SHAPES {
        return vec![Change { field, from: None, to: None, replaces }];
    }
    let (before, after) = (parts(&field, from), parts(&field, to));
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
    vec![Change { from: show("", from), to: show("", to), field, replaces }]
}

fn field_name(kind: Kind, at: &str) -> String {
    let plain = |pointer: &str| unescaped(&pointer.trim_start_matches('/').replace('/', "."));
    if let Some((_, name)) = NAMES.iter().find(|(ending, _)| at.ends_with(ending)) {
        (*name).to_owned()
    } else if at.ends_with("/spec/version") {
        if kind == Kind::HelmChartProxy { "version" } else { "kubernetes" }.to_owned()
    } else if let Some(resource) = at.strip_prefix(marks::CAPACITY_POINTER) {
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
    let image = ("image".to_owned(), container["image"].clone());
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
