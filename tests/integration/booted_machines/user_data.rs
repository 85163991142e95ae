//! Stands in for Cluster API's kubeadm bootstrap provider and CAPMOX, from labform's objects to cloud-init's files.
//!
//! Like them, it pastes text into YAML and leaves it to Jinja, so what would not survive that is lost here too.

use std::net::IpAddr;

use serde_json::{Map, Value, json};

use crate::support::guests::{NetworkDevice, Seed, Vm};
use crate::support::*;

const KUBEADM_API: &str = "kubeadm.k8s.io/v1beta4";

/// What `labform render` prints for a lab with one cluster.
pub struct Objects(pub Vec<Value>);

pub struct Machine<'a> {
    pub name: &'a str,
    pub group: &'a str,
    pub vmid: u64,
    pub uuid: &'a str,
    /// It gets the address at this place in each pool.
    pub lease: u8,
}

impl Objects {
    #[track_caller]
    pub fn get(&self, kind: &str) -> &Value {
        self.0.iter().find(|object| object["kind"] == kind).unwrap()
    }

    /// The one that is named after the machine's group.
    #[track_caller]
    pub fn of(&self, machine: &Machine, kind: &str) -> &Value {
        let is_its_own = |object: &&Value| text(&object["metadata"]["name"]).starts_with(machine.group);
        self.0.iter().filter(is_its_own).find(|object| object["kind"] == kind).unwrap()
    }

    pub fn vm(&self, machine: &Machine) -> Vm {
        let spec = &self.of(machine, "ProxmoxMachineTemplate")["spec"]["template"]["spec"];
        let [cores, memory_mib] = ["numCores", "memoryMiB"].map(|key| spec[key].as_u64().unwrap());
        let device = |(n, device): (usize, &Value)| NetworkDevice {
            bridge: text(&device["bridge"]).to_owned(),
            mac: format!("BC:24:11:00:{n:02X}:{:02X}", machine.lease),
            mtu: device["mtu"].as_u64().unwrap_or(1500),
        };
        let networks = items(&spec["network"]["networkDevices"]).iter().enumerate().map(device).collect();
        Vm { vmid: machine.vmid, cores, memory_mib, networks }
    }

    pub fn first_control_plane(&self, machine: &Machine) -> Seed {
        let (cluster, plane) = (self.get("Cluster"), &self.get("KubeadmControlPlane")["spec"]);
        let (network, config) = (&cluster["spec"]["clusterNetwork"], &plane["kubeadmConfigSpec"]);
        let ranges = |of: &str| Vec::from_iter(items(&network[of]["cidrBlocks"]).iter().map(text)).join(",");
        let kubeadm = [
            json!({
                "apiVersion": KUBEADM_API, "kind": "ClusterConfiguration", "clusterName": cluster["metadata"]["name"],
                "kubernetesVersion": plane["version"], "controlPlaneEndpoint": self.endpoint(),
                "networking": {
                    "podSubnet": ranges("pods"), "serviceSubnet": ranges("services"),
                },
            }),
            json!({
                "apiVersion": KUBEADM_API, "kind": "InitConfiguration",
                "nodeRegistration": config["initConfiguration"]["nodeRegistration"],
            }),
        ];
        self.seed(machine, user_data(config, "init", "/run/kubeadm/kubeadm.yaml", &kubeadm))
    }

    pub fn worker(&self, machine: &Machine, token: &str, ca_hash: &str) -> Seed {
        let config = &self.of(machine, "KubeadmConfigTemplate")["spec"]["template"]["spec"];
        let discovery = json!({"apiServerEndpoint": self.endpoint(), "token": token, "caCertHashes": [ca_hash]});
        let kubeadm = json!({
            "apiVersion": KUBEADM_API, "kind": "JoinConfiguration", "discovery": {"bootstrapToken": discovery},
            "nodeRegistration": config["joinConfiguration"]["nodeRegistration"],
        });
        self.seed(machine, user_data(config, "join", "/run/kubeadm/kubeadm-join-config.yaml", &[kubeadm]))
    }

    fn endpoint(&self) -> String {
        let endpoint = &self.get("ProxmoxCluster")["spec"]["controlPlaneEndpoint"];
        format!("{}:{}", text(&endpoint["host"]), endpoint["port"])
    }

