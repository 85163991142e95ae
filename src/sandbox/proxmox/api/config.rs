//! Reading and editing a VM's configuration, and growing its disks.

use serde_json::{Map, Value};

use super::drives::{check_drives, create_drive};
use super::hardware::check_cpu_type;
use super::options::{and_every_option, check_bridge_rights, check_right, kind_of, options_in};
use super::params::{Kind, Spec};
use super::{Call, Route};
use crate::sandbox::proxmox::refusal::{Outcome, Refusal, die};
use crate::sandbox::proxmox::world::World;
use crate::sandbox::proxmox::world::guest::{Config, Guest, config};
use crate::sandbox::proxmox::world::properties::{
    Properties, format_size, is_drive, is_numbered, normalize_tags, parse_size, split_list,
};
use crate::sandbox::proxmox::world::storage::VolumeId;
use crate::sandbox::proxmox::world::tasks::{Atomic, FileLock, Log};

const PATH: &str = "/nodes/{node}/qemu/{vmid}/config";
const ANY_CONFIG: &str = "VM.Config.Disk|VM.Config.CDROM|VM.Config.CPU|VM.Config.Memory|VM.Config.Network|\
                          VM.Config.HWType|VM.Config.Options|VM.Config.Cloudinit";
const GUARDED: Spec = &[("digest", Kind::Short(40)), ("skiplock", Kind::Bool)];
const DELETING: Spec = &[("delete", Kind::Text), ("force", Kind::Bool)];
const SIZE: Kind = Kind::Format(
    |size| parse_size(size.strip_prefix('+').unwrap_or(size)).is_some(),
    "value does not match the pattern",
);

pub const ROUTES: &[Route] = &[
    Route::new("GET", PATH, read).takes(&[&[("current", Kind::Bool)]]).guard(|call| call.require_on_vm("VM.Audit")),
    Route::new("PUT", PATH, update_now)
        .takes(and_every_option!(GUARDED, DELETING))
        .guard(|call| call.require_on_vm(ANY_CONFIG)),
    Route::new("POST", PATH, update_in_task)
        .takes(and_every_option!(GUARDED, DELETING))
        .guard(|call| call.require_on_vm(ANY_CONFIG)),
    Route::new("PUT", "/nodes/{node}/qemu/{vmid}/resize", resize)
        .needs(&[("disk", Kind::Format(is_drive, "value is not the name of a drive")), ("size", SIZE)])
        .takes(&[GUARDED])
        .guard(|call| call.require_on_vm("VM.Config.Disk")),
];

fn read(call: &mut Call) -> Outcome<Value> {
    let guest = call.world.vm(&call.node(), call.vmid())?;
    let typed = |(key, value): (&String, &String)| match (kind_of(key), value.parse::<i64>()) {
        _ if key == "cipassword" => (key.clone(), "**********".into()),
        (Some(Kind::Bool | Kind::Int(..)), Ok(number)) => (key.clone(), number.into()),
        _ => (key.clone(), value.as_str().into()),
    };
    let config = if call.params.is_set("current") { guest.config.clone() } else { guest.next_config() };
    let mut reply: Map<_, _> = config.iter().map(typed).collect();
    reply.insert("digest".into(), guest.digest().into());
    Ok(reply.into())
}

fn update_now(call: &mut Call) -> Outcome<Value> {
    let update = Update::check(call)?;
    call.world.check_file_lock(&update.node, FileLock::exclusive(update.vmid))?;
    update.apply(call.world).map(|()| Value::Null)
}

fn update_in_task(call: &mut Call) -> Outcome<Value> {
    let update = Update::check(call)?;
    call.spawn(
        "qmconfig",
        update.vmid,
        Atomic(Some(update.vmid), move |world: &mut World, _: &mut Log| update.apply(world)),
    )
}

struct Update {
    node: String,
    vmid: u32,
    user: String,
    digest: Option<String>,
    set: Config,
    delete: Vec<String>,
    /// Whether deleting a drive frees its disk, instead of keeping it as unused.
    force: bool,
}

impl Update {
    fn check(call: &Call) -> Outcome<Self> {
        call.refuse_root_options(&["skiplock"])?;
        call.params.check_dependency("force", "delete")?;
        let (world, user, vmid, set) = (&*call.world, call.user, call.vmid(), options_in(&call.params));
        let delete: Vec<_> = call.params.list("delete").map(str::to_owned).collect();
        if set.is_empty() && delete.is_empty() {
            die!("no options specified");
        }
        for key in &delete {
            if set.contains_key(key) {
                let problem = format!("you can't use '-{key}' and -delete {key}' at the same time");
                return Err(Refusal::parameter("delete", problem));
            }
            kind_of(key).ok_or_else(|| Refusal::parameter("delete", format!("unknown option '{key}'")))?;
            let current = world.guests.get(&vmid).and_then(|guest| guest.get(key));
            check_right(world, user, vmid, None, key, current.unwrap_or_default())?;
        }
        set.iter().try_for_each(|(key, value)| check_right(world, user, vmid, None, key, value))?;
        check_cpu_type(world, user, &set)?;
        check_drives(world, user, vmid, &set)?;
        check_bridge_rights(world, user, &set)?;
        let (digest, force) = (call.params.owned("digest"), call.params.is_set("force"));
        let update = Self { node: call.node(), vmid, user: user.to_owned(), digest, set, delete, force };
        update.load(world)?;
        Ok(update)
    }

    fn load(&self, world: &World) -> Outcome<Guest> {
        let guest = world.vm(&self.node, self.vmid)?;
        guest.check_digest(self.digest.as_deref())?;
        guest.check_unlocked()?;
        Ok(guest.clone())
    }

