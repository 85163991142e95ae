//! Two small charts, in a plain repository and in a private OCI registry.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use crate::support::{RUNTIME, serve_https};

pub const LOGIN: &str = "reader:for-this-test";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// It shows its version, and the values that Helm gave it.
const ECHO: &str = "apiVersion: v1
kind: ConfigMap
metadata: {name: echo}
data:
  version: {{ .Chart.Version }}
  values: {{ .Values | toJson | toJson }}
";
/// It is ready once somebody has bound its claim and finished its job.
const SLOW: &str = "apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: slow}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: slow}
spec: {completions: 1, template: {spec: {restartPolicy: Never, containers: [{name: a, image: example.org/a}]}}}
";

fn chart(name: &str, version: &str) -> Value {
    json!({"apiVersion": "v2", "name": name, "version": version, "urls": [format!("{name}-{version}.tgz")]})
}

fn package(name: &str, version: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    let (description, template) = (chart(name, version).to_string(), if name == "echo" { ECHO } else { SLOW });
    for (file, text) in
        [("Chart.yaml", &*description), ("values.yaml", "unwanted: 1\n"), ("templates/all.yaml", template)]
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, format!("{name}/{file}"), text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn listen() -> (TcpListener, String) {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let host = listener.local_addr().unwrap().to_string();
    (listener, host)
}

/// Returns the repository's URL.
pub fn serve_repository() -> String {
    let entries = json!({"echo": [chart("echo", "1.0.0"), chart("echo", "1.1.0")], "slow": [chart("slow", "1.0.0")]});
    let index = json!({"apiVersion": "v1", "entries": entries}).to_string();
    let routes = Router::new()
        .route("/index.yaml", get(async move || index))
        .route("/echo-1.0.0.tgz", get(async || package("echo", "1.0.0")))
        .route("/echo-1.1.0.tgz", get(async || package("echo", "1.1.0")))
        .route("/slow-1.0.0.tgz", get(async || package("slow", "1.0.0")));
    let (listener, host) = listen();
    RUNTIME.spawn(axum::serve(listener, routes).into_future());
    format!("http://{host}")
}

fn digest(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

/// What a registry holds for `charts/echo:1.0.0`, each with its media type, by the last part of its URL.
fn registry_contents() -> HashMap<String, (&'static str, Vec<u8>)> {
    let config = ("application/vnd.cncf.helm.config.v1+json", chart("echo", "1.0.0").to_string().into_bytes());
    let layer = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", package("echo", "1.0.0"));
    let describe = |(kind, content): &(&str, Vec<u8>)| json!({"mediaType": kind, "digest": digest(content), "size": content.len()});
    let manifest =
        json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": describe(&config), "layers": [describe(&layer)]});
    let manifest = (MANIFEST, manifest.to_string().into_bytes());
    let by_tag = ("1.0.0".to_owned(), manifest.clone());
    [config, layer, manifest].into_iter().map(|item| (digest(&item.1), item)).chain([by_tag]).collect()
}

/// It wants `LOGIN`. Returns its host and port, and the certificate that vouches for it.
pub fn serve_registry() -> (String, String) {
    let contents = Arc::new(registry_contents());
    let routes = Router::new().fallback(async move |uri: Uri, headers: HeaderMap| {
        if headers.get("authorization").is_none_or(|given| *given != format!("Basic {}", BASE64_STANDARD.encode(LOGIN)))
        {
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"charts\"")]).into_response();
        }
        match contents.get(uri.path().rsplit('/').next().unwrap()) {
            Some((kind, content)) => {
                ([("content-type", (*kind).to_owned()), ("docker-content-digest", digest(content))], content.clone())
                    .into_response()
            }
            None => StatusCode::NOT_FOUND.into_response(),
        }
    });
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (listener, host) = listen();
    serve_https(
        listener,
        identity.cert.der().clone(),
        identity.signing_key.serialize_der().try_into().unwrap(),
        routes,
    );
    (host, identity.cert.pem())
}
