//! Follows a source in the background and delivers its newest revision.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::file_watcher::FileWatcher;
use super::git::FetchPolicy;
use super::signal::{CancelFlag, CancelOnDrop, Waker};
use super::{Credentials, Error, Forge, Origin, Snapshot, Source, file, lock};
use crate::base::units::format_duration;

/// Lets the several events of one save, or of one push, arrive.
const DEBOUNCE: Duration = Duration::from_millis(10);
/// How long an editor may take between deleting or truncating a file and writing it.
const SAVE_GRACE: Duration = Duration::from_millis(500);
/// However often the webhook is called, a remote is asked no more often than this.
const FETCH_SPACING: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(60);
/// Ends a read that keeps receiving data but never finishes. A first clone has to fit in it.
const READ_DEADLINE: Duration = Duration::from_secs(600);
/// A thread cannot be killed, so this many may be stuck before reading pauses.
const MAX_THREADS: usize = 4;

/// The revisions of a source, as they come.
pub struct Feed {
    reader: Reader,
    mailbox: Arc<Mailbox>,
    waker: Waker,
    task: JoinHandle<()>,
    hosting: Option<(String, Credentials)>,
    /// Owned here and not by the task, so that it is gone before the process exits.
    _temporary_clone: Option<TempDir>,
}

impl Feed {
    pub(super) fn start(source: Source) -> Result<Self, Error> {
        let identity = source.identity().into();
        let _temporary_clone = match &source.origin {
            Origin::Git(tracked) => tracked.prepare()?,
            Origin::File(_) => None,
        };
        let waker = Waker::default();
        let file_watcher =
            (!source.origin.is_remote()).then(|| FileWatcher::new(waker.clone())).and_then(|file_watcher| {
                file_watcher
                    .inspect_err(|error| tracing::warn!("no file notifications, so changes are polled for: {error}"))
                    .ok()
            });
        let reader = Reader {
            identity,
            origin: Arc::new(source.origin),
            file_watcher: Arc::new(Mutex::new(file_watcher)),
            listed: Arc::default(),
            threads: Arc::new(Semaphore::new(MAX_THREADS)),
            fetch_lock: Arc::default(),
        };
        let mailbox = Arc::new(Mailbox::default());
        let task = tokio::spawn(follow(reader.clone(), source.poll, waker.clone(), Arc::clone(&mailbox)));
        Ok(Self { reader, mailbox, waker, task, hosting: source.hosting, _temporary_clone })
    }

