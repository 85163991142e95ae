//! The folder of a lab.yaml on disk, and the git checkout around it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use super::folder::{self, Item, Tree};
use crate::model::files::{Files, MAX_FILE_BYTES};

/// Stands for every name in a folder, among the paths to watch.
pub const ANY_NAME: &str = "*";

struct Disk {
    top: PathBuf,
    visited: BTreeSet<PathBuf>,
}

/// The files that this content of `lab_file` lists.
pub fn read_files(lab_file: &Path, content: &[u8]) -> Files {
    read_and_trace(lab_file, content).0
}

/// Also returns the paths whose change could give other files.
pub fn read_and_trace(lab_file: &Path, content: &[u8]) -> (Files, BTreeSet<PathBuf>) {
    // Standard input and pipes have no folder.
    let file = lab_file.canonicalize().ok().filter(|file| file.is_file());
    let home = file.as_deref().and_then(Path::parent).map(Path::to_owned);
    let home = home.or_else(|| std::env::current_dir().ok()).unwrap_or_default();
    // Outside a checkout, the folder of lab.yaml is the repository.
    let top = home.ancestors().find(|top| top.join(".git").exists()).unwrap_or(&home);
    let inside = home.strip_prefix(top).into_iter().flatten().map(|name| name.to_string_lossy().into_owned());
    let mut disk = Disk { top: top.to_owned(), visited: BTreeSet::new() };
    (folder::read(&mut disk, &inside.collect::<Vec<_>>(), content), disk.visited)
}

impl Disk {
    fn path(&self, names: &[String]) -> PathBuf {
        names.iter().fold(self.top.clone(), |path, name| path.join(name))
    }
}

impl Tree for Disk {
    fn look_up(&mut self, path: &[String]) -> Result<Item, String> {
        let path = self.path(path);
        self.visited.insert(path.clone());
        let item = fs::symlink_metadata(&path).and_then(|found| {
            Ok(match found.file_type() {
                kind if kind.is_symlink() => Item::Link(fs::read_link(&path)?.to_string_lossy().into_owned()),
                // No commit of this repository has its files.
                kind if kind.is_dir() && path.join(".git").exists() => Item::Submodule,
                kind if kind.is_dir() => Item::Folder,
                kind if kind.is_file() => Item::File { bytes: found.len() },
                _ => Item::Other("not a regular file"),
            })
        });
        item.or_else(
            |error| if error.kind() == ErrorKind::NotFound { Ok(Item::Absent) } else { Err(error.to_string()) },
        )
    }

    fn names(&mut self, folder: &[String]) -> Result<Vec<String>, String> {
        let path = self.path(folder);
        self.visited.insert(path.join(ANY_NAME));
        let names = fs::read_dir(path)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect());
        names.map_err(|error| error.to_string())
    }

    fn read(&mut self, file: &[String]) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        let read =
            File::open(self.path(file)).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(|error| error.to_string())
    }
}
