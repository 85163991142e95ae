//! Phase 3: the rules. Each only adds blockers and findings, so none can undo another.

mod addresses;
mod attached;
mod autoscaler;
mod capacity;
mod entries;
mod identity;
mod lost;
mod maintenance;
mod omission;
mod ownership;
mod renewal;
mod review;
mod selectors;
mod server;
mod services;
mod spread;
mod unknown;
mod unused;
mod versions;
mod vms;
mod volumes;

pub use self::capacity::full_scale;
use self::review::{Review, every_step};
use super::facts::{Facts, MAX_HANDOVER_PAIRS};
use super::propose::Proposal;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::plan::{Capacity, Need, Step};

pub fn review(facts: &Facts, proposal: &mut Proposal) -> Capacity {
    let (lab, missing_cluster) = (&facts.lab, omission::missing_cluster(facts));
    let capacity = capacity::check(facts, &proposal.built, &mut proposal.needs, &mut proposal.diagnostics);
    let Proposal { foundations, built, undeclared, attached, retirements, diagnostics, .. } = proposal;
    diagnostics.extend(unknown::failed_lists(facts));
    server::check(lab, &mut Review::new(foundations, diagnostics));

    let has_too_many_handovers = facts.has_too_many_handovers();
    let mut omissions = Vec::from_iter(facts.missing_cluster().cloned());
    for (cluster, steps) in facts.built.iter().zip(built.iter_mut()) {
        let review = &mut Review::new(steps, diagnostics);
        if has_too_many_handovers && !cluster.handovers.is_empty() {
            review.report(too_many_handovers(&cluster.wanted.path), every_step);
        }
        ownership::built(lab, cluster, review);
        server::check(lab, review);
        entries::check(lab, review);
        omissions.extend(omission::built(lab, cluster, missing_cluster(&cluster.wanted.path), review));
        identity::check(lab, cluster, review);
        versions::check(lab, cluster.wanted, review);
        selectors::check(lab, cluster, review);
        unknown::built(lab, cluster, review);
        renewal::check(cluster.wanted, review);
        lost::built(lab, cluster, review);
        spread::check(lab, cluster.wanted, review);
        vms::check(lab, &cluster.key, review);
        addresses::check(lab, cluster, review);
        services::check(lab, cluster, review);
        volumes::check(lab, cluster, review);
        autoscaler::built(lab, cluster, review);
    }
    for (cluster, steps) in facts.undeclared.iter().zip(undeclared.iter_mut()) {
        let review = &mut Review::new(steps, diagnostics);
        omission::undeclared(cluster, review);
        ownership::undeclared(lab, cluster, review);
        unknown::undeclared(lab, cluster, review);
        lost::undeclared(lab, cluster, review);
        vms::check(lab, &cluster.key, review);
    }
    let (mut faulty, omitted_parts) = (Vec::new(), omission::attached_parts(facts));
    for (cluster, steps) in facts.attached.iter().zip(attached.iter_mut()) {
        let mut findings = cluster.findings.clone();
        let review = &mut Review::new(steps, &mut findings);
        ownership::attached(&facts.records, cluster, review);
        server::check(&cluster.scope, review);
        entries::check(&cluster.scope, review);
        let first = missing_cluster(&cluster.path).or(omitted_parts.get(&cluster.path).copied());
        omissions.extend(omission::attached(cluster, first, review));
        attached::check(lab, cluster, &faulty, review);
        faulty.extend(findings.iter().any(|finding| finding.is_error()).then_some(&cluster.path));
        diagnostics.extend(findings);
    }
    omission::retirements(omissions.first(), &mut Review::new(retirements, diagnostics));
    diagnostics.extend(maintenance::still_running(lab));
    diagnostics.extend(lost::findings(lab));
    diagnostics.extend(unused::entries(facts, attached, &faulty));

    if facts.is_file_changing {
        for steps in built.iter_mut().chain(undeclared).chain(attached).chain([retirements]) {
            Review::new(steps, diagnostics).block(Need::FileUnchanged, Step::needs_whole_file);
        }
    }
    capacity
}

fn too_many_handovers(cluster: &Path) -> Diagnostic {
    let message = format!("the handovers have more than the limit of {MAX_HANDOVER_PAIRS} pairs of groups");
    Diagnostic::error("limit", cluster, message).with_fix("rename, split or evacuate fewer groups in one change")
}
