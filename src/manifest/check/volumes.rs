//! `volumes`, and proxmox-csi-plugin as a plain add-on: the labels that it needs, and the VMID that owns its disks.

use std::collections::BTreeMap;

use super::Findings;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::list;
use crate::manifest::input::Named;
use crate::manifest::resolve::unknown_reference;
use crate::manifest::spec::{self, Addon, LabelKey, LabelValue};
use crate::model::desired::{Cluster, Group};
use crate::model::marks::{REGION_LABEL, ZONE_LABEL};
use crate::model::volumes::{CHART, DEFAULT_OWNER};

/// It labels the nodes itself.
const CLOUD_CONTROLLER: &str = "proxmox-cloud-controller-manager";
/// The plugin reads these before Kubernetes' own region and zone.
const OWN_REGION_LABEL: &str = "topology.proxmox.sinextra.dev/region";
const OWN_ZONE_LABEL: &str = "topology.proxmox.sinextra.dev/node";

pub fn check(spec: &spec::Cluster, cluster: &Cluster, found: &mut Vec<Diagnostic>) {
    let addon = with_chart(spec, CHART).map(|(name, _)| cluster.path.join("addons").join(name));
    match (&spec.volumes, addon) {
        (Some(_), Some(addon)) => {
            let fix = "take the add-on out, and list it under `removed`; its volumes stay";
            found.error("conflicting-keys", &addon, "`volumes` installs this chart too", fix);
        }
        (Some(volumes), None) => {
            check_keys(volumes, &cluster.path.join("volumes"), found);
            check_groups(spec, volumes, cluster, found);
        }
        (None, Some(addon)) if with_chart(spec, CLOUD_CONTROLLER).is_none() => {
            check_addon_labels(spec, cluster, &addon, found);
        }
        (None, _) => {}
    }
}

fn with_chart<'a>(cluster: &'a spec::Cluster, chart: &str) -> Option<(&'a String, &'a Addon)> {
    cluster.addons.iter().find(|(_, addon)| addon.chart.as_deref() == Some(chart))
}

fn labels<'a>(cluster: &'a spec::Cluster, group: &Group) -> &'a Named<LabelKey, LabelValue> {
    let pool = group.pool.as_ref().and_then(|name| cluster.pools.get(name));
    pool.map_or(&cluster.control_plane.labels, |pool| &pool.labels)
}

fn check_keys(volumes: &spec::Volumes, path: &Path, found: &mut Vec<Diagnostic>) {
    let classes = path.join("classes");
    if volumes.classes.is_empty() {
        let fix = "give each a name and a Proxmox storage, such as `classes: {local: local-lvm}`";
        found.error("missing-key", &classes, format!("`{path}` lacks `classes`"), fix);
    } else if let Some(name) = volumes.default_class.as_deref().filter(|name| !volumes.classes.contains_key(*name)) {
        found.add(unknown_reference(&path.join("defaultClass"), name, &classes.to_string(), volumes.classes.keys()));
    }
    if volumes.values.as_ref().is_some_and(|values| !values.0.is_object() && !values.0.is_null()) {
        found.error("wrong-type", &path.join("values"), "Helm values are a map", "write them as YAML");
    }
}

fn check_groups(spec: &spec::Cluster, volumes: &spec::Volumes, cluster: &Cluster, found: &mut Vec<Diagnostic>) {
    for group in cluster.workers.iter().filter(|group| group.only_node().is_none()) {
        let message = format!("`volumes` needs each machine's host in a label, and `{}` has no fixed host", group.path);
        found.error("placement", &group.path.join("nodes"), message, "name one host in `nodes`, or use `perNode`");
    }
    if !spec.has_zone_label() {
        let message = "`volumes` needs each machine's host in the zone label";
        found.error(
            "conflicting-keys",
            &cluster.path.join("zoneLabel"),
            message,
            "remove this line, which replaces the machines",
        );
    }
    if spec.pools.is_empty() && spec.region_of(&cluster.control_plane).is_none() {
        let fix = "add a pool; or give the control plane one host in `nodes`, and `taints: []`";
        found.warning("volume-labels", &cluster.path.join("volumes"), "no machine of this cluster can mount one", fix);
    }
    let labelled: BTreeMap<Path, _> = cluster.groups().map(|group| (group.pool_path(), labels(spec, group))).collect();
    for (path, labels) in labelled {
        for key in [REGION_LABEL, OWN_REGION_LABEL] {
            if let Some(other) = labels.get(key).filter(|label| *label.0 != *volumes.region) {
                let message = format!("this is `{}`, and `volumes.region` is `{}`", &*other.0, volumes.region);
                found.error("conflicting-keys", &path.join("labels").join(key), message, "make them the same");
            }
        }
    }
}

