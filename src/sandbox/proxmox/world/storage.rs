//! Storages and their volumes. One id on two nodes is two stores, unless the storage is shared.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::inside::Inside;
use super::{GIB, MIB, World, covers};
use crate::sandbox::proxmox::refusal::{Outcome, die};
use crate::sandbox::proxmox::setup::StorageSetup;

/// What a disk really takes on a storage that provisions thinly.
const WRITTEN: u64 = 4 * GIB;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Storage {
    #[serde(rename = "type")]
    pub kind: String,
    pub shared: bool,
    pub content: BTreeSet<String>,
    /// Empty means every node.
    pub nodes: Vec<String>,
    pub enabled: bool,
    /// False is a dead mount.
    pub active: bool,
    pub total_gib: u32,
    /// Taken by things other than the volumes.
    pub used_gib: u32,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            kind: "dir".into(),
            shared: false,
            content: BTreeSet::from(["images".into()]),
            nodes: Vec::new(),
            enabled: true,
            active: true,
            total_gib: 1024,
            used_gib: 0,
        }
    }
}

impl From<&StorageSetup> for Storage {
    fn from(setup: &StorageSetup) -> Self {
        let StorageSetup { kind, shared, content, nodes, .. } = setup.clone();
        Self { kind, shared, content: content.into_iter().collect(), nodes, ..Self::default() }
    }
}

impl Storage {
    pub fn holds_files(&self) -> bool {
        matches!(self.kind.as_str(), "dir" | "nfs" | "cifs" | "cephfs" | "glusterfs" | "btrfs")
    }

    /// Plain LVM has neither base volumes nor thin provisioning.
    pub fn is_thick(&self) -> bool {
        self.kind == "lvm"
    }

    pub fn content_list(&self) -> String {
        self.content.iter().map(String::as_str).collect::<Vec<_>>().join(",")
    }

    pub fn total(&self) -> u64 {
        u64::from(self.total_gib) * GIB
    }

    pub fn footprint(&self, size: u64) -> u64 {
        if self.is_thick() { size } else { size.min(WRITTEN) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct VolumeKey {
    /// None on shared storage.
    pub node: Option<String>,
    pub volid: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Volume {
    pub size: u64,
    pub checksum: Option<String>,
    /// It cannot be freed.
    pub stuck: bool,
    /// Only an upload has any.
    #[serde(skip)]
    pub content: Vec<u8>,
    /// What a VM that imports this download has inside.
    #[serde(skip)]
    pub inside: Inside,
}

/// What a URL would serve. Nothing is ever fetched.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Download {
    /// None matches whichever checksum is asked for. Those of several algorithms are separated by spaces.
    pub checksum: Option<String>,
    /// The image's real format. None matches the file name.
    pub format: Option<String>,
    pub error: Option<String>,
    pub size_mib: u32,
    pub inside: Inside,
}

impl Default for Download {
    fn default() -> Self {
        Self { checksum: None, format: None, error: None, size_mib: 3584, inside: Inside::default() }
    }
}

/// A volume id, which itself says what the volume is and whose.
#[derive(Clone, Copy)]
pub struct VolumeId<'a> {
    pub storage: &'a str,
    pub name: &'a str,
}

impl<'a> VolumeId<'a> {
    pub fn parse(volid: &'a str) -> Self {
        let (storage, name) = volid.split_once(':').unwrap_or(("", volid));
        Self { storage, name }
    }

    pub fn file_name(self) -> &'a str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    pub fn content(self) -> &'a str {
        match self.name.split_once('/') {
            Some((directory @ ("iso" | "import" | "vztmpl" | "backup" | "snippets"), _)) => directory,
            _ => "images",
        }
    }

    pub fn format(self) -> &'a str {
        self.file_name().rsplit_once('.').map_or("raw", |(_, extension)| extension)
    }

    pub fn owner(self) -> Option<u32> {
        self.file_name().split('-').nth(1).filter(|_| self.content() == "images")?.parse().ok()
    }

    pub fn is_base(self) -> bool {
        self.file_name().starts_with("base-")
    }

    /// The base that a linked clone depends on. On LVM-thin the name shows none, and there is no dependence.
    pub fn base(self) -> Option<&'a str> {
        self.name.rsplit('/').skip(1).find(|part| part.starts_with("base-"))
    }
}

impl World {
    pub fn storage(&self, id: &str) -> Outcome<&Storage> {
        Ok(self.storages.get(id).ok_or_else(|| format!("storage '{id}' does not exist"))?)
    }

    pub fn enabled_storage(&self, node: &str, id: &str) -> Outcome<&Storage> {
        let storage = self.storage(id)?;
        if !storage.enabled {
            die!("storage '{id}' is disabled");
        }
        if !covers(&storage.nodes, node) {
            die!("storage '{id}' is not available on node '{node}'");
        }
        Ok(storage)
    }

    pub fn active_storage(&self, node: &str, id: &str) -> Outcome<&Storage> {
        let storage = self.enabled_storage(node, id)?;
        if !storage.active {
            die!("storage '{id}' is not online");
        }
        Ok(storage)
    }

    pub fn volume_key(&self, node: &str, volid: &str) -> VolumeKey {
        let shared = self.storages.get(VolumeId::parse(volid).storage).is_some_and(|storage| storage.shared);
        VolumeKey { node: (!shared).then(|| node.to_owned()), volid: volid.to_owned() }
    }

