//! Proxmox's steps.

use crate::base::path::Path;
use crate::model::live::LiveObject;
use crate::model::plan::{Impact, Need, Needs, Obsolete, Purpose, Step, StepId};
use crate::model::proxmox::{
    Bake, BuildTemplate, Content, CopyTemplate, Image, Marker, ProxmoxWork, Route, Seed, SeedPurpose, TemplateOrigin,
    VmNetwork, WantedProxmox, WantedTemplate,
};

/// One entry of a template's `vmids`.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub name: &'a str,
    pub template: &'a WantedTemplate,
    pub node: &'a str,
    pub vmid: u32,
    /// The storage that the manifest gives the node.
    pub storage: &'a str,
}

pub fn entries(wanted: &WantedProxmox) -> impl Iterator<Item = Entry<'_>> {
    wanted.templates.iter().flat_map(move |(name, template)| {
        template.vmids.iter().map(move |(node, &vmid)| {
            let storage = wanted.nodes.get(node).map_or("", |node| &node.storage);
            Entry { name, template, node, vmid, storage }
        })
    })
}

/// The entry of the same template on another node.
fn sibling<'a>(wanted: &'a WantedProxmox, entry: Entry<'_>, node: &str) -> Option<Entry<'a>> {
    entries(wanted).find(|other| other.name == entry.name && other.node == node)
}

/// What an entry is cloned from, if it is a copy or a variant.
pub fn source_of<'a>(wanted: &'a WantedProxmox, entry: Entry<'_>) -> Option<Entry<'a>> {
    match &entry.template.origin {
        TemplateOrigin::CopyFrom(node) if node != entry.node => sibling(wanted, entry, node),
        TemplateOrigin::Variant { base, .. } => with_vmid(wanted, wanted.base_for(base, entry.node)?.2),
        TemplateOrigin::CopyFrom(_) | TemplateOrigin::Existing | TemplateOrigin::Image(_) | TemplateOrigin::Bake(_) => {
            None
        }
    }
}

pub fn with_vmid(wanted: &WantedProxmox, vmid: u32) -> Option<Entry<'_>> {
    entries(wanted).find(|entry| entry.vmid == vmid)
}

/// The same as `entries`, with each variant after its base.
pub fn bases_first(wanted: &WantedProxmox) -> impl Iterator<Item = Entry<'_>> {
    let is_variant = |entry: &Entry<'_>| entry.template.hardware().is_some();
    entries(wanted).filter(move |entry| !is_variant(entry)).chain(entries(wanted).filter(is_variant))
}

fn vmid_path(template: &str, node: &str) -> Path {
    Path::parse("templates").join(template).join("vmids").join(node)
}

impl Entry<'_> {
    pub fn path(self) -> Path {
        vmid_path(self.name, self.node)
    }

    /// Another key of the same template.
    pub fn key_path(self, key: &str) -> Path {
        self.path().truncated(2).join(key)
    }

    pub fn marker(self, lab: &str, content: Content) -> Marker {
        let kubernetes = self.template.kubernetes.to_string();
        Marker { lab: lab.to_owned(), vmid: self.vmid, template: self.name.to_owned(), kubernetes, content }
    }

    pub fn copy(
        self,
        lab: &str,
        source: Entry<'_>,
        content: Content,
        route: Route,
        mapping_paths: Vec<String>,
    ) -> Step {
        let marker = self.marker(lab, content);
        let (from, to, start_on_boot) = (source.node.into(), self.node.into(), self.template.start_on_boot);
        let copy = CopyTemplate { marker, source: source.vmid, from, to, route, start_on_boot, mapping_paths };
        self.step(ProxmoxWork::Copy(copy), Purpose::CopyTemplate { storage: self.storage.to_owned() })
    }

    pub fn build(self, lab: &str, image: &Image) -> Step {
        self.import(self.marker(lab, image.content()), image, None)
    }

    /// `storage` takes the seed. With `may_borrow`, the management VM's address is known to be free.
    pub fn bake(self, lab: &str, bake: &Bake, storage: &str, may_borrow: bool) -> Step {
        let address = bake.network.address.clone().filter(|_| may_borrow || !bake.borrows_address);
        let seed = Seed {
            purpose: SeedPurpose::Bake,
            id: bake.recipe.clone(),
            user_data: bake.user_data.clone(),
            network: VmNetwork { address, ..bake.network.clone() },
            storage: storage.to_owned(),
        };
        self.import(self.marker(lab, bake.content()), &bake.image, Some(seed.into()))
    }

    fn import(self, marker: Marker, image: &Image, seed: Option<Box<Seed>>) -> Step {
        let (node, storage, start_on_boot) = (self.node.into(), self.storage.into(), self.template.start_on_boot);
        let build = BuildTemplate { marker, node, storage, image: image.clone(), start_on_boot, seed };
        self.step(ProxmoxWork::Build(build), Purpose::BuildTemplate)
    }

    fn step(self, work: ProxmoxWork, purpose: Purpose) -> Step {
        let mut step = Step::proxmox(work, &self.path(), purpose);
        step.impacts.push(Impact::DiscardsUnfinishedVm);
        step
    }
}

pub fn retire(marker: &Marker, node: &str, why: Obsolete) -> Step {
    let purpose = Purpose::DeleteTemplate { node: node.to_owned(), why };
    Step::proxmox(ProxmoxWork::Retire(marker.clone()), &vmid_path(&marker.template, node), purpose)
}

/// What a deletion needs, given the machine templates that name the VMID. It comes after their own deletions, so that
/// it is held when they are.
pub fn until_unnamed(vmid: u32, naming: &[&LiveObject]) -> Needs {
    let names: Vec<String> = naming.iter().map(|template| template.key.name.clone()).collect();
    Needs {
        after: naming.iter().map(|template| StepId::deleting(&template.key)).collect(),
        blockers: (!names.is_empty()).then_some(Need::VmidUnused(vmid, names)).into(),
    }
}

pub fn pool(pool: &str, path: &Path) -> Step {
    Step::proxmox(ProxmoxWork::CreatePool { pool: pool.to_owned() }, path, Purpose::CreatePool)
}
