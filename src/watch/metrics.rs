//! Prometheus metrics. Those of the process are here, and `report` prints those of the lab.

use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::model::outcome::{Event, Phase, Role, WatchState};
use crate::model::plan::{Gate, Step};
use crate::model::record::{LastBackup, Record};
use crate::model::status::Status;
use crate::report;

type Label = [(&'static str, &'static str); 1];

pub struct Metrics {
    revisions: Counters,
    steps: Counters,
    pub webhooks: Counters,
    passes: Histogram,
    backups: Counters,
    /// In seconds; 0 until this process has taken one.
    last_backup: Gauge,
}

/// Counters by `result`. All exist from the start, or `increase()` would miss each one's first step.
pub struct Counters(Family<Label, Counter>);

impl Counters {
    fn of(results: &[&'static str]) -> Self {
        let family = Family::<Label, Counter>::default();
        results.iter().for_each(|result| drop(family.get_or_create(&[("result", result)])));
        Self(family)
    }

    pub fn count(&self, result: &'static str) {
        self.0.get_or_create(&[("result", result)]).inc();
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            revisions: Counters::of(&["accepted", "refused"]),
            steps: Counters::of(&["done", "failed"]),
            webhooks: Counters::of(&["accepted", "unauthorized", "too_large"]),
            passes: Histogram::new(exponential_buckets(0.0125, 4.0, 7)),
            backups: Counters::of(&["done", "failed"]),
            last_backup: Gauge::default(),
        }
    }
}

impl Metrics {
    pub fn note_event(&self, event: &Event) {
        match event {
            Event::Done(_) => self.steps.count("done"),
            Event::Failed(..) => self.steps.count("failed"),
            Event::Progress(..) | Event::Waiting(_) => {}
        }
    }

    pub fn note_change(&self, before: &WatchState, now: &WatchState) {
        if now.accepted.is_some() && now.accepted != before.accepted {
            self.revisions.count("accepted");
        }
        if now.refused.is_some() && now.refused != before.refused {
            self.revisions.count("refused");
        }
    }

    pub fn note_pass(&self, duration: Duration) {
        self.passes.observe(duration.as_secs_f64());
    }

    /// `taken_at` is none for an attempt that failed.
    pub fn note_backup(&self, taken_at: Option<Timestamp>) {
        self.backups.count(if taken_at.is_some() { "done" } else { "failed" });
        taken_at.map(|at| self.last_backup.set(at.as_second()));
    }

    /// The record with this process's last backup, which may not have reached the Lease.
    pub fn with_own_backup(&self, mut record: Record) -> Record {
        let own = Timestamp::from_second(self.last_backup.get()).ok().filter(|at| *at != Timestamp::UNIX_EPOCH);
        if own > record.backup.as_ref().and_then(|backup| backup.at) {
            record.backup = Some(LastBackup { at: own, failure: None });
        }
        record
    }

    /// In the OpenMetrics text format.
    pub fn text(&self, state: &WatchState, status: Option<&Status>) -> String {
        let mut registry = Registry::with_prefix("labform");
        registry.register("build", "The version that runs", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        registry.register("revisions", "Revisions that were read", self.revisions.0.clone());
        registry.register("steps", "Steps that were run", self.steps.0.clone());
        registry.register("webhook_calls", "Calls of the webhook", self.webhooks.0.clone());
        registry.register("pass_duration_seconds", "Time to observe, plan and write", self.passes.clone());

        let is_writer = state.role == Role::Writer;
        for (name, help, is_true) in [
            ("writer", "Whether this process holds the Lease", is_writer),
            ("source_up", "Whether the last read of the source succeeded", state.source_error.is_none()),
            ("newest_refused", "Whether the newest revision is refused", state.refused.is_some()),
        ] {
            let gauge = Gauge::<i64>::default();
            gauge.set(is_true.into());
            registry.register(name, help, gauge);
        }
        let is_in = |is_true: bool| usize::from(is_true && is_writer && state.accepted.is_some());
        let phases = [
            ("converging", is_in(state.phase == Phase::Converging)),
            ("converged", is_in(state.phase == Phase::Converged)),
            ("waiting", is_in(matches!(state.phase, Phase::Waiting(_)))),
            ("held", is_in(matches!(state.phase, Phase::Held(_)))),
            ("failed", is_in(matches!(state.phase, Phase::Failed(_)))),
        ];
        registry.register(
            "phase",
            "1 for the phase that the writer is in, and all 0 on a standby",
            gauges("phase", phases),
        );

        let steps = |is_counted: fn(Gate) -> bool| {
            state.plan.iter().flat_map(|plan| &plan.steps).filter(|step: &&Step| is_counted(step.gate())).count()
        };
        let gates = [
            ("ready", steps(|gate| gate == Gate::Ready)),
            ("waiting", steps(|gate| gate.waiting().is_some())),
            ("held", steps(|gate| gate.held().is_some())),
        ];
        registry.register("planned_steps", "Steps in the last plan", gauges("gate", gates));
        let findings = || state.plan.iter().flat_map(|plan| &plan.diagnostics);
        let errors = findings().filter(|finding| finding.is_error()).count();
        let severities = [("error", errors), ("warning", findings().count() - errors)];
        registry.register("findings", "Errors and warnings in the last plan", gauges("severity", severities));
        registry.register("backups", "Backups that this process has tried to take", self.backups.0.clone());
        let last_backup = Gauge::<i64>::default();
        last_backup.set(status.and_then(|status| status.last_backup.as_ref()?.at).map_or(0, Timestamp::as_second));
        registry.register(
            "last_backup_timestamp_seconds",
            "When the last backup was taken, by `watch` or by hand, in Unix time, or 0",
            last_backup,
        );
        report::metrics::register(&mut registry, status);

        let mut text = String::new();
        // Writing to a string cannot fail.
        encode(&mut text, &registry).ok();
        text
    }
}

fn gauges(label: &'static str, values: impl IntoIterator<Item = (&'static str, usize)>) -> Family<Label, Gauge> {
    let family = Family::<Label, Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name)]).set(value.try_into().unwrap_or(i64::MAX));
    }
    family
}
