//! The manifest that a command is given.

use std::fs::File;
use std::io::Read;
use std::path::{Path as FilePath, PathBuf};

use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::yaml::MAX_BYTES;

pub const DEFAULT_FILE: &str = "lab.yaml";

#[derive(clap::Args)]
#[group(id = "manifest")]
pub struct Args {
    /// The manifest; - reads standard input
    #[arg(short, long, default_value = DEFAULT_FILE)]
    pub file: PathBuf,
}

impl Args {
    pub fn name(&self) -> String {
        self.file.display().to_string()
    }

    pub fn read(&self) -> Result<Vec<u8>, Vec<Diagnostic>> {
        read(&self.file)
    }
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
