//! What `labform render` prints, as the requests of a client that has no logic of its own.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

/// What controllers make for each machine, all of which a plan reads.
const OF_MACHINES: [(&str, &str); 5] = [
    ("cluster.x-k8s.io/v1beta2", "MachineSet"),
    ("cluster.x-k8s.io/v1beta2", "Machine"),
    ("infrastructure.cluster.x-k8s.io/v1alpha2", "ProxmoxMachine"),
    ("ipam.cluster.x-k8s.io/v1beta2", "IPAddress"),
    ("ipam.cluster.x-k8s.io/v1beta2", "IPAddressClaim"),
];

pub struct Objects {
    /// The paths of the lists that hold them.
    pub collections: BTreeSet<String>,
    /// The path and the JSON of each.
    pub writes: Vec<(String, String)>,
}

impl Objects {
    pub fn parse(yaml: &str) -> Self {
        let mut objects = Self { collections: BTreeSet::new(), writes: Vec::new() };
        for document in serde_yaml::Deserializer::from_str(yaml) {
            let object = Value::deserialize(document).unwrap();
            let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
            let collection = collection(text("/apiVersion"), text("/kind"), text("/metadata/namespace"));
            objects.writes.push((format!("{collection}/{}", text("/metadata/name")), object.to_string()));
            if text("/kind") != "Namespace" {
                objects.collections.insert(collection);
            }
        }
        objects
    }

    pub fn with_machines(mut self) -> Self {
        self.collections.extend(OF_MACHINES.map(|(version, kind)| collection(version, kind, "default")));
        self
    }
}

pub fn collection(api_version: &str, kind: &str, namespace: &str) -> String {
    let kind = kind.to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None => format!("{kind}{}", if kind.ends_with('s') { "es" } else { "s" }),
    };
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{api_version}{scope}/{plural}")
}
