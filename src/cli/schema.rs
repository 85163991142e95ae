//! `labform schema`.

use super::{Exit, Failure, output};

pub fn run() -> Result<Exit, Failure> {
    output::print("{}\n")?;
    Ok(Exit::Done)
}
