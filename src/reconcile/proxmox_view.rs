//! The latest look at Proxmox. Looks run in the background, so a slow host never stalls the repair of Kubernetes drift.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::kubernetes::Kubernetes;
use crate::model::abandoned::AbandonedVm;
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::live::Live;
use crate::model::marks;
use crate::model::proxmox::{Observation, ProxmoxState, Vm, asks_more_of_capmox};
use crate::proxmox::{KnownVms, Proxmox};

const POLL_INTERVAL: Duration = Duration::from_secs(60);
/// A poll reads the settings of this many unchanged VMs, in turn, so that a large lab is as quiet as a small one.
const VMS_PER_POLL: usize = 20;
/// While it cannot be read. Such a look is one request.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const NOT_ANSWERED: &str = "Proxmox has not answered yet";
const RECENT: Duration = Duration::from_secs(1);
/// How long a responsive pass waits. A later answer brings another pass.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Begun after this call, however long it takes.
    Now,
    /// Fit to decide a write on. Its age counts from the start of the pass, given here, so that a slow pass can still write.
    Recent(Instant),
    Any,
}

pub struct ProxmoxView {
    client: Result<Proxmox, String>,
    /// It knows which token CAPMOX has.
    kubernetes: Kubernetes,
    /// The lab that `latest` and `pending` are about.
    subject: Option<Arc<Desired>>,
    latest: Option<(Instant, Arc<ProxmoxState>)>,
    pending: JoinSet<ProxmoxState>,
    /// Whether a poll has kept some VMs' settings from an earlier look. No write is decided on those.
    is_partial: bool,
    /// The last VM whose turn it was in a poll.
    polled_vmid: u32,
    /// The VMIDs of the lab's machines at the last pass.
    vmids: BTreeSet<u32>,
    /// The VMIDs of machines whose VMs lack the lab's tag, as those of an adopted cluster do.
    untagged: BTreeSet<u32>,
    /// A manifest that removes its last cluster may have no `proxmox` block, though its VMs must still be checked.
    has_vms: bool,
    /// Whether a pass has gone on without the pending look.
    is_awaited: bool,
    /// Whether the last plan had an error, which a new revision must not inherit from an old look.
    pub is_stale: bool,
}

impl ProxmoxView {
    pub fn new(client: Result<Proxmox, String>, kubernetes: Kubernetes) -> Self {
        let (pending, vmids, untagged) = Default::default();
        Self {
            client,
            kubernetes,
            subject: None,
            latest: None,
            pending,
            is_partial: false,
            polled_vmid: 0,
            vmids,
            untagged,
            has_vms: false,
            is_awaited: false,
            is_stale: false,
        }
    }

    /// Makes later looks read the VMs that only Kubernetes tells to be the lab's. Returns whether one is needed now.
    pub fn include_vms_of(&mut self, live: &Live, lab: &str) -> bool {
        let is_ours =
            |cluster: &str| live.all(Kind::Cluster).any(|each| each.key.name == cluster && each.belongs_to(lab));
        let machines =
            live.all(Kind::ProxmoxMachine).filter(|each| each.label(marks::CLUSTER_NAME).is_some_and(is_ours));
        let vmids = machines.filter_map(|machine| machine.number("/spec/virtualMachineID"));
        let vmids: BTreeSet<u32> = vmids.chain(AbandonedVm::all(live, lab).into_keys().map(|vm| vm.vmid)).collect();
        self.has_vms = !vmids.is_empty();
        let earlier = std::mem::replace(&mut self.vmids, vmids.clone());
        if *live.proxmox == ProxmoxState::Unused {
            self.untagged = vmids;
            return self.has_vms;
        }
        let Some(guests) = live.proxmox.observed().and_then(|seen| seen.guests.as_ref().ok()) else { return false };
        // In an old look, the VM of a machine that has gone since would count as another guest.
        let has_departed = earlier.difference(&vmids).any(|vmid| guests.contains_key(vmid));
        let prefix = marks::vm_tag(lab, "");
        let lacks_tag =
            |vmid: &u32| guests.get(vmid).is_some_and(|vm| !vm.tags.iter().any(|tag| tag.starts_with(&prefix)));
        let known = std::mem::replace(&mut self.untagged, vmids.into_iter().filter(lacks_tag).collect());
        let is_outdated = has_departed || !self.untagged.is_subset(&known);
        if is_outdated {
            self.invalidate();
        }
        is_outdated
    }

    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    /// Forgets what was seen before a write.
    pub fn invalidate(&mut self) {
        (self.latest, self.pending, self.is_awaited, self.is_partial) = (None, JoinSet::new(), false, false);
    }

