//! The stages of `up`: templates and the management VM, the providers, CAPMOX's credentials, the lab, and `watch`.
//!
//! Each looks at live state first, so running it again is how `up` resumes. Whatever has not been shown is shown, and
//! asked for, before it runs.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Manifest;
use crate::base::diagnostic::{Diagnostic, has_errors};
use crate::base::path::Path;
use crate::cli::converge::{self, Run, exit_status};
use crate::cli::management::ManagementVm;
use crate::cli::manifest::{fatal, refuse};
use crate::cli::output::{self, Format};
use crate::cli::progress::Progress;
use crate::cli::{Exit, Failure, prompt, providers, signals};
use crate::kubernetes::{CapmoxCredentials, Kubernetes, SecretState};
use crate::model::approval::Approval;
use crate::model::checkup::CAPMOX;
use crate::model::outcome::Applied;
use crate::model::plan::Plan;
use crate::model::providers::COMPONENTS;
use crate::plan::foundation::Contents;
use crate::providers::{Release, Survey};
use crate::proxmox::{Proxmox, WatchFiles};
use crate::reconcile::{ApplyLock, Foundation, FoundationPass, Mode, Reconciler};
use crate::report;

/// For an API server whose VM has just started.
const STARTUP: Duration = Duration::from_mins(3);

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
    /// Whether a kubeconfig is named, which other commands will take in place of the management VM's.
    pub ignores_kubeconfig: bool,
    pub take_over: bool,
}

/// What has happened so far.
#[derive(Default)]
struct Tally {
    applied: Applied,
    /// The findings that have been printed.
    known: Vec<Diagnostic>,
    /// A line for each piece of work that is no step of a plan.
    stages: Vec<String>,
    /// The providers' files, and the lab's steps, if they were approved together with a new management VM.
    releases: Option<Vec<Release>>,
    approval: Option<Approval>,
}

