//! A Proxmox VE simulator, written from Proxmox's source and API schema.
//! `docs/contributing/simulator.md` is its manual.
//!
//! ```text
//! server -> exchange -> api -----> world      Proxmox's endpoints, with faults and the request log
//!                    -> control -> world      /sandbox/, for tests
//! guests -------------> api -----> world      the stand-in controllers
//! ```
//!
//! The world is synchronous and sits behind one lock. Taking the lock brings it up to the present, so tasks need no
//! timers of their own.

mod api;
mod control;
mod exchange;
mod faults;
mod guests;
mod refusal;
mod server;
mod setup;
#[cfg(test)]
mod tests;
mod world;

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime};

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use self::guests::{CloneRequest, Deletion, FoundVm, Guests};
pub use self::setup::{Generation, NodeSetup, Setup, StorageSetup, TemplateSetup};
use self::world::World;

/// A running simulator. It stops when it is dropped.
pub struct Simulator {
    url: String,
    ca_pem: String,
    token_id: String,
    secret: String,
    shared: Shared,
    server: JoinHandle<()>,
}

impl Simulator {
    /// Listens on a free port of 127.0.0.1.
    pub async fn start(setup: Setup) -> io::Result<Self> {
        let mut state = State::new(&setup)?;
        let (token_id, secret) = state.world.access.add_administrator_token("sandbox");
        let (tls, certificates) = server::tls().map_err(io::Error::other)?;
        let ca_pem = certificates[0].pem.clone();
        state.world.certificates = certificates.into();
        let shared = Shared { state: Arc::new(Mutex::new(state)), started: Instant::now() };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("https://{}", listener.local_addr()?);
        let server = tokio::spawn(server::accept(listener, tls, shared.clone()));
        Ok(Self { url, ca_pem, token_id, secret, shared, server })
    }

    /// The base URL, without `/api2/json`.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn ca_pem(&self) -> &str {
        &self.ca_pem
    }

    /// The id of an administrator's token.
    pub fn token_id(&self) -> &str {
        &self.token_id
    }

    pub fn secret(&self) -> &str {
        &self.secret
    }

    pub fn set_management_kubeconfig(&self, text: String) {
        self.shared.lock().world.management_kubeconfig = text;
    }

    pub fn guests(&self) -> Guests {
        Guests(self.shared.clone())
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.server.abort();
    }
}

struct State {
    world: World,
    faults: Vec<faults::Fault>,
    /// Ends the requests that hang.
    release: watch::Sender<()>,
    request_log: Option<File>,
}

impl State {
    fn new(setup: &Setup) -> io::Result<Self> {
        let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let world =
            World::new(setup, epoch).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error.message))?;
        let request_log = setup.request_log.as_ref().map(File::create).transpose()?;
        Ok(Self { world, faults: Vec::new(), release: watch::Sender::new(()), request_log })
    }
}

#[derive(Clone)]
struct Shared {
    state: Arc<Mutex<State>>,
    started: Instant,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.world.advance(self.started.elapsed());
        state
    }
}
