//! What `watch` knows of the management cluster. A watch keeps each list current, so a pass, the status page and the
//! backups' schedule read the same objects, and cost no list.

mod changes;
mod collection;
mod watch;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use http::Method;
use serde_json::Value;

use self::changes::Changes;
pub use self::collection::Access;
use self::collection::Collection;
use super::query::Query;
use super::{Error, Kubernetes};
use crate::base::lock;
use crate::model::attached::Attachments;
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::live::{DeletedVm, Live, Objects};

/// A reply is held whole while it is parsed, so the size of a page bounds the peak of memory.
const PAGE_SIZE: &str = "50";

#[derive(Default)]
pub(super) struct Cache {
    /// By query, and by the lab whose objects count as ours.
    collections: Mutex<HashMap<(Query, String), Arc<Collection>>>,
    /// The last replies about the namespace and from discovery, by path.
    replies: Mutex<HashMap<String, Result<Value, Error>>>,
    changes: Arc<Changes>,
}

impl Kubernetes {
    /// The same connection with a cache, which its clones share. Reads still go to the server until `reading` says otherwise.
    pub fn with_cache(self) -> Self {
        Self { cache: Some(Arc::default()), page_size: Some(PAGE_SIZE), ..self }
    }

    pub fn reading(&self, access: Access) -> Self {
        Self { access, ..self.clone() }
    }

    /// Sets the lab whose objects `next_change` is about.
    pub fn notice_changes_of(&self, desired: &Desired) {
        self.cache.iter().for_each(|cache| cache.changes.follow(desired));
    }

    /// Resolves once for any number of changes since it last did. Cancel-safe.
    pub async fn next_change(&self) {
        match &self.cache {
            Some(cache) => cache.changes.next().await,
            None => std::future::pending().await,
        }
    }

    /// Those whose ProxmoxMachine has gone in the last minutes.
    pub fn deleted_vms(&self) -> Vec<DeletedVm> {
        self.cache.iter().flat_map(|cache| cache.changes.deleted_vms()).collect()
    }

    /// The lab as it was last seen, without Proxmox.
    pub async fn recall(&self, desired: &Desired) -> (Live, Attachments) {
        let memory = self.reading(Access::Memory);
        let (listings, attachments) =
            tokio::join!(memory.observe(&desired.lab, &desired.namespace), memory.observe_attached(desired));
        (Live::of(listings), attachments)
    }

    /// Ends the watches that nobody has read since the last call.
    pub fn end_unread_watches(&self) {
        self.cache.iter().for_each(|cache| lock(&cache.collections).retain(|_, collection| collection.take_was_read()));
    }

    pub(super) async fn list(&self, query: &Query, lab: &str) -> Result<Objects, Error> {
        let Some(collection) = self.collection(query, lab, self.access != Access::Server) else {
            return Ok(self.list_from_server(query, lab, None).await?.0);
        };
        // Nearly all of these are other people's, and a write to one of ours names its version.
        let is_large = query.namespace.is_empty() && matches!(query.kind, Kind::Deployment | Kind::Node);
        collection.read(if is_large && self.access == Access::Server { Access::Cache } else { self.access }).await
    }

    /// Where a kind may not be watched in all namespaces, a watch of the lab's own still tells of drift.
    pub(super) fn watch_own_namespace(&self, kind: Kind, lab: &str, namespace: &str) {
        if self.collection(&Query::new(kind, ""), lab, false).is_some_and(|everywhere| everywhere.is_refused()) {
            self.collection(&Query::new(kind, namespace), lab, true);
        }
    }

    fn collection(&self, query: &Query, lab: &str, starts_watch: bool) -> Option<Arc<Collection>> {
        let (cache, key) = (self.cache.as_ref()?, (query.clone(), lab.to_owned()));
        let mut collections = lock(&cache.collections);
        if starts_watch && !collections.contains_key(&key) {
            // Without the cache, or its own task would keep it alive.
            let client = Self { cache: None, ..self.clone() };
            collections.insert(key.clone(), Collection::start(client, key.clone(), cache.changes.clone()).into());
        }
        collections.get(&key).inspect(|collection| collection.note_read()).cloned()
    }

    /// One object, or a page of discovery.
    pub(super) async fn get_or_recall(&self, path: &str) -> Result<Value, Error> {
        let Some(cache) = &self.cache else { return self.get(path).await };
        if let Some(reply) = lock(&cache.replies).get(path).filter(|_| self.access == Access::Memory) {
            return reply.clone();
        }
        let reply = self.get(path).await;
        lock(&cache.replies).insert(path.to_owned(), reply.clone());
        reply
    }

    /// Makes later reads wait for this write. Until it has a reply with a version, they go to the server.
    pub(super) fn begin_write(&self, method: &Method, path: &str) -> Vec<collection::Write> {
        let Some(cache) = self.cache.as_ref().filter(|_| method != Method::GET && !path.contains(super::DRY_RUN))
        else {
            return Vec::new();
        };
        let is_written = |query: &Query| {
            let namespace = if query.namespace.is_empty() { "" } else { &format!("/namespaces/{}", query.namespace) };
            let api = query.kind.api();
            path.contains(&format!("{namespace}/{}/", api.plural)) && path.contains(&format!("{}/", api.group))
        };
        let collections = lock(&cache.collections);
        collections.iter().filter(|((query, _), _)| is_written(query)).map(|(_, each)| each.begin_write()).collect()
    }
}
