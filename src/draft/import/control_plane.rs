//! The keys of the control plane.

use std::net::IpAddr;

use serde_json::{Map, Value, json};

use super::placement::Placement;
use super::source::Source;
use super::{compact, items, machine, texts};
use crate::base::yaml;
use crate::expand::SUPER_ADMIN_FIX;
use crate::model::capi::{NODE_DELETION_SECONDS, RENEWAL_DAYS};
use crate::model::marks;

pub fn keys(source: &Source, placement: &Placement) -> Value {
    let group = &source.control_plane;
    let file = items(&group.config["files"]).iter().find(|file| file["path"] == marks::KUBE_VIP_FILE);
    let pod: Value = file.and_then(|file| yaml::read(file["content"].as_str()?).ok()).unwrap_or_default();
    let kube_vip = &pod["spec"]["containers"][0];
    let setting = |name: &str| items(&kube_vip["env"]).iter().find(|entry| entry["name"] == name)?["value"].as_str();
    // If the endpoint is a host name, kube-vip's own address is used.
    let hosts = [source.infrastructure.text("/spec/controlPlaneEndpoint/host"), setting("address")];
    let endpoint = hosts.into_iter().flatten().find(|host| host.parse::<IpAddr>().is_ok()).or(hosts[0]);
    let renewal = group.object.number(RENEWAL_DAYS).map(|days| format!("{days}d"));
    let node_deletion = group.object.body.pointer(NODE_DELETION_SECONDS).and_then(machine::seconds);
    let mut keys = json!({
        "endpoint": endpoint,
        "replicas": group.object.body["spec"]["replicas"],
        "nodes": placement.nodes_of(source, group),
        "renewCertificatesBefore": machine::or_off(source, group.object, json!(renewal), json!(false)),
        "nodeDeletionTimeout": machine::or_off(source, group.object, json!(node_deletion), json!("10s")),
        "objectName": group.name(),
    });
    let has_ours = texts(&group.config["preKubeadmCommands"]).any(|command| command == SUPER_ADMIN_FIX);
    let holder = if has_ours {
        json!({"bgp": bgp(setting), "kubeVipImage": kube_vip["image"]})
    } else {
        json!({"kubeVip": false})
    };
    for more in [holder, api_server(&group.config["clusterConfiguration"]["apiServer"]), machine::keys(source, group)] {
        json_patch::merge(&mut keys, &more);
    }
    let mut keys = compact(keys);
    // Here an empty list says something.
    if let Some(taints) = machine::taints(group.config) {
        keys["taints"] = json!(taints);
    }
    keys
}

fn api_server(live: &Value) -> Value {
    let flag = |flag: &Value| Some((flag["name"].as_str()?.to_owned(), json!(flag["value"].as_str()?)));
    let volume = |volume: &Value| {
        compact(json!({
            "name": volume["name"],
            "hostPath": volume["hostPath"],
            "mountPath": Some(&volume["mountPath"]).filter(|path| **path != volume["hostPath"]),
            "readOnly": volume["readOnly"].as_bool().filter(|is_on| *is_on),
        }))
    };
    json!({
        "apiServerArgs": items(&live["extraArgs"]).iter().filter_map(flag).collect::<Map<_, _>>(),
        "apiServerVolumes": items(&live["extraVolumes"]).iter().map(volume).collect::<Vec<_>>(),
        "certSANs": live["certSANs"],
    })
}

fn bgp<'a>(setting: impl Fn(&str) -> Option<&'a str>) -> Option<Value> {
    setting("bgp_enable").filter(|is_on| *is_on == "true")?;
    let peer = |peer: &str| {
        let (address, rest) = peer.strip_prefix('[').map_or(peer.split_once(':'), |ipv6| ipv6.split_once("]:"))?;
        Some(json!({"address": address, "as": rest.split(':').next()?.parse::<u32>().ok()?}))
    };
    let single = setting("bgp_peeraddress").zip(setting("bgp_peeras")).map(|(address, n)| format!("{address}:{n}"));
    let peers = setting("bgp_peers").filter(|peers| !peers.is_empty()).or(single.as_deref())?;
    Some(json!({
        "as": setting("bgp_as")?.parse::<u32>().ok()?,
        "interface": setting("bgp_routerinterface").unwrap_or("eth0"),
        "healthCheck": setting("control_plane_health_check_address").map(|_| true),
        "peers": peers.split(',').filter_map(peer).collect::<Vec<_>>(),
    }))
}
