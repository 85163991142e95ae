//! Helm charts, the CNI among them, as HelmChartProxies.

use serde_json::{Map, Value, json};

use super::builder::Builder;
use super::load_balancer;
use super::template::template;
use crate::base::diagnostic::Diagnostic;
use crate::base::footprint;
use crate::base::path::Path;
use crate::manifest::spec::{Addon, CILIUM};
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
    let mut values = if is_cni { cilium_values(builder)? } else { json!({}) };
    if let Some(addon) = addon {
        if let Some(own) = addon.values.as_ref().filter(|own| own.0.is_object()) {
            merge(&mut values, &own.0);
        }
        spread(builder, &mut values, addon, cluster, &path)?;
    }
    let has_values = values.as_object().is_some_and(|values| !values.is_empty());
    let body = HELM_CHART_PROXY.fill(&json!({
        "cluster": cluster.name,
        "release": name,
        "repo": addon.and_then(|addon| addon.repo.as_deref()).unwrap_or(CILIUM_REPO),
        "chart": addon.and_then(|addon| addon.chart.as_deref()).unwrap_or(CILIUM),
        "version": addon.and_then(|addon| addon.version.as_deref()).unwrap_or(CILIUM_VERSION),
        "namespace": addon.and_then(|addon| addon.namespace.as_deref()).unwrap_or(if is_cni { "kube-system" } else { name }),
        "values": has_values.then(|| chart_values::to_template(&values)),
    }))?;
    let object_name = |addon: &str| format!("{}-{addon}", cluster.name);
    let prerequisites = addon.iter().flat_map(|addon| &addon.after);
    builder.budget.add_references(prerequisites.clone().count(), &path)?;
    let after = prerequisites.map(|other| builder.key(Kind::HelmChartProxy, &object_name(other))).collect();
    builder.add(Kind::HelmChartProxy, &object_name(name), &path, body)?.after = after;
    Ok(())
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
    builder: &mut Builder,
    values: &mut Value,
    addon: &Addon,
    cluster: &Cluster,
    path: &Path,
) -> Result<(), Diagnostic> {
    // The scheduler ignores a node that lacks a topology key, so zones count only if every worker has one.
    let has_zones = !cluster.workers.is_empty() && cluster.workers.iter().all(|group| group.only_node().is_some());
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
        builder.budget.check_object(bytes, path)?;
        merge(values, &nested);
    }
    Ok(())
}
