//! `labform init`.

use axum::routing::get;
use serde_json::{Value, json};

use crate::proxmox_scene::*;
use crate::support::{FULL, HOMELAB, RUNTIME, Running, TestLab, labform, scratch};

const EMPTY_HOST: &str = include_str!("../../labs/empty-host.yaml");

#[test]
fn without_proxmox_it_prints_a_starter_that_validates() {
    let dir = scratch();
    let run = |command: &str| Running::start(&mut labform(&dir, &[command])).wait().exits(0);
    std::fs::write(dir.join("lab.yaml"), run("init").says("set PROXMOX_URL").stdout).unwrap();
    assert!(!run("validate").to_string().contains("warning"));
}

#[test]
fn what_it_drafts_from_proxmox_applies_as_it_is() {
    let lab = quick(HOMELAB);
    lab.configure(101, json!({"name": "ubuntu-2404-kube-v1.35.2"}));
    lab.pve.control("PUT", "/templates/100", json!({"node": "pv1-2", "storage": "local-lvm", "name": "windows"}));
    lab.pve.control("PUT", "/guests/9101", json!({"node": "pv1-2", "type": "lxc"}));
    let (output, writes) = lab.run_watched(&["init"]);
    assert_eq!(writes, [""; 0]);
    let draft = output.exits(0).says("pv1-2: 9102\n").says("kubernetes: v1.35.2\n").stdout;
    lab.write(&draft.replace("name: homelab ", "name: homelab\n"));
    let plan = lab.plan();
    assert_eq!((proxmox_steps(&plan), findings(&plan)), (vec!["copy 9102".into(), "create lab1".into()], vec![]));
    lab.apply();
}

#[test]
fn it_notices_shared_storage_and_offline_nodes_and_does_not_guess_when_proxmox_fails() {
    let lab = quick(FULL);
    lab.configure(9000, json!({"name": "k8s"}));
    lab.pve.control("POST", "/nodes/pve-c/down", Value::Null);
    lab.run(&["init"]).exits(0).says("shared: true").says("pve-b: {storage: ceph}").says("# pve-c is left out");
    let output = lab.run_as(lab.env("PROXMOX_TOKEN"), "wrong", &["init"]).exits(1).says("does not accept token");
    assert_eq!(output.stdout, "");
}

/// The whole way that `doctor` prints, with no authority for the certificate and no kubeconfig.
#[test]
#[ignore = "slow"]
fn on_an_empty_host_one_token_and_the_draft_are_enough_for_up() {
    for generation in ["pve8", "pve9"] {
        let lab = TestLab::with(EMPTY_HOST).own_api_server().start();
        lab.set(json!({"generation": generation, "taskMs": 30}));
        let secret = lab.pveum(&Running::start(&mut labform(&scratch(), &["doctor"])).wait().stdout);
        let run = |args: &[&str]| {
            let mut command = lab.command(args);
            command.env_remove("KUBECONFIG").env_remove("PROXMOX_CA_FILE");
            Running::start(command.env("PROXMOX_TOKEN", "labform@pve!labform").env("PROXMOX_SECRET", &secret)).wait()
        };
        let fingerprint = crate::certificates::fingerprint(&lab, "pve-ssl.pem");
        let draft = run(&["init", "--proxmox-fingerprint", &fingerprint]).exits(0).stdout;
        assert!(draft.contains("/20260101-1/debian-13-generic-amd64-20260101-1.qcow2"), "{draft}");
        std::fs::write(lab.dir.join("lab.yaml"), draft).unwrap();
        run(&["doctor"]).exits(0).says("can plan, apply and run `labform up`").says("`labform up` makes");
        run(&["up", "--yes"]).exits(0);
        run(&["doctor"]).exits(0).says("it verifies Proxmox's certificate").says("has the rights that it needs");
        run(&["plan", "--exit-code"]).exits(0);
        let secrets = lab.kube.request("GET", "/api/v1/secrets", &Value::Null).ok();
        let authority = crate::support::items(&secrets["items"]).iter().find_map(|it| it["data"]["root_ca"].as_str());
        let authority = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, authority.unwrap()).unwrap();
        assert_eq!(authority, std::fs::read(lab.env("PROXMOX_CA_FILE")).unwrap());
    }
}

#[test]
fn the_checksum_is_the_publishers_or_is_left_to_fill_in() {
    let lab = quick(EMPTY_HOST);
    let sum = "5f".repeat(64);
    let app = axum::Router::new()
        .route("/empty/", get("latest/"))
        .route("/mirror/", get("20260101-1/ 20260202-2/ 20260303-3/"))
        .route("/mirror/20260202-2/SHA512SUMS", get(format!("{sum}  debian-13-generic-amd64-20260202-2.qcow2\n")));
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(async { axum::serve(listener, app).await });
    let init =
        |path: &str| lab.launch(lab.command(&["init"]).env("LABFORM_DEBIAN_IMAGES", format!("{server}/{path}"))).wait();

    init("mirror/").exits(0).says("/mirror/20260202-2/debian-13-generic-amd64-20260202-2.qcow2").says(&sum);
    init("empty").exits(1).says("lists no dated build");
    let draft = init("missing").exits(1).says("404 Not Found").says("fill in `url` and `sha512`").stdout;
    std::fs::write(lab.dir.join("lab.yaml"), &draft).unwrap();
    lab.run(&["validate"]).exits(1).says("FILL_IN");
    std::fs::write(lab.dir.join("lab.yaml"), draft.replace("FILL_IN", &sum)).unwrap();
    lab.run(&["validate"]).exits(0);
}
