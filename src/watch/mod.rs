//! The loop: converge on every new revision and on every change of live state, until told to stop.
//!
//! Any number of watchers may follow one source. The one that holds the lab's Lease writes, and the others stand by.

mod backups;
mod controller;
mod election;
mod logging;
mod metrics;
mod recovery;
mod refusals;
mod reporter;
mod server;

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch::{Receiver, Sender};
use tokio::task::JoinSet;

pub use backups::Backups;
pub use logging::step_logger;
pub use metrics::Metrics;
pub use server::{Webhook, bind};

use self::controller::Controller;
use self::election::{Election, LeaseEvent};
use self::refusals::{Refusals, Server};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::expand::ObjectCache;
use crate::manifest::Lab;
use crate::model::outcome::{Phase, Role, WatchState};
use crate::model::record::Origin;
use crate::proxmox::Proxmox;
use crate::reconcile::{Reconciler, Target};
use crate::source::{self, Feed, Forge, Snapshot, Source};

/// An editor or a copy may be half-way through a file that is valid as far as it goes.
const FILE_DEBOUNCE: Duration = Duration::from_secs(2);

pub struct Watcher {
    /// Whether the lab may be taken from another repository. Cleared once the Lease is taken.
    pub take_over: bool,
    origin: Origin,
    feed: Feed,
    objects: ObjectCache,
    controller: Controller,
    /// None until a valid revision has said which lab this is.
    election: Option<Election>,
    forge: Option<Forge>,
    recovery: Option<BoxFuture<'static, Option<Snapshot>>>,
    state: Sender<WatchState>,
    metrics: Arc<Metrics>,
    /// Why the git server refused the credentials, until a fetch succeeds.
    git_refusal: Sender<Option<String>>,
    refusals: Sender<Refusals>,
    /// Those of the HTTP server, and those that track refusals.
    tasks: JoinSet<()>,
}

impl Watcher {
    /// Starts reading the source.
    pub fn new(reconciler: Reconciler, source: Source) -> Result<Self, source::Error> {
        let reconciler = reconciler.with_cache();
        let (git_refusal, refusals, mut tasks) = (Sender::default(), Sender::default(), JoinSet::new());
        tasks.spawn(refusals::track(Server::Kubernetes, reconciler.kubernetes().refusal(), refusals.clone()));
        tasks.spawn(refusals::track(Server::Git, git_refusal.subscribe(), refusals.clone()));
        Ok(Self {
            take_over: false,
            origin: source.origin(),
            feed: source.follow()?,
            objects: ObjectCache::default(),
            controller: Controller::new(reconciler),
            election: None,
            forge: None,
            recovery: None,
            state: Sender::default(),
            metrics: Arc::default(),
            git_refusal,
            refusals,
            tasks,
        })
    }

    /// Lets a token that Proxmox keeps refusing fail `/readyz`.
    pub fn track_refusals(&mut self, proxmox: &Proxmox) {
        self.tasks.spawn(refusals::track(Server::Proxmox, proxmox.refusal(), self.refusals.clone()));
    }

    pub fn states(&self) -> Receiver<WatchState> {
        self.state.subscribe()
    }

