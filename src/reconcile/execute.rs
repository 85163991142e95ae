//! Runs the ready steps of a plan. It decides nothing about the lab, only when to try.
//!
//! Kubernetes writes end within the pass. Proxmox work takes minutes, so it goes on in the background across passes.
//! Neither goes on without a permit from the Lease. Work that is cut off has not failed: the next pass plans it again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryFutureExt};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, timeout};

use super::CONCURRENT_REQUESTS;
use crate::base::text::error_chain;
use crate::kubernetes::{Kubernetes, Permit};
use crate::model::outcome::{Event, Listener};
use crate::model::plan::{Plan, Step, StepId, Work};
use crate::model::proxmox::ProxmoxWork;
use crate::proxmox::Proxmox;

/// How often a step may succeed and come straight back before that counts as a fight with another writer.
const MOST_RETURNS: u32 = 5;
/// A busy controller can win a few races. More than this is no race.
const MOST_CONFLICTS: u32 = 25;
const LAST_CHECK: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_mins(5);

pub struct Executor {
    kubernetes: Kubernetes,
    proxmox: Result<Proxmox, String>,
    listener: Listener,
    permit: Permit,
    /// A step of the next plan that has run already.
    run_early: Option<StepId>,
    /// For the steps that have been in every plan since they were first tried.
    attempts: HashMap<StepId, Attempts>,
    background: JoinSet<Ended>,
    running: HashMap<StepId, AbortHandle>,
    /// The Proxmox steps that have succeeded.
    finished: HashSet<StepId>,
}

/// A background step, with no result if the permit ran out.
type Ended = (Step, Option<Result<(), String>>);

#[derive(Default)]
struct Attempts {
    digest: String,
    successes: u32,
    conflicts: u32,
    failures: u32,
    /// The last error, and when to try again.
    failure: Option<(String, Instant)>,
}

impl Executor {
    pub(super) fn new(kubernetes: Kubernetes, proxmox: Result<Proxmox, String>, listener: Listener) -> Self {
        Self {
            kubernetes,
            proxmox,
            listener,
            permit: Permit::default(),
            run_early: None,
            attempts: HashMap::new(),
            background: JoinSet::new(),
            running: HashMap::new(),
            finished: HashSet::new(),
        }
    }

    /// Nothing is written before this.
    pub(super) fn admit(&mut self, permit: Permit) {
        self.permit = permit;
    }

    /// For the lab's namespace, which has to be created before the Lease in it.
    pub(super) fn count_as_run(&mut self, step: &Step) {
        self.run_early = Some(step.id.clone());
        self.record(step, Ok(()));
    }

    pub fn also_tell(&mut self, other: impl Fn(&Event) + Send + Sync + 'static) {
        let first = self.listener.clone();
        self.listener = Arc::new(move |event| {
            other(&event);
            first(event);
        });
    }

    pub(super) fn tell(&self, event: Event) {
        (self.listener)(event);
    }

    /// Why the step's last attempt failed.
    pub fn failure(&self, step: &StepId) -> Option<&str> {
        self.attempts.get(step)?.failure.as_ref().map(|(error, _)| error.as_str())
    }

    /// When the first failed step may be tried again.
    pub fn next_retry(&self) -> Option<Instant> {
        self.attempts.values().filter_map(|attempts| attempts.failure.as_ref()).map(|(_, at)| *at).min()
    }

    pub fn has_finished(&self, step: &StepId) -> bool {
        self.finished.contains(step)
    }

