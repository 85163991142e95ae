//! A cluster, with its groups and what runs for it.

use serde::Serialize;

use super::problem::Certificates;
use crate::base::path::Path;
use crate::model::pause::Pause;

#[derive(Clone, Debug, Serialize)]
pub struct Cluster {
    pub name: String,
    pub namespace: String,
    pub attached: bool,
    pub state: Condition,
    /// Only one that `labform pause` made.
    pub pause: Option<Pause>,
    pub version: Option<String>,
    pub addresses: Option<Addresses>,
    pub certificates: Option<Certificates>,
    pub groups: Vec<Group>,
    /// None if no group has bounds.
    pub autoscaler: Option<Autoscaler>,
    pub addons: Vec<Addon>,
    pub manifests: Vec<Manifest>,
    /// Those that are not available.
    pub machines: Vec<Machine>,
}

/// A state in a word or two that a program can match, and the reason for people.
#[derive(Clone, Debug, Serialize)]
pub struct Condition {
    pub code: &'static str,
    pub healthy: bool,
    pub detail: Option<String>,
}

impl Condition {
    pub fn healthy(code: &'static str) -> Self {
        Self { code, healthy: true, detail: None }
    }

    pub fn unhealthy(code: &'static str, detail: impl Into<String>) -> Self {
        Self { code, healthy: false, detail: Some(detail.into()).filter(|detail| !detail.is_empty()) }
    }

    pub fn is_known(&self) -> bool {
        self.code != "unknown"
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Addresses {
    pub used: usize,
    pub total: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub name: String,
    pub path: Path,
    pub min: u32,
    /// How many machines it asks for.
    pub now: Option<u32>,
    pub max: u32,
    pub available: Option<usize>,
    /// How many machines have an older shape than the group.
    pub outdated: usize,
    /// What the manifest gives its machines.
    pub shape: Option<Shape>,
    pub state: Condition,
    /// The stage and the name of each of its machines, sorted.
    #[serde(skip)]
    pub members: Vec<(Stage, String)>,
}

impl Group {
    /// How many machines it asks for, or has during a rollout.
    pub fn expected(&self) -> usize {
        self.members.len().max(self.now.unwrap_or(self.min) as usize)
    }

    pub fn count(&self, stage: Stage) -> usize {
        self.members.iter().filter(|(own, _)| *own == stage).count()
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Shape {
    pub cores: u64,
    pub memory_mib: u64,
    pub version: String,
    /// Its host is in maintenance or lost, so it has no machines.
    pub evacuated: bool,
}

/// Where a machine is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Ready,
    /// It has joined, and is not available.
    Unready,
    Stuck,
    Starting,
    Leaving,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::Ready, Self::Unready, Self::Stuck, Self::Starting, Self::Leaving];

    pub fn word(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Unready => "unready",
            Self::Stuck => "stuck",
            Self::Starting => "starting",
            Self::Leaving => "leaving",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Autoscaler {
    /// Whether it is the one that the cluster's owner has installed.
    pub existing: bool,
    pub image: Option<String>,
    pub state: Condition,
}

impl Autoscaler {
    pub fn tag(&self) -> Option<&str> {
        self.image.as_deref()?.split('@').next()?.rsplit(':').next()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Addon {
    pub name: String,
    pub version: String,
    pub state: Condition,
}

/// A file of `manifests`, or an item of `resources`.
#[derive(Clone, Debug, Serialize)]
pub struct Manifest {
    pub name: String,
    pub state: Condition,
}

#[derive(Clone, Debug, Serialize)]
pub struct Machine {
    pub name: String,
    pub group: String,
    pub node: Option<String>,
    pub vmid: Option<u32>,
    /// Whether it needs a person, as opposed to more time.
    pub stuck: bool,
    pub cause: &'static str,
    pub detail: String,
    pub fix: Option<String>,
}
