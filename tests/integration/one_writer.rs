//! One writer: the Lease, failover, and the source and commit that a lab records.

use serde_json::{Value, json};

use crate::support::{Forge, HOMELAB, MAX_SIZE, ONE_NODE, Repository, Running, Signal, TestLab, eventually};

impl TestLab {
    fn lease_name(&self) -> String {
        format!("labform-{}", self.name())
    }

    fn holder(&self) -> Option<String> {
        self.kube.find("Lease", &self.lease_name())?["spec"]["holderIdentity"].as_str().map(str::to_owned)
    }

    fn record(&self) -> Value {
        let lease = self.kube.get("Lease", &self.lease_name());
        serde_json::from_str(lease["metadata"]["annotations"]["labform.dev/record"].as_str().unwrap()).unwrap()
    }

    /// Lets at least one whole interval between renewals pass.
    pub fn wait_for_renewal(&self) {
        let renewed = || self.kube.get("Lease", &self.lease_name())["spec"]["renewTime"].clone();
        for _ in 0..2 {
            let before = renewed();
            eventually("the Lease is renewed", || renewed() != before);
        }
    }

    /// As if the holder ran on another host, where nobody can see that it has died.
    fn hide_holders_process(&self) {
        self.kube.patch(
            "Lease",
            &self.lease_name(),
            json!({"metadata": {"annotations": {"labform.dev/process": null}}}),
        );
    }

    /// The `max` of the one pool in `ONE_NODE`.
    pub fn max_workers(&self) -> Value {
        self.kube.get("MachineDeployment", "lab1-workers")["metadata"]["annotations"][MAX_SIZE].clone()
    }

    pub fn drift(&self) {
        self.kube.patch("MachineDeployment", "lab1-workers", json!({"metadata": {"annotations": {MAX_SIZE: "99"}}}));
    }

    /// Commits and pushes lab.yaml as it is, and returns the commit's id.
    pub fn ship(&self, repository: &Repository, subject: &str) -> String {
        let commit = repository.commit(subject, &[("lab.yaml", &self.manifest())]);
        repository.push();
        commit
    }
}

fn quiet_lab() -> TestLab {
    TestLab::with(ONE_NODE).no_controllers().start()
}

fn started(lab: &TestLab, args: &[&str], line: &str) -> Running {
    let mut process = lab.spawn(args);
    process.wait_for_output(line);
    process
}

fn pid(process: &Running) -> String {
    format!("(pid {},", process.id())
}

/// The writes that a watcher with `-v` has logged.
fn logged_writes(process: &mut Running) -> Vec<String> {
    let is_write = |line: &&str| ["POST /", "PUT /", "PATCH /", "DELETE /"].iter().any(|verb| line.contains(verb));
    process.output().stderr.lines().filter(is_write).map(str::to_owned).collect()
}

#[test]
fn plan_and_an_apply_that_is_declined_or_has_nothing_to_do_leave_no_lease() {
    let lab = quiet_lab();
    let mark = lab.mark();
    lab.plan();
    assert!(lab.requests_since(mark).iter().all(|request| !request.path.contains("/leases")));
    lab.run(&["apply"]).exits(1).says("no terminal");
    assert_eq!(lab.writes_since(mark), [""; 0]);

    assert_eq!(lab.apply().stdout.matches("done    create Namespace").count(), 1);
    assert_eq!((lab.holder(), &lab.record()["history"][0]["fate"]), (None, &json!("converged")));
    lab.kube.delete("Lease", &lab.lease_name());
    let mark = lab.mark();
    lab.apply();
    assert_eq!(lab.writes_since(mark), [""; 0]);
}

#[test]
#[ignore = "slow"]
fn apply_names_a_live_holder_and_waits_out_a_dead_one_unless_it_died_on_this_host() {
    let lab = quiet_lab();
    let mut watch = started(&lab, &["watch"], "converged");
    lab.run(&["apply", "--yes"]).exits(1).says("holds the lab's Lease").says(&pid(&watch));
    watch.stop(Signal::KILL);
    lab.drift();
    assert!(!lab.apply().stderr.contains("lapses"));

    let elsewhere = json!({"holderIdentity": "labform apply on another host", "leaseDurationSeconds": 2});
    lab.kube.patch("Lease", &lab.lease_name(), json!({"spec": elsewhere}));
    lab.drift();
    lab.apply().says("labform apply on another host holds the Lease, which lapses in");
    assert_eq!((lab.holder(), lab.max_workers()), (None, json!("6")));
}

