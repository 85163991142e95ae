//! The attached clusters that one manifest would leave, for comparing it with another. Each has the plainest form.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::expand::attached::{Facts, autoscaler_objects};
use crate::manifest::autoscaler_name;
use crate::model::attached::{Attached, AttachedPool, Attachments, Form, INSTALL_KINDS, is_attached};
use crate::model::desired::{Desired, Object};
use crate::model::kind::Kind;
use crate::model::live::{Listing, Live, LiveObject};
use crate::model::marks;
use crate::model::proxmox::{ProxmoxState, WantedProxmox};
use crate::plan::facts::{first_annotations, first_placement};

/// The clusters and pools of both manifests exist. Only those of `old` have what labform writes.
pub fn attachments(old: Option<&Desired>, new: &Desired) -> Attachments {
    let mut namespaces: BTreeMap<String, Vec<LiveObject>> = BTreeMap::new();
    let old_ones = || old.into_iter().flat_map(|old| old.attached.iter().map(|attached| (old.lab.as_str(), attached)));
    let applied = |object: &Object| LiveObject::new(object.key.clone(), Value::clone(&object.body));
    let old_by_key: BTreeMap<_, _> = old_ones().map(|entry| (entry.1.cluster.key(), entry)).collect();
    let new_by_key: BTreeMap<_, _> = new.attached.iter().map(|attached| (attached.cluster.key(), attached)).collect();
    let left = old_ones().map(|(_, attached)| attached).filter(|old| !new_by_key.contains_key(&old.cluster.key()));
    for attached in new.attached.iter().chain(left) {
        let new_pools = new_by_key.get(&attached.cluster.key()).into_iter().flat_map(|attached| &attached.pools);
        let mut pools: BTreeMap<&str, Value> = new_pools.map(|pool| (pool.name.as_str(), json!({}))).collect();
        let objects = namespaces.entry(attached.cluster.namespace.clone()).or_default();
        let (key, blank) = (attached.cluster.key(), LiveObject::new(attached.cluster.key(), json!({})));
        let mut cluster = LiveObject::new(attached.cluster.capi_key(), json!({}));
        objects.extend(owners_autoscaler(attached, old_by_key.get(&key).copied()));
        if let Some((lab, before)) = old_by_key.get(&key) {
            if !before.installs.is_empty() {
                cluster.body["metadata"]["labels"][marks::attached_label(lab)] = json!(key.name);
            }
            let bare =
                AttachedPool { name: "", form: Form::Deployment, holder: &blank, entry: &blank.body, deployment: None };
            pools.extend(
                before.pools.iter().map(|pool| (pool.name.as_str(), json!(first_annotations(lab, &bare, pool)))),
            );
            objects.extend(autoscaler_objects(lab, before, &Facts::default()).iter().flatten().map(applied));
        }
        if attached.cluster.is_rancher {
            let pool = |(name, annotations)| json!({"name": name, "machineDeploymentAnnotations": annotations});
            objects.push(LiveObject::new(
                key,
                json!({"spec": {"rkeConfig": {"machinePools": pools.into_iter().map(pool).collect::<Value>()}}}),
            ));
        } else {
            objects.extend(pools.into_iter().map(|(name, annotations)| {
                let body = json!({"metadata": {"annotations": annotations}, "spec": {"clusterName": key.name}});
                LiveObject::new(key.sibling(Kind::MachineDeployment, name), body)
            }));
        }
        objects.push(cluster);
    }
    for object in old.into_iter().flat_map(|old| &old.objects).filter(|object| is_attached(&object.path)) {
        if INSTALL_KINDS.contains(&object.key.kind) {
            namespaces.entry(object.key.namespace.clone()).or_default().push(applied(object));
        }
    }
    let records = old.into_iter().flat_map(|old| &old.objects).filter(|object| object.key.kind == Kind::ConfigMap);
    Attachments {
        home: listed(records.map(applied).collect()),
        namespaces: namespaces.into_iter().map(|(namespace, objects)| (namespace, listed(objects))).collect(),
    }
}

/// It exists if either manifest says so, unless the old one runs ours under its name.
fn owners_autoscaler(attached: &Attached, old: Option<(&str, &Attached)>) -> Option<LiveObject> {
    let (name, placed) = (&attached.cluster.name, old.and_then(|(lab, old)| Some((lab, old.existing.as_ref()?))));
    if (attached.existing.is_none() && placed.is_none()) || old.is_some_and(|(_, old)| old.autoscaler.is_some()) {
        return None;
    }
    let body = json!({"spec": {"template": {"spec": {"containers": [{"args": ["--cloud-provider=clusterapi"]}]}}}});
    let mut deployment =
        LiveObject::new(attached.cluster.key().sibling(Kind::Deployment, &autoscaler_name(name)), body);
    if let Some((lab, policy)) = placed {
        deployment.body = first_placement(lab, name, &deployment, policy);
    }
    Some(deployment)
}

fn listed(mut objects: Vec<LiveObject>) -> Live {
    let listing = |kind| {
        let of_kind = objects.extract_if(.., |object| object.key.kind == kind);
        (kind, Listing::of(of_kind))
    };
    let kinds = Kind::MANAGED.into_iter().chain([Kind::ConfigMap, Kind::RancherCluster, Kind::Secret]);
    Live {
        listings: kinds.map(listing).collect(),
        proxmox: ProxmoxState::Offline(WantedProxmox::default()).into(),
        infrastructure: None,
    }
}
