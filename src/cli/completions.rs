//! `labform completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Exit, Failure, output};

#[derive(clap::Args)]
pub struct Args {
    /// The shell that is to read the script
    shell: Shell,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    // Not straight to stdout: the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "labform", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(Exit::Done)
}
