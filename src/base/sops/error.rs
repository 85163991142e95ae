//! Why a file or a key cannot be used. Neither error holds anything of a value or of a key.

use crate::base::yaml::Fault;

/// Something wrong that can be seen without decrypting. The line itself may hold a secret, so never show it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub line: Option<usize>,
    pub message: String,
    pub fix: String,
    /// The file is whole, and somebody has edited one of its values by hand.
    pub is_edit: bool,
}

impl Error {
    pub(super) fn at(line: usize, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into(), fix: fix.into(), is_edit: false }
    }

    pub(super) fn damaged(line: usize, message: impl Into<String>) -> Self {
        Self::at(line, message, "restore the whole file as `sops` wrote it, and change it only with `sops edit`")
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::at(fault.at.line, fault.message, fault.fix)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecryptError {
    NoKey,
    /// None of the keys is a recipient's.
    WrongKey,
    /// The MAC or a value's tag does not match.
    Altered,
    /// The file is intact, but holds what Kubernetes cannot take: bytes that are not text, or an infinite number.
    NotJson,
}
