//! What goes wrong around labform while it works.

use fastrand::Rng;

use super::file::{ATTACHED, CLUSTERS, HOSTS};
use crate::model::kind::Kind;
use crate::plan::tests::world::{Actor, State, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Crash,
    LostReply,
    /// Something else writes between labform's read and its write.
    Race,
    FailedList,
    OfflineHost,
    LostQuorum,
    UnreachableProxmox,
    KilledTask,
    FailedJoin,
    BlockedDrain,
    FullHost,
    Autoscaler,
    DeletedControlPlane,
    CopiedGroup,
    /// A group loses its field owners.
    RestoredGroup,
    /// Every host goes down and comes up. A person later starts what has stayed off.
    Reboot,
    /// A host stays down for longer than health checks wait.
    DeadHost,
    /// The dead host is set up anew, and somebody else's VM gets the VMID of an abandoned one.
    ReusedVmid,
    NearExpiry,
    /// No new machine of the first pool joins.
    FailedCanary,
    /// A ProxmoxMachine names the VM of another machine.
    WrongVmid,
    /// The owner of an attached cluster upgrades its autoscaler.
    RewrittenAutoscaler,
}

impl Fault {
    /// With the percentage of scenarios that may have it.
    pub const SHARES: [(Self, u8); 22] = [
        (Self::Crash, 35),
        (Self::LostReply, 25),
        (Self::Race, 40),
        (Self::FailedList, 20),
        (Self::OfflineHost, 20),
        (Self::LostQuorum, 6),
        (Self::UnreachableProxmox, 8),
        (Self::KilledTask, 30),
        (Self::FailedJoin, 20),
        (Self::BlockedDrain, 15),
        (Self::FullHost, 12),
        (Self::Autoscaler, 50),
        (Self::DeletedControlPlane, 5),
        (Self::CopiedGroup, 5),
        (Self::RestoredGroup, 8),
        (Self::Reboot, 10),
        (Self::DeadHost, 8),
        (Self::ReusedVmid, 40),
        (Self::NearExpiry, 25),
        (Self::FailedCanary, 20),
        (Self::WrongVmid, 12),
        (Self::RewrittenAutoscaler, 60),
    ];

    /// A fault that has started ends at one in so many passes.
    pub fn duration(self) -> u8 {
        if matches!(self, Self::DeadHost | Self::FailedCanary | Self::NearExpiry) { 24 } else { 4 }
    }

    /// Starts a fault that lies in the world. Returns false if the world has no place for it, or has it already.
    pub fn start(self, world: &mut World, rng: &mut Rng) -> bool {
        match self {
            Self::Crash | Self::LostReply | Self::Race | Self::KilledTask | Self::Autoscaler => return false,
            Self::FailedList => {
                let kinds: Vec<_> = Kind::MANAGED
                    .into_iter()
                    .chain(Kind::DERIVED)
                    .chain(Kind::FOR_MACHINES)
                    .chain([Kind::IpAddressClaim])
                    .collect();
                world.unreadable = Vec::from_iter(rng.choice(kinds));
            }
            Self::OfflineHost => world.set_online(HOSTS[rng.usize(..HOSTS.len())], false),
            Self::LostQuorum => rng.choose_multiple(HOSTS, 2).iter().for_each(|host| world.set_online(host, false)),
            Self::UnreachableProxmox => world.proxmox_mut().is_unreachable = true,
            Self::RewrittenAutoscaler if world.owners_autoscaler().is_none() => return false,
            Self::RewrittenAutoscaler => world.install_owners_autoscaler(ATTACHED),
            Self::FailedJoin => world.is_join_broken = true,
            Self::BlockedDrain => world.is_drain_blocked = true,
            Self::FullHost => {
                let (host, proxmox) = (HOSTS[rng.usize(..HOSTS.len())], world.proxmox_mut());
                let memory_mib = proxmox.free_memory_mib(host).saturating_sub(2048 * rng.u64(..3));
                proxmox.add_guest(OTHER_GUEST, host, memory_mib);
            }
            Self::DeletedControlPlane => {
                let running = world.control_plane(CLUSTERS[0]).filter(|group| group.deleted_by.is_none());
                let Some(key) = running.map(|group| group.key.clone()) else { return false };
                world.delete(&Actor::Person, &key);
            }
            Self::CopiedGroup => {
                let Some(name) = any_group(world, rng).filter(|_| world.find(Kind::MachineDeployment, COPY).is_none())
                else {
                    return false;
                };
                world.copy_group(&name, COPY, 1);
                if rng.bool() {
                    world.copy_field_owners(&name, COPY);
                }
            }
            Self::RestoredGroup => match any_group(world, rng) {
                Some(name) => world.drop_field_owners(&name),
                None => return false,
            },
            Self::Reboot => {
                let online = HOSTS.into_iter().filter(|host| world.proxmox_mut().is_online(host)).collect::<Vec<_>>();
                for is_online in [false, true] {
                    online.iter().for_each(|host| world.set_online(host, is_online));
                }
            }
            Self::DeadHost => return world.kill_host(HOSTS[rng.usize(1..HOSTS.len())]),
            Self::ReusedVmid => return world.reuse_an_abandoned_vmid(),
            Self::NearExpiry => world.age_certificates(20),
            Self::FailedCanary => world.broken_pool = Some(CANARY),
            Self::WrongVmid => {
                let running = world.machines.iter().filter(|machine| machine.is_available() && machine.vm.is_some());
                let [first, second] = rng.choose_multiple(running, 2)[..] else { return false };
                world.misdirect(&first.name.clone(), second.vm.as_ref().unwrap().1);
            }
        }
        true
    }

