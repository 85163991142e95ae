//! Selectors that a patch sets: one that a live object cannot take, and one that would keep an upgrade on the old image.

use serde_json::Value;

use super::review::Review;
use crate::base::diagnostic::Diagnostic;
use crate::base::json::follow;
use crate::base::path::Path;
use crate::base::version::Version;
use crate::model::capi::{TEMPLATE_SELECTOR, named_templates, selector_pointer};
use crate::model::desired::{Group, Object};
use crate::model::kind::Kind;
use crate::model::plan::Impact;
use crate::plan::facts::{BuiltCluster, Scope};

pub fn check(scope: &Scope, cluster: &BuiltCluster, review: &mut Review) {
    let patched = cluster.objects.iter().filter_map(|object| Some((object, object.selector_patch.as_ref()?)));
    for (object, patch) in patched {
        if object.key.kind != Kind::ProxmoxMachineTemplate {
            review.note(ignored(scope, object, patch));
            continue;
        }
        // Adopted groups may share a template.
        let uses_it = |group: &&Group| {
            cluster
                .object(&group.key)
                .is_some_and(|user| named_templates(&user.key, &user.body).any(|key| key == object.key))
        };
        if let Some(error) =
            cluster.wanted.groups().filter(uses_it).find_map(|group| old_image(scope, group, object, patch))
        {
            review.report(error, |step| step.has(&Impact::ChangesVersion));
        }
    }
}

/// `bound` has the live object's selector in place of the patched one.
fn ignored(scope: &Scope, bound: &Object, patch: &Path) -> Option<Diagnostic> {
    let (kind, at) = (bound.key.kind, selector_pointer(bound.key.kind)?);
    let wanted = scope.desired.objects.iter().find(|object| object.key.kind == kind && object.path == bound.path)?;
    (follow(&wanted.body, at) != follow(&bound.body, at)).then(|| {
        let (harm, fix) = if kind == Kind::MachineDeployment {
            (
                "lose its machines",
                "take the selector out of the patch; only a new group, such as that of a renamed pool, can have it",
            )
        } else {
            ("uninstall what it has installed", "take the selector out of the patch")
        };
        let message =
            format!("{} keeps its selector, and not that of the patch `{patch}`: a new one would {harm}", bound.key);
        Diagnostic::warning("selector-kept", patch, message).with_fix(fix)
    })
}

/// Tags that stay as they are may have been moved to the new image, but nothing shows that they have.
fn old_image(scope: &Scope, group: &Group, template: &Object, patch: &Path) -> Option<Diagnostic> {
    let selector = follow(&template.body, TEMPLATE_SELECTOR)?;
    let live = scope.find(&group.key)?;
    let running: Version = live.text("/spec/version").or(live.text("/spec/template/spec/version"))?.parse().ok()?;
    if running == group.version {
        return None;
    }
    let tags = |selector: &Value| selector["matchTags"].clone();
    let in_use = named_templates(&live.key, &live.body).find(|key| key.kind == template.key.kind);
    let old = in_use.and_then(|key| follow(&scope.find(&key)?.body, TEMPLATE_SELECTOR));
    let finds_another = scope
        .live
        .proxmox
        .observed()
        .is_some_and(|seen| seen.selected_template(selector).is_none_or(|(vmid, _)| vmid != group.source.vmid));
    (finds_another || old.map(tags) == Some(tags(selector))).then(|| {
        let (name, vmid, version) = (&group.key.name, group.source.vmid, &group.version);
        let message = format!(
            "{name} would go to {version} without the image of `templates.{}`: the patch `{patch}` picks its VM template by tags",
            group.source.template
        );
        let fix = format!(
            "take `templateSelector`, `sourceNode` and `templateID` out of that patch, so that it clones {vmid}; or select new tags that only {vmid} has"
        );
        Diagnostic::error("patch-keeps-image", patch, message).with_fix(fix)
    })
}
