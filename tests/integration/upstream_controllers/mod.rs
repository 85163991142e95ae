//! labform against the real Cluster API, CAPMOX, IPAM and Helm providers, autoscaler and kube-vip, which share none
//! of its mistakes.
//!
//! The programs come from the folder in `LABFORM_CONTROLLERS`; docs/contributing/verification.md lists its files.
//! Proxmox is the simulator. Each VM that starts is either booted, or registered by `kubelet` at a second API server.

mod autoscaler;
mod booted;
mod changes;
mod charts;
mod cloud_init;
mod helm;
mod kubelet;
mod machines;
mod programs;
mod progress;
mod real_lab;
mod resource_set;
mod restore;
mod spread;
mod webhooks;

use serde_json::Value;

use crate::support::isolation;

const CONTROL_PLANE: &str = "lab1-control-plane";

/// The management cluster gets the controllers' own CRDs, and no others.
fn isolated(body: impl FnOnce()) {
    isolation::isolated(&[("LABFORM_CRDS", &programs::folder())], body);
}

#[track_caller]
fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
