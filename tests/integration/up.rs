//! `labform up`, from an empty host. Providers are cluster-wide, so each test has an API server of its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::backup;
use crate::faults::proxy::{Fault, Proxy};
use crate::proxmox_scene::{holds, quick};
use crate::support::*;

pub const EMPTY_HOST: &str = include_str!("../../labs/empty-host.yaml");
const IMAGE: &str = "https://images.example.org/debian-13-generic-amd64.qcow2";
const UP: &[&str] = &["up", "--yes"];

fn without_clusters() -> &'static str {
    EMPTY_HOST.split("\nclusters:").next().unwrap()
}

/// The management VM gives out this lab's own kubeconfig, so that the audit log tells labform's requests.
pub fn empty_host(manifest: &str) -> TestLab {
    let lab = TestLab::with(manifest).own_api_server().start();
    lab.set(json!({"taskMs": 5}));
    lab.give_out(Path::new(lab.env("KUBECONFIG")));
    lab
}

impl TestLab {
    fn give_out(&self, kubeconfig: &Path) {
        let files = json!({"/etc/kubernetes/admin.conf": fs::read_to_string(kubeconfig).unwrap()});
        self.serve_image(IMAGE, json!({"setupMs": 0, "files": files}));
    }

    fn unaided(&self, args: &[&str]) -> Command {
        let mut command = self.command(args);
        command.env_remove("KUBECONFIG");
        command
    }

    /// With no `KUBECONFIG`.
    #[track_caller]
    pub fn run_unaided(&self, args: &[&str]) -> Output {
        self.launch(&mut self.unaided(args)).wait()
    }

    #[track_caller]
    fn changes_nothing(&self, command: &mut Command, status: i32) -> Output {
        let mark = self.mark();
        let output = self.launch(command).wait().exits(status);
        assert_eq!(self.writes_since(mark), [""; 0], "{output}");
        output
    }

    #[track_caller]
    fn has_a_ready_management_vm(&self, context: &str) {
        let (template, vm) = (self.guest(9000), self.guest(900));
        let config = &vm["config"];
        let found =
            json!([template["template"], vm["running"], config["onboot"], config["protection"], config["memory"]]);
        assert_eq!(found, json!([true, true, "1", "1", "4096"]), "{context}");
        holds(&config["description"], "address=192.0.2.20 state=ready");
        holds(&config["scsi0"], "size=32G");
        assert_eq!((self.isos().len(), self.disks_of(900).len(), self.disks_of(9000).len()), (0, 1, 1), "{context}");
    }
}

