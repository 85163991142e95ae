//! Each declared VMID: check it, make it, finish it, or make it anew.

use std::collections::HashSet;

use super::steps::{self, Entry};
use super::{Checked, Planner, as_needs};
use crate::base::diagnostic::Diagnostic;
use crate::base::text::list;
use crate::model::plan::{Blockers, Need, Obsolete, Step, StepId};
use crate::model::proxmox::{Bake, Content, Hardware, Image, Marker, TemplateOrigin, Vm, VmidState};
use crate::model::volumes::DEFAULT_OWNER;

const NEW_VMID: &str = "use a new VMID";

pub fn other_version(held: &str, entry: Entry<'_>) -> Obsolete {
    Obsolete::OtherVersion { held: held.to_owned(), wanted: entry.template.kubernetes.clone() }
}

/// How the hardware that a template was given differs from what the manifest gives it.
pub fn other_hardware(held: Option<&Hardware>, entry: Entry<'_>) -> Option<Obsolete> {
    let [held, wanted] = [held, entry.template.hardware()].map(|hardware| hardware.cloned().unwrap_or_default());
    (held != wanted).then_some(Obsolete::OtherHardware { held, wanted })
}

pub fn in_use(entry: Entry<'_>, difference: &Obsolete) -> Diagnostic {
    let message = format!("template {} {difference}, and machine templates name it", entry.vmid);
    Diagnostic::error("template-in-use", &entry.path(), message)
        .with_fix(format!("{NEW_VMID}: the old one must stay as it is until its machines are replaced"))
}

