//! The task that keeps one list current. It resumes after every fault, and lists again only if it cannot.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::Request;
use http::header::ACCEPT;
use kube::api::WatchEvent;
use serde_json::Value;
use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep, timeout};

use super::changes::Changes;
use crate::kubernetes::listed::listed_object;
use crate::kubernetes::query::Query;
use crate::kubernetes::{Error, JSON, Kubernetes, REQUEST_TIMEOUT, wire};
use crate::model::live::Objects;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The server ends a watch after this long, so one that stays silent for longer has lost its connection.
const LIFETIME: Duration = Duration::from_secs(290);
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// What the task and the readers share.
pub struct Watch {
    pub client: Kubernetes,
    pub query: Query,
    pub lab: String,
    pub changes: Arc<Changes>,
    pub contents: Sender<Contents>,
}

#[derive(Default)]
pub struct Contents {
    /// None until a list has succeeded.
    pub objects: Option<Objects>,
    /// Why they may be out of date.
    pub failure: Option<Error>,
    pub is_watched: bool,
    /// When the task ended, because asking again would not help.
    pub refused_at: Option<Instant>,
    /// The highest resource versions that the watch has shown, and that we know the server to have.
    pub seen: u64,
    pub awaited: u64,
    /// How many writes have ended with no version since the last list, such as deletions and lost replies.
    pub unseen_writes: usize,
}

impl Watch {
    pub async fn run(&self) {
        let (mut version, mut first_fault, mut retried_at) = (None, Instant::now(), None::<Instant>);
        loop {
            let started = Instant::now();
            match self.attempt(&mut version).await {
                Ok(()) if started.elapsed() > LONGEST_PAUSE => continue,
                Ok(()) => {}
                Err(error) if error.has_code(410) => version = None,
                Err(error) if self.note_failure(&error, version.is_some()) => return,
                Err(error) => tracing::debug!("the watch on {} failed, and is retried: {error}", self.query.kind),
            }
            self.contents.send_modify(|contents| contents.is_watched = false);
            if retried_at.is_none_or(|at| at.elapsed() > LONGEST_PAUSE) {
                first_fault = Instant::now();
            }
            // In proportion to the outage, so that a short one delays no repair by much.
            let pause = (first_fault.elapsed() / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            sleep(pause.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
            retried_at = Some(Instant::now());
        }
    }

    /// Follows the events after `version` until the stream ends. Without one, it lists first.
    async fn attempt(&self, version: &mut Option<String>) -> Result<(), Error> {
        let version = match version {
            Some(version) => version,
            None => version.insert(self.list().await?),
        };
        let Self { client, query, .. } = self;
        let lifetime = LIFETIME.as_secs().to_string();
        let options = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &lifetime),
            ("resourceVersion", version),
        ];
        let request =
            Request::get(query.path(&options)).header(ACCEPT, if query.is_metadata_only { METADATA } else { JSON });
        let request = request.body(Vec::new()).map_err(|error| client.unreachable(error.to_string()))?;
        let events = timeout(REQUEST_TIMEOUT, client.client.request_events::<Value>(request)).await;
        let mut events =
            pin!(events.map_err(|_| client.unreachable("it does not answer"))?.map_err(|error| client.error(error))?);
        self.contents.send_modify(|contents| (contents.is_watched, contents.failure) = (true, None));
        while let Ok(Some(event)) = timeout(LIFETIME + REQUEST_TIMEOUT, events.next()).await {
            *version = match event {
                Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => self.store(&object, false),
                Ok(WatchEvent::Deleted(object)) => self.store(&object, true),
                Ok(WatchEvent::Bookmark(mark)) => Some(mark.metadata.resource_version),
                // Most often, the version is too old. An event that cannot be read would come again too.
                Ok(WatchEvent::Error(_)) | Err(kube::Error::Api(_) | kube::Error::SerdeError(_)) => None,
                Err(_) => break,
            }
            .ok_or_else(|| Error::Refused { code: 410, message: "the watch cannot go on".into() })?;
            self.contents.send_modify(|contents| contents.seen = number(version));
        }
        Ok(())
    }

    /// Returns the list's version.
    async fn list(&self) -> Result<String, Error> {
        let known = self.contents.borrow().objects.clone();
        let (objects, version) = self.client.list_from_server(&self.query, &self.lab, known.as_ref()).await?;
        let mut is_first = false;
        self.contents.send_modify(|contents| {
            is_first = contents.objects.is_none() && contents.failure.is_none();
            (contents.objects, contents.failure) = (Some(objects), None);
            (contents.is_watched, contents.seen) = (true, number(&version));
        });
        // Anything may have happened while the watch was down.
        if !is_first {
            self.changes.wake();
        }
        Ok(version)
    }

    /// Returns whether it is a refusal.
    fn note_failure(&self, error: &Error, has_listed: bool) -> bool {
        // A 404 for a kind that was once listed comes from a load balancer, or from a server that is starting.
        let is_refused = error.is_unauthorized() || (error.is_not_found() && self.contents.borrow().objects.is_none());
        let may_only_list = is_refused && has_listed;
        self.contents.send_modify(|contents| {
            (contents.is_watched, contents.refused_at) = (false, is_refused.then(Instant::now));
            contents.failure = (!may_only_list).then(|| error.clone());
        });
        // The next pass finds another way to hear of this kind.
        if may_only_list {
            self.changes.wake();
        }
        is_refused
    }

    /// Returns the event's version, or none if its object cannot be read.
    fn store(&self, object: &Value, is_deleted: bool) -> Option<String> {
        let text = object.to_string();
        let object =
            Arc::new(listed_object(&self.query, &self.lab, serde_json::from_str::<wire::Object>(&text).ok()?)?);
        let (kept, mut before) =
            (Some(&object).filter(|object| !is_deleted && self.query.keeps(object, &self.lab)), None);
        self.contents.send_modify(|contents| {
            let objects = contents.objects.get_or_insert_default();
            before = objects.remove(&object.key);
            objects.extend(kept.map(|object| (object.key.clone(), object.clone())));
        });
        self.changes.note(before.as_deref(), kept.map(Arc::as_ref));
        Some(object.resource_version().to_owned())
    }
}

/// Every API server gives versions as numbers that rise.
pub fn number(version: &str) -> u64 {
    version.parse().unwrap_or(0)
}
