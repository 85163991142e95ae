//! What became of a plan's steps, and of a revision under `watch`.

use std::sync::Arc;

use super::desired::Desired;
use super::ledger::Outcome;
use super::plan::{Plan, Step};
use super::proxmox::ProxmoxState;
use super::record::Record;
use super::revision::Revision;
use crate::base::diagnostic::Diagnostic;

/// How an `apply` ended.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    /// The steps that were shown, then any that have come up since.
    pub steps: Vec<(Step, Outcome)>,
    /// Those of the last plan.
    pub diagnostics: Vec<Diagnostic>,
    /// Under `--wait healthy`: what was still not healthy at the time-out.
    pub unhealthy: Option<String>,
}

/// Something that happens while steps run.
pub enum Event<'a> {
    /// A long step says what it is doing.
    Progress(&'a Step, &'a str),
    Done(&'a Step),
    Failed(&'a Step, &'a str),
    /// Nothing can run just now, for this reason.
    Waiting(&'a str),
}

pub type Listener = Arc<dyn Fn(Event) + Send + Sync>;

/// Where `watch` stands.
#[derive(Clone, Debug, Default)]
pub struct WatchState {
    /// The revision that is enforced.
    pub accepted: Option<Revision>,
    /// A newer one that is not, and why.
    pub refused: Option<(Revision, Vec<Diagnostic>)>,
    /// Why the source cannot be read just now.
    pub source_error: Option<String>,
    /// The last plan for the accepted revision; none before its first pass.
    pub plan: Option<Arc<Plan>>,
    pub phase: Phase,
    /// The most steps that a plan has had since the lab last converged, or since the revision was accepted.
    pub steps_in_change: usize,
    pub role: Role,
    pub record: Arc<Record>,
    /// What the accepted revision asks for.
    pub desired: Option<Arc<Desired>>,
    /// The last look at Proxmox.
    pub proxmox: Option<Arc<ProxmoxState>>,
}

impl WatchState {
    /// Whether all that has failed is to read Proxmox or Kubernetes.
    pub fn is_failed_by_outage(&self) -> bool {
        let errors = || self.plan.iter().flat_map(|plan| &plan.diagnostics).filter(|finding| finding.is_error());
        let is_reason = |error: &Diagnostic| matches!(&self.phase, Phase::Failed(reason) if *reason == error.message);
        errors().all(is_outage) && errors().any(is_reason)
    }
}

pub const PROXMOX_UNREACHABLE: &str = "proxmox-unreachable";
pub const KUBERNETES_UNREADABLE: &str = "kubernetes-unreadable";

/// Whether it says that Proxmox or Kubernetes cannot be read, which no line of the manifest causes.
pub fn is_outage(finding: &Diagnostic) -> bool {
    [PROXMOX_UNREACHABLE, KUBERNETES_UNREADABLE].contains(&finding.code)
}

/// Whether this watcher is the lab's one writer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It has not looked at the Lease yet.
    #[default]
    Starting,
    Writer,
    /// This other process holds the Lease.
    Standby(String),
    /// It cannot have the Lease, for this reason.
    NoLease(String),
}

/// How far the accepted revision has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Converging,
    Converged,
    Waiting(String),
    Held(String),
    Failed(String),
}
