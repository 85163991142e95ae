//! Resource mappings: whether those that a template names exist, and whether CAPMOX may use them.

use super::hosts::choices;
use super::steps::{self, Entry};
use super::{Checked, Planner, failures};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::list;
use crate::model::desired::{Group, NetworkDevice};
use crate::model::plan::Blockers;
use crate::model::proxmox::rights::{Privilege, Rights, Role, to_use};
use crate::model::proxmox::{Fittings, cpu_path, pci_path};

const PLACE: &str = "Datacenter > Resource Mappings";

/// Where a variant's `pci` names the mapping. None for one that comes with a template made by hand.
fn stated_path(entry: Entry<'_>, mapping: &str) -> Option<Path> {
    let position = entry.template.hardware()?.pci.iter().position(|name| name == mapping)?;
    Some(entry.key_path("pci").join(position))
}

impl<'a> Planner<'a> {
    /// What a group's machines get from their template must be there on each of its nodes.
    pub(super) fn check_fittings(&mut self, group: &Group) -> Blockers {
        let entry = steps::with_vmid(self.wanted, group.source.vmid).filter(|_| group.size.max() > 0);
        let Some(entry) = entry else { return Blockers::default() };
        let fittings = Fittings::of(entry.vmid, self.wanted, self.seen);
        let mut checks = Vec::new();
        for node in &group.nodes {
            checks.extend(fittings.pci_mappings().map(|name| self.check_mapping(entry, name, Some(node))));
        }
        if let Some(rights) = self.capmox_rights() {
            for privilege in rights.missing(to_use(&fittings.mapping_paths(self.seen.release))) {
                let mapping = fittings.pci_mappings().find(|name| pci_path(name) == privilege.path);
                let stated_cpu = entry.template.hardware().and_then(|added| added.cpu.as_deref());
                let path = match mapping {
                    Some(name) => stated_path(entry, name),
                    None => stated_cpu
                        .and_then(cpu_path)
                        .filter(|path| *path == privilege.path)
                        .map(|_| entry.key_path("cpu")),
                };
                let path = path.unwrap_or_else(|| entry.path());
                let consequence = format!("clone template {}", entry.name);
                checks.push(Err(self.capmox_lacks(rights, &[privilege], &consequence, &path)));
            }
        }
        failures(checks)
    }

    /// With a node, the mapping must also have a device there.
    pub(super) fn check_mapping(&mut self, entry: Entry<'_>, name: &str, node: Option<&str>) -> Checked<()> {
        let (rights, stated) = (&self.seen.rights, stated_path(entry, name));
        let path = stated.clone().unwrap_or_else(|| entry.path());
        let mappings = match &self.seen.hardware.mappings {
            Some(Ok(mappings)) if mappings.contains_key(name) || rights.sees_mapping(&pci_path(name)) => mappings,
            // Only a variant makes the right to see mappings a need.
            _ if stated.is_none() => return Ok(()),
            Some(Err(reason)) => return Err(self.unknown(reason, &path)),
            None if rights.sees_mapping(&pci_path(name)) => {
                return Err(self.unknown("the PCI mappings were not read", &path));
            }
            Some(Ok(_)) | None => {
                let missing = to_use(&[pci_path(name)]);
                let message = format!("{}, so Proxmox hides that mapping", rights.lack(&missing));
                let fix = rights.remedy(&Role::labform(self.seen.release), &missing);
                self.reported_rights.extend(missing);
                return Err(self.report(Diagnostic::error("mapping-rights", &path, message).with_fix(fix)));
            }
        };
        let Some(mapping) = mappings.get(name) else {
            let error = Diagnostic::error("unknown-mapping", &path, format!("Proxmox has no PCI mapping {name}"));
            return Err(self.report(error.with_fix(choices(
                name,
                mappings.keys(),
                &format!("create it under {PLACE}"),
            ))));
        };
        if let Some(node) = node.filter(|node| mapping.on(node).is_empty()) {
            let elsewhere = Some(list(mapping.devices.keys())).filter(|nodes| !nodes.is_empty());
            let or = elsewhere.map(|nodes| format!(", or use a node that has one: {nodes}")).unwrap_or_default();
            let error =
                Diagnostic::error("mapping-not-on-node", &path, format!("PCI mapping {name} has no device on {node}"));
            return Err(self.report(error.with_fix(format!("add one under {PLACE}{or}"))));
        }
        if mapping.is_mediated && stated.is_some() {
            let message = format!("PCI mapping {name} is meant for mediated devices, but `pci` takes a whole device");
            let fix = "for a share of a device, give a template made by hand `hostpci0: mapping=NAME,mdev=TYPE`";
            self.report(Diagnostic::warning("mapping-mediated", &path, message).with_fix(fix));
        }
        Ok(())
    }

    /// `path` is where the manifest names the device.
    pub(super) fn check_bridge_right(&mut self, device: &NetworkDevice, path: &Path) -> Checked<()> {
        let Some(rights) = self.capmox_rights() else { return Ok(()) };
        match &rights.missing_for_bridge(&device.bridge)[..] {
            [] => Ok(()),
            missing => Err(self.capmox_lacks(rights, missing, &format!("put a VM on {}", device.bridge), path)),
        }
    }

    /// `doctor` says why they are unknown. That holds nothing, since few tokens may read another's rights.
    fn capmox_rights(&self) -> Option<&'a Rights> {
        self.seen.hardware.capmox_rights.as_ref()?.as_ref().ok()
    }

    fn capmox_lacks(&mut self, rights: &Rights, missing: &[Privilege], action: &str, path: &Path) -> Blockers {
        let error =
            Diagnostic::error("capmox-rights", path, format!("CAPMOX cannot {action}: its {}", rights.lack(missing)));
        self.report(error.with_fix(rights.remedy(&Role::capmox(self.seen.release), missing)))
    }
}
