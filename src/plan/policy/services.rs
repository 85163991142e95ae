//! What a change does to the Services of a running cluster: kube-proxy, Cilium's settings and LoadBalancer addresses.

use serde_json::Value;

use super::review::{Review, every_change};
use crate::base::diagnostic::Diagnostic;
use crate::base::json::{follow, items, text};
use crate::base::text::list;
use crate::model::capi::load_balancer_ranges;
use crate::model::chart_values::{self, is_on};
use crate::model::desired::Object;
use crate::model::kind::Kind;
use crate::model::marks;
use crate::plan::facts::{BuiltCluster, Scope};

const SKIPPED_PHASES: &str = "/spec/kubeadmConfigSpec/initConfiguration/skipPhases";

pub fn check(scope: &Scope, cluster: &BuiltCluster, review: &mut Review) {
    let key = &cluster.wanted.control_plane.key;
    let (Some(live), Some(wanted)) = (scope.find(key), cluster.object(key)) else { return };
    let mut findings = Vec::from_iter(kube_proxy(&live.body, wanted));
    let lacks_kube_proxy = is_marked(&live.body) && skips_kube_proxy(&live.body);
    let charts = cluster.objects.iter().filter(|object| object.key.kind == Kind::HelmChartProxy);
    for chart in charts.filter(|chart| chart.body["spec"]["chartName"] == "cilium") {
        findings.extend(scope.find(&chart.key).and_then(|live| cilium(&live.body, chart, lacks_kube_proxy)));
    }
    // One refusal says enough.
    if let Some(refusal) = findings.iter().find(|finding| finding.is_error()) {
        return review.report(refusal.clone(), every_change);
    }
    review.note(findings);
    review.note(dropped_addresses(scope, cluster));
}

fn skips_kube_proxy(control_plane: &Value) -> bool {
    let phases = follow(control_plane, SKIPPED_PHASES).map_or(&[][..], items);
    phases.iter().any(|phase| ["addon", "addon/all", marks::KUBE_PROXY_PHASE].contains(&text(phase)))
}

/// Whether the key says so, and not a patch.
fn is_marked(control_plane: &Value) -> bool {
    control_plane["metadata"]["annotations"][marks::KUBE_PROXY].is_string()
}

/// Only `kubeadm init` installs kube-proxy. A patch may be half of a change that a person finishes by hand.
fn kube_proxy(live: &Value, wanted: &Object) -> Option<Diagnostic> {
    let refusal = |message: &str, fix: &str| {
        let at = wanted.path.truncated(2).join("network").join("kubeProxy");
        Diagnostic::error("fixed-field", &at, message).with_fix(fix)
    };
    let unchanged = |outcome: &str, fix: &str| {
        let message = format!("`skipPhases` counts only when a cluster is created, so kube-proxy {outcome}");
        Diagnostic::warning("kube-proxy-unchanged", &wanted.path, message).with_fix(fix)
    };
    Some(match (skips_kube_proxy(live), skips_kube_proxy(&wanted.body)) {
        (false, true) if is_marked(&wanted.body) => refusal(
            "this cluster was created with kube-proxy, and `kubeProxy: false` cannot take that out",
            "remove the key, or declare a new cluster",
        ),
        (true, false) if is_marked(live) => refusal(
            "this cluster was created without kube-proxy, and nothing would install it",
            "set `kubeProxy: false` again, or declare a new cluster",
        ),
        (false, true) => unchanged(
            "stays",
            "once something else serves Services, run in the cluster: kubectl -n kube-system delete daemonset kube-proxy",
        ),
        (true, false) => unchanged(
            "does not come back",
            "if the cluster lacks it, keep what replaces it. Only a first machine that was made with the patch is replaced",
        ),
        (false, false) | (true, true) => return None,
    })
}

fn cilium(live: &Value, wanted: &Object, lacks_kube_proxy: bool) -> Option<Diagnostic> {
    let (old, new) = (chart_values::of(live)?, chart_values::of(&wanted.body)?);
    let [replaced, replaces] = [&old, &new].map(|values| is_on(&values["kubeProxyReplacement"]));
    let at = &wanted.path;
    if replaced && !replaces && lacks_kube_proxy {
        let message = "Cilium would stop replacing kube-proxy, which this cluster lacks, so no Service would work";
        return Some(Diagnostic::error("fixed-field", at, message).with_fix("set `kubeProxy: false` again"));
    }
    let restarts = live["spec"]["version"] != wanted.body["spec"]["version"]
        || is_on(&old["rollOutCiliumPods"])
        || is_on(&new["rollOutCiliumPods"]);
    let is_decided = new["rollOutCiliumPods"] == false;
    let [had_values, has_values] = [&old, &new].map(|values| values.as_object().filter(|map| !map.is_empty()));
    if !restarts && !is_decided && had_values != has_values {
        let message = "Cilium's pods read most settings when they start, and new values alone do not restart them";
        let fix = "add `rollOutCiliumPods: true` and `operator: {rollOutPods: true}` to the values of the add-on";
        return Some(Diagnostic::warning("cilium-not-restarted", at, message).with_fix(fix));
    }
    (replaced != replaces).then(|| {
        let verb = if replaces { "takes Services over from" } else { "hands Services back to" };
        let message = format!("Cilium {verb} kube-proxy, which breaks the connections that are open to them");
        Diagnostic::warning("services-interrupted", at, message).with_fix("apply this when clients can reconnect")
    })
}

fn dropped_addresses(scope: &Scope, cluster: &BuiltCluster) -> Option<Diagnostic> {
    let (wanted, path) = (&cluster.wanted.network.load_balancer, cluster.wanted.load_balancer_path());
    let live = cluster.recording_load_balancer(scope)?;
    let dropped: Vec<_> = load_balancer_ranges(live).filter(|range| !wanted.contains(range)).collect();
    let (message, fix) = if dropped.is_empty() || (wanted.is_empty() && !scope.desired.is_removed(&path)) {
        return None;
    } else if wanted.is_empty() {
        (
            format!("Services keep their addresses in {}, and nothing announces those any more", list(dropped)),
            "to free them, run in the cluster: kubectl delete ciliumloadbalancerippool labform",
        )
    } else {
        (
            format!("Services with an address in {} may get another one", list(dropped)),
            "to add addresses and move no Service, keep each range as it is and list a further one",
        )
    };
    Some(Diagnostic::warning("services-interrupted", &path, message).with_fix(fix))
}
