//! proxmox-csi-plugin, as a HelmChartProxy.

use serde_json::json;

use super::addons::merge;
use super::builder::Builder;
use super::template::{template, without_nulls};
use crate::base::diagnostic::Diagnostic;
use crate::model::chart_values;
use crate::model::desired::Cluster;
use crate::model::kind::Kind;
use crate::model::volumes::CHART;

template! {
    PROXY = "volumes-chart.yaml";
    VALUES = "volumes-values.yaml";
}

/// Frozen for format version 1.
const CHART_VERSION: &str = "0.5.9";

pub fn add(builder: &mut Builder, cluster: &Cluster) -> Result<(), Diagnostic> {
    let Some(volumes) = &builder.spec.volumes else { return Ok(()) };
    let class = |(name, storage): (&String, _)| {
        let is_default = volumes.default_class.as_deref() == Some(name);
        let annotations = is_default.then(|| json!({"storageclass.kubernetes.io/is-default-class": "true"}));
        without_nulls(json!({"name": name, "storage": storage, "annotations": annotations}))
    };
    let mut values = VALUES.fill(&json!({
        "secret": volumes.config_secret,
        "region": volumes.region,
        "classes": volumes.classes.iter().map(class).collect::<Vec<_>>(),
    }))?;
    volumes.values.iter().filter(|own| own.0.is_object()).for_each(|own| merge(&mut values, &own.0));
    let body = PROXY.fill(&json!({
        "cluster": cluster.name,
        "chart": CHART,
        "version": volumes.version.as_deref().unwrap_or(CHART_VERSION),
        "values": chart_values::to_template(&values),
    }))?;
    let name = format!("{}-{CHART}", cluster.name);
    builder.add(Kind::HelmChartProxy, &name, &cluster.path.join("volumes"), body).map(drop)
}
