//! Picks a bridge, and addresses on it that no Proxmox host has.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};

use crate::manifest::spec::{DEFAULT_PODS, DEFAULT_SERVICES};
use crate::model::proxmox::{Bridge, Observation};

pub struct Network {
    pub bridge: String,
    /// Whether every node has the bridge.
    pub bridge_is_known: bool,
    pub subnet: Ipv4Net,
    /// Whether the subnet is a host's own, and not an example.
    pub subnet_is_known: bool,
    pub gateway: Ipv4Addr,
    pub gateway_is_known: bool,
    /// For the management VM.
    pub management: Ipv4Addr,
    pub endpoint: Ipv4Addr,
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
}

impl Network {
    pub fn example(machines: u32) -> Self {
        let at = |host: u32| Ipv4Addr::from_bits(Ipv4Addr::new(192, 0, 2, 0).to_bits() + host.min(254));
        Self {
            bridge: "vmbr0".to_owned(),
            bridge_is_known: false,
            subnet: Ipv4Net::new_assert(at(0), 24),
            subnet_is_known: false,
            gateway: at(1),
            gateway_is_known: false,
            management: at(20),
            endpoint: at(30),
            first: at(31),
            last: at(30 + machines),
        }
    }

    pub fn of(seen: &Observation, nodes: &[&str], machines: u32) -> Self {
        let per_node: Vec<_> = nodes.iter().filter_map(|&node| seen.nodes.get(node)?.bridges.as_ref().ok()).collect();
        let all = per_node.iter().copied().flatten();
        let common = all.filter(|(name, _)| per_node.iter().all(|bridges| bridges.contains_key(*name)));
        let best =
            common.min_by_key(|(name, bridge)| (bridge.gateway.is_none(), bridge.address.is_none(), *name != "vmbr0"));
        let Some((name, bridge)) = best else { return Self::example(machines) };
        let found = Self::on(bridge, &host_addresses(seen), machines).unwrap_or_else(|| Self::example(machines));
        Self { bridge: name.clone(), bridge_is_known: true, ..found }
    }

    /// The highest free range below the top of the subnet, where routers and DHCP servers are least often found.
    fn on(bridge: &Bridge, taken: &[IpAddr], machines: u32) -> Option<Self> {
        let Some(IpNet::V4(own)) = bridge.address else { return None };
        let subnet = own.trunc();
        let gateway = match bridge.gateway {
            Some(IpAddr::V4(gateway)) if subnet.hosts().next() <= Some(gateway) && gateway < subnet.broadcast() => {
                gateway
            }
            // A host without a gateway on a bridge is usually that bridge's router.
            None => own.addr(),
            Some(_) => return None,
        };
        let (bottom, top) = (subnet.network().to_bits().checked_add(2)?, subnet.broadcast().to_bits());
        let is_free = |bits| Ipv4Addr::from_bits(bits) != gateway && !taken.contains(&Ipv4Addr::from_bits(bits).into());
        let mut starts = (bottom..top.checked_sub(machines + 5)?).rev().take(4096);
        let start = starts.find(|&start| (start - 1..=start + machines).all(is_free))?;
        let [management, endpoint, first, last] =
            [start - 1, start, start + 1, start + machines].map(Ipv4Addr::from_bits);
        let gateway_is_known = bridge.gateway.is_some();
        Some(Self {
            subnet,
            subnet_is_known: true,
            gateway,
            gateway_is_known,
            management,
            endpoint,
            first,
            last,
            ..Self::example(machines)
        })
    }

    /// Pod and service ranges, where the subnet overlaps the default ones, which lie in 10.0.0.0/8.
    pub fn other_ranges(&self) -> Option<(&'static str, &'static str)> {
        let overlaps = |range: Ipv4Net| self.subnet.contains(&range) || range.contains(&self.subnet);
        (overlaps(DEFAULT_PODS) || overlaps(DEFAULT_SERVICES)).then_some(("172.28.0.0/16", "172.29.0.0/16"))
    }
}

fn host_addresses(seen: &Observation) -> Vec<IpAddr> {
    let bridges = seen.nodes.values().flat_map(|node| node.bridges.iter().flatten());
    let on_bridges = bridges.filter_map(|(_, bridge)| Some(bridge.address?.addr()));
    on_bridges.chain(seen.nodes.values().filter_map(|node| node.address)).collect()
}
