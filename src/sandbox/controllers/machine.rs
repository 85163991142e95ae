//! Machine: it joins as soon as its VM runs and the API server answers, and is ready as long as both do.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::object::{Object, merged, text, time};
use super::queries::{CLONED_FROM, CONTROL_PLANE_LABEL, DAY, is_up_to_date};
use super::status::{self, Condition, is_available};
use super::workload::{self, CONNECTION_DOWN, PROBE_FAILED};
use super::world::{Result, World};
use super::{deletion, vm};
use crate::sandbox::kinds;

const FINALIZER: &str = "machine.cluster.x-k8s.io";
const EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
const UNREPORTED: &str = "ProxmoxMachine status.initialization.provisioned is false";
const SILENT: &str = "Kubelet stopped posting node status.";
pub const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";

/// As the API server generates names: at most 63 characters, ending in five random ones.
pub fn generate_name(base: &str) -> String {
    let suffix = (0..5).filter_map(|_| fastrand::choice(b"bcdfghjklmnpqrstvwxz2456789")).map(|&byte| char::from(byte));
    base.chars().chain(['-']).take(58).chain(suffix).collect()
}

/// Makes the cluster an owner of the templates that are referred to, and says which one does not exist.
pub async fn adopt_templates(world: &mut World, cluster: &Object, references: &[&Value]) -> Result<Option<String>> {
    let mut missing = None;
    for kind in [kinds::MACHINE_TEMPLATE, kinds::CONFIG_TEMPLATE] {
        for reference in references.iter().filter(|reference| reference["kind"] == kind.name) {
            match world.referent(cluster, reference, kind) {
                Some(mut template) => world.adopt(&mut template, cluster, false).await?,
                None => missing = Some(format!("{} {} does not exist", kind.name, text(&reference["name"]))),
            }
        }
    }
    Ok(missing)
}

/// Those being deleted, those marked, those not available, then the rest in the order given.
pub fn in_deletion_order(mut machines: Vec<Object>) -> Vec<Object> {
    machines.sort_by_key(|one| (!one.is_deleting(), one.annotation(DELETE_FIRST).is_none(), is_available(one)));
    machines
}

/// Creates a Machine from the `metadata` and `spec` of a template, and its ProxmoxMachine if it is on Proxmox.
pub async fn create(world: &mut World, owner: &Object, template: &Value) -> Result {
    let (name, spec) = (generate_name(owner.name()), &template["spec"]);
    let instance = |reference: &Value| match reference["kind"].as_str() {
        Some(kind) => json!({"kind": kind.trim_end_matches("Template"), "name": name}),
        None => Value::Null,
    };
    let mut infrastructure = None;
    if let Some(source) = world.referent(owner, &spec["infrastructureRef"], kinds::MACHINE_TEMPLATE) {
        let labels = template["metadata"]["labels"].as_object().cloned().unwrap_or_default();
        let own = json!({
            "metadata": {
                "labels": labels,
                "annotations": {
                    CLONED_FROM: source.name(),
                    "cluster.x-k8s.io/cloned-from-groupkind": format!("{}.{}", source.kind.name, source.kind.group),
                },
            },
        });
        let body = merged(&source["spec"]["template"], &own);
        infrastructure = Some(world.create(&owner.sibling(kinds::PROXMOX_MACHINE, &name), body).await?);
    }
    let own = json!({
        "metadata": {"ownerReferences": [owner.as_owner(true)], "finalizers": [FINALIZER]},
        "spec": {
            "infrastructureRef": instance(&spec["infrastructureRef"]),
            "bootstrap": {"configRef": instance(&spec["bootstrap"]["configRef"])},
        },
    });
    let created = world.create(&owner.sibling(kinds::MACHINE, &name), merged(template, &own)).await;
    match (&created, infrastructure) {
        (Ok(machine), Some(mut infrastructure)) => world.adopt(&mut infrastructure, machine, true).await,
        (Err(_), Some(infrastructure)) => world.delete(&infrastructure).await.and(created.map(drop)),
        (_, None) => created.map(drop),
    }
}

