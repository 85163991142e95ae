//! The life of a machine: it gets an address and a VM, joins, and is destroyed.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::group::Shape;
use super::{Destroyed, Event, EventId, Group, World};
use crate::base::address::{self, AddressRange};
use crate::base::json::text;
use crate::model::kind::{Kind, ObjectKey};

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub group: ObjectKey,
    pub cluster: String,
    pub shape: Arc<Shape>,
    pub state: State,
    pub has_joined: bool,
    /// Its host and VMID.
    pub vm: Option<(String, u32)>,
    pub uuid: Option<String>,
    pub address: Option<IpAddr>,
    pub is_host_offline: bool,
    /// Its VM does not run.
    pub is_off: bool,
    /// The `spec.virtualMachineID` of its ProxmoxMachine.
    pub named_vmid: Option<u32>,
    /// The length of the log when `named_vmid` came to name another VM.
    pub(super) misdirected_at: Option<EventId>,
    /// Its health check finds it unhealthy for as long as it is off.
    pub(super) has_timed_out: bool,
    pub(super) is_being_repaired: bool,
    pub certificates_expire: Option<Timestamp>,
    /// By its shape, or by a date in its group's spec.
    pub is_outdated: bool,
    /// What has been merged into its objects, by kind.
    pub(super) patches: Vec<(Kind, Value)>,
    /// Counts the changes that `version` would not see otherwise.
    pub(super) edits: u32,
    /// The spec of its ProxmoxMachine. A machine of an attached cluster has none.
    pub(super) vm_spec: Option<Arc<Value>>,
    /// The annotations that its ProxmoxMachine was made with.
    pub(super) vm_annotations: Value,
    /// The write that gave its ProxmoxMachine another template's name, and whether its control plane has seen that.
    pub(super) marked_by: Option<(EventId, bool)>,
    /// The first write since which its group has meant to replace it.
    pub(super) outdated_by: Option<EventId>,
    pub(super) made_at: u64,
    deleted_by: Option<EventId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Pending,
    /// It has an address and a VM.
    Booting,
    Available,
    Leaving,
}

/// The world's clock moves ten seconds with each change.
pub fn time_at(serial: u64) -> Timestamp {
    Timestamp::from_second(1_767_225_600 + 10 * serial as i64).unwrap()
}

pub fn days(count: u32) -> SignedDuration {
    SignedDuration::from_hours(24 * i64::from(count))
}

impl Machine {
    pub fn is_in(&self, group: &Group) -> bool {
        self.group.name == group.key.name
    }

    pub fn is_available(&self) -> bool {
        self.state == State::Available && !self.is_off
    }

    pub fn is_paused(&self) -> bool {
        !self.vm_annotations["cluster.x-k8s.io/paused"].is_null()
    }

    pub fn is_given_up(&self) -> bool {
        self.state == State::Leaving && self.named_vmid.is_none()
    }

    pub fn is_marked(&self) -> bool {
        self.marked_by.is_some()
    }

    /// The host that its VM is on, or will be made on.
    pub fn host(&self) -> Option<&str> {
        self.vm.as_ref().map(|(host, _)| host.as_str()).or_else(|| self.vm_spec.as_ref()?["allowedNodes"][0].as_str())
    }

    /// The VM template that it is cloned from.
    pub fn template(&self) -> Option<u64> {
        self.vm_spec.as_ref()?["templateID"].as_u64()
    }

    /// The resource version of each of its objects.
    pub fn version(&self) -> String {
        let flags = [self.is_host_offline, self.is_off, self.is_outdated].map(u32::from);
        (flags.into_iter().fold(4 * self.edits + self.state as u32, |sum, flag| 2 * sum + flag) + 1).to_string()
    }

    /// Notes whether a write, or the passing of time, has made it unwanted.
    pub(super) fn review(&mut self, group: &Group, now: Timestamp, cause: EventId) {
        let renewal = group.spec.renewal_days.map(|count| now + days(count));
        let is_due = group.spec.rollout_after.is_some_and(|after| time_at(self.made_at) < after)
            || renewal.zip(self.certificates_expire).is_some_and(|(renewal, expiry)| expiry < renewal);
        let marked_by = self.marked_by.as_mut().map(|(write, is_seen)| {
            *is_seen = true;
            *write
        });
        self.is_outdated = is_due || marked_by.is_some() || self.shape.digest != group.spec.shape.digest;
        let is_unwanted = self.is_outdated && !group.spec.replaces_on_delete;
        self.outdated_by = is_unwanted.then(|| self.outdated_by.or(marked_by).unwrap_or(cause));
    }
}

impl World {
    pub(super) fn create_machine(&mut self, position: usize) {
        self.serial += 1;
        let Group { key, spec, .. } = &self.controlled[position];
        let template = spec.shape.templates().find(|(kind, _)| *kind == Kind::ProxmoxMachineTemplate);
        let template = template.map(|(kind, name)| &self.objects[&key.sibling(kind, name)]);
        self.machines.push(Machine {
            name: format!("{}-{}", key.name, self.serial),
            group: key.clone(),
            cluster: spec.cluster.clone(),
            shape: spec.shape.clone(),
            state: State::Pending,
            has_joined: false,
            vm: None,
            uuid: None,
            address: None,
            is_host_offline: false,
            is_off: false,
            named_vmid: None,
            misdirected_at: None,
            has_timed_out: false,
            is_being_repaired: false,
            certificates_expire: None,
            is_outdated: false,
            patches: Vec::new(),
            edits: 0,
            vm_spec: template.map(|template| Arc::new(template.body["spec"]["template"]["spec"].clone())),
            vm_annotations: template
                .map_or(Value::Null, |template| template.body["spec"]["template"]["metadata"]["annotations"].clone()),
            marked_by: None,
            outdated_by: None,
            made_at: self.serial,
            deleted_by: None,
        });
    }

