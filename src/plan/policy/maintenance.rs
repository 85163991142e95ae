//! What stays on a node in maintenance after its own groups have been emptied.

use std::collections::HashSet;

use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::list;
use crate::plan::facts::Scope;

pub fn still_running(scope: &Scope) -> Vec<Diagnostic> {
    let Some(guests) = scope.live.proxmox.observed().and_then(|seen| seen.guests.as_ref().ok()) else {
        return Vec::new();
    };
    // A spread control plane moves too, or has a finding of its own.
    let evacuated =
        scope.desired.groups().map(|(_, group)| group).filter(|group| group.is_evacuated || group.spread.is_some());
    let leaving: HashSet<&str> =
        evacuated.flat_map(|group| scope.machines.seen(&group.key)).map(|machine| machine.name()).collect();
    let nodes = scope
        .desired
        .proxmox
        .iter()
        .flat_map(|proxmox| &proxmox.nodes)
        .filter(|(name, node)| node.maintenance && scope.proxmox().is_some_and(|seen| seen.is_online(name)));
    let warning = |node: &String| {
        let staying: Vec<String> = guests
            .iter()
            .filter(|(_, guest)| guest.node == *node && !guest.is_template)
            .map(|(vmid, guest)| (vmid, guest.name.as_deref().unwrap_or("a guest")))
            .filter(|(_, name)| !leaving.contains(name))
            .map(|(vmid, name)| format!("{name} (VM {vmid})"))
            .collect();
        let message = format!("{node} is in maintenance, but still runs {}", list(&staying));
        let fix = "labform moves only the groups that are pinned to this node alone. Before shutting it down, migrate the rest, \
                   change the control plane's `nodes`, or delete the Machines of other groups so that they are made elsewhere";
        let path = Path::parse("proxmox.nodes").join(node).join("maintenance");
        (!staying.is_empty()).then(|| Diagnostic::warning("maintenance-incomplete", &path, message).with_fix(fix))
    };
    nodes.filter_map(|(node, _)| warning(node)).collect()
}
