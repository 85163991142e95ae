//! The goal of an object's patches: the live object without defaults, status and other tools' marks, plus labform's.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::networks::our_ip_pool;
use super::pools::CAPACITY;
use super::source::{Source, installed};
use super::{entries, insert, items, remove, texts};
use crate::model::capi::{NODE_DELETION_SECONDS, RENEWAL_DAYS, selected_labels, template_references};
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::plan::{normalized_spec, order_like};

/// What a field means when it is absent, so that stating it or not makes no difference.
fn defaults(kind: Kind) -> Vec<(&'static str, Value)> {
    match kind {
        Kind::Cluster => {
            vec![
                ("/spec/clusterNetwork/services", json!({"cidrBlocks": ["10.96.0.0/12"]})),
                ("/spec/paused", json!(false)),
            ]
        }
        Kind::ProxmoxCluster => vec![
            ("/spec/externalManagedControlPlane", json!(false)),
            ("/spec/ipv4Config/metric", json!(100)),
            ("/spec/ipv6Config/metric", json!(100)),
            ("/spec/schedulerHints/memoryAdjustment", json!(100)),
            ("/spec/allowedNodes", json!([])),
        ],
        Kind::KubeadmControlPlane => {
            vec![("/spec/rollout/strategy", json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}))]
        }
        Kind::MachineDeployment => vec![(
            "/spec/rollout/strategy",
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}),
        )],
        Kind::HelmChartProxy => vec![
            ("/spec/reconcileStrategy", json!("Continuous")),
            ("/spec/options/enableClientCache", json!(false)),
            ("/spec/options/timeout", json!("10m0s")),
            ("/spec/options/install/createNamespace", json!(true)),
            ("/spec/options/install/includeCRDs", json!(false)),
            ("/spec/options/upgrade/maxHistory", json!(10)),
        ],
        _ => Vec::new(),
    }
}

/// Settings that a cluster gains in place when it is adopted, unless it has its own.
const SAFEGUARDS: [&str; 5] = [
    RENEWAL_DAYS,
    NODE_DELETION_SECONDS,
    "/spec/remediation/maxInFlight",
    "/spec/remediation/triggerIf",
    "/spec/options/upgrade/resetValues",
];

/// The beginnings of the labels and annotations by which other tools keep track of an object.
const TRACKING_PREFIXES: [&str; 11] = [
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/tracking-id",
    "cluster.x-k8s.io/conversion-data",
    "helm.sh/chart",
    "helm.toolkit.fluxcd.io/name",
    "kubectl.kubernetes.io/",
    "kustomize.toolkit.fluxcd.io/name",
    "labform.dev/",
    "machinedeployment.clusters.x-k8s.io/",
    "meta.helm.sh/",
    marks::PAUSED,
];

pub fn is_tracking_key(key: &str) -> bool {
    TRACKING_PREFIXES.iter().any(|start| key.starts_with(start))
}

pub fn without_defaults(live: &LiveObject) -> Value {
    let mut body = live.body.clone();
    for (at, default) in defaults(live.key.kind) {
        if body.pointer(at) == Some(&default) {
            remove(&mut body, at);
        }
    }
    crate::plan::drop_empty(&mut body);
    body
}

/// `ours` is the object as it expands without patches.
pub fn of(source: &Source, ours: &Value, live: &LiveObject) -> Value {
    let kind = live.key.kind;
    let mut fields = json!({});
    live.field_sets().iter().for_each(|set| json_patch::merge(&mut fields, set));
    let applied = applied(&live.body, ours, &fields);
    // Managed fields are trusted only if they are labform's. Another tool's may be from an older API version.
    let mut goal = if source.is_ours(live) { applied.clone() } else { without_defaults(live) };
    remove(&mut goal, "/status");
    goal["metadata"] = metadata(source, ours, live, &applied);
    for (at, default) in defaults(kind) {
        if ours.pointer(at) == Some(&default) && goal.pointer(at).is_none() {
            insert(&mut goal, at, default);
        }
    }
    for at in SAFEGUARDS.into_iter().filter(|at| goal.pointer(at).is_none()).collect::<Vec<_>>() {
        ours.pointer(at).into_iter().for_each(|value| insert(&mut goal, at, value.clone()));
    }
    // These decide whether machines are replaced, whoever set them.
    if kind.is_template() {
        goal["spec"] = normalized_spec(kind, &live.body["spec"]);
        order_like(&mut goal["spec"], &ours["spec"]);
        name_ip_pools_like(source, ours, &mut goal);
    } else if kind == Kind::KubeadmControlPlane {
        let mut config = live.body["spec"]["kubeadmConfigSpec"].clone();
        order_like(&mut config, &ours["spec"]["kubeadmConfigSpec"]);
        insert(&mut goal, "/spec/kubeadmConfigSpec", config);
    } else if kind == Kind::MachineDeployment {
        let at = "/spec/template/metadata/labels";
        let mut labels = ours.pointer(at).cloned().unwrap_or_default();
        json_patch::merge(&mut labels, goal.pointer(at).unwrap_or(&json!({})));
        insert(&mut goal, at, labels);
    }
    let references = template_references(kind).iter().map(|(_, at)| at.trim_end_matches("/name"));
    for at in references.chain(fields_without_patch(ours, live)) {
        match ours.pointer(at) {
            Some(value) => insert(&mut goal, at, value.clone()),
            None => _ = remove(&mut goal, at),
        }
    }
    goal
}

