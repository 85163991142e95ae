//! Typed views of Cluster API objects.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::conditions::{PackedCondition, changed_at};
use super::kind::{Kind, ObjectKey};
use super::live::{Live, LiveObject};
use super::{marks, plan};
use crate::base::address::AddressRange;
use crate::base::json::{follow, items};
use crate::base::version::Version;

/// Where a MachineDeployment or MachineSet, and a control plane, name their templates.
pub const INFRASTRUCTURE_REF: &str = "/spec/template/spec/infrastructureRef/name";
pub const BOOTSTRAP_REF: &str = "/spec/template/spec/bootstrap/configRef/name";
pub const CONTROL_PLANE_INFRASTRUCTURE_REF: &str = "/spec/machineTemplate/spec/infrastructureRef/name";
/// How long a control plane tries to delete a machine's Node.
pub const NODE_DELETION_SECONDS: &str = "/spec/machineTemplate/spec/deletion/nodeDeletionTimeoutSeconds";
/// How many days before they expire a control plane renews its certificates.
pub const RENEWAL_DAYS: &str = "/spec/rollout/before/certificatesExpiryDays";
/// How long kubeadm's certificates last.
const CERTIFICATE_LIFE: SignedDuration = SignedDuration::from_hours(365 * 24);

pub const TEMPLATE_SELECTOR: &str = "/spec/template/spec/templateSelector";

/// Where an object says which machines, clusters or VM template it is for.
pub fn selector_pointer(kind: Kind) -> Option<&'static str> {
    const POINTERS: [(Kind, &str); 4] = [
        (Kind::MachineDeployment, "/spec/selector"),
        (Kind::HelmChartProxy, "/spec/clusterSelector"),
        (Kind::ClusterResourceSet, "/spec/clusterSelector"),
        (Kind::ProxmoxMachineTemplate, TEMPLATE_SELECTOR),
    ];
    POINTERS.into_iter().find(|(other, _)| *other == kind).map(|(_, pointer)| pointer)
}

/// Whether this group keeps its old machines until somebody deletes them.
pub fn is_on_delete(group: &Value) -> bool {
    group["spec"]["rollout"]["strategy"]["type"] == "OnDelete"
}

/// The templates that an object of this kind names, and where.
pub fn template_references(kind: Kind) -> &'static [(Kind, &'static str)] {
    if matches!(kind, Kind::MachineDeployment | Kind::MachineSet) {
        &[(Kind::ProxmoxMachineTemplate, INFRASTRUCTURE_REF), (Kind::KubeadmConfigTemplate, BOOTSTRAP_REF)]
    } else if kind == Kind::KubeadmControlPlane {
        &[(Kind::ProxmoxMachineTemplate, CONTROL_PLANE_INFRASTRUCTURE_REF)]
    } else {
        &[]
    }
}

/// The keys of the templates that an object names.
pub fn named_templates<'a>(key: &'a ObjectKey, body: &'a Value) -> impl Iterator<Item = ObjectKey> + 'a {
    template_references(key.kind).iter().filter_map(|(kind, at)| Some(key.sibling(*kind, follow(body, at)?.as_str()?)))
}

/// The keys of the address pools that a machine template's devices draw on.
pub fn named_ip_pools<'a>(key: &'a ObjectKey, body: &'a Value) -> impl Iterator<Item = ObjectKey> + 'a {
    let references = items(&body["spec"]["template"]["spec"]["network"]["networkDevices"])
        .iter()
        .flat_map(|device| items(&device["ipPoolRef"]));
    let pools = references.filter(|pool| pool["kind"] == Kind::IpPool.name());
    pools.filter_map(|pool| Some(key.sibling(Kind::IpPool, pool["name"].as_str()?)))
}

/// The ranges in a list of an address pool's. It takes a CIDR with host bits set to mean its whole network.
pub fn address_ranges(list: &Value) -> impl Iterator<Item = AddressRange> {
    let parse = |text: &str| text.parse().ok().or_else(|| text.parse::<ipnet::IpNet>().ok().map(AddressRange::from));
    items(list).iter().filter_map(Value::as_str).filter_map(parse)
}

