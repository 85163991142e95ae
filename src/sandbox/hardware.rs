//! The Proxmox cluster that a manifest assumes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::Generation;
use super::proxmox::{NodeSetup, Setup, StorageSetup, TemplateSetup};
use crate::base::address::advance;
use crate::manifest::spec::Lab;

const LOCAL: &str = "local";
const USUAL_MTU: u32 = 1500;
/// A storage whose name holds one of these words is shared, and of this type.
const SHARED: [(&str, &str); 6] =
    [("cephfs", "cephfs"), ("ceph", "rbd"), ("rbd", "rbd"), ("nfs", "nfs"), ("cifs", "cifs"), ("shared", "nfs")];

pub fn setup(lab: &Lab, generation: Generation, request_log: std::path::PathBuf) -> Setup {
    let mut names: Vec<_> = lab.nodes().map(|(name, _)| name.clone()).collect();
    if names.is_empty() {
        names.push("pve".to_owned());
    }
    let cpus = lab.templates.values().filter_map(|template| template.cpu.as_deref());
    let cluster_name = lab.proxmox.as_ref().and_then(|proxmox| proxmox.cluster.as_ref());
    Setup {
        cluster_name: Some(cluster_name.map_or("sandbox".to_owned(), ToString::to_string)),
        storages: storages(lab, &names),
        nodes: names.into_iter().zip(host_addresses(lab)).map(|(name, address)| NodeSetup { name, address }).collect(),
        bridges: bridges(lab),
        mappings: lab.templates.values().flat_map(|template| &template.pci).map(ToString::to_string).collect(),
        cpu_models: cpus.filter_map(|cpu| cpu.strip_prefix("custom-")).map(str::to_owned).collect(),
        templates: templates(lab),
        generation,
        request_log: Some(request_log),
    }
}

/// A bridge states an MTU only if some device needs more than the usual one.
fn bridges(lab: &Lab) -> BTreeMap<String, Option<u32>> {
    let mut bridges = BTreeMap::from([("vmbr0".to_owned(), None)]);
    for cluster in lab.clusters.values() {
        let further = cluster.pools.values().flat_map(|pool| &pool.networks).map(|it| (&it.bridge, &it.mtu));
        for (name, mtu) in further.chain([(&cluster.network.bridge, &cluster.network.mtu)]) {
            let most = bridges.entry(name.to_string()).or_default();
            *most = mtu.as_ref().map(|mtu| mtu.0).filter(|mtu| *mtu > USUAL_MTU).max(*most);
        }
    }
    for (network, _) in lab.vm_networks() {
        bridges.entry(network.bridge.to_string()).or_default();
    }
    bridges
}

/// Addresses that the lab does not use: beside its machines while there is room, then in documentation ranges.
fn host_addresses(lab: &Lab) -> impl Iterator<Item = IpAddr> {
    let spare = [(Ipv4Addr::new(192, 0, 2, 0).into(), 24), (Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0).into(), 64)];
    let subnets = lab.clusters.values().map(|cluster| cluster.network.subnet);
    let subnets = subnets.chain(spare.into_iter().filter_map(|(address, prefix)| IpNet::new(address, prefix).ok()));
    let members = |subnet: IpNet| {
        let all = (11..10_000).map_while(move |steps| advance(subnet.network(), steps));
        all.take_while(move |&address| address < subnet.broadcast())
    };
    let is_used = |address: IpAddr| {
        let is_of_vm = lab.vm_networks().any(|(network, _)| network.address.is_some_and(|own| own.addr() == address));
        is_of_vm
            || lab.clusters.values().any(|cluster| {
                [cluster.network.gateway, cluster.control_plane.endpoint].contains(&address)
                    || cluster.network.dns.contains(&address)
                    || cluster.network.addresses.iter().any(|range| range.contains(address))
            })
    };
    let mut seen = BTreeSet::new();
    subnets.flat_map(members).filter(move |&address| seen.insert(address) && !is_used(address))
}

