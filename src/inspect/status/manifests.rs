//! Whether a cluster's `manifests` and `resources` have been applied.

use super::Inputs;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::resource_set::{self, EntryState};
use crate::model::status::{Cluster, Condition, Manifest, Problem};

/// Lists them in the cluster, and returns a problem for each that needs a person.
pub fn add(inputs: &Inputs, cluster: &mut Cluster) -> Vec<Problem> {
    let live = if cluster.attached { inputs.attachments.namespaces.get(&cluster.namespace) } else { Some(inputs.live) };
    let key = ObjectKey::new(Kind::Cluster, &cluster.namespace, &cluster.name);
    let mut problems = Vec::new();
    for entry in live.into_iter().flat_map(|live| resource_set::entries(live, &inputs.desired.lab, &key)) {
        let (state, needs_person) = match &entry.state {
            EntryState::Applied => (Condition::healthy("applied"), false),
            EntryState::Pending => (Condition::unhealthy("pending", ""), false),
            EntryState::Unwritten => (Condition::unhealthy("unwritten", "`labform plan` says why"), false),
            EntryState::Unknown(reason) => (Condition::unhealthy("unknown", reason), false),
            EntryState::Missing => (Condition::unhealthy("missing", ""), true),
            EntryState::Failed | EntryState::WrongType(_) | EntryState::BindingFull => {
                (Condition::unhealthy("failed", ""), true)
            }
        };
        if let Some((message, fix)) = entry.problem().filter(|_| needs_person) {
            let problem = Problem::new("manifest-unapplied", format!("in {}, {message}", cluster.name));
            problems.push(fix.into_iter().fold(problem.in_cluster(&cluster.name), Problem::remedy));
        }
        cluster.manifests.push(Manifest { name: entry.name, state });
    }
    problems
}