    /// Stopping in the middle of a pass loses nothing: the next start plans again from live state.
    /// It fails only if another repository feeds the lab.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Diagnostic> {
        let mut stop = pin!(stop);
        let outcome = loop {
            let guard = self.election.as_ref().and_then(|election| election.guard.as_ref());
            let revision_saved = guard.map(|guard| guard.revision_saved());
            // A newer revision cancels whatever the older one was waiting for.
            tokio::select! {
                biased;
                () = &mut stop => break Ok(()),
                event = or_never(self.election.as_mut().map(|election| election.next(&self.origin, self.take_over))) => match event {
                    Ok(event) => self.on_lease_event(event),
                    Err(refusal) => break Err(refusal),
                },
                update = self.feed.next() => self.receive(update).await,
                found = or_never(self.recovery.as_mut()) => self.recover(found).await,
                pass = self.controller.next_pass(revision_saved) => self.update(|state| pass.show_in(state, &self.metrics)),
            }
            self.publish();
        };
        self.step_down().await;
        outcome
    }

    async fn receive(&mut self, update: Result<Snapshot, source::Error>) {
        match &update {
            Ok(_) => drop(self.git_refusal.send_replace(None)),
            Err(error @ source::Error::Refused { .. }) => drop(self.git_refusal.send_replace(Some(error.to_string()))),
            Err(_) => {}
        }
        match update.map(|snapshot| (self.load(&snapshot), snapshot)) {
            Ok((Ok(target), snapshot)) => return self.accept(target, &snapshot, true).await,
            Ok((Err(findings), snapshot)) => {
                // The accepted revision may be an earlier state of the same unfinished write.
                self.controller.postpone_destruction(snapshot.seen_at + self.debounce());
                self.update(|state| (state.source_error, state.refused) = (None, Some((snapshot.revision, findings))));
            }
            Err(error) => self.update(|state| state.source_error = Some(error.to_string())),
        }
        if self.origin.is_git() && self.state.borrow().accepted.is_none() && self.recovery.is_none() {
            let kubernetes = self.controller.reconciler.kubernetes().clone();
            let record = self.election.as_ref().filter(|election| election.guard.is_some()).map(Election::record);
            self.recovery =
                Some(recovery::recorded_commit(kubernetes, self.feed.archive(), self.origin.clone(), record).boxed());
        }
    }

    fn load(&mut self, snapshot: &Snapshot) -> Result<Target, Vec<Diagnostic>> {
        let refused = |reason| vec![Diagnostic::error("revision-refused", &Path::root(), reason)];
        let lab = Lab::parse(&snapshot.file_name, snapshot.content.as_ref().map_err(refused)?)?;
        Target::expand(lab, &snapshot.files, Some(&mut self.objects))
    }

    async fn recover(&mut self, found: Option<Snapshot>) {
        self.recovery = None;
        let Some(snapshot) = found else { return };
        match self.load(&snapshot) {
            Ok(target) => self.accept(target, &snapshot, false).await,
            Err(findings) => logging::log_unusable_record(&snapshot.revision, &findings),
        }
    }

    async fn accept(&mut self, target: Target, snapshot: &Snapshot, is_newest: bool) {
        self.recovery = None;
        let desired = target.desired.clone();
        if !self.election.as_ref().is_some_and(|election| election.lease.is_for(&desired.lab, &desired.namespace)) {
            self.step_down().await;
            let lease = self.controller.reconciler.kubernetes().lease(&desired.lab, &desired.namespace, "watch");
            (self.election, self.forge) = (Some(Election::new(lease)), self.feed.forge(&desired.lab));
        }
        self.controller.enforce(target, snapshot.seen_at + self.debounce());
        self.update(|state| {
            (state.accepted, state.desired) = (Some(snapshot.revision.clone()), Some(desired));
            (state.plan, state.phase) = (None, Phase::Converging);
            if is_newest {
                (state.refused, state.source_error) = (None, None);
            }
        });
    }

    fn on_lease_event(&mut self, event: LeaseEvent) {
        let Some(election) = &self.election else { return };
        let (record, state) = (election.record(), self.state.borrow().clone());
        let differs = record.is_from(&self.origin)
            && record.accepted.is_some()
            && !state.accepted.as_ref().is_some_and(|ours| record.is_accepted(ours));
        match (event, &election.guard) {
            (LeaseEvent::Taken, Some(guard)) => {
                self.take_over = false;
                self.controller.set_permit(guard.permit());
                // The last holder may have seen a newer commit than we have, and enforcing ours would undo that.
                let is_fresh = state.role == Role::Starting && state.refused.is_none() && state.source_error.is_none();
                if self.origin.is_git() && differs && !is_fresh {
                    self.controller.suspend();
                    self.recovery = None;
                    self.feed.refresh();
                    self.update(|state| (state.accepted, state.refused, state.plan) = (None, None, None));
                }
            }
            (LeaseEvent::Wake, _) => self.feed.waker().wake(),
            (LeaseEvent::Waiting, _) if differs && record.accepted != state.record.accepted => self.feed.waker().wake(),
            _ => {}
        }
        if self
            .election
            .as_ref()
            .is_some_and(|election| (election.role() == Role::Writer) != (state.role == Role::Writer))
        {
            self.update(|state| (state.plan, state.phase) = (None, Phase::Converging));
        }
    }

    /// Updates the record if this process holds the Lease, and copies it to the shared state.
    fn publish(&mut self) {
        let Some(election) = &mut self.election else { return };
        if let Some(guard) = &mut election.guard {
            reporter::publish(&self.state.borrow(), guard, self.forge.as_ref());
        }
        let (role, record) = (election.role(), Arc::new(election.record()));
        self.update(|state| (state.role, state.record) = (role, record));
    }

    async fn step_down(&mut self) {
        let (guard, forge) = (self.election.take().and_then(|election| election.guard), self.forge.take());
        self.controller.suspend();
        self.update(|state| state.role = Role::Starting);
        futures::join!(
            futures::future::OptionFuture::from(guard.map(|guard| guard.release())),
            futures::future::OptionFuture::from(forge.map(Forge::flush)),
        );
    }

    /// How long a revision must stay unchanged before it may delete or replace anything.
    fn debounce(&self) -> Duration {
        if self.origin.is_git() { Duration::ZERO } else { FILE_DEBOUNCE }
    }

    fn update(&self, change: impl FnOnce(&mut WatchState)) {
        self.state.send_modify(|state| {
            let before = state.clone();
            change(state);
            logging::log_change(&before, state);
            self.metrics.note_change(&before, state);
        });
    }
}

async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
