//! Plans and outcomes for a terminal.

use anstyle::Style;

use super::outline::{self, Entry, Sign};
use super::steps::change_phrase;
use super::style::{BOLD, CYAN, DIM, GREEN, RED, YELLOW, bar, paint};
use super::{Detail, diagnostics, diff, nothing_to_do, totals, unconfirmed};
use crate::base::text::count;
use crate::model::ledger::Outcome;
use crate::model::outcome::Applied;
use crate::model::plan::{Cause, Gate, Plan, Step};
use crate::model::revision::Revision;

const PLAIN: Style = Style::new();
const WIDEST_TITLE: usize = 36;

pub fn plan(plan: &Plan, revision: &Revision, detail: Detail) -> String {
    let mut sections = vec![format!("{}  {}\n", paint(BOLD, &plan.lab), paint(DIM, revision))];
    let entries = outline::entries(plan);
    let width = entries.iter().map(|entry| entry.title().chars().count()).max().unwrap_or(0).min(WIDEST_TITLE);
    sections
        .push(entries.iter().enumerate().map(|(i, entry)| self::entry(entry, width, entries[..i].last())).collect());
    if detail >= Detail::Objects {
        sections.push(plan.steps.iter().map(|step| object(step, detail)).collect());
    }
    sections.push(capacity(plan));
    sections.push(diagnostics::text(&plan.diagnostics));
    sections.extend(unconfirmed(plan).map(|note| paint(DIM, note) + "\n"));
    sections.push(match plan.steps.len() {
        0 => paint(BOLD, nothing_to_do(plan)) + "\n",
        steps => format!("{} {}.\n", paint(BOLD, format!("{}:", count(steps, "step"))), totals(plan)),
    });
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn colour(sign: Sign) -> Style {
    match sign {
        Sign::Add => GREEN,
        Sign::Change => YELLOW,
        Sign::Remove => RED,
    }
}

fn gate_line(gate: Gate, is_repeat: bool) -> String {
    let (style, word, reason) = match gate {
        Gate::Ready => return String::new(),
        Gate::Waiting(reason) => (CYAN, "waiting", reason),
        Gate::Held(reason) => (RED.bold(), "held", reason),
    };
    format!(
        "      {}: {}\n",
        paint(style, word),
        paint(PLAIN, if is_repeat { "as above".to_owned() } else { reason.to_string() })
    )
}

fn entry(entry: &Entry, width: usize, previous: Option<&Entry>) -> String {
    let phrases = entry.changes.iter().map(change_phrase).chain(entry.summaries.iter().cloned());
    let phrases: Vec<String> = phrases.map(|phrase| paint(PLAIN, phrase)).collect();
    let mut text = format!(
        "  {} {}   {}\n",
        paint(colour(entry.sign), entry.sign.symbol()),
        paint(BOLD, format!("{:width$}", entry.title())),
        phrases.join(&format!("\n    {:width$}   ", ""))
    );
    for loss in &entry.losses {
        let is_harmless = loss.is_empty();
        // With other changes beside it, say which one is to blame.
        let causes: Vec<&str> =
            entry.changes.iter().filter(|change| change.replaces).map(|change| change.field.as_str()).collect();
        let blame = if loss.cause == Cause::Replace && (1..entry.changes.len()).contains(&causes.len()) && !is_harmless
        {
            format!(", for {}", causes.join(", "))
        } else {
            String::new()
        };
        text += &format!("      {}\n", paint(if is_harmless { DIM } else { RED }, loss.headline() + &blame));
        let by_node = loss.by_node();
        let node_width = by_node.keys().map(|node| node.len()).max().unwrap_or(0);
        for (node, machines) in by_node {
            for (i, machine) in machines.iter().enumerate() {
                let vm = machine.vmid.map_or("no VM".to_owned(), |vmid| format!("VM {vmid}"));
                let node = format!("{:node_width$}", if i == 0 { node } else { "" });
                text += &format!("        {}   {vm:<8} {}\n", paint(PLAIN, node), paint(DIM, &machine.name));
            }
        }
    }
    text + &gate_line(entry.gate, previous.is_some_and(|previous| previous.gate == entry.gate))
}

fn object(step: &Step, detail: Detail) -> String {
    let sign = Sign::of(step.action);
    let mut text =
        format!("  {} {}\n{}", paint(colour(sign), sign.symbol()), paint(PLAIN, step), gate_line(step.gate(), false));
    for line in diff::unified(step).filter(|_| detail == Detail::Diffs).iter().flat_map(|diff| diff.lines()) {
        let style = match line.chars().next() {
            Some('+') => GREEN,
            Some('-') => RED,
            Some('@') => CYAN,
            _ => PLAIN,
        };
        text += &format!("{}\n", paint(style, line));
    }
    text
}

fn capacity(plan: &Plan) -> String {
    let gauges = outline::gauges(&plan.capacity);
    let width = gauges.iter().map(|gauge| gauge.name.len()).max().unwrap_or(0);
    let lines = gauges.iter().map(|gauge| {
        let (style, mark) = if gauge.is_short() { (RED, "  !") } else { (GREEN, "") };
        let bar = gauge.total.map_or(" ".repeat(12), |total| bar(gauge.used, total));
        format!(
            "    {:width$}  {:9}  {}  {}{}\n",
            gauge.name,
            gauge.resource,
            paint(style, bar),
            gauge.figures,
            paint(RED.bold(), mark)
        )
    });
    if gauges.is_empty() { String::new() } else { format!("  At full scale\n{}", lines.collect::<String>()) }
}

/// Work of `up` that is no step of a plan.
pub fn further_work(heading: &str, lines: &[String]) -> String {
    let lines = lines.iter().map(|line| format!("  {} {}\n", paint(GREEN, Sign::Add.symbol()), paint(PLAIN, line)));
    format!("{}\n{}", paint(BOLD, format!("{heading}:")), lines.collect::<String>())
}

/// One step's outcome, as `apply` prints it.
pub fn outcome(line: &str, outcome: &Outcome) -> String {
    let style = match outcome {
        Outcome::Done => GREEN,
        Outcome::Failed(_) | Outcome::Held(_) => RED,
        Outcome::Skipped(_) => YELLOW,
        Outcome::Waiting(_) => CYAN,
    };
    let reason = outcome.reason().map(|reason| format!(": {reason}")).unwrap_or_default();
    outcome_line(style, outcome.word(), &format!("{line}{reason}"))
}

/// The same for a hold that is known only by its reason.
#[cfg(feature = "sandbox")]
pub fn held(line: &str, reason: &str) -> String {
    outcome_line(RED, "held", &format!("{line}: {reason}"))
}

fn outcome_line(style: Style, word: &str, text: &str) -> String {
    format!("  {} {}\n", paint(style, format!("{word:7}")), paint(PLAIN, text))
}

/// The last line of `apply`.
pub fn applied(applied: &Applied) -> String {
    let tally = ["done", "failed", "skipped", "waiting", "held"].into_iter().filter_map(|word| {
        let steps = applied.steps.iter().filter(|(_, outcome)| outcome.word() == word).count();
        (steps > 0).then(|| format!("{steps} {word}"))
    });
    let tally = tally.collect::<Vec<_>>().join(", ");
    let mut text = if tally.is_empty() {
        String::new()
    } else {
        format!("{} {tally}.\n", paint(BOLD, format!("{}:", count(applied.steps.len(), "step"))))
    };
    text.extend(
        applied
            .unhealthy
            .iter()
            .map(|reason| format!("{} {}.\n", paint(YELLOW, "Not healthy yet:"), paint(PLAIN, reason))),
    );
    text
}
