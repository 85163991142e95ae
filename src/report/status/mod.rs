//! A lab's status, as text and as JSON.

pub mod pause;
mod problems;
pub(super) mod services;

use std::collections::HashSet;

use serde_json::{Value, json};

use super::diagnostics;
use super::style::{BOLD, DIM, GREEN, RED, YELLOW, bar, paint};
use super::table::{Cell, PLAIN, date, moment, moment_and_age, place, table};
use crate::base::text::count;
use crate::base::units::gib_figure;
use crate::model::outcome::is_outage;
use crate::model::record::{Entry, RevisionStatus};
use crate::model::status::{Cluster, Condition, Host, HostState, Machine, Status, StrayVm};

const EARLIER_REVISIONS: usize = 3;

pub fn json(status: &Status) -> Value {
    let mut report = json!(status);
    report["version"] = json!(1);
    if let Some(last) = &status.last_backup {
        report["lastBackup"]["ageSeconds"] = json!(last.at.map(|at| status.read_at.duration_since(at).as_secs()));
    }
    report["diagnostics"] = status.diagnostics.iter().map(super::json::diagnostic).collect();
    report
}

pub fn text(status: &Status) -> String {
    let mut sections = vec![
        heading(status),
        section("Problems", problems::text(&status.problems)),
        section("Hosts", table(status.hosts.iter().map(|one| host(one, status.kubernetes.healthy)).collect())),
    ];
    let explained = status.explained_machines();
    sections.extend(status.clusters.iter().map(|one| cluster(one, &explained)));
    sections.push(section(
        "VMs without a Machine, which labform never deletes",
        table(status.stray_vms.iter().map(stray).collect()),
    ));
    let holds = status.holds.iter().map(|hold| {
        let place = if hold.path.is_root() { "the lab".to_owned() } else { hold.path.to_string() };
        format!("    {}, {}: {}\n", paint(RED, place), count(hold.steps, "step"), paint(PLAIN, &hold.reason))
    });
    sections.push(section("Held", holds.collect()));
    sections.push(diagnostics::text(&status.diagnostics));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn section(title: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("  {}\n{body}", paint(BOLD, title)) }
}

fn heading(status: &Status) -> String {
    let label = |text: &str| (DIM, text.to_owned());
    let mut rows = vec![vec![label("manifest"), distance(status)]];
    if let Some(record) = &status.applied {
        rows.extend(record.current().map(|entry| vec![label("accepted"), revision(entry)]));
        rows.extend(record.source.iter().map(|source| vec![label("source"), (PLAIN, source.to_string())]));
        rows.extend(status.writer.iter().map(|writer| vec![label("writer"), (PLAIN, writer.clone())]));
        let others = record.history.iter().filter(|entry| !record.is_accepted(&entry.revision)).take(EARLIER_REVISIONS);
        rows.extend(
            others.enumerate().map(|(i, entry)| vec![label(if i == 0 { "history" } else { "" }), revision(entry)]),
        );
    }
    rows.extend(backup(status).map(|cell| vec![label("backup"), cell]));
    format!("{}\n{}", paint(BOLD, &status.lab), table(rows))
}

fn backup(status: &Status) -> Option<Cell> {
    let last = status.backup()?;
    let taken = last.at.map_or("none is known".to_owned(), |at| moment_and_age(at, status.read_at));
    Some(match (&last.failure, last.at) {
        (Some(failure), _) => (RED, format!("{taken}; `watch` could not take one: {failure}")),
        (None, None) => (YELLOW, format!("{taken}; `labform backup` takes one")),
        (None, Some(_)) => (PLAIN, taken),
    })
}

fn distance(status: &Status) -> Cell {
    let Some((revision, steps)) = status.revision.as_ref().zip(status.pending_steps) else {
        return (YELLOW, "none: this is read from the live objects alone".to_owned());
    };
    let errors = || status.diagnostics.iter().filter(|finding| finding.is_error());
    match steps {
        _ if errors().any(is_outage) && errors().all(is_outage) => {
            (RED, format!("{revision} cannot be compared with all of the live lab"))
        }
        0 if errors().next().is_some() => (RED, format!("{revision} has errors")),
        0 => (GREEN, format!("{revision} matches the live lab")),
        _ => {
            (YELLOW, format!("{revision} is {} ahead of the live lab; `labform plan` says more", count(steps, "step")))
        }
    }
}

fn revision(entry: &Entry) -> Cell {
    let style = match entry.status {
        RevisionStatus::Converged | RevisionStatus::Superseded => PLAIN,
        RevisionStatus::Converging | RevisionStatus::Held => YELLOW,
        RevisionStatus::Failed | RevisionStatus::Refused => RED,
    };
    let reason = entry.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    (style, format!("{} {}, {}{reason}", entry.revision, entry.status.word(), moment(entry.at)))
}

