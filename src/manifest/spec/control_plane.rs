//! The control plane of a cluster.

use std::net::IpAddr;
use std::time::Duration;

use super::machine::{Bootstrap, HealthCheck, Inheritable, Patch};
use super::names::*;
use super::values::{LabelValue, Mebibytes, Renewal, Taint};
use crate::manifest::input::{Count, Named, Stated, Text, record};

pub type AsNumber = Count<1, { u32::MAX }>;

record! {
    /// The control plane of a cluster.
    pub struct ControlPlane {
        /// A free address for the Kubernetes API, which kube-vip holds. It cannot change later.
        #[example = "192.0.2.30"]
        pub endpoint: IpAddr,
        /// With `false`, labform adds no kube-vip: a file of yours or a load balancer holds the endpoint. Changing it
        /// replaces the machines. Default: true.
        #[example = "true"]
        pub kube_vip: Option<bool>,
        /// Announce the endpoint over BGP instead of ARP. Changing it replaces the machines.
        pub bgp: Option<Bgp>,
        /// The kube-vip image. Changing it replaces the control plane. Default: `ghcr.io/kube-vip/kube-vip:v1.2.3`.
        #[example = "ghcr.io/kube-vip/kube-vip:v1.2.3"]
        pub kube_vip_image: Option<Text<ImageName>>,
        /// How many machines: an odd number. Default: 1.
        #[example = "3"]
        pub replicas: Option<Count<1, 9>>,
        /// The Proxmox nodes that it runs on. Without a shared template, labform spreads its machines over them.
        #[example = "[pve1, pve2, pve3]"]
        pub nodes: Vec<Text<NodeName>>,
        /// CPU cores on each socket of a machine. At least 2 in all. Changing them replaces the machines.
        #[example = "2"]
        pub cores: Inheritable<Count<1, 1024>>,
        /// CPU sockets of each machine. Changing them replaces the machines. Default: 1, or the template's where
        /// `cores` is.
        #[example = "2"]
        pub sockets: Option<Inheritable<Count<1, 64>>>,
        /// Memory of each machine. At least 2Gi. Changing it replaces the machines.
        #[example = "4Gi"]
        pub memory: Inheritable<Mebibytes>,
        /// The boot disk of each machine. At least 5Gi. Changing it replaces the machines.
        #[example = "32Gi"]
        pub disk: Inheritable<Mebibytes>,
        /// Flags of the API server, without their dashes. Changing them replaces the machines.
        #[example = "{oidc-client-id: kubernetes}"]
        pub api_server_args: Named<FlagName, String>,
        /// Paths of the machine that are mounted into the API server. Changing them replaces the machines.
        #[example = "[{name: audit, hostPath: /etc/kubernetes/audit, readOnly: true}]"]
        pub api_server_volumes: Vec<Volume>,
        /// More names and addresses for the API server's certificate. Changing them replaces the machines.
        #[example = "[k8s.example.org]"]
        #[key = "certSANs"]
        pub cert_sans: Vec<Text<CertificateName>>,
        /// Node labels, as on a pool.
        #[example = "{tier: control}"]
        pub labels: Named<LabelKey, LabelValue>,
        /// Node taints, in place of kubeadm's own. `[]` lets pods run here. Changing them replaces the machines.
        #[example = "[]"]
        pub taints: Option<Stated<Vec<Taint>>>,
        /// Files, commands and kubelet arguments, added to the cluster's.
        pub bootstrap: Option<Bootstrap>,
        /// When a machine counts as broken and is replaced, or `false` for never.
        #[example = "{startupTimeout: 20m}"]
        pub health_check: Option<HealthCheck>,
        /// How long before its certificates expire a machine is replaced: 7d to 330d, or `false` for never. Default:
        /// 30d.
        #[example = "30d"]
        pub renew_certificates_before: Option<Renewal>,
        /// How long after a machine's deletion began Cluster API still tries to delete its Node. `0s` is for ever.
        /// Default: 10m.
        #[example = "10m"]
        pub node_deletion_timeout: Option<Duration>,
        /// Edits to the control plane's objects.
        pub patches: Vec<Patch>,
        /// The name of the KubeadmControlPlane. Default: `<cluster>-control-plane`.
        #[example = "lab1-cp"]
        pub object_name: Option<Text<Name>>,
    }

    /// How kube-vip announces the endpoint over BGP.
    pub struct Bgp {
        /// The AS number of the control-plane machines.
        #[example = "64512"]
        pub r#as: AsNumber,
        /// The interface in the machines whose address is the router ID. A VM's first is usually `ens18`.
        #[example = "ens18"]
        pub interface: Text<ProxmoxId>,
        /// The routers to announce to. At least one is required.
        #[example = "[{address: 192.0.2.1, as: 64513}]"]
        pub peers: Vec<BgpPeer>,
        /// Withdraws the route while the machine's API server is down. Changing it replaces the machines. It needs
        /// kube-vip 1.2.
        #[example = "true"]
        pub health_check: Option<bool>,
    }

    /// A router.
    pub struct BgpPeer {
        /// Its address.
        #[example = "192.0.2.1"]
        pub address: IpAddr,
        /// Its AS number.
        #[example = "64513"]
        pub r#as: AsNumber,
    }

    /// A file or folder of the machine that the API server can read.
    pub struct Volume {
        /// A name of your choice.
        #[example = "audit"]
        pub name: Text<Name>,
        /// Its path on the machine.
        #[example = "/etc/kubernetes/audit"]
        pub host_path: Text<FilePath>,
        /// Its path in the API server's container. Default: `hostPath`.
        #[example = "/etc/kubernetes/audit"]
        pub mount_path: Option<Text<FilePath>>,
        /// Whether the API server may only read it. Default: false.
        #[example = "true"]
        pub read_only: Option<bool>,
    }
}

impl ControlPlane {
    pub fn has_kube_vip(&self) -> bool {
        self.kube_vip != Some(false)
    }

    /// Whether ordinary pods may run on its machines.
    pub fn runs_pods(&self) -> bool {
        self.taints.as_ref().is_some_and(|taints| taints.0.iter().all(|taint| taint.effect == "PreferNoSchedule"))
    }
}
