//! Machine templates are judged as patched, each for its own group.

use serde_json::{Value, json};

use crate::proxmox_scene::*;
use crate::support::{HOMELAB, ON_1, ON_2, TestLab};

const GROUP: &str = "clusters.lab1.pools.workers.perNode.pv1-2";

/// The plan with this merge patch on the VMs of pv1-2's group alone.
fn plan_with(lab: &TestLab, vm: &Value) -> Value {
    let patch = json!({"kind": "ProxmoxMachineTemplate", "merge": {"spec": {"template": {"spec": vm}}}});
    lab.write(&HOMELAB.replace("{min: 0, max: 12}", &format!("{{min: 1, max: 2, patches: [{patch}]}}")));
    lab.plan()
}

fn gates(plan: &Value) -> [&'static str; 2] {
    [ON_1, ON_2].map(|group| gate_of(plan, group))
}

#[test]
fn a_second_bridge_is_needed_on_each_node_of_the_pool() {
    let lab = quick(HOMELAB);
    let add = "{op: add, path: /spec/template/spec/network/networkDevices/-, value: {name: net1, bridge: vmbr1}}";
    lab.edit(
        "        perNode:",
        &format!("        patches: [{{kind: ProxmoxMachineTemplate, json: [{add}]}}]\n        perNode:"),
    );
    lab.pve.control("PUT", "/bridges/vmbr1", json!({"nodes": ["pv1-1"]}));
    let plan = lab.plan();
    assert_eq!((findings(&plan), gates(&plan)), (vec!["error unknown-bridge".into()], ["", "held"]));
    let found = finding(&plan, "unknown-bridge");
    assert_eq!([&found["message"], &found["path"]], ["pv1-2 has no bridge vmbr1", GROUP]);
    lab.pve.control("PUT", "/bridges/vmbr1", json!({"nodes": ["pv1-1", "pv1-2"]}));
    assert_eq!(findings(&lab.plan()), [""; 0]);
}

#[test]
fn what_one_groups_patch_asks_in_vain_holds_that_group_and_its_sound_form_draws_no_finding() {
    let lab = quick(HOMELAB);
    lab.pve.control("PUT", "/bridges/vmbr1", json!({"nodes": ["pv1-2"]}));
    lab.pve.request("POST", "/pools", &[("poolid", "theirs")]).ok();
    lab.pve.control("PUT", "/guests/500", json!({"node": "pv1-2", "config": {"name": "database", "memory": 512}}));
    let device = |keys: Value| json!({"network": {"networkDevices": [keys]}});
    let range = |end: u32| json!({"vmIDRange": {"start": 500, "end": end}});
    for (unsound, code, sound) in [
        (device(json!({"bridge": "vmbr9"})), "unknown-bridge", device(json!({"bridge": "vmbr1"}))),
        (json!({"storage": "fast"}), "unknown-storage", json!({"storage": "local-lvm"})),
        (json!({"pool": "thiers"}), "unknown-pool", json!({"pool": "theirs"})),
        (json!({"numSockets": 9}), "too-many-cores", json!({"numSockets": 8})),
        (range(500), "vmids-short", range(509)),
        (json!({"virtualMachineID": 500}), "unusable-machine-template", json!({"description": "a worker"})),
        (json!({"snapName": "base"}), "unusable-machine-template", json!({"pool": null})),
        (device(json!({"name": "net0"})), "unusable-machine-template", json!({"full": false, "storage": null})),
    ] {
        let plan = plan_with(&lab, &unsound);
        assert_eq!((findings(&plan), gates(&plan)), (vec![format!("error {code}")], ["", "held"]), "{unsound}");
        assert!(GROUP.starts_with(finding(&plan, code)["path"].as_str().unwrap().trim_end_matches(".cores")), "{plan}");
        assert_eq!(findings(&plan_with(&lab, &sound)), [""; 0], "{sound}");
    }
}

#[test]
fn a_linked_clone_needs_thin_storage() {
    let lab = quick(HOMELAB);
    lab.pve.control("PUT", "/storages/thick", json!({"type": "lvm", "content": ["images"]}));
    lab.pve.control("PUT", "/templates/9101", json!({"node": "pv1-2", "storage": "thick"}));
    let linked = json!({"kind": "ProxmoxMachineTemplate", "merge": {"spec": {"template": {"spec": {"full": false, "storage": null}}}}});
    lab.edit("    copyFrom: pv1-1\n", "");
    lab.edit("        perNode:", &format!("        patches: [{linked}]\n        perNode:"));
    let plan = lab.plan();
    assert_eq!((findings(&plan), gates(&plan)), (vec!["error no-linked-clones".into()], ["", "held"]));
}

#[test]
fn each_cluster_is_judged_by_its_own_overcommit() {
    let lab = quick(HOMELAB);
    let plan = |first: u32, second: u32| {
        let patch = |percent| json!([{"kind": "ProxmoxCluster", "merge": {"spec": {"schedulerHints": {"memoryAdjustment": percent}}}}]);
        lab.write(&HOMELAB.replace("    network:", &format!("    patches: {}\n    network:", patch(first))));
        lab.append(&format!(
            "  lab2:
    template: ubuntu-135
    patches: {}
    network: {{bridge: vmbr0, subnet: 192.0.2.0/24, gateway: 192.0.2.1, dns: 192.0.2.1, addresses: 192.0.2.61-69}}
    controlPlane: {{endpoint: 192.0.2.60, nodes: pv1-1, cores: 2, memory: 80Gi, disk: 32Gi}}",
            patch(second)
        ));
        let plan = lab.plan();
        let steps = plan["steps"].as_array().unwrap().iter().filter(|step| step["kind"] == "KubeadmControlPlane");
        json!(steps.filter(|step| step["held"].is_string()).map(|step| &step["name"]).collect::<Vec<_>>())
    };
    assert_eq!(plan(200, 300), json!([]));
    assert_eq!(plan(200, 110), json!(["lab2-control-plane"]));
}

#[test]
fn a_default_that_the_api_server_fills_into_a_template_is_no_change() {
    let lab = quick(HOMELAB);
    let add = "{op: add, path: /spec/template/spec/network/networkDevices/-, value: {name: net1, bridge: vmbr0}}";
    let patches =
        format!("[{{kind: ProxmoxMachineTemplate, json: [{add}, {{op: remove, path: /spec/template/spec/full}}]}}]");
    lab.edit("        perNode:", &format!("        patches: {patches}\n        perNode:"));
    lab.apply();
    let template = lab.kube.names("ProxmoxMachineTemplate").pop().unwrap();
    // The sandbox's own CRDs have no defaults, so these are put in as upstream's would do.
    let mut vm = lab.kube.get("ProxmoxMachineTemplate", &template)["spec"]["template"]["spec"].take();
    (vm["full"], vm["network"]["networkDevices"][1]["model"]) = (json!(true), json!("virtio"));
    lab.kube.patch("ProxmoxMachineTemplate", &template, json!({"spec": {"template": {"spec": vm}}}));
    lab.run(&["import", "lab1", "-n", lab.namespace()]).exits(0).says("its plan is empty");

    lab.edit("memory: 2Gi", "memory: 3Gi");
    let plan = lab.plan();
    let rollouts = plan["steps"].as_array().unwrap().iter().filter(|step| step["rollout"] == true);
    let fields: Vec<_> =
        rollouts.flat_map(|step| step["changes"].as_array().unwrap()).map(|change| &change["field"]).collect();
    assert_eq!(fields, ["memory", "memory"]);
}
