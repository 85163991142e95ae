//! Single values. Each is read from its text, so quotes make no difference and `1.30` keeps its zero.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde_json::{Value, json};

use super::{Definitions, Input, Reader};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::yaml::{Content, Node};

pub trait Scalar: Sized {
    /// Completes "write …".
    fn expected() -> String;

    /// The error says what is wrong with the text.
    fn parse(text: &str) -> Result<Self, String>;

    fn schema() -> Value {
        json!({"type": "string"})
    }
}

impl<T: Scalar> Input for T {
    fn read(node: &Node, path: &Path, reader: &mut Reader) -> Option<Self> {
        let Content::Scalar { text, .. } = &node.content else {
            let quote =
                if matches!(node.content, Content::Map(_)) { "; text with `: ` or `{` needs quotes" } else { "" };
            return reader.mismatch(node, path, "one value", format!("write {}{quote}", T::expected()));
        };
        let invalid =
            |message| Diagnostic::error("invalid-value", path, message).with_fix(format!("write {}", T::expected()));
        T::parse(text).map_err(|message| reader.report(invalid(message), node.at)).ok()
    }

    fn schema(_: &mut Definitions) -> Value {
        <T as Scalar>::schema()
    }
}

impl Scalar for String {
    fn expected() -> String {
        "text".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }

    fn schema() -> Value {
        json!({"type": ["string", "number", "boolean"]})
    }
}

impl Scalar for bool {
    fn expected() -> String {
        "`true` or `false`".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Ok(true),
            "false" | "no" | "n" | "off" => Ok(false),
            _ => Err(format!("`{text}` is neither true nor false")),
        }
    }

    fn schema() -> Value {
        json!({"anyOf": [{"type": "boolean"}, {"enum": ["true", "false", "yes", "no", "on", "off"]}]})
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> Scalar for Count<MIN, MAX> {
    fn expected() -> String {
        format!("a whole number from {MIN} to {MAX}")
    }

    fn parse(text: &str) -> Result<Self, String> {
        let digits = text.trim().strip_suffix(".0").unwrap_or(text.trim());
        let number: i128 = digits.parse().map_err(|_| format!("`{text}` is not a whole number"))?;
        let in_range = u32::try_from(number).ok().filter(|number| (MIN..=MAX).contains(number));
        in_range.map(Self).ok_or_else(|| format!("{number} is out of range"))
    }

    fn schema() -> Value {
        json!({"type": ["integer", "string"], "minimum": MIN, "maximum": MAX, "pattern": "^[0-9]+$"})
    }
}

/// What some text must look like.
pub trait Rule: Clone + fmt::Debug {
    /// Completes "this is not …".
    const NOUN: &str;
    /// Completes "write …".
    const EXPECTED: &str;
    /// The only values allowed, if they are few.
    const CHOICES: &[&str] = &[];

    fn accepts(text: &str) -> bool {
        Self::CHOICES.contains(&text)
    }
}

/// Text that follows a rule.
#[derive(Clone, Debug)]
pub struct Text<R>(String, PhantomData<R>);

impl<R: Rule> Scalar for Text<R> {
    fn expected() -> String {
        if R::CHOICES.is_empty() { R::EXPECTED.into() } else { format!("{} {}", R::EXPECTED, R::CHOICES.join(", ")) }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if R::accepts(text) {
            Ok(Self(text.to_owned(), PhantomData))
        } else {
            Err(format!("`{text}` is not {}", R::NOUN))
        }
    }

    fn schema() -> Value {
        if R::CHOICES.is_empty() { json!({"type": ["string", "number"]}) } else { json!({"enum": R::CHOICES}) }
    }
}

impl<R> Deref for Text<R> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<R> fmt::Display for Text<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl<R> serde::Serialize for Text<R> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}
