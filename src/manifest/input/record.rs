//! Maps with a fixed set of keys.

use serde_json::{Map, Value, json};

use super::{Definitions, Input, Reader, place};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::closest;
use crate::base::yaml::{self, Content, Node};

/// Declares a struct with its reader and its schema. Keys are the fields' names in camel case, or `#[key]`.
/// Doc comments become the descriptions that editors show, and `#[example]` holds a value as YAML.
macro_rules! record {
    ($(
        $(#[doc = $doc:literal])+
        pub struct $name:ident {$(
            $(#[doc = $field_doc:literal])+
            $(#[example = $example:literal])?
            $(#[key = $key:literal])?
            pub $field:ident: $type:ty,
        )+}
    )+) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Debug)]
        pub struct $name {$(
            $(#[doc = $field_doc])+
            pub $field: $type,
        )+}

        impl $name {
            const FIELDS: &[$crate::manifest::input::Field] = &[$($crate::manifest::input::Field {
                name: stringify!($field),
                key: concat!($($key)?),
                doc: concat!($($field_doc),+),
                example: concat!($($example)?),
                schema: <$type as $crate::manifest::input::Input>::schema,
                is_required: || <$type as $crate::manifest::input::Input>::absent().is_none(),
            }),+];
        }

        impl $crate::manifest::input::Input for $name {
            fn read(
                node: &$crate::base::yaml::Node,
                path: &$crate::base::path::Path,
                reader: &mut $crate::manifest::input::Reader,
            ) -> Option<Self> {
                let mut fields = $crate::manifest::input::Fields::open(Self::FIELDS, node, path, reader)?;
                $(let $field = fields.take::<$type>(reader);)+
                Some(Self { $($field: $field?),+ })
            }

            fn schema(definitions: &mut $crate::manifest::input::Definitions) -> serde_json::Value {
                let doc = concat!($($doc),+);
                $crate::manifest::input::record_schema(stringify!($name), doc, Self::FIELDS, definitions)
            }
        }
    )+};
}
pub(in crate::manifest) use record;

pub struct Field {
    pub name: &'static str,
    /// Empty where the name gives the key.
    pub key: &'static str,
    pub doc: &'static str,
    pub example: &'static str,
    pub schema: fn(&mut Definitions) -> Value,
    pub is_required: fn() -> bool,
}

impl Field {
    fn key(&self) -> String {
        if !self.key.is_empty() {
            return self.key.to_owned();
        }
        let mut words = self.name.trim_start_matches("r#").split('_');
        let first = words.next().unwrap_or_default().to_owned();
        words.fold(first, |key, word| key + &word[..1].to_uppercase() + &word[1..])
    }
}

/// A map's values, in the order of its record's fields.
pub struct Fields<'a> {
    path: &'a Path,
    slots: std::vec::IntoIter<(&'static Field, String, Option<&'a Node>)>,
}

impl<'a> Fields<'a> {
    pub fn open(fields: &'static [Field], node: &'a Node, path: &'a Path, reader: &mut Reader) -> Option<Self> {
        let mut slots: Vec<_> = fields.iter().map(|field| (field, field.key(), None)).collect();
        let keys: Vec<String> = slots.iter().map(|slot| slot.1.clone()).collect();
        let known = || format!("its keys are {}", keys.join(", "));
        let entries = match &node.content {
            Content::Map(entries) => &entries[..],
            Content::Null => &[],
            _ => return reader.mismatch(node, path, "a map", known()),
        };
        for entry in entries.iter().filter(|entry| !(path.is_root() && entry.key.starts_with("x-"))) {
            if reader.is_full() {
                return None;
            }
            let mut meant = Some(&*entry.key);
            if !keys.iter().any(|key| **key == *entry.key) {
                meant = closest(&entry.key, keys.iter().map(String::as_str));
                let fix = match meant {
                    _ if entry.key.contains(':') => "put a space after the colon".to_owned(),
                    Some(key) => format!("did you mean `{key}`?"),
                    None => format!("check its indentation; {}", known()),
                };
                let message = format!("{} has no key `{}`", place(path), entry.key);
                reader.report(
                    Diagnostic::error("unknown-key", &path.join(&entry.key), message).with_fix(fix),
                    entry.key_at,
                );
                // Continue as if it were spelled right, to avoid follow-up errors such as a missing key.
                meant = meant.filter(|key| !entries.iter().any(|other| *other.key == **key));
            }
            if let Some(slot) = slots.iter_mut().find(|slot| Some(slot.1.as_str()) == meant) {
                slot.2 = Some(&entry.value);
            }
        }
        Some(Self { path, slots: slots.into_iter() })
    }

    /// Reads the next field.
    pub fn take<T: Input>(&mut self, reader: &mut Reader) -> Option<T> {
        let (field, key, node) = self.slots.next()?;
        if let Some(node) = node {
            return T::read(node, &self.path.join(key), reader);
        }
        T::absent().or_else(|| {
            let fix = match field.example {
                "" => format!("add `{key}:`.{}", field.doc),
                example => format!("add it, such as `{key}: {example}`"),
            };
            let message = format!("{} lacks `{key}`", place(self.path));
            reader.report(Diagnostic::error("missing-key", self.path, message).with_fix(fix), None);
            None
        })
    }
}

pub fn record_schema(name: &str, doc: &str, fields: &[Field], definitions: &mut Definitions) -> Value {
    if !definitions.contains_key(name) {
        let describe = |field: &Field| {
            let mut schema = (field.schema)(definitions);
            schema["description"] = json!(field.doc.trim());
            if let Some(example) = yaml::parse(field.example).0.filter(|_| !field.example.is_empty()) {
                schema["examples"] = json!([example.to_json()]);
            }
            (field.key(), schema)
        };
        let properties: Map<_, _> = fields.iter().map(describe).collect();
        let required: Vec<_> = fields.iter().filter(|field| (field.is_required)()).map(Field::key).collect();
        let schema = json!({
            "description": doc.trim(),
            "type": if required.is_empty() { json!(["object", "null"]) } else { json!("object") },
            "properties": properties,
            "required": required,
            "additionalProperties": false,
        });
        definitions.insert(name.to_owned(), schema);
    }
    json!({"$ref": format!("#/$defs/{name}")})
}
