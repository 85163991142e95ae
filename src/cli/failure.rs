//! Why a command could not do its work.

use std::error::Error;

use crate::base::text::{error_chain, printable};

/// Any error converts to this with `?`. Its text should name the place and the fix.
#[derive(Debug)]
pub struct Failure(String);

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub fn message(&self) -> &str {
        &self.0
    }

    pub fn print(&self) {
        let red = anstyle::AnsiColor::Red.on_default().bold();
        super::output::note(&format!("{red}error{red:#}: {}\n", printable(&self.0)));
    }
}

impl<E: Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error_chain(&error))
    }
}
