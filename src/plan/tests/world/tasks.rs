//! labform's work in Proxmox, as the tasks that it takes. A task goes on when labform has stopped.

use super::proxmox::{DISKS, Guest};
use super::{Event, World};
use crate::model::abandoned::AbandonedVm;
use crate::model::proxmox::{
    Content, Device, Drive, Lock, MakeManagement, Marker, ProxmoxWork, StartOnBoot, Vm, Volume,
};

/// It holds the lock of its VM, and leaves that behind if it is killed.
#[derive(Clone)]
pub struct Task {
    vmid: u32,
    /// The VM once the task has succeeded. None if it is destroyed.
    result: Option<Vm>,
}

pub enum Progress {
    Running,
    Done,
    Failed(String),
}

impl World {
    /// Looks at Proxmox and makes the next write, as labform's client does until the work is done.
    pub fn work_on(&mut self, work: &ProxmoxWork, approval: usize) -> Progress {
        let proxmox = self.proxmox.as_ref().expect("this world has Proxmox");
        if proxmox.is_unreachable || !proxmox.is_quorate() {
            return Progress::Failed("Proxmox takes no writes".into());
        }
        // The hosts on which a template is begun and ends.
        let (marker, hosts) = match work {
            ProxmoxWork::CreatePool { pool } => {
                self.proxmox_mut().pools.insert(pool.clone());
                return Progress::Done;
            }
            ProxmoxWork::Copy(copy) => (&copy.marker, Some((&copy.from, &copy.to))),
            ProxmoxWork::Build(build) => (&build.marker, Some((&build.node, &build.node))),
            ProxmoxWork::Retire(marker) => (marker, None),
            ProxmoxWork::StartOnBoot(work) => return self.set_onboot(work),
            ProxmoxWork::Destroy(abandoned) => return self.destroy_abandoned(abandoned, approval),
            ProxmoxWork::Management(work) => return self.make_management(work),
        };
        let (vmid, found) = (marker.vmid, proxmox.guests.get(&marker.vmid).map(|guest| guest.vm.clone()));
        let needed: Vec<_> =
            hosts.into_iter().flat_map(|(from, to)| [from, to]).chain(found.as_ref().map(|vm| &vm.node)).collect();
        if let Some(host) = needed.into_iter().find(|host| !proxmox.is_online(host)) {
            return Progress::Failed(format!("node {host} is offline"));
        }
        match (found, hosts) {
            (None, None) => return Progress::Done,
            (None, Some(_)) if self.lacks_base(marker) => {
                return Progress::Failed(format!("the base of {vmid} changed after the plan"));
            }
            (None, Some((from, _))) => {
                let mut guest = Guest::new(vmid, from, &marker.vm_name());
                guest.vm.marker = Some(marker.clone());
                guest.vm.starts_on_boot = match work {
                    ProxmoxWork::Copy(copy) => {
                        copy.start_on_boot || proxmox.guests.get(&copy.source).is_some_and(|it| it.vm.starts_on_boot)
                    }
                    _ => matches!(work, ProxmoxWork::Build(build) if build.start_on_boot),
                };
                let made = self.proxmox_mut().guests.entry(vmid).or_insert(guest).vm.clone();
                self.start_task(stub(&made), "create", Some(made));
            }
            (Some(Vm { lock: Some(Lock { abandoned: true, .. }), .. }), _) => {
                return Progress::Failed(format!("VM {vmid} is locked by a task that no longer runs"));
            }
            (Some(Vm { lock: Some(_), .. }), _) => {}
            (Some(vm), _)
                if !vm.marker.as_ref().is_some_and(|found| found.lab == marker.lab && found.holds_same(marker)) =>
            {
                return Progress::Failed(format!("VM {vmid} changed after the plan"));
            }
            (Some(vm), Some(_)) if vm.is_template && vm.retiring => {
                return Progress::Failed(format!("template {vmid} is half deleted"));
            }
            (Some(vm), Some(_)) if vm.is_template => return Progress::Done,
            (Some(vm), _) if vm.retiring => {
                self.log.extend(vm.is_template.then_some(Event::TemplateDestroyed(vmid)));
                self.start_task(stub(&vm), "destroyed", None);
            }
            (Some(vm), None) => self.store(Vm { retiring: true, ..vm }),
            (Some(vm), Some((_, to))) if vm.node != *to => {
                self.start_task(vm.clone(), "migrate", Some(Vm { node: to.clone(), ..vm }));
            }
            (Some(vm), Some(_)) if vm.added_hardware().is_some_and(|added| !vm.has(added)) => self.store(equipped(vm)),
            (Some(vm), Some(_)) if work.seed().is_some() && !vm.is_baked => self.bake(vm, work),
            (Some(vm), Some(_)) => self.store(Vm { is_template: true, ..vm }),
        }
        Progress::Running
    }

