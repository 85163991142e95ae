//! What a patch may not do: break labform's promises, or make one of the faults below, which upstream refuses.
//!
//! Some of them pass every webhook and show only when a machine is made, perhaps weeks later. The rest of each schema
//! is left to the API server's dry run.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::Value;

use crate::base::json::{escaped, items, whole_number};
use crate::manifest::spec::is_node_name;
use crate::model::kind::Kind;
use crate::model::marks;

pub struct Refusal {
    /// Completes "the patched object …".
    pub reason: String,
    pub fix: &'static str,
}

pub fn refuse_if(is_wrong: bool, reason: impl Into<String>, fix: &'static str) -> Result<(), Refusal> {
    if is_wrong { Err(Refusal { reason: reason.into(), fix }) } else { Ok(()) }
}

pub fn review(kind: Kind, original: &Value, patched: &Value) -> Result<(), Refusal> {
    let keep = |pointer: &str, fix| {
        refuse_if(original.pointer(pointer) != patched.pointer(pointer), format!("changes {pointer}"), fix)
    };
    for pointer in
        ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/ownerReferences", "/metadata/finalizers", "/status"]
    {
        keep(pointer, "leave that field alone")?;
    }
    keep("/metadata/name", "use `objectName`")?;
    let marks = [
        ("labels", marks::LAB),
        ("labels", marks::CLUSTER),
        ("labels", marks::CLUSTER_NAME),
        ("annotations", marks::PATH),
        ("annotations", marks::PAUSED),
        ("annotations", marks::HOSTS),
        ("annotations", marks::MIN_SIZE),
        ("annotations", marks::MAX_SIZE),
    ];
    for (map, key) in marks {
        keep(&format!("/metadata/{map}/{}", escaped(key)), "labform depends on it: add to the map instead")?;
    }
    for map in ["labels", "annotations"] {
        let all_text = patched["metadata"][map].as_object().is_some_and(|map| map.values().all(Value::is_string));
        refuse_if(!all_text, format!("has {map} that are not text"), "put the values in quotes")?;
    }
    refuse_if(
        original["spec"].is_object() && !patched["spec"].is_object(),
        "has no spec",
        "patch fields inside `spec`",
    )?;
    let spec = &patched["spec"];
    match kind {
        Kind::Cluster => {
            keep("/spec/paused", "use `labform pause`: labform leaves a paused one alone")?;
            keep("/spec/infrastructureRef", "leave that field alone")?;
            keep("/spec/controlPlaneRef", "use `controlPlane.objectName`")
        }
        Kind::ProxmoxCluster => {
            // A host name may stand for the address that kube-vip holds.
            if spec["controlPlaneEndpoint"]["host"].as_str().is_none_or(|host| host.parse::<IpAddr>().is_ok()) {
                keep("/spec/controlPlaneEndpoint/host", "use `controlPlane.endpoint`")?;
            }
            allowed_nodes(spec)?;
            if original["spec"]["ipv6Config"].is_object() {
                keep("/spec/ipv6Config/addresses", "use `network.ipv6.addresses`")?;
            }
            keep("/spec/ipv4Config/addresses", "use `network.addresses`")
        }
        Kind::KubeadmControlPlane => {
            keep("/spec/replicas", "use `controlPlane.replicas`")?;
            keep("/spec/version", "use the template's `kubernetes`")?;
            keep("/spec/machineTemplate/spec/infrastructureRef", "patch the ProxmoxMachineTemplate instead")?;
            control_plane(spec)?;
            kubeadm_config(&spec["kubeadmConfigSpec"])
        }
        Kind::MachineDeployment => {
            keep("/spec/replicas", "use the pool's `replicas`, or `min` and `max`")?;
            for pointer in ["/spec/clusterName", "/spec/template/spec/clusterName"] {
                keep(pointer, "leave that field alone")?;
            }
            keep("/spec/template/spec/version", "use the template's `kubernetes`")?;
            keep("/spec/template/spec/infrastructureRef", "patch the ProxmoxMachineTemplate instead")?;
            keep("/spec/template/spec/bootstrap", "patch the KubeadmConfigTemplate instead")?;
            machine_deployment(spec)
        }
        Kind::ProxmoxMachineTemplate => {
            let vm = &spec["template"]["spec"];
            if !original["metadata"]["annotations"][marks::HOSTS].is_null() {
                let pause = format!("metadata/annotations/{}", escaped(marks::PAUSED));
                for field in ["spec/allowedNodes", "spec/templateSelector", &pause] {
                    keep(
                        &format!("/spec/template/{field}"),
                        "labform places these machines: use `controlPlane.nodes`",
                    )?;
                }
            }
            // An adopted group may go on finding its VM template by tags.
            if !(vm["templateSelector"].is_object() && vm["sourceNode"].is_null() && vm["templateID"].is_null()) {
                keep("/spec/template/spec/sourceNode", "use `templates` and the pool's `template`")?;
                keep("/spec/template/spec/templateID", "use `templates` and the pool's `template`")?;
            }
            allowed_nodes(vm)?;
            vm_numbers(vm)?;
            vm_storage(vm)?;
            proxmox_machine(vm)
        }
        Kind::KubeadmConfigTemplate => kubeadm_config(&spec["template"]["spec"]),
        Kind::MachineHealthCheck => {
            let too_short =
                spec["checks"]["nodeStartupTimeoutSeconds"].as_u64().is_some_and(|time| (1..30).contains(&time));
            refuse_if(too_short, "has a start-up time-out under 30 seconds", "use `healthCheck.startupTimeout`")
        }
        _ => Ok(()),
    }
}

