//! The single reads that both observing and writing are built from.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use http::Method;
use serde_json::Value;

use super::http::Request;
use super::{Error, Proxmox, wire};
use crate::model::proxmox::rights::Rights;
use crate::model::proxmox::{Release, Storage, Vm, VmidState};

/// The nodes, and whether the one that answered has quorum.
pub struct Membership {
    pub cluster: Option<String>,
    pub quorate: bool,
    pub nodes: BTreeMap<String, Member>,
}

pub struct Member {
    pub online: bool,
    pub address: Option<IpAddr>,
}

impl Membership {
    /// From `/cluster/status` and the status of HA. The former has `quorate` too, but each of Proxmox's workers
    /// caches that, and may be wrong either way. A member whose corosync never started looks standalone there too.
    fn from_rows(rows: &[Value], ha: &[Value]) -> Self {
        let cluster = rows.iter().find(|row| row["type"] == "cluster");
        let member = |row: &Value| {
            let address = row["ip"].as_str().and_then(|address| address.parse().ok());
            Some((wire::text(&row["name"])?, Member { online: wire::flag(&row["online"]), address }))
        };
        Self {
            cluster: cluster.and_then(|row| wire::text(&row["name"])),
            quorate: ha.iter().any(|row| row["type"] == "quorum" && wire::flag(&row["quorate"])),
            nodes: rows.iter().filter(|row| row["type"] == "node").filter_map(member).collect(),
        }
    }

    pub fn online(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter(|(_, member)| member.online).map(|(name, _)| name.as_str())
    }

    pub fn require_online(&self, node: &str) -> Result<(), Error> {
        if self.online().any(|online| online == node) {
            return Ok(());
        }
        Err(Error::blocked(format!("node {node} is offline"), "this goes on when it is back"))
    }
}

/// Whether a row of `/cluster/resources` is a VM or a container.
pub fn is_guest(row: &Value) -> bool {
    row["type"] == "qemu" || row["type"] == "lxc"
}

impl Proxmox {
    pub(super) async fn rows(&self, request: Request) -> Result<Vec<Value>, Error> {
        match self.http.send(&request).await? {
            Value::Array(rows) => Ok(rows),
            _ => Err(request.malformed("it is not a list")),
        }
    }

    /// The privileges of a token. Asking about another than our own takes `Sys.Audit` on `/access`.
    pub async fn rights_of(&self, token: &str) -> Result<Rights, Error> {
        let other = Some(token).filter(|&token| token != self.http.token_id);
        let request = Request::get(&["access", "permissions"]).with_some("userid", other);
        let granted = wire::permissions(&self.http.send(&request).await?);
        Ok(Rights { token: token.to_owned(), granted: granted.ok_or_else(|| request.malformed("it is not a map"))? })
    }

    pub(super) async fn release(&self) -> Result<Release, Error> {
        let request = Request::get(&["version"]);
        wire::release(&self.http.send(&request).await?).ok_or_else(|| request.malformed("it names no version"))
    }

    /// Whether a machine outside the cluster casts a vote in it. A QDevice that has failed is listed too.
    pub async fn has_qdevice(&self) -> Result<bool, Error> {
        let status = self.http.send(&Request::get(&["cluster", "config", "qdevice"])).await?;
        Ok(status["State"] == "Connected")
    }

    /// A node that is cut off from the others still answers, so this looks among the URLs for one with quorum.
    pub(super) async fn membership(&self) -> Result<Membership, Error> {
        let mut membership = self.membership_here().await?;
        let others = if self.http.url_count() > 1 { self.http.url_count() } else { 0 };
        for _ in 0..others {
            if membership.quorate {
                break;
            }
            self.http.prefer_next_url();
            membership = self.membership_here().await.unwrap_or(membership);
        }
        Ok(membership)
    }

    async fn membership_here(&self) -> Result<Membership, Error> {
        let rows = self.rows(Request::get(&["cluster", "status"])).await?;
        let ha = self.rows(Request::get(&["cluster", "ha", "status", "current"])).await?;
        Ok(Membership::from_rows(&rows, &ha))
    }

    pub(super) async fn storages(&self, node: &str) -> Result<BTreeMap<String, Storage>, Error> {
        Ok(self.rows(Request::get(&["nodes", node, "storage"])).await?.iter().filter_map(wire::storage).collect())
    }

    /// Fails if destroying the VM now would leave a disk behind.
    pub(super) async fn require_storages_of(&self, vm: &Vm) -> Result<(), Error> {
        let Some(storage) = vm.inactive_storage(&self.storages(&vm.node).await?) else { return Ok(()) };
        let problem = format!("storage {storage} is not active on {}, so the disks of {} would stay", vm.node, vm.vmid);
        Err(Error::blocked(problem, "bring the storage back, or remove the VM by hand"))
    }

