//! Killed anywhere, it resumes: labform killed, replies lost, and Proxmox's own tasks dying.

use serde_json::{Value, json};

use crate::proxmox_scene::*;
use crate::support::{Signal, TestLab, eventually};

const COPIED: &[(u32, &str)] = &[(101, "pv1-1"), (9101, "pv1-2")];
const BUILT: &[(u32, &str)] = &[(9101, "pv1-2")];

fn cluttered_copy() -> TestLab {
    let lab = quick(COPY);
    lab.clutter_source();
    lab
}

fn remove_9101(lab: &TestLab) {
    lab.pve.control("DELETE", "/guests/9101", Value::Null);
}

/// Kills an apply once the fault's request has taken effect. Returns that request, or none if the apply ended first.
fn kill_at(lab: &TestLab, mut fault: Value) -> Option<String> {
    (fault["do"], fault["applied"]) = (json!("hang"), json!(true));
    lab.fault(fault);
    let mut apply = lab.spawn(&["apply", "--yes"]);
    eventually("the request comes or the apply ends", || !apply.is_running() || lab.faulted_request().is_some());
    let request = lab.faulted_request();
    match request {
        Some(_) => drop(apply.stop(Signal::KILL)),
        None => drop(apply.wait().exits(0)),
    }
    lab.clear_faults();
    request
}

fn survives_a_kill_after_each_request(lab: &TestLab, wanted: &[(u32, &str)], writes: usize) {
    let mut requests = Vec::new();
    while let Some(request) = kill_at(lab, json!({"nth": requests.len() + 1})) {
        lab.apply();
        lab.has_exactly(wanted, &format!("killed after request {}, {request}", requests.len() + 1));
        remove_9101(lab);
        requests.push(request);
    }
    let mut met: Vec<_> = requests.iter().filter(|request| !request.starts_with("GET")).collect();
    met.dedup();
    assert_eq!(met.len(), writes, "{requests:#?}");
    println!("killed at {} requests", requests.len());
}

#[test]
#[ignore = "slow"]
fn a_copy_survives_a_kill_after_each_request() {
    let lab = cluttered_copy();
    // Each task is over at its first poll, so that the requests come in one order.
    lab.set(json!({"taskMs": 1}));
    survives_a_kill_after_each_request(&lab, COPIED, 4);
}

#[test]
#[ignore = "slow"]
fn a_build_survives_a_kill_after_each_request() {
    let lab = quick(BUILD);
    lab.set(json!({"taskMs": 1}));
    survives_a_kill_after_each_request(&lab, BUILT, 3);
}

#[test]
#[ignore = "slow"]
fn a_variant_survives_a_kill_or_a_lost_reply_at_each_write_with_no_disk_twice() {
    let variant =
        "  data: {from: ubuntu, vmids: {pv1-2: 9101}, cpu: host, disks: [{size: 9Gi}, {size: 1Gi}], pci: gpu}\n";
    let lab = quick(&COPY.replace(", pv1-2: 9101}\n    copyFrom: pv1-1\n", &format!("}}\n{variant}")));
    lab.clutter_source();
    let is_whole = |context: &str| {
        assert_eq!(lab.disks_of(9101), [0, 1, 2].map(|n| format!("local-lvm:base-9101-disk-{n}")), "{context}");
        let vm = lab.guest(9101);
        assert_eq!([&vm["node"], &vm["config"]["cpu"], &vm["config"]["hostpci0"]], ["pv1-2", "host", "mapping=gpu"]);
        remove_9101(&lab);
    };
    for nth in 1..=5 {
        // The longer task outlives its client, and the next run meets it.
        for task_ms in [1, 400] {
            lab.set(json!({"taskMs": task_ms}));
            let request = kill_at(&lab, json!({"method": "write", "nth": nth})).unwrap();
            lab.set(json!({"taskMs": 1}));
            lab.apply();
            is_whole(&format!("killed after {request}"));
        }
        for applied in [true, false] {
            lab.fault(json!({"method": "write", "nth": nth, "do": "reset", "applied": applied}));
            lab.apply();
            is_whole(&format!("{:?} was lost, applied: {applied}", lab.faulted_request().unwrap()));
        }
    }
    assert_eq!(kill_at(&lab, json!({"method": "write", "nth": 6})), None, "there is a sixth write");
}

