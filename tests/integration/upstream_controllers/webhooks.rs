//! The real webhooks accept the example labs, and nothing that the controllers then write looks like drift.

use serde_json::json;

use super::isolated;
use super::real_lab::RealLab;
use super::{CONTROL_PLANE, name_of, programs};
use crate::support::*;

const IPV6: &str =
    "      ipv6: {subnet: '2001:db8::/64', gateway: '2001:db8::1', addresses: '2001:db8::31-2001:db8::40'}
      pods: [10.244.0.0/16, '2001:db8:100::/56']
      services: [10.96.0.0/16, '2001:db8:200::/112']
    controlPlane:
";
const SETTINGS: &str = "      apiServerArgs: {audit-log-path: /var/log/audit/api.log}
      apiServerVolumes: [{name: audit, hostPath: /var/log/audit}]
      certSANs: [k8s.example.org]
      labels: {tier: core, node-role.kubernetes.io/core: ''}
      taints: []
      bgp: {as: 64512, interface: ens18, peers: [{address: 192.0.2.1, as: 64513}], healthCheck: true}
";

/// The manifest with its template one patch release on, under VMIDs that are 1 higher.
fn upgraded(manifest: &str) -> String {
    let next = [("v1.35.2", "v1.35.3"), ("101}", "102}"), ("101,", "102,"), ("9000}", "9001}"), ("9010}", "9011}")];
    next.iter().fold(manifest.to_owned(), |text, (from, to)| text.replace(from, to))
}

