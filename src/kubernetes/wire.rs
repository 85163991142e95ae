//! Objects as the API server sends them. Most of their bytes are `managedFields`, which stay text until needed.

use std::fmt;
use std::marker::PhantomData;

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
    /// Without `managedFields`.
    pub body: Value,
    pub managed_fields: Option<&'a RawValue>,
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (mut body, metadata) = deserializer.deserialize_map(Without::<Metadata>("metadata", PhantomData))?;
        let managed_fields = metadata.and_then(|Metadata(rest, managed_fields)| {
            body.insert("metadata".into(), rest.into());
            managed_fields
        });
        Ok(Self { body: body.into(), managed_fields })
    }
}

struct Metadata<'a>(Map<String, Value>, Option<&'a RawValue>);

impl<'de> Deserialize<'de> for Metadata<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Without("managedFields", PhantomData)).map(|(rest, fields)| Self(rest, fields))
    }
}

/// Reads a map without the member of this name, and that member as a `T`. serde's `flatten` cannot keep raw text.
struct Without<T>(&'static str, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Without<T> {
    type Value = (Map<String, Value>, Option<T>);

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
