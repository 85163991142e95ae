//! A control plane that cannot serve. Without etcd's quorum, Cluster API can only say that it gets no answer.

use super::{Cluster, Lab, is_control_plane, names};
use crate::base::text::list;
use crate::inspect::status::message;
use crate::model::capi::Machine;
use crate::model::spread::UNPLACED;
use crate::model::status::Problem;

const PROBE: &str = "RemoteConnectionProbe";

pub(super) fn problem(lab: &Lab, cluster: &Cluster) -> Option<Problem> {
    if cluster.object.is_terminating() {
        return None;
    }
    no_quorum(lab, cluster).or_else(|| no_answer(cluster))
}

pub(super) fn no_quorum(lab: &Lab, cluster: &Cluster) -> Option<Problem> {
    // After etcd was restored on one machine, Cluster API reaches it again, and reports the others as no members.
    let was_removed = |machine: &Machine| {
        let is_reported =
            machine.object.condition("EtcdMemberHealthy").is_some_and(|member| member["status"] == "False");
        cluster.object.is(PROBE) && is_reported && lab.outage(machine).is_some()
    };
    let members = cluster.machines.iter().copied().filter(|machine| is_etcd_member(machine) && !was_removed(machine));
    let members: Vec<_> = members.collect();
    let is_unhealthy = |machine: &Machine| {
        let member = machine.object.condition("EtcdMemberHealthy");
        member.is_some_and(|member| member["status"] == "False" && member["reason"] == "NotHealthy")
    };
    let cause = |machine: &Machine| match lab.outage(machine) {
        Some(outage) => Some(outage.to_string()),
        // A control plane that is being made or rolled has a learner, which is not healthy and does not vote.
        None => (is_unhealthy(machine) && members.len() > 2).then(|| message(machine.object, "EtcdMemberHealthy")),
    };
    let (down, causes): (Vec<&Machine>, Vec<_>) = members
        .iter()
        .filter_map(|machine| Some((*machine, format!("{} ({})", machine.name(), cause(machine)?))))
        .unzip();
    let (name, running, needed) = (cluster.name(), members.len() - down.len(), members.len() / 2 + 1);
    if down.is_empty() || running >= needed {
        return None;
    }
    let state = match members.len() {
        1 => String::new(),
        all => format!("{running} of its {all} control-plane machines can run, and it needs {needed}. "),
    };
    let detail = format!("etcd of {name} has no quorum, so its API server is down. {state}Down: {}", list(causes));
    let problem = Problem::new("no-etcd-quorum", detail).in_cluster(name).with_machines(names(&down));
    Some(
        problem
            .remedy(format!(
                "bring {} back, and etcd recovers by itself. Delete no control-plane Machine: its disk has the data",
                if down.len() == 1 { "it".to_owned() } else { format!("{} of them", needed - running) }
            ))
            .remedy(r#"if the disks are gone, follow "Lost etcd quorum" in labform's docs/guides/recipes.md"#),
    )
}

/// Only a running labform places a machine of a spread control plane.
pub(super) fn unplaced(lab: &Lab, cluster: &Cluster) -> Option<Problem> {
    // `watch` shows this too, and it places a machine within moments.
    let is_overdue =
        |machine: &Machine| machine.created().is_some_and(|created| lab.now.duration_since(created).as_mins() >= 1);
    let machine =
        cluster.staying().find(|machine| machine.is_unplaced() && (!lab.is_watched || is_overdue(machine)))?;
    let detail = format!(
        "{} waits for labform to give it a host, and its control plane makes no other change meanwhile",
        machine.name()
    );
    let problem = Problem::new(UNPLACED, detail).in_cluster(cluster.name()).with_machines([machine.name()]);
    Some(
        problem
            .remedy_with("unless `apply` or `watch` is running, run:", ["labform apply".to_owned()])
            .remedy("keep `labform watch` running, so that repairs and renewals go on unattended"),
    )
}

/// A Machine that is being deleted leaves etcd just before its VM goes.
fn is_etcd_member(machine: &Machine) -> bool {
    let stage = machine.object.condition("Deleting").and_then(|deleting| deleting["reason"].as_str());
    let has_left = matches!(
        stage,
        Some("WaitingForInfrastructureDeletion" | "WaitingForBootstrapDeletion" | "DeletingNode" | "DeletionCompleted")
    );
    is_control_plane(machine) && machine.has_joined() && !has_left
}

fn no_answer(cluster: &Cluster) -> Option<Problem> {
    let (object, name) = (cluster.object, cluster.name());
    object.condition(PROBE).filter(|probe| probe["status"] == "False" && object.is("ControlPlaneInitialized"))?;
    let detail = format!(
        "Cluster API gets no answer from the API server of {name}, so no machine is made or repaired: {}",
        message(object, PROBE)
    );
    Some(
        Problem::new("api-unreachable", detail)
            .in_cluster(name)
            .remedy("check that most control-plane VMs run, which etcd's quorum needs, and that the endpoint's address answers")
            .remedy("on a control-plane VM, `crictl ps` and `kubeadm certs check-expiration` show what has failed"),
    )
}
