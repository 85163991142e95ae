//! The types of `lab.yaml`, format version 1. The doc comments are what editors show.

mod attached;
mod autoscaler;
mod bootstrap;
mod cluster;
mod control_plane;
mod machine;
mod names;
mod network;
mod values;
mod volumes;

pub use attached::*;
pub use autoscaler::*;
pub use bootstrap::*;
pub use cluster::*;
pub use control_plane::*;
pub use machine::*;
pub use names::*;
pub use network::*;
pub use values::*;
pub use volumes::*;

use super::input::{Named, Partial, Text, record};
use crate::base::path::Path;
use crate::base::version::Version;

record! {
    /// A lab: Proxmox nodes, VM templates, and the Kubernetes clusters that run on them.
    pub struct Lab {
        /// The version of this format.
        #[example = "1"]
        pub version: FormatVersion,
        /// The lab's name, which marks everything that it owns. Under another name it is another lab.
        #[example = "homelab"]
        pub name: Text<Name>,
        /// The namespace in the management cluster. It is created if missing, and never deleted. Default: `default`.
        #[example = "labs"]
        pub namespace: Option<Text<Name>>,
        /// The Proxmox VE cluster. Its address and token come from the environment, never from this file.
        pub proxmox: Option<Proxmox>,
        /// The VM templates that machines are cloned from, by name.
        pub templates: Named<Name, Template>,
        /// The VM that runs the management cluster. Without it, you bring a cluster.
        pub management: Option<Management>,
        /// The Kubernetes clusters that labform builds, by name.
        pub clusters: Partial<Name, Cluster>,
        /// Cluster API clusters that something else builds, by name. labform owns only their autoscaling, add-ons and
        /// manifests.
        pub attached: Partial<Name, Attached>,
        /// Paths whose deletion is intended. A cluster, an add-on or a group with machines goes only when listed here.
        #[example = "[clusters.lab1.pools.old]"]
        pub removed: Vec<PathEntry>,
        /// Paths whose live objects, made by something else, this lab is to take over.
        #[example = "[clusters.lab1]"]
        pub adopt: Vec<PathEntry>,
    }

    /// The Proxmox VE cluster.
    pub struct Proxmox {
        /// The name of the Proxmox cluster. labform refuses to act on one of another name.
        #[example = "rack"]
        pub cluster: Option<Text<ProxmoxId>>,
        /// The hosts that may run VMs, by node name.
        #[example = "{pve1: {storage: local-lvm}}"]
        pub nodes: Named<NodeName, ProxmoxNode>,
        /// How much of a node's memory its guests may be given, stopped ones included. Default: 100%.
        #[example = "120%"]
        pub memory_overcommit: Option<Percent>,
        /// The Secret with Proxmox credentials for CAPMOX, if its manager has none of its own. `labform up` writes it.
        /// Default with `management`: `labform-<lab>-proxmox`.
        #[example = "capmox-credentials"]
        pub credentials_secret: Option<Text<ObjectName>>,
    }

    /// One Proxmox host.
    pub struct ProxmoxNode {
        /// The storage for VM disks. Changing it replaces the machines on this node.
        #[example = "local-lvm"]
        pub storage: Text<ProxmoxId>,
        /// Moves the workers off this node.
        #[example = "true"]
        pub maintenance: Option<bool>,
        /// The host is dead. Its machines are given up and replaced elsewhere, and if it returns their VMs are destroyed.
        #[example = "true"]
        pub lost: Option<bool>,
    }

