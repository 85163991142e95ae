//! A manifest in a git repository. A local repository is read in place, and a remote one through a bare clone.
//!
//! Everything here blocks.

mod clone;
mod commit;
mod format;
mod login;
mod transport;
mod tree;
mod work_tree;

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use git2::{ErrorCode, Oid, Reference, Repository};
use tempfile::TempDir;

use self::clone::BareClone;
use self::commit::Manifest;
pub use self::work_tree::{describe_file, read_revision};
use super::location::Location;
use super::openssh::allowed_signers::AllowedSigners;
use super::signal::CancelFlag;
use super::{Credentials, Error, Snapshot};

/// It has no `Debug`, because `location` may hold a token.
pub struct GitOptions {
    /// A URL, `user@host:path`, or a directory.
    pub location: String,
    /// A branch or tag. The default is the repository's HEAD.
    pub reference: Option<String>,
    /// The manifest, from the top of the repository.
    pub path: PathBuf,
    /// How often a remote is polled.
    pub interval: Duration,
    pub allowed_signers: Option<PathBuf>,
    pub credentials: Credentials,
}

/// One file on one branch or tag.
pub struct Tracked {
    store: Store,
    reference: TrackedRef,
    manifest: Manifest,
}

/// Whether to ask the remote for a commit.
#[derive(Clone, Copy)]
pub enum FetchPolicy {
    Never,
    IfMissing,
}

enum Store {
    Local(PathBuf),
    Remote(Box<BareClone>),
}

impl Tracked {
    pub fn new(options: GitOptions) -> Result<Self, Error> {
        let reference = TrackedRef::new(options.reference)?;
        let manifest = Manifest { path: inside_repository(&options.path)?, allowed_signers: options.allowed_signers };
        if let Some(file) = &manifest.allowed_signers {
            AllowedSigners::read(file).map_err(Error::Setting)?;
        }
        let store = match Location::parse(&options.location)? {
            Location::Local(path) => {
                let repository = open(&path)?;
                // `lab` and `lab/.git` are the same source.
                Store::Local(repository.workdir().unwrap_or(repository.path()).components().collect())
            }
            Location::Remote(address) => Store::Remote(Box::new(BareClone::new(*address, options.credentials)?)),
        };
        Ok(Self { store, reference, manifest })
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.store, Store::Remote(_))
    }

    pub fn identity(&self) -> String {
        format!("{} {}:{}", self.location().trim_end_matches('/'), self.reference.name(), self.manifest.path)
    }

    fn location(&self) -> String {
        match &self.store {
            Store::Local(path) => path.display().to_string(),
            Store::Remote(clone) => clone.location().into(),
        }
    }

    /// Creates the directory for a clone, if one is needed.
    pub fn prepare(&self) -> Result<Option<TempDir>, Error> {
        match &self.store {
            Store::Local(_) => Ok(None),
            Store::Remote(clone) => clone.prepare().map(Some),
        }
    }

    /// The files that git writes when the reference moves, and the directories that it makes for them.
    pub fn triggers(&self) -> Vec<PathBuf> {
        let Store::Local(path) = &self.store else { return Vec::new() };
        let mut paths = vec![path.clone(), path.join(".git"), path.join("HEAD")];
        if let Ok(repository) = Repository::open(path) {
            let head = repository.find_reference("HEAD").ok();
            let branch = head.as_ref().and_then(Reference::symbolic_target_bytes).map(String::from_utf8_lossy);
            let names = self.reference.candidates().unwrap_or_else(|| branch.into_iter().map(Into::into).collect());
            let entries = names.iter().flat_map(|name| Path::new(name).ancestors()).chain([Path::new("packed-refs")]);
            paths.extend(entries.map(|entry| repository.commondir().join(entry)));
            paths.push(repository.path().join("HEAD"));
        }
        paths
    }

    pub fn newest(&self, current: Option<&Snapshot>, cancelled: &CancelFlag) -> Result<Snapshot, Error> {
        let read = |repository: &Repository, commit: Oid| match current {
            // A refused commit is checked again, as its signer may have been allowed since.
            Some(current) if current.content.is_ok() && current.revision.id == commit.to_string() => {
                Ok(current.clone())
            }
            _ => self.manifest.snapshot(repository, commit),
        };
        match &self.store {
            Store::Remote(clone) => clone.read_newest(&self.reference, cancelled, read),
            Store::Local(path) => {
                let repository = open(path)?;
                let names = self.reference.candidates().unwrap_or_else(|| vec!["HEAD".into()]);
                let commit = first_commit(&repository, &names).map_err(|error| self.unreadable(error.message()))?;
                let commit = commit.ok_or_else(|| self.unreadable(&self.reference.not_found_message()))?;
                read(&repository, commit).map_err(|error| self.unreadable(error.message()))
            }
        }
    }

    pub fn at(&self, commit_id: &str, policy: FetchPolicy, cancelled: &CancelFlag) -> Result<Snapshot, Error> {
        // `from_str` would pad an abbreviation with zeros.
        let commit = Oid::from_str(commit_id).ok().filter(|commit| commit.to_string().len() == commit_id.len());
        let commit = commit.ok_or_else(|| self.unreadable(&format!("{commit_id:?} is not a full commit id")))?;
        let read = |repository: &Repository| self.manifest.snapshot(repository, commit);
        let snapshot = match (&self.store, policy) {
            (Store::Local(path), _) => read(&open(path)?),
            (Store::Remote(clone), FetchPolicy::Never) => {
                clone.open_existing().and_then(|repository| read(&repository))
            }
            (Store::Remote(clone), FetchPolicy::IfMissing) => {
                read(&clone.fetch_earlier(&self.reference, commit, cancelled)?)
            }
        };
        snapshot.map_err(|error| match error.code() {
            ErrorCode::NotFound => self.unreadable(&format!("commit {commit} is no longer there")),
            _ => self.unreadable(error.message()),
        })
    }

    fn unreadable(&self, reason: &str) -> Error {
        Error::Read { location: self.location(), reason: reason.into() }
    }
}

