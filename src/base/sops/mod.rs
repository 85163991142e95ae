//! Reads the YAML and JSON files that SOPS has encrypted for age keys, and always checks their MAC.

mod error;
mod keys;
mod metadata;
#[cfg(test)]
mod tests;
mod tree;
mod value;

use serde_json::Value;
use sha2::{Digest, Sha256, Sha512};

pub use self::error::{DecryptError, Error};
pub use self::keys::Keys;
use self::metadata::{Metadata, Rule};
use self::tree::{Leaf, Tree};
use self::value::Cipher;
use super::yaml::{self, Content, Node};

const BLOCK: &str = "sops";

/// A file in which every value that its rules encrypt is encrypted, so nothing in it is secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Encrypted {
    metadata: Metadata,
    documents: Vec<Tree>,
}

/// The decrypted documents. It cannot be printed or serialized.
pub struct Plain(Vec<Value>);

impl Plain {
    pub fn expose(&self) -> &[Value] {
        &self.0
    }
}

impl Encrypted {
    /// `None` for YAML that SOPS has not written.
    pub fn parse(text: &str) -> Result<Option<Self>, Error> {
        let text = yaml::decode(text.as_bytes())?;
        let nodes = yaml::parse_documents_unmerged(&text)?;
        let Some(block) = nodes.iter().find_map(|node| node.entry(BLOCK)) else {
            let message = "this is encrypted by SOPS, but the file has no `sops` block, so it may be cut short";
            let line = nodes.iter().find_map(first_encrypted_line).or_else(|| encrypted_last_line(&text));
            return line.map_or(Ok(None), |line| Err(Error::damaged(line, message)));
        };
        let (metadata, rule) = (Metadata::read(block)?, Rule::read(block)?);
        let mut documents = Vec::new();
        for node in &nodes {
            let (Content::Map(entries), Some(own)) = (&node.content, node.entry(BLOCK)) else {
                let message = "this document has no `sops` block, so it was added by hand or is cut short";
                return Err(Error::damaged(node.at.line, message));
            };
            if Metadata::read(own)? != metadata {
                let message = "this `sops` block differs from the first, as when two encrypted files are joined";
                return Err(Error::at(own.key_at.line, message, "keep them as separate files"));
            }
            // sops gives an empty document a block too.
            if entries.len() > 1 {
                documents.push(Tree::read(entries.iter().filter(|entry| &*entry.key != BLOCK), &rule)?);
            }
        }
        Ok(Some(Self { metadata, documents }))
    }

    /// The public keys that the file says it is encrypted for.
    pub fn recipients(&self) -> &[String] {
        &self.metadata.recipients
    }

    pub fn decrypt(&self, keys: &Keys) -> Result<Plain, DecryptError> {
        let Metadata { data_keys, mac, mac_only_encrypted, .. } = &self.metadata;
        let cipher = Cipher::new(&keys.data_key(data_keys)?)?;
        let mut hash = Sha512::new();
        if *mac_only_encrypted {
            hash.update(Sha256::digest("sops"));
        }
        let mut plain_value = |leaf: &Leaf| match leaf {
            Leaf::Clear { value, canonical } => {
                if !mac_only_encrypted {
                    hash.update(canonical);
                }
                Ok(value.clone())
            }
            Leaf::Encrypted(value) => {
                let plain = value.decrypt(&cipher)?;
                hash.update(&plain);
                value.to_json(&plain)
            }
        };
        let documents = self.documents.iter().map(|tree| tree.to_json(&mut plain_value)).collect::<Result<_, _>>()?;
        let is_intact = mac.decrypt(&cipher)? == hex::encode_upper(hash.finalize()).as_bytes();
        if is_intact { Ok(Plain(documents)) } else { Err(DecryptError::Altered) }
    }
}

fn first_encrypted_line(node: &Node) -> Option<usize> {
    match &node.content {
        Content::Null => None,
        Content::Scalar { text, .. } => value::looks_encrypted(text).then_some(node.at.line),
        Content::List(items) => items.iter().find_map(first_encrypted_line),
        Content::Map(entries) => entries.iter().find_map(|entry| first_encrypted_line(&entry.value)),
    }
}

/// A file may be cut at an encrypted comment, before its first encrypted value.
fn encrypted_last_line(text: &str) -> Option<usize> {
    let (number, line) = (1..).zip(text.trim_end().lines()).last()?;
    value::looks_encrypted(line.trim_start().strip_prefix('#')?).then_some(number)
}