#[test]
fn one_token_takes_an_empty_host_to_a_cluster_and_later_commands_find_it() {
    let lab = empty_host(EMPTY_HOST);
    lab.changes_nothing(&mut lab.unaided(&["plan"]), 1).says("the management VM 900 does not exist; run `labform up`");
    let shown = lab.changes_nothing(&mut lab.unaided(&["up"]), 1).says("there is no terminal to ask on");
    shown.says("using 192.0.2.20 on vmbr0").says("create VM 900 on pve").says("lab1 / workers").says("install CAPMOX");

    let output = lab.run_unaided(&["up", "--yes", "--wait", "healthy", "-o", "json"]).exits(0);
    let report = output.json();
    assert!(items(&report["steps"]).iter().all(|step| step["outcome"] == "done"), "{output}");
    assert_eq!((&report["steps"][1]["id"], items(&report["stages"]).len()), (&json!("create/ProxmoxVM/900"), 8));
    assert_eq!(output.stderr.matches("lab1 / workers").count(), 1, "what was approved is not shown again: {output}");
    assert!(!output.to_string().contains(lab.env("PROXMOX_SECRET")));
    lab.has_a_ready_management_vm("after up");
    assert_eq!(lab.pve.guests().len(), 4);

    let name = &lab.kube.get("ProxmoxCluster", "lab1")["spec"]["credentialsRef"]["name"];
    let secret = lab.kube.get("Secret", name.as_str().unwrap());
    let value = |key: &str| String::from_utf8(STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap()).unwrap();
    assert_eq!(
        ["url", "token", "secret"].map(value),
        ["URL", "TOKEN", "SECRET"].map(|key| lab.env(&format!("PROXMOX_{key}")))
    );
    assert_eq!(value("root_ca").trim(), fs::read_to_string(lab.env("PROXMOX_CA_FILE")).unwrap().trim());
    assert_eq!(value("insecure"), "false");

    lab.changes_nothing(&mut lab.unaided(UP), 0).says("No changes.");
    let copies: Vec<_> =
        fs::read_dir(Path::new(lab.env("LABFORM_CONFIG_DIR")).join("management")).unwrap().flatten().collect();
    assert_eq!(
        Vec::from_iter(copies.iter().map(|copy| copy.metadata().unwrap().permissions().mode() & 0o777)),
        [0o600]
    );
    lab.changes_nothing(&mut lab.unaided(&["plan", "--exit-code"]), 0);
    lab.launch(lab.unaided(&["status"]).current_dir(scratch())).wait().exits(0).says("lab1");
    // Another workstation has no copy.
    fs::remove_file(copies[0].path()).unwrap();
    lab.changes_nothing(&mut lab.unaided(&["plan", "--exit-code"]), 0);
    assert!(!copies[0].path().exists());
    let printed = lab.run_unaided(&["kubeconfig", "--management"]).exits(0).stdout;
    assert_eq!(fs::read_to_string(copies[0].path()).unwrap(), printed);

    lab.pve.request("POST", "/nodes/pve/qemu/900/status/stop", &[]).ok();
    eventually("it is off", || lab.guest(900)["running"] == false);
    lab.run_unaided(UP).exits(0).says("start VM 900, which is off");
    lab.has_a_ready_management_vm("after a start");

    // A later bake leaves the management VM its address, and an edit of that VM only gets a finding.
    lab.edit("  vmid: 900\n", "  vmid: 900\n  memory: 8Gi\n");
    lab.edit("templates:\n", &format!("templates:\n  next: {{kubernetes: v1.35.3, vmids: {{pve: 9001}}, bake: {{image: {{url: '{IMAGE}', sha256: {:a<64}, storage: local}}}}}}\n", ""));
    lab.run_unaided(&["apply", "--yes"]).exits(0).says("using DHCP on vmbr0").says("qm set 900 --memory 8192");
    lab.has_a_ready_management_vm("after an edit");
    lab.edit("  vmid: 900\n", "  vmid: 901\n");
    lab.changes_nothing(&mut lab.unaided(UP), 1).says("VM 900 on pve is a management VM of this lab too");

    // Its clusters' VMs show that an empty management cluster is not what is needed.
    lab.pve.control("DELETE", "/guests/900", Value::Null);
    lab.changes_nothing(&mut lab.unaided(UP), 1).says("Proxmox has 2 VMs of it");
}

#[test]
#[ignore = "slow"]
fn it_resumes_after_a_kill_at_each_write_to_proxmox() {
    let lab = empty_host(without_clusters());
    let mut killed = Vec::new();
    for nth in 1.. {
        lab.fault(json!({"method": "write", "nth": nth, "applied": true, "do": "hang"}));
        let mut run = lab.launch(&mut lab.unaided(UP));
        eventually("the write comes, or the run ends", || lab.faulted_request().is_some() || !run.is_running());
        let Some(write) = lab.faulted_request() else {
            run.wait().exits(0);
            break;
        };
        drop(run);
        lab.clear_faults();
        lab.run_unaided(UP).exits(0);
        lab.has_a_ready_management_vm(&write);
        killed.push(write);
        for guest in ["/guests/900", "/guests/9000"] {
            lab.pve.control("DELETE", guest, Value::Null);
        }
    }
    assert_eq!(killed.len(), 20, "{killed:#?}");
}

