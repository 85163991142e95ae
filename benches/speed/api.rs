//! Plain requests to the sandbox's API server, to set a scene and to see what has happened in it.

use std::collections::HashSet;
use std::path::Path;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use futures::{StreamExt, stream};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, Method, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::measure::PATIENCE;
use crate::objects::{Objects, collection};

const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
/// As many as labform has in flight.
const CONCURRENT_WRITES: usize = 16;
/// As in labform's writes. kubectl asks for strict validation too.
const APPLY_OPTIONS: &str = "fieldManager=bench&force=true&fieldValidation=Strict";

pub struct Api {
    runtime: Runtime,
    client: Client,
    authority: Certificate,
    server: String,
    token: String,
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

    /// The floor of a plan: the seconds that it takes to fetch these lists at once, on new connections, and parse nothing.
    pub fn time_lists(&self, objects: &Objects) -> f64 {
        let (client, started) = (&connect(&self.authority), Instant::now());
        let fetch = |path| async move { send(self.request(client, Method::GET, path)).await.bytes().await.unwrap() };
        self.runtime.block_on(join_all(objects.collections.iter().map(String::as_str).map(fetch)));
        started.elapsed().as_secs_f64()
    }

    /// The floor of an apply: the seconds that it takes to send these writes concurrently, in no order and unchecked.
    pub fn time_writes(&self, objects: &Objects) -> f64 {
        self.time_applies(objects.writes.iter(), "")
    }

    /// The same for the dry runs among these audit events.
    pub fn time_dry_runs(&self, objects: &Objects, events: &[Value]) -> f64 {
        let uris = events.iter().filter_map(|event| event["requestURI"].as_str()?.split_once('?'));
        let tried: HashSet<&str> = uris.filter(|(_, query)| query.contains("dryRun")).map(|(path, _)| path).collect();
        let writes: Vec<_> = objects.writes.iter().filter(|(path, _)| tried.contains(path.as_str())).collect();
        assert_eq!(writes.len(), tried.len(), "the dry runs are not of these objects");
        self.time_applies(writes.into_iter(), "&dryRun=All")
    }

    fn time_applies<'a>(&self, writes: impl Iterator<Item = &'a (String, String)>, options: &str) -> f64 {
        let (client, started) = (&connect(&self.authority), Instant::now());
        let write = async |(path, body): &(String, String)| {
            let request = self.request(client, Method::PATCH, &format!("{path}?{APPLY_OPTIONS}{options}"));
            let request = request.header(CONTENT_TYPE, "application/apply-patch+yaml").body(body.clone());
            send(request).await.bytes().await.unwrap();
        };
        self.runtime.block_on(stream::iter(writes).for_each_concurrent(CONCURRENT_WRITES, write));
        started.elapsed().as_secs_f64()
    }

    /// Back to before the first apply.
    pub fn clear(&self, objects: &Objects) {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
        let delete =
            |path| async move { send(self.request(&self.client, Method::DELETE, path)).await.bytes().await.unwrap() };
        self.runtime.block_on(join_all(objects.collections.iter().map(String::as_str).chain([leases]).map(delete)));
    }

    pub fn get(&self, path: &str) -> Value {
        self.runtime.block_on(async { send(self.request(&self.client, Method::GET, path)).await.json().await.unwrap() })
    }

    pub fn patch(&self, path: &str, patch: &Value) {
        let request = self.request(&self.client, Method::PATCH, path);
        let request = request.header(CONTENT_TYPE, "application/merge-patch+json").body(patch.to_string());
        self.runtime.block_on(async { send(request).await.bytes().await.unwrap() });
    }

    /// A hand edit.
    pub fn set_max(&self, group: &str, max: u32) {
        let patch = json!({"metadata": {"annotations": {MAX_SIZE: max.to_string()}}});
        self.patch(&format!("{}/{group}", groups("default")), &patch);
    }

    /// The seconds from the start of `cause` until a watch shows the group's next change to this `max`.
    pub fn time_until_max(&self, namespace: &str, group: &str, max: u32, cause: impl FnOnce()) -> f64 {
        let has_max = |group: &Value| group["metadata"]["annotations"][MAX_SIZE] == *max.to_string();
        self.time_until(&groups(namespace), group, has_max, cause)
    }

    /// The seconds from the start of `cause` until a watch shows a change after which the object is as wanted.
    pub fn time_until(
        &self,
        collection: &str,
        name: &str,
        is_so: impl Fn(&Value) -> bool,
        cause: impl FnOnce(),
    ) -> f64 {
        let path = format!("{collection}?watch=true&resourceVersion=0&fieldSelector=metadata.name%3D{name}");
        let watch = self.runtime.block_on(async { send(self.request(&self.client, Method::GET, &path)).await });
        let mut events = Events { watch, unread: Vec::new() };
        // The first event is the object as it stands.
        self.runtime.block_on(events.next());
        let started = Instant::now();
        cause();
        while !is_so(&self.runtime.block_on(events.next())["object"]) {}
        started.elapsed().as_secs_f64()
    }

    /// From another server on loopback, with no credentials.
    pub fn fetch(&self, url: &str) {
        self.runtime.block_on(async { send(self.client.get(url)).await.bytes().await.unwrap() });
    }

    /// Changes the hardware of the Proxmox simulator.
    pub fn edit_simulator(&self, url: &str, authority: &[u8], patch: &Value) {
        let request = connect(&Certificate::from_pem(authority).unwrap()).patch(url).json(patch);
        self.runtime.block_on(async { send(request).await });
    }
}

fn groups(namespace: &str) -> String {
    collection("cluster.x-k8s.io/v1beta2", "MachineDeployment", namespace)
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
            let chunk = tokio::time::timeout(PATIENCE, self.watch.chunk()).await.expect("the object did not change");
            self.unread.extend(chunk.unwrap().expect("the watch has ended"));
        }
    }
}
