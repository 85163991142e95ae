//! The second stage of `up`: the providers, and CAPMOX's credentials.

use super::stages::{Stop, Tally, Up, refused};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::cli::progress::Progress;
use crate::cli::providers;
use crate::kubernetes::{CapmoxCredentials, Kubernetes, SecretState};
use crate::model::checkup::CAPMOX;
use crate::providers::{Release, Survey};
use crate::report;

impl Up<'_> {
    fn secret(&self) -> Option<(&str, &str)> {
        let desired = &self.manifest.loaded.target.desired;
        Some((&desired.namespace, desired.proxmox.as_ref()?.credentials_secret.as_ref()?))
    }

    pub(super) fn equipment(&self, releases: &[Release], secret: Option<SecretState>) -> Vec<String> {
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

    pub(super) async fn equip(&self, kubernetes: &Kubernetes, tally: &mut Tally) -> Result<(), Stop> {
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
}
