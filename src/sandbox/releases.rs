//! Stand-ins for the release files of cert-manager and the providers. Nothing runs the images that they name.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::kinds::{CERTIFICATE, ISSUER};
use super::{Error, crds};
use crate::base::yaml;

/// The file, the namespace and the image.
const PROVIDERS: [(&str, &str, &str); 6] = [
    ("core", "capi-system", "cluster-api-controller:v1.12.11"),
    ("bootstrap", "capi-kubeadm-bootstrap-system", "kubeadm-bootstrap-controller:v1.12.11"),
    ("control-plane", "capi-kubeadm-control-plane-system", "kubeadm-control-plane-controller:v1.12.11"),
    ("ipam", "capi-ipam-in-cluster-system", "cluster-api-ipam-in-cluster-controller:v1.1.0"),
    ("infrastructure", "capmox-system", "cluster-api-provider-proxmox:v0.9.0"),
    ("addon", "caaph-system", "cluster-api-helm-controller:v0.6.4"),
];

pub fn write(directory: &Path) -> Result<(), Error> {
    let save = |name: &str, objects: &[Value]| {
        let path = directory.join(name);
        let documents: String = objects.iter().map(|object| format!("---\n{}", yaml::print(object))).collect();
        // Upstream has these as plain scalars, so that the default is YAML's empty string.
        let text = ["URL", "TOKEN", "SECRET"].iter().fold(documents, |text, name| {
            text.replace(&format!("VARIABLE_{name}"), &format!("${{PROXMOX_{name}=\"\"}}"))
        });
        fs::write(&path, text).map_err(Error::file("write", &path))
    };
    let mut cert_manager = controller("cert-manager", "cert-manager-controller:v1.21.0", json!([]));
    cert_manager.extend([ISSUER, CERTIFICATE].map(crds::permissive));
    save("cert-manager.yaml", &cert_manager)?;
    for (file, namespace, image) in PROVIDERS {
        let objects =
            if file == "infrastructure" { capmox(namespace, image) } else { controller(namespace, image, json!([])) };
        save(&format!("{file}-components.yaml"), &objects)?;
    }
    Ok(())
}

fn controller(namespace: &str, image: &str, env: Value) -> Vec<Value> {
    let (name, labels) = (namespace.replace("-system", "-controller-manager"), json!({"app": namespace}));
    let container = json!({"name": "manager", "image": format!("registry.example.org/{image}"), "env": env});
    vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": namespace},
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
            },
        }),
    ]
}

/// Its manager takes credentials from a Secret whose values are variables.
fn capmox(namespace: &str, image: &str) -> Vec<Value> {
    const SECRET: &str = "capmox-manager-credentials";
    let variable = |key: &str| {
        let from = json!({"secretKeyRef": {"name": SECRET, "key": key}});
        json!({"name": format!("PROXMOX_{}", key.to_uppercase()), "valueFrom": from})
    };
    let mut objects = controller(namespace, image, json!(["url", "token", "secret"].map(variable)));
    objects.push(json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET, "namespace": namespace},
        "stringData": {"url": "VARIABLE_URL", "token": "VARIABLE_TOKEN", "secret": "VARIABLE_SECRET"},
    }));
    objects.push(json!({
        "apiVersion": "cert-manager.io/v1", "kind": ISSUER.name,
        "metadata": {"name": "capmox-selfsigned-issuer", "namespace": namespace}, "spec": {"selfSigned": {}},
    }));
    objects
}
