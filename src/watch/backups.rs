//! `--backup-dir`: the writer takes a backup whenever the machines have changed and settled, and keeps the last few.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep};

use super::Watcher;
use super::metrics::Metrics;
use crate::backup::select::{fingerprint, in_flight};
use crate::base::diagnostic::Diagnostic;
use crate::base::text::{clipped, printable};
use crate::kubernetes::Kubernetes;
use crate::model::backup::RestoreMark;
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::live::{Live, LiveObject};
use crate::model::marks;
use crate::model::outcome::{Phase, Role, WatchState};
use crate::model::record::LastBackup;
use crate::reconcile::backup::{self, Recipients};

const KEPT: usize = 10;
/// A look reads only the cache. The lab has settled when two in a row see the same.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// One machine that is stuck must not keep the others out of every backup.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
/// Secrets change too, and are not watched.
const LONGEST_AGE: Duration = Duration::from_secs(24 * 60 * 60);
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
const STAMP: &str = "%Y%m%dT%H%M%SZ";

pub struct Backups {
    pub directory: PathBuf,
    pub recipients: Recipients,
}

impl Watcher {
    /// In the background, for as long as the watcher exists.
    pub fn keep_backups(&mut self, backups: Backups) {
        let kubernetes = self.controller.reconciler.kubernetes().clone();
        self.tasks.spawn(backups.follow(kubernetes, self.states(), self.metrics.clone()));
    }
}

/// When a backup is due.
#[derive(Default)]
struct Schedule {
    /// What the last backup held, and when it was taken.
    saved: Option<(String, Instant)>,
    /// What the last look saw.
    seen: String,
    stale_since: Option<Instant>,
    retry_at: Option<Instant>,
}

impl Schedule {
    fn is_due(&mut self, state: String, is_settled: bool, now: Instant) -> bool {
        let is_fresh = self.saved.as_ref().is_some_and(|(saved, at)| *saved == state && now - *at < LONGEST_AGE);
        let is_still = std::mem::replace(&mut self.seen, state) == self.seen;
        self.stale_since = self.stale_since.or(Some(now)).filter(|_| !is_fresh);
        let has_waited = |since: Instant| is_settled && is_still || now - since >= LONGEST_WAIT;
        self.stale_since.is_some_and(has_waited) && self.retry_at.is_none_or(|at| at <= now)
    }

    fn note(&mut self, has_succeeded: bool, now: Instant) {
        match has_succeeded {
            true => (self.saved, self.stale_since) = (Some((self.seen.clone(), now)), None),
            false => self.retry_at = Some(now + RETRY_INTERVAL),
        }
    }
}

/// The fingerprint of the lab's groups and machines. None while they are unknown, absent or half restored.
fn machines_of(live: &Live, lab: &str) -> Option<String> {
    let clusters: Vec<_> = live.built_clusters(lab).filter(|cluster| !cluster.is_terminating()).collect();
    let is_whole = !clusters.is_empty() && clusters.iter().all(|cluster| RestoreMark::unfinished(cluster).is_none());
    let is_ours = |object: &&LiveObject| {
        object.belongs_to(lab) || clusters.iter().any(|it| object.label(marks::CLUSTER_NAME) == Some(&it.key.name))
    };
    let objects = Kind::FOR_MACHINES.into_iter().flat_map(|kind| live.all(kind)).filter(is_ours);
    (is_whole && live.failure(&Kind::FOR_MACHINES).is_none()).then(|| fingerprint(objects))
}

