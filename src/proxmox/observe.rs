//! Reads everything that a plan needs from Proxmox, and writes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use serde_json::Value;

use super::error::known;
use super::http::Request;
use super::read::{Member, Membership, is_guest};
use super::{Error, Proxmox, wire};
use crate::model::desired::Desired;
use crate::model::live::Known;
use crate::model::marks;
use crate::model::proxmox::rights::{self, Rights, View};
use crate::model::proxmox::{Guest, HardwareFacts, Marker, Node, Observation, ProxmoxState, Vm, WantedProxmox};

/// The settings of machines' VMs from an earlier look, each with the guest as it was listed then.
pub type KnownVms = BTreeMap<u32, (Guest, Arc<Vm>)>;

/// Which nodes and VMIDs are read in detail.
#[derive(Clone, Copy)]
enum Scope<'a> {
    /// `untagged` are VMIDs of its machines that may lack its tag.
    Lab {
        name: &'a str,
        wanted: &'a WantedProxmox,
        untagged: &'a BTreeSet<u32>,
        known: &'a KnownVms,
    },
    Everything,
}

impl Scope<'_> {
    fn covers(self, node: &str) -> bool {
        match self {
            Scope::Lab { wanted, .. } => wanted.nodes.contains_key(node),
            Scope::Everything => true,
        }
    }

    fn vmids(self, guests: &BTreeMap<u32, Guest>) -> BTreeSet<u32> {
        let Scope::Lab { name, wanted, .. } = self else {
            return guests.iter().filter(|(_, guest)| guest.is_template).map(|(&vmid, _)| vmid).collect();
        };
        let suffix = Marker::name_suffix(name);
        let ours = guests.iter().filter(|(_, guest)| guest.name.as_ref().is_some_and(|name| name.ends_with(&suffix)));
        let declared = wanted.templates.values().flat_map(|template| template.vmids.values());
        let management = wanted.management.iter().map(|management| &management.vmid);
        ours.map(|(vmid, _)| vmid).chain(declared).chain(management).copied().collect()
    }

    fn known_vm(self, vmid: u32, guest: &Guest) -> Option<Arc<Vm>> {
        let Scope::Lab { known, .. } = self else { return None };
        known.get(&vmid).filter(|(earlier, _)| earlier == guest).map(|(_, vm)| vm.clone())
    }

    fn is_machine(self, vmid: u32, guest: &Guest) -> bool {
        let Scope::Lab { name, untagged, .. } = self else { return false };
        let prefix = marks::vm_tag(name, "");
        let has_tag = guest.tags.iter().any(|tag| tag.starts_with(&prefix));
        !guest.is_template && !guest.is_container && (has_tag || untagged.contains(&vmid))
    }
}

impl Proxmox {
    /// What cannot be read is unknown, with the reason.
    pub async fn observe(&self, desired: &Desired) -> ProxmoxState {
        match desired.proxmox {
            Some(_) => self.observe_with(desired, &BTreeSet::new()).await,
            None => ProxmoxState::Unused,
        }
    }

    /// Also reads the settings of these VMs, which belong to machines but lack the lab's tag.
    pub async fn observe_with(&self, desired: &Desired, untagged: &BTreeSet<u32>) -> ProxmoxState {
        self.observe_again(desired, untagged, &KnownVms::new()).await
    }

    /// Does not read the settings of a known VM that is listed as before.
    pub async fn observe_again(&self, desired: &Desired, untagged: &BTreeSet<u32>, known: &KnownVms) -> ProxmoxState {
        let nothing = WantedProxmox::default();
        let wanted = desired.proxmox.as_ref().unwrap_or(&nothing);
        self.state(Scope::Lab { name: &desired.lab, wanted, untagged, known }).await
    }

    /// Every node and every template, for when there is no manifest yet.
    pub async fn observe_all(&self) -> ProxmoxState {
        self.state(Scope::Everything).await
    }

    async fn state(&self, scope: Scope<'_>) -> ProxmoxState {
        self.try_state(scope).await.unwrap_or_else(|error| ProxmoxState::Unknown(error.to_string()))
    }

