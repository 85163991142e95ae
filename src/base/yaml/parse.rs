//! Text to a tree, within fixed limits.

use std::collections::HashMap;
use std::sync::Arc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, Span, Tag};

use super::tree::{Content, Entry, Node, Position};
use crate::base::diagnostic::MAX_FINDINGS;

pub const MAX_BYTES: usize = 4 << 20;
pub const MAX_DEPTH: usize = 64;
/// The two bounds on a document with every alias written out.
const MAX_VALUES: usize = 1_000_000;
const MAX_TEXT: usize = 4 * MAX_BYTES;

/// Something wrong with the text itself.
#[derive(Debug)]
pub struct Fault {
    pub code: &'static str,
    pub at: Position,
    pub message: String,
    pub fix: String,
}

impl Fault {
    pub(super) fn new(code: &'static str, at: Position, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { code, at, message: message.into(), fix: fix.into() }
    }
}

/// The document, unless a fault ended the parse, and every fault found.
pub fn parse(text: &str) -> (Option<Node>, Vec<Fault>) {
    let mut builder = Builder::default();
    match builder.consume(text) {
        Ok(()) => {
            let empty = Node { content: Content::Null, at: Position::START };
            (Some(builder.documents.pop().unwrap_or(empty)), builder.faults)
        }
        Err(fatal) => {
            builder.faults.push(fatal);
            (None, builder.faults)
        }
    }
}

/// Every document that is not empty, or the file's first fault. The limits are for all of them together.
pub fn parse_documents(text: &str) -> Result<Vec<Node>, Fault> {
    Builder::default().all_documents(text)
}

/// The same, but `<<` is a key like any other.
pub fn parse_documents_unmerged(text: &str) -> Result<Vec<Node>, Fault> {
    Builder { keeps_merge_keys: true, ..Builder::default() }.all_documents(text)
}

/// The size and depth of a value, with its aliases written out.
#[derive(Clone, Copy, Default)]
struct Extent {
    values: usize,
    text: usize,
    depth: usize,
}

struct OpenCollection {
    is_map: bool,
    anchor: usize,
    at: Position,
    /// For a map: key, value, key, value.
    children: Vec<Node>,
    extent: Extent,
}

#[derive(Default)]
struct Builder {
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, (Node, Extent)>,
    total: Extent,
    takes_several: bool,
    keeps_merge_keys: bool,
    documents: Vec<Node>,
    faults: Vec<Fault>,
}

impl Builder {
    fn all_documents(mut self, text: &str) -> Result<Vec<Node>, Fault> {
        self.takes_several = true;
        let fatal = self.consume(text).err();
        self.faults.into_iter().chain(fatal).min_by_key(|fault| fault.at.line).map_or(Ok(self.documents), Err)
    }