    /// The first snapshot, then the newest whenever it changes, or the error of a failed read. It is cancel-safe.
    ///
    /// The same revision comes again after a failure, and when a commit that was refused for its signer is now allowed.
    pub async fn next(&mut self) -> Result<Snapshot, Error> {
        loop {
            if let Some(update) = self.mailbox.take() {
                return update;
            }
            self.mailbox.filled.notified().await;
        }
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Drops unread results. The next one comes from a read that begins after this call, even if nothing changed.
    pub fn refresh(&mut self) {
        self.mailbox.start_over();
        self.waker.wake();
    }

    pub fn archive(&self) -> Archive {
        Archive { reader: self.reader.clone() }
    }

    /// The forge that hosts the repository, if statuses can be set there.
    pub fn forge(&self, lab: &str) -> Option<Forge> {
        self.hosting.as_ref().and_then(|(location, credentials)| Forge::detect(location, credentials, lab))
    }
}

/// The earlier commits of a feed.
pub struct Archive {
    reader: Reader,
}

impl Archive {
    /// An earlier commit, checked like any other. Unless the clone has it, this takes as long as a fetch or two.
    pub async fn at(&self, commit_id: &str) -> Result<Snapshot, Error> {
        let read = |policy| {
            let commit_id = commit_id.to_owned();
            self.reader.on_thread(move |origin, cancelled| match origin {
                Origin::Git(tracked) => tracked.at(&commit_id, policy, cancelled),
                Origin::File(path) => Err(Error::Setting(format!("{} is a file, and has no commits", path.display()))),
            })
        };
        match read(FetchPolicy::Never).await {
            Err(_) if self.reader.origin.is_remote() => {
                let _lock = self.reader.fetch_lock.lock().await;
                read(FetchPolicy::IfMissing).await
            }
            outcome => outcome,
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Results that `next` has not returned yet. A failure does not displace a snapshot, which is still the newest known.
#[derive(Default)]
struct Mailbox {
    unread: Mutex<(Option<Snapshot>, Option<Error>)>,
    filled: Notify,
    /// Whether to drop the result of the read in progress. It changes only while `unread` is locked.
    wants_fresh: AtomicBool,
}

impl Mailbox {
    fn put(&self, update: Result<Snapshot, Error>) {
        let mut unread = lock(&self.unread);
        match update {
            _ if self.wants_fresh.load(Ordering::Relaxed) => {}
            Ok(snapshot) => *unread = (Some(snapshot), None),
            Err(failure) => unread.1 = Some(failure),
        }
        self.filled.notify_one();
    }

    fn start_over(&self) {
        let mut unread = lock(&self.unread);
        self.wants_fresh.store(true, Ordering::Relaxed);
        *unread = (None, None);
    }

    /// Called as a read begins. Returns whether its outcome is wanted even if nothing changed.
    fn begin_read(&self) -> bool {
        let _unread = lock(&self.unread);
        self.wants_fresh.swap(false, Ordering::Relaxed)
    }

    fn take(&self) -> Option<Result<Snapshot, Error>> {
        let (snapshot, failure) = &mut *lock(&self.unread);
        snapshot.take().map(Ok).or_else(|| failure.take().map(Err))
    }
}

async fn follow(reader: Reader, poll: Duration, waker: Waker, mailbox: Arc<Mailbox>) {
    let is_remote = reader.origin.is_remote();
    let mut current: Option<Snapshot> = None;
    let mut failure = None;
    let mut retry = FIRST_RETRY;
    loop {
        waker.clear();
        if mailbox.begin_read() {
            (current, failure) = (None, None);
        }
        let started = Instant::now();
        let mut pause = poll;
        match reader.newest_when_saved(current.as_ref(), &waker).await {
            Ok(snapshot) => {
                let unchanged = current.take().filter(|current| same(current, &snapshot));
                let is_new = failure.take().is_some() || unchanged.is_none();
                let snapshot = current.insert(unchanged.unwrap_or(snapshot));
                if is_new {
                    mailbox.put(Ok(snapshot.clone()));
                }
                retry = FIRST_RETRY;
            }
            Err(error) => {
                if is_remote {
                    // A new token is noticed no later than a new commit would be.
                    pause = if matches!(error, Error::Refused { .. }) { retry.min(poll) } else { retry };
                    retry = MAX_RETRY.min(retry * 2);
                }
                // Local reads do not back off, so they would repeat the same error every few seconds.
                if is_remote || failure.as_ref() != Some(&error) {
                    mailbox.put(Err(error.clone()));
                }
                failure = Some(error);
            }
        }
        if waker.wait(pause).await {
            sleep(DEBOUNCE).await;
            if is_remote {
                sleep_until(started + FETCH_SPACING).await;
            }
        }
    }
}

fn same(one: &Snapshot, other: &Snapshot) -> bool {
    one.revision == other.revision && one.content == other.content
}

/// Does the blocking work.
#[derive(Clone)]
struct Reader {
    identity: Arc<str>,
    origin: Arc<Origin>,
    file_watcher: Arc<Mutex<Option<FileWatcher>>>,
    /// The paths of the files that the lab listed at the last read.
    listed: Arc<Mutex<BTreeSet<PathBuf>>>,
    threads: Arc<Semaphore>,
    /// One fetch at a time: a second would download the same, or delete the clone that the first is using.
    fetch_lock: Arc<tokio::sync::Mutex<()>>,
}

impl Reader {
    /// A file that has just vanished or become empty is most likely being saved, so it is read again shortly.
    async fn newest_when_saved(&self, current: Option<&Snapshot>, waker: &Waker) -> Result<Snapshot, Error> {
        let is_blank = |snapshot: &Snapshot| {
            let mut listed = snapshot.files.values();
            !snapshot.content.as_ref().is_ok_and(|bytes| !bytes.is_empty())
                || listed
                    .any(|files| !files.as_ref().is_ok_and(|files| files.iter().all(|file| !file.content.is_empty())))
        };
        let may_be_saving = matches!(*self.origin, Origin::File(_)) && current.is_some_and(|file| !is_blank(file));
        let deadline = Instant::now() + SAVE_GRACE;
        loop {
            // Taken before the read, so that only a read made after the deadline is final.
            let left = deadline.saturating_duration_since(Instant::now());
            let snapshot = self.newest(current.cloned()).await?;
            if !may_be_saving || !is_blank(&snapshot) || left.is_zero() {
                return Ok(snapshot);
            }
            waker.wait(left).await;
            sleep(DEBOUNCE).await;
        }
    }

    async fn newest(&self, current: Option<Snapshot>) -> Result<Snapshot, Error> {
        let (file_watcher, known) = (Arc::clone(&self.file_watcher), Arc::clone(&self.listed));
        let read = move |origin: &Origin, cancelled: &CancelFlag| {
            let watch = |paths: Vec<PathBuf>| lock(&file_watcher).iter_mut().for_each(|watcher| watcher.set(&paths));
            match origin {
                // Only a read tells which files the lab lists, and a change before they are watched would go unnoticed.
                Origin::File(path) => {
                    let mut listed = lock(&known).clone();
                    let mut read = || {
                        watch(file::triggers(path).into_iter().chain(listed.iter().cloned()).collect());
                        let (snapshot, visited) = file::snapshot(path);
                        (snapshot, std::mem::replace(&mut listed, visited) == listed)
                    };
                    let (first, was_watched) = read();
                    let snapshot = if was_watched { first } else { read().0 };
                    *lock(&known) = listed;
                    Ok(snapshot)
                }
                Origin::Git(tracked) => {
                    watch(tracked.triggers());
                    tracked.newest(current.as_ref(), cancelled)
                }
            }
        };
        let _lock = self.fetch_lock.lock().await;
        self.on_thread(read).await
    }

    /// Not `spawn_blocking`: the runtime waits for those at exit, and a remote that hangs must not delay SIGTERM.
    async fn on_thread(
        &self,
        read: impl FnOnce(&Origin, &CancelFlag) -> Result<Snapshot, Error> + Send + 'static,
    ) -> Result<Snapshot, Error> {
        let failed = |reason: String| Error::Read { location: self.identity.to_string(), reason };
        let permit = Arc::clone(&self.threads).try_acquire_owned().map_err(|_| {
            failed("earlier attempts still hang: check the server, the credential helper and the disk".into())
        })?;
        let cancel = CancelOnDrop(CancelFlag::default());
        let (origin, cancelled) = (Arc::clone(&self.origin), cancel.0.clone());
        let (sender, receiver) = oneshot::channel();
        let work = move || {
            let outcome = read(&origin, &cancelled);
            drop(permit);
            sender.send(outcome).ok();
        };
        let thread = std::thread::Builder::new().name("source".into());
        thread.spawn(work).map_err(|error| failed(format!("cannot start a thread: {error}")))?;
        match timeout(READ_DEADLINE, receiver).await {
            Ok(outcome) => outcome.map_err(|_| failed("the attempt stopped unexpectedly".into()))?,
            Err(_) => Err(failed(format!("it took more than {}", format_duration(READ_DEADLINE)))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn reads_that_never_end_time_out_and_hold_a_bounded_number_of_threads() {
        let reader = Reader {
            identity: "lab".into(),
            origin: Arc::new(Origin::File("absent".into())),
            file_watcher: Arc::default(),
            listed: Arc::default(),
            threads: Arc::new(Semaphore::new(MAX_THREADS)),
            fetch_lock: Arc::default(),
        };
        let (logged, was_told) = mpsc::channel();
        let gate = Arc::new(tokio::sync::RwLock::new(()));
        let closed = gate.write().await;
        let mut failures = Vec::new();
        for _ in 0..MAX_THREADS + 2 {
            let (gate, logged) = (Arc::clone(&gate), logged.clone());
            let stuck = move |_: &Origin, cancelled: &CancelFlag| {
                drop(gate.blocking_read());
                logged.send(cancelled.is_set()).unwrap();
                Err(Error::Setting("late".into()))
            };
            failures.push(reader.on_thread(stuck).await.unwrap_err().to_string());
        }
        assert_eq!(failures[MAX_THREADS - 1], "cannot read lab: it took more than 10m");
        assert!(failures[MAX_THREADS].contains("earlier attempts still hang"));
        drop((closed, logged));
        assert_eq!(was_told.iter().collect::<Vec<_>>(), [true; MAX_THREADS]);
    }

    #[test]
    fn a_failure_does_not_displace_an_unread_snapshot_but_recovery_clears_a_failure() {
        let mailbox = Mailbox::default();
        let (snapshot, failure) = (file::snapshot("absent".as_ref()).0, Error::Setting("down".into()));
        let drain = || std::iter::from_fn(|| mailbox.take()).map(|update| update.is_ok()).collect::<Vec<_>>();
        mailbox.put(Ok(snapshot.clone()));
        mailbox.put(Err(failure.clone()));
        assert_eq!(drain(), [true, false]);
        mailbox.put(Err(failure));
        mailbox.put(Ok(snapshot));
        assert_eq!(drain(), [true]);
    }
}
