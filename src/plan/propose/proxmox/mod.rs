//! Plans Proxmox's side of a lab: pools and templates, and what each group needs before it may make machines.
//!
//! No step comes from an unknown fact, none concerns a guest without this lab's mark, and none deletes or rebuilds
//! a template that a live machine template names.

mod bake;
mod fitness;
mod hosts;
mod making;
mod management;
mod mappings;
mod offline;
mod retire;
mod route;
mod steps;
mod templates;
mod variants;
mod volumes;

use std::cell::LazyCell;
use std::collections::BTreeMap;

pub use self::retire::until_storages_are_active;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::capi::MachineIndex;
use crate::model::desired::{Desired, Group};
use crate::model::live::{Known, Live};
use crate::model::outcome::PROXMOX_UNREACHABLE;
use crate::model::plan::{Action, Blocker, Blockers, Fact, Need, Needs, Step, StepId};
use crate::model::proxmox::rights::{POOLS, Privilege, Rights, Role, View};
use crate::model::proxmox::{Observation, ProxmoxState, ProxmoxWork, WantedProxmox, pool_and_parents};
use crate::plan::facts::Usage;

#[derive(Debug, Default)]
pub struct ProxmoxPlan {
    pub steps: Vec<Step>,
    pub diagnostics: Vec<Diagnostic>,
    /// By the path of a group or control plane: what must hold before it may make machines. Likewise for `volumes`.
    pub needs: BTreeMap<Path, Needs>,
}

pub fn plan(desired: &Desired, live: &Live) -> ProxmoxPlan {
    let mut plan = plan_from_state(desired, live);
    for (_, group) in desired.groups() {
        let Some(fault) = &group.request.fault else { continue };
        plan.needs.entry(group.path.clone()).or_default().blockers.add(Blocker::Refused(fault.clone()));
        plan.diagnostics.push(fault.clone());
    }
    plan
}

fn plan_from_state(desired: &Desired, live: &Live) -> ProxmoxPlan {
    let Some(wanted) = &desired.proxmox else { return ProxmoxPlan::default() };
    match &*live.proxmox {
        ProxmoxState::Unused => ProxmoxPlan::default(),
        ProxmoxState::Offline(old) => offline::plan(desired, wanted, old, &Usage::new(desired, live)),
        ProxmoxState::Unknown(reason) => {
            let error = Diagnostic::error(PROXMOX_UNREACHABLE, &Path::parse("proxmox"), reason)
                .with_fix("no machine is made until Proxmox answers; `labform doctor` checks the connection");
            block_all(desired, error, Blocker::Awaits(Need::ProxmoxAnswer))
        }
        ProxmoxState::Forbidden(rights, _) => block_all(desired, token_cannot_read(rights), Blocker::TokenCannotRead),
        ProxmoxState::Observed(seen) => match hosts::wrong_cluster(wanted, seen) {
            Some(error) => block_all(desired, error.clone(), Blocker::Refused(error)),
            None => {
                let usage = Usage::new(desired, live);
                Planner {
                    desired,
                    wanted,
                    seen,
                    usage,
                    planned: BTreeMap::new(),
                    reported_rights: Vec::new(),
                    out: ProxmoxPlan::default(),
                }
                .finish(live)
            }
        },
    }
}

/// Whether this may be the Proxmox cluster that the manifest is for.
pub fn is_the_labs(desired: &Desired, seen: &Observation) -> bool {
    desired.proxmox.as_ref().is_none_or(|wanted| {
        let is_known = |node: &String| seen.nodes.contains_key(node) || wanted.lost.contains(node);
        hosts::wrong_cluster(wanted, seen).is_none() && wanted.nodes.keys().all(is_known)
    })
}

fn token_cannot_read(rights: &Rights) -> Diagnostic {
    let missing = rights.missing_to_read();
    let message = format!("{}, so Proxmox hides what is there", rights.lack(&missing));
    let fix = format!(
        "{}\nThat is enough to plan; `labform doctor` prints the role that applies too.",
        rights.remedy(&Role::auditor(), &missing)
    );
    Diagnostic::error("proxmox-rights", &Path::parse("proxmox"), message).with_fix(fix)
}

/// No step at all, and one blocker for every group.
fn block_all(desired: &Desired, error: Diagnostic, blocker: Blocker) -> ProxmoxPlan {
    let shared = Needs::from(blocker);
    let needs = desired.groups().map(|(_, group)| (group.path.clone(), shared.clone()));
    ProxmoxPlan { steps: Vec::new(), diagnostics: vec![error], needs: needs.collect() }
}

/// The outcome of a check: what blocks the steps that depend on it, if it did not pass.
type Checked<T> = Result<T, Blockers>;

struct Planner<'a> {
    desired: &'a Desired,
    wanted: &'a WantedProxmox,
    seen: &'a Observation,
    usage: Usage<'a>,
    /// By VMID, what comes before a template can be cloned.
    planned: BTreeMap<u32, Needs>,
    /// What the token lacks and a finding already asks for.
    reported_rights: Vec<Privilege>,
    out: ProxmoxPlan,
}

