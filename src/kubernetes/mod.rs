//! The management cluster: listing, dry runs, writes and change notices.

mod attached;
mod backup;
mod cache;
mod checkup;
mod client;
mod components;
mod credentials;
mod entries;
mod error;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod infrastructure;
mod lease;
mod list;
mod listed;
mod login;
mod ownership;
mod query;
mod rights;
mod unlisted;
mod wire;
mod workload;
mod write;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{ACCEPT, CONTENT_TYPE, HeaderValue, USER_AGENT};
use http::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Semaphore, watch};

pub use cache::Access;
pub use credentials::{CapmoxCredentials, SecretState};
pub use error::Error;
pub use lease::{Lease, LeaseGuard, LeaseHolder, Permit};

use self::login::{Login, Origin};
use crate::base::text::error_chain;
use crate::model::backup::Server;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::marks;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);

/// The pauses after a transient fault. The HTTP client has by then retried 429, 503 and 504 a few times.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(400)];

const NOT_KUBERNETES: &str = "its reply is not what Kubernetes sends";

const DRY_RUN: &str = "&dryRun=All";
const APPLY: &str = "application/apply-patch+yaml";
const MERGE: &str = "application/merge-patch+json";
const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// A connection to one API server. Clones share it.
#[derive(Clone)]
pub struct Kubernetes {
    client: Client,
    refusal: watch::Receiver<Option<String>>,
    server: String,
    identity: Option<Arc<Server>>,
    lists: Arc<Semaphore>,
    /// How many objects a reply to a list may have. With none, the server sends all at once, which is faster.
    page_size: Option<&'static str>,
    /// Only `watch` has one.
    cache: Option<Arc<cache::Cache>>,
    access: Access,
}

