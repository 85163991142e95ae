//! A lab to the objects and Proxmox state that it stands for. Pure: the same lab always gives the same bytes.

mod addons;
mod admission;
pub mod attached;
mod autoscaler;
mod bootstrap;
mod budget;
mod builder;
mod cache;
mod cluster;
mod control_plane;
mod data_disks;
mod group;
pub mod install;
mod load_balancer;
mod machine;
mod manifests;
mod networks;
pub mod overrides;
mod patched_facts;
mod patches;
mod proxmox;
mod scaling;
mod seeds;
mod template;
#[cfg(test)]
mod tests;
pub mod user_data;
mod volumes;

pub use bootstrap::{is_for_dual_stack, stays_readable};
pub use builder::template_name;
pub use cache::ObjectCache;
pub use control_plane::SUPER_ADMIN_FIX;

use self::budget::Budget;
use crate::base::diagnostic::{Diagnostic, Findings};
use crate::base::yaml;
use crate::manifest::Lab;
use crate::manifest::spec::FormatVersion;
use crate::model::desired::{Desired, Object};

/// Fails only for what cannot be seen before the objects exist, such as a patch that does not apply.
pub fn expand(lab: &Lab) -> Result<Desired, Vec<Diagnostic>> {
    expand_with(lab, None)
}

/// Gives the same result with a cache, sooner and in less memory.
pub fn expand_with(lab: &Lab, mut cache: Option<&mut ObjectCache>) -> Result<Desired, Vec<Diagnostic>> {
    let spec = lab.spec();
    // The defaults below are frozen for this version. Another one must choose its own.
    let FormatVersion::V1 = spec.version;
    let mut desired = Desired {
        lab: spec.name.to_string(),
        namespace: spec.namespace().to_owned(),
        objects: Vec::new(),
        clusters: Vec::new(),
        last_cluster: lab.last_cluster(),
        attached: Vec::new(),
        proxmox: proxmox::wanted(spec),
        removed: spec.removed.iter().map(|entry| entry.0.clone()).collect(),
        adopt: spec.adopt.iter().map(|entry| entry.0.clone()).collect(),
        replacement: None,
        makes_management: false,
        warnings: Vec::new(),
    };
    let (mut errors, mut budget) = (Vec::new(), Budget::default());
    for (cluster_spec, resolved) in spec.clusters.values().zip(lab.clusters()) {
        if budget.is_exceeded() || errors.is_full() {
            break;
        }
        let mut resolved = resolved.clone();
        match cluster::expand(lab, cluster_spec, &mut resolved, &mut budget, cache.as_deref_mut()) {
            Ok((objects, warnings)) => {
                desired.objects.extend(objects);
                desired.warnings.add_all(warnings);
            }
            Err(found) => errors.add_all(found),
        }
        desired.clusters.push(resolved);
    }
    cache.into_iter().for_each(ObjectCache::end_revision);
    if !budget.is_exceeded() {
        errors.extend(attached::add(lab, &mut desired, &mut budget).err());
    }
    if errors.is_empty() {
        errors.extend(patched_facts::update(&mut desired).err());
    }
    if errors.is_empty() {
        return Ok(desired);
    }
    errors.extend_from_slice(lab.warnings());
    lab.locate(&mut errors);
    Err(errors)
}

/// The objects as one YAML stream.
pub fn render(desired: &Desired) -> String {
    let attached = desired.attached.iter().map(|cluster| attached::render(&desired.lab, cluster));
    desired.objects.iter().map(document).chain(attached).collect()
}

fn document(object: &Object) -> String {
    match &object.payload {
        Some(payload) => manifests::document(object, payload),
        None => format!("---\n{}", yaml::print(&object.body)),
    }
}

impl Lab {
    /// The Kubernetes objects of this lab, as one YAML stream. It reads no file, so those under `manifests` are left out.
    ///
    /// # Errors
    /// When a patch does not apply or is refused, or the objects pass a limit.
    pub fn render(&self) -> Result<String, Vec<Diagnostic>> {
        let note = if self.lacks_files() { "# The files under `manifests` are left out.\n" } else { "" };
        expand(self).map(|desired| format!("{note}{}", render(&desired)))
    }
}
