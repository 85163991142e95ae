//! Logs, on stderr.

use clap::ArgAction;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
#[group(id = "logging")]
pub struct Args {
    /// Log more: -v for each request, -vv for everything
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 900)]
    verbose: u8,
}

pub fn start(args: &Args, is_narrated: bool) {
    let level = [Level::INFO, Level::DEBUG].get(usize::from(args.verbose)).copied().unwrap_or(Level::TRACE);
    // Only our own lines: libraries may log headers, and those hold tokens.
    let ours = Targets::new().with_target("labform", level);
    let ours =
        if is_narrated && args.verbose == 0 { ours.with_target("labform::watch", LevelFilter::OFF) } else { ours };
    let colour = anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).with_ansi(colour);
    // A program that calls `run` may have a subscriber already, and keeps it.
    tracing_subscriber::registry().with(lines.with_filter(ours)).try_init().ok();
}
