//! The checks that need nothing but the file.

mod addons;
mod attached;
mod autoscaler;
mod budgets;
mod machines;
mod names;
mod network;
mod paths;
mod templates;

use super::{resolve, spec};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::desired;

const MAX_GROUPS: usize = 5000;

/// Resolves the clusters, and reports what is wrong with the lab.
pub fn lab(lab: &spec::Lab) -> (Vec<desired::Cluster>, Vec<Diagnostic>) {
    let mut found = Vec::new();
    let pools = lab.clusters.values().flat_map(|cluster| cluster.pools.values());
    let groups: usize = pools.map(|pool| pool.per_node.len().max(1)).sum();
    let groups = groups + lab.attached.values().map(|cluster| cluster.pools.len().max(1)).sum::<usize>();
    if groups.max(lab.clusters.len()) > MAX_GROUPS {
        let message = format!("the lab has more than the limit of {MAX_GROUPS} groups");
        found.error("limit", &Path::parse("clusters"), message, "split it into several labs");
        return (Vec::new(), found);
    }
    templates::check(lab, &mut found);
    network::check(lab, &mut found);
    let mut clusters = Vec::new();
    for (name, cluster) in lab.clusters.iter() {
        let path = Path::parse("clusters").join(name);
        machines::check(lab, cluster, &path, &mut found);
        addons::check(cluster, &path, &mut found);
        if let Some(resolved) = resolve::cluster(lab, name, cluster, &mut found) {
            budgets::check(cluster, &resolved, &mut found);
            autoscaler::check(cluster, &resolved, &mut found);
            clusters.push(resolved);
        }
    }
    attached::check(lab, &mut found);
    names::check(lab, &clusters, &mut found);
    paths::check(lab, &mut found);
    (clusters, found)
}

/// Shorthand for the checks, each of whose findings has a fix.
trait Findings {
    fn error(&mut self, code: &'static str, path: &Path, message: impl Into<String>, fix: impl Into<String>);
    fn warning(&mut self, code: &'static str, path: &Path, message: impl Into<String>, fix: impl Into<String>);
}

impl Findings for Vec<Diagnostic> {
    fn error(&mut self, code: &'static str, path: &Path, message: impl Into<String>, fix: impl Into<String>) {
        self.push(Diagnostic::error(code, path, message).with_fix(fix));
    }

    fn warning(&mut self, code: &'static str, path: &Path, message: impl Into<String>, fix: impl Into<String>) {
        self.push(Diagnostic::warning(code, path, message).with_fix(fix));
    }
}
