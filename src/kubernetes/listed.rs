//! An item of a list, as labform keeps it.

use serde_json::Value;
use serde_json::value::RawValue;

use super::query::Query;
use super::{ownership, wire};
use crate::model::conditions::PackedCondition;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;

/// None if it has no name, or its status cannot be read.
pub fn listed_object(query: &Query, lab: &str, item: wire::Object) -> Option<LiveObject> {
    let wire::Object { mut body, managed_fields, status } = item;
    let (kind, metadata) = (query.kind, &body["metadata"]);
    let key = ObjectKey::new(kind, metadata["namespace"].as_str().unwrap_or_default(), metadata["name"].as_str()?);
    // The items of a built-in kind's list come without these two.
    if body["kind"].is_null() {
        (body["apiVersion"], body["kind"]) = (query.api_version.as_str().into(), kind.name().into());
    }
    let managed_fields = managed_fields.map_or("null", RawValue::get);
    if query.is_whole {
        body["metadata"]["managedFields"] = serde_json::from_str(managed_fields).unwrap_or_default();
    }
    let mut object = LiveObject::new(key, body);
    if let Some(status) = status {
        let packed = (is_numerous(kind) && !query.is_whole).then(|| packed_status(status)).flatten();
        (object.body["status"], object.packed_conditions) =
            packed.or_else(|| Some((serde_json::from_str(status.get()).ok()?, Vec::new())))?;
    }
    if !query.is_whole {
        for (parent, member) in unread_members(&object) {
            object.body.pointer_mut(parent).and_then(Value::as_object_mut).map(|map| map.remove(*member));
        }
    }
    if Kind::owned().any(|owned| owned == kind) {
        object.applied_fields = ownership::applied_fields(managed_fields, !object.belongs_to(lab));
    }
    Some(object)
}

/// The members that no plan or status reads, each after its parent's pointer. They are dropped to save memory.
fn unread_members(object: &LiveObject) -> &'static [(&'static str, &'static str)] {
    const OWNERS: (&str, &str) = ("/metadata", "ownerReferences");
    const FINALIZERS: (&str, &str) = ("/metadata", "finalizers");
    const ADDRESSES: (&str, &str) = ("/status", "addresses");
    match object.key.kind {
        Kind::Node => &[ADDRESSES, ("/status", "images")],
        Kind::Machine => &[OWNERS, FINALIZERS, ADDRESSES, ("/status", "initialization")],
        Kind::ProxmoxMachine => &[OWNERS, FINALIZERS, ADDRESSES, ("/spec", "disks"), ("/spec", "network")],
        Kind::IpAddress => &[OWNERS, FINALIZERS],
        // Until a claim records an abandoned VM, only its owner matters.
        Kind::IpAddressClaim if object.annotation(marks::ABANDONED).is_none() => {
            &[FINALIZERS, ("", "spec"), ("", "status")]
        }
        _ => &[],
    }
}

/// Whether a lab has one for each group or machine.
fn is_numerous(kind: Kind) -> bool {
    Kind::DERIVED.contains(&kind)
        || matches!(kind, Kind::IpAddressClaim | Kind::MachineDeployment | Kind::MachineHealthCheck | Kind::Node)
}

fn packed_status(status: &RawValue) -> Option<(Value, Vec<PackedCondition>)> {
    let (rest, conditions) = wire::split_conditions(status)?;
    Some((rest.into(), conditions.map_or(Some(Vec::new()), PackedCondition::list)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn machine(status: &Value, is_whole: bool) -> LiveObject {
        let text = json!({"metadata": {"name": "a"}, "status": status}).to_string();
        let query = Query { is_whole, ..Query::new(Kind::Machine, "") };
        listed_object(&query, "lab", serde_json::from_str(&text).unwrap()).unwrap()
    }

    #[test]
    fn conditions_read_the_same_whether_or_not_they_could_be_packed() {
        let (ready, paused) =
            (json!({"type": "Ready", "status": "True"}), json!({"type": "Paused", "status": "False", "reason": "R"}));
        for (conditions, packed) in [(json!([ready, paused]), 2), (json!([ready, 7, paused]), 0)] {
            let object = machine(&json!({"conditions": conditions, "phase": "Running"}), false);
            assert_eq!(object.packed_conditions.len(), packed);
            assert_eq!(["Ready", "Paused", "Other"].map(|name| object.is(name)), [true, false, false]);
            assert_eq!(["Paused", "Other"].map(|name| object.condition(name)), [Some(&paused), None]);
            assert_eq!(object.text("/status/phase"), Some("Running"));
        }
    }

    #[test]
    fn a_backup_gets_the_whole_status() {
        let status = json!({"addresses": [{"address": "192.0.2.31"}], "conditions": [{"type": "A", "status": "True"}]});
        assert_eq!(machine(&status, true).body["status"], status);
        assert_eq!(machine(&status, false).body["status"], json!({}));
    }

    #[test]
    fn a_claim_keeps_its_address_for_a_backup_and_for_an_abandoned_vm() {
        for (annotation, is_whole, is_kept) in [("a", false, false), ("a", true, true), (marks::ABANDONED, false, true)]
        {
            let metadata = json!({"name": "a", "annotations": {annotation: "{}"}, "ownerReferences": [{"name": "b"}]});
            let text = json!({"metadata": metadata, "status": {"addressRef": {"name": "c"}}}).to_string();
            let query = Query { is_whole, ..Query::new(Kind::IpAddressClaim, "") };
            let claim = listed_object(&query, "lab", serde_json::from_str(&text).unwrap()).unwrap();
            assert_eq!(claim.text("/status/addressRef/name"), is_kept.then_some("c"));
            assert_eq!(claim.text("/metadata/ownerReferences/0/name"), Some("b"));
        }
    }
}
