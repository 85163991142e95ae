//! One file of `manifests`, as an entry of its cluster's ClusterResourceSet: a Secret, and a record on the set.
//!
//! The record says what the Secret was made from, so a plan needs neither a key nor the right to read Secrets. No plan
//! holds a Secret's content: in its body, the one key of `data` is empty until the write.
//! Records are stored in users' clusters as JSON: add fields, and never rename one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::desired::Object;
use super::kind::{Kind, ObjectKey};
use super::live::{Listing, LiveObject, Objects};
use super::marks;
pub use super::payload::{Entry, Payload, Undecrypted};
use crate::base::digest;
use crate::base::json::{items, text};
use crate::base::path::Path;

pub const DATA_KEY: &str = "objects.yaml";
/// Cluster API ignores a Secret of any other type.
const SECRET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";
const SET_SUFFIX: &str = "-manifests";
/// Of one cluster's records. Kubernetes allows an object 256 KiB of annotations, and old records go after new ones come.
pub const MAX_RECORD_BYTES: usize = 120 << 10;

/// What labform last wrote to one Secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub path: String,
    pub entry: Entry,
    pub ends_line: bool,
    /// The hash that Cluster API notes in the binding once it has applied the content. Decrypted text is salted.
    pub hash: String,
    pub uid: String,
}

/// How the objects of an entry change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct EntryChange {
    pub source: String,
    pub added: Vec<String>,
    pub changed: Vec<String>,
    /// They stay in the cluster.
    pub dropped: Vec<String>,
}

/// As Cluster API notes it in a binding.
pub fn hash_of(content: &[u8]) -> String {
    format!("sha256:{}", digest::of_bytes(content))
}

pub fn set_name(cluster: &str) -> String {
    format!("{cluster}{SET_SUFFIX}")
}

/// Whether it is the set that holds a cluster's entries.
pub fn is_set(live: &LiveObject) -> bool {
    live.key.kind == Kind::ClusterResourceSet
        && live.label(marks::CLUSTER_NAME).is_some_and(|cluster| live.key.name == set_name(cluster))
}

/// The set of an entry's Secret, and the annotation there that holds its record.
pub fn record_place(secret: &ObjectKey) -> Option<(ObjectKey, String)> {
    let (set, id) = secret.name.rsplit_once('.').filter(|(set, _)| set.ends_with(SET_SUFFIX))?;
    Some((secret.sibling(Kind::ClusterResourceSet, set), format!("{}{id}", marks::ENTRY_RECORD)))
}

impl Entry {
    pub fn of(secret: &Value) -> Option<Self> {
        serde_json::from_str(secret["metadata"]["annotations"][marks::ENTRY].as_str()?).ok()
    }

    /// Its name follows the source and not the content. A binding never forgets a name, and holds only 100.
    pub fn secret(&self, set: &ObjectKey, lab: &str, cluster: &str, path: &Path) -> Object {
        let stem = self.source.rsplit('/').next().unwrap_or_default().split('.').next().unwrap_or_default();
        let words = stem.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).take(3);
        let words: String = words.map(|word| format!("{:.16}-", word.to_ascii_lowercase())).collect();
        let name = format!("{}.{words}{}", set.name, &digest::of_bytes(self.source.as_bytes())[..10]);
        let body = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": name,
                "namespace": set.namespace,
                "labels": {marks::LAB: lab, marks::CLUSTER_NAME: cluster, marks::ENTRY: ""},
                "annotations": {marks::PATH: path, marks::ENTRY: json!(self).to_string()},
            },
            "type": SECRET_TYPE,
            "data": {DATA_KEY: ""},
        });
        let mut object = Object::new(set.sibling(Kind::Secret, &name), path, body);
        object.set_hash();
        object
    }

    pub fn change_from(&self, old: &Entry) -> EntryChange {
        let names = |of: &Entry, is_meant: &dyn Fn(&String, &String) -> bool| {
            of.objects.iter().filter(|(name, digest)| is_meant(name, digest)).map(|(name, _)| name.clone()).collect()
        };
        EntryChange {
            source: self.source.clone(),
            added: names(self, &|name, _| !old.objects.contains_key(name)),
            changed: names(self, &|name, digest| old.objects.get(name).is_some_and(|before| before != digest)),
            dropped: names(old, &|name, _| !self.objects.contains_key(name)),
        }
    }
}

