//! Leader election for one lab: a watcher holds its Lease, or stands by.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::base::diagnostic::Diagnostic;
use crate::kubernetes::{Lease, LeaseGuard};
use crate::model::outcome::Role;
use crate::model::record::{Origin, Record};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub struct Election {
    pub lease: Lease,
    pub guard: Option<LeaseGuard>,
    role: Role,
    next_read: Instant,
}

/// What has changed.
pub enum LeaseEvent {
    Taken,
    Lost,
    /// A standby got a webhook call.
    Wake,
    /// Somebody has taken a backup, or has failed to.
    Backup,
    /// Another holder, another record, or another reason why the Lease cannot be had.
    Waiting,
}

impl Election {
    pub fn new(lease: Lease) -> Self {
        Self { lease, guard: None, role: Role::Starting, next_read: Instant::now() }
    }

    pub fn role(&self) -> Role {
        self.role.clone()
    }

    pub fn record(&self) -> Record {
        self.guard.as_ref().map_or_else(|| self.lease.record(), LeaseGuard::record)
    }

    /// Fails if another repository feeds the lab. Cancel-safe: a Lease taken by a cancelled call is taken again.
    pub async fn next(&mut self, origin: &Origin, take_over: bool) -> Result<LeaseEvent, Diagnostic> {
        if let Some(guard) = &self.guard {
            let backup = guard.record().backup;
            let reason = tokio::select! {
                reason = guard.lost() => reason,
                () = guard.wake_requested() => return Ok(LeaseEvent::Wake),
                () = guard.backup_noted(&backup) => return Ok(LeaseEvent::Backup),
            };
            (self.guard, self.role) = (None, Role::NoLease(format!("lost the Lease: {reason}")));
            return Ok(LeaseEvent::Lost);
        }
        loop {
            sleep_until(self.next_read).await;
            let before = (self.role(), self.record());
            self.try_to_take(origin, take_over).await?;
            if self.guard.is_some() {
                return Ok(LeaseEvent::Taken);
            } else if before != (self.role(), self.record()) {
                return Ok(LeaseEvent::Waiting);
            }
        }
    }

    async fn try_to_take(&mut self, origin: &Origin, take_over: bool) -> Result<(), Diagnostic> {
        let current = self.lease.read().await;
        if current.is_ok() && !take_over {
            self.lease.check_source(origin)?;
        }
        let mut record = self.lease.record();
        record.feed_from(origin);
        let taken = match current {
            Ok(Some(holder)) => {
                (self.next_read, self.role) = (holder.next_read(), Role::Standby(holder.name));
                return Ok(());
            }
            Ok(None) => self.lease.take(record).await,
            Err(error) => Err(error),
        };
        match taken {
            Ok(guard) => (self.guard, self.role) = (Some(guard), Role::Writer),
            // Another process took it first. The next read says which.
            Err(error) if error.is_stale() => self.next_read = Instant::now() + RETRY_INTERVAL / 10,
            Err(error) => {
                self.role = Role::NoLease(self.lease.unavailable(&error).to_string());
                self.next_read = Instant::now() + RETRY_INTERVAL;
            }
        }
        Ok(())
    }
}
