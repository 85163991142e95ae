//! The manifest that a command is given.

use std::fs::File;
use std::io::Read;
use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use clap::ValueHint;

use super::output::{self, Format};
use super::{Exit, Failure};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::yaml::MAX_BYTES;
use crate::manifest::Lab;
use crate::model::files::Files;
use crate::model::revision::Revision;
use crate::reconcile::Target;
use crate::report;
use crate::source::{describe_file, read_files};

pub const DEFAULT_FILE: &str = "lab.yaml";

#[derive(clap::Args)]
#[group(id = "manifest")]
pub struct Args {
    /// The manifest; - reads standard input
    #[arg(short, long, default_value = DEFAULT_FILE, value_hint = ValueHint::FilePath)]
    pub file: PathBuf,
}

impl Args {
    pub fn load(&self) -> Result<Loaded, Vec<Diagnostic>> {
        self.parse()?.expand()
    }

    pub fn parse(&self) -> Result<Parsed, Vec<Diagnostic>> {
        let content = read(&self.file)?;
        let files = read_files(&self.file, &content).into();
        Parsed::new(&self.file, content, files)
    }
}

pub struct Parsed {
    file: PathBuf,
    content: Vec<u8>,
    files: Arc<Files>,
    pub lab: Lab,
}

impl Parsed {
    fn new(file: &FilePath, content: Vec<u8>, files: Arc<Files>) -> Result<Self, Vec<Diagnostic>> {
        Ok(Self { lab: Lab::parse(&label(file), &content)?, file: file.to_owned(), content, files })
    }

    pub fn expand(self) -> Result<Loaded, Vec<Diagnostic>> {
        let Self { file, content, files, lab } = self;
        Ok(Loaded { target: Target::expand(lab, &files, None)?, file, content, files })
    }
}

pub struct Loaded {
    pub file: PathBuf,
    pub content: Vec<u8>,
    /// Those that it lists under `manifests`.
    pub files: Arc<Files>,
    pub target: Target,
}

impl Loaded {
    pub fn new(file: &FilePath, content: Vec<u8>, files: Arc<Files>) -> Result<Self, Vec<Diagnostic>> {
        Parsed::new(file, content, files)?.expand()
    }

    pub fn revision(&self) -> Revision {
        describe_file(&self.file, &self.content, &self.files)
    }
}

/// A failure that stops a command, as a finding, so that `-o json` has the same shape whatever goes wrong.
pub fn fatal(code: &'static str, error: impl ToString) -> Vec<Diagnostic> {
    vec![Diagnostic::error(code, &Path::root(), error.to_string())]
}

/// Reports the findings that kept a command from its work.
pub fn refuse(format: Format, lab: Option<&str>, findings: &[Diagnostic]) -> Result<Exit, Failure> {
    match format {
        Format::Text => output::note(&report::diagnostics::text(findings)),
        Format::Json => output::print_json(&report::json::findings(lab, findings))?,
    }
    Ok(Exit::Failed)
}

/// Reads just enough of a huge file for the loader to refuse it.
pub fn read(file: &FilePath) -> Result<Vec<u8>, Vec<Diagnostic>> {
    let mut content = Vec::new();
    let limit = MAX_BYTES as u64 + 1;
    let read = if file == FilePath::new("-") {
        std::io::stdin().take(limit).read_to_end(&mut content)
    } else {
        File::open(file).and_then(|opened| opened.take(limit).read_to_end(&mut content))
    };
    read.map(|_| content).map_err(|error| {
        let unreadable =
            Diagnostic::error("unreadable", &Path::root(), format!("cannot read {}: {error}", file.display()));
        vec![unreadable.with_fix("name the manifest with -f FILE, or start one with `labform init > lab.yaml`")]
    })
}

/// What messages call the file.
pub fn label(file: &FilePath) -> String {
    if file == FilePath::new("-") { "<stdin>".to_owned() } else { file.display().to_string() }
}
