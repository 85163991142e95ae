//! Moving a VM to another node. A failed task says only that it failed: the cause is in its log.

use std::collections::BTreeMap;

use serde_json::Value;

use super::drives::discard;
use super::params::{COUNT, Kind, NODE};
use super::{Call, Route};
use crate::sandbox::proxmox::refusal::{Outcome, Refusal, die};
use crate::sandbox::proxmox::world::World;
use crate::sandbox::proxmox::world::guest::Guest;
use crate::sandbox::proxmox::world::properties::{Properties, is_numbered};
use crate::sandbox::proxmox::world::storage::{Volume, VolumeId};
use crate::sandbox::proxmox::world::tasks::{Job, Log};

pub const ROUTES: &[Route] = &[Route::new("POST", "/nodes/{node}/qemu/{vmid}/migrate", migrate)
    .needs(&[("target", NODE)])
    .takes(&[&[
        ("bwlimit", COUNT),
        ("force", Kind::Bool),
        ("migration_network", Kind::Text),
        ("migration_type", Kind::OneOf(&["secure", "insecure"])),
        ("online", Kind::Bool),
        ("targetstorage", Kind::Text),
        ("with-local-disks", Kind::Bool),
    ]])
    .guard(|call| call.require_on_vm("VM.Migrate"))];

fn migrate(call: &mut Call) -> Outcome<Value> {
    let (node, vmid, target, world) = (call.node(), call.vmid(), call.params.text("target").to_owned(), &*call.world);
    if target == node {
        return Err(Refusal::parameter("target", "target is local node."));
    }
    world.check_quorum()?;
    world.node(&target)?;
    call.refuse_root_options(&["force", "migration_type", "migration_network"])?;
    let guest = world.vm(&node, vmid)?;
    guest.check_unlocked()?;
    if guest.running && !call.params.is_set("online") {
        die!("can't migrate running VM without --online");
    }
    let pairs = call.params.list("targetstorage").filter(|entry| *entry != "1");
    let pairs = pairs.map(|entry| entry.split_once(':').unwrap_or(("", entry)));
    let storages: BTreeMap<_, _> = pairs.map(|(from, to)| (from.to_owned(), to.to_owned())).collect();
    for id in storages.values() {
        call.require_on_vm("VM.Config.Disk")?;
        let storage = world.enabled_storage(&target, id)?;
        world.access.require_on_storage(call.user, id, "Datastore.AllocateSpace")?;
        if !storage.content.contains("images") {
            die!("storage '{id}' does not support vm images");
        }
    }
    let with_local_disks = call.params.is_set("with-local-disks");
    let job = Migration { node, vmid, target, storages, with_local_disks, stage: Stage::Checking, copies: Vec::new() };
    if job.storages.is_empty() {
        job.check_storages(world, guest)?;
    }
    call.spawn("qmigrate", vmid, job)
}

struct Migration {
    node: String,
    vmid: u32,
    target: String,
    /// Target storage by source storage. The empty key is the default.
    storages: BTreeMap<String, String>,
    with_local_disks: bool,
    stage: Stage,
    copies: Vec<Copied>,
}

enum Stage {
    Checking,
    Copying,
    Moved,
}

struct Copied {
    key: String,
    original: String,
    drive: Properties,
}

impl Migration {
    fn destination<'a>(&'a self, world: &World, id: &'a str) -> &'a str {
        let mapped = self.storages.get(id).or_else(|| self.storages.get(""));
        mapped.filter(|_| world.storage(id).is_ok_and(|storage| !storage.shared)).map_or(id, String::as_str)
    }

    fn check_storages(&self, world: &World, guest: &Guest) -> Outcome {
        for (_, drive) in guest.drives_and_unused() {
            let Some(source) = drive.storage() else { continue };
            world.enabled_storage(&self.node, source)?;
            let (id, content) = (self.destination(world, source), VolumeId::parse(&drive.value).content());
            if !world.enabled_storage(&self.target, id)?.content.contains(content) {
                die!("{}: content type '{content}' is not available on storage '{id}'", drive.value);
            }
        }
        Ok(())
    }

    fn check_target(&self, world: &World) -> Outcome {
        if !world.is_online(&self.target) {
            die!("Can't connect to destination address using public key");
        }
        Ok(())
    }

    fn blocker(&self, world: &World, guest: &Guest, drive: &Properties) -> Option<String> {
        let problem = match drive.storage() {
            None if drive.value == "cdrom" => return Some("can't migrate local cdrom drive".into()),
            None => "local file/device",
            Some(_) if drive.is_removable() => "local cdrom image",
            Some(_) if world.has_linked_clones(&self.node, &drive.value) => "referenced by linked clone(s)",
            Some(_) if guest.running && !self.with_local_disks && !drive.is_cloud_init() => {
                "can't live migrate attached local disks without with-local-disks option"
            }
            Some(_) => return None,
        };
        Some(format!("can't migrate local disk '{}': {problem}", drive.value))
    }

    /// The drives that have to be copied.
    fn scan(&self, world: &World, guest: &Guest, log: &mut Log) -> Outcome<Vec<(String, Properties)>> {
        let is_shared = |id| world.storages.get(id).is_some_and(|storage| storage.shared);
        let drives = guest.drives_and_unused();
        let local = drives.iter().filter(|(_, drive)| drive.value != "none" && !drive.storage().is_some_and(is_shared));
        let local: Vec<_> = local.cloned().collect();
        log.lines.extend(local.iter().map(|(_, drive)| format!("found local disk '{}' (attached)", drive.value)));
        let blockers: Vec<_> = local.iter().filter_map(|(_, drive)| self.blocker(world, guest, drive)).collect();
        if !blockers.is_empty() {
            log.lines.extend(blockers);
            die!("can't migrate VM - check log");
        }
        for (_, drive) in &local {
            if let Some(base) = VolumeId::parse(&drive.value).base() {
                die!("can't migrate '{}' as it's a clone of '{base}'", drive.value);
            }
        }
        Ok(local)
    }

