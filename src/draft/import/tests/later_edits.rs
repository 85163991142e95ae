//! After an import, an edit to any key either reaches the objects or gets a finding that names the patch in its way.

use std::collections::BTreeSet;

use super::*;
use crate::manifest::schema;
use crate::model::capi::template_references;
use crate::model::desired::Object;
use crate::model::marks;

/// Every place for a key in the lab's cluster and Proxmox settings, each with other values for it: the schema's
/// example, and the present value with one scalar changed.
fn edits_of(document: &Value) -> Vec<(String, Value)> {
    fn collect(root: &Value, schema: &Value, value: &Value, at: String, found: &mut Vec<(String, Value)>) {
        let referenced = schema["$ref"].as_str().and_then(|name| root.pointer(&name[1..]));
        for inner in referenced.into_iter().chain(items(&schema["anyOf"])) {
            collect(root, inner, value, at.clone(), found);
        }
        found.extend(items(&schema["examples"]).iter().map(|example| (at.clone(), example.clone())));
        // The number under `template` describes the VM template, and is not meant to reach an object.
        let is_key = |key: &str| key != "patches" && (key != "template" || schema["description"].is_string());
        for (key, inner) in entries(&schema["properties"]).filter(|(key, _)| is_key(key)) {
            collect(root, inner, &value[key], format!("{at}/{key}"), found);
        }
        for (key, inner) in entries(value).filter(|_| schema["additionalProperties"].is_object()) {
            collect(root, &schema["additionalProperties"], inner, format!("{at}{}", pointer([key])), found);
        }
        for (i, item) in items(value).iter().enumerate().filter(|_| schema["items"].is_object()) {
            collect(root, &schema["items"], item, format!("{at}/{i}"), found);
        }
        found.extend(changed(value).map(|value| (at, value)));
    }
    let (schema, mut found) = (schema(), Vec::new());
    collect(&schema, &schema, document, String::new(), &mut found);
    found.retain(|(at, value)| {
        ["/clusters/", "/proxmox/", "/templates/"].iter().any(|start| at.starts_with(start))
            && document.pointer(at) != Some(value)
    });
    found.sort_by_cached_key(|(at, value)| (at.clone(), value.to_string()));
    found.dedup();
    found
}

/// With its last number raised, or else with another letter.
fn changed(value: &Value) -> Option<Value> {
    let Value::String(text) = value else {
        return value.as_u64().map(|number| json!(number + 2)).or(value.as_bool().map(|is_on| json!(!is_on)));
    };
    let Some(end) = text.rfind(|c: char| c.is_ascii_digit()) else { return Some(json!(format!("{text}x"))) };
    let digit = text[end..=end].parse::<u8>().ok()?;
    Some(json!(format!("{}{}{}", &text[..end], (digit + 1) % 10, &text[end + 1..])))
}

fn without_patches(value: &Value) -> Value {
    let kept = entries(value).filter(|(key, _)| *key != "patches");
    if value.is_object() {
        kept.map(|(key, inner)| (key.clone(), without_patches(inner))).collect()
    } else {
        value.clone()
    }
}

fn expanded(document: &Value) -> Result<Desired, Vec<Diagnostic>> {
    expand(&Lab::parse("lab.yaml", document.to_string())?)
}

/// The objects that differ, leaving out those that do only because a template has a new name.
fn changed_objects(before: &Desired, after: &Desired) -> BTreeSet<(Path, Kind)> {
    let content = |object: &Object| {
        let mut body = Value::clone(&object.body);
        template_references(object.key.kind).iter().for_each(|(_, at)| _ = remove(&mut body, at));
        body["metadata"]["annotations"][marks::HASH].take();
        ((object.path.clone(), object.key.kind), body)
    };
    let old: BTreeMap<_, _> = before.objects.iter().map(content).collect();
    after.objects.iter().map(content).filter(|(key, body)| old.get(key) != Some(body)).map(|(key, _)| key).collect()
}

/// Makes each edit by itself. Returns the places of those that took effect, and of those that got a finding.
fn try_every_edit(habits: &[Edit]) -> [BTreeSet<String>; 2] {
    let text = adopt(hand_made(habits)).text;
    let document: Value = yaml::read(&text).unwrap();
    let (patched, bare) = (expanded(&document).unwrap(), expanded(&without_patches(&document)).unwrap());
    let (mut effective, mut reported) = (BTreeSet::new(), BTreeSet::new());
    for (at, value) in edits_of(&document) {
        let mut edited = document.clone();
        match edited.pointer_mut(&at) {
            Some(place) => *place = value.clone(),
            None => insert(&mut edited, &at, value.clone()),
        }
        // The file without its patches shows whether the edit is valid, and which objects it is meant to change.
        let Ok(meant) = expanded(&without_patches(&edited)).map(|after| changed_objects(&bare, &after)) else {
            continue;
        };
        let names_patch = |finding: &Diagnostic| format!("{} {}", finding.path, finding.message).contains(".patches.");
        match expanded(&edited) {
            Ok(after) if after.warnings.is_empty() => {
                let reached = changed_objects(&patched, &after);
                let missed: Vec<_> = meant.difference(&reached).collect();
                assert!(missed.is_empty(), "{at}: {value} does not reach {missed:?}\n{text}");
                effective.extend((!reached.is_empty()).then_some(at));
            }
            Ok(Desired { warnings: findings, .. }) | Err(findings) => {
                assert!(findings.iter().all(names_patch), "{at}: {value} gets {findings:?}\n{text}");
                reported.insert(at);
            }
        }
    }
    [effective, reported]
}

#[test]
fn every_edit_to_a_plain_import_takes_effect_or_names_its_patch() {
    let inherited = ["/spec/template/spec/numCores", "/spec/template/spec/memoryMiB", "/spec/template/spec/disks"];
    let [effective, reported] = try_every_edit(&inherited.map(|at| (WORKER_VM, at, "null")));
    for key in ["cores", "memory", "disk", "taints", "labels", "maxPods", "bootstrap/files"] {
        assert!(effective.contains(&format!("/clusters/attic/pools/workers/{key}")), "{key}: {effective:#?}");
    }
    assert!(reported.contains("/proxmox/nodes/pv1-1/storage"), "{reported:#?}");
}

#[test]
#[ignore = "slow"]
fn every_edit_to_an_import_with_many_patches_takes_effect_or_names_its_patch() {
    let [effective, reported] = try_every_edit(&HABITS);
    assert!(effective.len() > 30 && reported.len() > 8, "{effective:#?} {reported:#?}");
}