    pub(super) async fn pools(&self) -> Result<BTreeSet<String>, Error> {
        Ok(self.rows(Request::get(&["pools"])).await?.iter().filter_map(|row| wire::text(&row["poolid"])).collect())
    }

    pub(super) async fn config(&self, node: &str, vmid: u32) -> Result<Vm, Error> {
        self.config_by(Request::vm(Method::GET, node, vmid, &["config"]), node, vmid).await
    }

    /// Without the pending changes, which `config` shows as if they were made, and which no clone gets.
    pub(super) async fn current_config(&self, node: &str, vmid: u32) -> Result<Vm, Error> {
        self.config_by(Request::vm(Method::GET, node, vmid, &["config"]).with("current", 1), node, vmid).await
    }

    async fn config_by(&self, request: Request, node: &str, vmid: u32) -> Result<Vm, Error> {
        match self.http.send(&request).await? {
            config @ Value::Object(_) => Ok(wire::vm(vmid, node, &config)),
            _ => Err(request.malformed("it is not a configuration")),
        }
    }

    /// What is on a VMID. `listed` is a recent `/cluster/resources`, which lags on some fields but not on the node.
    pub(super) async fn vmid_state(
        &self,
        vmid: u32,
        listed: Option<&[Value]>,
        members: &Membership,
    ) -> Result<VmidState, Error> {
        let mut outcome = self.vmid_state_once(vmid, listed, members).await;
        for _ in 0..2 {
            // The guest was made, moved or destroyed between two of our reads.
            if outcome
                .as_ref()
                .map_or_else(|error| error.mentions("does not exist"), |state| *state == VmidState::Hidden)
            {
                outcome = self.vmid_state_once(vmid, None, members).await;
            }
        }
        outcome
    }

    async fn vmid_state_once(
        &self,
        vmid: u32,
        listed: Option<&[Value]>,
        members: &Membership,
    ) -> Result<VmidState, Error> {
        let fresh;
        let rows = match listed {
            Some(rows) => rows,
            None => {
                fresh = self.rows(Request::get(&["cluster", "resources"]).with("type", "vm")).await?;
                &fresh
            }
        };
        let Some(row) = rows.iter().find(|row| is_guest(row) && wire::vmid(row) == Some(vmid)) else {
            // Lists hide what the token may not see. This call does not.
            return match self.http.send(&Request::get(&["cluster", "nextid"]).with("vmid", vmid)).await {
                Ok(_) => Ok(VmidState::Free),
                Err(error) if error.mentions("already exists") => Ok(VmidState::Hidden),
                Err(error) => Err(error),
            };
        };
        let node = wire::text(&row["node"]).unwrap_or_default();
        if row["type"] == "lxc" {
            return Ok(VmidState::Container { node });
        }
        members.require_online(&node)?;
        let mut vm = self.config(&node, vmid).await?;
        if self.lock_has_no_task(&vm, members).await? {
            // The task may have ended just now, so the lock counts as abandoned only if it is still there.
            let before = std::mem::replace(&mut vm, self.config(&node, vmid).await?);
            let unchanged = before == vm;
            vm.lock.iter_mut().for_each(|lock| lock.abandoned = unchanged);
        }
        Ok(VmidState::Vm(Box::new(vm)))
    }

    async fn lock_has_no_task(&self, vm: &Vm, members: &Membership) -> Result<bool, Error> {
        let nodes = match vm.lock.as_ref().map(|lock| lock.kind.as_str()) {
            Some("clone" | "create" | "destroyed") => vec![vm.node.as_str()],
            // The task stays on the node that the VM has left.
            Some("migrate") => members.online().collect(),
            _ => return Ok(false),
        };
        Ok(!self.running_tasks(&nodes).await?.iter().any(|task| task.may_hold(vm)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_host_may_write_only_if_ha_reports_quorum() {
        let host = json!({"type": "node", "name": "pve", "nodeid": 0, "online": 1, "local": 1});
        for quorate in [0, 1] {
            let ha = [json!({"type": "quorum", "quorate": quorate})];
            let alone = Membership::from_rows(std::slice::from_ref(&host), &ha);
            assert_eq!(alone.quorate, quorate == 1);
            assert!(alone.cluster.is_none() && alone.require_online("pve").is_ok());
        }
        for (cached, live, expected) in [(1, json!(0), false), (0, json!("1"), true), (1, json!(null), false)] {
            let rows = [host.clone(), json!({"type": "cluster", "name": "lab", "quorate": cached})];
            let ha = [json!({"type": "lrm", "quorate": 1}), json!({"type": "quorum", "quorate": live})];
            assert_eq!(Membership::from_rows(&rows, &ha).quorate, expected);
        }
    }
}
