//! Existing volumes stay usable: their region and their classes' storages stay, and no machine gets their VMID.

use serde_json::Value;

use super::review::{Review, every_change};
use crate::base::diagnostic::Diagnostic;
use crate::base::json::{items, text};
use crate::base::path::Path;
use crate::model::chart_values;
use crate::model::desired::Group;
use crate::model::kind::Kind;
use crate::model::marks;
use crate::model::plan::Step;
use crate::plan::facts::{BuiltCluster, Scope, path_of};

pub fn check(scope: &Scope, cluster: &BuiltCluster, review: &mut Review) {
    let path = cluster.wanted.path.join("volumes");
    let chart = cluster.objects.iter().find(|object| object.path == path);
    let values =
        chart.and_then(|chart| chart_values::of(&scope.find(&chart.key)?.body).zip(chart_values::of(&chart.body)));
    if let Some((old, new)) = values {
        // The label is on the machines too, so a new region must not start their rollouts.
        new_region(&old, &new, &path).into_iter().for_each(|refusal| review.report(refusal, every_change));
        moved_classes(&old, &new, &path).for_each(|refusal| review.report(refusal, |step| step.path == path));
    }
    let mut leaving = cluster.leftovers.iter().filter(|live| live.key.kind == Kind::HelmChartProxy);
    if scope.desired.is_removed(&path) && leaving.any(|live| path_of(live) == path) {
        let message =
            "without the plugin no volume can be detached, so a drain waits for ever; the disks stay in Proxmox";
        let fix = "first delete the cluster's PersistentVolumeClaims of these classes, or stop the pods that use them";
        review.note([Diagnostic::warning("volumes-stay", &path, message).with_fix(fix)]);
    }
    // The manifest's checks have seen `vmidRange` itself.
    let is_patched = |group: &&Group| group.request.vmid_range != cluster.wanted.vmid_range;
    for group in cluster.wanted.groups().filter(is_patched) {
        let is_concerned = |step: &Step| step.path == group.path && !step.is_harmless_repair();
        patched_range(scope, group).into_iter().for_each(|refusal| review.report(refusal, is_concerned));
    }
}

/// Each volume's handle and node affinity hold the region.
fn new_region(old: &Value, new: &Value, path: &Path) -> Option<Diagnostic> {
    let [from, to] = [old, new].map(|values| values["node"]["nodeSelector"][marks::REGION_LABEL].as_str());
    let (from, to) = from.zip(to).filter(|(from, to)| from != to)?;
    let message = format!("the volumes that exist are bound to the region {from}, and no pod in {to} could mount them");
    Some(Diagnostic::error("fixed-field", &path.join("region"), message).with_fix(format!("set it back to {from}")))
}

/// Kubernetes refuses a change to a StorageClass's parameters, and so the whole upgrade fails.
fn moved_classes(old: &Value, new: &Value, path: &Path) -> impl Iterator<Item = Diagnostic> {
    items(&new["storageClass"]).iter().filter_map(move |class| {
        let before = items(&old["storageClass"]).iter().find(|before| before["name"] == class["name"])?;
        let (name, from, to) = (text(&class["name"]), text(&before["storage"]), text(&class["storage"]));
        (from != to).then(|| {
            let message = format!("the storage of the class {name} cannot change from {from} to {to}");
            Diagnostic::error("fixed-field", &path.join("classes").join(name), message)
                .with_fix(format!("set it back, and add a class of another name for {to}"))
        })
    })
}

fn patched_range(scope: &Scope, group: &Group) -> Option<Diagnostic> {
    let range = group.request.vmid_range.as_ref()?;
    let volumes = scope.desired.volumes().find(|volumes| range.contains(&volumes.owner))?;
    let (vmid, user) = (volumes.owner, &volumes.path);
    let message = format!("a patch lets these machines have VMID {vmid}, which owns the disks of `{user}`");
    Some(Diagnostic::error("vmid-overlap", &group.path, message).with_fix("keep it out of the patch's `vmIDRange`"))
}