impl Record {
    /// For a Secret that was written from this body and payload, and now has this content and UID.
    pub fn new(body: &Value, payload: &Payload, content: &[u8], uid: &str) -> Self {
        Self {
            path: text(&body["metadata"]["annotations"][marks::PATH]).to_owned(),
            entry: payload.entry.clone(),
            ends_line: payload.ends_line,
            hash: hash_of(content),
            uid: uid.to_owned(),
        }
    }

    /// The set of a Secret, and the merge patch that stores or removes its record there. The set's own apply states none.
    pub fn patch(secret: &ObjectKey, record: Option<&Self>) -> Option<(ObjectKey, Value)> {
        let (set, annotation) = record_place(secret)?;
        Some((set, json!({"metadata": {"annotations": {annotation: record.map(|record| json!(record).to_string())}}})))
    }

    /// A set's records, by the names of their Secrets.
    pub fn all(set: &LiveObject) -> BTreeMap<String, Self> {
        let record = |(key, value): (&String, &Value)| {
            let name = format!("{}.{}", set.key.name, key.strip_prefix(marks::ENTRY_RECORD)?);
            Some((name, serde_json::from_str(value.as_str()?).ok()?))
        };
        set.body["metadata"]["annotations"].as_object().into_iter().flatten().filter_map(record).collect()
    }
}

/// The Secrets of these sets, as the planner sees them. `listed` has their metadata, unless the credentials may not
/// list Secrets: the records then stand in.
pub fn secrets(lab: &str, sets: &[&LiveObject], listed: Option<Objects>) -> Listing {
    let was_listed = listed.is_some();
    let mut secrets: BTreeMap<_, _> =
        listed.into_iter().flatten().map(|(key, secret)| (key, Arc::unwrap_or_clone(secret))).collect();
    for secret in secrets.values_mut() {
        // Whoever edits the content takes that field from us, and whoever adds a key owns that.
        let (own, owners) = (format!("f:{DATA_KEY}"), secret.body["metadata"]["managedFields"].take());
        let mut keys = items(&owners)
            .iter()
            .filter_map(|owner| owner["fieldsV1"]["f:data"].as_object())
            .flat_map(|data| data.keys());
        let is_as_written = secret.field_sets().iter().any(|fields| !fields["f:data"][&own].is_null())
            && keys.all(|key| *key == own || key == ".");
        secret.body["data"] = if is_as_written { json!({DATA_KEY: ""}) } else { json!({}) };
        (secret.body["apiVersion"], secret.body["kind"]) = (json!("v1"), json!("Secret"));
        secret.body["type"] = json!(SECRET_TYPE);
        // Only the record tells that a write has finished.
        secret.body["metadata"]["annotations"].as_object_mut().map(|annotations| annotations.remove(marks::ENTRY));
    }
    for set in sets {
        let cluster = set.label(marks::CLUSTER_NAME).unwrap_or_default();
        for (name, record) in Record::all(set) {
            let recorded = record.entry.secret(&set.key, lab, cluster, &Path::parse(&record.path));
            if recorded.key.name != name {
                continue;
            }
            let secret = secrets.entry(recorded.key.clone()).or_insert_with(|| {
                let mut body = Value::clone(&recorded.body);
                body["metadata"]["uid"] = json!(record.uid);
                if was_listed {
                    (body["data"], body["metadata"]["resourceVersion"]) = (json!({}), json!(marks::VERSION_OF_NOTHING));
                }
                LiveObject { applied_fields: vec!["{}".to_owned()], ..LiveObject::new(recorded.key.clone(), body) }
            });
            secret.body["metadata"]["annotations"][marks::ENTRY] =
                recorded.body["metadata"]["annotations"][marks::ENTRY].clone();
        }
    }
    Listing::of(secrets.into_values())
}
