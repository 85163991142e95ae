//! Whether the lab's clusters have become what their objects ask for.

use super::Target;
use crate::model::capi::MachineIndex;
use crate::model::kind::Kind;
use crate::model::live::Live;
use crate::model::resource_set;

/// The first thing that is not yet available and up to date.
pub fn first_unhealthy(target: &Target, live: &Live) -> Option<String> {
    let index = MachineIndex::new(live);
    // Groups first: they say more than the Cluster, which only sums them up.
    let kinds = [Kind::KubeadmControlPlane, Kind::MachineDeployment, Kind::Cluster, Kind::HelmChartProxy];
    let mut keys = kinds
        .iter()
        .flat_map(|kind| target.desired.objects.iter().map(|object| &object.key).filter(move |key| key.kind == *kind));
    let unhealthy = keys.find_map(|key| {
        let Some(object) = live.get(key).present() else { return Some(format!("{key} does not exist")) };
        if object.body["status"].is_null() || object.is_behind() {
            return Some(format!("its controller has not caught up with {key}"));
        }
        match key.kind {
            Kind::Cluster => (!object.is("Available")).then(|| format!("{key} is not available")),
            Kind::HelmChartProxy => (!object.is("Ready")).then(|| format!("{key} is not ready")),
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
    });
    unhealthy.or_else(|| first_unapplied(target, live))
}

/// An entry that needs a person comes before one that needs time.
fn first_unapplied(target: &Target, live: &Live) -> Option<String> {
    let clusters = target.desired.objects.iter().map(|object| &object.key).filter(|key| key.kind == Kind::Cluster);
    let entries = clusters.flat_map(|cluster| resource_set::entries(live, &target.desired.lab, cluster));
    let (message, fix) = entries.filter_map(|entry| entry.problem()).min_by_key(|(_, fix)| fix.is_none())?;
    Some(fix.map_or(message.clone(), |fix| format!("{message}; {fix}")))
}
