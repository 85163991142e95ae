//! The first draft: every setting that has a manifest key, defaults included.

use serde_json::{Value, json};

use super::placement::Placement;
use super::source::{Source, has_our_cni};
use super::{Draft, addons, autoscaler, common, compact, control_plane, items, machine, networks, pools, services};
use crate::base::path::Path;

pub fn draft(source: &Source) -> Draft {
    let mut draft = Draft::default();
    let mut placement = Placement::new(source);
    let template = json!(placement.template_for(&[&source.control_plane]));
    let mut pools = pools::draft(source, &mut placement, &mut draft);
    for pool in pools.values_mut().filter_map(Value::as_object_mut) {
        pool.retain(|key, value| key != "template" || *value != template);
    }
    let vmids = common(source.groups().map(|group| &group.vm["vmIDRange"]));
    let root_keys = source.groups().map(|group| {
        let root = items(&group.config["users"]).iter().find(|user| user["name"] == "root");
        root.map_or(&Value::Null, |root| &root["sshAuthorizedKeys"])
    });
    let cluster = compact(json!({
        "template": template,
        "sshKeys": common(root_keys),
        "vmidRange": vmids.is_object().then(|| format!("{}-{}", vmids["start"], vmids["end"])),
        "resourcePool": common(source.groups().map(|group| &group.vm["pool"])),
        "zoneLabel": (!machine::has_zone_labels(source)).then_some(false),
        "resources": addons::resources(source),
        "network": networks::of_cluster(source, &mut draft),
        "volumes": services::volumes(source),
        "manifests": services::manifests(source, &mut draft),
        "controlPlane": control_plane::keys(source, &placement),
        "pools": pools,
        "autoscaler": autoscaler::draft(source, &mut draft),
        "addons": addons::charts(source, &mut draft),
    }));

    let (spec, namespace) = (&source.infrastructure.body["spec"], &source.cluster.key.namespace);
    let credentials = &spec["credentialsRef"];
    let is_same_namespace = credentials["namespace"].as_str().is_none_or(|other| other == namespace);
    let overcommit = spec["schedulerHints"]["memoryAdjustment"].as_u64().filter(|percent| *percent > 0);
    draft.document = json!({
        "version": 1,
        "name": source.request.lab,
        "namespace": namespace,
        "proxmox": compact(json!({
            "cluster": source.proxmox().and_then(|seen| seen.cluster.as_ref()),
            "credentialsSecret": credentials["name"].as_str().filter(|_| is_same_namespace),
            "memoryOvercommit": overcommit.map(|percent| format!("{percent}%")),
            "nodes": placement.nodes(source, &mut draft),
        })),
        "templates": placement.templates(&mut draft),
        "clusters": {source.name(): cluster},
        "adopt": [source.path],
    });
    explain(source, &mut draft);
    draft
}

fn explain(source: &Source, draft: &mut Draft) {
    draft.comment(Path::parse("name"), "marks all that this lab owns, so choose it before the first apply");
    draft.comment(Path::parse("adopt"), "delete this after the first apply");
    if !has_our_cni(source) {
        draft.comment(source.path.join("network").join("cni"), "it has its own already, and must not get a second");
    }
    let owners = draft.groups.keys().cloned().chain([source.path.join("controlPlane")]).collect::<Vec<_>>();
    for owner in owners {
        let value = |key: &str| draft.document.pointer(&owner.join(key).pointer()).cloned().unwrap_or_default();
        let inherited = ["cores", "sockets", "memory", "disk"].into_iter().filter(|key| value(key).is_object());
        let note = match source.proxmox() {
            Some(_) => "as in the VM template; a plain value sets it",
            None => "CHECK: a guess at the VM template's; a plain value sets it",
        };
        let mut comments: Vec<_> = inherited.map(|key| (key, note)).collect();
        comments.extend(
            (value("healthCheck") == false).then_some(("healthCheck", "delete this line to get labform's check")),
        );
        comments.into_iter().for_each(|(key, comment)| draft.comment(owner.join(key), comment));
    }
    draft.comment(source.path.join("controlPlane").join("kubeVip"), "it has its own way to hold the endpoint");
    for (name, reason) in &source.left_out {
        let fix = "it keeps running, and labform does not touch it; mend that and import again to include it";
        draft.warn("import-left-out", format!("MachineDeployment {name} is not in the file: {reason}"), fix);
    }
    for group in source.groups().filter(|group| group.spread.is_none() && group.vm["templateSelector"].is_object()) {
        let message =
            format!("{} picks its VM template by tags, so `template` does not choose its image", group.name());
        draft.warn("import-selector", message, "take the selector out of its patch when you next change `template`");
    }
}
