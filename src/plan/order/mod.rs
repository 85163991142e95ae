//! Phase 4: which step comes after which, how many rollouts run at once, and what may share a pass.

mod links;
mod pacing;
mod sort;
mod stages;

use std::collections::{BTreeMap, HashMap, HashSet};

pub use self::sort::sort;
use super::facts::Facts;
use super::propose::{Proposal, onboot, placement};
use crate::base::path::Path;
use crate::model::plan::{Blocker, Capacity, Needs, Plan, Purpose, Step, StepId};

pub fn arrange(facts: &Facts, proposal: Proposal, capacity: Capacity) -> Plan {
    let Proposal {
        foundations: mut steps,
        built,
        undeclared,
        attached,
        retirements,
        mut needs,
        mut budget,
        diagnostics,
    } = proposal;
    sort::pass_blockers(&mut steps);
    inherit_blockers(&mut needs, &steps);
    for (cluster, mut own) in facts.built.iter().zip(built) {
        links::link_objects(&facts.lab, cluster, &mut own);
        links::link_foundations(&facts.lab, cluster, &needs, &mut own);
        sort::pass_blockers(&mut own);
        links::hold_stalled_handovers(cluster, &mut own);
        pacing::pace(&facts.lab, cluster, &mut budget, &mut own);
        links::hold_unused_templates(&mut own);
        sort::pass_blockers(&mut own);
        onboot::hold_with_growth(&facts.lab, cluster, &mut own);
        placement::link_to_causes(&facts.lab, cluster, &mut own);
        steps.extend(own);
    }
    steps.extend(undeclared.into_iter().flatten().chain(retirements).chain(attached.into_iter().flatten()));
    let mut steps = sort::sort(steps);
    if facts.lab.desired.replacement.is_some() {
        keep_replacements(&mut steps);
    }
    Plan { lab: facts.lab.desired.lab.clone(), steps, diagnostics, capacity }
}

/// `labform replace` runs no other step than the placing of what it has asked for, so it is held by any that it would have to come after.
fn keep_replacements(steps: &mut Vec<Step>) {
    steps.retain(|step| step.purpose == Purpose::Replace || step.is_placement());
    let kept: HashSet<StepId> = steps.iter().map(|step| step.id.clone()).collect();
    for step in steps {
        let earlier: Vec<StepId> = step.after.extract_if(.., |id| !kept.contains(id)).collect();
        step.block(earlier.into_iter().next().map(Blocker::Unapplied));
    }
}

/// A cluster is paced before the whole plan is sorted, so it has to know already what its foundations wait for.
fn inherit_blockers(needs: &mut BTreeMap<Path, Needs>, foundations: &[Step]) {
    let by_id: HashMap<&StepId, &Step> = foundations.iter().map(|step| (&step.id, step)).collect();
    for need in needs.values_mut() {
        need.after.iter().filter_map(|id| by_id.get(id)).for_each(|step| need.blockers.add(step.blockers()));
    }
}
