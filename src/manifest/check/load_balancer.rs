//! `network.loadBalancer` and `network.kubeProxy` within one cluster. Overlaps are checked with all other addresses.

use std::collections::BTreeSet;

use super::Findings;
use super::subnet::{self, is_host};
use crate::base::address::AddressRange;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::version::Version;
use crate::manifest::spec::{self, CILIUM, LoadBalancer, LoadBalancerBgp, Network};
use crate::model::chart_values::is_on;

/// The ranges are recorded in an annotation, and each is compared with every address in use.
const MOST_RANGES: usize = 100;
/// The first minor versions of Cilium that serve these objects as `cilium.io/v2`, and that answer NDP.
const CILIUM_WITH_V2: u32 = 18;
const CILIUM_WITH_NDP: u32 = 19;

pub fn check(cluster: &spec::Cluster, cluster_path: &Path, found: &mut Vec<Diagnostic>) {
    let (network, path) = (&cluster.network, cluster_path.join("network").join("loadBalancer"));
    if network.has_cilium() {
        check_cilium(cluster, &cluster_path.join("addons").join(CILIUM), found);
    }
    let Some(balancer) = &network.load_balancer else { return };
    if !network.has_cilium() {
        let fix = "remove `cni: none`; or install MetalLB as an add-on, with its address pool under `manifests`";
        return found.error("conflicting-keys", &path, "Cilium announces these addresses, and `cni` is `none`", fix);
    }
    if balancer.addresses.is_empty() {
        let fix = "add it, such as `addresses: [192.0.2.200-192.0.2.220]`";
        found.error("missing-key", &path.join("addresses"), format!("`{path}` lacks `addresses`"), fix);
    } else if balancer.addresses.len() > MOST_RANGES {
        let message = format!("this list has more than the limit of {MOST_RANGES} entries");
        return found.error("limit", &path.join("addresses"), message, "write neighbouring addresses as one range");
    }
    for (i, range) in balancer.addresses.iter().enumerate() {
        found.add_all(check_range(network, balancer, range, &path.join("addresses").join(i)));
    }
    if let Some(bgp) = &balancer.bgp {
        check_peers(cluster, bgp, &path.join("bgp"), found);
    }
}

fn check_range(network: &Network, balancer: &LoadBalancer, range: &AddressRange, at: &Path) -> Option<Diagnostic> {
    let subnet = match &network.ipv6 {
        _ if range.first().is_ipv4() => network.subnet,
        Some(ipv6) if network.is_dual_stack() => ipv6.subnet,
        Some(_) | None => {
            let fix = "remove it, or make the cluster dual-stack with `network.ipv6` and IPv6 `pods` and `services`";
            let error = Diagnostic::error("unsupported-ipv6", at, "this cluster's Services have no IPv6 addresses");
            return Some(error.with_fix(fix));
        }
    };
    if balancer.bgp.is_some() {
        return range.overlaps(&subnet.into()).then(|| {
            let message = format!("hosts in {} ask for {range} on the link, where BGP is not heard", subnet.trunc());
            Diagnostic::warning("load-balancer-unreachable", at, message)
                .with_fix("pick a range outside the subnet, or remove `bgp`")
        });
    }
    // Unlike the machines' pool, Cilium hands out a subnet's own and broadcast addresses too.
    let end = [range.first(), range.last()].into_iter().find(|end| !is_host(subnet, *end))?;
    let fix = match subnet.contains(&end) {
        true => "write a range that leaves it out",
        false => "ARP and NDP reach only the subnet: pick free addresses in it, or add `bgp`",
    };
    Some(subnet::outside(subnet, at, end, fix))
}

fn check_peers(cluster: &spec::Cluster, bgp: &LoadBalancerBgp, path: &Path, found: &mut Vec<Diagnostic>) {
    if bgp.peers.is_empty() {
        let fix = "add one, such as `peers: [{address: 192.0.2.1, as: 64513}]`";
        found.error("missing-key", path, "BGP has no peer to announce to", fix);
    }
    let mut seen = BTreeSet::new();
    for (i, peer) in bgp.peers.iter().enumerate() {
        let at = path.join("peers").join(i).join("address");
        if !seen.insert(peer.address) {
            found.error("duplicate-entry", &at, format!("{} is a peer twice", peer.address), "keep one");
        } else if peer.address.is_ipv6() && !cluster.network.is_dual_stack() {
            let message = "Cilium has no IPv6 in a cluster that is not dual-stack";
            found.error("unsupported-ipv6", &at, message, "give the router's IPv4 address");
        }
    }
    if cluster.shares_bgp_peer() && cluster.pools.is_empty() {
        let message = "kube-vip holds the control plane's session with this router, and no worker can announce instead";
        found.warning("load-balancer-unreachable", &path.join("peers"), message, "add a pool, or remove one `bgp`");
    }
}

/// The add-on `cilium` sets the version, and its values win over those that these keys set.
fn check_cilium(cluster: &spec::Cluster, path: &Path, found: &mut Vec<Diagnostic>) {
    let (network, balancer) = (&cluster.network, cluster.network.load_balancer.as_ref());
    let Some(addon) = cluster.addons.get(CILIUM) else { return };
    let version = addon.version.as_deref().and_then(|version| version.parse::<Version>().ok());
    if let (Some(balancer), Some(version)) = (balancer, version) {
        let needs_ndp = network.announces_on_l2() && balancer.addresses.iter().any(|range| range.first().is_ipv6());
        let (oldest, what) = match needs_ndp {
            true => (CILIUM_WITH_NDP, "announcing IPv6 addresses without BGP"),
            false => (CILIUM_WITH_V2, "`network.loadBalancer`"),
        };
        if version.major == 1 && version.minor < oldest {
            let message = format!("{what} needs Cilium 1.{oldest} or newer");
            let fix = "upgrade Cilium first, one minor version at a time";
            found.error("unsupported-version", &path.join("version"), message, fix);
        }
    }
    let switches = [
        ("kubeProxyReplacement", network.replaces_kube_proxy()),
        ("l2announcements.enabled", network.announces_on_l2()),
        ("bgpControlPlane.enabled", balancer.is_some_and(|balancer| balancer.bgp.is_some())),
    ];
    for (name, _) in switches.into_iter().filter(|(_, is_needed)| *is_needed) {
        let stated =
            addon.values.as_ref().and_then(|values| name.split('.').try_fold(&values.0, |map, key| map.get(key)));
        if stated.is_none_or(is_on) {
            continue;
        }
        let at = name.split('.').fold(path.join("values"), |path, key| path.join(key));
        if name == "kubeProxyReplacement" && !network.has_kube_proxy() {
            let message = "with this and `kubeProxy: false`, no Service would work";
            found.error("conflicting-keys", &at, message, "remove this value");
        } else {
            let message = "with this value, nothing announces the addresses of `network.loadBalancer`";
            found.warning("load-balancer-unreachable", &at, message, "remove it");
        }
    }
}
