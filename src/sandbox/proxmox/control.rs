//! The endpoints under `/sandbox/`, through which a test sets and reads the state. They obey no rule of
//! Proxmox: no token, no lock, no quorum and no lag.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::State;
use super::api::params::scalar_text;
use super::faults::Fault;
use super::refusal::{Outcome, Refusal, die};
use super::setup::{Generation, TemplateSetup};
use super::world::guest::{Guest, VMIDS};
use super::world::privileges::built_in_roles;
use super::world::settings::Release;
use super::world::storage::VolumeId;
use super::world::{MIB, World};

type Fields = Map<String, Value>;

/// Serves a path that lacks `/sandbox/`.
pub fn handle(state: &mut State, method: &str, path: &str, body: &[u8]) -> Outcome<Value> {
    let fields: Fields = match body {
        [] => Fields::new(),
        _ => serde_json::from_slice(body).map_err(|error| format!("the body must be a JSON object: {error}"))?,
    };
    let world = &mut state.world;
    match (method, path.split('/').collect::<Vec<_>>().as_slice()) {
        ("GET", ["state"]) => return Ok(dump_state(world)),
        ("GET", ["uploads", node, volid @ ..]) => {
            let file = existing(world.volumes.get(&world.volume_key(node, &volid.join("/"))), path)?;
            return Ok(json!({"base64": BASE64_STANDARD.encode(&file.content)}));
        }
        ("GET", ["faults"]) => return Ok(json!(state.faults)),
        ("POST", ["faults"]) => {
            let fault: Fault = parse(fields)?;
            fault.check()?;
            state.faults.push(fault);
        }
        ("DELETE", ["faults"]) => {
            state.faults.clear();
            state.release.send_replace(());
        }
        ("PATCH", ["settings"]) => edit_settings(world, fields)?,
        ("POST", ["nodes", name, switch @ ("up" | "down")]) => world.switch_node(name, *switch == "up")?,
        ("POST", ["nodes", name, "reboot"]) => {
            [false, true].into_iter().try_for_each(|on| world.switch_node(name, on))?
        }
        ("PATCH", ["nodes", name]) => edit_node(world, name, fields)?,
        ("PUT", ["templates", vmid]) => put_template(world, parse_vmid(vmid)?, fields)?,
        ("PUT", ["guests", vmid]) => edit_guest(world, parse_vmid(vmid)?, None, fields)?,
        ("PATCH", ["guests", vmid]) => {
            let vmid = parse_vmid(vmid)?;
            edit_guest(world, vmid, Some(existing(world.guests.get(&vmid), path)?.clone()), fields)?;
        }
        ("DELETE", ["guests", vmid]) => existing(remove_guest(world, parse_vmid(vmid)?), path)?,
        ("PUT", ["storages", id]) => drop(world.storages.insert((*id).to_owned(), parse(fields)?)),
        ("PATCH", ["storages", id]) => {
            let storage = existing(world.storages.get_mut(*id), path)?;
            *storage = patched(storage, fields)?;
        }
        ("DELETE", ["storages", id]) => drop(existing(world.storages.remove(*id), path)?),
        ("PUT", ["bridges", name]) => drop(world.bridges.insert((*name).to_owned(), parse(fields)?)),
        ("DELETE", ["bridges", name]) => drop(existing(world.bridges.remove(*name), path)?),
        ("PUT", ["mappings", name]) => drop(world.mappings.insert((*name).to_owned(), parse(fields)?)),
        ("DELETE", ["mappings", name]) => drop(existing(world.mappings.remove(*name), path)?),
        ("PUT", ["volumes"]) => put_volume(world, parse(fields)?)?,
        ("PUT", ["downloads"]) => put_download(world, fields)?,
        _ => {
            return Err(Refusal::new(
                404,
                format!("there is no {method} /sandbox/{path}: see docs/contributing/simulator.md"),
            ));
        }
    }
    Ok(json!({}))
}

fn existing<T>(found: Option<T>, path: &str) -> Outcome<T> {
    found.ok_or_else(|| Refusal::new(404, format!("{path} does not exist")))
}

fn parse<T: DeserializeOwned>(value: impl Into<Value>) -> Outcome<T> {
    Ok(serde_json::from_value(value.into()).map_err(|error| error.to_string())?)
}

/// Takes out a field that is not part of the thing being edited.
fn take<T: DeserializeOwned>(fields: &mut Fields, name: &str) -> Outcome<Option<T>> {
    fields.remove(name).map(parse).transpose().map_err(|error| error.prefixed(&format!("{name}: ")))
}

/// Applies a JSON merge patch, in which null removes.
fn patched<T: serde::Serialize + DeserializeOwned>(current: &T, patch: Fields) -> Outcome<T> {
    let mut value = json!(current);
    json_patch::merge(&mut value, &patch.into());
    parse(value)
}

fn parse_vmid(text: &str) -> Outcome<u32> {
    Ok(text.parse().ok().filter(|vmid| VMIDS.contains(vmid)).ok_or_else(|| format!("'{text}' is not a VMID"))?)
}

