//! The two kinds of VM that labform starts itself: that of a bake, and the management VM.

use serde_json::json;

use super::user_data::{self, Node, Recipe};
use crate::base::digest;
use crate::base::path::Path;
use crate::base::version::Version;
use crate::manifest::spec;
use crate::model::proxmox::{Bake, Image, SeedPurpose, StaticAddress, VmNetwork, WantedManagement};

/// Frozen: templates store it. It covers the manifest and not the scripts, so that mending one outdates no template.
fn short_digest(inputs: &serde_json::Value) -> String {
    digest::of_json(inputs).chars().take(16).collect()
}

pub fn bake(lab: &spec::Lab, name: &str, bake: &spec::Bake, kubernetes: &Version) -> Option<Bake> {
    let checksum = bake.image.sha256.as_deref().or(bake.image.sha512.as_deref())?.to_ascii_lowercase();
    let packages: Vec<String> = bake.packages.iter().map(ToString::to_string).collect();
    let mut sorted = packages.clone();
    sorted.sort();
    sorted.dedup();
    let recipe = short_digest(&json!([checksum, sorted, bake.commands]));
    let (network, network_path) = bake_network(lab, name, bake)?;
    Some(Bake {
        image: Image {
            url: bake.image.url.to_string(),
            checksum,
            storage: bake.image.storage.to_string(),
            format: None,
        },
        user_data: user_data::bake(&Recipe { kubernetes, packages: &packages, commands: &bake.commands }, &recipe),
        recipe,
        iso_storage: bake.iso_storage.as_deref().map(str::to_owned),
        borrows_address: bake.network.is_none() && lab.management.is_some(),
        network,
        network_path,
    })
}

/// Its own; or the management VM's; or DHCP on the bridge of a cluster, if possible one that uses the template.
fn bake_network(lab: &spec::Lab, name: &str, bake: &spec::Bake) -> Option<(VmNetwork, Path)> {
    if let Some(own) = &bake.network {
        return Some((network(own), Path::parse("templates").join(name).join("bake").join("network")));
    }
    if let Some(management) = &lab.management {
        return Some((network(&management.network), Path::parse("management.network")));
    }
    let (cluster, spec) = lab.clusters.iter().min_by_key(|(_, cluster)| *cluster.template != *name)?;
    let (bridge, vlan) = (spec.network.bridge.to_string(), spec.network.vlan.map(|tag| tag.0));
    Some((VmNetwork { bridge, vlan, address: None }, Path::parse("clusters").join(cluster).join("network")))
}

fn network(spec: &spec::VmNetwork) -> VmNetwork {
    let address =
        spec.address.zip(spec.gateway).map(|(cidr, gateway)| StaticAddress { cidr, gateway, dns: spec.dns.clone() });
    VmNetwork { bridge: spec.bridge.to_string(), vlan: spec.vlan.map(|tag| tag.0), address }
}

pub fn management(lab: &spec::Lab) -> Option<WantedManagement> {
    let spec = lab.management.as_ref()?;
    let kubernetes = lab.version_of(lab.templates.get(&*spec.template)?)?;
    let (address, id) = (spec.network.address?.addr(), short_digest(&json!([&*lab.name, spec.vmid.0])));
    let ssh_keys: Vec<String> = spec.ssh_keys.iter().map(ToString::to_string).collect();
    let hostname = SeedPurpose::Management.name();
    let node =
        Node { hostname, kubernetes, address, pods: spec.pods(), services: spec.services(), ssh_keys: &ssh_keys };
    Some(WantedManagement {
        node: spec.node.to_string(),
        vmid: spec.vmid.0,
        template: spec.template.to_string(),
        kubernetes: kubernetes.clone(),
        network: network(&spec.network),
        address,
        cores: spec.cores.map_or(2, |cores| cores.0.into()),
        memory_mib: spec.memory().0,
        disk_gib: spec.disk().0 / 1024,
        user_data: user_data::management(&node, &id),
        id,
    })
}
