//! A lab's VMs as they really are, and a management cluster that takes the writes of a restore.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::backup::{format, plan_restore, select};
use crate::model::backup::Backup;
use crate::model::desired::Desired;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, Live, LiveObject};
use crate::model::marks;
use crate::model::proxmox::{Guest, Node, Observation, Release, Vm, WantedProxmox};
use crate::model::restore::{Inputs, RestorePlan, Write};

pub const HOSTS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Debug)]
pub struct TrueVm {
    pub name: String,
    pub uuid: String,
    pub node: &'static str,
    pub is_running: bool,
    /// None for a foreign VM.
    pub cluster: Option<&'static str>,
    pub is_member: bool,
    /// Proxmox shows only the first.
    pub addresses: Vec<String>,
}

#[derive(Clone, Default)]
pub struct World {
    pub objects: BTreeMap<ObjectKey, LiveObject>,
    pub vms: BTreeMap<u32, TrueVm>,
    pub offline: Option<&'static str>,
    pub is_declared_lost: bool,
    pub accepted: BTreeSet<u32>,
    serial: u32,
}

pub fn key(kind: Kind, name: &str) -> ObjectKey {
    ObjectKey::new(kind, "lab", name)
}

impl World {
    fn store(&mut self, key: &ObjectKey, mut body: Value) {
        self.serial += 1;
        let metadata = json!({"uid": format!("uid-{}", self.serial), "generation": 1, "resourceVersion": "1"});
        json_patch::merge(&mut body, &json!({"metadata": metadata}));
        assert!(self.objects.insert(key.clone(), LiveObject::new(key.clone(), body)).is_none(), "{key} exists");
    }

    fn add(&mut self, kind: Kind, name: &str, cluster: &str, owners: &[(Kind, &str)], mut body: Value) {
        let owner = |(kind, name): &(Kind, &str)| json!({"kind": kind.name(), "name": name, "uid": self.objects[&key(*kind, name)].uid()});
        let owners: Vec<_> = owners.iter().map(owner).collect();
        let metadata = json!({"name": name, "namespace": "lab", "labels": {marks::CLUSTER_NAME: cluster}, "ownerReferences": owners});
        let heading = json!({"apiVersion": kind.api().api_version(), "kind": kind.name(), "metadata": metadata});
        json_patch::merge(&mut body, &heading);
        self.store(&key(kind, name), body);
    }

    pub fn add_secret_of_watch(&mut self) {
        self.add(Kind::Secret, &marks::own_name("lab"), "", &[], json!({}));
    }

    /// With no machines yet.
    pub fn add_cluster(&mut self, name: &str) {
        let ours = |spec: Value| json!({"metadata": {"labels": {marks::LAB: "lab"}, "annotations": {marks::PATH: format!("clusters.{name}")}}, "spec": spec});
        let (control_plane, workers) = (&format!("{name}-control-plane"), &format!("{name}-workers"));
        let spec = json!({"infrastructureRef": {"name": name}, "controlPlaneRef": {"name": control_plane}});
        self.add(Kind::Cluster, name, name, &[], ours(spec));
        let cluster = &[(Kind::Cluster, name)];
        self.add(Kind::ProxmoxCluster, name, name, cluster, ours(json!({"ipv4Config": {"prefix": 24}})));
        self.add(Kind::IpPool, &format!("{name}-v4-icip"), name, &[(Kind::ProxmoxCluster, name)], json!({}));
        self.add(Kind::IpPool, &format!("{name}-storage"), name, &[], ours(json!({})));
        self.add(Kind::KubeadmControlPlane, control_plane, name, cluster, ours(json!({"replicas": 3})));
        self.add(Kind::MachineDeployment, workers, name, cluster, ours(json!({"replicas": 3})));
        self.add(Kind::MachineSet, &format!("{workers}-bcdfg"), name, &[(Kind::MachineDeployment, workers)], json!({}));
        let owner = &[(Kind::KubeadmControlPlane, control_plane.as_str())];
        self.add(Kind::Secret, &format!("{name}-ca"), name, owner, json!({"data": {"tls.key": name}}));
    }

