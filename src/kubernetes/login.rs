//! The credentials for the API server. They are read again when it refuses them, for every request, watch and Lease.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use kube::client::Body;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use super::client;
use crate::base::digest;
use crate::base::secret::read_token;
use crate::base::text::error_chain;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Where the credentials come from.
#[derive(Clone)]
pub enum Origin {
    /// `KUBECONFIG` or `~/.kube/config`, and the context in use. `is_stated` if `--context` named it.
    Kubeconfig { context: Option<String>, is_stated: bool },
    /// The copy of the management VM's kubeconfig that labform keeps.
    File(PathBuf),
    /// The settings stay as they are, but a file that they name may change, as a pod's token does.
    Fixed,
}

pub struct Login {
    origin: Origin,
    /// The server, its certificate authority and the proxy are always those of the start.
    config: Config,
    client: RwLock<Arc<Client>>,
    /// Held while the credentials are read.
    reads: Mutex<Reads>,
    refusal: watch::Sender<Option<String>>,
}

struct Reads {
    /// Of the credentials in use.
    digest: String,
    last: Option<Instant>,
    /// When the server began to refuse them.
    refused_at: Option<Instant>,
    /// Why the last read gave none.
    fault: Option<String>,
}

impl Login {
    pub fn new(config: Config, origin: Origin) -> Result<Self, kube::Error> {
        let reads = Reads { digest: digest_of(&config.auth_info), last: None, refused_at: None, fault: None };
        let client = RwLock::new(Arc::new(connect(config.clone())?));
        Ok(Self { origin, config, client, reads: Mutex::new(reads), refusal: watch::Sender::new(None) })
    }

    /// Why the server refuses the credentials, for as long as it does.
    pub fn refusal(&self) -> watch::Receiver<Option<String>> {
        self.refusal.subscribe()
    }

    /// A refused request had no effect, so a write may be sent again too.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, kube::Error> {
        let (parts, body) = request.into_parts();
        let (used, again) = (self.client(), body.try_clone().map(|body| Request::from_parts(parts.clone(), body)));
        let mut response = used.send(Request::from_parts(parts, body)).await?;
        // A client certificate cannot be revoked. It is retired by taking its rights away, which gives 403.
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            && let Some(again) = again
            && let Some(client) = self.replace(&used, response.status()).await
        {
            response = client.send(again).await?;
        }
        if response.status() == StatusCode::UNAUTHORIZED {
            self.refusal.send_replace(Some(self.explain().await));
        } else if !response.status().is_server_error() {
            self.refusal.send_if_modified(|refusal| refusal.take().is_some());
        }
        Ok(response)
    }

    fn client(&self) -> Arc<Client> {
        self.client.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// A client with other credentials than `refused`, if there are any.
    async fn replace(&self, refused: &Arc<Client>, status: StatusCode) -> Option<Arc<Client>> {
        let mut reads = self.reads.lock().await;
        let current = self.client();
        if !Arc::ptr_eq(&current, refused) {
            return Some(current);
        }
        let is_unauthorized = status == StatusCode::UNAUTHORIZED;
        if !reads.is_due(is_unauthorized, self.refusal.borrow().is_some()) {
            return None;
        }
        let read = self.read(&reads.digest, is_unauthorized).await;
        reads.fault = read.as_ref().err().cloned();
        let (client, digest) = read.ok()??;
        if std::mem::replace(&mut reads.digest, digest) != reads.digest {
            tracing::info!("read new credentials for {}", authority(&self.config));
        }
        *self.client.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(client);
        Some(self.client())
    }

    /// None if the credentials still have this digest. A plugin may give others each time that it runs.
    async fn read(&self, known: &str, reruns_plugin: bool) -> Result<Option<(Client, String)>, String> {
        let mut config = self.config.clone();
        let source = match &self.origin {
            Origin::Kubeconfig { context, is_stated } => Some((Kubeconfig::read(), context, is_stated)),
            Origin::File(path) => Some((Kubeconfig::read_from(path), &None, &false)),
            Origin::Fixed => None,
        };
        if let Some((file, context, is_stated)) = source {
            let file = file.map_err(|error| unusable(&error))?;
            // `kubectl config use-context` must not change who we are. A new file may have other names, though.
            let context =
                context.clone().filter(|name| *is_stated || file.contexts.iter().any(|found| found.name == *name));
            let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
            let found = Config::from_custom_kubeconfig(file, &options).await.map_err(|error| unusable(&error))?;
            let url = |config: &Config| config.cluster_url.to_string().trim_end_matches('/').to_owned();
            if url(&found) != url(&config) {
                let other = authority(&found);
                return Err(format!("the kubeconfig now names another server, {other}, which needs a restart"));
            }
            config.auth_info = found.auth_info;
        }
        let digest = digest_of(&config.auth_info);
        let has_plugin = config.auth_info.exec.is_some() || config.auth_info.auth_provider.is_some();
        if digest == known && !(has_plugin && reruns_plugin) {
            return Ok(None);
        }
        // A plugin is a program, and building the client waits for it.
        let client = tokio::task::spawn_blocking(|| connect(config).map_err(|error| unusable(&error))).await;
        Ok(Some((client.map_err(|error| unusable(&error))??, digest)))
    }

    async fn explain(&self) -> String {
        let advice = self.reads.lock().await.fault.clone().unwrap_or_else(|| match self.origin {
            Origin::Kubeconfig { .. } => "renew them in the kubeconfig, which needs no restart".into(),
            Origin::File(_) => "`labform kubeconfig --management` fetches new ones, which needs no restart".into(),
            Origin::Fixed => "if the ServiceAccount was made again, restart the pod".into(),
        });
        // What follows "credentials:" would be masked as a secret.
        format!("{} does not accept the credentials; {advice}", authority(&self.config))
    }
}

