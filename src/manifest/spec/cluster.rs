//! A cluster, its pools and add-ons.

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;
use crate::manifest::input::{Count, Named, Partial, Raw, Text, record};
use crate::model::desired::Group;

/// A number of machines in one group.
pub type Machines = Count<0, 5000>;

record! {
    /// A Kubernetes cluster on Proxmox.
    pub struct Cluster {
        /// The key under `templates` that its machines are cloned from, which also sets the Kubernetes version.
        /// Changing it replaces them.
        #[example = "ubuntu-135"]
        pub template: Text<Name>,
        /// Public keys that may log in as root. Changing them replaces every machine.
        #[example = "[ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g admin@example.org]"]
        pub ssh_keys: Vec<Text<SshKey>>,
        /// The VMIDs that its machines get. CAPMOX deletes VMs by VMID alone, so keep everything else out of them.
        /// Changing them replaces the machines. Default: the lowest free ones.
        #[example = "2000-2099"]
        pub vmid_range: Option<VmidRange>,
        /// A Proxmox resource pool for its VMs, which labform creates and never deletes. Changing it replaces the
        /// machines.
        #[example = "lab1"]
        pub resource_pool: Option<Text<PoolId>>,
        /// Whether its VMs start when their host boots. CAPMOX starts a VM only once. Default: true.
        #[example = "false"]
        pub start_on_boot: Option<bool>,
        /// Whether a machine that is pinned to one Proxmox node gets that name as `topology.kubernetes.io/zone`.
        /// Changing it replaces those machines. Default: true.
        #[example = "true"]
        pub zone_label: Option<bool>,
        /// Existing Secrets and ConfigMaps whose manifests are installed in the cluster.
        #[example = "[{secret: proxmox-csi}]"]
        pub resources: Vec<Resource>,
        /// Files or folders of Kubernetes objects to install in it, from the folder of lab.yaml. SOPS files are decrypted.
        #[example = "[manifests]"]
        pub manifests: Vec<Text<ListedPath>>,
        /// The network that its machines are on.
        pub network: Network,
        /// The machines that run the Kubernetes API.
        pub control_plane: ControlPlane,
        /// Its pools of workers, by name.
        pub pools: Partial<Name, Pool>,
        /// The policy of cluster-autoscaler, which runs when any group has a `max`.
        pub autoscaler: Option<Autoscaler>,
        /// Helm charts to install in it. One named `cilium` overrides the CNI's version and values.
        pub addons: Named<Name, Addon>,
        /// Proxmox disks as persistent volumes.
        pub volumes: Option<Volumes>,
        /// Files, commands and kubelet arguments for all its machines.
        pub bootstrap: Option<Bootstrap>,
        /// Edits to any of its objects, for what this format has no key for.
        pub patches: Vec<Patch>,
    }

    /// A Secret or a ConfigMap in the lab's namespace.
    pub struct Resource {
        /// A Secret of the type `addons.cluster.x-k8s.io/resource-set`.
        #[example = "proxmox-csi"]
        pub secret: Option<Text<ObjectName>>,
        /// A ConfigMap.
        #[example = "storage-classes"]
        pub config_map: Option<Text<ObjectName>>,
    }

