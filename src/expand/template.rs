//! Fills the holes in `templates/` with data. No text is ever pasted into YAML, so no value can change its structure.
//!
//! - A value `${name}` is a hole. Filled with null or an empty collection, its key is left out, and so is a
//!   collection that this leaves empty.
//! - `...: ${name}` merges a map into the map around it. As a list item, it splices a list into the list around it.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use serde_json::{Map, Value};

use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::yaml;

const SPREAD: &str = "...";

/// Declares a static that embeds a file of `templates/`.
macro_rules! template {
    ($($name:ident = $file:literal;)+) => {$(
        pub(super) static $name: $crate::expand::template::Template =
            $crate::expand::template::Template::new($file, include_str!(concat!("../../templates/", $file)));
    )+};
}
pub(super) use template;

pub struct Template {
    pub file: &'static str,
    text: &'static str,
    parsed: OnceLock<Result<Value, String>>,
}

impl Template {
    pub const fn new(file: &'static str, text: &'static str) -> Self {
        Self { file, text, parsed: OnceLock::new() }
    }

    /// `fills` is a map from hole to value. A hole without a value is an error, and so is a value without a hole.
    pub fn fill(&self, fills: &Value) -> Result<Value, Diagnostic> {
        let filled =
            self.parsed.get_or_init(|| yaml::read(self.text)).as_ref().map_err(String::clone).and_then(|tree| {
                let mut filler = Filler { fills, used: BTreeSet::new() };
                let filled = filler.fill(tree)?;
                match fills
                    .as_object()
                    .into_iter()
                    .flat_map(Map::keys)
                    .find(|name| !filler.used.contains(name.as_str()))
                {
                    Some(unused) => Err(format!("it has no hole `{unused}`")),
                    None => Ok(filled.unwrap_or_default()),
                }
            });
        filled.map_err(|reason| {
            Diagnostic::error(
                "internal",
                &Path::root(),
                format!("the built-in template {} is broken: {reason}", self.file),
            )
            .with_fix("this is a bug in labform: please report it")
        })
    }
}

/// For a map that is built in Rust, and whose absent keys must be left out.
pub fn without_nulls(mut map: Value) -> Value {
    if let Some(entries) = map.as_object_mut() {
        entries.retain(|_, value| !value.is_null());
    }
    map
}

struct Filler<'a> {
    fills: &'a Value,
    used: BTreeSet<&'a str>,
}

impl<'a> Filler<'a> {
    /// `None` leaves the value out.
    fn fill(&mut self, tree: &'a Value) -> Result<Option<Value>, String> {
        let filled = match tree {
            Value::String(text) => match text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
                Some(hole) => {
                    self.used.insert(hole);
                    self.fills.get(hole).ok_or_else(|| format!("the hole `{hole}` is not filled"))?.clone()
                }
                None => tree.clone(),
            },
            Value::Array(items) => self.fill_list(items)?.into(),
            Value::Object(entries) => self.fill_map(entries)?.into(),
            _ => tree.clone(),
        };
        let is_empty = filled.as_array().is_some_and(Vec::is_empty) || filled.as_object().is_some_and(Map::is_empty);
        Ok((!is_empty && !filled.is_null()).then_some(filled))
    }

    fn fill_list(&mut self, items: &'a [Value]) -> Result<Vec<Value>, String> {
        let mut list = Vec::with_capacity(items.len());
        for item in items {
            match item.get(SPREAD).map(|hole| self.fill(hole)).transpose()? {
                None => list.extend(self.fill(item)?),
                Some(None) => {}
                Some(Some(Value::Array(more))) => list.extend(more),
                Some(Some(_)) => return Err("only a list can be spliced into a list".into()),
            }
        }
        Ok(list)
    }

    fn fill_map(&mut self, entries: &'a Map<String, Value>) -> Result<Map<String, Value>, String> {
        let mut map = Map::new();
        for (key, value) in entries {
            match self.fill(value)? {
                None => {}
                Some(Value::Object(more)) if key == SPREAD => map.extend(more),
                Some(_) if key == SPREAD => return Err("only a map can be merged into a map".into()),
                Some(value) => _ = map.insert(key.clone(), value),
            }
        }
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn fill(text: &'static str, fills: Value) -> Result<Value, String> {
        Template::new("test.yaml", text).fill(&fills).map_err(|error| error.message)
    }

    #[test]
    fn values_are_data_and_never_holes_themselves() {
        assert_eq!(fill("a: ${x}", json!({"x": "${y}\nb: 1"})), Ok(json!({"a": "${y}\nb: 1"})));
    }

    #[test]
    fn empty_fills_leave_out_their_key_and_its_emptied_parents() {
        assert_eq!(fill("k: 1\na:\n  b: ${x}\n  c: ${y}", json!({"x": null, "y": []})), Ok(json!({"k": 1})));
    }

    #[test]
    fn spreads_merge_maps_and_splice_lists() {
        let filled = fill("m:\n  a: 1\n  ...: ${x}\nl:\n  - 1\n  - ...: ${y}", json!({"x": {"b": 2}, "y": [2, 3]}));
        assert_eq!(filled, Ok(json!({"m": {"a": 1, "b": 2}, "l": [1, 2, 3]})));
    }

    #[test]
    fn an_unfilled_or_missing_hole_is_an_error() {
        assert!(fill("a: ${x}", json!({})).unwrap_err().contains("`x` is not filled"));
        assert!(fill("a: 1", json!({"x": 1})).unwrap_err().contains("no hole `x`"));
    }
}
