//! cluster-autoscaler for one cluster. The user states its policy, and its connection and rights are derived here.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::builder::Builder;
use super::scaling;
use super::template::template;
use crate::base::diagnostic::Diagnostic;
use crate::base::digest;
use crate::manifest::{autoscaler_name, flags};
use crate::model::attached::RancherAccess;
use crate::model::autoscaler::{Flags, Policy, canonical};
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
const CILIUM_TAINT: &str = "node.cilium.io/agent-not-ready";

/// The resources of machine templates, by API group.
pub type TemplateKinds = BTreeMap<String, BTreeSet<String>>;

/// What an autoscaler must know of its cluster.
pub(super) struct Wiring<'a> {
    pub cluster: &'a str,
    pub namespace: &'a str,
    pub minor: u32,
    pub templates: &'a TemplateKinds,
    /// Set where the `rancher` provider is the one to use.
    pub rancher: Option<&'a RancherAccess>,
    /// Whether each node names its pool, so that the groups of a pool can be balanced.
    pub has_pool_labels: bool,
    pub may_have_cilium: bool,
    /// What each group's nodes look like.
    pub shapes: Value,
}

pub(super) fn add(builder: &mut Builder, cluster: &Cluster) -> Result<(), Diagnostic> {
    let block = builder.spec.autoscaler.as_ref();
    let is_needed = cluster.workers.iter().any(|group| matches!(group.size, Size::Autoscaled { .. }));
    if !is_needed || !flags::is_enabled(block) {
        return Ok(());
    }
    let template = Kind::ProxmoxMachineTemplate.api();
    let wiring = Wiring {
        cluster: &cluster.name,
        namespace: builder.lab.namespace(),
        minor: cluster.control_plane.version.minor,
        templates: &[(template.group.to_owned(), [template.plural.to_owned()].into())].into(),
        rancher: None,
        has_pool_labels: true,
        may_have_cilium: builder.spec.network.has_cilium(),
        shapes: shapes(builder),
    };
    let policy = flags::policy(block, &cluster.path);
    for (kind, body) in bodies(&policy, &wiring)? {
        builder.add(kind, &autoscaler_name(&cluster.name), &policy.path, body)?;
    }
    Ok(())
}

/// The autoscaler's objects, without their metadata.
pub(super) fn bodies(policy: &Policy, wiring: &Wiring) -> Result<Vec<(Kind, Value)>, Diagnostic> {
    let name = autoscaler_name(wiring.cluster);
    let mut bodies = vec![(Kind::ServiceAccount, SERVICE_ACCOUNT.fill(&json!({}))?)];
    // Rancher's provider goes through Rancher, with a token of its own.
    if wiring.rancher.is_none() {
        let rule = |(group, resources)| json!({"apiGroups": [group], "resources": resources, "verbs": ["get", "list", "watch"]});
        let rules: Value = wiring.templates.iter().map(rule).collect();
        bodies.push((Kind::Role, ROLE.fill(&json!({"templateRules": rules}))?));
        bodies.push((Kind::RoleBinding, ROLE_BINDING.fill(&json!({"name": name, "namespace": wiring.namespace}))?));
    }
    let rancher = wiring.rancher;
    let deployment = DEPLOYMENT.fill(&json!({
        "name": name,
        "image": policy.image.clone().unwrap_or_else(|| format!("{IMAGE}:{}", flags::release(wiring.minor))),
        "args": arguments(policy, wiring),
        "nodeSelector": policy.node_selector,
        "tolerations": policy.all_tolerations(),
        "shapes": digest::of_json(&wiring.shapes)[..16],
        "kubeconfigSecret": format!("{}-kubeconfig", wiring.cluster),
        // That provider has no setting for a certificate authority. Go reads every file in these folders.
        "providerEnv": rancher.filter(|access| access.is_trusted).map(|_| json!([{"name": "SSL_CERT_DIR", "value": "/etc/rancher:/etc/ssl/certs"}])),
        "providerMounts": rancher.map(|_| json!([{"name": "rancher", "mountPath": "/etc/rancher", "readOnly": true}])),
        "providerVolumes": rancher.map(|access| json!([{"name": "rancher", "secret": {"secretName": access.secret, "defaultMode": 0o644}}])),
    }))?;
    bodies.push((Kind::Deployment, deployment));
    Ok(bodies)
}

fn derived_flags(wiring: &Wiring, minor: u32) -> Flags {
    let discovery = format!("clusterapi:clusterName={},namespace={}", wiring.cluster, wiring.namespace);
    let mut ours = vec![
        ("kubeconfig", "/etc/kubernetes/value"),
        ("namespace", "kube-system"),
        // Before 1.33 the default is `random`.
        ("expander", "least-waste"),
        ("balance-similar-node-groups", "true"),
    ];
    ours.extend(match wiring.rancher {
        // With these it reaches the workload cluster by kubeconfig, and needs only a Role in this one.
        None => [
            ("cloud-provider", "clusterapi"),
            ("clusterapi-cloud-config-authoritative", "true"),
            ("node-group-auto-discovery", discovery.as_str()),
        ],
        // Only the autoscaler may write a pool's `quantity`, so it must also bring that up to the minimum.
        Some(_) => [
            ("cloud-provider", "rancher"),
            ("cloud-config", "/etc/rancher/cloud-config"),
            ("enforce-node-group-min-size", "true"),
        ],
    });
    ours.extend(wiring.has_pool_labels.then_some(("balancing-label", marks::POOL_LABEL)));
    // A node with a start-up taint counts as still starting, so that its pods do not get a second node.
    ours.extend(wiring.may_have_cilium.then_some(("startup-taint", CILIUM_TAINT)));
    // The default from 1.35. Without it a long scan interval delays scale-ups too.
    ours.extend((30..35).contains(&minor).then_some(("frequent-loops-enabled", "true")));
    ours.into_iter().map(|(flag, value)| (flag.to_owned(), vec![value.to_owned()])).collect()
}

fn arguments(policy: &Policy, wiring: &Wiring) -> Vec<String> {
    let mut all = derived_flags(wiring, policy.image_minor().unwrap_or(wiring.minor));
    all.extend(policy.keyed.clone());
    for (written, values) in &policy.flags {
        let flag = canonical(written);
        let slot = all.entry(flag.clone()).or_default();
        if values.is_empty() || !flags::is_repeatable(&flag) {
            slot.clear();
        }
        for value in values.iter().map(|value| flags::argument(&flag, value)) {
            if !slot.contains(&value) {
                slot.push(value);
            }
        }
    }
    // The kubelet would expand `$(NAME)` in an argument.
    let argument = |flag: &str, value: &String| format!("--{flag}={}", value.replace('$', "$$"));
    all.iter().flat_map(|(flag, values)| values.iter().map(move |value| argument(flag, value))).collect()
}

fn shapes(builder: &Builder) -> Value {
    let deployments = builder.objects().iter().filter(|object| object.key.kind == Kind::MachineDeployment);
    deployments
        .filter(|group| group.body["metadata"]["annotations"][marks::MAX_SIZE].is_string())
        .map(|group| json!([group.key.name, scaling::SHAPE.map(|key| &group.body["metadata"]["annotations"][key])]))
        .collect()
}