/// Why `up` does not go on.
enum Stop {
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

fn refused(finding: Diagnostic) -> Stop {
    Stop::Refused(vec![finding])
}

impl Up<'_> {
    pub async fn run(self) -> Result<Exit, Failure> {
        let (mut tally, lab) = (Tally::default(), self.lab());
        let ended = self.stages(&mut tally).await;
        let is_whole = ended.is_ok();
        if let Err(Stop::Refused(findings)) = ended {
            if tally.applied.steps.is_empty() && tally.stages.is_empty() {
                return refuse(self.args.output, Some(lab), &findings);
            }
            tally.applied.diagnostics.extend(findings);
        }
        if self.args.output == Format::Json {
            let mut report = report::json::applied(lab, &self.manifest.revision, &tally.applied);
            report["stages"] = json!(tally.stages);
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

    fn lab(&self) -> &str {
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
        self.apply(kubernetes, tally).await?;
        let Some((vm, files)) = vm.zip(self.watch.as_ref()) else { return Ok(()) };
        // Once `apply` has listened for these signals, they no longer end the process by themselves.
        tokio::select! {
            installed = self.install_watch(&vm, files, tally) => installed,
            () = signals::termination()? => Err(Stop::Unfinished),
        }
    }

    async fn ask(&self, question: &str) -> Result<(), Stop> {
        if !self.args.yes {
            prompt::confirm(question, false, "pass --yes").await.map_err(refused)?;
        }
        Ok(self.args.print("\n")?)
    }

    /// Makes or starts the management VM, with the templates before it, and connects to its cluster.
    async fn management(&self, vm: &ManagementVm, tally: &mut Tally) -> Result<Kubernetes, Stop> {
        let foundation = Foundation { proxmox: &self.proxmox, target: &self.manifest.loaded.target, is_restore: false };
        let pass = foundation.plan().await;
        let has_work = !pass.plan.steps.is_empty();
        if has_work || pass.contents != Contents::Unknown || pass.plan.has_errors() {
            self.approve_foundation(&foundation, &pass, tally).await?;
            let progress = Progress::new(self.args.output);
            progress.start();
            tally.applied = foundation.converge(pass, &progress.listener(), sleep(self.args.timeout)).await;
            progress.finish(&tally.applied.steps);
            if exit_status(&tally.applied) != Exit::Done {
                return Err(Stop::Unfinished);
            }
        }
        let (kubernetes, _) = vm.fetch(&self.proxmox, Some(&vm.copy_in(&self.config_dir))).await?;
        let (started, progress) = (Instant::now(), Progress::new(self.args.output));
        while let Err(error) = kubernetes.check_ready().await {
            if !has_work || started.elapsed() > STARTUP {
                let advice = "this machine must be able to reach port 6443 of the management VM";
                return Err(Failure::new(format!("{error}; {advice}")).into());
            }
            progress.activity(format!("waiting for the API server at {}", kubernetes.server()));
            sleep(Duration::from_secs(1)).await;
        }
        progress.clear();
        Ok(kubernetes)
    }

    async fn approve_foundation(
        &self,
        foundation: &Foundation<'_>,
        pass: &FoundationPass,
        tally: &mut Tally,
    ) -> Result<(), Stop> {
        let preview = foundation.preview(pass);
        let plan: &Plan = preview.as_ref().unwrap_or(&pass.plan);
        // A bake takes minutes, so it is not begun for a lab that could not follow it.
        if plan.has_errors() || pass.plan.steps.is_empty() {
            let mut findings = plan.diagnostics.clone();
            findings.extend((!has_errors(&findings)).then(|| {
                Diagnostic::error(
                    "up-failed",
                    &Path::parse("management"),
                    "nothing was changed: the management VM cannot be made now",
                )
            }));
            return Err(Stop::Refused(findings));
        }
        let is_new = pass.contents != Contents::Unknown;
        if is_new {
            tally.releases = Some(self.providers.load(&Vec::from_iter(&COMPONENTS)).await?);
        }
        self.args.show(plan, &self.manifest.revision)?;
        if let Some(releases) = &tally.releases {
            let mut lines = self.equipment(releases, Some(SecretState::Missing));
            lines.extend(self.watch.iter().map(|_| self.watch_line()));
            self.args.print(&format!("\n{}", report::text::further_work("In the new management cluster", &lines)))?;
        }
        tally.known.clone_from(&plan.diagnostics);
        tally.approval = preview.as_ref().map(Approval::of);
        self.ask(&format!("Do this on {}?", self.credentials.url)).await
    }

    fn secret(&self) -> Option<(&str, &str)> {
        let desired = &self.manifest.loaded.target.desired;
        Some((&desired.namespace, desired.proxmox.as_ref()?.credentials_secret.as_ref()?))
    }

    fn equipment(&self, releases: &[Release], secret: Option<SecretState>) -> Vec<String> {
        let installs =
            releases.iter().map(|release| format!("install {} {}", release.component.title, release.version));
        installs.chain(self.credentials_line(secret)).collect()
    }

    /// None if there is nothing to write.
    fn credentials_line(&self, state: Option<SecretState>) -> Option<String> {
        let (_, name) =
            self.secret().filter(|_| matches!(state, Some(SecretState::Missing | SecretState::Outdated)))?;
        let CapmoxCredentials { url, token, insecure, .. } = &self.credentials;
        let check = if *insecure { "with no check of its certificate" } else { "checking its certificate" };
        Some(format!("write the Secret {name}: CAPMOX uses token {token} at {url}, {check}"))
    }

    /// The providers, and CAPMOX's credentials.
    async fn equip(&self, kubernetes: &Kubernetes, tally: &mut Tally) -> Result<(), Stop> {
        let survey = Survey::of(kubernetes).await?;
        let missing = survey.missing();
        let state = match self.secret() {
            Some(secret) => Some(kubernetes.credentials_state(self.lab(), secret, &self.credentials).await?),
            None if missing.iter().any(|component| component.label == CAPMOX) => {
                let message = "nothing was changed: CAPMOX is installed without credentials, and the lab names no Secret for them";
                let error = Diagnostic::error("missing-key", &Path::parse("proxmox"), message);
                return Err(refused(
                    error.with_fix("add `credentialsSecret: proxmox` under `proxmox`, and `up` writes that Secret"),
                ));
            }
            None => None,
        };
        let releases = match tally.releases.take() {
            Some(all) => all.into_iter().filter(|release| missing.contains(&release.component)).collect(),
            None => {
                let releases = self.providers.load(&missing).await?;
                let lines = self.equipment(&releases, state);
                if !lines.is_empty() {
                    self.args.print(&report::text::further_work(
                        &format!("In the cluster at {}", kubernetes.server()),
                        &lines,
                    ))?;
                    self.ask("Do this?").await?;
                }
                releases
            }
        };
        providers::install(kubernetes, &survey, &releases, self.args.timeout, self.args.output).await?;
        tally.stages.extend(self.equipment(&releases, None));
        if let Some((secret, line)) = self.secret().zip(self.credentials_line(state)) {
            kubernetes.write_credentials(self.lab(), secret, &self.credentials).await?;
            Progress::new(self.args.output).done(tally.stages.push_mut(line));
        }
        Ok(())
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

    fn watch_line(&self) -> String {
        format!("run `watch` on the management VM, following {}", self.manifest.origin)
    }

    async fn install_watch(&self, vm: &ManagementVm, files: &WatchFiles, tally: &mut Tally) -> Result<(), Stop> {
        if self.proxmox.has_watch(&self.proxmox.management_vm(self.lab(), vm.vmid()).await?, files).await? {
            return Ok(());
        }
        let line = self.watch_line();
        if tally.approval.is_none() {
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