impl Backups {
    async fn follow(self, kubernetes: Kubernetes, states: Receiver<WatchState>, metrics: Arc<Metrics>) {
        let (mut schedule, mut failure) = (Schedule::default(), None);
        let mut has_said_why_not = false;
        loop {
            sleep(LOOK_INTERVAL).await;
            let WatchState { desired, role, phase, accepted, .. } = states.borrow().clone();
            let Some(desired) = desired.filter(|_| role == Role::Writer) else { continue };
            if desired.clusters.is_empty() && !std::mem::replace(&mut has_said_why_not, true) {
                tracing::warn!("there is nothing to back up: the manifest builds no cluster");
            }
            let (machines, is_at_rest) = {
                let (live, _) = &kubernetes.recall(&desired).await;
                (machines_of(live, &desired.lab), in_flight(live, &desired.lab).is_empty())
            };
            let Some(machines) = machines else { continue };
            let state = format!("{machines} {}", accepted.map(|revision| revision.id).unwrap_or_default());
            let is_settled = phase != Phase::Converging && is_at_rest;
            if !schedule.is_due(state, is_settled, Instant::now()) {
                continue;
            }

            let outcome = self.write(&kubernetes, &desired).await;
            schedule.note(outcome.is_ok(), Instant::now());
            metrics.note_backup(outcome.as_ref().ok().copied());
            let now_failing = outcome.err().map(|finding| clipped(printable(&finding.to_string()), 600));
            if let Some(reason) = now_failing.as_ref().filter(|_| now_failing != failure) {
                tracing::error!("no backup is being written: {reason}");
                let at = kubernetes.record(&desired.lab, &desired.namespace).await.ok().and_then(|it| it.backup?.at);
                let last = LastBackup { at, failure: Some(reason.clone()) };
                kubernetes.note_backup(&desired.lab, &desired.namespace, &last).await.ok();
            }
            failure = now_failing;
        }
    }

    /// Returns when the backup was taken.
    async fn write(&self, kubernetes: &Kubernetes, desired: &Desired) -> Result<Timestamp, Diagnostic> {
        let taken = backup::take(kubernetes, &desired.lab, &desired.namespace).await?;
        let file = self.directory.join(format!("{}-{}.age", desired.lab, taken.taken_at.strftime(STAMP)));
        // The Lease is renewed on these threads, and a directory on the network may hang.
        tokio::task::block_in_place(|| {
            backup::save(&taken, &self.recipients, &file)?;
            if let Err(error) = self.prune(&desired.lab, &file) {
                tracing::warn!("cannot delete old backups in {}: {error}", self.directory.display());
            }
            Ok(())
        })?;
        if let Err(warning) = backup::note(kubernetes, &taken).await {
            tracing::warn!("{}", printable(warning.message()));
        }
        tracing::info!("wrote the backup {}", file.display());
        Ok(taken.taken_at)
    }

    /// Touches only files that are named as this lab's are. `newest` stays even if the clock has been set back.
    fn prune(&self, lab: &str, newest: &Path) -> io::Result<()> {
        let is_ours = |file: &PathBuf| {
            let name = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            let stamp = name.strip_prefix(lab).and_then(|rest| rest.strip_prefix('-')?.strip_suffix(".age"));
            file != newest && stamp.is_some_and(|stamp| jiff::civil::DateTime::strptime(STAMP, stamp).is_ok())
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.directory)?.flatten().map(|entry| entry.path()).filter(is_ours).collect();
        files.sort();
        files.iter().rev().skip(KEPT - 1).try_for_each(fs::remove_file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minutes at which a backup is taken, for a look each minute. A capital letter is a lab at rest.
    fn backups(looks: &str, fails_at: &[usize]) -> Vec<usize> {
        let (mut schedule, start, mut taken) = (Schedule::default(), Instant::now(), Vec::new());
        for (minute, look) in looks.chars().enumerate() {
            let now = start + Duration::from_secs(60 * minute as u64);
            if schedule.is_due(look.to_lowercase().to_string(), look.is_uppercase(), now) {
                schedule.note(!fails_at.contains(&minute), now);
                taken.push(minute);
            }
        }
        taken
    }

    #[test]
    fn a_backup_follows_each_change_that_has_settled() {
        assert_eq!(backups("AAAAbcdEEEE", &[]), [1, 8]);
        assert_eq!(backups("AAbAAA", &[]), [1]);
        assert_eq!(backups("AAAAA", &[1, 2]), [1, 2, 3]);
    }

    #[test]
    fn a_lab_that_never_settles_or_never_changes_is_backed_up_too() {
        assert_eq!(backups(&format!("AA{}", "b".repeat(60)), &[]), [1, 17]);
        assert_eq!(backups(&"A".repeat(2000), &[]), [1, 1441]);
    }
}
