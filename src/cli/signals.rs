//! SIGINT and SIGTERM, which both ask for a clean end.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Listens from this call on, not from the first poll, so a signal during start-up is not fatal.
pub fn termination() -> io::Result<impl Future<Output = ()> + Send + use<>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
