//! The Proxmox release that is simulated, and its time constants.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sandbox::proxmox::setup::Generation;

/// The releases between which something that labform can see has changed.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    /// Downloads nothing as `import`.
    #[serde(rename = "8.2")]
    V8_2,
    /// Downloads only OVA as `import`. The last with error texts in the reason phrase alone.
    #[serde(rename = "8.3")]
    V8_3,
    #[serde(rename = "8.4")]
    V8_4,
    #[serde(rename = "9.2")]
    V9_2,
}

impl Release {
    pub fn name(self) -> &'static str {
        match self {
            Self::V8_2 => "8.2",
            Self::V8_3 => "8.3",
            Self::V8_4 => "8.4",
            Self::V9_2 => "9.2",
        }
    }

    pub fn is_9(self) -> bool {
        self >= Self::V9_2
    }
}

impl From<Generation> for Release {
    fn from(generation: Generation) -> Self {
        match generation {
            Generation::Pve8 => Self::V8_4,
            Generation::Pve9 => Self::V9_2,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub version: Release,
    /// Proxmox does not check its replies, so any number may arrive as a string. This makes them all.
    pub numbers_as_strings: bool,
    /// Votes that are always present, as a QDevice's is.
    pub extra_votes: u8,
    /// With no extra vote, a QDevice is listed that has lost its server.
    pub failed_qdevice: bool,
    /// What `/cluster/status` says of quorum. Proxmox's workers cache it, and miss both its loss and its return.
    pub cached_quorate: bool,
    /// The custom CPU models, without `custom-`.
    pub cpu_models: BTreeSet<String>,
    pub task_ms: Millis,
    /// How long a task waits for a guest's file lock.
    pub lock_wait_ms: Millis,
    /// The cycle of pvestatd, on which half of `/cluster/resources` depends.
    pub resources_lag_ms: Millis,
    /// How long a dead node's guests keep their last values there.
    pub dead_node_decay_ms: Millis,
    pub unauthorized_delay_ms: Millis,
    /// How long a new connection may sit idle.
    pub idle_ms: Millis,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: Release::V9_2,
            numbers_as_strings: false,
            extra_votes: 0,
            failed_qdevice: false,
            cached_quorate: true,
            cpu_models: BTreeSet::new(),
            task_ms: Millis(120),
            lock_wait_ms: Millis(60),
            resources_lag_ms: Millis(300),
            dead_node_decay_ms: Millis(3000),
            unauthorized_delay_ms: Millis(100),
            idle_ms: Millis(5000),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Millis(pub u32);

impl Millis {
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0.into())
    }
}
