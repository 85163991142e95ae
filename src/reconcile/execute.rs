//! Runs the ready steps of a verified plan. It decides nothing about the lab, only when to try.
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

use super::attempts::{Attempts, Fault};
use super::{CONCURRENT_REQUESTS, entries};
use crate::kubernetes::{Kubernetes, Permit};
use crate::model::compat;
use crate::model::outcome::{Event, Listener};
use crate::model::plan::{Plan, Step, StepId, Work};
use crate::model::proxmox::ProxmoxWork;
use crate::plan::VerifiedPlan;
use crate::proxmox::Proxmox;

const LAST_CHECK: Duration = Duration::from_secs(2);

pub struct Executor {
    pub(super) kubernetes: Kubernetes,
    proxmox: Result<Proxmox, String>,
    listener: Listener,
    permit: Permit,
    /// A step of the next plan that has run already.
    run_early: Option<StepId>,
    /// For the steps that have been in every plan since they were first tried.
    attempts: HashMap<StepId, Attempts>,
    background: JoinSet<Ended>,
    running: HashMap<StepId, AbortHandle>,
    /// How each step last ended, with the error if it failed. A step stays here when it leaves the plan.
    results: HashMap<StepId, Result<(), (Box<Step>, String)>>,
}

/// A background step, with no result if the permit ran out.
type Ended = (Step, Option<Result<(), Fault>>);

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
            results: HashMap::new(),
        }
    }

    /// Nothing is written before this.
    pub(super) fn set_permit(&mut self, permit: Permit) {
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

    /// Why the step has failed, if it has.
    pub fn failure(&self, step: &StepId) -> Option<&str> {
        self.attempts.get(step)?.failure()
    }

    /// When the first step that met a fault may be tried again, of those that were not yet due at `since`.
    pub fn next_retry(&self, since: Instant) -> Option<Instant> {
        self.attempts.values().filter_map(Attempts::retry_at).filter(|at| *at > since).min()
    }

    /// Whether its last attempt met a fault that may well pass.
    pub(super) fn is_retrying(&self, step: &StepId) -> bool {
        self.attempts.get(step).is_some_and(|attempts| attempts.retry_at().is_some() && attempts.failure().is_none())
    }

    pub(super) fn results(&self) -> impl Iterator<Item = (&StepId, Result<(), String>)> {
        self.results.iter().map(|(id, result)| (id, result.as_ref().copied().map_err(|(_, error)| error.clone())))
    }

    /// Forgets the results that no longer matter, and returns a failure of a step that has left the plan. Proxmox work
    /// that fails late can leave a VM which no later plan sees, so such a failure stays until `is_reached`.
    pub fn departed_failure(&mut self, plan: &Plan, is_reached: impl Fn(&Step) -> bool) -> Option<(&Step, &str)> {
        self.results
            .retain(|_, result| result.as_ref().is_err_and(|(step, _)| step.key().is_none() && !is_reached(step)));
        let mut failures = self.results.values().filter_map(|result| result.as_ref().err());
        let (step, error) = failures.find(|(step, _)| plan.steps.iter().all(|planned| planned.id != step.id))?;
        Some((step, error))
    }

    pub fn is_running(&self, step: &StepId) -> bool {
        self.running.contains_key(step)
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    /// For a new revision: its steps owe nothing to earlier failures, and work that it does not want stops.
    pub fn start_over(&mut self, plan: &Plan) {
        let digests: HashMap<&StepId, String> = plan
            .steps
            .iter()
            .filter(|step| self.is_running(&step.id))
            .map(|step| (&step.id, compat::digest(step)))
            .collect();
        self.results.clear();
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
    pub async fn run(&mut self, plan: &VerifiedPlan, is_approved: impl Fn(&Step) -> bool) -> bool {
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
            let can_start = |step: &Step| {
                step.after.is_empty() || (step.shares_pass && step.after.iter().all(|id| done.contains(id)))
            };
            let free = CONCURRENT_REQUESTS - writes.len();
            let starting: Vec<&Step> = pending.extract_if(.., |step| can_start(step)).take(free).collect();
            let has_started = !starting.is_empty();
            for step in starting {
                match &step.work {
                    Work::Proxmox(work) => self.start_in_background(step, work.clone()),
                    Work::Kubernetes(key, write) => {
                        let write = permit.guard(entries::write(&kubernetes, key, write));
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
            // An object that has gone since the plan has changed too, as when a machine's deletion ends.
            let is_stale = result.as_ref().is_err_and(|error| error.is_stale() || error.is_not_found());
            if is_stale && self.attempts_of(step).note_conflict() {
                has_changed = true;
                continue;
            }
            if result.is_ok() {
                has_changed = true;
                done.insert(&step.id);
            }
            self.record(step, result.map_err(Fault::from));
        }
    }

    pub(super) fn is_due(&self, step: &Step) -> bool {
        let backs_off = |attempts: &Attempts| {
            attempts.retry_at().is_some_and(|at| at > Instant::now()) && attempts.digest == compat::digest(step)
        };
        !self.is_running(&step.id) && !self.attempts.get(&step.id).is_some_and(backs_off)
    }

    fn attempts_of(&mut self, step: &Step) -> &mut Attempts {
        let (digest, attempts) = (compat::digest(step), self.attempts.entry(step.id.clone()).or_default());
        if attempts.digest != digest {
            *attempts = Attempts::of(digest);
        }
        attempts
    }

    fn record(&mut self, step: &Step, result: Result<(), Fault>) {
        let attempts = self.attempts_of(step);
        let Err(fault) = result.and_then(|()| attempts.note_success(step.is_repeated())) else {
            self.results.insert(step.id.clone(), Ok(()));
            return self.tell(Event::Done(step));
        };
        let message = fault.message.clone();
        attempts.note_fault(fault);
        match attempts.failure() {
            Some(_) => {
                self.tell(Event::Failed(step, &message));
                self.results.insert(step.id.clone(), Err((step.clone().into(), message)));
            }
            None => self.tell(Event::Progress(step, &format!("trying again: {message}"))),
        }
    }

    fn start_in_background(&mut self, step: &Step, work: ProxmoxWork) {
        self.attempts_of(step).note_start();
        let (proxmox, listener, own) = (self.proxmox.clone(), self.listener.clone(), step.clone());
        let permit = self.permit.clone();
        let task = self.background.spawn(async move {
            let progress = |text: &str| listener(Event::Progress(&own, text));
            let result = match proxmox {
                Ok(proxmox) => permit.guard(proxmox.run(&work, &progress).map_err(Fault::from)).await,
                Err(reason) => Some(Err(Fault::permanent(reason))),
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
