//! `docs/reference/keys.md`, from the JSON Schema.

use serde_json::Value;

use super::{code_list, table};

/// In bytes. A longer example would squeeze the other columns.
const LONGEST_EXAMPLE: usize = 44;

/// A record's name, and the places at which it can stand.
type Section = (String, Vec<String>);

pub fn page() -> String {
    let schema = crate::manifest::schema();
    let mut sections = Vec::new();
    visit(&schema, &schema, "", &mut sections);
    let mut page = format!("\n## The top level\n{}", keys(&schema));
    for (name, places) in sections {
        let record = &schema["$defs"][&name];
        page +=
            &format!("\n## {name}\n\n{}\n\nAt {}.\n{}", text(&record["description"]), code_list(places), keys(record));
    }
    page
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Required keys first, and `attached` last, since it shares most of its records with `clusters`.
fn properties(record: &Value) -> Vec<(&String, &Value, bool)> {
    let is_required = |key: &String| record["required"].as_array().is_some_and(|keys| keys.iter().any(|it| it == key));
    let all = record["properties"].as_object().unwrap().iter();
    let mut all: Vec<_> = all.map(|(key, property)| (key, property, is_required(key))).collect();
    all.sort_by_key(|(key, _, is_required)| (!is_required, *key == "attached"));
    all
}

/// The record that a key holds, and what follows the key in a path to it.
fn record_in(property: &Value) -> Option<(&str, &'static str)> {
    let name = |value| Value::as_str(value)?.strip_prefix("#/$defs/");
    let first = &property["anyOf"][0];
    [(property, ""), (&property["additionalProperties"], ".NAME"), (&first["items"], "[]"), (first, "")]
        .into_iter()
        .find_map(|(inner, suffix)| Some((name(&inner["$ref"])?, suffix)))
}

fn visit(schema: &Value, record: &Value, prefix: &str, sections: &mut Vec<Section>) {
    for (key, property, _) in properties(record) {
        let Some((name, suffix)) = record_in(property) else { continue };
        let place = format!("{prefix}{key}{suffix}");
        match sections.iter_mut().find(|section| section.0 == name) {
            Some(section) => section.1.push(place.clone()),
            None => sections.push((name.to_owned(), vec![place.clone()])),
        }
        visit(schema, &schema["$defs"][name], &format!("{place}."), sections);
    }
}

fn keys(record: &Value) -> String {
    let row = |(key, property, is_required): (&String, &Value, bool)| {
        let mut key = if is_required { format!("**`{key}`**") } else { format!("`{key}`") };
        if let Some((name, _)) = record_in(property) {
            key = format!("[{key}](#{})", name.to_lowercase());
        }
        let mut meaning = text(&property["description"]);
        let choices = property["enum"].as_array().or(property["anyOf"][0]["items"]["enum"].as_array());
        meaning.extend(choices.map(|choices| format!(" Choices: {}.", code_list(choices.iter().map(text)))));
        let example = property["examples"].get(0).map(example).filter(|it| it.len() <= LONGEST_EXAMPLE);
        [key, meaning, code_list(example)]
    };
    table(["Key", "Meaning", "Example"], properties(record).into_iter().map(row))
}

/// In YAML's flow style.
fn example(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(example).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) => {
            let entries: Vec<_> = entries.iter().map(|(key, value)| format!("{key}: {}", example(value))).collect();
            format!("{{{}}}", entries.join(", "))
        }
        Value::String(text) if text.parse::<f64>().is_ok() || text.contains(',') => value.to_string(),
        _ => text(value),
    }
}
