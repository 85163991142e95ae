//! A parsed document that remembers where each value stands and how it was spelled.

use std::sync::Arc;

use serde_json::{Number, Value};

/// A stretch of one line. Lines and columns count from 1, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
    pub width: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1, width: 1 };
}

/// A value. An alias shares its anchor's content, so cloning is cheap.
#[derive(Clone, Debug)]
pub struct Node {
    pub content: Content,
    pub at: Position,
}

#[derive(Clone, Debug)]
pub enum Content {
    Null,
    /// `plain` is false for text in quotes or a block, which is always a string.
    Scalar {
        text: Arc<str>,
        plain: bool,
    },
    List(Arc<[Node]>),
    /// With merge keys resolved, and no key twice.
    Map(Arc<[Entry]>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Arc<str>,
    pub key_at: Position,
    pub value: Node,
}

impl Node {
    pub fn entry(&self, key: &str) -> Option<&Entry> {
        let Content::Map(entries) = &self.content else { return None };
        entries.iter().find(|entry| &*entry.key == key)
    }

    /// A scalar as it is spelled.
    pub fn text(&self) -> Option<&str> {
        let Content::Scalar { text, .. } = &self.content else { return None };
        Some(text)
    }

    /// The position of the deepest part of `path` that exists: a scalar's value, or a collection's key.
    pub fn locate(&self, path: &[String]) -> Position {
        let (mut node, mut at) = (self, self.at);
        for segment in path {
            let Some((value, key_at)) = node.child(segment) else { break };
            node = value;
            at = if matches!(value.content, Content::Scalar { .. }) { value.at } else { key_at };
        }
        at
    }

    pub fn has(&self, path: &[String]) -> bool {
        path.iter().try_fold(self, |node, segment| Some(node.child(segment)?.0)).is_some()
    }

    /// With the position of its key.
    fn child(&self, segment: &str) -> Option<(&Node, Position)> {
        match &self.content {
            Content::Map(entries) => {
                entries.iter().find(|entry| *entry.key == *segment).map(|entry| (&entry.value, entry.key_at))
            }
            Content::List(items) => segment.parse().ok().and_then(|i: usize| items.get(i)).map(|item| (item, item.at)),
            _ => None,
        }
    }

    /// The value as YAML 1.2 types it, with nothing coerced: `yes` and `0700` stay text.
    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Scalar { text, plain: true } => typed(text).unwrap_or_else(|| Value::from(&**text)),
            Content::Scalar { text, plain: false } => Value::from(&**text),
            Content::List(items) => items.iter().map(Node::to_json).collect(),
            Content::Map(entries) => entries.iter().map(|entry| (&*entry.key, entry.value.to_json())).collect(),
        }
    }
}

fn typed(plain: &str) -> Option<Value> {
    match plain {
        "true" | "True" | "TRUE" => Some(true.into()),
        "false" | "False" | "FALSE" => Some(false.into()),
        // JSON's grammar has no leading zeros. Digits beyond 64 bits stay text rather than be rounded.
        _ => plain.parse::<Number>().ok().filter(|n| !n.is_f64() || plain.contains(['.', 'e', 'E'])).map(Value::Number),
    }
}
