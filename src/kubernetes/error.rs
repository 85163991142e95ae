//! Why a request to the API server failed.

use crate::base::text::error_chain;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("no management cluster is configured: {0}. Set KUBECONFIG or --context, or try `labform sandbox`")]
    Config(String),
    /// The lab has a management VM, and its kubeconfig cannot be had.
    #[error("{0}")]
    Management(String),
    /// What a Secret should hold cannot be had.
    #[error("{0}")]
    Content(String),
    /// A retry may help, and a write may have happened.
    #[error("cannot reach the API server at {server}: {reason}")]
    Unreachable { server: String, reason: String },
    #[error("{message}")]
    Refused { code: u16, message: String },
}

impl Error {
    pub(super) fn config(error: &dyn std::error::Error) -> Self {
        // A YAML error goes on to quote the file, which holds credentials.
        Self::Config(error_chain(error).lines().next().unwrap_or_default().to_owned())
    }

    pub fn has_code(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }

    pub fn is_not_found(&self) -> bool {
        self.has_code(404)
    }

    /// The object is no longer as the plan saw it. The caller should plan again.
    pub fn is_stale(&self) -> bool {
        self.has_code(409)
    }

    /// Whether the same request may well succeed a moment later. A write may have happened.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Refused { code: 429 | 500.., .. }) && !self.is_invalid()
    }

    /// Whether the server rejects the body. A field that the schema lacks is reported as a server error.
    pub fn is_invalid(&self) -> bool {
        let Self::Refused { code, message } = self else { return false };
        [400, 403, 413, 422].contains(code) || message.contains("typed patch object")
    }

    /// Whether the credentials lack the right, as opposed to an admission policy objecting, which is a 403 too.
    pub fn is_unauthorized(&self) -> bool {
        matches!(self, Self::Refused { code: 403, message } if message.contains("User \"") && message.contains(" cannot "))
    }
}
