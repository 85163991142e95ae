//! The output: Markdown tables as they are measured, then each target with its verdict.

use std::thread::available_parallelism;

pub struct Report {
    /// Each with whether it is met.
    targets: Vec<(String, bool)>,
}

impl Report {
    pub fn begin() -> Self {
        let cores = available_parallelism().map_or(0, usize::from);
        println!("labform {} on {cores} cores. Times are medians.", env!("CARGO_PKG_VERSION"));
        Self { targets: Vec::new() }
    }

    pub fn table(&self, title: &str, columns: &[&str]) {
        println!("\n## {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
    }

    pub fn row(&self, cells: &[String]) {
        println!("| {} |", cells.join(" | "));
    }

    pub fn at_least(&mut self, what: &str, measured: f64, target: f64) {
        self.targets.push((format!("{what} | {} | at least {target}", figure(measured)), measured >= target));
    }

    pub fn at_most(&mut self, what: &str, measured: f64, target: f64) {
        self.targets.push((format!("{what} | {} | at most {target}", figure(measured)), measured <= target));
    }

    /// For rows that need a program which is not there.
    pub fn left_out(&self, what: &str, why: &str) {
        println!("\nLeft out: {what}, because {why}.");
    }

    /// Returns whether every target is met.
    pub fn end(self) -> bool {
        self.table("Targets", &["", "Measured", "Target", ""]);
        for (target, is_met) in &self.targets {
            println!("| {target} | {} |", if *is_met { "met" } else { "MISSED" });
        }
        self.targets.iter().all(|(_, is_met)| *is_met)
    }
}

fn figure(number: f64) -> String {
    ((number * 100.0).round() / 100.0).to_string()
}

pub fn ms(seconds: f64) -> String {
    format!("{:.0} ms", seconds * 1000.0)
}

pub fn mib(mebibytes: f64) -> String {
    format!("{mebibytes:.1} MiB")
}

pub fn times(ratio: f64) -> String {
    if ratio < 2.0 { format!("{ratio:.2}×") } else { format!("{ratio:.1}×") }
}
