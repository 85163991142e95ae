//! Errors and warnings for a terminal, each with its line of the manifest.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::base::diagnostic::Diagnostic;
use crate::base::text::{count, printable};

/// Beyond this many, the rest are usually the same mistake again.
const MOST_SHOWN: usize = 50;

pub fn text(diagnostics: &[Diagnostic]) -> String {
    let mut blocks: Vec<String> = diagnostics.iter().take(MOST_SHOWN).map(block).collect();
    if diagnostics.len() > MOST_SHOWN {
        blocks.push(format!("… and {} more, which `-o json` lists.\n", diagnostics.len() - MOST_SHOWN));
    }
    blocks.join("\n")
}

/// "2 errors, 1 warning", or nothing.
pub fn tally(diagnostics: &[Diagnostic]) -> String {
    let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count();
    let parts = [(errors, "error"), (diagnostics.len() - errors, "warning")];
    parts.into_iter().filter(|part| part.0 > 0).map(|(number, noun)| count(number, noun)).collect::<Vec<_>>().join(", ")
}

fn block(diagnostic: &Diagnostic) -> String {
    let level = if diagnostic.is_error() { Level::ERROR } else { Level::WARNING };
    let mut group = Group::with_title(level.primary_title(printable(&diagnostic.message)).id(diagnostic.code));
    if let Some(at) = &diagnostic.location {
        let line = &at.source_line;
        let offset = |column: usize| line.char_indices().nth(column).map_or(line.len(), |(offset, _)| offset);
        let start = at.column.saturating_sub(1);
        let marked = AnnotationKind::Primary.span(offset(start)..offset(start + at.width));
        group = group.element(Snippet::source(line).line_start(at.line).path(&at.file).annotation(marked));
    }
    if let Some(fix) = &diagnostic.fix {
        group = group.element(Level::HELP.with_name("fix").message(printable(fix)));
    }
    Renderer::styled().render(&[group]) + "\n"
}