    /// As Proxmox and the IPAM provider choose: the lowest VMID and the lowest addresses that no VM has.
    pub fn add_vm(&mut self, dice: &mut Rng, cluster: Option<&'static str>, is_member: bool) -> u32 {
        let random: String =
            (0..5).filter_map(|_| dice.choice(*b"bcdfghjklmnpqrstvwxz2456789")).map(char::from).collect();
        let group = if is_member { "control-plane" } else { "workers-bcdfg" };
        let name = cluster.map_or(format!("nas-{random}"), |cluster| format!("{cluster}-{group}-{random}"));
        let first = if cluster == Some("one") { 10 } else { 100 };
        let is_free = |address: &String| !self.vms.values().any(|vm| vm.addresses.contains(address));
        let free = |subnet| (first..).map(|host| format!("{subnet}.{host}")).find(is_free).unwrap();
        let networks = cluster.map_or(0, |_| 1 + usize::from(!is_member && dice.u8(..4) == 0));
        let addresses = ["192.0.2", "198.51.100"].into_iter().take(networks).map(free).collect();
        let (vmid, node) = ((100..).find(|vmid| !self.vms.contains_key(vmid)).unwrap(), HOSTS[dice.usize(..3)]);
        let uuid = format!("{:032x}", dice.u128(..));
        self.vms.insert(vmid, TrueVm { name, uuid, node, is_running: true, cluster, is_member, addresses });
        vmid
    }

    /// A VM with all its objects, and the name of its machine.
    pub fn add_machine(&mut self, dice: &mut Rng, cluster: &'static str, is_member: bool) -> String {
        let vmid = self.add_vm(dice, Some(cluster), is_member);
        let TrueVm { name, uuid, node, addresses, .. } = &self.vms[&vmid].clone();
        let (kind, labels) = match is_member {
            true => (Kind::KubeadmControlPlane, json!({marks::CONTROL_PLANE: ""})),
            false => (Kind::MachineSet, json!({marks::DEPLOYMENT_NAME: format!("{cluster}-workers")})),
        };
        let spec = json!({"infrastructureRef": {"name": name}, "bootstrap": {"configRef": {"name": name}}});
        let machine = json!({"metadata": {"labels": labels}, "spec": spec});
        self.add(Kind::Machine, name, cluster, &[(kind, &name[..name.len() - 6])], machine);
        let infrastructure = json!({
            "metadata": {"labels": labels},
            "spec": {"virtualMachineID": vmid, "providerID": format!("proxmox://{uuid}")},
            "status": {"proxmoxNode": node, "initialization": {"provisioned": true}, "taskRef": "UPID:forgotten"},
        });
        self.add(Kind::ProxmoxMachine, name, cluster, &[(Kind::Machine, name)], infrastructure);
        self.add(Kind::KubeadmConfig, name, cluster, &[(Kind::Machine, name)], json!({}));
        self.add(Kind::Secret, name, cluster, &[(Kind::KubeadmConfig, name)], json!({"data": {}}));
        for (address, pool) in addresses.iter().zip(["v4-icip", "storage"]) {
            let (claim, pool) = (&format!("{name}-{pool}"), &format!("{cluster}-{pool}"));
            let spec = json!({"spec": {"poolRef": {"name": pool}}});
            self.add(Kind::IpAddressClaim, claim, cluster, &[(Kind::ProxmoxMachine, name)], spec);
            let spec = json!({"spec": {"poolRef": {"name": pool}, "address": address}});
            self.add(Kind::IpAddress, claim, cluster, &[(Kind::IpAddressClaim, claim), (Kind::IpPool, pool)], spec);
        }
        name.clone()
    }