    /// The VM runs for one turn, with the address of its seed.
    fn bake(&mut self, vm: Vm, work: &ProxmoxWork) {
        let guest = self.proxmox_mut().guests.get_mut(&vm.vmid).unwrap();
        if guest.is_running {
            (guest.is_running, guest.vm.is_baked) = (false, true);
        } else {
            self.start_seeded(vm.vmid, work.seed().unwrap().network.ip());
        }
    }

    fn start_seeded(&mut self, vmid: u32, address: Option<std::net::IpAddr>) {
        let guests = &mut self.proxmox_mut().guests;
        let has_it =
            |guest: &&Guest| guest.is_running && guest.vm.management.is_some() && guest.seeded_address == address;
        let other = guests.values().find(has_it).filter(|_| address.is_some()).map(|guest| guest.vm.vmid);
        assert_eq!(other, None, "VM {vmid} starts with the management VM's address");
        let guest = guests.get_mut(&vmid).unwrap();
        (guest.is_running, guest.seeded_address) = (true, address);
    }

    fn make_management(&mut self, work: &MakeManagement) -> Progress {
        let (vmid, proxmox) = (work.mark.vmid, self.proxmox.as_ref().expect("this world has Proxmox"));
        if !proxmox.is_online(&work.node) {
            return Progress::Failed(format!("node {} is offline", work.node));
        }
        match proxmox.guests.get(&vmid).map(|guest| (guest.vm.clone(), guest.is_running)) {
            None if !proxmox.guests.get(&work.source).is_some_and(|source| source.vm.is_template) => {
                return Progress::Failed(format!("there is no template {}", work.source));
            }
            None => {
                let mut guest = Guest::new(vmid, &work.node, &work.mark.vm_name());
                (guest.vm.management, guest.vm.starts_on_boot) = (Some(work.mark.clone()), true);
                guest.vm.drives.values_mut().for_each(|drive| {
                    if let Drive::Disk(disk) = drive {
                        disk.size_mib = Some(work.disk_gib * 1024);
                    }
                });
                let made = self.proxmox_mut().guests.entry(vmid).or_insert(guest).vm.clone();
                self.start_task(stub(&made), "clone", Some(made));
            }
            Some((Vm { lock: Some(Lock { abandoned: true, .. }), .. }, _)) => {
                return Progress::Failed(format!("VM {vmid} is locked by a task that no longer runs"));
            }
            Some((Vm { lock: Some(_), .. }, _)) => {}
            Some((_, false)) => self.start_seeded(vmid, work.seed.network.ip()),
            Some((vm, true)) if vm.management.as_ref().is_some_and(|mark| mark.is_ready) => return Progress::Done,
            Some((mut vm, true)) => {
                vm.management.iter_mut().for_each(|mark| mark.is_ready = true);
                self.store(vm);
            }
        }
        Progress::Running
    }

    fn lacks_base(&self, marker: &Marker) -> bool {
        let Content::Variant { source, lineage, .. } = &marker.content else { return false };
        let base = self.proxmox.as_ref().and_then(|proxmox| proxmox.guests.get(source));
        !base.is_some_and(|Guest { vm, .. }| vm.is_template && !vm.retiring && vm.lineage() == *lineage)
    }

