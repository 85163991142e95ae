//! cluster-autoscaler's flags: which ones the manifest has keys for, and which a minor version accepts.

use std::time::Duration;

use super::spec::{Autoscaler, Share};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::units::format_duration;

/// Flags that add up when given again.
pub const REPEATABLE: [&str; 8] = [
    "balancing-ignore-label",
    "balancing-label",
    "gpu-total",
    "ignore-taint",
    "node-group-auto-discovery",
    "startup-taint",
    "startup-taint-prefix",
    "status-taint",
];

/// A flag that has a key of its own under `autoscaler`.
pub struct PolicyFlag {
    pub flag: &'static str,
    pub key: &'static str,
    pub value: Option<String>,
}

pub fn policy_flags(autoscaler: &Autoscaler) -> [PolicyFlag; 12] {
    let time = |duration: Option<Duration>| duration.map(format_duration);
    let share = |share: Option<Share>| share.map(|share| share.0.to_string());
    let expanders: Vec<&str> = autoscaler.expander.iter().map(|expander| &**expander).collect();
    let down = autoscaler.scale_down.as_ref();
    [
        ("expander", "expander", Some(expanders.join(",")).filter(|joined| !joined.is_empty())),
        ("scan-interval", "scanInterval", time(autoscaler.scan_interval)),
        (
            "scale-down-enabled",
            "scaleDown.enabled",
            down.and_then(|d| d.enabled).filter(|on| !on).map(|off| off.to_string()),
        ),
        ("scale-down-unneeded-time", "scaleDown.unneededTime", time(down.and_then(|d| d.unneeded_time))),
        ("scale-down-unready-time", "scaleDown.unreadyTime", time(down.and_then(|d| d.unready_time))),
        ("scale-down-delay-after-add", "scaleDown.delayAfterAdd", time(down.and_then(|d| d.delay_after_add))),
        ("scale-down-delay-after-delete", "scaleDown.delayAfterDelete", time(down.and_then(|d| d.delay_after_delete))),
        (
            "scale-down-delay-after-failure",
            "scaleDown.delayAfterFailure",
            time(down.and_then(|d| d.delay_after_failure)),
        ),
        (
            "unremovable-node-recheck-timeout",
            "scaleDown.unremovableRecheck",
            time(down.and_then(|d| d.unremovable_recheck)),
        ),
        (
            "scale-down-utilization-threshold",
            "scaleDown.utilizationThreshold",
            share(down.and_then(|d| d.utilization_threshold)),
        ),
        (
            "scale-down-gpu-utilization-threshold",
            "scaleDown.gpuUtilizationThreshold",
            share(down.and_then(|d| d.gpu_utilization_threshold)),
        ),
        (
            "max-graceful-termination-sec",
            "scaleDown.maxGracefulTermination",
            down.and_then(|d| d.max_graceful_termination).map(|time| time.as_secs().to_string()),
        ),
    ]
    .map(|(flag, key, value)| PolicyFlag { flag, key, value })
}

/// Flags that not every supported minor has: the first minor with it, and the first without.
const LIFETIMES: [(&str, u32, u32); 7] = [
    ("parallel-drain", 0, 32),
    ("max-empty-bulk-delete", 0, 33),
    ("node-autoprovisioning-enabled", 0, 33),
    ("max-autoprovisioned-node-group-count", 0, 33),
    ("gce-expander-ephemeral-storage-support", 0, 33),
    ("max-node-startup-time", 35, u32::MAX),
    ("startup-taint-prefix", 36, u32::MAX),
];

/// Checks `flags` for the autoscaler of Kubernetes 1.`minor`. An unknown flag stops the process at start.
pub(super) fn check(autoscaler: &Autoscaler, minor: u32, path: &Path, found: &mut Vec<Diagnostic>) {
    let policy = policy_flags(autoscaler);
    for (flag, values) in autoscaler.flags.iter() {
        let path = path.join("flags").join(flag);
        let mut refuse = |message: String, fix: String| {
            found.push(Diagnostic::error("autoscaler-flag", &path, message).with_fix(fix));
        };
        if let Some(own) = policy.iter().find(|own| own.flag == flag) {
            refuse(format!("`{flag}` has a key of its own"), format!("set `autoscaler.{}` instead", own.key));
        } else if LIFETIMES.iter().any(|&(name, from, until)| name == flag && !(from..until).contains(&minor)) {
            refuse(
                format!("cluster-autoscaler 1.{minor} has no flag `{flag}`, and would not start"),
                "remove it".into(),
            );
        } else if values.len() > 1 && !REPEATABLE.contains(&flag.as_str()) {
            refuse(format!("`{flag}` takes one value"), "give one, with commas in it if the flag takes a list".into());
        } else if flag == "drain-priority-config"
            && policy.iter().any(|own| own.flag == "max-graceful-termination-sec" && own.value.is_some())
        {
            let message = "the autoscaler does not start with both this flag and `maxGracefulTermination`";
            refuse(message.into(), "remove one of them".into());
        }
    }
}
