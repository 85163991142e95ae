//! Why a step is held, waits or was skipped. Each reason completes "held: …", "waiting: …" or "skipped: …".

use std::fmt::{self, Display, Formatter};

use crate::base::credentials::masked;
use crate::base::text::{count, list};
use crate::base::units::gib_figure;
use crate::model::entry::Undecrypted;
use crate::model::ledger::{Outcome, Skip};
use crate::model::plan::{Blocker, Fact, Foreign, Missing, Need, Omission, Shortfall};

impl Display for Blocker {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsafe(violation) => write!(f, "labform's own check has refused `{}`; see the error", violation.step),
            Self::ClusterPaused(name) => write!(f, "the Cluster {name} is paused, so labform leaves it alone"),
            Self::ClusterTerminating(name) => write!(f, "the Cluster {name} is being deleted, so labform leaves it alone"),
            Self::ForeignCluster(Foreign { key, lab, path }) | Self::Foreign(Foreign { key, lab, path }) => {
                let owner = lab.as_ref().map_or("was not made by labform".to_owned(), |lab| format!("belongs to the lab {lab}"));
                write!(f, "{key} exists and {owner}; to take it over, list `{path}` under `adopt`")
            }
            Self::ForeignGroup(key) => write!(f, "{key} is not this lab's, and would go with the cluster; delete it first"),
            Self::InOtherCluster(key, cluster) => write!(f, "{key} is part of the cluster {cluster}; give this group another name"),
            Self::Paused(key) => write!(f, "{key} is paused"),
            Self::NoProvider(kind) => write!(f, "the management cluster has no provider for {kind}"),
            Self::Refused(finding) => f.write_str(&masked(finding.message())),
            Self::InvalidEntry(path) => write!(f, "`{path}` has an error"),
            Self::Omitted(omission) => omission.fmt(f),
            Self::AfterOmission(Omission { path, what: Missing::Room { .. } }) => {
                write!(f, "`{}` cannot hold its machines, so the file may have been cut short", path.truncated(4))
            }
            Self::AfterOmission(Omission { path, .. }) => {
                write!(f, "`{path}` is missing from the file, which may have been cut short")
            }
            Self::SecondCopy { release, path, takes_release } => {
                write!(f, "the release {release} has the same chart, and has left the file; ")?;
                if *takes_release {
                    write!(f, "if this is a rename, add `release: {release}` here; ")?;
                }
                write!(f, "to uninstall that one first, list `{path}` under `removed`")
            }
            Self::ControlPlaneLost(key, path) => write!(
                f,
                "{key} is gone, and a new one would start with an empty etcd; restore it from a backup, \
                 or to lose all that the cluster has stored, list `{path}` under `removed`"
            ),
            Self::Essential(key) => write!(f, "{key} is never deleted while its cluster is declared"),
            Self::PoolWouldEmpty => f.write_str(
                "the pool has no other group with room, and would be left without machines; add one, or set its size to 0 first",
            ),
            Self::NoRoom(shortfall) => write!(f, "there is no room to move a machine: {shortfall}"),
            Self::RenewalUnasked(path) => write!(
                f,
                "its certificates expire within 30 days, and renewing them replaces a machine at once; \
                 to allow that, set `{path}: 30d`"
            ),
            Self::NodeIsOnline(node) => {
                write!(f, "{node} is online, so it is not lost; turn it off, or use `maintenance: true`")
            }
            Self::NodeIsLost(node) => write!(f, "it needs {node}, which is lost; name another node in the file"),
            Self::NoHost => f.write_str("no host that its machine template lists can be used; name another in the control plane's `nodes`, and delete the Machine"),
            Self::EtcdQuorum { left, of } => write!(
                f,
                "it would leave {left} of {} in the control plane, too few for etcd; \
                 mend the others first, or restore etcd from a snapshot",
                count(*of, "machine")
            ),
            Self::PoolBehind(pool) => {
                write!(f, "the pool {pool} comes first, and has old machines; replace them with `labform replace`")
            }
            Self::Unapplied(step) => write!(f, "`{step}` has yet to run; apply the manifest first"),
            Self::TokenCannotRead => f.write_str("the Proxmox token may not see enough"),
            Self::VmLocked(vm) => vm.abandoned_lock().map_or(Ok(()), |(problem, fix)| write!(f, "{problem}; {fix}")),
            Self::VmProtected(vm) => {
                write!(f, "{0} is protected; as root on {1}, run: qm set {0} --protection 0", vm.vmid, vm.node)
            }
            Self::StorageDisabled { storage, node, vmid } => write!(
                f,
                "storage {storage} is disabled or gone on {node}, so the disks of {vmid} would stay; \
                 enable it, or remove the VM by hand"
            ),
            Self::UsersUnseen(vmid) => write!(
                f,
                "the users of {vmid} in other namespaces cannot be seen; \
                 let these credentials list proxmoxmachinetemplates in every namespace"
            ),
            Self::Undecrypted(file, Undecrypted::NoKey(recipients)) => {
                write!(f, "{file} is encrypted; set SOPS_AGE_KEY or SOPS_AGE_KEY_FILE to the key of {}", recipients.join(" or "))
            }
            Self::Undecrypted(file, Undecrypted::WrongKey(recipients)) => {
                write!(f, "no key in SOPS_AGE_KEY or SOPS_AGE_KEY_FILE opens {file}, which is for {}", recipients.join(" or "))
            }
            Self::Undecrypted(file, Undecrypted::Unable(reason)) => write!(f, "{file} cannot be decrypted: {reason}"),
            Self::Undecrypted(file, Undecrypted::NotJson) => {
                write!(f, "{file} holds a value that Kubernetes cannot take; put binary data under `data`, in base64")
            }
            Self::Undecrypted(file, Undecrypted::Altered) => write!(
                f,
                "{file} was changed after sops encrypted it, so its MAC does not match; restore it, and change it with `sops edit`"
            ),
            Self::Unknown(fact, reason) => {
                match fact {
                    Fact::Object(key) => write!(f, "{key} is unknown: "),
                    Fact::Cluster(name) => write!(f, "the state of the cluster {name} is unknown: "),
                    Fact::ClusterParts => f.write_str("part of the cluster is unknown: "),
                    Fact::Machines => f.write_str("the machines are unknown: "),
                    Fact::Autoscaler => f.write_str("its autoscaler is unknown: "),
                    Fact::AddressesInUse => f.write_str("the addresses in use are unknown: "),
                    Fact::TemplateUsers => f.write_str("its users are unknown: "),
                    Fact::Guests => f.write_str("Proxmox's VMs are unknown: "),
                    Fact::Proxmox => Ok(()),
                }?;
                f.write_str(reason)
            }
            Self::Awaits(need) => need.fmt(f),
        }
    }
}

