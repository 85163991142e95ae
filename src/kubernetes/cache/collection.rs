//! One list in the cache: when a reader may have it, and when the server must be asked.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch::Sender;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::changes::Changes;
use super::watch::{Contents, Watch, number};
use crate::base::lock;
use crate::kubernetes::query::Query;
use crate::kubernetes::{Error, Kubernetes, REQUEST_TIMEOUT};
use crate::model::live::Objects;

/// How long the page waits for the first list, before it shows the kind as unknown.
const FIRST_LIST: Duration = Duration::from_secs(5);
/// A pass waits longer, since a list of its own would double the memory and the load on a slow server.
const FIRST_LIST_FOR_PASS: Duration = REQUEST_TIMEOUT.saturating_mul(2);
/// A watch that has not shown our own write by then has stalled.
const CATCH_UP: Duration = Duration::from_secs(2);
/// A watch that was refused is tried again only by a read, so that an idle process stays quiet.
const REFUSAL_KEPT: Duration = Duration::from_mins(10);

/// Where reads are answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Server,
    /// From each watch that runs and has seen our own writes, and otherwise from the server.
    Cache,
    /// From whatever was read last. Only what has never been read costs a request.
    Memory,
}

pub struct Collection {
    watch: Arc<Watch>,
    task: Mutex<JoinSet<()>>,
    was_read: AtomicBool,
}

/// A write in flight. If it ends without a resource version, the next read lists from the server.
pub struct Write {
    watch: Arc<Watch>,
    version: Option<u64>,
}

impl Write {
    pub fn end(mut self, version: Option<u64>) {
        self.version = version;
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        self.watch.contents.send_modify(|contents| match self.version {
            Some(version) => contents.awaited = contents.awaited.max(version),
            None => contents.unseen_writes += 1,
        });
    }
}

impl Collection {
    pub fn start(client: Kubernetes, (query, lab): (Query, String), changes: Arc<Changes>) -> Self {
        let watch = Arc::new(Watch { client, query, lab, changes, contents: Sender::default() });
        let collection = Self { watch, task: Mutex::default(), was_read: true.into() };
        collection.restart();
        collection
    }

    /// It forgets what it awaited, since a server that was restored counts from a lower version.
    fn restart(&self) {
        self.watch.contents.send_modify(|it| (it.is_watched, it.refused_at, it.awaited) = (false, None, 0));
        let watch = self.watch.clone();
        *lock(&self.task) = JoinSet::from_iter([async move { watch.run().await }]);
    }

    pub fn note_read(&self) {
        self.was_read.store(true, Ordering::Relaxed);
    }

    pub fn take_was_read(&self) -> bool {
        self.was_read.swap(false, Ordering::Relaxed)
    }

    pub fn is_refused(&self) -> bool {
        self.watch.contents.borrow().refused_at.is_some()
    }

    pub fn begin_write(&self) -> Write {
        Write { watch: self.watch.clone(), version: None }
    }

    pub async fn read(&self, access: Access) -> Result<Objects, Error> {
        let Watch { client, contents, .. } = &*self.watch;
        let until = async |patience, is_reached: fn(&Contents) -> bool| {
            timeout(patience, contents.subscribe().wait_for(is_reached)).await.is_ok()
        };
        let has_answer = |contents: &Contents| contents.objects.is_some() || contents.failure.is_some();
        let is_first = !has_answer(&contents.borrow());
        until(if access == Access::Memory { FIRST_LIST } else { FIRST_LIST_FOR_PASS }, has_answer).await;
        let has_just_failed = is_first && contents.borrow().failure.is_some();
        if access == Access::Memory || has_just_failed {
            let silent = || client.unreachable("it has not answered yet");
            let Contents { objects, failure, .. } = &*contents.borrow();
            return failure.clone().map_or_else(|| objects.clone().ok_or_else(silent), Err);
        }
        if access == Access::Cache {
            if !until(CATCH_UP, |contents| contents.seen >= contents.awaited || !contents.is_watched).await {
                self.restart();
            }
            if let Contents { objects: Some(objects), is_watched: true, unseen_writes: 0, .. } = &*contents.borrow() {
                return Ok(objects.clone());
            }
        }
        self.list().await
    }

    async fn list(&self) -> Result<Objects, Error> {
        let Watch { client, query, lab, contents, .. } = &*self.watch;
        let (known, unseen_writes) = {
            let contents = contents.borrow();
            (contents.objects.clone(), contents.unseen_writes)
        };
        let (objects, _) = client.list_from_server(query, lab, known.as_ref()).await?;
        let mut retries_watch = false;
        contents.send_modify(|contents| {
            contents.unseen_writes = contents.unseen_writes.saturating_sub(unseen_writes);
            contents.awaited =
                objects.values().map(|it| number(it.resource_version())).fold(contents.awaited, u64::max);
            // Store the list only if the watch has stopped: otherwise a late event could overwrite a newer object.
            if let Some(refused_at) = contents.refused_at {
                retries_watch = contents.failure.take().is_some() || refused_at.elapsed() > REFUSAL_KEPT;
                contents.objects = Some(objects.clone());
            }
        });
        if retries_watch {
            self.restart();
        }
        Ok(objects)
    }
}
