//! Templates that labform bakes.

use super::Findings;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::manifest::spec;
use crate::model::proxmox::BAKED_DISK_GIB;

/// Of `packages` and `commands` together. They travel in the user data.
const MOST_BYTES: usize = 256 << 10;

pub fn check(lab: &spec::Lab, template: &spec::Template, path: &Path, found: &mut Vec<Diagnostic>) {
    let Some(bake) = &template.bake else { return };
    let at = path.join("bake");
    let others = [
        ("image", template.image.is_some()),
        ("copyFrom", template.copy_from.is_some()),
        ("from", template.from.is_some()),
    ];
    for (key, _) in others.into_iter().filter(|(_, is_stated)| *is_stated) {
        let message = "labform bakes each VMID of this template on its own node";
        found.error("conflicting-keys", &path.join(key), message, format!("remove `{key}` or `bake`"));
    }
    if let Some(version) = template.kubernetes.as_ref().filter(|version| !version.suffix.is_empty()) {
        let message = format!("a bake installs only final releases of Kubernetes, and {version} is none");
        let fix = "name a final release, or bring a template of your own";
        found.error("unsupported-version", &path.join("kubernetes"), message, fix);
    }
    let image = at.join("image");
    match (&bake.image.sha256, &bake.image.sha512) {
        (None, None) => {
            let fix = "add the one that the image's publisher lists, in SHA256SUMS or SHA512SUMS beside it";
            found.error("missing-key", &image, format!("`{image}` lacks `sha256` or `sha512`"), fix);
        }
        (Some(_), Some(_)) => {
            found.error("conflicting-keys", &image.join("sha512"), "Proxmox checks one checksum", "remove one of them");
        }
        _ => {}
    }
    if let Some(word) = bake.image.url.split('/').find(|part| ["latest", "current"].contains(part)) {
        let message = format!("the file under `{word}` changes, and then a new host cannot bake this template");
        found.warning("moving-image", &image.join("url"), message, "name a dated build");
    }
    let texts = bake.packages.iter().map(|name| &**name).chain(bake.commands.iter().map(String::as_str));
    if texts.map(str::len).sum::<usize>() > MOST_BYTES {
        let message = format!("`packages` and `commands` are larger than the limit of {} KiB", MOST_BYTES >> 10);
        found.error("limit", &at, message, "download large files in a command");
    }
    if bake.network.is_none() && lab.management.is_none() && lab.clusters.is_empty() {
        let message = "the bake has no network, since the lab has no management VM and no cluster to take one from";
        found.error("missing-key", &at, message, "add one, such as `network: {bridge: vmbr0}`");
    }
}

/// A disk cannot shrink, so a clone of a baked template has at least the template's.
pub fn check_disk(lab: &spec::Lab, template: &str, disk: spec::Mebibytes, at: &Path, found: &mut Vec<Diagnostic>) {
    let own = lab.templates.get(template);
    let base = own.and_then(|own| own.from.as_deref()).map_or(own, |base| lab.templates.get(base));
    if base.is_some_and(|base| base.bake.is_some()) && disk.0 < BAKED_DISK_GIB * 1024 {
        let message = format!("a baked template has a disk of {BAKED_DISK_GIB} GiB, and Proxmox cannot shrink one");
        found.error("disk-too-small", &at.join("disk"), message, format!("raise `disk` to {BAKED_DISK_GIB}Gi or more"));
    }
}
