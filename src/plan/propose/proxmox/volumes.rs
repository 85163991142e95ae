//! Whether the hosts can hold a cluster's volumes.

use std::collections::BTreeSet;

use super::{Checked, Planner, failures};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::list;
use crate::model::desired::Cluster;
use crate::model::plan::Needs;

impl Planner<'_> {
    /// An error holds the plugin's chart, and no machine.
    pub(super) fn check_volumes(&mut self, cluster: &Cluster) {
        let Some(volumes) = &cluster.volumes else { return };
        let groups =
            if cluster.workers.is_empty() { std::slice::from_ref(&cluster.control_plane) } else { &cluster.workers };
        let hosts: BTreeSet<&str> =
            groups.iter().filter_map(|group| group.only_node()).filter(|host| !self.desired.is_lost(host)).collect();
        let check = |(class, storage): (&String, &String)| {
            self.check_class(&hosts, storage, &volumes.path.join("classes").join(class))
        };
        let blockers = failures(volumes.classes.iter().map(check).collect::<Vec<_>>());
        self.out.needs.insert(volumes.path.clone(), Needs { after: Vec::new(), blockers });

        let vmid = volumes.owner;
        if let Some(guest) = self.seen.guests.as_ref().ok().and_then(|guests| guests.get(&vmid)) {
            let message = format!(
                "a guest on {} has VMID {vmid}, which owns the volumes' disks: deleting it can destroy them",
                guest.node
            );
            let fix = "before the first volume is made, set `vmid` and the plugin's `controllerVmID` to a free VMID";
            self.report(Diagnostic::warning("volume-owner", &volumes.path.join("vmid"), message).with_fix(fix));
        }
    }

    /// One host with the storage is enough, since pods go where their volumes can be.
    fn check_class(&mut self, hosts: &BTreeSet<&str>, name: &str, path: &Path) -> Checked<()> {
        let (mut having, mut lacking, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
        for &host in hosts {
            match self.storages(host) {
                Ok(storages) if storages.contains_key(name) => having.push(host),
                Ok(_) => lacking.push(host),
                Err(blockers) => unknown.push(blockers),
            }
        }
        if having.is_empty() {
            return match (unknown.pop(), lacking.first()) {
                (Some(blockers), _) => Err(blockers),
                (None, Some(host)) => self.storage(host, name, "images", path).map(drop),
                (None, None) => Ok(()),
            };
        }
        if !lacking.is_empty() {
            let message =
                format!("storage {name} is not on {}, so pods with this class cannot run there", list(lacking));
            let fix = "if they should, enable it there under Datacenter > Storage";
            self.report(Diagnostic::warning("unknown-storage", path, message).with_fix(fix));
        }
        for host in having {
            if self.storage(host, name, "images", path)?.kind == "cifs" {
                let message = format!("storage {name} is CIFS, on which proxmox-csi-plugin makes no volumes");
                return Err(self.report(Diagnostic::error("storage-content", path, message).with_fix("name another")));
            }
        }
        Ok(())
    }
}
