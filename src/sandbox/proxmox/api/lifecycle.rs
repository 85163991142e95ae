//! Starting, stopping, shutting down, converting and destroying a VM.

use serde_json::Value;

use super::params::{COUNT, Kind, Spec};
use super::{Call, Route};
use crate::sandbox::proxmox::refusal::{Outcome, die};
use crate::sandbox::proxmox::world::World;
use crate::sandbox::proxmox::world::guest::{Guest, config};
use crate::sandbox::proxmox::world::properties::is_drive;
use crate::sandbox::proxmox::world::storage::VolumeId;
use crate::sandbox::proxmox::world::tasks::{Atomic, FileLock, Job, Log};

const POWER: Spec = &[("skiplock", Kind::Bool), ("timeout", COUNT)];

pub const ROUTES: &[Route] = &[
    Route::new("POST", "/nodes/{node}/qemu/{vmid}/status/start", |call| switch(call, "qmstart", World::start))
        .takes(&[POWER])
        .guard(|call| call.require_on_vm("VM.PowerMgmt")),
    Route::new("POST", "/nodes/{node}/qemu/{vmid}/status/stop", |call| switch(call, "qmstop", World::stop))
        .takes(&[POWER])
        .guard(|call| call.require_on_vm("VM.PowerMgmt")),
    Route::new("POST", "/nodes/{node}/qemu/{vmid}/status/shutdown", shut_down)
        .takes(&[POWER, &[("forceStop", Kind::Bool)]])
        .guard(|call| call.require_on_vm("VM.PowerMgmt")),
    Route::new("POST", "/nodes/{node}/qemu/{vmid}/template", convert)
        .takes(&[&[("disk", Kind::Format(is_drive, "value is not the name of a drive"))]])
        .guard(|call| call.require_on_vm("VM.Allocate")),
    Route::new("DELETE", "/nodes/{node}/qemu/{vmid}", destroy)
        .takes(&[&[("destroy-unreferenced-disks", Kind::Bool), ("purge", Kind::Bool), ("skiplock", Kind::Bool)]])
        .guard(|call| call.require_on_vm("VM.Allocate")),
];

fn shut_down(call: &mut Call) -> Outcome<Value> {
    let force = call.params.is_set("forceStop");
    switch(call, "qmshutdown", move |world, node, vmid| world.shut_down(node, vmid, force))
}

fn switch(
    call: &mut Call,
    kind: &'static str,
    action: impl Fn(&mut World, &str, u32) -> Outcome + Send + 'static,
) -> Outcome<Value> {
    call.refuse_root_options(&["skiplock"])?;
    let (node, vmid) = (call.node(), call.vmid());
    call.spawn(kind, vmid, Atomic(Some(vmid), move |world: &mut World, _: &mut Log| action(world, &node, vmid)))
}

fn convert(call: &mut Call) -> Outcome<Value> {
    let job = Conversion { node: call.node(), vmid: call.vmid(), only: call.params.owned("disk") };
    job.check(call.world)?;
    call.spawn("qmtemplate", job.vmid, job)
}

/// The flag is written before the disks are renamed, and nothing is rolled back.
struct Conversion {
    node: String,
    vmid: u32,
    only: Option<String>,
}

impl Conversion {
    fn check(&self, world: &World) -> Outcome {
        let guest = world.vm(&self.node, self.vmid)?;
        guest.check_unlocked()?;
        match guest {
            Guest { snapshots: true, .. } => die!("unable to create template, because VM contains snapshots"),
            _ if guest.is_template() && self.only.is_none() => die!("you can't convert a template to a template"),
            Guest { running: true, .. } => die!("you can't convert a VM to template if VM is running"),
            _ => Ok(()),
        }
    }
}

impl Job for Conversion {
    fn locks(&self) -> Vec<FileLock> {
        vec![FileLock::exclusive(self.vmid)]
    }

    fn begin(&mut self, world: &mut World, _: &mut Log) -> Outcome {
        self.check(world)?;
        world.set_option(&self.node, self.vmid, "template", 1)
    }

    fn finish(&mut self, world: &mut World, _: &mut Log) -> Outcome {
        for (key, mut drive) in world.vm(&self.node, self.vmid)?.drives() {
            if !drive.is_cdrom() && self.only.as_ref().is_none_or(|only| *only == key) {
                drive.value = world.make_base(&self.node, &drive.value)?;
                world.set_option(&self.node, self.vmid, &key, drive)?;
            }
        }
        Ok(())
    }
}

fn destroy(call: &mut Call) -> Outcome<Value> {
    call.refuse_root_options(&["skiplock"])?;
    let (purge, unreferenced) = (call.params.is_set("purge"), call.params.is_set("destroy-unreferenced-disks"));
    let job = Destruction { node: call.node(), vmid: call.vmid(), purge, unreferenced };
    job.check(call.world)?;
    call.spawn("qmdestroy", job.vmid, job)
}

/// Nothing here asks for quorum, so without it the disks go and the configuration stays.
pub struct Destruction {
    pub node: String,
    pub vmid: u32,
    pub purge: bool,
    /// Whether to free every volume that bears the id.
    pub unreferenced: bool,
}

impl Destruction {
    pub fn check<'w>(&self, world: &'w World) -> Outcome<&'w Guest> {
        let (guest, vmid) = (world.vm(&self.node, self.vmid)?, self.vmid);
        guest.check_unprotected(&format!("can't remove VM {vmid}"))?;
        if guest.ha && !self.purge {
            die!("unable to remove VM {vmid} - used in HA resources and purge parameter not set.");
        }
        if guest.running {
            die!("VM {vmid} is running - destroy failed");
        }
        Ok(guest)
    }
}

impl Job for Destruction {
    fn locks(&self) -> Vec<FileLock> {
        vec![FileLock::exclusive(self.vmid)]
    }

    fn begin(&mut self, world: &mut World, log: &mut Log) -> Outcome {
        let guest = self.check(world)?;
        guest.check_unlocked()?;
        let mut volids: Vec<_> = guest.drives_and_unused().into_iter().map(|(_, drive)| drive.value).collect();
        if let Some(base) = volids.iter().find(|volid| world.has_linked_clones(&self.node, volid)) {
            die!("base volume '{base}' is still in use by linked cloned");
        }
        if self.unreferenced {
            let all = world.storages.keys().flat_map(|id| world.volumes_in(&self.node, id));
            volids.extend(all.map(|(volid, _)| volid.to_owned()));
        }
        volids.retain(|volid| VolumeId::parse(volid).owner() == Some(self.vmid));
        volids.sort();
        volids.dedup();
        for volid in volids {
            if let Err(error) = world.free_volume(&self.node, &volid) {
                let line = format!("Could not remove disk '{volid}', check manually: {error}");
                if world.settings.version.is_9() { log.warn(line) } else { log.say(line) }
            }
        }
        Ok(())
    }

    fn midway(&mut self, world: &mut World, _: &mut Log) -> Outcome {
        world.write_config(&self.node, self.vmid, config([("lock", "destroyed")]))
    }

    fn finish(&mut self, world: &mut World, _: &mut Log) -> Outcome {
        world.edit_access("access permissions cleanup failed", |access| {
            access.forget_guest(self.vmid);
            Ok(())
        })?;
        world.guests.remove(&self.vmid);
        Ok(())
    }
}
