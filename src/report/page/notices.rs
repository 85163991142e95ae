//! What needs a person, the most pressing first.

use maud::{Markup, html};

use super::parts::{MOST_LINES, prose, tone};
use crate::base::diagnostic::Diagnostic;
use crate::base::text::count;
use crate::model::outcome::{Phase, Role, WatchState, is_outage};
use crate::model::record::RevisionStatus;
use crate::model::status::{Problem, Status};
use crate::report::outline::title;
use crate::report::status::services::autoscaler_and_addons;
use crate::report::status::{in_words, stray_reason};
use crate::report::table::place;

pub fn all(state: &WatchState, status: Option<&Status>) -> Markup {
    html! {
        @if let Some(status) = status { (outages(status)) (problems(status, true)) (stuck_machines(status)) }
        (of_watch(state, status))
        @if let Some(status) = status {
            (of_plan(status))
            // During a change it is usual.
            @if state.record.current().is_some_and(|entry| entry.status != RevisionStatus::Converging) { (unready(status)) }
            (problems(status, false)) (strays(status)) (backup(status))
        }
    }
}

fn outages(status: &Status) -> Markup {
    let sides = [
        ("Kubernetes", Some(&status.kubernetes), "The state of clusters and machines is not known."),
        ("Proxmox", status.proxmox.as_ref(), "Which hosts and VMs run is not known, and no machine is made."),
    ];
    html! {
        @for (name, state, effect) in sides {
            @if let Some(state) = state.filter(|state| !state.healthy) {
                (notice("bad", &format!("{name} cannot be read"), &html! {
                    (said(state.detail.as_deref().unwrap_or_default()))
                    p { (effect) }
                    (fix("`labform doctor` tests the connection and the rights"))
                }))
            }
        }
    }
}

fn problems(status: &Status, are_urgent: bool) -> Markup {
    let one = |problem: &Problem| {
        let body = html! {
            (said(&problem.detail))
            @for (index, remedy) in problem.remedies.iter().enumerate() {
                p.fix { @if index == 0 { b { "Fix " } } (prose(&remedy.text)) }
                @if !remedy.lines.is_empty() { pre.lines { (remedy.lines.join("\n")) } }
            }
        };
        notice(if are_urgent { "bad" } else { "warn" }, problem.code, &body)
    };
    first_few(status.problems.iter().filter(|problem| problem.urgent == are_urgent), "status", one)
}

fn stuck_machines(status: &Status) -> Markup {
    let explained = status.explained_machines();
    let stuck: Vec<_> = status.machines().filter(|one| one.stuck && !explained.contains(&one.name)).collect();
    let each = first_few(stuck.iter(), "status", |machine| {
        html! {
            div.finding {
                p { b { (machine.name) } (place(machine.vmid, machine.node.as_deref())) ": " (prose(&machine.detail)) }
                @if let Some(text) = &machine.fix { (fix(text)) }
            }
        }
    });
    html! { @if !stuck.is_empty() { (notice("bad", &count(stuck.len(), "stuck machine"), &each)) } }
}

fn of_watch(state: &WatchState, status: Option<&Status>) -> Markup {
    let is_standby = matches!(state.role, Role::Standby(_));
    let recorded = state.record.current().filter(|_| is_standby);
    let enforced = if is_standby { &state.record.accepted } else { &state.accepted };
    let still_enforced = html! {
        p.enforced { @match enforced {
            Some(revision) => { b { (revision) } " is still enforced." },
            None => "No earlier revision is enforced.",
        } }
    };
    html! {
        @if let Role::NoLease(reason) = &state.role { (notice("bad", "Nothing is written", &said(reason))) }
        @if let Some(reason) = &state.source_error {
            (notice("bad", "The source cannot be read", &html! { (said(reason)) (still_enforced) }))
        }
        @if let Some((revision, findings)) = &state.refused {
            @let errors = first_few(findings.iter().filter(|finding| finding.is_error()), "validate", finding);
            (notice("bad", &format!("Refused {revision}"), &html! { (still_enforced) (errors) }))
        }
        @if let Phase::Failed(reason) = &state.phase {
            @if !status.is_some_and(|status| is_finding(status, reason)) {
                (notice("bad", "A step failed, and will be retried", &said(reason)))
            }
        }
        @if let Some((entry, reason)) = recorded.and_then(|entry| Some((entry, entry.reason.as_ref()?))) {
            (notice(tone(entry.status), if entry.status == RevisionStatus::Held { "Held" } else { "Failed" }, &said(reason)))
        }
    }
}

