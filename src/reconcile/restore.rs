//! A restore: compare, write one stage, and compare again, until nothing is left to write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, sleep_until};

use crate::backup::{plan_restore, proxmox_unknown};
use crate::base::credentials::masked;
use crate::base::diagnostic::{Diagnostic, has_errors};
use crate::base::path::Path;
use crate::kubernetes::{Kubernetes, LeaseGuard, Permit};
use crate::model::abandoned::AbandonedVm;
use crate::model::backup::Backup;
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::live::{Listing, Live};
use crate::model::proxmox::{ProxmoxState, WantedProxmox};
use crate::model::record::{LastBackup, Record};
use crate::model::restore::{ClusterPlan, ClusterState, Inputs, RestorePlan};
use crate::proxmox::Proxmox;

/// There are six stages and the links of the last. The rest is for conflicts and passing faults.
const MOST_ROUNDS: usize = 30;
const MOST_FAULTS: usize = 5;
const AGAIN: &str = "run the same command again: it goes on from here, and what is unfinished stays paused until then";

pub struct Restore {
    pub backup: Backup,
    pub proxmox: Proxmox,
    /// The manifest, if one is at hand.
    pub desired: Option<Arc<Desired>>,
    /// The VMIDs whose difference from the backup a person accepts.
    pub accepted: BTreeSet<u32>,
    /// Whether to go on although the old management cluster answers.
    pub take_over: bool,
}

type Planned = Result<RestorePlan, Vec<Diagnostic>>;

impl Restore {
    /// The plan, verified. Without a management cluster it is that for an empty one. It writes nothing.
    pub async fn plan(&self, kubernetes: Option<&Kubernetes>) -> Planned {
        let plan = self.plan_stage(kubernetes).await?;
        let is_needed = plan.clusters.iter().any(|cluster| cluster.state.is_to_restore()) && !self.take_over;
        let own = kubernetes.and_then(Kubernetes::identity).map(|own| &own.authorities);
        let old = self.backup.server.as_ref().filter(|old| is_needed && Some(&old.authorities) != own);
        match old {
            Some(old) if Kubernetes::answers(old).await => {
                let message = format!(
                    "the management cluster that the backup was taken from still answers at {}, and two would undo \
                     each other's work on the same VMs",
                    old.url
                );
                let fix = "turn it off. If it must go on running, stop its Cluster API controllers for good, and pass --take-over";
                Err(vec![Diagnostic::error("old-cluster-running", &Path::root(), message).with_fix(fix)])
            }
            _ => Ok(plan),
        }
    }

    async fn plan_stage(&self, kubernetes: Option<&Kubernetes>) -> Planned {
        let Backup { lab, namespace, objects, .. } = &self.backup;
        let live = match kubernetes {
            Some(kubernetes) => kubernetes.observe_for_backup(namespace).await,
            None => Live::of(Backup::KINDS.map(|kind| (kind, Listing::Listed(BTreeMap::new()))).into()),
        };
        let machines = objects.all(Kind::ProxmoxMachine).filter_map(|machine| machine.number("/spec/virtualMachineID"));
        let vmids = machines.chain(AbandonedVm::all(objects, lab).into_keys().map(|vm| vm.vmid)).collect();
        let scope = Desired { lab: lab.clone(), proxmox: Some(WantedProxmox::default()), ..Desired::default() };
        let seen = match self.proxmox.observe_with(&scope, &vmids).await {
            ProxmoxState::Observed(seen) => seen,
            ProxmoxState::Unknown(reason) => return Err(vec![proxmox_unknown(&reason)]),
            _ => return Err(vec![proxmox_unknown("the token may not see the VMs")]),
        };
        let (backup, desired, accepted) = (&self.backup, self.desired.as_deref(), &self.accepted);
        let mut plan = plan_restore(&Inputs { backup, live: &live, seen: &seen, desired, accepted });
        if has_errors(&plan.diagnostics) {
            plan.diagnostics.retain(Diagnostic::is_error);
            return Err(plan.diagnostics);
        }
        Ok(plan)
    }

