//! One pass: observe, confirm, plan, execute. `plan` stops before the last; `apply` and `watch` repeat all four.
//!
//! Nothing is remembered between passes that a restart would miss, so resuming is just planning again.

mod apply_lock;
mod attempts;
pub mod backup;
mod converge;
mod entries;
mod execute;
mod foundation;
mod health;
mod proxmox_view;
pub mod restore;
mod target;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::task::JoinSet;

pub use apply_lock::{ApplyLock, record_and_release};
pub use converge::{Wait, converge};
pub use execute::Executor;
pub use foundation::{Foundation, FoundationPass};
pub use target::Target;

use crate::kubernetes::{Access, Kubernetes, Permit};
use crate::manifest::Lab;
use crate::model::attached::Attachments;
use crate::model::comparison::presentable;
use crate::model::kind::{Kind, KindRole};
use crate::model::live::{DryRun, DryRuns, Listing, Live, Verdict};
use crate::model::machine_vm::VM_MISMATCH;
use crate::model::outcome::{Listener, PROXMOX_UNREACHABLE};
use crate::model::packed::Packed;
use crate::model::plan::{Action, Plan, Step};
use crate::model::proxmox::{ProxmoxState, ProxmoxWork};
use crate::plan::{self, Inputs, VerifiedPlan};
use crate::proxmox::Proxmox;
use proxmox_view::{Freshness, ProxmoxView};

/// Enough to keep an API server busy, and few enough for its default fairness limits.
const CONCURRENT_REQUESTS: usize = 16;

/// How long to wait before looking again at something that only time clears.
pub fn poll_delay(waited: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_millis(150), Duration::from_secs(5))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Somebody reads the plan: every fact is fresh, and every write is tried first.
    Thorough,
    /// The plan runs at once, so a refusal is known as soon either way: of a pool's like creates, one is tried first.
    Unattended,
    /// Drift must be repaired at once: Proxmox is asked only when a step depends on it, and never waited for long.
    Responsive { is_file_changing: bool },
}

pub struct Reconciler {
    kubernetes: Kubernetes,
    proxmox: ProxmoxView,
    dry_runs: DryRuns,
    /// Lists that were begun for the next pass.
    early_listings: JoinSet<BTreeMap<Kind, Listing>>,
    /// Whether a mismatch made a pass read Proxmox again, and the answer has not come yet.
    awaits_second_look: bool,
    pub executor: Executor,
    /// Set by a command that never writes, whose plan needs no key for SOPS files.
    pub only_shows: bool,
}

pub struct PlannedPass {
    pub live: Live,
    pub attachments: Attachments,
    pub plan: VerifiedPlan,
    /// The plan was made without Proxmox's answer, so it may lack steps.
    pub awaits_proxmox: bool,
    made_at: Instant,
    mode: Mode,
}

impl Reconciler {
    /// Without a Proxmox client, `proxmox` says why there is none.
    pub fn new(kubernetes: Kubernetes, proxmox: Result<Proxmox, String>, listener: Listener) -> Self {
        let executor = Executor::new(kubernetes.clone(), proxmox.clone(), listener);
        Self {
            proxmox: ProxmoxView::new(proxmox, kubernetes.clone()),
            kubernetes,
            dry_runs: DryRuns::new(),
            early_listings: JoinSet::new(),
            awaits_second_look: false,
            executor,
            only_shows: false,
        }
    }

    /// For `watch`, whose passes read from a cache and are woken by it.
    pub fn with_cache(mut self) -> Self {
        self.kubernetes = self.kubernetes.with_cache();
        self.executor.kubernetes = self.kubernetes.clone();
        self
    }

    pub fn kubernetes(&self) -> &Kubernetes {
        &self.kubernetes
    }

    /// Lets a watcher write that has just taken the Lease. The holder before it may have changed Proxmox.
    pub fn set_permit(&mut self, permit: Permit) {
        self.executor.set_permit(permit);
        self.proxmox.invalidate();
    }

    /// Begins the lists of the next pass, which must be of this lab, so that it can be expanded meanwhile.
    pub fn look_ahead(&mut self, lab: &Lab) {
        let (kubernetes, spec) = (self.kubernetes.clone(), lab.spec());
        let (name, namespace) = (spec.name.to_string(), spec.namespace().to_owned());
        self.early_listings.spawn(async move { kubernetes.observe(&name, &namespace).await });
    }