    pub fn edit(&mut self, key: &ObjectKey, patch: &Value) {
        json_patch::merge(&mut self.objects.get_mut(key).unwrap().body, patch);
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &LiveObject> {
        self.objects.values().filter(move |object| object.key.kind == kind)
    }

    pub fn live(&self) -> Live {
        let listing = |kind| (kind, Listing::of(self.all(kind).cloned()));
        Live::of(Backup::KINDS.map(listing).into())
    }

    /// Takes a backup, passes it through its format, and empties the management cluster.
    pub fn lose_management_cluster(&mut self) -> Backup {
        let objects = select::select(&self.live(), "lab", "lab").unwrap();
        let (lab, namespace, taken_at) =
            ("lab".into(), "lab".into(), jiff::Timestamp::from_second(self.serial.into()).unwrap());
        let backup = Backup { lab, namespace, taken_at, server: None, record: Default::default(), objects };
        self.objects.clear();
        format::read("it", &format::write(&backup).unwrap()).unwrap()
    }

    pub fn seen(&self) -> Observation {
        let is_online = |node| Some(node) != self.offline;
        let guest = |vm: &TrueVm| {
            let tags =
                vm.cluster.map(|cluster| [marks::vm_tag("lab", cluster), format!("ip_net0_{}", vm.addresses[0])]);
            Guest {
                node: vm.node.into(),
                name: is_online(vm.node).then(|| vm.name.clone()),
                is_running: vm.is_running && is_online(vm.node),
                tags: tags.into_iter().flatten().collect(),
                ..Guest::default()
            }
        };
        let settings = |(&vmid, vm): (&u32, &TrueVm)| {
            let (name, uuid, network_devices) = (Some(vm.name.clone()), Some(vm.uuid.clone()), vm.addresses.len());
            is_online(vm.node)
                .then(|| (vmid, Vm { vmid, node: vm.node.into(), name, uuid, network_devices, ..Vm::default() }))
        };
        let guests = self.vms.iter().map(|(vmid, vm)| (*vmid, guest(vm))).collect();
        observation(&HOSTS.map(|host| (host, is_online(host))), guests, self.vms.iter().filter_map(settings).collect())
    }

    pub fn with_inputs<T>(&self, backup: &Backup, work: impl FnOnce(&Inputs) -> T) -> T {
        let lost = self.offline.filter(|_| self.is_declared_lost).into_iter().map(str::to_owned).collect();
        let desired =
            Desired { proxmox: Some(WantedProxmox { lost, ..WantedProxmox::default() }), ..Desired::default() };
        work(&Inputs {
            backup,
            live: &self.live(),
            seen: &self.seen(),
            desired: Some(&desired),
            accepted: &self.accepted,
        })
    }

    pub fn plan(&self, backup: &Backup) -> RestorePlan {
        self.with_inputs(backup, plan_restore)
    }

    pub fn write(&mut self, key: &ObjectKey, write: &Write) {
        match write {
            Write::Create(body) => self.store(key, body.clone()),
            Write::Patch(patch) | Write::Status(patch) => self.edit(key, patch),
            Write::Discard(uid) => assert_eq!(self.objects.remove(key).unwrap().uid(), uid),
        }
    }

    /// What the garbage collector would delete, some time after its owners have gone.
    pub fn orphans(&self) -> Vec<ObjectKey> {
        let uids: BTreeSet<&str> = self.objects.values().map(LiveObject::uid).collect();
        let is_orphan = |object: &&LiveObject| {
            let owners = object.items("/metadata/ownerReferences");
            !owners.is_empty() && !owners.iter().any(|owner| uids.contains(owner["uid"].as_str().unwrap()))
        };
        self.objects.values().filter(is_orphan).map(|object| object.key.clone()).collect()
    }
}

pub fn observation(
    hosts: &[(&str, bool)],
    guests: BTreeMap<u32, Guest>,
    machine_vms: BTreeMap<u32, Vm>,
) -> Observation {
    let node = |&(name, online): &(&str, bool)| {
        let (storages, bridges) = (Ok(BTreeMap::new()), Ok(BTreeMap::new()));
        (name.to_owned(), Node { address: None, online, memory_mib: Ok(0), cpus: None, storages, bridges })
    };
    Observation {
        cluster: None,
        quorate: true,
        release: Release::LATEST,
        rights: Default::default(),
        nodes: hosts.iter().map(node).collect(),
        guests: Ok(guests),
        pools: Ok(BTreeSet::new()),
        vmids: BTreeMap::new(),
        machine_vms: machine_vms.into_iter().map(|(vmid, vm)| (vmid, vm.into())).collect(),
        hardware: Default::default(),
    }
}
