//! A cluster that something else builds: how its pools' annotations, its autoscaler and its add-ons should change.

mod autoscaler;
mod checks;
mod claim;
mod installs;
mod kubekey;
mod placement;

use std::collections::{HashMap, HashSet};

pub use self::autoscaler::Autoscaler;
pub use self::checks::{UNREADABLE, unreadable_kind};
use self::claim::Claim;
use self::installs::Installs;
pub use self::placement::{Placement, PlacementEdit};
use super::scope::Scope;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::attached::{Annotations, Attached, AttachedPool, INSTALL_KINDS, Pool, Reference, is_magnums};
use crate::model::autoscaler::Policy;
use crate::model::desired::Object;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::plan::{Blocker, Blockers, Missing, Omission};
use crate::plan::inputs::Inputs;

pub struct AttachedCluster<'a> {
    pub reference: Reference,
    pub path: Path,
    /// None if it is to be detached.
    pub wanted: Option<&'a Attached>,
    /// The ConfigMap that records it.
    pub record: &'a ObjectKey,
    pub wanted_record: Option<&'a Object>,
    /// Its namespace.
    pub scope: Scope<'a>,
    /// False if it cannot be read, or is not what the manifest says. Then it gets no step.
    pub is_usable: bool,
    pub pools: Vec<AttachedPool<'a>>,
    pub edits: Vec<PoolEdit<'a>>,
    pub autoscaler: Autoscaler<'a>,
    /// For the owner's autoscalers that we no longer place.
    pub restorations: Vec<PlacementEdit<'a>>,
    pub installs: Installs<'a>,
    /// Set if the whole cluster has left the file without being under `removed`.
    pub omission: Option<Omission>,
    pub findings: Vec<Diagnostic>,
}

/// The annotations that a pool is to have. They may be those that it has.
pub struct PoolEdit<'a> {
    pub pool: AttachedPool<'a>,
    /// None if our bounds come off.
    pub wanted: Option<&'a Pool>,
    pub path: Path,
    pub annotations: Annotations,
    /// Something else sets one of the annotations, so the edit needs `adopt`.
    pub has_conflict: bool,
    pub omission: Option<Omission>,
    pub blockers: Blockers,
}

/// `objects` are the lab's, by the path of their cluster.
pub fn all<'a>(inputs: &Inputs<'a>, objects: &HashMap<Path, Vec<&'a Object>>) -> Vec<AttachedCluster<'a>> {
    let Inputs { desired, attachments, .. } = *inputs;
    if attachments.home.failure(&[Kind::ConfigMap]).is_some() {
        return Vec::new();
    }
    let declared = desired.attached.iter().map(|attached| (attached.cluster.clone(), Some(attached), &attached.record));
    let left = attachments.records().map(|(record, reference)| (reference, None, &record.key));
    let records: HashSet<&ObjectKey> = desired.attached.iter().map(|attached| &attached.record).collect();
    let left = left.filter(|(_, _, record)| !records.contains(record));
    let names: HashSet<&str> = desired.attached.iter().map(|attached| attached.cluster.name.as_str()).collect();
    let scopes: HashMap<&String, Scope> =
        attachments.namespaces.iter().map(|(namespace, live)| (namespace, Scope::new(inputs, live))).collect();
    let cluster = |(reference, wanted, record): (Reference, Option<&'a Attached>, &'a ObjectKey)| {
        let scope = scopes.get(&reference.namespace)?.clone();
        let path = reference.path();
        // An entry with a new `namespace` is still declared, and leaves the old one without `removed`.
        let is_declared = names.contains(reference.name.as_str());
        let is_omitted = !is_declared && !desired.is_removed(&path);
        let own = objects.get(&path).filter(|_| wanted.is_some()).into_iter().flatten().copied();
        let (wanted_record, installed): (Vec<_>, Vec<_>) = own.partition(|object| object.key == *record);
        let mut cluster = AttachedCluster {
            is_usable: false,
            installs: Installs::new(&scope, &reference, &installed),
            restorations: Vec::new(),
            pools: AttachedPool::among(scope.live, &reference, scope.members(Kind::MachineDeployment, &reference.name)),
            scope,
            edits: Vec::new(),
            autoscaler: Autoscaler::Off,
            omission: is_omitted.then(|| Omission { path: path.clone(), what: Missing::AttachedCluster }),
            findings: Vec::new(),
            reference,
            path,
            wanted,
            record,
            wanted_record: wanted_record.first().copied(),
        };
        cluster.examine(inputs.live.is_offline());
        Some(cluster)
    };
    declared.chain(left).filter_map(cluster).collect()
}