    pub(super) fn delete_machine(&mut self, position: usize, cause: EventId) {
        self.serial += 1;
        let Machine { name, misdirected_at, .. } = &self.machines[position];
        if misdirected_at.is_some_and(|since| since <= cause) {
            self.log.push(Event::Misdirected { machine: name.clone(), cause });
        }
        match &mut self.machines[position] {
            Machine { state: State::Pending, .. } => _ = self.machines.remove(position),
            machine => (machine.state, machine.deleted_by) = (State::Leaving, Some(cause)),
        }
    }

    /// Takes the first of a group's machines that can go on to its next state.
    pub(super) fn advance_a_machine(&mut self, group: usize) -> bool {
        let has_moved = (0..self.machines.len()).any(|position| {
            let machine = &self.machines[position];
            machine.state != State::Available && machine.is_in(&self.controlled[group]) && self.advance(position)
        });
        self.serial += u64::from(has_moved);
        has_moved
    }

    fn advance(&mut self, position: usize) -> bool {
        let machine = &self.machines[position];
        match machine.state {
            State::Pending => self.provision(position),
            State::Booting if self.can_join(machine) => {
                if machine.group.kind == Kind::KubeadmControlPlane {
                    self.note_initialized(&machine.group.sibling(Kind::Cluster, &machine.cluster));
                    self.machines[position].certificates_expire = Some(self.now() + days(365));
                }
                (self.machines[position].state, self.machines[position].has_joined) = (State::Available, true);
                true
            }
            State::Leaving if !self.is_drain_blocked || machine.skips_drain() => self.destroy(position),
            State::Booting | State::Available | State::Leaving => false,
        }
    }

    fn can_join(&self, machine: &Machine) -> bool {
        !self.is_join_broken
            && !machine.is_off
            && machine.shape.fields["version"].as_str() != self.broken_version
            && !self.broken_pool.is_some_and(|pool| machine.group.name.starts_with(pool))
    }

    /// The lowest address of its cluster that no claim holds.
    fn free_address(&self, machine: &Machine) -> Option<IpAddr> {
        let cluster = self.objects.get(&machine.group.sibling(Kind::ProxmoxCluster, &machine.cluster))?;
        let ranges = cluster.items("/spec/ipv4Config/addresses").iter();
        let members = |range: AddressRange| {
            let all = std::iter::successors(Some(range.first()), |&address| address::advance(address, 1));
            all.take_while(move |&address| range.contains(address))
        };
        let kept = self.all(Kind::IpAddress).map(|lease| text(&lease.body["spec"]["address"]).parse().unwrap());
        let taken: Vec<IpAddr> = self.machines.iter().filter_map(|other| other.address).chain(kept).collect();
        ranges.flat_map(|range| members(text(range).parse().unwrap())).find(|address| !taken.contains(address))
    }

    /// A clone that fails is tried again, as a health check would bring about.
    fn provision(&mut self, position: usize) -> bool {
        let address = self.free_address(&self.machines[position]);
        let machine = &mut self.machines[position];
        if machine.is_paused() || (machine.vm_spec.is_some() && address.is_none()) {
            return false;
        }
        if let (Some(proxmox), Some(spec)) = (&mut self.proxmox, &machine.vm_spec) {
            let holder = proxmox.guests.values().find(|guest| guest.address == address).map(|guest| guest.vm.vmid);
            let Some(guest) = proxmox.clone_machine(&machine.name, spec, address) else { return false };
            (machine.vm, machine.named_vmid) = (Some((guest.vm.node.clone(), guest.vm.vmid)), Some(guest.vm.vmid));
            machine.uuid = guest.vm.uuid.clone();
            self.log.extend(holder.map(|vmid| Event::AddressReused { machine: machine.name.clone(), vmid }));
        }
        (machine.state, machine.address) = (State::Booting, address);
        true
    }

    /// A ProxmoxMachine that names no VM goes at once, and leaves its VM behind.
    fn destroy(&mut self, position: usize) -> bool {
        let machine = &self.machines[position];
        if let (Some(proxmox), Some((_, vmid)), Some(_)) = (&mut self.proxmox, &machine.vm, machine.named_vmid) {
            if machine.is_host_offline || !proxmox.is_quorate() {
                return false;
            }
            if let Some(guest) = proxmox.guests.remove(vmid).filter(|guest| guest.vm.uuid != machine.uuid) {
                let cause = machine.deleted_by.expect("a leaving machine was deleted");
                self.log.push(Event::Misdirected { machine: machine.name.clone(), cause });
                proxmox.guests.insert(*vmid, guest);
            }
        }
        let machine = self.machines.remove(position);
        self.keep_disowned_claim(&machine);
        let Machine { name, group, cluster, made_at, deleted_by, .. } = machine;
        let cause = deleted_by.expect("a leaving machine was deleted");
        self.log.push(Event::Destroyed(Destroyed { machine: name, group, cluster, made_at, cause }));
        true
    }
}