/// Those that a ProxmoxCluster records.
pub fn load_balancer_ranges(cluster: &LiveObject) -> impl Iterator<Item = AddressRange> {
    cluster.annotation(marks::LOAD_BALANCER).unwrap_or_default().split(',').filter_map(|range| range.parse().ok())
}

/// The keys of the labels by which an add-on selects its clusters.
pub fn selected_labels(addon: &Value) -> impl Iterator<Item = &str> {
    let selector = &addon["spec"]["clusterSelector"];
    let terms = selector["matchExpressions"].as_array().into_iter().flatten().filter_map(|term| term["key"].as_str());
    selector["matchLabels"].as_object().into_iter().flatten().map(|(key, _)| key.as_str()).chain(terms)
}

impl LiveObject {
    fn packed_condition(&self, name: &str) -> Option<&PackedCondition> {
        self.packed_conditions.iter().find(|condition| condition.name() == name)
    }

    pub fn condition(&self, name: &str) -> Option<&Value> {
        let in_body = || self.items("/status/conditions").iter().find(|condition| condition["type"] == name);
        self.packed_condition(name).map(PackedCondition::value).or_else(in_body)
    }

    pub fn is(&self, condition: &str) -> bool {
        let in_body = || self.condition(condition).is_some_and(|condition| condition["status"] == "True");
        self.packed_condition(condition).map_or_else(in_body, PackedCondition::is_true)
    }

    /// When a condition that is true became so.
    pub fn true_since(&self, name: &str) -> Option<Timestamp> {
        let condition =
            self.packed_condition(name).map(PackedCondition::parse).or_else(|| self.condition(name).cloned());
        changed_at(&condition.filter(|condition| condition["status"] == "True")?)
    }

    /// Whether its controller has yet to act on the latest spec. An object that no controller reports on is never behind.
    pub fn is_behind(&self) -> bool {
        self.number("/status/observedGeneration").is_some_and(|seen| Some(seen) < self.number("/metadata/generation"))
    }

    pub fn is_paused(&self) -> bool {
        self.annotation(marks::PAUSED).is_some()
            || (self.key.kind == Kind::Cluster && self.body["spec"]["paused"] == true)
    }

    /// Whether this add-on's selector takes the Cluster.
    pub fn selects(&self, cluster: &LiveObject) -> bool {
        self.selects_by("clusterSelector", cluster)
    }

    /// Whether the label selector under this key of the spec takes the object.
    pub fn selects_by(&self, key: &str, object: &LiveObject) -> bool {
        let selector = &self.body["spec"][key];
        let labels = selector["matchLabels"].as_object();
        let holds = |term: &Value| {
            let label = term["key"].as_str().and_then(|key| object.label(key));
            let is_listed = term["values"].as_array().zip(label).is_some_and(|(all, own)| all.contains(&own.into()));
            match term["operator"].as_str() {
                Some("In") => is_listed,
                Some("NotIn") => !is_listed,
                Some("Exists") => label.is_some(),
                _ => label.is_none(),
            }
        };
        labels.into_iter().flatten().all(|(key, value)| object.label(key) == value.as_str())
            && selector["matchExpressions"].as_array().into_iter().flatten().all(holds)
    }

    /// Whether this add-on is for that Cluster and no other. An empty selector is for all that may come.
    pub fn serves_only(&self, cluster: &LiveObject, live: &Live) -> bool {
        let has_labels = self.body["spec"]["clusterSelector"]["matchLabels"].as_object().is_some_and(|m| !m.is_empty());
        (has_labels || !self.items("/spec/clusterSelector/matchExpressions").is_empty())
            && live.all(Kind::Cluster).all(|other| self.selects(other) == (other.key == cluster.key))
    }

    /// The autoscaler's bounds.
    pub fn bounds(&self) -> Option<(u32, u32)> {
        let bound = |key| self.annotation(key)?.parse().ok();
        bound(marks::MIN_SIZE).zip(bound(marks::MAX_SIZE))
    }

