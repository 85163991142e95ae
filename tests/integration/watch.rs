//! `watch` converges on pushes, saves and drift, and an invalid revision changes nothing.

use serde_json::json;

use crate::support::*;

fn max_of(lab: &TestLab, group: &str) -> Option<String> {
    Some(lab.kube.find("MachineDeployment", group)?["metadata"]["annotations"][MAX_SIZE].as_str()?.to_owned())
}

fn wait_for_max(lab: &TestLab, group: &str, max: &str) {
    eventually(&format!("{group} has a max of {max}"), || max_of(lab, group).as_deref() == Some(max));
}

/// The same story for both sources. `publish` makes lab.yaml the newest revision.
fn follows_its_source(lab: &TestLab, watch: &mut Running, publish: impl Fn()) {
    watch.wait_for_output("converged");
    lab.edit("max: 12", "max: 11");
    publish();
    wait_for_max(lab, ON_2, "11");

    let mark = lab.mark();
    lab.edit("max: 11", "max: 10, mni: 1");
    publish();
    watch.wait_for_output("lab.yaml:39:");
    watch.wait_for_output("stays enforced");
    assert_eq!(lab.lab_writes_since(mark), [""; 0]);
    lab.kube.patch("MachineDeployment", ON_2, json!({"metadata": {"annotations": {MAX_SIZE: "99"}}}));
    wait_for_max(lab, ON_2, "11");
    lab.kube.delete("Role", "lab1-autoscaler");
    eventually("the Role is back", || lab.kube.find("Role", "lab1-autoscaler"));

    lab.edit(", mni: 1", "");
    publish();
    wait_for_max(lab, ON_2, "10");
}

#[test]
fn a_push_converges_drift_is_repaired_and_a_bad_commit_changes_nothing() {
    let (lab, repository) = (TestLab::start(HOMELAB), Repository::create());
    let first = repository.commit("Start", &[("lab.yaml", &lab.manifest())]);
    repository.push();
    let mut watch = lab.spawn(&["watch", "--git", repository.url(), "--interval", "1h"]);
    follows_its_source(&lab, &mut watch, || {
        repository.commit("Change", &[("lab.yaml", &lab.manifest())]);
        repository.push();
    });
    repository.reset(&first);
    repository.force_push();
    wait_for_max(&lab, ON_2, "12");
    watch.stop(Signal::TERM).exits(0).says("stopped");
}

#[test]
fn a_save_converges_drift_is_repaired_and_a_bad_file_changes_nothing() {
    let lab = TestLab::start(HOMELAB);
    let mut watch = lab.spawn(&["watch", "-f", "lab.yaml"]);
    follows_its_source(&lab, &mut watch, || {});
    watch.stop(Signal::TERM).exits(0);
}

#[test]
#[ignore = "slow"]
fn a_file_that_is_valid_for_a_moment_costs_no_machine() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 3)]);
    let machines = lab.wait_for_machines(ON_2, 3);
    let mut watch = lab.spawn(&["watch"]);
    watch.wait_for_output("converged");
    // Rewriting it again and again keeps it from being still, however slow this test runs.
    lab.edit("max: 12", "max: 1");
    eventually("the harmless part is applied", || {
        lab.append("#");
        max_of(&lab, ON_2).as_deref() == Some("1")
    });
    lab.edit("max: 1}", "max: 12}");
    wait_for_max(&lab, ON_2, "12");
    assert_eq!(lab.wait_for_machines(ON_2, 3), machines);

    lab.edit("max: 12", "max: 1");
    lab.wait_for_machines(ON_2, 1);
}

#[test]
fn a_failed_step_is_retried_and_a_slow_one_stalls_no_repair() {
    let lab = TestLab::with(&HOMELAB.replace("          pv1-2: {min: 0, max: 12}\n", "").replace(", pv1-2: 9101", ""))
        .hardware(HOMELAB)
        .start();
    lab.pve.control(
        "POST",
        "/faults",
        json!({"method": "POST", "path": "*/pools", "do": {"reply": {"status": 500, "message": "not today"}}}),
    );
    let mut watch = lab.spawn(&["watch"]);
    watch.wait_for_output("not today");
    watch.wait_for_output("converged");

    lab.pve.control("POST", "/faults", json!({"method": "POST", "path": "*/migrate", "do": "hang"}));
    lab.write(HOMELAB);
    watch.wait_for_output("migrating 9101");
    lab.kube.patch("MachineDeployment", ON_1, json!({"metadata": {"annotations": {MAX_SIZE: "99"}}}));
    wait_for_max(&lab, ON_1, "6");
    assert_eq!(max_of(&lab, ON_2), None);
    watch.stop(Signal::TERM).exits(0);
}