    /// Observes, confirms and plans. It writes nothing.
    pub async fn plan_pass(&mut self, target: &Target, mode: Mode) -> PlannedPass {
        let is_responsive = matches!(mode, Mode::Responsive { .. });
        let recent = Freshness::Recent(tokio::time::Instant::now());
        let access = if is_responsive { Access::Cache } else { Access::Server };
        let mut pass = self.plan_once(target, mode, access, recent).await;
        // The two sides are read moments apart, and meanwhile a VMID can pass from an old machine to a new one.
        let has_mismatch = pass.plan.diagnostics.iter().any(|finding| finding.code == VM_MISMATCH);
        if has_mismatch && !self.awaits_second_look {
            self.proxmox.invalidate();
        }
        let runs_unsafely = |step: &Step| step.is_ready() && !may_rest_on_cache(step) && self.executor.is_due(step);
        if has_mismatch || (is_responsive && pass.plan.steps.iter().any(runs_unsafely)) {
            drop(pass);
            pass = self.plan_once(target, mode, Access::Server, recent).await;
        }
        self.awaits_second_look = pass.awaits_proxmox && (has_mismatch || self.awaits_second_look);
        self.kubernetes.end_unread_watches();
        pass
    }

    async fn plan_once(&mut self, target: &Target, mode: Mode, access: Access, recent: Freshness) -> PlannedPass {
        let reader = self.kubernetes.reading(access);
        let desired = &target.desired;
        if self.executor.collect_finished() {
            self.proxmox.invalidate();
        }
        let is_responsive = matches!(mode, Mode::Responsive { .. });
        let freshness = if is_responsive { Freshness::Any } else { Freshness::Now };
        let listings = async {
            match self.early_listings.join_next().await {
                Some(Ok(listings)) => listings,
                _ => reader.observe(&desired.lab, &desired.namespace).await,
            }
        };
        let (listings, attachments, infrastructure, proxmox) = tokio::join!(
            listings,
            reader.observe_attached(desired),
            self.kubernetes.observe_infrastructure(desired),
            self.proxmox.state(desired, freshness)
        );
        let mut live = Live { listings, proxmox, infrastructure };
        if self.proxmox.include_vms_of(&live, &desired.lab) {
            live.proxmox = self.proxmox.state(desired, freshness).await;
        }
        // A refusal may have been lifted since, and anything else has the object's version to tell if it is current.
        self.dry_runs.retain(|_, dry_run| matches!(dry_run.verdict, Verdict::Accepted(_)));
        let is_file_changing = mode == Mode::Responsive { is_file_changing: true };
        let plan_from = |live: &Live, dry_runs: &DryRuns| {
            plan::plan(&Inputs {
                desired,
                live,
                attachments: &attachments,
                dry_runs,
                is_file_changing,
                now: Timestamp::now(),
            })
        };
        let mut plan = plan_from(&live, &self.dry_runs);

        let mut is_outdated = self.confirm(&plan, mode).await | self.confirm_patches(&plan).await;
        is_outdated |= entries::confirm(&plan, !self.only_shows, &mut self.dry_runs);
        // A dry run can add a step that depends on Proxmox, so the new plan is checked for one too.
        let mut has_recent_look = !is_responsive;
        loop {
            if !has_recent_look && plan.steps.iter().any(depends_on_proxmox) {
                let seen = self.proxmox.state(desired, recent).await;
                is_outdated |= !Arc::ptr_eq(&seen, &live.proxmox);
                (live.proxmox, has_recent_look) = (seen, true);
            }
            if !std::mem::take(&mut is_outdated) {
                break;
            }
            plan = plan_from(&live, &self.dry_runs);
        }
        // Any namespace may clone a VM template. That matters only before one is deleted.
        if plan.steps.iter().any(|step| matches!(step.proxmox_work(), Some(ProxmoxWork::Retire(_)))) {
            reader.widen(Kind::ProxmoxMachineTemplate, &desired.lab, &mut live).await;
            plan = plan_from(&live, &self.dry_runs);
        }
        self.dry_runs.retain(|key, dry_run| {
            live.get(key).present().map(|live| live.resource_version()) == dry_run.resource_version.as_deref()
        });
        self.proxmox.is_stale = plan.has_errors();
        // A slow answer is no error yet. It brings another pass when it comes.
        let awaits_proxmox = self.proxmox.is_awaited();
        if awaits_proxmox {
            plan.diagnostics_mut().retain(|finding| finding.code != PROXMOX_UNREACHABLE);
        }
        PlannedPass { live, attachments, awaits_proxmox, mode, made_at: Instant::now(), plan: target.finish(plan) }
    }

