//! What the lab wants of Proxmox itself.

use super::seeds;
use crate::base::path::Path;
use crate::manifest::spec;
use crate::model::proxmox::{Hardware, Image, TemplateOrigin, WantedNode, WantedProxmox, WantedTemplate};

pub fn wanted(lab: &spec::Lab) -> Option<WantedProxmox> {
    let proxmox = lab.proxmox.as_ref()?;
    let node = |node: &spec::ProxmoxNode| WantedNode {
        storage: node.storage.to_string(),
        maintenance: node.is_in_maintenance(),
    };
    // Of two clusters that share a pool, the first names it.
    let pools = lab.clusters.iter().rev().filter_map(|(name, cluster)| {
        Some((cluster.resource_pool.as_ref()?.to_string(), Path::parse("clusters").join(name).join("resourcePool")))
    });
    let start_on_boot = lab.clusters.is_empty() || lab.clusters.values().any(spec::Cluster::starts_on_boot);
    Some(WantedProxmox {
        cluster: proxmox.cluster.as_deref().map(str::to_owned),
        memory_overcommit: memory_overcommit(lab),
        credentials_secret: lab.credentials_secret(),
        nodes: proxmox.nodes.iter().map(|(name, spec)| (name.clone(), node(spec))).collect(),
        lost: lab.nodes().filter(|(_, node)| node.is_lost()).map(|(name, _)| name.clone()).collect(),
        templates: lab
            .templates
            .iter()
            .filter_map(|(name, spec)| Some((name.clone(), template(lab, name, spec, start_on_boot)?)))
            .collect(),
        management: seeds::management(lab),
        pools: pools.collect(),
        has_more_networks: lab
            .clusters
            .values()
            .flat_map(|cluster| cluster.pools.values())
            .any(|pool| !pool.networks.is_empty()),
    })
}

/// In percent.
pub fn memory_overcommit(lab: &spec::Lab) -> u32 {
    lab.proxmox.as_ref().and_then(|proxmox| proxmox.memory_overcommit).map_or(100, |percent| percent.0)
}

fn template(lab: &spec::Lab, name: &str, spec: &spec::Template, start_on_boot: bool) -> Option<WantedTemplate> {
    let kubernetes = lab.version_of(spec)?;
    let origin = match (&spec.from, &spec.copy_from, &spec.image) {
        _ if let Some(bake) = &spec.bake => TemplateOrigin::Bake(seeds::bake(lab, name, bake, kubernetes)?.into()),
        (Some(base), ..) => TemplateOrigin::Variant { base: base.to_string(), hardware: hardware(spec) },
        (None, Some(node), _) => TemplateOrigin::CopyFrom(node.to_string()),
        (None, None, Some(image)) => TemplateOrigin::Image(Image {
            url: image.url.to_string(),
            checksum: image.sha256.to_ascii_lowercase(),
            storage: image.storage.to_string(),
            format: image.format.as_deref().map(str::to_owned),
        }),
        (None, None, None) => TemplateOrigin::Existing,
    };
    Some(WantedTemplate {
        kubernetes: kubernetes.clone(),
        vmids: spec.vmids.iter().map(|(node, vmid)| (node.clone(), vmid.0)).collect(),
        origin,
        shared: spec.is_shared(),
        start_on_boot,
    })
}

fn hardware(variant: &spec::Template) -> Hardware {
    Hardware {
        cpu: variant.cpu.as_deref().map(str::to_owned),
        disks_gib: variant.disks.iter().map(|disk| disk.size.0 / 1024).collect(),
        pci: variant.pci.iter().map(ToString::to_string).collect(),
    }
}