#[test]
#[ignore = "slow"]
fn it_resumes_after_a_kill_at_each_write_to_the_new_cluster() {
    let lab = empty_host(EMPTY_HOST);
    // The tests of that command kill it at each of its own writes.
    lab.run(&["providers", "install", "--yes"]).exits(0);
    let proxy = Proxy::start(&lab);
    let command = proxy.command(&lab, UP);
    lab.give_out(Path::new(command.get_envs().find(|(name, _)| *name == "KUBECONFIG").unwrap().1.unwrap()));
    let mut killed: Vec<String> = Vec::new();
    loop {
        let known = killed.clone();
        proxy.spoil(move |seen| {
            let is_new = !known.iter().any(|line| line == seen.line) && !seen.line.contains("/events");
            (seen.is_write() && is_new).then_some(Fault::Hang)
        });
        let mut run = lab.launch(&mut lab.unaided(UP));
        eventually("a new write comes, or the run ends", || !proxy.spoiled().is_empty() || !run.is_running());
        if proxy.spoiled().is_empty() {
            break drop(run.wait().exits(0));
        }
        killed.extend(proxy.spoiled());
    }
    assert!(killed.iter().any(|line| line.contains("/secrets/")) && killed.len() > 15, "{killed:#?}");
    lab.run_unaided(&["up", "--yes", "--wait", "healthy"]).exits(0);
    lab.run_unaided(&["plan", "--exit-code"]).exits(0);
    assert_eq!(lab.pve.guests().len(), 4);
}

#[test]
fn what_would_fail_later_is_refused_before_the_first_write() {
    let lab = quick(EMPTY_HOST);
    let refused = |text: &str| drop(lab.changes_nothing(&mut lab.unaided(UP), 1).says(text));
    // A sandbox that shares an API server has no release files.
    refused("cert-manager.yaml");
    lab.pve.control("PUT", "/guests/900", json!({"node": "pve", "config": {"name": "router"}}));
    refused("VMID 900 is the VM `router` on pve, which this lab did not make");
    lab.edit("  vmid: 900\n", "  vmid: 901\n  memory: 60Gi\n");
    refused("for other guests");
    lab.edit("bridge: vmbr0, address", "bridge: vmbr7, address");
    refused("pve has no bridge vmbr7");
    lab.pve.control("POST", "/nodes/pve/down", Value::Null);
    refused("Proxmox");
}

#[test]
fn a_management_vm_that_a_dead_host_may_bring_back_is_warned_of() {
    let hosts = "    b: {storage: local-lvm}\n    c: {storage: local-lvm}\n    pve: {";
    let lab = quick(&without_clusters().replace("    pve: {", hosts));
    let warning = "an earlier management VM on c would start with its host";
    lab.pve.control(
        "PUT",
        "/guests/1000",
        json!({"node": "b", "config": {"tags": format!("labform.{}.lab1", lab.name())}}),
    );
    lab.pve.control("POST", "/nodes/c/down", Value::Null);
    // An error makes it print its findings, and stop before it needs the providers' files.
    lab.edit("bridge: vmbr0", "bridge: vmbr7");
    lab.run_unaided(UP).exits(1).says(warning).says("delete the old one");
    lab.pve.control("POST", "/nodes/c/up", Value::Null);
    assert!(!lab.run_unaided(UP).exits(1).stderr.contains(warning));
}

#[test]
#[ignore = "slow"]
fn a_failed_setup_keeps_the_management_vm_and_says_how_to_begin_again() {
    let lab = empty_host(without_clusters());
    lab.run(&["apply", "--yes"]).exits(0);
    lab.pve.control("PATCH", "/guests/9000", json!({"inside": {"failsWith": "[ERROR Mem]: too little", "setupMs": 0}}));
    for _ in 0..2 {
        lab.run_unaided(UP).exits(1).says("| [ERROR Mem]: too little").says("qm stop 900 && qm destroy 900");
        assert_eq!(lab.guest(900)["running"], true);
    }
    lab.run_unaided(&["plan"]).exits(1).says("the management VM 900 is not finished");
}

