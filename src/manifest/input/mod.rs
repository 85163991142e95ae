//! Reads typed values from a YAML tree, and describes the same types as a JSON Schema.
//!
//! serde stops at the first error and cannot go on past an unknown key, so the manifest has a reader of its own.

mod collections;
mod record;
mod scalar;

use serde_json::{Map, Value, json};

use crate::base::diagnostic::{Diagnostic, MAX_FINDINGS};
use crate::base::path::Path;
use crate::base::yaml::{Content, Node, Position};

pub use collections::{LONGEST_NAME, Named, Partial, Raw, Stated};
pub(super) use record::record;
pub use record::{Field, Fields, record_schema};
pub use scalar::{Count, Rule, Scalar, Text};

/// A type that can stand in a manifest.
pub trait Input: Sized {
    /// `None` means that an error has been reported.
    fn read(node: &Node, path: &Path, reader: &mut Reader) -> Option<Self>;

    fn schema(definitions: &mut Definitions) -> Value;

    /// The value of a key that is left out. Without one, the key is required.
    fn absent() -> Option<Self> {
        None
    }
}

pub type Definitions = Map<String, Value>;

#[derive(Default)]
pub struct Reader {
    /// Each with its position, where the path alone would not find it.
    pub findings: Vec<(Diagnostic, Option<Position>)>,
    /// The footprint of every `Raw` so far.
    raw_bytes: usize,
}

impl Reader {
    /// Whether there are so many errors that reading may stop.
    fn is_full(&self) -> bool {
        self.findings.len() >= MAX_FINDINGS
    }

    pub fn report(&mut self, error: Diagnostic, at: impl Into<Option<Position>>) {
        if !self.is_full() {
            self.findings.push((error, at.into()));
        }
    }

    /// Reports a node of the wrong shape.
    pub fn mismatch<T>(&mut self, node: &Node, path: &Path, expected: &str, fix: String) -> Option<T> {
        let found = match &node.content {
            Content::Null => "nothing".to_owned(),
            Content::Scalar { text, .. } => format!("`{}`", text.chars().take(60).collect::<String>()),
            Content::List(_) => "a list".to_owned(),
            Content::Map(_) => "a map".to_owned(),
        };
        let message = format!("{} needs {expected}, but has {found}", place(path));
        let at = matches!(node.content, Content::Scalar { .. }).then_some(node.at);
        self.report(Diagnostic::error("wrong-type", path, message).with_fix(fix), at);
        None
    }
}

fn place(path: &Path) -> String {
    if path.is_root() { "the file".to_owned() } else { format!("`{path}`") }
}

pub fn root_schema<T: Input>() -> Value {
    let mut definitions = Definitions::new();
    let reference = T::schema(&mut definitions);
    let name = reference["$ref"].as_str().and_then(|pointer| pointer.rsplit('/').next()).unwrap_or_default();
    let mut schema = definitions.remove(name).unwrap_or_default();
    schema["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
    schema["title"] = json!("labform manifest");
    schema["patternProperties"] = json!({"^x-": {"description": "Ignored. A place to hold YAML anchors."}});
    schema["$defs"] = definitions.into();
    schema
}
