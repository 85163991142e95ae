//! labform against the real Cluster API, CAPMOX, IPAM provider and autoscaler, which share none of its mistakes.
//!
//! The programs come from the folder in `LABFORM_CONTROLLERS`; docs/verification.md lists its files. Proxmox is the
//! simulator. The workload cluster is a second API server, at which `kubelet` registers each VM that starts.

mod autoscaler;
mod changes;
mod cloud_init;
mod isolation;
mod kubelet;
mod machines;
mod programs;
mod real_lab;
mod webhooks;

use serde::Deserialize;
use serde_json::Value;

const CONTROL_PLANE: &str = "lab1-control-plane";

fn documents(yaml: &str) -> Vec<Value> {
    let all = serde_yaml::Deserializer::from_str(yaml).map(|document| Value::deserialize(document).unwrap());
    all.filter(|document| !document.is_null()).collect()
}

/// A missing list is empty.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
