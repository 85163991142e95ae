//! Why Proxmox could not be read or changed.

use crate::model::live::Known;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Names the variables that are not set.
    #[error("Proxmox is not configured: set {0}")]
    Unconfigured(String),
    /// Nothing was sent.
    #[error("{0}")]
    Settings(String),
    /// No URL could be connected to, so nothing was sent.
    #[error("cannot reach Proxmox: {0}")]
    Unreachable(String),
    #[error(
        "Proxmox does not accept token {token}: check PROXMOX_TOKEN and {variable}, and that the token has not \
         expired; {advice}"
    )]
    Unauthenticated { token: String, variable: String, advice: String },
    /// The request may have taken effect.
    #[error("no reply from Proxmox to {request}: {cause}")]
    Unanswered { request: String, cause: String },
    #[error("Proxmox answered {request} with {status}: {message}")]
    Refused { request: String, status: u16, message: String },
    #[error("the reply to {request} is not what Proxmox sends: {problem}")]
    Malformed { request: String, problem: String },
    #[error("Proxmox task {kind} on {node} failed: {cause}")]
    Task { kind: String, node: String, cause: String },
    /// What ran inside a VM has failed. The text ends with the guest's own log, if that could be read.
    #[error("{0}")]
    Guest(String),
    /// labform itself declines to write.
    #[error("{problem}; {fix}")]
    Blocked { problem: String, fix: String },
}

impl Error {
    pub(super) fn blocked(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Error::Blocked { problem: problem.into(), fix: fix.into() }
    }

    /// Whether Proxmox's message contains `text`. It answers 500 for most faults, so only the message tells them apart.
    pub(super) fn mentions(&self, text: &str) -> bool {
        matches!(self, Error::Refused { message: words, .. } | Error::Task { cause: words, .. } if words.contains(text))
    }

    /// Whether the same request may succeed in a moment.
    pub(super) fn is_transient(&self) -> bool {
        const TRANSIENT: [&str; 4] =
            ["got timeout", "got lock request timeout", "got no worker upid", "file change by other user"];
        matches!(self, Error::Unanswered { .. }) || TRANSIENT.iter().any(|text| self.mentions(text))
    }
}

pub(super) fn known<T>(outcome: Result<T, Error>) -> Known<T> {
    outcome.map_err(|error| match error {
        Error::Blocked { problem, .. } => problem,
        error => error.to_string(),
    })
}
