//! Add-ons, and the order among them.

use super::Findings;
use super::order::Order;
use crate::base::credentials::masked;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::version::Version;
use crate::base::yaml::MAX_DEPTH;
use crate::manifest::resolve::unknown_reference;
use crate::manifest::spec::{self, CILIUM};
use crate::model::compatibility::CILIUM_VERSION;
use crate::model::desired::Cluster;

const LONGEST_RELEASE_NAME: usize = 53;
/// A minor version of Cilium, and the newest of Kubernetes that it is tested with.
const CILIUM_TESTED: (u32, u32) = (19, 35);

pub fn check(addons: &spec::Addons, has_cni: bool, cluster_path: &Path, found: &mut Vec<Diagnostic>) {
    let is_cni = |name: &str| name == CILIUM && has_cni;
    let section = cluster_path.join("addons");
    let order =
        Order::new(addons.iter().flat_map(|(name, addon)| addon.after.iter().map(|other| (name.as_str(), &**other))));
    for (name, addon) in addons.iter() {
        let path = section.join(name);
        let required =
            [("repo", addon.repo.is_none()), ("chart", addon.chart.is_none()), ("version", addon.version.is_none())];
        for (key, _) in required.iter().filter(|(_, is_missing)| *is_missing && !is_cni(name)) {
            found.error(
                "missing-key",
                &path,
                format!("`{path}` lacks `{key}`"),
                "an add-on states its `repo`, `chart` and `version`",
            );
        }
        if spec::release_of(addons, name).len() > LONGEST_RELEASE_NAME {
            let fix = "shorten it, or give a shorter `release`";
            found.error("name-too-long", &path, "Helm takes release names of up to 53 characters", fix);
        }
        check_source(addon, &path, found);
        if addon.values.as_ref().is_some_and(|values| !values.0.is_object() && !values.0.is_null()) {
            found.error(
                "wrong-type",
                &path.join("values"),
                "Helm values are a map",
                "write them as YAML, with no `|` before them",
            );
        }
        for (place, _) in addon.spread.iter().filter(|(_, labels)| labels.is_empty()) {
            let fix = "give the labels of its pods, such as `{app.kubernetes.io/component: scaler}`";
            found.error("missing-key", &path.join("spread").join(place), "this does not say which pods to spread", fix);
        }
        for place in
            addon.spread.keys().filter(|place| place.split('.').filter(|key| !key.is_empty()).count() > MAX_DEPTH)
        {
            let message = format!("this place in the values is deeper than the limit of {MAX_DEPTH}");
            found.error(
                "limit",
                &path.join("spread").join(place),
                message,
                "give the chart's own key, such as `controller`",
            );
        }
        let later = order.followers(name);
        for (i, other) in addon.after.iter().enumerate() {
            if found.is_full() {
                return;
            }
            let at = path.join("after").join(i);
            if is_cni(name) {
                found.error(
                    "addon-cycle",
                    &at,
                    "no add-on gets ready without the CNI, so the CNI cannot wait for one",
                    "remove `after`",
                );
            } else if !addons.contains_key(&**other) && !is_cni(other) {
                found.add(unknown_reference(&at, other, &section.to_string(), addons.keys()));
            } else if later.contains(&**other) {
                found.error(
                    "addon-cycle",
                    &at,
                    format!("`{name}` and `{other}` wait for each other"),
                    "remove one `after`",
                );
            }
        }
    }
}

fn check_source(addon: &spec::Addon, path: &Path, found: &mut Vec<Diagnostic>) {
    let oci = addon.repo.as_deref().filter(|repo| repo.starts_with("oci://")).map(|repo| repo.trim_end_matches('/'));
    // The provider puts the chart's name into an object's name, and reports nothing when the API server refuses that.
    if let Some(chart) = addon.chart.as_deref().filter(|chart| chart.contains('/')) {
        let chart = chart.trim_end_matches('/');
        let (prefix, name) = chart.rsplit_once('/').unwrap_or(("", chart));
        let repo = match oci {
            _ if prefix.starts_with("oci://") => Some(prefix.to_owned()),
            Some(repo) if !prefix.is_empty() && !repo.ends_with(&format!("/{prefix}")) => {
                Some(format!("{repo}/{prefix}"))
            }
            _ => None,
        };
        let repo = repo.map(|repo| format!("`repo: {}` and ", masked(&repo))).unwrap_or_default();
        let message = "a chart's name has no `/`, and the Helm provider would never install this one";
        found.error("invalid-value", &path.join("chart"), message, format!("write {repo}`chart: {}`", masked(name)));
    }
    let secrets = [("credentialsSecret", &addon.credentials_secret), ("caSecret", &addon.ca_secret)];
    for (key, _) in secrets.into_iter().filter(|(_, secret)| secret.is_some() && oci.is_none()) {
        let message = format!("the Helm provider uses `{key}` only for an OCI registry");
        let fix = "push the chart to one with `helm push`, and give its `oci://` URL as `repo`";
        found.error("conflicting-keys", &path.join(key), message, fix);
    }
}

pub fn check_cni(spec: &spec::Cluster, cluster: &Cluster) -> Option<Diagnostic> {
    let addon = spec.addons.get(CILIUM);
    let stated = addon.and_then(|addon| addon.version.as_deref());
    let cilium: Version = stated.unwrap_or(CILIUM_VERSION).parse().ok()?;
    let (minor, (tested_cilium, newest)) = (cluster.control_plane.version.minor, CILIUM_TESTED);
    let is_cilium =
        spec.network.has_cilium() && addon.and_then(|addon| addon.chart.as_deref()).unwrap_or(CILIUM) == CILIUM;
    (is_cilium && cilium.major == 1 && cilium.minor <= tested_cilium && minor > newest).then(|| {
        let key = cluster.path.join("addons").join(CILIUM).join("version");
        let at = if stated.is_some() { key.clone() } else { cluster.path.join("template") };
        let message = format!("Cilium 1.{} is not tested with Kubernetes 1.{minor}", cilium.minor);
        let fix = format!("set `{key}` to a release that lists 1.{minor}; 1.{tested_cilium} goes up to 1.{newest}");
        Diagnostic::warning("untested-version", &at, message).with_fix(fix)
    })
}
