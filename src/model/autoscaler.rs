//! cluster-autoscaler: the policy that a manifest states, and what a Deployment's command line says.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::kind::ObjectKey;
use super::live::LiveObject;
use super::marks;
use crate::base::json::items;
use crate::base::path::Path;
use crate::base::version::Version;

/// Flags without their dashes, each with its values.
pub type Flags = BTreeMap<String, Vec<String>>;

/// An `autoscaler` block, which may have been left out.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub path: Path,
    /// The flags that its keys stand for.
    pub keyed: Flags,
    /// Its `flags`, as written. No value removes the flag.
    pub flags: Flags,
    pub image: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Value>,
}

impl Policy {
    /// The last value that it gives a flag, by a key or under `flags`.
    pub fn value(&self, flag: &str) -> Option<&str> {
        let stated = self.flags.iter().find(|(name, _)| canonical(name) == flag).map(|(_, values)| values);
        stated.or(self.keyed.get(flag))?.last().map(String::as_str)
    }

    /// Its tolerations, after those that are always there: a small management cluster is often one tainted node.
    pub fn all_tolerations(&self) -> Vec<Value> {
        let of_role = |role| json!({"key": format!("node-role.kubernetes.io/{role}"), "operator": "Exists", "effect": "NoSchedule"});
        ["control-plane", "master"].map(of_role).into_iter().chain(self.tolerations.iter().cloned()).collect()
    }

    /// The minor version of the image that it names, if the tag tells.
    pub fn image_minor(&self) -> Option<u32> {
        image_minor(self.image.as_deref()?)
    }
}

/// The autoscaler reads an underscore in a flag's name as a hyphen.
pub fn canonical(flag: &str) -> String {
    flag.replace('_', "-")
}

pub fn image_version(image: &str) -> Option<Version> {
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    tag.parse::<Version>().ok().filter(|version| version.major == 1)
}

pub fn image_minor(image: &str) -> Option<u32> {
    Some(image_version(image)?.minor)
}

/// Before 1.35.1, it asks for a machine template in the preferred version of its API group, served or not.
pub fn asks_in_preferred_version(image: &str) -> bool {
    image_version(image).is_some_and(|version| (version.minor, version.patch) < (35, 1))
}

/// The container of a Deployment that runs cluster-autoscaler, whoever installed it.
pub struct Container<'a> {
    pub image: &'a str,
    pub flags: Flags,
}

impl<'a> Container<'a> {
    pub fn of(deployment: &'a Value) -> Option<Self> {
        let containers = deployment.pointer("/spec/template/spec/containers")?.as_array()?.iter();
        let namespace = deployment["metadata"]["namespace"].as_str().unwrap_or_default();
        containers
            .map(|body| Self { image: body["image"].as_str().unwrap_or_default(), flags: read_flags(body, namespace) })
            .find(|container| matches!(container.value("cloud-provider"), Some("clusterapi" | "rancher")))
    }

    pub fn values(&self, flag: &str) -> &[String] {
        self.flags.get(flag).map_or(&[], Vec::as_slice)
    }

    pub fn value(&self, flag: &str) -> Option<&str> {
        self.values(flag).last().map(String::as_str)
    }
}

/// The cluster that a value of `node-group-auto-discovery` names.
pub fn discovered_cluster(spec: &str) -> Option<&str> {
    let mut terms = spec.strip_prefix("clusterapi:")?.split(',');
    terms.find_map(|term| term.strip_prefix("clusterName=").filter(|name| !name.is_empty()))
}