impl<'a> AttachedCluster<'a> {
    fn examine(&mut self, is_offline: bool) {
        let (live, reference) = (self.scope.live, &self.reference);
        let unfit = || self.wanted.and_then(|_| checks::unfit(live, reference));
        // Only a lab that installs something needs the right to list these. Its label on the Cluster tells if it has.
        let mut kinds = reference.kinds().to_vec();
        kinds.extend((self.wanted.is_none() || self.installs.is_used()).then_some(Kind::Cluster));
        kinds.extend(INSTALL_KINDS.into_iter().filter(|_| self.installs.is_used()));
        if let Some(error) = checks::unreadable(live, &self.path, &kinds).or_else(unfit) {
            return self.findings.push(error);
        }
        self.is_usable = true;
        if let Some(wanted) = self.wanted {
            wanted.pools.iter().for_each(|pool| self.set_bounds(pool, is_offline));
            self.findings.extend(kubekey::check_hosts(&self.scope, wanted, &self.pools));
            self.autoscaler = autoscaler::find(&self.scope, wanted, &self.pools, &mut self.findings);
        }
        self.restorations = autoscaler::restorations(&self.scope, &self.reference, &self.autoscaler);
        let is_edited = |pool: &&AttachedPool| self.edits.iter().any(|edit| std::ptr::eq(edit.pool.entry, pool.entry));
        let releases: Vec<_> =
            self.pools.iter().filter(|pool| !is_edited(pool)).filter_map(|pool| self.release(pool)).collect();
        self.edits.extend(releases);
    }

    fn set_bounds(&mut self, wanted: &'a Pool, is_offline: bool) {
        let Some(&pool) = AttachedPool::find(&self.pools, &self.reference, &wanted.name) else {
            return self.findings.push(checks::missing_pool(&self.reference, wanted, &self.pools));
        };
        let (desired, path, mut blockers) = (self.scope.desired, wanted.path.clone(), Blockers::default());
        let claim::Edit { annotations, conflict } = claim::edit(&desired.lab, &pool, Some(wanted));
        if let Some(conflict) = conflict.as_ref().filter(|_| !desired.is_adopted(&path)) {
            let fix = match is_magnums(pool.holder) {
                true => "take the pool out here, and set `min_node_count` and `max_node_count` on Magnum's node group"
                    .into(),
                false => {
                    format!("stop that, or give the same values here. To overwrite them, list `{path}` under `adopt`")
                }
            };
            let finding = Diagnostic::warning("bounds-conflict", &path, conflict).with_fix(fix);
            blockers.add(Blocker::Refused(finding.clone()));
            self.findings.push(finding);
        }
        if !is_offline {
            for finding in checks::check_pool(&self.reference, wanted, &pool, &annotations) {
                blockers.add(finding.is_error().then(|| Blocker::Refused(finding.clone())));
                self.findings.push(finding);
            }
        }
        let has_conflict = conflict.is_some();
        self.edits.push(PoolEdit {
            pool,
            wanted: Some(wanted),
            path,
            annotations,
            has_conflict,
            omission: None,
            blockers,
        });
    }

    /// Takes our bounds off a pool that has them. Nothing would report that it no longer scales, so it needs `removed`.
    fn release(&self, pool: &AttachedPool<'a>) -> Option<PoolEdit<'a>> {
        let desired = self.scope.desired;
        Claim::of(pool).filter(|claim| claim.lab == desired.lab)?;
        let path = self.path.join("pools").join(pool.name);
        let is_omitted = self.wanted.is_some() && !desired.is_removed(&path);
        let omission = is_omitted.then(|| Omission { path: path.clone(), what: Missing::AttachedPool });
        Some(PoolEdit {
            pool: *pool,
            wanted: None,
            annotations: claim::edit(&desired.lab, pool, None).annotations,
            has_conflict: false,
            blockers: omission.clone().map(Blocker::Omitted).into(),
            omission,
            path,
        })
    }
}

/// The annotations that this lab would write on a pool that has none.
pub fn first_annotations(lab: &str, blank: &AttachedPool, wanted: &Pool) -> Annotations {
    claim::edit(lab, blank, Some(wanted)).annotations
}

/// A Deployment that has no placement, once this lab has placed it.
pub fn first_placement(lab: &str, cluster: &str, blank: &LiveObject, policy: &Policy) -> serde_json::Value {
    PlacementEdit::new(lab, cluster, blank, Some(policy)).outcome()
}