#[test]
#[ignore = "slow"]
fn an_apply_that_loses_the_lease_stops_its_work_on_proxmox() {
    let lab = TestLab::with(HOMELAB).no_controllers().start();
    lab.pve.control("PATCH", "/settings", json!({"taskMs": 20_000}));
    let mut apply = lab.spawn(&["apply", "--yes"]);
    eventually("the template is being cloned", || lab.pve.guests().len() == 2);
    lab.kube.patch("Lease", &lab.lease_name(), json!({"spec": {"holderIdentity": "a usurper"}}));
    apply.wait().exits(1).says("apply lost the Lease, and stopped: a usurper has taken it");
    assert_eq!(lab.holder().unwrap(), "a usurper");
    assert!(lab.pve.guests().iter().all(|guest| guest["node"] == "pv1-1"));
}

#[test]
#[ignore = "slow"]
fn of_two_watchers_one_writes_and_the_other_goes_on_after_a_clean_exit_or_a_kill() {
    let lab = quiet_lab();
    let mut first = started(&lab, &["watch"], "converged");
    let mut second = started(&lab, &["watch", "-v"], &pid(&first));
    lab.drift();
    eventually("the drift is repaired", || lab.max_workers() == "6");
    assert_eq!(logged_writes(&mut second), [""; 0]);

    let mark = lab.mark();
    first.stop(Signal::TERM).exits(0);
    assert!(lab.holder().is_none_or(|holder| !holder.contains(&pid(&first))), "a clean exit releases the Lease");
    second.wait_for_output("converged");
    assert!(lab.writes_since(mark).iter().all(|write| write.contains("/leases/")));

    let _third = started(&lab, &["watch"], &pid(&second));
    lab.hide_holders_process();
    second.stop(Signal::KILL);
    lab.drift();
    let last_renewal = lab.kube.get("Lease", &lab.lease_name())["spec"]["renewTime"].clone();
    eventually("the drift is repaired", || lab.max_workers() == "6");
    let time = |stamp: &Value| stamp.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let gap =
        time(&lab.kube.get("Lease", &lab.lease_name())["spec"]["acquireTime"]).duration_since(time(&last_renewal));
    assert!((15..20).contains(&gap.as_secs()), "the Lease was taken {gap:?} after its last renewal");
}

#[test]
#[ignore = "slow"]
fn a_holder_that_was_stopped_for_a_while_writes_nothing_when_it_is_continued() {
    let lab = TestLab::with(HOMELAB).no_controllers().start();
    lab.pve.control("PATCH", "/settings", json!({"taskMs": 5_000}));
    let mut holder = lab.spawn(&["watch", "-v"]);
    holder.wait_for_output("/clone: 200");
    holder.signal(Signal::STOP);
    // Without a token the successor leaves the copy as it is, so the old holder wakes with that work still to do.
    let mut successor = lab.launch(lab.command(&["watch"]).env_remove("PROXMOX_SECRET"));
    successor.wait_for_output("took the Lease");
    lab.edit("max: 6", "max: 5");

    let (before, mark) = (logged_writes(&mut holder).len(), lab.mark());
    holder.signal(Signal::CONT);
    holder.wait_for_output(&format!("standing by: {}", lab.holder().unwrap()));
    let after = logged_writes(&mut holder).split_off(before);
    assert!(after.iter().all(|line| line.contains("/leases/") || line.contains("dryRun=")), "{after:#?}");
    assert!(lab.pve_requests_since(mark).iter().all(|request| !request.is_write()));
    assert!(lab.holder().unwrap().contains(&pid(&successor)));
}