#[test]
fn a_variant_whose_disk_a_killed_edit_left_pending_is_made_again() {
    let lab = quick(&format!("{COPY}  data: {{from: ubuntu, vmids: {{pv1-1: 9011}}, disks: [{{size: 9Gi}}]}}\n"));
    lab.fault(json!({"method": "POST", "path": "*/9011/config", "do": {"reply": {"status": 500, "message": "no"}}, "times": 0}));
    lab.run(&["apply", "--yes"]).exits(1);
    lab.clear_faults();
    lab.pve.control("PATCH", "/guests/9011", json!({"pending": {"scsi1": "local-lvm:vm-9011-disk-1,size=9G"}}));
    assert!(lab.apply().stderr.contains("deleting 9011"));
    assert_eq!(lab.disks_of(9011), ["local-lvm:base-9011-disk-0", "local-lvm:base-9011-disk-1"]);
    assert_eq!(lab.guest(9011)["config"]["scsi1"], "local-lvm:base-9011-disk-1,discard=on,size=9G");
}

#[test]
#[ignore = "slow"]
fn a_task_that_outlives_its_client_is_waited_for_and_not_repeated() {
    for (lab, wanted, tasks) in [
        (quick(COPY), COPIED, ["*/clone", "*/migrate", "*/template"]),
        (quick(BUILD), BUILT, ["*/download-url", "*/qemu", "*/template"]),
    ] {
        // A task shows nothing for the first fifth of its time, in which the next run can start.
        lab.set(json!({"taskMs": 1400}));
        let mark = lab.mark();
        for path in tasks {
            kill_at(&lab, json!({"method": "POST", "path": path})).unwrap();
        }
        lab.apply();
        lab.has_exactly(wanted, "after a kill in each task");
        let mut writes = lab.pve_requests_since(mark);
        // A download is repeated, for Proxmox to verify the file.
        writes.retain(|request| request.is_write() && !request.path.ends_with("download-url"));
        assert_eq!(writes.len(), tasks.iter().filter(|path| !path.ends_with("url")).count(), "{writes:?}");
    }
}

#[test]
#[ignore = "slow"]
fn a_write_whose_reply_is_lost_is_looked_for_and_sent_again_only_if_it_never_arrived() {
    for (lab, wanted, writes) in [(cluttered_copy(), COPIED, 4), (quick(BUILD), BUILT, 3)] {
        let losses = [(json!("reset"), true), (json!({"reply": {"status": 596}}), true), (json!("reset"), false)];
        for (nth, (loss, applied)) in (1..=writes).flat_map(|nth| losses.iter().map(move |loss| (nth, loss))) {
            lab.fault(json!({"method": "write", "nth": nth, "do": loss, "applied": applied}));
            let (output, sent) = lab.run_watched(&["apply", "--yes"]);
            let lost = lab.faulted_request().unwrap();
            let context = format!("{lost} met {loss}, applied: {applied}\n{}", output.exits(0));
            lab.has_exactly(wanted, &context);
            let is_repeated = !applied || lost.ends_with("download-url");
            assert_eq!(sent.len(), writes + usize::from(is_repeated), "{sent:?} {context}");
            remove_9101(&lab);
        }
    }
}

#[test]
fn a_task_that_fails_says_why_and_the_next_apply_goes_on() {
    let lab = quick(COPY);
    for path in ["*/clone", "*/migrate"] {
        lab.fault(json!({"path": path, "times": 0, "do": {"failTask": "No space left on device"}}));
        lab.run(&["apply", "--yes"]).exits(1).says("No space left on device");
    }
    assert_eq!(lab.guest(9101)["node"], "pv1-1");
    // A conversion that fails has set the flag already, and warnings are no failure.
    lab.fault(json!({"path": "*/template", "do": {"failTask": "lvrename failed"}}));
    lab.pve.control("POST", "/faults", json!({"path": "*/migrate", "do": "warnTask"}));
    lab.apply();
    lab.has_exactly(COPIED, "after three failures");
}

