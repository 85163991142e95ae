//! What labform assumes of each call that it makes to Proxmox. The same assertions run on the simulator and on the
//! real Proxmox that `LABFORM_TEST_PROXMOX_URL` names. docs/contributing/verification.md says how to run them there.

mod agent;
mod client;
mod cluster;
mod image_server;
mod machines;
mod seeds;
mod target;
mod variants;

use std::env;

use client::Client;
use image_server::ImageServer;
use serde_json::json;
use target::Target;

use crate::proxmox_requests::REPERTOIRE;
use crate::proxmox_scene::{COPY, quick};
use crate::support::TestLab;
use crate::support::pve::Pve;

const VMIDS: &str = "9900-9902";

/// Returns the endpoints of labform, with their parameters, that it had no means to call.
fn run(client: &Client, vmids: &str, images: &ImageServer) -> Vec<&'static str> {
    let target = Target::claim(client, vmids).unwrap_or_else(|refusal| panic!("{refusal}"));
    cluster::access(&target);
    cluster::hosts(&target);
    cluster::certificates(&target);
    cluster::pools(&target);
    machines::download(&target, images);
    seeds::upload(&target);
    seeds::prepare(&target);
    seeds::run(&target);
    seeds::clean_up(&target);
    images.guest.iter().for_each(|image| agent::boot_and_ask(&target, image));
    machines::import(&target);
    machines::edit(&target);
    machines::start_and_stop(&target);
    machines::convert(&target);
    variants::lists(&target);
    variants::make(&target);
    machines::copy(&target);
    machines::destroy(&target);
    let summary = format!("Proxmox VE {}, {}", target.version, client.summary());
    drop(target);
    eprintln!("{summary}");
    assert_eq!(client.differences(), [""; 0], "{summary}");
    REPERTOIRE.trim().lines().map(str::trim).filter(|endpoint| !client.has_called(endpoint)).collect()
}

/// A simulator, with the token that the manual has an owner make.
fn simulator(manifest: &str, generation: &str) -> (TestLab, Client, ImageServer) {
    let lab = quick(manifest);
    lab.set(json!({"generation": generation}));
    let commands =
        include_str!("../../../docs/contributing/verification.md").split("```sh").find(|block| block.contains("pveum"));
    let agent_right = if generation == "pve8" { "VM.Monitor" } else { "VM.GuestAgent.Unrestricted" };
    let secret = lab.pveum(&commands.unwrap().replace("VM.GuestAgent.Unrestricted", agent_right));
    for name in [variants::MAPPING, "hidden"] {
        lab.pve.control("PUT", &format!("/mappings/{name}"), json!({"map": ["node=pv1-1,path=0000:01:00.0"]}));
    }
    let [url, ca_file] = ["PROXMOX_URL", "PROXMOX_CA_FILE"].map(|name| lab.env(name));
    let client = Client::new(url, ca_file, "contract@pve!contract", &secret);
    let images = ImageServer::start(url, Some(b"never fetched".into()));
    images.describe_to(&lab.pve);
    (lab, client, images)
}

fn belongings(pve: &Pve) -> [serde_json::Value; 3] {
    let mut state = pve.control("GET", "/state", json!(null));
    ["guests", "volumes", "pools"].map(|key| state[key].take())
}

#[test]
#[ignore = "slow"]
fn the_simulator_keeps_the_contract_and_is_left_as_it_was() {
    // `local` is a directory, where the one host below has LVM-thin.
    for generation in ["pve8", "pve9"] {
        let (lab, client, images) = simulator(&COPY.replace("local-lvm", "local"), generation);
        let before = belongings(&lab.pve);
        assert_eq!(run(&client, VMIDS, &images), [""; 0], "calls of labform that the contract leaves out");
        assert_eq!(belongings(&lab.pve), before);
    }
}

#[test]
fn on_one_host_only_the_migration_is_left_out() {
    let alone =
        COPY.replace("    pv1-2: {storage: local-lvm}\n", "").replace(", pv1-2: 9101}\n    copyFrom: pv1-1", "}");
    let (_lab, client, images) = simulator(&alone, "pve9");
    assert_eq!(run(&client, VMIDS, &images), ["POST /nodes/{node}/qemu/{vmid}/migrate target targetstorage"]);
}

#[test]
fn a_vmid_that_is_taken_stops_it_before_any_write() {
    let (lab, client, _) = simulator(COPY, "pve9");
    lab.pve.control("PUT", "/guests/9902", json!({"node": "pv1-2", "type": "lxc"}));
    let log = || std::fs::read_to_string(&lab.pve.log).unwrap();
    let before = log().len();
    for (vmids, reason) in [(VMIDS, "VMID 9902 is not free"), ("9900-9901", "three VMIDs"), ("all", "three VMIDs")] {
        let refusal = Target::claim(&client, vmids).err().unwrap();
        assert!(refusal.contains(reason), "{refusal}");
    }
    assert!(log()[before..].lines().all(|request| request.contains(r#""method":"GET""#)));
}

#[test]
fn a_difference_fails_it_and_it_still_cleans_up() {
    let (lab, client, images) = simulator(COPY, "pve9");
    let before = belongings(&lab.pve);
    lab.fault(json!({"path": "*/migrate", "do": {"failTask": "no route"}}));
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(&client, VMIDS, &images)));
    assert!(outcome.is_err() && client.differences()[0].contains("migration"), "{:?}", client.differences());
    assert_eq!(belongings(&lab.pve), before);
}

#[test]
#[ignore = "needs a real Proxmox, in LABFORM_TEST_PROXMOX_URL"]
fn a_real_proxmox_keeps_the_contract() {
    let [url, ca_file, token, secret, vmids] = ["URL", "CA_FILE", "TOKEN", "SECRET", "VMIDS"].map(|name| {
        let name = format!("LABFORM_TEST_PROXMOX_{name}");
        env::var(&name).unwrap_or_else(|_| panic!("set {name}: see docs/contributing/verification.md"))
    });
    let guest = env::var("LABFORM_TEST_PROXMOX_GUEST").ok().map(|path| {
        std::fs::read(&path).unwrap_or_else(|error| panic!("cannot read LABFORM_TEST_PROXMOX_GUEST, {path}: {error}"))
    });
    if guest.is_none() {
        eprintln!("LABFORM_TEST_PROXMOX_GUEST is not set, so no guest agent will answer");
    }
    for endpoint in run(&Client::new(&url, &ca_file, &token, &secret), &vmids, &ImageServer::start(&url, guest)) {
        eprintln!("not called: {endpoint}");
    }
}
