//! What Cilium needs to hand out and announce LoadBalancer addresses, and to replace kube-proxy.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::template::template;
use crate::base::address::AddressRange;
use crate::base::diagnostic::Diagnostic;
use crate::manifest::spec::{self, LoadBalancerBgp};

template! {
    SERVICE_VALUES = "cilium-service-values.yaml";
    ADDRESS_POOL = "cilium-address-pool.yaml";
    L2_POLICY = "cilium-l2-policy.yaml";
    BGP = "cilium-bgp.yaml";
}

/// Null for a cluster that has neither key.
pub fn cilium_values(cluster: &spec::Cluster) -> Result<Value, Diagnostic> {
    let network = &cluster.network;
    let parts = SERVICE_VALUES.fill(&json!({"endpoint": cluster.control_plane.endpoint}))?;
    let used = [
        ("any", network.load_balancer.is_some() || !network.has_kube_proxy()),
        ("replacement", network.replaces_kube_proxy()),
        ("l2", network.announces_on_l2()),
        ("bgp", network.load_balancer.is_some() && !network.announces_on_l2()),
    ];
    let mut values = Value::Null;
    used.iter().filter(|(_, is_used)| *is_used).for_each(|(part, _)| json_patch::merge(&mut values, &parts[part]));
    Ok(values)
}

/// The objects in the cluster itself. Their names never change, since a ClusterResourceSet deletes nothing.
pub fn objects(cluster: &spec::Cluster, ranges: &[AddressRange]) -> Result<Vec<Value>, Diagnostic> {
    let Some(balancer) = &cluster.network.load_balancer else { return Ok(Vec::new()) };
    let blocks: Vec<_> = ranges.iter().map(|range| json!({"start": range.first(), "stop": range.last()})).collect();
    let mut objects = vec![ADDRESS_POOL.fill(&json!({"blocks": blocks}))?];
    match &balancer.bgp {
        None => objects.push(L2_POLICY.fill(&json!({}))?),
        Some(bgp) => objects.extend(bgp_objects(cluster, bgp, ranges)?),
    }
    Ok(objects)
}

fn bgp_objects(
    cluster: &spec::Cluster,
    bgp: &LoadBalancerBgp,
    ranges: &[AddressRange],
) -> Result<Vec<Value>, Diagnostic> {
    let peers: BTreeSet<_> = bgp.peers.iter().map(|peer| (peer.address, peer.r#as.0)).collect();
    let peer = |(address, number)| json!({"name": address, "peerAddress": address, "peerASN": number, "peerConfigRef": {"name": "labform"}});
    let families: BTreeSet<_> =
        ranges.iter().map(|range| if range.first().is_ipv4() { "ipv4" } else { "ipv6" }).collect();
    let family =
        |afi| json!({"afi": afi, "safi": "unicast", "advertisements": {"matchLabels": {"advertise": "labform"}}});
    let workers_only = json!([{"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"}]);
    let objects = BGP.fill(&json!({
        "nodes": cluster.shares_bgp_peer().then_some(workers_only),
        "as": bgp.r#as.0,
        "peers": peers.into_iter().map(peer).collect::<Vec<_>>(),
        "families": families.into_iter().map(family).collect::<Vec<_>>(),
    }))?;
    Ok(objects.as_array().cloned().unwrap_or_default())
}
