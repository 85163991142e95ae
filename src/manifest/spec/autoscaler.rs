//! The policy of cluster-autoscaler.

use std::time::Duration;

use super::*;
use crate::manifest::input::{Named, Raw, Text, record};

record! {
    /// The policy of cluster-autoscaler. Its wiring is derived from the cluster.
    pub struct Autoscaler {
        /// With `false` no autoscaler runs, but the bounds are still written, for one of your own.
        #[example = "false"]
        pub enabled: Option<bool>,
        /// For an attached cluster whose owner runs an autoscaler, as Magnum does. labform starts none, and sets only
        /// the `nodeSelector` and `tolerations` of that one.
        #[example = "true"]
        pub existing: Option<bool>,
        /// How it picks a group to grow; later entries break ties. Default: `least-waste`.
        #[example = "least-waste"]
        pub expander: Vec<Text<Expander>>,
        /// How often it looks at the cluster. Default: 10s.
        #[example = "1m"]
        pub scan_interval: Option<Duration>,
        /// When it removes machines.
        pub scale_down: Option<ScaleDown>,
        /// Its image. Default: the release for the cluster's minor version.
        #[example = "registry.k8s.io/autoscaling/cluster-autoscaler:v1.35.2"]
        pub image: Option<Text<ImageName>>,
        /// The labels of the management nodes that it may run on.
        #[example = "{node-role.kubernetes.io/control-plane: ''}"]
        pub node_selector: Named<LabelKey, LabelValue>,
        /// Tolerations, as in a pod, added to those for control-plane taints.
        #[example = "[{key: dedicated, operator: Exists}]"]
        pub tolerations: Vec<Raw>,
        /// Any other flag, without its dashes. A repeatable one adds to labform's, and `null` removes labform's.
        #[example = "{v: 2}"]
        pub flags: Named<FlagName, Vec<String>>,
    }

    /// When the autoscaler removes machines.
    pub struct ScaleDown {
        /// With `false` it only adds machines.
        #[example = "false"]
        pub enabled: Option<bool>,
        /// How long a node must be unneeded first. Default: 10m.
        #[example = "1m"]
        pub unneeded_time: Option<Duration>,
        /// The same for a node that is not ready. Default: 20m.
        #[example = "5m"]
        pub unready_time: Option<Duration>,
        /// The pause after a scale-up. Default: 10m.
        #[example = "2m"]
        pub delay_after_add: Option<Duration>,
        /// The pause after a node was removed. Default: none.
        #[example = "30s"]
        pub delay_after_delete: Option<Duration>,
        /// The pause after a scale-down failed. Default: 3m.
        #[example = "1m"]
        pub delay_after_failure: Option<Duration>,
        /// How soon it looks again at a node that it could not remove. Default: 5m.
        #[example = "1m"]
        pub unremovable_recheck: Option<Duration>,
        /// A node whose pods request less than this share of it is unneeded. Default: 0.5.
        #[example = "0.6"]
        pub utilization_threshold: Option<Share>,
        /// The same for the GPUs of a node. Default: 0.5.
        #[example = "0.3"]
        pub gpu_utilization_threshold: Option<Share>,
        /// How long pods get to stop. Default: 10m.
        #[example = "60s"]
        pub max_graceful_termination: Option<Duration>,
    }

    /// When the autoscaler removes machines of one pool.
    pub struct PoolScaleDown {
        /// How long a node must be unneeded first.
        #[example = "30m"]
        pub unneeded_time: Option<Duration>,
        /// The same for a node that is not ready.
        #[example = "5m"]
        pub unready_time: Option<Duration>,
        /// A node whose pods request less than this share of it is unneeded.
        #[example = "0.6"]
        pub utilization_threshold: Option<Share>,
        /// The same for the GPUs of a node.
        #[example = "0.3"]
        pub gpu_utilization_threshold: Option<Share>,
    }
}
