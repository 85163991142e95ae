//! What format version 1 has fixed about steps. Saved plans store digests, so nothing that enters one may change.

mod changes;

use serde_json::{Value, json};

pub use self::changes::{Change, changes};
use super::plan::{Action, Step, Work, Write};
use super::proxmox::{Content, Marker, ProxmoxWork};
use crate::base::digest;

/// What an approval covers: the intended change, not the machines that exist just now.
pub fn digest(step: &Step) -> String {
    digest::of_json(&json!([step.id, work(step), exact_changes(step), step.is_rollout()]))
}

/// The same in parts. A step whose parts are among another's does nothing that the other would not.
pub fn parts(step: &Step) -> Vec<String> {
    let changes = exact_changes(step).into_iter().map(|change| json!([change.field, change.from, change.to]));
    let parts = changes.chain([work(step)]).chain(step.is_rollout().then_some(json!("rollout")));
    parts.map(|part| digest::of_json(&part)).collect()
}

fn exact_changes(step: &Step) -> Vec<Change> {
    if step.action == Action::Update { changes(&step.edits, |side| side.exact.value()) } else { Vec::new() }
}

fn work(step: &Step) -> Value {
    match &step.work {
        Work::Kubernetes(_, Write::Apply(apply)) => json!([apply.hash, apply.adopt, apply.strip_annotations]),
        Work::Kubernetes(_, Write::Scale { replicas, .. }) => json!(replicas),
        Work::Kubernetes(_, Write::Delete { uid, .. }) => json!(uid),
        Work::Kubernetes(_, Write::Resize(resize)) => json!(resize.goal),
        Work::Kubernetes(_, Write::Patch(patch)) => json!(patch.goal),
        Work::Proxmox(work) => proxmox_work(work),
    }
}

fn proxmox_work(work: &ProxmoxWork) -> Value {
    match work {
        ProxmoxWork::CreatePool { pool } => json!({"CreatePool": {"pool": pool}}),
        ProxmoxWork::Copy(copy) => json!({"Copy": {
            "marker": marker(&copy.marker),
            "source": copy.source,
            "from": copy.from,
            "to": copy.to,
            "route": {"staging": copy.route.staging, "raw": copy.route.raw, "landing": copy.route.landing},
        }}),
        ProxmoxWork::Build(build) => {
            let mut image =
                json!({"url": build.image.url, "sha256": build.image.checksum, "storage": build.image.storage});
            if let Some(seed) = &build.seed {
                image["network"] = json!([seed.network.device(), seed.network.ip()]);
            }
            if let Some(format) = &build.image.format {
                image["format"] = json!(format);
            }
            json!({"Build": {"marker": marker(&build.marker), "node": build.node, "storage": build.storage, "image": image}})
        }
        ProxmoxWork::Management(work) => json!({"Management": {
            "place": [work.mark.vmid, work.node, work.storage, work.source],
            "size": [work.cores, work.memory_mib, work.disk_gib],
            "network": [work.seed.network.device(), work.seed.network.ip()],
        }}),
        ProxmoxWork::Retire(retired) => json!({"Retire": marker(retired)}),
        ProxmoxWork::StartOnBoot(work) => json!({"StartOnBoot": work.is_on}),
        ProxmoxWork::Destroy(vm) => json!({"Destroy": vm.uuid}),
    }
}

fn marker(marker: &Marker) -> Value {
    let content = match &marker.content {
        Content::Copy { source, identity } => json!({"Copy": {"source": source, "identity": identity}}),
        Content::Image { sha256, format: None } => json!({"Image": {"sha256": sha256}}),
        Content::Image { sha256, format: Some(format) } => json!({"Image": {"sha256": sha256, "format": format}}),
        Content::Bake { recipe } => json!({"Bake": {"recipe": recipe}}),
        Content::Variant { source, lineage, hardware } => json!({"Variant": {
            "source": source,
            "lineage": lineage,
            "cpu": hardware.cpu,
            "disks": hardware.disks_gib,
            "pci": hardware.pci,
        }}),
    };
    json!({
        "lab": marker.lab,
        "vmid": marker.vmid,
        "template": marker.template,
        "kubernetes": marker.kubernetes,
        "content": content,
    })
}
