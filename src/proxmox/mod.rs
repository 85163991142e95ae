//! The Proxmox VE client: it observes, and carries out the work that a plan holds.
//!
//! Guarantees: observing writes nothing. Every write follows a fresh read of quorum and ownership. A write whose
//! outcome is unknown is never sent again before a read has checked for its effect. The token's secret goes to the
//! configured URLs alone, and into no error or log.

mod agent;
mod bake;
mod certificate;
mod error;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod hardware;
mod http;
mod idle;
mod iso;
mod machines;
mod management;
mod observe;
mod operation;
mod read;
mod run;
mod seed;
mod settings;
mod task;
mod trust;
mod wire;

use std::sync::Arc;

pub use self::certificate::Untrusted;
pub use self::error::Error;
pub use self::management::WatchFiles;
pub use self::observe::KnownVms;
pub use self::settings::Settings;
pub use self::trust::{Fingerprint, Trust};

/// A connection to one Proxmox cluster. Clones share it.
#[derive(Clone)]
pub struct Proxmox {
    http: Arc<http::Http>,
    locks: Arc<run::Locks>,
}

impl Proxmox {
    /// Sends nothing yet.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        Ok(Self { http: Arc::new(http::Http::new(settings)?), locks: Arc::default() })
    }

    /// Why the token does not get us in, for as long as that is so.
    pub fn refusal(&self) -> tokio::sync::watch::Receiver<Option<String>> {
        self.http.refusal.subscribe()
    }
}