fn dump_state(world: &World) -> Value {
    let with = |base: Value, more: Value| {
        let mut merged = base;
        json_patch::merge(&mut merged, &more);
        merged
    };
    let guests = world.guests.iter().map(|(vmid, guest)| {
        let more = json!({"vmid": vmid, "template": guest.is_template(), "pool": world.access.pool_of(*vmid)});
        (vmid.to_string(), with(json!(guest), more))
    });
    let nodes = world.nodes.iter().map(|node| (&node.name, with(json!(node), json!({"online": node.is_online()}))));
    let running = world.tasks.iter().filter(|task| task.end.is_none());
    let tasks = running.map(|task| json!({"upid": task.upid, "node": task.node, "type": task.kind, "id": task.id}));
    json!({
        "guests": guests.collect::<Value>(),
        "volumes": world.volumes.iter().map(|(key, volume)| with(json!(key), json!(volume))).collect::<Value>(),
        "nodes": nodes.collect::<Value>(), "tasks": tasks.collect::<Value>(), "quorate": world.is_quorate(),
        "pools": world.access.pools, "storages": world.storages, "bridges": world.bridges, "settings": world.settings,
        "mappings": world.mappings,
    })
}

fn edit_settings(world: &mut World, mut fields: Fields) -> Outcome {
    if let Some(generation) = take::<Generation>(&mut fields, "generation")? {
        fields.insert("version".into(), Release::from(generation).name().into());
    }
    world.settings = patched(&world.settings, fields)?;
    world.access.built_in_roles = built_in_roles(world.settings.version);
    world.run_boot_jobs();
    Ok(())
}

fn edit_node(world: &mut World, name: &str, fields: Fields) -> Outcome {
    if fields.contains_key("name") {
        die!("a node cannot be renamed");
    }
    let node = existing(world.nodes.iter_mut().find(|node| node.name == name), name)?;
    let down_since = node.down_since;
    *node = patched(node, fields)?;
    node.down_since = down_since;
    Ok(())
}

/// Makes a usable template with a new identity, in place of whatever had the id, then edits it like any guest.
fn put_template(world: &mut World, vmid: u32, mut fields: Fields) -> Outcome {
    let mut text = |name| take::<String>(&mut fields, name);
    let (Some(node), Some(storage)) = (text("node")?, text("storage")?) else { die!("give node and storage") };
    let name = text("name")?.unwrap_or_else(|| format!("template-{vmid}"));
    let bridge = text("bridge")?.or_else(|| world.bridges.keys().next().cloned()).unwrap_or_else(|| "vmbr0".into());
    world.node(&node)?;
    world.active_storage(&node, &storage)?;
    // Tried on a blank guest first, so that a mistake does not cost the old template.
    patched(
        &Guest::default(),
        fields.clone().into_iter().filter(|(name, _)| name != "pool" && name != "config").collect(),
    )?;
    remove_guest(world, vmid);
    world.seed_template(&TemplateSetup { node, vmid, name, storage, bridge })?;
    edit_guest(world, vmid, world.guests.get(&vmid).cloned(), fields)
}

/// Patches `current`, or without it replaces whatever had the id. The volumes that the guest names are created.
fn edit_guest(world: &mut World, vmid: u32, current: Option<Guest>, mut fields: Fields) -> Outcome {
    let pool = take::<Option<String>>(&mut fields, "pool")?;
    let options = fields.get_mut("config").and_then(Value::as_object_mut);
    for value in options.into_iter().flat_map(Map::values_mut).filter(|value| !value.is_null()) {
        *value = scalar_text(value.take()).into();
    }
    let replaces = current.is_none();
    let guest = patched(&current.unwrap_or_default(), fields)?;
    world.node(&guest.node)?;
    if replaces {
        remove_guest(world, vmid);
    }
    for (_, drive) in guest.drives_and_unused().iter().filter(|(_, drive)| drive.storage().is_some()) {
        let volume = world.volumes.entry(world.volume_key(&guest.node, &drive.value)).or_default();
        volume.size = drive.size().unwrap_or(volume.size.max(4 * MIB));
    }
    if let Some(pool) = pool {
        pool.iter().for_each(|id| _ = world.access.pools.entry(id.clone()).or_default());
        world.access.set_pool(vmid, pool.as_deref());
    }
    world.guests.insert(vmid, guest);
    world.sample_guest(vmid);
    Ok(())
}

fn remove_guest(world: &mut World, vmid: u32) -> Option<()> {
    let guest = world.guests.remove(&vmid)?;
    for (_, drive) in guest.drives_and_unused() {
        if VolumeId::parse(&drive.value).owner() == Some(vmid) {
            world.volumes.remove(&world.volume_key(&guest.node, &drive.value));
        }
    }
    world.access.forget_guest(vmid);
    Some(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct VolumeFields {
    node: String,
    volid: String,
    size_mib: Option<u32>,
    checksum: Option<String>,
    #[serde(default)]
    stuck: bool,
}

fn put_volume(world: &mut World, fields: VolumeFields) -> Outcome {
    let VolumeFields { node, volid, size_mib, checksum, stuck } = fields;
    world.node(&node)?;
    world.storage(VolumeId::parse(&volid).storage)?;
    let volume = world.volumes.entry(world.volume_key(&node, &volid)).or_default();
    volume.size = size_mib.map_or(volume.size.max(MIB), |mib| u64::from(mib) * MIB);
    (volume.checksum, volume.stuck) = (checksum, stuck);
    Ok(())
}

fn put_download(world: &mut World, mut fields: Fields) -> Outcome {
    let Some(url) = take(&mut fields, "url")? else { die!("give url") };
    world.downloads.insert(url, parse(fields)?);
    Ok(())
}
