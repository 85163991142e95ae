//! Requests and replies: TLS, failover, time-outs, and the three places where Proxmox puts an error's text.

use std::fmt::{self, Display};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::{HeaderValue, Method, StatusCode, header};
use hyper::body::Bytes;
use reqwest::multipart::{Form, Part};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::sync::{Semaphore, watch};
use url::Url;

use super::trust::CA_FIX;
use super::{Error, Settings, Trust};
use crate::base::address::is_loopback;
use crate::base::digest;
use crate::base::secret::Secret;
use crate::base::text::{error_chain, printable};
use crate::model::marks::USER_AGENT;

/// pveproxy has three workers, and people use them too.
const CONNECTIONS: usize = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the 30 s after which a node gives up forwarding, so that its error arrives.
const REPLY_TIMEOUT: Duration = Duration::from_secs(35);
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(10);
/// Well under pveproxy's 5 s, so that no write goes out on a connection that is being closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    method: Method,
    segments: Vec<String>,
    parameters: Vec<(String, String)>,
    file: Option<Upload>,
}

#[derive(Clone, Debug)]
struct Upload {
    name: String,
    content: Bytes,
}

/// An ISO holds the time at which it was made, and is the same write all the same.
impl PartialEq for Upload {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Upload {
    /// Proxmox reads the parts in just this order.
    fn form(&self) -> Result<Form, reqwest::Error> {
        let file =
            Part::stream_with_length(self.content.clone(), self.content.len() as u64).file_name(self.name.clone());
        let form = Form::new().text("content", "iso").text("checksum-algorithm", "sha256");
        Ok(form
            .text("checksum", digest::of_bytes(&self.content))
            .part("filename", file.mime_str("application/octet-stream")?))
    }
}

impl Request {
    pub fn new(method: Method, segments: &[&str]) -> Self {
        let segments = segments.iter().map(|&segment| segment.to_owned()).collect();
        Self { method, segments, parameters: Vec::new(), file: None }
    }

    pub fn upload_iso(node: &str, storage: &str, name: &str, content: Vec<u8>) -> Self {
        let file = Some(Upload { name: name.to_owned(), content: content.into() });
        Self { file, ..Self::new(Method::POST, &["nodes", node, "storage", storage, "upload"]) }
    }

    pub fn get(segments: &[&str]) -> Self {
        Self::new(Method::GET, segments)
    }

    /// A request about one VM.
    pub fn vm(method: Method, node: &str, vmid: u32, tail: &[&str]) -> Self {
        Self::new(method, &[&["nodes", node, "qemu", &vmid.to_string()], tail].concat())
    }

    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.parameters.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn with_some(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |request, value| request.with(name, value))
    }

    /// Whether its path ends in this segment.
    pub fn is_to(&self, last: &str) -> bool {
        self.segments.last().is_some_and(|segment| segment == last)
    }

    pub fn malformed(&self, problem: &str) -> Error {
        Error::Malformed { request: self.to_string(), problem: problem.to_owned() }
    }

    fn unanswered(&self, cause: String) -> Error {
        Error::Unanswered { request: self.to_string(), cause }
    }
}

impl Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} /{}", self.method, self.segments.join("/"))
    }
}

pub struct Http {
    client: reqwest::Client,
    roots: Vec<Url>,
    /// The root that answered last.
    current: AtomicUsize,
    connections: Semaphore,
    secret: Secret,
    trust: Trust,
    pub token_id: String,
    /// Why the token does not get us in, for as long as that is so.
    pub refusal: watch::Sender<Option<String>>,
}