    pub fn volume(&self, node: &str, volid: &str) -> Outcome<&Volume> {
        self.active_storage(node, VolumeId::parse(volid).storage)?;
        Ok(self.volumes.get(&self.volume_key(node, volid)).ok_or_else(|| format!("volume '{volid}' does not exist"))?)
    }

    /// The volumes of a storage as one node sees it.
    pub fn volumes_in(&self, node: &str, storage: &str) -> impl Iterator<Item = (&str, &Volume)> {
        // A semicolon is the character after a colon.
        let first = self.volume_key(node, &format!("{storage}:"));
        let end = VolumeKey { node: first.node.clone(), volid: format!("{storage};") };
        self.volumes.range(first..end).map(|(key, volume)| (key.volid.as_str(), volume))
    }

    pub fn used_space(&self, node: &str, id: &str) -> u64 {
        let Some(storage) = self.storages.get(id) else { return 0 };
        let volumes = self.volumes_in(node, id).map(|(_, volume)| storage.footprint(volume.size));
        volumes.fold(u64::from(storage.used_gib) * GIB, u64::saturating_add).min(storage.total())
    }

    pub fn add_volume(&mut self, node: &str, volid: &str, volume: Volume) -> Outcome {
        let id = VolumeId::parse(volid).storage;
        let storage = self.active_storage(node, id)?;
        if storage.footprint(volume.size) > storage.total() - self.used_space(node, id) {
            die!("unable to create '{volid}': No space left on device");
        }
        let key = self.volume_key(node, volid);
        if self.volumes.contains_key(&key) {
            die!("volume '{volid}' already exists");
        }
        self.volumes.insert(key, volume);
        Ok(())
    }

    /// The id of a guest's volume. A format that the storage lacks silently becomes raw.
    pub fn disk_id(&self, storage: &str, vmid: u32, stem: &str, format: Option<&str>) -> Outcome<String> {
        Ok(match self.storage(storage)?.holds_files() {
            true => format!("{storage}:{vmid}/{stem}.{}", format.unwrap_or("raw")),
            false => format!("{storage}:{stem}"),
        })
    }

    /// The first `vm-V-disk-N` that is free, so an orphan disk pushes the number up.
    pub fn free_disk_stem(&self, node: &str, storage: &str, vmid: u32) -> String {
        let own = self.volumes_in(node, storage).map(|(volid, _)| VolumeId::parse(volid));
        let number = |id: VolumeId| id.file_name().split('.').next()?.rsplit_once("-disk-")?.1.parse().ok();
        let taken: BTreeSet<u32> = own.filter(|id| id.owner() == Some(vmid)).filter_map(number).collect();
        format!("vm-{vmid}-disk-{}", (0..u32::MAX).find(|number| !taken.contains(number)).unwrap_or_default())
    }

    pub fn allocate_disk(
        &mut self,
        node: &str,
        storage: &str,
        vmid: u32,
        format: Option<&str>,
        size: u64,
    ) -> Outcome<String> {
        let volid = self.disk_id(storage, vmid, &self.free_disk_stem(node, storage, vmid), format)?;
        self.add_volume(node, &volid, Volume { size, ..Volume::default() })?;
        Ok(volid)
    }

    pub fn allocate_cloud_init(&mut self, node: &str, storage: &str, vmid: u32, format: &str) -> Outcome<String> {
        let volid = self.disk_id(storage, vmid, &format!("vm-{vmid}-cloudinit"), Some(format))?;
        self.add_volume(node, &volid, Volume { size: 4 * MIB, ..Volume::default() })?;
        Ok(volid)
    }

    pub fn allocate_linked(&mut self, node: &str, base: &str, vmid: u32) -> Outcome<String> {
        let storage = VolumeId::parse(base).storage;
        let own = self.disk_id(storage, vmid, &self.free_disk_stem(node, storage, vmid), Some("qcow2"))?;
        let volid = match self.storage(storage)?.kind.as_str() {
            "lvmthin" => own,
            _ => format!("{base}/{}", VolumeId::parse(&own).name),
        };
        let size = self.volume(node, base)?.size;
        self.add_volume(node, &volid, Volume { size, ..Volume::default() })?;
        Ok(volid)
    }

    /// Renames a disk to `base-`, where the storage can and it is not one yet.
    pub fn make_base(&mut self, node: &str, volid: &str) -> Outcome<String> {
        let id = VolumeId::parse(volid);
        let (Some(stem), false) = (id.file_name().strip_prefix("vm-"), self.storage(id.storage)?.is_thick()) else {
            return Ok(volid.to_owned());
        };
        let volume = self.volume(node, volid)?.clone();
        let base = format!("{}base-{stem}", volid.strip_suffix(id.file_name()).unwrap_or_default());
        self.volumes.remove(&self.volume_key(node, volid));
        self.volumes.insert(self.volume_key(node, &base), volume);
        Ok(base)
    }

    pub fn has_linked_clones(&self, node: &str, volid: &str) -> bool {
        let id = VolumeId::parse(volid);
        self.volumes_in(node, id.storage).any(|(other, _)| VolumeId::parse(other).base() == Some(id.file_name()))
    }

    pub fn free_volume(&mut self, node: &str, volid: &str) -> Outcome {
        if self.volume(node, volid)?.stuck {
            die!("unable to remove '{volid}': Device or resource busy");
        }
        if self.has_linked_clones(node, volid) {
            die!("base volume '{}' is still in use by linked clones", VolumeId::parse(volid).name);
        }
        self.volumes.remove(&self.volume_key(node, volid));
        Ok(())
    }
}