    fn consume(&mut self, text: &str) -> Result<(), Fault> {
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| syntax_fault(&error, text))?;
            let at = position(span);
            self.refuse_custom_tag(event.tag(), at);
            match event {
                Event::Scalar(text, style, anchor, tag) => {
                    let plain =
                        style == ScalarStyle::Plain && !tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    let extent = Extent { values: 1, text: text.len(), depth: 0 };
                    let content = match &*text {
                        "" | "~" | "null" | "Null" | "NULL" if plain => Content::Null,
                        text => Content::Scalar { text: text.into(), plain },
                    };
                    self.count(extent, at)?;
                    self.attach(Node { content, at }, anchor, extent)?;
                }
                Event::Alias(anchor) => {
                    let (node, extent) = self.anchors.get(&anchor).cloned().ok_or_else(|| {
                        Fault::new(
                            "syntax",
                            at,
                            "this alias is inside its own anchor",
                            "move it out of the anchored block",
                        )
                    })?;
                    self.count(extent, at)?;
                    self.attach(node, 0, extent)?;
                }
                Event::SequenceStart(_, anchor, _) => self.start(false, anchor, at)?,
                Event::MappingStart(_, anchor, _) => self.start(true, anchor, at)?,
                Event::SequenceEnd | Event::MappingEnd => self.end()?,
                _ => {}
            }
            if self.faults.len() == MAX_FINDINGS
                && let Some(last) = self.faults.pop()
            {
                return Err(last);
            }
        }
        Ok(())
    }

    fn report(&mut self, fault: Fault) {
        if self.faults.len() < MAX_FINDINGS {
            self.faults.push(fault);
        }
    }

    fn refuse_custom_tag(&mut self, tag: Option<&Tag>, at: Position) {
        // Go's library, and so sops, writes a merge key as `!!merge <<`.
        if tag.is_some_and(|tag| !tag.is_yaml_core_schema() && tag.to_string() != "tag:yaml.org,2002:merge") {
            // Not quoted, since it may be a password that starts with `!`.
            let message = "the `!` before this starts a YAML tag, and labform has none";
            self.report(Fault::new("syntax", at, message, "put text that starts with `!` in quotes"));
        }
    }

    fn count(&mut self, extent: Extent, at: Position) -> Result<(), Fault> {
        self.total.values += extent.values;
        self.total.text += extent.text;
        if self.open.len() + extent.depth > MAX_DEPTH {
            return Err(too_deep(at));
        }
        if self.total.values > MAX_VALUES || self.total.text > MAX_TEXT {
            let message = format!(
                "with its aliases written out, the file passes the limit of {MAX_VALUES} values or {} MiB",
                MAX_TEXT >> 20
            );
            return Err(Fault::new("limit", at, message, "use fewer aliases of large anchors"));
        }
        Ok(())
    }

    fn start(&mut self, is_map: bool, anchor: usize, at: Position) -> Result<(), Fault> {
        let extent = Extent { values: 1, text: 0, depth: 1 };
        self.count(extent, at)?;
        self.open.push(OpenCollection { is_map, anchor, at, children: Vec::new(), extent });
        Ok(())
    }

    fn end(&mut self) -> Result<(), Fault> {
        let Some(done) = self.open.pop() else { return Ok(()) };
        let content =
            if done.is_map { Content::Map(self.entries(&done.children)) } else { Content::List(done.children.into()) };
        self.attach(Node { content, at: done.at }, done.anchor, done.extent)
    }

    fn attach(&mut self, node: Node, anchor: usize, extent: Extent) -> Result<(), Fault> {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), extent));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.extent.values += extent.values;
                parent.extent.text += extent.text;
                parent.extent.depth = parent.extent.depth.max(extent.depth + 1);
                parent.children.push(node);
            }
            // An extra `---` makes an empty document, which is safe to ignore.
            None if matches!(node.content, Content::Null) => {}
            None if self.takes_several || self.documents.is_empty() => self.documents.push(node),
            None => {
                let fix = "remove the `---` above it, or keep one lab per file";
                return Err(Fault::new("syntax", node.at, "a second YAML document starts here", fix));
            }
        }
        Ok(())
    }

    /// Pairs keys with values. A map's own keys win over merged ones, and earlier merges over later.
    fn entries(&mut self, children: &[Node]) -> Arc<[Entry]> {
        let mut entries = Vec::with_capacity(children.len() / 2);
        let mut merged = Vec::new();
        let mut lines: HashMap<Arc<str>, usize> = HashMap::new();
        for [key, value] in children.as_chunks::<2>().0 {
            match &key.content {
                Content::Scalar { text, plain: true } if &**text == "<<" && !self.keeps_merge_keys => {
                    self.merge(value, &mut merged)
                }
                Content::Scalar { text, .. } => match lines.insert(text.clone(), key.at.line) {
                    None => entries.push(Entry { key: text.clone(), key_at: key.at, value: value.clone() }),
                    Some(first) => {
                        let (message, fix) =
                            (format!("`{text}` is given twice"), format!("keep this one or line {first}"));
                        self.report(Fault::new("duplicate-key", key.at, message, fix));
                    }
                },
                _ => {
                    let fix = "if this is text with `{{`, `[` or `: ` in it, put it in quotes";
                    self.report(Fault::new("syntax", key.at, "a key must be text", fix));
                }
            }
        }
        entries.extend(merged.into_iter().filter(|entry| lines.insert(entry.key.clone(), 0).is_none()));
        entries.into()
    }

    fn merge(&mut self, source: &Node, merged: &mut Vec<Entry>) {
        match &source.content {
            Content::Map(entries) => merged.extend_from_slice(entries),
            Content::List(sources) => sources.iter().for_each(|source| self.merge(source, merged)),
            _ => self.report(Fault::new("syntax", source.at, "`<<` merges only maps", "write `<<: *anchor`")),
        }
    }
}

