//! Whether anything places the machines of a spread control plane.

use crate::base::diagnostic::Diagnostic;
use crate::model::capi::MachineIndex;
use crate::model::desired::Desired;
use crate::model::live::Live;
use crate::model::spread::UNPLACED;

/// `has_writer` is whether somebody holds the lab's Lease, if that could be read.
pub fn findings(desired: &Desired, live: &Live, has_writer: Option<bool>) -> Vec<Diagnostic> {
    let (index, mut found) = (MachineIndex::new(live), Vec::new());
    for group in desired.clusters.iter().map(|cluster| &cluster.control_plane) {
        let path = group.path.join("nodes");
        for machine in index.seen(&group.key).iter().filter(|machine| machine.is_unplaced()) {
            let message = format!("{} waits for labform to give it a host", machine.name());
            let fix = "run `labform apply`; if `apply` or `watch` is running, `labform plan` says what it waits for";
            found.push(Diagnostic::warning(UNPLACED, &path, message).with_fix(fix));
        }
        if group.spread.is_some() && has_writer == Some(false) && live.get(&group.key).present().is_some() {
            let message = format!(
                "no `labform watch` runs, so a repair or a renewal of {} would wait for its host",
                group.key.name
            );
            let fix = "keep `labform watch` running; `labform install` prints the objects that run it in the management cluster";
            found.push(Diagnostic::warning("watch-missing", &path, message).with_fix(fix));
        }
    }
    found
}
