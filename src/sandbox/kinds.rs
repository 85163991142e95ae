//! The kinds that the sandbox serves, as upstream defines them.

use kube::Client;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub name: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
}

const fn kind(name: &'static str, (group, version): (&'static str, &'static str), plural: &'static str) -> Kind {
    Kind { name, group, version, plural }
}

const CORE: (&str, &str) = ("cluster.x-k8s.io", "v1beta2");
const CAPMOX: (&str, &str) = ("infrastructure.cluster.x-k8s.io", "v1alpha2");
const IPAM: (&str, &str) = ("ipam.cluster.x-k8s.io", "v1beta2");

pub const CLUSTER: Kind = kind("Cluster", CORE, "clusters");
pub const DEPLOYMENT: Kind = kind("MachineDeployment", CORE, "machinedeployments");
pub const SET: Kind = kind("MachineSet", CORE, "machinesets");
pub const MACHINE: Kind = kind("Machine", CORE, "machines");
pub const HEALTH_CHECK: Kind = kind("MachineHealthCheck", CORE, "machinehealthchecks");
pub const CONTROL_PLANE: Kind =
    kind("KubeadmControlPlane", ("controlplane.cluster.x-k8s.io", "v1beta2"), "kubeadmcontrolplanes");
pub const CONFIG_TEMPLATE: Kind =
    kind("KubeadmConfigTemplate", ("bootstrap.cluster.x-k8s.io", "v1beta2"), "kubeadmconfigtemplates");
pub const PROXMOX_CLUSTER: Kind = kind("ProxmoxCluster", CAPMOX, "proxmoxclusters");
pub const PROXMOX_MACHINE: Kind = kind("ProxmoxMachine", CAPMOX, "proxmoxmachines");
pub const MACHINE_TEMPLATE: Kind = kind("ProxmoxMachineTemplate", CAPMOX, "proxmoxmachinetemplates");
pub const CLAIM: Kind = kind("IPAddressClaim", IPAM, "ipaddressclaims");
pub const ADDRESS: Kind = kind("IPAddress", IPAM, "ipaddresses");
pub const POOL: Kind = kind("InClusterIPPool", (IPAM.0, "v1alpha2"), "inclusterippools");
pub const CHART: Kind = kind("HelmChartProxy", ("addons.cluster.x-k8s.io", "v1alpha1"), "helmchartproxies");
pub const RESOURCE_SET: Kind =
    kind("ClusterResourceSet", ("addons.cluster.x-k8s.io", "v1beta2"), "clusterresourcesets");
pub const BINDING: Kind =
    kind("ClusterResourceSetBinding", ("addons.cluster.x-k8s.io", "v1beta2"), "clusterresourcesetbindings");
pub const RANCHER_CLUSTER: Kind = kind("Cluster", ("provisioning.cattle.io", "v1"), "clusters");
pub const NAMESPACE: Kind = kind("Namespace", ("", "v1"), "namespaces");
pub const APPS_DEPLOYMENT: Kind = kind("Deployment", ("apps", "v1"), "deployments");
pub const ISSUER: Kind = kind("Issuer", ("cert-manager.io", "v1"), "issuers");
pub const CERTIFICATE: Kind = kind("Certificate", ("cert-manager.io", "v1"), "certificates");
pub const SECRET: Kind = kind("Secret", ("", "v1"), "secrets");
pub const CONFIG_MAP: Kind = kind("ConfigMap", ("", "v1"), "configmaps");
pub const CRD: Kind = kind("CustomResourceDefinition", ("apiextensions.k8s.io", "v1"), "customresourcedefinitions");
pub const WEBHOOKS: Kind =
    kind("MutatingWebhookConfiguration", ("admissionregistration.k8s.io", "v1"), "mutatingwebhookconfigurations");

/// Those that need a CRD.
pub const CUSTOM: [Kind; 16] = [
    CLUSTER,
    DEPLOYMENT,
    SET,
    MACHINE,
    HEALTH_CHECK,
    CONTROL_PLANE,
    CONFIG_TEMPLATE,
    PROXMOX_CLUSTER,
    PROXMOX_MACHINE,
    MACHINE_TEMPLATE,
    CLAIM,
    ADDRESS,
    POOL,
    CHART,
    RESOURCE_SET,
    BINDING,
];

impl Kind {
    pub fn resource(self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group, self.version, self.name), self.plural)
    }

    /// In one namespace, or in all.
    pub fn api(self, client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource()),
            None => Api::all_with(client.clone(), &self.resource()),
        }
    }
}
