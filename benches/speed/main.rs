//! `cargo bench`: the built binary beside kubectl and Flux, on a sandbox.
//! docs/contributing/performance.md has the method and the figures.
//!
//! `cargo bench -- plan idle` runs only those parts. The exit status is 1 if a target is missed.

mod api;
mod flux;
mod idle;
mod lab;
mod latency;
mod measure;
mod objects;
mod offline;
mod report;
mod sandbox;
mod side_by_side;
mod watcher;

use std::cell::LazyCell;
use std::process::ExitCode;

use report::Report;
use sandbox::Sandbox;

/// The sandbox with 1,000 machines takes minutes to fill, so the parts share it.
type Part = fn(&mut Report, &LazyCell<Sandbox>);

/// `offline` is first, while this process is small: Linux counts its size into the peak of each child.
const PARTS: [(&str, Part); 6] = [
    ("offline", |report, _| offline::run(report)),
    ("apply", |report, _| side_by_side::apply(report)),
    ("latency", |report, _| latency::run(report)),
    ("flux", |report, _| flux::run(report)),
    ("plan", |report, with_machines| side_by_side::plan(report, || with_machines)),
    ("idle", |report, with_machines| idle::run(report, with_machines)),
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
    let (mut report, with_machines): (_, LazyCell<Sandbox>) = (Report::begin(), LazyCell::new(Sandbox::with_machines));
    for (_, run) in PARTS.iter().filter(|(part, _)| names.is_empty() || names.iter().any(|name| name == part)) {
        run(&mut report, &with_machines);
    }
    if report.end() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
