//! Finding the upstream programs, and starting the controllers with their admission webhooks.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::name_of;
use crate::support::*;

/// Each with its flag for the health endpoint. CAPMOX is first, as it serves its webhooks on no port but the first.
const CONTROLLERS: [(&str, &str); 5] = [
    ("capmox", "health-probe-bind-address"),
    ("ipam-in-cluster", "health-probe-bind-address"),
    ("cluster-api", "health-addr"),
    ("kubeadm-bootstrap", "health-addr"),
    ("kubeadm-control-plane", "health-addr"),
];
const FIRST_WEBHOOK_PORT: u16 = 9443;

pub fn folder() -> PathBuf {
    let folder =
        env::var_os("LABFORM_CONTROLLERS").expect("set LABFORM_CONTROLLERS: see docs/contributing/verification.md");
    std::path::absolute(folder).unwrap()
}

#[track_caller]
pub fn upstream(name: &str) -> PathBuf {
    let path = folder().join(name);
    assert!(path.is_file(), "LABFORM_CONTROLLERS lacks {name}: see docs/contributing/verification.md");
    path
}

/// A program of Kubernetes itself.
#[track_caller]
pub fn kubernetes(name: &str) -> Command {
    let assets = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
    let mut paths = [folder()].into_iter().chain(assets).map(|folder| folder.join(name));
    let Some(path) = paths.find(|path| path.is_file()) else {
        panic!("neither LABFORM_CONTROLLERS nor KUBEBUILDER_ASSETS holds {name}")
    };
    command(&path)
}

pub fn command(program: &Path) -> Command {
    assert!(isolation::is_isolated(), "upstream programs run only in a network of their own");
    let mut command = Command::new(program);
    command.env_clear();
    command
}

/// Fails early, and names the file, if the folder lacks one that every test needs.
pub fn check_folder() {
    for (name, _) in CONTROLLERS {
        upstream(name);
        upstream(&format!("{name}.yaml"));
    }
    upstream("helm-addons.yaml");
}

/// The ID and secret of a new token with the privileges that the manual gives CAPMOX, and no others.
pub fn capmox_token(lab: &TestLab) -> (&'static str, String) {
    let mut manual = include_str!("../../../docs/reference/proxmox.md").lines();
    let privileges = manual.find_map(|line| line.strip_prefix("pveum role modify Capmox --privs ")).unwrap();
    lab.pve.request("POST", "/access/roles", &[("roleid", "Capmox"), ("privs", privileges)]).ok();
    lab.pve.request("POST", "/access/users", &[("userid", "capmox@pve")]).ok();
    lab.pve.request("PUT", "/access/acl", &[("path", "/"), ("roles", "Capmox"), ("users", "capmox@pve")]).ok();
    let token = lab.pve.request("POST", "/access/users/capmox@pve/token/capmox", &[("privsep", "0")]).ok();
    ("capmox@pve!capmox", token["data"]["value"].as_str().unwrap().to_owned())
}

/// With `manager_credentials`, CAPMOX gets a token as its own. Otherwise a cluster must name a Secret.
pub fn start_controllers(lab: &TestLab, manager_credentials: bool) -> Vec<Running> {
    let mut running = Vec::new();
    for ((name, health_flag), port) in CONTROLLERS.into_iter().zip(FIRST_WEBHOOK_PORT..) {
        let mut command = controller(lab, name, health_flag, port);
        if name == "capmox" && manager_credentials {
            let (token, secret) = capmox_token(lab);
            command
                .env("PROXMOX_URL", lab.env("PROXMOX_URL"))
                .env("PROXMOX_TOKEN", token)
                .env("PROXMOX_SECRET", secret);
            command.args(["--proxmox-insecure=false", "--proxmox-root-cert-file", lab.env("PROXMOX_CA_FILE")]);
        }
        running.push(Running::start(&mut command));
    }
    running.iter_mut().zip(FIRST_WEBHOOK_PORT..).for_each(|(controller, port)| wait_for_webhooks(controller, port));
    // Addresses and templates go with their owners.
    let collector = ["--controllers=garbagecollector", "--secure-port=0", "--leader-elect=false"];
    let mut command = kubernetes("kube-controller-manager");
    running.push(Running::start(command.args(["--kubeconfig", lab.env("KUBECONFIG")]).args(collector)));
    running
}

pub fn start_helm_provider(lab: &TestLab) -> Running {
    let port = FIRST_WEBHOOK_PORT + CONTROLLERS.len() as u16;
    let mut provider = Running::start(controller(lab, "helm-addons", "health-addr", port).env("HOME", scratch()));
    wait_for_webhooks(&mut provider, port);
    provider
}

/// Registers a controller's kinds and webhooks, and returns its command.
fn controller(lab: &TestLab, name: &str, health_flag: &str, port: u16) -> Command {
    // Where CAPMOX looks, with no flag to say otherwise.
    let temporary = scratch();
    let certificates = temporary.join("k8s-webhook-server/serving-certs");
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::create_dir_all(&certificates).unwrap();
    fs::write(certificates.join("tls.crt"), identity.cert.pem()).unwrap();
    fs::write(certificates.join("tls.key"), identity.signing_key.serialize_pem()).unwrap();
    for object in documents(&fs::read_to_string(upstream(&format!("{name}.yaml"))).unwrap()) {
        match object["kind"].as_str().unwrap() {
            "CustomResourceDefinition" => label_with_contract(&lab.kube, &object),
            kind if kind.ends_with("WebhookConfiguration") => {
                register(&lab.kube, object, name, port, &identity.cert.pem())
            }
            _ => {}
        }
    }
    let mut command = command(&upstream(name));
    command.env("TMPDIR", &temporary).arg(format!("--kubeconfig={}", lab.env("KUBECONFIG")));
    command.args(["--diagnostics-address=0", &format!("--{health_flag}=127.0.0.1:{}", port + 100)]);
    if name != "capmox" {
        command.arg(format!("--webhook-port={port}")).arg("--webhook-cert-dir").arg(&certificates);
    }
    command
}

fn wait_for_webhooks(controller: &mut Running, port: u16) {
    eventually("a controller serves its webhooks", || {
        assert!(controller.is_running(), "{}", controller.output());
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
}

/// A webhook refused the request, and not the schema.
#[track_caller]
pub fn assert_denied(reply: &Reply) {
    assert!(reply.body["message"].as_str().is_some_and(|text| text.contains("denied the request")), "{reply:?}");
}

/// Cluster API learns from this label which version of a provider's kind to read. Upstream adds it at release.
fn label_with_contract(kube: &Kube, crd: &Value) {
    let stored = items(&crd["spec"]["versions"]).iter().find(|version| version["storage"] == true).unwrap();
    let labels = json!({"cluster.x-k8s.io/v1beta2": stored["name"]});
    kube.patch("CustomResourceDefinition", name_of(crd), json!({"metadata": {"labels": labels}}));
}

fn register(kube: &Kube, mut configuration: Value, controller: &str, port: u16, certificate: &str) {
    configuration["metadata"] = json!({"name": controller});
    for webhook in configuration["webhooks"].as_array_mut().unwrap() {
        let url = format!("https://127.0.0.1:{port}{}", webhook["clientConfig"]["service"]["path"].as_str().unwrap());
        webhook["clientConfig"] = json!({"url": url, "caBundle": BASE64_STANDARD.encode(certificate)});
        webhook["timeoutSeconds"] = json!(30);
    }
    kube.apply(&configuration);
}
