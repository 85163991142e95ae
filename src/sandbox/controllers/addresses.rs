//! IPAddressClaim and IPAddress, from an InClusterIPPool or from the pools that CAPMOX makes of a ProxmoxCluster's ranges.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::object::{Object, items, text};
use super::queries;
use super::status::{self, Condition};
use super::world::{CLUSTER_LABEL, Result, World};
use crate::base::address::{AddressRange, advance};
use crate::sandbox::kinds;

const POOL_FINALIZER: &str = "ipam.cluster.x-k8s.io/ProtectPool";

/// The name and configuration of each pool.
pub fn pools(infrastructure: &Object) -> impl Iterator<Item = (String, &Value)> {
    let pool = |(family, field)| (format!("{}-{family}-icip", infrastructure.name()), &infrastructure["spec"][field]);
    [("v4", "ipv4Config"), ("v6", "ipv6Config")].into_iter().map(pool).filter(|(_, config)| !config.is_null())
}

pub struct Lease {
    pub address: String,
    /// Whether it is from one of the ProxmoxCluster's pools.
    pub is_default: bool,
}

/// The name of each claim that a ProxmoxMachine needs, and of its pool.
fn wanted(infrastructure: &Object, machine: &Object) -> Vec<(String, String)> {
    let devices = items(&machine["spec"]["network"]["networkDevices"]);
    // CAPMOX's webhook makes the first device the default one, unless another is.
    let default_for = |flag: &str| devices.iter().position(|device| device[flag] == true).unwrap_or(0);
    let mut claims = Vec::new();
    for (index, device) in devices.iter().enumerate() {
        let is_here = |pool: &String| {
            index == default_for(if pool.ends_with("-v6-icip") { "defaultIPv6" } else { "defaultIPv4" })
        };
        let defaults = pools(infrastructure).map(|(pool, _)| pool).filter(is_here);
        let own = items(&device["ipPoolRef"]).iter().map(|pool| text(&pool["name"]).to_owned());
        let name = |offset| format!("{}-{}-{offset:02}-inet", machine.name(), device_name(device));
        claims.extend(defaults.chain(own).enumerate().map(|(offset, pool)| (name(offset), pool)));
    }
    claims
}

pub fn device_name(device: &Value) -> &str {
    device["name"].as_str().unwrap_or("net0")
}

/// The ranges, prefix and gateway of a pool that an object of a cluster names.
fn pool_config(world: &World, user: &Object, name: &str) -> Option<Value> {
    let infrastructure = world.cluster_of(user).and_then(|cluster| queries::infrastructure(world, &cluster));
    let default = infrastructure.iter().flat_map(pools).find(|(pool, _)| pool == name).map(|(_, it)| it.clone());
    default.or_else(|| Some(world.get(&user.sibling(kinds::POOL, name))?["spec"].clone()))
}

/// Claims an address from each pool for a ProxmoxMachine, and returns them once it has them all.
pub async fn claim(world: &mut World, cluster: &Object, owner: &Object) -> Result<Option<Vec<Lease>>> {
    let Some(infrastructure) = queries::infrastructure(world, cluster) else { return Ok(None) };
    let mut leases = Vec::new();
    for (name, pool) in wanted(&infrastructure, owner) {
        let key = owner.sibling(kinds::CLAIM, &name);
        if world.get(&key).is_none() {
            if pool_config(world, cluster, &pool).is_none() {
                return Ok(None);
            }
            let claim = json!({
                "metadata": {"labels": {CLUSTER_LABEL: cluster.name()}, "ownerReferences": [owner.as_owner(true)]},
                "spec": {"poolRef": {"apiGroup": kinds::POOL.group, "kind": kinds::POOL.name, "name": pool}},
            });
            let claim = world.create(&key, claim).await?;
            reconcile(world, claim).await?;
        }
        let is_default = pools(&infrastructure).any(|(default, _)| default == pool);
        let lease = |found: Object| Lease { address: text(&found["spec"]["address"]).to_owned(), is_default };
        leases.push(world.get(&owner.sibling(kinds::ADDRESS, &name)).map(lease));
    }
    Ok(leases.into_iter().collect())
}

