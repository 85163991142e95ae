//! Wakes a feed when one of a few paths changes.
//!
//! It watches directories, never files: a save by rename gives the file a new inode.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, mem};

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::disk::ANY_NAME;
use super::lock;
use super::signal::Waker;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub struct FileWatcher {
    watcher: RecommendedWatcher,
    entries: Arc<Mutex<BTreeSet<PathBuf>>>,
    directories: BTreeSet<PathBuf>,
}

impl FileWatcher {
    pub fn new(waker: Waker) -> notify::Result<Self> {
        let entries = Arc::new(Mutex::new(BTreeSet::new()));
        let wanted = Arc::clone(&entries);
        let on_event = move |event: notify::Result<Event>| {
            let is_wanted = |path: &PathBuf| {
                let wanted = lock(&wanted);
                wanted.contains(path) || wanted.contains(&path.with_file_name(ANY_NAME))
            };
            let is_relevant = |event: Event| event.need_rescan() || event.paths.iter().any(is_wanted);
            if event.is_ok_and(is_relevant) {
                waker.wake();
            }
        };
        // Without access events, so that reading does not wake the reader.
        let watcher = RecommendedWatcher::new(on_event, Config::default().with_event_kinds(EventKindMask::CORE))?;
        Ok(Self { watcher, entries, directories: BTreeSet::new() })
    }

    /// Watches these absolute paths, which need not exist. Call it before every read, since links and directories move.
    pub fn set(&mut self, paths: &[PathBuf]) {
        let trace = || paths.iter().flat_map(|path| entries_to_watch(path)).collect::<BTreeSet<_>>();
        let mut entries = trace();
        // A directory that appears between tracing and watching would go unnoticed, so trace again.
        for _ in 0..3 {
            self.watch(&entries);
            let before = mem::replace(&mut entries, trace());
            if before == entries {
                break;
            }
        }
    }

    fn watch(&mut self, entries: &BTreeSet<PathBuf>) {
        lock(&self.entries).clone_from(entries);
        // Every watch is renewed, because a directory may have been replaced by another of the same name.
        for directory in mem::take(&mut self.directories) {
            self.watcher.unwatch(&directory).ok();
        }
        self.directories = entries.iter().filter_map(|entry| entry.parent()).map(Path::to_owned).collect();
        for directory in &self.directories {
            if let Err(error) = self.watcher.watch(directory, RecursiveMode::NonRecursive) {
                tracing::debug!("polling {} because it cannot be watched: {error}", directory.display());
            }
        }
    }
}

/// Every symbolic link that resolving `path` follows, and the final entry or the first missing one.
fn entries_to_watch(path: &Path) -> Vec<PathBuf> {
    let mut entries = Vec::new();
    let (mut reached, mut rest) = (PathBuf::new(), path.to_owned());
    while entries.len() < MAX_LINKS {
        let mut components = rest.components();
        let Some(step) = components.next() else { break };
        let mut tail = components.as_path().to_owned();
        match step {
            Component::CurDir => {}
            Component::ParentDir => drop(reached.pop()),
            _ => reached.push(step),
        }
        if let Ok(target) = fs::read_link(&reached) {
            entries.push(reached.clone());
            reached.pop();
            tail = target.join(tail);
        } else if !reached.is_dir() {
            break;
        }
        rest = tail;
    }
    entries.push(reached);
    entries
}
