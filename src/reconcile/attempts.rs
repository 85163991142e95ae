//! What has happened to one step since it was first tried: when to try it again, and when to call it failed.

use std::time::Duration;

use tokio::time::Instant;

use crate::base::credentials::masked;
use crate::base::text::error_chain;
use crate::{kubernetes, proxmox};

/// How often a step may succeed and come straight back before that counts as a fight with another writer.
const MOST_RETURNS: u32 = 5;
/// A busy controller can win a few races. More than this is no race.
const MOST_CONFLICTS: u32 = 25;
/// With the pauses between them, about 15 s: enough for a webhook or pveproxy to restart.
const MAX_TRANSIENT_FAULTS: u32 = 6;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_mins(5);
/// A bake downloads much, and one that has failed will most likely fail again. A new commit is tried at once.
const BACKOFF_AFTER_BAKE: Duration = Duration::from_hours(1);

/// Why one attempt did not succeed.
pub struct Fault {
    pub message: String,
    /// Whether it says something about the server or the way to it, and nothing about the step.
    is_transient: bool,
    least_backoff: Duration,
}

impl Fault {
    pub fn permanent(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_transient: false, least_backoff: Duration::ZERO }
    }
}

impl From<kubernetes::Error> for Fault {
    fn from(error: kubernetes::Error) -> Self {
        // A refusal can quote the value that it objects to.
        Self { is_transient: error.is_transient(), ..Self::permanent(masked(&error.to_string())) }
    }
}

impl From<proxmox::Error> for Fault {
    fn from(error: proxmox::Error) -> Self {
        let is_transient = matches!(error, proxmox::Error::Unreachable(_) | proxmox::Error::Unanswered { .. });
        let least_backoff = if matches!(error, proxmox::Error::Guest(_)) { BACKOFF_AFTER_BAKE } else { Duration::ZERO };
        Self { message: error_chain(&error), is_transient, least_backoff }
    }
}

#[derive(Default)]
pub struct Attempts {
    /// Of the step that was tried. Another digest under the same id starts afresh.
    pub digest: String,
    successes: u32,
    conflicts: u32,
    faults: u32,
    /// Of the last attempt, with the time to try again.
    last_fault: Option<(Fault, Instant)>,
}

impl Attempts {
    pub fn of(digest: String) -> Self {
        Self { digest, ..Self::default() }
    }

    /// Why the step has failed. A transient fault is no failure until it has come too often.
    pub fn failure(&self) -> Option<&str> {
        let (fault, _) = self.last_fault.as_ref()?;
        (!fault.is_transient || self.faults > MAX_TRANSIENT_FAULTS).then_some(&fault.message)
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.last_fault.as_ref().map(|(_, at)| *at)
    }

    pub fn note_start(&mut self) {
        self.last_fault = None;
    }

    /// Returns whether planning again is still the cure.
    pub fn note_conflict(&mut self) -> bool {
        self.conflicts += 1;
        self.conflicts <= MOST_CONFLICTS
    }

    /// `may_return` is for a step that takes many writes, such as a handover's.
    pub fn note_success(&mut self, may_return: bool) -> Result<(), Fault> {
        self.successes += u32::from(!may_return);
        if self.successes > MOST_RETURNS {
            return Err(Fault::permanent(
                "something else keeps undoing it; look for another tool that manages this object",
            ));
        }
        (self.last_fault, self.conflicts) = (None, 0);
        // Each of its moves may meet a fault of its own.
        self.faults *= u32::from(!may_return);
        Ok(())
    }

    pub fn note_fault(&mut self, fault: Fault) {
        let backoff =
            FIRST_BACKOFF.saturating_mul(1 << self.faults.min(16)).min(LONGEST_BACKOFF).max(fault.least_backoff);
        self.faults += 1;
        self.last_fault = Some((fault, Instant::now() + backoff.mul_f64(0.75 + fastrand::f64() / 2.0)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_a_failure_at_once_and_a_server_error_only_when_it_stays() {
        let tries_until_failure = |code| {
            let mut attempts = Attempts::default();
            (1..99).find(|_| {
                attempts.note_fault(kubernetes::Error::Refused { code, message: "no".into() }.into());
                attempts.failure().is_some()
            })
        };
        assert_eq!([403, 422, 429, 500].map(tries_until_failure), [1, 1, 7, 7].map(Some));
    }
}
