//! A card for each cluster: its groups with their machines, and what runs for it.

use maud::{Markup, html};

use super::parts::{Hues, condition, condition_tone, percent, pool_name, prose};
use crate::base::text::count;
use crate::base::units::gib_figure;
use crate::model::status::{Cluster, Group, Stage, Status};
use crate::report::status::facts;
use crate::report::status::services::{autoscaler_and_addons, manifests};
use crate::report::table::date;

/// Beyond this a group is drawn as a bar.
const MOST_SLOTS: usize = 24;

pub fn section(status: &Status, hues: &Hues) -> Markup {
    html! {
        @if !status.clusters.is_empty() {
            section {
                h2 { "Clusters" }
                @for cluster in &status.clusters {
                    article.card.cluster { (heading(cluster)) (groups(cluster, hues)) (services(cluster)) }
                }
            }
        }
    }
}

fn heading(cluster: &Cluster) -> Markup {
    let state = &cluster.state;
    html! {
        div.between {
            h3 { (cluster.name) } span class={ "state " (condition_tone(state)) } { (state.code.replace('-', " ")) }
        }
        p.muted.facts { (facts(cluster).join(" · ")) }
        @if let Some(detail) = state.detail.as_ref().filter(|_| state.is_known()) { p.facts { (prose(detail)) } }
    }
}

fn groups(cluster: &Cluster, hues: &Hues) -> Markup {
    html! {
        @if !cluster.groups.is_empty() {
            table {
                thead { tr { td colspan="2" {} th.figure { "min" } th.figure { "now" } th.figure { "max" } } }
                tbody { @for group in &cluster.groups { (line(group, hues)) } }
            }
        }
    }
}

fn line(group: &Group, hues: &Hues) -> Markup {
    let state = &group.state;
    html! {
        tr class=(hues.class(Some(&group.path))) {
            th scope="row" {
                b { (pool_name(&group.path)) } @if let Some(node) = group.path.segments().get(5) { " " span.on { (node) } }
                @match &group.shape {
                    Some(shape) if shape.evacuated => small.muted { "host out of service" },
                    Some(shape) => small.muted {
                        (count(shape.cores, "core")) " · " (gib_figure(shape.memory_mib)) " GiB · " (shape.version)
                    },
                    None => {},
                }
                @if state.is_known() && (!state.healthy || state.detail.is_some()) { small { (condition(state)) } }
            }
            td.gauge { (gauge(group)) }
            td.figure.muted { (group.min) }
            td.figure.now { @match group.now { Some(now) => (now), None if state.is_known() => "-", None => "?" } }
            td.figure.muted { (group.max) }
        }
    }
}

fn gauge(group: &Group) -> Markup {
    if !group.state.is_known() {
        return html! { small.muted title=[&group.state.detail] { "unknown" } };
    }
    let (slots, ready) = (group.expected().max(group.max as usize), group.count(Stage::Ready));
    let stage = |slot: usize| {
        let own = group.members.get(slot).map(|(stage, _)| *stage);
        own.or((slot < group.expected()).then_some(Stage::Starting)).map(Stage::word)
    };
    html! {
        @if slots > MOST_SLOTS {
            div.track title={ (ready) " ready" } { i style={ "width:" (percent(ready as u64, slots as u64)) } {} }
        } @else {
            div.slots title={ (ready) " ready" } { @for slot in 0..slots { i class=[stage(slot)] {} } }
        }
    }
}

fn services(cluster: &Cluster) -> Markup {
    let row =
        |name: &str, note: &str, state: Markup| html! { li { span { (name) " " span.muted { (note) } } (state) } };
    html! {
        ul.services {
            @if let Some(found) = &cluster.certificates {
                (row("certificates", &format!("until {}", date(found.expire_at)), match found.renew_at {
                    Some(at) => html! { span.condition.quiet { "renewed from " (date(at)) } },
                    None => html! { span.condition.warn { "nothing renews them" } },
                }))
            }
            @for one in autoscaler_and_addons(cluster).chain(manifests(cluster)) {
                (row(&one.name, &one.note, condition(&one.state)))
            }
        }
    }
}
