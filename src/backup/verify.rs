//! Checks the writes of a restore. It applies each to a copy of the live objects, and judges it by those and by what
//! Proxmox shows. It shares nothing with the planner, and believes none of its findings.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::base::json::{items, text};
use crate::model::backup::Backup;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::proxmox::Guest;
use crate::model::restore::{Inputs, Write};

type Verdict = Result<(), String>;

fn require(holds: bool, violation: &str) -> Verdict {
    if holds { Ok(()) } else { Err(violation.to_owned()) }
}

pub fn check(inputs: &Inputs, writes: &[(ObjectKey, Write)]) -> Verdict {
    let Some(guests) = inputs.seen.guests.as_ref().ok().filter(|_| inputs.seen.quorate) else {
        return require(writes.is_empty(), "it writes while the VMs are unknown");
    };
    require(writes.is_empty() || inputs.live.failure(&Backup::KINDS).is_none(), "it writes while objects are unknown")?;
    let objects = Backup::KINDS.into_iter().flat_map(|kind| inputs.live.all(kind));
    let mut state = State { inputs, guests, objects: objects.map(|it| (it.key.clone(), it.clone())).collect() };
    writes
        .iter()
        .try_for_each(|(key, write)| state.write(key, write).map_err(|violation| format!("{key}: {violation}")))
}

struct State<'a> {
    inputs: &'a Inputs<'a>,
    guests: &'a BTreeMap<u32, Guest>,
    objects: BTreeMap<ObjectKey, LiveObject>,
}

fn vmid(machine: &LiveObject) -> u32 {
    machine.number("/spec/virtualMachineID").unwrap_or(0)
}

fn record(object: &LiveObject, annotation: &str) -> Value {
    serde_json::from_str(object.annotation(annotation).unwrap_or_default()).unwrap_or_default()
}

fn is_held(cluster: &LiveObject) -> bool {
    cluster.body["spec"]["paused"] == true && record(cluster, marks::RESTORE)["finished"] == false
}

