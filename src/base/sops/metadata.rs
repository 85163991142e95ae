//! The `sops` block that ends each document.

use regex::Regex;

use super::error::Error;
use super::value::EncryptedValue;
use crate::base::yaml::{Content, Entry, Node};

const ARMOR_END: &str = "-----END AGE ENCRYPTED FILE-----";
const ENCRYPT_AGAIN: &str =
    "decrypt the file, and encrypt it with `sops encrypt --age KEY --encrypted-regex '^(data|stringData)$'`";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub recipients: Vec<String>,
    /// The data key, encrypted for each recipient.
    pub data_keys: Vec<String>,
    pub mac: EncryptedValue,
    pub mac_only_encrypted: bool,
}

/// Which values are encrypted: those under a key that matches, or all but those.
pub struct Rule {
    pattern: Regex,
    pub encrypts_matches: bool,
}

impl Rule {
    pub fn matches(&self, key: &str) -> bool {
        self.pattern.is_match(key)
    }

    pub fn read(block: &Entry) -> Result<Self, Error> {
        const SETTINGS: [&str; 4] = ["encrypted_regex", "encrypted_suffix", "unencrypted_regex", "unencrypted_suffix"];
        let set: Vec<_> = SETTINGS.iter().filter_map(|name| setting(&block.value, name)).collect();
        let (name, value, line) = match set[..] {
            [] => ("unencrypted_suffix", "_unencrypted", block.key_at.line),
            [one] => (&*one.key, one.value.text().unwrap_or_default(), one.key_at.line),
            [one, other, ..] => {
                let message = format!("the `sops` block has both `{}` and `{}`", one.key, other.key);
                return Err(Error::damaged(other.key_at.line, message));
            }
        };
        let pattern = if name.ends_with("suffix") { format!("{}$", regex::escape(value)) } else { value.to_owned() };
        let pattern = Regex::new(&pattern).map_err(|_| {
            Error::at(line, format!("`{name}` is not a regular expression that labform can read"), ENCRYPT_AGAIN)
        })?;
        Ok(Self { pattern, encrypts_matches: name.starts_with("encrypted") })
    }
}

impl Metadata {
    pub fn read(block: &Entry) -> Result<Self, Error> {
        let (sops, line) = (&block.value, block.key_at.line);
        for name in ["key_groups", "encrypted_comment_regex", "unencrypted_comment_regex"] {
            if let Some(entry) = setting(sops, name) {
                let message = format!("labform cannot read a SOPS file that has `{name}`");
                return Err(Error::at(entry.key_at.line, message, ENCRYPT_AGAIN));
            }
        }
        let (modified, _) = required(sops, "lastmodified", line)?;
        let (mac, mac_line) = required(sops, "mac", line)?;
        let mac = EncryptedValue::parse(mac, modified)
            .ok_or_else(|| Error::damaged(mac_line, "`mac` is cut short or has been edited"))?;
        // sops writes this last, so the settings before it are all there.
        required(sops, "version", line)?;
        let (recipients, data_keys): (Vec<_>, _) = age_entries(sops)?.into_iter().unzip();
        if recipients.is_empty() {
            let message = "this SOPS file has no age recipient, and labform reads no PGP, SSH, Vault or cloud keys";
            return Err(Error::at(line, message, "add one with `sops rotate --in-place --add-age age1… FILE`"));
        }
        let mac_only_encrypted = sops.entry("mac_only_encrypted").is_some_and(|entry| entry.value.to_json() == true);
        Ok(Self { recipients, data_keys, mac, mac_only_encrypted })
    }
}

/// Recipients are shown in messages, so only what looks like age's own public key is kept.
fn age_entries(sops: &Node) -> Result<Vec<(String, String)>, Error> {
    let Some(Content::List(entries)) = sops.entry("age").map(|age| &age.value.content) else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for entry in entries.iter() {
        let (recipient, _) = required(entry, "recipient", entry.at.line)?;
        let (data_key, line) = required(entry, "enc", entry.at.line)?;
        if !data_key.trim_end().ends_with(ARMOR_END) {
            return Err(Error::damaged(line, "`enc` is cut short or has been edited"));
        }
        if recipient.starts_with("age1") && recipient.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            found.push((recipient.to_owned(), data_key.lines().map(|line| format!("{}\n", line.trim())).collect()));
        }
    }
    Ok(found)
}

/// Older releases of sops write the settings that they do not use as empty.
fn setting<'a>(sops: &'a Node, name: &str) -> Option<&'a Entry> {
    sops.entry(name).filter(|entry| match &entry.value.content {
        Content::Null => false,
        Content::Scalar { text, .. } => !text.is_empty(),
        Content::List(items) => !items.is_empty(),
        Content::Map(_) => true,
    })
}

/// Its text and its line.
fn required<'a>(map: &'a Node, name: &str, line: usize) -> Result<(&'a str, usize), Error> {
    let found = map.entry(name).and_then(|entry| Some((entry.value.text()?, entry.key_at.line)));
    found.ok_or_else(|| Error::damaged(line, format!("the `sops` block lacks `{name}`, so the file may be cut short")))
}