    pub fn is_running(&self, step: &StepId) -> bool {
        self.running.contains_key(step)
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    /// For a new revision: its steps owe nothing to earlier failures, and work that it does not want stops.
    pub fn start_over(&mut self, plan: &Plan) {
        let digests: HashMap<&StepId, String> =
            plan.steps.iter().filter(|step| self.is_running(&step.id)).map(|step| (&step.id, step.digest())).collect();
        self.attempts.retain(|id, attempts| digests.get(id) == Some(&attempts.digest));
        self.running.retain(|id, task| {
            let is_wanted = self.attempts.contains_key(id);
            if !is_wanted {
                task.abort();
            }
            is_wanted
        });
    }

    /// Runs what is ready, approved and due. Returns whether live state may have changed, so that a new pass is due.
    pub async fn run(&mut self, plan: &Plan, is_approved: impl Fn(&Step) -> bool) -> bool {
        let planned: HashSet<&StepId> = plan.steps.iter().map(|step| &step.id).collect();
        // Its result shows in Proxmox a moment before it has checked that result. What comes after it waits for that.
        if self.running.keys().any(|id| !planned.contains(id))
            && timeout(LAST_CHECK, self.next_finished()).await.is_ok()
        {
            return true;
        }
        self.attempts.retain(|id, _| planned.contains(id) || self.running.contains_key(id));
        let mut pending: Vec<&Step> =
            plan.steps.iter().filter(|step| step.is_ready() && self.is_due(step) && is_approved(step)).collect();
        if !pending.is_empty() && !self.permit.is_valid() {
            self.tell(Event::Waiting("the Lease has not been renewed"));
            self.permit.until_valid().await;
            return true;
        }
        let (kubernetes, permit, run_early) = (self.kubernetes.clone(), self.permit.clone(), self.run_early.take());
        pending.retain(|step| Some(&step.id) != run_early.as_ref());
        let mut done: HashSet<&StepId> = run_early.iter().collect();
        let mut writes = FuturesUnordered::new();
        let mut has_changed = run_early.is_some();
        loop {
            // Any write but an apply rests on what the plan saw, which the steps before it are about to change.
            let can_start = |step: &Step| {
                step.after.is_empty() || (step.apply().is_some() && step.after.iter().all(|id| done.contains(id)))
            };
            let free = CONCURRENT_REQUESTS - writes.len();
            let starting: Vec<&Step> = pending.extract_if(.., |step| can_start(step)).take(free).collect();
            let has_started = !starting.is_empty();
            for step in starting {
                match &step.work {
                    Work::Proxmox(work) => self.start_in_background(step, work.clone()),
                    Work::Kubernetes(key, write) => {
                        let write = permit.guard(kubernetes.write(key, write));
                        writes.push(async move { (step, write.await) });
                    }
                }
            }
            let Some((step, result)) = writes.next().await else {
                if has_started {
                    continue;
                }
                return has_changed;
            };
            let Some(result) = result else { return true };
            if result.as_ref().is_err_and(|error| error.is_stale()) && self.may_replan(step) {
                has_changed = true;
                continue;
            }
            if result.is_ok() {
                has_changed = true;
                done.insert(&step.id);
            }
            self.record(step, result.map_err(|error| error.to_string()));
        }
    }

    fn is_due(&self, step: &Step) -> bool {
        let backs_off = |attempts: &Attempts| {
            attempts.failure.as_ref().is_some_and(|(_, at)| *at > Instant::now()) && attempts.digest == step.digest()
        };
        !self.is_running(&step.id) && !self.attempts.get(&step.id).is_some_and(backs_off)
    }

    fn attempts_of(&mut self, step: &Step) -> &mut Attempts {
        let (digest, attempts) = (step.digest(), self.attempts.entry(step.id.clone()).or_default());
        if attempts.digest != digest {
            *attempts = Attempts { digest, ..Attempts::default() };
        }
        attempts
    }

    fn may_replan(&mut self, step: &Step) -> bool {
        let attempts = self.attempts_of(step);
        attempts.conflicts += 1;
        attempts.conflicts <= MOST_CONFLICTS
    }

    fn record(&mut self, step: &Step, mut result: Result<(), String>) {
        let attempts = self.attempts_of(step);
        // A handover's step makes many moves.
        if result.is_ok() && !step.is_move() {
            attempts.successes += 1;
            if attempts.successes > MOST_RETURNS {
                result = Err("something else keeps undoing it; look for another tool that manages this object".into());
            }
        }
        match result {
            Ok(()) => {
                (attempts.failure, attempts.conflicts) = (None, 0);
                self.finished.extend(step.key().is_none().then(|| step.id.clone()));
                self.tell(Event::Done(step));
            }
            Err(error) => {
                let backoff =
                    Duration::from_millis(500).saturating_mul(1 << attempts.failures.min(16)).min(LONGEST_BACKOFF);
                attempts.failures += 1;
                attempts.failure =
                    Some((error.clone(), Instant::now() + backoff.mul_f64(0.75 + fastrand::f64() / 2.0)));
                self.tell(Event::Failed(step, &error));
            }
        }
    }

    fn start_in_background(&mut self, step: &Step, work: ProxmoxWork) {
        self.attempts_of(step).failure = None;
        let (proxmox, listener, own) = (self.proxmox.clone(), self.listener.clone(), step.clone());
        let permit = self.permit.clone();
        let task = self.background.spawn(async move {
            let progress = |text: &str| listener(Event::Progress(&own, text));
            let result = match proxmox {
                Ok(proxmox) => permit.guard(proxmox.run(&work, &progress).map_err(|error| error_chain(&error))).await,
                Err(reason) => Some(Err(reason)),
            };
            (own, result)
        });
        self.running.insert(step.id.clone(), task);
    }

    /// Takes note of background steps that have ended. Returns whether there were any.
    pub(super) fn collect_finished(&mut self) -> bool {
        let mut has_any = false;
        while let Some(ended) = self.background.try_join_next_with_id() {
            self.note(ended);
            has_any = true;
        }
        has_any
    }

    /// Resolves when a background step has ended. Cancel-safe.
    pub(super) async fn next_finished(&mut self) {
        match self.background.join_next_with_id().await {
            Some(ended) => self.note(ended),
            None => std::future::pending().await,
        }
    }

    fn note(&mut self, ended: Result<(tokio::task::Id, Ended), tokio::task::JoinError>) {
        let task = ended.as_ref().map_or_else(tokio::task::JoinError::id, |(task, _)| *task);
        self.running.retain(|_, running| running.id() != task);
        if let Ok((_, (step, Some(result)))) = ended {
            self.record(&step, result);
        }
    }
}
