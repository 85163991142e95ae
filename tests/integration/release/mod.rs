//! Today's binary against what release 1 stored and printed. tests/release-1/README.md describes the files.

mod compare;
mod state;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;
use compare::{assert_keeps, assert_keeps_plan};
use state::Restored;

const CONTROL_PLANE: &str = "lab1-control-plane";

fn golden(file: &str) -> Value {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/release-1").join(file);
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn manifest_of(plan: &str) -> String {
    let saved = golden(&format!("plans/{plan}.plan"));
    String::from_utf8(BASE64_STANDARD.decode(saved["manifest"].as_str().unwrap()).unwrap()).unwrap()
}

/// The manifest with the in-place settings turned off that came after the release, so that it asks for the same.
fn without_later_defaults(manifest: &str) -> String {
    let mut lab: serde_yaml::Value = serde_yaml::from_str(manifest).unwrap();
    let clusters = lab.get_mut("clusters").and_then(|clusters| clusters.as_mapping_mut());
    for cluster in clusters.into_iter().flat_map(|clusters| clusters.values_mut()) {
        cluster["startOnBoot"] = false.into();
        cluster["controlPlane"]["renewCertificatesBefore"] = false.into();
        cluster["controlPlane"]["nodeDeletionTimeout"] = "10s".into();
        if cluster["network"]["cni"] != "none" || !cluster["addons"].is_null() {
            let patch = json!({"kind": "HelmChartProxy", "merge": {"spec": {"options": {"upgrade": null}}}});
            let patches = cluster["patches"].as_sequence().into_iter().flatten().cloned();
            cluster["patches"] = patches.chain([serde_yaml::to_value(patch).unwrap()]).collect();
        }
        let pools = cluster.get_mut("pools").and_then(|pools| pools.as_mapping_mut());
        for pool in pools.into_iter().flat_map(|pools| pools.values_mut()).filter(|pool| pool["healthCheck"] != false) {
            pool["healthCheck"]["maxInFlight"] = "100%".into();
            pool["healthCheck"]["maxUnhealthy"] = "100%".into();
        }
    }
    let attached = lab.get_mut("attached").and_then(|attached| attached.as_mapping_mut());
    for rancher in attached.into_iter().flat_map(|all| all.values_mut()).filter_map(|it| it.get_mut("rancher")) {
        rancher["trustSecret"] = false.into();
    }
    serde_yaml::to_string(&lab).unwrap()
}

/// Checks that today's plan and saved plan keep what the release's have, then applies the release's saved plan.
/// Exactly `lost` of the machines must go, and only held steps may be left.
#[track_caller]
fn replay(state: &str, plan: &str, lost: usize) -> Restored {
    let manifest = without_later_defaults(&manifest_of(plan));
    let restored = Restored::new(state, &manifest);
    let lab = &restored.lab;
    let machines = || BTreeSet::from_iter(lab.kube.names("Machine"));
    let before = machines();

    let (released, mut saved) = (golden(&format!("plans/{plan}.json")), restored.saved_plan(plan));
    saved["manifest"] = json!(BASE64_STANDARD.encode(&manifest));
    let today = lab.run(&["plan", "-o", "json", "--out", "today.plan"]).exits(0).json();
    assert_keeps_plan(lab, &released, &today);

    let saved_today = serde_json::from_slice(&fs::read(lab.dir.join("today.plan")).unwrap()).unwrap();
    assert_keeps(&saved, &saved_today, "the saved plan");

    let held = items(&released["steps"]).iter().filter(|step| !step["held"].is_null()).count();
    fs::write(lab.dir.join("released.plan"), saved.to_string()).unwrap();
    // Without the file, `apply` must use the saved plan's copy of it.
    fs::remove_file(lab.dir.join("lab.yaml")).unwrap();
    lab.run(&["apply", "released.plan"]).exits(if held == 0 { 0 } else { 3 });
    lab.write(&manifest);

    restored.wait_for_all_machines();
    let gone: Vec<_> = before.difference(&machines()).cloned().collect();
    assert_eq!(gone.len(), lost, "these machines are gone: {gone:?}");
    for step in items(&today["steps"]).iter().filter(|step| step["held"].is_null()) {
        for machine in items(&step["deletes"]).iter().chain(items(&step["replaces"])) {
            assert!(gone.iter().any(|name| machine == name), "{} names {machine}, which stayed", step["id"]);
        }
    }
    let next = lab.plan();
    assert_eq!(items(&next["steps"]).len(), held, "{next:#}");
    restored
}

#[test]
fn a_new_lab_gets_the_same_labels_annotations_and_template_markers() {
    replay("empty", "new-lab", 0).assert_matches("converged");
}

#[test]
fn a_converged_lab_is_taken_over_without_a_write() {
    let restored = replay("converged", "unchanged", 0);
    restored.assert_matches("converged");
    let (lab, mark) = (&restored.lab, restored.lab.mark());
    lab.spawn(&["watch", "-f", "lab.yaml"]).wait_for_output("converged");
    assert_eq!(lab.lab_writes_since(mark), [""; 0]);
}

#[test]
#[ignore = "slow"]
fn one_apply_replaces_nothing_and_makes_a_released_lab_survive_a_power_cut() {
    let restored = Restored::new("converged", &manifest_of("unchanged"));
    let lab = &restored.lab;
    let before = lab.kube.names("Machine");
    fs::write(lab.dir.join("released.plan"), restored.saved_plan("unchanged").to_string()).unwrap();
    lab.run(&["apply", "released.plan"]).exits(1).says("the saved plan is stale").says("is new");

    let plan = lab.plan();
    assert_eq!(plan["loses"], 0);
    assert!(
        items(&plan["steps"]).iter().all(|step| step["action"] == "update" && step["rollout"] == false),
        "{plan:#}"
    );
    lab.apply();
    assert_eq!(lab.plan()["steps"], json!([]));
    crate::lifecycle::reboot_and_recover(lab, &["pv1-1", "pv1-2"]);
    assert_eq!(lab.kube.names("Machine"), before);
}

#[test]
#[ignore = "slow"]
fn one_commit_moves_a_released_control_plane_from_one_host_to_three() {
    let spread = manifest_of("unchanged")
        .replace("\ntemplates:", "    pv1-3: {storage: local-lvm}\n\ntemplates:")
        .replace("pv1-2: 9101}", "pv1-2: 9101, pv1-3: 9201}")
        .replace("      nodes: [pv1-1]\n", "      nodes: [pv1-1, pv1-2, pv1-3]\n      replicas: 3\n");
    let restored = Restored::on(&spread, "converged", &spread);
    let (lab, before) = (&restored.lab, restored.lab.kube.names("Machine"));
    let old = lab.wait_for_machines(CONTROL_PLANE, 1);
    assert_eq!(crate::spread::named(&lab.plan()), old);
    // The lab lists it under `resources`, and is not healthy without it.
    lab.kube
        .apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "extras"}, "data": {"a": ""}}));
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0).says("nodes pv1-1 -> pv1-1, pv1-2, pv1-3");
    assert_eq!(crate::spread::settled_hosts(lab, CONTROL_PLANE), "123");
    assert_eq!(Vec::from_iter(before.into_iter().filter(|name| lab.kube.find("Machine", name).is_none())), old);
}

