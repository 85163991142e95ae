//! The flags that name a manifest in a git repository.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint;

use super::Failure;
use super::manifest::DEFAULT_FILE;
use crate::base::units::parse_duration;
use crate::source::{Credentials, GitOptions, Snapshot, Source};

/// They go with a `--git` of the command's own.
#[derive(clap::Args)]
#[group(id = "repository")]
pub struct Args {
    /// The branch or tag [default: the repository's HEAD]
    #[arg(long = "ref", value_name = "NAME", requires = "git")]
    reference: Option<String>,
    /// The manifest in the repository
    #[arg(long, default_value = DEFAULT_FILE, requires = "git")]
    path: PathBuf,
    /// How often to poll a remote repository. A local one is noticed at once
    #[arg(long, default_value = "15s", value_parser = parse_duration, value_name = "DURATION", requires = "git")]
    interval: Duration,
    /// Refuse commits without a good SSH signature by a key in this file
    #[arg(long, value_name = "FILE", requires = "git", value_hint = ValueHint::FilePath)]
    allowed_signers: Option<PathBuf>,
}

impl Args {
    pub fn options(&self, location: &str, credentials: Credentials) -> GitOptions {
        GitOptions {
            location: location.to_owned(),
            reference: self.reference.clone(),
            path: self.path.clone(),
            interval: self.interval,
            allowed_signers: self.allowed_signers.clone(),
            credentials,
        }
    }
}

/// The revision that is newest now.
pub async fn read_once(source: Source) -> Result<Snapshot, Failure> {
    Ok(source.follow()?.next().await?)
}
