//! Holding the Lease: renewing it in the background, saving the record with it, and releasing it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::{Deadline, Error, JSON, Lease, Permit, annotation, holder_in};
use crate::base::text::printable;
use crate::model::marks::{self, FIELD_MANAGER};
use crate::model::record::{LastBackup, Record};

const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(6);
/// Writing stops long before this. Until then, a renewal that succeeds proves that nobody else has written.
const GIVE_UP: Duration = Duration::from_secs(45);
/// An unreachable server must not delay the exit.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// Dropping it withdraws the permit, and leaves the Lease to lapse.
pub struct LeaseGuard {
    lease: Lease,
    request: watch::Sender<RenewRequest>,
    deadline: watch::Sender<Option<Deadline>>,
    saved: watch::Receiver<Record>,
    /// Why the Lease is no longer ours.
    loss: watch::Receiver<Option<String>>,
    wake: Arc<Notify>,
    tasks: JoinSet<()>,
    made_namespace: bool,
}

#[derive(Clone)]
struct RenewRequest {
    record: Record,
    keep: bool,
}

struct Renewer {
    lease: Lease,
    request: watch::Receiver<RenewRequest>,
    deadline: watch::Sender<Option<Deadline>>,
    saved: watch::Sender<Record>,
    wake: Arc<Notify>,
}

enum RenewError {
    Transient(String),
    Lost(String),
}

impl LeaseGuard {
    pub(super) fn start(lease: Lease, record: Record, deadline: Deadline, made_namespace: bool) -> Self {
        let record = Record { holder: Some(lease.me.name.clone()), ..record };
        let (request, deadline) = (
            watch::Sender::new(RenewRequest { record: record.clone(), keep: true }),
            watch::Sender::new(Some(deadline)),
        );
        let ((save, saved), (lose, loss), wake) =
            (watch::channel(record), watch::channel(None), Arc::<Notify>::default());
        let mut renewer = Renewer {
            lease: lease.clone(),
            request: request.subscribe(),
            deadline: deadline.clone(),
            saved: save,
            wake: wake.clone(),
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            let reason = renewer.run().await;
            renewer.deadline.send_replace(None);
            lose.send_replace(reason);
        });
        Self { lease, request, deadline, saved, loss, wake, tasks, made_namespace }
    }

    /// Whether the lab's namespace was missing, and was created for the Lease.
    pub fn made_namespace(&self) -> bool {
        self.made_namespace
    }

    pub fn permit(&self) -> Permit {
        Permit(self.deadline.subscribe())
    }

    pub fn record(&self) -> Record {
        Record { backup: self.saved.borrow().backup.clone(), ..self.request.borrow().record.clone() }
    }

    /// Saves it in the background.
    pub fn set_record(&self, record: Record) {
        self.request.send_if_modified(|request| std::mem::replace(&mut request.record, record) != request.record);
    }

    /// Resolves when the Lease holds the revision that is accepted now.
    pub fn revision_saved(&self) -> impl Future<Output = ()> + use<> {
        let (mut saved, accepted) = (self.saved.clone(), self.record().accepted);
        async move {
            if saved.wait_for(|saved| saved.accepted == accepted).await.is_err() {
                pending().await
            }
        }
    }

    /// Resolves when the Lease tells of another backup than this one. Cancel-safe.
    pub async fn backup_noted(&self, known: &Option<LastBackup>) {
        if self.saved.clone().wait_for(|saved| saved.backup != *known).await.is_err() {
            pending().await
        }
    }

    /// Resolves with the reason when the Lease is lost for good. Cancel-safe.
    pub async fn lost(&self) -> String {
        let reason = self.loss.clone().wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        reason.unwrap_or_else(|| "its renewal has stopped".into())
    }

    /// Resolves when a standby has asked for a fetch. Cancel-safe.
    pub async fn wake_requested(&self) {
        self.wake.notified().await;
    }

    /// Posts a Kubernetes Event about the Lease, in the background. Nothing waits for it or fails with it.
    pub fn post_event(&mut self, is_warning: bool, reason: &str, message: &str) {
        let (Lease { kubernetes, namespace, object, lab, me, .. }, permit) = (self.lease.clone(), self.permit());
        let now = Time(Timestamp::now());
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}-", marks::own_name(&lab))),
                labels: Some([(marks::LAB.into(), lab)].into()),
                ..ObjectMeta::default()
            },
            involved_object: object.unwrap_or_default().object_ref(&()),
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.into()),
            message: Some(message.into()),
            source: Some(EventSource { component: Some(FIELD_MANAGER.into()), host: None }),
            reporting_component: Some(FIELD_MANAGER.into()),
            reporting_instance: Some(me.name),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            count: Some(1),
            ..Event::default()
        };
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(async move {
            let path = format!("/api/v1/namespaces/{namespace}/events");
            if let Some(Err(error)) =
                permit.guard(kubernetes.send(Method::POST, &path, JSON, Some(&json!(event)))).await
            {
                tracing::warn!("cannot post an Event: {}", printable(&error.to_string()));
            }
        });
    }

    /// Stops all writing, saves the record, and frees the Lease for the next writer.
    pub async fn release(mut self) {
        self.request.send_modify(|request| request.keep = false);
        self.deadline.send_replace(None);
        timeout(RELEASE_TIMEOUT, async { while self.tasks.join_next().await.is_some() {} }).await.ok();
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.request.send_modify(|request| request.keep = false);
        self.deadline.send_replace(None);
    }
}