fn control_plane(spec: &Value) -> Result<(), Refusal> {
    let surge = &spec["rollout"]["strategy"]["rollingUpdate"]["maxSurge"];
    let is_allowed = surge.is_null() || *surge == 1 || (*surge == 0 && spec["replicas"].as_u64() >= Some(3));
    refuse_if(!is_allowed, "has a maxSurge that Cluster API refuses", "use 1, or 0 with 3 or more replicas")?;
    let timeout =
        |block: &str| &spec["kubeadmConfigSpec"][block]["timeouts"]["controlPlaneComponentHealthCheckSeconds"];
    refuse_if(
        timeout("initConfiguration") != timeout("joinConfiguration"),
        "has unequal controlPlaneComponentHealthCheckSeconds in init and join",
        "set both to the same value",
    )
}

fn kubeadm_config(config: &Value) -> Result<(), Refusal> {
    let mut paths = BTreeSet::new();
    for file in items(&config["files"]) {
        let path = file["path"].as_str().unwrap_or_default();
        refuse_if(!paths.insert(path), format!("writes {path} twice"), "keep one")?;
        let has_both = !file["content"].is_null() && !file["contentFrom"].is_null();
        refuse_if(has_both, format!("gives {path} both content and contentFrom"), "keep one")?;
    }
    Ok(())
}

