//! Values in a manifest that look like credentials.

use super::input::LONGEST_NAME;
use crate::base::credentials::{self, is_credential, is_literal_value};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::clipped;
use crate::base::yaml::{Content, Entry, Node, Position};

/// More warnings would only repeat the advice.
const MOST_REPORTED: usize = 100;

/// The keys whose content is passed on as written, and where a credential belongs instead.
const PLACES: [(&str, &str); 7] = [
    (
        "values",
        "put it in a Secret, install that with the cluster's `resources`, and name it in the chart's own key for a Secret, such as `existingSecret`",
    ),
    ("bootstrap", "put the file in a Secret and use `contentFrom`; a command can read it from that file"),
    (
        "bake",
        "every machine would have it, and so does an ISO; give it to the machines with `bootstrap` and `contentFrom`",
    ),
    ("patches", "put it in a Secret, and let the patch name that, as `contentFrom` and `secretKeyRef` do"),
    ("flags", "put it in a Secret, and mount that with a patch on the autoscaler's Deployment"),
    ("url", "use a URL that needs no credential"),
    ("repo", "use a URL without it, and give an OCI registry's login in `credentialsSecret`"),
];

pub struct Secret {
    pub at: Position,
    pub warning: Diagnostic,
}

pub fn find(tree: &Node) -> Vec<Secret> {
    let mut search = Search::default();
    search.visit(tree, "", None);
    search.found
}

#[derive(Default)]
struct Search<'a> {
    /// From the root to the node that is being visited.
    path: Vec<Step<'a>>,
    found: Vec<Secret>,
}

enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'a> Search<'a> {
    /// `name` is what the node is called. `fix` is set inside one of `PLACES`.
    fn visit(&mut self, node: &'a Node, name: &str, fix: Option<&'static str>) {
        match &node.content {
            _ if self.found.len() >= MOST_REPORTED => {}
            Content::Null => {}
            Content::Scalar { text, .. } => {
                if let Some(fix) = fix.filter(|_| holds_credential(name, text)) {
                    self.report(node.at, fix);
                }
            }
            Content::List(items) => {
                for (i, item) in items.iter().enumerate() {
                    // As in `args: [--password, x]`.
                    let flag = items[..i].last().and_then(text).filter(|flag| flag.starts_with("--"));
                    let flag = flag
                        .filter(|flag| !flag.contains('=') && text(item).is_some_and(|next| !next.starts_with('-')));
                    self.descend(Step::Index(i), item, flag.unwrap_or(name), fix);
                }
            }
            Content::Map(entries) => {
                for Entry { key, value, .. } in entries.iter() {
                    let is_anchor_holder = self.path.is_empty() && key.starts_with("x-");
                    if is_anchor_holder || &**key == "contentFrom" {
                        continue;
                    }
                    let name = if &**key == "value" { name_beside(entries).unwrap_or(name) } else { key };
                    let fix = fix.or_else(|| PLACES.iter().find(|place| *place.0 == **key).map(|place| place.1));
                    self.descend(Step::Key(key), value, name, fix);
                }
            }
        }
    }

    fn descend(&mut self, step: Step<'a>, node: &'a Node, name: &str, fix: Option<&'static str>) {
        self.path.push(step);
        self.visit(node, name, fix);
        self.path.pop();
    }

    fn report(&mut self, at: Position, fix: &str) {
        // Each alias leads to the same text.
        if self.found.iter().any(|secret| secret.at == at) {
            return;
        }
        let path = self.path.iter().fold(Path::root(), |path, step| match step {
            Step::Key(key) => path.join(clipped(*key, LONGEST_NAME)),
            Step::Index(i) => path.join(i),
        });
        let message = format!("`{path}` looks like a credential, and anyone who can read the manifest can read it");
        self.found.push(Secret { at, warning: Diagnostic::warning("credential", &path, message).with_fix(fix) });
    }
}

fn text(node: &Node) -> Option<&str> {
    match &node.content {
        Content::Scalar { text, .. } => Some(text),
        _ => None,
    }
}

/// `{name: …, value: …}` and `{op: add, path: …, value: …}` name their value.
fn name_beside(entries: &[Entry]) -> Option<&str> {
    entries.iter().filter(|entry| ["name", "path"].contains(&&*entry.key)).find_map(|entry| text(&entry.value))
}

fn holds_credential(name: &str, value: &str) -> bool {
    let is_named = name.len() <= LONGEST_NAME && is_credential(name) && is_literal_value(value);
    (is_named && !names_a_secret(name, value)) || !credentials::spans(value).is_empty()
}

/// `authSecret: registry-login` is far more likely the name of a Kubernetes Secret than a password.
fn names_a_secret(name: &str, value: &str) -> bool {
    let is_word = |word: &str| {
        let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
        !letters.is_empty() && letters.chars().all(|c| c.is_ascii_lowercase())
    };
    let name = name.to_lowercase();
    let is_reference = name.ends_with("secret") || name.ends_with("secretkey");
    is_reference && value.contains(['-', '.']) && value.split(['-', '.']).all(is_word)
}