/// What we make a template from.
#[derive(Clone, Copy)]
enum Recipe<'a> {
    Copy(Entry<'a>),
    Build(&'a Image),
    Bake(&'a Bake),
    Variant(Entry<'a>, &'a Hardware),
}

impl<'a> Planner<'a> {
    /// Plans every declared VMID, and notes what cloning it needs.
    pub(super) fn templates(&mut self) {
        for entry in steps::bases_first(self.wanted) {
            let needs = as_needs(self.template(entry));
            self.planned.insert(entry.vmid, needs);
        }
    }

    fn template(&mut self, entry: Entry<'a>) -> Checked<Option<StepId>> {
        let source = steps::source_of(self.wanted, entry);
        let recipe = match &entry.template.origin {
            TemplateOrigin::Image(image) => Some(Recipe::Build(image)),
            TemplateOrigin::Bake(bake) => Some(Recipe::Bake(bake)),
            TemplateOrigin::Variant { hardware, .. } => source.map(|source| Recipe::Variant(source, hardware)),
            TemplateOrigin::CopyFrom(_) | TemplateOrigin::Existing => source.map(Recipe::Copy),
        };
        match recipe {
            Some(recipe) => self.made(entry, recipe),
            None => self.existing(entry).map(|_| None),
        }
    }

    fn vmid_state(&mut self, entry: Entry<'_>) -> Checked<&'a VmidState> {
        self.node(entry.node)?;
        match self.seen.vmids.get(&entry.vmid) {
            Some(state) => state.as_ref().map_err(|reason| self.unknown(reason, &entry.path())),
            None => Err(self.unknown(&format!("VMID {} was not read", entry.vmid), &entry.path())),
        }
    }

    pub(super) fn error(
        &mut self,
        code: &'static str,
        entry: Entry<'_>,
        message: String,
        fix: impl Into<String>,
    ) -> Blockers {
        self.report(Diagnostic::error(code, &entry.path(), message).with_fix(fix))
    }

    /// A template that a person made.
    pub(super) fn existing(&mut self, entry: Entry<'_>) -> Checked<&'a Vm> {
        let Entry { vmid, node, .. } = entry;
        let state = self.vmid_state(entry)?;
        let (code, message, fix) = match state {
            VmidState::Vm(vm) if vm.is_template && vm.node == node => {
                if let Some((problem, fix)) = vm.abandoned_lock() {
                    return Err(self.error("template-locked", entry, problem, fix));
                }
                let Some(held) = self.usage.contradicting_version(vmid) else { return Ok(vm) };
                return Err(self.report(in_use(entry, &other_version(held, entry))));
            }
            VmidState::Vm(vm) if vm.is_template => (
                "template-misplaced",
                format!("template {vmid} is on {}, not on {node}", vm.node),
                format!("list it under {}; `copyFrom` gives other nodes copies, each under its own VMID", vm.node),
            ),
            VmidState::Free => {
                let guests = self.seen.guests.iter().flatten();
                let others = guests.filter(|(_, guest)| guest.is_template && guest.node == node).map(|(vmid, _)| vmid);
                let others = Some(list(others)).filter(|others| !others.is_empty());
                let there = others.map(|others| format!("name one that is there ({others}), ")).unwrap_or_default();
                let fix = format!("{there}create it, or have labform make it with `bake`, `copyFrom` or `image`");
                ("template-missing", format!("{node} has no template {vmid}"), fix)
            }
            VmidState::Vm(vm) => (
                "not-a-template",
                format!("{vmid} is {}, not a template", state.occupant()),
                format!(
                    "correct the VMID; or, if it is meant to be one, as root on {} run: qm template {vmid}",
                    vm.node
                ),
            ),
            VmidState::Hidden => (
                "template-hidden",
                format!("{vmid} is {}", state.occupant()),
                format!("correct the VMID, or give the token VM.Audit on /vms/{vmid}"),
            ),
            VmidState::Container { .. } => (
                "not-a-template",
                format!("{vmid} is {}, not a VM template", state.occupant()),
                "correct the VMID".into(),
            ),
        };
        Err(self.error(code, entry, message, fix))
    }

    /// A template that we make.
    fn made(&mut self, entry: Entry<'a>, recipe: Recipe<'a>) -> Checked<Option<StepId>> {
        let state = self.vmid_state(entry)?;
        let vm = match state {
            VmidState::Free => None,
            VmidState::Vm(vm) if vm.is_stub() || vm.marker_of(&self.desired.lab).is_some() => Some(vm.as_ref()),
            VmidState::Vm(_) | VmidState::Hidden | VmidState::Container { .. } => {
                let message = format!("VMID {} is {}, which this lab did not make", entry.vmid, state.occupant());
                let fix =
                    format!("labform leaves it alone; choose a free VMID, such as {}", self.free_vmid(entry.vmid));
                return Err(self.error("vmid-taken", entry, message, fix));
            }
        };
        if let Some((problem, fix)) = vm.and_then(Vm::abandoned_lock) {
            return Err(self.error(
                "template-locked",
                entry,
                problem,
                format!("{fix}\nThe next apply goes on from there."),
            ));
        }
        let mut obsolete = None;
        if let Some((vm, marker)) = vm.and_then(|vm| Some((vm, vm.marker.as_ref()?))) {
            match self.staleness(entry, recipe, vm, marker) {
                None if vm.is_template && vm.unconverted_disk(self.storages(&vm.node)?).is_none() => return Ok(None),
                None => {}
                Some(staleness) => match self.replacement(entry, vm, marker, staleness)? {
                    None => return Ok(None),
                    delete => obsolete = delete,
                },
            }
        }
        let mut step = match recipe {
            Recipe::Copy(source) => self.copy(entry, source, vm.is_none())?,
            Recipe::Build(image) => self.build(entry, image)?,
            Recipe::Bake(bake) => self.bake(entry, bake)?,
            Recipe::Variant(source, hardware) => self.variant(entry, source, hardware, vm.is_none())?,
        };
        if let Some(mut delete) = obsolete {
            // The old one goes only if the new one can come.
            delete.block(step.blockers());
            step.block(delete.blockers());
            step.block(Need::OldTemplateGone(entry.vmid));
            step.after.push(self.add(delete));
        }
        Ok(Some(self.add(step)))
    }

    fn staleness(&self, entry: Entry<'_>, recipe: Recipe<'a>, vm: &Vm, marker: &Marker) -> Option<Obsolete> {
        let is_on_its_way = !vm.is_template
            && matches!(recipe, Recipe::Copy(source) | Recipe::Variant(source, _) if source.node == vm.node);
        let other_hardware = other_hardware(marker.content.hardware(), entry);
        Some(match (recipe, &marker.content) {
            _ if marker.kubernetes != entry.template.kubernetes.to_string() => other_version(&marker.kubernetes, entry),
            _ if vm.retiring && vm.is_template => Obsolete::HalfDeleted,
            _ if vm.node != entry.node && !is_on_its_way => Obsolete::OtherNode { wanted: entry.node.to_owned() },
            _ if other_hardware.is_some() => return other_hardware,
            (Recipe::Variant(source, _), content) => return self.variant_staleness(source, vm, content),
            (Recipe::Build(image), content) if *content == image.content() => return None,
            (Recipe::Build(_), _) => Obsolete::OtherImage,
            (Recipe::Bake(bake), content) if *content == bake.content() => return None,
            (Recipe::Bake(_), _) => Obsolete::OtherRecipe,
            (Recipe::Copy(from), Content::Copy { source, identity }) if *source == from.vmid => {
                // A source that is away or unknown says nothing against its copy.
                let now = self.seen.vmids.get(source)?.as_ref().ok()?.vm()?;
                if !now.is_template || now.identity == *identity {
                    return None;
                }
                Obsolete::SourceRebuilt { source: *source }
            }
            (Recipe::Copy(from), _) => Obsolete::OtherSource { wanted: from.vmid },
        })
    }

    /// The step that deletes a stale template, or none if it stays in use as it is.
    fn replacement(&mut self, entry: Entry<'_>, vm: &Vm, marker: &Marker, why: Obsolete) -> Checked<Option<Step>> {
        let is_named = match self.usage.naming(entry.vmid) {
            Ok(naming) => !naming.is_empty(),
            Err(reason) => return Err(self.unknown(&reason, &entry.path())),
        };
        // No machine has come from a VM that never became a template.
        if !is_named || !vm.is_template {
            return Ok(Some(self.retirement(vm, marker, why)));
        }
        if vm.retiring {
            let fix = format!("as root on {}, run: qm destroy {}\nThe next apply makes it again.", vm.node, vm.vmid);
            return Err(self.error("template-damaged", entry, format!("template {} is half deleted", vm.vmid), fix));
        }
        if why.makes_wrong_machines() {
            return Err(self.report(in_use(entry, &why)));
        }
        let message = format!("template {} {why}, and stays as it is because machine templates name it", entry.vmid);
        let fix = format!("{NEW_VMID}, such as {}, to get a fresh copy", self.free_vmid(entry.vmid));
        self.report(Diagnostic::warning("source-rebuilt", &entry.path(), message).with_fix(fix));
        Ok(None)
    }

    /// The next VMID that no guest, template or range of machines has, and that owns no volumes.
    pub(super) fn free_vmid(&self, after: u32) -> u32 {
        let ranges: HashSet<_> = self.desired.groups().flat_map(|(_, group)| &group.request.vmid_range).collect();
        let is_free = |vmid: &u32| {
            !self.seen.guests.as_ref().is_ok_and(|guests| guests.contains_key(vmid))
                && !self.seen.vmids.contains_key(vmid)
                && *vmid != DEFAULT_OWNER
                && self.desired.volumes().all(|volumes| volumes.owner != *vmid)
                && !ranges.iter().any(|ids| ids.contains(vmid))
        };
        (after..after.saturating_add(100_000)).find(is_free).unwrap_or(after)
    }
}
