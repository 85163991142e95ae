//! Live state, read with one list for each kind.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::{join_all, join4};
use http::Method;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::{Error, JSON, Kubernetes, METADATA, object_path, ownership, versioned_path, wire};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, Live, LiveObject};

/// Lists share this many connections, since a TLS handshake costs more than a short list.
pub(super) const CONNECTIONS: usize = 5;
/// After this a list opens its own, so that a distant or silent server is not waited for several times over.
const LONGEST_QUEUE: Duration = Duration::from_millis(250);

/// One list request.
pub(super) struct Query<'a> {
    pub kind: Kind,
    pub api_version: String,
    /// Empty for all namespaces.
    pub namespace: &'a str,
    /// A label selector, escaped for a URL.
    pub selector: Option<&'a str>,
    /// Whether the objects keep their `managedFields`.
    pub keeps_owners: bool,
    pub is_metadata_only: bool,
}

impl<'a> Query<'a> {
    pub fn new(kind: Kind, namespace: &'a str) -> Self {
        Self {
            kind,
            api_version: kind.api().api_version(),
            namespace,
            selector: None,
            keeps_owners: false,
            is_metadata_only: false,
        }
    }
}

impl Kubernetes {
    /// Never fails: a kind that cannot be listed says why. `lab` tells our objects from foreign ones.
    pub async fn observe(&self, lab: &str, namespace: &str) -> BTreeMap<Kind, Listing> {
        let kinds = Kind::MANAGED.into_iter().chain(Kind::DERIVED);
        let lists = kinds.map(|kind| async move { (kind, self.listing(kind, lab, namespace).await) });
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
        Ok(self.list(&Query::new(kind, namespace), "").await?.into_values().collect())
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

    pub(super) async fn listing_of(&self, query: &Query<'_>, lab: &str) -> Listing {
        match self.list(query, lab).await {
            Ok(objects) => Listing::Listed(objects),
            Err(error) => self.unlisted(query, &error).await,
        }
    }

    pub(super) async fn list(&self, query: &Query<'_>, lab: &str) -> Result<BTreeMap<ObjectKey, LiveObject>, Error> {
        let selector = query.selector.map(|selector| format!("?labelSelector={selector}")).unwrap_or_default();
        let path = versioned_path(query.kind, &query.api_version, query.namespace) + &selector;
        let _turn = timeout(LONGEST_QUEUE, self.lists.acquire()).await;
        let reply =
            self.exchange(Method::GET, &path, if query.is_metadata_only { METADATA } else { JSON }, None).await?;
        let items = match query.is_metadata_only {
            true => self.parse::<wire::MetadataList>(&reply)?.items.unwrap_or_default(),
            false => self.parse::<wire::List>(&reply)?.items,
        };
        let objects = items.into_iter().map(|item| listed_object(query, lab, item));
        // An object that cannot be read would pass for absent.
        let nameless =
            || Error::Unreachable { server: self.server.clone(), reason: "it lists a nameless object".into() };
        objects
            .map(|object| object.map(|object| (object.key.clone(), object)))
            .collect::<Option<_>>()
            .ok_or_else(nameless)
    }

    async fn namespace(&self, name: &str) -> Listing {
        let key = ObjectKey::new(Kind::Namespace, "", name);
        match self.get(&object_path(&key)).await {
            Ok(body) => Listing::Listed([(key.clone(), LiveObject::new(key, body))].into()),
            Err(error) if error.is_not_found() => Listing::Listed(BTreeMap::new()),
            Err(error) => Listing::Failed(error.to_string()),
        }
    }
}

fn listed_object(
    query: &Query,
    lab: &str,
    wire::Object { mut body, managed_fields }: wire::Object,
) -> Option<LiveObject> {
    let (kind, metadata) = (query.kind, &body["metadata"]);
    let key = ObjectKey::new(kind, metadata["namespace"].as_str().unwrap_or_default(), metadata["name"].as_str()?);
    // The items of a built-in kind's list come without these two.
    if body["kind"].is_null() {
        (body["apiVersion"], body["kind"]) = (query.api_version.as_str().into(), kind.name().into());
    }
    let managed_fields = managed_fields.map_or("null", RawValue::get);
    if query.keeps_owners {
        body["metadata"]["managedFields"] = serde_json::from_str(managed_fields).unwrap_or_default();
    }
    let mut object = LiveObject::new(key, body);
    if Kind::owned().any(|owned| owned == kind) {
        object.applied_fields = ownership::applied_fields(managed_fields, !object.belongs_to(lab));
    }
    Some(object)
}
