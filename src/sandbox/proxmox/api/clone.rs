//! Cloning. The copy is always made on the source's node: `target` moves only the configuration file.

use serde_json::Value;

use super::drives::discard;
use super::hardware::check_inherited_rights;
use super::options::check_bridge_rights;
use super::params::{COUNT, DNS_NAME, Kind, NODE, POOL, STORAGE, VMID};
use super::{Call, Route};
use crate::sandbox::proxmox::refusal::{Outcome, Refusal, die};
use crate::sandbox::proxmox::world::World;
use crate::sandbox::proxmox::world::guest::{Config, Guest, config};
use crate::sandbox::proxmox::world::properties::{Properties, format_size, is_numbered};
use crate::sandbox::proxmox::world::storage::VolumeId;
use crate::sandbox::proxmox::world::tasks::{FileLock, Job, Log};

pub const ROUTES: &[Route] = &[Route::new("POST", "/nodes/{node}/qemu/{vmid}/clone", clone)
    .needs(&[("newid", VMID)])
    .takes(&[&[
        ("bwlimit", COUNT),
        ("description", Kind::Text),
        ("format", Kind::OneOf(&["raw", "qcow2", "vmdk"])),
        ("full", Kind::Bool),
        ("name", DNS_NAME),
        ("pool", POOL),
        ("storage", STORAGE),
        ("target", NODE),
    ]])
    .guard(guard)];

fn guard(call: &Call) -> Outcome {
    let (newid, pool) = (call.params.number("newid").unwrap_or_default(), call.params.get("pool"));
    call.require_on_vm("VM.Clone")?;
    let allocate = call.world.access.require_on_vm(call.user, newid, pool, "VM.Allocate");
    allocate.map_err(|_| Refusal::forbidden_without_detail())
}

fn clone(call: &mut Call) -> Outcome<Value> {
    let params = &call.params;
    let params = CloneParams {
        user: call.user.to_owned(),
        node: call.node(),
        source: call.vmid(),
        newid: params.number("newid").unwrap_or_default(),
        target: params.owned("target"),
        full: params.flag("full"),
        storage: params.owned("storage"),
        format: params.owned("format"),
        pool: params.owned("pool"),
        name: params.owned("name"),
        description: params.owned("description"),
    };
    let job = params.check(call.world)?;
    call.spawn("qmclone", call.vmid(), job)
}

#[derive(Default)]
pub struct CloneParams {
    pub user: String,
    pub node: String,
    pub source: u32,
    pub newid: u32,
    pub target: Option<String>,
    /// By default a template is cloned linked, and a VM in full.
    pub full: Option<bool>,
    pub storage: Option<String>,
    pub format: Option<String>,
    pub pool: Option<String>,
    pub name: Option<String>,
    pub description: Option<String>,
}

impl CloneParams {
    /// Makes the early checks, which the job repeats once it holds the locks.
    pub fn check(mut self, world: &World) -> Outcome<Cloning> {
        self.target.take_if(|target| *target == self.node || target == "localhost");
        let source_runs = self.load(world)?.running;
        Ok(Cloning { params: self, source_runs, config: None, made: Vec::new() })
    }

    fn is_full(&self, source: &Guest) -> bool {
        self.full.unwrap_or(!source.is_template())
    }

