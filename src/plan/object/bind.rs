//! Keeps a live template in use, under whatever name it has, when its content is what we want.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use crate::model::capi::template_references;
use crate::model::desired::Object;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::plan::Context;

/// A new name alone would replace every machine, so an adopted group keeps the templates it came with.
pub fn bind_templates<'a>(cx: &Context, objects: &[&'a Object]) -> Vec<Cow<'a, Object>> {
    let positions: HashMap<&ObjectKey, usize> =
        objects.iter().enumerate().map(|(i, object)| (&object.key, i)).collect();
    let mut bound: Vec<Cow<Object>> = objects.iter().map(|object| Cow::Borrowed(*object)).collect();
    for (i, user) in objects.iter().enumerate() {
        let Some(live_user) = cx.find(&user.key) else { continue };
        for (kind, pointer) in template_references(user.key.kind) {
            let named = |body: &Value| Some(user.key.sibling(*kind, body.pointer(pointer)?.as_str()?));
            let (Some(ours), Some(theirs)) = (named(&user.body), named(&live_user.body)) else { continue };
            let (Some(&position), Some(live)) = (positions.get(&ours), cx.find(&theirs).filter(|_| ours != theirs))
            else {
                continue;
            };
            let Some(kept) = keep(objects[position], live) else { continue };
            bound[position] = Cow::Owned(kept);
            let user = bound[i].to_mut();
            if let Some(name) = user.body.pointer_mut(pointer) {
                *name = json!(theirs.name);
            }
            user.seal();
        }
    }
    // Adopted groups may share a template. The first speaks for it.
    let mut seen = HashSet::new();
    bound.retain(|object| !object.key.kind.is_template() || seen.insert(object.key.clone()));
    bound
}

/// The template under the live one's name, if they are the same template.
fn keep(template: &Object, live: &LiveObject) -> Option<Object> {
    let mut renamed = Object { key: live.key.clone(), ..template.clone() };
    renamed.body["metadata"]["name"] = json!(live.key.name);
    renamed.seal();
    if live.is_terminating() {
        return None;
    }
    if essence(live.key.kind, &live.body["spec"]) == essence(live.key.kind, &template.body["spec"]) {
        // CAPMOX refuses even a change of order.
        renamed.body["spec"] = live.body["spec"].clone();
        return Some(renamed);
    }
    // It was ours with this content, so the difference is a hand edit: repair it, and replace no machine.
    (live.annotation(marks::HASH) == Some(renamed.hash())).then_some(renamed)
}

/// A template's spec without what makes no difference to a machine: defaults, empty values and the order of sets.
fn essence(kind: Kind, spec: &Value) -> Value {
    let mut spec = spec.clone();
    if let Some(vm) = spec
        .pointer_mut("/template/spec")
        .and_then(Value::as_object_mut)
        .filter(|_| kind == Kind::ProxmoxMachineTemplate)
    {
        vm.entry("full").or_insert(json!(true));
        for set in ["allowedNodes", "tags"] {
            vm.get_mut(set).and_then(Value::as_array_mut).into_iter().for_each(|set| set.sort_by_key(Value::to_string));
        }
        let devices = vm.get_mut("network").and_then(|network| network.get_mut("networkDevices")?.as_array_mut());
        for device in devices.into_iter().flatten().filter_map(Value::as_object_mut) {
            device.entry("name").or_insert(json!("net0"));
            device.entry("model").or_insert(json!("virtio"));
        }
    }
    drop_empty(&mut spec);
    spec
}

pub fn drop_empty(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_empty),
        Value::Object(entries) => entries.retain(|key, value| {
            drop_empty(value);
            // No taints is not the same as kubeadm's default ones.
            key == "taints" || !(value.is_null() || *value == json!([]) || *value == json!({}))
        }),
        _ => {}
    }
}
