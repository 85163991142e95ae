//! The smallest edit from one object to another, as a merge patch and as JSON Patch operations.
//!
//! A merge patch replaces a list whole, and would silently undo what a user later adds under `bootstrap`. So lists
//! generated from manifest keys are edited item by item, and a `test` fails the patch if the item has moved.

use serde_json::{Map, Value, json};

use super::{items, pointer};

const GENERATED_LISTS: [&str; 13] = [
    "args",
    "certSANs",
    "containers",
    "extraArgs",
    "extraVolumes",
    "files",
    "kubeletExtraArgs",
    "networkDevices",
    "postKubeadmCommands",
    "preKubeadmCommands",
    "sshAuthorizedKeys",
    "taints",
    "users",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edits {
    pub merge: Map<String, Value>,
    pub operations: Vec<Value>,
}

impl Edits {
    pub fn between(from: &Value, to: &Value) -> Self {
        let mut operations = Vec::new();
        let merge = merge(from, to, "", &mut operations);
        Self { merge, operations }
    }
}

/// The keys of two maps at which they differ. Null counts as absent.
fn differing<'a>(from: &'a Value, to: &'a Value) -> impl Iterator<Item = (&'a String, &'a Value, &'a Value)> {
    let added = super::entries(to).filter(|(key, _)| from.get(key).is_none());
    let all = super::entries(from).chain(added).map(|(key, _)| (key, &from[key], &to[key]));
    all.filter(|(_, from, to)| from != to)
}

fn is_edited_by_item(key: &str, from: &Value, to: &Value) -> bool {
    GENERATED_LISTS.contains(&key) && from.is_array() && (to.is_array() || to.is_null())
}

fn merge(from: &Value, to: &Value, at: &str, operations: &mut Vec<Value>) -> Map<String, Value> {
    let mut patch = Map::new();
    for (key, from, to) in differing(from, to) {
        let at = format!("{at}{}", pointer([key]));
        if from.is_object() && to.is_object() {
            let inner = merge(from, to, &at, operations);
            patch.extend((!inner.is_empty()).then(|| (key.clone(), inner.into())));
        } else if is_edited_by_item(key, from, to) {
            edit_list(items(from), to, &at, operations);
        } else {
            patch.insert(key.clone(), to.clone());
        }
    }
    patch
}

/// What tells an item from the others of its list, and where in the item that is.
fn identity(item: &Value) -> (&'static str, &Value) {
    ["/path", "/name"].into_iter().find_map(|at| Some((at, item.pointer(at)?))).unwrap_or(("", item))
}

/// A flag's value is tested too, because manifest keys such as `labels` can change it.
fn test(item: &Value, at: &str) -> Value {
    let (inside, value) = if item["value"].is_string() { ("", item) } else { identity(item) };
    json!({"op": "test", "path": format!("{at}{inside}"), "value": value})
}

fn edit_list(from: &[Value], to: &Value, at: &str, operations: &mut Vec<Value>) {
    let mut list: Vec<&Value> = from.iter().collect();
    for index in (0..list.len()).rev() {
        let is_same = |other: &Value| identity(other) == identity(list[index]);
        if list.iter().filter(|other| is_same(other)).count() > items(to).iter().filter(|other| is_same(other)).count()
        {
            let at = format!("{at}/{index}");
            operations.extend([test(list.remove(index), &at), json!({"op": "remove", "path": at})]);
        }
    }
    if to.is_null() {
        operations.extend([json!({"op": "test", "path": at, "value": []}), json!({"op": "remove", "path": at})]);
    }
    for (index, wanted) in items(to).iter().enumerate() {
        let place = format!("{at}/{index}");
        let Some(found) = (index..list.len()).find(|other| identity(list[*other]) == identity(wanted)) else {
            operations.push(json!({"op": "add", "path": place, "value": wanted}));
            list.insert(index, wanted);
            continue;
        };
        if found != index {
            operations.push(json!({"op": "move", "from": format!("{at}/{found}"), "path": place}));
            list[index..=found].rotate_right(1);
        }
        if list[index] != wanted {
            operations.push(test(list[index], &place));
            edit_item(list[index], wanted, &place, operations);
        }
    }
}

fn edit_item(from: &Value, to: &Value, at: &str, operations: &mut Vec<Value>) {
    for (key, from, to) in differing(from, to) {
        let at = format!("{at}{}", pointer([key]));
        if from.is_object() && to.is_object() {
            edit_item(from, to, &at, operations);
        } else if is_edited_by_item(key, from, to) {
            edit_list(items(from), to, &at, operations);
        } else if to.is_null() {
            operations.push(json!({"op": "remove", "path": at}));
        } else {
            operations.push(json!({"op": "add", "path": at, "value": to}));
        }
    }
}
