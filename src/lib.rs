//! labform expands one short `lab.yaml` into Cluster API objects and Proxmox state, shows a true plan, and converges.
//!
//! The product is the `labform` binary. This library exposes little, because what is public stays.

mod backup;
mod base;
mod cli;
mod draft;
mod expand;
mod files;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzz;
mod inspect;
mod kubernetes;
mod manifest;
mod model;
mod plan;
mod providers;
mod proxmox;
mod reconcile;
mod report;
#[cfg(feature = "sandbox")]
mod sandbox;
mod source;
mod watch;

pub use base::diagnostic::Diagnostic;
pub use cli::run;
pub use manifest::Lab;
