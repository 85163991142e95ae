//! A proxy on loopback, between labform and the API server, that spoils the requests that a test picks.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use futures::{StreamExt, stream};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::support::{RUNTIME, TestLab};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// This status, and the request goes no further.
    Refuse(u16),
    /// The request takes effect, and then gets this status.
    Misreport(u16),
    CutBefore,
    /// The request takes effect, and the reply is lost.
    CutAfter,
    /// The reply ends after its first bytes.
    CutMidway,
    /// A watch asks for a version that the server has forgotten.
    Expire,
    /// The request takes effect, and gets no reply.
    Hang,
}

pub struct Seen<'a> {
    /// The method, and the path with its query.
    pub line: &'a str,
    /// How many requests with this line have come before.
    pub repeats: usize,
}

impl Seen<'_> {
    pub fn is_watch(&self) -> bool {
        self.line.contains("watch=true")
    }

    pub fn is_write(&self) -> bool {
        !self.line.starts_with("GET ") && !self.line.contains("dryRun=")
    }
}

type Rule = Box<dyn FnMut(&Seen) -> Option<Fault> + Send>;

#[derive(Default)]
struct Script {
    rule: Option<Rule>,
    repeats: HashMap<String, usize>,
    spoiled: Vec<String>,
    /// The events of watches that said 410.
    expiries: usize,
}

#[derive(Clone)]
struct Shared {
    upstream: (reqwest::Client, String),
    script: Arc<Mutex<Script>>,
    cut: watch::Sender<()>,
}

pub struct Proxy {
    shared: Shared,
    kubeconfig: PathBuf,
    server: JoinHandle<()>,
}

impl Proxy {
    pub fn start(lab: &TestLab) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let kubeconfig = lab.kubeconfig_for(&format!("http://{}", listener.local_addr().unwrap()));
        let shared = Shared { upstream: lab.kube.connection(), script: Arc::default(), cut: watch::Sender::default() };
        Self { server: RUNTIME.spawn(serve(listener, shared.clone())), shared, kubeconfig }
    }

    pub fn command(&self, lab: &TestLab, args: &[&str]) -> Command {
        let mut command = lab.command(args);
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// Replaces the rule, and forgets what has been seen.
    pub fn spoil(&self, rule: impl FnMut(&Seen) -> Option<Fault> + Send + 'static) {
        *self.shared.script.lock().unwrap() = Script { rule: Some(Box::new(rule)), ..Script::default() };
    }

    pub fn cut_connections(&self) {
        self.shared.cut.send_replace(());
    }

    pub fn spoiled(&self) -> Vec<String> {
        self.shared.script.lock().unwrap().spoiled.clone()
    }

    pub fn expiries(&self) -> usize {
        self.shared.script.lock().unwrap().expiries
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(listener: TcpListener, shared: Shared) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        let (mut cut, shared) = (shared.cut.subscribe(), shared.clone());
        let service = hyper::service::service_fn(move |request| answer(shared.clone(), request));
        connections.spawn(async move {
            tokio::select! {
                _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service) => {}
                _ = cut.changed() => {}
            }
        });
    }
}

/// An error closes the connection.
async fn answer(shared: Shared, request: Request<Incoming>) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let mut target = head.uri.to_string();
    let fault = shared.script.lock().unwrap().meet(format!("{} {target}", head.method));
    let cut = || io::Error::other("cut");
    match fault {
        Some(Fault::Refuse(status)) => return Ok(refusal(status)),
        Some(Fault::CutBefore) => return Err(cut()),
        Some(Fault::Expire) => {
            let pairs = target
                .split('&')
                .map(|pair| if pair.starts_with("resourceVersion=") { "resourceVersion=1" } else { pair });
            target = pairs.collect::<Vec<_>>().join("&");
        }
        _ => {}
    }
    let body = axum::body::to_bytes(Body::new(body), usize::MAX).await.map_err(io::Error::other)?;
    let (client, url) = &shared.upstream;
    let forwarded = client.request(head.method, format!("{url}{target}")).headers(head.headers).body(body);
    let reply = forwarded.send().await.map_err(io::Error::other)?;
    let head = Response::builder().status(reply.status()).header("content-type", "application/json");
    let chunks = stream::try_unfold(reply, |mut reply| async {
        Ok(reply.chunk().await.map_err(io::Error::other)?.zip(Some(reply)))
    });
    let chunks = chunks.inspect(move |chunk: &io::Result<Bytes>| {
        let is_expiry =
            chunk.as_ref().is_ok_and(|chunk| String::from_utf8_lossy(chunk).contains(r#""reason":"Expired""#));
        shared.script.lock().unwrap().expiries += usize::from(is_expiry);
    });
    match fault {
        Some(Fault::Misreport(status)) => Ok(refusal(status)),
        Some(Fault::CutAfter) => Err(cut()),
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::CutMidway) => {
            let start = chunks.take(1).map(|chunk| chunk.map(|chunk| chunk.slice(..chunk.len() / 2)));
            // The pause lets the first half leave.
            let end = stream::once(async move { (tokio::task::yield_now().await, Err(cut())).1 });
            Ok(head.body(Body::from_stream(start.chain(end))).unwrap())
        }
        _ => Ok(head.body(Body::from_stream(chunks)).unwrap()),
    }
}

impl Script {
    fn meet(&mut self, line: String) -> Option<Fault> {
        let count = self.repeats.entry(line.clone()).or_default();
        let repeats = std::mem::replace(count, *count + 1);
        let fault = self.rule.as_mut()?(&Seen { line: &line, repeats })?;
        self.spoiled.push(line);
        Some(fault)
    }
}

fn refusal(code: u16) -> Response<Body> {
    let status =
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": "scripted", "code": code});
    Response::builder().status(code).header("retry-after", "0").body(status.to_string().into()).unwrap()
}
