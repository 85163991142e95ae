//! Listing storages and their volumes, and describing or deleting one.

use serde_json::{Value, json};

use super::drives::check_volume_access;
use super::params::{Kind, STORAGE, VMID};
use super::{Call, Route, object};
use crate::sandbox::proxmox::refusal::{Outcome, Refusal};
use crate::sandbox::proxmox::world::storage::{Storage, Volume, VolumeId};
use crate::sandbox::proxmox::world::tasks::{Atomic, Log};
use crate::sandbox::proxmox::world::{World, covers};

const READ: &str = "Datastore.Audit|Datastore.AllocateSpace";

pub const ROUTES: &[Route] = &[
    Route::new("GET", "/storage", definitions),
    Route::new("GET", "/nodes/{node}/storage", list).takes(&[&[
        ("content", Kind::Text),
        ("enabled", Kind::Bool),
        ("storage", STORAGE),
    ]]),
    Route::new("GET", "/nodes/{node}/storage/{storage}/status", status).guard(|call| call.require_on_storage(READ)),
    Route::new("GET", "/nodes/{node}/storage/{storage}/content", content)
        .takes(&[&[("content", Kind::Text), ("vmid", VMID)]])
        .guard(|call| call.require_on_storage(READ)),
    Route::new("GET", "/nodes/{node}/storage/{storage}/content/{volume}", describe),
    Route::new("DELETE", "/nodes/{node}/storage/{storage}/content/{volume}", delete),
];

fn visible<'a>(call: &'a Call) -> impl Iterator<Item = (&'a String, &'a Storage)> {
    call.world.storages.iter().filter(|(id, _)| call.allows(&format!("/storage/{id}"), READ))
}

fn definitions(call: &mut Call) -> Outcome<Value> {
    let row = |(id, storage): (&String, &Storage)| {
        object([json!({
            "storage": id, "type": storage.kind, "content": storage.content_list(),
            "shared": storage.shared.then_some(1), "disable": (!storage.enabled).then_some(1),
            "nodes": (!storage.nodes.is_empty()).then(|| storage.nodes.join(",")),
        })])
    };
    let rows = visible(call).map(row).collect();
    call.shuffled(rows)
}

/// A storage that is meant for other nodes is listed too, as disabled.
fn state(world: &World, node: &str, id: &str, storage: &Storage) -> Value {
    let enabled = storage.enabled && covers(&storage.nodes, node);
    let active = enabled && storage.active;
    let (total, used) = if active { (storage.total(), world.used_space(node, id)) } else { (0, 0) };
    object([json!({
        "storage": id, "type": storage.kind, "content": storage.content_list(), "shared": u8::from(storage.shared),
        "enabled": u8::from(enabled), "active": u8::from(active), "total": total, "used": used, "avail": total - used,
        "used_fraction": (total > 0).then(|| used as f64 / total as f64),
    })])
}

fn list(call: &mut Call) -> Outcome<Value> {
    let (node, params) = (call.node(), &call.params);
    let is_wanted = |(id, storage): &(&String, &Storage)| {
        params.admits("storage", id)
            && (params.get("content").is_none() || params.list("content").any(|kind| storage.content.contains(kind)))
            && (!params.is_set("enabled") || call.world.enabled_storage(&node, id).is_ok())
    };
    let rows = visible(call).filter(is_wanted).map(|(id, storage)| state(call.world, &node, id, storage)).collect();
    call.shuffled(rows)
}

fn status(call: &mut Call) -> Outcome<Value> {
    let id = call.params.text("storage");
    let storage = call.world.storage(id).map_err(|_| Refusal::parameter("storage", "No such storage."))?;
    Ok(state(call.world, &call.node(), id, storage))
}

fn content(call: &mut Call) -> Outcome<Value> {
    let (node, id) = (call.node(), call.params.text("storage"));
    let storage = call.world.active_storage(&node, id)?;
    let is_listed = |(volid, _): &(&str, &Volume)| {
        let id = VolumeId::parse(volid);
        storage.content.contains(id.content())
            && !volid.contains(".tmp_dwnl.")
            && call.params.admits("content", id.content())
            && call.params.number("vmid").is_none_or(|vmid| id.owner() == Some(vmid))
            && check_volume_access(call.world, call.user, None, volid).is_ok()
    };
    let row = |(volid, volume): (&str, &Volume)| {
        let id = VolumeId::parse(volid);
        object([json!({
            "volid": volid, "content": id.content(), "format": id.format(), "size": volume.size, "vmid": id.owner(),
            "ctime": call.world.epoch,
        })])
    };
    let rows = call.world.volumes_in(&node, id).filter(is_listed).map(row).collect();
    call.shuffled(rows)
}

/// The path may name a volume with or without its storage.
fn named_volume(call: &Call) -> Outcome<String> {
    let (storage, id) = (call.params.text("storage"), VolumeId::parse(call.params.text("volume")));
    if !id.storage.is_empty() && id.storage != storage {
        return Err(Refusal::parameter("volume", format!("storage ID mismatch ({} != {storage})", id.storage)));
    }
    call.world.storage(storage)?;
    Ok(format!("{storage}:{}", id.name))
}

fn describe(call: &mut Call) -> Outcome<Value> {
    let volid = named_volume(call)?;
    check_volume_access(call.world, call.user, None, &volid)?;
    let volume = call.world.volume(&call.node(), &volid);
    let size = volume.map_err(|_| format!("volume_size_info on '{volid}' failed - no format"))?.size;
    let id = VolumeId::parse(&volid);
    let format = if id.content() == "iso" { "raw" } else { id.format() };
    let used = call.world.storage(id.storage)?.footprint(size);
    Ok(json!({"path": format!("/mnt/pve/{}/{}", id.storage, id.name), "format": format, "size": size, "used": used}))
}

fn delete(call: &mut Call) -> Outcome<Value> {
    let (node, volid) = (call.node(), named_volume(call)?);
    call.require_on_storage("Datastore.Allocate")?;
    let id = VolumeId::parse(&volid);
    let task_id = id.owner().map_or_else(|| id.storage.to_owned(), |owner| format!("{owner}@{}", id.storage));
    let work = move |world: &mut World, log: &mut Log| {
        // A file that is already gone is no error. A missing logical volume or dataset is.
        let is_file = world.active_storage(&node, VolumeId::parse(&volid).storage)?.holds_files();
        if !is_file || world.volume(&node, &volid).is_ok() {
            world.free_volume(&node, &volid)?;
        }
        log.say(format!("Removed volume '{volid}'"));
        Ok(())
    };
    call.spawn("imgdel", task_id, Atomic(None, work))
}
