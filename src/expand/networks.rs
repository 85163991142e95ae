//! The further networks of pools: an IP pool for each, and the machines' devices.

use serde_json::{Value, json};

use super::builder::Builder;
use super::template::{template, without_nulls};
use crate::base::diagnostic::Diagnostic;
use crate::manifest::spec;
use crate::model::desired::{Addresses, PoolNetwork};
use crate::model::kind::Kind;

template! {
    IP_POOL = "ip-pool.yaml";
    DEVICE = "network-device.yaml";
}

/// As a ProxmoxCluster and an IP pool both state them.
pub fn ranges(addresses: &Addresses) -> Vec<String> {
    addresses.ranges.iter().map(ToString::to_string).collect()
}

pub fn add_pool(builder: &mut Builder, network: &PoolNetwork) -> Result<(), Diagnostic> {
    let addresses = &network.addresses;
    let body = IP_POOL.fill(&json!({"addresses": ranges(addresses), "prefix": addresses.subnet.prefix_len()}))?;
    builder.add(Kind::IpPool, &network.key.name, &network.path, body).map(drop)
}

/// `resolved` are the cluster's further networks, in the order of their pools.
pub fn devices(pool: &str, stated: &[spec::PoolNetwork], resolved: &[PoolNetwork]) -> Result<Vec<Value>, Diagnostic> {
    let own = &resolved[resolved.partition_point(|network| network.pool.as_str() < pool)..];
    let device = |(i, (stated, resolved)): (usize, (&spec::PoolNetwork, &PoolNetwork))| {
        let mut routes: Vec<_> = stated
            .routes
            .iter()
            .map(|route| (route.to.trunc(), route.metric.map(|metric| metric.0), route.via))
            .collect();
        routes.sort();
        let route = |(to, metric, via): (ipnet::IpNet, Option<u32>, _)| {
            without_nulls(json!({"to": to.to_string(), "via": via, "metric": metric}))
        };
        DEVICE.fill(&json!({
            "name": format!("net{}", i + 1),
            "bridge": stated.bridge,
            "vlan": stated.vlan.map(|vlan| vlan.0),
            "mtu": stated.mtu.map(|mtu| mtu.0),
            "linkMtu": stated.mtu.map(|mtu| mtu.0).filter(|mtu| *mtu > 1),
            "pool": resolved.key.name,
            "routes": routes.into_iter().map(route).collect::<Vec<_>>(),
        }))
    };
    stated.iter().zip(own).enumerate().map(device).collect()
}