fn storages(lab: &Lab, all_nodes: &[String]) -> Vec<StorageSetup> {
    #[derive(Default)]
    struct Need<'a> {
        content: BTreeSet<&'a str>,
        nodes: BTreeSet<&'a String>,
        shared: bool,
    }
    let mut needs: BTreeMap<&str, Need> = BTreeMap::new();
    needs.insert(LOCAL, Need { content: ["iso", "import"].into(), nodes: all_nodes.iter().collect(), shared: false });
    for (name, node) in lab.nodes() {
        let need = needs.entry(&node.storage).or_default();
        need.content.insert("images");
        need.nodes.insert(name);
        need.shared |= lab.templates.values().any(|template| template.is_shared() && template.vmids.contains_key(name));
    }
    // Proxmox migrates a ZFS disk only into ZFS, so a copy between the two kinds goes through a directory.
    let kinds: BTreeSet<bool> = lab.nodes().map(|(_, node)| node.storage.contains("zfs")).collect();
    if kinds.len() > 1 && lab.templates.values().any(|template| template.copy_from.is_some() || template.from.is_some())
    {
        needs.entry(LOCAL).or_default().content.insert("images");
    }
    let images = lab.templates.values().filter_map(|template| Some((&template.image.as_ref()?.storage, "import")));
    let bakes = lab.templates.values().filter_map(|template| template.bake.as_ref());
    let isos = bakes.clone().filter_map(|bake| Some((bake.iso_storage.as_ref()?, "iso")));
    for (storage, content) in images.chain(bakes.map(|bake| (&bake.image.storage, "import"))).chain(isos) {
        let need = needs.entry(storage).or_default();
        need.content.insert(content);
        need.nodes.extend(all_nodes);
    }
    let storage = |(id, need): (&str, Need)| {
        let named = SHARED.iter().find(|(word, _)| id.to_lowercase().contains(word)).map(|(_, kind)| *kind);
        let kind = named.unwrap_or(match (need.shared, need.content.iter().any(|content| *content != "images")) {
            (true, _) => "nfs",
            (false, true) => "dir",
            (false, false) if id.contains("zfs") => "zfspool",
            (false, false) => "lvmthin",
        });
        let shared = need.shared || named.is_some();
        StorageSetup {
            id: id.to_owned(),
            kind: kind.to_owned(),
            shared,
            content: need.content.into_iter().map(str::to_owned).collect(),
            nodes: if shared { all_nodes.to_vec() } else { need.nodes.into_iter().cloned().collect() },
        }
    };
    needs.into_iter().map(storage).collect()
}

/// Those that labform does not make.
fn templates(lab: &Lab) -> Vec<TemplateSetup> {
    let bridge = lab.clusters.values().next().map_or("vmbr0", |cluster| &cluster.network.bridge);
    let mut existing = Vec::new();
    for (name, template) in lab.templates.iter().filter(|(_, template)| !template.is_made()) {
        for (node, vmid) in template.vmids.iter() {
            let is_source = template.copy_from.as_ref().is_none_or(|source| **source == **node);
            existing.extend(lab.node(node).filter(|_| is_source).map(|host| TemplateSetup {
                node: node.clone(),
                vmid: vmid.0,
                name: name.clone(),
                storage: host.storage.to_string(),
                bridge: bridge.to_owned(),
            }));
        }
    }
    existing
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setup_of(text: &str) -> Setup {
        let lab = crate::manifest::Lab::parse("lab.yaml", text).unwrap();
        setup(lab.spec(), Generation::default(), "requests.log".into())
    }

    #[test]
    fn hosts_keep_clear_of_the_labs_addresses_and_only_the_source_template_exists() {
        let text = include_str!("../../lab.yaml").replace("192.0.2.31-192.0.2.50", "192.0.2.12-192.0.2.29");
        let setup = setup_of(&text);
        let addresses: Vec<_> = setup.nodes.iter().map(|node| node.address.to_string()).collect();
        assert_eq!(addresses, ["192.0.2.11", "192.0.2.31"]);
        assert_eq!(setup.templates.iter().map(|template| template.vmid).collect::<Vec<_>>(), [101]);
        assert!(setup.storages.iter().all(|storage| !storage.shared));
    }

    #[test]
    fn the_bridges_and_mappings_that_a_lab_names_exist_and_its_variants_do_not() {
        let setup = setup_of(include_str!("../../labs/three-hosts.yaml"));
        assert_eq!(setup.bridges, [("vmbr0".into(), None), ("vmbr1".into(), Some(9000))].into());
        assert_eq!(setup.mappings, ["gpu".into()].into());
        assert_eq!(setup.templates.iter().map(|template| template.vmid).collect::<Vec<_>>(), [9001]);
    }

    #[test]
    fn a_shared_template_makes_its_storage_shared_whatever_its_name() {
        let setup = setup_of(&include_str!("../../labs/full.yaml").replace("ceph", "tank"));
        let storages: Vec<_> = setup.storages.iter().map(|storage| (storage.id.as_str(), storage.shared)).collect();
        assert_eq!(storages, [("local", false), ("tank", true)]);
        assert_eq!(setup.templates.iter().map(|template| template.vmid).collect::<Vec<_>>(), [9000]);
    }
}
