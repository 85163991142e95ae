//! Installs the CRDs of `LABFORM_CRDS`, and permissive ones of our own for the kinds that those leave out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

use futures::future::try_join_all;
use kube::Client;
use kube::api::{ListParams, Patch};
use serde::Deserialize;
use serde_json::{Value, json};

use super::kinds::{self, Kind};
use super::{Error, client, discovery};
use crate::base::text::{count, list};

pub struct Crds {
    by_name: BTreeMap<String, Value>,
    /// Where they come from, for the user.
    pub origin: String,
}

impl Crds {
    pub fn load() -> Result<Self, Error> {
        let variable = env::var_os("LABFORM_CRDS").unwrap_or_default();
        let directories: Vec<_> = env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()).collect();
        Self::from_directories(&directories)
    }

    fn from_directories(directories: &[PathBuf]) -> Result<Self, Error> {
        let mut by_name = BTreeMap::new();
        for directory in directories {
            by_name.extend(read_directory(directory)?);
        }
        let given = by_name.len();
        let missing: Vec<_> = kinds::CUSTOM.into_iter().filter(|kind| !by_name.contains_key(&name(*kind))).collect();
        by_name.extend(missing.iter().map(|&kind| (name(kind), permissive(kind))));
        let origin = match (given, missing.as_slice()) {
            (0, _) => "built in, and they accept any field; set LABFORM_CRDS to use upstream's".to_owned(),
            (_, []) => format!("{} from LABFORM_CRDS", count(given, "definition")),
            _ => format!(
                "{} from LABFORM_CRDS, and built-in ones for {}",
                count(given, "definition"),
                list(missing.iter().map(|kind| kind.name))
            ),
        };
        Ok(Self { by_name, origin })
    }

    pub async fn install(&self, client: &Client) -> Result<(), Error> {
        let (api, params) = (&kinds::CRD.api(client, None), &client::patch_params());
        try_join_all(self.by_name.iter().map(|(name, crd)| async move {
            api.patch(name, params, &Patch::Apply(crd)).await.map_err(Error::step(&format!("install the CRD {name}")))
        }))
        .await?;
        try_join_all(kinds::CUSTOM.map(|kind| until_served(client, kind))).await?;
        discovery::wait_for(client, self.by_name.values()).await
    }
}

/// Installs a permissive CRD for a kind that only some labs need, unless it has one.
pub async fn serve(client: &Client, kind: Kind) -> Result<(), Error> {
    let (api, name) = (kinds::CRD.api(client, None), name(kind));
    let action = format!("install the CRD {name}");
    if api.get_opt(&name).await.map_err(Error::step(&action))?.is_none() {
        let crd = permissive(kind);
        api.patch(&name, &client::patch_params(), &Patch::Apply(&crd)).await.map_err(Error::step(&action))?;
        discovery::wait_for(client, [&crd].into_iter()).await?;
    }
    until_served(client, kind).await
}

/// Waits until the watch cache serves the kind. Before that, the API server tells clients to retry after a second.
async fn until_served(client: &Client, kind: Kind) -> Result<(), Error> {
    let (api, started) = (kind.api(client, None), Instant::now());
    while let Err(error) = api.list(&ListParams::default().match_any()).await {
        if started.elapsed() > Duration::from_secs(60) {
            return Err(Error::step(&format!("list {} in version {}", name(kind), kind.version))(error));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

fn read_directory(directory: &Path) -> Result<Vec<(String, Value)>, Error> {
    let fault = |path: &Path, reason: String| Error::Crds { path: path.to_owned(), reason };
    let entries = fs::read_dir(directory).map_err(|error| fault(directory, error.to_string()))?;
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json"));
    files.sort();
    let mut crds = Vec::new();
    for file in files {
        let text = fs::read_to_string(&file).map_err(|error| fault(&file, error.to_string()))?;
        for document in serde_yaml::Deserializer::from_str(&text) {
            let object = Value::deserialize(document).map_err(|error| fault(&file, error.to_string()))?;
            if let (true, Some(name)) = (object["kind"] == kinds::CRD.name, object["metadata"]["name"].as_str()) {
                crds.push((name.to_owned(), object));
            }
        }
    }
    if crds.is_empty() {
        return Err(fault(directory, "no file there holds a CustomResourceDefinition".into()));
    }
    Ok(crds)
}

fn name(kind: Kind) -> String {
    format!("{}.{}", kind.plural, kind.group)
}

pub fn permissive(kind: Kind) -> Value {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let (mut spec, mut subresources, mut columns) = (anything.clone(), json!({}), Vec::new());
    let column = |name: &str, format: &str, path: &str| json!({"name": name, "type": format, "jsonPath": path});
    if ![kinds::MACHINE_TEMPLATE, kinds::CONFIG_TEMPLATE, kinds::ADDRESS].contains(&kind) {
        subresources["status"] = json!({});
    }
    if [kinds::DEPLOYMENT, kinds::SET, kinds::CONTROL_PLANE].contains(&kind) {
        spec["properties"] = json!({"replicas": {"type": "integer", "format": "int32"}});
        subresources["scale"] = json!({
            "specReplicasPath": ".spec.replicas",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": ".status.selector",
        });
        columns.push(column("Desired", "integer", ".spec.replicas"));
        columns.push(column("Available", "integer", ".status.availableReplicas"));
        columns.push(column("Up-to-date", "integer", ".status.upToDateReplicas"));
    }
    if [kinds::CLUSTER, kinds::DEPLOYMENT, kinds::MACHINE].contains(&kind) {
        columns.push(column("Phase", "string", ".status.phase"));
    }
    columns.push(column("Age", "date", ".metadata.creationTimestamp"));
    let short_name = match kind {
        kinds::CLUSTER => Some("cl"),
        kinds::DEPLOYMENT => Some("md"),
        kinds::SET => Some("ms"),
        kinds::MACHINE => Some("ma"),
        kinds::CONTROL_PLANE => Some("kcp"),
        _ => None,
    };
    json!({
        "apiVersion": kinds::CRD.resource().api_version, "kind": kinds::CRD.name, "metadata": {"name": name(kind)},
        "spec": {
            "group": kind.group, "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural, "shortNames": short_name.as_slice()},
            "versions": [{
                "name": kind.version, "served": true, "storage": true,
                "subresources": subresources, "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": anything}}},
            }],
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn given_definitions_win_and_built_in_ones_fill_the_gaps() {
        let directory = tempfile::tempdir().unwrap();
        let text =
            "kind: Namespace\n---\nkind: CustomResourceDefinition\nmetadata: {name: machines.cluster.x-k8s.io}\n";
        fs::write(directory.path().join("components.yaml"), text).unwrap();
        let crds = Crds::from_directories(&[directory.path().to_owned()]).unwrap();
        assert_eq!(crds.by_name.len(), kinds::CUSTOM.len());
        assert!(crds.by_name["machines.cluster.x-k8s.io"]["spec"].is_null());
        assert!(crds.origin.starts_with("1 definition from LABFORM_CRDS, and built-in ones for Cluster"));
    }

    #[test]
    fn a_directory_without_definitions_is_an_error() {
        let directory = tempfile::tempdir().unwrap();
        for path in [directory.path().to_owned(), directory.path().join("missing")] {
            assert!(matches!(Crds::from_directories(&[path]), Err(Error::Crds { .. })));
        }
    }
}
