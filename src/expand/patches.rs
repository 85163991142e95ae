//! Applies a cluster's patches to its objects, within the limits.

use std::collections::{BTreeMap, BTreeSet};

use json_patch::PatchOperation;
use serde_json::Value;

use super::admission;
use super::budget::Budget;
use super::overrides::{self, AppliedPatch, Override};
use crate::base::diagnostic::{Diagnostic, Findings, MAX_FINDINGS};
use crate::base::footprint;
use crate::base::json::follow;
use crate::base::path::Path;
use crate::base::yaml::MAX_DEPTH;
use crate::manifest::Lab;
use crate::manifest::spec::{self, Patch};
use crate::model::capi::selector_pointer;
use crate::model::kind::Kind;

/// Their owner is the cluster, control plane, pool or group that states them.
pub struct Patches<'a> {
    lab: &'a Lab,
    by_owner: BTreeMap<Path, Stated<'a>>,
    /// By message, since a patch on a pool overrides the same key in each of its groups.
    warnings: BTreeMap<String, Diagnostic>,
}

struct Stated<'a> {
    patches: &'a [Patch],
    used: BTreeSet<usize>,
}

impl<'a> Patches<'a> {
    pub fn of(lab: &'a Lab, cluster: &'a spec::Cluster, path: &Path) -> Self {
        let mut owners =
            vec![(path.clone(), &cluster.patches), (path.join("controlPlane"), &cluster.control_plane.patches)];
        for (name, pool) in cluster.pools.iter() {
            let pool_path = path.join("pools").join(name);
            owners.extend(
                pool.per_node.iter().map(|(node, group)| (pool_path.join("perNode").join(node), &group.patches)),
            );
            owners.push((pool_path, &pool.patches));
        }
        let stated = owners.into_iter().filter(|(_, patches)| !patches.is_empty());
        let by_owner = stated.map(|(owner, patches)| (owner, Stated { patches, used: BTreeSet::new() })).collect();
        Self { lab, by_owner, warnings: BTreeMap::new() }
    }

    /// Whether any applies to the object of this kind at `path`.
    pub fn any_applies(&self, kind: Kind, path: &Path) -> bool {
        let stated = (1..=path.segments().len()).filter_map(|depth| self.by_owner.get(&path.truncated(depth)));
        !self.by_owner.is_empty() && stated.flat_map(|stated| stated.patches).any(|patch| *patch.kind == *kind.name())
    }

    /// Applies those that reach the object at `path`, outermost first. Returns the last that changed its selector.
    pub fn apply(
        &mut self,
        kind: Kind,
        path: &Path,
        body: &mut Value,
        budget: &mut Budget,
    ) -> Result<Option<Path>, Diagnostic> {
        if self.by_owner.is_empty() {
            return Ok(None);
        }
        let (mut original, mut last, mut bytes) = (None, None, footprint::of(body).bytes);
        let selector = |body: &Value| follow(body, selector_pointer(kind)?).cloned();
        let mut selector_patch = None;
        budget.check_object(bytes, path)?;
        for owner in (1..=path.segments().len()).map(|depth| path.truncated(depth)) {
            let Some(Stated { patches, used }) = self.by_owner.get_mut(&owner) else { continue };
            for (i, patch) in patches.iter().enumerate().filter(|(_, patch)| *patch.kind == *kind.name()) {
                used.insert(i);
                let original = original.get_or_insert_with(|| body.clone());
                let (at, selector_before) = (last.insert(owner.join("patches").join(i)), selector(body));
                let overridden = Target { body, bytes: &mut bytes, budget }.apply(patch, at)?;
                if selector(body) != selector_before {
                    selector_patch = Some(at.clone());
                }
                let (lab, owner) = (self.lab, &owner);
                let applied = AppliedPatch { lab, patch, owner, patch_path: at, kind, object_path: path, original };
                let room = MAX_FINDINGS.saturating_sub(self.warnings.len());
                let warnings = overridden.iter().filter_map(|found| applied.warning(found)).take(room);
                self.warnings.extend(warnings.map(|warning| (warning.message.clone(), warning)));
            }
        }
        // Only the end result counts: a later patch may complete an earlier one.
        let Some((original, last)) = original.zip(last) else { return Ok(None) };
        admission::review(kind, &original, body).map_err(|refusal| {
            let message = format!("the patched {kind} of `{path}` {}", refusal.reason);
            Diagnostic::error("patch-refused", &last, message).with_fix(refusal.fix)
        })?;
        Ok(selector_patch)
    }

