//! Whatever Proxmox has, the draft validates.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::manifest::Lab;
use crate::model::proxmox::{Bridge, Drive, Guest, Node, Release, Storage, Vm, VmidState, Volume};

fn findings(text: &str) -> Vec<String> {
    let found = Lab::parse("lab.yaml", text).map_or_else(|found| found, |lab| lab.warnings().to_vec());
    found.iter().map(ToString::to_string).collect()
}

fn draft(seen: &Observation) -> Result<String, String> {
    from_proxmox(seen, CloudImage { url: "https://example.org/1/debian.qcow2".into(), sha512: Some("1".repeat(128)) })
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
    let text = draft(&seen).unwrap();
    for line in
        ["kubernetes: v1.34.7\n", "b: 100 ", "a: 9100\n", "copyFrom: b ", "disk: 49Gi", "[192.0.2.233-192.0.2.244]"]
    {
        assert!(text.contains(line), "{line:?} is not in\n{text}");
    }
}

#[test]
fn three_hosts_get_a_control_plane_machine_each_and_two_do_not() {
    let on = |nodes: &[&str]| draft(&proxmox(nodes, "192.0.2.5/24", "192.0.2.1", Some("kube-v1.35.2"), false)).unwrap();
    let spread = on(&["a", "b", "c", "d"]);
    assert!(spread.contains("replicas: 3 ") && spread.contains("nodes: [d, a, b] "), "{spread}");
    assert!(on(&["a", "b"]).contains("nodes: [b]\n"));
}

fn empty_host(edit: impl FnOnce(&mut Observation)) -> String {
    let mut seen = proxmox(&["pve"], "192.0.2.5/24", "192.0.2.1", Some("windows-11"), false);
    edit(&mut seen);
    let text = draft(&seen).unwrap();
    assert_eq!(findings(&text), [""; 0], "{text}");
    text
}

#[test]
fn an_empty_host_gets_sizes_that_fit_and_vmids_that_are_free() {
    for (memory_mib, free_gib, sizes, is_short) in [
        (65_536, 900, (4, 4, 32, 3), false),
        (15_800, 100, (4, 3, 20, 1), false),
        (11_800, 50, (3, 2, 16, 1), false),
        (7_800, 50, (3, 2, 16, 1), true),
    ] {
        let text = empty_host(|seen| {
            let node = seen.nodes.get_mut("pve").unwrap();
            node.memory_mib = Ok(memory_mib);
            node.storages.iter_mut().flatten().for_each(|(_, storage)| storage.free_gib = free_gib);
            seen.guests = Ok([900, 1050, 9000].map(|vmid| (vmid, Guest::default())).into());
        });
        let lab: serde_json::Value = crate::base::yaml::read(&text).unwrap();
        let (management, cluster) = (&lab["management"], &lab["clusters"]["lab1"]);
        let workers = &cluster["pools"]["workers"];
        let found = [&management["memory"], &workers["memory"], &workers["disk"]].map(|size| size.as_str().unwrap());
        assert_eq!(found, [sizes.0, sizes.1, sizes.2].map(|gib| format!("{gib}Gi")), "{memory_mib}");
        assert_eq!(workers["perNode"]["pve"]["max"], sizes.3);
        assert_eq!(text.contains("CHECK: pve lacks 2 GiB"), is_short, "{text}");
        assert!(management["vmid"] == 901 && cluster["vmidRange"] == "1100-1199" && text.contains("pve: 9001\n"));
    }
}

#[test]
fn a_storage_that_lacks_imports_or_isos_gets_the_command_that_adds_them() {
    for (kind, content, command) in [
        ("dir", &["import", "iso"][..], None),
        ("dir", &["backup", "iso"], Some("pvesm set files --content backup,import,iso")),
        ("btrfs", &["import"], Some("pvesm set files --content import,iso")),
        ("zfspool", &["rootdir"], Some("pvesm add dir files --path /var/lib/labform --content import,iso")),
    ] {
        let text = empty_host(|seen| {
            let storages = seen.nodes.get_mut("pve").unwrap().storages.as_mut().unwrap();
            let content = content.iter().map(|content| (*content).to_owned()).collect();
            storages.insert("files".into(), Storage { kind: kind.into(), content, ..storages["0700"].clone() });
        });
        assert_eq!(
            text.lines().find_map(|line| line.strip_prefix("# CHECK: first, as root on a node, run: ")),
            command
        );
        assert!(text.contains("        storage: files "), "{text}");
    }
    assert!(empty_host(|seen| seen.release = Release(8, 2)).contains("upgrade Proxmox VE 8.2 to 8.4"));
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
        let text = draft(&proxmox(&nodes, address, gateway, template, shared)).unwrap();
        prop_assert_eq!(findings(&text), [""; 0], "{}", text);
        let (before, after) = text.split_once("# management:").unwrap_or((&text, ""));
        if let Some((management, rest)) = after.split_once("\n\n") {
            let uncommented = format!("{before}management:{}\n\n{rest}", management.replace("\n# ", "\n"));
            prop_assert_eq!(findings(&uncommented), [""; 0], "{}", uncommented);
        }
    }
}
