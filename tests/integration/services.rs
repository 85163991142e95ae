//! LoadBalancer addresses, volumes and kube-proxy, on a running cluster.

use serde_json::json;

use crate::proxmox_scene::finding;
use crate::support::{ONE_NODE, TestLab};

const VOLUMES: &str = "    volumes: {region: home, configSecret: csi, classes: {local: local-lvm}}\n    network:\n";
pub const SKIP_KUBE_PROXY: &str = "    patches: {kind: KubeadmControlPlane, merge: {spec: {kubeadmConfigSpec: \
    {initConfiguration: {skipPhases: [addon/kube-proxy]}}}}}\n    network:\n";

#[test]
#[ignore = "slow"]
fn a_running_cluster_gets_addresses_and_volumes_and_loses_kube_proxy_with_its_control_plane_intact() {
    let lab = TestLab::running(ONE_NODE, &[]);
    let machines = lab.kube.names("Machine");
    let converge = |manifest: &str| {
        lab.write(manifest);
        lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
        assert_eq!((&lab.plan()["steps"], &lab.kube.names("Machine")), (&json!([]), &machines));
    };
    let balancer = format!("{VOLUMES}      loadBalancer: {{addresses: 192.0.2.200-220}}\n");
    let complete = ONE_NODE.replace("    network:\n", &balancer);
    converge(&complete);
    assert_eq!(lab.kube.names("HelmChartProxy"), ["lab1-cilium", "lab1-proxmox-csi-plugin"]);

    lab.edit("{local: local-lvm}}", "{local: local-lvm, second: local-lvm}}");
    let diff = lab.run(&["plan", "--diff"]);
    assert!(diff.stdout.contains("+    - name: second"), "{}", diff.stdout);

    lab.edit("configSecret: csi", "configSecret: csi, values: {config: {clusters: [{token_secret: hunter2}]}}");
    let diff = lab.run(&["plan", "--diff"]);
    assert!(diff.stdout.contains("token_secret: <hidden>") && !diff.stdout.contains("hunter2"), "{}", diff.stdout);

    let without_proxy = complete.replace("    network:\n", "    network:\n      kubeProxy: false\n");
    lab.write(&without_proxy);
    assert_eq!(finding(&lab.plan(), "fixed-field")["path"], "clusters.lab1.network.kubeProxy");
    converge(&complete.replace("    network:\n", SKIP_KUBE_PROXY));
    converge(&without_proxy);
}
