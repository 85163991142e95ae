//! Optional values, lists, maps of names, and values that are passed on as written.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Deref;

use serde_json::{Value, json};

use super::{Definitions, Input, Reader, Rule};
use crate::base::diagnostic::Diagnostic;
use crate::base::footprint;
use crate::base::path::Path;
use crate::base::text::clipped;
use crate::base::yaml::{Content, Node};

/// Lists inside a `Raw` count towards `MAX_RAW_BYTES` instead.
const MAX_LIST_ITEMS: usize = 10_000;
/// The footprint of all `values`, `patches` and `tolerations` together.
const MAX_RAW_BYTES: usize = 64 << 20;
/// Longer than any valid name. A longer key is clipped in paths, since each path below it holds a copy.
pub const LONGEST_NAME: usize = 320;

/// A key with nothing after it is not the same as no key: `max:` is more likely unfinished than meant.
impl<T: Input> Input for Option<T> {
    fn read(node: &Node, path: &Path, reader: &mut Reader) -> Option<Self> {
        T::read(node, path, reader).map(Some)
    }

    fn schema(definitions: &mut Definitions) -> Value {
        T::schema(definitions)
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

/// One value stands for a list of one.
impl<T: Input> Input for Vec<T> {
    fn read(node: &Node, path: &Path, reader: &mut Reader) -> Option<Self> {
        match &node.content {
            Content::Null => Some(Vec::new()),
            Content::List(items) if items.len() > MAX_LIST_ITEMS => {
                let message = format!("`{path}` has more than the limit of {MAX_LIST_ITEMS} items");
                reader.report(Diagnostic::error("limit", path, message).with_fix("shorten the list"), None);
                None
            }
            Content::List(items) => {
                let read: Vec<_> =
                    items.iter().enumerate().map(|(i, item)| T::read(item, &path.join(i), reader)).collect();
                read.into_iter().collect()
            }
            _ => T::read(node, path, reader).map(|item| vec![item]),
        }
    }

    fn schema(definitions: &mut Definitions) -> Value {
        let item = T::schema(definitions);
        json!({"anyOf": [{"type": ["array", "null"], "items": item}, item]})
    }

    fn absent() -> Option<Self> {
        Some(Vec::new())
    }
}

/// A list for which `[]` means something, so that a key with nothing after it must not pass for one.
#[derive(Clone, Debug)]
pub struct Stated<T>(pub T);

impl<T: Input> Input for Stated<T> {
    fn read(node: &Node, path: &Path, reader: &mut Reader) -> Option<Self> {
        if matches!(node.content, Content::Null) {
            return reader.mismatch(node, path, "a list", "write `[]` for none, or remove the key".into());
        }
        T::read(node, path, reader).map(Self)
    }

    fn schema(definitions: &mut Definitions) -> Value {
        json!({"allOf": [T::schema(definitions), {"not": {"type": "null"}}]})
    }
}

/// A map whose keys the user chooses. It is sorted, so the order in the file never matters.
#[derive(Clone, Debug)]
pub struct Named<K, V>(BTreeMap<String, V>, PhantomData<K>);

impl<K: Rule, V: Input> Named<K, V> {
    /// The entries that could be read, and whether that is all of them.
    fn read_some(node: &Node, path: &Path, reader: &mut Reader) -> Option<(Self, bool)> {
        let entries = match &node.content {
            Content::Map(entries) => &entries[..],
            Content::Null => &[],
            _ => return reader.mismatch(node, path, "a map", "write one `name: value` per line, with no `-`".into()),
        };
        let mut map = BTreeMap::new();
        for entry in entries {
            if reader.is_full() {
                return None;
            }
            let path = path.join(clipped(&*entry.key, LONGEST_NAME));
            if !K::accepts(&entry.key) {
                let invalid = Diagnostic::error("invalid-name", &path, format!("`{}` is not {}", entry.key, K::NOUN));
                reader.report(invalid.with_fix(format!("write {}", K::EXPECTED)), entry.key_at);
                if entry.key.len() > LONGEST_NAME {
                    continue;
                }
            }
            map.extend(V::read(&entry.value, &path, reader).map(|value| (entry.key.to_string(), value)));
        }
        let is_whole = map.len() == entries.len();
        Some((Self(map, PhantomData), is_whole))
    }
}

impl<K: Rule, V: Input> Input for Named<K, V> {
    fn read(node: &Node, path: &Path, reader: &mut Reader) -> Option<Self> {
        Self::read_some(node, path, reader).and_then(|(map, is_whole)| is_whole.then_some(map))
    }

    fn schema(definitions: &mut Definitions) -> Value {
        json!({"type": ["object", "null"], "additionalProperties": V::schema(definitions)})
    }

    fn absent() -> Option<Self> {
        Some(Self(BTreeMap::new(), PhantomData))
    }
}

impl<K, V> Deref for Named<K, V> {
    type Target = BTreeMap<String, V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Like `Named`, but an entry with an error is left out, so that the others still get their checks.
#[derive(Clone, Debug)]
pub struct Partial<K, V>(Named<K, V>);

impl<K: Rule, V: Input> Input for Partial<K, V> {
    fn read(node: &Node, path: &Path, reader: &mut Reader) -> Option<Self> {
        Named::read_some(node, path, reader).map(|(map, _)| Self(map))
    }

    fn schema(definitions: &mut Definitions) -> Value {
        Named::<K, V>::schema(definitions)
    }

    fn absent() -> Option<Self> {
        Named::absent().map(Self)
    }
}

impl<K, V> Deref for Partial<K, V> {
    type Target = BTreeMap<String, V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Any YAML, with nothing coerced.
#[derive(Clone, Debug)]
pub struct Raw(pub Value);

impl Input for Raw {
    fn read(node: &Node, path: &Path, reader: &mut Reader) -> Option<Self> {
        // The value that passed the limit has reported it.
        if reader.raw_bytes > MAX_RAW_BYTES {
            return None;
        }
        let value = node.to_json();
        reader.raw_bytes = reader.raw_bytes.saturating_add(footprint::of(&value).bytes);
        if reader.raw_bytes > MAX_RAW_BYTES {
            let message = format!(
                "the lab's values, patches and tolerations pass the limit of {} MiB in memory",
                MAX_RAW_BYTES >> 20
            );
            reader.report(Diagnostic::error("limit", path, message).with_fix("shorten them, or split the lab"), None);
            return None;
        }
        Some(Self(value))
    }

    fn schema(_: &mut Definitions) -> Value {
        json!({})
    }
}
