//! A real etcd and kube-apiserver, on loopback.

mod process;
mod programs;

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Client;
use serde_json::json;
use tokio::process::Command;

use super::directory::{self, Directory};
use super::tls::{Identity, new_key};
use super::{Error, client};
use crate::base::yaml;
use process::Process;
use programs::Programs;

/// A port that was free a moment ago can be taken before the server binds it.
const PORT_ATTEMPTS: usize = 5;

pub struct Servers {
    api_server: Process,
    etcd: Process,
}

impl Servers {
    /// Starts both with empty state, and writes the directory's kubeconfig.
    pub async fn start(directory: &Directory) -> Result<(Self, Client), Error> {
        let programs = Programs::find().await?;
        tracing::debug!("using {} and {}", programs.api_server.display(), programs.etcd.display());
        let (etcd, etcd_url) = on_free_ports(|| start_etcd(&programs.etcd, directory)).await?;
        match on_free_ports(|| start_api_server(&programs.api_server, directory, &etcd_url)).await {
            Ok((api_server, client)) => Ok((Self { api_server, etcd }, client)),
            Err(error) => {
                etcd.stop().await;
                Err(error)
            }
        }
    }

    /// Resolves if either server dies.
    pub async fn ended(&mut self) -> Error {
        tokio::select! {
            error = self.etcd.ended() => error,
            error = self.api_server.ended() => error,
        }
    }

    pub async fn stop(self) {
        tokio::join!(self.api_server.stop(), self.etcd.stop());
    }
}

async fn on_free_ports<T, F: Future<Output = Result<T, Error>>>(start: impl Fn() -> F) -> Result<T, Error> {
    for _ in 1..PORT_ATTEMPTS {
        match start().await {
            Err(Error::Program { tail, .. }) if tail.contains("address already in use") => {}
            result => return result,
        }
    }
    start().await
}

fn free_port() -> Result<u16, Error> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
    Ok(address.map_err(Error::step("find a free port on 127.0.0.1"))?.port())
}

async fn start_etcd(program: &Path, directory: &Directory) -> Result<(Process, String), Error> {
    let data = directory.scratch().join("etcd");
    directory::remove(&data)?;
    let [clients, peers] = [free_port()?, free_port()?].map(|port| format!("http://127.0.0.1:{port}"));
    let etcd = || {
        // etcd takes any flag from an ETCD_ variable. Before 3.5 it runs on Arm only when told to.
        let mut command = Command::new(program);
        command.env_clear().env("ETCD_UNSUPPORTED_ARCH", programs::architecture()).kill_on_drop(true);
        command
    };
    let no_fsync = "--unsafe-no-fsync";
    let probe = etcd().args([no_fsync, "--version"]).stdout(Stdio::null()).stderr(Stdio::null()).status().await;
    let mut command = etcd();
    command.args(probe.is_ok_and(|status| status.success()).then_some(no_fsync)).arg("--data-dir").arg(data).args([
        "--name=sandbox".to_owned(),
        format!("--listen-client-urls={clients}"),
        format!("--advertise-client-urls={clients}"),
        format!("--listen-peer-urls={peers}"),
        format!("--initial-advertise-peer-urls={peers}"),
        format!("--initial-cluster=sandbox={peers}"),
        // A single member still waits for an election before it serves.
        "--heartbeat-interval=20".to_owned(),
        "--election-timeout=100".to_owned(),
    ]);
    let mut process = Process::spawn(&mut command, &directory.path(directory::ETCD_LOG))?;
    // Readiness is read from its log, because an answer on the port could come from another etcd.
    process.until(|log| async move { log.contains("ready to serve client requests") }).await?;
    Ok((process, clients))
}

async fn start_api_server(program: &Path, directory: &Directory, etcd: &str) -> Result<(Process, Client), Error> {
    let identity = Identity::generate()?;
    let signer = new_key().map_err(Error::step("generate a key"))?;
    let mut secret = [0; 24];
    let random = rustls::crypto::aws_lc_rs::default_provider().secure_random.fill(&mut secret);
    random.map_err(|_| Error::step("generate a token")("the system gave no random numbers"))?;
    let token = hex::encode(secret);
    let audit_policy = json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}],
    });

    let port = free_port()?;
    let mut command = Command::new(program);
    // Go's garbage collector takes much of the server's time, so the tests tune it.
    let collector = std::env::vars_os().filter(|(name, _)| name == "GOGC" || name == "GOMEMLIMIT");
    command.env_clear().envs(collector).arg("--audit-log-path").arg(directory.path(directory::AUDIT_LOG));
    for (flag, content) in [
        ("tls-cert-file", identity.certificate_pem()),
        ("tls-private-key-file", identity.key_pem()),
        ("service-account-key-file", signer.public_key_pem()),
        ("service-account-signing-key-file", signer.serialize_pem()),
        ("token-auth-file", format!("{token},admin,admin,system:masters\n")),
        ("audit-policy-file", audit_policy.to_string()),
    ] {
        let path = directory.scratch().join(flag);
        fs::write(&path, content).map_err(Error::file("write", &path))?;
        command.arg(format!("--{flag}")).arg(path);
    }
    command.arg(format!("--etcd-servers={etcd}")).arg(format!("--secure-port={port}")).args([
        "--bind-address=127.0.0.1",
        // Left alone it advertises the machine's outward address, and loopback is refused as an endpoint.
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.96.0.0/24",
        // No controller makes the default ServiceAccount that this plugin demands of a Pod.
        "--disable-admission-plugins=ServiceAccount",
        "--enable-priority-and-fairness=false",
        // In MB. A reader keeps its place in the log, which rotation would lose.
        "--audit-log-maxsize=10000",
    ]);

    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "labform-sandbox",
        "clusters": [{"name": "labform-sandbox", "cluster": {
            "server": format!("https://127.0.0.1:{port}"),
            "certificate-authority-data": BASE64_STANDARD.encode(identity.ca_pem()),
        }}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "labform-sandbox", "context": {"cluster": "labform-sandbox", "user": "admin"}}],
    });
    let client = client::connect(&directory.write(directory::KUBECONFIG, &yaml::print(&kubeconfig))?).await?;
    let mut process = Process::spawn(&mut command, &directory.path(directory::API_SERVER_LOG))?;
    process.until(|_| is_ready(&client)).await?;
    Ok((process, client))
}

async fn is_ready(client: &Client) -> bool {
    for path in ["/readyz", "/api/v1/namespaces/default"] {
        let Ok(request) = http::Request::get(path).body(kube::client::Body::empty()) else { return false };
        if !client.send(request).await.is_ok_and(|response| response.status().is_success()) {
            return false;
        }
    }
    true
}