impl Kubernetes {
    /// By `KUBECONFIG` or `~/.kube/config`, or else from inside a pod. Sends nothing yet.
    pub async fn connect(context: Option<&str>) -> Result<Self, Error> {
        let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
        // An explicit kubeconfig that fails must not fall back to the pod's own cluster.
        let is_explicit = context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|files| !files.is_empty());
        let from_kubeconfig = async {
            let file = Kubeconfig::read()?;
            let name = options.context.clone().or_else(|| file.current_context.clone());
            let origin = Origin::Kubeconfig { context: name, is_stated: context.is_some() };
            Config::from_custom_kubeconfig(file, &options).await.map(|config| (config, origin))
        };
        match from_kubeconfig.await {
            Ok((config, origin)) => Self::new(config, origin),
            Err(error) => {
                let config = Config::incluster().ok().filter(|_| !is_explicit);
                Self::new(config.ok_or_else(|| Error::config(&error))?, Origin::Fixed)
            }
        }
    }

    /// The file is read again when the server refuses its credentials.
    pub async fn from_file(path: &std::path::Path) -> Result<Self, Error> {
        let file = Kubeconfig::read_from(path).map_err(|error| Error::config(&error))?;
        Self::from_kubeconfig(file, Origin::File(path.to_owned())).await
    }

    /// For a kubeconfig that another machine has sent, which therefore may name no file or program of this one.
    pub async fn from_text(text: &str) -> Result<Self, Error> {
        let unusable = |why: &str| Error::Management(format!("the management VM's kubeconfig {why}"));
        let file = Kubeconfig::from_yaml(text).map_err(|_| unusable("is not one"))?;
        let runs_or_reads = file.auth_infos.iter().filter_map(|user| user.auth_info.as_ref()).any(|user| {
            let files = [&user.token_file, &user.client_certificate, &user.client_key];
            user.exec.is_some() || user.auth_provider.is_some() || files.iter().any(|file| file.is_some())
        });
        if runs_or_reads {
            return Err(unusable("names a program or a file, which kubeadm's does not"));
        }
        Self::from_kubeconfig(file, Origin::Fixed).await
    }

    async fn from_kubeconfig(file: Kubeconfig, origin: Origin) -> Result<Self, Error> {
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
        Self::new(config.map_err(|error| Error::config(&error))?, origin)
    }

    /// Whether the API server answers, and is ready for requests.
    pub async fn check_ready(&self) -> Result<(), Error> {
        self.exchange_once(Method::GET, "/readyz", JSON, None).await.map(drop)
    }

    fn new(mut config: Config, origin: Origin) -> Result<Self, Error> {
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.headers.push((USER_AGENT, HeaderValue::from_static(marks::USER_AGENT)));
        let (server, namespace) = (login::authority(&config).to_owned(), config.default_namespace.clone());
        let identity = Server::of(&config).map(Arc::new);
        let login = Arc::new(Login::new(config, origin).map_err(|error| Error::config(&error))?);
        let refusal = login.refusal();
        let service = tower::service_fn(move |request| {
            let login = login.clone();
            async move { login.send(request).await }
        });
        Ok(Self {
            client: Client::new(service, namespace),
            refusal,
            server,
            identity,
            lists: Semaphore::new(list::CONNECTIONS).into(),
            page_size: None,
            cache: None,
            access: Access::Server,
        })
    }

    /// The API server's host and port.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// Why the server refuses the credentials, for as long as it does.
    pub fn refusal(&self) -> watch::Receiver<Option<String>> {
        self.refusal.clone()
    }

    async fn get(&self, path: &str) -> Result<Value, Error> {
        self.send(Method::GET, path, JSON, None).await
    }

    async fn find(&self, path: &str) -> Result<Option<Value>, Error> {
        found(self.get(path).await)
    }

    async fn send(&self, method: Method, path: &str, content_type: &str, body: Option<&Value>) -> Result<Value, Error> {
        self.parse(&self.exchange(method, path, content_type, body).await?)
    }

    fn parse<'a, T: Deserialize<'a>>(&self, reply: &'a str) -> Result<T, Error> {
        // serde's message may quote the reply, which can be a Secret.
        serde_json::from_str(reply).map_err(|_| self.unreachable(NOT_KUBERNETES))
    }

    /// The generated types accept any JSON object, so this checks `kind` to refuse a proxy's own reply.
    fn typed<T: k8s_openapi::Resource + DeserializeOwned>(&self, reply: Value) -> Result<T, Error> {
        let object = (reply["kind"] == T::KIND).then(|| serde_json::from_value(reply).ok()).flatten();
        object.ok_or_else(|| self.unexpected(T::KIND))
    }

    fn unreachable(&self, reason: impl Into<String>) -> Error {
        Error::Unreachable { server: self.server.clone(), reason: reason.into() }
    }

    fn unexpected(&self, kind: &str) -> Error {
        self.unreachable(format!("its reply is not a {kind}"))
    }

    fn error(&self, error: kube::Error) -> Error {
        let kube::Error::Api(status) = error else {
            return self.unreachable(error_chain(&error));
        };
        let explained = self.refusal.borrow().clone().filter(|_| status.code == 401);
        Error::Refused { code: status.code, message: explained.unwrap_or_else(|| status.message.trim().to_owned()) }
    }

    /// Retries reads and dry runs only. After a failed write, the next plan decides whether it is still needed.
    async fn exchange(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<String, Error> {
        let attempt = || self.exchange_once(method.clone(), path, content_type, body);
        if method == Method::GET || path.contains(DRY_RUN) { retried(attempt).await } else { attempt().await }
    }

    async fn exchange_once(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<String, Error> {
        tracing::debug!("Kubernetes: {method} {path}");
        let unreachable = |reason: String| self.unreachable(reason);
        let writes = self.begin_write(&method, path);
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(if content_type == METADATA { ACCEPT } else { CONTENT_TYPE }, content_type)
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
            .map_err(|error| unreachable(error.to_string()))?;
        match tokio::time::timeout(REQUEST_TIMEOUT, self.reply_to(request)).await {
            Ok(Ok(reply)) => {
                // A deletion may be answered with a status, which has no version.
                let head = (!writes.is_empty()).then(|| serde_json::from_str::<wire::Head>(&reply).ok()).flatten();
                let version = head.and_then(|head| head.metadata.resource_version.parse().ok());
                writes.into_iter().for_each(|write| write.end(version));
                Ok(reply)
            }
            Ok(Err(error)) => Err(error),
            Err(_) => Err(unreachable(format!("no answer within {} s", REQUEST_TIMEOUT.as_secs()))),
        }
    }

    /// kube's `request_text` would hold three copies of a long list.
    async fn reply_to(&self, request: Request<Vec<u8>>) -> Result<String, Error> {
        let body = self.client.request_stream(request).await.map_err(|error| self.error(error))?;
        let mut reply = Vec::new();
        futures::io::copy_buf(body, &mut reply).await.map_err(|error| self.unreachable(error_chain(&error)))?;
        String::from_utf8(reply).map_err(|_| self.unreachable(NOT_KUBERNETES))
    }
}

/// For a request that is safe to repeat. It is not repeated after a time-out.
async fn retried<T, F: Future<Output = Result<T, Error>>>(attempt: impl Fn() -> F) -> Result<T, Error> {
    let started = Instant::now();
    for pause in RETRY_PAUSES {
        match attempt().await {
            Err(error) if error.is_transient() && started.elapsed() < CONNECT_TIMEOUT => {
                tokio::time::sleep(pause).await
            }
            outcome => return outcome,
        }
    }
    attempt().await
}

/// An empty namespace stands for all of them, or for a kind that has none.
fn collection_path(kind: Kind, namespace: &str) -> String {
    versioned_path(kind, &kind.api().api_version(), namespace)
}

fn versioned_path(kind: Kind, api_version: &str, namespace: &str) -> String {
    let api = kind.api();
    let root = if api.group.is_empty() { "api" } else { "apis" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{api_version}{scope}/{}", api.plural)
}

fn object_path(key: &ObjectKey) -> String {
    format!("{}/{}", collection_path(key.kind, &key.namespace), key.name)
}

fn found(reply: Result<Value, Error>) -> Result<Option<Value>, Error> {
    match reply {
        Err(error) if error.is_not_found() => Ok(None),
        outcome => outcome.map(Some),
    }
}
