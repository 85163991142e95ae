//! The lists of a kubeadm configuration whose order makes no difference to a machine.

use serde_json::Value;

use crate::base::json::{items, text};

const SETS: [&str; 7] =
    ["certSANs", "extraArgs", "extraVolumes", "files", "kubeletExtraArgs", "sshAuthorizedKeys", "taints"];

/// Flags of one name keep their order, since the last one wins.
fn identity(item: &Value) -> &str {
    text(["path", "name", "key"].into_iter().find_map(|key| item.get(key)).unwrap_or(item))
}

/// Calls `visit` with each set in `config`, and with what `other` has in the same place.
fn each_set(config: &mut Value, other: &Value, visit: &mut impl FnMut(&mut Vec<Value>, &[Value])) {
    match config {
        Value::Object(entries) => entries.iter_mut().for_each(|(key, inner)| match inner {
            Value::Array(set) if SETS.contains(&key.as_str()) => visit(set, items(&other[key])),
            Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) | Value::Array(_) | Value::Object(_) => {
                each_set(inner, &other[key], visit);
            }
        }),
        Value::Array(list) => list.iter_mut().enumerate().for_each(|(i, item)| each_set(item, &other[i], visit)),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
    }
}

pub fn sort(config: &mut Value) {
    each_set(config, &Value::Null, &mut |set, _| set.sort_by(|a, b| identity(a).cmp(identity(b))));
}

/// Puts each set in the order that `model` has. What `model` lacks goes last.
pub fn order_like(config: &mut Value, model: &Value) {
    each_set(config, model, &mut |set, model| {
        set.sort_by_cached_key(|item| {
            model.iter().position(|other| identity(other) == identity(item)).unwrap_or(usize::MAX)
        });
    });
}

/// Gives each set the order of the live one, if they differ in nothing else. Says whether that changed any.
pub fn keep_order(config: &mut Value, live: &Value) -> bool {
    let sorted = |set: &[Value]| {
        let mut set = set.to_vec();
        set.sort_by(|a, b| identity(a).cmp(identity(b)));
        set
    };
    let mut is_changed = false;
    each_set(config, live, &mut |set, live| {
        if set != live && sorted(set) == sorted(live) {
            (*set, is_changed) = (live.to_vec(), true);
        }
    });
    is_changed
}