#[test]
#[ignore = "slow"]
fn the_record_on_the_lease_is_read_and_continued() {
    let restored = Restored::new("mid-handover", &manifest_of("rest-of-handover"));
    let lab = &restored.lab;
    let record = || -> Value {
        let lease = lab.kube.get("Lease", "labform-homelab");
        serde_json::from_str(lease["metadata"]["annotations"]["labform.dev/record"].as_str().unwrap()).unwrap()
    };
    let released = record();
    assert_keeps(&released, &lab.run(&["status", "-o", "json"]).json()["applied"], "status");

    lab.apply();
    let history = record()["history"].take();
    assert_eq!((&history[0]["revision"], &history[0]["fate"]), (&released["accepted"], &json!("converged")));
    assert_keeps(&released["history"][1], &history[1], "the earlier revision");
}

#[test]
#[ignore = "slow"]
fn a_handover_that_was_stopped_ends_with_the_pool_at_its_size() {
    // The pool has 5 machines. Its new groups have them all, and 2 old ones are left.
    let restored = replay("mid-handover", "rest-of-handover", 2);
    let (lab, groups) = (&restored.lab, ["lab1-apps-pv1-1", "lab1-apps-pv1-2"]);
    assert_eq!(lab.kube.names("MachineDeployment"), groups);
    assert_eq!(groups.map(|group| lab.machines(group).len()), [3, 2]);
}

