//! The management VM, and the networks of the VMs that labform starts itself.

use ipnet::IpNet;

use super::subnet::{self, is_host};
use super::{Findings, bake, machines};
use crate::base::address::AddressRange;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::manifest::resolve::unknown_reference;
use crate::manifest::spec;
use crate::model::compatibility::{self, INSTALLED_CLUSTER_API, Purpose};

/// kubeadm's least, and what the providers take beside it.
const LEAST_MEMORY_MIB: u64 = 3072;

pub fn check(lab: &spec::Lab, found: &mut Vec<Diagnostic>) {
    lab.vm_networks().for_each(|(network, path)| check_network(network, &path, found));
    let Some(management) = &lab.management else { return };
    let path = Path::parse("management");
    if lab.node(&management.node).is_none() {
        let declared = lab.nodes().map(|(name, _)| name);
        found.add(unknown_reference(&path.join("node"), &management.node, "proxmox.nodes", declared));
    }
    check_template(lab, management, &path.join("template"), found);
    machines::check_sizes(management.memory(), LEAST_MEMORY_MIB, management.disk(), &path, found);
    bake::check_disk(lab, &management.template, management.disk(), &path, found);
    if management.network.address.is_none() {
        let at = path.join("network");
        let fix = "add a free one, such as `address: 192.0.2.20/24`, with `gateway` and `dns`";
        found.error("missing-key", &at, format!("`{at}` lacks `address`"), fix);
    }
    check_inner_ranges(lab, management, &path, found);
}

fn check_template(lab: &spec::Lab, management: &spec::Management, at: &Path, found: &mut Vec<Diagnostic>) {
    let (name, node) = (&management.template, &*management.node);
    let Some(template) = lab.templates.get(&**name) else {
        return found.add(unknown_reference(at, name, "templates", lab.templates.keys()));
    };
    if !template.is_shared() && !template.vmids.contains_key(node) && lab.node(node).is_some() {
        let fix = format!("add `{node}` to `templates.{name}.vmids`");
        found.error("template-not-on-node", at, format!("template {name} has no VMID on {node}"), fix);
    }
    let cluster_api = INSTALLED_CLUSTER_API.parse().ok();
    let versions = cluster_api.as_ref().zip(lab.version_of(template));
    if let Some((message, _)) = versions.and_then(|(api, own)| compatibility::untested(api, own, Purpose::Management)) {
        found.warning("untested-version", at, message, "give the management VM a template of such a version");
    }
}

fn check_network(network: &spec::VmNetwork, path: &Path, found: &mut Vec<Diagnostic>) {
    let Some((address, subnet)) = network.address.zip(network.subnet()) else {
        if (network.gateway.is_some() || !network.dns.is_empty()) && path.segments().len() > 2 {
            let fix = "add `address`, or remove `gateway` and `dns` to take all three from DHCP";
            found.error("missing-key", path, format!("`{path}` lacks `address`"), fix);
        }
        return;
    };
    if !is_host(subnet, address.addr().into()) {
        let fix = "write the VM's own address with the subnet's prefix length, such as `192.0.2.20/24`";
        return found.add(subnet::outside(subnet, &path.join("address"), address.addr(), fix));
    }
    match network.gateway {
        None => found.error(
            "missing-key",
            path,
            format!("`{path}` lacks `gateway`"),
            "add it, such as `gateway: 192.0.2.1`",
        ),
        Some(gateway) if !is_host(subnet, gateway) => {
            let fix = "correct the gateway or `address`";
            found.add(subnet::outside(subnet, &path.join("gateway"), format!("the gateway {gateway}"), fix));
        }
        Some(_) => {}
    }
    if network.dns.is_empty() {
        found.error("missing-key", path, format!("`{path}` lacks `dns`"), "add it, such as `dns: [192.0.2.1]`");
    }
}

/// Cluster API must reach each cluster's endpoint from a pod, so neither range may hide one.
fn check_inner_ranges(lab: &spec::Lab, management: &spec::Management, path: &Path, found: &mut Vec<Diagnostic>) {
    let network = &management.network;
    let mut outer: Vec<(AddressRange, Path)> =
        network.subnet().map(|subnet| (subnet.into(), path.join("network").join("address"))).into_iter().collect();
    outer.extend(network.dns.iter().map(|dns| ((*dns).into(), path.join("network").join("dns"))));
    for (name, cluster) in lab.clusters.iter() {
        let at = Path::parse("clusters").join(name).join("controlPlane").join("endpoint");
        outer.push((cluster.control_plane.endpoint.into(), at));
    }
    for (key, range, longest) in [("pods", management.pods(), 24), ("services", management.services(), 28)] {
        let (at, inner) = (path.join(key), AddressRange::from(IpNet::from(range)));
        if range.prefix_len() > longest {
            found.error("invalid-value", &at, format!("{range} is too small"), format!("use a /{longest} or larger"));
        } else if let Some((_, other)) = outer.iter().find(|(other, _)| other.overlaps(&inner)) {
            let message = format!("`{at}` is {range}, which overlaps `{other}`");
            found.error("address-overlap", &at, message, "set it to a private range that your network does not use");
        }
        outer.push((inner, at));
    }
}
