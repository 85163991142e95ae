//! Writing releases into a cluster, and waiting until they run.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Error, Release, State, Survey, clusterctl, readiness};
use crate::base::json::text;
use crate::kubernetes::{self, Kubernetes};
use crate::model::marks;
use crate::model::providers::Component;

pub enum Event<'a> {
    /// What it is busy with, or waiting for.
    Activity(String),
    Installed(&'a Release),
}

/// Installs what the survey found missing, from `releases`, and returns once every component runs.
pub async fn install(
    kubernetes: &Kubernetes,
    survey: &Survey,
    releases: &[Release],
    timeout: Duration,
    listener: &(dyn Fn(Event<'_>) + Sync),
) -> Result<(), Error> {
    let installer = Installer { kubernetes, listener, started: Instant::now(), timeout };
    for (component, state) in &survey.states {
        if !matches!(state, State::Present(_)) {
            let release = releases.iter().find(|release| release.component == *component);
            installer.write(release.ok_or_else(|| Error::Files(format!("{} was not loaded", component.file)))?).await?;
        }
        // Each provider has a Certificate, which cert-manager must admit.
        if component.provider.is_none() {
            installer.until_running(component).await?;
        }
    }
    for (component, _) in survey.states.iter().filter(|(component, _)| component.provider.is_some()) {
        installer.until_running(component).await?;
    }
    Ok(())
}

struct Installer<'a> {
    kubernetes: &'a Kubernetes,
    listener: &'a (dyn Fn(Event<'_>) + Sync),
    started: Instant,
    timeout: Duration,
}

impl Installer<'_> {
    async fn write(&self, release: &Release) -> Result<(), Error> {
        let Release { component, version, .. } = release;
        (self.listener)(Event::Activity(format!("installing {} {version}", component.title)));
        let mut unfinished = release.namespace.clone();
        unfinished["metadata"]["annotations"][marks::INSTALLING] = json!(version);
        self.put(component, &unfinished, Existing::Replace).await?;
        for object in &release.objects {
            // An earlier installation's Secret may hold the only copy of CAPMOX's token.
            let existing = if object["kind"] == "Secret" { Existing::Keep } else { Existing::Replace };
            self.put(component, object, existing).await?;
        }
        if let Some(provider) = &component.provider {
            self.put(component, &clusterctl::inventory_definition(), Existing::Keep).await?;
            self.put(component, &clusterctl::inventory_entry(component, provider, version), Existing::Replace).await?;
        }
        self.put(component, &release.namespace, Existing::Replace).await?;
        (self.listener)(Event::Installed(release));
        Ok(())
    }

    /// An apply is safe to repeat. A kind is served a moment after its CRD was written, and until then is not found.
    async fn put(&self, component: &Component, object: &Value, existing: Existing) -> Result<(), Error> {
        let (kubernetes, namespace) = (self.kubernetes, component.namespace);
        let name = format!("{} {} of {}", text(&object["kind"]), text(&object["metadata"]["name"]), component.title);
        let attempt = async || -> Result<(), kubernetes::Error> {
            if existing == Existing::Replace || kubernetes.find_component(object, namespace).await?.is_none() {
                kubernetes.apply_component(object, namespace).await?;
            }
            Ok(())
        };
        let since = Instant::now();
        loop {
            match attempt().await {
                Err(error) if error.is_transient() || error.is_not_found() || error.is_stale() => {
                    self.pause(since, &name, error.to_string()).await?;
                }
                outcome => return outcome.map_err(Error::request(&format!("write {name}"))),
            }
        }
    }

    async fn until_running(&self, component: &Component) -> Result<(), Error> {
        let since = Instant::now();
        while let Err(reason) = readiness::check(self.kubernetes, component).await {
            self.pause(since, component.title, reason).await?;
        }
        Ok(())
    }

    /// The pauses grow with the wait, and one that is over at once is not mentioned.
    async fn pause(&self, since: Instant, what: &str, reason: String) -> Result<(), Error> {
        if self.started.elapsed() >= self.timeout {
            return Err(Error::TimedOut { what: what.to_owned(), reason });
        }
        if since.elapsed() > Duration::from_secs(1) {
            (self.listener)(Event::Activity(format!("waiting for {what}: {reason}")));
        }
        sleep((since.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(2))).await;
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Existing {
    Keep,
    Replace,
}
