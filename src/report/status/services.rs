//! What runs for a cluster, as the text and the page both list it.

use crate::model::status::{Autoscaler, Cluster, Condition};

pub struct Service {
    pub name: String,
    /// Such as its version.
    pub note: String,
    pub state: Condition,
}

pub fn autoscaler_and_addons(cluster: &Cluster) -> impl Iterator<Item = Service> {
    let name = |one: &Autoscaler| if one.existing { "its owner's autoscaler" } else { "autoscaler" }.to_owned();
    let autoscaler = cluster.autoscaler.iter().map(move |one| (name(one), one.tag(), &one.state));
    let addons = cluster.addons.iter().map(|one| (format!("add-on {}", one.name), Some(&*one.version), &one.state));
    let service = |(name, note, state): (_, Option<&str>, &Condition)| Service {
        name,
        note: note.unwrap_or_default().to_owned(),
        state: state.clone(),
    };
    autoscaler.chain(addons).map(service)
}

/// One line for those that are applied, or unknown, and one for each other.
pub fn manifests(cluster: &Cluster) -> Vec<Service> {
    let all = &cluster.manifests;
    let summary = |is_counted: fn(&Condition) -> bool| {
        let mut counted = all.iter().filter(|one| is_counted(&one.state));
        let state = counted.next()?.state.clone();
        Some(Service { name: "manifests".into(), note: format!("{} of {}", 1 + counted.count(), all.len()), state })
    };
    let others = all.iter().filter(|one| !one.state.healthy && one.state.is_known());
    let others = others.map(|one| Service { name: one.name.clone(), note: String::new(), state: one.state.clone() });
    summary(|state| state.healthy).into_iter().chain(summary(|state| !state.is_known())).chain(others).collect()
}
