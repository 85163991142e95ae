//! Phase 1: what is so. Each live object is matched with the manifest and classed once, for all later phases.

mod attached;
mod autoscalers;
mod bind;
mod budget;
mod built;
mod copies;
mod groups;
mod handover;
pub mod ip_pools;
mod record;
mod scope;
pub mod sets;
mod usage;

use std::collections::{HashMap, HashSet};

pub use self::attached::{
    AttachedCluster, Autoscaler, Placement, PlacementEdit, PoolEdit, UNREADABLE, first_annotations, first_placement,
    unreadable_kind,
};
pub use self::bind::{drop_empty, normalized_spec};
pub use self::budget::{Budget, memory_limit, spread};
pub use self::built::{BuiltCluster, UndeclaredCluster};
pub use self::groups::Class;
pub use self::handover::{Handover, Successor};
pub use self::record::Record;
pub use self::scope::{Scope, path_of};
pub use self::usage::{Expectations, Usage};
use super::inputs::Inputs;
use crate::base::path::Path;
use crate::model::desired::Object;
use crate::model::plan::Omission;

/// Pairs of two groups in the same handover, over the whole lab.
pub const MAX_HANDOVER_PAIRS: usize = 250_000;

pub struct Facts<'a> {
    /// The lab's namespace.
    pub lab: Scope<'a>,
    /// The lab's records of its attached clusters.
    pub records: Scope<'a>,
    pub built: Vec<BuiltCluster<'a>>,
    pub undeclared: Vec<UndeclaredCluster<'a>>,
    /// The declared ones, then those that have left the file.
    pub attached: Vec<AttachedCluster<'a>>,
    pub is_file_changing: bool,
}

impl<'a> Facts<'a> {
    pub fn new(inputs: &Inputs<'a>) -> Self {
        let Inputs { desired, live, attachments, is_file_changing, .. } = *inputs;
        let lab = Scope::new(inputs, live);
        let mut objects: HashMap<Path, Vec<&Object>> = HashMap::new();
        for object in &desired.objects {
            objects.entry(object.path.truncated(2)).or_default().push(object);
        }
        let built = desired.clusters.iter();
        let built =
            built.map(|cluster| BuiltCluster::new(&lab, cluster, &objects.remove(&cluster.path).unwrap_or_default()));
        let declared: HashSet<&Path> = desired.clusters.iter().map(|cluster| &cluster.path).collect();
        let undeclared = lab.cluster_paths().filter(|path| !declared.contains(path));
        Self {
            records: Scope::new(inputs, &attachments.home),
            built: built.collect(),
            undeclared: undeclared.map(|path| UndeclaredCluster::new(&lab, path)).collect(),
            attached: attached::all(inputs, &objects),
            is_file_changing,
            lab,
        }
    }

    /// Whether the handovers are too large to plan. Each step of an old group comes after those of every new one.
    pub fn has_too_many_handovers(&self) -> bool {
        let handovers = self.built.iter().flat_map(|cluster| &cluster.handovers);
        handovers.map(|handover| handover.keys().count().pow(2)).sum::<usize>() > MAX_HANDOVER_PAIRS
    }

    /// A whole cluster that has left the file without being under `removed`.
    pub fn missing_cluster(&self) -> Option<&Omission> {
        let built = self.undeclared.iter().map(|cluster| &cluster.omission);
        built.chain(self.attached.iter().map(|cluster| &cluster.omission)).flatten().next()
    }
}