    pub fn end(self, world: &mut World) {
        match self {
            Self::FailedList => world.unreadable.clear(),
            Self::OfflineHost | Self::LostQuorum => {
                let dead = world.dead_host;
                HOSTS.into_iter().filter(|host| dead != Some(host)).for_each(|host| world.set_online(host, true));
                world.start_vms();
            }
            Self::Reboot => world.start_vms(),
            Self::DeadHost => world.revive_host(),
            Self::FailedCanary => world.broken_pool = None,
            Self::WrongVmid => world.mend_vmids(),
            Self::UnreachableProxmox => world.proxmox_mut().is_unreachable = false,
            Self::FailedJoin => world.is_join_broken = false,
            Self::BlockedDrain => world.is_drain_blocked = false,
            Self::FullHost => _ = world.proxmox_mut().guests.remove(&OTHER_GUEST),
            Self::Crash | Self::LostReply | Self::Race | Self::KilledTask | Self::Autoscaler => {}
            Self::DeletedControlPlane
            | Self::CopiedGroup
            | Self::RestoredGroup
            | Self::ReusedVmid
            | Self::RewrittenAutoscaler
            | Self::NearExpiry => {}
        }
    }

    /// Whether a fault that has started is in the way of something, at a moment when labform has steps left.
    pub fn has_effect(self, world: &World) -> bool {
        let any_is = |state| world.machines.iter().any(|machine| machine.state == state);
        match self {
            Self::FailedList => !world.unreadable.is_empty(),
            Self::OfflineHost | Self::DeadHost => world.machines.iter().any(|machine| machine.is_host_offline),
            Self::LostQuorum => world.proxmox.as_ref().is_some_and(|proxmox| !proxmox.is_quorate()),
            Self::UnreachableProxmox => world.proxmox.as_ref().is_some_and(|proxmox| proxmox.is_unreachable),
            Self::FailedJoin => any_is(State::Booting),
            Self::BlockedDrain => any_is(State::Leaving),
            Self::FullHost => world.proxmox.iter().any(|it| HOSTS.iter().any(|host| it.free_memory_mib(host) < 2048)),
            Self::DeletedControlPlane => world.control_plane(CLUSTERS[0]).is_none(),
            Self::RestoredGroup => {
                world.groups().any(|it| it.recorded_path().is_some() && it.applied_fields.is_empty())
            }
            Self::Reboot => world.machines.iter().any(|machine| machine.is_off && !machine.is_host_offline),
            Self::ReusedVmid => world.all(Kind::IpAddressClaim).next().is_some(),
            Self::NearExpiry => world.machines.iter().any(|it| it.certificates_expire.is_some() && it.is_outdated),
            Self::FailedCanary => {
                world.machines.iter().any(|it| it.state == State::Booting && it.name.starts_with(CANARY))
            }
            Self::WrongVmid => world.machines.iter().any(|machine| machine.is_misdirected()),
            Self::RewrittenAutoscaler => world.owners_autoscaler().is_some_and(|it| {
                it.annotation("labform.dev/placement").is_some()
                    && it.items("/spec/template/spec/tolerations").is_empty()
            }),
            Self::CopiedGroup => !world.names(COPY).is_empty(),
            Self::Crash | Self::LostReply | Self::Race | Self::KilledTask | Self::Autoscaler => false,
        }
    }
}

fn any_group(world: &World, rng: &mut Rng) -> Option<String> {
    let groups =
        world.controlled.iter().filter(|it| it.is_labforms && !it.is_control_plane() && it.deleted_by.is_none());
    rng.choice(Vec::from_iter(groups.map(|it| it.key.name.clone())))
}

const CANARY: &str = "c1-a";
const OTHER_GUEST: u32 = 8000;
pub const COPY: &str = "by-hand";