#[test]
#[ignore = "slow"]
fn a_backup_brings_a_lost_management_vm_back() {
    let lab = empty_host(EMPTY_HOST);
    lab.run_unaided(&["up", "--yes", "--wait", "healthy"]).exits(0);
    lab.kube.apply(&json!({"kind": "Secret", "metadata": {"name": "lab1-ca"}, "stringData": {"tls.key": "a key"}}));
    lab.run_unaided(&["backup", "--out", "lab.age", "--recipient", backup::recipient()]).exits(0);
    let machines = || backup::vms(&lab).into_iter().filter(|vm| vm[0] != 900).collect::<Vec<_>>();
    let before = (machines(), backup::addresses(&lab));
    backup::lose_management_cluster(&lab);
    lab.pve.control("DELETE", "/guests/900", Value::Null);

    let restore = |file, flags: &[&str]| {
        lab.unaided(&[&["up", "--yes", "--restore", file, "-i", backup::KEY_FILE], flags].concat())
    };
    lab.changes_nothing(&mut lab.unaided(UP), 1).says("Proxmox has 2 VMs of it");
    fs::write(lab.dir.join("cut.age"), &fs::read(lab.dir.join("lab.age")).unwrap()[..2000]).unwrap();
    lab.changes_nothing(&mut restore("cut.age", &[]), 1).says("cut.age");
    // The sandbox has one API server, which stands in for the old cluster and the new.
    lab.changes_nothing(&mut restore("lab.age", &[]), 1).says("still answers");

    let output = lab.launch(&mut restore("lab.age", &["--take-over"])).wait().exits(0).says("create VM 900");
    assert_eq!(output.stdout.matches("restores 2").count(), 1, "{output}");
    lab.has_a_ready_management_vm("after the restore");
    assert_eq!((machines(), backup::addresses(&lab)), before);
    lab.changes_nothing(&mut lab.unaided(&["plan", "--exit-code"]), 0);
    lab.changes_nothing(&mut restore("lab.age", &[]), 0);
}

/// An empty host whose manifest is only in a private repository.
pub fn hosted() -> (TestLab, Forge, Repository) {
    let (lab, repository) = (empty_host(without_clusters()), Repository::create());
    repository.commit("Start", &[("lab.yaml", &lab.manifest())]);
    repository.push();
    let forge = Forge::serve(&repository);
    forge.require_token("git-token");
    fs::write(lab.dir.join("other-labform"), fs::read("/bin/sh").unwrap()).unwrap();
    fs::remove_file(lab.dir.join("lab.yaml")).unwrap();
    (lab, forge, repository)
}

pub fn with_git(lab: &TestLab, forge: &Forge, token: &str, flags: &[&str]) -> Command {
    let mut command = lab.unaided(&["up", "--yes", "--git", &forge.url, "--binary", "other-labform", "--"]);
    command.args(flags).env("LABFORM_GIT_TOKEN", token);
    command
}

#[test]
#[ignore = "slow"]
fn with_git_the_binary_goes_by_iso_and_the_credentials_by_the_agent() {
    let (lab, forge, _repository) = hosted();
    let (binary, up) = (lab.dir.join("other-labform"), |token, flags| with_git(&lab, &forge, token, flags));
    lab.changes_nothing(&mut up("wrong", &[]), 1)
        .says("logs in only with LABFORM_GIT_SSH_KEY_FILE or LABFORM_GIT_TOKEN");
    lab.changes_nothing(&mut up("git-token", &["--lisen", ":8080"]), 1).says("`watch` does not take the flags");

    let output = lab
        .launch(&mut up("git-token", &["--listen", ":8080"]))
        .wait()
        .exits(0)
        .says("run `watch` on the management VM");
    assert!(!output.to_string().contains("git-token"), "{output}");
    lab.has_a_ready_management_vm("after up --git");
    let files = || lab.guest(900)["inside"]["files"].take();
    holds(&files()["/etc/labform/watch.args"], "--interval=15s\n--listen\n:8080\n");
    holds(&files()["/etc/labform/watch.env"], "LABFORM_GIT_TOKEN=\"git-token\"\n");
    assert_eq!(files()["/etc/labform/proxmox-secret"], lab.env("PROXMOX_SECRET"));
    lab.changes_nothing(&mut up("git-token", &["--listen", ":8080"]), 0);

    let installed = files()["/usr/local/bin/labform"].take();
    fs::write(&binary, [fs::read(&binary).unwrap(), b"newer".to_vec()].concat()).unwrap();
    lab.launch(&mut up("git-token", &["--listen", ":8080"])).wait().exits(0);
    assert!(installed.is_string() && files()["/usr/local/bin/labform"] != installed);
    fs::write(&binary, "#!/bin/sh").unwrap();
    lab.changes_nothing(&mut up("git-token", &[]), 1).says("is not a program for Linux on x86-64");
}
