//! Objects to install in a cluster, as the entries of its ClusterResourceSet `<cluster>-manifests`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::builder::mark;
use super::template::template;
use crate::base::diagnostic::Diagnostic;
use crate::base::json::text;
use crate::base::path::Path;
use crate::base::{digest, yaml};
use crate::model::desired::Object;
use crate::model::entry::{self, DATA_KEY, Entry, Payload};
use crate::model::kind::{Kind, ObjectKey};

template! {
    RESOURCE_SET = "cluster-resource-set.yaml";
}

/// The cluster that gets the objects, built or attached.
pub struct Destination<'a> {
    pub lab: &'a str,
    pub namespace: &'a str,
    pub cluster: &'a str,
    /// The Cluster has this label, with its own name as the value.
    pub label: &'a str,
    pub path: &'a Path,
}

/// An entry for objects that labform makes from the key at `path`.
pub fn generated(path: &Path, objects: &[Value]) -> (Path, Arc<Payload>) {
    let name = |object: &Value| {
        let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
        object["metadata"]["namespace"]
            .as_str()
            .map_or(format!("{kind} {name}"), |namespace| format!("{kind} {namespace}/{name}"))
    };
    let entry = Entry {
        source: path.segments().get(2..).unwrap_or_default().join("."),
        objects: objects.iter().map(|object| (name(object), digest::of_json(object)[..12].to_owned())).collect(),
        encrypted: None,
    };
    (path.clone(), Arc::new(Payload { entry, text: yaml::print_stream(objects), ends_line: true }))
}

/// The set, then a Secret for each of `generated` and `files`. Nothing if there are none.
pub fn objects(
    to: &Destination,
    generated: Vec<(Path, Arc<Payload>)>,
    files: &[Arc<Payload>],
) -> Result<Vec<Object>, Diagnostic> {
    let (key, path) = (
        ObjectKey::new(Kind::ClusterResourceSet, to.namespace, &entry::set_name(to.cluster)),
        to.path.join("manifests"),
    );
    let entries = generated.into_iter().chain(files.iter().map(|file| (path.clone(), file.clone())));
    let secret = |(path, payload): (Path, Arc<Payload>)| Object {
        payload: Some(payload.clone()),
        ..payload.entry.secret(&key, to.lab, to.cluster, &path)
    };
    let secrets: Vec<Object> = entries.map(secret).collect();
    if secrets.is_empty() {
        return Ok(secrets);
    }
    let resources: Vec<Value> =
        secrets.iter().map(|secret| json!({"kind": "Secret", "name": secret.key.name})).collect();
    let mut body = RESOURCE_SET.fill(&json!({"selector": {to.label: to.cluster}, "resources": resources}))?;
    mark(&mut body, &key, to.lab, to.cluster, &path);
    let mut set = Object::new(key, &path, body);
    set.set_hash();
    Ok([set].into_iter().chain(secrets).collect())
}

/// An entry's Secret, as `render` prints it.
pub fn document(secret: &Object, payload: &Payload) -> String {
    if payload.entry.encrypted.is_some() {
        return format!("# {} is left out: it holds {:?}, decrypted.\n", secret.key, payload.entry.source);
    }
    let mut body = Value::clone(&secret.body);
    body.as_object_mut().map(|keys| keys.remove("data"));
    body["stringData"] = json!({DATA_KEY: payload.text});
    format!("---\n{}", yaml::print(&body))
}
