//! What a lab remembers on its Lease: where it is fed from, and what became of the last revisions.
//!
//! It is stored in users' clusters as JSON: add fields, and never rename one.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::revision::Revision;
use crate::base::digest;

const HISTORY_LENGTH: usize = 10;
/// The record travels with every renewal of the Lease.
const LONGEST_TEXT: usize = 300;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The `apply` or `watch` that the Lease names. One that was killed stays named until another takes over.
    #[serde(skip)]
    pub holder: Option<String>,
    /// From another annotation, since whoever takes a backup need not hold the Lease.
    #[serde(skip)]
    pub backup: Option<LastBackup>,
    pub source: Option<Origin>,
    /// The last revision that was valid, and so is enforced.
    pub accepted: Option<Revision>,
    /// Newest first.
    pub history: Vec<Entry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastBackup {
    pub at: Option<Timestamp>,
    /// Why `watch` has failed to take a newer one.
    pub failure: Option<String>,
}

/// Where revisions come from. It holds no credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    File(String),
    /// "location reference:path".
    Git(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub revision: Revision,
    #[serde(rename = "fate")]
    pub status: RevisionStatus,
    pub reason: Option<String>,
    /// When it reached this status.
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RevisionStatus {
    Converging,
    Converged,
    Held,
    Failed,
    Refused,
    /// A newer revision was accepted before this one had converged.
    Superseded,
}

impl RevisionStatus {
    pub fn word(self) -> &'static str {
        match self {
            Self::Converging => "converging",
            Self::Converged => "converged",
            Self::Held => "held",
            Self::Failed => "failed",
            Self::Refused => "refused",
            Self::Superseded => "superseded",
        }
    }
}

impl Origin {
    pub fn is_git(&self) -> bool {
        matches!(self, Self::Git(_))
    }

    /// Fits a label. The ssh and https spellings of one repository have the same.
    pub fn digest(&self) -> String {
        let plain = match self {
            Self::File(path) => format!("file {path}"),
            Self::Git(local) if local.starts_with('/') => local.clone(),
            Self::Git(remote) => {
                let (location, place) = remote.split_once(' ').unwrap_or((remote, ""));
                let location = match location.split_once("://") {
                    Some((_, rest)) => rest.to_owned(),
                    None => location.replacen(':', "/", 1),
                };
                let location = location.split_once('@').map_or(&*location, |(_, rest)| rest);
                format!("{} {place}", location.trim_end_matches(".git"))
            }
        };
        digest::of_bytes(plain.as_bytes()).chars().take(32).collect()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::File(text) | Self::Git(text)) = self;
        f.write_str(text)
    }
}

impl Record {
    pub fn is_from(&self, origin: &Origin) -> bool {
        self.source.as_ref().is_some_and(|source| source.digest() == origin.digest())
    }

    /// The repository that feeds the lab, if that is not `origin`. A file makes no such claim.
    pub fn other_source(&self, origin: &Origin) -> Option<&Origin> {
        self.source.as_ref().filter(|source| source.is_git() && !self.is_from(origin))
    }

    /// The entry of the accepted revision.
    pub fn current(&self) -> Option<&Entry> {
        self.history.iter().find(|entry| self.is_accepted(&entry.revision))
    }

    pub fn is_accepted(&self, revision: &Revision) -> bool {
        self.accepted.as_ref().is_some_and(|accepted| accepted.id == revision.id)
    }

    /// What another source accepted is no longer one to go back to.
    pub fn feed_from(&mut self, origin: &Origin) {
        if !self.is_from(origin) {
            self.accepted = None;
        }
        self.source = Some(origin.clone());
    }

    pub fn accept(&mut self, revision: &Revision, at: Timestamp) {
        if self.is_accepted(revision) {
            return;
        }
        for entry in self.history.iter_mut().filter(|entry| entry.status == RevisionStatus::Converging) {
            (entry.status, entry.at) = (RevisionStatus::Superseded, at);
        }
        let entry = Entry::new(revision, RevisionStatus::Converging, None, at);
        self.accepted = Some(entry.revision.clone());
        self.add(entry);
    }

