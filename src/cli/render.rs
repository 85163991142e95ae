//! `labform render`.

use super::output::{self, Format};
use super::{Exit, Failure, manifest};
use crate::{expand, report};

pub fn run(args: &manifest::Args) -> Result<Exit, Failure> {
    let target = match args.load() {
        Ok(loaded) => loaded.target,
        Err(findings) => return manifest::refuse(Format::Text, None, &findings),
    };
    output::note(&report::diagnostics::text(target.lab.warnings()));
    output::print(&expand::render(&target.desired))?;
    Ok(Exit::Done)
}