/// An IP pool of ours keeps its name through a rename, and the planner finds it again by its addresses.
fn name_ip_pools_like(source: &Source, ours: &Value, goal: &mut Value) {
    const DEVICES: &str = "/spec/template/spec/network/networkDevices";
    let live = goal.pointer_mut(DEVICES).and_then(Value::as_array_mut).into_iter().flatten();
    for (live, ours) in live.zip(ours.pointer(DEVICES).map_or(&[][..], items)) {
        if ours["ipPoolRef"].is_array() && our_ip_pool(source, live).is_some() {
            live["ipPoolRef"] = ours["ipPoolRef"].clone();
        }
    }
}

/// Manifest keys set these fields, the planner keeps them, or their live value means the same as ours.
fn fields_without_patch(ours: &Value, live: &LiveObject) -> Vec<&'static str> {
    match live.key.kind {
        Kind::Cluster => {
            vec!["/spec/paused", "/spec/controlPlaneEndpoint", "/spec/infrastructureRef", "/spec/controlPlaneRef"]
        }
        Kind::KubeadmControlPlane => vec!["/spec/replicas", "/spec/version"],
        Kind::MachineDeployment => vec!["/spec/replicas", "/spec/selector", "/spec/template/spec/version"],
        Kind::HelmChartProxy => vec!["/spec/clusterSelector", "/spec/valuesTemplate", "/spec/namespace"],
        Kind::ClusterResourceSet => vec!["/spec/clusterSelector"],
        Kind::ProxmoxCluster => {
            let nodes = |body: &'_ Value| {
                let mut nodes: Vec<String> = texts(&body["spec"]["allowedNodes"]).map(str::to_owned).collect();
                nodes.sort();
                nodes
            };
            let same = [
                ("/spec/allowedNodes", nodes(ours) == nodes(&live.body)),
                ("/spec/ipv4Config/addresses", true),
                ("/spec/ipv6Config/addresses", ours["spec"]["ipv6Config"].is_object()),
                ("/spec/credentialsRef/namespace", live.text("/spec/credentialsRef/namespace").is_none()),
            ];
            same.into_iter().filter(|(_, is_same)| *is_same).map(|(at, _)| at).collect()
        }
        _ => Vec::new(),
    }
}

/// The part of `live` that we state, or that the managed-fields set `fields` owns.
fn applied(live: &Value, ours: &Value, fields: &Value) -> Value {
    let is_owned_whole = fields.as_object().is_some_and(|inner| inner.is_empty());
    match live {
        Value::Object(map) if !is_owned_whole => {
            let parts = map.iter().map(|(key, value)| (key, value, &ours[key], &fields[format!("f:{key}")]));
            let kept = parts.filter(|(_, _, ours, fields)| !ours.is_null() || !fields.is_null());
            kept.map(|(key, value, ours, fields)| (key.clone(), applied(value, ours, fields))).collect()
        }
        Value::Array(list) if entries(fields).any(|(key, _)| key.starts_with("k:")) => {
            let keyed: Vec<(Value, &Value)> = entries(fields)
                .filter_map(|(key, inner)| Some((key.strip_prefix("k:")?.parse().ok()?, inner)))
                .collect();
            let item = |item: &Value| {
                let is = |identity: &Value, item: &Value| entries(identity).all(|(key, value)| item[key] == *value);
                let (identity, fields) = keyed.iter().find(|(identity, _)| is(identity, item))?;
                Some(applied(item, items(ours).iter().find(|ours| is(identity, ours)).unwrap_or(&Value::Null), fields))
            };
            list.iter().map(|live| item(live).unwrap_or_else(|| live.clone())).collect()
        }
        _ => live.clone(),
    }
}

/// The expanded metadata, plus every label and annotation that adoption would otherwise remove.
fn metadata(source: &Source, ours: &Value, live: &LiveObject, applied: &Value) -> Value {
    let mut metadata = ours["metadata"].clone();
    for map in ["labels", "annotations"] {
        for (key, value) in entries(&applied["metadata"][map]) {
            let is_ours = [marks::CLUSTER_NAME, marks::MIN_SIZE, marks::MAX_SIZE].contains(&key.as_str());
            let is_selected = live.key.kind == Kind::Cluster && map == "labels" && is_selected_by(source, key);
            if is_ours || (is_tracking_key(key) && !is_selected) {
                continue;
            }
            let is_list = key.strip_prefix(CAPACITY).is_some_and(|name| name == "labels" || name == "taints");
            metadata[map][key] = match metadata[map][key].as_str().zip(value.as_str()) {
                Some((ours, theirs)) if is_list => json!(union(ours, theirs)),
                _ => value.clone(),
            };
        }
    }
    metadata
}

/// Taking such a label off the Cluster would uninstall an add-on.
fn is_selected_by(source: &Source, label: &str) -> bool {
    let kinds = [Kind::HelmChartProxy, Kind::ClusterResourceSet];
    !label.starts_with("labform.dev/")
        && (kinds.into_iter().flat_map(|kind| installed(source, kind)))
            .any(|addon| selected_labels(&addon.body).any(|key| key == label))
}

/// Merges two lists of `key=value`, and `theirs` wins. Returns `ours` unchanged if `theirs` adds nothing.
fn union(ours: &str, theirs: &str) -> String {
    let pairs = |list: &'_ str| -> Vec<(String, String)> {
        let pairs = list.split(',').filter(|pair| !pair.is_empty());
        pairs.map(|pair| (pair.split('=').next().unwrap_or(pair).to_owned(), pair.to_owned())).collect()
    };
    let (our_pairs, their_pairs) = (pairs(ours), pairs(theirs));
    if their_pairs.iter().all(|pair| our_pairs.contains(pair)) {
        return ours.to_owned();
    }
    our_pairs.into_iter().chain(their_pairs).collect::<BTreeMap<_, _>>().into_values().collect::<Vec<_>>().join(",")
}
