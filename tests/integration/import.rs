//! `labform import`, and the adoption that follows it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::proxmox_scene::findings;
use crate::support::{HOMELAB, ONE_NODE, Output, Running, TestLab, eventually};

const HAND_MADE: &str = include_str!("../fixtures/hand-made.yaml");
const EXTRAS: &str = include_str!("../fixtures/hand-made-extras.yaml");
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    Kubectl,
    KubectlServerSide,
    Flux,
    Helm,
}

fn objects(text: &str) -> Vec<Value> {
    text.split("\n---\n").map(|document| serde_yaml::from_str(document).unwrap()).collect()
}

fn start() -> TestLab {
    let lab = TestLab::start(ONE_NODE);
    lab.kube.apply(&json!({"kind": "Namespace", "metadata": {"name": lab.namespace()}}));
    lab
}

/// Writes an object with the request, the field manager and the marks of that tool.
fn create(lab: &TestLab, tool: Tool, mut object: Value) {
    let post = |manager: &str, object: &Value| {
        let collection = lab.kube.path(object["kind"].as_str().unwrap(), "");
        lab.kube.request("POST", &format!("{collection}?fieldManager={manager}"), object)
    };
    let reply = match tool {
        Tool::Kubectl => {
            object["metadata"]["annotations"][LAST_APPLIED] = json!(object.to_string());
            post("kubectl-client-side-apply", &object)
        }
        Tool::Helm => {
            object["metadata"]["annotations"]["meta.helm.sh/release-name"] = json!("attic");
            object["metadata"]["labels"]["app.kubernetes.io/managed-by"] = json!("Helm");
            post("helm", &object)
        }
        Tool::KubectlServerSide => lab.kube.try_apply(&object, "fieldManager=kubectl"),
        Tool::Flux => {
            object["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"] = json!("clusters");
            lab.kube.try_apply(&object, "fieldManager=kustomize-controller")
        }
    };
    reply.ok();
}

/// Imports into lab.yaml, and asserts that this wrote nothing.
fn import(lab: &TestLab, cluster: &str) -> Output {
    let mark = lab.mark();
    let output = lab.run(&["import", cluster, "-n", lab.namespace(), "--lab", lab.name()]).exits(0);
    assert_eq!(lab.writes_since(mark), [""; 0]);
    // The harness adds the suffix to the name again.
    lab.write(&output.stdout.replace(lab.name(), lab.name().rsplit_once('-').unwrap().0));
    output
}

/// All that adoption must leave as it is.
fn vitals(lab: &TestLab) -> Vec<Value> {
    let fields: [(&str, &[&str]); 10] = [
        ("Cluster", &["/spec/controlPlaneEndpoint", "/metadata/labels/cni"]),
        ("ProxmoxCluster", &["/spec/controlPlaneEndpoint"]),
        (
            "KubeadmControlPlane",
            &[
                "/spec/replicas",
                "/spec/version",
                "/spec/machineTemplate/metadata",
                "/spec/machineTemplate/spec/infrastructureRef",
                "/spec/kubeadmConfigSpec",
            ],
        ),
        ("MachineDeployment", &["/spec/replicas", "/spec/selector", "/spec/template/spec"]),
        ("ProxmoxMachineTemplate", &["/spec"]),
        ("KubeadmConfigTemplate", &["/spec"]),
        ("HelmChartProxy", &["/spec/clusterSelector", "/spec/releaseName", "/spec/namespace", "/spec/version"]),
        ("MachineHealthCheck", &["/spec"]),
        ("MachineSet", &[]),
        ("Machine", &[]),
    ];
    let mut vitals = Vec::new();
    for (kind, own) in fields {
        let pointers = [own, &["/metadata/name", "/metadata/uid", "/metadata/finalizers", "/metadata/ownerReferences"]];
        for object in lab.kube.list(kind) {
            vitals.extend(pointers.concat().iter().map(|at| json!([kind, at, object.pointer(at)])));
        }
    }
    vitals
}

fn settle(lab: &TestLab) {
    lab.wait_for_machines("attic-control-plane", 1);
    lab.kube.names("MachineDeployment").iter().for_each(|group| _ = lab.wait_for_machines(group, 2));
    // These get their owner or finalizer before their status, and may do so after the machines are up.
    for kind in ["MachineHealthCheck", "HelmChartProxy"] {
        eventually(&format!("each {kind} has a status"), || {
            lab.kube.list(kind).iter().all(|it| it["status"].is_object())
        });
    }
}

