//! What a management cluster runs: cert-manager and Cluster API's providers, in the releases that labform installs.

use std::fmt;

use super::checkup::{CAPMOX, CORE};
use super::compatibility::INSTALLED_CLUSTER_API;
use super::kind::Kind;

pub const IPAM: &str = "ipam-in-cluster";
pub const HELM: &str = "addon-helm";

#[derive(Debug, PartialEq, Eq)]
pub struct Component {
    pub title: &'static str,
    /// The value of clusterctl's label on its objects.
    pub label: &'static str,
    pub version: &'static str,
    pub namespace: &'static str,
    repository: &'static str,
    /// The name of its file in a release.
    pub file: &'static str,
    /// None for cert-manager.
    pub provider: Option<Provider>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Provider {
    /// `providerName` and `type` in clusterctl's inventory.
    pub name: &'static str,
    pub role: &'static str,
    /// A kind that it serves; none for the address provider, whose objects CAPMOX writes.
    pub kind: Option<Kind>,
}

impl Component {
    pub fn url(&self) -> String {
        format!("https://github.com/{}/releases/download/{}/{}", self.repository, self.version, self.file)
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.title, self.version)
    }
}

const CLUSTER_API: (&str, &str) = ("kubernetes-sigs/cluster-api", INSTALLED_CLUSTER_API);

/// In the order of installation.
pub static COMPONENTS: [Component; 7] = [
    Component {
        title: "cert-manager",
        label: "cert-manager",
        version: "v1.21.0",
        namespace: "cert-manager",
        repository: "cert-manager/cert-manager",
        file: "cert-manager.yaml",
        provider: None,
    },
    Component {
        title: "Cluster API",
        label: CORE,
        version: CLUSTER_API.1,
        namespace: "capi-system",
        repository: CLUSTER_API.0,
        file: "core-components.yaml",
        provider: Some(Provider { name: CORE, role: "CoreProvider", kind: Some(Kind::Cluster) }),
    },
    Component {
        title: "the kubeadm bootstrap provider",
        label: "bootstrap-kubeadm",
        version: CLUSTER_API.1,
        namespace: "capi-kubeadm-bootstrap-system",
        repository: CLUSTER_API.0,
        file: "bootstrap-components.yaml",
        provider: Some(Provider {
            name: "kubeadm",
            role: "BootstrapProvider",
            kind: Some(Kind::KubeadmConfigTemplate),
        }),
    },
    Component {
        title: "the kubeadm control plane provider",
        label: "control-plane-kubeadm",
        version: CLUSTER_API.1,
        namespace: "capi-kubeadm-control-plane-system",
        repository: CLUSTER_API.0,
        file: "control-plane-components.yaml",
        provider: Some(Provider {
            name: "kubeadm",
            role: "ControlPlaneProvider",
            kind: Some(Kind::KubeadmControlPlane),
        }),
    },
    Component {
        title: "the in-cluster IPAM provider",
        label: IPAM,
        version: "v1.1.0",
        namespace: "capi-ipam-in-cluster-system",
        repository: "kubernetes-sigs/cluster-api-ipam-provider-in-cluster",
        file: "ipam-components.yaml",
        provider: Some(Provider { name: "in-cluster", role: "IPAMProvider", kind: None }),
    },
    Component {
        title: "CAPMOX",
        label: CAPMOX,
        version: "v0.9.0",
        namespace: "capmox-system",
        repository: "ionos-cloud/cluster-api-provider-proxmox",
        file: "infrastructure-components.yaml",
        provider: Some(Provider { name: "proxmox", role: "InfrastructureProvider", kind: Some(Kind::ProxmoxCluster) }),
    },
    Component {
        title: "the Helm add-on provider",
        label: HELM,
        version: "v0.6.4",
        namespace: "caaph-system",
        repository: "kubernetes-sigs/cluster-api-addon-provider-helm",
        file: "addon-components.yaml",
        provider: Some(Provider { name: "helm", role: "AddonProvider", kind: Some(Kind::HelmChartProxy) }),
    },
];
