//! An object before and after a step, as people should see it.

use serde_json::Value;

use super::marks;
use super::packed::Packed;

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison<T = Value> {
    pub before: T,
    /// None if the step deletes it.
    pub after: Option<T>,
}

impl Comparison {
    pub fn pack(&self) -> Comparison<Packed> {
        Comparison { before: Packed::new(&self.before), after: self.after.as_ref().map(Packed::new) }
    }
}

/// Without its status and bookkeeping.
pub fn presentable(body: &Value) -> Value {
    let mut body = body.clone();
    let Some(object) = body.as_object_mut() else { return body };
    object.remove("status");
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
        if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
            annotations.remove(marks::HASH);
            annotations.retain(|key, _| !key.starts_with(marks::ENTRY_RECORD));
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
    }
    body
}
