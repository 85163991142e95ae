//! What `doctor` reads beyond a plan's needs, and what it concludes.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::live::Known;
use crate::base::json::{items, text};
use crate::base::version::Version;

/// clusterctl puts it on everything that it installs.
pub const PROVIDER_LABEL: &str = "cluster.x-k8s.io/provider";
/// Its values for Cluster API itself and for CAPMOX.
pub const CORE: &str = "cluster-api";
pub const CAPMOX: &str = "infrastructure-proxmox";

/// The management cluster, as far as providers and rights go.
#[derive(Clone, Debug)]
pub struct Management {
    pub version: String,
    /// The versions in which each Cluster API resource is served, by `plural.group`.
    pub served: BTreeMap<String, BTreeSet<String>>,
    /// By clusterctl's label for the provider, such as `infrastructure-proxmox`.
    pub controllers: Known<BTreeMap<String, Controller>>,
    /// In the lab's namespace.
    pub denied: Known<Denied>,
    /// In each namespace of an attached cluster.
    pub denied_in_attached: BTreeMap<String, Known<Denied>>,
    /// Asked only if the lab has an add-on on a cluster of Rancher's.
    pub helm_on_rancher: Option<Known<HelmAccess>>,
    /// What CAPMOX's manager was started with; none if there is no manager, or it has no full set.
    pub manager_credentials: Known<Option<Credentials>>,
    /// What `proxmox.credentialsSecret` holds; none if the lab names no Secret, or that does not exist.
    pub lab_credentials: Known<Option<Credentials>>,
}

/// What labform needs and may not do, as a verb and `plural.group`.
pub type Denied = Vec<(&'static str, String)>;

/// The Helm provider reads each cluster's control plane and infrastructure, and its role lacks Rancher's kinds.
pub const RANCHER_KINDS: (&str, [&str; 2]) = ("rke.cattle.io", ["rkeclusters", "rkecontrolplanes"]);

#[derive(Clone, Debug)]
pub struct HelmAccess {
    /// Its ServiceAccount, as `namespace:name`.
    pub account: String,
    pub is_allowed: bool,
}

impl Management {
    /// The manager's own override any Secret that a cluster names.
    pub fn capmox_credentials(&self) -> Option<&Credentials> {
        [&self.manager_credentials, &self.lab_credentials].into_iter().flatten().flatten().next()
    }
}

#[derive(Clone, Debug)]
pub struct Controller {
    pub namespace: String,
    pub name: String,
    /// The tag of its image.
    pub version: Option<String>,
    pub available: bool,
}

impl Controller {
    pub fn of(deployment: &Value) -> Self {
        let image = text(&manager(deployment)["image"]).split('@').next().and_then(|image| image.rsplit('/').next());
        Self {
            namespace: text(&deployment["metadata"]["namespace"]).to_owned(),
            name: text(&deployment["metadata"]["name"]).to_owned(),
            version: image.and_then(|image| image.split_once(':')).map(|(_, tag)| tag.to_owned()),
            available: deployment["status"]["availableReplicas"].as_u64().is_some_and(|count| count > 0),
        }
    }

    /// None if the tag is no version.
    pub fn release(&self) -> Option<Version> {
        self.version.as_ref()?.parse().ok()
    }
}

/// The container of a provider's Deployment that runs its controllers.
pub fn manager(deployment: &Value) -> &Value {
    let containers = &deployment["spec"]["template"]["spec"]["containers"];
    items(containers).iter().find(|container| container["name"] == "manager").unwrap_or(&containers[0])
}

/// CAPMOX's way into Proxmox, without the secret.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    /// None unless it has the form of a token's ID, since anything else may be a misplaced secret.
    pub token: Option<String>,
    /// Those of `url`, `token` and `secret` that are absent or empty.
    pub missing_keys: Vec<&'static str>,
    pub verifies_tls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// The check could not be made.
    Unknown,
    Warning,
    Error,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub severity: Verdict,
    pub code: &'static str,
    pub message: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(code: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Verdict::Ok, code, message: message.into(), fix: None }
    }

    pub fn unknown(code: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Verdict::Unknown, ..Self::ok(code, message) }
    }

    pub fn warning(code: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Verdict::Warning, code, message: message.into(), fix: Some(fix.into()) }
    }

    pub fn error(code: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Verdict::Error, ..Self::warning(code, message, fix) }
    }
}

/// One stage of the way from an empty host to a cluster.
#[derive(Clone, Debug, Serialize)]
pub struct Prerequisite {
    pub title: &'static str,
    pub commands: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Checkup {
    /// Each with its heading.
    pub sections: Vec<(&'static str, Vec<Finding>)>,
    /// Empty unless Proxmox is needed and there is no token.
    pub prerequisites: Vec<Prerequisite>,
}

impl Checkup {
    pub fn count(&self, verdict: Verdict) -> usize {
        self.sections.iter().flat_map(|(_, findings)| findings).filter(|finding| finding.severity == verdict).count()
    }
}
