//! The objects that run `watch` in the management cluster, with the rights that it needs and no others.
//!
//! They do not carry the lab's mark, or `watch` would prune itself. The Namespace is not among them, because deleting
//! them all must not delete the clusters in it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::autoscaler;
use super::template::template;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::marks;

template! {
    DEPLOYMENT = "install-deployment.yaml";
    SERVICE = "install-service.yaml";
}

const RBAC: &str = "rbac.authorization.k8s.io";
const READ: &[&str] = &["list", "watch"];
const MANAGE: &[&str] = &["create", "delete", "get", "list", "patch", "watch"];
const SIGNERS_DIRECTORY: &str = "/etc/labform-signers";
const SIGNERS_FILE: &str = "allowed_signers";

pub struct Installation {
    pub image: String,
    /// What follows `labform watch`.
    pub flags: Vec<String>,
    /// The content of that file.
    pub allowed_signers: Option<String>,
}

pub fn objects(desired: &Desired, installation: &Installation) -> Result<Vec<Value>, Diagnostic> {
    let (name, namespace) = (marks::own_name(&desired.lab), desired.namespace.as_str());
    if name.len() > 63 {
        let message = format!("the Service `{name}` would have a name of more than 63 characters");
        return Err(
            Diagnostic::error("name-too-long", &Path::parse("name"), message).with_fix("shorten the lab's name")
        );
    }
    let selector = json!({"app.kubernetes.io/name": "labform", "app.kubernetes.io/instance": desired.lab});
    let placed = |mut body: Value, namespace: Option<&str>| {
        body["metadata"] = match namespace {
            Some(namespace) => json!({"name": name, "namespace": namespace, "labels": selector}),
            None => json!({"name": format!("labform:{}:{}", desired.namespace, desired.lab), "labels": selector}),
        };
        body
    };
    let mut objects = vec![placed(json!({"apiVersion": "v1", "kind": "ServiceAccount"}), Some(namespace))];
    for (scope, rights) in rights(desired)? {
        let kind = if scope.is_some() { "Role" } else { "ClusterRole" };
        let role = placed(json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "rules": rights.rules()}), scope);
        let binding = json!({
            "apiVersion": role["apiVersion"],
            "kind": format!("{kind}Binding"),
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role["metadata"]["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        });
        objects.extend([role, placed(binding, scope)]);
    }

    let signers = installation.allowed_signers.as_ref();
    let mut args = [&["watch".into(), "--listen=:8080".into()], &installation.flags[..]].concat();
    args.extend(signers.map(|_| format!("--allowed-signers={SIGNERS_DIRECTORY}/{SIGNERS_FILE}")));
    let signers_map =
        signers.map(|text| json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {SIGNERS_FILE: text}}));
    let deployment = DEPLOYMENT.fill(&json!({
        "name": name,
        "selector": selector,
        "image": installation.image,
        // The kubelet would expand `$(NAME)`.
        "args": args.iter().map(|arg| arg.replace('$', "$$")).collect::<Vec<_>>(),
        "secretIsOptional": desired.proxmox.is_none(),
        "filesSecret": format!("{name}-files"),
        "signersMount": signers.map(|_| json!([{"name": "signers", "mountPath": SIGNERS_DIRECTORY, "readOnly": true}])),
        "signersVolume": signers.map(|_| json!([{"name": "signers", "configMap": {"name": name}}])),
    }))?;
    let bodies = signers_map.into_iter().chain([deployment, SERVICE.fill(&json!({"selector": selector}))?]);
    objects.extend(bodies.map(|body| placed(body, Some(namespace))));
    Ok(objects)
}

