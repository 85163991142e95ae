//! Which version of a manifest a plan or a report is about.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A commit, or a state of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// The commit id, or the SHA-256 of the file.
    pub id: String,
    /// The first line of the commit message. It is somebody's text: escape it wherever it is shown.
    pub subject: Option<String>,
}

impl Revision {
    pub fn short_id(&self) -> &str {
        self.id.get(..7).unwrap_or(&self.id)
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Some(subject) => write!(f, "{} \"{}\"", self.short_id(), crate::base::text::printable(subject)),
            None => f.write_str(self.short_id()),
        }
    }
}
