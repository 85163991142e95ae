//! The step that bakes one template, and what a VM needs that labform starts itself.

use super::steps::Entry;
use super::{Checked, Planner, failures};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::units::gib_figure;
use crate::model::desired::NetworkDevice;
use crate::model::plan::{Step, StepId};
use crate::model::proxmox::{BAKE_MEMORY_MIB, BAKED_DISK_GIB, Bake, ProxmoxWork, VmNetwork};

impl Planner<'_> {
    pub(super) fn bake(&mut self, entry: Entry<'_>, bake: &Bake) -> Checked<Step> {
        let path = entry.key_path("bake");
        let blockers = self.check_import(entry, &bake.image, &path.join("image"))?;
        let storage = match &bake.iso_storage {
            Some(name) => self.storage(entry.node, name, "iso", &path.join("isoStorage")).map(|_| name.as_str())?,
            None => self.iso_storage(entry.node, &bake.image.storage, &path)?,
        };
        let may_borrow = self.wanted.management.as_ref().is_some_and(|it| self.seen.is_free(it.vmid));
        let mut step = entry.bake(&self.desired.lab, bake, storage, may_borrow);
        step.block(blockers);
        let mut checks = vec![self.check_network(entry.node, &bake.network, &bake.network_path)];
        if self.seen.is_free(entry.vmid) {
            checks.push(self.check_room(entry, entry.node, entry.storage, BAKED_DISK_GIB));
            self.check_spare_memory(entry);
        }
        step.block(failures(checks));
        step.after.extend(self.last_on_address_of(&step));
        Ok(step)
    }

    /// Two VMs cannot have one address, so their steps take turns.
    pub(super) fn last_on_address_of(&self, step: &Step) -> Option<StepId> {
        let address = |step: &Step| step.proxmox_work().and_then(ProxmoxWork::seed)?.network.ip();
        let own = address(step)?;
        self.out.steps.iter().rfind(|other| address(other) == Some(own)).map(|other| other.id.clone())
    }

    /// `path` is that of the map that states the network.
    pub(super) fn check_network(&mut self, node: &str, network: &VmNetwork, path: &Path) -> Checked<()> {
        let device = NetworkDevice { path: path.clone(), is_stated: true, bridge: network.bridge.clone(), mtu: None };
        self.check_bridge(node, &device)?;
        let Some(address) = network.ip() else { return Ok(()) };
        let mut hosts = self.seen.nodes.iter().filter(|(_, host)| {
            let on_bridges = host.bridges.iter().flatten().filter_map(|(_, bridge)| Some(bridge.address?.addr()));
            host.address.into_iter().chain(on_bridges).any(|own| own == address)
        });
        let Some((host, _)) = hosts.next() else { return Ok(()) };
        let message = format!("{address} is the address of the Proxmox host {host}");
        let error = Diagnostic::error("address-taken", &path.join("address"), message);
        Err(self.report(error.with_fix("pick an address that nothing else uses")))
    }

    /// Only a warning: a guest takes its memory as it uses it.
    fn check_spare_memory(&mut self, entry: Entry<'_>) {
        let installed = self.seen.nodes.get(entry.node).and_then(|node| node.memory_mib.as_ref().ok());
        let running =
            self.seen.guests.iter().flatten().filter(|(_, guest)| guest.is_running && guest.node == entry.node);
        let used = running.map(|(_, guest)| guest.memory_mib).fold(0, u64::saturating_add);
        if let Some(spare) = installed.map(|mib| mib.saturating_sub(used)).filter(|spare| *spare < BAKE_MEMORY_MIB) {
            let [spare, needed] = [spare, BAKE_MEMORY_MIB].map(gib_figure);
            let message = format!("running guests leave {spare} GiB on {}, and a bake takes {needed}", entry.node);
            self.report(
                Diagnostic::warning("memory-short", &entry.path(), message).with_fix("free memory there first"),
            );
        }
    }
}
