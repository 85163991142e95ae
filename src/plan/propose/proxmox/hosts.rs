//! Checks of the Proxmox cluster and its nodes: is each there, and has it what machines need?

use std::collections::BTreeMap;

use super::{Checked, Planner, failures, token_cannot_read};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::{closest, count, list};
use crate::model::desired::{Group, NetworkDevice};
use crate::model::plan::{Blocker, Blockers, Need};
use crate::model::proxmox::rights::{BRIDGES, POOLS, STORAGES};
use crate::model::proxmox::{Bridge, Node, Observation, Storage, WantedProxmox};

pub fn node_path(node: &str) -> Path {
    Path::parse("proxmox.nodes").join(node)
}

pub fn wrong_cluster(wanted: &WantedProxmox, seen: &Observation) -> Option<Diagnostic> {
    let name = wanted.cluster.as_ref().filter(|&name| seen.cluster.as_ref() != Some(name))?;
    let found = seen.cluster.as_ref().map_or("a standalone host".to_owned(), |found| format!("cluster `{found}`"));
    let message = format!("this lab is for Proxmox cluster `{name}`, but PROXMOX_URL leads to {found}");
    let error = Diagnostic::error("wrong-proxmox-cluster", &Path::parse("proxmox.cluster"), message);
    Some(error.with_fix("point PROXMOX_URL at the right cluster, or correct the name"))
}

/// "did you mean `b`?", or what there is to choose from.
pub fn choices<'a>(wrong: &str, names: impl Iterator<Item = &'a String>, otherwise: &str) -> String {
    let names: Vec<&str> = names.map(String::as_str).collect();
    match closest(wrong, names.iter().copied()) {
        Some(near) => format!("did you mean `{near}`? If not, {otherwise}"),
        None if names.is_empty() => otherwise.to_owned(),
        None => format!("choose among {}, or {otherwise}", list(names)),
    }
}

/// The command that lets a storage hold one more kind of content. It replaces the list, so it repeats the others.
pub fn allow_content(name: &str, storage: &Storage, content: &str) -> String {
    let all: Vec<&str> = storage.content.iter().map(String::as_str).chain([content]).collect();
    format!("as root on a Proxmox node, run: pvesm set {name} --content {}", all.join(","))
}

/// A storage that could be told to hold files of any kind.
pub fn file_storage(storages: &BTreeMap<String, Storage>) -> Option<(&String, &Storage)> {
    let usable = storages.iter().filter(|(_, storage)| storage.active && storage.holds_files());
    usable.min_by_key(|(name, _)| *name != "local")
}

/// Why a node cannot give a VM this device, with the key under `network` that it concerns. `other` is a node that has
/// the bridge, whose name is then no typing error.
fn bridge_fault(
    node: &str,
    bridges: &BTreeMap<String, Bridge>,
    device: &NetworkDevice,
    other: Option<&str>,
) -> Option<(&'static str, Diagnostic)> {
    let (name, place) = (&device.bridge, format!("{node} > System > Network"));
    let Some(bridge) = bridges.get(name) else {
        let error = Diagnostic::error("unknown-bridge", &Path::root(), format!("{node} has no bridge {name}"));
        let fix = match other {
            Some(other) => format!("create it under {place}, as on {other}"),
            None => choices(name, bridges.keys(), &format!("create it under {place}")),
        };
        return Some(("bridge", error.with_fix(fix)));
    };
    let (most, mtu) = bridge.mtu.zip(device.mtu).filter(|(most, mtu)| u64::from(*mtu) > *most)?;
    let message = format!("{name} on {node} has an MTU of {most}, so no VM starts there with {mtu}");
    let fix = format!("lower `mtu` to {most}, or raise the bridge's under {place}");
    Some(("mtu", Diagnostic::error("bridge-mtu", &Path::root(), message).with_fix(fix)))
}

impl<'a> Planner<'a> {
    /// Reports on the cluster and every declared node, and returns what blocks every group.
    pub(super) fn check_cluster(&mut self) -> Blockers {
        let mut blockers = Blockers::default();
        if !self.seen.rights.missing_to_read().is_empty() {
            self.report(token_cannot_read(&self.seen.rights));
        }
        if self.seen.guests.is_err() {
            blockers.add(Blocker::TokenCannotRead);
        }
        for (name, node) in &self.wanted.nodes {
            self.disk_storage(name, &node.storage).ok();
        }
        if !self.seen.quorate {
            let online = self.seen.nodes.values().filter(|node| node.online).count();
            let message =
                format!("the Proxmox cluster has no quorum, with {online} of {} nodes online", self.seen.nodes.len());
            let fix = "bring nodes back; until then labform writes nothing to Proxmox, and no VM can be made";
            self.report(Diagnostic::warning("no-quorum", &Path::parse("proxmox"), message).with_fix(fix));
            blockers.add(Need::Quorum);
        }
        blockers
    }