    async fn try_state(&self, scope: Scope<'_>) -> Result<ProxmoxState, Error> {
        // Rights come first, because without them Proxmox answers with empty lists and no error.
        let rights = self.rights_of(&self.http.token_id).await?;
        if !rights.allows("/", "Sys.Audit") {
            return Ok(ProxmoxState::Forbidden(rights, self.release().await?));
        }
        let members = self.membership().await?;
        let (release, resources, pools) = tokio::join!(
            self.release(),
            self.rows(Request::get(&["cluster", "resources"])),
            if_visible(&rights, rights::POOLS, self.pools()),
        );
        let (release, resources) = (release?, resources?);

        let nodes: Vec<_> =
            members.nodes.iter().map(|(name, member)| self.node(name, member, scope, &rights, &resources)).collect();
        let (nodes, guests) = tokio::join!(join_all(nodes), self.guests(&members, &resources));
        let vmids = scope.vmids(&guests);
        let states: Vec<_> = vmids.iter().map(|&vmid| self.vmid_state(vmid, Some(&resources), &members)).collect();
        let is_readable = |(vmid, guest): &(&u32, &Guest)| {
            scope.is_machine(**vmid, guest) && members.require_online(&guest.node).is_ok()
        };
        let configs: Vec<_> =
            guests.iter().filter(is_readable).map(|(vmid, guest)| self.machine_vm(*vmid, guest, scope)).collect();
        let (states, configs) = tokio::join!(join_all(states), join_all(configs));
        let states = vmids.into_iter().zip(states.into_iter().map(known)).collect();
        let mut seen = Observation {
            nodes: members.nodes.keys().cloned().zip(nodes).collect(),
            guests: visible(&rights, rights::GUESTS).map(|()| guests),
            cluster: members.cluster,
            quorate: members.quorate,
            release,
            rights,
            pools,
            vmids: states,
            machine_vms: configs.into_iter().flatten().map(|vm| (vm.vmid, vm)).collect(),
            hardware: HardwareFacts::default(),
        };
        if let Scope::Lab { wanted, .. } = scope {
            seen.hardware = self.hardware(wanted, &seen).await;
        }
        Ok(ProxmoxState::Observed(seen))
    }

    async fn machine_vm(&self, vmid: u32, guest: &Guest, scope: Scope<'_>) -> Option<Arc<Vm>> {
        match scope.known_vm(vmid, guest) {
            Some(vm) => Some(vm),
            // Boxed, so that the future of a known VM is small.
            None => Box::pin(self.config(&guest.node, vmid)).await.ok().map(Arc::new),
        }
    }

    async fn node(&self, name: &str, member: &Member, scope: Scope<'_>, rights: &Rights, resources: &[Value]) -> Node {
        let Member { online, address } = *member;
        let unknown = |memory_mib, why: String| Node {
            address,
            online,
            memory_mib,
            cpus: None,
            storages: Err(why.clone()),
            bridges: Err(why),
        };
        if !online {
            let why = format!("node {name} is offline");
            return unknown(Err(why.clone()), why);
        }
        let row =
            resources.iter().find(|row| row["type"] == "node" && wire::text(&row["node"]).as_deref() == Some(name));
        let memory_mib = match row.and_then(|row| wire::number(&row["maxmem"])).filter(|&bytes| bytes > 0) {
            Some(bytes) => Ok(bytes / wire::MIB),
            None => visible(rights, rights::NODES).and(Err(format!("node {name} has not reported its memory yet"))),
        };
        if !scope.covers(name) {
            return unknown(memory_mib, format!("node {name} is not under proxmox.nodes"));
        }
        let bridges = async {
            // Without the type, SDN vnets are left out.
            let rows = self.rows(Request::get(&["nodes", name, "network"]).with("type", "any_bridge")).await?;
            Ok(rows.iter().filter_map(wire::bridge).collect())
        };
        let (storages, bridges) = tokio::join!(
            if_visible(rights, rights::STORAGES, self.storages(name)),
            if_visible(rights, rights::BRIDGES, bridges)
        );
        let cpus = row.and_then(|row| wire::number(&row["maxcpu"])).filter(|&cpus| cpus > 0);
        Node { address, online, memory_mib, cpus, storages, bridges }
    }

    /// The cluster's list lags on names, memory and the template flag, so each node that can is asked for its own.
    async fn guests(&self, members: &Membership, resources: &[Value]) -> BTreeMap<u32, Guest> {
        let mut guests = BTreeMap::new();
        let mut lists = BTreeSet::new();
        for row in resources.iter().filter(|row| is_guest(row)) {
            let (Some(vmid), Some(node)) = (wire::vmid(row), wire::text(&row["node"])) else { continue };
            guests.insert(vmid, wire::guest(&node, row));
            if members.require_online(&node).is_ok() {
                lists.insert((node, if row["type"] == "lxc" { "lxc" } else { "qemu" }));
            }
        }
        let replies: Vec<_> =
            lists.iter().map(|(node, kind)| self.rows(Request::get(&["nodes", node, kind]))).collect();
        for ((node, kind), rows) in lists.iter().zip(join_all(replies).await) {
            for row in &rows.unwrap_or_default() {
                let Some(vmid) = wire::vmid(row) else { continue };
                // Only the cluster's list has the state of HA.
                let is_under_ha = guests.get(&vmid).is_some_and(|listed| listed.is_under_ha);
                guests.insert(vmid, Guest { is_under_ha, is_container: *kind == "lxc", ..wire::guest(node, row) });
            }
        }
        guests
    }
}

fn visible(rights: &Rights, view: View) -> Known<()> {
    let missing = rights.missing_to_see(view);
    if missing.is_empty() { Ok(()) } else { Err(rights.lack(&missing)) }
}

async fn if_visible<T>(rights: &Rights, view: View, list: impl Future<Output = Result<T, Error>>) -> Known<T> {
    visible(rights, view)?;
    known(list.await)
}
