//! Addresses, within a cluster and across all of them.

use std::collections::BTreeSet;

use super::subnet::{self, is_host};
use super::{Findings, pool_networks};
use crate::base::address::AddressRange;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::manifest::spec;

pub fn check(lab: &spec::Lab, found: &mut Vec<Diagnostic>) {
    let mut claims = Vec::new();
    let mut subnets = Vec::new();
    let mut inner_ranges = Vec::new();
    for (name, cluster) in lab.clusters.iter() {
        let path = Path::parse("clusters").join(name);
        if !check_cluster(cluster, &path, found) {
            continue;
        }
        let (network, at) = (&cluster.network, path.join("network"));
        let claim = |range, path, role| Claim { range, path, role, cluster: name };
        let listed = network.addresses.iter().enumerate();
        claims.extend(listed.map(|(i, range)| claim(*range, at.join("addresses").join(i), Role::Machines)));
        claims.push(claim(
            cluster.control_plane.endpoint.into(),
            path.join("controlPlane").join("endpoint"),
            Role::Endpoint,
        ));
        claims.push(claim(network.gateway.into(), at.join("gateway"), Role::Gateway));
        claims.extend(
            network.dns.iter().enumerate().map(|(i, dns)| claim((*dns).into(), at.join("dns").join(i), Role::Server)),
        );
        subnets.push((AddressRange::from(network.subnet), at.join("subnet")));
        subnets.push((cluster.control_plane.endpoint.into(), path.join("controlPlane").join("endpoint")));
        if let Some(balancer) = &network.load_balancer {
            let at = at.join("loadBalancer");
            for (i, range) in balancer.addresses.iter().enumerate() {
                claims.push(claim(*range, at.join("addresses").join(i), Role::Endpoint));
                subnets.extend(balancer.bgp.as_ref().map(|_| (*range, at.join("addresses").join(i))));
            }
            for (i, peer) in balancer.bgp.iter().flat_map(|bgp| &bgp.peers).enumerate() {
                claims.push(claim(
                    peer.address.into(),
                    at.join("bgp").join("peers").join(i).join("address"),
                    Role::Server,
                ));
            }
        }
        let mut others =
            Vec::from_iter(network.ipv6.iter().map(|ipv6| (ipv6.subnet, &ipv6.addresses, at.join("ipv6"))));
        claims.extend(
            network.ipv6.iter().map(|ipv6| claim(ipv6.gateway.into(), at.join("ipv6").join("gateway"), Role::Gateway)),
        );
        for (name, pool) in cluster.pools.iter() {
            let path = path.join("pools").join(name);
            pool_networks::check(&pool.networks, network, &path, found);
            for (i, further) in pool.networks.iter().enumerate().take(pool_networks::MOST_NETWORKS) {
                let at = path.join("networks").join(i);
                let routers = further.routes.iter().enumerate();
                claims
                    .extend(routers.map(|(i, route)| {
                        claim(route.via.into(), at.join("routes").join(i).join("via"), Role::Router)
                    }));
                others.push((further.subnet, &further.addresses, at));
            }
        }
        for (subnet, addresses, at) in others {
            let listed = addresses.iter().enumerate();
            claims.extend(listed.map(|(i, range)| claim(*range, at.join("addresses").join(i), Role::Machines)));
            subnets.push((subnet.into(), at.join("subnet")));
        }
        for (key, ranges) in [("pods", network.pod_ranges()), ("services", network.service_ranges())] {
            inner_ranges.extend(ranges.into_iter().map(|range| (range, at.join(key))));
        }
    }
    let mut baking = BTreeSet::new();
    for (network, at) in lab.vm_networks() {
        let Some(address) = network.address.map(|address| std::net::IpAddr::from(address.addr())) else { continue };
        let claim = |range, path, role| Claim { range, path, role, cluster: "" };
        // Bakes take turns, so they may share an address.
        if at.segments().len() == 2 || baking.insert(address) {
            claims.push(claim(address.into(), at.join("address"), Role::Endpoint));
        }
        let is_known = |claims: &[Claim], range: AddressRange| {
            claims.iter().any(|known| known.range == range && matches!(known.role, Role::Gateway | Role::Server))
        };
        for (key, server) in
            network.gateway.iter().map(|it| ("gateway", it)).chain(network.dns.iter().map(|it| ("dns", it)))
        {
            if !is_known(&claims, (*server).into()) {
                claims.push(claim((*server).into(), at.join(key), Role::Server));
            }
        }
    }
    check_claims(claims, found);
    // Clusters may share a pod or service range, which is private to each, but none may hide a real network.
    for (inner, path) in &inner_ranges {
        if let Some((_, outer)) = subnets.iter().find(|(subnet, _)| subnet.overlaps(&(*inner).into())) {
            let message = format!("`{path}` is {inner}, which overlaps `{outer}`");
            found.error("address-overlap", path, message, "set it to a private range that your network does not use");
        }
    }
}

