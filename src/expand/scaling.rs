//! What the autoscaler reads from a MachineDeployment: its bounds, and what a node will look like before there is one.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::base::units::format_duration;
use crate::manifest::spec;
use crate::model::desired::{Group, Size};
use crate::model::marks;

const CPU: &str = "capacity.cluster-autoscaler.kubernetes.io/cpu";
const MEMORY: &str = "capacity.cluster-autoscaler.kubernetes.io/memory";
const DISK: &str = "capacity.cluster-autoscaler.kubernetes.io/ephemeral-disk";
const MAX_PODS: &str = "capacity.cluster-autoscaler.kubernetes.io/maxPods";
const GPU_TYPE: &str = "capacity.cluster-autoscaler.kubernetes.io/gpu-type";
const GPU_COUNT: &str = "capacity.cluster-autoscaler.kubernetes.io/gpu-count";
const LABELS: &str = "capacity.cluster-autoscaler.kubernetes.io/labels";
const TAINTS: &str = "capacity.cluster-autoscaler.kubernetes.io/taints";
const UNNEEDED_TIME: &str = "cluster.x-k8s.io/autoscaling-options-scaledownunneededtime";
const UNREADY_TIME: &str = "cluster.x-k8s.io/autoscaling-options-scaledownunreadytime";
const THRESHOLD: &str = "cluster.x-k8s.io/autoscaling-options-scaledownutilizationthreshold";
const GPU_THRESHOLD: &str = "cluster.x-k8s.io/autoscaling-options-scaledowngpuutilizationthreshold";

/// The annotations that describe a node.
pub const SHAPE: [&str; 8] = [CPU, MEMORY, DISK, MAX_PODS, GPU_TYPE, GPU_COUNT, LABELS, TAINTS];

const KUBELET_MAX_PODS: u32 = 110;

/// Empty for a fixed group, which the autoscaler must not see.
pub fn annotations(
    group: &Group,
    pool: &spec::Pool,
    node_labels: &BTreeMap<&str, &str>,
) -> BTreeMap<&'static str, String> {
    let Size::Autoscaled { min, max } = group.size else { return BTreeMap::new() };
    let stated = |resource: &str| pool.allocatable.get(resource).map(ToString::to_string);
    let gpu = pool.allocatable.iter().find(|(resource, _)| resource.contains('/'));
    // From 1.35 the autoscaler blanks these two, since CAPMOX does not report them.
    let mut labels = BTreeMap::from([("kubernetes.io/arch", "amd64"), ("kubernetes.io/os", "linux")]);
    labels.extend(node_labels);
    let labels: Vec<String> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let taints: Vec<String> = pool.taints.iter().collect::<BTreeSet<_>>().iter().map(ToString::to_string).collect();
    let down = pool.scale_down.as_ref();
    let all = [
        (marks::MIN_SIZE, Some(min.to_string())),
        (marks::MAX_SIZE, Some(max.to_string())),
        (CPU, stated("cpu").or_else(|| Some(group.cores.to_string()))),
        (MEMORY, stated("memory").or_else(|| Some(format!("{}Mi", allocatable_memory_mib(group.memory_mib))))),
        (DISK, stated("ephemeral-storage").or_else(|| Some(format!("{}Mi", allocatable_disk_mib(group.disk_gib))))),
        (MAX_PODS, Some(pool.max_pods.map_or(KUBELET_MAX_PODS, |pods| pods.0).to_string())),
        (GPU_TYPE, gpu.map(|(resource, _)| resource.clone())),
        (GPU_COUNT, gpu.map(|(_, count)| count.to_string())),
        (LABELS, Some(labels.join(","))),
        (TAINTS, (!taints.is_empty()).then(|| taints.join(","))),
        (UNNEEDED_TIME, down.and_then(|down| down.unneeded_time).map(format_duration)),
        (UNREADY_TIME, down.and_then(|down| down.unready_time).map(format_duration)),
        (THRESHOLD, down.and_then(|down| down.utilization_threshold).map(|share| share.0.to_string())),
        (GPU_THRESHOLD, down.and_then(|down| down.gpu_utilization_threshold).map(|share| share.0.to_string())),
    ];
    all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// Those of our keys that this MachineDeployment leaves out. Set by hand, they would steer the autoscaler.
pub fn forbidden(deployment: &Value) -> Vec<&'static str> {
    let policy = [marks::MIN_SIZE, marks::MAX_SIZE, UNNEEDED_TIME, UNREADY_TIME, THRESHOLD, GPU_THRESHOLD];
    policy.into_iter().chain(SHAPE).filter(|key| deployment["metadata"]["annotations"][key].is_null()).collect()
}

/// An estimate: the kernel keeps about 84 MiB and 2%, and the kubelet evicts below 100 MiB.
/// The full size would have the autoscaler add nodes that the pending pod does not fit on.
fn allocatable_memory_mib(vm_mib: u64) -> u64 {
    (vm_mib * 98 / 100).saturating_sub(184)
}

/// An estimate: boot partitions take about 1 GiB and the file system 4%, and the kubelet evicts below 10%.
fn allocatable_disk_mib(disk_gib: u64) -> u64 {
    disk_gib.saturating_sub(1) * 1024 * 96 / 100 * 90 / 100
}