impl Renewer {
    /// Returns why the Lease was lost, unless it was released.
    async fn run(&mut self) -> Option<String> {
        let (mut renewed_at, mut pause) = (Instant::now(), RENEW_INTERVAL);
        loop {
            tokio::select! {
                () = sleep(pause) => {}
                changed = self.request.changed() => changed.ok()?,
            }
            let (request, deadline) = (self.request.borrow_and_update().clone(), Deadline::from_now());
            let outcome = timeout(ATTEMPT_TIMEOUT, self.renew(&request)).await;
            match outcome.unwrap_or_else(|_| Err(RenewError::Transient("the API server does not answer".into()))) {
                Err(RenewError::Lost(reason)) => return Some(reason),
                Ok(()) if !request.keep => return None,
                Ok(()) => {
                    // A permit that was withdrawn during the request stays so.
                    self.deadline.send_modify(|current| *current = current.and(Some(deadline)));
                    self.saved.send_replace(Record { backup: self.lease.record().backup, ..request.record });
                    (renewed_at, pause) = (Instant::now(), RENEW_INTERVAL);
                }
                Err(RenewError::Transient(reason)) if renewed_at.elapsed() > GIVE_UP => {
                    return Some(format!("it could not be renewed: {reason}"));
                }
                Err(RenewError::Transient(reason)) => {
                    if std::mem::replace(&mut pause, RETRY_INTERVAL) == RENEW_INTERVAL {
                        tracing::warn!(
                            "cannot renew the Lease; writing stops unless that passes: {}",
                            printable(&reason)
                        );
                    }
                }
            }
        }
    }

    async fn renew(&mut self, request: &RenewRequest) -> Result<(), RenewError> {
        let transient = |error: Error| RenewError::Transient(error.to_string());
        loop {
            match self.lease.compare_and_swap(&request.record, request.keep).await {
                Err(error) if error.is_stale() || error.is_not_found() => {}
                outcome => return outcome.map_err(transient),
            }
            // The change may be a standby's wake request, or a renewal of ours whose reply was lost.
            let Lease { kubernetes, lab, namespace, me, object, .. } = &mut self.lease;
            let found = kubernetes.read_lease(lab, namespace).await.map_err(transient)?;
            let found = found.ok_or_else(|| RenewError::Lost("it was deleted".into()))?;
            match holder_in(&found) {
                Some(name) if name == me.name => {}
                Some(name) => return Err(RenewError::Lost(format!("{} has taken it", printable(name)))),
                None => return Err(RenewError::Lost("another has held or cleared it".into())),
            }
            if annotation(&found, marks::WAKE) != object.as_ref().and_then(|known| annotation(known, marks::WAKE)) {
                self.wake.notify_one();
            }
            *object = Some(found);
        }
    }
}