fn of_plan(status: &Status) -> Markup {
    // An outage has its own notice, with no line of the manifest.
    let is_out = status.proxmox.iter().chain([&status.kubernetes]).any(|side| !side.healthy);
    let findings = status.diagnostics.iter().filter(|finding| !(is_out && is_outage(finding)));
    let holds = status.holds.iter().filter(|hold| !is_finding(status, &hold.reason));
    html! {
        @for (is_error, tone, noun) in [(true, "bad", "error"), (false, "warn", "warning")] {
            @let found = findings.clone().filter(|finding| finding.is_error() == is_error);
            @let number = found.clone().count();
            @if number > 0 { (notice(tone, &count(number, noun), &first_few(found, "plan", finding))) }
        }
        (first_few(holds, "plan", |hold| {
            let place = if hold.path.segments().len() < 2 { "the lab".to_owned() } else { title(&hold.path) };
            notice("warn", &format!("Held: {place}"), &said(&hold.reason))
        }))
    }
}

fn unready(status: &Status) -> Markup {
    let parts = status.clusters.iter().flat_map(|cluster| {
        let own = (cluster.state.code == "unavailable").then(|| (cluster.name.clone(), cluster.state.clone()));
        let services =
            autoscaler_and_addons(cluster).map(|one| (format!("{} / {}", cluster.name, one.name), one.state));
        own.into_iter().chain(services)
    });
    let parts: Vec<_> = parts.filter(|(_, state)| state.is_known() && !state.healthy).collect();
    let each =
        first_few(parts.iter(), "status", |(name, state)| html! { p { b { (name) } ": " (prose(&in_words(state))) } });
    html! { @if !parts.is_empty() { (notice("warn", "Not ready", &each)) } }
}

fn strays(status: &Status) -> Markup {
    let each = first_few(status.stray_vms.iter(), "status", |vm| {
        html! { p {
            b { "VM " (vm.vmid) " on " (vm.node) } @if let Some(name) = &vm.name { " (" (name) ")" } ": " (stray_reason(vm))
        } }
    });
    html! { @if !status.stray_vms.is_empty() { (notice("warn", "VMs without a Machine, which labform never deletes", &each)) } }
}

fn backup(status: &Status) -> Markup {
    let failure = status.backup().and_then(|backup| backup.failure.as_ref());
    html! { @if let Some(reason) = failure { (notice("warn", "No backup is being written", &said(reason))) } }
}

fn is_finding(status: &Status, reason: &str) -> bool {
    status.diagnostics.iter().any(|finding| finding.message == reason)
}

fn finding(finding: &Diagnostic) -> Markup {
    html! {
        div.finding {
            (said(&finding.message))
            @if let Some(at) = &finding.location {
                pre { span.muted { (at.file) ":" (at.line) "  " } (at.source_line.trim().chars().take(200).collect::<String>()) }
            }
            @if let Some(text) = &finding.fix { (fix(text)) }
        }
    }
}

/// `command` lists them all.
fn first_few<T>(mut items: impl Iterator<Item = T>, command: &str, show: impl Fn(T) -> Markup) -> Markup {
    html! {
        @for item in items.by_ref().take(MOST_LINES) { (show(item)) }
        @let more = items.count();
        @if more > 0 { p.muted { "and " (more) " more: " code { "labform " (command) } " lists them all" } }
    }
}

fn notice(tone: &str, title: &str, body: &Markup) -> Markup {
    html! { section class={ "notice " (tone) } { h3 { (title) } (body) } }
}

fn said(text: &str) -> Markup {
    html! { p { (prose(text)) } }
}

fn fix(text: &str) -> Markup {
    html! { p.fix { b { "Fix " } (prose(text)) } }
}