    pub fn into_warnings(self) -> Vec<Diagnostic> {
        self.warnings.into_values().collect()
    }

    /// An error for each patch that has reached no object.
    pub fn report_unused(&self, errors: &mut Vec<Diagnostic>) {
        for (owner, Stated { patches, used }) in &self.by_owner {
            for (i, patch) in patches.iter().enumerate().filter(|(i, _)| !used.contains(i)) {
                let at = owner.join("patches").join(i).join("kind");
                let fix = "move the patch to the cluster or pool that has one; `labform render` shows the objects";
                errors.error("patch-unused", &at, format!("`{owner}` has no {} to patch", patch.kind), fix);
            }
        }
    }
}

/// An object that is being patched.
struct Target<'a> {
    body: &'a mut Value,
    /// Its footprint at most: what patches remove is not subtracted.
    bytes: &'a mut usize,
    budget: &'a mut Budget,
}

impl Target<'_> {
    fn apply(&mut self, patch: &Patch, at: &Path) -> Result<Vec<Override>, Diagnostic> {
        let mut overridden = Vec::new();
        if let Some(merge) = &patch.merge {
            self.count(footprint::of(&merge.0), 0, at)?;
            overridden = overrides::of_merge(self.body, &merge.0);
            json_patch::merge(self.body, &merge.0);
        }
        let mut previous = &Value::Null;
        for (i, written) in patch.json.iter().enumerate() {
            let at = at.join("json").join(i);
            let failed = |message: String, fix| Diagnostic::error("patch-failed", &at, message).with_fix(fix);
            self.budget.add_patching(footprint::of(&written.0).bytes, &at)?;
            let operation: PatchOperation = serde_json::from_value(written.0.clone()).map_err(|error| {
                failed(
                    format!("this is not a JSON Patch operation: {error}"),
                    "write `{op: add, path: /spec/…, value: …}`",
                )
            })?;
            let inserted = match &operation {
                PatchOperation::Add(add) => Some(&add.value),
                PatchOperation::Replace(replace) => Some(&replace.value),
                PatchOperation::Copy(copy) => self.body.pointer(copy.from.as_str()),
                PatchOperation::Move(moved) => self.body.pointer(moved.from.as_str()),
                PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
            };
            if let Some(value) = inserted {
                let level = operation.path().count();
                self.count(footprint::nested(value, level, operation.path().len()), level, &at)?;
            }
            overridden.extend(overrides::of_operation(self.body, &written.0, previous));
            previous = &written.0;
            json_patch::patch(self.body, &[operation]).map_err(|error| {
                if written.0["op"] == "test" {
                    let message = format!("the {} no longer has what this patch expects at {}", patch.kind, error.path);
                    return failed(
                        message,
                        "if you have edited a key, the patch is in its way: delete this test and the operations on its \
                        value, or correct them; `labform render` shows the object",
                    );
                }
                failed(
                    format!("this operation does not apply to the {} at {}: {}", patch.kind, error.path, error.kind),
                    "take the patch out and see the object with `labform render`; a merge patch creates missing parents",
                )
            })?;
        }
        Ok(overridden)
    }

    /// Counts a value that is about to be inserted below `parents` maps and lists.
    fn count(&mut self, inserted: footprint::Footprint, parents: usize, at: &Path) -> Result<(), Diagnostic> {
        if parents + inserted.depth > MAX_DEPTH {
            let message = format!("this nests the object's values deeper than the limit of {MAX_DEPTH}");
            return Err(Diagnostic::error("limit", at, message).with_fix("flatten them"));
        }
        *self.bytes = self.bytes.saturating_add(inserted.bytes);
        self.budget.check_object(*self.bytes, at)?;
        self.budget.add_patching(inserted.bytes, at)
    }
}