    fn set_onboot(&mut self, work: &StartOnBoot) -> Progress {
        let proxmox = self.proxmox.as_ref().expect("this world has Proxmox");
        let same =
            work.vms.iter().filter_map(|(vmid, seen)| proxmox.guests.get(vmid).filter(|it| it.vm.identity == *seen));
        let lacking: Vec<_> = same.filter(|it| it.vm.lock.is_none() && it.vm.starts_on_boot != work.is_on).collect();
        let Some(guest) = lacking.iter().find(|guest| proxmox.is_online(&guest.vm.node)) else {
            return lacking
                .first()
                .map_or(Progress::Done, |it| Progress::Failed(format!("node {} is offline", it.vm.node)));
        };
        let vm = Vm { starts_on_boot: work.is_on, ..guest.vm.clone() };
        self.log.push(Event::BootFlagSet { vmid: vm.vmid, cluster: work.cluster.clone() });
        self.store(vm);
        Progress::Running
    }

    fn destroy_abandoned(&mut self, abandoned: &AbandonedVm, approval: usize) -> Progress {
        let proxmox = self.proxmox.as_ref().expect("this world has Proxmox");
        let Some(Guest { vm, is_running, .. }) = proxmox.guests.get(&abandoned.vmid) else { return Progress::Done };
        if !proxmox.is_online(&vm.node) {
            return Progress::Failed(format!("node {} is offline", vm.node));
        }
        if vm.uuid.as_ref() != Some(&abandoned.uuid) {
            return Progress::Done;
        }
        let (vmid, name, is_running) = (vm.vmid, vm.name.clone().unwrap_or_default(), *is_running);
        if is_running {
            self.proxmox_mut().guests.get_mut(&vmid).unwrap().is_running = false;
        } else {
            let was_abandoned = self.abandoned_vms().any(|guest| guest.vm.vmid == vmid)
                || self.machines.iter().any(|machine| machine.name == name && machine.is_given_up());

            self.log.push(Event::VmDestroyed { vmid, name, was_abandoned, approval });
            self.proxmox_mut().guests.remove(&vmid);
        }
        self.follow_vms();
        Progress::Running
    }

    fn store(&mut self, vm: Vm) {
        let guest = self.proxmox_mut().guests.get_mut(&vm.vmid).unwrap();
        guest.vm = vm;
    }

    fn start_task(&mut self, meanwhile: Vm, lock: &str, result: Option<Vm>) {
        self.proxmox_mut().tasks.push(Task { vmid: meanwhile.vmid, result });
        self.store(Vm { lock: Some(Lock { kind: lock.into(), abandoned: false }), ..meanwhile });
    }

    pub fn has_tasks(&self) -> bool {
        self.proxmox.as_ref().is_some_and(|proxmox| !proxmox.tasks.is_empty())
    }

    /// Ends the oldest task.
    pub fn end_task(&mut self, is_killed: bool) {
        let proxmox = self.proxmox_mut();
        let Task { vmid, result } = proxmox.tasks.remove(0);
        match result {
            _ if is_killed => proxmox.guests.get_mut(&vmid).unwrap().vm.lock.as_mut().unwrap().abandoned = true,
            Some(vm) => self.store(vm),
            None => _ = proxmox.guests.remove(&vmid),
        }
    }

    pub fn has_abandoned_lock(&self) -> bool {
        let mut guests = self.proxmox.iter().flat_map(|proxmox| proxmox.guests.values());
        guests.any(|guest| guest.vm.lock.as_ref().is_some_and(|lock| lock.abandoned))
    }

    /// What labform tells root to do about the locks of killed tasks.
    pub fn clear_abandoned_locks(&mut self) {
        self.proxmox_mut().guests.retain(|_, Guest { vm, .. }| {
            let is_half_made = vm.is_stub();
            vm.lock.take_if(|lock| lock.abandoned).is_none() || !is_half_made
        });
    }
}

/// With the hardware that its mark names.
fn equipped(mut vm: Vm) -> Vm {
    let added = vm.added_hardware().cloned().unwrap_or_default();
    vm.cpu = added.cpu.clone().or(vm.cpu);
    for (key, gib) in added.disks() {
        let volume =
            Volume { storage: DISKS.into(), name: format!("base-{}-{key}", vm.vmid), size_mib: Some(gib * 1024) };
        vm.drives.insert(key, Drive::Disk(volume));
    }
    vm.devices.extend(added.devices().map(|(key, mapping)| (key, Device::pci(mapping))));
    vm
}

/// While Proxmox makes or destroys a VM, its configuration holds only the lock.
fn stub(vm: &Vm) -> Vm {
    Vm { vmid: vm.vmid, node: vm.node.clone(), ..Vm::default() }
}
