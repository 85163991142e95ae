//! Keeps the lab at one revision: when to make a pass, and what a pass says about that revision.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::metrics::Metrics;
use crate::kubernetes::Permit;
use crate::model::ledger::shows_goal;
use crate::model::outcome::{Phase, WatchState};
use crate::model::plan::{Plan, Step};
use crate::model::proxmox::ProxmoxState;
use crate::reconcile::{Executor, Mode, PlannedPass, Reconciler, Target, poll_delay};

/// The cause of a hold, such as a foreign object, is often not watched, so held steps are checked on a timer.
const HELD_RECHECK: Duration = Duration::from_secs(30);

pub struct Controller {
    pub reconciler: Reconciler,
    enforced: Option<Enforced>,
}

/// The last revision that was accepted. It stays enforced while newer ones are invalid.
struct Enforced {
    target: Target,
    is_new: bool,
    /// When destructive steps may run.
    stable_at: Instant,
    last_progress: Instant,
    /// When to make a pass even if nothing wakes us.
    next_pass: Option<Instant>,
}

/// What a pass saw. A standby only looks at Proxmox, for its status page.
pub struct Pass {
    proxmox: Arc<ProxmoxState>,
    result: Option<(Plan, Phase, Duration)>,
}

impl Pass {
    pub fn show_in(self, state: &mut WatchState, metrics: &Metrics) {
        state.proxmox = Some(self.proxmox);
        if let Some((plan, phase, duration)) = self.result {
            metrics.note_pass(duration);
            let is_new_change = state.plan.as_ref().is_none_or(|last| last.steps.is_empty());
            state.steps_in_change = plan.steps.len().max(if is_new_change { 0 } else { state.steps_in_change });
            (state.plan, state.phase) = (Some(Arc::new(plan)), phase);
        }
    }
}

impl Controller {
    pub fn new(reconciler: Reconciler) -> Self {
        Self { reconciler, enforced: None }
    }

    pub fn enforce(&mut self, target: Target, stable_at: Instant) {
        self.reconciler.kubernetes().notice_changes_of(&target.desired);
        let now = Instant::now();
        self.enforced = Some(Enforced { target, is_new: true, stable_at, last_progress: now, next_pass: Some(now) });
    }

    pub fn suspend(&mut self) {
        self.enforced = None;
    }

    pub fn postpone_destruction(&mut self, until: Instant) {
        self.enforced.iter_mut().for_each(|enforced| enforced.stable_at = until);
    }

    /// Called on taking the Lease. Another writer may have changed anything, so it starts over with a new pass.
    pub fn set_permit(&mut self, permit: Permit) {
        self.reconciler.set_permit(permit);
        if let Some(enforced) = &mut self.enforced {
            (enforced.is_new, enforced.last_progress, enforced.next_pass) =
                (true, Instant::now(), Some(Instant::now()));
        }
    }

    /// Waits for a reason to make a pass, and makes it. Writes wait for `revision_saved`; a standby has none.
    pub async fn next_pass(&mut self, revision_saved: Option<impl Future<Output = ()>>) -> Pass {
        let Some(enforced) = &mut self.enforced else { return pending().await };
        let Some(revision_saved) = revision_saved else {
            return Pass { proxmox: self.reconciler.next_proxmox_change(&enforced.target).await, result: None };
        };
        let kubernetes = self.reconciler.kubernetes().clone();
        tokio::select! {
            // Checked first, so that a change from before this pass does not trigger a second one.
            biased;
            () = kubernetes.next_change() => {}
            () = sleep_until(enforced.next_pass.unwrap_or_else(Instant::now)), if enforced.next_pass.is_some() => {}
            () = self.reconciler.next_change(&enforced.target) => {}
        }
        // A pass that is interrupted is made again.
        let started = Instant::now();
        enforced.next_pass = Some(started);
        let is_file_changing = started < enforced.stable_at;
        let PlannedPass { plan, live, attachments, awaits_proxmox, .. } =
            self.reconciler.plan_pass(&enforced.target, Mode::Responsive { is_file_changing }).await;
        // Save the revision before writing, so a restart cannot enforce an older one.
        revision_saved.await;
        let executor = &mut self.reconciler.executor;
        if std::mem::take(&mut enforced.is_new) {
            executor.start_over(&plan);
        }
        let has_changed = executor.run(&plan, |_| true).await;
        let is_reached = |step: &Step| shows_goal(step, &live, &attachments) == Some(true);
        let departed = executor.departed_failure(&plan, is_reached).map(|(step, error)| format!("{step}: {error}"));

        let now = Instant::now();
        let phase = if has_changed || awaits_proxmox {
            Phase::Converging
        } else {
            departed.map_or_else(|| phase(executor, &plan), Phase::Failed)
        };
        if has_changed || phase == Phase::Converged {
            enforced.last_progress = now;
        }
        let is_waiting = plan.has_errors() || plan.steps.iter().any(|step| step.gate().waiting().is_some());
        let idle = enforced.last_progress.elapsed();
        let reasons = [
            has_changed.then_some(now),
            (is_file_changing && is_waiting).then_some(enforced.stable_at),
            is_waiting.then(|| {
                now + if plan.has_errors() {
                    idle.clamp(Duration::from_secs(1), HELD_RECHECK)
                } else {
                    poll_delay(idle)
                }
            }),
            (!plan.steps.is_empty()).then_some(now + HELD_RECHECK),
            executor.next_retry(started),
        ];
        enforced.next_pass = reasons.into_iter().flatten().min();
        Pass { proxmox: live.proxmox, result: Some((plan.into_plan(), phase, now - started)) }
    }
}

fn phase(executor: &Executor, plan: &Plan) -> Phase {
    let failure = plan.steps.iter().find_map(|step| Some(format!("{step}: {}", executor.failure(&step.id)?)));
    let error = || plan.diagnostics.iter().find(|diagnostic| diagnostic.is_error()).map(|error| error.message.clone());
    if let Some(reason) = failure.or_else(error) {
        Phase::Failed(reason)
    } else if executor.is_busy() || plan.steps.iter().any(Step::is_ready) {
        Phase::Converging
    } else if let Some(reason) = plan.steps.iter().find_map(|step| step.gate().held()) {
        Phase::Held(reason.to_string())
    } else {
        plan.steps
            .iter()
            .find_map(|step| step.gate().waiting())
            .map_or(Phase::Converged, |reason| Phase::Waiting(reason.to_string()))
    }
}