impl Display for Omission {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (subject, verb) = match self.what {
            Missing::Cluster => ("this cluster".to_owned(), "delete"),
            Missing::Group(Some(machines)) => (format!("a group with {}", count(machines, "machine")), "delete"),
            Missing::Group(None) => ("a group that may have machines".to_owned(), "delete"),
            Missing::Chart => ("this chart".to_owned(), "delete"),
            Missing::LoadBalancer => ("`loadBalancer`".to_owned(), "remove"),
            Missing::AttachedCluster => ("this cluster".to_owned(), "detach"),
            Missing::AttachedPool => ("this pool".to_owned(), "stop scaling"),
            Missing::Room { machines, room } => {
                let (has, path) = (count(machines, "machine"), &self.path);
                let fix = format!("raise their size, or to lose {}, list `{path}` under `removed`", machines - room);
                return write!(f, "the pool has {has}, and its new groups hold {room}; {fix}");
            }
        };
        write!(f, "{subject} is no longer in the file; to {verb} it, list `{}` under `removed`", self.path)
    }
}

impl Display for Need {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Recreation(key) => write!(f, "{key} is being deleted, and is made again once it is gone"),
            Self::Deletion(key) => write!(f, "Cluster API is deleting {key}"),
            Self::Gone(key) => write!(f, "{key} must be gone first"),
            Self::NamespaceGone(name) => write!(f, "the namespace {name} is being deleted"),
            Self::AddonReady(name) => write!(f, "the add-on {name} is not ready yet"),
            Self::TemplateUnused(user) => write!(f, "{user} still uses an old template"),
            Self::RolloutEnd(key) => write!(f, "{key} is still replacing machines"),
            Self::ControlPlane => f.write_str("the control plane is replaced first"),
            Self::OtherGroup(name, shortfall) => write!(f, "{name} is replaced first, since {shortfall}"),
            Self::Rollouts => f.write_str("the machines are replaced first"),
            Self::Pool(pool) => write!(f, "the pool {pool} must be up to date and available first"),
            Self::MachineDeleting(name) => write!(f, "Cluster API has yet to begin deleting {name}"),
            Self::GroupAvailable(name) => write!(f, "{name} replaces one machine at a time"),
            Self::Settled(name) => write!(f, "all machines of {name} must be up to date and available first"),
            Self::Noticed(name) => write!(f, "Cluster API has yet to see that {name} is to be replaced"),
            Self::Status(name) => write!(f, "{name} has yet to report which of its machines are outdated"),
            Self::NewMachine(name) => write!(f, "{name} makes one machine at a time"),
            Self::Template(node, vmid) => write!(f, "{node} has no template {vmid} yet"),
            Self::SpareMemory(shortfall) => write!(f, "{shortfall} for a control-plane machine"),
            Self::IpPoolUnused(name) => write!(f, "machines still use the IP pool {name}"),
            Self::NewVms => f.write_str("the new machines have no running VMs yet"),
            Self::OldGroupsGone => f.write_str("the old groups must be gone first"),
            Self::GroupEmpty(name) => write!(f, "{name} still has machines"),
            Self::Room(Some(shortfall)) => write!(f, "old machines must go first: {shortfall}"),
            Self::Room(None) => f.write_str("old machines must go first"),
            Self::Successors { of, progress: Some((available, wanted)) } => {
                write!(f, "the successors of {of} have {available} of {} available", count(*wanted, "machine"))
            }
            Self::Successors { progress: None, .. } => f.write_str("its successors come first"),
            Self::ProxmoxAnswer => f.write_str("Proxmox cannot be read"),
            Self::Quorum => f.write_str("the Proxmox cluster has no quorum"),
            Self::NodeOnline(node) => write!(f, "node {node} is offline"),
            Self::StorageActive { storage, node } => write!(f, "storage {storage} is not active on {node}"),
            Self::VmidUnused(vmid, users) => write!(f, "{vmid} is still named by machine template {}", list(users)),
            Self::OldTemplateGone(vmid) => write!(f, "the old {vmid} has yet to be deleted"),
            Self::FileUnchanged => f.write_str("the file has only just changed, and may not be complete"),
            Self::Confirmation => f.write_str("apply ended before it was seen to be done"),
            Self::NodeReadable => f.write_str("its node cannot be read"),
        }
    }
}