/// Returns false for an address of the wrong family, and the checks across clusters then skip the cluster.
fn check_cluster(cluster: &spec::Cluster, cluster_path: &Path, found: &mut Vec<Diagnostic>) -> bool {
    let (network, path) = (&cluster.network, cluster_path.join("network"));
    let subnet = network.subnet.trunc();
    let endpoint = cluster.control_plane.endpoint;
    let endpoint_path = cluster_path.join("controlPlane").join("endpoint");
    if let Some(error) = wrong_family(cluster, cluster_path) {
        found.add(error);
        return false;
    }
    if network.dns.is_empty() {
        found.error(
            "missing-key",
            &path.join("dns"),
            format!("`{path}` lacks `dns`"),
            "add it, such as `dns: [192.0.2.1]`",
        );
    }
    let ipv4 = (subnet, network.gateway, &network.addresses, "192.0.2.31-192.0.2.50", path.clone());
    let ipv6 = network
        .ipv6
        .iter()
        .map(|ipv6| (ipv6.subnet, ipv6.gateway, &ipv6.addresses, "2001:db8::100-2001:db8::1ff", path.join("ipv6")));
    for (subnet, gateway, addresses, example, path) in [ipv4].into_iter().chain(ipv6) {
        subnet::check_addresses(subnet, addresses, example, &path, found);
        if !is_host(subnet, gateway) {
            let fix = "correct the gateway or `subnet`";
            found.add(subnet::outside(subnet, &path.join("gateway"), format!("the gateway {gateway}"), fix));
        }
    }
    if cluster.control_plane.has_kube_vip() && cluster.control_plane.bgp.is_none() && !is_host(subnet, endpoint) {
        let fix = "ARP reaches only the subnet: pick a free address in it, or add `bgp`";
        found.add(subnet::outside(subnet, &endpoint_path, format!("the endpoint {endpoint}"), fix));
    }
    subnet::check_mtu(network.mtu.map(|mtu| mtu.0), &path, found);
    check_inner_ranges(network, &path, found);
    if cluster.control_plane.bgp.as_ref().is_some_and(|bgp| bgp.peers.is_empty()) {
        let fix = "add one, such as `peers: [{address: 192.0.2.1, as: 64513}]`";
        found.error(
            "missing-key",
            &cluster_path.join("controlPlane").join("bgp"),
            "BGP has no peer to announce to",
            fix,
        );
    }
    true
}

fn wrong_family(cluster: &spec::Cluster, path: &Path) -> Option<Diagnostic> {
    let (network, at) = (&cluster.network, path.join("network"));
    let has_ipv6 = |ranges: &[ipnet::IpNet]| ranges.iter().any(|range| range.addr().is_ipv6());
    let (first, second) = if has_ipv6(&network.pods) { ("pods", "services") } else { ("services", "pods") };
    let only_ipv4 = "labform builds IPv4 and dual-stack clusters, so this must be IPv4".to_owned();
    let (at, message, fix) = if network.subnet.addr().is_ipv6() {
        (at.join("subnet"), only_ipv4, "use IPv4 here, and put IPv6 under `network.ipv6`".to_owned())
    } else if cluster.control_plane.endpoint.is_ipv6() {
        (path.join("controlPlane").join("endpoint"), only_ipv4, "use IPv4 here".to_owned())
    } else if network.ipv6.as_ref().is_some_and(|ipv6| ipv6.subnet.addr().is_ipv4()) {
        let error = Diagnostic::error("invalid-value", &at.join("ipv6").join("subnet"), "this subnet is not IPv6");
        return Some(error.with_fix("write one such as `2001:db8::/64`"));
    } else if network.is_dual_stack() && network.ipv6.is_none() {
        let fix = "add `network.ipv6`, with `subnet`, `gateway` and `addresses`";
        (at.join(first), "an IPv6 range needs machines with IPv6 addresses".to_owned(), fix.to_owned())
    } else if has_ipv6(&network.pods) != has_ipv6(&network.services) {
        let example = if second == "pods" { "fd00:10:244::/56" } else { "fd00:10:96::/112" };
        let fix = format!("add an IPv6 range to `{second}`, such as `{example}`");
        (at.join(first), "a dual-stack cluster needs IPv6 ranges for both pods and services".to_owned(), fix)
    } else {
        return None;
    };
    Some(Diagnostic::error("unsupported-ipv6", &at, message).with_fix(fix))
}

