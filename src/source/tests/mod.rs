//! Sources against real files, repositories and loopback servers.

mod files;
mod fixtures;
mod forges;
#[cfg(feature = "sandbox")]
mod https;
mod listed;
mod local_git;
mod signatures;
mod ssh;