    /// Proxmox writes the file after each option, so a refusal can leave the earlier ones applied.
    fn apply(&self, world: &mut World) -> Outcome {
        let mut guest = self.load(world)?;
        if guest.running {
            guest.apply_pending();
        }
        let changes = self.delete.iter().map(|key| (key, None)).chain(self.set.iter().map(|(k, v)| (k, Some(v))));
        for (key, value) in changes {
            let old = guest.config.get(key).cloned();
            for value in old.iter().chain(value) {
                self.check_late_right(world, key, value)?;
            }
            if let Some(old) = old.filter(|_| is_drive(key) || is_numbered(key, "unused")) {
                self.detach(world, &mut guest, key, &old, value)?;
            }
            match value {
                Some(value) => self.store(world, &mut guest, key, value)?,
                None => {
                    guest.config.remove(key);
                    edit_boot_order(&mut guest, |order| order.retain(|device| device != key));
                }
            }
            world.write_edit(&self.node, self.vmid, guest.config.clone())?;
        }
        Ok(())
    }

    fn check_late_right(&self, world: &World, key: &str, value: &str) -> Outcome {
        let drive = Properties::parse(value);
        let privileges: &[&str] = match key {
            "tags" => &["VM.Config.Options"],
            _ if is_numbered(key, "net") => {
                return check_bridge_rights(world, &self.user, &config([(key, value)]));
            }
            _ if !is_drive(key) && !is_numbered(key, "unused") => &[],
            _ if drive.is_cloud_init() => &["VM.Config.Cloudinit", "VM.Config.CDROM"],
            _ if drive.is_cdrom() => &["VM.Config.CDROM"],
            _ => &["VM.Config.Disk"],
        };
        privileges.iter().try_for_each(|privilege| world.access.require_on_vm(&self.user, self.vmid, None, privilege))
    }

    /// Deals with the volume of a drive that is deleted or replaced.
    fn detach(&self, world: &mut World, guest: &mut Guest, key: &str, old: &str, new: Option<&String>) -> Outcome {
        let old = Properties::parse(old);
        match new {
            None => guest.check_unprotected(&format!("can't remove drive '{key}'"))?,
            Some(new) if Properties::parse(new).value == old.value => return Ok(()),
            Some(_) => {}
        }
        if VolumeId::parse(&old.value).owner() != Some(self.vmid) {
            return Ok(());
        }
        if self.force || old.is_cloud_init() || !is_drive(key) {
            return world.free_volume(&self.node, &old.value);
        }
        let free = (0..256).map(|number| format!("unused{number}")).find(|key| !guest.config.contains_key(key));
        guest.config.extend(free.map(|key| (key, old.value)));
        Ok(())
    }

    fn store(&self, world: &mut World, guest: &mut Guest, key: &str, value: &str) -> Outcome {
        let stored = match key {
            "tags" => normalize_tags(value),
            "boot" => {
                let boot = Properties::parse(value);
                let exists = |device: &&str| guest.config.contains_key(*device) || self.set.contains_key(*device);
                if let Some(device) = split_list(boot.get("order").unwrap_or_default()).find(|device| !exists(device)) {
                    die!("invalid bootorder: device '{device}' does not exist'");
                }
                value.to_owned()
            }
            _ if is_numbered(key, "net") => world.with_mac(value, true),
            _ if is_drive(key) => create_drive(world, &self.node, self.vmid, (key, value), &mut Vec::new())?,
            _ => value.to_owned(),
        };
        if is_drive(key) && Properties::parse(&stored).is_removable() && !self.set.contains_key("boot") {
            edit_boot_order(guest, |order| order.extend((!order.iter().any(|known| known == key)).then(|| key.into())));
        }
        guest.config.insert(key.to_owned(), stored);
        Ok(())
    }
}

fn edit_boot_order(guest: &mut Guest, edit: impl FnOnce(&mut Vec<String>)) {
    let Some(order) = guest.get("boot").and_then(|boot| boot.strip_prefix("order=")) else { return };
    let mut order = split_list(order).map(str::to_owned).collect();
    edit(&mut order);
    guest
        .config
        .insert("boot".into(), if order.is_empty() { " ".into() } else { format!("order={}", order.join(";")) });
}

/// Every check is made in the task, even whether the VM exists.
fn resize(call: &mut Call) -> Outcome<Value> {
    call.refuse_root_options(&["skiplock"])?;
    let (node, vmid, user, params) = (call.node(), call.vmid(), call.user.to_owned(), call.params.clone());
    let work = move |world: &mut World, _: &mut Log| {
        world.vm(&node, vmid)?.check_digest(params.get("digest"))?;
        resize_disk(world, &user, &node, vmid, params.text("disk"), params.text("size"))
    };
    call.spawn("resize", vmid, Atomic(Some(vmid), work))
}

pub fn resize_disk(world: &mut World, user: &str, node: &str, vmid: u32, disk: &str, size: &str) -> Outcome {
    let guest = world.vm(node, vmid)?;
    guest.check_unlocked()?;
    let mut drive = Properties::parse(guest.get(disk).ok_or_else(|| format!("disk '{disk}' does not exist"))?);
    if drive.is_cdrom() {
        die!("you can't resize a cdrom");
    }
    world.access.require_on_storage(user, drive.storage().unwrap_or_default(), "Datastore.AllocateSpace")?;
    let current = world.volume(node, &drive.value)?.size;
    let wanted = match size.strip_prefix('+') {
        Some(more) => current.saturating_add(parse_size(more).unwrap_or_default()),
        None => parse_size(size).unwrap_or_default(),
    };
    if wanted < current {
        die!("shrinking disks is not supported");
    }
    world.volumes.entry(world.volume_key(node, &drive.value)).and_modify(|volume| volume.size = wanted);
    drive.set("size", format_size(wanted));
    world.set_option(node, vmid, disk, drive)
}