#[test]
#[ignore = "slow"]
fn a_saved_resize_replaces_the_machines_that_it_named() {
    let restored = replay("converged", "resize", 4);
    assert_eq!([CONTROL_PLANE, ON_1, ON_2].map(|group| restored.lab.machines(group).len()), [1, 1, 2]);
}

#[test]
#[ignore = "slow"]
fn saved_bounds_raise_and_lower_counts() {
    let restored = replay("converged", "bounds", 1);
    assert_eq!([ON_1, ON_2, "lab1-batch"].map(|group| restored.lab.machines(group).len()), [2, 1, 2]);
}

#[test]
#[ignore = "slow"]
fn saved_addon_values_are_applied() {
    let restored = replay("converged", "addon-values", 0);
    assert_eq!(restored.lab.kube.get("HelmChartProxy", "lab1-grafana")["spec"]["valuesTemplate"], "replicas: 2\n");
}

#[test]
#[ignore = "slow"]
fn a_saved_plan_still_holds_an_omitted_group_and_cluster() {
    replay("converged", "omitted", 0).assert_matches("converged");
}

#[test]
#[ignore = "slow"]
fn a_saved_removal_deletes_the_group_and_the_cluster() {
    let restored = replay("converged", "removed", 2);
    assert_eq!(restored.lab.kube.names("Cluster"), ["lab1"]);
    assert_eq!(restored.lab.kube.names("MachineDeployment"), [ON_1, ON_2]);
}

#[test]
#[ignore = "slow"]
fn a_saved_plan_deletes_a_retired_template() {
    let restored = replay("converged", "retired-template", 0);
    assert!(restored.lab.pve.guests().iter().all(|guest| guest["vmid"] != 9177));
}

#[test]
#[ignore = "slow"]
fn a_saved_rename_moves_the_machines() {
    let restored = replay("converged", "rename", 3);
    assert_eq!(["lab1-apps-pv1-1", "lab1-apps-pv1-2"].map(|group| restored.lab.machines(group).len()), [2, 1]);
}

#[test]
#[ignore = "slow"]
fn saved_maintenance_empties_the_node() {
    let restored = replay("converged", "maintenance", 1);
    assert_eq!([ON_1, ON_2].map(|group| restored.lab.machines(group).len()), [0, 3]);
}

#[test]
fn a_saved_adoption_replaces_no_machine() {
    let restored = replay("hand-made", "adoption", 0);
    assert_eq!(restored.lab.kube.get("Cluster", "attic")["metadata"]["labels"]["labform.dev/lab"], "homelab");
}

#[test]
fn attaching_writes_the_same_bounds_and_claims() {
    replay("unattached", "attach", 0).assert_matches("attached");
}

#[test]
#[ignore = "slow"]
fn attached_clusters_are_taken_over_unchanged() {
    replay("attached", "attached-unchanged", 0).assert_matches("attached");
}

#[test]
#[ignore = "slow"]
fn saved_bounds_reach_attached_clusters() {
    let restored = replay("attached", "attached-bounds", 0);
    assert_eq!(restored.lab.kube.get("MachineDeployment", "capkk-1-md-0")["spec"]["replicas"], 1);
}

#[test]
fn detaching_takes_back_what_the_claims_list() {
    let restored = replay("attached", "detach", 0);
    let group = restored.lab.kube.get("MachineDeployment", "capkk-1-md-0");
    assert_eq!(group["metadata"]["annotations"], json!({"example.org/note": "theirs"}));
}
