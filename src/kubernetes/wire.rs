//! Objects as the API server sends them. Most of their bytes are `managedFields` and `status`, which stay text at first.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

#[derive(Deserialize)]
pub struct List<T> {
    /// Required, so that JSON from a proxy is not read as an empty list.
    pub items: Vec<T>,
    #[serde(default)]
    pub metadata: Identity,
}

/// Just enough of an object to tell whether it is known already.
#[derive(Deserialize)]
pub struct Head {
    pub metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    /// Of a list: what asks for its next page. Empty on the last.
    #[serde(rename = "continue")]
    pub next_page: String,
}

/// A list of metadata alone. Its `items` are null when there are none, so its kind tells it from other JSON.
#[derive(Deserialize)]
pub struct MetadataList<'a> {
    #[serde(rename = "kind")]
    _kind: MetadataKind,
    #[serde(borrow)]
    pub items: Option<Vec<Object<'a>>>,
    #[serde(default)]
    pub metadata: Identity,
}

#[derive(Deserialize)]
enum MetadataKind {
    PartialObjectMetadataList,
}

pub struct Object<'a> {
    /// Without `managedFields` and `status`.
    pub body: Value,
    pub managed_fields: Option<&'a RawValue>,
    pub status: Option<&'a RawValue>,
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor)
    }
}

struct ObjectVisitor;

impl<'de> Visitor<'de> for ObjectVisitor {
    type Value = Object<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let (mut body, mut managed_fields, mut status) = (Map::new(), None, None);
        while let Some(name) = members.next_key::<String>()? {
            match name.as_str() {
                "status" => status = Some(members.next_value()?),
                "metadata" => {
                    let Metadata(rest, fields) = members.next_value()?;
                    managed_fields = fields;
                    body.insert(name, rest.into());
                }
                _ => _ = body.insert(name, members.next_value()?),
            }
        }
        Ok(Object { body: body.into(), managed_fields, status })
    }
}

/// A status without its conditions, and those as text. None if it is no map.
pub fn split_conditions(status: &RawValue) -> Option<(Map<String, Value>, Option<&RawValue>)> {
    serde_json::Deserializer::from_str(status.get()).deserialize_map(Without("conditions")).ok()
}

struct Metadata<'a>(Map<String, Value>, Option<&'a RawValue>);

impl<'de> Deserialize<'de> for Metadata<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Without("managedFields")).map(|(rest, fields)| Self(rest, fields))
    }
}

/// Reads a map without the member of this name, and that member as text. serde's `flatten` cannot keep raw text.
struct Without(&'static str);

impl<'de> Visitor<'de> for Without {
    type Value = (Map<String, Value>, Option<&'de RawValue>);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let (mut rest, mut named) = (Map::new(), None);
        while let Some(name) = members.next_key::<String>()? {
            if name == self.0 {
                named = Some(members.next_value()?);
            } else {
                rest.insert(name, members.next_value()?);
            }
        }
        Ok((rest, named))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_objects_own_managed_fields_are_set_aside() {
        let inner = json!({"metadata": {"managedFields": 2}});
        let reply = json!({"items": [{"metadata": {"name": "a", "managedFields": [1]}, "spec": inner}]}).to_string();
        let [object] = &serde_json::from_str::<List<Object>>(&reply).unwrap().items[..] else { panic!() };
        assert_eq!(object.body, json!({"metadata": {"name": "a"}, "spec": inner}));
        assert_eq!(object.managed_fields.unwrap().get(), "[1]");
    }

    #[test]
    fn what_is_no_list_of_objects_is_not_an_empty_one() {
        for reply in ["{}", r#"{"items": null}"#, r#"{"items": [1]}"#, r#"{"items": [{"metadata": 1}]}"#, "<html>"] {
            assert!(serde_json::from_str::<List<Object>>(reply).is_err(), "{reply}");
        }
    }
}
