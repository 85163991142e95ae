//! A watch that retries after every fault. It lists again whenever it may have missed something.

use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::Error::{InitialListFailed, WatchStartFailed};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use crate::model::kind::Kind;

/// Few enough that the lists of all kinds at once take little memory.
const PAGE_SIZE: u32 = 50;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Hears why the objects cannot be read. A new list follows once they can.
pub type OnOutage<'a> = &'a (dyn Fn(&kube::Error) + Sync);

/// Never resolves.
pub async fn follow<K>(
    kind: Kind,
    objects: Api<K>,
    label_selector: Option<String>,
    mut on_event: impl FnMut(Event<K>),
    on_outage: Option<OnOutage<'_>>,
) where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = watcher::Config { label_selector, ..Default::default() }.page_size(PAGE_SIZE);
    let start = || watcher::watcher(objects.clone(), config.clone()).boxed();
    let mut events = start();
    let (mut first_fault, mut retried_at) = (Instant::now(), None::<Instant>);
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => on_event(event),
            Err(error) => {
                tracing::debug!("the watch on {kind} failed, and is retried: {error}");
                if let (Some(on_outage), InitialListFailed(cause) | WatchStartFailed(cause)) = (on_outage, &error) {
                    on_outage(cause);
                    // A watch that resumes does not say so.
                    events = start();
                }
                if retried_at.is_none_or(|at| at.elapsed() > LONGEST_PAUSE) {
                    first_fault = Instant::now();
                }
                // In proportion to the outage, so that a short one delays no repair by much.
                let pause = (first_fault.elapsed() / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                sleep(pause.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
                retried_at = Some(Instant::now());
            }
        }
    }
}
