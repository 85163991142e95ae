//! An object before and after a step, as a unified diff.

use serde_json::Value;
use similar::TextDiff;

use crate::base::path::Path;
use crate::base::{credentials, yaml};
use crate::model::comparison::presentable;
use crate::model::plan::Step;

pub fn unified(step: &Step) -> Option<String> {
    // The planner has hidden what only the live object holds. A manifest can hold a credential too, by mistake.
    let print = |side: &Value| yaml::print(&masked(side));
    let (before, after) = match step.comparison.as_ref() {
        Some(sides) => {
            (print(&sides.before.value()), sides.after.as_ref().map(|after| print(&after.value())).unwrap_or_default())
        }
        None => (String::new(), print(&presentable(&step.apply()?.body))),
    };
    let name = format!("{}/{}", step.kind, step.name);
    let diff = TextDiff::from_lines(&before, &after)
        .unified_diff()
        .header(&format!("live/{name}"), &format!("planned/{name}"))
        .to_string();
    (!diff.is_empty()).then_some(diff)
}

/// Text is masked where it stands, so that the rest of a script or of a chart's values can still be read.
fn masked(object: &Value) -> Value {
    let mut masked = object.clone();
    for (path, _) in credentials::find(object) {
        let Some(value) = masked.pointer_mut(&path.pointer()) else { continue };
        let is_reference = |text: &str| path.pointer() == "/spec/valuesTemplate" && names_only_secrets(text);
        if value.as_str().is_none_or(|text| credentials::spans(text).is_empty() && !is_reference(text)) {
            *value = credentials::HIDDEN.into();
        }
    }
    mask_texts(&mut masked);
    masked
}

/// As text, a map under `secret:` passes for a credential. So does `existingConfigSecret`, which holds a name.
fn names_only_secrets(values: &str) -> bool {
    let is_name = |(path, _): &(Path, _)| path.segments().last().is_some_and(|key| key.starts_with("existing"));
    yaml::read::<Value>(values).is_ok_and(|values| credentials::find(&values).iter().all(is_name))
}

fn mask_texts(value: &mut Value) {
    match value {
        Value::String(text) => *text = credentials::masked(text),
        Value::Array(items) => items.iter_mut().for_each(mask_texts),
        Value::Object(entries) => entries.values_mut().for_each(mask_texts),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
