//! Whatever Proxmox has, the draft validates.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::manifest::Lab;
use crate::model::proxmox::{Bridge, Drive, Node, Release, Storage, Vm, VmidState, Volume};

fn findings(text: &str) -> Vec<String> {
    let found = Lab::parse("lab.yaml", text).map_or_else(|found| found, |lab| lab.warnings().to_vec());
    found.iter().map(ToString::to_string).collect()
}

fn proxmox(nodes: &[&str], address: &str, gateway: &str, template: Option<&str>, shared: bool) -> Observation {
    let content = ["images".to_owned()].into();
    let storage =
        Storage { kind: "rbd".into(), content, active: true, shared, thin: true, total_gib: 99, free_gib: 99 };
    let node = Node {
        cpus: None,
        address: None,
        online: true,
        memory_mib: Ok(16 << 10),
        storages: Ok([("0700".to_owned(), storage)].into()),
        bridges: Ok([(
            "vmbr1".to_owned(),
            Bridge { address: address.parse().ok(), gateway: gateway.parse().ok(), mtu: None },
        )]
        .into()),
    };
    let disk = Drive::Disk(Volume { storage: "0700".into(), name: "base-100-disk-0".into(), size_mib: Some(50_000) });
    let template = template.map(|name| {
        let (node, name, drives) = (nodes[nodes.len() - 1].into(), Some(name.into()), [("scsi0".into(), disk)].into());
        (100, Ok(VmidState::Vm(Box::new(Vm { vmid: 100, node, name, is_template: true, drives, ..Vm::default() }))))
    });
    Observation {
        cluster: Some("yes".into()),
        quorate: true,
        release: Release::LATEST,
        rights: Default::default(),
        nodes: nodes.iter().map(|&name| (name.to_owned(), node.clone())).collect(),
        guests: Ok(BTreeMap::new()),
        pools: Ok(Default::default()),
        vmids: template.into_iter().collect(),
        machine_vms: BTreeMap::new(),
        hardware: Default::default(),
    }
}

#[test]
fn the_starter_validates_without_a_warning() {
    assert_eq!(findings(&starter()), [""; 0]);
}

#[test]
fn the_draft_takes_version_disk_and_addresses_from_proxmox() {
    let seen = proxmox(&["a", "b"], "192.0.2.245/24", "192.0.2.1", Some("ubuntu-2404-kube-v1.34.7"), false);
    let text = from_proxmox(&seen).unwrap();
    for line in
        ["kubernetes: v1.34.7\n", "b: 100 ", "a: 9100\n", "copyFrom: b ", "disk: 49Gi", "[192.0.2.233-192.0.2.244]"]
    {
        assert!(text.contains(line), "{line:?} is not in\n{text}");
    }
}

#[test]
fn three_hosts_get_a_control_plane_machine_each_and_two_do_not() {
    let draft = |nodes: &[&str]| {
        from_proxmox(&proxmox(nodes, "192.0.2.5/24", "192.0.2.1", Some("kube-v1.35.2"), false)).unwrap()
    };
    let spread = draft(&["a", "b", "c", "d"]);
    assert!(spread.contains("replicas: 3 ") && spread.contains("nodes: [d, a, b] "), "{spread}");
    assert!(draft(&["a", "b"]).contains("nodes: [b]\n"));
}

proptest! {
    #![proptest_config(crate::base::seeded(256))]

    #[test]
    fn every_draft_validates_without_a_warning(
        nodes in prop::sample::subsequence(vec!["pve", "PVE-2", "no", "12", "1e3", "null"], 1..=6),
        (address, gateway) in prop::sample::select(vec![
            ("192.0.2.5/24", "192.0.2.254"), ("192.0.2.5/29", "192.0.2.1"), ("192.0.2.5/32", "198.51.100.1"),
            ("192.0.2.1/24", ""), ("10.100.0.2/16", "10.100.0.1"), ("10.0.0.2/8", "10.0.0.1"), ("", ""),
            ("2001:db8::2/64", "2001:db8::1"), ("192.0.2.5/24", "198.51.100.1"),
        ]),
        template in prop::option::of(prop::sample::select(vec!["kube-v1.35.2", "kube-1.28.1", "debian-12.1.0", "a\nb: #"])),
        shared: bool,
    ) {
        let text = from_proxmox(&proxmox(&nodes, address, gateway, template, shared)).unwrap();
        prop_assert_eq!(findings(&text), [""; 0], "{}", text);
    }
}
