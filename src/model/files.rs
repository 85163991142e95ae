//! The files that a lab lists under `manifests`, as they were at one revision.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::yaml::{self, Content, Node};

/// A Secret holds 1,048,576 bytes.
pub const MAX_FILE_BYTES: usize = 1_000_000;
/// For one cluster. A ClusterResourceSet takes 100 entries, and its binding also counts those that it once had.
pub const MAX_FILES: usize = 64;
/// For the whole lab.
pub const MAX_TOTAL_BYTES: usize = 16 << 20;

/// By each path as the lab writes it.
pub type Files = BTreeMap<String, Result<Vec<File>, Unreadable>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// From the folder of lab.yaml, with `/` between its parts.
    pub name: String,
    pub content: Arc<[u8]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    pub code: &'static str,
    pub message: String,
    pub fix: String,
}

/// The paths that a lab.yaml lists, whether or not the rest of it is valid.
pub fn listed(lab: &[u8]) -> BTreeSet<String> {
    // Most labs list none, and need not be parsed twice.
    let text = yaml::decode(lab).ok().filter(|text| text.contains("manifests"));
    let Some(tree) = text.and_then(|text| yaml::parse(&text).0) else { return BTreeSet::new() };
    let clusters = values(&tree, |key| ["clusters", "attached"].contains(&key)).flat_map(|all| values(all, |_| true));
    let lists = clusters.flat_map(|cluster| values(cluster, |key| key == "manifests"));
    let items = lists
        .flat_map(|list| if let Content::List(items) = &list.content { items } else { std::slice::from_ref(list) });
    let text = |item: &Node| {
        if let Content::Scalar { text, .. } = &item.content { Some(text.trim().to_owned()) } else { None }
    };
    items.filter_map(text).collect()
}

fn values(map: &Node, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = &Node> {
    let entries = if let Content::Map(entries) = &map.content { &entries[..] } else { &[] };
    entries.iter().filter(move |entry| is_wanted(&entry.key)).map(|entry| &entry.value)
}