/// The labels are not added unasked, since that replaces machines.
fn check_addon_labels(spec: &spec::Cluster, cluster: &Cluster, addon: &Path, found: &mut Vec<Diagnostic>) {
    let mut warn = |label: &str, is_set: &dyn Fn(&Group) -> bool, fix: String| {
        let groups = cluster.groups().filter(|group| group.pool.is_some() || spec.control_plane.runs_pods());
        let mut lacking: Vec<_> = groups
            .filter(|group| !is_set(group))
            .map(|group| group.pool.as_deref().unwrap_or("controlPlane"))
            .collect();
        lacking.dedup();
        if !lacking.is_empty() {
            let message =
                format!("{CHART} cannot start on the nodes of {}, which have no {label} label", list(lacking));
            found.warning("volume-labels", addon, message, fix);
        }
    };
    let has = |group: &Group, key: &str| labels(spec, group).contains_key(key);
    warn(
        "region",
        &|group| has(group, REGION_LABEL) || has(group, OWN_REGION_LABEL),
        format!(
            "add `labels: {{{REGION_LABEL}: REGION}}` to each, with the region of the plugin's configuration. That replaces their machines"
        ),
    );
    warn(
        "zone",
        &|group| (group.only_node().is_some() && spec.has_zone_label()) || has(group, ZONE_LABEL) || has(group, OWN_ZONE_LABEL),
        "keep each group on one host, with `nodes` or `perNode`, and without `zoneLabel: false`. That replaces their machines".to_owned(),
    );
}

/// VMIDs are shared by the whole lab, so one cluster's volumes concern every range.
pub fn check_owners(lab: &spec::Lab, single_vmids: &BTreeMap<u32, Path>, found: &mut Vec<Diagnostic>) {
    // Each with whether it is certain: an add-on's configuration may be in a Secret, and name another.
    let mut owners: BTreeMap<u32, (Path, bool)> = BTreeMap::new();
    for (name, cluster) in lab.clusters.iter() {
        let path = Path::parse("clusters").join(name);
        if let Some(volumes) = &cluster.volumes {
            owners.insert(volumes.owner(), (path.join("volumes"), true));
        } else if let Some((name, addon)) = with_chart(cluster, CHART) {
            let stated = addon.values.as_ref().and_then(|all| all.0["config"]["features"]["controllerVmID"].as_u64());
            let vmid = stated.and_then(|vmid| vmid.try_into().ok()).unwrap_or(DEFAULT_OWNER);
            owners.entry(vmid).or_insert((path.join("addons").join(name), false));
        }
    }
    let mut report = |at: &Path, what: &str, (vmid, (user, is_certain)): (&u32, &(Path, bool)), fix: &str| {
        let message =
            format!("{what} VMID {vmid}, which owns the disks of `{user}`: deleting that VM can destroy them");
        let finding = if *is_certain { Diagnostic::error } else { Diagnostic::warning };
        found.add(finding("vmid-overlap", at, message).with_fix(fix));
    };
    for (owner, at) in owners.iter().filter_map(|owner| Some((owner, single_vmids.get(owner.0)?))) {
        report(at, "this is", owner, "pick another VMID");
    }
    let mut unbounded = Vec::new();
    for (name, cluster) in lab.clusters.iter() {
        let at = Path::parse("clusters").join(name).join("vmidRange");
        match &cluster.vmid_range {
            Some(range) => {
                let held = owners.range(range.0.clone()).next();
                held.into_iter().for_each(|owner| report(&at, "this range holds", owner, "keep it out of the range"));
            }
            None => unbounded.push((name, at)),
        }
    }
    let Some((vmid, (user, _))) = owners.iter().find(|(_, (_, is_certain))| *is_certain) else { return };
    for (name, at) in unbounded {
        let message = format!("a machine of {name} may get VMID {vmid}, which owns the disks of `{user}`");
        found.warning("volume-owner", &at, message, "give the cluster a `vmidRange` without it, such as 1000-1099");
    }
}
