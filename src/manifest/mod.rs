//! Text to a checked `Lab`. Every finding names its line, and all findings come together.

mod characters;
mod check;
pub mod flags;
mod input;
pub mod labels;
pub mod limits;
mod listed;
mod numbers;
mod resolve;
mod secrets;
mod source_text;
pub mod spec;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde_json::Value;

use crate::base::diagnostic::{Diagnostic, MAX_FINDINGS, has_errors, too_many_findings};
use crate::base::path::Path;
use crate::base::yaml::{self, Content, Node};
use crate::model::desired;
use crate::model::entry::Payload;
use crate::model::files::Files;
use input::{Input, Reader};
use source_text::SourceText;

pub use resolve::autoscaler_name;

/// A manifest that has passed every offline check.
#[derive(Debug)]
pub struct Lab {
    spec: spec::Lab,
    clusters: Vec<desired::Cluster>,
    warnings: Vec<Diagnostic>,
    text: SourceText,
    tree: Node,
    payloads: listed::Payloads,
}

impl Lab {
    /// Reads and checks a manifest. `file_name` only labels the diagnostics.
    ///
    /// # Errors
    /// Every error and warning found, in the order of the file.
    pub fn parse(file_name: &str, content: impl AsRef<[u8]>) -> Result<Self, Vec<Diagnostic>> {
        let unreadable = |fault| vec![SourceText::new(file_name, String::new()).explain(fault)];
        let mut text = SourceText::new(file_name, yaml::decode(content.as_ref()).map_err(unreadable)?);
        let (tree, faults) = yaml::parse(&text.content);
        let secrets = tree.as_ref().map(secrets::find).unwrap_or_default();
        text.secrets = secrets.iter().map(|secret| secret.at).collect();
        let mut found: Vec<_> = faults.into_iter().map(|fault| text.explain(fault)).collect();
        let Some(tree) = tree else {
            found.extend((found.len() >= MAX_FINDINGS).then(too_many_findings));
            return Err(found);
        };

        let mut reader = Reader::default();
        let checked = read(&tree, &mut reader).map(|mut spec| {
            reader.findings.extend(drop_unfinished_removal(&mut spec, &tree, &text).map(|warning| (warning, None)));
            let (clusters, findings) = check::lab(&spec);
            reader.findings.extend(findings.into_iter().map(|finding| (finding, None)));
            (spec, clusters)
        });
        let is_cut_short = reader.findings.len() >= MAX_FINDINGS;
        let secrets = secrets.into_iter().map(|secret| (secret.warning, Some(secret.at)));
        let altered = numbers::find(&tree).into_iter().chain(characters::find(&tree));
        let altered = altered.map(|(warning, at)| (warning, Some(at)));
        for (mut finding, at) in reader.findings.into_iter().chain(secrets).chain(altered) {
            let at = at.unwrap_or_else(|| tree.locate(finding.path.segments()));
            text.locate(&mut finding, at);
            found.push(finding);
        }
        found.sort_by_key(|finding| finding.location.as_ref().map(|at| (at.line, at.column)));
        // A mistake under an anchor is found once for each alias.
        found.dedup_by(|a, b| a.location == b.location && a.message == b.message);
        found.extend(is_cut_short.then(too_many_findings));
        match checked {
            Some((spec, clusters)) if !has_errors(&found) => {
                Ok(Self { spec, clusters, warnings: found, text, tree, payloads: Default::default() })
            }
            _ => Err(found),
        }
    }

    /// Checks and adds the files that it lists under `manifests`.
    pub(crate) fn with_files(mut self, files: &Files) -> Result<Self, Vec<Diagnostic>> {
        let (mut found, file_name) = (Vec::new(), &self.text.file_name);
        // As `labs/` in `labs/lab.yaml`, and `HEAD:` in `HEAD:lab.yaml`.
        let folder = file_name.rfind(['/', ':']).map_or("", |end| &file_name[..=end]);
        self.payloads = listed::read(&self.spec, files, folder, &mut found);
        self.locate(&mut found);
        self.warnings.extend(found);
        if has_errors(&self.warnings) { Err(self.warnings) } else { Ok(self) }
    }

    /// Whether it lists files, and `with_files` has not added them.
    pub(crate) fn lacks_files(&self) -> bool {
        listed::lists(&self.spec).any(|(cluster, _)| !self.payloads.contains_key(&cluster))
    }

    /// The files of the cluster at this path, built or attached.
    pub(crate) fn payloads(&self, cluster: &Path) -> &[Arc<Payload>] {
        self.payloads.get(cluster).map_or(&[], Vec::as_slice)
    }

    /// What the offline checks warn of.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// Adds the warnings that only the objects can show.
    pub(crate) fn add_warnings(&mut self, mut warnings: Vec<Diagnostic>) {
        self.locate(&mut warnings);
        self.warnings.append(&mut warnings);
        self.warnings.sort_by_key(|warning| warning.line().unwrap_or(usize::MAX));
    }

    pub(crate) fn has_key(&self, path: &Path) -> bool {
        self.tree.has(path.segments())
    }

    pub(crate) fn spec(&self) -> &spec::Lab {
        &self.spec
    }

    pub(crate) fn clusters(&self) -> &[desired::Cluster] {
        &self.clusters
    }

    pub(crate) fn last_cluster(&self) -> Option<Path> {
        let position = |path: &Path| {
            let at = self.tree.locate(path.segments());
            (at.line, at.column)
        };
        let attached = self.spec.attached.keys().map(|name| Path::parse("attached").join(name));
        self.clusters.iter().map(|cluster| cluster.path.clone()).chain(attached).max_by_key(position)
    }

    /// Gives each diagnostic the line of its path, and hides the credentials that it quotes.
    pub(crate) fn locate(&self, diagnostics: &mut [Diagnostic]) {
        for diagnostic in diagnostics.iter_mut().filter(|diagnostic| diagnostic.location.is_none()) {
            if diagnostic.path.is_root() {
                source_text::mask(diagnostic);
            } else {
                self.text.locate(diagnostic, self.tree.locate(diagnostic.path.segments()));
            }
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
    // A newer format would otherwise show as many unknown keys.
    if let Content::Map(entries) = &tree.content
        && let Some(version) = entries.iter().find(|entry| &*entry.key == "version")
    {
        spec::FormatVersion::read(&version.value, &Path::parse("version"), reader)?;
    }
    spec::Lab::read(tree, &Path::root(), reader)
}

/// `clusters.lab1.pools.old`, cut short, would read as `clusters.lab1`.
fn drop_unfinished_removal(spec: &mut spec::Lab, tree: &Node, text: &SourceText) -> Option<Diagnostic> {
    let last = spec.removed.len().checked_sub(1)?;
    let path = Path::parse("removed").join(last);
    let is_on_last_line = tree.locate(path.segments()).line == text.line_count();
    let ends_the_file = text.content.trim_end_matches('.').ends_with(&spec.removed[last].0.to_string());
    let entry = spec.removed.pop_if(|_| is_on_last_line && ends_the_file)?;
    let message = format!("the file ends in the middle of this line, so `{}` may be cut short and is ignored", entry.0);
    Some(Diagnostic::warning("unfinished-line", &path, message).with_fix("end the file with a line break"))
}