impl Http {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let roots = settings.roots()?;
        settings.check_token_id()?;
        let client = settings.trust.configure(client(&roots), &roots)?.build().map_err(|error| {
            Error::Settings(format!("cannot set up TLS for Proxmox: {}; {CA_FIX}", error_chain(&error)))
        })?;
        Ok(Self {
            client,
            roots,
            current: AtomicUsize::new(0),
            connections: Semaphore::new(CONNECTIONS),
            secret: settings.secret,
            trust: settings.trust,
            token_id: settings.token_id,
            refusal: watch::Sender::new(None),
        })
    }

    pub fn url_count(&self) -> usize {
        self.roots.len()
    }

    pub fn prefer_next_url(&self) {
        self.current.fetch_add(1, Ordering::Relaxed);
    }

    /// Returns the reply's `data`. A read is retried. A write goes to the next URL only if it was not sent.
    pub async fn send(&self, request: &Request) -> Result<Value, Error> {
        let _connection = self.connections.acquire().await;
        let is_read = request.method == Method::GET;
        let first = self.current.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        for (index, root) in self.roots.iter().enumerate().cycle().skip(first % self.roots.len()).take(self.roots.len())
        {
            let mut outcome = self.exchange(root, request).await;
            if is_read && matches!(&outcome, Err(Error::Unanswered { cause, .. }) if cause != TIMED_OUT) {
                outcome = self.exchange(root, request).await;
            }
            match outcome {
                Err(Error::Unreachable(why)) => failures.push(why),
                Err(Error::Unanswered { cause, .. }) if is_read && failures.len() + 1 < self.roots.len() => {
                    failures.push(format!("{}: {cause}", origin(root)));
                }
                outcome => {
                    if !failures.is_empty() {
                        self.current.store(index, Ordering::Relaxed);
                    }
                    return outcome;
                }
            }
        }
        // The order of the attempts varies, and the same failure must give the same message.
        failures.sort();
        Err(Error::Unreachable(failures.join("; ")))
    }

    /// A request that was refused for its token had no effect, so a write may be sent again too.
    async fn exchange(&self, root: &Url, request: &Request) -> Result<Value, Error> {
        let secret = self.secret.value();
        let mut outcome = self.exchange_with(secret.as_ref(), root, request).await;
        if let (Err(Error::Unauthenticated { .. }), Some(refused)) = (&outcome, &secret) {
            if self.secret.replace(refused) {
                outcome = self.exchange_with(self.secret.value().as_ref(), root, request).await;
                if outcome.is_ok() {
                    tracing::info!("Proxmox accepts the new secret in {}", self.secret.name());
                }
            } else {
                // Reading the file may have changed the advice.
                outcome = Err(self.unauthenticated());
            }
        }
        match &outcome {
            Err(error @ (Error::Unauthenticated { .. } | Error::Settings(_))) => {
                self.refusal.send_replace(Some(error.to_string()));
            }
            Ok(_) => {
                self.refusal.send_if_modified(|refusal| refusal.take().is_some());
            }
            Err(_) => {}
        }
        outcome
    }

    fn unauthenticated(&self) -> Error {
        Error::Unauthenticated {
            token: self.token_id.clone(),
            variable: self.secret.name(),
            advice: self.secret.advice(),
        }
    }

    fn authorization(&self, secret: Option<&SecretString>) -> Result<HeaderValue, Error> {
        let secret = secret.ok_or_else(|| Error::Settings(self.secret.advice()))?;
        let mut header = HeaderValue::try_from(format!("PVEAPIToken={}={}", self.token_id, secret.expose_secret()))
            .map_err(|_| Error::Settings("PROXMOX_TOKEN or PROXMOX_SECRET holds a control character".to_owned()))?;
        header.set_sensitive(true);
        Ok(header)
    }

    async fn exchange_with(
        &self,
        secret: Option<&SecretString>,
        root: &Url,
        request: &Request,
    ) -> Result<Value, Error> {
        let mut url = root.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(&request.segments);
        }
        let builder = self.client.request(request.method.clone(), url);
        let builder = match request.method {
            _ if let Some(file) = &request.file => builder
                .timeout(UPLOAD_TIMEOUT)
                .multipart(file.form().map_err(|error| Error::Settings(error.to_string()))?),
            Method::POST | Method::PUT => builder.form(&request.parameters),
            _ => builder.query(&request.parameters),
        };
        let lost = |error: reqwest::Error| {
            tracing::debug!("proxmox: {request} at {}: {}", origin(root), root_cause(&error));
            match error {
                _ if error.is_connect() => Error::Unreachable(connect_failure(root, &error, &self.trust)),
                _ if error.is_timeout() => request.unanswered(TIMED_OUT.to_owned()),
                _ => request.unanswered(root_cause(&error)),
            }
        };
        let mut reply =
            builder.header(header::AUTHORIZATION, self.authorization(secret)?).send().await.map_err(lost)?;
        let status = reply.status();
        let phrase = reply.extensions().get::<hyper::ext::ReasonPhrase>();
        let phrase = phrase.map(|phrase| String::from_utf8_lossy(phrase.as_bytes()).into_owned()).unwrap_or_default();
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(lost)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(request.malformed("it is larger than 64 MiB"));
            }
        }
        tracing::debug!("proxmox: {request}: {}", status.as_u16());
        let message = || self.scrub(&error_text(status, &phrase, &body));
        match status.as_u16() {
            200 => serde_json::from_slice::<Value>(&body)
                .ok()
                .and_then(|mut reply| reply.get_mut("data").map(Value::take))
                .ok_or_else(|| request.malformed("it is not JSON with `data`; does PROXMOX_URL name port 8006?")),
            300..=399 => Err(request.malformed("it is a redirect, which could lead the token away; mend PROXMOX_URL")),
            401 => Err(self.unauthenticated()),
            // A node or a proxy passed the request on, and got no reply.
            502..=504 | 596..=599 => Err(request.unanswered(format!("{} {}", status.as_u16(), message()))),
            status => Err(Error::Refused { request: request.to_string(), status, message: message() }),
        }
    }

    /// Removes the secret and control characters from server text, which may repeat our request.
    pub fn scrub(&self, text: &str) -> String {
        printable(&self.without_secret(text).chars().take(1000).collect::<String>())
    }

    pub fn without_secret(&self, text: &str) -> String {
        let hide = |text: String, secret: &SecretString| text.replace(secret.expose_secret(), "[secret]");
        self.secret.known_values().iter().fold(text.to_owned(), hide)
    }
}

