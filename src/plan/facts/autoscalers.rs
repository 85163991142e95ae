//! The live autoscalers, sorted by what they may scale, so that no cluster has to read the flags of them all.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::manifest::autoscaler_name;
use crate::model::autoscaler::{self, Container, discovered_cluster, secrets};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Live, LiveObject};
use crate::model::marks;

#[derive(Default)]
pub struct Autoscalers<'a> {
    /// By the name of a cluster, or for Rancher of a Secret that names the cluster.
    by_name: HashMap<String, Vec<&'a LiveObject>>,
    /// Those that may scale any cluster.
    general: Vec<&'a LiveObject>,
    /// The Deployments on which a lab has set a placement.
    pub placed: Vec<&'a LiveObject>,
}

impl<'a> Autoscalers<'a> {
    pub fn new(live: &'a Live) -> Self {
        let mut all = Self::default();
        for deployment in live.all(Kind::Deployment) {
            all.placed.extend(deployment.annotation(marks::PLACEMENT).map(|_| deployment));
            let Some(container) = Container::of(&deployment.body) else { continue };
            let names: Option<Vec<&str>> = if container.value("cloud-provider") == Some("rancher") {
                Some(secrets(&deployment.body).collect())
            } else {
                let specs = container.values("node-group-auto-discovery");
                specs.iter().map(|spec| discovered_cluster(spec)).collect::<Option<_>>().filter(|_| !specs.is_empty())
            };
            match names {
                Some(names) => {
                    names.into_iter().for_each(|name| all.by_name.entry(name.into()).or_default().push(deployment))
                }
                None => all.general.push(deployment),
            }
        }
        all
    }

    /// The one beside this Cluster that no lab has made.
    pub fn existing(&self, live: &'a Live, cluster: &ObjectKey) -> Option<&'a LiveObject> {
        let by_name = live.get(&cluster.sibling(Kind::Deployment, &autoscaler_name(&cluster.name))).present();
        autoscaler::existing(cluster, self.by_name.get(&cluster.name).into_iter().flatten().copied().chain(by_name))
    }

    /// Those that may scale the same cluster as this Deployment of ours, and perhaps a few more.
    pub fn beside(&self, ours: &Value) -> impl Iterator<Item = &'a LiveObject> + use<'a> {
        let names = ours["metadata"]["labels"][marks::CLUSTER_NAME].as_str().into_iter().chain(secrets(ours));
        let found = names.filter_map(|name| self.by_name.get(name)).flatten().chain(&self.general);
        found.map(|live| (&live.key, *live)).collect::<BTreeMap<_, _>>().into_values()
    }
}