    /// A VM image with Kubernetes in it. Without `bake`, `copyFrom`, `image` or `from`, each VMID must exist already.
    pub struct Template {
        /// The Kubernetes version in the image. Clusters and pools take theirs from it. A variant has its base's.
        #[example = "v1.35.2"]
        pub kubernetes: Option<Version>,
        /// The template's VMID on each node. Without shared storage, every node that runs machines needs its own. At
        /// least one is required.
        #[example = "{pve1: 101, pve2: 9101}"]
        pub vmids: Named<NodeName, Vmid>,
        /// The node whose template exists. labform makes the others as copies of it.
        #[example = "pve1"]
        pub copy_from: Option<Text<NodeName>>,
        /// A disk image from which labform builds the template on each node.
        pub image: Option<Image>,
        /// A stock cloud image, in which labform installs Kubernetes on each node.
        pub bake: Option<Bake>,
        /// The one VMID is on shared storage, and serves every node.
        #[example = "true"]
        pub shared: Option<bool>,
        /// Makes this a variant of another template: a copy of it with other hardware.
        #[example = "ubuntu-135"]
        pub from: Option<Text<Name>>,
        /// The CPU type of a variant.
        #[example = "host"]
        pub cpu: Option<Text<ProxmoxId>>,
        /// The data disks of a variant. They are deleted with their machine.
        #[example = "[{size: 100Gi, mount: /var/lib/longhorn}]"]
        pub disks: Vec<DataDisk>,
        /// The PCI devices of a variant, by the names of Proxmox's resource mappings.
        #[example = "[gpu]"]
        pub pci: Vec<Text<Word>>,
    }

    /// A disk beside the boot disk, on the same storage.
    pub struct DataDisk {
        /// Its size.
        #[example = "100Gi"]
        pub size: Mebibytes,
        /// Where it is mounted, as ext4, before the kubelet starts. Default: it stays blank.
        #[example = "/var/lib/longhorn"]
        pub mount: Option<Text<MountPoint>>,
    }

    /// A disk image with cloud-init, the QEMU guest agent and kubeadm in it.
    pub struct Image {
        /// Where the Proxmox nodes download it from.
        #[example = "https://images.example.org/kube-v1.35.2.qcow2"]
        pub url: Text<HttpUrl>,
        /// The SHA-256 of the file, as `sha256sum` prints it.
        pub sha256: Text<Sha256>,
        /// The storage that the file is downloaded to. It must accept the content type `import`.
        #[example = "local"]
        pub storage: Text<ProxmoxId>,
        /// What `qemu-img info` says of the file. Default: `raw` or `vmdk` if the URL ends so, and otherwise `qcow2`.
        #[example = "raw"]
        pub format: Option<Text<DiskFormat>>,
    }
}

impl Lab {
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    /// The Proxmox nodes, by name.
    pub fn nodes(&self) -> impl Iterator<Item = (&String, &ProxmoxNode)> + Clone {
        self.proxmox.iter().flat_map(|proxmox| proxmox.nodes.iter())
    }

    /// The Kubernetes version in a template. None only in a lab that has errors.
    pub fn version_of<'a>(&'a self, template: &'a Template) -> Option<&'a Version> {
        let bases = std::iter::successors(Some(template), |variant| self.templates.get(variant.from.as_deref()?));
        // The bound ends a circle.
        bases.take(8).find_map(|template| template.kubernetes.as_ref())
    }

    /// The Secret that CAPMOX reads its credentials from. A lab with a management VM always has one.
    pub fn credentials_secret(&self) -> Option<String> {
        let named = self.proxmox.as_ref()?.credentials_secret.as_deref().map(str::to_owned);
        named.or_else(|| self.management.as_ref().map(|_| format!("labform-{}-proxmox", self.name)))
    }

    /// The networks that labform's own VMs state, each with its path.
    pub fn vm_networks(&self) -> impl Iterator<Item = (&VmNetwork, Path)> {
        let bakes = self.templates.iter().filter_map(|(name, template)| {
            let path = Path::parse("templates").join(name).join("bake").join("network");
            Some((template.bake.as_ref()?.network.as_ref()?, path))
        });
        self.management.iter().map(|it| (&it.network, Path::parse("management.network"))).chain(bakes)
    }

    pub fn node(&self, name: &str) -> Option<&ProxmoxNode> {
        self.proxmox.as_ref()?.nodes.get(name)
    }
}

impl ProxmoxNode {
    pub fn is_in_maintenance(&self) -> bool {
        self.maintenance == Some(true)
    }

    pub fn is_lost(&self) -> bool {
        self.lost == Some(true)
    }

    /// Whether it takes workers.
    pub fn is_in_service(&self) -> bool {
        !self.is_in_maintenance() && !self.is_lost()
    }
}

impl Template {
    /// Whether labform makes every one of its VMIDs.
    pub fn is_made(&self) -> bool {
        self.image.is_some() || self.bake.is_some() || self.from.is_some()
    }

    pub fn is_shared(&self) -> bool {
        self.shared == Some(true)
    }
}