    fn load<'w>(&self, world: &'w World) -> Outcome<&'w Guest> {
        self.check_destination(world)?;
        world.check_quorum()?;
        let source = world.vm(&self.node, self.source)?;
        source.check_unlocked()?;
        for (name, value) in [("storage", &self.storage), ("format", &self.format)] {
            if value.is_some() && !self.is_full(source) {
                die!("parameter '{name}' not allowed for linked clones");
            }
        }
        let is_local = self.check_drives(world, source)?;
        check_inherited_rights(world, &self.user, &source.config)?;
        check_bridge_rights(world, &self.user, &source.config)?;
        if let Some(target) = self.target.as_ref().filter(|_| is_local) {
            die!("can't clone VM to node '{target}' (VM uses local storage)");
        }
        // Only this node's files are looked at. An id that is taken elsewhere fails in the task.
        if world.vm(&self.node, self.newid).is_ok() {
            die!("unable to create VM {}: config file already exists", self.newid);
        }
        let mut disks = source.drives().into_iter().filter(|(key, drive)| !drive.is_cdrom() && key != "tpmstate0");
        match disks.find(|(_, disk)| !self.is_full(source) && !VolumeId::parse(&disk.value).is_base()) {
            Some((key, disk)) => die!("Linked clone feature is not supported for '{}' ({key})", disk.value),
            None => Ok(source),
        }
    }

    fn check_destination(&self, world: &World) -> Outcome {
        world.access.check_pool_exists(self.pool.as_deref())?;
        self.target.iter().try_for_each(|target| world.node(target).map(drop))?;
        let Some(id) = &self.storage else { return Ok(()) };
        if !world.enabled_storage(&self.node, id)?.content.contains("images") {
            return Err(Refusal::parameter("storage", format!("storage '{id}' does not support vm images")));
        }
        match &self.target {
            Some(target) if !world.enabled_storage(target, id)?.shared => {
                die!("can't clone to non-shared storage '{id}'")
            }
            _ => Ok(()),
        }
    }

    /// Checks the rights to the drives, and says whether any of them, an ISO included, is on local storage.
    fn check_drives(&self, world: &World, source: &Guest) -> Outcome<bool> {
        let mut is_local = false;
        for (_, drive) in source.drives() {
            match (drive.value.as_str(), drive.storage()) {
                ("none", _) => {}
                ("cdrom", _) => world.access.require(&self.user, "/", "Sys.Console")?,
                (path, None) => die!("unable to parse volume ID '{path}'"),
                (_, Some(id)) => {
                    is_local |= !world.storage(id)?.shared;
                    if !drive.is_cdrom() {
                        let id = self.storage.as_deref().unwrap_or(id);
                        world.access.require_on_storage(&self.user, id, "Datastore.AllocateSpace")?;
                    }
                }
            }
        }
        Ok(is_local)
    }

    /// Everything is inherited but the identity, the template flag and unused disks.
    fn inherit(&self, world: &mut World, source: &Guest) -> Config {
        let mut config = source.config.clone();
        config.retain(|key, _| key != "template" && !is_numbered(key, "unused"));
        for (_, device) in config.iter_mut().filter(|(key, _)| is_numbered(key, "net")) {
            *device = world.with_mac(device, false);
        }
        let mut smbios = Properties::parse(source.get("smbios1").unwrap_or_default());
        smbios.set("uuid", world.new_uuid());
        config.insert("smbios1".into(), smbios.to_string());
        config.entry("vmgenid".into()).and_modify(|id| *id = world.new_uuid());
        let source_name = source.get("name").map_or_else(|| self.source.to_string(), str::to_owned);
        config.insert("name".into(), self.name.clone().unwrap_or_else(|| format!("Copy-of-VM-{source_name}")));
        config
            .extend(self.description.clone().filter(|text| !text.is_empty()).map(|text| ("description".into(), text)));
        config.insert("lock".into(), "clone".into());
        config
    }

    fn copy_volume(&self, world: &mut World, volid: &str, drive: &Properties, full: bool) -> Outcome<String> {
        let id = VolumeId::parse(volid);
        let storage = self.storage.as_deref().unwrap_or(id.storage);
        let format = self.format.as_deref().unwrap_or(id.format());
        if drive.is_cloud_init() {
            world.allocate_cloud_init(&self.node, storage, self.newid, format)
        } else if full {
            let size = world.volume(&self.node, volid)?.size;
            world.allocate_disk(&self.node, storage, self.newid, Some(format), size)
        } else {
            world.allocate_linked(&self.node, volid, self.newid)
        }
    }
}

pub struct Cloning {
    params: CloneParams,
    source_runs: bool,
    /// The clone's configuration, from the moment that its id is ours.
    config: Option<Config>,
    made: Vec<String>,
}

impl Job for Cloning {
    fn locks(&self) -> Vec<FileLock> {
        vec![FileLock { vmid: self.params.source, shared: !self.source_runs }, FileLock::exclusive(self.params.newid)]
    }

    fn begin(&mut self, world: &mut World, log: &mut Log) -> Outcome {
        let params = &self.params;
        let source = params.load(world)?.clone();
        let stub = config([("description", " qmclone temporary file"), ("lock", "clone")]);
        world.write_config(&params.node, params.newid, stub)?;
        world.edit_guest(params.newid, |guest| guest.inside = source.inside.clone());
        let config = self.config.insert(params.inherit(world, &source));
        for (key, mut drive) in source.drives().into_iter().filter(|(_, drive)| !drive.is_removable()) {
            let full = params.is_full(&source) || key == "tpmstate0";
            log.say(format!("create {} clone of drive {key} ({})", if full { "full" } else { "linked" }, drive.value));
            drive.value = params.copy_volume(world, &drive.value, &drive, full)?;
            self.made.push(drive.value.clone());
            drive.set("size", format_size(world.volume(&params.node, &drive.value)?.size));
            config.insert(key, drive.to_string());
        }
        log.progress();
        Ok(())
    }

    fn midway(&mut self, world: &mut World, _: &mut Log) -> Outcome {
        world.write_config(&self.params.node, self.params.newid, self.config.clone().unwrap_or_default())
    }

    fn finish(&mut self, world: &mut World, _: &mut Log) -> Outcome {
        let CloneParams { node, newid, target, pool, .. } = &self.params;
        world.edit_config(node, *newid, |config| drop(config.remove("lock")))?;
        world.edit_guest(*newid, |guest| guest.node.clone_from(target.as_ref().unwrap_or(node)));
        world.access.set_pool(*newid, pool.as_deref());
        Ok(())
    }

    fn abort(&mut self, world: &mut World, log: &mut Log, error: Refusal) -> Refusal {
        if self.config.is_none() {
            return error;
        }
        discard(world, &self.params.node, &self.made, log);
        if world.is_quorate() {
            world.guests.remove(&self.params.newid);
        }
        error.prefixed("clone failed: ")
    }
}
