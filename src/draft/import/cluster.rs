//! The first draft: every setting that has a manifest key, defaults included.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::placement::Placement;
use super::source::Source;
use super::{Draft, addons, autoscaler, common, compact, items, machine, pools, texts};
use crate::base::path::Path;
use crate::base::yaml;
use crate::model::capi::{NODE_DELETION_SECONDS, RENEWAL_DAYS};
use crate::model::marks;

pub fn draft(source: &Source) -> Draft {
    let mut draft = Draft::default();
    let mut placement = Placement::new(source);
    let template = json!(placement.template_for(&[&source.control_plane]));
    let mut pools = pools::draft(source, &mut placement, &mut draft);
    for pool in pools.values_mut().filter_map(Value::as_object_mut) {
        pool.retain(|key, value| key != "template" || *value != template);
    }
    let vmids = common(source.groups().map(|group| &group.vm["vmIDRange"]));
    let root_keys = source.groups().map(|group| {
        let root = items(&group.config["users"]).iter().find(|user| user["name"] == "root");
        root.map_or(&Value::Null, |root| &root["sshAuthorizedKeys"])
    });
    let cluster = compact(json!({
        "template": template,
        "sshKeys": common(root_keys),
        "vmidRange": vmids.is_object().then(|| format!("{}-{}", vmids["start"], vmids["end"])),
        "resourcePool": common(source.groups().map(|group| &group.vm["pool"])),
        "resources": addons::resources(source),
        "network": network(source),
        "controlPlane": control_plane(source, &placement),
        "pools": pools,
        "autoscaler": autoscaler::draft(source, &mut draft),
        "addons": addons::charts(source, &mut draft),
    }));

    let (spec, namespace) = (&source.infrastructure.body["spec"], &source.cluster.key.namespace);
    let credentials = &spec["credentialsRef"];
    let is_same_namespace = credentials["namespace"].as_str().is_none_or(|other| other == namespace);
    let overcommit = spec["schedulerHints"]["memoryAdjustment"].as_u64().filter(|percent| *percent > 0);
    draft.document = json!({
        "version": 1,
        "name": source.request.lab,
        "namespace": namespace,
        "proxmox": compact(json!({
            "cluster": source.proxmox().and_then(|seen| seen.cluster.as_ref()),
            "credentialsSecret": credentials["name"].as_str().filter(|_| is_same_namespace),
            "memoryOvercommit": overcommit.map(|percent| format!("{percent}%")),
            "nodes": placement.nodes(source, &mut draft),
        })),
        "templates": placement.templates(&mut draft),
        "clusters": {source.name(): cluster},
        "adopt": [source.path],
    });
    explain(source, &mut draft);
    draft
}

fn explain(source: &Source, draft: &mut Draft) {
    draft.comment(Path::parse("name"), "marks all that this lab owns, so choose it before the first apply");
    draft.comment(Path::parse("adopt"), "delete this after the first apply");
    if !addons::has_our_cni(source) {
        draft.comment(source.path.join("network").join("cni"), "it has its own already, and must not get a second");
    }
    let owners = draft.groups.keys().cloned().chain([source.path.join("controlPlane")]).collect::<Vec<_>>();
    for path in owners.into_iter().map(|owner| owner.join("healthCheck")) {
        if draft.document.pointer(&super::pointer(path.segments())) == Some(&json!(false)) {
            draft.comment(path, "delete this line to get labform's check");
        }
    }
    for (name, reason) in &source.left_out {
        let fix = "it keeps running, and labform does not touch it; mend that and import again to include it";
        draft.warn("import-left-out", format!("MachineDeployment {name} is not in the file: {reason}"), fix);
    }
    for group in source.groups().filter(|group| group.spread.is_none() && group.vm["templateSelector"].is_object()) {
        let message =
            format!("{} picks its VM template by tags, so `template` does not choose its image", group.name());
        draft.warn("import-selector", message, "take the selector out of its patch when you next change `template`");
    }
}

fn network(source: &Source) -> Value {
    let (spec, ranges) = (&source.infrastructure.body["spec"], &source.cluster.body["spec"]["clusterNetwork"]);
    let pool = &spec["ipv4Config"];
    let devices = items(&source.control_plane.vm["network"]["networkDevices"]);
    let device = devices.iter().find(|device| device["name"].as_str().is_none_or(|name| name == "net0"));
    let device = device.unwrap_or(&Value::Null);
    let subnet = pool["gateway"].as_str().and_then(|gateway| format!("{gateway}/{}", pool["prefix"]).parse().ok());
    // The IP pool takes a CIDR with host bits set to mean its whole network.
    let whole = |text: &str| text.parse::<IpNet>().map_or(text.to_owned(), |network| network.trunc().to_string());
    let ipv4 = |key: &str| texts(&ranges[key]["cidrBlocks"]).find(|block| !block.contains(':')).map(|block| [block]);
    compact(json!({
        "bridge": device["bridge"],
        "vlan": device["vlan"],
        "mtu": device["mtu"],
        "subnet": subnet.map(|subnet: IpNet| subnet.trunc().to_string()),
        "gateway": pool["gateway"],
        "dns": spec["dnsServers"],
        "addresses": texts(&pool["addresses"]).map(whole).collect::<Vec<_>>(),
        "pods": ipv4("pods"),
        "services": ipv4("services"),
        "cni": (!addons::has_our_cni(source)).then_some("none"),
    }))
}

fn control_plane(source: &Source, placement: &Placement) -> Value {
    let group = &source.control_plane;
    let file = items(&group.config["files"]).iter().find(|file| file["path"] == marks::KUBE_VIP_FILE);
    let pod: Value = file.and_then(|file| yaml::read(file["content"].as_str()?).ok()).unwrap_or_default();
    let kube_vip = &pod["spec"]["containers"][0];
    let setting = |name: &str| items(&kube_vip["env"]).iter().find(|entry| entry["name"] == name)?["value"].as_str();
    // If the endpoint is a host name, kube-vip's own address is used.
    let hosts = [source.infrastructure.text("/spec/controlPlaneEndpoint/host"), setting("address")];
    let endpoint = hosts.into_iter().flatten().find(|host| host.parse::<IpAddr>().is_ok()).or(hosts[0]);
    let mut keys = json!({
        "endpoint": endpoint,
        "bgp": bgp(setting),
        "kubeVipImage": kube_vip["image"],
        "replicas": group.object.body["spec"]["replicas"],
        "nodes": placement.nodes_of(source, group),
        "renewCertificatesBefore": group.object.number(RENEWAL_DAYS).map(|days| format!("{days}d")),
        "nodeDeletionTimeout": group.object.body.pointer(NODE_DELETION_SECONDS).and_then(machine::seconds),
        "objectName": group.name(),
    });
    json_patch::merge(&mut keys, &machine::keys(source, group));
    compact(keys)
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
        "peers": peers.split(',').filter_map(peer).collect::<Vec<_>>(),
    }))
}
