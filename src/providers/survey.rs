//! Which components a cluster has.

use serde_json::Value;

use super::{Error, Release, clusterctl};
use crate::base::json::text;
use crate::base::version::Version;
use crate::kubernetes::Kubernetes;
use crate::model::checkup::{CORE, Controller, PROVIDER_LABEL, manager};
use crate::model::compatibility::{self, Purpose};
use crate::model::marks;
use crate::model::providers::{COMPONENTS, Component};

/// The first release that serves the API which labform and the other providers use.
const OLDEST_CORE: (u32, u32) = (1, 11);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Missing,
    /// labform began to install it.
    Unfinished,
    /// It is left as it is. Its version may be unknown.
    Present(Option<String>),
}

pub struct Survey {
    /// Each component, in the order of installation.
    pub states: Vec<(&'static Component, State)>,
    /// Of versions that upstream does not test together.
    pub warnings: Vec<String>,
}

impl Survey {
    /// Fails if something is missing that cannot be installed here.
    pub async fn of(kubernetes: &Kubernetes) -> Result<Self, Error> {
        let (version, namespaces, deployments, inventory) = tokio::try_join!(
            kubernetes.version(),
            kubernetes.items_at("/api/v1/namespaces"),
            deployments(kubernetes),
            kubernetes.items_at(clusterctl::INVENTORY_PATH),
        )
        .map_err(Error::request("see which providers the cluster has"))?;
        let state = |component| Ok((component, state(component, &namespaces, &deployments, &inventory)?));
        let states = COMPONENTS.iter().map(state).collect::<Result<_, Error>>()?;
        let mut survey = Self { states, warnings: Vec::new() };
        if !survey.missing().is_empty() {
            survey.check_versions(&version)?;
            if !kubernetes.is_cluster_admin().await.map_err(Error::request("check this context's rights"))? {
                let problem = "this context may not install providers, which get rights in the whole cluster".into();
                return Err(Error::Blocked { problem, fix: "use one with the role cluster-admin".into() });
            }
        }
        Ok(survey)
    }

    /// What `install` needs the files of.
    pub fn missing(&self) -> Vec<&'static Component> {
        let missing = self.states.iter().filter(|(_, state)| !matches!(state, State::Present(_)));
        missing.map(|(component, _)| *component).collect()
    }

    /// How many of a release's CRDs an earlier installation has left in the cluster. Installing replaces them.
    pub async fn definitions_in_place(kubernetes: &Kubernetes, release: &Release) -> Result<usize, Error> {
        let mut found = 0;
        for definition in release.objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
            let live = kubernetes.find_component(definition, "").await.map_err(Error::request("read the CRDs"))?;
            found += usize::from(live.is_some());
        }
        Ok(found)
    }

    fn check_versions(&mut self, kubernetes: &str) -> Result<(), Error> {
        let Some((core, state)) = self.states.iter().find(|(component, _)| component.label == CORE) else {
            return Ok(());
        };
        let version = match state {
            State::Present(version) => version.as_deref().unwrap_or_default(),
            State::Missing | State::Unfinished => core.version,
        };
        let (Ok(found), Ok(ours)) = (version.parse::<Version>(), core.version.parse::<Version>()) else {
            return Ok(());
        };
        if (found.major, found.minor) < OLDEST_CORE {
            let problem = format!("the cluster has Cluster API {found}, which is too old for the missing providers");
            return Err(Error::Blocked {
                problem,
                fix: "upgrade it first; `labform doctor` prints the command".into(),
            });
        }
        if (found.major, found.minor) != (ours.major, ours.minor) {
            self.warnings.push(format!("the cluster has Cluster API {found}, and these providers go with {ours}"));
        }
        let untested =
            kubernetes.parse().ok().and_then(|own| compatibility::untested(&found, &own, Purpose::Management));
        self.warnings.extend(untested.map(|(message, fix)| format!("{message}; {fix}")));
        Ok(())
    }
}

pub(super) async fn deployments(kubernetes: &Kubernetes) -> Result<Vec<Value>, crate::kubernetes::Error> {
    kubernetes.items_at("/apis/apps/v1/deployments").await
}

/// Whoever installed it: clusterctl, Helm or an operator, and into whichever namespace.
pub(super) fn runs(component: &Component, deployment: &Value) -> bool {
    let metadata = &deployment["metadata"];
    if component.provider.is_some() {
        return match metadata["labels"][PROVIDER_LABEL].as_str() {
            Some(label) if COMPONENTS.iter().any(|known| known.label == label) => label == component.label,
            _ => metadata["namespace"] == component.namespace,
        };
    }
    let image = text(&manager(deployment)["image"]).rsplit('/').next().and_then(|name| name.split([':', '@']).next());
    metadata["labels"]["app.kubernetes.io/name"] == "cert-manager"
        || matches!(image, Some("cert-manager-controller" | "cert-manager-cainjector" | "cert-manager-webhook"))
}

