//! Creating a VM, with a disk imported from an image if it asks.

use serde_json::Value;

use super::drives::{check_drives, create_drive, discard};
use super::hardware::check_cpu_type;
use super::options::{and_every_option, check_bridge_rights, check_right, options_in};
use super::params::{COUNT, Kind, POOL, STORAGE, VMID};
use super::{Call, Route};
use crate::sandbox::proxmox::refusal::{Outcome, Refusal, die};
use crate::sandbox::proxmox::world::World;
use crate::sandbox::proxmox::world::guest::{Config, GuestKind, config};
use crate::sandbox::proxmox::world::properties::{Properties, is_drive, is_numbered, normalize_tags};
use crate::sandbox::proxmox::world::tasks::{FileLock, Job, Log};

pub const ROUTES: &[Route] = &[Route::new("POST", "/nodes/{node}/qemu", create)
    .needs(&[("vmid", VMID)])
    .takes(and_every_option!(&[("bwlimit", COUNT), ("pool", POOL), ("start", Kind::Bool), ("storage", STORAGE)]))];

fn create(call: &mut Call) -> Outcome<Value> {
    let (node, vmid, user, options) = (call.node(), call.vmid(), call.user, options_in(&call.params));
    let (world, pool, start) = (&mut *call.world, call.params.get("pool"), call.params.is_set("start"));
    world.check_quorum()?;
    world.access.check_pool_exists(pool)?;
    if start {
        world.access.require_on_vm(user, vmid, pool, "VM.PowerMgmt")?;
    }
    world.access.require_on_vm(user, vmid, pool, "VM.Allocate").map_err(|_| Refusal::forbidden_without_detail())?;
    check_cpu_type(world, user, &options)?;
    check_drives(world, user, vmid, &options)?;
    options.iter().try_for_each(|(key, value)| check_right(world, user, vmid, pool, key, value))?;
    check_bridge_rights(world, user, &options)?;
    if let Some(holder) = world.guests.get(&vmid) {
        let kind = if holder.kind == GuestKind::Qemu { "VM" } else { "CT" };
        die!("unable to create VM {vmid} - {kind} {vmid} already exists on node '{}'", holder.node);
    }
    world.write_config(&node, vmid, config([("lock", "create")]))?;
    let pool = pool.map(str::to_owned);
    call.spawn("qmcreate", vmid, Create { node, vmid, user: user.to_owned(), pool, start, options, made: Vec::new() })
}

struct Create {
    node: String,
    vmid: u32,
    user: String,
    pool: Option<String>,
    start: bool,
    options: Config,
    made: Vec<String>,
}

impl Job for Create {
    fn locks(&self) -> Vec<FileLock> {
        vec![FileLock::exclusive(self.vmid)]
    }

    fn begin(&mut self, world: &mut World, log: &mut Log) -> Outcome {
        for (key, value) in &mut self.options {
            if is_drive(key) {
                let image = Properties::parse(value).options.remove("import-from");
                *value = create_drive(world, &self.node, self.vmid, (key, value), &mut self.made)?;
                if let Some(image) = image {
                    let inside = world.volume(&self.node, &image)?.inside.clone();
                    world.edit_guest(self.vmid, |guest| guest.inside = inside);
                    log.progress();
                }
                log.say(format!("{key}: successfully created disk '{value}'"));
            } else if is_numbered(key, "net") {
                *value = world.with_mac(value, true);
            }
        }
        Ok(())
    }

    fn finish(&mut self, world: &mut World, _: &mut Log) -> Outcome {
        let mut options = self.options.clone();
        let devices = options.keys().filter(|key| is_drive(key)).chain(options.keys().filter(|key| *key == "net0"));
        let order = devices.map(String::as_str).collect::<Vec<_>>().join(";");
        if !order.is_empty() {
            options.entry("boot".into()).or_insert_with(|| format!("order={order}"));
        }
        world.add_new_vm_defaults(&mut options);
        if let Some(tags) = options.get_mut("tags").filter(|_| world.settings.version.is_9()) {
            // The VM has not joined its pool yet, so a right on the pool does not count.
            world.access.require_on_vm(&self.user, self.vmid, None, "VM.Config.Options")?;
            *tags = normalize_tags(tags);
        }
        world.write_config(&self.node, self.vmid, options)?;
        world.access.set_pool(self.vmid, self.pool.as_deref());
        world.edit_guest(self.vmid, |guest| guest.running = self.start);
        if self.start {
            world.boot(self.vmid);
        }
        Ok(())
    }

    fn abort(&mut self, world: &mut World, log: &mut Log, error: Refusal) -> Refusal {
        discard(world, &self.node, &self.made, log);
        if world.is_quorate() {
            world.guests.remove(&self.vmid);
        }
        format!("unable to create VM {} - {error}", self.vmid).into()
    }
}
