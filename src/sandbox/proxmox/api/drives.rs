//! Drives in a create or an update: what may be asked for, and the volumes that it makes.

use crate::sandbox::proxmox::refusal::{Outcome, Refusal, die};
use crate::sandbox::proxmox::world::guest::Config;
use crate::sandbox::proxmox::world::properties::{Properties, format_size, is_drive, parse_size};
use crate::sandbox::proxmox::world::storage::VolumeId;
use crate::sandbox::proxmox::world::tasks::Log;
use crate::sandbox::proxmox::world::{MIB, World};

/// The size that `STORAGE:GIB` asks for.
fn new_disk_size(drive: &Properties) -> Option<u64> {
    parse_size(&format!("{}G", drive.value.split_once(':')?.1))
}

/// Checks the right to see or use a volume. A VM may always use its own.
pub fn check_volume_access(world: &World, user: &str, vmid: Option<u32>, volid: &str) -> Outcome {
    let id = VolumeId::parse(volid);
    if id.storage.is_empty() || volid.starts_with('/') {
        die!("Only root can pass arbitrary filesystem paths.");
    }
    world.storage(id.storage)?;
    let on_storage = |any_of| world.access.require_on_storage(user, id.storage, any_of);
    match id.owner() {
        _ if on_storage("Datastore.Allocate").is_ok() => Ok(()),
        None => on_storage("Datastore.AllocateSpace|Datastore.Audit"),
        owner if owner == vmid => Ok(()),
        Some(owner) => {
            on_storage("Datastore.Audit")?;
            world.access.require_on_vm(user, owner, None, "VM.Config.Disk")
        }
    }
}

/// The checks that are made before any task starts.
pub fn check_drives(world: &World, user: &str, vmid: u32, options: &Config) -> Outcome {
    for (key, value) in options.iter().filter(|(key, _)| is_drive(key)) {
        let drive = Properties::parse(value);
        match drive.storage() {
            _ if drive.value == "none" || drive.is_cloud_init() => {}
            _ if drive.value == "cdrom" => world.access.require(user, "/", "Sys.Console")?,
            Some(storage) if new_disk_size(&drive).is_some() => {
                world.access.require_on_storage(user, storage, "Datastore.AllocateSpace")?;
                if !world.storage(storage)?.content.contains("images") {
                    return Err(Refusal::parameter(
                        "storage",
                        format!("storage '{storage}' does not support vm images"),
                    ));
                }
            }
            _ => {
                check_volume_access(world, user, Some(vmid), &drive.value)?;
                let problem = match VolumeId::parse(&drive.value).content() {
                    "iso" if !drive.is_cdrom() => Some("explicit 'media=cdrom' is required for iso images"),
                    "iso" | "images" => None,
                    _ => Some("content type needs to be 'images' or 'iso'"),
                };
                problem.map_or(Ok(()), |problem| Err(Refusal::parameter(key, problem)))?;
            }
        }
        if let Some(source) = drive.get("import-from") {
            check_import_source(world, user, vmid, key, source)?;
            if new_disk_size(&drive) != Some(0) {
                let problem = "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>";
                return Err(Refusal::parameter(key, problem));
            }
        }
    }
    Ok(())
}

fn check_import_source(world: &World, user: &str, vmid: u32, key: &str, source: &str) -> Outcome {
    let id = VolumeId::parse(source);
    match (id.content(), id.owner()) {
        ("images", Some(owner)) if !id.storage.is_empty() => world.access.require_on_vm(user, owner, None, "VM.Clone"),
        ("images" | "import", _) => check_volume_access(world, user, Some(vmid), source),
        (other, _) => Err(Refusal::parameter(
            key,
            format!("{source} has wrong type '{other}' - needs to be 'images' or 'import'"),
        )),
    }
}

/// Makes the volume that a drive asks for, adds it to `made`, and gives the drive as it is stored.
pub fn create_drive(
    world: &mut World,
    node: &str,
    vmid: u32,
    (key, value): (&str, &str),
    made: &mut Vec<String>,
) -> Outcome<String> {
    let mut drive = Properties::parse(value);
    let Some(storage) = drive.storage().map(str::to_owned) else { return Ok(drive.to_string()) };
    if drive.value.ends_with(":cloudinit") {
        drive.value = world.allocate_cloud_init(node, &storage, vmid, drive.get("format").unwrap_or("qcow2"))?;
        drive.set("media", "cdrom");
        made.push(drive.value.clone());
        return Ok(drive.to_string());
    }
    if let Some(asked) = new_disk_size(&drive) {
        let size = match drive.options.remove("import-from") {
            Some(source) => {
                world.volume(node, &source).map_err(|e| e.prefixed(&format!("cannot import from '{source}' - ")))?.size
            }
            None if matches!(key, "efidisk0" | "tpmstate0") => 4 * MIB,
            None => asked,
        };
        let format = drive.options.remove("format");
        drive.value = world.allocate_disk(node, &storage, vmid, format.as_deref(), size)?;
        made.push(drive.value.clone());
    }
    drive.set("size", format_size(world.volume(node, &drive.value)?.size));
    Ok(drive.to_string())
}

/// Frees what a failed job has made, as far as it can.
pub fn discard(world: &mut World, node: &str, made: &[String], log: &mut Log) {
    for volid in made {
        if let Err(error) = world.free_volume(node, volid) {
            log.say(error.to_string());
        }
    }
}
