//! Which lab a command is about: that of the manifest, or one that is found among the live objects.

use std::collections::BTreeSet;
use std::path::{Path as FilePath, PathBuf};

use clap::ValueHint;

use super::connection;
use super::manifest::{self, DEFAULT_FILE, Loaded};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::{closest, count, list};
use crate::kubernetes::{self, Kubernetes};
use crate::manifest::spec::is_node_name;
use crate::model::status::{FoundLabs, LabCluster};

#[derive(clap::Args)]
#[group(id = "which-lab")]
pub struct Args {
    /// The manifest; - reads standard input. Without a valid one, the lab is found by its label [default: lab.yaml]
    #[arg(short, long, value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// Find this lab by its label, and read no manifest
    #[arg(long, value_name = "NAME")]
    lab: Option<String>,
    /// Look for the lab only in this namespace, and read no manifest
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_valid = is_node_name(text) && !text.contains(char::is_uppercase);
    is_valid.then(|| text.to_owned()).ok_or("a namespace has up to 63 lower-case letters, digits and hyphens")
}

pub enum Choice<'a> {
    Manifest(Box<Loaded>),
    Search(Search<'a>),
}

pub struct Search<'a> {
    args: &'a Args,
    /// Why the manifest cannot be used. Empty if there is none.
    pub manifest_faults: Vec<Diagnostic>,
}

impl Args {
    /// The lab and the namespace, as far as the flags name them.
    pub fn named(&self) -> (Option<&str>, Option<&str>) {
        (self.lab.as_deref(), self.namespace.as_deref())
    }

    /// Fails only on a file that was named and does not exist: that is a slip, and another lab is not what was meant.
    pub fn choose(&self) -> Result<Choice<'_>, Vec<Diagnostic>> {
        let search = |manifest_faults| Ok(Choice::Search(Search { args: self, manifest_faults }));
        let file = self.file.clone().unwrap_or_else(|| DEFAULT_FILE.into());
        let is_missing = file != FilePath::new("-") && matches!(file.try_exists(), Ok(false));
        if self.lab.is_some() || self.namespace.is_some() || (is_missing && self.file.is_none()) {
            return search(Vec::new());
        }
        match (manifest::Args { file }).load() {
            Ok(loaded) => Ok(Choice::Manifest(Box::new(loaded))),
            Err(findings) if is_missing => Err(findings),
            Err(findings) => search(findings),
        }
    }
}

impl Choice<'_> {
    /// To the lab's management cluster.
    pub async fn connect(&self, connection: &connection::Args) -> Result<Kubernetes, Vec<Diagnostic>> {
        let kubernetes = match self {
            Choice::Manifest(loaded) => connection.kubernetes_of(&loaded.target.lab).await,
            Choice::Search(search) => search.connect(connection).await,
        };
        kubernetes.map_err(|error| manifest::fatal("kubernetes-unconfigured", error))
    }
}

impl Search<'_> {
    pub async fn connect(&self, connection: &connection::Args) -> Result<Kubernetes, kubernetes::Error> {
        connection.kubernetes_by_name(self.args.lab.as_deref()).await
    }

    /// The clusters of the labs that the flags allow: one at least.
    pub async fn clusters(&self, kubernetes: &Kubernetes) -> Result<Vec<LabCluster>, Diagnostic> {
        let FoundLabs { mut clusters, within } =
            kubernetes.find_labs(self.args.namespace.as_deref()).await.map_err(|error| {
                let fix = match error.is_unauthorized() {
                    true => "name the lab's namespace with --namespace",
                    false => "check KUBECONFIG and --context; `labform doctor` tests the connection",
                };
                Diagnostic::error("kubernetes-unreadable", &Path::root(), format!("cannot look for labs: {error}"))
                    .with_fix(fix)
            })?;
        let names: BTreeSet<String> = clusters.iter().map(|found| found.lab.clone()).collect();
        clusters.retain(|found| self.args.lab.as_ref().is_none_or(|lab| *lab == found.lab));
        if !clusters.is_empty() {
            return Ok(clusters);
        }
        let place = match &within {
            Some(namespace) => format!("the namespace {namespace} at {}", kubernetes.server()),
            None => format!("the management cluster at {}", kubernetes.server()),
        };
        let message = match &self.args.lab {
            Some(lab) => format!("{place} has no lab `{lab}`{}", hint(lab, names.iter().map(String::as_str))),
            None if self.args.namespace.is_some() => format!("{place} has no lab"),
            None => format!("there is no usable manifest, and {place} has no lab"),
        };
        let fix = match within {
            Some(_) => "name the lab's namespace with --namespace, or its manifest with -f FILE",
            None => "check KUBECONFIG and --context, or name the manifest with -f FILE",
        };
        Err(Diagnostic::error("lab-not-found", &Path::root(), message).with_fix(fix))
    }

    /// The one cluster of this name.
    pub async fn cluster(&self, kubernetes: &Kubernetes, name: &str) -> Result<LabCluster, Diagnostic> {
        let all = self.clusters(kubernetes).await?;
        match &all.iter().filter(|found| found.cluster.name == name).collect::<Vec<_>>()[..] {
            [found] => Ok((*found).clone()),
            [] => {
                let names: BTreeSet<&str> = all.iter().map(|found| found.cluster.name.as_str()).collect();
                let owner = match Vec::from_iter(labs(&all))[..] {
                    [(lab, _)] => format!("the lab {lab}"),
                    _ => "the management cluster".to_owned(),
                };
                let message = format!("{owner} has no cluster `{name}`{}", hint(name, names.iter().copied()));
                Err(Diagnostic::error("cluster-not-found", &Path::root(), message))
            }
            found => Err(several(&labs(found.iter().copied()), &format!("have a cluster `{name}`"))),
        }
    }

    /// The finding, after the manifest's own.
    pub fn failure(&self, finding: Diagnostic) -> Vec<Diagnostic> {
        [&self.manifest_faults[..], &[finding]].concat()
    }

    /// What to tell a person who may think that the manifest was read.
    pub fn note(&self, lab: &str, namespace: &str) -> Option<String> {
        let reason = match self.manifest_faults.is_empty() {
            _ if self.args.lab.is_some() || self.args.namespace.is_some() => return None,
            true => format!("There is no {DEFAULT_FILE} here"),
            false => "The manifest is not valid".to_owned(),
        };
        Some(format!("{reason}, so this is about the lab {lab}, found by its label in the namespace {namespace}.\n"))
    }
}

/// Each lab's name and namespace.
pub fn labs<'a>(clusters: impl IntoIterator<Item = &'a LabCluster>) -> BTreeSet<(&'a str, &'a str)> {
    clusters.into_iter().map(|found| (found.lab.as_str(), found.namespace.as_str())).collect()
}

pub fn several(labs: &BTreeSet<(&str, &str)>, predicate: &str) -> Diagnostic {
    let choices: String =
        labs.iter().map(|(lab, namespace)| format!("\n--lab {lab} --namespace {namespace}")).collect();
    Diagnostic::error("several-labs", &Path::root(), format!("{} {predicate}", count(labs.len(), "lab")))
        .with_fix(format!("choose one:{choices}"))
}

/// The end of a sentence that says that `name` is not among `names`.
pub fn hint<'a>(name: &str, names: impl Iterator<Item = &'a str> + Clone) -> String {
    match closest(name, names.clone()) {
        Some(meant) => format!("; did you mean `{meant}`?"),
        None if names.clone().next().is_none() => String::new(),
        None => format!("; it has {}", list(names)),
    }
}
