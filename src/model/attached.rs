//! Clusters that something else builds: what the manifest wants of them, and where their pools are found.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::autoscaler::Policy;
use super::kind::{Kind, ObjectKey};
use super::live::{Listing, Live, LiveObject};
use super::marks;
use crate::base::path::Path;

pub type Annotations = BTreeMap<String, String>;

/// The kinds with which a lab installs something in an attached cluster.
pub const INSTALL_KINDS: [Kind; 3] = [Kind::ClusterResourceSet, Kind::Secret, Kind::HelmChartProxy];

/// Says which cluster is meant. The lab keeps one for each attached cluster, to find it once it has left the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub name: String,
    pub namespace: String,
    pub is_rancher: bool,
}

impl Reference {
    /// From the ConfigMap that records it.
    pub fn recorded(record: &LiveObject) -> Option<Self> {
        let field = |key: &str| record.body["data"][key].as_str();
        // These two go into the paths of requests.
        let name = |key| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
            field(key).filter(|name| !name.is_empty() && name.chars().all(is_plain)).map(str::to_owned)
        };
        record.recorded_path().filter(is_attached)?;
        Some(Self {
            name: name("cluster")?,
            namespace: name("namespace")?,
            is_rancher: field("provider")? == "rancher",
        })
    }

    pub fn path(&self) -> Path {
        Path::parse("attached").join(&self.name)
    }

    /// The object that stands for the whole cluster.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(if self.is_rancher { Kind::RancherCluster } else { Kind::Cluster }, &self.namespace, &self.name)
    }

    /// Its Cluster in Cluster API. Rancher makes one of the same name.
    pub fn capi_key(&self) -> ObjectKey {
        ObjectKey::new(Kind::Cluster, &self.namespace, &self.name)
    }

    /// The kinds that tell which machines its pools have.
    pub fn machine_kinds(&self) -> [Kind; 3] {
        [self.key().kind, Kind::MachineDeployment, Kind::Machine]
    }

    /// The kinds without which nothing can be said of it.
    pub fn kinds(&self) -> &'static [Kind] {
        use Kind::*;
        match self.is_rancher {
            true => &[RancherCluster, ServiceAccount, Deployment],
            false => &[Cluster, MachineDeployment, ServiceAccount, Role, RoleBinding, Deployment],
        }
    }
}

/// Whether Magnum's Cluster API driver has made this Cluster.
pub fn is_magnums(cluster: &LiveObject) -> bool {
    cluster.label("cluster-uuid").is_some() && cluster.body["spec"]["topology"].is_object()
}

pub fn is_attached(path: &Path) -> bool {
    path.segments().first().is_some_and(|section| section == "attached")
}

#[derive(Clone, Debug)]
pub struct Attached {
    pub cluster: Reference,
    /// The ConfigMap that records it.
    pub record: ObjectKey,
    pub rancher: Option<RancherAccess>,
    pub pools: Vec<Pool>,
    /// Set if labform runs an autoscaler for it.
    pub autoscaler: Option<Policy>,
    /// Set if its owner runs one, which labform only places.
    pub existing: Option<Policy>,
    /// The kinds with which the lab installs something in it. Those objects are among the lab's, and select it by a
    /// label of ours.
    pub installs: BTreeSet<Kind>,
}

impl Attached {
    /// The kinds that labform needs to read and write in the cluster's namespace, apart from Secrets.
    pub fn kinds(&self) -> BTreeSet<Kind> {
        let for_installs =
            self.installs.iter().filter(|kind| **kind != Kind::Secret).flat_map(|kind| [*kind, Kind::Cluster]);
        self.cluster.kinds().iter().copied().chain(for_installs).collect()
    }
}

/// How an autoscaler reaches Rancher.
#[derive(Clone, Debug)]
pub struct RancherAccess {
    pub secret: String,
    /// Whether it trusts the certificates in that Secret.
    pub is_trusted: bool,
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    pub path: Path,
    pub min: u32,
    pub max: u32,
    pub annotations: Annotations,
    /// Written only where the pool's owner states nothing.
    pub defaults: Annotations,
}

/// What was observed for attached clusters, which may be in other namespaces and API versions than the lab.
#[derive(Clone, Debug)]
pub struct Attachments {
    /// The lab's records.
    pub home: Live,
    /// Each namespace that the manifest or a record names.
    pub namespaces: BTreeMap<String, Live>,
}

impl Attachments {
    pub fn none() -> Self {
        let home = Live::of([(Kind::ConfigMap, Listing::Listed(BTreeMap::new()))].into());
        Self { home, namespaces: BTreeMap::new() }
    }

    pub fn records(&self) -> impl Iterator<Item = (&LiveObject, Reference)> {
        self.home.all(Kind::ConfigMap).filter_map(|record| Some((record, Reference::recorded(record)?)))
    }