impl Reads {
    /// The first refusal is answered at once. After that, the pauses grow with the time that it has lasted.
    fn is_due(&mut self, is_unauthorized: bool, was_refused: bool) -> bool {
        let now = Instant::now();
        let pause = match self.refused_at.filter(|_| was_refused) {
            Some(since) => ((now - since) / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE),
            None if is_unauthorized => {
                self.refused_at = Some(now);
                Duration::ZERO
            }
            None => FIRST_PAUSE,
        };
        let is_due = self.last.is_none_or(|last| now - last >= pause);
        if is_due {
            self.last = Some(now);
        }
        is_due
    }
}

/// The server's host and port.
pub fn authority(config: &Config) -> &str {
    config.cluster_url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

fn connect(mut config: Config) -> Result<Client, kube::Error> {
    // kube sends a token file byte for byte, so one with a line end is given to it as a token.
    if let AuthInfo { token: token @ None, token_file: Some(file), .. } = &mut config.auth_info {
        let clean = read_token(|path| Ok(Box::new(File::open(path)?)), Path::new(file)).ok();
        *token = clean.filter(|clean| fs::read(&*file).is_ok_and(|saved| saved != clean.expose_secret().as_bytes()));
    }
    client::build(config)
}

/// Covers the files that the credentials name.
fn digest_of(credentials: &AuthInfo) -> String {
    let files = [&credentials.token_file, &credentials.client_certificate, &credentials.client_key];
    let contents = files.map(|file| Some(digest::of_bytes(&fs::read(file.as_ref()?).ok()?)));
    digest::of_json(&json!([serde_json::to_value(credentials).ok(), contents]))
}

fn unusable(error: &dyn std::error::Error) -> String {
    // A YAML error goes on to quote the file, which holds credentials.
    format!("the kubeconfig cannot be used: {}", error_chain(error).lines().next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_refusal_that_lasts_is_read_less_often_and_the_next_one_at_once() {
        let mut reads = Reads { digest: String::new(), last: None, refused_at: None, fault: None };
        assert!(reads.is_due(false, false) && !reads.is_due(false, false));
        assert!(reads.is_due(true, false), "a missing right does not delay it");
        let mut counts = [0; 2];
        for count in &mut counts {
            for _ in 0..600 {
                tokio::time::advance(Duration::from_millis(100)).await;
                *count += u32::from(reads.is_due(true, true));
            }
        }
        assert!((12..25).contains(&counts[0]) && counts[1] == 6, "{counts:?}");
        assert!(reads.is_due(true, false));
    }
}