fn allocated<'a>(world: &'a World, user: &'a Object, pool: &'a str) -> impl Iterator<Item = &'a Object> {
    world.beside(user, kinds::ADDRESS).filter(move |address| address["spec"]["poolRef"]["name"] == pool)
}

/// A deleted pool stays until its last address has gone.
pub async fn protect_pool(world: &mut World, mut pool: Object) -> Result {
    if pool.is_deleting() && allocated(world, &pool, pool.name()).next().is_none() {
        return world.remove_finalizer(pool, POOL_FINALIZER).await;
    }
    world.add_finalizer(&mut pool, POOL_FINALIZER).await
}

pub async fn reconcile(world: &mut World, claim: Object) -> Result {
    let (key, pool) = (claim.sibling(kinds::ADDRESS, claim.name()), &claim["spec"]["poolRef"]);
    if world.get(&key).is_none() {
        let Some(config) = pool_config(world, &claim, text(&pool["name"])) else { return Ok(()) };
        let leases = allocated(world, &claim, text(&pool["name"]));
        let taken = leases.filter_map(|lease| text(&lease["spec"]["address"]).parse().ok()).collect();
        let Some(free) = first_free(&config, &taken) else {
            let exhausted = Condition::new("Ready", false).reason("PoolExhausted").message("no address available");
            return status::report(world, &claim, json!({}), vec![exhausted]).await;
        };
        let address = json!({
            "metadata": {"labels": claim["metadata"]["labels"], "ownerReferences": [claim.as_owner(true)]},
            "spec": {
                "address": free.to_string(), "prefix": config["prefix"], "gateway": config["gateway"],
                "claimRef": {"name": claim.name()}, "poolRef": pool,
            },
        });
        world.create(&key, address).await?;
    }
    status::report(world, &claim, json!({"addressRef": {"name": key.name}}), vec![Condition::new("Ready", true)]).await
}

/// Never the gateway, nor the subnet's own or broadcast address.
fn first_free(config: &Value, taken: &HashSet<IpAddr>) -> Option<IpAddr> {
    let gateway = text(&config["gateway"]).parse::<IpAddr>().ok();
    let prefix = u8::try_from(config["prefix"].as_u64()?).ok()?;
    let is_reserved = |address: IpAddr| {
        let is_edge = |subnet: IpNet| subnet.network() == address || address.is_ipv4() && subnet.broadcast() == address;
        Some(address) == gateway || IpNet::new(address, prefix).is_ok_and(is_edge)
    };
    let ranges = items(&config["addresses"]).iter().filter_map(|entry| text(entry).parse::<AddressRange>().ok());
    let members = |range: AddressRange| {
        let all = std::iter::successors(Some(range.first()), |&address| advance(address, 1));
        // At most the taken and three reserved addresses come before a free one, so a huge range is not walked.
        all.take_while(move |&address| range.contains(address)).take(taken.len() + 4)
    };
    ranges.flat_map(members).find(|&address| !taken.contains(&address) && !is_reserved(address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_hands_out_every_address_but_the_reserved_ones() {
        for (config, expected) in [
            (
                json!({"addresses": ["192.0.2.0/30", "192.0.2.254-192.0.2.255"], "prefix": 24, "gateway": "192.0.2.1"}),
                "192.0.2.2 192.0.2.3 192.0.2.254",
            ),
            (
                json!({"addresses": ["2001:db8::/126"], "prefix": 64, "gateway": "2001:db8::1"}),
                "2001:db8::2 2001:db8::3",
            ),
        ] {
            let mut leases = Vec::new();
            while let Some(address) = first_free(&config, &leases.iter().copied().collect()) {
                leases.push(address);
            }
            assert_eq!(leases.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" "), expected);
        }
    }
}
