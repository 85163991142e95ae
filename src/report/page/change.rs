//! The page's account of the current change: how far it has come.

use std::collections::HashMap;

use maud::{Markup, html};

use super::parts::{MOST_LINES, percent, prose};
use crate::base::text::count;
use crate::model::outcome::WatchState;
use crate::model::plan::{Gate, Loss, StepId};
use crate::model::status::{Stage, Status};
use crate::report::outline::{Entry, entries};
use crate::report::steps::change_phrase;

pub fn progress(state: &WatchState, status: Option<&Status>, activities: &HashMap<StepId, String>) -> Markup {
    let Some(plan) = state.plan.as_deref().filter(|plan| !plan.steps.is_empty()) else { return html! {} };
    let total = state.steps_in_change.max(plan.steps.len());
    let done = total - plan.steps.len();
    let entries = entries(plan);
    let activity = |entry: &Entry| {
        plan.steps.iter().filter(|step| entry.path.covers(&step.path)).find_map(|step| activities.get(&step.id))
    };
    let group = |entry: &Entry| status?.groups().find(|group| group.path == entry.path);
    // All that a plan holds of a rollout under way is the deletion of its old template.
    let rollout = |entry: &Entry| {
        let is_under_way = entry.changes.is_empty() && entry.losses.is_empty() && entry.gate.waiting().is_some();
        group(entry).filter(|group| is_under_way && group.outdated > 0)
    };
    html! {
        div.progress {
            p.between { b { "This change" } span.muted { (done) " of " (count(total, "step")) " done" } }
            div.track { i style={ "width:" (percent(done as u64, total as u64)) } {} }
            ul {
                @for entry in entries.iter().take(MOST_LINES) {
                    li {
                        span.sign { (entry.sign.symbol()) }
                        b { (entry.title()) }
                        @let stuck = group(entry).map_or(0, |group| group.count(Stage::Stuck));
                        @if let Some(group) = rollout(entry) {
                            @let old = count(group.outdated, "old machine");
                            @if stuck > 0 { span.muted { em.bad { (count(stuck, "machine")) " stuck, with " (old) " left" } } }
                            @else { span.muted { "rolling out: " (old) " left" } }
                        } @else { span.muted {
                            (prose(&effects(entry)))
                            @match (activity(entry).cloned().or(entry.gate.waiting().map(ToString::to_string)), &entry.gate) {
                                (_, Gate::Held(_)) => em.warn { "held" },
                                (Some(_), _) if stuck > 0 => em.bad { (count(stuck, "machine")) " stuck" },
                                (Some(text), _) => em.busy { (prose(&text)) },
                                (None, _) => {},
                            }
                        } }
                    }
                }
                @if entries.len() > MOST_LINES { li.muted { span {} "and " (entries.len() - MOST_LINES) " more" } }
            }
        }
    }
}

fn effects(entry: &Entry) -> String {
    let changes = entry.changes.iter().take(3).map(change_phrase);
    let loss = entry.losses.iter().map(Loss::headline);
    entry.summaries.iter().cloned().chain(changes).chain(loss).collect::<Vec<_>>().join("; ")
}