    fn copy(&self, world: &mut World, drive: &Properties, storage: &str) -> Outcome<String> {
        let id = VolumeId::parse(&drive.value);
        let (from, to) = (world.storage(id.storage)?, world.storage(storage)?);
        if (from.kind == "zfspool") != (to.kind == "zfspool") || (id.format() != "raw" && !to.holds_files()) {
            die!("cannot migrate from storage type '{}' to '{}'", from.kind, to.kind);
        }
        let size = world.volume(&self.node, &drive.value)?.size;
        let stem = id.file_name().split('.').next().unwrap_or_default();
        let same_name = world.disk_id(storage, self.vmid, stem, Some(id.format()))?;
        // A disk gets another name if an orphaned volume has its own. A cloud-init drive cannot.
        if world.volume(&self.target, &same_name).is_ok() && !drive.is_cloud_init() {
            return world.allocate_disk(&self.target, storage, self.vmid, Some(id.format()), size);
        }
        world.add_volume(&self.target, &same_name, Volume { size, ..Volume::default() }).map(|()| same_name)
    }
}

impl Job for Migration {
    fn begin(&mut self, world: &mut World, log: &mut Log) -> Outcome {
        let guest = world.vm(&self.node, self.vmid)?.clone();
        guest.check_unlocked()?;
        let is_unmapped = |(key, value): &(&String, &String)| {
            (is_numbered(key, "hostpci") || is_numbered(key, "usb"))
                && !value.contains("mapping=")
                && !value.contains("spice")
        };
        let devices: Vec<_> = guest.config.iter().filter(is_unmapped).map(|(key, _)| key.as_str()).collect();
        if !devices.is_empty() {
            die!("can't migrate VM which uses local devices: {}", devices.join(", "));
        }
        let unmapped = guest.pci_devices().filter(|(_, device)| world.alternatives(&self.target, device).is_empty());
        let unmapped: Vec<_> = unmapped.map(|(key, _)| key.as_str()).collect();
        if !unmapped.is_empty() {
            die!("can't migrate to '{}': missing mapped devices {}", self.target, unmapped.join(", "));
        }
        self.check_storages(world, &guest)?;
        self.check_target(world)?;
        log.say(format!("starting migration of VM {} to node '{}'", self.vmid, self.target));
        world.set_option(&self.node, self.vmid, "lock", "migrate")?;
        self.stage = Stage::Copying;
        let local = self.scan(world, &guest, log).map_err(|e| e.prefixed("Problem found while scanning volumes - "))?;
        for (key, mut drive) in local {
            let original = drive.value.clone();
            let storage = self.destination(world, VolumeId::parse(&original).storage);
            let failed = format!("storage migration for '{original}' to storage '{storage}' failed - ");
            drive.value = self.copy(world, &drive, storage).map_err(|error| error.prefixed(&failed))?;
            log.progress();
            log.say(format!("volume '{original}' is '{}' on the target", drive.value));
            self.copies.push(Copied { key, original, drive });
        }
        Ok(())
    }

    fn midway(&mut self, world: &mut World, _: &mut Log) -> Outcome {
        self.check_target(world)?;
        let drives = self.copies.iter().map(|copy| (copy.key.clone(), copy.drive.to_string()));
        world.edit_config(&self.node, self.vmid, |config| config.extend(drives))?;
        world.edit_guest(self.vmid, |guest| guest.node.clone_from(&self.target));
        self.stage = Stage::Moved;
        Ok(())
    }

    fn finish(&mut self, world: &mut World, log: &mut Log) -> Outcome {
        let originals: Vec<_> = self.copies.iter().map(|copy| copy.original.clone()).collect();
        discard(world, &self.node, &originals, log);
        self.check_target(world).map_err(|error| error.prefixed("failed to clear migrate lock: "))?;
        world.edit_config(&self.target, self.vmid, |config| drop(config.remove("lock")))?;
        log.say("migration finished successfully (duration 00:00:01)");
        Ok(())
    }

    fn abort(&mut self, world: &mut World, log: &mut Log, error: Refusal) -> Refusal {
        match self.stage {
            Stage::Moved => {
                log.say(format!("ERROR: {error}"));
                log.say("ERROR: migration finished with problems (duration 00:00:01)");
                return Refusal::new(500, "migration problems");
            }
            Stage::Copying => {
                log.say(format!("ERROR: {error}"));
                log.say("aborting phase 1 - cleanup resources");
                let copies = self.copies.iter().filter(|_| world.is_online(&self.target));
                let copies: Vec<_> = copies.map(|copy| copy.drive.value.clone()).collect();
                discard(world, &self.target, &copies, log);
                if let Err(error) = world.edit_config(&self.node, self.vmid, |config| drop(config.remove("lock"))) {
                    log.say(format!("ERROR: {error}"));
                }
            }
            Stage::Checking => {}
        }
        log.say(format!("ERROR: migration aborted (duration 00:00:01): {error}"));
        Refusal::new(500, "migration aborted")
    }
}
