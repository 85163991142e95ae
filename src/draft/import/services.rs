//! The keys behind a cluster's Services, volumes and plain objects.

use serde_json::{Map, Value, json};

use super::source::{Source, chart_of, has_our_cni};
use super::{Draft, compact, items};
use crate::model::capi::load_balancer_ranges;
use crate::model::chart_values::{self, is_on};
use crate::model::entry::{Record, set_name};
use crate::model::kind::Kind;
use crate::model::marks;

/// Where a patch has taken kube-proxy out, the key would also change the values of labform's Cilium.
pub fn lacks_kube_proxy(source: &Source) -> bool {
    let group = &source.control_plane;
    group.object.annotation(marks::KUBE_PROXY).is_some()
        || (group.config["initConfiguration"]["skipPhases"] == json!([marks::KUBE_PROXY_PHASE]) && !has_our_cni(source))
}

pub fn load_balancer(source: &Source, draft: &mut Draft) -> Option<Value> {
    let addresses: Vec<String> = load_balancer_ranges(source.infrastructure).map(|range| range.to_string()).collect();
    let values = chart_values::of(&chart_of(source, &["network", "cni"]).filter(|_| !addresses.is_empty())?.body)?;
    if is_on(&values["l2announcements"]["enabled"]) {
        return Some(json!({"addresses": addresses}));
    }
    let message = "`network.loadBalancer` is not in the file: its BGP peers are in a Secret, which is never read";
    let fix = format!("before you apply, add it with its `bgp` and `addresses: [{}]`", addresses.join(", "));
    draft.warn("import-left-out", message, fix);
    None
}

/// All of the chart's values are stated. Those that the other keys give are taken out later.
pub fn volumes(source: &Source) -> Option<Value> {
    let chart = chart_of(source, &["volumes"])?;
    let values = chart_values::of(&chart.body)?;
    let classes = items(&values["storageClass"]);
    let storage = |class: &Value| Some((class["name"].as_str()?.to_owned(), class["storage"].clone()));
    let is_default = |class: &&Value| is_on(&class["annotations"]["storageclass.kubernetes.io/is-default-class"]);
    Some(compact(json!({
        "region": values["node"]["nodeSelector"][marks::REGION_LABEL],
        "configSecret": values["existingConfigSecret"],
        "classes": classes.iter().filter_map(storage).collect::<Map<_, _>>(),
        "defaultClass": classes.iter().find(is_default).map(|class| &class["name"]),
        "version": chart.body["spec"]["version"],
        "values": values,
    })))
}

/// The files that labform has installed. Their content is in Secrets, so only their names can be told.
pub fn manifests(source: &Source, draft: &mut Draft) -> Vec<String> {
    let path = source.path.join("manifests");
    let records = source.get(Kind::ClusterResourceSet, &set_name(source.name())).map(Record::all).unwrap_or_default();
    let listed = records.into_values().filter(|record| record.path == path.to_string());
    let mut files: Vec<String> = listed.map(|record| record.entry.source).collect();
    files.sort();
    if !files.is_empty() {
        let message = "`manifests` names the files that are installed, and they were not compared";
        draft.warn("import-files", message, "keep this file where the former one was, beside them");
    }
    files
}
