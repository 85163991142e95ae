//! The manifests that are measured.

use std::fmt::Write;

/// A lab with one group whose `max` can be changed, which costs one write and no machine.
#[derive(Clone, Copy)]
pub enum Lab {
    /// `lab.yaml` of this repository.
    Reference,
    /// One cluster with a group for each node and pool. Every node has its template, so Proxmox needs no write.
    Grid { nodes: u32, pools: u32 },
}

pub const GROUPS_2: Lab = Lab::Grid { nodes: 2, pools: 1 };
pub const GROUPS_20: Lab = Lab::Grid { nodes: 4, pools: 5 };
pub const GROUPS_200: Lab = Lab::Grid { nodes: 10, pools: 20 };
pub const GROUPS_2000: Lab = Lab::Grid { nodes: 10, pools: 200 };

impl Lab {
    pub fn name(self) -> String {
        match self {
            Lab::Reference => "reference lab".into(),
            Lab::Grid { nodes, pools } => format!("{} groups", nodes * pools),
        }
    }

    /// The MachineDeployment that `with_max` changes.
    pub fn varied_group(self) -> &'static str {
        match self {
            Lab::Reference => "lab1-workers-pv1-2",
            Lab::Grid { .. } => "lab1-pool0-pv0",
        }
    }

    pub fn manifest(self) -> String {
        self.with_max(1)
    }

    pub fn with_max(self, max: u32) -> String {
        match self {
            Lab::Reference => include_str!("../../lab.yaml").replace("max: 12}", &format!("max: {max}}}")),
            Lab::Grid { nodes, pools } => grid(nodes, pools, max),
        }
    }
}

fn grid(nodes: u32, pools: u32, first_max: u32) -> String {
    let per_node = |value: &dyn Fn(u32) -> String| {
        (0..nodes).map(|node| format!("pv{node}: {}", value(node))).collect::<Vec<_>>().join(", ")
    };
    let (hosts, vmids) = (per_node(&|_| "{storage: local-lvm}".into()), per_node(&|node| (9000 + node).to_string()));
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
    network: {{bridge: vmbr0, subnet: 192.0.2.0/24, gateway: 192.0.2.1, dns: 192.0.2.1, addresses: 192.0.2.31-250}}
    controlPlane: {{endpoint: 192.0.2.30, nodes: pv0, cores: 2, memory: 4Gi, disk: 32Gi}}
    pools:
"
    );
    for pool in 0..pools {
        let sizes = per_node(&|node| format!("{{max: {}}}", if (pool, node) == (0, 0) { first_max } else { 1 }));
        writeln!(text, "      pool{pool}: {{cores: 2, memory: 2Gi, disk: 20Gi, perNode: {{{sizes}}}}}").unwrap();
    }
    text
}