    pub async fn state(&mut self, desired: &Arc<Desired>, freshness: Freshness) -> Arc<ProxmoxState> {
        if desired.proxmox.is_none() && !self.has_vms {
            return Arc::new(ProxmoxState::Unused);
        }
        let still_serves = |subject: Arc<Desired>| {
            let asks_the_same = || subject.lab == desired.lab && subject.proxmox == desired.proxmox;
            Arc::ptr_eq(&subject, desired) || (!self.is_stale && asks_the_same())
        };
        let is_too_old = freshness == Freshness::Now || (freshness != Freshness::Any && self.is_partial);
        if !self.subject.replace(desired.clone()).is_some_and(still_serves) || is_too_old {
            self.invalidate();
        }
        let serves = |seen_at: Instant| match freshness {
            Freshness::Now => false,
            Freshness::Recent(began) => began < seen_at + RECENT,
            Freshness::Any => true,
        };
        if let Some((_, state)) = self.latest.as_ref().filter(|(at, _)| serves(*at)) {
            return state.clone();
        }
        if freshness == Freshness::Now {
            return self.read(desired).await;
        }
        // One slow look costs one wait, not one for each pass.
        let deadline = Instant::now() + if self.is_awaited { Duration::ZERO } else { PATIENCE };
        self.is_awaited = true;
        let unanswered = || Arc::new(ProxmoxState::Unknown(NOT_ANSWERED.into()));
        timeout_at(deadline, self.read(desired)).await.unwrap_or_else(|_| unanswered())
    }

    /// Resolves when a look shows something that the last pass did not know. Cancel-safe.
    pub async fn changed(&mut self, desired: &Arc<Desired>) {
        if desired.proxmox.is_none() && !self.has_vms {
            return std::future::pending().await;
        }
        loop {
            let known = self.latest.clone().filter(|_| !self.is_awaited);
            if let Some((at, state)) = known.as_ref().filter(|_| self.pending.is_empty()) {
                let is_unread = matches!(**state, ProxmoxState::Unknown(_));
                sleep_until(*at + if is_unread { RETRY_INTERVAL } else { POLL_INTERVAL }).await;
                let kept = state.observed().map(|seen| kept_in_poll(seen, &mut self.polled_vmid)).unwrap_or_default();
                self.is_partial = !kept.is_empty();
                self.begin_look(desired, kept);
            }
            if Some(self.read(desired).await) != known.map(|(_, state)| state) {
                return;
            }
        }
    }

    fn begin_look(&mut self, desired: &Arc<Desired>, known: KnownVms) {
        let (client, desired, untagged) = (self.client.clone(), desired.clone(), self.untagged.clone());
        let kubernetes = self.kubernetes.clone();
        self.pending.spawn(async move {
            match client {
                Ok(client) => {
                    let state = client.observe_again(&desired, &untagged, &known).await;
                    with_capmox_rights(state, &client, &kubernetes, &desired).await
                }
                Err(reason) => ProxmoxState::Unknown(reason),
            }
        });
    }

