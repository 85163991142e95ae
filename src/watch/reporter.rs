//! Reports the status of each revision: in the lab's record, as Kubernetes Events and as commit statuses.

use jiff::Timestamp;

use crate::base::text::printable;
use crate::kubernetes::LeaseGuard;
use crate::model::outcome::{Phase, WatchState};
use crate::model::record::{Entry, Record, RevisionStatus};
use crate::source::{CommitState, Forge};

/// Idempotent: a status that is already in the record is not reported again, even after a restart.
pub fn publish(state: &WatchState, guard: &mut LeaseGuard, forge: Option<&Forge>) {
    let before = guard.record();
    let record = updated_record(before.clone(), state, Timestamp::now());
    for entry in record.history.iter().rev().filter(|entry| !before.history.contains(entry)) {
        let (reason, is_warning) = match entry.status {
            RevisionStatus::Superseded => continue,
            RevisionStatus::Converging => ("Accepted", false),
            RevisionStatus::Converged => ("Converged", false),
            RevisionStatus::Held => ("Held", true),
            RevisionStatus::Failed => ("Failed", true),
            RevisionStatus::Refused => ("Refused", true),
        };
        guard.post_event(is_warning, reason, &printable(&format!("{}: {}", entry.revision, status_text(entry))));
        if let Some(forge) = forge {
            statuses(&record, entry).for_each(|(commit, state, text)| forge.report(commit, state, &text));
        }
    }
    guard.set_record(record);
}

fn updated_record(mut record: Record, state: &WatchState, now: Timestamp) -> Record {
    if let Some(revision) = &state.accepted {
        record.accept(revision, now);
        let has_converged = record.current().is_some_and(|entry| entry.status == RevisionStatus::Converged);
        match &state.phase {
            // Repairing drift does not change the revision's status.
            Phase::Converging | Phase::Waiting(_) => {}
            Phase::Converged => record.set_status(RevisionStatus::Converged, None, now),
            Phase::Held(reason) => record.set_status(RevisionStatus::Held, Some(reason), now),
            // Nor does an outage undo that it has converged.
            Phase::Failed(_) if has_converged && state.is_failed_by_outage() => {}
            Phase::Failed(reason) => record.set_status(RevisionStatus::Failed, Some(reason), now),
        }
    }
    if let Some((revision, findings)) = &state.refused {
        let reason = findings.iter().find(|finding| finding.is_error()).map(ToString::to_string);
        record.refuse(revision, &reason.unwrap_or_default(), now);
    }
    record
}

fn status_text(entry: &Entry) -> String {
    let word = entry.status.word();
    entry.reason.as_ref().map_or_else(|| word.to_owned(), |reason| format!("{word}: {reason}"))
}

/// The entry's own status. The commits that it superseded get the same, or they would stay pending for ever.
fn statuses<'a>(record: &'a Record, entry: &'a Entry) -> impl Iterator<Item = (&'a str, CommitState, String)> {
    let state = match entry.status {
        RevisionStatus::Converging | RevisionStatus::Superseded => CommitState::Pending,
        RevisionStatus::Converged => CommitState::Success,
        RevisionStatus::Held | RevisionStatus::Failed | RevisionStatus::Refused => CommitState::Failure,
    };
    let is_final = state != CommitState::Pending && entry.status != RevisionStatus::Refused;
    let earlier = record.history.iter().skip_while(move |other| *other != entry).skip(1);
    let superseded = earlier
        .filter(|other| other.status != RevisionStatus::Refused)
        .take_while(move |other| is_final && other.status == RevisionStatus::Superseded)
        .map(move |other| {
            (&*other.revision.id, state, format!("superseded by {}: {}", entry.revision.short_id(), status_text(entry)))
        });
    std::iter::once((&*entry.revision.id, state, status_text(entry))).chain(superseded)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::revision::Revision;

    #[test]
    fn superseded_commits_share_the_status_of_their_successor() {
        let mut record = Record::default();
        for (id, phase) in [("a", Phase::Converged), ("b", Phase::Converging), ("c", Phase::Held("why".into()))] {
            let state =
                WatchState { accepted: Some(Revision { id: id.into(), subject: None }), phase, ..Default::default() };
            record = updated_record(record, &state, Timestamp::UNIX_EPOCH);
        }
        assert_eq!(
            statuses(&record, &record.history[0]).collect::<Vec<_>>(),
            [
                ("c", CommitState::Failure, "held: why".into()),
                ("b", CommitState::Failure, "superseded by c: held: why".into())
            ]
        );
    }
}
