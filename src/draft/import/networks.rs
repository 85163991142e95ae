//! The cluster's network, and the further ones of a pool.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::source::{Group, Source, has_our_cni};
use super::{Draft, compact, items, services, texts};
use crate::base::json::text;
use crate::expand::is_for_dual_stack;
use crate::model::capi::address_ranges;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;

pub fn of_cluster(source: &Source, draft: &mut Draft) -> Value {
    let (spec, ranges) = (&source.infrastructure.body["spec"], &source.cluster.body["spec"]["clusterNetwork"]);
    let devices = items(&source.control_plane.vm["network"]["networkDevices"]);
    let device = devices.iter().find(|device| device["name"].as_str().is_none_or(|name| name == "net0"));
    let device = device.unwrap_or(&Value::Null);
    // As keys, IPv6 ranges bring a file and commands, which would replace machines that lack them.
    let is_dual_stack = texts(&source.control_plane.config["preKubeadmCommands"]).any(is_for_dual_stack);
    let blocks = |key: &str| -> Vec<&str> {
        let of_family = |is_ipv6| texts(&ranges[key]["cidrBlocks"]).find(|block| block.contains(':') == is_ipv6);
        of_family(false).into_iter().chain(of_family(true).filter(|_| is_dual_stack)).collect()
    };
    let mut keys = json!({
        "bridge": device["bridge"],
        "vlan": device["vlan"],
        "mtu": device["mtu"],
        "dns": spec["dnsServers"],
        "pods": blocks("pods"),
        "services": blocks("services"),
        "cni": (!has_our_cni(source)).then_some("none"),
        "kubeProxy": services::lacks_kube_proxy(source).then_some(false),
        "loadBalancer": services::load_balancer(source, draft),
        "ipv6": Some(&spec["ipv6Config"]).filter(|pool| pool["gateway"].is_string()).map(subnet_keys),
    });
    json_patch::merge(&mut keys, &subnet_keys(&spec["ipv4Config"]));
    compact(keys)
}

fn subnet_keys(pool: &Value) -> Value {
    let first = || Some(address_ranges(&pool["addresses"]).next()?.first().to_string());
    let member = pool["gateway"].as_str().map(str::to_owned).or_else(first);
    let subnet = member.and_then(|member| format!("{member}/{}", pool["prefix"]).parse::<IpNet>().ok());
    // The IP pool takes a CIDR with host bits set to mean its whole network.
    let whole = |text: &str| text.parse::<IpNet>().map_or(text.to_owned(), |network| network.trunc().to_string());
    compact(json!({
        "subnet": subnet.map(|subnet| subnet.trunc().to_string()),
        "gateway": pool["gateway"],
        "addresses": texts(&pool["addresses"]).map(whole).collect::<Vec<_>>(),
    }))
}

/// The key makes an IP pool, so it cannot stand for a device that draws on somebody else's.
pub fn of_pool(source: &Source, group: &Group) -> Vec<Value> {
    let network = |device: &Value| {
        let subnet = subnet_keys(&our_ip_pool(source, device)?.body["spec"]);
        let route = |route: &Value| compact(json!({"to": route["to"], "via": route["via"], "metric": route["metric"]}));
        Some(compact(json!({
            "bridge": device["bridge"],
            "vlan": device["vlan"],
            "mtu": device["mtu"],
            "subnet": subnet["subnet"],
            "addresses": subnet["addresses"],
            "routes": items(&device["routes"]).iter().map(route).collect::<Vec<_>>(),
        })))
    };
    items(&group.vm["network"]["networkDevices"]).iter().skip(1).map_while(network).collect()
}

pub fn our_ip_pool<'a>(source: &Source<'a>, device: &Value) -> Option<&'a LiveObject> {
    let [reference] = items(&device["ipPoolRef"]) else { return None };
    let pool = source.get(Kind::IpPool, text(&reference["name"])).filter(|_| reference["kind"] == Kind::IpPool.name());
    pool.filter(|pool| source.is_ours(pool))
}
