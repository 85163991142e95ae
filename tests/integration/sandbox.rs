//! `labform sandbox` itself: how it starts, fails and ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::support::*;

/// The processes that a process has started, and theirs.
fn descendants(ancestor: u32) -> Vec<u32> {
    let children = process_table().into_iter().filter(|&(_, parent)| parent == ancestor);
    children.flat_map(|(child, _)| [vec![child], descendants(child)].concat()).collect()
}

/// Each live process and its parent. One that has ended but was never waited for is not live.
fn process_table() -> Vec<(u32, u32)> {
    let listing = match fs::read_dir("/proc") {
        Ok(entries) => {
            let row = |stat: String| {
                let ((id, _), (_, rest)) = (stat.split_once(' ')?, stat.rsplit_once(')')?);
                Some(format!("{id} {rest}").trim_end().to_owned())
            };
            entries
                .filter_map(|entry| row(fs::read_to_string(entry.ok()?.path().join("stat")).ok()?))
                .collect::<Vec<_>>()
                .join("\n")
        }
        Err(_) => {
            String::from_utf8(Command::new("ps").args(["-Ao", "pid=,state=,ppid="]).output().unwrap().stdout).unwrap()
        }
    };
    let row = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [id, state, parent, ..] if !state.starts_with('Z') => Some((id.parse().ok()?, parent.parse().ok()?)),
        _ => None,
    };
    listing.lines().filter_map(row).collect()
}

fn any_alive(processes: &[u32]) -> bool {
    process_table().iter().any(|(id, _)| processes.contains(id))
}

#[test]
#[ignore = "slow"]
fn a_directory_is_reused_and_no_signal_leaves_a_process_behind() {
    let dir = scratch().join("it's a lab");
    fs::create_dir(&dir).unwrap();
    fs::write(dir.join("notes.txt"), "mine").unwrap();
    for signal in [Signal::KILL, Signal::TERM] {
        let mut command = Sandbox::command(&dir, &[]);
        command.env_remove("LABFORM_CRDS").env("KUBECONFIG", "/no/such/file").env("ETCD_NAME", "clashes");
        let mut sandbox = Sandbox::start(&dir, &mut command);
        sandbox.process.output().says("built in").says("the reference lab");

        let kube = Kube::new(&sandbox.env["KUBECONFIG"], "default");
        assert_eq!(kube.names("MachineDeployment"), [""; 0]);
        let group =
            kube.apply(&json!({"kind": "MachineDeployment", "metadata": {"name": "md"}, "spec": {"clusterName": "c"}}));
        assert_eq!(group["spec"]["replicas"], 1);
        kube.scale("MachineDeployment", "md", 2);
        Running::start(&mut Sandbox::command(&dir, &[])).wait().exits(1).says("another sandbox is running");
        assert!(dir.join("env").exists());

        let started = descendants(sandbox.process.id());
        assert!(started.len() >= 2, "{started:?}");
        let output = sandbox.process.stop(signal);
        if signal == Signal::TERM {
            output.exits(0);
            assert!(!any_alive(&started) && !dir.join("env").exists());
        }
        eventually("the servers are gone", || !any_alive(&started));
    }
    assert_eq!(fs::read_to_string(dir.join("notes.txt")).unwrap(), "mine");
}

/// The API server adds one group after another to discovery, so many groups make that lag behind serving them.
#[test]
#[ignore = "slow"]
fn discovery_lists_every_kind_as_soon_as_the_env_file_exists() {
    const VERSIONS: [&str; 4] = ["v1", "v2", "v3", "v4"];
    let (crds, dir) = (scratch(), scratch());
    let mut wanted = vec!["machinedeployments.v1beta2.cluster.x-k8s.io".to_owned()];
    for group in (0..40).map(|index| format!("g{index}.example.org")) {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let version = |name| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("things.{group}")},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": "Thing", "plural": "things"},
                "versions": VERSIONS.map(version),
            },
        });
        fs::write(crds.join(format!("{group}.json")), crd.to_string()).unwrap();
        wanted.extend(VERSIONS.map(|version| format!("things.{version}.{group}")));
    }
    let mut sandbox = Running::start(Sandbox::command(&dir, &["--no-controllers"]).env("LABFORM_CRDS", crds));
    eventually("the kubeconfig exists", || dir.join("kubeconfig").exists() || !sandbox.is_running());
    let kube = Kube::new(dir.join("kubeconfig"), "default");
    // `eventually` backs off, which would give discovery time to catch up.
    while !dir.join("env").exists() {
        assert!(sandbox.is_running(), "{}", sandbox.output());
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let listed = kube.discovered_resources();
    wanted.retain(|resource| !listed.contains(resource));
    assert_eq!(wanted, [""; 0]);
}