fn machine_deployment(spec: &Value) -> Result<(), Refusal> {
    let labels = &spec["template"]["metadata"]["labels"];
    let selects_own =
        spec["selector"]["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value);
    refuse_if(!selects_own, "has a selector that its machines do not match", "give the template the same labels")?;
    refuse_if(
        !spec["template"]["spec"]["taints"].is_null(),
        "has taints that need an alpha feature gate",
        "use the pool's `taints`",
    )?;
    let is_zero =
        |key: &str| [Value::from(0), Value::from("0%")].contains(&spec["rollout"]["strategy"]["rollingUpdate"][key]);
    refuse_if(
        is_zero("maxSurge") && is_zero("maxUnavailable"),
        "has maxSurge and maxUnavailable both 0",
        "use the pool's `rollout`",
    )
}

fn allowed_nodes(spec: &Value) -> Result<(), Refusal> {
    let nodes = &spec["allowedNodes"];
    let are_names =
        nodes.as_array().is_some_and(|nodes| nodes.iter().all(|node| node.as_str().is_some_and(is_node_name)));
    refuse_if(!nodes.is_null() && !are_names, "has allowedNodes that are not a list of node names", "use `nodes`")
}

/// The bounds of CAPMOX's schema.
fn vm_numbers(vm: &Value) -> Result<(), Refusal> {
    const INT32: u64 = i32::MAX as u64;
    let range = &vm["vmIDRange"];
    let bounds = [
        ("numCores", &vm["numCores"], 1..=INT32, 1, "use `cores`"),
        ("numSockets", &vm["numSockets"], 1..=INT32, 1, "use `sockets`"),
        ("memoryMiB", &vm["memoryMiB"], 0..=INT32, 8, "use `memory`, or give a multiple of 8"),
        ("sizeGb", &vm["disks"]["bootVolume"]["sizeGb"], 5..=INT32, 1, "use `disk`, or give 5 or more"),
        ("vmIDRange", &range["start"], 100..=999_999_999, 1, "use `vmidRange`"),
        ("vmIDRange", &range["end"], whole_number(&range["start"]).unwrap_or(100)..=999_999_999, 1, "use `vmidRange`"),
    ];
    for (field, value, allowed, step, fix) in bounds {
        let is_allowed =
            whole_number(value).is_some_and(|number| allowed.contains(&number) && number.is_multiple_of(step));
        refuse_if(!value.is_null() && !is_allowed, format!("has a {field} that CAPMOX refuses"), fix)?;
    }
    refuse_if(range["start"].is_null() != range["end"].is_null(), "has half a vmIDRange", "give `start` and `end`")
}

fn vm_storage(vm: &Value) -> Result<(), Refusal> {
    // Checks copy these names for each node, and Proxmox has no longer ones.
    let bridges = items(&vm["network"]["networkDevices"]).iter().map(|device| ("bridge", &device["bridge"]));
    for (field, name) in bridges.chain([("storage", &vm["storage"]), ("pool", &vm["pool"])]) {
        let is_name = name.is_null() || name.as_str().is_some_and(|name| name.len() <= 128);
        refuse_if(!is_name, format!("has a {field} that is not a name"), "give the name that Proxmox shows")?;
    }
    let is_placed = !vm["storage"].is_null() || !vm["format"].is_null();
    refuse_if(
        vm["full"] == false && is_placed,
        "is a linked clone with a storage or a format",
        "set `storage` and `format` to null too",
    )
}

fn proxmox_machine(spec: &Value) -> Result<(), Refusal> {
    refuse_if(!spec["providerID"].is_null(), "sets providerID", "remove it: each machine gets its own")?;
    let has_both = !spec["templateSelector"].is_null() && !spec["templateID"].is_null();
    refuse_if(has_both, "has both templateID and templateSelector", "remove the selector")?;
    let devices = items(&spec["network"]["networkDevices"]);
    let names: BTreeSet<&str> = devices.iter().map(|device| device["name"].as_str().unwrap_or("net0")).collect();
    let is_consecutive = !devices.is_empty() && (0..devices.len()).all(|i| names.contains(format!("net{i}").as_str()));
    refuse_if(
        !is_consecutive,
        "has network devices with gaps, so no machine could be made",
        "name them net0, net1 and so on",
    )?;
    for family in ["defaultIPv4", "defaultIPv6"] {
        let defaults = devices.iter().filter(|device| device[family] == true).count();
        refuse_if(defaults > 1, format!("has two devices with {family}, so no machine could be made"), "keep one")?;
    }
    let is_too_small = |mtu: &Value| mtu.as_u64().is_some_and(|mtu| mtu != 1 && mtu < 1280);
    let has_small_mtu = devices.iter().any(|device| is_too_small(&device["mtu"]) || is_too_small(&device["linkMtu"]));
    refuse_if(has_small_mtu, "has an MTU under 1280, so no machine could be made", "use 1280 or more, or 1 to inherit")
}
