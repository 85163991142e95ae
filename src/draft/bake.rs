//! What a host without a Kubernetes template needs before it can bake one.

use std::collections::BTreeMap;

use super::image::CloudImage;
use crate::model::proxmox::{Observation, Release, Storage};

pub struct Bake {
    pub image: CloudImage,
    /// Where the image is downloaded to, on every node.
    pub storage: String,
    /// What must be done in Proxmox first.
    pub to_do: Vec<String>,
}

impl Bake {
    pub fn of(seen: &Observation, nodes: &[&str], image: CloudImage) -> Self {
        let mut to_do = Vec::new();
        if seen.release < Release::IMPORTS {
            to_do.push(format!("upgrade Proxmox VE {} to {} or newer", seen.release, Release::IMPORTS));
        }
        let per_node: Vec<_> = nodes.iter().filter_map(|&node| seen.nodes.get(node)?.storages.as_ref().ok()).collect();
        let has_isos = per_node.iter().all(|storages| storages.values().any(|storage| storage.takes("iso")));
        let needed: &[&str] = if has_isos { &["import"] } else { &["import", "iso"] };
        let Some((name, storage)) = best_for_files(&per_node) else {
            let path = "/var/lib/labform";
            to_do.push(format!(
                "as root on a node, run: pvesm add dir files --path {path} --content {}",
                needed.join(",")
            ));
            return Self { image, storage: "files".to_owned(), to_do };
        };
        if !needed.iter().all(|content| storage.takes(content)) {
            let mut content = storage.content.clone();
            content.extend(needed.iter().map(|content| (*content).to_owned()));
            to_do.push(format!(
                "as root on a node, run: pvesm set {name} --content {}",
                Vec::from_iter(content).join(",")
            ));
        }
        Self { image, storage: name.clone(), to_do }
    }
}

/// Of those that every node has, one that takes imports, or else one that could.
fn best_for_files<'a>(per_node: &[&'a BTreeMap<String, Storage>]) -> Option<(&'a String, &'a Storage)> {
    let is_everywhere = |name: &str| per_node.iter().all(|all| all.get(name).is_some_and(|storage| storage.active));
    let could = |storage: &Storage| storage.takes("import") || storage.holds_files() || storage.kind == "btrfs";
    let candidates = per_node.first()?.iter().filter(|(name, storage)| is_everywhere(name) && could(storage));
    candidates.max_by_key(|(_, storage)| (storage.takes("import"), storage.takes("iso"), storage.free_gib))
}