fn check_inner_ranges(network: &spec::Network, path: &Path, found: &mut Vec<Diagnostic>) {
    let (pods, services) = (network.pod_ranges(), network.service_ranges());
    // The prefix lengths that kubeadm takes, for IPv4 and for IPv6.
    for (key, ranges, prefixes) in [("pods", &pods, [0..=24, 48..=64]), ("services", &services, [0..=28, 108..=124])] {
        if ranges.windows(2).any(|pair| pair[0].addr().is_ipv6() == pair[1].addr().is_ipv6()) {
            found.error("invalid-value", &path.join(key), "kubeadm takes one range of each address family", "keep one");
            continue;
        }
        for (range, allowed) in ranges.iter().zip(prefixes) {
            let (size, fix) = match range.prefix_len() {
                length if length > *allowed.end() => ("small", format!("use a /{} or larger", allowed.end())),
                length if length < *allowed.start() => ("large", format!("use a /{} or smaller", allowed.start())),
                _ => continue,
            };
            found.error("invalid-value", &path.join(key), format!("{range} is too {size}"), fix);
        }
    }
    let overlaps_pods =
        |range: &&ipnet::IpNet| pods.iter().any(|pods| AddressRange::from(*pods).overlaps(&(**range).into()));
    if let Some(range) = services.iter().find(overlaps_pods) {
        let at = path.join(if network.services.is_empty() { "pods" } else { "services" });
        found.error(
            "address-overlap",
            &at,
            format!("the pod range overlaps the service range {range}"),
            "keep them apart",
        );
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Machines,
    /// Of the API, of a Service or of one VM.
    Endpoint,
    Gateway,
    /// Of a route on a further network.
    Router,
    /// A name server or a BGP peer.
    Server,
}

struct Claim<'a> {
    range: AddressRange,
    path: Path,
    role: Role,
    cluster: &'a str,
}

fn check_claims(mut claims: Vec<Claim>, found: &mut Vec<Diagnostic>) {
    let is_shared = |claim: &Claim| matches!(claim.role, Role::Gateway | Role::Router | Role::Server);
    let gateways: BTreeSet<_> =
        claims.iter().filter(|claim| claim.role == Role::Gateway).map(|claim| claim.range).collect();
    claims.retain(|claim| claim.role != Role::Server || !gateways.contains(&claim.range));
    claims.sort_by_key(|claim| claim.range);
    let mut first_open = 0;
    for (i, claim) in claims.iter().enumerate().filter(|(_, claim)| !is_shared(claim)) {
        // In sorted order, a claim that ends before this one starts cannot overlap a later one either.
        while claims[first_open].range.last() < claim.range.first() {
            first_open += 1;
        }
        let clashes = |other: &&Claim| {
            // A pool skips its own gateway, so a CIDR may hold that.
            let is_skipped =
                claim.role == Role::Machines && other.role == Role::Gateway && other.cluster == claim.cluster;
            other.range.overlaps(&claim.range) && !is_skipped
        };
        let later = claims[i + 1..].iter().take_while(|other| other.range.first() <= claim.range.last());
        let mut earlier_or_shared = claims[first_open..i].iter().chain(later.filter(|other| is_shared(other)));
        if let Some(other) = earlier_or_shared.find(clashes) {
            let message = format!("{} overlaps `{}`, which is {}", claim.range, other.path, other.range);
            found.error(
                "address-overlap",
                &claim.path,
                message,
                "two things would answer on one address: keep them apart",
            );
        }
    }
}