#[test]
#[ignore = "slow"]
fn a_worker_that_dies_leaves_a_state_that_resumes_or_names_the_command() {
    const UNLOCK: &str = "run: qm unlock 9101\n";
    const DESTROY: &str = "run: qm unlock 9101 && qm destroy 9101 --destroy-unreferenced-disks 1\n";
    let cases = [
        (COPY, "*/clone", "early", "pv1-1", DESTROY),
        (COPY, "*/clone", "late", "pv1-1", DESTROY),
        (COPY, "*/migrate", "early", "pv1-1", UNLOCK),
        (COPY, "*/migrate", "late", "pv1-2", UNLOCK),
        (BUILD, "*/qemu", "early", "pv1-2", DESTROY),
    ];
    let lab = quick(COPY);
    for (manifest, path, moment, node, command) in cases {
        lab.write(manifest);
        lab.fault(json!({"method": "POST", "path": path, "do": {"killTask": moment}}));
        lab.run(&["apply", "--yes"]).exits(1).says(command.trim_end());
        holds(&finding(&lab.plan(), "template-locked")["fix"], &format!("as root on {node}, {command}"));
        lab.apply_leaving_proxmox_alone(1);
        if command == UNLOCK {
            lab.configure(9101, json!({"lock": null}))
        } else {
            remove_9101(&lab)
        }
        lab.apply();
        let made = lab.guest(9101);
        assert_eq!((&made["node"], &made["template"]), (&json!("pv1-2"), &json!(true)), "{path} {moment}");
        remove_9101(&lab);
    }
}

#[test]
fn a_half_converted_template_is_finished_and_a_half_cloned_one_made_again() {
    let lab = quick(COPY);
    lab.fault(json!({"path": "*/template", "times": 0, "do": {"killTask": "early"}}));
    lab.run(&["apply", "--yes"]).exits(1).says("its worker died");
    holds(&lab.guest(9101)["config"]["scsi0"], ":vm-9101");
    lab.clear_faults();
    lab.apply();
    lab.has_exactly(COPIED, "after the repair");

    // What a clone of two disks leaves when it dies after the first, and someone only unlocks it.
    lab.configure(101, json!({"scsi1": "local-lvm:base-101-disk-1,size=1G"}));
    lab.pve.control("PATCH", "/guests/9101", json!({"node": "pv1-1", "config": {"template": null}}));
    lab.apply();
    holds(&lab.guest(9101)["config"]["scsi1"], ":base-9101");
}

#[test]
fn a_half_deleted_template_is_never_taken_for_a_whole_one() {
    let lab = alone(COPY);
    lab.apply();
    lab.edit(", pv1-2: 9101", "");
    lab.fault(json!({"method": "DELETE", "do": {"killTask": "early"}}));
    lab.run(&["apply", "--yes"]).exits(1);
    lab.write(COPY);
    assert_eq!(proxmox_steps(&lab.plan()), ["copy 9101 waiting", "delete 9101"]);
    lab.apply();
    lab.has_exactly(COPIED, "after the second copy");
}

#[test]
fn the_base_of_a_linked_clone_stays_whole() {
    let lab = alone(&COPY.replace("local-lvm", "local-zfs"));
    lab.apply();
    let copy = lab.guest(9101);
    lab.pve.request("POST", "/nodes/pv1-2/qemu/9101/clone", &[("newid", "200")]).ok();
    eventually("the linked clone is made", || lab.truth()["tasks"] == json!([]));
    lab.edit(", pv1-2: 9101", "");
    lab.run(&["apply", "--yes"]).exits(1).says("delete those clones");
    assert_eq!(lab.guest(9101), copy);
}

#[test]
fn quorum_lost_midway_stops_the_writes() {
    let lab = quick(COPY);
    lab.fault(json!({"path": "*/clone", "do": "hang", "applied": true}));
    let mut apply = lab.spawn(&["apply", "--yes", "--timeout", "3s"]);
    eventually("the clone is done", || {
        lab.guest(9101)["config"]["scsi0"].is_string() && lab.truth()["tasks"] == json!([])
    });
    lab.pve.control("POST", "/nodes/pv1-2/down", Value::Null);
    let mark = lab.mark();
    lab.clear_faults();
    apply.wait().says("no quorum");
    assert!(!lab.pve_requests_since(mark).iter().any(|request| request.is_write()));
    lab.pve.control("POST", "/nodes/pv1-2/up", Value::Null);
    lab.apply();
    lab.has_exactly(COPIED, "when the node is back");
}
