//! Variants: copies of a base template that get more hardware. The base may be made in the same plan.

use super::hosts::choices;
use super::steps::{self, Entry};
use super::{Checked, Planner, failures};
use crate::base::diagnostic::Diagnostic;
use crate::base::text::closest;
use crate::model::plan::{Obsolete, Step};
use crate::model::proxmox::{Content, Fittings, Hardware, Marker, ProxmoxWork, Route, Vm, VmidState};

/// A variant's base, as it will be when the variant is cloned from it.
struct Base<'a> {
    lineage: String,
    /// The storage that has its boot disk.
    storage: String,
    /// The template that shows its settings: itself, or the one that it is still to be copied from.
    model: Option<(Entry<'a>, &'a Vm)>,
}

impl<'a> Planner<'a> {
    /// None while it cannot be read or made.
    fn base(&self, source: Entry<'a>) -> Option<Base<'a>> {
        let model = self.model_of(source);
        let (lineage, storage) = match self.making(source.vmid).and_then(Step::proxmox_work) {
            Some(ProxmoxWork::Copy(copy)) => (copy.marker.content.lineage(), copy.route.landing.as_str()),
            Some(ProxmoxWork::Build(build)) => (build.marker.content.lineage(), build.storage.as_str()),
            _ => {
                let (_, vm) =
                    model.filter(|_| self.planned.get(&source.vmid).is_some_and(|it| it.blockers.is_empty()))?;
                (vm.lineage(), vm.boot_disk().map_or(source.storage, |(_, volume)| &volume.storage))
            }
        };
        Some(Base { lineage, storage: storage.to_owned(), model })
    }

    /// For a VM whose mark has the hardware that is wanted.
    pub(super) fn variant_staleness(&self, source: Entry<'a>, vm: &Vm, content: &Content) -> Option<Obsolete> {
        let Content::Variant { source: made_from, lineage, hardware } = content else {
            return Some(Obsolete::OtherSource { wanted: source.vmid });
        };
        if vm.is_template && !vm.has(hardware) {
            return Some(Obsolete::LostHardware);
        }
        // A base that is away or unknown says nothing against its variant.
        (self.base(source)?.lineage != *lineage).then_some(match *made_from == source.vmid {
            true => Obsolete::SourceRebuilt { source: source.vmid },
            false => Obsolete::OtherSource { wanted: source.vmid },
        })
    }

    pub(super) fn variant(
        &mut self,
        entry: Entry<'a>,
        source: Entry<'a>,
        hardware: &Hardware,
        is_unstarted: bool,
    ) -> Checked<Step> {
        let needs = self.planned.get(&source.vmid).cloned().unwrap_or_default();
        let Some(base) = self.base(source) else {
            return Err(match needs.blockers.is_empty() {
                true => self.unknown(&format!("template {} was not read", source.vmid), &entry.path()),
                false => needs.blockers,
            });
        };
        self.check_version(entry, source, &base.lineage)?;
        self.disk_storage(entry.node, entry.storage)?;
        let route = match source.node == entry.node {
            true => Route { staging: entry.storage.to_owned(), raw: false, landing: entry.storage.to_owned() },
            false => self.route(entry, source, &base.storage)?,
        };
        self.check_shared_storage(entry, &route.landing)?;

        // The clone takes the rights to what the base has, and the edit those to what it adds.
        let inherited = base.model.map(|(_, vm)| Fittings::of_vm(vm)).unwrap_or_default();
        let paths =
            [inherited, Fittings::default().with(hardware)].map(|each| each.mapping_paths(self.seen.release)).concat();
        let content = Content::Variant { source: source.vmid, lineage: base.lineage, hardware: hardware.clone() };
        let mut step = entry.copy(&self.desired.lab, source, content, route.clone(), paths);
        step.require(&needs);
        // Its blockers are needed now, so that an old variant is not deleted for a new one that cannot come.
        if let Some(earlier) = self.making(source.vmid) {
            step.block(earlier.blockers());
        }

        let mut checks = vec![self.check_cpu_type(entry, hardware)];
        // The node that holds a shared template may run none of its machines.
        let node = Some(entry.node).filter(|_| !entry.template.shared);
        checks.extend(hardware.pci.iter().map(|mapping| self.check_mapping(entry, mapping, node)));
        if let Some((model, vm)) = base.model {
            step.block(self.check_source(model, vm, entry));
            checks.push(self.check_free_slots(entry, hardware, vm));
        }
        if is_unstarted {
            // The size of an image is not known before it is fetched.
            let base_gib = base.model.map_or(0, |(_, vm)| vm.size_gib());
            checks.push(self.check_room(
                entry,
                entry.node,
                &route.landing,
                base_gib.saturating_add(hardware.size_gib()),
            ));
            checks.extend(
                (source.node != entry.node).then(|| self.check_room(entry, source.node, &route.staging, base_gib)),
            );
        }
        step.block(failures(checks));
        Ok(step)
    }

    /// The template that shows what an entry has or will inherit, unless it is to be built from an image.
    pub(super) fn model_of(&self, entry: Entry<'a>) -> Option<(Entry<'a>, &'a Vm)> {
        match self.making(entry.vmid) {
            Some(_) => self.model_of(steps::source_of(self.wanted, entry)?),
            None => Some((entry, self.seen.template(entry.vmid).filter(|vm| vm.node == entry.node)?)),
        }
    }

    /// No machine template may name the base, so only its variants show that it has not changed with `kubernetes`.
    fn check_version(&mut self, entry: Entry<'_>, source: Entry<'_>, lineage: &str) -> Checked<()> {
        let wanted = entry.template.kubernetes.to_string();
        let vms = self.seen.vmids.values().flatten().filter_map(VmidState::vm);
        let contradicts = |marker: &&Marker| {
            matches!(&marker.content, Content::Variant { source: base, .. } if *base == source.vmid)
                && marker.content.lineage() == lineage
                && marker.kubernetes != wanted
                && self.usage.naming(marker.vmid).is_ok_and(|naming| !naming.is_empty())
        };
        let Some(old) = vms.filter_map(|vm| vm.marker_of(&self.desired.lab)).find(contradicts) else { return Ok(()) };
        let message = format!(
            "template {} holds Kubernetes {}, not {wanted}, as its variant {} does, which machine templates name",
            source.vmid, old.kubernetes, old.vmid
        );
        Err(self.error("template-in-use", source, message, format!("use a new VMID, with an image of {wanted}")))
    }

    /// Machines find a disk by its slot, so it cannot move to another.
    fn check_free_slots(&mut self, entry: Entry<'_>, hardware: &Hardware, base: &Vm) -> Checked<()> {
        let disks = hardware.disks().enumerate().map(|(i, (slot, _))| ("disks", i, slot));
        let devices = hardware.devices().enumerate().map(|(i, (slot, _))| ("pci", i, slot));
        let is_taken = |slot: &String| base.drives.contains_key(slot) || base.devices.contains_key(slot);
        let Some((key, i, slot)) = disks.chain(devices).find(|(_, _, slot)| is_taken(slot)) else { return Ok(()) };
        let message = format!("template {} already uses {slot}, which is where this goes in {}", base.vmid, entry.name);
        let fix = format!("use a base without {slot}: remove it from {}, or move it to a higher number", base.vmid);
        Err(self.report(Diagnostic::error("variant-slot-taken", &entry.key_path(key).join(i), message).with_fix(fix)))
    }

    fn check_cpu_type(&mut self, entry: Entry<'_>, hardware: &Hardware) -> Checked<()> {
        let (Some(cpu), path) = (&hardware.cpu, entry.key_path("cpu")) else { return Ok(()) };
        let models = match self.seen.hardware.cpu_models.get(entry.node) {
            Some(Ok(models)) if models.contains(cpu) => return Ok(()),
            Some(Ok(models)) => models,
            Some(Err(reason)) => return Err(self.unknown(reason, &path)),
            None => return Err(self.unknown(&format!("the CPU types of {} were not read", entry.node), &path)),
        };
        let fix = match cpu.starts_with("custom-") {
            true => {
                let custom = models.iter().filter(|model| model.starts_with("custom-"));
                choices(cpu, custom, "define it in /etc/pve/virtual-guest/cpu-models.conf")
            }
            false => {
                let near = closest(cpu, models.iter().map(String::as_str));
                near.map_or("use one that Proxmox lists, such as `host` or `x86-64-v3`".into(), |near| {
                    format!("did you mean `{near}`?")
                })
            }
        };
        let error = Diagnostic::error("unknown-cpu-type", &path, format!("{} has no CPU type {cpu}", entry.node));
        Err(self.report(error.with_fix(fix)))
    }
}
