//! What an update does to the lab, and above all which machines it makes Cluster API replace.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::compare::Difference;
use crate::base::json::{escaped, follow, items};
use crate::model::capi::{Machine, RENEWAL_DAYS, is_on_delete};
use crate::model::kind::{Kind, KindRole, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::plan::{Cause, Impact, Loss};
use crate::plan::facts::Scope;

/// The add-on provider uninstalls a release when one of these changes.
const RELEASE_IDENTITY: [&str; 4] = ["chartName", "repoURL", "releaseName", "namespace"];
const GROUP_CAUSES: [&str; 5] = [
    "/spec/template/spec/version",
    "/spec/template/spec/infrastructureRef",
    "/spec/template/spec/bootstrap",
    "/spec/template/spec/failureDomain",
    ROLLOUT_AFTER,
];
const CONTROL_PLANE_CAUSES: [&str; 4] =
    ["/spec/version", "/spec/machineTemplate/spec/infrastructureRef", "/spec/kubeadmConfigSpec", ROLLOUT_AFTER];
const ROLLOUT_AFTER: &str = "/spec/rollout/after";
/// Only the first machine of a cluster is made from it.
const INIT: &str = "/spec/kubeadmConfigSpec/initConfiguration";
/// The parts of `kubeadmConfigSpec` that the control plane's controller does not compare.
const NOT_COMPARED: [&str; 3] =
    ["/clusterConfiguration/dns", "/joinConfiguration/discovery", "/timeouts/controlPlaneComponentHealthCheckSeconds"];

pub fn causes_rollout(kind: Kind, difference: &Difference) -> bool {
    let causes: &[&str] = match kind.role() {
        KindRole::Group => &GROUP_CAUSES,
        KindRole::ControlPlane => &CONTROL_PLANE_CAUSES,
        KindRole::Cluster | KindRole::Template | KindRole::Payload | KindRole::Support | KindRole::ReadOnly => &[],
    };
    let is_withdrawn = difference.at.starts_with("/spec/rollout/") && difference.to.is_none();
    causes.iter().any(|cause| difference.at.starts_with(cause))
        && !is_withdrawn
        && !NOT_COMPARED.iter().any(|part| difference.at.contains(part))
}

pub fn stated_count(body: &Value) -> Option<u32> {
    body["spec"]["replicas"].as_u64()?.try_into().ok()
}

/// Of a new count for a group. Cluster API chooses which machines a lower one removes.
pub fn resizing(scope: &Scope, group: &ObjectKey, from: u32, to: u32) -> Vec<Impact> {
    let loss = || Impact::Loses(Loss::down_to(Cause::ScaleDown, scope.machines.staying(group), from, to));
    [Impact::Resizes { from, to }].into_iter().chain((to < from).then(loss)).collect()
}

/// `outcome` is the object as the update would leave it.
pub fn of_update(scope: &Scope, live: &LiveObject, outcome: &Value, differences: &[Difference]) -> Vec<Impact> {
    let changed = |ending: &str| differences.iter().find(|difference| difference.at.ends_with(ending));
    let mut impacts = Vec::new();
    match live.key.kind.role() {
        KindRole::Group | KindRole::ControlPlane => {
            impacts = replacements(scope, live, outcome, differences);
            let from = live.count().unwrap_or_else(|| scope.machines.seen(&live.key).len() as u32);
            let to = stated_count(outcome).filter(|to| *to != from);
            impacts.extend(to.into_iter().flat_map(|to| resizing(scope, &live.key, from, to)));
            let number = |value: Option<&Value>| value?.as_str()?.parse::<u32>().ok();
            let min = changed(&escaped(marks::MIN_SIZE));
            // A fixed group's count is its minimum.
            let is_lower = |min: &&Difference| number(min.to) < number(min.from).or(Some(from));
            impacts.extend(min.filter(is_lower).map(|_| Impact::LowersMin));
            impacts.extend(changed("/spec/version").map(|_| Impact::ChangesVersion));
        }
        KindRole::Cluster => impacts.extend(changed("Config/addresses").map(|_| Impact::ChangesAddresses)),
        KindRole::Payload => {
            impacts.push(Impact::ChangesPayload);
            let differs = |key: &&str| live.body["spec"][key] != outcome["spec"][key];
            impacts.extend(RELEASE_IDENTITY.into_iter().find(differs).map(Impact::Reinstalls));
        }
        KindRole::Support => {
            let images = |containers: Option<&Value>| -> Vec<Value> {
                containers.into_iter().flat_map(items).map(|container| container["image"].clone()).collect()
            };
            let containers = changed("/spec/containers").filter(|all| images(all.from) != images(all.to));
            impacts.extend(containers.map(|_| Impact::ChangesVersion));
            impacts.extend(changed(&escaped(marks::SHAPES)).map(|_| Impact::RestartsAutoscaler));
            impacts.extend(changed("/spec/addresses").map(|_| Impact::ChangesAddresses));
        }
        KindRole::Template | KindRole::ReadOnly => {}
    }
    impacts
}

fn replacements(scope: &Scope, live: &LiveObject, outcome: &Value, differences: &[Difference]) -> Vec<Impact> {
    let kind = live.key.kind;
    let causes: Vec<&str> = differences.iter().filter(|d| causes_rollout(kind, d)).map(|d| d.at.as_str()).collect();
    let machines = scope.machines.of(&live.key);
    let those = |is_meant: &dyn Fn(&Machine) -> bool| {
        let staying = machines?.iter().filter(|machine| !machine.object.is_terminating());
        Some(staying.filter(|machine| is_meant(machine)).map(Machine::for_plan).collect::<Vec<_>>())
    };
    // After a revert, the machines that the unfinished rollout had not reached are right again. Only the version and
    // the template names tell us so.
    let is_traceable = causes.iter().all(|at| at.ends_with("/version") || at.ends_with("Ref/name"));
    let is_outdated = |machine: &Machine| !(is_traceable && machine.is_made_from(kind, outcome) == Some(true));
    let renewal = Renewal::set_by(scope, live, outcome, differences);
    let is_due = |machine: &Machine| renewal.is_some_and(|renewal| renewal.is_due(machine, scope.now));

    let mut impacts = Vec::new();
    let replacing = |machines| Impact::Loses(Loss::all(Cause::Replace, machines));
    if is_on_delete(outcome) {
        if !causes.is_empty() {
            impacts.extend([replacing(Some(Vec::new())), Impact::LeavesBehind(those(&is_outdated))]);
        }
    } else if !causes.is_empty() && causes.iter().all(|at| at.starts_with(INIT)) && renewal.is_none() {
        // Which machine is the first, if that still exists, only its KubeadmConfig tells.
        let first = Loss { cause: Cause::Replace, among: those(&|_| true), at_most: Some(1) };
        impacts.extend((!starts_as_it_joins(&live.body)).then_some(Impact::Loses(first)));
    } else if !causes.is_empty() {
        // Until this write lands, Cluster API goes on making machines of the present shape, up to the group's count.
        let loss = |lost| Impact::Loses(Loss::down_to(Cause::Replace, Some(lost), live.replicas(), 0));
        impacts.push(those(&|machine| is_outdated(machine) || is_due(machine)).map_or(replacing(None), loss));
    } else if is_on_delete(&live.body) || renewal.is_some() {
        let lost = if renewal.is_some() { those(&is_due) } else { those(&is_outdated) };
        impacts.extend(lost.as_ref().is_none_or(|lost| !lost.is_empty()).then(|| replacing(lost)));
    }
    if let Some(first) = renewal.and_then(|renewal| machines?.iter().filter_map(|each| renewal.date(each)).min()) {
        let only_due = those(&|machine| is_due(machine) && (causes.is_empty() || !is_outdated(machine)));
        impacts.push(Impact::SchedulesRenewal { first, is_sole_cause: only_due.is_some_and(|all| !all.is_empty()) });
    }
    impacts
}

/// If so, Cluster API compares the first machine with `joinConfiguration` like any other, and keeps it.
fn starts_as_it_joins(control_plane: &Value) -> bool {
    let config = &control_plane["spec"]["kubeadmConfigSpec"];
    let (init, join) = (&config["initConfiguration"], &config["joinConfiguration"]);
    ["nodeRegistration", "patches", "skipPhases", "timeouts"].iter().all(|key| init[key] == join[key])
        && init["localAPIEndpoint"] == join["controlPlane"]["localAPIEndpoint"]
}

/// How long before they expire a control plane renews its certificates.
#[derive(Clone, Copy)]
struct Renewal(SignedDuration);

impl Renewal {
    /// If the update makes renewals come earlier. Only then can it start one.
    fn set_by(scope: &Scope, live: &LiveObject, outcome: &Value, differences: &[Difference]) -> Option<Self> {
        differences.iter().find(|difference| difference.at == RENEWAL_DAYS)?;
        let days = follow(outcome, RENEWAL_DAYS)?.as_u64()?.min(10_000);
        let is_earlier = live.number(RENEWAL_DAYS).is_none_or(|before| u64::from(before) < days);
        // Two manifests tell nothing of the machines' age.
        (is_earlier && !scope.live.is_offline()).then(|| Self(SignedDuration::from_hours(days.cast_signed() * 24)))
    }

    fn date(self, machine: &Machine) -> Option<Timestamp> {
        machine.certificates_expire()?.checked_sub(self.0).ok()
    }

    fn is_due(self, machine: &Machine, now: Timestamp) -> bool {
        self.date(machine).is_some_and(|date| date <= now)
    }
}
