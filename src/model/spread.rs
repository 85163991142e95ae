//! How the machines of a control plane are shared among hosts that have no storage in common.

use std::collections::BTreeMap;

use super::capi::Machine;
use super::desired::{Desired, Group};
use super::live::LiveObject;
use super::marks;
use super::proxmox::{Observation, WantedProxmox};

/// With this many hosts, none needs to hold a majority of etcd's members.
pub const SAFE_HOSTS: usize = 3;

/// The code of the finding that a machine waits for its host.
pub const UNPLACED: &str = "machine-unplaced";

/// A number of machines for each host.
pub type Counts<'a> = BTreeMap<&'a str, u32>;

impl LiveObject {
    /// Whether this ProxmoxMachine is paused only until labform gives it a host.
    pub fn is_unplaced(&self) -> bool {
        self.annotation(marks::PAUSED) == Some(marks::AWAITS_PLACEMENT)
            && self.number("/spec/virtualMachineID").is_none()
    }

    /// Whether the controller of this Machine means to replace it.
    pub fn is_reported_outdated(&self) -> bool {
        self.condition("UpToDate").is_some_and(|condition| condition["status"] == "False")
    }

    /// Whether this ProxmoxMachine has the VM template and the storage that `group` lists for its host, if it lists that.
    pub fn is_as_listed(&self, group: &Group) -> bool {
        let listed = self.text("/spec/sourceNode").and_then(|node| group.spread.as_ref()?.hosts.get(node));
        listed.is_none_or(|host| {
            self.number("/spec/templateID") == Some(host.vmid)
                && self.text("/spec/storage").is_none_or(|storage| storage == host.storage)
        })
    }
}

impl<'a> Machine<'a> {
    pub fn is_unplaced(&self) -> bool {
        !self.object.is_terminating() && self.infrastructure.is_some_and(LiveObject::is_unplaced)
    }

    /// The host that its VM is on, or will be made on.
    pub fn placed_on(&self, seen: Option<&'a Observation>) -> Option<&'a str> {
        self.host(seen).or_else(|| match self.infrastructure?.items("/spec/allowedNodes") {
            [only] => only.as_str(),
            _ => None,
        })
    }

    /// Whether its control plane is known to be replacing it.
    pub fn is_outdated_in(&self, control_plane: &LiveObject) -> bool {
        self.is_made_from(control_plane.key.kind, &control_plane.body) == Some(false)
            || self.object.is_reported_outdated()
    }
}

/// The machines that are not being deleted, in the order in which their control plane would delete them.
pub fn in_deletion_order<'m, 'a>(control_plane: &LiveObject, machines: &'m [Machine<'a>]) -> Vec<&'m Machine<'a>> {
    let mut staying: Vec<_> = machines.iter().filter(|machine| !machine.object.is_terminating()).collect();
    staying.sort_by_key(|machine| {
        let is_chosen = machine.object.annotation(marks::DELETE_MACHINE).is_some();
        (!is_chosen, !machine.is_outdated_in(control_plane), machine.created(), machine.name())
    });
    staying
}

/// Where these machines are, leaving out those that are being deleted.
pub fn occupancy<'m, 'a: 'm>(
    machines: impl IntoIterator<Item = &'m Machine<'a>>,
    seen: Option<&'a Observation>,
) -> Counts<'a> {
    let mut counts = Counts::new();
    let staying = machines.into_iter().filter(|machine| !machine.object.is_terminating());
    staying.filter_map(|machine| machine.placed_on(seen)).for_each(|host| *counts.entry(host).or_default() += 1);
    counts
}

/// The hosts that may take a machine, with the most that one may hold.
pub struct Candidates<'a> {
    /// Each with whether it is in maintenance.
    hosts: BTreeMap<&'a str, bool>,
    replicas: u32,
}

