//! Limits on what a lab expands to. A short file can ask for any amount, as each group gets a copy of what its
//! cluster states.

use crate::base::diagnostic::Diagnostic;
use crate::base::footprint::{self, PER_VALUE};
use crate::base::path::Path;
use crate::model::desired::Object;

/// The limits are footprints. An offline plan holds several copies of each object, and must fit in 1 GiB.
const MAX_LAB_BYTES: usize = 320 << 20;
const MAX_OBJECT_BYTES: usize = 16 << 20;
/// Lower than the lab's, since each patched value can become a line of a plan.
const MAX_PATCH_BYTES: usize = 128 << 20;

/// What a lab has used so far.
#[derive(Default)]
pub struct Budget {
    objects: usize,
    /// A patch that tests or moves values takes time, and need not grow its object.
    patching: usize,
    is_exceeded: bool,
}

impl Budget {
    /// Whether a limit has been passed, after which nothing more is expanded.
    pub fn is_exceeded(&self) -> bool {
        self.is_exceeded
    }

    pub fn add_object(&mut self, object: &Object) -> Result<(), Diagnostic> {
        let bytes = footprint::of(&object.body).bytes;
        self.check_object(bytes, &object.path)?;
        self.add_bytes(bytes, &object.path)
    }

    /// Counts the entries of an add-on's `after`, which its object and its step both hold.
    pub fn add_references(&mut self, number: usize, path: &Path) -> Result<(), Diagnostic> {
        self.add_bytes(number * 2 * PER_VALUE, path)
    }

    pub fn used(&self) -> usize {
        self.objects
    }

    pub fn add_bytes(&mut self, bytes: usize, path: &Path) -> Result<(), Diagnostic> {
        self.objects += bytes;
        let fix = "split the lab, or move large files to Secrets: each group gets a copy of its cluster's `bootstrap` and `patches`";
        self.check(self.objects, MAX_LAB_BYTES, path, "the lab's objects pass", fix)
    }

    /// For one object, finished or not.
    pub fn check_object(&mut self, bytes: usize, path: &Path) -> Result<(), Diagnostic> {
        self.check(
            bytes,
            MAX_OBJECT_BYTES,
            path,
            "this makes an object that passes",
            "make it smaller: Kubernetes stores about 1.5 MiB of JSON",
        )
    }

    pub fn add_patching(&mut self, bytes: usize, path: &Path) -> Result<(), Diagnostic> {
        self.patching = self.patching.saturating_add(bytes);
        let what = "counted once for each object, the lab's patches pass";
        self.check(
            self.patching,
            MAX_PATCH_BYTES,
            path,
            what,
            "use fewer patches, or put each on the pool that needs it",
        )
    }

    fn check(&mut self, bytes: usize, limit: usize, path: &Path, what: &str, fix: &str) -> Result<(), Diagnostic> {
        if bytes <= limit {
            return Ok(());
        }
        self.is_exceeded = true;
        Err(Diagnostic::error("limit", path, format!("{what} the limit of {} MiB in memory", limit >> 20))
            .with_fix(fix))
    }
}
