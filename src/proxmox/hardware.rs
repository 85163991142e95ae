//! Reads what matters only to a lab with devices or CPU types of its own. Any other lab causes no request here.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use super::error::known;
use super::http::Request;
use super::{Error, Proxmox, wire};
use crate::model::proxmox::{Device, Fittings, HardwareFacts, Mapping, Observation, WantedProxmox, pci_path};

impl Proxmox {
    pub(super) async fn hardware(&self, wanted: &WantedProxmox, seen: &Observation) -> HardwareFacts {
        let (mut with_devices, mut with_cpu) = (BTreeSet::new(), BTreeSet::new());
        for template in wanted.templates.values() {
            for (node, vmid) in &template.vmids {
                let fittings = Fittings::of(*vmid, wanted, seen);
                if fittings.pci_mappings().any(|name| seen.rights.sees_mapping(&pci_path(name))) {
                    with_devices.extend(wanted.nodes.keys().filter(|other| template.shared || *other == node));
                }
                if template.hardware().is_some_and(|added| added.cpu.is_some()) && seen.is_online(node) {
                    with_cpu.insert(node);
                }
            }
        }
        let mappings = async { if with_devices.is_empty() { None } else { Some(known(self.mappings().await)) } };
        let models: Vec<_> = with_cpu.iter().map(|node| self.cpu_models(node)).collect();
        let (mappings, held, models) = tokio::join!(mappings, self.held_devices(&with_devices, seen), join_all(models));
        let cpu_models = with_cpu.into_iter().cloned().zip(models.into_iter().map(known)).collect();
        HardwareFacts { mappings, held, cpu_models, capmox_rights: None }
    }

    async fn mappings(&self) -> Result<BTreeMap<String, Mapping>, Error> {
        Ok(self.rows(Request::get(&["cluster", "mapping", "pci"])).await?.iter().filter_map(wire::mapping).collect())
    }

    async fn cpu_models(&self, node: &str) -> Result<BTreeSet<String>, Error> {
        let rows = self.rows(Request::get(&["nodes", node, "capabilities", "qemu", "cpu"])).await?;
        Ok(rows.iter().filter_map(|row| wire::text(&row["name"])).collect())
    }

    /// No list says who has a device, so each running VM is asked.
    async fn held_devices(&self, nodes: &BTreeSet<&String>, seen: &Observation) -> BTreeMap<u32, Vec<Device>> {
        let running = seen.guests.iter().flatten().filter(|(_, guest)| {
            guest.is_running && !guest.is_container && nodes.contains(&guest.node) && seen.is_online(&guest.node)
        });
        let (read, unread): (Vec<_>, Vec<_>) = running.partition(|(vmid, _)| seen.machine_vms.contains_key(vmid));
        let configs: Vec<_> = unread.into_iter().map(|(vmid, guest)| self.config(&guest.node, *vmid)).collect();
        let others: Vec<_> = join_all(configs).await.into_iter().flatten().collect();
        let vms = read.into_iter().filter_map(|(vmid, _)| seen.machine_vms.get(vmid)).map(AsRef::as_ref).chain(&others);
        vms.filter(|vm| !vm.devices.is_empty()).map(|vm| (vm.vmid, vm.devices.values().cloned().collect())).collect()
    }
}