    /// Workers of one shape. Give the size here, or on each entry of `perNode`.
    pub struct Pool {
        /// CPU cores on each socket of a machine. Changing them replaces the machines.
        #[example = "2"]
        pub cores: Inheritable<Count<1, 1024>>,
        /// CPU sockets of each machine. Changing them replaces the machines. Default: 1, or the template's where
        /// `cores` is.
        #[example = "2"]
        pub sockets: Option<Inheritable<Count<1, 64>>>,
        /// Memory of each machine. Changing it replaces the machines.
        #[example = "4Gi"]
        pub memory: Inheritable<Mebibytes>,
        /// The boot disk of each machine. Changing it replaces the machines.
        #[example = "20Gi"]
        pub disk: Inheritable<Mebibytes>,
        /// A fixed number of machines.
        #[example = "3"]
        pub replicas: Option<Machines>,
        /// The fewest machines that the autoscaler keeps. Default: 0.
        #[example = "0"]
        pub min: Option<Machines>,
        /// The most machines that the autoscaler makes. 0 drains the pool.
        #[example = "6"]
        pub max: Option<Machines>,
        /// The Proxmox nodes that it runs on. More than one needs a shared template. Changing them replaces the
        /// machines.
        #[example = "[pve1]"]
        pub nodes: Vec<Text<NodeName>>,
        /// One group on each of these Proxmox nodes, with its own size.
        #[example = "{pve1: {min: 0, max: 6}, pve2: {min: 0, max: 12}}"]
        pub per_node: Named<NodeName, NodeGroup>,
        /// The most pods on one machine. Changing it replaces the machines. Default: 110.
        #[example = "50"]
        pub max_pods: Option<Count<1, 10_000>>,
        /// A key under `templates`, in place of the cluster's. It must hold the same minor version. Changing it
        /// replaces the machines.
        #[example = "gpu-135"]
        pub template: Option<Text<Name>>,
        /// Node labels. Those under node-role.kubernetes.io, node-restriction.kubernetes.io and
        /// node.cluster.x-k8s.io change in place; changing another replaces the machines.
        #[example = "{tier: apps}"]
        pub labels: Named<LabelKey, LabelValue>,
        /// Node taints, as `key=value:Effect` or `key:Effect`. Changing them replaces the machines.
        #[example = "['nvidia.com/gpu=present:NoSchedule']"]
        pub taints: Vec<Taint>,
        /// More network devices, after the one on the cluster's network. Changing a device replaces the machines.
        #[example = "[{bridge: vmbr1, subnet: 203.0.113.0/24, addresses: 203.0.113.31-40}]"]
        pub networks: Vec<PoolNetwork>,
        /// What pods can use on one machine, for scaling from zero: `cpu`, `memory`, `ephemeral-storage` or one GPU
        /// resource. Default: estimated from the VM's size.
        #[example = "{nvidia.com/gpu: '1'}"]
        pub allocatable: Named<LabelKey, Text<Quantity>>,
        /// The autoscaler's policy for this pool, where it differs from the cluster's.
        pub scale_down: Option<PoolScaleDown>,
        /// The pace at which machines are replaced.
        pub rollout: Option<Rollout>,
        /// Pools that get a change first. This pool's rollout starts when those are up to date and available.
        #[example = "[canary]"]
        pub after: Vec<Text<Name>>,
        /// How long a drain may take before the machine is deleted anyway. Default: no limit.
        #[example = "10m"]
        pub drain_timeout: Option<Duration>,
        /// The pool's former name. Its machines are handed over to this pool.
        #[example = "workers"]
        pub renamed_from: Option<Text<Name>>,
        /// Files, commands and kubelet arguments, added to the cluster's.
        pub bootstrap: Option<Bootstrap>,
        /// When a machine counts as broken and is replaced, or `false` for never.
        #[example = "{startupTimeout: 20m}"]
        pub health_check: Option<HealthCheck>,
        /// Edits to the objects of this pool's groups.
        pub patches: Vec<Patch>,
        /// The name of the MachineDeployment, for a pool without `perNode`. Default: `<cluster>-<pool>`.
        #[example = "lab1-md-0"]
        pub object_name: Option<Text<Name>>,
    }

    /// A pool's machines on one Proxmox node.
    pub struct NodeGroup {
        /// A fixed number of machines.
        #[example = "3"]
        pub replicas: Option<Machines>,
        /// The fewest machines that the autoscaler keeps. Default: 0.
        #[example = "0"]
        pub min: Option<Machines>,
        /// The most machines that the autoscaler makes. 0 drains the group.
        #[example = "6"]
        pub max: Option<Machines>,
        /// Edits to this group's objects.
        pub patches: Vec<Patch>,
        /// The name of the MachineDeployment. Default: `<cluster>-<pool>-<node>`.
        #[example = "lab1-md-0"]
        pub object_name: Option<Text<Name>>,
    }

    /// The pace of a rollout. Where there is no spare room, use `maxSurge: 0` and `maxUnavailable: 1`.
    pub struct Rollout {
        /// With `onDelete`, old machines stay until they are replaced by hand. Default: `rollingUpdate`.
        #[example = "rollingUpdate"]
        pub strategy: Option<Text<Strategy>>,
        /// How many extra machines may exist meanwhile: a number or a percentage. Default: 1.
        #[example = "1"]
        pub max_surge: Option<Portion>,
        /// How many machines may be missing meanwhile: a number or a percentage. Default: 0.
        #[example = "0"]
        pub max_unavailable: Option<Portion>,
    }

