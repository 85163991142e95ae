//! The lab's status for the page and the metrics, made from the mirror and from the last look at Proxmox.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep, timeout};

use crate::inspect::status::{Basis, Inputs, polled, status};
use crate::kubernetes::{Extent, Kubernetes, Mirror};
use crate::model::outcome::{Role, WatchState};
use crate::model::proxmox::ProxmoxState;
use crate::model::status::Status;
use crate::watch::metrics::Metrics;

/// What only the page and the metrics need is watched for this long after one of them was asked for.
const READER_GONE: Duration = Duration::from_mins(10);
/// How long a reader waits for lists that have just begun. What is missing then shows as unknown.
const LIST_PATIENCE: Duration = Duration::from_secs(3);

pub struct LabView {
    kubernetes: Kubernetes,
    states: Receiver<WatchState>,
    metrics: Arc<Metrics>,
    /// Readers take turns, so that many of them cannot take every core.
    cache: Arc<Mutex<Cache>>,
}

#[derive(Default)]
struct Cache {
    mirror: Mirror,
    last_read: Option<Instant>,
}

impl LabView {
    pub fn new(kubernetes: Kubernetes, states: Receiver<WatchState>, metrics: Arc<Metrics>) -> Self {
        Self { kubernetes, states, metrics, cache: Arc::default() }
    }

    /// Keeps the mirror's watches in step with the accepted revision.
    pub async fn follow(&self) {
        let mut states = self.states.clone();
        loop {
            let desired = states.borrow_and_update().desired.clone();
            let mut cache = self.cache.lock().await;
            let is_read = cache.last_read.is_some_and(|at| at.elapsed() < READER_GONE);
            let extent = if is_read { Extent::Status } else { Extent::Machines };
            cache.mirror.follow(&self.kubernetes, desired.as_deref(), extent);
            drop(cache);
            if let Ok(Err(_)) = timeout(READER_GONE / 10, states.changed()).await {
                return;
            }
        }
    }

    /// There is no status before a revision has said which lab this is. The result is none if printing panics.
    pub async fn print<F>(&self, print: F) -> Option<String>
    where
        F: FnOnce(&WatchState, Option<&Status>) -> String + Send + 'static,
    {
        let deadline = Instant::now() + LIST_PATIENCE;
        let mut cache = self.cache.clone().lock_owned().await;
        let (state, metrics) = (self.states.borrow().clone(), self.metrics.clone());
        cache.last_read = Some(Instant::now());
        cache.mirror.follow(&self.kubernetes, state.desired.as_deref(), Extent::Status);
        while !cache.mirror.is_filled() && Instant::now() < deadline {
            sleep(Duration::from_millis(10)).await;
        }
        let work = move || print(&state, status_of(&cache.mirror, &state, &metrics).as_ref());
        tokio::task::spawn_blocking(work).await.ok()
    }
}

fn status_of(mirror: &Mirror, state: &WatchState, metrics: &Metrics) -> Option<Status> {
    let (desired, mirrored, now) = (state.desired.as_deref()?, &mut *mirror.lock(), Timestamp::now());
    mirrored.live.proxmox = state.proxmox.clone().unwrap_or(Arc::new(ProxmoxState::Unused));
    polled::catch_up(&mut mirrored.live, &mirrored.deleted_vms, &desired.lab, now);
    let (live, attachments, basis) = (&mirrored.live, &mirrored.attachments, Basis::Watch(state.plan.as_deref()));
    let is_lease_read = state.role != Role::Starting;
    let record = is_lease_read.then(|| metrics.with_own_backup((*state.record).clone()));
    Some(status(&Inputs { desired, live, attachments, basis, pods: &[], now }, state.accepted.clone(), record))
}
