//! A manifest on disk.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;
use tokio::time::Instant;

use super::{Snapshot, disk, too_large};
use crate::base::digest;
use crate::base::yaml::MAX_BYTES;
use crate::model::files::{self, Files};
use crate::model::revision::Revision;

/// Also returns the paths of the files that it lists.
pub fn snapshot(path: &Path) -> (Snapshot, BTreeSet<PathBuf>) {
    let file_name = path.display().to_string();
    let content = read(path, &file_name);
    let (files, visited) = disk::read_and_trace(path, content.as_deref().unwrap_or_default());
    let revision = revision(content.as_deref().unwrap_or_else(|reason| reason.as_bytes()), &files);
    (Snapshot { revision, file_name, content, files: files.into(), seen_at: Instant::now() }, visited)
}

/// The SHA-256 of lab.yaml. With `manifests`, it covers their names and content too.
pub fn revision(content: &[u8], files: &Files) -> Revision {
    let mut id = digest::of_bytes(content);
    for listed in files.values() {
        let digests = |all: &Vec<files::File>| {
            Vec::from_iter(all.iter().map(|file| [file.name.clone(), digest::of_bytes(&file.content)]))
        };
        id = digest::of_json(&json!([id, listed.as_ref().map(digests).map_err(|fault| &fault.message)]));
    }
    Revision { id, subject: None }
}

/// The file, and its directory in case that is replaced whole.
pub fn triggers(path: &Path) -> Vec<PathBuf> {
    std::path::absolute(path).map(|path| path.ancestors().take(2).map(Path::to_owned).collect()).unwrap_or_default()
}

fn read(path: &Path, name: &str) -> Result<Arc<[u8]>, String> {
    let explain = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => format!("{name} does not exist: create it, or name another file with -f"),
        _ => format!("cannot read {name}: {error}"),
    };
    // Asked first, because opening a pipe would wait for a writer.
    if !fs::metadata(path).map_err(explain)?.is_file() {
        return Err(format!("{name} is not a regular file: name the manifest itself with -f"));
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)).map_err(explain)?;
    if bytes.len() > MAX_BYTES { Err(too_large(name)) } else { Ok(bytes.into()) }
}
