//! What the demo does, and how it checks that each thing really happened.

use std::time::Duration;

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use serde_json::{Value, json};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep, timeout};

use super::print_line;
use super::repository::Repository;
use crate::cli::Failure;
use crate::cli::manifest::{DEFAULT_FILE, Loaded};
use crate::model::capi::MachineIndex;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::Live;
use crate::model::marks;
use crate::model::outcome::{Phase, WatchState};
use crate::model::revision::Revision;
use crate::reconcile::{Mode, Reconciler, Target};
use crate::report::style::{BOLD, CYAN, GREEN, paint};
use crate::report::{Detail, diagnostics, text};

pub const EMPTY_HOST: &str = include_str!("../../../labs/empty-host.yaml");

const NAMESPACE: &str = "default";
const WORKERS: usize = 2;
/// Only a demo that is going to fail waits this long.
const TIMEOUT: Duration = Duration::from_mins(2);

/// The same lab, with a second host for its workers.
pub fn two_hosts() -> String {
    let edits = [
        ("    pve: {storage: local-lvm}\n", "    pve: {storage: local-lvm}\n    pve2: {storage: local-lvm}\n"),
        ("{pve: 9000}", "{pve: 9000, pve2: 9001}"),
        ("{endpoint: 192.0.2.30,", "{endpoint: 192.0.2.30, nodes: pve,"),
        ("min: 1, max: 3}", "perNode: {pve: {max: 3}, pve2: {max: 3}}}"),
    ];
    edits.iter().fold(EMPTY_HOST.to_owned(), |text, (from, to)| text.replace(from, to))
}

/// Commits and pushes the first manifest.
pub fn first_commit(repository: &Repository) -> Result<(Loaded, Revision), Failure> {
    const SUBJECT: &str = "Start a lab on one host";
    heading(1, "A freshly installed Proxmox host: no template, no management cluster, and one token.")?;
    let loaded = Loaded::new(DEFAULT_FILE.as_ref(), EMPTY_HOST.into(), Default::default())
        .map_err(|found| Failure::new(diagnostics::text(&found)))?;
    let revision = Revision { id: repository.commit(SUBJECT, EMPTY_HOST)?, subject: Some(SUBJECT.to_owned()) };
    repository.push()?;
    print_line(&paint(CYAN, "$ labform up"))?;
    Ok((loaded, revision))
}

pub struct Scenario<'a> {
    pub repository: &'a Repository,
    /// Only plans, and never writes.
    pub planner: Reconciler,
    /// Makes the edits that the autoscaler or a person with kubectl would.
    pub admin: kube::Client,
    pub states: Receiver<WatchState>,
}

