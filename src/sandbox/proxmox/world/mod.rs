//! The state of a simulated cluster. It has no clock and does no I/O: time passes only in [`World::advance`].

pub mod access;
pub mod devices;
pub mod guest;
pub mod inside;
mod pending;
mod power;
pub mod privileges;
pub mod properties;
mod seeded;
pub mod settings;
pub mod statistics;
pub mod storage;
pub mod tasks;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::access::Access;
use self::devices::Mapping;
use self::guest::Guest;
use self::settings::Settings;
use self::statistics::Statistics;
use self::storage::{Download, Storage, Volume, VolumeKey};
use self::tasks::Task;
use super::refusal::{Outcome, Refusal, die};
use super::setup::Setup;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

pub struct World {
    /// Time since the start.
    pub now: Duration,
    /// The start, in seconds since 1970.
    pub epoch: u64,
    pub settings: Settings,
    pub cluster_name: Option<String>,
    pub nodes: Vec<Node>,
    /// The nodes that went down, and have not yet started their guests again.
    pending_boots: BTreeSet<String>,
    pub bridges: BTreeMap<String, Bridge>,
    /// PCI resource mappings.
    pub mappings: BTreeMap<String, Mapping>,
    pub storages: BTreeMap<String, Storage>,
    pub volumes: BTreeMap<VolumeKey, Volume>,
    /// What each scripted URL serves.
    pub downloads: BTreeMap<String, Download>,
    pub guests: BTreeMap<u32, Guest>,
    pub access: Access,
    /// The cluster's authority, and the one certificate that all nodes share here.
    pub certificates: Vec<Certificate>,
    pub tasks: Vec<Task>,
    pub statistics: Statistics,
    pub random: fastrand::Rng,
    /// What a management VM gives out as its own.
    pub management_kubeconfig: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Node {
    pub name: String,
    pub address: IpAddr,
    pub memory_mib: u32,
    pub cores: u32,
    #[serde(skip)]
    pub down_since: Option<Duration>,
}

impl Node {
    pub fn is_online(&self) -> bool {
        self.down_since.is_none()
    }

    pub fn memory(&self) -> u64 {
        u64::from(self.memory_mib) * MIB
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bridge {
    /// Empty means every node.
    pub nodes: Vec<String>,
    /// The SDN zone, which makes this a vnet.
    pub zone: Option<String>,
    /// Without one, a VM may have any.
    pub mtu: Option<u32>,
}

impl Bridge {
    pub fn acl_path(&self, name: &str) -> String {
        format!("/sdn/zones/{}/{name}", self.zone.as_deref().unwrap_or("localnetwork"))
    }
}

pub struct Certificate {
    pub filename: &'static str,
    pub pem: String,
    pub der: Vec<u8>,
}

/// Whether a list of nodes, in which empty means all, covers this one.
pub fn covers(nodes: &[String], node: &str) -> bool {
    nodes.is_empty() || nodes.iter().any(|listed| listed == node)
}

impl World {
    pub fn new(setup: &Setup, epoch: u64) -> Outcome<Self> {
        if setup.nodes.is_empty() || (setup.cluster_name.is_none() && setup.nodes.len() > 1) {
            die!("a standalone host has one node and a cluster at least one, not {}", setup.nodes.len());
        }
        let nodes = setup.nodes.iter().map(|node| Node {
            name: node.name.clone(),
            address: node.address,
            memory_mib: 64 * 1024,
            cores: 16,
            down_since: None,
        });
        let one_each = |number| Mapping::one_each(setup.nodes.iter().map(|node| node.name.as_str()), number);
        let mut world = Self {
            now: Duration::ZERO,
            epoch,
            settings: Settings {
                version: setup.generation.into(),
                cpu_models: setup.cpu_models.clone(),
                ..Settings::default()
            },
            cluster_name: setup.cluster_name.clone(),
            nodes: nodes.collect(),
            pending_boots: BTreeSet::new(),
            bridges: setup
                .bridges
                .iter()
                .map(|(name, &mtu)| (name.clone(), Bridge { mtu, ..Bridge::default() }))
                .collect(),
            mappings: setup.mappings.iter().enumerate().map(|(i, name)| (name.clone(), one_each(i))).collect(),
            storages: setup.storages.iter().map(|storage| (storage.id.clone(), storage.into())).collect(),
            volumes: BTreeMap::new(),
            downloads: BTreeMap::new(),
            guests: BTreeMap::new(),
            access: Access::new(setup.generation.into()),
            certificates: Vec::new(),
            tasks: Vec::new(),
            statistics: Statistics::default(),
            random: fastrand::Rng::with_seed(8006),
            management_kubeconfig: String::new(),
        };
        for template in &setup.templates {
            world.seed_template(template).map_err(|error| error.prefixed(&format!("template {}: ", template.vmid)))?;
        }
        world.sample_guests();
        Ok(world)
    }

    /// Lets everything happen that is due by `now`, in order.
    pub fn advance(&mut self, now: Duration) {
        while let Some((due, task)) = self.next_step().filter(|(due, _)| *due <= now) {
            self.idle_until(due);
            self.run_step(task);
        }
        self.idle_until(now);
    }

    pub fn unix_time(&self, moment: Duration) -> u64 {
        self.epoch + moment.as_secs()
    }

    pub fn node(&self, name: &str) -> Outcome<&Node> {
        Ok(self.nodes.iter().find(|node| node.name == name).ok_or_else(|| format!("no such cluster node '{name}'"))?)
    }

    pub fn is_online(&self, name: &str) -> bool {
        self.node(name).is_ok_and(Node::is_online)
    }

    /// The node that answers. One URL stands for the whole cluster, so it is the first that is up.
    pub fn local_node(&self) -> &str {
        self.nodes.iter().find(|node| node.is_online()).or(self.nodes.first()).map_or("", |node| &node.name)
    }

    /// Fails as forwarding a request to the node would.
    pub fn check_reachable(&self, name: &str) -> Outcome {
        match self.node(name) {
            Ok(node) if node.is_online() => Ok(()),
            Ok(_) => Err(Refusal::new(595, "No route to host")),
            Err(_) => {
                let cause = format!("failed to get address info for: {name}: Name or service not known");
                die!("hostname lookup '{name}' failed - {cause}")
            }
        }
    }

    pub fn is_quorate(&self) -> bool {
        let extra = usize::from(self.settings.extra_votes);
        let online = self.nodes.iter().filter(|node| node.is_online()).count();
        2 * (online + extra) > self.nodes.len() + extra
    }

    pub fn check_quorum(&self) -> Outcome {
        if !self.is_quorate() {
            die!("cluster not ready - no quorum?");
        }
        Ok(())
    }

    /// Edits users, roles, ACLs or pools as one write of `user.cfg`: all of it, or nothing.
    pub fn edit_access<T>(&mut self, failure: &str, edit: impl FnOnce(&mut Access) -> Outcome<T>) -> Outcome<T> {
        if !self.is_quorate() {
            die!("{failure}: cfs-lock 'file-user_cfg' error: no quorum!");
        }
        let mut edited = self.access.clone();
        let result = edit(&mut edited).map_err(|error| error.prefixed(&format!("{failure}: ")))?;
        self.access = edited;
        Ok(result)
    }

    pub fn new_uuid(&mut self) -> String {
        uuid(self.random.u128(..))
    }
}

pub fn uuid(bits: u128) -> String {
    let hex = format!("{bits:032x}");
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &hex[range]).join("-")
}
