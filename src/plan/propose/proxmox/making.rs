//! The step that copies or builds one template, and whether the storages allow it.

use super::hosts::{allow_content, file_storage, node_path};
use super::steps::Entry;
use super::{Checked, Planner, failures, route};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::plan::{Blockers, Step};
use crate::model::proxmox::{Content, Fittings, Image, Release, Route};

impl Planner<'_> {
    pub(super) fn copy(&mut self, entry: Entry<'_>, source: Entry<'_>, is_unstarted: bool) -> Checked<Step> {
        let original = self.existing(source)?;
        self.disk_storage(entry.node, entry.storage)?;
        let home = original.boot_disk().map_or(source.storage, |(_, volume)| &volume.storage);
        let route = self.route(entry, source, home)?;
        let content = Content::Copy { source: source.vmid, identity: original.identity.clone() };
        let mapping_paths = Fittings::of_vm(original).mapping_paths(self.seen.release);
        let mut step = entry.copy(&self.desired.lab, source, content, route.clone(), mapping_paths);
        step.block(self.check_source(source, original, entry));
        if is_unstarted {
            let places = [(source.node, &route.staging), (entry.node, &route.landing)];
            step.block(failures(
                places.map(|(node, storage)| self.check_room(entry, node, storage, original.size_gib())),
            ));
        }
        Ok(step)
    }

    /// `home` is the storage that has the source's boot disk.
    pub(super) fn route(&mut self, entry: Entry<'_>, source: Entry<'_>, home: &str) -> Checked<Route> {
        let (from, to) = (self.storages(source.node)?, self.storages(entry.node)?);
        route::choose(from, home, to, entry.storage).ok_or_else(|| {
            let message = format!(
                "Proxmox cannot migrate a disk from any storage of {} to any of {}: ZFS goes only to ZFS",
                source.node, entry.node
            );
            let lacking = [from, to].into_iter().filter_map(file_storage).find(|(_, storage)| !storage.takes("images"));
            let fix = match lacking {
                Some((name, storage)) => {
                    format!("give both a directory for disks; {}", allow_content(name, storage, "images"))
                }
                None => "give both nodes a directory storage for disks, or build on each node with `image`".to_owned(),
            };
            self.error("no-copy-route", entry, message, fix)
        })
    }

    pub(super) fn check_room(&mut self, entry: Entry<'_>, node: &str, name: &str, needed_gib: u64) -> Checked<()> {
        let storage = self.disk_storage(node, name)?;
        if storage.free_gib >= needed_gib {
            return Ok(());
        }
        let (vmid, free) = (entry.vmid, storage.free_gib);
        let message =
            format!("storage {name} on {node} has {free} GiB free, and template {vmid} takes up to {needed_gib}");
        // On thin storage only the written part of a disk takes room, and Proxmox does not say how much that is.
        let finding = if storage.thin && free > 0 { Diagnostic::warning } else { Diagnostic::error };
        Err(self.report(
            finding("storage-full", &node_path(node).join("storage"), message).with_fix("free some space there"),
        ))
    }

    pub(super) fn build(&mut self, entry: Entry<'_>, image: &Image) -> Checked<Step> {
        let mut step = entry.build(&self.desired.lab, image);
        step.block(self.check_import(entry, image, &entry.key_path("image"))?);
        Ok(step)
    }

    /// `path` is that of the image. Returns what blocks a step that can be planned.
    pub(super) fn check_import(&mut self, entry: Entry<'_>, image: &Image, path: &Path) -> Checked<Blockers> {
        if let Some(ending) = image.wrapping() {
            let error =
                Diagnostic::error("image-format", &path.join("url"), format!("Proxmox cannot import a {ending} file"));
            return Err(self.report(error.with_fix("give the URL of a plain .qcow2, .img, .raw or .vmdk disk")));
        }
        if self.seen.release < Release::IMPORTS {
            let message = format!("`image` needs Proxmox VE {}, and this is {}", Release::IMPORTS, self.seen.release);
            let fix = "upgrade, or make the template by hand on one node and use `copyFrom`";
            return Err(self.report(Diagnostic::error("proxmox-too-old", path, message).with_fix(fix)));
        }
        let store = self.storage(entry.node, &image.storage, "import", &path.join("storage"));
        self.disk_storage(entry.node, entry.storage)?;
        store?;
        self.check_shared_storage(entry, entry.storage)?;
        // The image's size is not known before it is fetched.
        Ok(failures([&image.storage, entry.storage].map(|name| self.check_not_full(entry, name))))
    }

    /// `storage` is where the template is to be made.
    pub(super) fn check_shared_storage(&mut self, entry: Entry<'_>, storage: &str) -> Checked<()> {
        if !entry.template.shared || self.disk_storage(entry.node, storage)?.shared {
            return Ok(());
        }
        let message = format!("template {} is `shared`, but storage {storage} is not", entry.name);
        let error = Diagnostic::error("template-not-shared", &entry.key_path("shared"), message);
        Err(self.report(error.with_fix("drop `shared`, and give each node a VMID")))
    }

    fn check_not_full(&mut self, entry: Entry<'_>, name: &str) -> Checked<()> {
        if self.storages(entry.node)?.get(name).is_none_or(|storage| storage.free_gib > 0) {
            return Ok(());
        }
        Err(self.error(
            "storage-full",
            entry,
            format!("storage {name} on {} is full", entry.node),
            "free some space there",
        ))
    }
}
