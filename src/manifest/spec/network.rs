//! The network of a cluster, and the further ones of a pool.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use super::control_plane::{AsNumber, BgpPeer};
use super::names::{Cni, ProxmoxId};
use crate::base::address::AddressRange;
use crate::manifest::input::{Count, Text, record};

record! {
    /// The network of a cluster.
    pub struct Network {
        /// The Proxmox bridge or SDN vnet. Changing it replaces the machines.
        #[example = "vmbr0"]
        pub bridge: Text<ProxmoxId>,
        /// The VLAN tag. Changing it replaces the machines.
        #[example = "20"]
        pub vlan: Option<Count<1, 4094>>,
        /// The MTU of the machines' network device. 1 takes the bridge's. Changing it replaces the machines.
        #[example = "9000"]
        pub mtu: Option<Count<1, 65520>>,
        /// The IPv4 subnet of the machines. A change reaches new machines only.
        #[example = "192.0.2.0/24"]
        pub subnet: IpNet,
        /// The default gateway. A change reaches new machines only.
        #[example = "192.0.2.1"]
        pub gateway: IpAddr,
        /// Name servers. A change reaches new machines only. At least one is required.
        #[example = "[192.0.2.1]"]
        pub dns: Vec<IpAddr>,
        /// The addresses that machines get: single ones, ranges or CIDRs. Keep DHCP out of them. At least one is
        /// required. Allow one more than all `max`, for rollouts.
        #[example = "[192.0.2.31-192.0.2.50]"]
        pub addresses: Vec<AddressRange>,
        /// The range for pods, and for dual stack an IPv6 one too. It cannot change later. Default: 10.244.0.0/16.
        #[example = "[10.244.0.0/16]"]
        pub pods: Vec<IpNet>,
        /// The range for services, and for dual stack an IPv6 one too. It cannot change later. Default: 10.96.0.0/12.
        #[example = "[10.96.0.0/12]"]
        pub services: Vec<IpNet>,
        /// The network plugin. With `none`, nodes are not ready until you install one. Default: `cilium`.
        #[example = "cilium"]
        pub cni: Option<Text<Cni>>,
        /// Gives each new machine an IPv6 address too.
        pub ipv6: Option<Ipv6>,
        /// With `false`, the cluster gets no kube-proxy, and Cilium replaces it. It cannot change later. Default: true.
        #[example = "false"]
        pub kube_proxy: Option<bool>,
        /// Addresses for Services of the type LoadBalancer.
        pub load_balancer: Option<LoadBalancer>,
    }

    /// Addresses for Services of the type LoadBalancer, which Cilium hands out and announces.
    pub struct LoadBalancer {
        /// Single addresses, ranges or CIDRs. Without `bgp` they lie in `subnet`. Keep DHCP out of them. At least one
        /// is required.
        #[example = "[192.0.2.200-192.0.2.220]"]
        pub addresses: Vec<AddressRange>,
        /// Announce them over BGP instead of ARP.
        pub bgp: Option<LoadBalancerBgp>,
    }

    /// How Cilium announces LoadBalancer addresses over BGP.
    pub struct LoadBalancerBgp {
        /// The AS number of the cluster's machines.
        #[example = "64512"]
        pub r#as: AsNumber,
        /// The routers to announce to.
        #[example = "[{address: 192.0.2.1, as: 64513}]"]
        pub peers: Vec<BgpPeer>,
    }

    /// IPv6 addresses on the cluster's network.
    pub struct Ipv6 {
        /// The IPv6 subnet of the machines.
        #[example = "2001:db8::/64"]
        pub subnet: IpNet,
        /// The default gateway.
        #[example = "2001:db8::1"]
        pub gateway: IpAddr,
        /// The addresses that machines get: single ones, ranges or CIDRs. At least one is required.
        #[example = "[2001:db8::100-2001:db8::1ff]"]
        pub addresses: Vec<AddressRange>,
    }

    /// A further network of a pool's machines. It has no default gateway.
    pub struct PoolNetwork {
        /// The Proxmox bridge or SDN vnet.
        #[example = "vmbr1"]
        pub bridge: Text<ProxmoxId>,
        /// The VLAN tag.
        #[example = "30"]
        pub vlan: Option<Count<1, 4094>>,
        /// The MTU of the device. 1 takes the bridge's.
        #[example = "9000"]
        pub mtu: Option<Count<1, 65520>>,
        /// The subnet, IPv4 or IPv6.
        #[example = "203.0.113.0/24"]
        pub subnet: IpNet,
        /// The addresses that this pool's machines get: single ones, ranges or CIDRs.
        #[example = "[203.0.113.31-203.0.113.40]"]
        pub addresses: Vec<AddressRange>,
        /// Other networks that are reached through this one.
        #[example = "[{to: 198.51.100.0/24, via: 203.0.113.1}]"]
        pub routes: Vec<Route>,
    }

    /// A static route.
    pub struct Route {
        /// The destination.
        #[example = "198.51.100.0/24"]
        pub to: IpNet,
        /// The router, in this network's subnet.
        #[example = "203.0.113.1"]
        pub via: IpAddr,
        /// Of two routes to one destination, the lower wins. The cluster's gateway has 100. Default: 0.
        #[example = "200"]
        pub metric: Option<Count<0, { i32::MAX as u32 }>>,
    }
}

impl Network {
    pub fn has_cilium(&self) -> bool {
        self.cni.as_deref() != Some("none")
    }

    pub fn has_kube_proxy(&self) -> bool {
        self.kube_proxy != Some(false)
    }

    pub fn announces_on_l2(&self) -> bool {
        self.load_balancer.as_ref().is_some_and(|balancer| balancer.bgp.is_none())
    }

    /// Whether Cilium serves Services. Its L2 announcements need that, even beside kube-proxy.
    pub fn replaces_kube_proxy(&self) -> bool {
        !self.has_kube_proxy() || self.announces_on_l2()
    }

    /// Whether pods and services have IPv6 addresses too.
    pub fn is_dual_stack(&self) -> bool {
        self.pods.iter().chain(&self.services).any(|range| range.addr().is_ipv6())
    }

    pub fn pod_ranges(&self) -> Vec<IpNet> {
        or_default(&self.pods, DEFAULT_PODS)
    }

    pub fn service_ranges(&self) -> Vec<IpNet> {
        or_default(&self.services, DEFAULT_SERVICES)
    }
}

pub const DEFAULT_PODS: Ipv4Net = Ipv4Net::new_assert(std::net::Ipv4Addr::new(10, 244, 0, 0), 16);
pub const DEFAULT_SERVICES: Ipv4Net = Ipv4Net::new_assert(std::net::Ipv4Addr::new(10, 96, 0, 0), 12);

/// IPv4 comes first, which makes it the cluster's primary family.
fn or_default(ranges: &[IpNet], default: Ipv4Net) -> Vec<IpNet> {
    let (mut ipv4, ipv6): (Vec<_>, Vec<_>) = ranges.iter().map(IpNet::trunc).partition(|range| range.addr().is_ipv4());
    ipv4.extend(ipv4.is_empty().then_some(IpNet::from(default)));
    [ipv4, ipv6].concat()
}