fn state(
    component: &Component,
    namespaces: &[Value],
    deployments: &[Value],
    inventory: &[Value],
) -> Result<State, Error> {
    let named = |name: &'static str| move |object: &&Value| object["metadata"]["name"] == name;
    let annotation = |object: &Value, key: &str| Some(object["metadata"]["annotations"][key].as_str()?.to_owned());
    let deployment = deployments.iter().find(|deployment| runs(component, deployment));
    let recorded = match component.provider {
        Some(_) => inventory.iter().find(named(component.label)).map(|entry| text(&entry["version"]).to_owned()),
        None => deployment.and_then(|deployment| annotation(deployment, clusterctl::CERT_MANAGER_VERSION)),
    };
    let running = deployment.and_then(|deployment| Controller::of(deployment).release()).map(|tag| tag.to_string());
    let found = recorded.clone().or(running);
    let begun = namespaces.iter().find(named(component.namespace)).and_then(|it| annotation(it, marks::INSTALLING));
    let is_elsewhere = deployment.is_some_and(|deployment| deployment["metadata"]["namespace"] != component.namespace);
    match (begun, deployment, recorded) {
        // With another version or namespace, somebody has installed it by other means since.
        (Some(begun), ..) if !is_elsewhere && found.as_ref().is_none_or(|found| *found == begun) => {
            Ok(State::Unfinished)
        }
        (_, Some(_), _) => Ok(State::Present(found)),
        (_, None, Some(recorded)) if recorded != component.version => Err(Error::Blocked {
            problem: format!("clusterctl's inventory has {} {recorded}, but it has no Deployment", component.title),
            fix: format!(
                "finish the `clusterctl upgrade` that removed it. To install {} instead, run: \
                 kubectl delete providers.clusterctl.cluster.x-k8s.io --all-namespaces -l {PROVIDER_LABEL}={}",
                component.version, component.label
            ),
        }),
        (_, None, _) => Ok(State::Missing),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(namespace: &str, labels: Value, image: &str) -> Value {
        json!({
            "metadata": {"namespace": namespace, "labels": labels},
            "spec": {"template": {"spec": {"containers": [{"image": image}]}}},
        })
    }

    #[test]
    fn only_what_labform_left_unfinished_is_written_again() {
        let core = &COMPONENTS[1];
        let present = |version: &str| Some(State::Present(Some(version.into())));
        for (begun, running, recorded, expected) in [
            (None, None, None, Some(State::Missing)),
            (None, None, Some(core.version), Some(State::Missing)),
            (None, None, Some("v1.13.0"), None),
            (None, Some(("capi-system", "v1.11.2")), None, present("v1.11.2")),
            (Some("v1.12.1"), None, None, Some(State::Unfinished)),
            (Some("v1.12.1"), Some(("capi-system", "v1.12.1")), Some("v1.12.1"), Some(State::Unfinished)),
            (Some("v1.12.1"), Some(("capi-system", "v1.13.0")), Some("v1.13.0"), present("v1.13.0")),
            (Some("v1.12.1"), Some(("capi-system", "v1.13.0")), None, present("v1.13.0")),
            (Some("v1.12.1"), Some(("other", "v1.12.1")), None, present("v1.12.1")),
        ] {
            let namespaces = [json!({"metadata": {"name": "capi-system", "annotations": {marks::INSTALLING: begun}}})];
            let deployments =
                running.map(|(at, tag)| deployment(at, json!({PROVIDER_LABEL: CORE}), &format!("example.org/a:{tag}")));
            let inventory = recorded.map(|version| json!({"metadata": {"name": CORE}, "version": version}));
            let found = state(core, &namespaces, deployments.as_slice(), inventory.as_slice()).ok();
            assert_eq!(found, expected, "{begun:?} {running:?} {recorded:?}");
        }
    }

    #[test]
    fn a_component_is_recognised_however_it_was_installed() {
        let running = |deployment: Value| {
            Vec::from_iter(COMPONENTS.iter().filter(|it| runs(it, &deployment)).map(|component| component.label))
        };
        assert_eq!(running(deployment("tls", json!({}), "example.org/cert-manager-webhook:v1")), ["cert-manager"]);
        assert_eq!(running(deployment("cert-manager", json!({}), "example.org/trust-manager:v1")), [""; 0]);
        assert_eq!(running(deployment("caaph-system", json!({PROVIDER_LABEL: "helm"}), "")), ["addon-helm"]);
        assert_eq!(running(deployment("capi-system", json!({PROVIDER_LABEL: "addon-helm"}), "")), ["addon-helm"]);
    }
}