    /// A Helm chart, installed through a HelmChartProxy.
    pub struct Addon {
        /// The chart repository: an http, https or oci URL without credentials. Required, as are `chart` and `version`.
        #[example = "https://kedacore.github.io/charts"]
        pub repo: Option<Text<ChartUrl>>,
        /// The chart's name, without its repository.
        #[example = "keda"]
        pub chart: Option<Text<Word>>,
        /// The chart's version.
        #[example = "2.20.2"]
        pub version: Option<Text<Word>>,
        /// The name of its Helm release. Default: the add-on's name. State the old name here when you rename the add-on.
        #[example = "keda"]
        pub release: Option<Text<Name>>,
        /// The namespace in the cluster, which is created if missing. Default: the release's name.
        #[example = "keda"]
        pub namespace: Option<Text<Name>>,
        /// Helm values, passed on exactly as written.
        #[example = "{replicas: 2}"]
        pub values: Option<Raw>,
        /// Add-ons that must be ready before this one is first installed.
        #[example = "[keda]"]
        pub after: Vec<Text<Name>>,
        /// Whether it is ready only once its pods run and its jobs are done. Default: true if an `after` names it.
        #[example = "true"]
        pub wait: Option<bool>,
        /// For a private OCI registry: a Secret beside the Cluster, whose key `config.json` holds a Docker configuration.
        #[example = "registry-login"]
        pub credentials_secret: Option<Text<ObjectName>>,
        /// For an OCI registry with a private certificate authority: a Secret beside the Cluster, with the key `ca.crt`.
        #[example = "registry-ca"]
        pub ca_secret: Option<Text<ObjectName>>,
        /// Spreads pods over nodes and Proxmox hosts. Each key is a place in the values (`.` for the top) that takes
        /// `topologySpreadConstraints`, and holds the labels of those pods.
        #[example = "{interceptor: {app.kubernetes.io/component: interceptor}}"]
        pub spread: Named<Word, Named<LabelKey, LabelValue>>,
    }
}

/// The add-on that the default CNI is installed as.
pub const CILIUM: &str = "cilium";

impl Cluster {
    pub fn starts_on_boot(&self) -> bool {
        self.start_on_boot != Some(false)
    }

    pub fn has_zone_label(&self) -> bool {
        self.zone_label != Some(false)
    }

    /// Whether kube-vip and Cilium announce to one router, which takes only one session from each machine.
    pub fn shares_bgp_peer(&self) -> bool {
        let ours = self.network.load_balancer.iter().flat_map(|balancer| &balancer.bgp).flat_map(|bgp| &bgp.peers);
        let addresses: BTreeSet<_> = ours.map(|peer| peer.address).collect();
        self.control_plane.bgp.iter().flat_map(|bgp| &bgp.peers).any(|peer| addresses.contains(&peer.address))
    }

    /// The region label of a group's nodes, if they mount volumes. A control plane is not replaced for one in vain.
    pub fn region_of(&self, group: &Group) -> Option<&str> {
        let mounts = group.only_node().is_some() && (group.pool.is_some() || self.control_plane.runs_pods());
        self.volumes.as_ref().filter(|_| mounts).map(|volumes| &*volumes.region)
    }
}

pub type Addons = Named<Name, Addon>;

/// The Helm release of the add-on with this name, which may be one that labform adds.
pub fn release_of<'a>(addons: &'a Addons, name: &'a str) -> &'a str {
    addons.get(name).and_then(|addon| addon.release.as_deref()).unwrap_or(name)
}

impl Pool {
    pub fn is_on_delete(&self) -> bool {
        self.rollout.as_ref().is_some_and(|rollout| rollout.strategy.as_deref() == Some("onDelete"))
    }

    pub fn max_surge(&self) -> Portion {
        self.rollout.as_ref().and_then(|rollout| rollout.max_surge).unwrap_or(Portion::Count(1))
    }

    pub fn max_unavailable(&self) -> Portion {
        self.rollout.as_ref().and_then(|rollout| rollout.max_unavailable).unwrap_or(Portion::Count(0))
    }
}
