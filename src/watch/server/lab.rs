//! The lab's status for the page and the metrics, made from the cache and from the last look at Proxmox.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::sync::watch::Receiver;

use crate::inspect::status::{Basis, Inputs, polled, status};
use crate::kubernetes::Kubernetes;
use crate::model::attached::Attachments;
use crate::model::live::Live;
use crate::model::outcome::{Role, WatchState};
use crate::model::proxmox::ProxmoxState;
use crate::model::status::Status;
use crate::watch::metrics::Metrics;

pub struct LabView {
    kubernetes: Kubernetes,
    states: Receiver<WatchState>,
    metrics: Arc<Metrics>,
    /// Readers take turns, so that many of them cannot take every core.
    turn: Arc<Mutex<()>>,
}

impl LabView {
    pub fn new(kubernetes: Kubernetes, states: Receiver<WatchState>, metrics: Arc<Metrics>) -> Self {
        Self { kubernetes, states, metrics, turn: Arc::default() }
    }

    /// There is no status before a revision has said which lab this is. The result is none if printing panics.
    pub async fn print<F>(&self, print: F) -> Option<String>
    where
        F: FnOnce(&WatchState, Option<&Status>) -> String + Send + 'static,
    {
        let (state, mut seen) = (self.states.borrow().clone(), None);
        if let Some(desired) = &state.desired {
            seen = Some(self.kubernetes.recall(desired).await);
            // A standby makes no pass that would do it.
            if state.role != Role::Writer {
                self.kubernetes.end_unread_watches();
            }
        }
        let (kubernetes, metrics, turn) =
            (self.kubernetes.clone(), self.metrics.clone(), self.turn.clone().lock_owned().await);
        let work = move || {
            let _turn = turn;
            print(&state, seen.and_then(|seen| status_of(seen, &kubernetes, &state, &metrics)).as_ref())
        };
        tokio::task::spawn_blocking(work).await.ok()
    }
}

fn status_of(
    (mut live, attachments): (Live, Attachments),
    kubernetes: &Kubernetes,
    state: &WatchState,
    metrics: &Metrics,
) -> Option<Status> {
    let (desired, now) = (state.desired.as_deref()?, Timestamp::now());
    live.proxmox = state.proxmox.clone().unwrap_or(Arc::new(ProxmoxState::Unused));
    polled::catch_up(&mut live, &kubernetes.deleted_vms(), &desired.lab, now);
    let (live, attachments, basis) = (&live, &attachments, Basis::Watch(state.plan.as_deref()));
    let is_lease_read = state.role != Role::Starting;
    let record = is_lease_read.then(|| metrics.with_own_backup((*state.record).clone()));
    Some(status(&Inputs { desired, live, attachments, basis, pods: &[], now }, state.accepted.clone(), record))
}