#[test]
fn a_commit_that_mends_a_hung_rollout_is_acted_on_at_once() {
    let (lab, repository) = (TestLab::running(ONE_NODE, &[("lab1-workers", 1)]), Repository::create());
    let machines = lab.wait_for_machines("lab1-workers", 1);
    let push = |memory: &str| {
        lab.write(&ONE_NODE.replace("memory: 2Gi", memory));
        let commit = repository.commit("Resize", &[("lab.yaml", &lab.manifest())]);
        repository.push();
        commit
    };
    // A locked template cannot be cloned, so the rollout never ends.
    lab.configure(101, json!({"lock": "backup"}));
    push("memory: 4Gi");
    let mut watch = lab.spawn(&["watch", "--git", repository.url()]);
    eventually("the rollout hangs", || lab.machines("lab1-workers").len() == 2);
    watch.wait_for_output("is waiting");

    let mended = push("memory: 2Gi");
    watch.wait_for_output(&format!("converged {}", &mended[..7]));
    assert_eq!(lab.wait_for_machines("lab1-workers", 1), machines);
}

#[test]
#[ignore = "slow"]
fn an_idle_watch_asks_for_nothing_but_its_lease() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 1)]);
    let mut watch = lab.spawn(&["watch", "--listen", "0"]);
    let site = Site::of(&mut watch);
    watch.wait_for_output("converged");
    lab.wait_for_renewal();
    eventually("the page has the addresses", || site.get("/").1.contains("2 of 20 addresses"));
    let mark = lab.mark();
    // Neither a controller's report nor a further reader is a reason for a request.
    lab.kube.patch("MachineDeployment", &format!("{ON_2}/status"), json!({"status": {"phase": "Unknown"}}));
    assert_eq!(site.get("/").0, 200);
    lab.wait_for_renewal();
    let requests = lab.requests_since(mark);
    assert!(!requests.is_empty() && requests.iter().all(|request| request.path.contains("/leases/")), "{requests:#?}");
    assert_eq!(lab.pve_requests_since(mark), []);
}

#[test]
#[ignore = "slow"]
fn a_waiting_step_and_a_repair_cost_no_list_and_a_deletion_is_read_afresh() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 1)]);
    let machine = lab.wait_for_machines(ON_2, 1).remove(0);
    lab.block_drain(&machine, true);
    lab.edit("memory: 2Gi", "memory: 4Gi");
    let mut watch = lab.spawn(&["watch"]);
    watch.wait_for_output("waiting");
    eventually("the old machine is being deleted", || {
        lab.kube.get("Machine", &machine)["metadata"]["deletionTimestamp"].is_string()
    });
    let lists = |mark| {
        let mut requests = lab.requests_since(mark);
        requests.retain(|request| request.verb == "list");
        requests
    };
    let repair = || {
        let mark = lab.mark();
        lab.kube.patch("MachineDeployment", ON_2, json!({"metadata": {"annotations": {MAX_SIZE: "99"}}}));
        wait_for_max(&lab, ON_2, "12");
        lab.wait_for_renewal();
        lists(mark)
    };
    // The steps of the rollout that could run may still be ending.
    eventually("a repair and the passes after it list nothing", || repair().is_empty());

    let (mark, templates) = (lab.mark(), lab.kube.names("ProxmoxMachineTemplate").len());
    lab.block_drain(&machine, false);
    eventually("the old template is deleted", || lab.kube.names("ProxmoxMachineTemplate").len() < templates);
    let listed = lists(mark);
    assert!(listed.iter().any(|request| request.path.contains("/machinesets")), "{listed:#?}");
    assert!(listed.iter().all(|request| !request.path.contains("/apps/v1/deployments")), "{listed:#?}");
    watch.stop(Signal::TERM).exits(0);
}

#[test]
fn an_object_on_a_later_page_of_a_list_is_seen() {
    let lab = TestLab::with(HOMELAB).no_controllers().start();
    lab.apply();
    // These sort before the autoscaler.
    for number in 0..50 {
        lab.kube.apply(&json!({"kind": "ServiceAccount", "metadata": {"name": format!("app-{number}")}}));
    }
    let mark = lab.mark();
    lab.spawn(&["watch"]).wait_for_output("converged");
    let requests = lab.requests_since(mark);
    let is_later_page = |path: &str| path.contains("/serviceaccounts?") && path.contains("continue=");
    assert_eq!(requests.iter().filter(|request| is_later_page(&request.path)).count(), 1, "{requests:#?}");
    assert_eq!(lab.lab_writes_since(mark), [""; 0]);
}

#[test]
#[ignore = "slow"]
fn an_edit_that_the_server_refuses_in_its_dry_run_is_not_written() {
    let lab = TestLab::running(HOMELAB, &[]);
    let mut watch = lab.spawn(&["watch"]);
    watch.wait_for_output("converged");
    let mark = lab.mark();
    lab.edit(
        "    controlPlane:\n",
        "    patches: [{kind: Cluster, merge: {metadata: {annotations: {'not a key': a}}}}]\n    controlPlane:\n",
    );
    watch.wait_for_output("not a key");
    lab.wait_for_renewal();
    assert!(lab.requests_since(mark).iter().any(|request| request.is_dry_run() && request.status == 422));
    assert_eq!(lab.lab_writes_since(mark), [""; 0]);
}
