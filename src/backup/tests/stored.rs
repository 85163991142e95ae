//! Backups as earlier releases wrote them. Never rewrite one: add a file for each new format version.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::world::{World, observation};
use crate::backup::plan_restore;
use crate::model::kind::Kind;
use crate::model::proxmox::{Guest, Vm};
use crate::model::restore::{ClusterState, Inputs};
use crate::reconcile::backup::open;

/// It was taken of a lab with two workers, under the real Cluster API, CAPMOX and IPAM provider.
#[test]
fn a_backup_of_version_1_still_opens_and_is_restored() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/backups");
    let backup = &open(&folder.join("version-1.age"), &folder.join("key.txt")).unwrap();
    assert_eq!((&*backup.lab, &*backup.namespace), ("homelab-001", "test-001"));
    let (mut guests, mut vms) = (BTreeMap::new(), BTreeMap::new());
    for machine in backup.objects.all(Kind::ProxmoxMachine) {
        let (vmid, name) = (machine.number("/spec/virtualMachineID").unwrap(), Some(machine.key.name.clone()));
        let uuid = machine.text("/spec/providerID").unwrap().strip_prefix("proxmox://").map(str::to_owned);
        guests.insert(vmid, Guest { node: "pv1-1".into(), name: name.clone(), is_running: true, ..Guest::default() });
        vms.insert(vmid, Vm { vmid, node: "pv1-1".into(), name, uuid, ..Vm::default() });
    }
    let (seen, accepted, mut world) =
        (&observation(&[("pv1-1", true)], guests, vms), &BTreeSet::new(), World::default());
    let mut stage = || {
        let plan = plan_restore(&Inputs { backup, live: &world.live(), seen, desired: None, accepted });
        assert_eq!(plan.diagnostics, []);
        plan.writes.iter().for_each(|(key, write)| world.write(key, write));
        plan.clusters[0].state
    };
    let (absent, unfinished) = (ClusterState::Absent, ClusterState::Unfinished);
    assert_eq!([(); 5].map(|()| stage()), [absent, unfinished, unfinished, unfinished, ClusterState::Restored]);

    let mut addresses: Vec<_> = world.all(Kind::IpAddress).filter_map(|it| it.text("/spec/address")).collect();
    addresses.sort();
    assert_eq!(addresses, ["192.0.2.31", "192.0.2.32", "192.0.2.33"]);
    let secrets: Vec<_> = world.all(Kind::Secret).map(|secret| secret.key.name.as_str()).collect();
    assert!(
        ["capmox", "lab1-ca", "lab1-etcd", "lab1-proxy", "lab1-sa"].iter().all(|it| secrets.contains(it)),
        "{secrets:?}"
    );
    assert_eq!([Kind::Machine, Kind::KubeadmConfig].map(|kind| world.all(kind).count()), [3, 3]);
}
