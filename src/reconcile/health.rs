//! Whether the lab's clusters have become what their objects ask for.

use super::Target;
use crate::model::addon::{live_proxy, why_not_ready};
use crate::model::attached::Attachments;
use crate::model::capi::MachineIndex;
use crate::model::desired::Object;
use crate::model::kind::Kind;
use crate::model::live::Live;
use crate::model::resource_set;

/// The first thing that is not yet available and up to date.
pub fn first_unhealthy(target: &Target, live: &Live, attachments: &Attachments) -> Option<String> {
    let mut charts = target.desired.objects.iter().filter(|object| object.key.kind == Kind::HelmChartProxy);
    let unready = |chart: &Object| {
        let lists = attachments.lists_of(&chart.path, &chart.key, live);
        match live_proxy(lists, &target.desired.lab, chart).present() {
            Some(proxy) => why_not_ready(proxy).map(|why| format!("{} is not ready: {why}", proxy.key)),
            None => Some(format!("{} does not exist", chart.key)),
        }
    };
    first_unavailable(target, live)
        .or_else(|| charts.find_map(unready))
        .or_else(|| first_unapplied(target, live, attachments))
}

fn first_unavailable(target: &Target, live: &Live) -> Option<String> {
    let index = MachineIndex::new(live);
    // Groups first: they say more than the Cluster, which only sums them up.
    let kinds = [Kind::KubeadmControlPlane, Kind::MachineDeployment, Kind::Cluster];
    let mut keys = kinds
        .iter()
        .flat_map(|kind| target.desired.objects.iter().map(|object| &object.key).filter(move |key| key.kind == *kind));
    keys.find_map(|key| {
        let Some(object) = live.get(key).present() else { return Some(format!("{key} does not exist")) };
        if object.body["status"].is_null() || object.is_behind() {
            return Some(format!("its controller has not caught up with {key}"));
        }
        match key.kind {
            Kind::Cluster => (!object.is("Available")).then(|| format!("{key} is not available")),
            _ => {
                let (machines, wanted) = (index.seen(key), object.replicas() as usize);
                let available = machines.iter().filter(|machine| machine.is_available()).count();
                if index.is_rolling(object) {
                    Some(format!("{} is replacing its machines", key.name))
                } else {
                    (available != wanted || machines.len() != wanted)
                        .then(|| format!("{} has {available} of {wanted} machines available", key.name))
                }
            }
        }
    })
}

/// An entry that needs a person comes before one that needs time.
fn first_unapplied(target: &Target, live: &Live, attachments: &Attachments) -> Option<String> {
    let desired = &target.desired;
    let built =
        desired.objects.iter().filter(|object| object.key.kind == Kind::Cluster).map(|it| (live, it.key.clone()));
    let attached = desired.attached.iter().filter(|attached| attached.installs.contains(&Kind::ClusterResourceSet));
    let attached =
        attached.filter_map(|it| Some((attachments.namespaces.get(&it.cluster.namespace)?, it.cluster.capi_key())));
    let entries = built.chain(attached).flat_map(|(live, cluster)| resource_set::entries(live, &desired.lab, &cluster));
    let (message, fix) = entries.filter_map(|entry| entry.problem()).min_by_key(|(_, fix)| fix.is_none())?;
    Some(fix.map_or(message.clone(), |fix| format!("{message}; {fix}")))
}
