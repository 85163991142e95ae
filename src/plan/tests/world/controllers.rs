//! Which controller moves next, and those that make no machines.

use serde_json::json;

use super::{State, World};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::marks;

impl World {
    pub fn settle(&mut self) {
        while self.tick_all() {}
    }

    pub fn tick_all(&mut self) -> bool {
        self.reconciled().iter().filter(|key| self.tick(key)).count() > 0
    }

    /// The objects whose controller may have a move to make.
    pub fn reconciled(&self) -> Vec<ObjectKey> {
        let groups = self.controlled.iter().map(|group| &group.key).filter(|key| !self.unobserved.contains(key));
        let leaving = self.all(Kind::Cluster).filter(|cluster| cluster.is_terminating()).map(|cluster| &cluster.key);
        self.unobserved.iter().chain(groups).chain(leaving).cloned().collect()
    }

    /// One move of one object's controller. Returns whether it had one to make.
    pub fn tick(&mut self, key: &ObjectKey) -> bool {
        let is_behind = self.unobserved.remove(key);
        let Some(position) = self.controlled.iter().position(|group| group.key == *key) else {
            if is_behind {
                self.report_status(key, false);
                self.propagate_bounds(key);
            }
            return is_behind || (key.kind == Kind::Cluster && self.tear_down(key));
        };
        let group = &self.controlled[position];
        let is_rolling_out = self.machines_of(group).any(|machine| machine.is_outdated);
        if is_behind || is_rolling_out != group.is_rolling_out {
            let group = &mut self.controlled[position];
            (group.observed, group.is_rolling_out) = (Some(group.spec.shape.clone()), is_rolling_out);
            self.report_status(key, is_rolling_out);
            return true;
        }
        self.move_a_machine(position)
    }

    fn report_status(&mut self, key: &ObjectKey, is_rolling_out: bool) {
        let body = self.touch(key);
        let rolling_out = if is_rolling_out { "True" } else { "False" };
        body["status"]["observedGeneration"] = body["metadata"]["generation"].clone();
        if key.kind == Kind::HelmChartProxy {
            body["status"]["matchingClusters"] = json!([{"name": body["metadata"]["labels"][marks::CLUSTER_NAME]}]);
        }
        body["status"]["conditions"] =
            json!([{"type": "Ready", "status": "True"}, {"type": "RollingOut", "status": rolling_out}]);
    }

    /// It stays set when the control plane is deleted.
    pub(super) fn note_initialized(&mut self, cluster: &ObjectKey) {
        if self.objects.contains_key(cluster) && !self.is_initialized(cluster) {
            self.touch(cluster)["status"]["initialization"] = json!({"controlPlaneInitialized": true});
        }
    }

    pub fn is_initialized(&self, cluster: &ObjectKey) -> bool {
        let status = self.objects.get(cluster).map(|cluster| &cluster.body["status"]);
        status.is_some_and(|status| status["initialization"]["controlPlaneInitialized"] == true)
    }

    /// Once a deleted Cluster has no machines, it goes with all that it owns.
    fn tear_down(&mut self, cluster: &ObjectKey) -> bool {
        let has_machines =
            self.machines.iter().any(|each| each.cluster == cluster.name && each.state != State::Pending);
        if has_machines || !self.objects.get(cluster).is_some_and(|cluster| cluster.is_terminating()) {
            return false;
        }
        let of_cluster = self.objects.values().filter(|each| each.label(marks::CLUSTER_NAME) == Some(&cluster.name));
        let owned = of_cluster
            .map(|object| &object.key)
            .filter(|key| key.kind <= Kind::MachineHealthCheck && key.kind != Kind::IpPool);
        let owned: Vec<_> = owned.filter(|key| key.namespace == cluster.namespace).cloned().collect();
        owned.iter().for_each(|key| self.remove(key));
        self.machines.retain(|machine| machine.cluster != cluster.name);
        self.serial += 1;
        true
    }
}
