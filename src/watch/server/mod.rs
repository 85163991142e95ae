//! `--listen`: the status page, the webhook, metrics and probes. It reads the loop's state, and can only wake it.

mod connections;
mod lab;
mod webhook;

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{Html, IntoResponse};
use axum::routing::{get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, StatusCode, header};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::sleep;

use self::lab::LabView;
use self::webhook::Verdict;
pub use self::webhook::Webhook;
use super::Watcher;
use super::metrics::Metrics;
use super::refusals::{Refusals, Server};
use crate::base::text::printable;
use crate::kubernetes::Kubernetes;
use crate::model::outcome::{Event, Role, WatchState};
use crate::model::plan::StepId;
use crate::model::record::Origin;
use crate::report::page;
use crate::source::Waker;

const RELAY_SPACING: Duration = Duration::from_secs(1);

struct Shared {
    origin: Origin,
    states: Receiver<WatchState>,
    refusals: Receiver<Refusals>,
    metrics: Arc<Metrics>,
    activities: Sender<HashMap<StepId, String>>,
    lab: LabView,
    webhook: Option<Webhook>,
    waker: Waker,
    /// Notified on each valid webhook call.
    called: Notify,
}

/// `HOST:PORT`; `:PORT` for every interface; a bare port for loopback.
pub async fn bind(address: &str) -> io::Result<TcpListener> {
    if let Ok(port) = address.parse::<u16>() {
        return TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    }
    let Some(port) = address.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) else {
        return TcpListener::bind(address).await;
    };
    // This takes IPv4 too, but not every host has IPv6.
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
        bound => bound,
    }
}

impl Watcher {
    /// Serves in the background, for as long as the watcher exists.
    pub fn serve(&mut self, listener: TcpListener, webhook: Option<Webhook>) {
        let kubernetes = self.controller.reconciler.kubernetes().clone();
        let shared = Arc::new(Shared {
            origin: self.origin.clone(),
            states: self.states(),
            refusals: self.refusals.subscribe(),
            metrics: self.metrics.clone(),
            activities: Sender::default(),
            lab: LabView::new(kubernetes.clone(), self.states(), self.metrics.clone()),
            webhook,
            waker: self.feed.waker(),
            called: Notify::new(),
        });
        let listening = shared.clone();
        self.controller.reconciler.executor.also_tell(move |event| listening.on_step_event(event));
        let routes = Router::new()
            .route("/", get(status_page))
            .route("/webhook", post(webhook_call))
            .route("/metrics", get(metrics))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness));
        self.tasks.spawn(connections::accept(listener, routes.with_state(shared.clone())));
        self.tasks.spawn(relay_calls(shared.clone(), kubernetes));
    }
}

impl Shared {
    fn state(&self) -> WatchState {
        self.states.borrow().clone()
    }

    fn on_step_event(&self, event: &Event) {
        self.metrics.note_event(event);
        self.activities.send_modify(|activities| match event {
            Event::Progress(step, text) => drop(activities.insert(step.id.clone(), (*text).to_owned())),
            Event::Done(step) | Event::Failed(step, _) => drop(activities.remove(&step.id)),
            Event::Waiting(_) => {}
        });
    }
}

/// A Service hands a call to any replica, so a standby passes it on through the Lease.
async fn relay_calls(shared: Arc<Shared>, kubernetes: Kubernetes) {
    loop {
        shared.called.notified().await;
        if let WatchState { role: Role::Standby(_), desired: Some(desired), .. } = shared.state() {
            if let Err(error) = kubernetes.request_wake(&desired.lab, &desired.namespace).await {
                tracing::warn!("cannot pass a webhook call on to the writer: {}", printable(&error.to_string()));
            }
            sleep(RELAY_SPACING).await;
        }
    }
}

async fn status_page(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let (origin, activities) = (shared.origin.clone(), shared.activities.borrow().clone());
    let html = shared.lab.print(move |state, status| {
        page::html(&page::View { origin: &origin, state, status, activities: &activities, now: jiff::Timestamp::now() })
    });
    let html = html.await.map(Html).ok_or(StatusCode::INTERNAL_SERVER_ERROR);
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; \
         base-uri 'none'; form-action 'none'",
        BASE64_STANDARD.encode(Sha256::digest(page::SCRIPT))
    );
    ([(header::CONTENT_SECURITY_POLICY, policy), (header::CACHE_CONTROL, "no-store".into())], html)
}

async fn webhook_call(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: Body) -> (StatusCode, String) {
    let Some(webhook) = &shared.webhook else {
        return (StatusCode::NOT_FOUND, "the webhook is off: set LABFORM_WEBHOOK_SECRET\n".into());
    };
    let (result, status, text) = match webhook.verify(&headers, body).await {
        Verdict::Valid => {
            shared.waker.wake();
            shared.called.notify_one();
            ("accepted", StatusCode::ACCEPTED, "fetching".to_owned())
        }
        Verdict::Invalid => {
            ("unauthorized", StatusCode::UNAUTHORIZED, "no signature or token matches LABFORM_WEBHOOK_SECRET".into())
        }
        Verdict::TooLarge => {
            let text = format!("the limit is {} MiB; the next poll will find the push", webhook::MAX_BYTES >> 20);
            ("too_large", StatusCode::PAYLOAD_TOO_LARGE, text)
        }
    };
    tracing::debug!("webhook: {text}");
    shared.metrics.webhooks.count(result);
    (status, text + "\n")
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let metrics = shared.metrics.clone();
    let text = shared.lab.print(move |state, status| metrics.text(state, status)).await;
    ([(header::CONTENT_TYPE, content_type)], text.ok_or(StatusCode::INTERNAL_SERVER_ERROR))
}

/// A standby is ready too, or a rollout of two replicas would never end.
async fn readiness(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    let state = shared.state();
    // A lab that no longer uses Proxmox sends it nothing, so its last refusal would stay for ever.
    let uses_proxmox = state.desired.is_some_and(|desired| desired.proxmox.is_some());
    let mut refusals = shared.refusals.borrow().clone();
    refusals.retain(|server, _| *server != Server::Proxmox || uses_proxmox);
    let reason = match state.role {
        _ if !refusals.is_empty() => Vec::from_iter(refusals.into_values()).join("\n"),
        Role::NoLease(reason) => reason,
        _ if state.accepted.is_none() => state.source_error.unwrap_or_else(|| "no revision is accepted yet".into()),
        Role::Starting => "it has not seen the Lease yet".into(),
        Role::Writer => return (StatusCode::OK, "writing\n".into()),
        Role::Standby(_) => return (StatusCode::OK, "standing by\n".into()),
    };
    (StatusCode::SERVICE_UNAVAILABLE, reason + "\n")
}
