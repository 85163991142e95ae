//! The hosts that a bake downloads from, under their real names: Debian's mirror, pkgs.k8s.io, GitHub and the registry.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, Uri};
use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use super::built;
use crate::support::{RUNTIME, items, serve_https};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

struct Hosts {
    /// The files of the images' archive.
    images: BTreeMap<String, Bytes>,
    asked: Mutex<BTreeSet<String>>,
}

/// Serves until the test ends. Each host fails once in a way of its own, which a bake must get over.
pub fn serve(images: &Path) {
    let read = |entry: io::Result<tar::Entry<File>>| {
        let (mut entry, mut content) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut content).unwrap();
        (entry.path().unwrap().display().to_string(), Bytes::from(content))
    };
    let images = tar::Archive::new(File::open(images).unwrap()).entries().unwrap().map(read).collect();
    let routes = Router::new().fallback(answer).with_state(Arc::new(Hosts { images, asked: Mutex::default() }));
    let certificate = CertificateDer::from_pem_file(built("served/tls.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(built("served/tls.key")).unwrap();
    serve_https(RUNTIME.block_on(TcpListener::bind("192.0.2.1:443")).unwrap(), certificate, key, routes);
}

async fn answer(State(hosts): State<Arc<Hosts>>, headers: HeaderMap, uri: Uri) -> Result<Response, StatusCode> {
    let (host, path) = (headers["host"].to_str().unwrap(), percent_decode_str(uri.path()).decode_utf8().unwrap());
    let first_time = |what: &str| hosts.asked.lock().unwrap().insert(what.to_owned());
    let found = match host {
        "github.com" if path.ends_with("/runc.amd64") && first_time(host) => Some("cut short".into_response()),
        "github.com" => release(&path).map(IntoResponse::into_response),
        _ if first_time(host) => return Err(StatusCode::SERVICE_UNAVAILABLE),
        "registry.k8s.io" => hosts.registry(&path),
        _ => fs::read(built(&format!("served/{host}{path}"))).ok().map(IntoResponse::into_response),
    };
    found.ok_or(StatusCode::NOT_FOUND)
}

/// Debian's programs, as any release, with checksum files in the form that each project publishes.
fn release(path: &str) -> Option<Vec<u8>> {
    let ["", owner, project, "releases", "download", tag, name] = path.split('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    let read = |name: &str| fs::read(built("served/github.com").join(name)).unwrap();
    let sum = |content: Vec<u8>, name: &str| format!("{}  {name}\n", hex::encode(Sha256::digest(content)));
    let archive = format!("containerd-{}-linux-amd64.tar.gz", tag.strip_prefix('v')?);
    match (owner, project, name) {
        ("containerd", "containerd", _) => match name.strip_prefix(&archive)? {
            "" => Some(read("containerd.tar.gz")),
            ".sha256sum" => Some(sum(read("containerd.tar.gz"), &archive).into()),
            _ => None,
        },
        ("opencontainers", "runc", "runc.amd64") => Some(read(name)),
        ("opencontainers", "runc", "runc.sha256sum") => {
            let sums = sum(read("runc.amd64"), "runc.amd64") + &sum(Vec::new(), "runc.arm64");
            Some(
                format!("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\n{sums}-----BEGIN PGP SIGNATURE-----\n")
                    .into(),
            )
        }
        _ => None,
    }
}

impl Hosts {
    fn registry(&self, path: &str) -> Option<Response> {
        if let Some((_, digest)) = path.split_once("/blobs/sha256:") {
            return Some(self.images.get(digest)?.clone().into_response());
        }
        let (name, reference) = path.strip_prefix("/v2/")?.split_once("/manifests/")?;
        let image = serde_json::from_slice::<Value>(&self.images["manifest.json"]).unwrap()[0].take();
        let blob = |kind: &str, digest: &Value| {
            let (digest, kind) = (digest.as_str().unwrap(), format!("application/vnd.oci.image.{kind}"));
            json!({"mediaType": kind, "digest": format!("sha256:{digest}"), "size": self.images[digest].len()})
        };
        let layers = Vec::from_iter(items(&image["Layers"]).iter().map(|layer| blob("layer.v1.tar", layer)));
        let config = blob("config.v1+json", &image["Config"]);
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers}).to_string();
        let digest = format!("sha256:{}", hex::encode(Sha256::digest(&manifest)));
        let is_tag = items(&image["RepoTags"]).contains(&json!(format!("registry.k8s.io/{name}:{reference}")));
        (is_tag || reference == digest)
            .then(|| ([("content-type", MANIFEST), ("docker-content-digest", &digest)], manifest).into_response())
    }
}
