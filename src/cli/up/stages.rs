//! The stages of `up`: templates and the management VM, the providers, CAPMOX's credentials, a restore, the lab, and `watch`.
//!
//! Each looks at live state first, so running it again is how `up` resumes. Whatever has not been shown is shown, and
//! asked for, before it runs.

use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Manifest;
use crate::base::diagnostic::Diagnostic;
use crate::cli::converge::{self, Run, exit_status};
use crate::cli::management::ManagementVm;
use crate::cli::manifest::{fatal, refuse};
use crate::cli::output::{self, Format};
use crate::cli::progress::Progress;
use crate::cli::{Exit, Failure, prompt, providers, signals};
use crate::kubernetes::{CapmoxCredentials, Kubernetes};
use crate::model::approval::Approval;
use crate::model::outcome::Applied;
use crate::model::restore::{ClusterPlan, RestorePlan};
use crate::providers::Release;
use crate::proxmox::{Proxmox, WatchFiles};
use crate::reconcile::restore::Restore;
use crate::reconcile::{ApplyLock, Mode, Reconciler};
use crate::report;

pub const OLD_CLUSTER_WARNING: &str = "The old management cluster must be off for good. ";

pub struct Up<'a> {
    pub args: &'a converge::Args,
    pub manifest: &'a Manifest,
    pub proxmox: Proxmox,
    pub credentials: CapmoxCredentials,
    /// The user's own cluster, in a lab with no management VM.
    pub brought: Option<Kubernetes>,
    pub config_dir: PathBuf,
    pub providers: &'a providers::Files,
    pub watch: Option<WatchFiles>,
    pub restore: Option<Restore>,
    /// Whether a kubeconfig is named, which other commands will take in place of the management VM's.
    pub ignores_kubeconfig: bool,
    pub take_over: bool,
}

/// What has happened so far.
#[derive(Default)]
pub struct Tally {
    pub applied: Applied,
    /// The findings that have been printed.
    pub known: Vec<Diagnostic>,
    /// A line for each piece of work that is no step of a plan.
    pub stages: Vec<String>,
    /// The report of the restore.
    pub restore: Option<Value>,
    /// What was approved together with a new management VM.
    pub releases: Option<Vec<Release>>,
    pub approved_restore: Option<Vec<ClusterPlan>>,
    pub approval: Option<Approval>,
    pub is_watch_approved: bool,
}

/// Why `up` does not go on.
pub enum Stop {
    Refused(Vec<Diagnostic>),
    /// A step is not done, and its outcome says why.
    Unfinished,
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Refused(fatal("up-failed", failure.message()))
    }
}

impl<E: std::error::Error> From<E> for Stop {
    fn from(error: E) -> Self {
        Failure::from(error).into()
    }
}

pub fn refused(finding: Diagnostic) -> Stop {
    Stop::Refused(vec![finding])
}

/// What a restore does to each cluster and machine. The count of objects is left out, since `up` writes one first.
pub fn restore_outline(plan: &RestorePlan) -> Vec<ClusterPlan> {
    plan.clusters.iter().map(|cluster| ClusterPlan { creates: 0, ..cluster.clone() }).collect()
}