    async fn read(&mut self, desired: &Arc<Desired>) -> Arc<ProxmoxState> {
        if self.pending.is_empty() {
            self.begin_look(desired, KnownVms::new());
        }
        let seen = self.pending.join_next().await.and_then(Result::ok);
        let state = Arc::new(seen.unwrap_or_else(|| ProxmoxState::Unknown(NOT_ANSWERED.into())));
        (self.latest, self.is_awaited) = (Some((Instant::now(), state.clone())), false);
        state
    }
}

/// The VMs that this poll skips. It reads the `VMS_PER_POLL` after `polled_vmid`, which is set to the last of those.
fn not_due<'a>(vms: &'a BTreeMap<u32, Arc<Vm>>, polled_vmid: &mut u32) -> Vec<&'a Arc<Vm>> {
    let (earlier, later): (Vec<_>, Vec<_>) = vms.values().partition(|vm| vm.vmid <= *polled_vmid);
    let mut in_turn = later.into_iter().chain(earlier);
    in_turn.by_ref().take(VMS_PER_POLL).for_each(|vm| *polled_vmid = vm.vmid);
    in_turn.collect()
}

fn kept_in_poll(seen: &Observation, polled_vmid: &mut u32) -> KnownVms {
    let with_guest = |vm: &Arc<Vm>| Some((vm.vmid, (seen.guests.as_ref().ok()?.get(&vm.vmid)?.clone(), vm.clone())));
    not_due(&seen.machine_vms, polled_vmid).into_iter().filter_map(with_guest).collect()
}

async fn with_capmox_rights(
    mut state: ProxmoxState,
    client: &Proxmox,
    kubernetes: &Kubernetes,
    desired: &Desired,
) -> ProxmoxState {
    if let (ProxmoxState::Observed(seen), Some(wanted)) = (&mut state, &desired.proxmox)
        && asks_more_of_capmox(wanted, seen)
        && let Some(token) = kubernetes.capmox_token(&desired.namespace, wanted.credentials_secret.as_deref()).await
    {
        seen.hardware.capmox_rights = Some(client.rights_of(&token).await.map_err(|error| error.to_string()));
    }
    state
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_whole_look_serves_the_pass_that_it_was_recent_for_and_a_partial_one_serves_no_write() {
        let kubeconfig = "{current-context: a, contexts: [{name: a, context: {cluster: a}}],
            clusters: [{name: a, cluster: {server: 'http://127.0.0.1:1'}}]}";
        let mut view = ProxmoxView::new(Err("no token".into()), Kubernetes::from_text(kubeconfig).await.unwrap());
        let desired = Arc::new(Desired { proxmox: Some(Default::default()), ..Desired::default() });
        let (first, began) = (view.state(&desired, Freshness::Any).await, Instant::now());
        tokio::time::advance(RECENT * 5).await;
        assert!(Arc::ptr_eq(&first, &view.state(&desired, Freshness::Recent(began)).await));

        let later = Freshness::Recent(Instant::now());
        let second = view.state(&desired, later).await;
        assert!(!Arc::ptr_eq(&first, &second));
        view.is_partial = true;
        assert!(Arc::ptr_eq(&second, &view.state(&desired, Freshness::Any).await));
        assert!(!Arc::ptr_eq(&second, &view.state(&desired, later).await));
    }

    #[test]
    fn polls_read_every_vm_in_turn_and_all_of_a_small_lab_each_time() {
        let vms = |count: u32| (100..100 + count).map(|vmid| (vmid, Arc::new(Vm { vmid, ..Vm::default() }))).collect();
        let (large, mut polled_vmid) = (vms(50), 0);
        let mut poll = || {
            let kept: Vec<u32> = not_due(&large, &mut polled_vmid).iter().map(|vm| vm.vmid).collect();
            (100..150).filter(|vmid| !kept.contains(vmid)).collect::<Vec<_>>()
        };
        assert_eq!(poll(), Vec::from_iter(100..120));
        assert_eq!(poll(), Vec::from_iter(120..140));
        assert_eq!(poll(), Vec::from_iter((100..110).chain(140..150)));
        assert!(not_due(&vms(20), &mut 105).is_empty());
    }
}
