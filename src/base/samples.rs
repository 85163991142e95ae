//! The example labs, for tests to edit.

pub const ONE_NODE: &str = include_str!("../../labs/one-node.yaml");
pub const HOMELAB: &str = include_str!("../../lab.yaml");
pub const FULL: &str = include_str!("../../labs/full.yaml");
pub const THREE_HOSTS: &str = include_str!("../../labs/three-hosts.yaml");

/// Replaces the first `from`, which must be there.
#[track_caller]
pub fn edited(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "no {from:?} in\n{text}");
    text.replacen(from, to, 1)
}

/// The reference lab with one more line in its pool.
pub fn in_pool(line: &str) -> String {
    edited(HOMELAB, "        disk: 20Gi\n", &format!("        disk: 20Gi\n        {line}\n"))
}

/// The reference lab with one more line in its cluster.
pub fn in_cluster(line: &str) -> String {
    edited(HOMELAB, "    resourcePool: lab1\n", &format!("    resourcePool: lab1\n    {line}\n"))
}
