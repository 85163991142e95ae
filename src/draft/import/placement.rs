//! The Proxmox nodes, their storages and the VM templates that the cluster's groups imply.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::source::{Group, Source};
use super::{Draft, compact, texts};
use crate::base::path::Path;
use crate::base::version::Version;
use crate::model::proxmox::Vm;

const USUAL_STORAGE: &str = "local-lvm";

pub struct Placement {
    nodes: BTreeSet<String>,
    /// The VMIDs that are cloned to another node than their own.
    shared: BTreeSet<u32>,
    templates: Vec<Template>,
}

struct Template {
    name: String,
    version: Version,
    vmids: BTreeMap<String, u32>,
}

impl Placement {
    pub fn new(source: &Source) -> Self {
        let allowed = texts(&source.infrastructure.body["spec"]["allowedNodes"]).map(str::to_owned);
        let used = source.groups().flat_map(|group| group.nodes.iter().chain([&group.source_node])).cloned();
        // labform itself leaves the nodes out only for a shared template.
        let is_shared = |group: &&Group| {
            group.spread.is_none()
                && (group.only_node() != Some(&group.source_node)
                    || (!group.is_pinned() && has_tag_of_ours(source, group)))
        };
        Self {
            nodes: allowed.chain(used).collect(),
            shared: source.groups().filter(is_shared).map(|group| group.vmid).collect(),
            templates: Vec::new(),
        }
    }

    /// The name of the one template that serves all of these groups, unless there can be none.
    pub fn template_for(&mut self, groups: &[&Group]) -> Option<String> {
        let first = groups.first()?;
        let has_any = |template: &Template| groups.iter().any(|group| template.has(group.vmid));
        let known: Vec<usize> = (0..self.templates.len()).filter(|i| has_any(&self.templates[*i])).collect();
        let mut vmids = known.first().map(|i| self.templates[*i].vmids.clone()).unwrap_or_default();
        let agrees = groups.iter().all(|group| {
            group.sources().into_iter().all(|(node, vmid)| *vmids.entry(node.clone()).or_insert(vmid) == vmid)
                && group.version == first.version
        });
        let mixes_shared = vmids.len() > 1 && vmids.values().any(|vmid| self.shared.contains(vmid));
        if !agrees || mixes_shared || known.len() > 1 {
            return None;
        }
        if let Some(&index) = known.first() {
            self.templates[index].vmids = vmids;
            return Some(self.templates[index].name.clone());
        }
        let Version { major, minor, patch, .. } = first.version;
        let mut name = format!("kube-{major}-{minor}-{patch}");
        if self.templates.iter().any(|other| other.name == name) {
            name = format!("{name}-{}", first.vmid);
        }
        self.templates.push(Template { name: name.clone(), version: first.version.clone(), vmids });
        Some(name)
    }

    /// The group's `nodes`, or null where the ProxmoxCluster alone places it.
    pub fn nodes_of(&self, source: &Source, group: &Group) -> Value {
        let is_anywhere = group.nodes == self.nodes || source.is_ours(source.infrastructure);
        if !group.is_pinned() && self.shared.contains(&group.vmid) && is_anywhere {
            return Value::Null;
        }
        json!(group.nodes)
    }

    pub fn templates(&self, draft: &mut Draft) -> Value {
        let mut templates = Map::new();
        for Template { name, version, vmids } in &self.templates {
            let shared = vmids.values().any(|vmid| self.shared.contains(vmid)).then_some(true);
            draft.comment(Path::parse("templates").join(name).join("shared"), "it is cloned to other nodes");
            let keys = json!({"kubernetes": version.to_string(), "vmids": vmids, "shared": shared});
            templates.insert(name.clone(), compact(keys));
        }
        templates.into()
    }

    pub fn nodes(&self, source: &Source, draft: &mut Draft) -> Value {
        let storages = storages(source);
        let allowed: Vec<&str> = texts(&source.infrastructure.body["spec"]["allowedNodes"]).collect();
        let mut nodes = Map::new();
        for node in &self.nodes {
            let path = Path::parse("proxmox.nodes").join(node);
            let storage = storages.get(node.as_str()).copied().or_else(|| any_storage(source, node));
            if storage.is_none() {
                draft.comment(path, "CHECK: a guess at its storage for VM disks");
                let fix = "correct it under `proxmox.nodes`, or import again with PROXMOX_URL set";
                draft.warn("import-guess", format!("the storage of {node} is a guess: the cluster names none"), fix);
            }
            let is_idle = |group: &Group| group.only_node() != Some(node) || group.object.replicas() == 0;
            let is_emptied = source.is_ours(source.infrastructure)
                && !allowed.is_empty()
                && !allowed.contains(&node.as_str())
                && source.workers.iter().all(is_idle);
            let keys = json!({"storage": storage.unwrap_or(USUAL_STORAGE), "maintenance": is_emptied.then_some(true)});
            nodes.insert(node.clone(), compact(keys));
        }
        nodes.into()
    }
}

impl Template {
    fn has(&self, vmid: u32) -> bool {
        self.vmids.values().any(|known| *known == vmid)
    }
}

fn has_tag_of_ours(source: &Source, group: &Group) -> bool {
    let tag = crate::model::marks::vm_tag(source.request.lab, source.name());
    texts(&group.vm["tags"]).any(|other| other == tag)
}

/// A group's VM template, if Proxmox showed it.
pub fn template_vm<'a>(source: &Source<'a>, group: &Group) -> Option<&'a Vm> {
    source.proxmox()?.vmids.get(&group.vmid)?.as_ref().ok()?.vm()
}

/// A group of several nodes needs one storage on all of them, so it chooses first.
fn storages<'a>(source: &'a Source) -> BTreeMap<&'a str, &'a str> {
    let mut groups: Vec<&Group> = source.groups().collect();
    groups.sort_by_key(|group| (group.vm["storage"].is_null(), !group.is_pinned(), group.nodes.len() == 1));
    let hosts = source.control_plane.spread.iter().flat_map(|list| &list.hosts);
    let mut storages: BTreeMap<&str, &str> = hosts.map(|(node, host)| (node.as_str(), host.storage.as_str())).collect();
    for group in groups.into_iter().filter(|group| group.spread.is_none()) {
        // A clone with no storage of its own lands where its template is.
        let of_template = || Some(template_vm(source, group)?.boot_disk()?.1.storage.as_str());
        let Some(storage) = group.vm["storage"].as_str().or_else(of_template) else { continue };
        let listed = if group.is_pinned() { group.vm } else { &source.infrastructure.body["spec"] };
        for node in texts(&listed["allowedNodes"]).chain(group.vm["sourceNode"].as_str()) {
            storages.entry(node).or_insert(storage);
        }
    }
    storages
}

fn any_storage<'a>(source: &Source<'a>, node: &str) -> Option<&'a str> {
    let storages = source.proxmox()?.nodes.get(node)?.storages.as_ref().ok()?;
    let usable = storages.iter().filter(|(_, storage)| storage.takes("images"));
    usable.max_by_key(|(_, storage)| (storage.shared, storage.total_gib)).map(|(name, _)| name.as_str())
}
