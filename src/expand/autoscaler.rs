//! cluster-autoscaler for one cluster. The user states policy; the wiring is derived here.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::builder::Builder;
use super::scaling;
use super::template::template;
use crate::base::diagnostic::Diagnostic;
use crate::base::digest;
use crate::manifest::{autoscaler_name, flags};
use crate::model::desired::{Cluster, Size};
use crate::model::kind::Kind;
use crate::model::marks;

template! {
    SERVICE_ACCOUNT = "autoscaler-service-account.yaml";
    ROLE = "autoscaler-role.yaml";
    ROLE_BINDING = "autoscaler-role-binding.yaml";
    DEPLOYMENT = "autoscaler-deployment.yaml";
}

const IMAGE: &str = "registry.k8s.io/autoscaling/cluster-autoscaler";
/// The patch release for each minor.
const RELEASES: [(u32, u32); 7] = [(30, 7), (31, 5), (32, 7), (33, 6), (34, 5), (35, 2), (36, 1)];

pub fn add(builder: &mut Builder, cluster: &Cluster) -> Result<(), Diagnostic> {
    let policy = builder.spec.autoscaler.as_ref();
    let is_needed = cluster.workers.iter().any(|group| matches!(group.size, Size::Autoscaled { .. }));
    if !is_needed || policy.is_some_and(|policy| policy.enabled == Some(false)) {
        return Ok(());
    }
    let (name, path) = (autoscaler_name(&cluster.name), cluster.path.join("autoscaler"));
    let minor = cluster.control_plane.version.minor;
    let patch = RELEASES.iter().find(|release| release.0 == minor).map_or(0, |release| release.1);
    let deployment = DEPLOYMENT.fill(&json!({
        "name": name,
        "image": policy.and_then(|policy| policy.image.as_deref()).unwrap_or(&format!("{IMAGE}:v1.{minor}.{patch}")),
        "args": arguments(builder, minor),
        "nodeSelector": policy.map(|policy| &*policy.node_selector),
        "tolerations": policy.map(|policy| policy.tolerations.iter().map(|raw| &raw.0).collect::<Vec<_>>()),
        "shapes": shapes(builder),
        "kubeconfigSecret": format!("{}-kubeconfig", cluster.name),
    }))?;
    let binding = ROLE_BINDING.fill(&json!({"name": name, "namespace": builder.lab.namespace()}))?;
    builder.add(Kind::ServiceAccount, &name, &path, SERVICE_ACCOUNT.fill(&json!({}))?)?;
    builder.add(Kind::Role, &name, &path, ROLE.fill(&json!({}))?)?;
    builder.add(Kind::RoleBinding, &name, &path, binding)?;
    builder.add(Kind::Deployment, &name, &path, deployment).map(drop)
}

fn arguments(builder: &Builder, minor: u32) -> Vec<String> {
    let discovery = format!("clusterapi:clusterName={},namespace={}", builder.cluster, builder.lab.namespace());
    let ours = [
        ("cloud-provider", "clusterapi"),
        // With these three it reaches the workload cluster by kubeconfig, and needs only a Role in this one.
        ("kubeconfig", "/etc/kubernetes/value"),
        ("clusterapi-cloud-config-authoritative", "true"),
        ("node-group-auto-discovery", &discovery),
        ("namespace", "kube-system"),
        // Before 1.33 the default is `random`.
        ("expander", "least-waste"),
        ("balance-similar-node-groups", "true"),
        ("balancing-label", marks::POOL_LABEL),
    ];
    let mut all: BTreeMap<&str, Vec<String>> =
        ours.into_iter().map(|(flag, value)| (flag, vec![value.into()])).collect();
    // A node with a start-up taint counts as coming, so that its pods do not get a second node.
    if builder.spec.network.has_cilium() {
        all.insert("startup-taint", vec!["node.cilium.io/agent-not-ready".into()]);
    }
    // The default from 1.35. Without it a long scan interval delays scale-ups too.
    if minor < 35 {
        all.insert("frequent-loops-enabled", vec!["true".into()]);
    }
    if let Some(policy) = &builder.spec.autoscaler {
        all.extend(flags::policy_flags(policy).into_iter().filter_map(|own| Some((own.flag, vec![own.value?]))));
        for (flag, values) in policy.flags.iter() {
            let slot = all.entry(flag).or_default();
            if values.is_empty() || !flags::REPEATABLE.contains(&flag.as_str()) {
                slot.clear();
            }
            slot.extend(values.iter().cloned());
        }
    }
    // The kubelet would expand `$(NAME)` in an argument.
    let argument = |flag: &str, value: &String| format!("--{flag}={}", value.replace('$', "$$"));
    all.iter().flat_map(|(flag, values)| values.iter().map(move |value| argument(flag, value))).collect()
}

/// A digest of what each group's nodes look like.
fn shapes(builder: &Builder) -> String {
    let deployments = builder.objects().iter().filter(|object| object.key.kind == Kind::MachineDeployment);
    let shapes: Vec<Value> = deployments
        .filter(|group| group.body["metadata"]["annotations"][marks::MAX_SIZE].is_string())
        .map(|group| json!([group.key.name, scaling::SHAPE.map(|key| &group.body["metadata"]["annotations"][key])]))
        .collect();
    digest::of_json(&shapes.into())[..16].to_owned()
}
