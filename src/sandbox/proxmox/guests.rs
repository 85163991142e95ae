//! What CAPMOX would do through the API, for the stand-in controllers: by the same rules, but at once, and out of
//! the request log.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::Shared;
use super::api::clone::CloneParams;
use super::api::lifecycle::Destruction;
use super::api::resize_disk;
use super::refusal::Outcome;
use super::world::access::ROOT;
use super::world::guest::VMIDS;
use super::world::properties::normalize_tags;
use super::world::tasks::Job;
use super::world::{MIB, World};

#[derive(Clone)]
pub struct Guests(pub(super) Shared);

#[derive(Clone, Debug, Default)]
pub struct CloneRequest {
    pub source_node: String,
    pub template_vmid: u32,
    pub target_node: String,
    /// The lowest free id in it is taken.
    pub vmid_range: Option<RangeInclusive<u32>>,
    /// Ids in the range that are skipped even if they are free.
    pub claimed_vmids: BTreeSet<u32>,
    pub name: String,
    /// Here and for memory and disk, 0 keeps the template's.
    pub cores: u32,
    pub memory_mib: u64,
    pub disk_gib: u64,
    pub storage: Option<String>,
    pub pool: Option<String>,
    /// Added to the template's.
    pub tags: Vec<String>,
    /// Such as `net1` and `virtio,bridge=vmbr1`.
    pub networks: Vec<(String, String)>,
    /// Whether the clone is left as it is.
    pub bare: bool,
}

pub struct FoundVm {
    pub node: String,
    pub name: String,
    pub uuid: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// The node has no VM of that id, or has none any more.
    Gone,
    Refused,
    /// The request was accepted, and its task failed.
    TaskFailed,
}

impl Guests {
    /// Makes a full clone and configures it. A failure leaves no VM behind.
    pub fn create(&self, request: CloneRequest) -> Result<u32, String> {
        create(&mut self.0.lock().world, &request).map_err(|error| error.to_string())
    }

    /// Adds a tag. A VM that cannot be edited goes without.
    pub fn tag(&self, node: &str, vmid: u32, tag: &str) {
        self.0
            .lock()
            .world
            .edit_config(node, vmid, |config| add_tags(config.entry("tags".into()).or_default(), tag))
            .ok();
    }

    /// Starts the VM unless it runs.
    pub fn start(&self, node: &str, vmid: u32) -> Result<(), String> {
        let world = &mut self.0.lock().world;
        let is_running = world.vm(node, vmid).is_ok_and(|vm| vm.running);
        if is_running { Ok(()) } else { world.start(node, vmid).map_err(|error| error.to_string()) }
    }

    /// Stops and destroys whichever VM has the id on that node.
    pub fn destroy(&self, node: &str, vmid: u32) -> Deletion {
        destroy(&mut self.0.lock().world, node, vmid)
    }

    /// The VM that has the id, if its node answers.
    pub fn find(&self, vmid: u32) -> Option<FoundVm> {
        let world = &self.0.lock().world;
        let node = &world.guests.get(&vmid)?.node;
        let vm = world.vm(node, vmid).ok().filter(|_| world.is_online(node))?;
        Some(FoundVm { node: node.clone(), name: vm.name(vmid), uuid: vm.uuid().unwrap_or_default() })
    }

    /// The UUIDs of the VMs that run.
    pub fn running(&self) -> BTreeSet<String> {
        let world = &self.0.lock().world;
        let running = world.guests.values().filter(|guest| guest.running && world.is_online(&guest.node));
        running.filter_map(|guest| guest.uuid()).collect()
    }

    /// The total and reserved MiB of a node that is up. Every guest but a template reserves, stopped ones too.
    pub fn memory(&self, node: &str) -> Option<(u64, u64)> {
        let world = &self.0.lock().world;
        let total = world.node(node).ok().filter(|node| node.is_online())?.memory_mib;
        let guests = world.guests.values().filter(|guest| guest.node == node && !guest.is_template());
        Some((total.into(), guests.map(|guest| guest.memory() / MIB).sum()))
    }
}

fn create(world: &mut World, request: &CloneRequest) -> Outcome<u32> {
    let (source_node, node) = (&request.source_node, &request.target_node);
    world.check_reachable(source_node)?;
    world.check_reachable(node)?;
    let range = request.vmid_range.as_ref().map_or(VMIDS, |range| *range.start().max(VMIDS.start())..=*range.end());
    let is_claimed = |vmid: &u32| request.vmid_range.is_some() && request.claimed_vmids.contains(vmid);
    let vmid = world.lowest_free_vmid(range.filter(|vmid| !is_claimed(vmid)));
    let vmid = vmid.ok_or("No free vmid found in vmIDRange".to_owned())?;
    let params = CloneParams {
        user: ROOT.to_owned(),
        node: source_node.clone(),
        source: request.template_vmid,
        newid: vmid,
        target: Some(node.clone()),
        full: Some(true),
        storage: request.storage.clone(),
        pool: request.pool.clone(),
        name: Some(request.name.clone()),
        ..CloneParams::default()
    };
    params.check(world)?.run(world)?;
    if request.bare {
        return Ok(vmid);
    }
    if let Err(error) = configure(world, request, vmid) {
        world.edit_config(node, vmid, |config| drop(config.remove("protection")))?;
        destroy(world, node, vmid);
        return Err(error);
    }
    Ok(vmid)
}

fn configure(world: &mut World, request: &CloneRequest, vmid: u32) -> Outcome {
    let with_mac = |(name, device): &(String, String)| (name.clone(), world.with_mac(device, false));
    let networks: Vec<_> = request.networks.iter().map(with_mac).collect();
    world.edit_config(&request.target_node, vmid, |config| {
        config.extend(networks);
        let sizes = [("cores", request.cores.into()), ("memory", request.memory_mib)];
        config
            .extend(sizes.iter().filter(|(_, size)| *size > 0).map(|(key, size)| (key.to_string(), size.to_string())));
        add_tags(config.entry("tags".into()).or_default(), &request.tags.join(";"));
    })?;
    match request.disk_gib {
        0 => Ok(()),
        gib => resize_disk(world, ROOT, &request.target_node, vmid, "scsi0", &format!("{gib}G")),
    }
}

fn add_tags(tags: &mut String, more: &str) {
    *tags = normalize_tags(&format!("{tags};{more}"));
}

/// CAPMOX does not wait for the stop, and does not ask for `purge`.
fn destroy(world: &mut World, node: &str, vmid: u32) -> Deletion {
    if world.check_reachable(node).is_err() {
        return Deletion::Refused;
    }
    if world.vm(node, vmid).is_err() {
        return Deletion::Gone;
    }
    world.stop(node, vmid).ok();
    let mut job = Destruction { node: node.to_owned(), vmid, purge: false, unreferenced: false };
    if job.check(world).is_err() {
        return Deletion::Refused;
    }
    job.run(world).map_or(Deletion::TaskFailed, |()| Deletion::Gone)
}