/// Among `deployments`, the autoscaler beside this cluster that no lab has made. It has the name that ours would have,
/// or else names the cluster in its flags.
pub fn existing<'a>(cluster: &ObjectKey, deployments: impl Iterator<Item = &'a LiveObject>) -> Option<&'a LiveObject> {
    let has_name = |live: &LiveObject| live.key.name.strip_suffix("-autoscaler") == Some(&cluster.name);
    let serves_it = |live: &&LiveObject| {
        Container::of(&live.body).is_some_and(|container| {
            let mut specs = container.values("node-group-auto-discovery").iter();
            has_name(live) || specs.any(|spec| discovered_cluster(spec) == Some(&cluster.name))
        })
    };
    let beside = deployments.filter(|live| live.key.namespace == cluster.namespace && !live.is_terminating());
    beside.filter(|live| live.label(marks::LAB).is_none()).filter(serves_it).min_by_key(|live| !has_name(live))
}

/// The command that takes away an autoscaler that is not ours.
pub fn retirement(deployment: &LiveObject) -> String {
    let (namespace, name) = (&deployment.key.namespace, &deployment.key.name);
    match deployment.annotation("meta.helm.sh/release-name") {
        Some(release) => format!("helm uninstall -n {namespace} {release}"),
        None => format!("kubectl -n {namespace} delete deployment {name}"),
    }
}

const LONGEST_LINE: usize = 1 << 20;

/// Reads `--a=b` and `--a b`, also inside a shell's script, with the variables that the kubelet would expand.
fn read_flags(container: &Value, namespace: &str) -> Flags {
    let items = |key: &str| container[key].as_array().into_iter().flatten();
    let mut line = items("command").chain(items("args")).filter_map(Value::as_str).collect::<Vec<_>>().join(" ");
    for variable in items("env") {
        let is_namespace = variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.namespace";
        let value = if is_namespace { Some(namespace) } else { variable["value"].as_str() };
        if let (Some(name), Some(value)) = (variable["name"].as_str(), value) {
            let reference = format!("$({name})");
            // Variables that name each other would double it again and again.
            if line.len() + line.matches(&reference).count() * value.len() <= LONGEST_LINE {
                line = line.replace(&reference, value);
            }
        }
    }
    let line = line.replace(['"', '\''], "");
    let mut words = line.split_whitespace().peekable();
    let mut flags = Flags::new();
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--") else { continue };
        let (name, value) = flag
            .split_once('=')
            .unwrap_or_else(|| (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true")));
        flags.entry(canonical(name)).or_default().push(value.to_owned());
    }
    flags
}

/// The Secrets that a Deployment mounts.
pub fn secrets(deployment: &Value) -> impl Iterator<Item = &str> {
    let volumes = items(&deployment["spec"]["template"]["spec"]["volumes"]).iter();
    volumes.filter_map(|volume| volume["secret"]["secretName"].as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_tag_tells_the_minor() {
        assert_eq!(image_minor("example.org:5000/ca:v1.34.5@sha256:ab"), Some(34));
        for image in ["example.org:5000/ca", "ca:latest", "ca@sha256:ab", "ca:9.59.0"] {
            assert_eq!(image_minor(image), None, "{image}");
        }
    }

    #[test]
    fn flags_are_read_however_the_command_line_is_written() {
        let container = json!({
            "command": ["sh", "-c", "exec /ca --cloud_provider clusterapi --a '--b=$(NAME)/$(HERE)'"],
            "env": [{"name": "NAME", "value": "x"}, {"name": "HERE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}],
        });
        let pod = json!({"spec": {"containers": [{"name": "proxy"}, container]}});
        let deployment = json!({"metadata": {"namespace": "ns"}, "spec": {"template": pod}});
        let found = Container::of(&deployment).unwrap();
        assert_eq!([found.value("a"), found.value("b"), found.value("c")], [Some("true"), Some("x/ns"), None]);
    }

    #[test]
    fn variables_that_double_each_other_are_expanded_only_so_far() {
        let doubling = |i| json!({"name": format!("A{i}"), "value": format!("$(A{0})$(A{0})", i + 1)});
        let env: Vec<_> = (0..64).map(doubling).chain([json!({"name": "V", "value": "2"})]).collect();
        assert_eq!(read_flags(&json!({"args": ["$(A0)", "--v=$(V)"], "env": env}), "default")["v"], ["2"]);
    }
}