const TIMED_OUT: &str = "timed out";

/// All but whom it trusts.
pub fn client(roots: &[Url]) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .http1_only()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REPLY_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(CONNECTIONS);
    if roots.iter().all(|root| is_loopback(root.host_str())) { builder.no_proxy() } else { builder }
}

fn origin(root: &Url) -> String {
    root.origin().ascii_serialization()
}

fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

fn connect_failure(root: &Url, error: &reqwest::Error, trust: &Trust) -> String {
    let (origin, cause) = (origin(root), root_cause(error));
    match cause {
        _ if error.is_timeout() => format!("{origin} does not answer"),
        _ if cause.contains("certificate") => trust.explain(root, &cause),
        _ if root.port().is_none() => format!("{origin}: {cause}; Proxmox itself listens on port 8006"),
        _ => format!("{origin}: {cause}"),
    }
}

/// Before Proxmox 8.3 the text is in the reason phrase alone; a phrase that is not ASCII arrives empty.
fn error_text(status: StatusCode, phrase: &str, body: &[u8]) -> String {
    let json = serde_json::from_slice::<Value>(body).ok();
    let plain = String::from_utf8_lossy(body);
    let plain = if json.is_some() || plain.trim_start().starts_with('<') { "" } else { &plain };
    let json = json.unwrap_or_default();
    let candidates = [json["message"].as_str(), Some(phrase), Some(plain), status.canonical_reason()];
    let summary = candidates.into_iter().flatten().find(|text| !text.trim().is_empty()).unwrap_or("no reason given");
    let fields = json["errors"].as_object().into_iter().flatten();
    let fields = fields.map(|(field, text)| format!(" {field}: {}", text.as_str().unwrap_or_default()));
    let text: String = std::iter::once(summary.to_owned()).chain(fields).collect();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errors_text_is_found_wherever_proxmox_puts_it() {
        let text = |phrase, body: &str| error_text(StatusCode::INTERNAL_SERVER_ERROR, phrase, body.as_bytes());
        assert_eq!(text("VM is locked (clone)", r#"{"data":null}"#), "VM is locked (clone)");
        assert_eq!(text("", r#"{"data":null,"message":"größe\nzwei\n"}"#), "größe zwei");
        assert_eq!(
            text("Failed.", r#"{"errors":{"vmid":"VM 1 already exists\n"}}"#),
            "Failed. vmid: VM 1 already exists"
        );
        assert_eq!(text("", "plain words"), "plain words");
        assert_eq!(text("", "<html>a proxy's page</html>"), "Internal Server Error");
        assert_eq!(text("", "[1]"), "Internal Server Error");
    }
}
