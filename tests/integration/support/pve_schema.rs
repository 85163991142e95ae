//! Checks requests and replies against Proxmox's published API schema, whose path is in `LABFORM_PVE_SCHEMA`.
//!
//! Start with [`Schema::from_env`]. [`Schema::check_log`] checks a simulator's request log, [`Schema::check_request`]
//! one request and [`Schema::check_reply`] one reply. Each gives the faults that it found, so empty is a pass.
//! Patterns and named formats are not checked.

use std::path::Path;

use serde_json::{Map, Value};

/// Methods by path template, such as `/nodes/{node}/qemu`.
pub struct Schema(Map<String, Value>);

impl Schema {
    pub fn from_env() -> Self {
        let path = std::env::var("LABFORM_PVE_SCHEMA").expect("set LABFORM_PVE_SCHEMA to Proxmox's api-schema.json");
        let text = std::fs::read(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"));
        Self(serde_json::from_slice(&text).unwrap_or_else(|error| panic!("{path} is not a schema: {error}")))
    }

    /// Checks every request whose user agent starts with `user_agent`. A log that has none is a fault.
    pub fn check_log(&self, log: &Path, user_agent: &str) -> Vec<String> {
        let text = std::fs::read_to_string(log).unwrap();
        let requests = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let requests: Vec<_> = requests.filter(|line| text_of(&line["userAgent"]).starts_with(user_agent)).collect();
        if requests.is_empty() {
            return vec![format!("{} has no request from {user_agent}", log.display())];
        }
        let check =
            |line: &Value| self.check_request(&text_of(&line["method"]), &text_of(&line["path"]), &line["params"]);
        requests.iter().flat_map(check).collect()
    }

    /// Checks the path, the method, and the names, types and presence of the parameters.
    pub fn check_request(&self, method: &str, path: &str, params: &Value) -> Vec<String> {
        let Some((endpoint, mut given)) = self.endpoint(method, path) else {
            return vec![format!("{method} {path}: no such endpoint")];
        };
        given.extend(params.as_object().cloned().unwrap_or_default());
        let mut faults = Vec::new();
        check_object(&endpoint["parameters"], &given, true, &format!("{method} {path}"), &mut faults);
        faults.extend((endpoint["allowtoken"] == 0).then(|| format!("{method} {path}: closed to API tokens")));
        faults
    }

    /// Checks the `data` of a successful reply.
    pub fn check_reply(&self, method: &str, path: &str, data: &Value) -> Vec<String> {
        let Some((endpoint, _)) = self.endpoint(method, path) else {
            return vec![format!("{method} {path}: no such endpoint")];
        };
        let mut faults = Vec::new();
        check_value(&endpoint["returns"], data, &format!("reply to {method} {path}"), &mut faults);
        faults
    }

    /// The description of an endpoint, and the parameters that are in its path.
    pub fn endpoint(&self, method: &str, path: &str) -> Option<(&Value, Map<String, Value>)> {
        let path = percent_encoding::percent_decode_str(path.strip_prefix("/api2/json").unwrap_or(path));
        let path = path.decode_utf8().ok()?;
        let fitting = self.0.iter().filter_map(|(template, methods)| Some((methods, capture(template, &path)?)));
        let (methods, captured) = fitting.min_by_key(|(_, captured)| captured.len())?;
        Some((methods.get(method)?, captured))
    }
}

fn capture(template: &str, path: &str) -> Option<Map<String, Value>> {
    let names: Vec<_> = template.split('/').collect();
    let parts: Vec<_> = path.splitn(names.len(), '/').collect();
    // Only a volume's name may hold slashes.
    if parts.len() != names.len() || (parts.last()?.contains('/') && !template.ends_with("{volume}")) {
        return None;
    }
    let differing = names.into_iter().zip(parts).filter(|(name, part)| name != part || name.starts_with('{'));
    differing.map(|(name, part)| Some((name.strip_prefix('{')?.strip_suffix('}')?.to_owned(), part.into()))).collect()
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn check_object(schema: &Value, fields: &Map<String, Value>, closed: bool, at: &str, faults: &mut Vec<String>) {
    let properties = schema["properties"].as_object().cloned().unwrap_or_default();
    for (name, value) in fields {
        let numbered = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let family = || properties.get(&format!("{numbered}[n]")).filter(|_| numbered != name);
        match properties.get(name).or_else(family) {
            Some(property) => {
                check_value(property, value, &format!("{at}: {name}"), faults);
                let missing = property["requires"].as_str().filter(|other| !fields.contains_key(*other));
                faults.extend(missing.map(|other| format!("{at}: {name} requires {other}")));
            }
            None if closed => faults.push(format!("{at}: {name} is unknown")),
            None => {}
        }
    }
    let required = properties.iter().filter(|(_, property)| text_of(&property["optional"]) != "1");
    faults.extend(
        required.filter(|(name, _)| !fields.contains_key(*name)).map(|(name, _)| format!("{at}: {name} is missing")),
    );
}

/// Scalars are judged by their text, since Perl does not tell `1` from `"1"`.
fn check_value(schema: &Value, value: &Value, at: &str, faults: &mut Vec<String>) {
    let text = text_of(value);
    let fits = match (schema["type"].as_str(), value) {
        (Some("object"), Value::Object(fields)) => {
            return check_object(schema, fields, schema["additionalProperties"] == 0, at, faults);
        }
        (Some("array"), Value::Array(items)) => {
            return items.iter().for_each(|item| check_value(&schema["items"], item, at, faults));
        }
        // A request log joins the items of a list parameter by NUL.
        (Some("array"), Value::String(_)) => text.contains('\0'),
        (None, _) | (Some("null"), Value::Null) => return,
        (_, Value::Null) => text_of(&schema["optional"]) == "1",
        (Some("string"), Value::String(_) | Value::Number(_)) => true,
        (Some("boolean"), _) => matches!(text.as_str(), "0" | "1"),
        (Some("integer"), _) => text.parse::<i64>().is_ok(),
        (Some("number"), _) => text.parse::<f64>().is_ok(),
        _ => false,
    };
    let limit = |name: &str| text_of(&schema[name]).parse::<f64>().ok();
    let bounds = limit("minimum").unwrap_or(f64::MIN)..=limit("maximum").unwrap_or(f64::MAX);
    let fault = match schema["enum"].as_array() {
        _ if !fits => format!("is not of type {}", schema["type"]),
        Some(choices) if !choices.iter().any(|choice| text_of(choice) == text) => "is not one of the choices".into(),
        _ if text.parse().is_ok_and(|number: f64| number.is_finite() && !bounds.contains(&number)) => {
            "is out of range".into()
        }
        _ if limit("maxLength").is_some_and(|most| text.chars().count() as f64 > most) => "is too long".into(),
        _ => return,
    };
    faults.push(format!("{at}: {value} {fault}"));
}
