//! Takes keys out of a draft: those that the manifest's checks refuse, and those that change nothing.

use serde_json::Value;

use super::source::Source;
use super::{Draft, autoscaler, entries, items, pointer, remove, secrets};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::desired::Desired;
use crate::model::marks;

/// Keys that a draft can drop, each with the depth below it at which a single entry can be dropped instead.
const OPTIONAL_KEYS: [(&str, usize); 31] = [
    ("addons", 1),
    ("allocatable", 1),
    ("apiServerArgs", 1),
    ("apiServerVolumes", 1),
    ("bgp", 0),
    ("bootstrap", 2),
    ("certSANs", 1),
    ("drainTimeout", 0),
    ("expander", 0),
    ("flags", 1),
    ("ipv6", 0),
    ("kubeVipImage", 0),
    ("labels", 1),
    ("maxInFlight", 0),
    ("maxPods", 0),
    ("maxUnhealthy", 0),
    ("memoryOvercommit", 0),
    ("mtu", 0),
    ("networks", 0),
    ("nodeDeletionTimeout", 0),
    ("pods", 0),
    ("renewCertificatesBefore", 0),
    ("resourcePool", 0),
    ("scaleDown", 1),
    ("scanInterval", 0),
    ("services", 0),
    ("sockets", 0),
    ("sshKeys", 0),
    ("taints", 1),
    ("vlan", 0),
    ("vmidRange", 0),
];

/// Where a default may be stated, below the cluster. `*` is every key. Order matters for kube-vip: its file hides
/// its image and `bgp`.
const MAYBE_DEFAULT: [&str; 26] = [
    "zoneLabel",
    "controlPlane/sockets",
    "pools/*/sockets",
    "network/pods",
    "network/services",
    "controlPlane/kubeVipImage",
    "controlPlane/bgp",
    "controlPlane/replicas",
    "controlPlane/objectName",
    "controlPlane/renewCertificatesBefore",
    "controlPlane/nodeDeletionTimeout",
    "controlPlane/healthCheck/*",
    "pools/*/objectName",
    "pools/*/perNode/*/objectName",
    "pools/*/rollout/*",
    "pools/*/allocatable/*",
    "pools/*/healthCheck/*",
    "controlPlane/labels/topology.kubernetes.io~1region",
    "pools/*/labels/topology.kubernetes.io~1region",
    "volumes/version",
    "volumes/values/*",
    "addons/*/namespace",
    "addons/cilium/repo",
    "addons/cilium/chart",
    "addons/cilium/version",
    "addons/cilium/values/*",
];
const MAYBE_DEFAULT_IN_OUR_AUTOSCALER: [&str; 3] = ["autoscaler/image", "autoscaler/expander", "autoscaler/flags/*"];

/// A running cluster may have a value that the manifest refuses. Its key is dropped, and a patch keeps the value.
pub fn drop_refused(draft: &mut Draft) -> Result<Desired, Vec<Diagnostic>> {
    loop {
        let errors = match draft.load() {
            Ok(desired) => return Ok(desired),
            Err(errors) => errors,
        };
        // One at a time, since the next one's index may have moved.
        let dropped = errors.iter().find_map(|error| {
            let place = optional_key(&error.path)?;
            take(&mut draft.document, &pointer(place.segments())).then_some((place, error))
        });
        let Some((place, error)) = dropped else { return Err(errors) };
        let message = format!("`{place}` is not a key in the file: {}", secrets::without_credentials(&error.message));
        let is_lost = place.segments().get(2).is_some_and(|key| key == "addons" || key == "autoscaler");
        draft.warn(
            "import-no-key",
            message,
            if is_lost {
                "none is needed: what runs now keeps it"
            } else {
                "none is needed: a patch keeps it as it is"
            },
        );
    }
}

fn optional_key(path: &Path) -> Option<Path> {
    let segments = path.segments();
    let is_name = |i: usize| i > 0 && ["clusters", "pools", "nodes", "templates"].contains(&segments[i - 1].as_str());
    (0..segments.len()).filter(|i| !is_name(*i)).find_map(|i| {
        OPTIONAL_KEYS.iter().find(|(key, _)| *key == segments[i]).map(|(_, below)| path.truncated(i + 1 + below))
    })
}

/// Removes a value, and the parents that this leaves empty.
fn take(document: &mut Value, at: &str) -> bool {
    let was_there = remove(document, at).is_some();
    let parent = at.rsplit_once('/').map_or("", |(parent, _)| parent);
    let is_emptied = |rest: &Value| entries(rest).next().is_none() && items(rest).is_empty();
    if was_there && document.pointer(parent).is_some_and(is_emptied) {
        take(document, parent);
    }
    was_there
}

/// Asks `expand` what the defaults are: a key goes if the objects are the same without it.
pub fn drop_defaults(source: &Source, draft: &mut Draft, desired: &Desired) {
    let cluster = pointer(source.path.segments());
    let files = format!("{cluster}/controlPlane/bootstrap/files");
    let listed = draft.document.pointer(&files).map_or(&[][..], items);
    let kube_vip = listed.iter().position(|file| file["path"] == marks::KUBE_VIP_FILE);
    let mut patterns = vec!["/proxmox/memoryOvercommit".to_owned()];
    patterns.extend(kube_vip.map(|index| format!("{files}/{index}")));
    // The policy of an autoscaler that is off expands to nothing, and is kept for later.
    let policy = MAYBE_DEFAULT_IN_OUR_AUTOSCALER.iter().filter(|_| autoscaler::ours(source).is_some());
    patterns.extend(MAYBE_DEFAULT.iter().chain(policy).map(|pattern| format!("{cluster}/{pattern}")));

    for pattern in patterns {
        let places = matching(&draft.document, &pattern);
        drop_without_effect(draft, desired, &places);
    }
}

/// Bisects, so that a cluster of many similar groups takes few expansions.
fn drop_without_effect(draft: &mut Draft, desired: &Desired, places: &[String]) {
    if places.is_empty() {
        return;
    }
    let before = draft.document.clone();
    places.iter().for_each(|at| _ = take(&mut draft.document, at));
    if draft.load().is_ok_and(|without| without.objects == desired.objects) {
        return;
    }
    draft.document = before;
    if places.len() > 1 {
        places.chunks(places.len().div_ceil(2)).for_each(|half| drop_without_effect(draft, desired, half));
    }
}

fn matching(document: &Value, pattern: &str) -> Vec<String> {
    let Some((head, tail)) = pattern.split_once("/*") else {
        return document.pointer(pattern).map(|_| pattern.to_owned()).into_iter().collect();
    };
    let keys = document.pointer(head).into_iter().flat_map(entries);
    keys.flat_map(|(key, _)| matching(document, &format!("{head}{}{tail}", pointer([key])))).collect()
}
