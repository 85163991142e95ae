//! The plan between two manifests, for which exactly what the old one wants is taken to exist.

use std::collections::{BTreeMap, BTreeSet};

use super::steps::{self, Entry};
use super::{ProxmoxPlan, templates};
use crate::model::desired::Desired;
use crate::model::plan::{Blocker, Needs, Obsolete, Step};
use crate::model::proxmox::{Content, Route, TemplateOrigin, WantedProxmox};
use crate::plan::facts::Usage;

pub fn plan(desired: &Desired, wanted: &WantedProxmox, old: &WantedProxmox, usage: &Usage<'_>) -> ProxmoxPlan {
    let mut out = ProxmoxPlan::default();
    let mut pools = BTreeMap::new();
    for (pool, path) in wanted.pools.iter().filter(|(pool, _)| !old.pools.contains_key(*pool)) {
        let step = steps::pool(pool, path);
        pools.insert(pool, step.id.clone());
        out.steps.push(step);
    }
    let mut before: BTreeMap<u32, Entry<'_>> = steps::entries(old).map(|entry| (entry.vmid, entry)).collect();
    let is_named = |vmid| usage.naming(vmid).is_ok_and(|naming| !naming.is_empty());
    let retire = |was: Entry<'_>, why: Obsolete| {
        let made = making(&desired.lab, old, was)?;
        Some(steps::retire(made.proxmox_work()?.marker()?, was.node, why))
    };
    let (mut vmids, mut remade) = (BTreeMap::<u32, Needs>::new(), BTreeSet::new());
    for entry in steps::bases_first(wanted) {
        let source = steps::source_of(wanted, entry).map(|source| source.vmid);
        let of_source = source.and_then(|source| vmids.get(&source).cloned()).unwrap_or_default();
        let needs = vmids.entry(entry.vmid).or_default();
        let mut delete = None;
        if let Some(was) = before.remove(&entry.vmid) {
            let rebuilt = source.filter(|source| remade.contains(source) && !is_named(entry.vmid));
            let rebuilt = rebuilt.map(|source| Obsolete::SourceRebuilt { source });
            let Some(difference) = change(was, entry).or(rebuilt) else { continue };
            if is_named(entry.vmid) {
                let error = templates::in_use(entry, &difference);
                needs.blockers.add(Blocker::Refused(error.clone()));
                out.diagnostics.push(error);
                continue;
            }
            delete = retire(was, difference);
            remade.extend(delete.is_some().then_some(entry.vmid));
        }
        let Some(mut make) = making(&desired.lab, wanted, entry) else { continue };
        if entry.template.hardware().is_some() {
            make.require(&of_source);
        }
        make.after.extend(delete.iter().map(|delete| delete.id.clone()));
        needs.after.push(make.id.clone());
        out.steps.extend(delete.into_iter().chain([make]));
    }
    for was in before.into_values().filter(|was| !usage.is_wanted(was.vmid)) {
        let Some(step) = retire(was, Obsolete::Undeclared) else { continue };
        out.steps.push_mut(step).require(&steps::until_unnamed(was.vmid, usage.naming(was.vmid).unwrap_or_default()));
    }
    for (_, group) in desired.groups() {
        let mut needs = Needs::default();
        group.vmids().filter_map(|vmid| vmids.get(&vmid)).for_each(|template| needs.add(template));
        needs.after.extend(group.request.resource_pool.as_ref().and_then(|pool| pools.get(pool)).cloned());
        out.needs.insert(group.path.clone(), needs);
    }
    out
}

/// The step that makes an entry's template, unless a person does.
fn making(lab: &str, wanted: &WantedProxmox, entry: Entry<'_>) -> Option<Step> {
    if let TemplateOrigin::Image(image) = &entry.template.origin {
        return Some(entry.build(lab, image));
    }
    if let TemplateOrigin::Bake(bake) = &entry.template.origin {
        return Some(entry.bake(lab, bake, bake.iso_storage.as_ref().unwrap_or(&bake.image.storage), false));
    }
    let source = steps::source_of(wanted, entry)?;
    let content = match entry.template.hardware() {
        Some(added) => Content::Variant { source: source.vmid, lineage: String::new(), hardware: added.clone() },
        None => Content::Copy { source: source.vmid, identity: String::new() },
    };
    let route = Route { staging: source.storage.to_owned(), raw: false, landing: entry.storage.to_owned() };
    Some(entry.copy(lab, source, content, route, Vec::new()))
}

fn change(was: Entry<'_>, now: Entry<'_>) -> Option<Obsolete> {
    match (&was.template.origin, &now.template.origin) {
        _ if was.template.kubernetes != now.template.kubernetes => {
            Some(templates::other_version(&was.template.kubernetes.to_string(), now))
        }
        (TemplateOrigin::Image(old), TemplateOrigin::Image(new)) if old.content() != new.content() => {
            Some(Obsolete::OtherImage)
        }
        (TemplateOrigin::Bake(old), TemplateOrigin::Bake(new)) if old.recipe == new.recipe => None,
        (_, TemplateOrigin::Bake(_)) => Some(Obsolete::OtherRecipe),
        (TemplateOrigin::Bake(_), TemplateOrigin::Image(_)) => Some(Obsolete::OtherImage),
        // A template that a person has taken over is as it is.
        (_, TemplateOrigin::Existing) => None,
        _ => templates::other_hardware(was.template.hardware(), now),
    }
}
