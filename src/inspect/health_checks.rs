//! What a paused cluster's MachineHealthChecks would replace once it is resumed, by Cluster API's rules.
//!
//! A time-out runs from the last change of a Node's condition, pause or not. The Machines' own conditions stand still
//! during a pause, so the Nodes are asked, and Proxmox.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::status::vms;
use crate::model::capi::{Machine, MachineIndex};
use crate::model::conditions::changed_at;
use crate::model::kind::Kind;
use crate::model::live::{Live, LiveObject};
use crate::model::marks;
use crate::model::status::{Forecast, Nodes, Repair};

const REMEDIATE: &str = "cluster.x-k8s.io/remediate-machine";
const SKIP: &str = "cluster.x-k8s.io/skip-remediation";
const DEFAULT_STARTUP_SECONDS: u32 = 600;

/// Why a machine fails a check, and from when. No time means that it is not known.
type Failure = (String, Option<Timestamp>);

pub fn forecast(live: &Live, cluster: &LiveObject, nodes: &Nodes, now: Timestamp) -> Forecast {
    let index = MachineIndex::new(live);
    let failure = live.failure(&[Kind::MachineHealthCheck, Kind::Machine, Kind::ProxmoxMachine]);
    let machines = index.of_cluster(&cluster.key).unwrap_or_default();
    let is_its = |check: &&LiveObject| check.text("/spec/clusterName") == Some(&cluster.key.name);
    let checks: Vec<_> = live.all(Kind::MachineHealthCheck).filter(is_its).collect();
    let is_control_plane = |machine: &Machine| machine.object.label(marks::CONTROL_PLANE).is_some();
    let is_lone = machines.iter().filter(|machine| is_control_plane(machine)).count() == 1;
    let is_exempt = |machine: &Machine| {
        machine.object.is_terminating()
            || machine.object.is_paused()
            || machine.object.annotation(SKIP).is_some()
            || (is_lone && is_control_plane(machine) && machine.has_joined())
    };
    let repair = |machine: &&Machine| {
        let own_checks = checks.iter().filter(|check| check.selects_by("selector", machine.object));
        let failures = own_checks.flat_map(|check| Judge { live, cluster, nodes, check, machine, now }.failures());
        let (reason, due) = failures.min_by_key(|(_, due)| due.unwrap_or(Timestamp::MAX))?;
        let in_seconds = due.map(|due| due.duration_since(now).as_secs().max(0).cast_unsigned());
        let (node, vmid) = (machine.node().map(str::to_owned), machine.vmid());
        Some(Repair { machine: machine.name().to_owned(), node, vmid, reason, in_seconds })
    };
    let unknown = match (nodes, vms::unknown(live)) {
        _ if failure.is_some() => {
            failure.map(|reason| format!("its machines and health checks cannot be read: {reason}"))
        }
        _ if checks.is_empty() => None,
        // An API server that does not answer is a sign that the cluster is not back yet.
        (Nodes::Unanswered(reason), _) => Some(format!("its Nodes cannot be read: {reason}")),
        (Nodes::NotAsked(reason), Some(proxmox)) => {
            Some(format!("neither its Nodes nor its VMs can be read: {reason}, and {proxmox}"))
        }
        (Nodes::NotAsked(_), None) | (Nodes::Listed(_), _) => None,
    };
    Forecast {
        replaces: machines.iter().filter(|machine| !is_exempt(machine)).filter_map(repair).collect(),
        nodes_read: matches!(nodes, Nodes::Listed(_)),
        unknown,
    }
}

/// One health check, on one machine.
struct Judge<'a> {
    live: &'a Live,
    cluster: &'a LiveObject,
    nodes: &'a Nodes,
    check: &'a LiveObject,
    machine: &'a Machine<'a>,
    now: Timestamp,
}

impl Judge<'_> {
    fn failures(&self) -> Vec<Failure> {
        let object = self.machine.object;
        let marked = object.annotation(REMEDIATE).map(|_| ("it is marked for repair".to_owned(), Some(self.now)));
        let mut failures = Vec::from_iter(marked);
        failures.extend(self.matches("unhealthyMachineConditions", "Machine", |name| object.condition(name)));
        let Some(name) = object.text("/status/nodeRef/name") else {
            failures.extend(self.late_start());
            return failures;
        };
        match self.nodes {
            Nodes::Listed(nodes) => match nodes.iter().find(|node| node.key.name == name) {
                Some(node) => {
                    failures.extend(self.matches("unhealthyNodeConditions", "Node", |name| node.condition(name)))
                }
                None => failures.push(("its Node has been deleted".to_owned(), Some(self.now))),
            },
            Nodes::NotAsked(_) | Nodes::Unanswered(_) => {
                let last_seen = |name: &str| object.condition("NodeReady").filter(|_| name == "Ready");
                let seen = self.matches("unhealthyNodeConditions", "Node", last_seen);
                failures.extend(seen.into_iter().map(|(reason, due)| (format!("before the pause, {reason}"), due)));
            }
        }
        // A Node whose kubelet is silent becomes `Ready: Unknown`.
        let rules = self.check.items("/spec/checks/unhealthyNodeConditions");
        if rules.iter().any(|rule| rule["type"] == "Ready" && rule["status"] == "Unknown")
            && let Some(outage) = vms::outage(self.live, self.machine)
        {
            let due = failures.iter().filter_map(|(_, due)| *due).min();
            failures.insert(0, (outage.to_string(), due));
        }
        failures
    }

    fn matches<'c>(&self, key: &str, noun: &str, condition: impl Fn(&str) -> Option<&'c Value>) -> Vec<Failure> {
        let failure = |rule: &Value| {
            let (name, status) = (rule["type"].as_str()?, rule["status"].as_str()?);
            let found = condition(name).filter(|found| found["status"] == status)?;
            let due = changed_at(found).and_then(|since| after(since, rule["timeoutSeconds"].as_i64().unwrap_or(0)));
            Some((format!("its {noun} has `{name}: {status}`"), due))
        };
        self.check.items(&format!("/spec/checks/{key}")).iter().filter_map(failure).collect()
    }

    /// A machine that still has time to join is only starting.
    fn late_start(&self) -> Option<Failure> {
        let object = self.machine.object;
        let seconds = self.check.number("/spec/checks/nodeStartupTimeoutSeconds").unwrap_or(DEFAULT_STARTUP_SECONDS);
        let stages = [
            (self.cluster, "ControlPlaneInitialized"),
            (self.cluster, "InfrastructureReady"),
            (object, "InfrastructureReady"),
        ];
        let reached = stages
            .into_iter()
            .filter(|(of, name)| of.is(name))
            .filter_map(|(of, name)| changed_at(of.condition(name)?));
        let since =
            reached.chain(object.text("/metadata/creationTimestamp").and_then(|text| text.parse().ok())).max()?;
        let due = after(since, seconds.into()).filter(|due| seconds > 0 && *due <= self.now)?;
        Some(("its time to join the cluster has run out".to_owned(), Some(due)))
    }
}

fn after(since: Timestamp, seconds: i64) -> Option<Timestamp> {
    since.checked_add(SignedDuration::from_secs(seconds)).ok()
}
