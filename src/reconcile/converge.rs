//! `apply`: passes, until the steps that were shown are done or can get no further.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{PlannedPass, Reconciler, Target, health, poll_delay};
use crate::model::kind::Kind;
use crate::model::ledger::Ledger;
use crate::model::live::Live;
use crate::model::outcome::{Applied, Event};
use crate::model::plan::{Action, Step};
use crate::model::proxmox::ProxmoxState;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Run what can run, and wait for no controller.
    None,
    Steps,
    Healthy,
}

/// How long a server that cannot be read may be a passing fault, such as a restart.
const GRACE: Duration = Duration::from_secs(30);
const MAX_PLAN_AGE: Duration = Duration::from_secs(1);
const SECOND_LOOK: Duration = Duration::from_secs(1);

/// Runs the steps of `shown` and no others. Ending early, by `stop` or the time limit, loses nothing.
pub async fn converge(
    reconciler: &mut Reconciler,
    target: &Target,
    shown: PlannedPass,
    wait: Wait,
    limit: Duration,
    stop: impl Future<Output = ()>,
) -> Applied {
    let mut run = Run { reconciler, target, wait, ledger: Ledger::new(&shown.plan), last: shown };
    tokio::select! {
        () = run.passes() => {}
        () = sleep(limit) => {}
        () = stop => {}
    }
    run.note_results();
    let unhealthy =
        health::first_unhealthy(target, &run.last.live, &run.last.attachments).filter(|_| wait == Wait::Healthy);
    let PlannedPass { plan, live, attachments, .. } = run.last;
    Applied {
        steps: run.ledger.outcomes(&plan, &live, &attachments),
        diagnostics: plan.into_plan().diagnostics,
        unhealthy,
    }
}

struct Run<'a> {
    reconciler: &'a mut Reconciler,
    target: &'a Target,
    wait: Wait,
    ledger: Ledger,
    /// The latest pass that saw as much as the first.
    last: PlannedPass,
}

impl Run<'_> {
    async fn passes(&mut self) {
        // A write's precondition covers its own object only. While the prompt stood, the cluster may have been paused.
        if self.last.made_at.elapsed() > MAX_PLAN_AGE && !self.plan_again().await {
            return;
        }
        let mut last_progress = Instant::now();
        // For a moment after it has passed a change on, the Helm provider still reports the old release as ready.
        let upgrades = |step: &Step| step.action == Action::Update && step.writes(Kind::HelmChartProxy);
        let mut looks_twice = self.wait == Wait::Healthy && self.last.plan.steps.iter().any(upgrades);
        loop {
            let has_changed = self.reconciler.executor.run(&self.last.plan, |step| self.ledger.may_run(step)).await;
            self.note_results();
            if has_changed {
                last_progress = Instant::now();
            } else {
                let awaited = self.awaited();
                let executor = &mut self.reconciler.executor;
                match awaited {
                    None if std::mem::take(&mut looks_twice) => sleep(SECOND_LOOK).await,
                    None if !executor.is_busy() => return,
                    None => executor.next_finished().await,
                    Some(reason) => {
                        executor.tell(Event::Waiting(&reason));
                        timeout(poll_delay(last_progress.elapsed()), executor.next_finished()).await.ok();
                    }
                }
            }
            if !self.plan_again().await {
                return;
            }
        }
    }

    /// Returns false if a server that could be read at first has stayed away.
    async fn plan_again(&mut self) -> bool {
        let started = Instant::now();
        loop {
            let pass = self.reconciler.plan_pass(self.target, self.last.mode).await;
            self.note_results();
            let unseen = |pass: &PlannedPass| failed_reads(&pass.live) + pass.attachments.failed_reads();
            if unseen(&pass) <= unseen(&self.last) {
                self.last = pass;
                return true;
            }
            if started.elapsed() > GRACE {
                *self.last.plan.diagnostics_mut() = pass.plan.into_plan().diagnostics;
                return false;
            }
            self.reconciler.executor.tell(Event::Waiting("a server has stopped answering"));
            sleep(poll_delay(started.elapsed())).await;
        }
    }

    fn note_results(&mut self) {
        self.reconciler.executor.results().for_each(|(step, result)| self.ledger.record(step.clone(), result));
    }

    /// What is worth waiting for. An unreadable server is not: its error says what to do, and a wait would hide that.
    fn awaited(&self) -> Option<String> {
        let (plan, stuck) = (&self.last.plan, self.ledger.stuck(&self.last.plan));
        let mut runnable = plan.steps.iter().filter(|step| step.is_ready() && !stuck.contains_key(&step.id));
        if runnable.any(|step| self.reconciler.executor.is_retrying(&step.id)) {
            return Some("a server has met a fault".into());
        }
        if self.wait == Wait::None || failed_reads(&self.last.live) > 0 {
            return None;
        }
        let is_awaited = |step: &&Step| !stuck.contains_key(&step.id) && !self.ledger.belongs_to_next_run(step);
        let waiting = plan.steps.iter().filter(is_awaited).find_map(|step| step.gate().waiting());
        let can_get_healthy =
            self.wait == Wait::Healthy && stuck.is_empty() && !plan.has_errors() && !self.ledger.has_failures();
        waiting.map(ToString::to_string).or_else(|| {
            health::first_unhealthy(self.target, &self.last.live, &self.last.attachments).filter(|_| can_get_healthy)
        })
    }
}

/// How many kinds, and Proxmox as one more, could not be read.
fn failed_reads(live: &Live) -> usize {
    let kinds = Kind::MANAGED.into_iter().chain(Kind::DERIVED).filter(|kind| live.failure(&[*kind]).is_some());
    kinds.count() + usize::from(matches!(*live.proxmox, ProxmoxState::Unknown(_) | ProxmoxState::Forbidden(..)))
}
