//! A running cluster stays the same cluster. It is not made a second time, and what defines it does not change.

use serde_json::Value;

use super::review::{Review, every_change, every_step};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::{count, list};
use crate::model::abandoned::AbandonedVm;
use crate::model::desired::{Cluster, Object};
use crate::model::kind::Kind;
use crate::model::marks;
use crate::model::owner::etcd_path;
use crate::model::plan::{Blocker, Fact, Impact, Step};
use crate::model::proxmox::{Guest, ProxmoxState};
use crate::plan::facts::{BuiltCluster, Scope};

pub fn check(scope: &Scope, cluster: &BuiltCluster, review: &mut Review) {
    if cluster.is_new {
        lost_cluster(scope, cluster.wanted, review);
    }
    let (control_plane, etcd) = (&cluster.wanted.control_plane.key, etcd_path(&cluster.wanted.path));
    if cluster.has_lost_control_plane(scope) && !scope.desired.is_removed(&etcd) {
        // No machine can join until it is back, and a restore needs the workers that there are.
        let is_concerned = |step: &Step| step.key() == Some(control_plane) || !step.is_harmless_repair();
        review.block(Blocker::ControlPlaneLost(control_plane.clone(), etcd), is_concerned);
    }
    fixed_fields(scope, cluster).into_iter().for_each(|refusal| review.report(refusal, every_change));
    review.refuse_each(reinstall);
}

/// What looks like a new cluster may be a running one, seen from the wrong management cluster.
fn lost_cluster(scope: &Scope, cluster: &Cluster, review: &mut Review) {
    let guests = match &*scope.live.proxmox {
        ProxmoxState::Observed(observation) => observation.guests.as_ref().map_err(String::as_str),
        ProxmoxState::Unknown(reason) => Err(reason.as_str()),
        ProxmoxState::Forbidden(..) => Err("the token may not see them"),
        ProxmoxState::Unused | ProxmoxState::Offline(_) => return,
    };
    let tag = marks::vm_tag(&scope.desired.lab, &cluster.name);
    // These were given up here, with an earlier cluster of the same name.
    let abandoned = AbandonedVm::locations(scope.live, &scope.desired.lab);
    let is_its = |vmid: u32, vm: &Guest| {
        (vm.tags.contains(&tag) || is_untagged_machine(scope, cluster, vm))
            && !abandoned.contains(&(vmid, vm.node.clone()))
    };
    let tagged: Vec<u32> = match guests {
        Ok(guests) => {
            guests.iter().filter(|(vmid, vm)| !vm.is_template && is_its(**vmid, vm)).map(|(vmid, _)| *vmid).collect()
        }
        Err(reason) => return review.block(Blocker::unknown(Fact::Guests, reason), every_step),
    };
    if !tagged.is_empty() {
        let message = format!(
            "this management cluster has no Cluster {}, but Proxmox has {} of it: {}",
            cluster.name,
            count(tagged.len(), "VM"),
            list(tagged)
        );
        let fix = format!(
            "check the context and `namespace`. If the management cluster was lost, run `labform restore` or `labform up --restore` with its backup, or delete the VMs tagged {tag}"
        );
        review.report(Diagnostic::error("cluster-elsewhere", &cluster.path, message).with_fix(fix), every_step);
    }
}

/// An adopted control plane keeps its machine template, and so its VMs lack our tag. Their names tell them.
fn is_untagged_machine(scope: &Scope, cluster: &Cluster, vm: &Guest) -> bool {
    let group = &cluster.control_plane;
    let suffix = vm.name.as_deref().and_then(|name| name.strip_prefix(&group.key.name)?.strip_prefix('-'));
    let lacks_tag = |object: &Object| {
        let tags = object.body["spec"]["template"]["spec"]["tags"].as_array();
        object.key.kind == Kind::ProxmoxMachineTemplate
            && object.path == group.path
            && !tags.is_some_and(|tags| tags.contains(&marks::vm_tag(&scope.desired.lab, &cluster.name).into()))
    };
    suffix.is_some_and(|random| random.len() == 5) && scope.desired.objects.iter().any(lacks_tag)
}

/// Upstream accepts these edits, and then does not carry them out, or breaks the cluster.
fn fixed_fields(scope: &Scope, built: &BuiltCluster) -> Vec<Diagnostic> {
    let cluster = built.wanted;
    let network = cluster.path.join("network");
    let control_plane = &cluster.control_plane.path;
    let fields = [
        (Kind::ProxmoxCluster, "/spec/controlPlaneEndpoint/host", "endpoint", control_plane.join("endpoint")),
        (Kind::Cluster, "/spec/clusterNetwork/pods/cidrBlocks/0", "pod range", network.join("pods")),
        (Kind::Cluster, "/spec/clusterNetwork/services/cidrBlocks/0", "service range", network.join("services")),
        (Kind::Cluster, "/spec/controlPlaneRef/name", "control plane's name", control_plane.join("objectName")),
    ];
    let refusal = |(kind, pointer, noun, path): (Kind, &str, &str, Path)| {
        let key = scope.key(kind, &cluster.name);
        let wanted = built.object(&key)?.body.pointer(pointer)?.as_str()?;
        // Without a service range kubeadm took its default, which is ours too.
        let current = scope.find(&key)?.text(pointer).or(pointer.contains("services").then_some("10.96.0.0/12"))?;
        (current != wanted).then(|| {
            let message = format!("the {noun} of a running cluster cannot change from {current} to {wanted}");
            Diagnostic::error("fixed-field", &path, message)
                .with_fix(format!("set it back to {current}, or declare a new cluster"))
        })
    };
    let second_range = |(key, noun): (&str, &str)| {
        let pointer = format!("/spec/clusterNetwork/{key}/cidrBlocks/1");
        let wanted = built.object(&built.key)?.body.pointer(&pointer).and_then(Value::as_str);
        let current = scope.find(&built.key)?.text(&pointer);
        (current != wanted).then(|| {
            let [from, to] = [current, wanted].map(|range| range.unwrap_or("none"));
            let message = format!("the second {noun} range of a running cluster cannot change from {from} to {to}");
            Diagnostic::error("fixed-field", &network.join(key), message)
                .with_fix("set it back, or declare a new cluster")
        })
    };
    let second_ranges = [("pods", "pod"), ("services", "service")].into_iter().filter_map(second_range);
    fields.into_iter().filter_map(refusal).chain(second_ranges).collect()
}

/// The add-on provider uninstalls a release whose chart, repository, name or namespace changes.
pub fn reinstall(step: &Step) -> Option<Diagnostic> {
    let key =
        step.impacts.iter().find_map(|impact| if let Impact::Reinstalls(key) = impact { Some(*key) } else { None })?;
    let noun = match key {
        "chartName" => "chart",
        "repoURL" => "repo",
        "releaseName" => "release",
        other => other,
    };
    let before = step.comparison.as_ref().map(|sides| sides.before.value()).unwrap_or_default();
    let old = before["spec"][key].as_str().unwrap_or("what it was");
    let message = format!("a new {noun} would uninstall {} and install it again", step.name);
    let fix = match step.apply().filter(|apply| apply.is_repair) {
        Some(apply) => format!(
            "somebody has edited the live object. To accept the reinstall, set its `spec.{key}` back to {} with kubectl",
            apply.body["spec"][key]
        ),
        None => format!(
            "set it back to {old}. To reinstall, take it out under `removed` in one change and add it in the next"
        ),
    };
    Some(Diagnostic::error("reinstall", &step.path, message).with_fix(fix))
}
