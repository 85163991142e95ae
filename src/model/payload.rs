//! One file under `manifests`: what it holds, and the text that its Secret is made from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a file holds, without its content. It is stored in users' clusters as JSON: add fields, and never rename one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The file, from the folder of lab.yaml. For objects that labform makes, their key in lab.yaml.
    pub source: String,
    /// A digest of each object as the file has it, by a name such as `ConfigMap team/settings`.
    pub objects: BTreeMap<String, String>,
    /// For a SOPS file, the digest of its text as encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encrypted: Option<String>,
}

/// An entry with the text that its Secret is made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    pub entry: Entry,
    /// As the file has it, so still encrypted. It ends in a line break.
    pub text: String,
    /// Whether the file itself ends in one.
    pub ends_line: bool,
}

/// Why a SOPS file cannot be decrypted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Undecrypted {
    /// With the file's recipients.
    NoKey(Vec<String>),
    WrongKey(Vec<String>),
    /// With the reason, such as a key file that cannot be read.
    Unable(String),
    Altered,
    /// It holds bytes that are not text, or an infinite number.
    NotJson,
}
