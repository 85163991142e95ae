//! The types and helpers that every other module shares: paths, diagnostics, units and YAML.

pub mod address;
pub mod age_keys;
pub mod credentials;
pub mod diagnostic;
pub mod digest;
pub mod footprint;
pub mod json;
pub mod path;
#[cfg(test)]
pub mod samples;
pub mod secret;
pub mod sops;
pub mod text;
pub mod units;
pub mod version;
pub mod yaml;

/// Property tests run the same cases every time.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(20_260_101), failure_persistence: None, ..Config::default() }
}

/// For a mutex that guards nothing which a panic could leave half changed.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
