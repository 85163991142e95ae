//! The further networks of one pool.

use std::collections::BTreeMap;

use super::{Findings, subnet};
use crate::base::address::AddressRange;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::manifest::spec::{Network, PoolNetwork};

/// With the cluster's own, these are the ten devices that CAPMOX takes.
pub const MOST_NETWORKS: usize = 9;
const GATEWAY_METRIC: u32 = 100;

/// `path` is the pool's, and `main` the cluster's network.
pub fn check(networks: &[PoolNetwork], main: &Network, path: &Path, found: &mut Vec<Diagnostic>) {
    if networks.len() > MOST_NETWORKS {
        let message = format!("CAPMOX takes {MOST_NETWORKS} further networks at most");
        return found.error("too-large", &path.join("networks"), message, "remove some");
    }
    let main_path = path.truncated(2).join("network");
    let mut subnets = vec![(main.subnet, main_path.clone())];
    subnets.extend(main.ipv6.as_ref().map(|ipv6| (ipv6.subnet, main_path.join("ipv6"))));
    let mut routes = BTreeMap::new();
    for (i, network) in networks.iter().enumerate() {
        let (at, own) = (path.join("networks").join(i), network.subnet.trunc());
        subnet::check_addresses(own, &network.addresses, "203.0.113.31-203.0.113.40", &at, found);
        subnet::check_mtu(network.mtu.map(|mtu| mtu.0), &at, found);
        if let Some((other, owner)) = subnets.iter().find(|(other, _)| AddressRange::from(*other).overlaps(&own.into()))
        {
            let message = format!("{own} overlaps `{}`, which is {other}", owner.join("subnet"));
            let fix = "a machine could not tell which device to use: give each its own subnet";
            found.error("address-overlap", &at.join("subnet"), message, fix);
        }
        subnets.push((own, at.clone()));
        for (i, route) in network.routes.iter().enumerate() {
            let (at, to, metric) =
                (at.join("routes").join(i), route.to.trunc(), route.metric.map_or(0, |metric| metric.0));
            if !subnet::is_host(own, route.via) {
                let router = format!("the router {}", route.via);
                found.add(subnet::outside(own, &at.join("via"), router, "correct `via` or `subnet`"));
            } else if to.addr().is_ipv6() != route.via.is_ipv6() {
                found.error("invalid-value", &at.join("to"), "this route mixes IPv4 and IPv6", "correct `to` or `via`");
            } else if to.prefix_len() == 0 && metric <= GATEWAY_METRIC {
                let message =
                    "this default route would displace the cluster's gateway, and so change the node's address";
                found.error(
                    "invalid-value",
                    &at.join("to"),
                    message,
                    format!("give it a `metric` above {GATEWAY_METRIC}"),
                );
            } else if main.subnet.contains(&to) || main.ipv6.as_ref().is_some_and(|ipv6| ipv6.subnet.contains(&to)) {
                let message = "this route would take traffic of the cluster's own subnet off the first device";
                found.error("address-overlap", &at.join("to"), message, "remove it, or correct `to`");
            } else if let Some(other) = routes.insert((to, metric), at.clone()) {
                let message = format!("`{other}` leads to {to} too");
                found.error("duplicate-entry", &at, message, "keep one, or give one another `metric`");
            }
        }
    }
}
