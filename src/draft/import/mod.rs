//! A running cluster into a manifest that describes it as it is, so that adopting it replaces no machine.
//!
//! What has a key is drafted first. The draft is expanded, and what still differs from the live objects becomes
//! patches. The finished text is then loaded and planned like any other, and the result says what that plan would do.

mod addons;
mod autoscaler;
mod cluster;
mod control_plane;
mod edits;
mod goal;
mod machine;
mod networks;
mod patches;
mod placement;
mod pools;
mod review;
mod secrets;
mod services;
mod source;
#[cfg(test)]
mod tests;
mod text;
mod tidy;

use std::collections::BTreeMap;

use serde_json::Value;

use self::source::Source;
use crate::base::diagnostic::Diagnostic;
use crate::base::json::{items, pointer, unescaped};
use crate::base::path::Path;
use crate::expand::expand;
use crate::manifest::Lab;
use crate::model::desired::Desired;
use crate::model::kind::ObjectKey;
use crate::model::live::{Known, Live, LiveObject};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub cluster: &'a ObjectKey,
    pub lab: &'a str,
    /// The cluster's namespace, observed for `lab`.
    pub live: &'a Live,
    /// Of every namespace, since an autoscaler may run in any.
    pub deployments: &'a Known<Vec<LiveObject>>,
    pub show_secrets: bool,
}

#[derive(Debug)]
pub struct Imported {
    pub text: String,
    /// An error among them means that applying the text would cost machines.
    pub findings: Vec<Diagnostic>,
    /// What applying the text would do, in one sentence.
    pub verdict: String,
}

/// Fails when no manifest can describe the cluster, or when one would hold a credential.
pub fn import(request: Request) -> Result<Imported, Vec<Diagnostic>> {
    let mut source = Source::find(request).map_err(|error| vec![error])?;
    let mut draft = loop {
        let mut draft = cluster::draft(&source);
        let Err(errors) = finish(&source, &mut draft) else { break draft };
        // A group that cannot be described stays as it is, and need not keep the others from being adopted.
        let failed_pool = errors.iter().find_map(|error| {
            let (pool, _) = draft.groups.iter().find(|(pool, _)| pool.covers(&error.path))?;
            Some((&draft.groups[pool], error))
        });
        match failed_pool {
            Some((groups, error)) => source.leave_out(groups, secrets::without_credentials(&error.message)),
            None => return Err(errors.iter().map(|error| source.unsupported(error)).collect()),
        }
    };
    secrets::check(&mut draft, request.show_secrets)?;
    let verdict = review::review(&source, &draft.load()?, &mut draft);
    let text = text::write(&draft, &text::preamble(request.cluster, &verdict, &draft.findings));
    Ok(Imported { text, findings: draft.findings, verdict })
}

fn finish(source: &Source, draft: &mut Draft) -> Result<(), Vec<Diagnostic>> {
    let desired = tidy::drop_refused(draft)?;
    tidy::drop_defaults(source, draft, &desired);
    patches::derive(source, &desired, draft);
    draft.load().map(drop)
}

/// The manifest being built.
#[derive(Default)]
struct Draft {
    document: Value,
    comments: BTreeMap<Path, String>,
    findings: Vec<Diagnostic>,
    /// The MachineDeployments of each pool.
    groups: BTreeMap<Path, Vec<String>>,
}

impl Draft {
    /// Parses the printed text, so that what is checked is what the user gets.
    fn load(&self) -> Result<Desired, Vec<Diagnostic>> {
        let errors = |found: Vec<Diagnostic>| {
            // A source line may hold a credential.
            let errors = found.into_iter().filter(Diagnostic::is_error);
            errors.map(|error| Diagnostic { location: None, ..error }).collect::<Vec<_>>()
        };
        expand(&Lab::parse("lab.yaml", text::write(self, "")).map_err(errors)?).map_err(errors)
    }

    fn comment(&mut self, path: Path, comment: impl Into<String>) {
        self.comments.insert(path, comment.into());
    }

    fn warn(&mut self, code: &'static str, message: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Diagnostic::warning(code, &Path::root(), message).with_fix(fix));
    }
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).iter().filter_map(Value::as_str)
}

/// The value that all of them have, or null.
fn common<'a>(values: impl IntoIterator<Item = &'a Value>) -> &'a Value {
    let mut values = values.into_iter();
    values.next().filter(|first| values.all(|other| other == *first)).unwrap_or(&Value::Null)
}

/// A map without its null and empty values. It is not recursive.
fn compact(mut map: Value) -> Value {
    let is_empty = |value: &Value| {
        value.is_null()
            || value.as_array().is_some_and(Vec::is_empty)
            || value.as_object().is_some_and(|m| m.is_empty())
    };
    if let Some(entries) = map.as_object_mut() {
        entries.retain(|_, value| !is_empty(value));
    }
    map
}

/// Takes the value at a JSON pointer out of its map or list.
fn remove(tree: &mut Value, at: &str) -> Option<Value> {
    let (parent, last) = at.rsplit_once('/')?;
    match tree.pointer_mut(parent)? {
        Value::Object(entries) => entries.remove(&unescaped(last)),
        Value::Array(items) => last.parse().ok().filter(|index| *index < items.len()).map(|index| items.remove(index)),
        _ => None,
    }
}

/// Sets the value at a JSON pointer, and makes the maps on the way.
fn insert(tree: &mut Value, at: &str, value: Value) {
    let place = at.split('/').skip(1).fold(tree, |parent, key| {
        if !parent.is_object() {
            *parent = Value::Object(serde_json::Map::new());
        }
        &mut parent[unescaped(key)]
    });
    *place = value;
}
