//! The control plane, with kube-vip holding its endpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde_json::{Value, json};

use super::bootstrap::KubeadmConfig;
use super::builder::Builder;
use super::machine;
use super::template::{template, without_nulls};
use crate::base::diagnostic::Diagnostic;
use crate::base::yaml;
use crate::manifest::labels::{self, Route};
use crate::manifest::spec;
use crate::model::desired::Group;
use crate::model::kind::Kind;
use crate::model::marks;

template! {
    CONTROL_PLANE = "kubeadm-control-plane.yaml";
    KUBE_VIP = "kube-vip.yaml";
    KUBE_VIP_ARP = "kube-vip-arp.yaml";
    KUBE_VIP_BGP = "kube-vip-bgp.yaml";
    KUBE_VIP_HEALTH_CHECK = "kube-vip-health-check.yaml";
    API_SERVER = "api-server.yaml";
}

/// Frozen for format version 1: a new default would replace every control plane.
const KUBE_VIP_IMAGE: &str = "ghcr.io/kube-vip/kube-vip:v1.2.3";

/// `admin.conf` has no rights until `kubeadm init` has granted them through the endpoint, which kube-vip cannot hold
/// without rights. So the first machine, the only one with `kubeadm.yaml`, mounts `super-admin.conf` in its place.
pub const SUPER_ADMIN_FIX: &str = "if [ -f /run/kubeadm/kubeadm.yaml ]; then \
    sed -i '/^ *path:/s|/admin[.]conf|/super-admin.conf|' /etc/kubernetes/manifests/kube-vip.yaml; fi";

/// The endpoint is down while kube-vip fails over from a deleted machine, for longer than Cluster API tries by default
/// to delete that machine's Node. The Node would stay for good, and make etcd count as unhealthy.
const NODE_DELETION_TIMEOUT: Duration = Duration::from_mins(10);
const CLUSTER_API_NODE_DELETION_SECONDS: u64 = 10;

pub fn add(builder: &mut Builder, group: &mut Group) -> Result<(), Diagnostic> {
    let spec = &builder.spec.control_plane;
    let machine_template = machine::add_template(builder, group, Vec::new())?;

    let mut config = KubeadmConfig::new(builder.lab, builder.spec, spec.bootstrap.as_ref(), group)?;
    if spec.has_kube_vip() {
        config.add_default_file(marks::KUBE_VIP_FILE, &kube_vip(spec)?);
        config.add_last_pre_command(SUPER_ADMIN_FIX);
    }
    let mut node_labels: BTreeMap<&str, &str> = spec.labels.iter().map(|(key, value)| (&**key, &*value.0)).collect();
    node_labels.extend(machine::zone_label(builder.spec, group));
    node_labels.extend(builder.spec.region_of(group).map(|region| (marks::REGION_LABEL, region)));
    config.set_node_labels(labels::taking(Route::Kubelet, &node_labels));
    if let Some(taints) = &spec.taints {
        config.set_taints(&taints.0);
    }
    let mut config = config.finish(group)?;
    if let Some(cluster) = Some(api_server(spec)?).filter(Value::is_object) {
        config["clusterConfiguration"] = cluster;
    }
    let lacks_kube_proxy = !builder.spec.network.has_kube_proxy();
    if lacks_kube_proxy {
        config["initConfiguration"]["skipPhases"] = json!([marks::KUBE_PROXY_PHASE]);
    }
    let node_deletion = spec.node_deletion_timeout.unwrap_or(NODE_DELETION_TIMEOUT).as_secs();
    let body = CONTROL_PLANE.fill(&json!({
        "kubeProxy": lacks_kube_proxy.then_some("false"),
        "replicas": group.size.max(),
        "version": group.version.to_string(),
        "machineTemplate": machine_template,
        "renewalDays": spec.renew_certificates_before.unwrap_or_default().0,
        "nodeDeletionSeconds": (node_deletion != CLUSTER_API_NODE_DELETION_SECONDS).then_some(node_deletion),
        "syncedLabels": labels::taking(Route::Synced, &node_labels).collect::<BTreeMap<_, _>>(),
        "kubeadmConfig": config,
    }))?;
    builder.add(Kind::KubeadmControlPlane, &group.key.name, &group.path, body)?;
    machine::add_health_check(builder, group, spec.health_check.as_ref(), &json!({marks::CONTROL_PLANE: ""}))
}

/// Null if the manifest sets nothing. Lists are sorted, so that their order replaces no machine.
fn api_server(spec: &spec::ControlPlane) -> Result<Value, Diagnostic> {
    let volume = |volume: &spec::Volume| {
        let (host, read_only) = (&volume.host_path, volume.read_only.filter(|is_on| *is_on));
        let mount = volume.mount_path.as_ref().unwrap_or(host);
        without_nulls(json!({"name": volume.name, "hostPath": host, "mountPath": mount, "readOnly": read_only}))
    };
    let volumes: BTreeMap<&str, Value> =
        spec.api_server_volumes.iter().map(|each| (&*each.name, volume(each))).collect();
    API_SERVER.fill(&json!({
        "args": spec.api_server_args.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Vec<_>>(),
        "volumes": volumes.into_values().collect::<Vec<_>>(),
        "certSANs": spec.cert_sans.iter().map(|name| &**name).collect::<BTreeSet<&str>>(),
    }))
}

fn kube_vip(spec: &spec::ControlPlane) -> Result<String, Diagnostic> {
    let announcement = match &spec.bgp {
        None => KUBE_VIP_ARP.fill(&json!({}))?,
        Some(bgp) => {
            let peer = |peer: &spec::BgpPeer| match peer.address {
                IpAddr::V4(address) => format!("{address}:{}", peer.r#as.0),
                IpAddr::V6(address) => format!("[{address}]:{}", peer.r#as.0),
            };
            let mut peers: Vec<String> = bgp.peers.iter().map(peer).collect();
            peers.sort();
            KUBE_VIP_BGP
                .fill(&json!({"interface": bgp.interface, "as": bgp.r#as.0.to_string(), "peers": peers.join(",")}))?
        }
    };
    let image = spec.kube_vip_image.as_deref().unwrap_or(KUBE_VIP_IMAGE);
    let has_check = spec.bgp.as_ref().is_some_and(|bgp| bgp.health_check == Some(true));
    let check = if has_check { KUBE_VIP_HEALTH_CHECK.fill(&json!({}))? } else { Value::Null };
    Ok(yaml::print(&KUBE_VIP.fill(&json!({
        "image": image,
        "endpoint": spec.endpoint,
        "announcement": announcement,
        "healthEnv": check["env"],
        "healthMounts": check["mounts"],
        "healthVolumes": check["volumes"],
    }))?))
}
