//! The Kubernetes kinds that labform reads or writes.

use std::fmt;

/// In the order in which objects are created: what is referred to comes before what refers to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Namespace,
    ProxmoxCluster,
    Cluster,
    IpPool,
    ProxmoxMachineTemplate,
    KubeadmConfigTemplate,
    KubeadmControlPlane,
    MachineDeployment,
    MachineHealthCheck,
    ClusterResourceSet,
    HelmChartProxy,
    ServiceAccount,
    Role,
    RoleBinding,
    Deployment,
    MachineSet,
    Machine,
    ProxmoxMachine,
    IpAddress,
    IpAddressClaim,
    Node,
    Pod,
    ConfigMap,
    ClusterClass,
    RancherCluster,
    KubeKeyCluster,
    Secret,
    KubeadmConfig,
    ClusterResourceSetBinding,
}

/// What an object of a kind is to its cluster, and so what deleting it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KindRole {
    /// There is no cluster without it.
    Cluster,
    ControlPlane,
    /// It has workers.
    Group,
    /// It is named by its content, and replaced rather than changed.
    Template,
    /// It installs something in the cluster, which goes with it.
    Payload,
    /// It holds nothing that cannot be made again.
    Support,
    /// Somebody else makes it. It is never pruned.
    ReadOnly,
}

/// Where the API server keeps a kind.
#[derive(Clone, Copy, Debug)]
pub struct Api {
    pub name: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
}

impl Kind {
    /// The kinds that any manifest may expand to, and that every plan must be able to read.
    pub const MANAGED: [Kind; 13] = [
        Kind::ProxmoxCluster,
        Kind::Cluster,
        Kind::ProxmoxMachineTemplate,
        Kind::KubeadmConfigTemplate,
        Kind::KubeadmControlPlane,
        Kind::MachineDeployment,
        Kind::MachineHealthCheck,
        Kind::ClusterResourceSet,
        Kind::HelmChartProxy,
        Kind::ServiceAccount,
        Kind::Role,
        Kind::RoleBinding,
        Kind::Deployment,
    ];

    /// The kinds that controllers make from ours, and that every plan reads.
    pub const DERIVED: [Kind; 4] = [Kind::MachineSet, Kind::Machine, Kind::ProxmoxMachine, Kind::IpAddress];

    /// The kinds that tell which machines each group has.
    pub const FOR_MACHINES: [Kind; 6] = [
        Kind::Cluster,
        Kind::KubeadmControlPlane,
        Kind::MachineDeployment,
        Kind::MachineSet,
        Kind::Machine,
        Kind::ProxmoxMachine,
    ];

    /// The kinds that are read in the namespace of an attached cluster.
    pub const FOR_ATTACHED: [Kind; 11] = [
        Kind::ClusterResourceSet,
        Kind::HelmChartProxy,
        Kind::Cluster,
        Kind::ClusterClass,
        Kind::Machine,
        Kind::MachineDeployment,
        Kind::RancherCluster,
        Kind::ServiceAccount,
        Kind::Role,
        Kind::RoleBinding,
        Kind::Deployment,
    ];

    /// The kinds that carry our marks, and that are therefore pruned. Only a lab with `networks` needs to read IP pools,
    /// and only one with `manifests` its Secrets.
    pub fn owned() -> impl Iterator<Item = Kind> + Clone {
        let (first, rest) = Self::MANAGED.split_at(2);
        first.iter().copied().chain([Kind::IpPool]).chain(rest.iter().copied()).chain([Kind::Secret])
    }