/// By namespace, with none for the whole cluster. They cover what later commits may add to the lab's own clusters.
fn rights(desired: &Desired) -> Result<BTreeMap<Option<&str>, Rights>, Diagnostic> {
    let mut everywhere = Rights::default();
    everywhere.on_kinds([Kind::ProxmoxCluster, Kind::ProxmoxMachineTemplate, Kind::Deployment, Kind::Node], READ);
    everywhere.grant("", "namespaces", Some(&desired.namespace), &["get"]);

    let mut own = Rights::default();
    // Secrets hold the clusters' authorities, so only a lab that writes some gets the right.
    own.on_kinds(Kind::owned().filter(|kind| *kind != Kind::Secret), MANAGE);
    own.on_kinds([Kind::ConfigMap], if desired.attached.is_empty() { READ } else { MANAGE });
    own.on_kinds(Kind::DERIVED.into_iter().chain([Kind::IpAddressClaim, Kind::ClusterResourceSetBinding]), READ);
    // To give up the machines of a lost host.
    own.on_kinds([Kind::Machine, Kind::IpAddressClaim], &["delete", "list", "patch"]);
    // For the same, and to place a control plane.
    own.on_kinds([Kind::ProxmoxMachine], &["patch"]);
    own.grant(Kind::MachineDeployment.api().group, "machinedeployments/scale", None, &["update"]);
    own.grant("", "events", None, &["create"]);
    own.grant("coordination.k8s.io", "leases", None, &["create", "list"]);
    own.grant("coordination.k8s.io", "leases", Some(&marks::own_name(&desired.lab)), &["get", "patch", "update"]);
    // Kubernetes lets us give an autoscaler only rights that we hold.
    own.include(&autoscaler::ROLE.fill(&json!({"templateRules": null}))?);

    let mut rights = BTreeMap::from([(None, everywhere), (Some(desired.namespace.as_str()), own)]);
    for secret in desired.objects.iter().filter(|object| object.key.kind == Kind::Secret) {
        rights.entry(Some(&secret.key.namespace)).or_default().on_kinds([Kind::Secret], MANAGE);
    }
    for role in desired.objects.iter().filter(|object| object.key.kind == Kind::Role) {
        rights.entry(Some(&role.key.namespace)).or_default().include(&role.body);
    }
    for cluster in desired.attached.iter().map(|attached| &attached.cluster) {
        let there = rights.entry(Some(&cluster.namespace)).or_default();
        for &kind in cluster.kinds().iter().chain(&[Kind::Cluster, Kind::ClusterResourceSet, Kind::HelmChartProxy]) {
            there.on_kinds([kind], if kind.holds_pools() { &["list", "patch", "watch"] } else { MANAGE });
        }
        there.on_kinds(Kind::FOR_ATTACHED, READ);
        there.on_kinds([Kind::ClusterResourceSetBinding], READ);
        if !cluster.is_rancher {
            there.include(&autoscaler::ROLE.fill(&json!({"templateRules": null}))?);
            // Only the live cluster tells which kinds of machine templates its autoscaler must read.
            there.grant(Kind::ProxmoxMachineTemplate.api().group, "*", None, &["get", "list", "watch"]);
        }
    }
    Ok(rights)
}

/// Verbs by API group, resource and, for a right on one object, its name.
#[derive(Default)]
struct Rights(BTreeMap<(String, String, Option<String>), BTreeSet<String>>);

impl Rights {
    fn grant(&mut self, group: &str, resource: &str, name: Option<&str>, verbs: &[&str]) {
        let granted = self.0.entry((group.into(), resource.into(), name.map(Into::into))).or_default();
        granted.extend(verbs.iter().map(|&verb| verb.to_owned()));
    }

    fn on_kinds(&mut self, kinds: impl IntoIterator<Item = Kind>, verbs: &[&str]) {
        kinds.into_iter().for_each(|kind| self.grant(kind.api().group, kind.api().plural, None, verbs));
    }

    fn include(&mut self, role: &Value) {
        for rule in role["rules"].as_array().into_iter().flatten() {
            let words = |key| rule[key].as_array().into_iter().flatten().filter_map(Value::as_str);
            let verbs: Vec<&str> = words("verbs").collect();
            for group in words("apiGroups") {
                words("resources").for_each(|resource| self.grant(group, resource, None, &verbs));
            }
        }
    }

    /// One rule for the resources of a group that have the same verbs.
    fn rules(&self) -> Vec<Value> {
        let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for ((group, resource, name), verbs) in &self.0 {
            alike.entry((group, name, verbs)).or_default().push(resource);
        }
        let rules = alike.into_iter().map(|((group, name, verbs), resources)| {
            let mut rule = json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
            if let Some(name) = name {
                rule["resourceNames"] = json!([name]);
            }
            rule
        });
        rules.collect()
    }
}
