//! A MachineDeployment or control plane as its controller reads it, and the writes that the controller has yet to act on.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::log::{Actor, EventId};
use crate::base::json::text;
use crate::base::path::Path;
use crate::base::version::Version;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;

#[derive(Clone, Debug)]
pub struct Group {
    pub key: ObjectKey,
    pub spec: Arc<Spec>,
    /// The shape of its newest MachineSet.
    pub observed: Option<Arc<Shape>>,
    pub is_rolling_out: bool,
    /// The write that deleted it, or its cluster.
    pub deleted_by: Option<EventId>,
    /// Whether labform has made it.
    pub is_labforms: bool,
    /// For each machine that is still to be removed, the write that lowered the count.
    pub lowered_by: Vec<EventId>,
    /// The write for which it last made a machine above its count. One has to go even if that write is taken back.
    pub surged_by: Option<EventId>,
}

#[derive(Debug)]
pub struct Spec {
    pub cluster: String,
    pub replicas: u32,
    pub bounds: Option<(u32, u32)>,
    pub shape: Arc<Shape>,
    pub max_surge: u32,
    pub max_unavailable: u32,
    pub replaces_on_delete: bool,
    /// Machines that are older are replaced, and so are those whose certificates have fewer days left.
    pub rollout_after: Option<Timestamp>,
    pub renewal_days: Option<u32>,
    /// How many machines its health check may replace at once.
    pub max_in_flight: Option<u32>,
    /// labform's annotations.
    pub path: Path,
    pub renamed_from: Option<String>,
    pub handover: Option<String>,
}

/// The part of a spec that machines are made from.
#[derive(Debug)]
pub struct Shape {
    /// Equal for equal shapes.
    pub digest: String,
    pub version: Version,
    pub fields: Value,
}

impl Group {
    pub fn new(key: &ObjectKey, spec: Arc<Spec>, maker: &Actor) -> Self {
        Self {
            key: key.clone(),
            spec,
            observed: None,
            is_rolling_out: false,
            deleted_by: None,
            is_labforms: matches!(maker, Actor::Labform { .. }),
            lowered_by: Vec::new(),
            surged_by: None,
        }
    }

    pub fn is_control_plane(&self) -> bool {
        self.key.kind == Kind::KubeadmControlPlane
    }

    /// How many machines it is to have.
    pub fn wanted(&self) -> u32 {
        if self.deleted_by.is_some() { 0 } else { self.spec.replicas }
    }

    /// `staying` counts its machines that are not being deleted.
    pub fn update(&mut self, spec: Arc<Spec>, write: EventId, staying: u32) {
        let (from, to) = (self.spec.replicas, spec.replicas);
        self.lowered_by.extend((to..from).map(|_| write));
        // A higher count first cancels the latest removals that are still open.
        self.lowered_by.truncate(staying.saturating_sub(to) as usize);
        self.spec = spec;
    }
}

