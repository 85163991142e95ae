//! What takes an empty host to a lab: baked templates, and the management VM.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use super::names::{HttpUrl, Name, NodeName, Package, ProxmoxId, Sha256, Sha512, SshKey};
use super::network::{DEFAULT_PODS, DEFAULT_SERVICES};
use super::values::{Mebibytes, Vmid};
use crate::manifest::input::{Count, Text, record};

record! {
    /// A template that labform makes from a stock cloud image, by installing Kubernetes in it.
    pub struct Bake {
        /// A cloud image of Debian or Ubuntu.
        pub image: StockImage,
        /// The storage for the bake's cloud-init ISO. Default: the image's, or another that accepts ISOs.
        #[example = "local"]
        pub iso_storage: Option<Text<ProxmoxId>>,
        /// More packages to install with apt.
        #[example = "[open-iscsi, nfs-common]"]
        pub packages: Vec<Text<Package>>,
        /// Shell commands that run as root, after the packages. The first that fails ends the bake.
        #[example = "[systemctl enable iscsid]"]
        pub commands: Vec<String>,
        /// How the VM reaches the internet while it is baked. Default: the management VM's bridge, or else a cluster's.
        pub network: Option<VmNetwork>,
    }

    /// A published cloud image, with one of its checksums.
    pub struct StockImage {
        /// Where the Proxmox nodes download it from. Name a dated build, since its checksum must not change.
        #[example = "https://images.example.org/debian-13-generic-amd64.qcow2"]
        pub url: Text<HttpUrl>,
        /// The SHA-256 of the file, which Ubuntu publishes.
        pub sha256: Option<Text<Sha256>>,
        /// The SHA-512 of the file, which Debian publishes.
        pub sha512: Option<Text<Sha512>>,
        /// The storage that the file is downloaded to. It must accept the content type `import`.
        #[example = "local"]
        pub storage: Text<ProxmoxId>,
    }

    /// A VM with a one-node cluster that runs Cluster API. `labform up` makes it, and no plan changes or deletes it.
    pub struct Management {
        /// The Proxmox node that runs it.
        #[example = "pve1"]
        pub node: Text<NodeName>,
        /// Its VMID, outside every `vmidRange`.
        #[example = "900"]
        pub vmid: Vmid,
        /// The template that it is a full clone of, which sets its Kubernetes version. The template can go afterwards.
        #[example = "ubuntu-135"]
        pub template: Text<Name>,
        /// Its network, with a fixed address.
        pub network: VmNetwork,
        /// Its CPU cores. Default: 2.
        #[example = "2"]
        pub cores: Option<Count<2, 1024>>,
        /// Its memory. Default: 4Gi.
        #[example = "4Gi"]
        pub memory: Option<Mebibytes>,
        /// Its disk. Default: 32Gi.
        #[example = "32Gi"]
        pub disk: Option<Mebibytes>,
        /// Public keys that may log in as root.
        #[example = "[ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g admin@example.org]"]
        pub ssh_keys: Vec<Text<SshKey>>,
        /// The range for its pods. Default: 10.244.0.0/16.
        #[example = "10.244.0.0/16"]
        pub pods: Option<Ipv4Net>,
        /// The range for its services. Default: 10.96.0.0/12.
        #[example = "10.96.0.0/12"]
        pub services: Option<Ipv4Net>,
    }

    /// The network of a VM that labform starts itself.
    pub struct VmNetwork {
        /// The Proxmox bridge or SDN vnet.
        #[example = "vmbr0"]
        pub bridge: Text<ProxmoxId>,
        /// The VLAN tag.
        #[example = "20"]
        pub vlan: Option<Count<1, 4094>>,
        /// The VM's address, with the prefix length of its subnet. Without it, a bake uses DHCP.
        #[example = "192.0.2.20/24"]
        pub address: Option<Ipv4Net>,
        /// The default gateway. It goes with `address`.
        #[example = "192.0.2.1"]
        pub gateway: Option<IpAddr>,
        /// Name servers. They go with `address`.
        #[example = "[192.0.2.1]"]
        pub dns: Vec<IpAddr>,
    }
}

impl Management {
    pub fn memory(&self) -> Mebibytes {
        self.memory.unwrap_or(Mebibytes(4 * 1024))
    }

    pub fn disk(&self) -> Mebibytes {
        self.disk.unwrap_or(Mebibytes(32 * 1024))
    }

    pub fn pods(&self) -> Ipv4Net {
        self.pods.unwrap_or(DEFAULT_PODS).trunc()
    }

    pub fn services(&self) -> Ipv4Net {
        self.services.unwrap_or(DEFAULT_SERVICES).trunc()
    }
}

impl VmNetwork {
    pub fn subnet(&self) -> Option<IpNet> {
        self.address.map(|address| address.trunc().into())
    }
}