fn position(span: Span) -> Position {
    let on_one_line = span.start.line() == span.end.line();
    let width = if on_one_line { span.end.col().saturating_sub(span.start.col()) } else { 1 };
    Position { line: span.start.line(), column: span.start.col() + 1, width: width.max(1) }
}

fn too_deep(at: Position) -> Fault {
    Fault::new("limit", at, format!("values are nested deeper than the limit of {MAX_DEPTH}"), "flatten them")
}

fn syntax_fault(error: &ScanError, text: &str) -> Fault {
    let at = Position { line: error.marker().line(), column: error.marker().col() + 1, width: 1 };
    let info = error.info();
    // The scanner looks ahead, and may reach its own, higher limit before we see the first bracket.
    if info.contains("recursion limit") || info.contains("nesting") {
        return too_deep(at);
    }
    // A no-break space after a colon makes the line plain text, so the parser fails on a later line.
    if let Some((i, line)) = text.lines().take(at.line).enumerate().find(|(_, line)| line.contains(":\u{a0}")) {
        let at = Position { line: i + 1, column: line.chars().take_while(|c| *c != '\u{a0}').count() + 1, width: 1 };
        return Fault::new("syntax", at, "this is a no-break space, as copied from a web page", "type a plain space");
    }
    let line = text.lines().nth(at.line.saturating_sub(1)).unwrap_or_default();
    let fix = if line.trim_start_matches(' ').starts_with(['\t', '\u{a0}']) {
        "indent with plain spaces"
    } else if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| line.starts_with(marker)) {
        "finish the merge: this is a conflict marker"
    } else if line.starts_with("```") {
        "remove this line: it is Markdown's code fence"
    } else if info.contains("anchor") {
        "define the anchor with `&name` above its first use, or put text that starts with `*` in quotes"
    } else {
        "check the indentation, brackets and quotes here and just above; text with `: ` or ` #` in it needs quotes"
    };
    Fault::new("syntax", at, format!("this is not valid YAML: {info}"), fix)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn json_of(text: &str) -> serde_json::Value {
        let (node, faults) = parse(text);
        assert!(faults.is_empty(), "{faults:?}");
        node.unwrap().to_json()
    }

    #[test]
    fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
        let value = json_of("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}");
        assert_eq!(value["c"], json!({"x": 3, "y": 1, "z": 2}));
    }

    #[test]
    fn untyped_values_are_not_coerced() {
        assert_eq!(
            json_of("[yes, n, 0700, 1_000, '1', !!str 2, 3, -1.5, true, ~, 123456789012345678901234567890]"),
            json!(["yes", "n", "0700", "1_000", "1", "2", 3, -1.5, true, null, "123456789012345678901234567890"])
        );
    }

    #[test]
    fn every_duplicate_key_is_reported() {
        let lines: Vec<_> = parse("a: 1\na: 2\nb: {c: 1, c: 2}\n").1.iter().map(|fault| fault.at.line).collect();
        assert_eq!(lines, [3, 2]);
    }

    #[test]
    fn several_documents_are_read_without_the_empty_ones() {
        let documents = parse_documents("---\na: 1\n---\n# nothing\n---\nb: 2\n...\n").unwrap();
        let read: Vec<_> = documents.iter().map(|node| (node.at.line, node.to_json())).collect();
        assert_eq!(read, [(2, json!({"a": 1})), (6, json!({"b": 2}))]);
        let fault = parse_documents("a: 1\n---\nb: 1\nb: 2\n---\nc: [\n").unwrap_err();
        assert_eq!((fault.code, fault.at.line, fault.at.column), ("duplicate-key", 4, 1));
    }

    #[test]
    fn depth_counts_through_aliases() {
        let nest = |inner: &str| format!("{}{inner}{}", "[".repeat(40), "]".repeat(40));
        let (node, faults) = parse(&format!("a: &a {}\nb: {}", nest("1"), nest("*a")));
        assert!(node.is_none() && faults[0].message.contains("limit of 64"), "{faults:?}");
    }
}
