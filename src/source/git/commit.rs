//! Reads the manifest out of a commit.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use git2::{Commit, ErrorCode, FileMode, ObjectType, Oid, Repository};
use tokio::time::Instant;

use super::tree;
use crate::base::yaml::MAX_BYTES;
use crate::model::revision::Revision;
use crate::source::openssh::allowed_signers::AllowedSigners;
use crate::source::{Snapshot, too_large};

/// Subjects are recorded in the cluster, and git sets them no limit.
const MAX_SUBJECT_CHARS: usize = 200;

pub struct Manifest {
    pub path: String,
    pub allowed_signers: Option<PathBuf>,
}

/// What a commit has at a path.
pub enum Entry {
    File(Vec<u8>),
    Absent,
    Unusable(String),
}

impl Manifest {
    /// An error means that the repository is damaged. A commit that is at fault itself gives a refused snapshot.
    pub fn snapshot(&self, repository: &Repository, commit: Oid) -> Result<Snapshot, git2::Error> {
        let commit = repository.find_commit(commit)?;
        let content: Result<Arc<[u8]>, String> = match self.check_signature(repository, &commit)? {
            Err(reason) => Err(format!("the commit is refused, as {reason}")),
            Ok(()) => match entry(repository, &commit, Path::new(&self.path))? {
                Entry::File(bytes) => Ok(bytes.into()),
                Entry::Absent => {
                    Err(format!("the commit has no {}: add it, or name another file with --path", self.path))
                }
                Entry::Unusable(reason) => Err(reason),
            },
        };
        let lab = content.as_deref().unwrap_or_default();
        let files = tree::read_files(repository, &commit, Path::new(&self.path), lab)?.into();
        Ok(Snapshot {
            revision: revision(&commit),
            file_name: self.path.clone(),
            content,
            files,
            seen_at: Instant::now(),
        })
    }

    fn check_signature(&self, repository: &Repository, commit: &Commit) -> Result<Result<(), String>, git2::Error> {
        let Some(file) = &self.allowed_signers else { return Ok(Ok(())) };
        let (signature, payload) = match repository.extract_signature(&commit.id(), None) {
            Err(error) if error.code() == ErrorCode::NotFound => {
                return Ok(Err("it is not signed: commit with `git commit -S` and an allowed SSH key".into()));
            }
            parts => parts?,
        };
        Ok(AllowedSigners::read(file)
            .map_err(|fault| format!("its signature cannot be checked: {fault}"))
            .and_then(|signers| signers.verify(&signature, &payload, commit.time().seconds())))
    }
}

pub fn revision(commit: &Commit) -> Revision {
    described(commit.id().to_string(), &String::from_utf8_lossy(commit.message_bytes()))
}

pub fn described(id: String, message: &str) -> Revision {
    let subject = message.lines().map(str::trim).find(|line| !line.is_empty());
    Revision { id, subject: subject.map(|line| line.chars().take(MAX_SUBJECT_CHARS).collect()) }
}

pub fn entry(repository: &Repository, commit: &Commit, path: &Path) -> Result<Entry, git2::Error> {
    let name = path.display();
    let entry = match commit.tree()?.get_path(path) {
        // The same code with another class means that an object is missing, which says nothing about the path.
        Err(error) if error.code() == ErrorCode::NotFound && error.class() == git2::ErrorClass::Tree => {
            return Ok(Entry::Absent);
        }
        entry => entry?,
    };
    let not_a_file = |what| Entry::Unusable(format!("{name} is {what} in the commit: name the manifest itself"));
    Ok(match entry.kind() {
        Some(ObjectType::Tree) => not_a_file("a directory"),
        Some(ObjectType::Commit) => not_a_file("a submodule"),
        _ if entry.filemode() == i32::from(FileMode::Link) => not_a_file("a symbolic link"),
        _ if repository.odb()?.read_header(entry.id())?.0 > MAX_BYTES => Entry::Unusable(too_large(&name.to_string())),
        _ => Entry::File(repository.find_blob(entry.id())?.content().to_vec()),
    })
}
