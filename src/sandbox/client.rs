//! The sandbox's own Kubernetes client.

use std::path::Path;

use http::HeaderValue;
use http::header::USER_AGENT;
use kube::api::PatchParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::Error;

/// User agent and field manager. It must not start with `labform`, which is how logs tell the two apart.
const NAME: &str = "sandbox-stand-in";

pub async fn connect(kubeconfig: &Path) -> Result<Client, Error> {
    let action = format!("use the kubeconfig {}", kubeconfig.display());
    let file = Kubeconfig::read_from(kubeconfig).map_err(Error::step(&action))?;
    let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
    let mut config = config.map_err(Error::step(&action))?;
    // HTTPS_PROXY is not for loopback.
    config.proxy_url = None;
    config.default_retry = false;
    config.headers.push((USER_AGENT, HeaderValue::from_static(NAME)));
    Client::try_from(config).map_err(Error::step(&action))
}

pub fn patch_params() -> PatchParams {
    PatchParams::apply(NAME)
}
