//! Which objects belong to a cluster, or to one of its machines.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::base::json::text;
use crate::model::backup::Backup;
use crate::model::capi::Machine;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Live, LiveObject};
use crate::model::marks;
use crate::model::owner::Owner;

/// Cluster API finds these Secrets by `<cluster>-<purpose>`, and makes new ones in place of those that are missing.
const AUTHORITIES: [&str; 5] = ["ca", "etcd", "sa", "proxy", "apiserver-etcd-client"];

pub type Keys = BTreeSet<ObjectKey>;

pub struct Graph<'a> {
    live: &'a Live,
    by_uid: HashMap<&'a str, &'a LiveObject>,
    dependents: HashMap<&'a str, Vec<&'a LiveObject>>,
}

pub fn owner_uids(object: &LiveObject) -> impl Iterator<Item = &str> {
    object.items("/metadata/ownerReferences").iter().map(|owner| text(&owner["uid"]))
}

pub fn authorities(cluster: &ObjectKey) -> impl Iterator<Item = ObjectKey> {
    AUTHORITIES.iter().map(|purpose| cluster.sibling(Kind::Secret, &format!("{}-{purpose}", cluster.name)))
}

impl<'a> Graph<'a> {
    pub fn new(live: &'a Live) -> Self {
        let mut graph = Self { live, by_uid: HashMap::new(), dependents: HashMap::new() };
        for object in Backup::KINDS.into_iter().flat_map(|kind| live.all(kind)) {
            graph.by_uid.insert(object.uid(), object);
            owner_uids(object).for_each(|owner| graph.dependents.entry(owner).or_default().push(object));
        }
        graph
    }

    pub fn find(&self, key: &ObjectKey) -> Option<&'a LiveObject> {
        self.live.get(key).present()
    }

    pub fn with_uid(&self, uid: &str) -> Option<&'a LiveObject> {
        self.by_uid.get(uid).copied()
    }

    /// These objects, and all that they own.
    pub fn below(&self, roots: impl IntoIterator<Item = &'a LiveObject>) -> Keys {
        let (mut keys, mut open) = (Keys::new(), Vec::from_iter(roots));
        while let Some(object) = open.pop() {
            if keys.insert(object.key.clone()) {
                open.extend(self.dependents.get(object.uid()).into_iter().flatten());
                // An address that is restored has no owner at first.
                let is_claim = object.key.kind == Kind::IpAddressClaim;
                open.extend(is_claim.then(|| self.address_of(object)).flatten());
            }
        }
        keys
    }

    pub fn address_of(&self, claim: &LiveObject) -> Option<&'a LiveObject> {
        self.find(&claim.key.sibling(Kind::IpAddress, &claim.key.name))
    }

    /// A machine with its ProxmoxMachine, its bootstrap data and its addresses.
    pub fn of_machine(&self, machine: &Machine<'a>) -> Keys {
        let name = machine.object.text("/spec/bootstrap/configRef/name");
        let config = name.and_then(|name| self.find(&machine.object.key.sibling(Kind::KubeadmConfig, name)));
        self.below([machine.object].into_iter().chain(machine.infrastructure).chain(config))
    }

    /// What the cluster owns, what names it, and the Secrets and ConfigMaps that those use.
    pub fn of_cluster(&self, lab: &str, cluster: &'a LiveObject) -> Keys {
        let name = cluster.key.name.as_str();
        let is_its = |object: &&LiveObject| match object.recorded_path().filter(|_| object.belongs_to(lab)) {
            Some(path) => Owner::of(&path).cluster_path() == cluster.recorded_path(),
            None if matches!(object.key.kind, Kind::HelmChartProxy | Kind::ClusterResourceSet) => {
                object.selects(cluster)
            }
            None => [object.label(marks::CLUSTER_NAME), object.text("/spec/clusterName")].contains(&Some(name)),
        };
        let named = authorities(&cluster.key).filter_map(|key| self.find(&key));
        let mut keys = self.below(self.by_uid.values().copied().filter(is_its).chain(named));
        // What several clusters share, such as a resource set, owns objects of each.
        keys.retain(|key| {
            let binding = self.find(key).filter(|_| key.kind == Kind::ClusterResourceSetBinding);
            binding.is_none_or(|binding| binding.text("/spec/clusterName") == Some(name))
        });
        let used: Vec<_> = keys.iter().filter_map(|key| self.find(key)).flat_map(used_by).collect();
        keys.extend(used.into_iter().filter(|key| self.find(key).is_some()));
        let pools: BTreeSet<_> = keys.iter().filter(|key| key.kind == Kind::IpPool).map(|key| &*key.name).collect();
        let draws_on_them = |object: &&LiveObject| object.text("/spec/poolRef/name").is_some_and(|p| pools.contains(p));
        let leases = [Kind::IpAddress, Kind::IpAddressClaim].into_iter().flat_map(|kind| self.live.all(kind));
        let leases: Vec<_> = leases.filter(draws_on_them).map(|lease| lease.key.clone()).collect();
        keys.extend(leases);
        keys
    }
}

/// The Secrets, ConfigMaps and IP pools that an object names.
fn used_by(object: &LiveObject) -> Vec<ObjectKey> {
    let (mut used, mut open) = (Vec::new(), vec![&object.body["spec"]]);
    while let Some(value) = open.pop() {
        let kinds = [Kind::Secret, Kind::ConfigMap, Kind::IpPool];
        let typed = kinds.into_iter().find(|kind| value["kind"] == kind.name()).map(|kind| (kind, value));
        let references = ["secret", "credentialsRef"].map(|field| (Kind::Secret, &value[field])).into_iter();
        for (kind, reference) in references.chain(typed) {
            let namespace = reference["namespace"].as_str().filter(|namespace| !namespace.is_empty());
            let namespace = namespace.unwrap_or(&object.key.namespace);
            used.extend(reference["name"].as_str().map(|name| ObjectKey::new(kind, namespace, name)));
        }
        match value {
            Value::Object(fields) => open.extend(fields.values()),
            Value::Array(items) => open.extend(items),
            Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
        }
    }
    used
}
