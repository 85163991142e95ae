//! The life of the management VM, on a clone of the template that `bake.rs` makes.

use std::fs;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::bake::{IDENTITY, verdict};
use super::{assert_comes_up, internal_addresses, ready_node, specimen};
use crate::support::guests::Guest;
use crate::support::*;

const STATUS: &str = "/var/lib/labform/status";
const INSTALL_WATCH: &str = include_str!("../../../templates/management/install-watch.sh");
const CONTROL_PLANE: &str = "pidof etcd kube-apiserver kube-controller-manager kube-scheduler";

fn own_node(guest: &Guest, since: jiff::Timestamp) -> Value {
    ready_node(guest, &guest.shell("hostname"), since)
}

pub fn assert_is_set_up_despite_a_power_cut(guest: &mut Guest) {
    assert_comes_up(guest);
    let status = guest.wait_for_file(STATUS, |it| it.contains("[wait-control-plane]") || !it.starts_with("running"));
    assert!(status.starts_with("running"), "{status}");
    let first_authority = guest.read("/etc/kubernetes/pki/ca.crt");
    guest.power_off();
    // As if it had not reached the disk.
    fs::write(guest.path("/usr/local/lib/labform/kubeadm.yaml"), "").unwrap();

    let (cut, started) = (jiff::Timestamp::now(), Instant::now());
    guest.power_on();
    assert_comes_up(guest);
    let (verdict, log) = verdict(guest, STATUS);
    assert_eq!(verdict, "done", "{log}");
    eprintln!("the management cluster was ready after {} s", started.elapsed().as_secs());
    assert_ne!(guest.read("/etc/kubernetes/pki/ca.crt"), first_authority);
    let node = own_node(guest, cut);
    assert_eq!(node["spec"]["taints"], Value::Null);
    assert_eq!(internal_addresses(&node), ["192.0.2.20"]);
    assert!(guest.shell("cat /root/.ssh/authorized_keys").contains(specimen::KEY));

    let tokens = guest.shell("kubeadm token list --output=jsonpath={.token}");
    assert!(tokens.len() > 20 && !guest.shell("cat /var/log/labform-management.log").contains(&tokens), "{tokens}");
    // CoreDNS's pods only wait, but they are on the bridge.
    let pod = eventually("a pod has an address", || {
        let pods = guest.kubectl(&["get", "pods", "-A", "-l", "k8s-app=kube-dns", "-o", "jsonpath={..status.podIP}"]);
        pods.stdout.split_whitespace().next().map(str::to_owned)
    });
    assert!(guest.shell(&format!("ip route get {pod}")).contains("dev cni0"));
}

fn install_watch(guest: &Guest, binary: &[u8]) -> Output {
    guest.shell("mkdir -p /media/LABFORM");
    fs::write(guest.path("/media/LABFORM/labform"), binary).unwrap();
    guest.exec(&["sh", "-c", INSTALL_WATCH, "sh", &hex::encode(Sha256::digest(binary))])
}

pub fn assert_watch_is_installed(guest: &Guest) {
    let repository = Repository::create();
    repository.commit("Begin", &[("a $lab.yaml", ONE_NODE)]);
    repository.push();
    Running::start(Command::new("cp").args(["-r", repository.url()]).arg(guest.path("/opt"))).wait().exits(0);
    guest.shell(
        r"mkdir /etc/labform; cd /etc/labform; umask 077; cp -r /opt/lab.git .
        printf '%s\n' PROXMOX_URL=https://192.0.2.1:8006 'PROXMOX_TOKEN=labform@pve!watch' PROXMOX_SECRET=0 >watch.env
        printf '%s\n' watch --git /etc/labform/lab.git --path 'a $lab.yaml' >watch.args",
    );
    install_watch(guest, b"#!/bin/sh\n[ $1 = --version ] || { echo no way to $1; exit 1; }")
        .exits(1)
        .says("no way to watch");
    install_watch(guest, &fs::read(env!("CARGO_BIN_EXE_labform")).unwrap()).exits(0);
    eventually("watch holds its Lease", || {
        guest.kubectl(&["get", "leases", "-o", "name"]).stdout.contains("/labform-")
    });

    let installed = "systemctl show --property=MainPID labform-watch; stat --format=%i /usr/local/bin/labform*";
    let before = guest.shell(installed);
    install_watch(guest, b"#!/missing/loader\n").exits(3).says("not found");
    assert_eq!(guest.shell(installed), before);
    assert!(!guest.shell("cat /proc/mounts").contains("/tmp/tmp."));
}

/// Replaces kubeadm's certificates with ones that last this long.
fn age_certificates(guest: &Guest, period: &str) {
    guest.shell(&format!(
        "(cat /usr/local/lib/labform/kubeadm.yaml; echo certificateValidityPeriod: {period}) >/run/aged.yaml
        kubeadm certs renew all --config=/run/aged.yaml"
    ));
}

/// Whether the certificate that the API server presents has 360 days left.
fn serves_a_new_certificate(guest: &Guest) -> bool {
    let script = "openssl s_client -connect 192.0.2.20:6443 </dev/null | openssl x509 -noout -checkend 31104000";
    guest.exec(&["sh", "-c", script]).code == 0
}

pub fn assert_certificates_are_renewed(guest: &Guest) {
    let state = || [guest.shell(CONTROL_PLANE), guest.shell("sha256sum /etc/kubernetes/admin.conf")];
    age_certificates(guest, "3000h");
    let before = state();
    guest.shell("systemctl start labform-certificates");
    assert_eq!(state(), before, "125 days were left");

    age_certificates(guest, "2800h");
    let [processes, kubeconfig] = state();
    guest.shell("systemctl start labform-certificates");
    own_node(guest, jiff::Timestamp::now());
    eventually("all four have started again", || {
        let now = guest.exec(&["sh", "-c", CONTROL_PLANE]).stdout;
        now.split_whitespace().filter(|id| !processes.split(' ').any(|old| old == *id)).count() == 4
    });
    assert!(serves_a_new_certificate(guest) && state()[1] != kubeconfig);
}

pub fn assert_returns_after_a_year_without_its_seed(guest: &mut Guest) {
    let (identity, node) = (guest.shell(IDENTITY), own_node(guest, jiff::Timestamp::UNIX_EPOCH));
    age_certificates(guest, "1s");
    guest.shell(
        "kubeadm kubeconfig user --config=/run/aged.yaml --validity-period=1s --org=system:nodes --client-name=system:node:$(hostname) |
          awk '/client-.*-data/ {print $2}' | base64 -d >/var/lib/kubelet/pki/kubelet-client-current.pem
        sleep 2",
    );
    guest
        .exec(&["openssl", "x509", "-checkend", "0", "-in", "/var/lib/kubelet/pki/kubelet-client-current.pem"])
        .exits(1);
    assert_ne!(guest.kubectl(&["get", "nodes"]).code, 0);
    guest.power_off();
    guest.eject_seed();
    // Even that must not make it start over.
    fs::remove_file(guest.path(STATUS)).unwrap();

    let cut = jiff::Timestamp::now();
    guest.power_on();
    let (verdict, log) = verdict(guest, STATUS);
    assert_eq!(verdict, "done", "{log}");
    assert_eq!(own_node(guest, cut)["metadata"]["uid"], node["metadata"]["uid"]);
    assert_eq!(guest.shell(IDENTITY), identity);
    assert!(serves_a_new_certificate(guest));
    eventually("watch runs", || guest.exec(&["systemctl", "is-active", "labform-watch"]).code == 0);
}
