//! Proxmox's steps, worded in the lab's terms.

use crate::base::path::Path;
use crate::base::text::list;
use crate::model::live::LiveObject;
use crate::model::plan::{Action, Gate, Needs, Step, StepId};
use crate::model::proxmox::{
    BuildTemplate, Content, CopyTemplate, Image, Marker, ProxmoxWork, Route, WantedProxmox, WantedTemplate,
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
pub fn sibling<'a>(wanted: &'a WantedProxmox, entry: Entry<'_>, node: &str) -> Option<Entry<'a>> {
    entries(wanted).find(|other| other.name == entry.name && other.node == node)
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

    pub fn copy(self, lab: &str, source: Entry<'_>, identity: &str, route: Route) -> Step {
        let Entry { vmid, node, .. } = self;
        let mut summary = format!("copy {} on {} to {vmid} on {node}", source.vmid, source.node);
        if route.landing != self.storage {
            summary += &format!(" (in {}: Proxmox cannot migrate it into {})", route.landing, self.storage);
        }
        let marker = self.marker(lab, Content::Copy { source: source.vmid, identity: identity.to_owned() });
        let copy = CopyTemplate { marker, source: source.vmid, from: source.node.into(), to: node.into(), route };
        template_step(Action::Copy, vmid, &self.path(), ProxmoxWork::Copy(copy), summary)
    }

    pub fn build(self, lab: &str, image: &Image) -> Step {
        let Entry { vmid, node, storage, .. } = self;
        let marker = self.marker(lab, image.content());
        let build = BuildTemplate { marker, node: node.to_owned(), storage: storage.to_owned(), image: image.clone() };
        let summary = format!("build {vmid} on {node} from {}", image.url);
        template_step(Action::Build, vmid, &self.path(), ProxmoxWork::Build(build), summary)
    }
}

/// `why` completes "delete 9101 on pv1-2, which …".
pub fn retire(marker: &Marker, node: &str, why: &str) -> Step {
    let summary = format!("delete {} on {node}, which {why}", marker.vmid);
    let path = vmid_path(&marker.template, node);
    template_step(Action::Delete, marker.vmid, &path, ProxmoxWork::Retire(marker.clone()), summary)
}

pub const UNDECLARED: &str = "the lab no longer uses";

/// What a deletion needs, given the machine templates that name the VMID. Coming after their own deletions, it is
/// held when they are, and nobody waits for it in vain.
pub fn until_unnamed(vmid: u32, naming: &[&LiveObject]) -> Needs {
    if naming.is_empty() {
        return Needs::default();
    }
    let names = list(naming.iter().map(|template| &template.key.name));
    Needs {
        after: naming.iter().map(|template| StepId::of_object(Action::Delete, &template.key)).collect(),
        gate: Gate::Waiting(format!("{vmid} is still named by machine template {names}")),
    }
}

pub fn pool(pool: &str, path: &Path) -> Step {
    let work = ProxmoxWork::CreatePool { pool: pool.to_owned() };
    let summary = format!("create resource pool {pool}");
    Step { summary, ..Step::proxmox(Action::Create, "ProxmoxPool", pool, path, work) }
}

fn template_step(action: Action, vmid: u32, path: &Path, work: ProxmoxWork, summary: String) -> Step {
    Step { summary, ..Step::proxmox(action, "ProxmoxTemplate", &vmid.to_string(), path, work) }
}
