//! The text of a manifest, as diagnostics quote it: without its credentials.

use std::ops::Range;
use std::sync::OnceLock;

use crate::base::credentials::{self, HIDDEN};
use crate::base::diagnostic::{Diagnostic, Location};
use crate::base::path::Path;
use crate::base::yaml::{Fault, Position};

/// In characters.
const LONGEST_SHOWN: usize = 400;

#[derive(Debug)]
pub struct SourceText {
    pub file_name: String,
    pub content: String,
    line_starts: Vec<usize>,
    /// The bytes that read as credentials. Most manifests get no diagnostic, and never need them.
    spans: OnceLock<Vec<Range<usize>>>,
    /// The credentials that the parsed tree shows, which YAML has many ways to spell.
    pub secrets: Vec<Position>,
}

impl SourceText {
    pub fn new(file_name: &str, content: String) -> Self {
        let line_starts = std::iter::once(0).chain(content.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { file_name: file_name.to_owned(), content, line_starts, spans: OnceLock::new(), secrets: Vec::new() }
    }

    pub fn line_count(&self) -> usize {
        self.line_starts.len()
    }

    pub fn explain(&self, fault: Fault) -> Diagnostic {
        let mut error = Diagnostic::error(fault.code, &Path::root(), fault.message).with_fix(fault.fix);
        self.locate(&mut error, fault.at);
        error
    }

    /// Gives a diagnostic its line, and hides the credentials that it quotes.
    pub fn locate(&self, diagnostic: &mut Diagnostic, at: Position) {
        let Position { line, column, width } = at;
        let start = self.line_starts.get(line.saturating_sub(1)).copied().unwrap_or(self.content.len());
        let end = self.line_starts.get(line).map_or(self.content.len(), |next| next - 1).max(start);
        let text = &self.content[start..end];
        let secrets: Vec<_> = self.secrets.iter().filter(|secret| secret.line == line).map(columns).collect();
        let shown = text.char_indices().zip(1..).take(LONGEST_SHOWN).map(|((offset, c), column)| {
            let is_secret = secrets.iter().any(|secret| secret.contains(&column));
            if is_secret || self.span_in(start + offset..start + offset + 1).is_some() { '*' } else { c }
        });
        let source_line = shown.collect();
        diagnostic.location =
            Some(Box::new(Location { file: self.file_name.clone(), line, column, width, source_line }));

        // A message may quote the marked text without the name that shows it to be a credential.
        let offset =
            |column: usize| start + text.char_indices().nth(column.saturating_sub(1)).map_or(text.len(), |(at, _)| at);
        let marked = offset(column)..offset(column + width);
        let is_secret = secrets.iter().any(|secret| secret.contains(&column));
        if let Some(secret) = self.span_in(marked.clone()).or(is_secret.then_some(marked)) {
            diagnostic.message = without_quotes_of(&self.content[secret], &diagnostic.message);
        }
        mask(diagnostic);
    }

    /// The first credential that overlaps these bytes.
    fn span_in(&self, bytes: Range<usize>) -> Option<Range<usize>> {
        let spans = self.spans.get_or_init(|| credentials::spans(&self.content));
        spans.get(spans.partition_point(|span| span.end <= bytes.start)).filter(|span| span.start < bytes.end).cloned()
    }
}

/// Hides what reads as a credential in the message, and in a key that lacks the space after its colon.
pub fn mask(diagnostic: &mut Diagnostic) {
    diagnostic.message = credentials::masked(&diagnostic.message);
    let segments = diagnostic.path.segments().iter();
    diagnostic.path = segments.fold(Path::root(), |path, segment| path.join(credentials::masked(segment)));
}

/// A value that goes on in the next line has a width of 1, and takes the rest of its first line.
fn columns(secret: &Position) -> Range<usize> {
    secret.column..if secret.width == 1 { usize::MAX } else { secret.column + secret.width }
}

/// Messages put the manifest's text in backticks, and may clip it.
fn without_quotes_of(secret: &str, message: &str) -> String {
    let secret = secret.trim_matches(['"', '\'']);
    if secret.contains('`') {
        return message.replace(secret, HIDDEN);
    }
    let part = |(i, part): (usize, &str)| match part {
        _ if i % 2 == 0 || part.is_empty() || secret.is_empty() => part.to_owned(),
        _ if secret.contains(part) => HIDDEN.to_owned(),
        _ => part.replace(secret, HIDDEN),
    };
    message.split('`').enumerate().map(part).collect::<Vec<_>>().join("`")
}
