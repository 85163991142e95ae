//! The first stage of `up`: the templates, and the management VM.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::stages::{OLD_CLUSTER_WARNING, Stop, Tally, Up, restore_outline};
use crate::base::diagnostic::{Diagnostic, has_errors};
use crate::base::path::Path;
use crate::cli::converge::exit_status;
use crate::cli::management::ManagementVm;
use crate::cli::progress::Progress;
use crate::cli::{Exit, Failure};
use crate::kubernetes::{Kubernetes, SecretState};
use crate::model::approval::Approval;
use crate::model::plan::Plan;
use crate::model::providers::COMPONENTS;
use crate::plan::foundation::Contents;
use crate::reconcile::{Foundation, FoundationPass};
use crate::report;

/// For an API server whose VM has just started.
const STARTUP: Duration = Duration::from_mins(3);

impl Up<'_> {
    /// Makes or starts the management VM, with the templates before it, and connects to its cluster.
    pub(super) async fn management(&self, vm: &ManagementVm, tally: &mut Tally) -> Result<Kubernetes, Stop> {
        let foundation = Foundation {
            proxmox: &self.proxmox,
            target: &self.manifest.loaded.target,
            is_restore: self.restore.is_some(),
        };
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
        let mut restoring = None;
        if is_new {
            if let Some(restore) = &self.restore {
                restoring = Some(restore.plan(None).await.map_err(Stop::Refused)?);
            }
            tally.releases = Some(self.providers.load(&Vec::from_iter(&COMPONENTS)).await?);
        }
        self.args.show(plan, &self.manifest.revision)?;
        if let Some(releases) = &tally.releases {
            let mut lines = self.equipment(releases, Some(SecretState::Missing));
            lines.extend(self.watch.iter().map(|_| self.watch_line()));
            self.args.print(&format!("\n{}", report::text::further_work("In the new management cluster", &lines)))?;
        }
        if let Some(restoring) = &restoring {
            self.args.print(&format!("\n{}", report::restore::plan(restoring, Timestamp::now())))?;
        }
        (tally.approved_restore, tally.is_watch_approved) = (restoring.as_ref().map(restore_outline), is_new);
        tally.known.clone_from(&plan.diagnostics);
        tally.approval = preview.as_ref().map(Approval::of);
        let warning = if tally.approved_restore.is_some() { OLD_CLUSTER_WARNING } else { "" };
        self.ask(&format!("{warning}Do this on {}?", self.credentials.url)).await
    }
}