pub async fn reconcile(world: &mut World, mut machine: Object) -> Result {
    let reference = machine["spec"]["infrastructureRef"].clone();
    let mut infrastructure = world.referent(&machine, &reference, kinds::PROXMOX_MACHINE);
    if let Some(infrastructure) = &mut infrastructure {
        world.adopt(infrastructure, &machine, true).await?;
    }
    let mut stage = None;
    if machine.is_deleting() {
        stage = deletion::advance(world, &machine, infrastructure.as_ref()).await?;
        if stage.is_none() {
            return world.remove_finalizer(machine, FINALIZER).await;
        }
    }
    // Another provider's machine is assumed to be ready.
    let infrastructure_ready = reference["kind"] != kinds::PROXMOX_MACHINE.name
        || infrastructure.as_ref().is_some_and(|infrastructure| infrastructure.is(vm::PROVISIONED));
    let provisioned = infrastructure_ready || machine["status"]["initialization"]["infrastructureProvisioned"] == true;
    let mut fields = json!({
        "observedGeneration": machine["metadata"]["generation"],
        "initialization": {"bootstrapDataSecretCreated": true, "infrastructureProvisioned": provisioned},
    });
    let mut why = String::new();
    match (&infrastructure, infrastructure_ready) {
        (Some(infrastructure), true) => {
            world.patch(&mut machine, json!({"spec": {"providerID": infrastructure["spec"]["providerID"]}})).await?;
            fields["addresses"] = infrastructure["status"]["addresses"].clone();
        }
        (Some(infrastructure), false) => {
            why = infrastructure.condition("Ready")["message"].as_str().unwrap_or(UNREPORTED).to_owned();
        }
        (None, true) => {}
        (None, false) => why = format!("{} does not exist", kinds::PROXMOX_MACHINE.name),
    }
    let node = Node::of(world, &machine, provisioned);
    let joined = node == Node::Ready || workload::has_node(&machine);
    if joined {
        fields["nodeRef"] = json!({"name": machine.name()});
        fields["certificatesExpiryDate"] = json!(certificates_expiry(&machine).map(|date| format!("{date:.0}")));
    }
    fields["phase"] = json!(match (machine.is_deleting(), joined, provisioned) {
        (true, ..) => "Deleting",
        (false, true, _) => "Running",
        (false, false, true) => "Provisioned",
        (false, false, false) => "Provisioning",
    });

    let failure = match &stage {
        Some((_, message)) => Some(format!("* Deleting: {message}")),
        None if !infrastructure_ready => {
            Some(if why.is_empty() { why.clone() } else { format!("* InfrastructureReady: {why}") })
        }
        None => machine.is_not("HealthCheckSucceeded").then(|| {
            format!("* HealthCheckSucceeded: {}", text(&machine.condition("HealthCheckSucceeded")["message"]))
        }),
    };
    let mut conditions = node.conditions(&machine, failure);
    conditions.extend([
        Condition::new("UpToDate", is_up_to_date(world, &machine)),
        Condition::new("BootstrapConfigReady", true),
        Condition::new("InfrastructureReady", infrastructure_ready).message(why),
        Condition::new("Paused", false),
        match stage {
            Some((reason, message)) => Condition::new("Deleting", true).reason(reason).message(message),
            None => Condition::new("Deleting", false),
        },
    ]);
    status::report(world, &machine, fields, conditions).await
}

/// Only a control-plane machine has a date: the one in its annotation, or a year from its start.
fn certificates_expiry(machine: &Object) -> Option<Timestamp> {
    machine.label(CONTROL_PLANE_LABEL)?;
    let metadata = &machine["metadata"];
    time(&metadata["annotations"][EXPIRY])
        .or_else(|| time(&metadata["creationTimestamp"])?.checked_add(SignedDuration::from_secs(365 * DAY)).ok())
}

/// What Cluster API can tell of a machine's Node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Node {
    Ready,
    Absent,
    /// Its kubelet has stopped reporting.
    Silent,
    /// The workload cluster does not answer.
    Disconnected,
}

impl Node {
    fn of(world: &World, machine: &Object, provisioned: bool) -> Self {
        let runs = workload::runs(world, machine);
        if !workload::is_connected(world, machine) {
            Self::Disconnected
        } else if workload::has_node(machine) {
            if runs { Self::Ready } else { Self::Silent }
        } else if provisioned && runs && !machine.is_deleting() && !workload::boot_fails(world, machine) {
            Self::Ready
        } else {
            Self::Absent
        }
    }

    /// The Node's two conditions, and the two that sum them up with `failure`: what else is wrong with the machine.
    fn conditions(self, machine: &Object, failure: Option<String>) -> Vec<Condition> {
        let both = |reason, message: String| Some([(reason, message.clone()), (reason, message)]);
        let unknown = match (self, machine["spec"]["providerID"].as_str()) {
            (Self::Ready, _) => None,
            (Self::Silent, _) => Some([
                ("NodeReadyUnknown", format!("* Node.Ready: {SILENT}")),
                ("NodeHealthyUnknown", format!("* Node.AllConditions: {SILENT}")),
            ]),
            (Self::Disconnected, _) => both(CONNECTION_DOWN, PROBE_FAILED.to_owned()),
            (Self::Absent, Some(id)) => {
                both("InspectionFailed", format!("Waiting for a Node with spec.providerID {id} to exist"))
            }
            (Self::Absent, None) => {
                both("InspectionFailed", "Waiting for ProxmoxMachine to report spec.providerID".to_owned())
            }
        };
        let is_ready = failure.is_none() && unknown.is_none();
        let summary = match (failure, &unknown) {
            (Some(failure), _) => Condition::new("Ready", false).message(failure),
            (None, Some([_, (_, why)])) => {
                Condition::unknown("Ready", "ReadyUnknown").message(format!("* NodeHealthy: {why}"))
            }
            (None, None) => Condition::new("Ready", true),
        };
        let available = Condition::new("Available", is_ready).reason(if is_ready { "Available" } else { "NotReady" });
        let [ready, healthy] = match unknown {
            None => ["NodeReady", "NodeHealthy"].map(|name| Condition::new(name, true).reason(name)),
            Some([(ready, ready_message), (healthy, healthy_message)]) => [
                // Only a running control plane marks a Node as silent, so its time starts when that is back.
                Condition::unknown("NodeReady", ready)
                    .message(ready_message)
                    .restarted(self == Self::Silent && machine.condition("NodeReady")["reason"] != ready),
                Condition::unknown("NodeHealthy", healthy).message(healthy_message),
            ],
        };
        vec![available, summary, ready, healthy]
    }
}
