//! What a live HelmChartProxy tells of its add-on.

use std::fmt;

use super::desired::Object;
use super::kind::Kind;
use super::live::{Live, LiveObject, Presence};
use crate::base::credentials::masked;
use crate::base::json::text;
use crate::base::text::clipped;

const LONGEST_REASON: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotReady {
    Deleting,
    /// The provider has not reported on the latest spec.
    Unobserved,
    NoCluster,
    NoRelease,
    /// In the provider's words, on one line and without what looks like a credential.
    Reported(String),
}

/// None if the add-on is ready. The condition `Ready` alone does not tell: it is also true with nothing installed.
pub fn why_not_ready(proxy: &LiveObject) -> Option<NotReady> {
    // With no release to sum up, the provider gives this reason. It does so for a moment after making the first one.
    let has_no_release = proxy.condition("HelmReleaseProxiesReady").is_some_and(|all| all["reason"] == "Ready");
    if proxy.is_terminating() {
        Some(NotReady::Deleting)
    } else if proxy.number("/status/observedGeneration").is_none() || proxy.is_behind() {
        Some(NotReady::Unobserved)
    } else if proxy.items("/status/matchingClusters").is_empty() {
        Some(NotReady::NoCluster)
    } else if !proxy.is("Ready") {
        let message = proxy.condition("Ready").map_or("", |ready| text(&ready["message"]));
        let words: Vec<&str> = message.split_whitespace().filter(|word| *word != "*").collect();
        Some(NotReady::Reported(clipped(masked(&words.join(" ")), LONGEST_REASON).to_string()))
    } else {
        has_no_release.then_some(NotReady::NoRelease)
    }
}

/// The proxy that stands for a declared add-on. An adopted one keeps the name that it came with.
pub fn live_proxy<'a>(live: &'a Live, lab: &str, wanted: &Object) -> Presence<'a, &'a LiveObject> {
    let is_it = |proxy: &&LiveObject| {
        proxy.key.namespace == wanted.key.namespace
            && proxy.belongs_to(lab)
            && proxy.recorded_path().as_ref() == Some(&wanted.path)
    };
    match live.get(&wanted.key) {
        Presence::Absent => live.all(Kind::HelmChartProxy).find(is_it).map_or(Presence::Absent, Presence::Present),
        found @ (Presence::Present(_) | Presence::Unknown(_)) => found,
    }
}

/// Completes "the add-on is not ready: …".
impl fmt::Display for NotReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deleting => "it is being uninstalled",
            Self::Unobserved => "the Helm provider has yet to look at it",
            Self::NoCluster => "it selects no Cluster",
            Self::NoRelease => "the Helm provider has not begun to install it",
            Self::Reported(message) if message.is_empty() => "the Helm provider is installing it",
            Self::Reported(message) => message,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::kind::ObjectKey;

    #[test]
    fn the_condition_ready_is_not_enough() {
        let conditions = |ready: &str, reason: &str| {
            json!({"status": {"conditions": [
                {"type": "Ready", "status": ready, "message": "* Release:\n  * no such chart"},
                {"type": "HelmReleaseProxiesReady", "status": ready, "reason": reason},
            ]}})
        };
        let with = |change: Value| {
            let mut body = conditions("True", "InfoReported");
            let seen = json!({"observedGeneration": 2, "matchingClusters": [{"name": "lab1"}]});
            json_patch::merge(&mut body, &json!({"metadata": {"generation": 2}, "status": seen}));
            json_patch::merge(&mut body, &change);
            why_not_ready(&LiveObject::new(ObjectKey::new(Kind::HelmChartProxy, "default", "a"), body))
        };
        assert_eq!(with(json!({})), None);
        assert_eq!(with(json!({"metadata": {"generation": 3}})), Some(NotReady::Unobserved));
        assert_eq!(with(json!({"status": {"observedGeneration": null}})), Some(NotReady::Unobserved));
        assert_eq!(with(json!({"status": {"matchingClusters": []}})), Some(NotReady::NoCluster));
        assert_eq!(with(conditions("True", "Ready")), Some(NotReady::NoRelease));
        assert_eq!(with(conditions("False", "")), Some(NotReady::Reported("Release: no such chart".into())));
    }
}