impl Up<'_> {
    pub async fn run(self) -> Result<Exit, Failure> {
        let (mut tally, lab) = (Tally::default(), self.lab());
        let ended = self.stages(&mut tally).await;
        let is_whole = ended.is_ok();
        if let Err(Stop::Refused(findings)) = ended {
            if tally.applied.steps.is_empty() && tally.stages.is_empty() && tally.restore.is_none() {
                return refuse(self.args.output, Some(lab), &findings);
            }
            tally.applied.diagnostics.extend(findings);
        }
        if self.args.output == Format::Json {
            let mut report = report::json::applied(lab, &self.manifest.revision, &tally.applied);
            (report["stages"], report["restore"]) = (json!(tally.stages), json!(tally.restore));
            output::print_json(&report)?;
        } else {
            self.args.print_end(&tally.applied, &tally.known)?;
        }
        if self.ignores_kubeconfig {
            output::note(
                "\nA kubeconfig is named, so other commands will use that and not the management VM. Unset KUBECONFIG.\n",
            );
        }
        Ok(match exit_status(&tally.applied) {
            Exit::Done if !is_whole => Exit::Unfinished,
            exit => exit,
        })
    }

    pub(super) fn lab(&self) -> &str {
        &self.manifest.loaded.target.desired.lab
    }

    async fn stages(&self, tally: &mut Tally) -> Result<(), Stop> {
        let vm = ManagementVm::of(&self.manifest.loaded.target.lab);
        let kubernetes = match (&vm, &self.brought) {
            (Some(vm), _) => self.management(vm, tally).await?,
            (None, Some(brought)) => brought.clone(),
            (None, None) => return Err(Failure::new("there is no management cluster").into()),
        };
        self.equip(&kubernetes, tally).await?;
        if let Some(restore) = &self.restore {
            self.restore(restore, &kubernetes, tally).await?;
        }
        self.apply(kubernetes, tally).await?;
        let Some((vm, files)) = vm.zip(self.watch.as_ref()) else { return Ok(()) };
        // Once `apply` has listened for these signals, they no longer end the process by themselves.
        tokio::select! {
            installed = self.install_watch(&vm, files, tally) => installed,
            () = signals::termination()? => Err(Stop::Unfinished),
        }
    }

    pub(super) async fn ask(&self, question: &str) -> Result<(), Stop> {
        if !self.args.yes {
            prompt::confirm(question, false, "pass --yes").await.map_err(refused)?;
        }
        Ok(self.args.print("\n")?)
    }

    async fn restore(&self, restore: &Restore, kubernetes: &Kubernetes, tally: &mut Tally) -> Result<(), Stop> {
        let plan = restore.plan(Some(kubernetes)).await.map_err(Stop::Refused)?;
        if tally.approved_restore != Some(restore_outline(&plan)) {
            self.args.print(&format!("\n{}", report::restore::plan(&plan, Timestamp::now())))?;
            if !plan.writes.is_empty() {
                self.ask(&format!("{OLD_CLUSTER_WARNING}Restore into {}?", kubernetes.server())).await?;
            }
        }
        let result = match plan.writes.is_empty() {
            true => Ok(plan.clone()),
            false => restore.run(kubernetes, &plan, |stage| output::note(&report::restore::stage(stage))).await,
        };
        tally.restore = Some(report::restore::json(&plan, result.as_ref().ok(), &[]));
        let result = result.map_err(Stop::Refused)?;
        self.args.print(&format!("{}\n", report::restore::outcome(&plan, &result)))?;
        if result.clusters.iter().any(|cluster| cluster.state.is_to_restore()) { Err(Stop::Unfinished) } else { Ok(()) }
    }

    async fn apply(&self, kubernetes: Kubernetes, tally: &mut Tally) -> Result<(), Stop> {
        let (Manifest { loaded, origin, revision }, progress) = (self.manifest, Progress::new(self.args.output));
        let desired = &loaded.target.desired;
        let record = kubernetes.record(&desired.lab, &desired.namespace).await?;
        let mut reconciler = Reconciler::new(kubernetes, Ok(self.proxmox.clone()), progress.listener());
        let lock = ApplyLock::check(&reconciler, &loaded.target, origin.clone(), self.take_over).await;
        progress.clear();
        let shown =
            reconciler.plan_pass(&loaded.target, if self.args.yes { Mode::Unattended } else { Mode::Thorough }).await;
        let mut run = Run { args: self.args, loaded, revision: revision.clone(), progress, reconciler };
        let steps = || shown.plan.steps.iter();
        let is_approved = tally.approval.as_ref().is_some_and(|approval| steps().all(|step| approval.allows(step)));
        if !is_approved {
            run.show(&shown.plan)?;
            tally.known.extend_from_slice(&shown.plan.diagnostics);
        }
        tally.applied.diagnostics.clone_from(&shown.plan.diagnostics);
        let lock = match lock {
            Ok(lock) => lock,
            Err(_) if steps().next().is_none() && self.watch.is_none() => return Ok(()),
            Err(_) if self.watch.is_some() && record.source.as_ref() == Some(origin) => {
                return Ok(self.args.print(if steps().next().is_some() {
                    "\n`watch` runs, and carries this out.\n"
                } else {
                    ""
                })?);
            }
            Err(refusal) => return Err(refused(refusal)),
        };
        if !is_approved {
            run.ask(&shown.plan, "pass --yes").await.map_err(refused)?;
        }
        let termination = signals::termination()?;
        let guard = lock.acquire(&mut run.reconciler, &shown.plan, revision).await.map_err(refused)?;
        let Applied { steps, diagnostics, unhealthy } = run.carry_out(shown, guard, termination).await;
        tally.applied.steps.extend(steps);
        (tally.applied.diagnostics, tally.applied.unhealthy) = (diagnostics, unhealthy);
        if exit_status(&tally.applied) == Exit::Done { Ok(()) } else { Err(Stop::Unfinished) }
    }

    pub(super) fn watch_line(&self) -> String {
        format!("run `watch` on the management VM, following {}", self.manifest.origin)
    }

    async fn install_watch(&self, vm: &ManagementVm, files: &WatchFiles, tally: &mut Tally) -> Result<(), Stop> {
        if self.proxmox.has_watch(&self.proxmox.management_vm(self.lab(), vm.vmid()).await?, files).await? {
            return Ok(());
        }
        let line = self.watch_line();
        if !tally.is_watch_approved {
            self.args.print(&format!("\n{}", report::text::further_work("Then", std::slice::from_ref(&line))))?;
            self.ask("Do this?").await?;
        }
        let progress = Progress::new(self.args.output);
        progress.start();
        let installed =
            self.proxmox.install_watch(self.lab(), vm.vmid(), files, &|text| progress.activity(text.to_owned())).await;
        progress.clear();
        installed?;
        progress.done(tally.stages.push_mut(line));
        Ok(())
    }
}
