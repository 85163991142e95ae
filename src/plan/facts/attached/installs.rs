//! What a lab installs in an attached cluster: the objects that it wants there, and those that are left over.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::model::attached::{INSTALL_KINDS, Reference};
use crate::model::desired::Object;
use crate::model::kind::{KindRole, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::plan::{Missing, Omission};
use crate::plan::facts::bind::bind_installs;
use crate::plan::facts::copies;
use crate::plan::facts::scope::{Scope, path_of};

#[derive(Default)]
pub struct Installs<'a> {
    /// The Cluster that they select.
    pub cluster: Option<&'a LiveObject>,
    /// Whether that has this lab's label.
    pub has_label: bool,
    /// Under the names that they keep.
    pub objects: Vec<Cow<'a, Object>>,
    /// Ours, and no longer wanted.
    pub leftovers: Vec<&'a LiveObject>,
    /// The leftovers whose loss the file does not say is meant.
    pub omitted: Vec<(&'a ObjectKey, Omission)>,
}

impl<'a> Installs<'a> {
    pub fn new(scope: &Scope<'a>, reference: &Reference, wanted: &[&'a Object]) -> Self {
        let (desired, key, path) = (scope.desired, reference.capi_key(), reference.path());
        let cluster = scope.find(&key);
        let objects = bind_installs(scope, cluster, wanted);
        let keys: HashSet<&ObjectKey> = objects.iter().map(|object| &object.key).collect();
        let (kept, others): (Vec<_>, Vec<_>) = (INSTALL_KINDS.iter().flat_map(|kind| scope.members(*kind, &key.name)))
            .filter(|live| live.belongs_to(&desired.lab) && path.covers(&path_of(live)))
            .partition(|live| keys.contains(&live.key));
        let (_, leftovers) = copies::separate(scope, &key, &kept, others);
        let is_omitted = |live: &&&LiveObject| {
            live.key.kind.role() == KindRole::Payload && !live.is_terminating() && !desired.is_removed(&path_of(live))
        };
        let omission = |live: &&'a LiveObject| (&live.key, Omission { path: path_of(live), what: Missing::Chart });
        Self {
            omitted: leftovers.iter().filter(is_omitted).map(omission).collect(),
            has_label: cluster.is_some_and(|live| live.label(&marks::attached_label(&desired.lab)).is_some()),
            cluster,
            objects,
            leftovers,
        }
    }

    /// Whether anything is, or is to be, installed.
    pub fn is_used(&self) -> bool {
        self.has_label || !self.objects.is_empty() || !self.leftovers.is_empty()
    }
}
