//! Getting in: tokens and their rights, TLS, failover, and keeping the secret.

use std::net::TcpListener;

use serde_json::json;

use crate::proxmox_scene::*;
use crate::support::{FULL, HOMELAB, ON_1, ON_2, TestLab};

const JSON_PLAN: &[&str] = &["plan", "-o", "json"];

fn bare_token(lab: &TestLab) -> String {
    lab.pveum("pveum user add ci@pve\npveum user token add ci@pve plan")
}

#[test]
#[ignore = "slow"]
fn the_documented_role_applies_the_full_lab_and_an_auditor_plans_it() {
    for generation in ["pve8", "pve9"] {
        // One add-on comes after another, which takes the stand-in controllers.
        let lab = TestLab::start(FULL);
        lab.set(json!({"generation": generation}));
        let secret = bare_token(&lab);
        lab.pveum("pveum acl modify / --roles PVEAuditor --users ci@pve --tokens ci@pve!plan");
        let plan = lab.run_as("ci@pve!plan", &secret, JSON_PLAN).exits(0).json();
        assert_eq!(proxmox_steps(&plan), ["build 9010", "create prod"]);
        assert_eq!(findings(&plan), findings(&lab.plan()));

        let secret = lab.pveum(narrow_tokens()[0]);
        let run = |args: &[&str]| lab.run_as("labform@pve!labform", &secret, args).exits(0);
        run(&["apply", "--yes"]);
        assert_eq!(lab.guest(9010)["template"], true, "{generation}");
        assert_eq!(run(JSON_PLAN).json()["steps"], json!([]));
    }
}

#[test]
fn the_documented_role_copies_and_retires() {
    let lab = alone(&COPY.replace("pv1-2: {storage: local-lvm}", "pv1-2: {storage: other}"));
    lab.clutter_source();
    let secret = lab.pveum(narrow_tokens()[0]);
    lab.run_as("labform@pve!labform", &secret, &["apply", "--yes"]).exits(0);
    lab.edit("pv1-2: 9101", "pv1-2: 9102");
    lab.run_as("labform@pve!labform", &secret, &["apply", "--yes"]).exits(0);
    lab.has_exactly(&[(101, "pv1-1"), (9102, "pv1-2")], "with the documented role");
}

/// Field case 2.
#[test]
fn a_token_that_sees_nothing_plans_nothing_and_gets_the_commands_that_mend_it() {
    let lab = quick(HOMELAB);
    let secret = bare_token(&lab);
    let run = |args: &[&str]| lab.run_as("ci@pve!plan", &secret, args);
    let plan = run(JSON_PLAN).exits(1).json();
    assert_eq!((proxmox_steps(&plan), findings(&plan)), (vec![], vec!["error proxmox-rights".into()]));
    assert_eq!([gate_of(&plan, ON_1), gate_of(&plan, ON_2)], ["held"; 2]);
    holds(&finding(&plan, "proxmox-rights")["message"], "VM.Audit on /vms");

    lab.pveum(finding(&plan, "proxmox-rights")["fix"].as_str().unwrap());
    assert_eq!(proxmox_steps(&run(JSON_PLAN).exits(0).json()), ["copy 9101", "create lab1"]);

    let mark = lab.mark();
    run(&["apply", "--yes"]).exits(1).says("VM.Clone on /vms/101");
    assert!(!lab.pve_requests_since(mark).iter().any(|request| request.is_write()));
    let checkup = run(&["doctor", "-o", "json"]).json();
    let rights = checkup["findings"].as_array().unwrap().iter().find(|found| found["code"] == "proxmox-rights");
    lab.pveum(rights.unwrap()["fix"].as_str().unwrap());
    run(&["apply", "--yes"]).exits(0);
}

#[test]
fn a_list_that_the_token_sees_in_part_is_not_believed() {
    let lab = quick(HOMELAB);
    let secret = lab.pveum("pveum user add ci@pve\npveum user token add ci@pve plan --privsep 0");
    let plan = || lab.run_as("ci@pve!plan", &secret, JSON_PLAN).json();
    lab.pve.control("PUT", "/guests/9101", json!({"node": "pv1-2", "config": {"name": "database"}}));
    lab.pveum("pveum acl modify / --roles PVEAuditor --users ci@pve");
    // This one shows nowhere, not even among the token's rights.
    lab.pveum("pveum acl modify /vms/9101 --roles NoAccess --users ci@pve");
    holds(&finding(&plan(), "vmid-taken")["message"], "a guest that the token may not see");

    lab.pve.control("DELETE", "/guests/9101", json!(null));
    lab.pveum("pveum acl modify /pool/lab1 --roles PVEDatastoreUser --users ci@pve");
    let partial = plan();
    assert_eq!(proxmox_steps(&partial), ["copy 9101"]);
    lab.pveum(finding(&partial, "proxmox-rights")["fix"].as_str().unwrap());
    assert_eq!(proxmox_steps(&plan()), ["copy 9101", "create lab1"]);
}

