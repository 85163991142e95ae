//! The files under `manifests`, checked and turned into the entries of their clusters.

mod file;
mod objects;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::spec;
use crate::base::diagnostic::{Diagnostic, Findings};
use crate::base::path::Path;
use crate::model::entry::{MAX_RECORD_BYTES, Payload};
use crate::model::files::{Files, MAX_FILES, Unreadable};

/// For one cluster.
const MAX_OBJECTS: usize = 1000;

/// By the path of their cluster, in the order of its list.
pub type Payloads = BTreeMap<Path, Vec<Arc<Payload>>>;

/// Each cluster that lists files, with the paths as it writes them.
pub fn lists(lab: &spec::Lab) -> impl Iterator<Item = (Path, Vec<&str>)> {
    let built = lab.clusters.iter().map(|(name, cluster)| (Path::parse("clusters").join(name), &cluster.manifests));
    let attached = lab.attached.iter().map(|(name, cluster)| (Path::parse("attached").join(name), &cluster.manifests));
    let lists = built.chain(attached).filter(|(_, paths)| !paths.is_empty());
    lists.map(|(cluster, paths)| (cluster, paths.iter().map(|path| &**path).collect()))
}

/// `folder` is what messages put before a file's name.
pub fn read(lab: &spec::Lab, files: &Files, folder: &str, findings: &mut Vec<Diagnostic>) -> Payloads {
    // Clusters may share a file, which is then read and reported once.
    let mut parsed: HashMap<&str, Option<file::Parsed>> = HashMap::new();
    let mut payloads = Payloads::new();
    for (cluster, paths) in lists(lab) {
        let key = cluster.join("manifests");
        let (mut own, mut names) = (Vec::new(), HashSet::new());
        for (index, path) in paths.into_iter().enumerate() {
            match files.get(path) {
                Some(Ok(found)) => {
                    for each in found.iter().filter(|each| names.insert(&each.name)) {
                        parsed
                            .entry(&each.name)
                            .or_insert_with(|| file::read(each, folder, &key.join(index), findings));
                        own.push(each.name.as_str());
                    }
                }
                Some(Err(Unreadable { code, message, fix })) => findings.error(code, &key.join(index), message, fix),
                None => findings.error(
                    "unreadable",
                    &key.join(index),
                    format!("{path} is not at hand"),
                    "name lab.yaml with -f",
                ),
            }
        }
        let own: Vec<&file::Parsed> = own.into_iter().filter_map(|name| parsed.get(name)?.as_ref()).collect();
        check_together(&own, &key, findings);
        payloads.insert(cluster, own.into_iter().map(|parsed| parsed.payload.clone()).collect());
    }
    payloads
}

fn check_together(files: &[&file::Parsed], key: &Path, findings: &mut Vec<Diagnostic>) {
    let objects: usize = files.iter().map(|file| file.payload.entry.objects.len()).sum();
    // A record is its entry, a hash, a UID and a path.
    let record_bytes: usize = files.iter().map(|file| json!(file.payload.entry).to_string().len() + 400).sum();
    let fix = "leave applications to Argo CD or Flux, and install large programs as add-ons";
    if files.len() > MAX_FILES {
        let message = format!("these are {} files, and the limit is {MAX_FILES} for a cluster", files.len());
        return findings.error("limit", key, message, "put several objects in one file");
    } else if objects > MAX_OBJECTS {
        let message = format!("these files hold {objects} objects, and the limit is {MAX_OBJECTS} for a cluster");
        return findings.error("limit", key, message, fix);
    } else if record_bytes > MAX_RECORD_BYTES {
        let message = format!("the names of these files and objects pass the limit of {} KiB", MAX_RECORD_BYTES >> 10);
        return findings.error("limit", key, message, fix);
    }
    let mut first: HashMap<&(String, String), (&str, usize)> = HashMap::new();
    for file in files {
        for (identity, at) in &file.identities {
            if let Some((source, line)) = first.insert(identity, (&file.payload.entry.source, at.line)) {
                let message = format!("{} is also at {source}:{line}, and each would undo the other", identity.1);
                findings.add(
                    file.text.locate(Diagnostic::error("duplicate-object", key, message).with_fix("keep one"), *at),
                );
            }
        }
    }
}
