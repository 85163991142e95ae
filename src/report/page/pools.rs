//! The page's table of groups: for each, its bounds and the machines that it has.

use std::collections::{HashMap, HashSet};

use maud::{Markup, html};

use super::percent;
use crate::base::path::Path;
use crate::base::text::count;
use crate::base::units::gib_figure;
use crate::model::capi::{Fleet, Machine};
use crate::model::desired::{Desired, Group};
use crate::model::kind::Kind;
use crate::model::live::Live;

/// As many as the style sheet has.
const HUES: usize = 6;
/// Beyond this a group is drawn as a bar.
const MOST_SLOTS: u32 = 24;

pub struct Row<'a> {
    cluster: String,
    pub pool: String,
    node: Option<String>,
    /// None for a group that is on its way out.
    declared: Option<&'a Group>,
    min: u32,
    max: u32,
    pub wanted: u32,
    /// None while they are not known.
    pub machines: Option<&'a [Machine<'a>]>,
    /// The class that gives a pool's machines one colour throughout the page.
    pub hue: String,
}

impl Row<'_> {
    pub fn available(&self) -> Option<usize> {
        Some(self.machines?.iter().filter(|machine| machine.is_available()).count())
    }
}

/// The declared groups, and those of ours that still exist although they are not declared.
pub fn rows<'a>(desired: &'a Desired, live: &'a Live, fleet: &'a Fleet<'a>) -> Vec<Row<'a>> {
    let mut hues = HashMap::new();
    let mut row = |key, path: &Path, declared: Option<&'a Group>, (min, max)| {
        let (segment, next) = (|index: usize| path.segments().get(index).cloned(), hues.len() % HUES);
        Row {
            cluster: segment(1).unwrap_or_default(),
            pool: segment(3).unwrap_or_else(|| "control plane".into()),
            node: segment(5),
            declared,
            min,
            max,
            wanted: live.get(key).present().map_or(min, |group| group.replicas()),
            machines: fleet.of(key),
            hue: format!("hue{}", hues.entry(path.truncated(4)).or_insert(next)),
        }
    };
    let groups = desired.clusters.iter().flat_map(|cluster| cluster.groups());
    let mut rows: Vec<Row> = groups
        .clone()
        .map(|group| row(&group.key, &group.path, Some(group), (group.size.min(), group.size.max())))
        .collect();
    let declared: HashSet<_> = groups.map(|group| &group.key).collect();
    for group in live.all(Kind::KubeadmControlPlane).chain(live.all(Kind::MachineDeployment)) {
        if let Some(path) =
            group.recorded_path().filter(|_| group.belongs_to(&desired.lab) && !declared.contains(&group.key))
        {
            rows.push(row(&group.key, &path, None, group.bounds().unwrap_or((group.replicas(), group.replicas()))));
        }
    }
    rows.sort_by(|a, b| a.cluster.cmp(&b.cluster));
    rows
}

/// The class of a machine, and the same in words.
pub fn condition(machine: &Machine) -> &'static str {
    match () {
        () if machine.object.is_terminating() => "leaving",
        () if machine.is_available() => "ready",
        () if machine.has_joined() => "unready",
        () => "starting",
    }
}

pub fn section(rows: &[Row]) -> Markup {
    html! {
        @if !rows.is_empty() {
            section {
                h2 { "Pools" }
                @for cluster in rows.chunk_by(|a, b| a.cluster == b.cluster) {
                    div.card.pools {
                        table {
                            thead { tr {
                                th colspan="2" { @for row in cluster.iter().take(1) { (row.cluster) } }
                                th.figure { "min" } th.figure { "now" } th.figure { "max" }
                            } }
                            tbody { @for row in cluster { (line(row)) } }
                        }
                    }
                }
            }
        }
    }
}

fn line(row: &Row) -> Markup {
    let now = row.machines.map(<[_]>::len);
    html! {
        tr class=(row.hue) {
            th scope="row" {
                b { (row.pool) } @if let Some(node) = &row.node { " " span.on { (node) } }
                small.muted {
                    @match row.declared {
                        Some(group) if group.is_evacuated => "host in maintenance",
                        Some(group) => { (count(group.cores, "core")) " · " (gib_figure(group.memory_mib)) " GiB · " (group.version) },
                        None => "no longer declared",
                    }
                }
            }
            td.gauge { (gauge(row)) }
            td.figure.muted { (row.min) }
            td.figure.now { @match now { Some(now) => (now), None => "?" } }
            td.figure.muted { (row.max) }
        }
    }
}

fn gauge(row: &Row) -> Markup {
    let machines = row.machines.unwrap_or_default();
    let slots = row.max.max(row.wanted).max(machines.len().try_into().unwrap_or(u32::MAX));
    let mut conditions: Vec<_> = machines.iter().map(condition).collect();
    conditions.sort_by_key(|condition| (*condition != "ready", *condition == "leaving"));
    let available = row.available().unwrap_or(0);
    html! {
        @if slots > MOST_SLOTS {
            div.track title={ (available) " ready" } { i style={ "width:" (percent(available as u64, slots.into())) } {} }
        } @else {
            div.slots title={ (available) " ready" } {
                @for slot in 0..slots {
                    i class=[conditions.get(slot as usize).copied().or((slot < row.wanted).then_some("starting"))] {}
                }
            }
        }
    }
}
