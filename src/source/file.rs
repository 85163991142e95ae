//! A manifest on disk.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::time::Instant;

use super::{Snapshot, too_large};
use crate::base::digest;
use crate::base::yaml::MAX_BYTES;
use crate::model::revision::Revision;

pub fn snapshot(path: &Path) -> Snapshot {
    let file_name = path.display().to_string();
    let content = read(path, &file_name);
    let revision = revision(content.as_deref().unwrap_or_else(|reason| reason.as_bytes()));
    Snapshot { revision, file_name, content, seen_at: Instant::now() }
}

pub fn revision(content: &[u8]) -> Revision {
    Revision { id: digest::of_bytes(content), subject: None }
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
