//! The add-ons of a cluster, built or attached.

use serde_json::Value;

use super::{state_of, unreported};
use crate::base::json::text;
use crate::base::path::Path;
use crate::model::addon::{live_proxy, why_not_ready};
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::live::{Live, LiveObject, Presence};
use crate::model::status::{Addon, Condition};

/// Those that the manifest gives the cluster at this path.
pub fn declared(desired: &Desired, live: &Live, cluster: &Path) -> Vec<Addon> {
    let charts = desired.objects.iter().filter(|it| it.key.kind == Kind::HelmChartProxy && cluster.covers(&it.path));
    charts.map(|chart| addon(live_proxy(live, &desired.lab, chart), &chart.body)).collect()
}

/// Those that the lab has made for it.
pub fn found(lab: &str, live: &Live, cluster: &Path) -> Vec<Addon> {
    let is_its =
        |chart: &&LiveObject| chart.belongs_to(lab) && chart.recorded_path().is_some_and(|own| cluster.covers(&own));
    live.all(Kind::HelmChartProxy).filter(is_its).map(|chart| addon(Presence::Present(chart), &chart.body)).collect()
}

/// `wanted` stands in while there is no live object.
fn addon(proxy: Presence<&LiveObject>, wanted: &Value) -> Addon {
    let spec = &proxy.present().map_or(wanted, |live| &live.body)["spec"];
    let state = state_of(proxy, |live| match why_not_ready(live) {
        None => Condition::healthy("ready"),
        Some(_) if live.body["status"].is_null() => unreported(),
        Some(why) => Condition::unhealthy("not-ready", why.to_string()),
    });
    Addon { name: text(&spec["releaseName"]).to_owned(), version: text(&spec["version"]).to_owned(), state }
}
