//! The reply to a list, for a fuzz target.

use serde_json::Value;

use super::{ownership, wire};
use crate::model::conditions::PackedCondition;

/// Setting `managedFields` and `status` aside loses nothing, and the owners can be read and rewritten.
pub fn list(bytes: &[u8]) {
    let (Ok(list), Ok(whole)) =
        (serde_json::from_slice::<wire::List<wire::Object>>(bytes), serde_json::from_slice::<Value>(bytes))
    else {
        return;
    };
    for (object, item) in list.items.iter().zip(whole["items"].as_array().into_iter().flatten()) {
        let mut body = object.body.clone();
        if let Some(raw) = object.managed_fields {
            ownership::applied_fields(raw.get(), true);
            body["metadata"]["managedFields"] = serde_json::from_str(raw.get()).unwrap_or_default();
        }
        if let Some(raw) = object.status {
            wire::split_conditions(raw).and_then(|(_, conditions)| PackedCondition::list(conditions?));
            body["status"] = serde_json::from_str(raw.get()).unwrap_or_default();
        }
        assert_eq!(&body, item);
        ownership::rewrite(item, true);
    }
}