#[test]
#[ignore = "slow"]
fn a_holder_that_cannot_renew_writes_nothing_until_it_can_again() {
    let lab = quiet_lab();
    let mut watch = lab.launch(lab.command(&["watch"]).env("KUBECONFIG", lab.install()));
    watch.wait_for_output("converged");
    let rules = lab.kube.get("Role", &lab.lease_name())["rules"].take();
    let others: Vec<_> =
        rules.as_array().unwrap().iter().filter(|rule| rule["resources"] != json!(["leases"])).collect();
    lab.kube.patch("Role", &lab.lease_name(), json!({"rules": others}));
    watch.wait_for_output("cannot renew the Lease");
    std::thread::sleep(std::time::Duration::from_secs(10));

    let mark = lab.mark();
    lab.drift();
    eventually("it has planned the repair, and tried twice more to renew", || {
        let requests = lab.requests_since(mark);
        requests.iter().skip_while(|request| !request.is_dry_run()).filter(|request| request.status == 403).count() > 1
    });
    assert_eq!(lab.max_workers(), "99");
    lab.kube.patch("Role", &lab.lease_name(), json!({"rules": rules}));
    eventually("the drift is repaired", || lab.max_workers() == "6");
}

#[test]
fn a_lab_that_is_fed_from_git_refuses_other_sources_until_they_take_over() {
    let (lab, ours, other) = (quiet_lab(), Repository::create(), Repository::create());
    let commit = lab.ship(&ours, "Start");
    started(&lab, &["watch", "--git", ours.url()], "converged").stop(Signal::TERM);
    let record = lab.record();
    assert_eq!(record["source"]["git"], format!("{} HEAD:lab.yaml", ours.url()));
    assert_eq!(record["accepted"], json!({"id": commit, "subject": "Start"}));

    lab.edit("max: 6", "max: 5");
    lab.ship(&other, "Elsewhere");
    let mark = lab.mark();
    for args in [&["apply", "--yes"][..], &["watch"], &["watch", "--git", other.url()]] {
        lab.run(args).exits(1).says(&format!("is fed from {}", ours.url())).says("--take-over");
    }
    assert_eq!(lab.writes_since(mark), [""; 0]);

    started(&lab, &["watch", "--git", other.url(), "--take-over"], "converged").stop(Signal::TERM);
    assert_eq!(lab.max_workers(), "5");
    // With nothing else to do, it still changes hands.
    lab.run(&["apply", "--yes", "--take-over"]).exits(0);
    lab.apply();
}

#[test]
fn after_a_restart_with_an_invalid_head_the_recorded_commit_is_enforced() {
    let (lab, repository) = (quiet_lab(), Repository::create());
    let watch = ["watch", "--git", repository.url()];
    let good = lab.ship(&repository, "Good");
    started(&lab, &watch, "converged").stop(Signal::TERM);
    lab.edit("max: 6", "max: 5");
    lab.ship(&repository, "Valid, but never accepted");
    let bad = repository.commit("Not even a name", &[("lab.yaml", "{")]);
    repository.push();
    lab.drift();

    let output = started(&lab, &watch, &format!("converged {good:.7}")).stop(Signal::TERM);
    output.exits(0).says(&format!("refused {bad:.7}"));
    assert_eq!(lab.max_workers(), "6");
    let history = lab.record()["history"].as_array().unwrap().clone();
    let fates: Vec<_> = history.iter().map(|entry| json!([entry["revision"]["id"], entry["fate"]])).collect();
    assert_eq!(fates, [json!([bad, "refused"]), json!([good, "converged"])]);
}

#[test]
fn a_standby_that_has_not_seen_the_last_commit_does_not_undo_it() {
    let (lab, repository) = (quiet_lab(), Repository::create());
    lab.ship(&repository, "Old");
    let forge = Forge::serve(&repository);
    let mut holder = started(&lab, &["watch", "--git", &forge.url, "--interval", "1s"], "converged");
    let mut standby = started(&lab, &["watch", "--git", &forge.url, "--interval", "1h"], "standing by");
    standby.signal(Signal::STOP);
    lab.edit("max: 6", "max: 5");
    let new = lab.ship(&repository, "New");
    holder.wait_for_output(&format!("converged {new:.7}"));
    holder.stop(Signal::TERM);
    repository.commit("Broken", &[("lab.yaml", "{")]);
    repository.push();

    let mark = lab.mark();
    standby.signal(Signal::CONT);
    standby.wait_for_output(&format!("converged {new:.7}"));
    assert!(lab.writes_since(mark).iter().all(|write| !write.contains("machinedeployments")));
}
