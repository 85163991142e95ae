//! Text to a checked `Lab`. Every finding names its line, and all findings come together.

mod check;
pub mod flags;
mod input;
pub mod labels;
mod resolve;
pub mod spec;
#[cfg(test)]
mod tests;

use serde_json::Value;

use crate::base::diagnostic::{Diagnostic, Location, has_errors};
use crate::base::path::Path;
use crate::base::yaml::{self, Content, Fault, Node, Position};
use crate::model::desired;
use input::{Input, Reader};

pub use resolve::autoscaler_name;

/// A manifest that has passed every offline check.
#[derive(Debug)]
pub struct Lab {
    spec: spec::Lab,
    clusters: Vec<desired::Cluster>,
    warnings: Vec<Diagnostic>,
    text: Text,
    tree: Node,
}

impl Lab {
    /// Reads and checks a manifest. `file_name` only labels the diagnostics.
    ///
    /// # Errors
    /// Every error and warning found, in the order of the file.
    pub fn parse(file_name: &str, content: impl AsRef<[u8]>) -> Result<Self, Vec<Diagnostic>> {
        let mut text = Text::new(file_name, String::new());
        text = Text::new(file_name, yaml::decode(content.as_ref()).map_err(|fault| vec![text.explain(fault)])?);
        let (tree, faults) = yaml::parse(&text.content);
        let mut found: Vec<_> = faults.into_iter().map(|fault| text.explain(fault)).collect();
        let Some(tree) = tree else { return Err(found) };

        let mut reader = Reader::default();
        let checked = read(&tree, &mut reader).map(|mut spec| {
            reader.findings.extend(drop_unfinished_removal(&mut spec, &tree, &text).map(|warning| (warning, None)));
            let (clusters, findings) = check::lab(&spec);
            reader.findings.extend(findings.into_iter().map(|finding| (finding, None)));
            (spec, clusters)
        });
        for (mut finding, at) in reader.findings {
            finding.location = text.location(at.unwrap_or_else(|| tree.locate(finding.path.segments())));
            found.push(finding);
        }
        found.sort_by_key(|finding| finding.location.as_ref().map(|at| (at.line, at.column)));
        // A mistake under an anchor is found once for each alias.
        found.dedup_by(|a, b| a.location == b.location && a.message == b.message);
        match checked {
            Some((spec, clusters)) if !has_errors(&found) => Ok(Self { spec, clusters, warnings: found, text, tree }),
            _ => Err(found),
        }
    }

    /// What the offline checks warn of.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    pub(crate) fn spec(&self) -> &spec::Lab {
        &self.spec
    }

    pub(crate) fn clusters(&self) -> &[desired::Cluster] {
        &self.clusters
    }

    pub(crate) fn last_cluster(&self) -> Option<Path> {
        let position = |path: &&Path| {
            let at = self.tree.locate(path.segments());
            (at.line, at.column)
        };
        self.clusters.iter().map(|cluster| &cluster.path).max_by_key(position).cloned()
    }

    /// Gives each diagnostic the line of its path.
    pub(crate) fn locate(&self, diagnostics: &mut [Diagnostic]) {
        for diagnostic in diagnostics.iter_mut().filter(|d| d.location.is_none() && !d.path.is_root()) {
            diagnostic.location = self.text.location(self.tree.locate(diagnostic.path.segments()));
        }
    }
}

/// The JSON Schema of the format.
pub fn schema() -> Value {
    input::root_schema::<spec::Lab>()
}

fn read(tree: &Node, reader: &mut Reader) -> Option<spec::Lab> {
    if matches!(tree.content, Content::Null) {
        let empty = Diagnostic::error("empty", &Path::root(), "the file is empty");
        reader.report(empty.with_fix("`labform init` prints a first lab.yaml"), tree.at);
        return None;
    }
    // A newer format would otherwise show as a heap of unknown keys.
    if let Content::Map(entries) = &tree.content
        && let Some(version) = entries.iter().find(|entry| &*entry.key == "version")
    {
        spec::FormatVersion::read(&version.value, &Path::parse("version"), reader)?;
    }
    spec::Lab::read(tree, &Path::root(), reader)
}

/// `clusters.lab1.pools.old`, cut short, would read as `clusters.lab1`.
fn drop_unfinished_removal(spec: &mut spec::Lab, tree: &Node, text: &Text) -> Option<Diagnostic> {
    let last = spec.removed.len().checked_sub(1)?;
    let path = Path::parse("removed").join(last);
    let is_on_last_line = tree.locate(path.segments()).line == text.line_starts.len();
    let ends_the_file = text.content.trim_end_matches('.').ends_with(&spec.removed[last].0.to_string());
    let entry = spec.removed.pop_if(|_| is_on_last_line && ends_the_file)?;
    let message = format!("the file ends in the middle of this line, so `{}` may be cut short and is ignored", entry.0);
    Some(Diagnostic::warning("unfinished-line", &path, message).with_fix("end the file with a line break"))
}

#[derive(Debug)]
struct Text {
    file_name: String,
    content: String,
    line_starts: Vec<usize>,
}

impl Text {
    fn new(file_name: &str, content: String) -> Self {
        let line_starts = std::iter::once(0).chain(content.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { file_name: file_name.to_owned(), content, line_starts }
    }

    fn location(&self, at: Position) -> Option<Box<Location>> {
        const LONGEST_SHOWN: usize = 400;
        let start = self.line_starts.get(at.line.saturating_sub(1)).copied().unwrap_or(self.content.len());
        let source_line = self.content[start..].chars().take(LONGEST_SHOWN).take_while(|&c| c != '\n').collect();
        let Position { line, column, width } = at;
        Some(Box::new(Location { file: self.file_name.clone(), line, column, width, source_line }))
    }

    fn explain(&self, fault: Fault) -> Diagnostic {
        let diagnostic = Diagnostic::error(fault.code, &Path::root(), fault.message).with_fix(fault.fix);
        Diagnostic { location: self.location(fault.at), ..diagnostic }
    }
}
