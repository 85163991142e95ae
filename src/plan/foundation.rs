//! The plans of `up` while there is no management cluster to ask.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::{Inputs, VerifiedPlan, offline, order, propose, verify};
use crate::model::desired::Desired;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{DryRuns, Listing, Live, LiveObject};
use crate::model::plan::{Capacity, Plan, Step};
use crate::model::proxmox::{ProxmoxState, ProxmoxWork};

/// What is known of the management cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// It has yet to be made, and nothing will be restored into it.
    Empty,
    /// It has yet to be made, and a backup will fill it.
    Restored,
    /// It exists, or may.
    Unknown,
}

impl Contents {
    pub fn of(desired: &Desired, proxmox: &ProxmoxState, is_restore: bool) -> Self {
        let management = desired.proxmox.as_ref().and_then(|wanted| wanted.management.as_ref());
        let is_new = management.zip(proxmox.observed()).is_some_and(|(wanted, seen)| {
            let is_unfinished = seen
                .vm(wanted.vmid)
                .is_some_and(|vm| vm.is_stub() || vm.management_of(&desired.lab).is_some_and(|mark| !mark.is_ready));
            seen.is_free(wanted.vmid) || is_unfinished
        });
        match (is_new, is_restore) {
            (true, false) => Self::Empty,
            (true, true) => Self::Restored,
            (false, _) => Self::Unknown,
        }
    }

    pub fn live(self, proxmox: Arc<ProxmoxState>) -> Live {
        let kinds = Kind::owned().chain(Kind::DERIVED).chain([Kind::IpAddressClaim]);
        let mut listings: BTreeMap<_, _> = kinds.map(|kind| (kind, Listing::Listed(BTreeMap::new()))).collect();
        let key = ObjectKey::new(Kind::Namespace, "", "default");
        let namespace = LiveObject::new(key.clone(), json!({"metadata": {"name": key.name}}));
        listings.insert(Kind::Namespace, Listing::of([namespace]));
        listings.retain(|_, _| self == Self::Empty);
        Live { listings, proxmox, infrastructure: None }
    }
}

fn with_inputs<T>(desired: &Desired, live: &Live, plan: impl FnOnce(&Inputs) -> T) -> T {
    let (attachments, dry_runs) = (&offline::attachments(None, desired), &DryRuns::new());
    plan(&Inputs { desired, live, attachments, dry_runs, is_file_changing: false, now: Timestamp::MIN })
}

/// The whole plan for a management cluster that is `Empty`.
pub fn preview(desired: &Desired, live: &Live) -> VerifiedPlan {
    with_inputs(desired, live, super::plan)
}

/// The steps in Proxmox that come before the management cluster. One that exists plans the templates itself.
pub fn steps(desired: &Desired, live: &Live, contents: Contents) -> VerifiedPlan {
    let propose::proxmox::ProxmoxPlan { mut steps, mut diagnostics, .. } = propose::proxmox::plan(desired, live);
    if contents == Contents::Unknown {
        steps.retain(|step: &Step| matches!(step.proxmox_work(), Some(ProxmoxWork::Management(_))));
        let is_about_template =
            |path: &[String]| matches!(path, [section, ..] if section == "templates" || section == "clusters");
        diagnostics.retain(|finding| !is_about_template(finding.path.segments()));
    }
    let plan = Plan { lab: desired.lab.clone(), steps: order::sort(steps), diagnostics, capacity: Capacity::default() };
    with_inputs(desired, live, |inputs| verify::verify(inputs, plan))
}