/// Applies the lab, waits for these groups' nodes, and then offers each update's objects as a dry run.
fn check(manifest: &str, groups: &[(&str, usize)], updates: &[String]) -> RealLab {
    let mut real = RealLab::start(manifest, manifest);
    real.apply(&[]);
    for (group, count) in groups {
        real.wait_for_nodes(group, *count);
    }
    real.assert_at_rest();
    // An unchanged object costs labform no dry run, so ask here: no controller has taken a field, or rewritten one.
    for object in documents(&real.lab.run(&["render"]).exits(0).stdout) {
        let outcome = real.lab.kube.try_apply(&object, "fieldManager=labform&dryRun=All").ok();
        assert_eq!(outcome["spec"], real.lab.kube.get(object["kind"].as_str().unwrap(), name_of(&object))["spec"]);
    }
    let resized = manifest.replace("memory: 4Gi", "memory: 6Gi").replace("memory: 2Gi", "memory: 3Gi");
    for update in [&resized, &upgraded(manifest)].into_iter().chain(updates) {
        assert_ne!(update, manifest);
        real.lab.write(update);
        for object in documents(&real.lab.run(&["render"]).exits(0).stdout) {
            real.lab.kube.try_apply(&object, "fieldManager=labform&force=true&dryRun=All").ok();
        }
    }
    real
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn the_one_node_lab_is_accepted_and_comes_to_rest() {
    isolated(|| {
        let real = check(ONE_NODE, &[(CONTROL_PLANE, 1)], &[HOMELAB.to_owned()]);
        // What only a webhook refuses, to show that each provider's are on.
        let kube = &real.lab.kube;
        let template = name_of(&kube.list("ProxmoxMachineTemplate")[0]).to_owned();
        let config = name_of(&kube.list("KubeadmConfigTemplate")[0]).to_owned();
        let file = json!({"path": "/twice", "content": "a"});
        for (kind, name, spec) in [
            ("KubeadmConfigTemplate", config.as_str(), json!({"template": {"spec": {"files": [file, file]}}})),
            ("KubeadmControlPlane", CONTROL_PLANE, json!({"replicas": 2})),
            ("MachineDeployment", "lab1-workers", json!({"clusterName": "other"})),
            ("ProxmoxMachineTemplate", &template, json!({"template": {"spec": {"numCores": 9}}})),
            ("InClusterIPPool", "lab1-v4-icip", json!({"gateway": "nowhere"})),
        ] {
            programs::assert_denied(&kube.request("PATCH", &kube.path(kind, name), &json!({"spec": spec})));
        }
    });
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn the_reference_lab_is_accepted_and_comes_to_rest() {
    isolated(|| drop(check(HOMELAB, &[(CONTROL_PLANE, 1)], &[])));
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn the_full_lab_is_accepted_and_comes_to_rest() {
    isolated(|| {
        let split = FULL.replace("replicas: 2", "perNode: {pve-a: {replicas: 1}, pve-b: {replicas: 1}}");
        let groups = [("prod-control-plane", 1), ("prod-system", 2), ("prod-apps-pve-a", 1), ("prod-apps-pve-b", 1)];
        let mut real = check(FULL, &groups, &[split]);
        real.lab.kube.scale("MachineDeployment", "prod-gpu-pve-c", 1);
        let gpu = real.wait_for_nodes("prod-gpu-pve-c", 1).remove(0);
        let (vm, taints) = (&real.booted[&gpu].0, real.workload().get("Node", &gpu)["spec"]["taints"].take());
        assert_eq!((real.source_of(&gpu), &vm["node"]), ("pve-c/9010".to_owned(), &json!("pve-c")));
        assert!(vm["config"]["net0"].as_str().unwrap().contains("mtu=9000"), "{vm}");
        assert_eq!(taints, json!([{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]));
        for (vm, data) in real.booted.values() {
            assert!(vm["config"]["net0"].as_str().unwrap().contains("tag=20"), "{vm}");
            assert!((2000..2100).contains(&vm["vmid"].as_u64().unwrap()), "{vm}");
            assert_eq!(data.user_data["runcmd"][0], r#"name=$(hostname); echo "${#name} letters""#);
            let mirror = data.file("/etc/containerd/certs.d/docker.io/hosts.toml").unwrap();
            assert_eq!(mirror, "[host.\"https://mirror.example.org\"]\n");
            assert!(FULL.contains(data.user_data["users"][0]["ssh_authorized_keys"][0].as_str().unwrap()));
        }
    });
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn dual_stack_and_the_control_planes_settings_are_accepted_and_the_settings_can_go_and_return() {
    isolated(|| {
        let plain = ONE_NODE.replace("    controlPlane:\n", IPV6);
        let manifest = plain.replace("    pools:\n", &format!("{SETTINGS}    pools:\n"));
        let mut real = check(&manifest, &[(CONTROL_PLANE, 1)], &[]);
        let name = real.wait_for_nodes(CONTROL_PLANE, 1).remove(0);
        let data = &real.booted[&name].1;
        let addresses = &data.network["network"]["ethernets"]["eth0"]["addresses"];
        assert_eq!(*addresses, json!(["192.0.2.31/24", "2001:db8::31/64"]));
        let cluster = data.kubeadm("ClusterConfiguration").unwrap();
        assert_eq!(cluster["networking"]["podSubnet"], "10.244.0.0/16,2001:db8:100::/56");
        let server = &cluster["apiServer"];
        assert_eq!(server["extraArgs"], json!([{"name": "audit-log-path", "value": "/var/log/audit/api.log"}]));
        assert_eq!(server["extraVolumes"][0]["mountPath"], "/var/log/audit");
        assert_eq!(server["certSANs"], json!(["k8s.example.org"]));
        assert!(data.file("/etc/kubernetes/manifests/kube-vip.yaml").unwrap().contains("health_check"));
        let node = real.workload().get("Node", &name);
        let labels = &node["metadata"]["labels"];
        assert_eq!([&labels["tier"], &labels["node-role.kubernetes.io/core"]], ["core", ""]);
        assert_eq!(items(&node["spec"]["taints"]).len(), 0, "{node:#}");

        for (manifest, has_settings) in [(&plain, false), (&manifest, true)] {
            real.lab.write(manifest);
            real.apply(&[]);
            let config = real.lab.kube.get("KubeadmControlPlane", CONTROL_PLANE)["spec"]["kubeadmConfigSpec"].take();
            assert_eq!(config["clusterConfiguration"]["apiServer"].is_object(), has_settings, "{config:#}");
            assert_eq!(config["joinConfiguration"]["nodeRegistration"]["taints"].is_array(), has_settings);
            let plan = real.lab.plan();
            assert!(items(&plan["steps"]).iter().all(|step| step["kind"] != "KubeadmControlPlane"), "{plan:#}");
        }
    });
}
