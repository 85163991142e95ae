//! The user data that turns a clone of a Kubernetes template into the management cluster.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::json;

use super::{STATUS_SCRIPT, cloud_config, file, settings};
use crate::base::version::Version;
use crate::base::yaml;

/// To be run as root, as `sh -c INSTALL_WATCH sh SHA256`. Exit status 3 means that the binary does not run there.
pub const INSTALL_WATCH: &str = include_str!("../../../templates/management/install-watch.sh");

const SCRIPTS: [(&str, &str); 3] = [
    ("status.sh", STATUS_SCRIPT),
    ("install.sh", include_str!("../../../templates/management/install.sh")),
    ("renew-certificates.sh", include_str!("../../../templates/management/renew-certificates.sh")),
];
const UNITS: [(&str, &str); 3] = [
    ("labform-management.service", include_str!("../../../templates/management/labform-management.service")),
    ("labform-certificates.service", include_str!("../../../templates/management/labform-certificates.service")),
    ("labform-certificates.timer", include_str!("../../../templates/management/labform-certificates.timer")),
];

pub struct Node<'a> {
    pub hostname: &'a str,
    pub kubernetes: &'a Version,
    pub address: Ipv4Addr,
    pub pods: Ipv4Net,
    pub services: Ipv4Net,
    pub ssh_keys: &'a [String],
}

/// The VM reports under `id`, in `/var/lib/labform/status`. It makes its own keys, so this holds no secret.
pub fn management(node: &Node, id: &str) -> String {
    let settings = settings(&[("id", id), ("kubernetes", &node.kubernetes.to_string()), ("node", node.hostname)]);
    let (kubeadm, bridge) = (kubeadm(node), bridge(node));
    let own = [("settings", settings.as_str()), ("kubeadm.yaml", &kubeadm), ("bridge.conflist", &bridge)];
    let scripts = own.into_iter().chain(SCRIPTS).map(|(name, content)| file("/usr/local/lib/labform", name, content));
    let units = UNITS.map(|(name, content)| file("/etc/systemd/system", name, content));
    let root = (!node.ssh_keys.is_empty()).then(|| json!({"name": "root", "ssh_authorized_keys": node.ssh_keys}));
    cloud_config(&json!({
        "hostname": node.hostname,
        "users": root.as_slice(),
        // cloud-init marks a module as run before it runs it, so after a power cut it would skip what was lost.
        "bootcmd": ["rm -f /var/lib/cloud/instance/sem/config_*", "sync"],
        "write_files": scripts.chain(units).collect::<Vec<_>>(),
        "runcmd": ["systemctl daemon-reload", "systemctl enable --now --no-block labform-management", "sync"],
    }))
}

fn kubeadm(node: &Node) -> String {
    let api_version = if node.kubernetes.minor < 31 { "kubeadm.k8s.io/v1beta3" } else { "kubeadm.k8s.io/v1beta4" };
    let init = json!({
        "apiVersion": api_version,
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": node.address},
        // The providers tolerate no taint.
        "nodeRegistration": {"name": node.hostname, "taints": []},
    });
    let cluster = json!({
        "apiVersion": api_version,
        "kind": "ClusterConfiguration",
        "kubernetesVersion": node.kubernetes.to_string(),
        "networking": {"podSubnet": node.pods.to_string(), "serviceSubnet": node.services.to_string()},
    });
    format!("{}---\n{}", yaml::print(&init), yaml::print(&cluster))
}

/// With one node, a bridge is all the pod network there is.
fn bridge(node: &Node) -> String {
    let plugin = json!({
        "type": "bridge",
        "bridge": "cni0",
        "isDefaultGateway": true,
        "ipMasq": true,
        "hairpinMode": true,
        // Under /run, so that the addresses of pods that a power cut has ended are free again.
        "ipam": {"type": "host-local", "subnet": node.pods.to_string(), "dataDir": "/run/cni/networks"},
    });
    format!("{:#}\n", json!({"cniVersion": "1.0.0", "name": "labform", "plugins": [plugin]}))
}
