//! Who owns which field of an object, and the two cases in which we rewrite that.
//!
//! An apply removes the fields that its manager owned and now leaves out. So to adopt an object we take its former
//! applier's fields, and to stop stating `replicas` without resetting it we give that field up first.

use serde_json::{Value, json};

use crate::model::marks;

/// The beginnings of the manager names of tools that apply whole objects.
const APPLIERS: [&str; 9] =
    ["kubectl", "before-first-apply", "clusterctl", "helm", "kustomize", "argocd", "flux", "terraform", "pulumi"];

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == marks::FIELD_MANAGER && entry["operation"] == "Apply"
}

fn is_former_applier(entry: &Value) -> bool {
    let manager = entry["manager"].as_str().unwrap_or_default().to_lowercase();
    let is_controller =
        manager == "manager" || manager.starts_with("capi") || manager.starts_with(marks::FIELD_MANAGER);
    let applies =
        APPLIERS.iter().any(|name| manager.starts_with(name)) || (entry["operation"] == "Apply" && !is_controller);
    applies && entry["subresource"].is_null()
}

fn entries(managed_fields: &Value) -> &[Value] {
    managed_fields.as_array().map_or(&[], Vec::as_slice)
}

/// The field sets that our next apply will speak for.
pub fn applied_fields(managed_fields: &Value, would_adopt: bool) -> Vec<String> {
    let speaks = |entry: &&Value| is_ours(entry) || (would_adopt && is_former_applier(entry));
    entries(managed_fields).iter().filter(speaks).map(|entry| entry["fieldsV1"].to_string()).collect()
}

/// The managed fields of `object` with ours rewritten.
pub fn rewrite(object: &Value, adopt: bool) -> Value {
    let (taken, mut kept): (Vec<Value>, Vec<Value>) = entries(&object["metadata"]["managedFields"])
        .iter()
        .cloned()
        .partition(|entry| is_ours(entry) || (adopt && is_former_applier(entry)));
    let mut fields = json!({});
    taken.iter().for_each(|entry| json_patch::merge(&mut fields, &entry["fieldsV1"]));
    disown(&mut fields);
    kept.push(json!({
        "manager": marks::FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": object["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    }));
    kept.into()
}

fn disown(fields: &mut Value) {
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|key, _| !key.strip_prefix("f:").is_some_and(|name| marks::NEVER_TAKEN_OVER.contains(&name)));
        fields.values_mut().for_each(disown);
    }
}