impl Spec {
    /// `None` for an object of another kind.
    pub fn read(object: &LiveObject, before: Option<&Spec>) -> Option<Self> {
        let spec = &object.body["spec"];
        let fields = match object.key.kind {
            Kind::KubeadmControlPlane => {
                let template = &spec["machineTemplate"]["spec"]["infrastructureRef"];
                // Every machine here has joined, or is compared as if it had.
                let mut config = spec["kubeadmConfigSpec"].clone();
                config.as_object_mut().map(|sections| sections.remove("initConfiguration"));
                json!({"version": spec["version"], "infrastructureRef": template, "config": config})
            }
            Kind::MachineDeployment => {
                let spec = &spec["template"]["spec"];
                let template = &spec["infrastructureRef"];
                json!({"version": spec["version"], "infrastructureRef": template, "bootstrap": spec["bootstrap"]})
            }
            _ => return None,
        };
        let shape = match before.filter(|before| before.shape.fields == fields) {
            Some(before) => before.shape.clone(),
            None => Arc::new(Shape {
                digest: crate::base::digest::of_json(&fields)[..8].to_owned(),
                version: text(&fields["version"]).parse().unwrap(),
                fields,
            }),
        };
        let limit = |name: &str| spec["rollout"]["strategy"]["rollingUpdate"][name].as_u64().map(|limit| limit as u32);
        Some(Self {
            cluster: object.label(marks::CLUSTER_NAME).unwrap().to_owned(),
            replicas: object.number("/spec/replicas").unwrap(),
            bounds: bounds(&object.body["metadata"]["annotations"]),
            shape,
            max_surge: limit("maxSurge").unwrap_or(1),
            max_unavailable: limit("maxUnavailable").unwrap_or(0),
            replaces_on_delete: spec["rollout"]["strategy"]["type"] == "OnDelete",
            rollout_after: spec["rollout"]["after"].as_str().map(|time| time.parse().unwrap()),
            renewal_days: object.number("/spec/rollout/before/certificatesExpiryDays"),
            max_in_flight: object.number("/spec/remediation/maxInFlight"),
            path: object.recorded_path().unwrap_or_default(),
            renamed_from: object.annotation(marks::RENAMED_FROM).map(str::to_owned),
            handover: object.annotation(marks::HANDOVER).map(str::to_owned),
        })
    }

    /// Whether its record names that group among its successors.
    pub fn hands_over_to(&self, group: &str) -> bool {
        self.handover.as_ref().is_some_and(|record| record.contains(&format!("\"{group}\":")))
    }

    /// Whether its record names that pool among those whose machines it counts.
    pub fn shares_machines_with(&self, pool: &str) -> bool {
        self.handover.as_ref().is_some_and(|record| record.contains(&format!("\"{pool}\"")))
    }

    /// Whether a handover is taking its machines.
    pub fn is_frozen(&self) -> bool {
        self.handover.as_ref().is_some_and(|record| record.contains(r#""role":"source""#))
    }
}

impl Shape {
    /// The templates that it names.
    pub fn templates(&self) -> impl Iterator<Item = (Kind, &str)> {
        let references = [&self.fields["infrastructureRef"], &self.fields["bootstrap"]["configRef"]];
        let kinds = [Kind::ProxmoxMachineTemplate, Kind::KubeadmConfigTemplate];
        let named = kinds.into_iter().zip(references).filter(|(kind, reference)| reference["kind"] == kind.name());
        named.map(|(kind, reference)| (kind, text(&reference["name"])))
    }
}

/// The annotations for `min` and `max` that the autoscaler's providers for Cluster API and for Rancher read.
const BOUNDS: [[&str; 2]; 2] = [
    [marks::MIN_SIZE, marks::MAX_SIZE],
    ["cluster.provisioning.cattle.io/autoscaler-min-size", "cluster.provisioning.cattle.io/autoscaler-max-size"],
];

/// The autoscaler's bounds in a map of annotations.
pub fn bounds(annotations: &Value) -> Option<(u32, u32)> {
    let bound = |key| annotations[key].as_str()?.parse().ok();
    BOUNDS.into_iter().find_map(|[min, max]| bound(min).zip(bound(max)))
}

/// A merge patch that copies the bounds of these annotations.
pub fn copy_of_bounds(annotations: &Value) -> Value {
    BOUNDS.into_iter().flatten().map(|key| (key, annotations[key].clone())).collect()
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} {}", self.replicas, self.shape.version, self.shape.digest)?;
        self.bounds.iter().try_for_each(|(min, max)| write!(f, " in {min}..{max}"))?;
        self.replaces_on_delete.then_some(" on delete").iter().try_for_each(|words| f.write_str(words))?;
        self.rollout_after.iter().try_for_each(|time| write!(f, " after {time}"))?;
        self.renewal_days.iter().try_for_each(|days| write!(f, " renewed {days} days ahead"))?;
        self.handover.iter().try_for_each(|record| write!(f, " {record}"))
    }
}
