//! The names that objects get: their length, and collisions among them.

use std::collections::BTreeMap;

use super::Findings;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::manifest::resolve::autoscaler_name;
use crate::manifest::spec::{self, CILIUM};
use crate::model::desired::Cluster;
use crate::model::volumes;

/// These names are label values too.
const LONGEST: usize = 63;
/// A MachineSet adds 6 characters and a Machine 6 more; past 63 Cluster API cuts the name.
const LONGEST_KEPT_WHOLE: usize = 51;

pub fn check(lab: &spec::Lab, clusters: &[Cluster], found: &mut Vec<Diagnostic>) {
    // A control plane and a group cannot share a name either, since their health checks and templates would.
    let mut groups = BTreeMap::new();
    let mut addons: BTreeMap<&str, _> = BTreeMap::new();
    for cluster in clusters {
        if autoscaler_name(&cluster.name).len() > LONGEST {
            let longest = LONGEST - autoscaler_name("").len();
            found.error(
                "name-too-long",
                &cluster.path,
                format!("a cluster's name has at most {longest} characters"),
                "shorten it",
            );
            continue;
        }
        for group in cluster.groups() {
            let (name, fix) = (&group.key.name, "shorten the names that it is made of, or set `objectName`");
            if name.len() > LONGEST {
                found.error("name-too-long", &group.path, format!("`{name}` is longer than {LONGEST} characters"), fix);
            } else if name.len() > LONGEST_KEPT_WHOLE {
                let message =
                    format!("`{name}` is longer than {LONGEST_KEPT_WHOLE} characters, so its machines get cut names");
                found.warning("name-too-long", &group.path, message, fix);
            }
            claim(&mut groups, name.clone(), &group.path, "rename one, or give one an `objectName`", found);
        }
        let Some(spec) = lab.clusters.get(&cluster.name) else { continue };
        let cni = Some(CILIUM).filter(|_| spec.network.has_cilium() && !spec.addons.contains_key(CILIUM));
        let built_in = cni.into_iter().chain(spec.volumes.as_ref().map(|_| volumes::CHART));
        let proxies = addons.entry(lab.namespace()).or_default();
        claim_addons(proxies, &cluster.name, &cluster.path, &spec.addons, built_in, found);
    }
    for (name, cluster) in lab.attached.iter() {
        let proxies = addons.entry(cluster.namespace.as_deref().unwrap_or(lab.namespace())).or_default();
        claim_addons(proxies, name, &Path::parse("attached").join(name), &cluster.addons, None, found);
    }
}

/// A HelmChartProxy is named after its cluster and its release.
fn claim_addons<'a>(
    taken: &mut BTreeMap<String, Path>,
    cluster: &str,
    cluster_path: &Path,
    addons: &'a spec::Addons,
    built_in: impl IntoIterator<Item = &'a str>,
    found: &mut Vec<Diagnostic>,
) {
    for addon in built_in.into_iter().chain(addons.keys().map(String::as_str)) {
        let (name, path) =
            (format!("{cluster}-{}", spec::release_of(addons, addon)), cluster_path.join("addons").join(addon));
        if name.len() > LONGEST {
            found.error("name-too-long", &path, format!("`{name}` is longer than {LONGEST} characters"), "shorten it");
        }
        claim(taken, name, &path, "give one another name or `release`", found);
    }
}

fn claim(taken: &mut BTreeMap<String, Path>, name: String, path: &Path, fix: &str, found: &mut Vec<Diagnostic>) {
    if let Some(other) = taken.insert(name.clone(), path.clone()) {
        found.error("name-collision", path, format!("this and `{other}` would both be named `{name}`"), fix);
    }
}
