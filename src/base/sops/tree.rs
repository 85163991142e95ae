//! A document's values in the file's order, which the MAC depends on.

use serde_json::{Map, Value};

use super::error::Error;
use super::metadata::Rule;
use super::value::{self, EncryptedValue, Type};
use crate::base::yaml::{Content, Entry, Node};

/// Each value is authenticated together with its keys, so their length multiplies the work.
const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub enum Tree {
    Leaf(Leaf),
    List(Vec<Tree>),
    Map(Vec<(String, Tree)>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Leaf {
    /// `canonical` is what the MAC takes of it.
    Clear {
        value: Value,
        canonical: String,
    },
    Encrypted(EncryptedValue),
}

/// Where a value stands.
#[derive(Clone, Copy)]
struct Place<'a> {
    rule: &'a Rule,
    /// Each key above it, followed by a colon.
    path: &'a str,
    is_under_match: bool,
}

impl Tree {
    pub fn read<'a>(entries: impl Iterator<Item = &'a Entry>, rule: &Rule) -> Result<Self, Error> {
        Place { rule, path: "", is_under_match: false }.map(entries)
    }

    /// Calls `convert` on each leaf in order, and resolves merge keys, which sops treats as any other key.
    pub fn to_json<E>(&self, convert: &mut impl FnMut(&Leaf) -> Result<Value, E>) -> Result<Value, E> {
        match self {
            Self::Leaf(leaf) => convert(leaf),
            Self::List(items) => items.iter().map(|item| item.to_json(convert)).collect(),
            Self::Map(entries) => {
                let mut map = Map::new();
                for (key, tree) in entries {
                    map.insert(key.clone(), tree.to_json(convert)?);
                }
                if let Some(source) = map.remove("<<") {
                    merge(source, &mut map);
                }
                Ok(map.into())
            }
        }
    }

    fn is_comment(&self) -> bool {
        matches!(self, Self::Leaf(Leaf::Encrypted(value)) if value.kind == Type::Comment)
    }
}

fn merge(source: Value, into: &mut Map<String, Value>) {
    match source {
        Value::Object(entries) => entries.into_iter().for_each(|(key, value)| _ = into.entry(key).or_insert(value)),
        Value::Array(sources) => sources.into_iter().for_each(|source| merge(source, into)),
        scalar => _ = into.insert("<<".to_owned(), scalar),
    }
}

impl Place<'_> {
    fn map<'a>(self, entries: impl Iterator<Item = &'a Entry>) -> Result<Tree, Error> {
        let read = |entry: &Entry| {
            let path = format!("{}{}:", self.path, entry.key);
            if path.len() > MAX_PATH_BYTES {
                let message = format!("the keys down to here are longer than the limit of {MAX_PATH_BYTES} bytes");
                return Err(Error::at(entry.key_at.line, message, "shorten them"));
            }
            let is_under_match = self.is_under_match || self.rule.matches(&entry.key);
            let tree = Place { path: &path, is_under_match, ..self }.value(&entry.value)?;
            if tree.is_comment() {
                return Err(Error::damaged(entry.value.at.line, "an encrypted comment stands in place of a value"));
            }
            Ok((entry.key.to_string(), tree))
        };
        entries.map(read).collect::<Result<_, _>>().map(Tree::Map)
    }

    fn value(self, node: &Node) -> Result<Tree, Error> {
        let is_encrypted = self.is_under_match == self.rule.encrypts_matches;
        match &node.content {
            Content::Map(entries) => self.map(entries.iter()),
            Content::List(items) => {
                let items = items.iter().map(|item| self.value(item));
                // sops turns a comment in a list into an item, and leaves it out of the MAC.
                items
                    .filter(|item| !item.as_ref().is_ok_and(Tree::is_comment))
                    .collect::<Result<_, _>>()
                    .map(Tree::List)
            }
            Content::Scalar { text, .. } if is_encrypted && !text.is_empty() => {
                let value = EncryptedValue::parse(text, self.path).ok_or_else(|| not_encrypted(text, node.at.line))?;
                Ok(Tree::Leaf(Leaf::Encrypted(value)))
            }
            Content::Scalar { .. } | Content::Null => Ok(Tree::Leaf(clear(node))),
        }
    }
}

fn not_encrypted(text: &str, line: usize) -> Error {
    if value::looks_encrypted(text) {
        return Error { is_edit: true, ..Error::damaged(line, "this encrypted value is cut short or has been edited") };
    }
    let fix = "take it out and add it with `sops edit`; if it is a secret and was pushed, replace that secret";
    let message = "this value is in the clear, and the file's own rules say that it is encrypted";
    Error { is_edit: true, ..Error::at(line, message, fix) }
}

/// sops hashes a value as Go prints it, which differs from its YAML for booleans and for exponents.
fn clear(node: &Node) -> Leaf {
    let (value, text) = (node.to_json(), node.text().unwrap_or_default());
    let canonical = match (&value, text.parse::<f64>()) {
        (Value::Bool(true), _) => "True".to_owned(),
        (Value::Bool(false), _) => "False".to_owned(),
        (Value::Number(number), Ok(float)) if number.is_f64() => float.to_string(),
        _ => text.to_owned(),
    };
    Leaf::Clear { value, canonical }
}
