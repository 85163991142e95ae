//! The conditions of an object of which a lab has many. As parsed JSON, they would be half of a machine's memory.

use std::sync::OnceLock;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// When a condition took its present status.
pub fn changed_at(condition: &Value) -> Option<Timestamp> {
    condition["lastTransitionTime"].as_str()?.parse().ok()
}

/// Text until somebody asks for more than its type and status.
#[derive(Clone, Debug)]
pub struct PackedCondition {
    name: Box<str>,
    is_true: bool,
    text: Box<RawValue>,
    parsed: OnceLock<Value>,
}

#[derive(Deserialize)]
struct Summary<'a> {
    #[serde(rename = "type")]
    name: Box<str>,
    status: &'a str,
}

impl PackedCondition {
    /// None unless this is a list of well-formed conditions.
    pub fn list(conditions: &RawValue) -> Option<Vec<Self>> {
        let pack = |text: &RawValue| {
            let Summary { name, status } = serde_json::from_str(text.get()).ok()?;
            Some(Self { name, is_true: status == "True", text: text.to_owned(), parsed: OnceLock::new() })
        };
        let texts: Vec<&RawValue> = serde_json::from_str(conditions.get()).ok()?;
        let mut packed = texts.into_iter().map(pack).collect::<Option<Vec<_>>>()?;
        packed.shrink_to_fit();
        Some(packed)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_true(&self) -> bool {
        self.is_true
    }

    pub fn value(&self) -> &Value {
        self.parsed.get_or_init(|| self.parse())
    }

    /// For one who asks about every machine, since `value` keeps what it has parsed.
    pub fn parse(&self) -> Value {
        serde_json::from_str(self.text.get()).unwrap_or_default()
    }
}

impl PartialEq for PackedCondition {
    fn eq(&self, other: &Self) -> bool {
        self.text.get() == other.text.get()
    }
}