/// A sandbox whose etcd says that it is ready, and whose API server is this script.
fn with_fake_servers(api_server: &str) -> (Running, PathBuf) {
    let (assets, dir) = (scratch(), scratch());
    let etcd =
        r#"case "$*" in *--version*) exit;; esac; echo "$$ ready to serve client requests"; exec /bin/sleep 600"#;
    for (name, script) in [("etcd", etcd), ("kube-apiserver", api_server)] {
        // Written by another process: a file that this one has open for writing may be too busy to run.
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$2""#;
        assert!(
            Command::new("/bin/sh")
                .args(["-c", write, "sh", script])
                .arg(assets.join(name))
                .status()
                .unwrap()
                .success()
        );
        fs::set_permissions(assets.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = Sandbox::command(&dir, &[]);
    (Running::start(command.env("KUBEBUILDER_ASSETS", assets).env_remove("LABFORM_CRDS")), dir)
}

fn logged_process_id(log: &Path) -> u32 {
    eventually("the server logs its id", || fs::read_to_string(log).ok()?.split_whitespace().next()?.parse().ok())
}

#[test]
fn a_lost_port_is_tried_again_and_a_failed_start_shows_the_log_and_leaves_nothing() {
    let script = r#"[ -e "$0.ran" ] && { echo "unknown flag"; exit 1; }
        : > "$0.ran"; echo "bind: address already in use"; exit 1"#;
    let (mut sandbox, dir) = with_fake_servers(script);
    sandbox.wait().exits(1).says("kube-apiserver ended").says("    unknown flag");
    assert!(!any_alive(&[logged_process_id(&dir.join("etcd.log"))]) && !dir.join("env").exists());
}

#[test]
fn an_interrupted_start_leaves_no_process_behind() {
    let (mut sandbox, dir) = with_fake_servers("echo $$; exec /bin/sleep 600");
    let servers = ["kube-apiserver.log", "etcd.log"].map(|log| logged_process_id(&dir.join(log)));
    assert!(any_alive(&servers));
    sandbox.stop(Signal::INT).exits(0);
    eventually("the servers are gone", || !any_alive(&servers));
}

#[test]
fn assets_that_lack_the_servers_are_an_error_and_start_no_download() {
    let mut command = Sandbox::command(&scratch(), &[]);
    Running::start(command.env("KUBEBUILDER_ASSETS", scratch())).wait().exits(1).says("lacks kube-apiserver or etcd");
}

#[test]
fn a_limited_account_may_do_only_what_its_rules_allow() {
    let lab = TestLab::with(ONE_NODE).no_controllers().pve8().start();
    let rules = json!([{"apiGroups": ["cluster.x-k8s.io"], "resources": ["clusters"], "verbs": ["list"]}]);
    let reader = Kube::new(lab.kube.limited_kubeconfig("reader", rules), lab.namespace());
    let status = |kind| reader.request("GET", &reader.path(kind, ""), &json!(null)).status;
    assert_eq!((status("Cluster"), status("Secret")), (200, 403));
    assert!(lab.pve.get("/version")["version"].as_str().unwrap().starts_with("8."));
}

/// Runs itself in a second test binary, which starts a process and is then killed.
#[test]
fn a_killed_test_binary_leaves_no_process_and_no_folder() {
    const VICTIM: &str = "LABFORM_TEST_VICTIM";
    if std::env::var_os(VICTIM).is_some() {
        let (mut sandbox, dir) = with_fake_servers("echo $$; exec /bin/sleep 600");
        logged_process_id(&dir.join("kube-apiserver.log"));
        println!("folder={}", dir.parent().unwrap().display());
        panic!("not killed in time: {}", sandbox.wait());
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let mut victim = Running::start(command.args(["a_killed_test_binary", "--nocapture"]).env(VICTIM, "1"));
    let folder = PathBuf::from(victim.wait_for_output("folder=").split_once("folder=").unwrap().1);
    let started = descendants(victim.id());
    assert!(folder.exists() && started.len() >= 3, "{started:?}");
    victim.stop(Signal::KILL);
    eventually("its processes and its folder are gone", || !any_alive(&started) && !folder.exists());
}

/// Other tests assert that these lists are empty, which proves nothing unless they can fill.
#[test]
fn the_logs_show_a_labs_writes_and_not_its_dry_runs_or_its_neighbours() {
    let lab = TestLab::with(ONE_NODE).no_controllers().start();
    let neighbour = TestLab::with(ONE_NODE).no_controllers().beside(&lab).start();
    let mark = lab.mark();
    let create_namespace = async |lab: &TestLab, dry_run| {
        let file = kube::config::Kubeconfig::read_from(lab.env("KUBECONFIG")).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        config.proxy_url = None;
        config.headers.push((http::header::USER_AGENT, "labform/test".parse().unwrap()));
        let api = kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(config.try_into().unwrap());
        let namespace = serde_json::from_value(json!({"metadata": {"name": lab.name()}})).unwrap();
        api.create(&kube::api::PostParams { dry_run, field_manager: None }, &namespace).await.unwrap();
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for (lab, dry_run) in [(&lab, true), (&lab, false), (&neighbour, false)] {
        runtime.block_on(create_namespace(lab, dry_run));
    }
    lab.pve.request("POST", "/pools", &[("poolid", "mine")]).ok();
    lab.pve.get("/version");
    assert_eq!((lab.requests_since(mark).len(), lab.pve_requests_since(mark).len()), (2, 2));
    assert_eq!(lab.writes_since(mark), ["create /api/v1/namespaces", "POST /api2/json/pools"]);
}
