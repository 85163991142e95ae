//! Why a sandbox did not start.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}", path.display())]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error("another sandbox is running in {}; stop it, or choose another directory", .0.display())]
    DirectoryInUse(PathBuf),
    #[error("{} exists and no sandbox wrote it; move it, or choose another directory", .0.display())]
    ForeignFile(PathBuf),
    #[error(
        "{0}\nTo use servers of your own, put kube-apiserver and etcd in a directory and name it in KUBEBUILDER_ASSETS"
    )]
    NoServers(String),
    #[error("{program} {what}. The end of {}:\n{tail}", log.display())]
    Program { program: String, what: String, log: PathBuf, tail: String },
    #[error("cannot read the CRDs in {}, from LABFORM_CRDS: {reason}", path.display())]
    Crds { path: PathBuf, reason: String },
    #[error("cannot {action}")]
    Step { action: String, source: Box<dyn std::error::Error + Send + Sync> },
}

impl Error {
    /// For `map_err`: what could not be done to which file.
    pub fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self + use<> {
        let path = path.to_owned();
        move |source| Self::File { action, path, source }
    }

    /// For `map_err`: the step that failed, worded to follow "cannot".
    pub fn step<E: Into<Box<dyn std::error::Error + Send + Sync>>>(action: &str) -> impl FnOnce(E) -> Self + use<E> {
        let action = action.to_owned();
        move |source| Self::Step { action, source: source.into() }
    }
}
