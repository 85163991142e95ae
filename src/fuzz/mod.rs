//! What the targets in `fuzz/` run. Each takes any bytes, and panics only when labform is at fault.
//!
//! None of this is public interface. CONTRIBUTING.md says how to fuzz.

mod live;
mod text;

pub use live::{import, plan};
pub use text::{manifest, sops, values, yaml};

pub use crate::kubernetes::fuzz::list;
pub use crate::proxmox::fuzz::proxmox;
pub use crate::source::fuzz::git;

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    /// The seeds include every input that has ever made a target fail.
    #[test]
    fn every_target_passes_on_its_seeds() {
        let targets = [
            ("git", git as fn(&[u8])),
            ("import", import),
            ("list", list),
            ("manifest", manifest),
            ("plan", plan),
            ("proxmox", proxmox),
            ("sops", sops),
            ("values", values),
            ("yaml", yaml),
        ];
        let fuzz = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz");
        assert_eq!(fs::read_dir(fuzz.join("targets")).unwrap().count(), targets.len());
        for (name, target) in targets {
            for seed in fs::read_dir(fuzz.join("seeds").join(name)).unwrap().map(|entry| entry.unwrap().path()) {
                println!("{}", seed.display());
                target(&fs::read(seed).unwrap());
            }
        }
    }
}