    /// What netplan is told of the machine's devices.
    fn ethernets(&self, machine: &Machine) -> Map<String, Value> {
        let cluster = &self.get("ProxmoxCluster")["spec"];
        let spec = &self.of(machine, "ProxmoxMachineTemplate")["spec"]["template"]["spec"];
        let pool = |reference: &Value| {
            let is_it = |it: &&Value| it["kind"] == reference["kind"] && it["metadata"]["name"] == reference["name"];
            &self.0.iter().find(is_it).unwrap()["spec"]
        };
        let mut ethernets = Map::new();
        for (device, hardware) in items(&spec["network"]["networkDevices"]).iter().zip(self.vm(machine).networks) {
            let defaults = ["ipv4Config", "ipv6Config"].map(|key| cluster.get(key).filter(|_| ethernets.is_empty()));
            let (mut addresses, mut routes) = (Vec::new(), items(&device["routes"]).to_vec());
            for pool in defaults.into_iter().flatten().chain(items(&device["ipPoolRef"]).iter().map(pool)) {
                let first = text(&pool["addresses"][0]).split('-').next().unwrap().parse().unwrap();
                let (address, anywhere) = match first {
                    IpAddr::V4(it) => (IpAddr::V4((it.to_bits() + u32::from(machine.lease)).into()), "0.0.0.0/0"),
                    IpAddr::V6(it) => (IpAddr::V6((it.to_bits() + u128::from(machine.lease)).into()), "::/0"),
                };
                addresses.push(format!("{address}/{}", pool["prefix"]));
                routes.extend(pool.get("gateway").map(|via| json!({"to": anywhere, "via": via, "metric": 100})));
            }
            let mut ethernet = json!({
                "match": {"macaddress": hardware.mac}, "dhcp4": false, "dhcp6": false, "addresses": addresses,
                "routes": routes, "nameservers": {"addresses": cluster["dnsServers"]},
            });
            if let Some(mtu) = device.get("linkMtu") {
                ethernet["mtu"] = mtu.clone();
            }
            ethernets.insert(format!("eth{}", ethernets.len()), ethernet);
        }
        ethernets
    }

    fn seed(&self, machine: &Machine, user_data: String) -> Seed {
        let (Machine { name, uuid, .. }, ethernets) = (machine, self.ethernets(machine));
        let network = json!({"network": {"version": 2, "renderer": "networkd", "ethernets": ethernets}});
        let meta_data = format!("instance-id: {uuid}\nlocal-hostname: {name}\nhostname: {name}\n");
        Seed { meta_data, network_config: network.to_string(), user_data }
    }
}

fn user_data(config: &Value, verb: &str, kubeadm_file: &str, kubeadm: &[Value]) -> String {
    let known =
        "files users preKubeadmCommands postKubeadmCommands initConfiguration joinConfiguration diskSetup mounts";
    for key in config.as_object().unwrap().keys() {
        assert!(known.split(' ').any(|name| name == key), "this stand-in does not know {key}");
    }
    let kubeadm: String = kubeadm.iter().map(|it| format!("---\n{}", serde_yaml::to_string(it).unwrap())).collect();
    let own = [json!({"path": kubeadm_file, "content": kubeadm}), json!({"path": "/run/cluster-api/placeholder"})];

    let mut lines = vec!["## template: jinja\n#cloud-config\nwrite_files:".to_owned()];
    for file in items(&config["files"]).iter().chain(&own) {
        lines.push(format!("-   path: {}", text(&file["path"])));
        for (key, quote) in [("encoding", "\""), ("owner", ""), ("permissions", "'")] {
            lines.extend(file[key].as_str().map(|value| format!("    {key}: {quote}{value}{quote}")));
        }
        lines.push("    content: |".to_owned());
        lines.extend(text(&file["content"]).split('\n').map(|line| format!("      {line}")));
    }
    let commands = |key: &str| items(&config[key]).iter().map(|command| format!("  - {}", quoted(text(command))));
    lines.push("runcmd:".to_owned());
    lines.extend(commands("preKubeadmCommands"));
    let success = "echo success > /run/cluster-api/bootstrap-success.complete";
    lines.push(format!("  - kubeadm {verb} --config {kubeadm_file} && {success}"));
    lines.extend(commands("postKubeadmCommands"));
    lines.extend(config.get("users").map(|_| "users:".to_owned()));
    for user in items(&config["users"]) {
        lines.push(format!("  - name: {}\n    ssh_authorized_keys:", text(&user["name"])));
        lines.extend(items(&user["sshAuthorizedKeys"]).iter().map(|key| format!("      - {}", text(key))));
    }
    lines.extend(disks(config));
    lines.join("\n") + "\n"
}

/// Both of the first two sections are written if either has content.
fn disks(config: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(setup) = config.get("diskSetup") {
        lines.push("disk_setup:".to_owned());
        for partition in items(&setup["partitions"]) {
            lines.push(format!("  {}:\n    layout: {}", text(&partition["device"]), partition["layout"]));
        }
        lines.push("fs_setup:".to_owned());
        for filesystem in items(&setup["filesystems"]) {
            lines.push(format!("  - label: {}", text(&filesystem["label"])));
            for key in ["filesystem", "device", "partition"] {
                lines.extend(filesystem[key].as_str().map(|value| format!("    {key}: {value}")));
            }
        }
    }
    lines.extend(config.get("mounts").map(|_| "mounts:".to_owned()));
    for mount in items(&config["mounts"]) {
        lines.push("  -".to_owned());
        lines.extend(items(mount).iter().map(|field| format!("    - {}", text(field))));
    }
    lines
}

/// To YAML this means the same as what Go's `%q` writes.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c != ' ' && (c.is_control() || c.is_whitespace()) => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
