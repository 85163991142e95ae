//! The `labform` binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    labform::run(std::env::args_os())
}