fn host(host: &Host, are_machines_known: bool) -> Vec<Cell> {
    let (gauge, figures) = match host.used_mib.zip(host.total_mib) {
        Some((used, total)) => {
            let most = host.full_scale_mib.map(|most| format!(", {} at full scale", gib_figure(most)));
            let figures = format!("{} of {} GiB{}", gib_figure(used), gib_figure(total), most.unwrap_or_default());
            ((if used >= total { RED } else { GREEN }, bar(used, total)), figures)
        }
        None if host.state == HostState::Online => ((RED, "unknown".to_owned()), String::new()),
        None => ((RED, host.state.word().to_owned()), String::new()),
    };
    let mark = match () {
        () if host.lost => ", lost",
        () if host.maintenance => ", in maintenance",
        () => "",
    };
    let machines = if are_machines_known { count(host.machines, "machine") } else { "machines unknown".into() } + mark;
    vec![(PLAIN, host.name.clone()), gauge, (PLAIN, figures), (PLAIN, machines)]
}

fn state(condition: &Condition) -> Cell {
    (if condition.healthy { GREEN } else { YELLOW }, in_words(condition))
}

pub(super) fn in_words(condition: &Condition) -> String {
    let detail = condition.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
    condition.code.replace('-', " ") + &detail
}

pub(super) fn facts(cluster: &Cluster) -> Vec<String> {
    let mut facts = Vec::from_iter(cluster.version.clone());
    facts.extend(cluster.attached.then(|| format!("attached, in {}", cluster.namespace)));
    facts.extend(
        cluster.addresses.as_ref().map(|addresses| format!("{} of {} addresses", addresses.used, addresses.total)),
    );
    facts
}

/// `explained` has the machines whose way out is under the problems.
fn cluster(cluster: &Cluster, explained: &HashSet<&String>) -> String {
    let (style, word) = match &cluster.pause {
        Some(own) => (YELLOW, format!("paused {}; `labform resume {}` ends that", pause::origin(own), cluster.name)),
        None => state(&cluster.state),
    };
    let mut text = format!(
        "  {}  {}  {}\n",
        paint(BOLD, &cluster.name),
        paint(DIM, facts(cluster).join(", ")),
        paint(style, word)
    );

    let mut groups =
        vec![["group", "min", "now", "max", "available", "state"].map(|title| (DIM, title.to_owned())).to_vec()];
    groups.extend(cluster.groups.iter().map(|group| {
        let figure = |number: Option<String>, width| (PLAIN, format!("{:>width$}", number.as_deref().unwrap_or("-")));
        let [min, now, max] =
            [Some(group.min), group.now, Some(group.max)].map(|count| figure(count.map(|n| n.to_string()), 3));
        vec![
            (PLAIN, group.name.clone()),
            min,
            now,
            max,
            figure(group.available.map(|n| n.to_string()), 9),
            state(&group.state),
        ]
    }));
    if !cluster.groups.is_empty() {
        text += &table(groups);
    }

    let services = services::autoscaler_and_addons(cluster).chain(services::manifests(cluster));
    let services = services.map(|one| vec![(PLAIN, one.name), (DIM, one.note), state(&one.state)]);
    let certificates = cluster.certificates.iter().map(|certificates| {
        let renewal = match certificates.renew_at {
            Some(at) => (PLAIN, format!("renewed from {}", date(at))),
            None => (YELLOW, "nothing renews them".to_owned()),
        };
        vec![(PLAIN, "certificates".to_owned()), (DIM, format!("until {}", date(certificates.expire_at))), renewal]
    });
    let machines = cluster.machines.iter().map(|one| machine(one, explained.contains(&one.name))).collect();
    for block in [table(certificates.chain(services).collect()), machines] {
        if !block.is_empty() {
            text += if cluster.groups.is_empty() { "" } else { "\n" };
            text += &block;
        }
    }
    text
}

fn machine(machine: &Machine, is_explained: bool) -> String {
    let place = place(machine.vmid, machine.node.as_deref());
    let (style, word) = if machine.stuck { (RED, "stuck  ") } else { (YELLOW, "waiting") };
    let fix = machine
        .fix
        .as_ref()
        .filter(|_| !is_explained)
        .map(|fix| format!("             {} {}\n", paint(DIM, "fix:"), paint(PLAIN, fix)));
    let line = format!("{}{place}: {}", machine.name, machine.detail);
    format!("    {}  {}\n{}", paint(style, word), paint(PLAIN, line), fix.unwrap_or_default())
}

fn stray(vm: &StrayVm) -> Vec<Cell> {
    vec![
        (YELLOW, format!("VM {} on {}", vm.vmid, vm.node)),
        (PLAIN, vm.name.clone().unwrap_or_default()),
        (PLAIN, stray_reason(vm)),
    ]
}

pub(super) fn stray_reason(vm: &StrayVm) -> String {
    match vm.twin {
        Some(twin) => format!("shares its name with VM {twin} of {}", vm.cluster),
        None => format!("tagged for {}", vm.cluster),
    }
}