    /// A node that is part of the cluster and online.
    pub(super) fn node(&mut self, name: &str) -> Checked<&'a Node> {
        match self.seen.nodes.get(name) {
            Some(node) if node.online => Ok(node),
            _ if self.wanted.lost.contains(name) => Err(Blocker::NodeIsLost(name.to_owned()).into()),
            Some(_) => {
                let message = format!("node {name} is offline, so its state is unknown");
                let warning = Diagnostic::warning("node-offline", &node_path(name), message);
                self.report(warning.with_fix("what needs this node waits until it is back"));
                Err(Need::NodeOnline(name.to_owned()).into())
            }
            None => {
                let (whole, join) = match &self.seen.cluster {
                    Some(cluster) => (format!("Proxmox cluster `{cluster}`"), "join it with `pvecm add`"),
                    None => ("this standalone Proxmox host".to_owned(), "form a cluster with `pvecm create`"),
                };
                let error = Diagnostic::error("unknown-node", &node_path(name), format!("{whole} has no node {name}"));
                Err(self.report(error.with_fix(choices(name, self.seen.nodes.keys(), join))))
            }
        }
    }

    pub(super) fn storages(&mut self, node: &str) -> Checked<&'a BTreeMap<String, Storage>> {
        let found = self.node(node)?;
        self.listed(&found.storages, STORAGES, &node_path(node))
    }

    /// A storage of a node that is ready for `content`. `path` is where the manifest names it.
    pub(super) fn storage(&mut self, node: &str, name: &str, content: &str, path: &Path) -> Checked<&'a Storage> {
        let storages = self.storages(node)?;
        let (code, message, fix) = match storages.get(name) {
            Some(storage) if storage.takes(content) => return Ok(storage),
            Some(storage) if !storage.active => {
                let reason = format!("storage {name} is not active on {node}");
                let warning = Diagnostic::warning("storage-inactive", path, &reason);
                self.report(warning.with_fix(format!("as root on {node}, see why: pvesm status --storage {name}")));
                return Err(Need::StorageActive { storage: name.to_owned(), node: node.to_owned() }.into());
            }
            Some(storage) => {
                let (what, can) = match content {
                    "images" => ("VM disks", !matches!(storage.kind.as_str(), "pbs" | "cephfs")),
                    "iso" => ("ISOs", storage.holds_files() || storage.kind == "btrfs"),
                    _ => ("downloaded images", storage.holds_files() || storage.kind == "btrfs"),
                };
                let other = format!("name another: {} storage cannot hold them", storage.kind);
                let fix = if can { allow_content(name, storage, content) } else { other };
                ("storage-content", format!("storage {name} on {node} does not accept {what}"), fix)
            }
            None => {
                let fitting = storages.iter().filter(|(_, storage)| storage.takes(content)).map(|(name, _)| name);
                let fix = choices(name, fitting, "enable it for this node under Datacenter > Storage");
                ("unknown-storage", format!("{node} has no storage {name}"), fix)
            }
        };
        Err(self.report(Diagnostic::error(code, path, message).with_fix(fix)))
    }

    pub(super) fn disk_storage(&mut self, node: &str, name: &str) -> Checked<&'a Storage> {
        self.storage(node, name, "images", &node_path(node).join("storage"))
    }

    /// Every node counts: one that cannot take a machine fails CAPMOX's whole attempt to place it.
    pub(super) fn check_hosts(&mut self, group: &Group) -> Blockers {
        let mut checks = vec![self.check_foreign_pool(group), self.check_linked_clone(group)];
        for node in &group.nodes {
            let is_stated = self.wanted.nodes.get(node).is_some_and(|wanted| wanted.storage == group.storage);
            let path = if is_stated { node_path(node).join("storage") } else { group.path.clone() };
            checks.push(self.storage(node, &group.storage, "images", &path).map(drop));
            checks.extend(group.request.devices.iter().map(|device| self.check_bridge(node, device)));
            checks.push(self.iso_storage(node, "local", &group.path).map(drop));
            checks.push(self.check_cpus(node, group));
        }
        failures(checks)
    }

    /// A pool that only a patch names is not ours to create.
    fn check_foreign_pool(&mut self, group: &Group) -> Checked<()> {
        let Some(pool) = group.request.resource_pool.as_ref().filter(|pool| !self.wanted.pools.contains_key(*pool))
        else {
            return Ok(());
        };
        let pools = self.listed(&self.seen.pools, POOLS, &group.path)?;
        if pools.contains(pool) {
            return Ok(());
        }
        let fix = choices(pool, pools.iter(), "create it under Datacenter > Permissions > Pools");
        let error = Diagnostic::error("unknown-pool", &group.path, format!("Proxmox has no pool {pool}"));
        Err(self.report(error.with_fix(fix)))
    }

    /// A linked clone stays on the storage of its template.
    fn check_linked_clone(&mut self, group: &Group) -> Checked<()> {
        let found = self.seen.vmids.get(&group.source.vmid).and_then(|state| state.as_ref().ok()?.vm());
        let Some(template) = found.filter(|vm| vm.is_template && group.request.is_linked_clone) else { return Ok(()) };
        let storages = self.storages(&template.node)?;
        let mut used = template.disks().filter_map(|(_, volume)| storages.get_key_value(&volume.storage));
        let Some((name, storage)) = used.find(|(_, storage)| matches!(storage.kind.as_str(), "lvm" | "iscsi")) else {
            return Ok(());
        };
        let message =
            format!("template {} is on {name}, and {} storage has no linked clones", template.vmid, storage.kind);
        let fix = "take `full: false` out of the patch, or move the template to thin storage";
        Err(self.report(Diagnostic::error("no-linked-clones", &group.path, message).with_fix(fix)))
    }

    pub(super) fn check_bridge(&mut self, node: &str, device: &NetworkDevice) -> Checked<()> {
        let found = self.node(node)?;
        let bridges = self.listed(&found.bridges, BRIDGES, &node_path(node))?;
        let path = |key| if device.is_stated { device.path.join(key) } else { device.path.clone() };
        let mut others = self.seen.nodes.iter().filter(|_| !bridges.contains_key(&device.bridge));
        let other = others.find(|(_, other)| other.bridges.as_ref().is_ok_and(|all| all.contains_key(&device.bridge)));
        match bridge_fault(node, bridges, device, other.map(|(name, _)| name.as_str())) {
            Some((key, error)) => Err(self.report(Diagnostic { path: path(key), ..error })),
            None => self.check_bridge_right(device, &path("bridge")),
        }
    }

    /// Proxmox lets the VMs of a node have more CPUs than there are, but not one VM alone.
    fn check_cpus(&mut self, node: &str, group: &Group) -> Checked<()> {
        let Some(cpus) = self.node(node)?.cpus.filter(|cpus| group.cores > *cpus && group.size.max() > 0) else {
            return Ok(());
        };
        let message = format!("{node} has {}, so no VM starts there with {}", count(cpus, "CPU"), group.cores);
        let error = Diagnostic::error("too-many-cores", &group.pool_path().join("cores"), message);
        Err(self.report(error.with_fix(format!("lower `cores` to {cpus}; a patch's `numSockets` multiplies them"))))
    }

    /// A storage of the node that accepts ISOs: the preferred one, if it does.
    pub(super) fn iso_storage(&mut self, node: &str, preferred: &str, path: &Path) -> Checked<&'a str> {
        let storages = self.storages(node)?;
        let fitting = storages.iter().filter(|(_, storage)| storage.takes("iso")).map(|(name, _)| name.as_str());
        if let Some(name) = fitting.min_by_key(|name| *name != preferred) {
            return Ok(name);
        }
        let message =
            format!("{node} has no active storage that accepts ISOs, and cloud-init needs one for each machine");
        let fix = match file_storage(storages) {
            Some((name, storage)) => allow_content(name, storage, "iso"),
            None => format!("as root on {node}, run: pvesm add dir iso --path /var/lib/iso --content iso"),
        };
        Err(self.report(Diagnostic::error("no-iso-storage", path, message).with_fix(fix)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_mtu_above_one_that_the_bridge_states_is_a_fault() {
        for (most, mtu, expected) in [
            (Some(1500), Some(9000), Some("bridge-mtu")),
            (Some(9000), Some(9000), None),
            (None, Some(9000), None),
            (Some(1400), None, None),
        ] {
            let bridges = [("vmbr0".to_owned(), Bridge { mtu: most, ..Bridge::default() })].into();
            let fault = bridge_fault(
                "pv1",
                &bridges,
                &NetworkDevice { path: Path::root(), is_stated: true, bridge: "vmbr0".into(), mtu },
                None,
            );
            assert_eq!(fault.map(|(_, error)| error.code), expected);
        }
    }
}
