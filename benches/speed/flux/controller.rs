//! A running kustomize-controller. The benchmark stands in for source-controller, so each artifact is ready-made.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, Mutex};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::{NAME, NAMESPACE, NO_RATE_LIMIT, kustomization};
use crate::measure::PATIENCE;
use crate::objects::{Objects, collection};
use crate::sandbox::{Daemon, Sandbox};

const SOURCES: &str = "source.toolkit.fluxcd.io/v1";

pub struct Controller<'a> {
    pub process: Daemon,
    sandbox: &'a Sandbox,
    artifact: Arc<Mutex<Vec<u8>>>,
    revisions: u32,
    address: SocketAddr,
    _server: Runtime,
}

impl<'a> Controller<'a> {
    pub fn start(sandbox: &'a Sandbox, program: &Path) -> Self {
        let (server, artifact) = (Runtime::new().unwrap(), Arc::<Mutex<Vec<u8>>>::default());
        let listener = server.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let (address, served) = (listener.local_addr().unwrap(), artifact.clone());
        let routes = axum::Router::new().fallback(move || std::future::ready(served.lock().unwrap().clone()));
        server.spawn(axum::serve(listener, routes).into_future());

        // Nothing fetches from this URL.
        let source = json!({
            "apiVersion": SOURCES, "kind": "GitRepository", "metadata": {"name": NAME, "namespace": NAMESPACE},
            "spec": {"interval": "1h", "url": format!("http://{address}/lab.git")},
        });
        sandbox.api.time_writes(&Objects::parse(&format!("{source}\n---\n{}", kustomization())));
        // By default it listens on every address.
        let flags = [&["--metrics-addr=0", "--health-addr=0"][..], &NO_RATE_LIMIT].concat();
        let mut process = Daemon::start(&mut sandbox.client(program, &flags), sandbox.path().join("flux.log"));
        process.wait_for("artifact not found", PATIENCE);
        Self { process, sandbox, artifact, revisions: 0, address, _server: server }
    }

    /// Serves these objects as the next revision, which the controller does not know of yet.
    pub fn prepare(&mut self, objects: &str) {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        let mut header = tar::Header::new_gnu();
        header.set_size(objects.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, "all.yaml", objects.as_bytes()).unwrap();
        *self.artifact.lock().unwrap() = archive.into_inner().and_then(GzEncoder::finish).unwrap();
        self.revisions += 1;
    }

    pub fn announce(&self) {
        let digest = format!("sha256:{}", hex::encode(Sha256::digest(&*self.artifact.lock().unwrap())));
        let artifact = json!({
            "url": format!("http://{}/lab.tar.gz", self.address), "path": "lab.tar.gz", "digest": digest,
            "revision": self.revision(), "lastUpdateTime": jiff::Timestamp::now().to_string(),
        });
        let path = format!("{}/{NAME}/status", collection(SOURCES, "GitRepository", NAMESPACE));
        self.sandbox.api.patch(&path, &json!({"status": {"artifact": artifact}}));
    }

    pub fn time_until_applied(&self, cause: impl FnOnce()) -> f64 {
        let kustomizations = collection("kustomize.toolkit.fluxcd.io/v1", "Kustomization", NAMESPACE);
        let is_applied = |object: &Value| object["status"]["lastAppliedRevision"] == *self.revision();
        self.sandbox.api.time_until(&kustomizations, NAME, is_applied, cause)
    }

    fn revision(&self) -> String {
        format!("main@sha1:{:040}", self.revisions)
    }
}
