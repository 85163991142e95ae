//! Clusters that something else builds.

use super::*;
use crate::manifest::input::{Count, Named, Text, record};

record! {
    /// A Cluster API cluster that something else builds. labform owns only what this entry states.
    pub struct Attached {
        /// The namespace of the Cluster in the management cluster. Default: the lab's.
        #[example = "magnum-system"]
        pub namespace: Option<Text<Name>>,
        /// For a cluster that Rancher provisions.
        pub rancher: Option<Rancher>,
        /// The pools to autoscale, by the name of the MachineDeployment, the topology's entry or Rancher's machine pool.
        #[example = "{default-worker: {min: 1, max: 5}}"]
        pub pools: Named<Name, AttachedPool>,
        /// The policy of its cluster-autoscaler.
        pub autoscaler: Option<Autoscaler>,
        /// Files or folders of Kubernetes objects to install in it, from the folder of lab.yaml. SOPS files are decrypted.
        #[example = "[manifests]"]
        pub manifests: Vec<Text<ListedPath>>,
        /// Helm charts to install in it.
        pub addons: Named<Name, Addon>,
    }

    /// How the autoscaler reaches Rancher.
    pub struct Rancher {
        /// An existing Secret beside the cluster. Its key `cloud-config` holds `url`, `token`, `clusterName` and
        /// `clusterNamespace`, as YAML.
        #[example = "rancher-autoscaler"]
        pub config_secret: Text<ObjectName>,
        /// Whether the autoscaler also trusts the certificates in that Secret, such as a `ca.crt`. Default: true.
        #[example = "false"]
        pub trust_secret: Option<bool>,
    }

    /// The bounds of a pool, and what the autoscaler must know to grow it from zero. Nothing here changes a node.
    pub struct AttachedPool {
        /// The fewest machines that the autoscaler keeps. Default: 0.
        #[example = "1"]
        pub min: Option<Machines>,
        /// The most machines that the autoscaler makes.
        #[example = "5"]
        pub max: Machines,
        /// What pods can use on one machine: `cpu`, `memory`, `ephemeral-storage` or one GPU resource.
        #[example = "{cpu: '8', memory: 15Gi}"]
        pub allocatable: Named<LabelKey, Text<Quantity>>,
        /// The most pods on one machine.
        #[example = "50"]
        pub max_pods: Option<Count<1, 10_000>>,
        /// The labels that its nodes have.
        #[example = "{tier: apps}"]
        pub labels: Named<LabelKey, LabelValue>,
        /// The taints that its nodes have, as `key=value:Effect` or `key:Effect`.
        #[example = "['nvidia.com/gpu=present:NoSchedule']"]
        pub taints: Vec<Taint>,
        /// The autoscaler's policy for this pool, where it differs from the cluster's.
        pub scale_down: Option<PoolScaleDown>,
    }
}

impl Attached {
    /// Whether labform runs an autoscaler for it.
    pub fn has_own_autoscaler(&self) -> bool {
        let is_off = self.autoscaler.as_ref().is_some_and(|block| block.enabled == Some(false));
        !self.pools.is_empty() && !is_off && !self.has_existing_autoscaler()
    }

    pub fn has_existing_autoscaler(&self) -> bool {
        self.autoscaler.as_ref().is_some_and(|block| block.existing == Some(true))
    }
}