    pub fn api(self) -> Api {
        const CORE: &str = "cluster.x-k8s.io";
        const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
        const ADDONS: &str = "addons.cluster.x-k8s.io";
        const RBAC: &str = "rbac.authorization.k8s.io";
        let (name, group, version, plural) = match self {
            Kind::Namespace => ("Namespace", "", "v1", "namespaces"),
            Kind::ProxmoxCluster => ("ProxmoxCluster", INFRASTRUCTURE, "v1alpha2", "proxmoxclusters"),
            Kind::Cluster => ("Cluster", CORE, "v1beta2", "clusters"),
            Kind::ProxmoxMachineTemplate => {
                ("ProxmoxMachineTemplate", INFRASTRUCTURE, "v1alpha2", "proxmoxmachinetemplates")
            }
            Kind::KubeadmConfigTemplate => {
                ("KubeadmConfigTemplate", "bootstrap.cluster.x-k8s.io", "v1beta2", "kubeadmconfigtemplates")
            }
            Kind::KubeadmControlPlane => {
                ("KubeadmControlPlane", "controlplane.cluster.x-k8s.io", "v1beta2", "kubeadmcontrolplanes")
            }
            Kind::MachineDeployment => ("MachineDeployment", CORE, "v1beta2", "machinedeployments"),
            Kind::MachineHealthCheck => ("MachineHealthCheck", CORE, "v1beta2", "machinehealthchecks"),
            Kind::ClusterResourceSet => ("ClusterResourceSet", ADDONS, "v1beta2", "clusterresourcesets"),
            Kind::HelmChartProxy => ("HelmChartProxy", ADDONS, "v1alpha1", "helmchartproxies"),
            Kind::ServiceAccount => ("ServiceAccount", "", "v1", "serviceaccounts"),
            Kind::Role => ("Role", RBAC, "v1", "roles"),
            Kind::RoleBinding => ("RoleBinding", RBAC, "v1", "rolebindings"),
            Kind::Deployment => ("Deployment", "apps", "v1", "deployments"),
            Kind::MachineSet => ("MachineSet", CORE, "v1beta2", "machinesets"),
            Kind::Machine => ("Machine", CORE, "v1beta2", "machines"),
            Kind::ProxmoxMachine => ("ProxmoxMachine", INFRASTRUCTURE, "v1alpha2", "proxmoxmachines"),
            Kind::IpPool => ("InClusterIPPool", "ipam.cluster.x-k8s.io", "v1alpha2", "inclusterippools"),
            Kind::IpAddress => ("IPAddress", "ipam.cluster.x-k8s.io", "v1beta2", "ipaddresses"),
            Kind::IpAddressClaim => ("IPAddressClaim", "ipam.cluster.x-k8s.io", "v1beta2", "ipaddressclaims"),
            Kind::Node => ("Node", "", "v1", "nodes"),
            Kind::Pod => ("Pod", "", "v1", "pods"),
            Kind::ConfigMap => ("ConfigMap", "", "v1", "configmaps"),
            Kind::Secret => ("Secret", "", "v1", "secrets"),
            Kind::KubeadmConfig => ("KubeadmConfig", "bootstrap.cluster.x-k8s.io", "v1beta2", "kubeadmconfigs"),
            Kind::ClusterResourceSetBinding => {
                ("ClusterResourceSetBinding", ADDONS, "v1beta2", "clusterresourcesetbindings")
            }
            Kind::ClusterClass => ("ClusterClass", CORE, "v1beta2", "clusterclasses"),
            Kind::KubeKeyCluster => ("KKCluster", INFRASTRUCTURE, "v1beta1", "kkclusters"),
            // Named as kubectl names it, to tell it from Cluster API's.
            Kind::RancherCluster => ("Cluster.provisioning.cattle.io", "provisioning.cattle.io", "v1", "clusters"),
        };
        Api { name, group, version, plural }
    }

    pub fn name(self) -> &'static str {
        self.api().name
    }

    /// Whether the pools of an attached cluster, and so their bounds, can lie in objects of this kind.
    pub fn holds_pools(self) -> bool {
        matches!(self, Kind::Cluster | Kind::MachineDeployment | Kind::RancherCluster)
    }

    pub fn role(self) -> KindRole {
        match self {
            Kind::Cluster | Kind::ProxmoxCluster => KindRole::Cluster,
            Kind::KubeadmControlPlane => KindRole::ControlPlane,
            Kind::MachineDeployment => KindRole::Group,
            Kind::ProxmoxMachineTemplate | Kind::KubeadmConfigTemplate => KindRole::Template,
            Kind::HelmChartProxy => KindRole::Payload,
            Kind::MachineHealthCheck
            | Kind::IpPool
            | Kind::ClusterResourceSet
            | Kind::ServiceAccount
            | Kind::Role
            | Kind::RoleBinding
            | Kind::Deployment
            | Kind::ConfigMap
            | Kind::Secret => KindRole::Support,
            Kind::Namespace
            | Kind::MachineSet
            | Kind::Machine
            | Kind::ProxmoxMachine
            | Kind::IpAddress
            | Kind::IpAddressClaim
            | Kind::Node
            | Kind::Pod
            | Kind::ClusterClass
            | Kind::RancherCluster
            | Kind::KubeKeyCluster
            | Kind::KubeadmConfig
            | Kind::ClusterResourceSetBinding => KindRole::ReadOnly,
        }
    }

    pub fn is_template(self) -> bool {
        self.role() == KindRole::Template
    }

    /// Whether it is a group or a control plane.
    pub fn has_machines(self) -> bool {
        matches!(self.role(), KindRole::Group | KindRole::ControlPlane)
    }
}

impl Api {
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_owned() } else { format!("{}/{}", self.group, self.version) }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Names one object. The namespace is empty for a kind that has none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// Another object in the same namespace.
    pub fn sibling(&self, kind: Kind, name: &str) -> Self {
        Self::new(kind, &self.namespace, name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
