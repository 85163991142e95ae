//! Live state, read with one list for each kind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, join4};
use http::Method;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::listed::listed_object;
use super::query::Query;
use super::{Error, JSON, Kubernetes, METADATA, object_path, wire};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, Live, LiveObject, Objects};

/// Lists share this many connections, since a TLS handshake costs more than a short list.
pub(super) const CONNECTIONS: usize = 5;
/// After this a list opens its own, so that a distant or silent server is not waited for several times over.
const LONGEST_QUEUE: Duration = Duration::from_millis(250);
/// A lab has one of these for each machine or group. A plan waits for its slowest list, so they start first.
const LISTED_FIRST: [Kind; 6] = [
    Kind::Machine,
    Kind::MachineDeployment,
    Kind::ProxmoxMachine,
    Kind::ProxmoxMachineTemplate,
    Kind::KubeadmConfigTemplate,
    Kind::MachineHealthCheck,
];

impl Kubernetes {
    /// Never fails: a kind that cannot be listed says why. `lab` tells our objects from foreign ones.
    pub async fn observe(&self, lab: &str, namespace: &str) -> BTreeMap<Kind, Listing> {
        let others = Kind::MANAGED.into_iter().chain(Kind::DERIVED).filter(|kind| !LISTED_FIRST.contains(kind));
        let lists = LISTED_FIRST
            .into_iter()
            .chain(others)
            .map(|kind| async move { (kind, self.listing(kind, lab, namespace).await) });
        let nodes = Query::new(Kind::Node, "");
        let optional = [Kind::IpAddressClaim, Kind::IpPool].map(|kind| self.optional(kind, lab, namespace));
        let (lists, own_namespace, nodes, optional) =
            join4(join_all(lists), self.namespace(namespace), self.list(&nodes, lab), join_all(optional)).await;
        // Nodes serve one warning, so credentials that may not list them are no fault.
        let nodes = nodes.ok().map(|nodes| (Kind::Node, Listing::Listed(nodes)));
        let others = [(Kind::Namespace, own_namespace)].into_iter().chain(nodes).chain(optional.into_iter().flatten());
        let mut listings = lists.into_iter().chain(others).collect();
        self.add_entries(lab, namespace, &mut listings).await;
        listings
    }

    /// For a kind that only some labs need, and that `install` has not always granted.
    async fn optional(&self, kind: Kind, lab: &str, namespace: &str) -> Option<(Kind, Listing)> {
        let query = Query::new(kind, namespace);
        match self.list(&query, lab).await {
            Ok(objects) => Some((query.kind, Listing::Listed(objects))),
            Err(error) if error.is_unauthorized() => None,
            Err(error) => Some((query.kind, self.unlisted(&query, &error).await)),
        }
    }

    /// The objects of one kind. An empty namespace stands for all of them.
    pub async fn objects(&self, kind: Kind, namespace: &str) -> Result<Vec<LiveObject>, Error> {
        Ok(self.list(&Query::new(kind, namespace), "").await?.into_values().map(Arc::unwrap_or_clone).collect())
    }

    /// Lists a kind again, in every namespace. Credentials for one namespace leave it as it is.
    pub async fn widen(&self, kind: Kind, lab: &str, live: &mut Live) {
        let listing = match self.list(&Query::new(kind, ""), lab).await {
            Ok(objects) => Listing::Listed(objects),
            Err(error) if error.is_unauthorized() => return,
            Err(error) => self.unlisted(&Query::new(kind, ""), &error).await,
        };
        live.listings.insert(kind, listing);
    }