impl State<'_> {
    fn all(&self, kind: Kind) -> impl Iterator<Item = &LiveObject> {
        let first = ObjectKey::new(kind, "", "");
        self.objects.range(first..).map(|(_, object)| object).take_while(move |object| object.key.kind == kind)
    }

    fn cluster_of(&self, object: &LiveObject) -> Option<&LiveObject> {
        let name = object.label(marks::CLUSTER_NAME).or(object.text("/spec/clusterName"))?;
        self.objects.get(&object.key.sibling(Kind::Cluster, name))
    }

    /// Whether deleting this ProxmoxMachine would destroy its own VM, and no other.
    fn has_own_vm(&self, machine: &LiveObject) -> bool {
        let noted = machine.text("/spec/providerID").and_then(|id| id.rsplit('/').next()).map(str::to_lowercase);
        self.guests.get(&vmid(machine)).is_some_and(|guest| !guest.is_template && !guest.is_container)
            && (self.inputs.seen.machine_vms.get(&vmid(machine)))
                .is_some_and(|vm| noted.is_some() && vm.uuid == noted && vm.name.as_ref() == Some(&machine.key.name))
    }

    fn is_on_lost_host(&self, vmid: u32) -> bool {
        self.guests.get(&vmid).is_some_and(|guest| self.inputs.is_lost(&guest.node))
    }

    fn write(&mut self, key: &ObjectKey, write: &Write) -> Verdict {
        require(key.namespace == self.inputs.backup.namespace, "it is outside the lab's namespace")?;
        let before = self.objects.remove(key);
        let (before, patch) = match (write, before) {
            (Write::Create(body), None) => {
                let object = LiveObject::new(key.clone(), body.clone());
                self.create(&object)?;
                self.objects.insert(key.clone(), object);
                return Ok(());
            }
            (Write::Create(_), Some(_)) => return Err("it exists already".into()),
            (Write::Patch(_) | Write::Status(_) | Write::Discard(_), None) => return Err("it does not exist".into()),
            (Write::Discard(_), Some(before)) => return self.discard(&before),
            (Write::Patch(patch) | Write::Status(patch), Some(before)) => (before, patch),
        };
        let mut after = before.clone();
        json_patch::merge(&mut after.body, patch);
        self.objects.insert(key.clone(), after.clone());
        self.check_owners(&after)?;
        if key.kind == Kind::Cluster && is_held(&before) && !is_held(&after) {
            return self.finish(&after);
        }
        require(["spec", "data"].iter().all(|part| after.body[part] == before.body[part]), "its content changes")?;
        if matches!(write, Write::Status(_)) {
            require(self.cluster_of(&after).is_some_and(is_held), "its status is written while its cluster runs")?;
            return require(after.body["status"]["taskRef"].is_null(), "it waits for a task that is over");
        }
        require(before.annotation(marks::UNLINKED).is_some(), "the restore did not create it")
    }

    fn check_owners(&self, object: &LiveObject) -> Verdict {
        let exists = |owner: &Value| {
            let kind = Backup::KINDS.into_iter().find(|kind| owner["kind"] == kind.name());
            // Another owner than a backup's is somebody else's addition.
            kind.is_none_or(|kind| {
                let found = self.objects.get(&object.key.sibling(kind, text(&owner["name"])));
                found.is_some_and(|found| !found.uid().is_empty() && found.uid() == text(&owner["uid"]))
            })
        };
        require(items(&object.body["metadata"]["ownerReferences"]).iter().all(exists), "it names a missing owner")
    }

    fn create(&self, object: &LiveObject) -> Verdict {
        self.check_owners(object)?;
        let (kind, has) =
            (object.key.kind, |kind, name: &str| self.objects.contains_key(&object.key.sibling(kind, name)));
        if kind == Kind::Cluster {
            return require(is_held(object), "it is not paused");
        }
        if kind.has_machines() || matches!(kind, Kind::MachineSet | Kind::Machine | Kind::ProxmoxMachine) {
            require(self.cluster_of(object).is_some_and(is_held), "its cluster is not paused")?;
        }
        if kind == Kind::ProxmoxMachine {
            require(self.has_own_vm(object), "its VMID does not hold its VM")
        } else if kind == Kind::Machine {
            let name = object.text("/spec/infrastructureRef/name").unwrap_or_default();
            require(has(Kind::ProxmoxMachine, name), "it has no ProxmoxMachine")
        } else if kind == Kind::IpAddressClaim {
            require(has(Kind::IpAddress, &object.key.name), "it would be given another address")
        } else if kind == Kind::Deployment && object.belongs_to(&self.inputs.backup.lab) {
            let is_its = |cluster: &&LiveObject| {
                cluster.recorded_path().zip(object.recorded_path()).is_some_and(|(outer, own)| outer.covers(&own))
            };
            require(!self.all(Kind::Cluster).filter(is_its).any(LiveObject::is_paused), "it would ignore the pause")
        } else {
            Ok(())
        }
    }

    fn discard(&self, object: &LiveObject) -> Verdict {
        let is_reservation = object.annotation(marks::RESERVED).is_some();
        if !is_reservation {
            require(self.inputs.backup.objects.get(&object.key).present().is_some(), "it is not from the backup")?;
            let is_paused = self.cluster_of(object).map_or_else(|| self.all(Kind::Cluster).any(is_held), is_held);
            require(is_paused, "its cluster runs")?;
        }
        let kind = object.key.kind;
        if kind == Kind::ProxmoxMachine {
            require(!self.has_own_vm(object), "it has its VM")
        } else if kind == Kind::Machine {
            let name = object.text("/spec/infrastructureRef/name").unwrap_or_default();
            let infrastructure = self.objects.get(&object.key.sibling(Kind::ProxmoxMachine, name));
            require(infrastructure.is_none(), "CAPMOX would delete by the VMID of its ProxmoxMachine")
        } else if kind == Kind::IpAddress {
            let address = object.text("/spec/address").unwrap_or_default();
            let prefix = marks::vm_tag(&self.inputs.backup.lab, "");
            let has_it = |guest: &Guest| {
                guest.tags.iter().any(|tag| tag.starts_with(&prefix)) && addresses(guest).any(|own| own == address)
            };
            require(self.is_taken(address) || !self.guests.values().any(has_it), "a VM has its address")
        } else {
            require(!matches!(kind, Kind::Cluster | Kind::ProxmoxCluster), "a cluster would go with it")
        }
    }

    fn is_taken(&self, address: &str) -> bool {
        self.all(Kind::IpAddress).any(|lease| lease.text("/spec/address") == Some(address))
    }

    /// After this write, controllers may delete machines and give out addresses.
    fn finish(&self, cluster: &LiveObject) -> Verdict {
        let (backup, name) = (self.inputs.backup, cluster.key.name.as_str());
        let is_its = |object: &&LiveObject| object.label(marks::CLUSTER_NAME) == Some(name);
        let is_accepted = |vmid: u32| self.inputs.accepted.contains(&vmid);
        let is_unlinked = |object: &LiveObject| object.annotation(marks::UNLINKED).is_some();
        require(!is_unlinked(cluster) && !self.objects.values().filter(is_its).any(is_unlinked), "owners are missing")?;

        let machines: BTreeMap<u32, _> =
            self.all(Kind::ProxmoxMachine).filter(is_its).map(|it| (vmid(it), it)).collect();
        for machine in self.all(Kind::ProxmoxMachine).filter(is_its).filter(|it| !self.is_on_lost_host(vmid(it))) {
            let guest =
                self.guests.get(&vmid(machine)).filter(|_| self.has_own_vm(machine) && !machine.is_terminating());
            let guest = guest.ok_or_else(|| format!("{} does not name its own VM", machine.key))?;
            require(machine.text("/status/proxmoxNode") == Some(&guest.node), "CAPMOX would look on another node")?;
            require(guest.is_running || is_accepted(vmid(machine)), "a health check would replace a VM that is off")?;
        }
        let is_member = |machine: &LiveObject| machine.label(marks::CONTROL_PLANE).is_some();
        require(machines.values().any(|it| is_member(it) && self.has_own_vm(it)), "it would start an empty etcd")?;
        let machine_names = self.all(Kind::Machine).filter(is_its).map(|it| it.text("/spec/infrastructureRef/name"));
        let mut machine_names: Vec<_> = machine_names.collect();
        let mut names: Vec<_> = machines.values().map(|machine| Some(machine.key.name.as_str())).collect();
        machine_names.sort();
        names.sort();
        require(machine_names == names, "a Machine and its ProxmoxMachine are not both there")?;

        for purpose in ["ca", "etcd", "sa", "proxy"] {
            let key = cluster.key.sibling(Kind::Secret, &format!("{name}-{purpose}"));
            let is_there =
                |saved: &LiveObject| self.objects.get(&key).is_some_and(|it| it.body["data"] == saved.body["data"]);
            require(backup.objects.get(&key).present().is_none_or(is_there), "a certificate authority is missing")?;
        }
        for claim in self.all(Kind::IpAddressClaim).filter(is_its) {
            let key = claim.key.sibling(Kind::IpAddress, &claim.key.name);
            require(self.objects.contains_key(&key), "a claim would be given another address")?;
        }

        let abandoned: Vec<Value> =
            self.all(Kind::IpAddressClaim).map(|claim| record(claim, marks::ABANDONED)).collect();
        let tag = marks::vm_tag(&backup.lab, name);
        for (vmid, guest) in self.guests.iter().filter(|(_, guest)| !guest.is_template && guest.tags.contains(&tag)) {
            let is_known = machines.contains_key(vmid) || abandoned.iter().any(|record| record["vmid"] == *vmid);
            let is_left = is_accepted(*vmid) && !guest.is_container;
            require(is_known || is_left || guest.is_container, &format!("VM {vmid} has no machine"))?;
            let is_reserved = addresses(guest).all(|address| self.is_taken(address));
            require(is_reserved, &format!("the address of VM {vmid} would be given out again"))?;
        }
        Ok(())
    }
}

fn addresses(guest: &Guest) -> impl Iterator<Item = &str> {
    let tagged = guest.tags.iter().filter_map(|tag| tag.strip_prefix(marks::ADDRESS_TAG));
    tagged.filter(|address| address.parse::<std::net::Ipv4Addr>().is_ok())
}
