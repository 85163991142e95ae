//! One file under `manifests`. A plain one is passed on as text, since Kubernetes types `0644` and `yes` in its own way.

use std::sync::Arc;

use serde_json::{Value, json};

use super::objects::{self, Identity};
use crate::base::diagnostic::{Diagnostic, Findings, has_errors};
use crate::base::digest;
use crate::base::path::Path;
use crate::base::sops::Encrypted;
use crate::base::yaml::{self, Content, Node, Position};
use crate::manifest::source_text::SourceText;
use crate::model::entry::{Entry, Payload};
use crate::model::files::{File, MAX_FILE_BYTES};

/// Enough to tell two states of one object apart.
const DIGEST_DIGITS: usize = 12;

pub struct Parsed {
    pub payload: Arc<Payload>,
    /// Of the objects whose names are in the clear.
    pub identities: Vec<(Identity, Position)>,
    pub text: Quoted,
}

/// A file's text, as findings quote it.
pub struct Quoted {
    source: SourceText,
    may_hold_secrets: bool,
}

impl Quoted {
    fn new(name: &str, text: String) -> Self {
        Self { may_hold_secrets: text.contains("Secret") || text.contains("ENC["), source: SourceText::new(name, text) }
    }

    pub fn locate(&self, mut finding: Diagnostic, at: Position) -> Diagnostic {
        self.source.locate(&mut finding, at);
        // Any line of a Secret can be its value, and a broken file does not tell which lines those are.
        for line in finding.location.iter_mut().map(|at| &mut at.source_line).filter(|_| self.may_hold_secrets) {
            if !["apiVersion:", "kind:", "metadata:"].iter().any(|key| line.starts_with(key)) {
                *line = line.chars().map(|c| if c == ' ' { c } else { '*' }).collect();
            }
        }
        finding
    }
}

/// `path` is that of its item in lab.yaml. None if it has an error.
pub fn read(file: &File, folder: &str, path: &Path, findings: &mut Vec<Diagnostic>) -> Option<Parsed> {
    let (label, name) = (format!("{folder}{}", file.name), &file.name);
    let error = |code, message: String, fix: &str| Diagnostic::error(code, path, message).with_fix(fix);
    let mut content = match yaml::decode(&file.content) {
        Ok(content) => content,
        Err(fault) => {
            findings
                .add(Quoted::new(&label, String::new()).locate(error(fault.code, fault.message, &fault.fix), fault.at));
            return None;
        }
    };
    let ends_line = content.ends_with('\n');
    content.extend((!ends_line).then_some('\n'));
    let text = Quoted::new(&label, content.clone());
    let mut refuse = |finding, at| {
        findings.add(text.locate(finding, at));
        None
    };
    let line = |line: usize| Position { line, ..Position::START };
    let documents = match yaml::parse_documents(&content) {
        Ok(documents) => documents,
        Err(fault) => return refuse(error(fault.code, fault.message, &fault.fix), fault.at),
    };
    let (mut found, mut is_edited) = (Vec::new(), false);
    let is_encrypted = match Encrypted::parse(&content) {
        Ok(encrypted) => encrypted.is_some(),
        // Like any other edit, it holds this file's step alone.
        Err(fault) if fault.is_edit => {
            let warning = Diagnostic::warning("sops", path, fault.message).with_fix(fault.fix);
            found.push(text.locate(warning, line(fault.line.unwrap_or(1))));
            is_edited = true;
            true
        }
        Err(fault) => return refuse(error("sops", fault.message, &fault.fix), line(fault.line.unwrap_or(1))),
    };
    let last_line = line(content.trim_end().lines().count().max(1));
    if content.len() > MAX_FILE_BYTES + 1 {
        let message = format!("as UTF-8, {name} is larger than the limit of {MAX_FILE_BYTES} bytes");
        return refuse(error("limit", message, "split it"), Position::START);
    } else if documents.is_empty() {
        let fix = "if that is meant, delete the file, and take it off the list";
        return refuse(error("empty", format!("{name} holds no object, so it may be cut short"), fix), last_line);
    } else if ends_without_value(&documents, &content) {
        let message = format!("{name} ends where a value should follow, so it may be cut short");
        return refuse(error("cut-short", message, "restore the rest, or write `null` or `{}` here"), last_line);
    }

    let mut entry = Entry { source: name.clone(), ..Entry::default() };
    entry.encrypted = is_encrypted.then(|| digest::of_bytes(content.as_bytes())[..32].to_owned());
    let mut identities = Vec::new();
    // sops gives an empty document a block too.
    let is_object = |node: &&Node| !is_encrypted || !matches!(&node.content, Content::Map(keys) if keys.len() == 1);
    for (document, number) in documents.iter().filter(is_object).zip(1..) {
        let (identity, own) = objects::check(document, is_encrypted, path);
        found.extend(own.into_iter().map(|(finding, at)| text.locate(finding, at)));
        let mut shown =
            identity.as_ref().map_or_else(|| format!("encrypted object {number}"), |(_, name)| name.clone());
        if let Some((group, _)) = identity.as_ref().filter(|_| entry.objects.contains_key(&shown)) {
            shown = format!("{shown} ({group})");
        }
        let mut spelling = spelled(document);
        spelling.as_object_mut().filter(|_| is_encrypted).map(|keys| keys.remove("sops"));
        entry.objects.insert(shown, digest::of_json(&spelling)[..DIGEST_DIGITS].to_owned());
        identities.extend(identity.map(|identity| (identity, document.at)));
    }
    // Its text may have a secret in the clear, whose digest must not be shown.
    entry
        .objects
        .values_mut()
        .chain(&mut entry.encrypted)
        .filter(|_| is_edited)
        .for_each(|digest| *digest = "edited".into());
    let is_valid = !has_errors(&found);
    findings.add_all(found);
    is_valid.then(|| Parsed { payload: Arc::new(Payload { entry, text: content, ends_line }), identities, text })
}

/// Whether the last thing in the file is a key or a `-` with nothing after it.
fn ends_without_value(documents: &[Node], content: &str) -> bool {
    let last = std::iter::successors(documents.last(), |node| match &node.content {
        Content::Map(entries) => entries.last().map(|entry| &entry.value),
        Content::List(items) => items.last(),
        Content::Null | Content::Scalar { .. } => None,
    });
    let line = content.trim_end().lines().last().unwrap_or_default().trim();
    let is_open = !line.starts_with('#') && (line.ends_with(':') || line == "-");
    is_open && last.last().is_some_and(|node| matches!(node.content, Content::Null))
}

/// All that can matter to Kubernetes, so not comments, layout or the order of keys. Quotes can change a value's type.
fn spelled(node: &Node) -> Value {
    match &node.content {
        Content::Null => Value::Null,
        Content::Scalar { text, plain } => json!(format!("{}{text}", if *plain { ' ' } else { '"' })),
        Content::List(items) => items.iter().map(spelled).collect(),
        Content::Map(entries) => entries.iter().map(|entry| (&*entry.key, spelled(&entry.value))).collect(),
    }
}