    /// How many machines a group or control plane asks for. An absent count reads as the minimum. `None` when there
    /// is neither, or the count cannot be read.
    pub fn count(&self) -> Option<u32> {
        match follow(&self.body, "/spec/replicas") {
            None | Some(Value::Null) => self.bounds().map(|(min, _)| min),
            Some(count) => count.as_u64()?.try_into().ok(),
        }
    }

    /// The count, for display and for sums in which an unknown one cannot be counted. No loss is judged by it.
    pub fn replicas(&self) -> u32 {
        self.count().unwrap_or(0)
    }
}

/// A Machine, joined with its ProxmoxMachine and MachineSet.
#[derive(Clone, Debug)]
pub struct Machine<'a> {
    pub object: &'a LiveObject,
    pub infrastructure: Option<&'a LiveObject>,
    pub set: Option<&'a LiveObject>,
}

impl<'a> Machine<'a> {
    pub fn name(&self) -> &'a str {
        &self.object.key.name
    }

    pub fn node(&self) -> Option<&'a str> {
        self.infrastructure?.text("/status/proxmoxNode")
    }

    pub fn vmid(&self) -> Option<u32> {
        self.infrastructure?.number("/spec/virtualMachineID")
    }

    pub fn version(&self) -> Option<Version> {
        self.object.text("/spec/version")?.parse().ok()
    }

    pub fn created(&self) -> Option<Timestamp> {
        self.object.text("/metadata/creationTimestamp")?.parse().ok()
    }

    /// Of a control-plane machine. Until its controller has read the date, it is counted from the machine's creation.
    pub fn certificates_expire(&self) -> Option<Timestamp> {
        let stated = self.object.text("/status/certificatesExpiryDate").and_then(|date| date.parse().ok());
        stated.or_else(|| self.created()?.checked_add(CERTIFICATE_LIFE).ok())
    }

    pub fn has_joined(&self) -> bool {
        self.object.text("/status/nodeRef/name").is_some()
    }

    pub fn is_available(&self) -> bool {
        self.object.is("Available") && !self.object.is_terminating()
    }

    /// As `is_available`, but also for an attached cluster on `v1beta1`, whose machines have no such condition.
    pub fn is_serving(&self) -> bool {
        let object = self.object;
        let is_ready = || object.condition("Available").is_none() && object.is("Ready") && self.has_joined();
        self.is_available() || (is_ready() && !object.is_terminating())
    }

    /// Whether it is known to come from the version and templates that this group or control plane names.
    pub fn is_made_from(&self, kind: Kind, group: &Value) -> Option<bool> {
        let text = |pointer| follow(group, pointer).and_then(Value::as_str);
        if kind == Kind::KubeadmControlPlane {
            let template = self.infrastructure?.annotation(marks::CLONED_FROM)?;
            let has_version = self.object.text("/spec/version") == text("/spec/version");
            return Some(has_version && Some(template) == text(CONTROL_PLANE_INFRASTRUCTURE_REF));
        }
        let set = self.set?;
        Some(
            [INFRASTRUCTURE_REF, BOOTSTRAP_REF, "/spec/template/spec/version"]
                .iter()
                .all(|at| set.text(at) == text(at)),
        )
    }

    pub fn for_plan(&self) -> plan::Machine {
        plan::Machine { name: self.name().to_owned(), node: self.node().map(str::to_owned), vmid: self.vmid() }
    }
}

/// The live machines, by the group or control plane that they belong to.
pub struct MachineIndex<'a> {
    /// `None` when the machines are not known. One that has no group is under its Cluster.
    by_group: Option<HashMap<ObjectKey, Vec<Machine<'a>>>>,
    /// By the name of a cluster: the groups that have machines of it. Few plans need it.
    groups_by_cluster: OnceLock<HashMap<String, BTreeSet<ObjectKey>>>,
    /// Only its Cluster tells for certain which control plane a machine belongs to.
    are_clusters_known: bool,
}

