//! Writes a draft as people write YAML: keys in the manual's order, short things on one line, comments beside them.

use serde_json::Value;

use super::{Draft, items};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::printable;
use crate::base::yaml;
use crate::model::kind::ObjectKey;

const WIDTH: usize = 110;
const COMMENT_COLUMN: usize = 40;
/// Other keys follow these, in alphabetical order.
const ORDER: &str = "op kind as from repo chart version release name namespace path proxmox cluster templates kubernetes vmids \
    clusters template enabled objectName endpoint kubeVip vmidRange resourcePool zoneLabel sshKeys network bridge vlan mtu subnet gateway \
    dns addresses pods services cni kubeProxy loadBalancer controlPlane replicas min max nodes cores sockets memory disk perNode labels taints \
    pools autoscaler addons resources healthCheck owner permissions files preCommands postCommands";
const LAST: [&str; 3] = ["bootstrap", "patches", "adopt"];
/// Maps that read better with a line for each key, however short they are.
const SECTIONS: [&str; 5] = ["proxmox", "nodes", "perNode", "autoscaler", "addons"];

pub fn preamble(cluster: &ObjectKey, verdict: &str, findings: &[Diagnostic]) -> String {
    let mut lines = vec![format!("# Imported from the Cluster {}/{}.", cluster.namespace, cluster.name)];
    lines.extend(wrapped(verdict, "# ", "# "));
    lines.extend((!findings.is_empty()).then(|| "#".to_owned()));
    for finding in findings {
        lines.extend(wrapped(&finding.message, "# - ", "#   "));
        lines.extend(finding.fix.iter().flat_map(|fix| wrapped(fix, "#     ", "#     ")));
    }
    lines.join("\n") + "\n\n"
}

fn wrapped(text: &str, first: &str, rest: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in printable(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
            Some(_) => lines.push(format!("{rest}{word}")),
            None => lines.push(format!("{first}{word}")),
        }
    }
    lines
}

pub fn write(draft: &Draft, preamble: &str) -> String {
    let mut writer = Writer { draft, text: preamble.to_owned() };
    for (key, value) in ordered(&draft.document) {
        if value.is_object() || value.is_array() {
            writer.text.push('\n');
        }
        writer.entry(&format!("{key}:"), value, &Path::root().join(key), 0);
    }
    writer.text
}

struct Writer<'a> {
    draft: &'a Draft,
    text: String,
}

impl Writer<'_> {
    fn line(&mut self, line: &str, comment: Option<&String>) {
        self.text += &match comment {
            Some(comment) => format!("{line:<COMMENT_COLUMN$}  # {}\n", printable(comment).replace('\n', " ")),
            None => format!("{line}\n"),
        };
    }

    /// `head` is the line up to the value, and `indent` the column of its key or dash.
    fn entry(&mut self, head: &str, value: &Value, path: &Path, indent: usize) {
        let comment = self.draft.comments.get(path);
        let inner = " ".repeat(indent + 2);
        if let Some(block) = value.as_str().filter(|text| fits_block(text)) {
            self.line(&format!("{head} |"), comment);
            for line in block.lines() {
                self.line(&if line.is_empty() { String::new() } else { format!("{inner}{line}") }, None);
            }
        } else if let Some(inline) = self.inline(value, path, WIDTH.saturating_sub(head.len() + 1)) {
            self.line(&format!("{head} {inline}"), comment);
        } else if value.is_array() {
            self.line(head, comment);
            for (index, item) in items(value).iter().enumerate() {
                self.entry(&format!("{inner}-"), item, &path.join(index), indent + 2);
            }
        } else {
            // The first key of a list's item shares the line of its dash.
            let is_item = head.ends_with('-');
            if !is_item {
                self.line(head, comment);
            } else if let Some(comment) = comment {
                self.line(&format!("{}# {comment}", " ".repeat(indent)), None);
            }
            for (index, (key, value)) in ordered(value).into_iter().enumerate() {
                let start = if is_item && index == 0 { format!("{head} ") } else { inner.clone() };
                self.entry(&format!("{start}{}:", scalar(key)), value, &path.join(key), indent + 2);
            }
        }
    }

    fn inline(&self, value: &Value, path: &Path, width: usize) -> Option<String> {
        let text = flow(value);
        if items(value).is_empty() && ordered(value).is_empty() {
            return Some(text);
        }
        let segments = path.segments();
        let is_named = |depth: usize, keys: &[&str]| {
            segments.len().checked_sub(depth).is_some_and(|at| keys.contains(&segments[at].as_str()))
        };
        let is_section =
            value.is_object() && (is_named(1, &SECTIONS) || is_named(2, &["templates", "pools", "patches"]));
        let has_comment = |at: &Path| {
            at != path && path.covers(at) && self.draft.document.pointer(&super::pointer(at.segments())).is_some()
        };
        let is_list_of_maps = items(value).len() > 1 && items(value).iter().any(Value::is_object);
        let is_short = text.len() <= width && !text.contains("\\n") && !is_list_of_maps;
        let is_top = segments.len() == 1 && value.is_object();
        (is_short && !is_section && !is_top && !self.draft.comments.keys().any(has_comment)).then_some(text)
    }
}

fn ordered(map: &Value) -> Vec<(&String, &Value)> {
    let rank = |key: &str| {
        let last = LAST.iter().position(|known| *known == key);
        (last, ORDER.split(' ').position(|known| known == key).unwrap_or(usize::MAX))
    };
    let mut entries: Vec<_> = super::entries(map).collect();
    entries.sort_by_cached_key(|(key, _)| rank(key));
    entries
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(_) => {
            let pairs = ordered(value).into_iter().map(|(key, value)| format!("{}: {}", scalar(key), flow(value)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        _ => value.to_string(),
    }
}

/// Bare where that is safe both on its own and between brackets.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " -_./:=+@%~".contains(c))
        && !text.ends_with([':', ' '])
        && !text.contains(": ");
    // No YAML takes an address or a three-part version for a number, though the printer quotes them.
    let is_dotted = text.matches('.').count() > 1 && text.chars().all(|c| c.is_ascii_digit() || c == '.');
    if is_plain && (is_dotted || yaml::print(&text.into()).trim_end() == text) {
        return text.to_owned();
    }
    // JSON leaves bare some characters that YAML takes for line breaks, or refuses.
    let needs_escape = |c: char| c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c);
    let escaped = |c: char| if needs_escape(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    Value::from(text).to_string().chars().map(escaped).collect()
}

fn fits_block(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_graphic())
        && text.strip_suffix('\n').is_some_and(|body| !body.ends_with(char::is_whitespace))
        && text.chars().all(|c| c.is_ascii_graphic() || " \n\t".contains(c))
}
