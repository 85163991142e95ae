//! The route by which a label reaches a Node, which its key decides.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Cluster API copies it from the Machine, so it changes in place.
    Synced,
    /// The kubelet registers with it, so a change needs new machines.
    Kubelet,
}

/// `None` for a key that Cluster API does not copy, and that would stop the kubelet from starting.
pub fn route(key: &str) -> Option<Route> {
    const ALLOWED_TO_KUBELET: [&str; 10] = [
        "kubernetes.io/arch",
        "kubernetes.io/hostname",
        "kubernetes.io/os",
        "topology.kubernetes.io/region",
        "topology.kubernetes.io/zone",
        "beta.kubernetes.io/arch",
        "beta.kubernetes.io/instance-type",
        "beta.kubernetes.io/os",
        "failure-domain.beta.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/zone",
    ];
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let under = |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    if domain == "node-role.kubernetes.io" || under("node-restriction.kubernetes.io") || under("node.cluster.x-k8s.io")
    {
        return Some(Route::Synced);
    }
    let is_reserved = under("kubernetes.io") || under("k8s.io");
    let is_allowed = under("kubelet.kubernetes.io") || under("node.kubernetes.io") || ALLOWED_TO_KUBELET.contains(&key);
    (!is_reserved || is_allowed).then_some(Route::Kubelet)
}

/// Those of a node's labels that take this route.
pub fn taking<'a>(wanted: Route, labels: &BTreeMap<&'a str, &'a str>) -> impl Iterator<Item = (&'a str, &'a str)> {
    labels.iter().map(|(key, value)| (*key, *value)).filter(move |(key, _)| route(key) == Some(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_takes_the_route_that_works_for_it() {
        for key in ["node-role.kubernetes.io/gpu", "a.node-restriction.kubernetes.io/b", "node.cluster.x-k8s.io/team"] {
            assert_eq!(route(key), Some(Route::Synced), "{key}");
        }
        for key in
            ["tier", "example.org/a", "notkubernetes.io/a", "node.kubernetes.io/a", "topology.kubernetes.io/region"]
        {
            assert_eq!(route(key), Some(Route::Kubelet), "{key}");
        }
        for key in ["kubernetes.io/role", "app.kubernetes.io/name", "a.k8s.io/b", "a.node-role.kubernetes.io/b"] {
            assert_eq!(route(key), None, "{key}");
        }
    }
}
