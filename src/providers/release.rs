//! A release file as the objects to write.

use serde::Deserialize;
use serde_json::{Value, json};

use super::clusterctl;
use crate::base::digest;
use crate::base::version::Version;
use crate::base::yaml::decode_any_size;
use crate::model::checkup::Controller;
use crate::model::marks;
use crate::model::providers::Component;

pub struct Release {
    pub component: &'static Component,
    /// The tag of its image, which in a file from `--from` may be another patch release than the component's.
    pub version: String,
    /// The SHA-256 of the file. Upstream publishes none to compare it with.
    pub digest: String,
    /// Its Namespace, with the record of this release.
    pub(super) namespace: Value,
    /// All the others, in the order of creation.
    pub(super) objects: Vec<Value>,
}

impl Release {
    /// The error says what is wrong with the file.
    pub(super) fn parse(component: &'static Component, content: &[u8]) -> Result<Self, String> {
        let mut text = decode_any_size(content).map_err(|fault| fault.message)?;
        if component.provider.is_some() {
            text = clusterctl::with_defaults(&text)?;
        }
        let mut objects = documents(&text)?;
        let is_namespace =
            |object: &Value| object["kind"] == "Namespace" && object["metadata"]["name"] == component.namespace;
        let (Some(namespace), Some(deployment)) =
            (objects.iter().position(is_namespace), objects.iter().find(|object| object["kind"] == "Deployment"))
        else {
            let Component { title, namespace, .. } = component;
            return Err(format!("it is not a whole release of {title}, with Namespace {namespace} and a Deployment"));
        };
        let version = version(component, deployment)?;
        let (digest, for_clusterctl) = (digest::of_bytes(content), clusterctl::marks(component, &version));
        objects.iter_mut().for_each(|object| json_patch::merge(object, &for_clusterctl));
        let mut namespace = objects.remove(namespace);
        let record = json!({"metadata": {"annotations": {marks::RELEASE: format!("{version} sha256:{digest}")}}});
        json_patch::merge(&mut namespace, &record);
        objects.sort_by_key(clusterctl::rank);
        Ok(Self { component, version, digest, namespace, objects })
    }
}

fn documents(text: &str) -> Result<Vec<Value>, String> {
    let mut objects = Vec::new();
    for (number, document) in (1..).zip(serde_yaml::Deserializer::from_str(text)) {
        let object = Value::deserialize(document).map_err(|error| format!("it is not YAML: {error}"))?;
        let has = |pointer: &&str| object.pointer(pointer).and_then(Value::as_str).is_some_and(|text| !text.is_empty());
        if ["/apiVersion", "/kind", "/metadata/name"].iter().all(has) {
            objects.push(object);
        } else if !object.is_null() {
            return Err(format!("its document {number} is not a Kubernetes object"));
        }
    }
    Ok(objects)
}

/// A file's name does not say its version, and a wrong one in the inventory would mislead `clusterctl upgrade`.
fn version(component: &Component, deployment: &Value) -> Result<String, String> {
    let Some(found) = Controller::of(deployment).release() else { return Ok(component.version.to_owned()) };
    match component.version.parse::<Version>() {
        Ok(wanted) if (wanted.major, wanted.minor) == (found.major, found.minor) => Ok(found.to_string()),
        _ => Err(format!("its image is of {found}, and labform installs {component}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::providers::COMPONENTS;

    const CORE: &str = "\
# A comment alone is a document too.
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: manager, labels: null},
 spec: {template: {spec: {containers: [{name: manager, image: 'example.org/capi:v1.12.3'}]}}}}
---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: issuer}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: capi-system, labels: {own: label}}}
";

    fn parse(text: &str) -> Result<Release, String> {
        Release::parse(&COMPONENTS[1], text.as_bytes())
    }

    #[test]
    fn a_file_is_labelled_and_ordered_however_it_was_saved() {
        for text in [CORE.to_owned(), format!("\u{feff}{}", CORE.replace('\n', "\r\n"))] {
            let release = parse(&text).unwrap();
            assert_eq!(release.version, "v1.12.3");
            assert_eq!(Vec::from_iter(release.objects.iter().map(|object| &object["kind"])), ["Issuer", "Deployment"]);
            let labels =
                json!({"own": "label", "clusterctl.cluster.x-k8s.io": "", "cluster.x-k8s.io/provider": "cluster-api"});
            assert_eq!(release.namespace["metadata"]["labels"], labels);
        }
        assert_eq!(parse(&CORE.replace(":v1.12.3", "@sha256:00")).unwrap().version, COMPONENTS[1].version);
    }

    #[test]
    fn a_file_that_is_not_the_release_is_refused() {
        for (text, words) in [
            ("", "not a whole release of Cluster API"),
            ("Not Found", "its document 1 is not a Kubernetes object"),
            (&CORE[..100], "it is not YAML"),
            ("kind: \0", "not UTF-8"),
            (&CORE.replace("capi-system", "capmox-system"), "with Namespace capi-system"),
            (&CORE.replace("v1.12.3", "v1.9.0"), "its image is of v1.9.0, and labform installs Cluster API v1.12."),
        ] {
            let problem = parse(text).err().unwrap();
            assert!(problem.contains(words), "{problem}");
        }
    }
}
