//! The plan between two manifests, for which exactly what the old one wants is taken to exist.

use std::collections::BTreeMap;

use super::steps::{self, Entry};
use super::{ProxmoxPlan, groups, templates};
use crate::model::desired::Desired;
use crate::model::plan::{Gate, Needs, Step, Work};
use crate::model::proxmox::{Marker, Route, TemplateOrigin, WantedProxmox};

pub fn plan(desired: &Desired, wanted: &WantedProxmox, old: &WantedProxmox) -> ProxmoxPlan {
    let mut out = ProxmoxPlan::default();
    let mut pools = BTreeMap::new();
    for (pool, path) in wanted.pools.iter().filter(|(pool, _)| !old.pools.contains_key(*pool)) {
        let step = steps::pool(pool, path);
        pools.insert(pool, step.id.clone());
        out.steps.push(step);
    }
    let mut before: BTreeMap<u32, Entry<'_>> = steps::entries(old).map(|entry| (entry.vmid, entry)).collect();
    let mut vmids = BTreeMap::new();
    for entry in steps::entries(wanted) {
        let mut needs = Needs::default();
        match before.remove(&entry.vmid) {
            None => {
                let step = making(&desired.lab, wanted, entry);
                needs.after.extend(step.iter().map(|step| step.id.clone()));
                out.steps.extend(step);
            }
            // Whether a machine template names the VMID is not known here, so this cannot be the error that it may be.
            Some(was) => out.diagnostics.extend(change(was, entry).map(|what| templates::may_be_in_use(entry, &what))),
        }
        vmids.insert(entry.vmid, needs);
    }
    for was in before.into_values() {
        let marker = making(&desired.lab, old, was).and_then(marker_of);
        out.steps.extend(marker.map(|marker| {
            let gate = Gate::Waiting(format!("until no machine template names {}", was.vmid));
            Step { gate, ..steps::retire(&marker, was.node, steps::UNDECLARED) }
        }));
    }
    for (cluster, group) in groups(desired) {
        let mut needs = vmids.get(&group.source.vmid).cloned().unwrap_or_default();
        needs.after.extend(cluster.resource_pool.as_ref().and_then(|pool| pools.get(pool)).cloned());
        out.needs.insert(group.path.clone(), needs);
    }
    out
}

/// The step that makes an entry's template, unless a person does.
fn making(lab: &str, wanted: &WantedProxmox, entry: Entry<'_>) -> Option<Step> {
    match &entry.template.origin {
        TemplateOrigin::Image(image) => Some(entry.build(lab, image)),
        TemplateOrigin::CopyFrom(node) if node != entry.node => {
            let source = steps::sibling(wanted, entry, node)?;
            let route = Route { staging: source.storage.to_owned(), raw: false, landing: entry.storage.to_owned() };
            Some(entry.copy(lab, source, "", route))
        }
        _ => None,
    }
}

fn marker_of(step: Step) -> Option<Marker> {
    let Work::Proxmox(work) = &step.work else { return None };
    work.marker().cloned()
}

fn change(was: Entry<'_>, now: Entry<'_>) -> Option<String> {
    match (&was.template.origin, &now.template.origin) {
        _ if was.template.kubernetes != now.template.kubernetes => {
            Some(templates::other_version(&was.template.kubernetes.to_string(), now))
        }
        (TemplateOrigin::Image(old), TemplateOrigin::Image(new)) if old.content() != new.content() => {
            Some(templates::OTHER_IMAGE.to_owned())
        }
        _ => None,
    }
}
