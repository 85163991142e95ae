//! Clusters that something else builds, and the controllers that pass their pools' bounds on to MachineDeployments.

use serde_json::{Value, json};

use super::group::{bounds, copy_of_bounds};
use super::{Actor, World};
use crate::base::json::text;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;

pub const ATTACHED_NAMESPACE: &str = "fleet";
pub const ATTACHED_POOLS: [&str; 3] = ["a", "b", "c"];
const PLAIN_POOL: &str = "example.org/pool";
const VERSION: &str = "v1.35.2";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AttachedForm {
    Deployments,
    Topology,
    Rancher,
}

impl World {
    /// Its MachineDeployments are named `<cluster>-<pool>`, and have two machines each.
    pub fn add_attached(&mut self, name: &str, form: AttachedForm) {
        let key = ObjectKey::new(Kind::Cluster, ATTACHED_NAMESPACE, name);
        let (spec, pool_label) = match form {
            AttachedForm::Deployments => (json!({"paused": false}), PLAIN_POOL),
            AttachedForm::Topology => {
                let pools = ATTACHED_POOLS.map(|pool| json!({"name": pool, "class": "worker"}));
                let topology = json!({"version": VERSION, "workers": {"machineDeployments": pools}});
                (json!({"topology": topology}), "topology.cluster.x-k8s.io/deployment-name")
            }
            AttachedForm::Rancher => {
                let pools = ATTACHED_POOLS.map(|pool| json!({"name": pool, "workerRole": true, "quantity": 2}));
                let spec = json!({"kubernetesVersion": VERSION, "rkeConfig": {"machinePools": pools}});
                self.apply_as_builder(&key.sibling(Kind::RancherCluster, name), json!({"spec": spec}));
                (json!({"paused": false}), "rke.cattle.io/rke-machine-pool-name")
            }
        };
        self.apply_as_builder(&key, json!({"spec": spec}));
        for pool in ATTACHED_POOLS {
            let infrastructure = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "OtherMachineTemplate"});
            let template = json!({"spec": {"version": VERSION, "infrastructureRef": infrastructure}});
            let body = json!({
                "metadata": {"labels": {marks::CLUSTER_NAME: name, pool_label: pool}},
                "spec": {"clusterName": name, "replicas": 2, "template": template},
            });
            self.apply_as_builder(&key.sibling(Kind::MachineDeployment, &format!("{name}-{pool}")), body);
        }
    }

    /// A second time it is an upgrade by Helm, which merges its selector into the live one and resets the tolerations.
    pub fn install_owners_autoscaler(&mut self, cluster: &str) {
        let discovery = format!("--node-group-auto-discovery=clusterapi:clusterName={cluster}");
        let pod = json!({"nodeSelector": {"owners": "yes"}, "tolerations": [], "containers": [{"args": ["--cloud-provider=clusterapi", discovery]}]});
        let key = ObjectKey::new(Kind::Deployment, ATTACHED_NAMESPACE, &format!("{cluster}-autoscaler"));
        self.create(&key, &json!({"spec": {"template": {"spec": pod}}}));
    }

    pub fn owners_autoscaler(&self) -> Option<&LiveObject> {
        self.all(Kind::Deployment)
            .find(|live| live.key.namespace == ATTACHED_NAMESPACE && live.label(marks::LAB).is_none())
    }

    pub(super) fn propagate_bounds(&mut self, holder: &ObjectKey) {
        let patch = |(pool, annotations): (&str, &Value)| {
            let group = holder.sibling(Kind::MachineDeployment, &format!("{}-{pool}", holder.name));
            (group, json!({"metadata": {"annotations": copy_of_bounds(annotations)}}))
        };
        let patches: Vec<_> = pools(&self.objects[holder]).map(patch).collect();
        patches.iter().for_each(|(group, patch)| self.merge(&Actor::Controller, group, patch));
    }

    /// On Rancher the autoscaler writes the count to the pool's entry.
    pub(super) fn set_quantity(&mut self, cluster: &ObjectKey, group: &str, count: u32) {
        let position = ATTACHED_POOLS.iter().position(|pool| group.ends_with(pool)).unwrap();
        self.touch(cluster)["spec"]["rkeConfig"]["machinePools"][position]["quantity"] = json!(count);
    }

    /// Each pool of an attached cluster, with its annotations at the place where labform writes them.
    fn attached_pools(&self) -> impl Iterator<Item = (&str, &str, &Value)> {
        let is_attached = |object: &&LiveObject| object.key.namespace == ATTACHED_NAMESPACE;
        let holders = self.all(Kind::Cluster).chain(self.all(Kind::RancherCluster)).filter(is_attached);
        let listed = holders.flat_map(|holder| pools(holder).map(|(pool, marks)| (&*holder.key.name, pool, marks)));
        let plain = self.groups().filter(|group| group.label(PLAIN_POOL).is_some());
        listed.chain(plain.map(|group| {
            (text(&group.body["spec"]["clusterName"]), &*group.key.name, &group.body["metadata"]["annotations"])
        }))
    }

    pub fn attached_bounds(&self, cluster: &str, pool: &str) -> Option<(u32, u32)> {
        bounds(self.attached_pools().find(|found| (found.0, found.1) == (cluster, pool))?.2)
    }

    /// The attached pools that have bounds, each after the name of its cluster.
    pub fn pools_with_bounds(&self) -> impl Iterator<Item = (&str, &str)> {
        self.attached_pools().filter_map(|(cluster, pool, annotations)| bounds(annotations).map(|_| (cluster, pool)))
    }
}

/// The name and the annotations of each pool that a cluster lists.
fn pools(cluster: &LiveObject) -> impl Iterator<Item = (&str, &Value)> {
    let topology = cluster.items("/spec/topology/workers/machineDeployments").iter();
    let rancher = cluster.items("/spec/rkeConfig/machinePools").iter();
    topology
        .map(|pool| (text(&pool["name"]), &pool["metadata"]["annotations"]))
        .chain(rancher.map(|pool| (text(&pool["name"]), &pool["machineDeploymentAnnotations"])))
}

/// The bounds of a MachineDeployment, or of each pool that a cluster lists.
pub fn bounds_in(object: &LiveObject) -> Vec<Option<(u32, u32)>> {
    match object.key.kind {
        Kind::MachineDeployment => vec![bounds(&object.body["metadata"]["annotations"])],
        _ => pools(object).map(|(_, annotations)| bounds(annotations)).collect(),
    }
}