impl<'a> Candidates<'a> {
    /// Of `listed`, those that `lab` declares and has not lost. One in maintenance stays only if emptying it would give
    /// another a majority.
    pub fn new(lab: &WantedProxmox, listed: impl IntoIterator<Item = &'a String>, replicas: u32) -> Self {
        let usable = listed.into_iter().filter(|host| !lab.lost.contains(*host));
        let mut hosts: BTreeMap<_, _> =
            usable.filter_map(|host| Some((host.as_str(), lab.nodes.get(host)?.maintenance))).collect();
        let needed = if hosts.len().min(replicas as usize) >= SAFE_HOSTS { SAFE_HOSTS } else { 1 };
        if hosts.values().filter(|in_maintenance| !**in_maintenance).count() >= needed {
            hosts.retain(|_, in_maintenance| !*in_maintenance);
        }
        Self { hosts, replicas }
    }

    pub fn most_on(&self, host: &str) -> u32 {
        if self.hosts.contains_key(host) { self.replicas.div_ceil(self.hosts.len() as u32) } else { 0 }
    }

    /// How many machines each host should have. Machines stay where they are as far as they can, and a host that gets
    /// none is left out.
    pub fn shares(&self, now: &Counts, seen: Option<&Observation>) -> Counts<'a> {
        let mut shares = Counts::new();
        for _ in 0..self.replicas {
            let preference = |(host, in_maintenance): &(&&str, &bool)| {
                let (share, has) = (count_on(&shares, host), count_on(now, host));
                let is_offline = seen.is_some_and(|seen| !seen.is_online(host));
                (share >= self.most_on(host), **in_maintenance, has <= share, is_offline, share)
            };
            let Some((host, _)) = self.hosts.iter().min_by_key(preference) else { break };
            *shares.entry(host).or_default() += 1;
        }
        shares
    }
}

pub fn count_on(counts: &Counts, host: &str) -> u32 {
    counts.get(host).copied().unwrap_or(0)
}

impl Group {
    /// For a spread control plane with these machines, how many each host should have.
    pub fn shares<'a>(
        &'a self,
        desired: &Desired,
        machines: &[Machine],
        seen: Option<&Observation>,
    ) -> Option<Counts<'a>> {
        let candidates =
            Candidates::new(desired.proxmox.as_ref()?, self.spread.as_ref()?.hosts.keys(), self.size.max());
        Some(candidates.shares(&occupancy(machines, seen), seen))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::proxmox::WantedNode;

    /// A host is a letter. `now` and the result have one letter for each machine.
    fn shares(replicas: u32, hosts: &str, maintenance: &str, lost: &str, now: &str) -> String {
        let names: Vec<String> = hosts.chars().map(String::from).collect();
        let node = |name: &String| WantedNode { storage: String::new(), maintenance: maintenance.contains(name) };
        let lab = WantedProxmox {
            nodes: names.iter().map(|name| (name.clone(), node(name))).collect(),
            lost: lost.chars().map(String::from).collect(),
            ..WantedProxmox::default()
        };
        let now = names.iter().map(|name| (name.as_str(), now.matches(name).count() as u32)).collect();
        let shares = Candidates::new(&lab, &names, replicas).shares(&now, None);
        shares.into_iter().map(|(host, machines)| host.repeat(machines as usize)).collect()
    }

    #[test]
    fn machines_spread_evenly_and_then_stay() {
        assert_eq!(shares(3, "abcd", "", "", ""), "abc");
        assert_eq!(shares(3, "abcd", "", "", "bcd"), "bcd");
        assert_eq!(shares(3, "abc", "", "", "aaa"), "abc");
        assert_eq!(shares(5, "abcd", "", "", ""), "aabcd");
        assert_eq!(shares(5, "abcd", "", "", "abbcc"), "abbcc");
    }

    #[test]
    fn maintenance_never_makes_a_majority_and_a_lost_host_may() {
        assert_eq!(shares(3, "abcd", "a", "", "abc"), "bcd");
        assert_eq!(shares(3, "abc", "a", "", "abc"), "abc");
        assert_eq!(shares(3, "abcd", "ab", "", "abc"), "acd");
        assert_eq!(shares(3, "abcd", "a", "b", "abc"), "acd");
        assert_eq!(shares(3, "abc", "", "a", "abc"), "bbc");
        assert_eq!(shares(1, "ab", "a", "", "a"), "b");
        assert_eq!(shares(3, "ab", "", "ab", "aab"), "");
    }
}
