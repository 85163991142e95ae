//! Installing cert-manager and Cluster API's providers, with the labels and records that clusterctl would leave.
//!
//! Guarantees: `load` and `Survey::of` write nothing. What somebody else has installed is never changed. A component's
//! Namespace says that it is unfinished from the first write to the last, so an installation resumes wherever it ended.

mod clusterctl;
mod files;
mod install;
mod readiness;
mod release;
mod survey;

pub use files::load;
pub use install::{Event, install};
pub use release::Release;
pub use survey::{State, Survey};

use crate::kubernetes;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A release file cannot be had or used.
    #[error("{0}")]
    Files(String),
    /// The cluster is not one to install into.
    #[error("{problem}; {fix}")]
    Blocked { problem: String, fix: String },
    #[error("cannot {action}: {cause}")]
    Request { action: String, cause: kubernetes::Error },
    #[error("gave up waiting for {what}: {reason}\nNothing is undone. Run the same command again to go on")]
    TimedOut { what: String, reason: String },
}

impl Error {
    /// For `map_err`. The action is worded to follow "cannot".
    fn request(action: &str) -> impl FnOnce(kubernetes::Error) -> Self + use<> {
        let action = action.to_owned();
        move |cause| Self::Request { action, cause }
    }
}