fn adopt(lab: &TestLab) -> Output {
    settle(lab);
    let before = vitals(lab);
    let output = import(lab, "attic").says("replaces no machine");
    for step in lab.plan()["steps"].as_array().unwrap() {
        assert_eq!((&step["action"], &step["rollout"], &step["held"]), (&json!("update"), &json!(false), &Value::Null));
    }
    lab.apply();
    assert_eq!(lab.plan()["steps"], json!([]));
    settle(lab);
    assert_eq!(vitals(lab), before);
    let control_plane = lab.kube.get("KubeadmControlPlane", "attic-control-plane")["spec"].take();
    assert_eq!(control_plane["rollout"]["before"]["certificatesExpiryDays"], 30);
    let mut machines = control_plane["machineTemplate"]["spec"].clone();
    machines.as_object_mut().unwrap().remove("infrastructureRef");
    assert_eq!(machines, json!({"deletion": {"nodeDeletionTimeoutSeconds": 600}}));
    output
}

#[test]
fn a_cluster_applied_client_side_is_adopted_without_replacing_a_machine() {
    let lab = start();
    objects(HAND_MADE).into_iter().for_each(|object| create(&lab, Tool::Kubectl, object));
    adopt(&lab).says("kube-vip:v0.7.1");
    assert_eq!(lab.kube.get("Cluster", "attic")["metadata"]["annotations"][LAST_APPLIED], Value::Null);

    // Its VMs have no tag of ours. From another namespace, as from the wrong context, it must not be made again.
    let elsewhere = lab.manifest().replace(&format!("namespace: {}", lab.namespace()), "namespace: not-there");
    fs::write(lab.dir.join("elsewhere.yaml"), elsewhere).unwrap();
    lab.run(&["plan", "-f", "elsewhere.yaml"]).exits(1).says("cluster-elsewhere");
}

#[test]
#[ignore = "needs kubectl, beside kube-apiserver"]
fn a_cluster_applied_by_the_real_kubectl_is_adopted_without_replacing_a_machine() {
    let lab = start();
    fs::write(lab.dir.join("cluster.yaml"), lab.localize(HAND_MADE)).unwrap();
    let assets = std::env::var_os("KUBEBUILDER_ASSETS").unwrap_or_default();
    let mut kubectl = Command::new(Path::new(&assets).join("kubectl"));
    kubectl.args(["apply", "-n", lab.namespace(), "-f", "cluster.yaml"]).current_dir(&lab.dir);
    Running::start(kubectl.env("KUBECONFIG", lab.env("KUBECONFIG")).env("HOME", &lab.dir)).wait().exits(0);
    adopt(&lab);
}

/// After adoption, a field that leaves the file leaves the object, and the count stays the autoscaler's.
fn takes_over_from(tool: Tool) -> Output {
    let lab = start();
    let mut all = [objects(HAND_MADE), objects(EXTRAS)].concat();
    all[0]["metadata"]["labels"]["cni"] = json!("cilium");
    all[0]["metadata"]["finalizers"] = json!(["example.org/backup"]);
    all.into_iter().for_each(|object| create(&lab, tool, object));
    let output = adopt(&lab);
    assert_eq!(lab.kube.get("HelmChartProxy", "cni")["metadata"]["labels"]["labform.dev/lab"], lab.name());
    assert_eq!(lab.kube.get("HelmChartProxy", "attic-csi")["metadata"]["labels"]["labform.dev/lab"], Value::Null);

    lab.edit("        drainTimeout: 2m\n", "");
    lab.edit("        labels: {node-role.kubernetes.io/node: \"\"}\n", "");
    lab.apply();
    let [burst, workers] =
        ["burst", "attic-workers"].map(|name| lab.kube.get("MachineDeployment", name)["spec"].take());
    assert_eq!(burst.pointer("/template/spec/deletion/nodeDrainTimeoutSeconds"), None);
    assert_eq!(workers["template"]["metadata"]["labels"].get("node-role.kubernetes.io/node"), None);
    assert_eq!((&burst["replicas"], &burst["selector"]["matchLabels"]["role"]), (&json!(2), &json!("burst")));
    assert_eq!(lab.plan()["steps"], json!([]));
    output
}

