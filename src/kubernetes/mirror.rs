//! A copy of the lab's groups and machines that watches keep current, so that reading it costs no request.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use kube::api::{Api, DynamicObject};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use tokio::sync::watch::Sender;
use tokio::task::JoinSet;

use super::list::{Query, live_object};
use super::{Kubernetes, api_resource};
use crate::model::kind::Kind;
use crate::model::live::{Listing, Live, LiveObject};
use crate::model::proxmox::ProxmoxState;

/// Dropping it ends the watches.
pub struct Mirror {
    pub namespaces: BTreeSet<String>,
    live: Sender<Live>,
    _watches: JoinSet<()>,
}

impl Mirror {
    /// A kind is unknown until it has been listed. Nothing is updated during the call.
    pub fn read<T>(&self, read: impl FnOnce(&Live) -> T) -> T {
        read(&self.live.borrow())
    }
}

impl Kubernetes {
    pub fn mirror(&self, namespaces: BTreeSet<String>) -> Mirror {
        let live = Sender::new(Live { listings: BTreeMap::new(), proxmox: Arc::new(ProxmoxState::Unused) });
        let mut watches = JoinSet::new();
        for (namespace, kind) in namespaces.iter().flat_map(|namespace| Kind::FLEET.map(|kind| (namespace, kind))) {
            let objects = Api::namespaced_with(self.client.clone(), namespace, &api_resource(kind));
            watches.spawn(reflect(kind, namespace.clone(), objects, live.clone()));
        }
        Mirror { namespaces, live, _watches: watches }
    }
}

async fn reflect(kind: Kind, namespace: String, objects: Api<DynamicObject>, live: Sender<Live>) {
    let convert = |object: DynamicObject| {
        let object = live_object(&Query::new(kind, ""), "", serde_json::to_value(object).ok()?)?;
        Some((object.key.clone(), LiveObject { applied_fields: Vec::new(), ..object }))
    };
    let mut listed = BTreeMap::new();
    let mut events = pin!(watcher::watcher(objects, watcher::Config::default()).default_backoff());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => listed.extend(convert(object)),
            Ok(event) => live.send_modify(|live| {
                let listing = live.listings.entry(kind).or_insert_with(|| Listing::Listed(BTreeMap::new()));
                let Listing::Listed(known) = listing else { return };
                match event {
                    Event::Apply(object) => known.extend(convert(object)),
                    Event::Delete(object) => drop(convert(object).map(|(key, _)| known.remove(&key))),
                    _ => {
                        known.retain(|key, _| key.namespace != namespace);
                        known.append(&mut listed);
                    }
                }
            }),
            Err(error) => tracing::debug!("the status page's watch on {kind} failed, and is retried: {error}"),
        }
    }
}
