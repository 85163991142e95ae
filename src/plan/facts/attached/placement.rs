//! Where an autoscaler of the cluster's owner may run. What we wrote, and what that replaced, is stored on its
//! Deployment, so it is written and lost together with the fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::autoscaler::Policy;
use crate::model::live::LiveObject;
use crate::model::marks;

/// The two fields of a pod that labform sets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub lab: String,
    pub cluster: String,
    wrote: Placement,
    replaced: Placement,
}

impl Record {
    pub fn of(deployment: &LiveObject) -> Option<Self> {
        serde_json::from_str(deployment.annotation(marks::PLACEMENT)?).ok()
    }

    /// What the owner wants, if the Deployment now has `live`. Helm merges its selector into ours, and other tools
    /// replace ours.
    fn owners(self, mut live: Placement) -> Placement {
        let Self { wrote, replaced, .. } = self;
        live.tolerations.retain(|one| replaced.tolerations.contains(one) || !wrote.tolerations.contains(one));
        if live.node_selector == wrote.node_selector {
            live.node_selector = replaced.node_selector;
        } else {
            let has = |side: &Placement, key: &str, value: &String| side.node_selector.get(key) == Some(value);
            live.node_selector.retain(|key, value| has(&replaced, key, value) || !has(&wrote, key, value));
        }
        live
    }
}

/// The placement that a Deployment is to have. It may be the one that it has.
pub struct PlacementEdit<'a> {
    pub deployment: &'a LiveObject,
    pub from: Placement,
    pub to: Placement,
    /// None if nothing of ours is to stay on it.
    pub record: Option<String>,
}

impl<'a> PlacementEdit<'a> {
    /// Without a policy, it puts the owner's placement back.
    pub fn new(lab: &str, cluster: &str, deployment: &'a LiveObject, policy: Option<&Policy>) -> Self {
        let from = Placement::deserialize(&deployment.body["spec"]["template"]["spec"]).unwrap_or_default();
        let replaced = Record::of(deployment).map_or_else(|| from.clone(), |record| record.owners(from.clone()));
        let mut to = replaced.clone();
        if let Some(policy) = policy.filter(|policy| !policy.node_selector.is_empty()) {
            to.node_selector.clone_from(&policy.node_selector);
        }
        for mut toleration in policy.into_iter().flat_map(Policy::all_tolerations) {
            // The API server drops these.
            toleration
                .as_object_mut()
                .into_iter()
                .for_each(|all| all.retain(|_, value| !value.is_null() && value != ""));
            if !to.tolerations.contains(&toleration) {
                to.tolerations.push(toleration);
            }
        }
        let is_ours = to != replaced;
        let record = Record { lab: lab.to_owned(), cluster: cluster.to_owned(), wrote: to.clone(), replaced };
        Self { deployment, from, to, record: is_ours.then(|| json!(record).to_string()) }
    }

    pub fn is_needed(&self) -> bool {
        self.from != self.to || self.record.as_deref() != self.deployment.annotation(marks::PLACEMENT)
    }

    pub fn merge_patch(&self) -> Value {
        let mut selector = json!(self.to.node_selector);
        for key in self.from.node_selector.keys().filter(|key| !self.to.node_selector.contains_key(*key)) {
            selector[key] = Value::Null;
        }
        let pod = json!({"nodeSelector": selector, "tolerations": self.to.tolerations});
        json!({"metadata": {"annotations": {marks::PLACEMENT: self.record}}, "spec": {"template": {"spec": pod}}})
    }

    /// The Deployment once it is edited.
    pub fn outcome(&self) -> Value {
        let mut body = self.deployment.body.clone();
        json_patch::merge(&mut body, &self.merge_patch());
        body
    }
}
