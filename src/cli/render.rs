//! `labform render`.

use super::{Exit, Failure, manifest, output};
use crate::manifest::Lab;

pub fn run(args: &manifest::Args) -> Result<Exit, Failure> {
    match args.read().and_then(|content| Lab::parse(&args.name(), content)?.render()) {
        Ok(text) => output::print(&text)?,
        Err(found) => return Err(Failure::new(crate::base::text::list(found))),
    }
    Ok(Exit::Done)
}