impl<'a> MachineIndex<'a> {
    pub fn new(live: &'a Live) -> Self {
        let are_clusters_known = live.failure(&[Kind::Cluster]).is_none();
        if live.failure(&[Kind::Machine]).is_some() {
            return Self { by_group: None, groups_by_cluster: OnceLock::new(), are_clusters_known };
        }
        let mut by_group: HashMap<_, Vec<_>> = HashMap::new();
        for object in live.all(Kind::Machine) {
            let related = |kind, name: Option<&str>| live.get(&object.key.sibling(kind, name?)).present();
            // The name label of a control plane is a hash when the name is long, so ask the Cluster.
            let control_plane = object
                .label(marks::CONTROL_PLANE)
                .and_then(|_| {
                    related(Kind::Cluster, object.label(marks::CLUSTER_NAME))?.text("/spec/controlPlaneRef/name")
                })
                .or(object.label("cluster.x-k8s.io/control-plane-name"));
            let group = match (control_plane, object.label(marks::DEPLOYMENT_NAME)) {
                (Some(name), _) => object.key.sibling(Kind::KubeadmControlPlane, name),
                (None, Some(name)) => object.key.sibling(Kind::MachineDeployment, name),
                (None, None) => {
                    object.key.sibling(Kind::Cluster, object.label(marks::CLUSTER_NAME).unwrap_or_default())
                }
            };
            by_group.entry(group).or_default().push(Machine {
                object,
                infrastructure: related(Kind::ProxmoxMachine, object.text("/spec/infrastructureRef/name")),
                set: related(Kind::MachineSet, object.label("cluster.x-k8s.io/set-name")),
            });
        }
        Self { by_group: Some(by_group), groups_by_cluster: OnceLock::new(), are_clusters_known }
    }

    /// A group's machines, those being deleted included. `None` when they are not known.
    pub fn of(&self, group: &ObjectKey) -> Option<&[Machine<'a>]> {
        match self.by_group.as_ref()?.get(group) {
            Some(machines) => Some(machines),
            None => (self.are_clusters_known || group.kind != Kind::KubeadmControlPlane).then_some(&[]),
        }
    }

    /// All the machines of a Cluster, the control plane's first. `None` when they are not known.
    pub fn of_cluster(&self, cluster: &ObjectKey) -> Option<Vec<&Machine<'a>>> {
        let by_group = self.by_group.as_ref()?;
        let groups = self.groups_by_cluster.get_or_init(|| {
            let mut groups: HashMap<_, BTreeSet<_>> = HashMap::new();
            for (group, machines) in by_group {
                let clusters = machines.iter().filter_map(|machine| machine.object.label(marks::CLUSTER_NAME));
                for cluster in BTreeSet::from_iter(clusters) {
                    groups.entry(cluster.to_owned()).or_default().insert(group.clone());
                }
            }
            groups
        });
        let machines = groups.get(&cluster.name).into_iter().flatten().flat_map(|group| self.seen(group));
        Some(machines.filter(|machine| machine.object.label(marks::CLUSTER_NAME) == Some(&cluster.name)).collect())
    }

    /// The machines that were seen, for sums in which unknown ones cannot be counted.
    pub fn seen(&self, group: &ObjectKey) -> &[Machine<'a>] {
        self.of(group).unwrap_or_default()
    }

    /// Those that are not being deleted already, as a plan names them. `None` when they are not known.
    pub fn staying(&self, group: &ObjectKey) -> Option<Vec<plan::Machine>> {
        Some(self.of(group)?.iter().filter(|machine| !machine.object.is_terminating()).map(Machine::for_plan).collect())
    }

    /// The machines that are known to have another shape than `wanted`, which is their group as it is or will be.
    pub fn outdated(&self, group: &ObjectKey, wanted: &Value) -> Vec<&Machine<'a>> {
        self.seen(group).iter().filter(|machine| machine.is_made_from(group.kind, wanted) == Some(false)).collect()
    }

    /// Whether a group or control plane is replacing machines, or is about to.
    pub fn is_rolling(&self, group: &LiveObject) -> bool {
        let has_outdated = || !self.outdated(&group.key, &group.body).is_empty();
        !self.seen(&group.key).is_empty()
            && (group.is_behind() || (!is_on_delete(&group.body) && (group.is("RollingOut") || has_outdated())))
    }
}