    async fn listing(&self, kind: Kind, lab: &str, namespace: &str) -> Listing {
        // Addresses are shared with every cluster on the network, and a second autoscaler may run in any namespace.
        let is_global = matches!(kind, Kind::ProxmoxCluster | Kind::Deployment);
        if is_global {
            self.watch_own_namespace(kind, lab, namespace);
        }
        let listed = match self.list(&Query::new(kind, if is_global { "" } else { namespace }), lab).await {
            Err(error) if is_global && error.is_unauthorized() => {
                self.list(&Query::new(kind, namespace), lab).await.map(Listing::OwnNamespace)
            }
            // Those of other namespaces matter only before a VM template is deleted, and `widen` reads them then.
            listed if kind == Kind::ProxmoxMachineTemplate => listed.map(Listing::OwnNamespace),
            listed => listed.map(Listing::Listed),
        };
        match listed {
            Ok(listing) => listing,
            Err(error) => self.unlisted(&Query::new(kind, namespace), &error).await,
        }
    }

    pub(super) async fn listing_of(&self, query: &Query, lab: &str) -> Listing {
        match self.list(query, lab).await {
            Ok(objects) => Listing::Listed(objects),
            Err(error) => self.unlisted(query, &error).await,
        }
    }

    /// Also returns the list's version. An object that `known` has at the same version is shared, and not parsed again.
    pub(super) async fn list_from_server(
        &self,
        query: &Query,
        lab: &str,
        known: Option<&Objects>,
    ) -> Result<(Objects, String), Error> {
        let _turn = timeout(LONGEST_QUEUE, self.lists.acquire()).await;
        let (mut objects, mut next_page) = (Objects::new(), String::new());
        loop {
            let options = [("limit", self.page_size.unwrap_or_default()), ("continue", &next_page)];
            let path = query.path(&Vec::from_iter(options.into_iter().filter(|(_, value)| !value.is_empty())));
            let accepted = if query.is_metadata_only { METADATA } else { JSON };
            let reply = self.exchange(Method::GET, &path, accepted, None).await?;
            let list = self.add_page(&reply, query, lab, known, &mut objects)?;
            if list.next_page.is_empty() {
                return Ok((objects, list.resource_version));
            }
            if list.next_page == next_page {
                return Err(self.unreachable("it sends the same page of a list again"));
            }
            next_page = list.next_page;
        }
    }

    fn add_page(
        &self,
        reply: &str,
        query: &Query,
        lab: &str,
        known: Option<&Objects>,
        objects: &mut Objects,
    ) -> Result<wire::Identity, Error> {
        // An object that cannot be read would pass for absent.
        let unreadable = || self.unreachable("it lists an object that has no name, or cannot be read");
        let convert = |item| listed_object(query, lab, item).map(Arc::new).ok_or_else(unreadable);
        let mut add =
            |object: Arc<LiveObject>| objects.extend(query.keeps(&object, lab).then(|| (object.key.clone(), object)));
        if query.is_metadata_only {
            let list = self.parse::<wire::MetadataList>(reply)?;
            list.items.into_iter().flatten().try_for_each(|item| convert(item).map(&mut add))?;
            Ok(list.metadata)
        } else if known.is_none() && query.kind != Kind::Deployment {
            let list = self.parse::<wire::List<wire::Object>>(reply)?;
            list.items.into_iter().try_for_each(|item| convert(item).map(&mut add))?;
            Ok(list.metadata)
        } else {
            // One at a time, since few are kept.
            let list = self.parse::<wire::List<&RawValue>>(reply)?;
            for text in list.items.into_iter().map(RawValue::get) {
                let wire::Identity { namespace, name, resource_version, .. } = self.parse::<wire::Head>(text)?.metadata;
                let same = known.and_then(|known| known.get(&ObjectKey { kind: query.kind, namespace, name }));
                match same.filter(|same| same.resource_version() == resource_version) {
                    Some(same) => add(same.clone()),
                    None => add(convert(self.parse(text)?)?),
                }
            }
            Ok(list.metadata)
        }
    }

    async fn namespace(&self, name: &str) -> Listing {
        let key = ObjectKey::new(Kind::Namespace, "", name);
        match self.get_or_recall(&object_path(&key)).await {
            Ok(body) => Listing::of([LiveObject::new(key, body)]),
            Err(error) if error.is_not_found() => Listing::Listed(BTreeMap::new()),
            Err(error) => Listing::Failed(error.to_string()),
        }
    }
}
