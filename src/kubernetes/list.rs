//! Live state, read with one list for each kind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, join4};
use http::Method;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::{Error, JSON, Kubernetes, METADATA, object_path, ownership, versioned_path, wire};
use crate::model::autoscaler::Container;
use crate::model::checkup::PROVIDER_LABEL;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, Live, LiveObject, Objects};
use crate::model::marks;

/// Lists share this many connections, since a TLS handshake costs more than a short list.
pub(super) const CONNECTIONS: usize = 5;
/// After this a list opens its own, so that a distant or silent server is not waited for several times over.
const LONGEST_QUEUE: Duration = Duration::from_millis(250);

/// One list request.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Query {
    pub kind: Kind,
    pub api_version: String,
    /// Empty for all namespaces.
    pub namespace: String,
    /// A label selector.
    pub selector: Option<String>,
    /// Whether the objects keep their `managedFields`.
    pub keeps_owners: bool,
    pub is_metadata_only: bool,
}

impl Query {
    pub fn new(kind: Kind, namespace: &str) -> Self {
        Self {
            kind,
            api_version: kind.api().api_version(),
            namespace: namespace.to_owned(),
            selector: None,
            keeps_owners: false,
            is_metadata_only: false,
        }
    }

    /// Its URL, with these further options.
    pub fn path(&self, options: &[(&str, &str)]) -> String {
        let selector = self.selector.as_deref().map(|selector| ("labelSelector", selector));
        let options =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(selector).extend_pairs(options).finish();
        let separator = if options.is_empty() { "" } else { "?" };
        format!("{}{separator}{options}", versioned_path(self.kind, &self.api_version, &self.namespace))
    }

    /// Of other people's workloads, a lab's plan needs only autoscalers, providers, and what has a name that ours could want.
    pub fn keeps(&self, object: &LiveObject, lab: &str) -> bool {
        lab.is_empty()
            || !matches!(self.kind, Kind::Deployment | Kind::ServiceAccount | Kind::Role | Kind::RoleBinding)
            || object.key.name.ends_with("-autoscaler")
            || [marks::LAB, PROVIDER_LABEL].iter().any(|label| object.label(label).is_some())
            || Container::of(&object.body).is_some()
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
        let path = query.path(&[]);
        let _turn = timeout(LONGEST_QUEUE, self.lists.acquire()).await;
        let reply =
            self.exchange(Method::GET, &path, if query.is_metadata_only { METADATA } else { JSON }, None).await?;
        // An object that cannot be read would pass for absent.
        let nameless = || self.unreachable("it lists a nameless object");
        let convert = |item| listed_object(query, lab, item).map(Arc::new).ok_or_else(nameless);
        let mut objects = Objects::new();
        let mut add =
            |object: Arc<LiveObject>| objects.extend(query.keeps(&object, lab).then(|| (object.key.clone(), object)));
        let metadata = if query.is_metadata_only {
            let list = self.parse::<wire::MetadataList>(&reply)?;
            list.items.into_iter().flatten().try_for_each(|item| convert(item).map(&mut add))?;
            list.metadata
        } else if known.is_none() && query.kind != Kind::Deployment {
            let list = self.parse::<wire::List<wire::Object>>(&reply)?;
            list.items.into_iter().try_for_each(|item| convert(item).map(&mut add))?;
            list.metadata
        } else {
            // One at a time, since few are kept.
            let list = self.parse::<wire::List<&RawValue>>(&reply)?;
            for text in list.items.into_iter().map(RawValue::get) {
                let wire::Identity { namespace, name, resource_version } = self.parse::<wire::Head>(text)?.metadata;
                let same = known.and_then(|known| known.get(&ObjectKey { kind: query.kind, namespace, name }));
                match same.filter(|same| same.resource_version() == resource_version) {
                    Some(same) => add(same.clone()),
                    None => add(convert(self.parse(text)?)?),
                }
            }
            list.metadata
        };
        Ok((objects, metadata.resource_version))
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

pub(super) fn listed_object(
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
    // They are most of a node's size.
    if let Some(status) = body.get_mut("status").and_then(Value::as_object_mut).filter(|_| kind == Kind::Node) {
        status.remove("images");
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
