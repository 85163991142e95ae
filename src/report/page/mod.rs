//! The status page: one HTML document that needs nothing else. Everything that is spliced into it is escaped.
//!
//! All that it says of the lab is in the `Status`. It adds where `watch` stands.

mod change;
mod clusters;
mod hosts;
mod notices;
mod parts;

use std::collections::HashMap;

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::parts::{Hues, age, prose, tone};
use crate::model::outcome::{Phase, Role, WatchState};
use crate::model::plan::StepId;
use crate::model::record::{Entry, Origin, RevisionStatus};
use crate::model::status::{Group, HostState, Status};

pub const SCRIPT: &str = include_str!("page.js");
const STYLE: &str = include_str!("page.css");
const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 32 32'%3E\
    %3Crect width='32' height='32' rx='8' fill='%235b63e8'/%3E\
    %3Cpath d='M9 10h14M9 16h9M9 22h4' stroke='white' stroke-width='3.5' stroke-linecap='round'/%3E%3C/svg%3E";

pub struct View<'a> {
    pub origin: &'a Origin,
    pub state: &'a WatchState,
    /// None before a revision has said which lab this is.
    pub status: Option<&'a Status>,
    /// The latest word from each long step.
    pub activities: &'a HashMap<StepId, String>,
    pub now: Timestamp,
}

pub fn html(view: &View) -> String {
    let (lab, (word, tone)) = (view.status.map_or("labform", |status| &status.lab), headline(view));
    let lab_parts = view.status.map(|status| (status, Hues::of(status)));
    let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (lab) " · " (word) }
                    link rel="icon" href=(ICON);
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    p #stale hidden role="status" {}
                    main {
                        header {
                            img src=(ICON) alt="" width="40" height="40";
                            div { h1 { (lab) } p.source { (view.origin) } }
                            span class={ "pill " (tone) } { (word) }
                        }
                        (summary(view))
                        (notices::all(view.state, view.status))
                        @if let Some((status, hues)) = &lab_parts { (hosts::section(status, hues)) }
                        div.columns {
                            @if let Some((status, hues)) = &lab_parts { (clusters::section(status, hues)) }
    (history(view))
                        }
                        footer { span { (role(view.state)) } span { "labform " (env!("CARGO_PKG_VERSION")) } }
                    }
                    script { (PreEscaped(SCRIPT)) }
                }
            }
        };
    page.into_string()
}

/// A word or two for the whole lab, and their colour.
fn headline(view: &View) -> (&'static str, &'static str) {
    let progress = convergence(view.state);
    match view.status {
        Some(status) if !status.kubernetes.healthy => ("cannot read Kubernetes", "bad"),
        Some(status) if status.proxmox.as_ref().is_some_and(|state| !state.healthy) => ("cannot read Proxmox", "bad"),
        Some(status) if status.needs_attention() => ("needs attention", "bad"),
        Some(status) if progress.1 == "good" && status.clusters.iter().any(|one| one.state.code == "paused") => {
            ("paused", "warn")
        }
        _ => progress,
    }
}

/// A standby knows only what the writer has recorded.
fn convergence(state: &WatchState) -> (&'static str, &'static str) {
    let status = match (&state.role, &state.phase) {
        (Role::NoLease(_), _) => return ("not writing", "bad"),
        (Role::Standby(_), _) => state.record.current().map_or(RevisionStatus::Converging, |entry| entry.status),
        _ if state.accepted.is_none() && state.refused.is_some() => RevisionStatus::Refused,
        _ if state.accepted.is_none() && state.source_error.is_some() => return ("no source", "bad"),
        (Role::Starting, _) => return ("starting", "busy"),
        (_, Phase::Converging | Phase::Waiting(_)) => RevisionStatus::Converging,
        (_, Phase::Converged) => RevisionStatus::Converged,
        (_, Phase::Held(_)) => RevisionStatus::Held,
        (_, Phase::Failed(_)) => RevisionStatus::Failed,
    };
    match status {
        RevisionStatus::Converged if state.refused.is_some() => ("newest refused", "warn"),
        RevisionStatus::Converged if state.source_error.is_some() => ("source unreachable", "warn"),
        _ => (status.word(), tone(status)),
    }
}

fn role(state: &WatchState) -> String {
    match &state.role {
        Role::Writer => {
            format!("This process is the lab's writer: {}", state.record.holder.as_deref().unwrap_or_default())
        }
        Role::Standby(holder) => format!("This process stands by for {holder}"),
        Role::Starting | Role::NoLease(_) => "This process does not write".into(),
    }
}

fn summary(view: &View) -> Markup {
    let state = view.state;
    let current = state.record.current();
    let revision = match state.role {
        Role::Standby(_) => state.record.accepted.as_ref(),
        _ => state.accepted.as_ref(),
    };
    html! {
        section.card.summary {
            div.revision {
                h2 { "Revision" }
                @if let Some(revision) = revision {
                    p #subject { (revision.subject.as_deref().unwrap_or("The file, as it was last saved")) }
                    p.muted {
                        code.id title=(revision.id) { (revision.short_id()) }
                        @if let Some(entry) = current.filter(|entry| entry.revision.id == revision.id) {
                            @let is_open = entry.status == RevisionStatus::Converging
                                || (entry.status == RevisionStatus::Failed && state.is_failed_by_outage());
                            " " (if is_open { "accepted" } else { entry.status.word() })
                            " " (age(entry.at, view.now))
                        }
                    }
                } @else {
                    p #subject.muted { "None is enforced yet" }
                }
            }
            @if let Some(status) = view.status { (figures(status)) }
            (change::progress(state, view.status, view.activities))
        }
    }
}

fn figures(status: &Status) -> Markup {
    let ready: usize = status.groups().filter_map(|group| group.available).sum();
    let expected: usize = status.groups().map(Group::expected).sum();
    let hosts = |state| status.hosts.iter().filter(|host| host.state == state).count();
    html! {
        dl.figures {
            @if status.groups().next().is_some() {
                div { dt { "machines ready" } dd #ready {
                    @if status.kubernetes.healthy { (ready) small { " / " (expected) } } @else { "?" }
                } }
            }
            @if !status.hosts.is_empty() {
                div { dt { "hosts online" } dd #online {
                    @if hosts(HostState::Unknown) > 0 { "?" } @else { (hosts(HostState::Online)) }
                    small { " / " (status.hosts.len()) }
                } }
            }
            @if let Some(backup) = status.backup() {
                div { dt { "last backup" } dd #backup {
                    span { @match backup.at { Some(at) => (age(at, status.read_at)), None => "none" } }
                } }
            }
        }
    }
}

fn history(view: &View) -> Markup {
    let record = &view.state.record;
    let line = |entry: &Entry| {
        html! {
            li class=(tone(entry.status)) {
                p.what { (entry.revision.subject.as_deref().unwrap_or("From a file")) }
                p.muted {
                    code title=(entry.revision.id) { (entry.revision.short_id()) }
                    " · " b { (entry.status.word()) } " · " (age(entry.at, view.now))
                }
                @if let Some(reason) = &entry.reason { p.reason { (prose(reason)) } }
            }
        }
    };
    html! {
        @if !record.history.is_empty() {
            section {
                h2 { @if view.origin.is_git() { "Recent commits" } @else { "Recent revisions" } }
                ol.card.history { @for entry in &record.history { (line(entry)) } }
            }
        }
    }
}