impl Scenario<'_> {
    /// `first` is what `up` has made.
    pub async fn run(&mut self, first: &Target) -> Result<(), Failure> {
        let has_management = |live: &Live| live.proxmox.observed().is_some_and(|seen| seen.is_running(900));
        self.until(first, "the lab is up", |live| has_management(live) && available(live, "lab1-workers") == 1).await?;
        print_success("there is a template, a management VM and a cluster. `labform watch --git` now keeps them")?;
        print_line(&format!("\n  Pods are pending, so the autoscaler (here: this demo) asks for {WORKERS} workers."))?;
        self.edit_group("lab1-workers", json!({"spec": {"replicas": WORKERS}})).await?;
        self.until(first, "the workers are up", |live| available(live, "lab1-workers") == WORKERS).await?;
        print_success(&format!("{WORKERS} workers run on pve, and labform leaves their number alone"))?;

        heading(2, "A second host joins. It shares no storage, so it needs its own template and its own group.")?;
        let two_hosts = two_hosts();
        let large = self.push_and_converge("Spread the workers over two hosts", &two_hosts).await?;
        let has_template = |live: &Live| {
            let guests = live.proxmox.observed().and_then(|seen| seen.guests.as_ref().ok());
            guests.and_then(|guests| guests.get(&9001)).is_some_and(|guest| guest.is_template && guest.node == "pve2")
        };
        let is_split = |live: &Live| {
            ["lab1-workers-pve", "lab1-workers-pve2"].map(|group| available(live, group)) == [WORKERS / 2; 2]
        };
        self.until(&large, "the pool is split", |live| has_template(live) && is_split(live)).await?;
        print_success("template 9001 is on pve2, and each host has a worker")?;

        heading(3, "Somebody raises a `max` by hand, to 99.")?;
        self.drift(&large).await?;

        heading(4, "A commit with a typo.")?;
        let bad = self.repository.commit(
            "Give the workers more memory",
            &two_hosts.replace("{cores: 2, memory: 4Gi", "{cores: 2, memroy: 8Gi"),
        )?;
        self.repository.push()?;
        let state = self
            .state("the commit is refused", |state| state.refused.as_ref().is_some_and(|(at, _)| at.id == bad))
            .await?;
        print_line(&state.refused.map(|(_, findings)| diagnostics::text(&findings)).unwrap_or_default())?;
        print_line("  It is refused, and the last good commit stays enforced. The same hand edit again:")?;
        self.drift(&large).await?;
        let revert = self.repository.commit("Revert the typo", &two_hosts)?;
        self.repository.push()?;
        self.converged(&revert).await
    }

    /// Commits a manifest, shows its plan, pushes it, and waits until `watch` has converged on it.
    async fn push_and_converge(&mut self, subject: &str, manifest: &str) -> Result<Target, Failure> {
        let target = Target::load(DEFAULT_FILE, manifest.as_bytes(), &Default::default())
            .map_err(|found| Failure::new(diagnostics::text(&found)))?;
        let revision = Revision { id: self.repository.commit(subject, manifest)?, subject: Some(subject.to_owned()) };
        let plan = self.planner.plan_pass(&target, Mode::Thorough).await.plan;
        print_line(&format!("{}\n{}", paint(CYAN, "$ labform plan"), text::plan(&plan, &revision, Detail::Lab)))?;
        print_line(&paint(CYAN, "$ git push"))?;
        let started = Instant::now();
        self.repository.push()?;
        self.converged(&revision.id).await?;
        print_success(&format!("converged in {:.1} s", started.elapsed().as_secs_f32()))?;
        Ok(target)
    }

    async fn drift(&mut self, target: &Target) -> Result<(), Failure> {
        const GROUP: &str = "lab1-workers-pve2";
        self.edit_group(GROUP, json!({"metadata": {"annotations": {marks::MAX_SIZE: "99"}}})).await?;
        let is_repaired =
            |live: &Live| live.get(&group_key(GROUP)).present().and_then(|group| group.bounds()) == Some((0, 3));
        self.until(target, "the edit is repaired", is_repaired).await?;
        print_success("repaired: it is 3 again")
    }

    async fn edit_group(&self, name: &str, patch: Value) -> Result<(), Failure> {
        let api = Kind::MachineDeployment.api();
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(api.group, api.version, api.name), api.plural);
        let groups: Api<DynamicObject> = Api::namespaced_with(self.admin.clone(), NAMESPACE, &resource);
        Ok(groups.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)?)
    }

    async fn converged(&mut self, commit: &str) -> Result<(), Failure> {
        let is_converged = |state: &WatchState| {
            state.accepted.as_ref().is_some_and(|at| at.id == commit) && state.phase == Phase::Converged
        };
        self.state("the commit has converged", is_converged).await.map(drop)
    }

    async fn state(&mut self, goal: &str, is_reached: impl FnMut(&WatchState) -> bool) -> Result<WatchState, Failure> {
        let reached = timeout(TIMEOUT, self.states.wait_for(is_reached))
            .await
            .ok()
            .and_then(Result::ok)
            .map(|state| state.clone());
        reached.ok_or_else(|| Failure::new(format!("gave up waiting until {goal}: {:?}", self.states.borrow().phase)))
    }

    /// Waits until live state shows something, and a plan of our own finds nothing left to do.
    async fn until(&mut self, target: &Target, goal: &str, is_reached: impl Fn(&Live) -> bool) -> Result<(), Failure> {
        let started = Instant::now();
        while started.elapsed() < TIMEOUT {
            let pass = self.planner.plan_pass(target, Mode::Thorough).await;
            if is_reached(&pass.live) && pass.plan.steps.is_empty() && !pass.plan.has_errors() {
                return Ok(());
            }
            sleep(Duration::from_millis(200)).await;
        }
        Err(Failure::new(format!("gave up waiting until {goal}")))
    }
}

fn group_key(name: &str) -> ObjectKey {
    ObjectKey::new(Kind::MachineDeployment, NAMESPACE, name)
}

fn available(live: &Live, group: &str) -> usize {
    MachineIndex::new(live).seen(&group_key(group)).iter().filter(|machine| machine.is_available()).count()
}

fn heading(number: u8, text: &str) -> Result<(), Failure> {
    print_line(&format!("\n{}\n", paint(BOLD, format!("{number}. {text}"))))
}

fn print_success(fact: &str) -> Result<(), Failure> {
    print_line(&format!("  {} {fact}", paint(GREEN, "✓")))
}