    /// Dry-runs the applies that the plan only predicted. Returns whether an answer may change the plan.
    async fn confirm(&mut self, plan: &Plan, mode: Mode) -> bool {
        let lacks_namespace = plan.steps.iter().any(|step| step.writes(Kind::Namespace));
        let mut sampled = HashSet::new();
        let is_wanted = |step: &&Step| match mode {
            // A Secret has no content before its write.
            _ if step.is_held() || step.writes(Kind::Secret) => false,
            Mode::Unattended if step.action == Action::Create => sampled.insert((step.kind, step.path.truncated(4))),
            Mode::Responsive { .. } => step.action != Action::Create,
            Mode::Thorough | Mode::Unattended => true,
        };
        let mut trials = Vec::new();
        for step in plan.steps.iter().filter(is_wanted) {
            let Some((key, apply)) = step.key().zip(step.apply()) else { continue };
            let is_known =
                |known: &DryRun| known.resource_version == apply.resource_version && known.body == apply.body;
            if !self.dry_runs.get(key).is_some_and(is_known) {
                let predicted = step.comparison.as_ref().and_then(|comparison| comparison.after.clone());
                trials.push((key.clone(), apply.body.clone(), apply.resource_version.clone(), predicted));
            }
        }
        let kubernetes = &self.kubernetes;
        let tried = stream::iter(trials).map(|(key, body, resource_version, predicted)| async move {
            let verdict = if lacks_namespace && key.kind != Kind::Namespace {
                Verdict::Untried("the namespace does not exist yet".into())
            } else {
                kubernetes.dry_run(&key, &body).await
            };
            let may_change_plan = match &verdict {
                // The plan predicts nothing for a new object.
                Verdict::Accepted(_) if resource_version.is_none() => false,
                Verdict::Accepted(outcome) => predicted != Some(Packed::new(&presentable(outcome))),
                Verdict::Rejected(_) | Verdict::Untried(_) | Verdict::Undecrypted(_) => true,
            };
            ((key, DryRun { body, resource_version, verdict }), may_change_plan)
        });
        let (tried, changes): (Vec<_>, Vec<bool>) = tried.buffer_unordered(CONCURRENT_REQUESTS).unzip().await;
        self.dry_runs.extend(tried);
        changes.contains(&true)
    }

    /// The same for merge patches.
    async fn confirm_patches(&mut self, plan: &Plan) -> bool {
        let steps = plan.steps.iter().filter(|step| !step.is_held() && step.action == Action::Update);
        let patches = steps.filter_map(|step| Some((step.key()?.clone(), step.patch()?.clone())));
        let patches: Vec<_> = patches.filter(|(_, patch)| !patch.body.is_null()).collect();
        let (kubernetes, has_any) = (&self.kubernetes, !patches.is_empty());
        let tried = stream::iter(patches).map(|(key, patch)| async move {
            let verdict = kubernetes.dry_run_patch(&key, &patch).await;
            let resource_version = patch.body["metadata"]["resourceVersion"].as_str().map(str::to_owned);
            (key, DryRun { body: patch.body, resource_version, verdict })
        });
        // Of two patches of one object, the verdict on the later is kept.
        self.dry_runs.extend(tried.buffered(CONCURRENT_REQUESTS).collect::<Vec<_>>().await);
        has_any
    }

    /// For one who makes no passes: Proxmox, whenever a gentle poll finds that it has changed. Cancel-safe.
    pub async fn next_proxmox_change(&mut self, target: &Target) -> Arc<ProxmoxState> {
        self.proxmox.changed(&target.desired).await;
        self.proxmox.state(&target.desired, Freshness::Any).await
    }

    /// Resolves when a long step has ended, or when a gentle poll finds that Proxmox has changed. Cancel-safe.
    pub async fn next_change(&mut self, target: &Target) {
        tokio::select! {
            () = self.executor.next_finished() => self.proxmox.invalidate(),
            () = self.proxmox.changed(&target.desired) => {}
        }
    }
}

/// A watch may lag. The version that a write names guards only its own object, which is enough for a harmless edit.
fn may_rest_on_cache(step: &Step) -> bool {
    step.action == Action::Update && step.apply().is_some() && !step.is_rollout() && !step.needs_whole_file()
}

fn depends_on_proxmox(step: &Step) -> bool {
    step.key().is_none()
        || step.action == Action::Create
        || step.makes_machines()
        || step.costs_machines()
        || step.key().is_some_and(|key| key.kind.role() == KindRole::ReadOnly)
}