impl Display for Shortfall {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Addresses { of, spare, needed } => {
                write!(f, "{of} has {} and needs {needed}", count(*spare, "spare address"))
            }
            Self::Vmids { cluster, spare, needed } => {
                write!(f, "{cluster} has {} and needs {needed}", count(*spare, "spare VMID"))
            }
            Self::Memory { node, spare_mib, needed_mib } => {
                write!(
                    f,
                    "{node} has {} GiB of memory to spare and needs {}",
                    gib_figure(*spare_mib),
                    gib_figure(*needed_mib)
                )
            }
        }
    }
}

impl Outcome {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Failed(_) => "failed",
            Self::Skipped(_) => "skipped",
            Self::Waiting(_) => "waiting",
            Self::Held(_) => "held",
        }
    }

    pub fn reason(&self) -> Option<String> {
        Some(match self {
            Self::Done => return None,
            Self::Failed(error) => error.clone(),
            Self::Skipped(Skip::AfterFailure(step)) => format!("`{step}` failed"),
            Self::Skipped(Skip::NotAsShown(step)) => {
                format!("`{step}` is not as the plan showed it; apply again to see it")
            }
            Self::Skipped(Skip::Withdrawn) => {
                "it is no longer planned, and was not seen to be done; plan again".to_owned()
            }
            Self::Waiting(blocker) | Self::Held(blocker) => blocker.to_string(),
        })
    }
}
