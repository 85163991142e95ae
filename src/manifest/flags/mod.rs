//! cluster-autoscaler's flags: which ones the manifest has keys for, and which a minor version accepts.

mod check;
mod known;

use std::time::Duration;

pub use check::{check, check_image, check_scan};
pub use known::{MINORS, argument, is_repeatable, release};

use super::spec::{Autoscaler, Share};
use crate::base::path::Path;
use crate::base::units::format_duration;
use crate::model::autoscaler::Policy;

/// A flag, its key under `autoscaler`, and the value that this key gives it.
type Keyed = (&'static str, &'static str, fn(&Autoscaler) -> Option<String>);

const KEYED: [Keyed; 12] = [
    ("expander", "expander", |a| {
        (!a.expander.is_empty()).then(|| a.expander.iter().map(|name| &**name).collect::<Vec<_>>().join(","))
    }),
    ("scan-interval", "scanInterval", |a| time(a.scan_interval)),
    // Deprecated from 1.35, so it is passed only to turn scale-down off.
    ("scale-down-enabled", "scaleDown.enabled", |a| (!a.scale_down.as_ref()?.enabled?).then(|| "false".to_owned())),
    ("scale-down-unneeded-time", "scaleDown.unneededTime", |a| time(a.scale_down.as_ref()?.unneeded_time)),
    ("scale-down-unready-time", "scaleDown.unreadyTime", |a| time(a.scale_down.as_ref()?.unready_time)),
    ("scale-down-delay-after-add", "scaleDown.delayAfterAdd", |a| time(a.scale_down.as_ref()?.delay_after_add)),
    ("scale-down-delay-after-delete", "scaleDown.delayAfterDelete", |a| {
        time(a.scale_down.as_ref()?.delay_after_delete)
    }),
    ("scale-down-delay-after-failure", "scaleDown.delayAfterFailure", |a| {
        time(a.scale_down.as_ref()?.delay_after_failure)
    }),
    ("unremovable-node-recheck-timeout", "scaleDown.unremovableRecheck", |a| {
        time(a.scale_down.as_ref()?.unremovable_recheck)
    }),
    ("scale-down-utilization-threshold", "scaleDown.utilizationThreshold", |a| {
        share(a.scale_down.as_ref()?.utilization_threshold)
    }),
    ("scale-down-gpu-utilization-threshold", "scaleDown.gpuUtilizationThreshold", |a| {
        share(a.scale_down.as_ref()?.gpu_utilization_threshold)
    }),
    ("max-graceful-termination-sec", "scaleDown.maxGracefulTermination", |a| {
        Some(a.scale_down.as_ref()?.max_graceful_termination?.as_secs().to_string())
    }),
];

/// The key under `autoscaler` that stands for a flag, such as `scaleDown.enabled`.
pub fn key_of(flag: &str) -> Option<&'static str> {
    KEYED.iter().find(|keyed| keyed.0 == flag).map(|keyed| keyed.1)
}

fn time(duration: Option<Duration>) -> Option<String> {
    duration.map(format_duration)
}

fn share(share: Option<Share>) -> Option<String> {
    share.map(|share| share.0.to_string())
}

/// The policy of the cluster at `cluster`, whether or not its autoscaler is enabled.
pub fn policy(block: Option<&Autoscaler>, cluster: &Path) -> Policy {
    let path = cluster.join("autoscaler");
    let Some(block) = block else { return Policy { path, ..Policy::default() } };
    Policy {
        path,
        keyed: KEYED.iter().filter_map(|(flag, _, value)| Some(((*flag).to_owned(), vec![value(block)?]))).collect(),
        flags: (*block.flags).clone(),
        image: block.image.as_deref().map(str::to_owned),
        node_selector: block.node_selector.iter().map(|(key, value)| (key.clone(), value.0.clone())).collect(),
        tolerations: block.tolerations.iter().map(|raw| raw.0.clone()).collect(),
    }
}

/// Whether labform runs the autoscaler that a block, or its absence, describes.
pub fn is_enabled(block: Option<&Autoscaler>) -> bool {
    block.is_none_or(|block| block.enabled != Some(false))
}
