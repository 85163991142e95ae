//! Plain requests to the sandbox's API server, to set a scene and to see what has happened in it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, Method, RequestBuilder, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::measure::PATIENCE;

const GROUPS: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machinedeployments";
const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";

pub struct Api {
    runtime: Runtime,
    client: Client,
    authority: Certificate,
    server: String,
    token: String,
}

/// The collections that hold rendered objects, and how many objects those are.
pub fn collections(rendered: &str) -> (BTreeSet<String>, usize) {
    let path = |document| {
        let object = Value::deserialize(document).unwrap();
        let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap().to_lowercase());
        let plural = kind.strip_suffix('y').map_or(format!("{kind}s"), |stem| format!("{stem}ies"));
        format!("/{}/{version}/namespaces/default/{plural}", if version.contains('/') { "apis" } else { "api" })
    };
    let paths: Vec<String> = serde_yaml::Deserializer::from_str(rendered).map(path).collect();
    (paths.iter().cloned().collect(), paths.len())
}

fn connect(authority: &Certificate) -> Client {
    Client::builder().no_proxy().tls_certs_only([authority.clone()]).build().unwrap()
}

async fn send(request: RequestBuilder) -> Response {
    request.send().await.and_then(Response::error_for_status).unwrap()
}

impl Api {
    pub fn new(kubeconfig: &Path) -> Self {
        let config: Value = serde_yaml::from_str(&std::fs::read_to_string(kubeconfig).unwrap()).unwrap();
        let text = |pointer| config.pointer(pointer).and_then(Value::as_str).unwrap().to_owned();
        let pem = BASE64_STANDARD.decode(text("/clusters/0/cluster/certificate-authority-data")).unwrap();
        let authority = Certificate::from_pem(&pem).unwrap();
        Self {
            runtime: Builder::new_current_thread().enable_all().build().unwrap(),
            client: connect(&authority),
            authority,
            server: text("/clusters/0/cluster/server"),
            token: text("/users/0/user/token"),
        }
    }

    fn request(&self, client: &Client, method: Method, path: &str) -> RequestBuilder {
        client.request(method, format!("{}{path}", self.server)).bearer_auth(&self.token)
    }

    /// The floor: the seconds that it takes to fetch these lists at once, on new connections, and parse nothing.
    pub fn time_lists(&self, collections: &BTreeSet<String>) -> f64 {
        let (client, started) = (&connect(&self.authority), Instant::now());
        let fetch = |path| async move { send(self.request(client, Method::GET, path)).await.bytes().await.unwrap() };
        self.runtime.block_on(join_all(collections.iter().map(String::as_str).map(fetch)));
        started.elapsed().as_secs_f64()
    }

    /// Back to before the first apply.
    pub fn clear(&self, collections: &BTreeSet<String>) {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
        let delete =
            |path| async move { send(self.request(&self.client, Method::DELETE, path)).await.bytes().await.unwrap() };
        self.runtime.block_on(join_all(collections.iter().map(String::as_str).chain([leases]).map(delete)));
    }

    /// A hand edit.
    pub fn set_max(&self, group: &str, max: u32) {
        let patch = json!({"metadata": {"annotations": {MAX_SIZE: max.to_string()}}});
        let request = self.request(&self.client, Method::PATCH, &format!("{GROUPS}/{group}"));
        let request = request.header(CONTENT_TYPE, "application/merge-patch+json").body(patch.to_string());
        self.runtime.block_on(async { send(request).await.bytes().await.unwrap() });
    }

    /// The seconds from the start of `cause` until a watch shows the group's next change to this `max`.
    pub fn time_until_max(&self, group: &str, max: u32, cause: impl FnOnce()) -> f64 {
        let path = format!("{GROUPS}?watch=true&resourceVersion=0&fieldSelector=metadata.name%3D{group}");
        let watch = self.runtime.block_on(async { send(self.request(&self.client, Method::GET, &path)).await });
        let mut events = Events { watch, unread: Vec::new() };
        // The first event is the group as it stands.
        self.runtime.block_on(events.next());
        let started = Instant::now();
        cause();
        while self.runtime.block_on(events.next())["object"]["metadata"]["annotations"][MAX_SIZE] != *max.to_string() {}
        started.elapsed().as_secs_f64()
    }
}

struct Events {
    watch: Response,
    unread: Vec<u8>,
}

impl Events {
    async fn next(&mut self) -> Value {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return serde_json::from_slice(self.unread.drain(..=end).as_slice()).unwrap();
            }
            let chunk = tokio::time::timeout(PATIENCE, self.watch.chunk()).await.expect("the group was not corrected");
            self.unread.extend(chunk.unwrap().expect("the watch has ended"));
        }
    }
}
