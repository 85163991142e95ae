//! `doctor`'s findings, as text and as JSON.

use std::fmt::Write;

use serde_json::{Value, json};

use super::style::{BOLD, DIM, GREEN, RED, YELLOW};
use crate::base::text::{count, printable};
use crate::model::checkup::{Checkup, Finding, Verdict};

/// Fixes line up under the messages.
const INDENT: &str = "           ";

pub fn text(checkup: &Checkup) -> String {
    let mut out = String::new();
    for (heading, findings) in &checkup.sections {
        let _ = writeln!(out, "{BOLD}{heading}{BOLD:#}\n{}", findings.iter().map(finding).collect::<String>());
    }
    if checkup.prerequisites.is_empty() {
        return out + &summary(checkup);
    }
    let _ = writeln!(out, "{BOLD}From an empty host to a cluster{BOLD:#}");
    for (number, stage) in (1..).zip(&checkup.prerequisites) {
        let commands: String = stage.commands.iter().map(|command| format!("       {command}\n")).collect();
        let _ = writeln!(out, "  {number}. {}\n{commands}", stage.title.replace(". ", ".\n     "));
    }
    out + "To see labform work without any of this, run `labform demo`.\n"
}

fn finding(finding: &Finding) -> String {
    let (word, style) = match finding.severity {
        Verdict::Ok => ("ok", GREEN),
        Verdict::Unknown => ("unknown", DIM),
        Verdict::Warning => ("warning", YELLOW.bold()),
        Verdict::Error => ("error", RED.bold()),
    };
    let message = printable(&finding.message).replace('\n', &format!("\n{INDENT}"));
    let fix: String = finding.fix.iter().flat_map(|fix| fix.lines()).map(|line| format!("{INDENT}{line}\n")).collect();
    format!("  {style}{word:<7}{style:#}  {}\n{}", message, printable(&fix))
}

fn summary(checkup: &Checkup) -> String {
    match (checkup.count(Verdict::Error), checkup.count(Verdict::Warning)) {
        (0, 0) => "No faults found.\n".to_owned(),
        (errors, warnings) => format!("{}, {}.\n", count(errors, "error"), count(warnings, "warning")),
    }
}

pub fn json(checkup: &Checkup) -> Value {
    let findings = checkup.sections.iter().flat_map(|(section, findings)| {
        findings.iter().map(move |finding| {
            let mut entry = json!(finding);
            entry["section"] = json!(section);
            entry
        })
    });
    json!({"version": 1, "findings": findings.collect::<Vec<_>>(), "prerequisites": checkup.prerequisites})
}