    /// Says what has become of the accepted revision.
    pub fn set_status(&mut self, status: RevisionStatus, reason: Option<&str>, at: Timestamp) {
        let Some(accepted) = &self.accepted else { return };
        let new = Entry::new(accepted, status, reason, at);
        let entry = self.history.iter_mut().find(|entry| entry.revision.id == accepted.id);
        if let Some(entry) = entry.filter(|entry| !entry.says_the_same(&new)) {
            *entry = new;
        }
    }

    pub fn refuse(&mut self, revision: &Revision, reason: &str, at: Timestamp) {
        let new = Entry::new(revision, RevisionStatus::Refused, Some(reason), at);
        if !self.history.iter().any(|entry| entry.says_the_same(&new)) {
            self.add(new);
        }
    }

    /// However many are refused, the accepted revision keeps its entry.
    fn add(&mut self, entry: Entry) {
        self.history.retain(|earlier| earlier.revision.id != entry.revision.id);
        self.history.insert(0, entry);
        while self.history.len() > HISTORY_LENGTH
            && let Some(oldest) = self.history.iter().rposition(|entry| !self.is_accepted(&entry.revision))
        {
            self.history.remove(oldest);
        }
    }
}

impl Entry {
    fn new(revision: &Revision, status: RevisionStatus, reason: Option<&str>, at: Timestamp) -> Self {
        let cut = |text: &str| match text.char_indices().nth(LONGEST_TEXT) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text.to_owned(),
        };
        let revision = Revision { id: revision.id.clone(), subject: revision.subject.as_deref().map(cut) };
        Self { revision, status, reason: reason.map(cut), at }
    }

    fn says_the_same(&self, other: &Self) -> bool {
        (&self.revision.id, self.status, &self.reason) == (&other.revision.id, other.status, &other.reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: Timestamp = Timestamp::UNIX_EPOCH;

    fn revision(id: impl ToString) -> Revision {
        Revision { id: id.to_string(), subject: None }
    }

    #[test]
    fn a_repository_is_the_same_over_ssh_and_https_but_not_on_another_branch_path_or_port() {
        let record =
            Record { source: Some(Origin::Git("git@example.com:me/lab.git HEAD:a".into())), ..Record::default() };
        let is_other = |text: &str| record.other_source(&Origin::Git(text.into())).is_some();
        assert!(!is_other("https://example.com/me/lab HEAD:a") && !is_other("ssh://git@example.com/me/lab.git HEAD:a"));
        for other in ["com/me/lab live:a", "com/me/lab HEAD:b", "com:8443/me/lab HEAD:a", "com/me/lab2 HEAD:a"] {
            assert!(is_other(&format!("https://example.{other}")), "{other}");
        }
    }

    #[test]
    fn the_history_is_short_and_always_holds_the_accepted_revision() {
        let mut record = Record::default();
        record.accept(&revision("a"), AT);
        record.accept(&revision("b"), AT);
        assert_eq!(record.history[1].status, RevisionStatus::Superseded);
        (0..30).for_each(|id| record.refuse(&revision(id), &"é".repeat(5000), AT));
        record.set_status(RevisionStatus::Converged, None, AT);
        assert_eq!(
            (record.history.len(), record.current().unwrap().status),
            (HISTORY_LENGTH, RevisionStatus::Converged)
        );
        assert_eq!(record.history[0].reason, Some("é".repeat(LONGEST_TEXT) + "…"));
    }

    #[test]
    fn the_stored_form_stays_readable() {
        let stored = r#"{"source":{"git":"/srv/lab HEAD:lab.yaml"},"accepted":{"id":"a","subject":null},"history":[{"revision":{"id":"a","subject":null},"fate":"held","reason":"why","at":"1970-01-01T00:00:00Z"}]}"#;
        let record: Record = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), stored);
    }
}