#[test]
#[ignore = "slow"]
fn adoption_takes_over_from_client_side_kubectl() {
    takes_over_from(Tool::Kubectl).says("helm uninstall").says("unneededTime: 3m");
}

#[test]
#[ignore = "slow"]
fn adoption_takes_over_from_server_side_kubectl() {
    takes_over_from(Tool::KubectlServerSide);
}

#[test]
#[ignore = "slow"]
fn adoption_takes_over_from_flux() {
    takes_over_from(Tool::Flux).says("prune: false");
}

#[test]
#[ignore = "slow"]
fn adoption_takes_over_from_helm() {
    takes_over_from(Tool::Helm).says("never upgrade or uninstall");
}

#[test]
fn a_template_selector_is_kept_and_needs_proxmox() {
    let lab = start();
    lab.pve.request("PUT", "/nodes/pv1-1/qemu/101/config", &[("tags", "kube;noble")]).ok();
    for mut object in objects(HAND_MADE) {
        if object["kind"] == "ProxmoxMachineTemplate" {
            let vm =
                json!({"sourceNode": null, "templateID": null, "templateSelector": {"matchTags": ["noble", "kube"]}});
            json_patch::merge(&mut object["spec"]["template"]["spec"], &vm);
        }
        create(&lab, Tool::Kubectl, object);
    }
    let mut blind = lab.command(&["import", "attic", "-n", lab.namespace()]);
    assert_eq!(lab.launch(blind.env_remove("PROXMOX_URL")).wait().exits(1).says("PROXMOX_URL").stdout, "");
    import(&lab, "attic").says("vmids: {pv1-1: 101}").says("import-selector");
    lab.apply();
    assert_eq!(lab.plan()["steps"], json!([]));
    assert_eq!(lab.kube.names("ProxmoxMachineTemplate"), ["attic-control-plane", "attic-worker"]);
    assert_eq!(findings_of_patches(&lab.plan()), [""; 0]);

    let config = json!({"cpu": "host", "onboot": 1, "tags": "kube;next"});
    lab.pve.control("PUT", "/templates/136", json!({"node": "pv1-1", "storage": "local-lvm", "config": config}));
    lab.edit("templates:\n", "templates:\n  next: {kubernetes: v1.36.1, vmids: {pv1-1: 136}}\n");
    lab.edit("template: kube-1-35-2", "template: next");
    let are_held = |plan: &Value| {
        let rollouts = plan["steps"].as_array().unwrap().iter().filter(|step| step["rollout"] == true);
        rollouts.map(|step| step["held"].is_string()).collect::<Vec<_>>()
    };
    let plan = lab.plan();
    assert_eq!(findings_of_patches(&plan), ["error patch-keeps-image", "warning patch-overrides"]);
    assert_eq!(are_held(&plan), [true, true]);
    lab.run(&["plan"]).exits(1).says("clusters.attic.patches.0");

    // New tags that find the old image are no better.
    lab.edit("matchTags: [noble, kube]", "matchTags: [kube, noble]");
    assert_eq!(are_held(&lab.plan()), [true, true]);
    lab.edit("matchTags: [kube, noble]", "matchTags: [kube, next]");
    lab.edit("templateID: 101", "templateID: 136");
    let plan = lab.plan();
    assert_eq!((findings_of_patches(&plan), are_held(&plan)), (vec![], vec![false, false]));
}

/// Without repeats.
fn findings_of_patches(plan: &Value) -> Vec<String> {
    let mut found = findings(plan);
    found.retain(|finding| finding.contains("patch") || finding.contains("selector"));
    found.dedup();
    found
}

