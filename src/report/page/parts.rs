//! What the page's sections share.

use std::collections::HashMap;

use jiff::Timestamp;
use maud::{Markup, html};

use crate::base::path::Path;
use crate::model::record::RevisionStatus;
use crate::model::status::{Condition, Status};
use crate::report::status::in_words;

/// A list that is longer ends with a count of the rest.
pub const MOST_LINES: usize = 8;
/// As many as the style sheet has.
const HUES: usize = 6;

/// Gives a pool's machines one colour throughout the page.
pub struct Hues(HashMap<Path, usize>);

impl Hues {
    pub fn of(status: &Status) -> Self {
        let mut hues = HashMap::new();
        for group in status.groups() {
            let next = hues.len() % HUES;
            hues.entry(group.path.truncated(4)).or_insert(next);
        }
        Self(hues)
    }

    pub fn class(&self, group: Option<&Path>) -> String {
        group.and_then(|path| self.0.get(&path.truncated(4))).map_or("foreign".into(), |hue| format!("hue{hue}"))
    }
}

pub fn pool_name(group: &Path) -> &str {
    group.segments().get(3).map_or("control plane", String::as_str)
}

pub fn tone(status: RevisionStatus) -> &'static str {
    match status {
        RevisionStatus::Converging => "busy",
        RevisionStatus::Converged => "good",
        RevisionStatus::Held => "warn",
        RevisionStatus::Failed | RevisionStatus::Refused => "bad",
        RevisionStatus::Superseded => "quiet",
    }
}

pub fn condition_tone(state: &Condition) -> &'static str {
    match state.code {
        "unknown" | "disabled" => "quiet",
        _ if state.healthy => "good",
        "growing" | "shrinking" | "replacing" | "handover" | "waiting" | "pending" | "deleting" => "busy",
        "stuck" | "unavailable" | "failed" => "bad",
        _ => "warn",
    }
}

pub fn condition(state: &Condition) -> Markup {
    html! { span class={ "condition " (condition_tone(state)) } { (prose(&in_words(state))) } }
}

pub fn age(at: Timestamp, now: Timestamp) -> Markup {
    let minutes = now.duration_since(at).as_mins();
    let words = match minutes {
        ..1 => "just now".to_owned(),
        1..60 => format!("{minutes} min ago"),
        60..2880 => format!("{} h ago", minutes / 60),
        _ => format!("{} days ago", minutes / 1440),
    };
    html! { time datetime=(format!("{at:.0}")) title=(format!("{at:.0}")) { (words) } }
}

/// One of our messages, with what it has in backticks set as code.
pub fn prose(text: &str) -> Markup {
    html! {
        @if text.matches('`').count() % 2 == 1 { (text) } @else {
            @for (index, part) in text.split('`').enumerate() {
                @if index % 2 == 1 { code { (part) } } @else { (part) }
            }
        }
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", (part as f64 * 100.0 / whole.max(1) as f64).min(100.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_stay_text_whatever_they_quote() {
        assert_eq!(prose("no `<b>` & <i>").into_string(), "no <code>&lt;b&gt;</code> &amp; &lt;i&gt;");
        assert_eq!(prose("one ` only").into_string(), "one ` only");
    }
}