#[test]
fn the_secret_is_in_no_output_at_any_log_level() {
    let lab = quick(HOMELAB);
    let (token, secret) = (lab.env("PROXMOX_TOKEN"), lab.env("PROXMOX_SECRET"));
    let silent = |variables: &[(&str, &str)], args: &[&str]| {
        let mut command = lab.command(&[args, &["-vv"]].concat());
        let output = lab.launch(command.env("RUST_LOG", "trace").envs(variables.iter().copied())).wait();
        assert!(!output.to_string().contains(secret), "{output}");
        output
    };
    for args in [&["plan", "--diff"][..], JSON_PLAN, &["doctor"], &["init"], &["apply", "--yes"]] {
        silent(&[], args).exits(0).says("GET /cluster/resources");
    }
    silent(&[("PROXMOX_TOKEN", "nobody@pve!x")], &["plan"]).exits(1).says("does not accept token nobody@pve!x");
    silent(&[("PROXMOX_TOKEN", &format!("{token}={secret}"))], &["plan"]).exits(1).says("ID alone");
    silent(&[("PROXMOX_TOKEN", secret), ("PROXMOX_SECRET", token)], &["doctor"]).exits(1).says("ID alone");
    lab.fault(json!({"times": 0, "do": {"reply": {"status": 500, "message": format!("bad header {secret}")}}}));
    silent(&[], &["plan"]).exits(1).says("bad header [secret]");
}

#[test]
fn a_private_ca_is_refused_with_the_way_to_trust_it() {
    let (lab, other) = (quick(COPY), quick(COPY));
    let plan = |ca: &str, flags: &[&str]| {
        lab.launch(lab.command(&[&["plan"], flags].concat()).env("PROXMOX_CA_FILE", ca)).wait()
    };
    plan("", &[]).exits(1).says("copy /etc/pve/pve-root-ca.pem");
    plan(other.env("PROXMOX_CA_FILE"), &[]).exits(1).says("is not trusted");
    // As for a cluster in which one node has a certificate of its own.
    let authorities = [&other, &lab].map(|lab| std::fs::read_to_string(lab.env("PROXMOX_CA_FILE")).unwrap());
    std::fs::write(lab.dir.join("both.pem"), authorities.concat()).unwrap();
    plan("both.pem", &[]).exits(0);
    plan("lab.yaml", &[]).exits(1).says("holds no PEM certificate");
    plan("", &["--proxmox-insecure"]).exits(0);
}

#[test]
fn a_url_that_is_down_is_passed_over() {
    let lab = quick(COPY);
    // It takes connections and closes them at once, and stays bound so that no other test gets its port.
    let dead = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", dead.local_addr().unwrap());
    std::thread::spawn(move || dead.incoming().for_each(drop));
    let run = |urls: &str| lab.launch(lab.command(&["apply", "--yes"]).env("PROXMOX_URL", urls)).wait();
    run(&url).exits(1).says("cannot reach Proxmox");
    run(&format!("{url}, {}/api2/json/", lab.env("PROXMOX_URL"))).exits(0);
    lab.has_exactly(&[(101, "pv1-1"), (9101, "pv1-2")], "through the second URL");
}

#[test]
fn an_old_proxmox_gives_its_errors_in_the_reason_phrase_alone() {
    let lab = quick(COPY);
    lab.set(json!({"version": "8.2"}));
    lab.configure(101, json!({"lock": "backup"}));
    lab.run(&["apply", "--yes"]).exits(1).says("VM is locked (backup)");
    lab.configure(101, json!({"lock": null}));
    lab.fault(json!({"path": "*/clone", "times": 2, "do": {"reply": {"status": 500, "message": "can't lock file - got timeout"}}}));
    lab.apply();
    lab.fault(json!({"do": {"reply": {"status": 302}}}));
    lab.run(&["plan"]).exits(1).says("it is a redirect");
}
