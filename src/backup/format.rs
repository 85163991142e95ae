//! The JSON inside a backup. Users keep it for years: add fields, and never rename one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::diagnostic::Diagnostic;
use crate::base::json::text;
use crate::base::path::Path;
use crate::manifest::spec::is_node_name;
use crate::model::backup::{Backup, Server};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, Live, LiveObject};
use crate::model::record::Record;

const FORMAT: &str = "labform-backup";
const VERSION: u64 = 1;
pub const MAX_BYTES: usize = 256 << 20;

#[derive(Deserialize)]
struct Heading {
    format: String,
    version: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version1 {
    lab: String,
    namespace: String,
    taken_at: Timestamp,
    server: Option<Server>,
    #[serde(default)]
    record: Record,
    objects: Vec<Value>,
}

pub fn write(backup: &Backup) -> Result<Vec<u8>, Diagnostic> {
    let document = json!({
        "format": FORMAT,
        "version": VERSION,
        "writtenBy": env!("CARGO_PKG_VERSION"),
        "lab": backup.lab,
        "namespace": backup.namespace,
        "takenAt": backup.taken_at,
        "server": backup.server,
        "record": backup.record,
        "objects": Vec::from_iter(backup.all().map(|object| &object.body)),
    });
    let bytes = document.to_string().into_bytes();
    if bytes.len() > MAX_BYTES {
        return Err(too_large("the backup").with_fix("split the lab"));
    }
    Ok(bytes)
}

pub fn too_large(name: &str) -> Diagnostic {
    Diagnostic::error("limit", &Path::root(), format!("{name} is larger than the limit of {} MiB", MAX_BYTES >> 20))
}

/// `name` is what messages call the file. None of them quotes its content.
pub fn read(name: &str, bytes: &[u8]) -> Result<Backup, Diagnostic> {
    let invalid = |reason: &str| {
        Diagnostic::error("backup-invalid", &Path::root(), format!("{name} {reason}"))
            .with_fix("name a file that `labform backup` or `watch` has written")
    };
    let heading = serde_json::from_slice::<Heading>(bytes).ok().filter(|heading| heading.format == FORMAT);
    match heading.ok_or_else(|| invalid("decrypts, but is not a backup of labform's"))?.version {
        VERSION => {}
        other => {
            let reason = format!("has format version {other}, and this labform reads version {VERSION}");
            return Err(invalid(&reason).with_fix("restore it with the labform that wrote it, or a later one"));
        }
    }
    let Version1 { lab, namespace, taken_at, server, record, objects } = serde_json::from_slice(bytes)
        .map_err(|error| invalid(&format!("lacks a field or has a wrong one, before byte {}", error.column())))?;
    if !is_node_name(&lab) || !is_node_name(&namespace) {
        return Err(invalid("names a lab or a namespace that cannot exist"));
    }
    let mut kinds = BTreeMap::from(Backup::KINDS.map(|kind| (kind, BTreeMap::new())));
    for (number, body) in (1..).zip(objects) {
        let key = key_of(&body, &namespace)
            .ok_or_else(|| invalid(&format!("has an object that no backup holds, at number {number}")))?;
        if kinds.entry(key.kind).or_default().insert(key.clone(), LiveObject::new(key.clone(), body).into()).is_some() {
            return Err(invalid(&format!("has the {key} twice")));
        }
    }
    let objects = Live::of(kinds.into_iter().map(|(kind, objects)| (kind, Listing::Listed(objects))).collect());
    Ok(Backup { lab, namespace, taken_at, server, record, objects })
}

/// None for an object of another kind or namespace, or of a shape that no API server stores.
fn key_of(body: &Value, namespace: &str) -> Option<ObjectKey> {
    let is_its = |kind: &Kind| body["kind"] == kind.name() && body["apiVersion"] == kind.api().api_version();
    let (kind, metadata) = (Backup::KINDS.into_iter().find(is_its)?, &body["metadata"]);
    let name = text(&metadata["name"]);
    // The name becomes a part of a URL.
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c));
    let maps = [&metadata["labels"], &metadata["annotations"], &body["spec"], &body["status"]];
    let is_shaped = maps.iter().all(|map| map.is_null() || map.is_object()) && metadata["uid"].is_string();
    (is_name && is_shaped && metadata["namespace"] == namespace).then(|| ObjectKey::new(kind, namespace, name))
}
