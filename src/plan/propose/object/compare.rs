//! Comparing objects as server-side apply treats them: fields that we do not state are not ours to judge.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::base::json::escaped;
use crate::model::marks;

/// Whether every value that `wanted` states stands in `live`.
pub fn contains(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(live), Value::Object(wanted)) => {
            // Both are sorted by key, so one walk finds them all.
            let mut live = live.iter();
            wanted.iter().all(|(key, wanted)| live.any(|(other, live)| other == key && contains(live, wanted)))
        }
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| contains(live, wanted))
        }
        _ => live == wanted,
    }
}

/// What an apply would leave, where the API server cannot be asked.
pub fn predict(live: &Value, wanted: &Value, applied_fields: &[Value]) -> Value {
    let mut outcome = live.clone();
    overlay(&mut outcome, wanted);
    applied_fields.iter().for_each(|fields| drop_unwanted(&mut outcome, wanted, fields));
    outcome
}

fn overlay(base: &mut Value, wanted: &Value) {
    match (base, wanted) {
        (Value::Object(base), Value::Object(wanted)) => {
            wanted.iter().for_each(|(key, wanted)| overlay(base.entry(key).or_insert(Value::Null), wanted));
        }
        (base, wanted) => wanted.clone_into(base),
    }
}

/// Removes the fields that were applied before and are not wanted now. `fields` is a managed-fields set.
pub fn drop_unwanted(value: &mut Value, wanted: &Value, fields: &Value) {
    if let (Value::Array(items), Value::Array(wanted_items)) = (&mut *value, wanted) {
        // The items of a set or a keyed list are owned one by one.
        items.retain(|item| !owns_item(fields, item) || wanted_items.iter().any(|wanted| contains(item, wanted)));
    }
    let Value::Object(entries) = value else { return };
    for (key, inner) in
        fields.as_object().into_iter().flatten().filter_map(|(key, inner)| Some((key.strip_prefix("f:")?, inner)))
    {
        let Some(child) = entries.get_mut(key) else { continue };
        drop_unwanted(child, &wanted[key], inner);
        let keeps_others = inner.as_object().is_some_and(|inner| inner.keys().any(|key| key.starts_with("f:")))
            && child.as_object().is_some_and(|rest| !rest.is_empty());
        if wanted[key].is_null() && !keeps_others && !comes_back(key, child) && !marks::NEVER_TAKEN_OVER.contains(&key)
        {
            entries.remove(key);
        }
    }
}

/// A client-side apply owns the defaults of the schema too, and the API server puts those back.
fn comes_back(key: &str, value: &Value) -> bool {
    match key {
        "metric" => *value == 100,
        "maxHistory" => *value == 10,
        "externalManagedControlPlane" | "enableClientCache" => *value == false,
        _ => false,
    }
}

fn owns_item(fields: &Value, item: &Value) -> bool {
    item_fields(fields).any(|(identity, _)| contains(item, &identity))
}

/// For the field set of a list: what tells each item from the others, and the field set of that item.
pub fn item_fields(fields: &Value) -> impl Iterator<Item = (Value, &Value)> {
    fields.as_object().into_iter().flatten().filter_map(|(key, inner)| {
        Some((serde_json::from_str(key.strip_prefix("k:").or(key.strip_prefix("v:"))?).ok()?, inner))
    })
}

#[derive(Debug)]
pub struct Difference<'a> {
    /// A JSON pointer.
    pub at: String,
    pub from: Option<&'a Value>,
    pub to: Option<&'a Value>,
}

/// The values that differ. A list counts as one value. With `wanted`, a value that it does not state counts only if it
/// disappears: anything else there is a default, or somebody's write between our list and our dry run.
pub fn differences<'a>(before: &'a Value, after: &'a Value, wanted: Option<&Value>) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    collect(Some(before), Some(after), String::new(), &mut found);
    found.retain(|difference| {
        difference.to.is_none() || wanted.is_none_or(|wanted| wanted.pointer(&difference.at).is_some())
    });
    found
}

fn collect<'a>(from: Option<&'a Value>, to: Option<&'a Value>, at: String, found: &mut Vec<Difference<'a>>) {
    if from == to {
        return;
    }
    if ![from, to].into_iter().flatten().all(Value::is_object) {
        return found.push(Difference { at, from, to });
    }
    let keys: BTreeSet<&String> =
        [from, to].into_iter().flatten().filter_map(Value::as_object).flat_map(Map::keys).collect();
    for key in keys {
        let at = format!("{at}/{}", escaped(key));
        collect(from.and_then(|map| map.get(key)), to.and_then(|map| map.get(key)), at, found);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_prediction_drops_what_we_applied_and_keeps_what_others_did() {
        let live = json!({"spec": {"ours": 1, "dropped": [1], "mixed": {"ours": 1, "theirs": 2}, "gone": {"a": 1}, "theirs": 3}});
        let fields =
            json!({"f:spec": {"f:ours": {}, "f:dropped": {}, "f:mixed": {"f:ours": {}}, "f:gone": {"f:a": {}}}});
        assert_eq!(
            predict(&live, &json!({"spec": {"ours": 5}}), &[fields]),
            json!({"spec": {"ours": 5, "mixed": {"theirs": 2}, "theirs": 3}})
        );
    }

    #[test]
    fn a_value_that_we_do_not_state_is_no_difference_unless_it_disappears() {
        let (before, after) = (json!({"a": 1, "count": 3, "old": 1}), json!({"a": 2, "count": 4}));
        let places: Vec<_> = differences(&before, &after, Some(&json!({"a": 2}))).into_iter().map(|d| d.at).collect();
        assert_eq!(places, ["/a", "/old"]);
    }
}