    /// Carries out the plan that was shown, and returns that of the result. `tell` gets each stage before it runs.
    pub async fn run(&self, kubernetes: &Kubernetes, shown: &RestorePlan, tell: impl Fn(&RestorePlan)) -> Planned {
        let guard = self.take_lease(kubernetes).await.map_err(|finding| vec![finding])?;
        let outcome = self.converge(kubernetes, shown, &guard.permit(), tell).await;
        let is_unknown = guard.record().backup.is_none();
        guard.release().await;
        if is_unknown && outcome.is_ok() {
            let last = LastBackup { at: Some(self.backup.taken_at), failure: None };
            kubernetes.note_backup(&self.backup.lab, &self.backup.namespace, &last).await.ok();
        }
        outcome
    }

    /// Waits out a holder that has died, and fails on one that lives.
    async fn take_lease(&self, kubernetes: &Kubernetes) -> Result<LeaseGuard, Diagnostic> {
        let mut lease = kubernetes.lease(&self.backup.lab, &self.backup.namespace, "restore");
        while let Some(holder) = lease.read().await.map_err(|error| lease.unavailable(&error))? {
            if holder.is_alive {
                let message = format!("{} holds the lab's Lease, and a lab has one writer at a time", holder.name);
                return Err(Diagnostic::error("lease-held", &Path::root(), message).with_fix("stop that process"));
            }
            sleep_until(holder.next_read()).await;
        }
        let record = match lease.record() {
            record if record.source.is_some() => record,
            // `watch` would go back to the accepted commit, which may be long out of date.
            record => Record { accepted: None, backup: record.backup, ..self.backup.record.clone() },
        };
        lease.take(record).await.map_err(|error| lease.unavailable(&error))
    }

    async fn converge(
        &self,
        kubernetes: &Kubernetes,
        shown: &RestorePlan,
        permit: &Permit,
        tell: impl Fn(&RestorePlan),
    ) -> Planned {
        let failed =
            |message: String| vec![Diagnostic::error("restore-failed", &Path::root(), message).with_fix(AGAIN)];
        let mut faults = 0;
        for _ in 0..MOST_ROUNDS {
            let plan = self.plan_stage(Some(kubernetes)).await?;
            if let Some((cluster, _)) =
                plan.clusters.iter().zip(&shown.clusters).find(|(now, shown)| differs(now, shown))
            {
                let message = format!(
                    "{} or its VMs have changed since the plan was shown. Is the old management cluster still running?",
                    cluster.name
                );
                return Err(failed(message));
            }
            if plan.writes.is_empty() {
                return Ok(plan);
            }
            tell(&plan);
            for (key, write) in &plan.writes {
                let outcome = permit.guard(kubernetes.restore(key, write)).await;
                match outcome.ok_or_else(|| failed("the lab's Lease could not be renewed".to_owned()))? {
                    Ok(()) => continue,
                    Err(error) if error.is_stale() => {}
                    Err(error) if error.is_transient() && faults < MOST_FAULTS => {
                        faults += 1;
                        sleep(Duration::from_millis(200) * (1 << faults)).await;
                    }
                    // A refusal may quote the object.
                    Err(error) => {
                        return Err(failed(format!("cannot restore the {key}: {}", masked(&error.to_string()))));
                    }
                }
                break;
            }
        }
        Err(failed("something else keeps changing the objects that are restored".to_owned()))
    }
}

/// Whether a cluster would now be restored otherwise than was shown.
fn differs(now: &ClusterPlan, shown: &ClusterPlan) -> bool {
    let is_same = now.machines == shown.machines
        && now.vms_without_machine == shown.vms_without_machine
        && now.holds == shown.holds;
    match now.state {
        ClusterState::Absent | ClusterState::Unfinished => !shown.state.is_to_restore() || !is_same,
        ClusterState::Present | ClusterState::Gone => shown.state.is_to_restore(),
        ClusterState::Restored => false,
    }
}
