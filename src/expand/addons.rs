//! Helm charts, the CNI among them, as HelmChartProxies.

use serde_json::{Map, Value, json};

use super::budget::Budget;
use super::builder::Builder;
use super::load_balancer;
use super::template::template;
use crate::base::diagnostic::Diagnostic;
use crate::base::footprint;
use crate::base::path::Path;
use crate::manifest::spec::{Addon, Addons, CILIUM, release_of};
use crate::model::chart_values;
use crate::model::compatibility::CILIUM_VERSION;
use crate::model::desired::Cluster;
use crate::model::kind::Kind;
use crate::model::marks;

template! {
    HELM_CHART_PROXY = "helm-chart-proxy.yaml";
    CILIUM_VALUES = "cilium-values.yaml";
}

/// Frozen for format version 1: upgrading labform must not upgrade anybody's CNI.
const CILIUM_REPO: &str = "https://helm.cilium.io";

pub fn add(builder: &mut Builder, cluster: &Cluster) -> Result<(), Diagnostic> {
    let spec = builder.spec;
    let has_cni = spec.network.has_cilium();
    if has_cni {
        add_chart(builder, cluster, CILIUM, spec.addons.get(CILIUM), true)?;
    }
    for (name, addon) in spec.addons.iter().filter(|(name, _)| !(has_cni && *name == CILIUM)) {
        add_chart(builder, cluster, name, Some(addon), false)?;
    }
    Ok(())
}

/// The manifest's checks ensure that only the CNI falls back to Cilium's repository, chart and version.
fn add_chart(
    builder: &mut Builder,
    cluster: &Cluster,
    name: &str,
    addon: Option<&Addon>,
    is_cni: bool,
) -> Result<(), Diagnostic> {
    // The CNI keeps one path with or without an override, so dropping the override is no removal.
    let path = if is_cni { cluster.path.join("network").join("cni") } else { cluster.path.join("addons").join(name) };
    let values = if is_cni { cilium_values(builder)? } else { json!({}) };
    let target = Target {
        cluster: &cluster.name,
        label: marks::CLUSTER,
        addons: &builder.spec.addons,
        // The scheduler ignores a node that lacks a topology key, so zones count only if every worker has one.
        has_zones: builder.spec.has_zone_label()
            && !cluster.workers.is_empty()
            && cluster.workers.iter().all(|group| group.only_node().is_some()),
    };
    let proxy = target.proxy(&Chart { name, addon, is_cni, path: &path }, values, builder.budget)?;
    let after = proxy.after.iter().map(|other| builder.key(Kind::HelmChartProxy, other)).collect();
    builder.add(Kind::HelmChartProxy, &proxy.name, &path, proxy.body)?.after = after;
    Ok(())
}

/// The cluster that add-ons go to, built or attached.
pub(super) struct Target<'a> {
    pub cluster: &'a str,
    /// The Cluster has this label, with its own name as the value.
    pub label: &'a str,
    pub addons: &'a Addons,
    pub has_zones: bool,
}

pub(super) struct Chart<'a> {
    pub name: &'a str,
    pub addon: Option<&'a Addon>,
    pub is_cni: bool,
    pub path: &'a Path,
}

/// A HelmChartProxy without its metadata, and the names of those that it comes after.
pub(super) struct Proxy {
    pub name: String,
    pub body: Value,
    pub after: Vec<String>,
}

impl Target<'_> {
    /// The add-on's own values are merged over `values`.
    pub fn proxy(&self, chart: &Chart, mut values: Value, budget: &mut Budget) -> Result<Proxy, Diagnostic> {
        let Chart { name, addon, is_cni, path } = *chart;
        if let Some(addon) = addon {
            if let Some(own) = addon.values.as_ref().filter(|own| own.0.is_object()) {
                merge(&mut values, &own.0);
            }
            spread(budget, &mut values, addon, self.has_zones, path)?;
        }
        let release = release_of(self.addons, name);
        let is_awaited = || self.addons.values().flat_map(|other| &other.after).any(|awaited| **awaited == *name);
        let login = addon.and_then(|addon| addon.credentials_secret.as_deref());
        let authority = addon.and_then(|addon| addon.ca_secret.as_deref());
        let body = HELM_CHART_PROXY.fill(&json!({
            "selector": {self.label: self.cluster},
            "release": release,
            "repo": addon.and_then(|addon| addon.repo.as_deref()).unwrap_or(CILIUM_REPO),
            "chart": addon.and_then(|addon| addon.chart.as_deref()).unwrap_or(CILIUM),
            "version": addon.and_then(|addon| addon.version.as_deref()).unwrap_or(CILIUM_VERSION),
            "namespace": addon.and_then(|addon| addon.namespace.as_deref()).unwrap_or(if is_cni { "kube-system" } else { release }),
            "wait": addon.and_then(|addon| addon.wait).unwrap_or_else(is_awaited).then_some(true),
            "credentials": login.map(|name| json!({"secret": {"name": name}, "key": "config.json"})),
            "caSecret": authority,
            "values": values_template(&values, [login, authority]),
        }))?;
        // Named after its release, a proxy stays the same object when its add-on is renamed.
        let object_name = |addon: &str| format!("{}-{}", self.cluster, release_of(self.addons, addon));
        let prerequisites = addon.iter().flat_map(|addon| &addon.after);
        budget.add_references(prerequisites.clone().count(), path)?;
        Ok(Proxy { name: object_name(name), body, after: prerequisites.map(|other| object_name(other)).collect() })
    }
}

/// The provider passes new Secrets on to a release only when this text changes too, so a comment names them. Helm
/// compares the parsed values, and upgrades nothing for a comment.
fn values_template(values: &Value, secrets: [Option<&str>; 2]) -> Option<String> {
    let named = ["credentialsSecret", "caSecret"].into_iter().zip(secrets);
    let comments: String = named.filter_map(|(key, secret)| Some(format!("# {key} is {}\n", secret?))).collect();
    let has_values = values.as_object().is_some_and(|values| !values.is_empty());
    (has_values || !comments.is_empty()).then(|| comments + &chart_values::to_template(values))
}

fn cilium_values(builder: &Builder) -> Result<Value, Diagnostic> {
    let mut values = load_balancer::cilium_values(builder.spec)?;
    let dual_stack = builder.spec.network.is_dual_stack().then_some(true);
    merge(&mut values, &CILIUM_VALUES.fill(&json!({"dualStack": dual_stack}))?);
    Ok(values)
}

/// Unlike a merge patch this keeps nulls, with which Helm removes a chart's default.
pub(super) fn merge(base: &mut Value, overlay: &Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            overlay.iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, overlay) => overlay.clone_into(base),
    }
}

fn spread(
    budget: &mut Budget,
    values: &mut Value,
    addon: &Addon,
    has_zones: bool,
    path: &Path,
) -> Result<(), Diagnostic> {
    let keys = ["kubernetes.io/hostname"].into_iter().chain(has_zones.then_some(marks::ZONE_LABEL));
    let mut bytes = 0;
    for (place, labels) in addon.spread.iter() {
        let constraint = |key| {
            json!({
                "maxSkew": 1,
                "topologyKey": key,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": **labels},
            })
        };
        let constraints = json!({"topologySpreadConstraints": keys.clone().map(constraint).collect::<Vec<_>>()});
        let parents = place.rsplit('.').filter(|key| !key.is_empty());
        let nested = parents.fold(constraints, |inner, key| Map::from_iter([(key.to_owned(), inner)]).into());
        bytes += footprint::of(&nested).bytes;
        budget.check_object(bytes, path)?;
        merge(values, &nested);
    }
    Ok(())
}
