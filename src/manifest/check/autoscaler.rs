//! The `autoscaler` block of a cluster that labform builds.

use super::Findings;
use crate::base::diagnostic::Diagnostic;
use crate::manifest::{flags, spec};
use crate::model::desired::{Cluster, Size};

pub fn check(spec: &spec::Cluster, cluster: &Cluster, found: &mut Vec<Diagnostic>) {
    let policy = flags::policy(spec.autoscaler.as_ref(), &cluster.path);
    let minor = cluster.control_plane.version.minor;
    if spec.autoscaler.as_ref().is_some_and(|block| block.existing == Some(true)) {
        let message = "`existing` is for an attached cluster, whose owner runs an autoscaler";
        found.error(
            "conflicting-keys",
            &policy.path.join("existing"),
            message,
            "to run your own, set `enabled: false`",
        );
    }
    found.add_all(flags::check(&policy, Some(minor)));
    let groups = cluster.workers.iter().filter(|group| matches!(group.size, Size::Autoscaled { .. })).count();
    if groups > 0 && flags::is_enabled(spec.autoscaler.as_ref()) {
        found.add_all(flags::check_image(&policy, minor));
        found.add_all(flags::check_scan(&policy, groups));
    }
}
