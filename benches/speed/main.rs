//! `cargo bench`: the built binary beside kubectl, on a sandbox.
//! docs/contributing/performance.md has the method and the figures.
//!
//! `cargo bench -- plan idle` runs only those parts. The exit status is 1 if a target is missed.

mod api;
mod idle;
mod lab;
mod latency;
mod measure;
mod offline;
mod report;
mod sandbox;
mod side_by_side;
mod watcher;

use std::process::ExitCode;

use report::Report;

type Part = fn(&mut Report);

/// `offline` is first, while this process is small: Linux counts its size into the peak of each child.
const PARTS: [(&str, Part); 5] = [
    ("offline", offline::run),
    ("plan", side_by_side::plan),
    ("apply", side_by_side::apply),
    ("latency", latency::run),
    ("idle", idle::run),
];

fn main() -> ExitCode {
    let (flags, names): (Vec<String>, Vec<String>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return ExitCode::SUCCESS;
    }
    if let Some(unknown) = names.iter().find(|name| PARTS.iter().all(|(part, _)| part != name)) {
        eprintln!("there is no part `{unknown}`; choose from {}", PARTS.map(|(part, _)| part).join(", "));
        return ExitCode::FAILURE;
    }
    let mut report = Report::begin();
    for (_, run) in PARTS.iter().filter(|(part, _)| names.is_empty() || names.iter().any(|name| name == part)) {
        run(&mut report);
    }
    if report.end() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
