//! The manifests that are measured.

use std::fmt::Write;

/// A lab with one group whose `max` can be changed, which costs one write and no machine.
#[derive(Clone, Copy, PartialEq)]
pub enum Lab {
    /// `lab.yaml` of this repository.
    Reference,
    /// One cluster with a group for each node and pool. Every node has its template, so Proxmox needs no write.
    Grid { nodes: u32, pools: u32, machines_per_group: u32 },
}

pub const GROUPS_2: Lab = Lab::Grid { nodes: 2, pools: 1, machines_per_group: 0 };
pub const GROUPS_20: Lab = Lab::Grid { nodes: 4, pools: 5, machines_per_group: 0 };
pub const GROUPS_200: Lab = Lab::Grid { nodes: 10, pools: 20, machines_per_group: 0 };
pub const GROUPS_2000: Lab = Lab::Grid { nodes: 10, pools: 200, machines_per_group: 0 };
pub const MACHINES_1000: Lab = Lab::Grid { nodes: 10, pools: 20, machines_per_group: 5 };

impl Lab {
    pub fn name(self) -> String {
        match self {
            Lab::Reference => "reference lab".into(),
            Lab::Grid { nodes, pools, machines_per_group: 0 } => format!("{} groups", nodes * pools),
            Lab::Grid { nodes, pools, .. } => format!("{} groups, {} machines", nodes * pools, self.workers()),
        }
    }

    pub fn workers(self) -> u32 {
        match self {
            Lab::Reference => 0,
            Lab::Grid { nodes, pools, machines_per_group } => nodes * pools * machines_per_group,
        }
    }

    /// The MachineDeployment that `with_max` changes.
    pub fn varied_group(self) -> &'static str {
        match self {
            Lab::Reference => "lab1-workers-pv1-2",
            Lab::Grid { .. } => "lab1-pool0-pv0",
        }
    }

    /// The varied group's `max` at the start, and after each change. No two in a row are the same.
    pub fn max_after(self, changes: u32) -> u32 {
        let min = if let Lab::Grid { machines_per_group, .. } = self { machines_per_group } else { 0 };
        min + 1 + changes % 3
    }

    pub fn manifest(self) -> String {
        self.with_max(self.max_after(0))
    }

    pub fn with_max(self, max: u32) -> String {
        match self {
            Lab::Reference => include_str!("../../lab.yaml").replace("max: 12}", &format!("max: {max}}}")),
            Lab::Grid { nodes, pools, machines_per_group } => grid(nodes, pools, machines_per_group, max),
        }
    }
}

fn grid(nodes: u32, pools: u32, min: u32, first_max: u32) -> String {
    let per_node = |value: &dyn Fn(u32) -> String| {
        (0..nodes).map(|node| format!("pv{node}: {}", value(node))).collect::<Vec<_>>().join(", ")
    };
    let (hosts, vmids) = (per_node(&|_| "{storage: local-lvm}".into()), per_node(&|node| (9000 + node).to_string()));
    // No documentation range has a thousand addresses. RFC 2544 reserves 198.18.0.0/15 for benchmarks.
    let (net, prefix, last) = if min == 0 { ("192.0.2", 24, "192.0.2.250") } else { ("198.18.0", 21, "198.18.7.250") };
    let pods = if min == 0 { "" } else { ", pods: 10.128.0.0/12" };
    let mut text = format!(
        "version: 1
name: bench
proxmox:
  nodes: {{{hosts}}}
templates:
  ubuntu: {{kubernetes: v1.35.2, vmids: {{{vmids}}}}}
clusters:
  lab1:
    template: ubuntu
    network: {{bridge: vmbr0, subnet: {net}.0/{prefix}, gateway: {net}.1, dns: {net}.1, addresses: {net}.31-{last}{pods}}}
    controlPlane: {{endpoint: {net}.30, nodes: pv0, cores: 2, memory: 4Gi, disk: 32Gi}}
    pools:
"
    );
    let least = if min == 0 { String::new() } else { format!("min: {min}, ") };
    for pool in 0..pools {
        let max = |node| if (pool, node) == (0, 0) { first_max } else { min + 1 };
        let sizes = per_node(&|node| format!("{{{least}max: {}}}", max(node)));
        writeln!(text, "      pool{pool}: {{cores: 2, memory: 2Gi, disk: 20Gi, perNode: {{{sizes}}}}}").unwrap();
    }
    text
}
