//! The labels, annotations and names that labform leaves on live things. Users' clusters store them: never rename one.

/// The ownership mark. Its value is the lab's name.
pub const LAB: &str = "labform.dev/lab";
/// On a Cluster, for add-ons and resource sets to select it by.
pub const CLUSTER: &str = "labform.dev/cluster";
/// The manifest path that an object came from, which is what `removed:` must cover.
pub const PATH: &str = "labform.dev/path";
/// The digest of the object as we last applied it.
pub const HASH: &str = "labform.dev/hash";
/// On each group in a handover, for as long as the handover sets its size.
pub const HANDOVER: &str = "labform.dev/handover";
/// On the groups of a renamed pool: the former pool's name, so that a revert finds its way back.
pub const RENAMED_FROM: &str = "labform.dev/renamed-from";
/// On the autoscaler's pod: a digest of the nodes' shapes, so that it restarts when they change.
pub const SHAPES: &str = "labform.dev/shapes";
/// On the lab's Lease: its record, as JSON.
pub const RECORD: &str = "labform.dev/record";
/// On the Lease: a digest of the recorded source, to find the lab by when no valid manifest names it.
pub const SOURCE: &str = "labform.dev/source";
/// On the Lease: the holder's process, so that a successor on the same host can tell that it has died.
pub const PROCESS: &str = "labform.dev/process";
/// On the Lease: a standby changes it to pass a webhook call on to the holder.
pub const WAKE: &str = "labform.dev/wake";
/// On a pool of an attached cluster: which lab wrote which of its annotations.
pub const BOUNDS: &str = "labform.dev/bounds";
/// On an autoscaler that a cluster's owner runs: the placement that a lab wrote, and the owner's, as JSON.
pub const PLACEMENT: &str = "labform.dev/placement";
/// On a Cluster that `labform pause` has paused: who did it and when, as JSON.
pub const PAUSE: &str = "labform.dev/pause";
/// On the IPAddressClaims of a machine that was given up with its host: its VM, as JSON.
pub const ABANDONED: &str = "labform.dev/abandoned";
/// On a ProxmoxCluster: the ranges of `network.loadBalancer`, with commas between them, so that other labs keep clear.
pub const LOAD_BALANCER: &str = "labform.dev/load-balancer";
/// On a control plane: `false`, if `network.kubeProxy` says so.
pub const KUBE_PROXY: &str = "labform.dev/kube-proxy";
/// On the machine template of a spread control plane: each host's VM template and storage, as JSON.
pub const HOSTS: &str = "labform.dev/hosts";
/// The value of `PAUSED` on a machine that waits for its host. Any other is a person's pause.
pub const AWAITS_PLACEMENT: &str = "awaits-labform";
/// The value of `CLONED_FROM` on a machine that is to leave its host. Its control plane takes it for outdated.
pub const MOVED: &str = "labform-moved";
/// On the Machine of that one: when labform last made its control plane look at it.
pub const NOTIFIED: &str = "labform.dev/notified";
/// On the Namespace of cert-manager or a provider: the version that labform installed, and the digest of its file.
pub const RELEASE: &str = "labform.dev/release";
/// On the same: the version that labform is installing, until its last write.
pub const INSTALLING: &str = "labform.dev/installing";
/// On the Lease: when the last backup was taken, as JSON.
pub const BACKUP: &str = "labform.dev/backup";
/// On a restored Cluster: from which backup, and whether that has finished, as JSON.
pub const RESTORE: &str = "labform.dev/restore";
/// On an object that a restore has created, until it has its owners and field managers back.
pub const UNLINKED: &str = "labform.dev/unlinked";
/// On an IPAddress that a restore has made for a VM without a Machine: that VM, as JSON.
pub const RESERVED: &str = "labform.dev/reserved";
/// On the Secret of a file under `manifests`: an empty label to list it by, and an annotation with its objects, as JSON.
pub const ENTRY: &str = "labform.dev/entry";
/// On its ClusterResourceSet: how the annotation starts that records what was written to that Secret, as JSON.
pub const ENTRY_RECORD: &str = "entries.labform.dev/";

pub const FIELD_MANAGER: &str = "labform";
/// Fields that adoption leaves with their owners, or with nobody: dropping them would scale, orphan or leak machines.
pub const NEVER_TAKEN_OVER: [&str; 4] = ["replicas", "finalizers", "ownerReferences", "controlPlaneEndpoint"];
/// No object ever has this version. An apply with it creates a missing object, and conflicts with one that exists.
pub const VERSION_OF_NOTHING: &str = "1";
pub const USER_AGENT: &str = concat!("labform/", env!("CARGO_PKG_VERSION"));

/// Upstream's names.
pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
pub const PAUSED: &str = "cluster.x-k8s.io/paused";
pub const CLONED_FROM: &str = "cluster.x-k8s.io/cloned-from-name";
pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
/// With these, Cluster API deletes a Machine without waiting for its node.
pub const SKIP_DRAIN: [&str; 2] =
    ["machine.cluster.x-k8s.io/exclude-node-draining", "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"];
pub const MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
pub const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
pub const RANCHER_MIN_SIZE: &str = "cluster.provisioning.cattle.io/autoscaler-min-size";
/// How the JSON pointer of each annotation starts that tells the autoscaler what a node would offer.
pub const CAPACITY_POINTER: &str = "/metadata/annotations/capacity.cluster-autoscaler.kubernetes.io~1";
pub const POOL_LABEL: &str = "node.cluster.x-k8s.io/pool";
pub const REGION_LABEL: &str = "topology.kubernetes.io/region";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// What comes before the first IPv4 address of a VM in the tag that CAPMOX gives it.
pub const ADDRESS_TAG: &str = "ip_net0_";
/// What stands in a bootstrap command for a brace that Jinja would take for its own. It has single quotes, because
/// Cluster API writes a command inside double quotes and would escape those.
pub const JINJA_BRACE: &str = "{{ '{' }}";
pub const KUBE_PROXY_PHASE: &str = "addon/kube-proxy";
pub const KUBE_VIP_FILE: &str = "/etc/kubernetes/manifests/kube-vip.yaml";

/// The Proxmox tag on a cluster's VMs. Names hold no dots, so it is unambiguous.
pub fn vm_tag(lab: &str, cluster: &str) -> String {
    format!("labform.{lab}.{cluster}")
}

/// On an attached Cluster, with its name as the value, for this lab's add-ons to select it by. Each lab has its own,
/// since taking one away uninstalls all that selects it.
pub fn attached_label(lab: &str) -> String {
    format!("attached.labform.dev/{lab}")
}

/// The name of the lab's Lease, and of the objects that run `watch` for it.
pub fn own_name(lab: &str) -> String {
    format!("labform-{lab}")
}