impl<'a> Planner<'a> {
    fn finish(mut self, live: &Live) -> ProxmoxPlan {
        let everywhere = self.check_cluster();
        let pools: BTreeMap<&str, Needs> =
            self.wanted.pools.iter().map(|(pool, path)| (pool.as_str(), as_needs(self.pool(pool, path)))).collect();
        self.templates();
        self.management().ok();
        self.retire_undeclared();
        // A group on a lost host makes no machine, and would wait for that host for ever.
        let desired = self.desired;
        let is_lost = |group: &Group| group.is_evacuated && group.nodes.iter().all(|node| desired.is_lost(node));
        let machines = LazyCell::new(|| MachineIndex::new(live));
        for (_, group) in desired.groups().filter(|(_, group)| !is_lost(group)) {
            let mut needs = Needs { after: Vec::new(), blockers: everywhere.clone() };
            let pool = group.request.resource_pool.as_deref().and_then(|pool| pools.get(pool));
            pool.into_iter().for_each(|pool| needs.add(pool));
            let shares =
                group.spread.as_ref().and_then(|_| group.shares(desired, machines.seen(&group.key), Some(self.seen)));
            for part in group.by_source() {
                let mut own = self.planned.get(&part.source.vmid).cloned().unwrap_or_default();
                own.blockers.add(self.check_hosts(&part));
                own.blockers.add(self.check_fitness(&part));
                own.blockers.add(self.check_fittings(&part));
                // A host that gets no machine of a spread control plane is checked, and holds nothing.
                if shares
                    .as_ref()
                    .is_none_or(|shares| shares.is_empty() || shares.contains_key(part.source.node.as_str()))
                {
                    needs.add(&own);
                }
            }
            self.out.needs.insert(group.path.clone(), needs);
        }
        desired.clusters.iter().for_each(|cluster| self.check_volumes(cluster));
        self.check_unused_templates();
        self.check_write_rights();
        self.out
    }

    fn pool(&mut self, pool: &str, path: &Path) -> Checked<Option<StepId>> {
        let existing = self.listed(&self.seen.pools, POOLS, path)?;
        if existing.contains(pool) {
            return Ok(None);
        }
        let is_refused = |name: &&str| {
            let last = name.rsplit('/').next().unwrap_or_default();
            self.seen.release.0 >= 9
                && !existing.contains(*name)
                && !last.starts_with(|c: char| c.is_ascii_alphabetic())
        };
        if let Some(name) = pool_and_parents(pool).find(is_refused) {
            let message = format!("pool {name} does not exist, and Proxmox VE {} cannot create it", self.seen.release);
            let error = Diagnostic::error("pool-name", path, message);
            return Err(self.report(error.with_fix("start each part of the pool's name with a letter")));
        }
        Ok(Some(self.add(steps::pool(pool, path))))
    }

    fn add(&mut self, mut step: Step) -> StepId {
        if !self.seen.quorate {
            step.block(Need::Quorum);
        }
        let id = step.id.clone();
        self.out.steps.push(step);
        id
    }

    /// The step that copies or builds a template.
    fn making(&self, vmid: u32) -> Option<&Step> {
        let is_for_vmid =
            |step: &&Step| step.proxmox_work().and_then(ProxmoxWork::marker).is_some_and(|it| it.vmid == vmid);
        self.out.steps.iter().filter(|step| step.action != Action::Delete).find(is_for_vmid)
    }

    /// Records a finding once, however many groups meet it, and returns what blocks the steps that it concerns.
    fn report(&mut self, diagnostic: Diagnostic) -> Blockers {
        let blockers = diagnostic.is_error().then(|| Blocker::Refused(diagnostic.clone())).into();
        if !self.out.diagnostics.iter().any(|old| old.code == diagnostic.code && old.message == diagnostic.message) {
            self.out.diagnostics.push(diagnostic);
        }
        blockers
    }

    /// A list that Proxmox shows only to a token with this view.
    fn listed<T>(&mut self, list: &'a Known<T>, view: View, path: &Path) -> Checked<&'a T> {
        list.as_ref().map_err(|reason| match self.seen.rights.missing_to_see(view).is_empty() {
            true => self.unknown(reason, path),
            false => Blocker::TokenCannotRead.into(),
        })
    }

    /// Says why a fact is unknown, unless that has been said.
    fn unknown(&mut self, reason: &str, path: &Path) -> Blockers {
        if !self.out.diagnostics.iter().any(|said| said.message.starts_with(reason)) {
            let warning = Diagnostic::warning("proxmox-unknown", path, reason);
            self.report(warning.with_fix("what depends on this waits until it can be read"));
        }
        Blocker::unknown(Fact::Proxmox, reason).into()
    }

    /// A token that can only read is meant to plan, so only one that can write in part gets a warning.
    fn check_write_rights(&mut self) {
        let rights = &self.seen.rights;
        let work = self.out.steps.iter().filter_map(Step::proxmox_work);
        let release = self.seen.release;
        let mut all_missing: Vec<_> = work.clone().flat_map(|work| rights.missing_for(work, release)).collect();
        all_missing.retain(|privilege| !self.reported_rights.contains(privilege));
        if !all_missing.is_empty() && !rights.is_read_only() {
            let message = format!("{}, so it cannot apply this plan", rights.lack(&all_missing));
            let fix = rights.remedy(&Role::for_work(work, release), &all_missing);
            self.report(Diagnostic::warning("proxmox-rights", &Path::parse("proxmox"), message).with_fix(fix));
        }
    }
}

fn as_needs(outcome: Checked<Option<StepId>>) -> Needs {
    match outcome {
        Ok(step) => Needs { after: step.into_iter().collect(), blockers: Blockers::default() },
        Err(blockers) => Needs { after: Vec::new(), blockers },
    }
}

/// The blockers of the checks that did not pass.
fn failures(checks: impl IntoIterator<Item = Checked<()>>) -> Blockers {
    let mut all = Blockers::default();
    checks.into_iter().filter_map(Result::err).for_each(|blockers| all.add(blockers));
    all
}
