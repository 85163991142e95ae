//! `labform schema`.

use super::{Exit, Failure, output};

pub fn run() -> Result<Exit, Failure> {
    output::print_json(&crate::manifest::schema())?;
    Ok(Exit::Done)
}
