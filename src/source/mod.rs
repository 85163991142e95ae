//! Where manifests come from under `watch`: a file or a git repository. It also sets commit statuses.
//!
//! A revision that cannot be used is a [`Snapshot`] with a reason in place of its content. Not knowing what the
//! revision is at all is an [`Error`]. Neither ever holds a secret.

mod credentials;
mod disk;
mod download;
mod feed;
mod file;
mod file_watcher;
mod folder;
mod forge;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod git;
mod location;
mod openssh;
mod signal;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub use self::credentials::Credentials;
pub use self::disk::read_files;
pub use self::download::download;
pub use self::feed::{Archive, Feed};
pub use self::forge::{CommitState, Forge};
pub use self::git::{GitOptions, describe_file, read_revision};
use self::location::Location;
pub use self::signal::Waker;
use crate::base::lock;
use crate::base::yaml::MAX_BYTES;
use crate::model::files::Files;
use crate::model::record;
use crate::model::revision::Revision;

/// Polling backs up file notifications, which network file systems do not send.
const LOCAL_POLL: Duration = Duration::from_secs(2);

/// The manifest at one revision.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub revision: Revision,
    /// What diagnostics call the file.
    pub file_name: String,
    /// The bytes, or why this revision is refused and how to fix that.
    pub content: Result<Arc<[u8]>, String>,
    /// Those that it lists under `manifests`.
    pub files: Arc<Files>,
    /// When this content was first seen.
    pub seen_at: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// An option or variable is wrong. Trying again does not help.
    #[error("{0}")]
    Setting(String),
    /// A feed tries again by itself.
    #[error("cannot fetch {location}: {reason}")]
    Fetch { location: String, reason: String },
    /// The server does not let these credentials in. A feed tries again by itself.
    #[error("cannot fetch {location}: {reason}")]
    Refused { location: String, reason: String },
    /// A feed tries again by itself.
    #[error("cannot read {location}: {reason}")]
    Read { location: String, reason: String },
}

/// A place to follow. Nothing is fetched until [`Source::follow`].
pub struct Source {
    origin: Origin,
    poll: Duration,
    /// The location as it was given, and the credentials. The forge is found from these.
    hosting: Option<(String, Credentials)>,
}

enum Origin {
    File(PathBuf),
    Git(Box<git::Tracked>),
}

impl Source {
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { origin: Origin::File(path.into()), poll: LOCAL_POLL, hosting: None }
    }

    /// Checks everything that can be checked without the network.
    pub fn git(options: GitOptions) -> Result<Self, Error> {
        let interval = options.interval;
        if interval.is_zero() {
            return Err(Error::Setting("--interval must be more than 0, such as 15s".into()));
        }
        let hosting = Some((options.location.clone(), options.credentials.clone()));
        let tracked = git::Tracked::new(options)?;
        let poll = if tracked.is_remote() { interval } else { interval.min(LOCAL_POLL) };
        Ok(Self { origin: Origin::Git(Box::new(tracked)), poll, hosting })
    }

    /// A stable description without credentials. It is recorded in the cluster, so its form must not change.
    pub fn identity(&self) -> String {
        match &self.origin {
            Origin::File(path) => std::path::absolute(path).as_ref().unwrap_or(path).display().to_string(),
            Origin::Git(tracked) => tracked.identity(),
        }
    }

    pub fn origin(&self) -> record::Origin {
        match self.origin {
            Origin::File(_) => record::Origin::File(self.identity()),
            Origin::Git(_) => record::Origin::Git(self.identity()),
        }
    }

    /// Starts reading in the background, until the feed is dropped. It needs a tokio runtime.
    pub fn follow(self) -> Result<Feed, Error> {
        Feed::start(self)
    }
}

impl GitOptions {
    /// The lines of `known_hosts` that are about the repository's server, if it is reached by SSH.
    pub fn host_keys(&self) -> Result<Option<String>, Error> {
        let Location::Remote(address) = Location::parse(&self.location)? else { return Ok(None) };
        let lines = || {
            openssh::known_hosts::lines_for(&self.credentials.known_hosts_files, &address.host(), address.url.port())
        };
        (address.url.scheme() == "ssh").then(lines).transpose().map_err(Error::Setting)
    }

    /// Refuses credentials in the location, since `install` prints it and `up` passes it on. Returns whether the repository is remote.
    pub fn check_for_publishing(self) -> Result<bool, Error> {
        if let Location::Remote(address) = Location::parse(&self.location)?
            && (address.user.is_some() || address.password.is_some())
        {
            let advice = "--git has credentials in it: set LABFORM_GIT_TOKEN and LABFORM_GIT_USERNAME instead";
            return Err(Error::Setting(advice.into()));
        }
        Ok(Source::git(self)?.origin.is_remote())
    }
}

impl Origin {
    fn is_remote(&self) -> bool {
        matches!(self, Self::Git(tracked) if tracked.is_remote())
    }
}

fn too_large(name: &str) -> String {
    format!("{name} is larger than the limit of {} MiB: check that it is the manifest", MAX_BYTES >> 20)
}
