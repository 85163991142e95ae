//! What a restore has left to do: a cluster that it keeps paused, and addresses that it has reserved.

use std::collections::BTreeMap;

use super::Lab;
use crate::base::text::list;
use crate::model::abandoned::AbandonedVm;
use crate::model::backup::{Reservation, RestoreMark};
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::status::Problem;

const AGAIN: &str = "labform restore FILE --identity FILE";

pub(super) fn unfinished(lab: &Lab) -> impl Iterator<Item = Problem> {
    lab.clusters.iter().filter_map(|cluster| {
        let taken_at = RestoreMark::unfinished(cluster.object)?.backup.strftime("%Y-%m-%d %H:%M UTC");
        let detail =
            format!("{} is paused, since its restore from the backup of {taken_at} has not finished", cluster.name());
        let remedy = "restore again, which says what is in the way. Do not unpause it by hand:";
        Some(
            Problem::new("restore-unfinished", detail)
                .in_cluster(cluster.name())
                .remedy_with(remedy, [AGAIN.to_owned()]),
        )
    })
}

pub(super) fn reserved(lab: &Lab) -> Vec<Problem> {
    let mut vms: BTreeMap<Reservation, Vec<&LiveObject>> = BTreeMap::new();
    for address in lab.live.all(Kind::IpAddress).filter(|address| address.belongs_to(&lab.desired.lab)) {
        Reservation::of(address).into_iter().for_each(|vm| vms.entry(vm).or_default().push(address));
    }
    let abandoned = AbandonedVm::all(lab.live, &lab.desired.lab);
    // Only the restore knows whether such a VM may go: it can be an etcd member.
    let is_restoring =
        |name: &str| lab.clusters.iter().any(|it| it.name() == name && RestoreMark::unfinished(it.object).is_some());
    let problem = |(vm, objects): (Reservation, Vec<&LiveObject>)| {
        let Reservation { cluster, vmid, .. } = &vm;
        let addresses = list(objects.iter().filter_map(|address| address.text("/spec/address")));
        let is_spent = |seen| objects.iter().all(|address| vm.is_spent(address, seen));
        let about = |state: &str| {
            Problem::new("address-reserved", format!("a restore has reserved {addresses} for VM {vmid}, which {state}"))
        };
        let problem = if lab.live.proxmox.observed().is_some_and(is_spent) {
            let names: Vec<_> = objects.iter().map(|address| address.key.name.as_str()).collect();
            let delete = format!(
                "kubectl -n {} delete ipaddresses.ipam.cluster.x-k8s.io {}",
                lab.desired.namespace,
                names.join(" ")
            );
            about("is gone").remedy_with("free that with either of:", [AGAIN.to_owned(), delete])
        } else if is_restoring(cluster) || abandoned.keys().any(|given_up| given_up.vmid == *vmid) {
            return None;
        } else {
            let remedy = "nothing repairs, upgrades or deletes that VM. Drain its Node, and as root on its host run:";
            about("has no Machine").remedy_with(remedy, [format!("qm stop {vmid}; qm destroy {vmid}")])
        };
        Some(problem.in_cluster(cluster).for_later())
    };
    vms.into_iter().filter_map(problem).collect()
}
