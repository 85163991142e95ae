//! The clusters of a lab that has no manifest, as its live objects describe them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::clusters::{add_group, attached_pools, outline, used_addresses};
use super::{Inputs, addons, autoscaler, vms};
use crate::base::address::{self, AddressRange};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::list;
use crate::expand::attached::field_name;
use crate::manifest::autoscaler_name;
use crate::model::attached::{AttachedPool, Pool, Reference};
use crate::model::capi::MachineIndex;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, Live, LiveObject};
use crate::model::marks;
use crate::model::outcome::{KUBERNETES_UNREADABLE, PROXMOX_UNREACHABLE};
use crate::model::status::{Addresses, Cluster};

pub fn clusters(inputs: &Inputs, index: &MachineIndex) -> Vec<Cluster> {
    let built = inputs.live.built_clusters(&inputs.desired.lab).map(|cluster| built(inputs, index, cluster));
    built.chain(inputs.attachments.records().map(|(_, cluster)| attached(inputs, &cluster))).collect()
}

pub fn built(inputs: &Inputs, index: &MachineIndex, cluster: &LiveObject) -> Cluster {
    let (live, key, path) = (inputs.live, &cluster.key, Path::parse("clusters").join(&cluster.key.name));
    let own = |kind| {
        let ours = live.all(kind).filter(|object| object.belongs_to(&inputs.desired.lab));
        ours.filter_map(|object| Some((object, object.recorded_path().filter(|own| path.covers(own))?)))
    };
    let mut status = outline(key, live, false);
    status.addresses =
        used_addresses(live, key).zip(total_addresses(live, key)).map(|(used, total)| Addresses { used, total });
    if let Some(name) = cluster.text("/spec/controlPlaneRef/name") {
        let presence = live.get(&key.sibling(Kind::KubeadmControlPlane, name));
        status.version = presence.present().and_then(|live| live.text("/spec/version")).map(str::to_owned);
        let replicas = presence.present().map_or(0, LiveObject::replicas);
        add_group(&mut status, inputs, index, (name, &path.join("controlPlane")), (replicas, replicas), presence);
    }
    for (group, path) in own(Kind::MachineDeployment) {
        let size = group.bounds().unwrap_or((group.replicas(), group.replicas()));
        add_group(&mut status, inputs, index, (&group.key.name, &path), size, live.get(&group.key));
    }
    status.autoscaler =
        own(Kind::Deployment).next().map(|(deployment, _)| autoscaler::state(inputs, live, Some(&deployment.key)));
    status.addons = addons::found(&inputs.desired.lab, live, &path);
    status
}

fn total_addresses(live: &Live, cluster: &ObjectKey) -> Option<u64> {
    let source = live.get(&cluster.sibling(Kind::ProxmoxCluster, &cluster.name)).present()?;
    let ranges = source.items("/spec/ipv4Config/addresses").iter().map(|range| range.as_str()?.parse().ok());
    let ranges: Vec<AddressRange> = ranges.collect::<Option<_>>()?;
    let gateway = source.text("/spec/ipv4Config/gateway")?.parse().ok()?;
    let subnet = ipnet::IpNet::new(gateway, source.number("/spec/ipv4Config/prefix")?.try_into().ok()?).ok()?;
    Some(address::usable(&ranges, subnet, gateway))
}

fn attached(inputs: &Inputs, cluster: &Reference) -> Cluster {
    let listed = inputs.attachments.namespaces.get(&cluster.namespace);
    let pool = |found: AttachedPool| {
        let annotations = found.annotations();
        let claim: Value = serde_json::from_str(annotations.get(marks::BOUNDS)?).ok()?;
        let bound = |name: &str| annotations.iter().find(|(key, _)| field_name(key) == name)?.1.parse().ok();
        let (name, path) = (found.name.to_owned(), cluster.path().join("pools").join(found.name));
        let (min, max) = bound("min").zip(bound("max")).filter(|_| claim["lab"] == inputs.desired.lab)?;
        Some(Pool { name, path, min, max, annotations: BTreeMap::new(), defaults: BTreeMap::new() })
    };
    let pools: Vec<Pool> = listed.iter().flat_map(|live| AttachedPool::all(live, cluster)).filter_map(pool).collect();
    let mut status = attached_pools(inputs, cluster, &pools);
    let key = cluster.key().sibling(Kind::Deployment, &autoscaler_name(&cluster.name));
    let (Some(live), lab) = (listed, &inputs.desired.lab) else { return status };
    status.autoscaler = match live.get(&key).present().filter(|deployment| deployment.belongs_to(lab)) {
        Some(_) => Some(autoscaler::state(inputs, live, Some(&key))),
        None => Some(autoscaler::existing(inputs, live, cluster)).filter(|theirs| theirs.image.is_some()),
    };
    status.addons = addons::found(lab, live, &cluster.path());
    status
}

/// What could not be read. With a manifest, the plan says so.
pub fn gaps(inputs: &Inputs) -> Vec<Diagnostic> {
    let Inputs { desired, live, attachments, .. } = inputs;
    let own = desired.proxmox.as_ref().map(|_| *live);
    let mut kinds_by_reason: BTreeMap<&str, Vec<Kind>> = BTreeMap::new();
    for (kind, listing) in own.into_iter().chain(attachments.namespaces.values()).flat_map(|live| &live.listings) {
        if let Listing::Failed(reason) = listing
            && (Kind::FOR_MACHINES.contains(kind) || [Kind::Deployment, Kind::HelmChartProxy].contains(kind))
        {
            kinds_by_reason.entry(reason).or_default().push(*kind);
        }
    }
    let unlisted = kinds_by_reason.into_iter().map(|(reason, kinds)| {
        Diagnostic::error(
            KUBERNETES_UNREADABLE,
            &Path::root(),
            format!("this leaves out {} objects: {reason}", list(kinds)),
        )
        .with_fix("`labform doctor` tests the connection and the rights")
    });
    let proxmox = own.and_then(vms::unknown).map(|reason| {
        let message = format!("this does not show which hosts and VMs run: {reason}");
        Diagnostic::warning(PROXMOX_UNREACHABLE, &Path::parse("proxmox"), message)
            .with_fix("if one host is down, put another first in PROXMOX_URL; `labform doctor` tests the connection")
    });
    unlisted.chain(proxmox).collect()
}