    /// The lists that hold a declared object: those of its attached cluster's namespace, or else `lab`.
    pub fn lists_of<'a>(&'a self, path: &Path, key: &ObjectKey, lab: &'a Live) -> &'a Live {
        self.namespaces.get(&key.namespace).filter(|_| is_attached(path)).unwrap_or(lab)
    }

    /// How many lists failed.
    pub fn failed_reads(&self) -> usize {
        let failures = |live: &Live| live.listings.keys().filter(|kind| live.failure(&[**kind]).is_some()).count();
        self.namespaces.values().chain([&self.home]).map(failures).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Deployment,
    Topology,
    Rancher,
}

impl Form {
    /// The list of pools in the object that holds them.
    pub fn list(self) -> Option<&'static str> {
        match self {
            Form::Deployment => None,
            Form::Topology => Some("/spec/topology/workers/machineDeployments"),
            Form::Rancher => Some("/spec/rkeConfig/machinePools"),
        }
    }

    /// A pool's annotations, from the pool.
    pub fn annotations(self) -> &'static str {
        if self == Form::Rancher { "/machineDeploymentAnnotations" } else { "/metadata/annotations" }
    }
}

/// One pool of a live cluster, at the place where its bounds belong.
#[derive(Clone, Copy, Debug)]
pub struct AttachedPool<'a> {
    pub name: &'a str,
    pub form: Form,
    pub holder: &'a LiveObject,
    /// The holder's body, or the pool's entry in it.
    pub entry: &'a Value,
    /// The MachineDeployment that it is, or that has been made from it.
    pub deployment: Option<&'a LiveObject>,
}

const TOPOLOGY_POOL: &str = "topology.cluster.x-k8s.io/deployment-name";
const RANCHER_POOL: &str = "rke.cattle.io/rke-machine-pool-name";

impl<'a> AttachedPool<'a> {
    /// The pools of a cluster, in every form.
    pub fn all(live: &'a Live, cluster: &Reference) -> Vec<Self> {
        Self::among(live, cluster, live.all(Kind::MachineDeployment))
    }

    /// The same, for one who has the cluster's MachineDeployments at hand.
    pub fn among(live: &'a Live, cluster: &Reference, groups: impl Iterator<Item = &'a LiveObject>) -> Vec<Self> {
        let deployments: Vec<&LiveObject> = groups
            .filter(|group| group.key.namespace == cluster.namespace)
            .filter(|group| group.text("/spec/clusterName").or(group.label(marks::CLUSTER_NAME)) == Some(&cluster.name))
            .collect();
        let pool_of = |group: &'a LiveObject, label: &str| {
            group.label(label).or(group.body["spec"]["template"]["metadata"]["labels"][label].as_str())
        };
        let mut pools = Vec::new();
        for (form, kind, label) in
            [(Form::Topology, Kind::Cluster, TOPOLOGY_POOL), (Form::Rancher, Kind::RancherCluster, RANCHER_POOL)]
        {
            let Some(holder) = live.get(&cluster.key().sibling(kind, &cluster.name)).present() else { continue };
            pools.extend(holder.items(form.list().unwrap_or_default()).iter().filter_map(|entry| {
                let name = entry["name"].as_str()?;
                let deployment = deployments.iter().copied().find(|group| pool_of(group, label) == Some(name));
                Some(AttachedPool { name, form, holder, entry, deployment })
            }));
        }
        // A controller would undo an edit of those that it has made.
        let is_plain =
            |group: &&'a LiveObject| pool_of(group, TOPOLOGY_POOL).or(pool_of(group, RANCHER_POOL)).is_none();
        pools.extend(deployments.iter().copied().filter(is_plain).map(|holder| AttachedPool {
            name: &holder.key.name,
            form: Form::Deployment,
            holder,
            entry: &holder.body,
            deployment: Some(holder),
        }));
        pools
    }

    /// The live pool that a pool of the manifest stands for.
    pub fn find<'s>(pools: &'s [Self], cluster: &Reference, pool: &str) -> Option<&'s Self> {
        pools.iter().find(|found| found.name == pool && (found.form == Form::Rancher) == cluster.is_rancher)
    }

    pub fn annotations(&self) -> Annotations {
        let map = self.entry.pointer(self.form.annotations()).and_then(Value::as_object).into_iter().flatten();
        map.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
    }

    /// How many machines it asks for.
    pub fn count(&self) -> Option<u32> {
        match self.form {
            Form::Rancher => self.entry["quantity"].as_u64()?.try_into().ok(),
            Form::Deployment | Form::Topology => self.deployment?.number("/spec/replicas"),
        }
    }
}
