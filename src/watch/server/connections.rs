//! Accepting connections. No caller, however slow or silent, keeps another waiting.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

/// A connection serves one request. Together these keep slow callers from using up our file descriptors.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_CONNECTIONS: usize = 256;

pub async fn accept(listener: TcpListener, routes: Router) {
    let (mut connections, mut oldest_first) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        oldest_first.retain(|connection| !connection.is_finished());
        // An honest request takes moments, so the oldest is one that has stalled.
        if connections.len() >= MAX_CONNECTIONS {
            oldest_first.pop_front().inspect(AbortHandle::abort);
            connections.join_next().await;
        }
        let service = TowerToHyperService::new(routes.clone());
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        oldest_first.push_back(connections.spawn(timeout(CONNECTION_TIMEOUT, connection)));
    }
}
