//! The loop: converge on every new revision and on every change of live state, until told to stop.

mod journal;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep_until};

pub use journal::step_logger;

use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::kubernetes::Changes;
use crate::model::outcome::{Phase, WatchState};
use crate::model::plan::{Plan, Step};
use crate::reconcile::{Mode, Reconciler, Survey, Target, poll_delay};
use crate::source::{self, Feed, Snapshot};

/// An editor or a copy may be half-way through a file that is valid as far as it goes.
pub const FILE_STILLNESS: Duration = Duration::from_secs(2);
/// What holds a step, such as a foreign object, is often nothing that we watch.
const HELD_RECHECK: Duration = Duration::from_secs(30);

pub struct Watcher {
    pub reconciler: Reconciler,
    /// How long a revision must have stood before it may delete or replace anything.
    pub stillness: Duration,
    pub state: Sender<WatchState>,
}

/// The last revision that was accepted. It stays enforced while newer ones are invalid.
struct Enforced {
    target: Target,
    changes: Changes,
    is_new: bool,
    /// When destructive steps may run.
    still_at: Instant,
    last_progress: Instant,
    /// When to make a pass even if nothing wakes us.
    next_pass: Option<Instant>,
}

impl Watcher {
    /// Stopping in the middle of a pass loses nothing: the next start plans on from live state.
    pub async fn run(mut self, mut feed: Feed, stop: impl Future<Output = ()>) {
        let mut stop = pin!(stop);
        let mut enforced = None;
        loop {
            // A newer revision cancels whatever the older one was waiting for.
            let news = tokio::select! {
                biased;
                () = &mut stop => return,
                news = feed.next() => news,
                () = self.enforce(enforced.as_mut()) => continue,
            };
            enforced = self.receive(news, enforced);
        }
    }

    fn receive(&mut self, news: Result<Snapshot, source::Error>, mut enforced: Option<Enforced>) -> Option<Enforced> {
        // The pass that this interrupted is made again.
        enforced.iter_mut().for_each(|enforced| enforced.next_pass = Some(Instant::now()));
        let snapshot = match news {
            Ok(snapshot) => snapshot,
            Err(error) => {
                self.update(|state| state.source_error = Some(error.to_string()));
                return enforced;
            }
        };
        let still_at = snapshot.seen_at + self.stillness;
        let loaded = match &snapshot.content {
            Ok(content) => Target::load(&snapshot.file_name, content),
            Err(reason) => Err(vec![Diagnostic::error("revision-refused", &Path::root(), reason)]),
        };
        let target = match loaded {
            Ok(target) => target,
            Err(findings) => {
                self.update(|state| (state.source_error, state.refused) = (None, Some((snapshot.revision, findings))));
                // The accepted revision may be an earlier state of the same unfinished write.
                enforced.iter_mut().for_each(|enforced| enforced.still_at = still_at);
                return enforced;
            }
        };
        self.update(|state| *state = WatchState { accepted: Some(snapshot.revision), ..WatchState::default() });
        let (lab, namespace) = (&target.desired.lab, &target.desired.namespace);
        let changes = match enforced {
            Some(old) if old.target.desired.lab == *lab && old.target.desired.namespace == *namespace => old.changes,
            _ => self.reconciler.kubernetes().changes(lab, namespace),
        };
        let now = Instant::now();
        Some(Enforced { target, changes, is_new: true, still_at, last_progress: now, next_pass: Some(now) })
    }

    /// Waits for a reason to make a pass, and makes it.
    async fn enforce(&mut self, enforced: Option<&mut Enforced>) {
        let Some(enforced) = enforced else { return std::future::pending().await };
        tokio::select! {
            // First, so that notices from before this pass do not bring another.
            biased;
            () = enforced.changes.next() => {}
            () = sleep_until(enforced.next_pass.unwrap_or_else(Instant::now)), if enforced.next_pass.is_some() => {}
            () = self.reconciler.news(&enforced.target) => {}
        }
        let Survey { plan, awaits_proxmox, .. } = self.reconciler.survey(&enforced.target, Mode::Responsive).await;
        let executor = &mut self.reconciler.executor;
        if std::mem::take(&mut enforced.is_new) {
            executor.start_over(&plan);
        }
        let is_still = Instant::now() >= enforced.still_at;
        let is_approved = |step: &Step| is_still || !(step.is_destructive() || step.is_move());
        let has_changed = executor.run(&plan, is_approved).await;

        let now = Instant::now();
        let phase = if has_changed || awaits_proxmox { Phase::Converging } else { self.phase(&plan) };
        if has_changed || phase == Phase::Converged {
            enforced.last_progress = now;
        }
        let is_waiting = plan.has_errors() || plan.steps.iter().any(|step| step.gate.waiting().is_some());
        let idle = enforced.last_progress.elapsed();
        let reasons = [
            has_changed.then_some(now),
            plan.steps.iter().any(|step| !is_approved(step)).then_some(enforced.still_at),
            is_waiting.then(|| {
                now + if plan.has_errors() {
                    idle.clamp(Duration::from_secs(1), HELD_RECHECK)
                } else {
                    poll_delay(idle)
                }
            }),
            (!plan.steps.is_empty()).then_some(now + HELD_RECHECK),
            self.reconciler.executor.next_retry().filter(|retry| *retry > now),
        ];
        enforced.next_pass = reasons.into_iter().flatten().min();
        self.update(|state| (state.plan, state.phase) = (Some(Arc::new(plan)), phase));
    }

    fn phase(&self, plan: &Plan) -> Phase {
        let executor = &self.reconciler.executor;
        let failure = plan.steps.iter().find_map(|step| Some(format!("{step}: {}", executor.failure(&step.id)?)));
        let error =
            || plan.diagnostics.iter().find(|diagnostic| diagnostic.is_error()).map(|error| error.message.clone());
        if let Some(reason) = failure.or_else(error) {
            Phase::Failed(reason)
        } else if executor.is_busy() || plan.steps.iter().any(Step::is_ready) {
            Phase::Converging
        } else if let Some(reason) = plan.steps.iter().find_map(|step| step.gate.held()) {
            Phase::Held(reason.to_owned())
        } else {
            plan.steps
                .iter()
                .find_map(|step| step.gate.waiting())
                .map_or(Phase::Converged, |reason| Phase::Waiting(reason.to_owned()))
        }
    }

    fn update(&self, change: impl FnOnce(&mut WatchState)) {
        self.state.send_modify(|state| {
            let before = state.clone();
            change(state);
            journal::log_change(&before, state);
        });
    }
}
