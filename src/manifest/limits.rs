//! Limits on how many things a lab has. They are checked first, since the work of later checks multiplies them.

use super::spec;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;

const MAX_GROUPS: usize = 5000;
const MAX_NODES: usize = 5000;
const MAX_TEMPLATE_VMIDS: usize = 10_000;
const MAX_ADDONS: usize = 1000;
/// Each group counts once for each node that it may run on.
const MAX_PLACEMENTS: usize = 250_000;

pub fn check(lab: &spec::Lab) -> Result<(), Diagnostic> {
    let pools = || lab.clusters.values().flat_map(|cluster| cluster.pools.values());
    let built: usize = pools().map(|pool| pool.per_node.len().max(1)).sum();
    let attached: usize = lab.attached.values().map(|cluster| cluster.pools.len().max(1)).sum();
    within("clusters", (built + attached).max(lab.clusters.len()), MAX_GROUPS, "groups")?;

    let nodes = lab.nodes().count();
    within_nodes(nodes)?;
    let vmids = lab.templates.values().map(|template| template.vmids.len()).sum();
    within("templates", vmids, MAX_TEMPLATE_VMIDS, "template VMIDs")?;
    let addons = lab.clusters.values().map(|cluster| cluster.addons.len());
    let addons = addons.chain(lab.attached.values().map(|cluster| cluster.addons.len())).max().unwrap_or(0);
    within("clusters", addons, MAX_ADDONS, "add-ons in one cluster")?;

    let control_planes = lab.clusters.values().map(|cluster| cluster.control_plane.nodes.len());
    let listed = pools().map(|pool| pool.nodes.len().max(pool.per_node.len())).chain(control_planes);
    within_placements(listed.map(|listed| if listed == 0 { nodes } else { listed }).sum())
}

pub fn within_nodes(nodes: usize) -> Result<(), Diagnostic> {
    within("proxmox.nodes", nodes, MAX_NODES, "Proxmox nodes")
}

pub fn within_placements(placements: usize) -> Result<(), Diagnostic> {
    within("clusters", placements, MAX_PLACEMENTS, "pairs of a group and a node that it may run on")
}

fn within(path: &str, number: usize, limit: usize, things: &str) -> Result<(), Diagnostic> {
    if number <= limit {
        return Ok(());
    }
    let message = format!("the lab has more than the limit of {limit} {things}");
    Err(Diagnostic::error("limit", &Path::parse(path), message).with_fix("split it into several labs"))
}
