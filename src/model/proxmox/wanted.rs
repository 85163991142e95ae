//! Proxmox as the manifest wants it.

use std::collections::{BTreeMap, BTreeSet};

use super::hardware::Hardware;
use super::management::WantedManagement;
use super::marker::Content;
use super::seed::VmNetwork;
use crate::base::path::Path;
use crate::base::version::Version;

/// Frozen, since no machine can have a smaller disk than its template.
pub const BAKED_DISK_GIB: u64 = 10;
/// Of a VM that is built from an image, until it becomes a template.
pub const BAKE_MEMORY_MIB: u64 = 2048;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WantedProxmox {
    /// Refuse to act on a Proxmox cluster of another name.
    pub cluster: Option<String>,
    /// The share of a node's memory that guests may be given, in percent.
    pub memory_overcommit: u32,
    pub credentials_secret: Option<String>,
    pub nodes: BTreeMap<String, WantedNode>,
    /// The nodes that a person says are dead.
    pub lost: BTreeSet<String>,
    pub templates: BTreeMap<String, WantedTemplate>,
    pub management: Option<WantedManagement>,
    /// Resource pools, each with the manifest path that asks for it.
    pub pools: BTreeMap<String, Path>,
    /// Whether a pool has `networks`.
    pub has_more_networks: bool,
}

impl WantedProxmox {
    /// The template that has this VMID, and the node that it is listed under.
    pub fn declaring(&self, vmid: u32) -> Option<(&WantedTemplate, &str)> {
        self.templates.values().find_map(|template| {
            template.vmids.iter().find(|(_, listed)| **listed == vmid).map(|(node, _)| (template, node.as_str()))
        })
    }

    /// What a variant of `base` on `node` is cloned from: the template, one of its nodes, and its VMID there. Which
    /// nodes are online plays no part, since the choice must not change while the variant is being made.
    pub fn base_for(&self, base: &str, node: &str) -> Option<(&WantedTemplate, &str, u32)> {
        let template = self.templates.get(base)?;
        let rank = |own: &str| (own != node, self.lost.contains(own), template.copied_from() != Some(own));
        let (node, vmid) = template.vmids.iter().min_by_key(|(own, _)| rank(own))?;
        Some((template, node, *vmid))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct WantedNode {
    /// Where VM disks go, those of our templates included.
    pub storage: String,
    pub maintenance: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WantedTemplate {
    pub kubernetes: Version,
    /// Node to VMID.
    pub vmids: BTreeMap<String, u32>,
    pub origin: TemplateOrigin,
    /// Its one VMID is on shared storage and serves every node.
    pub shared: bool,
    /// Whether its clones should start with their host.
    pub start_on_boot: bool,
}

impl WantedTemplate {
    pub fn copied_from(&self) -> Option<&str> {
        if let TemplateOrigin::CopyFrom(node) = &self.origin { Some(node) } else { None }
    }

    /// What it is built or baked from.
    pub fn image(&self) -> Option<&Image> {
        match &self.origin {
            TemplateOrigin::Image(image) => Some(image),
            TemplateOrigin::Bake(bake) => Some(&bake.image),
            TemplateOrigin::Existing | TemplateOrigin::CopyFrom(_) | TemplateOrigin::Variant { .. } => None,
        }
    }

    /// Its node and VMID from which a VM on `node` is cloned.
    pub fn source_for(&self, node: &str) -> Option<(&str, u32)> {
        let mut vmids = self.vmids.iter().filter(|(own, _)| self.shared || *own == node);
        vmids.next().map(|(own, vmid)| (own.as_str(), *vmid))
    }

    /// What it adds, if it is a variant.
    pub fn hardware(&self) -> Option<&Hardware> {
        if let TemplateOrigin::Variant { hardware, .. } = &self.origin { Some(hardware) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum TemplateOrigin {
    /// Every VMID exists, and is only checked.
    Existing,
    /// This node's VMID exists, and the others are our copies of it.
    CopyFrom(String),
    /// We build every VMID.
    Image(Image),
    /// We bake every VMID.
    Bake(Box<Bake>),
    /// We make every VMID from the template `base`, which is no variant.
    Variant { base: String, hardware: Hardware },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bake {
    pub image: Image,
    /// A digest of all that the manifest puts into the template.
    pub recipe: String,
    pub user_data: String,
    pub iso_storage: Option<String>,
    pub network: VmNetwork,
    /// Of the map that has its `bridge`.
    pub network_path: Path,
    /// Whether its address is the management VM's, which is free only until that exists.
    pub borrows_address: bool,
}

impl Bake {
    pub fn content(&self) -> Content {
        Content::Bake { recipe: self.recipe.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub url: String,
    /// A SHA-256 or a SHA-512, in lower case.
    pub checksum: String,
    /// The storage that the file is downloaded to.
    pub storage: String,
    /// If the manifest states it.
    pub format: Option<String>,
}

impl Image {
    fn url_path(&self) -> String {
        self.url.split(['?', '#']).next().unwrap_or_default().to_lowercase()
    }

    /// The URL's ending, if it names a wrapping that Proxmox cannot import a disk from.
    pub fn wrapping(&self) -> Option<&'static str> {
        let path = self.url_path();
        [".xz", ".gz", ".bz2", ".zst", ".zip", ".tar", ".ova", ".iso"].into_iter().find(|end| path.ends_with(end))
    }

    /// Most cloud images that end in `.img` are qcow2.
    fn format_of_url(&self) -> &'static str {
        let path = self.url_path();
        ["raw", "vmdk"].into_iter().find(|format| path.rsplit('.').next() == Some(format)).unwrap_or("qcow2")
    }

    /// Holds the checksum, so that a new image never meets an old file. Proxmox takes the format from the ending.
    pub fn file_name(&self) -> String {
        // All of a SHA-512 could make the name of the download's task too long for a file.
        format!("labform-{:.64}.{}", self.checksum, self.format.as_deref().unwrap_or(self.format_of_url()))
    }

    /// As Proxmox and the manifest name it.
    pub fn algorithm(&self) -> &'static str {
        if self.checksum.len() > 64 { "sha512" } else { "sha256" }
    }

    pub fn content(&self) -> Content {
        let format = self.format.clone().filter(|format| format != self.format_of_url());
        Content::Image { sha256: self.checksum.clone(), format }
    }

    pub fn volume(&self) -> String {
        format!("{}:import/{}", self.storage, self.file_name())
    }
}