/// The branch or tag to follow, or else whatever HEAD names.
struct TrackedRef(Option<String>);

impl TrackedRef {
    fn new(name: Option<String>) -> Result<Self, Error> {
        match name.filter(|name| name != "HEAD") {
            Some(name) if name.contains('\0') || !Reference::is_valid_name(&format!("refs/heads/{name}")) => {
                Err(Error::Setting(format!("--ref {name:?} is not the name of a branch or tag")))
            }
            name => Ok(Self(name)),
        }
    }

    fn name(&self) -> &str {
        self.0.as_deref().unwrap_or("HEAD")
    }

    /// Unlike git, this puts the branch first: else whoever may push a tag could shadow a protected branch.
    fn candidates(&self) -> Option<Vec<String>> {
        Some(match self.0.as_ref()? {
            name if name.starts_with("refs/") => vec![name.clone()],
            name => vec![format!("refs/heads/{name}"), format!("refs/tags/{name}")],
        })
    }

    fn not_found_message(&self) -> String {
        match &self.0 {
            Some(name) => format!("it has no branch or tag `{name}`: push one, or name another with --ref"),
            None => "its default branch has no commit: push one, or name another branch with --ref".into(),
        }
    }
}

/// The commit behind the first of these references that exists.
fn first_commit(repository: &Repository, names: &[String]) -> Result<Option<Oid>, git2::Error> {
    for name in names {
        match repository.find_reference(name).and_then(|reference| reference.resolve()) {
            Err(error) if error.code() == ErrorCode::NotFound => {}
            reference => return Ok(Some(reference?.peel_to_commit()?.id())),
        }
    }
    Ok(None)
}

fn open(path: &Path) -> Result<Repository, Error> {
    Repository::open(path).map_err(|error| {
        let location = path.display().to_string();
        let reason = match error.code() {
            ErrorCode::NotFound => {
                "it is not a git repository: give its top directory, and the manifest's place in it with --path".into()
            }
            ErrorCode::Owner => {
                format!("another user owns it: run `git config --global --add safe.directory {location}`")
            }
            _ => format::unsupported(&error).unwrap_or_else(|| error.message().into()),
        };
        Error::Read { location, reason }
    })
}

fn inside_repository(path: &Path) -> Result<String, Error> {
    let names =
        path.components().filter(|component| *component != Component::CurDir).map(|component| match component {
            Component::Normal(name) => name.to_str(),
            _ => None,
        });
    names.collect::<Option<Vec<_>>>().filter(|names| !names.is_empty()).map(|names| names.join("/")).ok_or_else(|| {
        Error::Setting(format!("--path {path:?} must lead from the top of the repository, such as labs/lab.yaml"))
    })
}
