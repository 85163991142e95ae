//! The harness. All tests share one API server; each has its own namespace, lab name, subnets and simulator.
//!
//! ```ignore
//! let lab = TestLab::start(HOMELAB);
//! lab.apply();
//! lab.kube.scale("MachineDeployment", "lab1-workers-pv1-2", 3);
//! lab.wait_for_machines("lab1-workers-pv1-2", 3);
//! lab.edit("memory: 2Gi", "memory: 4Gi");
//! let mark = lab.mark();
//! assert_eq!(lab.plan()["lab"], lab.name());
//! assert_eq!(lab.writes_since(mark), [""; 0]);
//! ```

mod browser;
mod forge;
mod git;
pub mod guests;
mod http;
mod https_server;
pub mod isolation;
mod kube;
mod lab;
mod logs;
mod process;
pub mod pve;
pub mod pve_schema;
mod sandbox;
mod site;
mod subnets;

use std::time::{Duration, Instant};

pub use browser::Browser;
pub use forge::Forge;
pub use git::Repository;
pub use http::{RUNTIME, Reply};
pub use https_server::serve_https;
pub use kube::Kube;
pub use lab::TestLab;
pub use logs::Mark;
pub use process::{Output, Running, Signal, labform, scratch};
pub use sandbox::Sandbox;
pub use site::Site;

pub const ONE_NODE: &str = include_str!("../../../labs/one-node.yaml");
pub const HOMELAB: &str = include_str!("../../../lab.yaml");
pub const FULL: &str = include_str!("../../../labs/full.yaml");
pub const THREE_HOSTS: &str = include_str!("../../../labs/three-hosts.yaml");

/// The reference lab's groups.
pub const ON_1: &str = "lab1-workers-pv1-1";
pub const ON_2: &str = "lab1-workers-pv1-2";
pub const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";

/// The first such step of a JSON plan.
#[track_caller]
pub fn step(plan: &serde_json::Value, action: &str, kind: &str) -> serde_json::Value {
    let found = plan["steps"].as_array().unwrap().iter().find(|step| step["action"] == action && step["kind"] == kind);
    found.unwrap_or_else(|| panic!("no step to {action} a {kind} in {plan:#}")).clone()
}

/// The documents of a YAML stream.
pub fn documents(yaml: &str) -> Vec<serde_json::Value> {
    let parse = |document| <serde_json::Value as serde::Deserialize>::deserialize(document).unwrap();
    serde_yaml::Deserializer::from_str(yaml).map(parse).filter(|document| !document.is_null()).collect()
}

/// A missing list is empty.
pub fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Whether an object's condition is true.
pub fn holds(object: &serde_json::Value, condition: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|it| it["type"] == condition && it["status"] == "True")
}

/// For a test's random choices. `LABFORM_SEED` tries others.
pub fn seed() -> u64 {
    std::env::var("LABFORM_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until the check gives `true` or `Some`, and returns what it found.
#[track_caller]
pub fn eventually<O: Outcome>(description: &str, check: impl FnMut() -> O) -> O::Found {
    let Some(found) = poll(PATIENCE, check) else { panic!("gave up after {PATIENCE:?} waiting until {description}") };
    found
}

fn poll<O: Outcome>(patience: Duration, check: impl FnMut() -> O) -> Option<O::Found> {
    let pause = |waited: Duration| (waited / 10).clamp(Duration::from_millis(10), Duration::from_millis(250));
    poll_with(patience, pause, check)
}

/// For a check that asks no server, and so costs almost nothing.
fn poll_often<O: Outcome>(patience: Duration, check: impl FnMut() -> O) -> Option<O::Found> {
    poll_with(patience, |_| Duration::from_millis(2), check)
}

fn poll_with<O: Outcome>(
    patience: Duration,
    pause: impl Fn(Duration) -> Duration,
    mut check: impl FnMut() -> O,
) -> Option<O::Found> {
    let started = Instant::now();
    loop {
        let found = check().found();
        if found.is_some() || started.elapsed() > patience {
            return found;
        }
        std::thread::sleep(pause(started.elapsed()));
    }
}

pub trait Outcome {
    type Found;
    fn found(self) -> Option<Self::Found>;
}

impl Outcome for bool {
    type Found = ();
    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Found = T;
    fn found(self) -> Option<T> {
        self
    }
}