#[test]
#[ignore = "slow"]
fn sizes_that_came_from_the_vm_template_can_be_set_and_a_second_import_changes_nothing() {
    let lab = start();
    for mut object in objects(HAND_MADE) {
        if object["kind"] == "ProxmoxMachineTemplate" {
            let sizes = json!({"numSockets": null, "numCores": null, "memoryMiB": null, "disks": null});
            json_patch::merge(&mut object["spec"]["template"]["spec"], &sizes);
        }
        create(&lab, Tool::Kubectl, object);
    }
    adopt(&lab);
    import(&lab, "attic").says("its plan is empty");
    assert_eq!(lab.plan()["steps"], json!([]));

    let mut manifest: Value = serde_yaml::from_str(&lab.manifest()).unwrap();
    let sizes = json!({"memory": "6Gi", "cores": 6, "disk": "40Gi"});
    json_patch::merge(&mut manifest["clusters"]["attic"]["pools"]["workers"], &sizes);
    fs::write(lab.dir.join("lab.yaml"), manifest.to_string()).unwrap();
    lab.apply();
    let group = lab.kube.get("MachineDeployment", "attic-workers");
    let template = group["spec"]["template"]["spec"]["infrastructureRef"]["name"].as_str().unwrap();
    let vm = lab.kube.get("ProxmoxMachineTemplate", template)["spec"]["template"]["spec"].take();
    assert_eq!([&vm["memoryMiB"], &vm["numCores"], &vm["disks"]["bootVolume"]["sizeGb"]], [6144, 6, 40]);
    assert!(lab.kube.names("ProxmoxMachineTemplate").contains(&"attic-control-plane".to_owned()));
}

#[test]
fn a_patch_to_the_selector_of_a_live_group_is_reported() {
    let lab = TestLab::start(HOMELAB);
    lab.apply();
    let spec = "{selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}}}";
    let patch = format!("        patches: [{{kind: MachineDeployment, merge: {{spec: {spec}}}}}]\n        perNode:");
    lab.edit("        perNode:", &patch);
    for _ in ["before", "after"] {
        assert_eq!(findings_of_patches(&lab.plan()), ["warning selector-kept"]);
        lab.apply();
    }
    lab.run(&["plan"]).says("clusters.lab1.pools.workers.patches.0");
}

#[test]
fn a_cluster_that_labform_made_imports_with_no_patches_and_an_empty_plan() {
    let lab = TestLab::start(HOMELAB);
    lab.apply();
    let text = import(&lab, "lab1").says("its plan is empty").stdout;
    assert!(!text.contains("patches:") && !text.contains("adopt:"), "{text}");
    assert_eq!(lab.plan()["steps"], json!([]));

    let mut blind = lab.command(&["import", "lab1", "-n", lab.namespace()]);
    lab.launch(blind.env_remove("PROXMOX_URL")).wait().exits(0).says("its plan is empty").says(lab.name());
    lab.run(&["import", "lab2", "-n", lab.namespace()]).exits(1).says("it has lab1");
}

#[test]
fn a_complete_cluster_that_labform_made_comes_back_with_its_keys() {
    let keys =
        "    volumes: {region: home, configSecret: csi, classes: {a: local-lvm}, defaultClass: a, values: {x: 1}}
    manifests: objects
    network:
      kubeProxy: false
      loadBalancer: {addresses: 192.0.2.200-192.0.2.220}";
    let lab = TestLab::start(&HOMELAB.replace("    network:", keys));
    fs::create_dir(lab.dir.join("objects")).unwrap();
    fs::write(lab.dir.join("objects/team.yaml"), "{apiVersion: v1, kind: Namespace, metadata: {name: team}}\n")
        .unwrap();
    lab.apply();
    let text = import(&lab, "lab1").says("its plan is empty").says("import-files").says("values: {x: 1}").stdout;
    assert!(!text.contains("patches:") && !text.contains("rollOutCiliumPods"), "{text}");
    assert_eq!(lab.plan()["steps"], json!([]));
}

#[test]
fn the_plan_of_an_adoption_hides_the_credentials_that_the_cluster_came_with() {
    let lab = start();
    objects(HAND_MADE).into_iter().for_each(|object| create(&lab, Tool::Kubectl, object));
    import(&lab, "attic");
    let config =
        json!({"users": [{"name": "ops", "passwd": "hunter2"}], "postKubeadmCommands": ["up --token hunter2"]});
    lab.kube.patch("KubeadmControlPlane", "attic-control-plane", json!({"spec": {"kubeadmConfigSpec": config}}));
    for format in ["text", "json", "markdown"] {
        let output = lab.run(&["plan", "--diff", "-o", format]).says("<hidden>");
        assert!(!output.stdout.contains("hunter2"), "{output}");
    }
}
