//! The layers of the crate: a module imports only from those above it.

use std::fs;
use std::path::{Path, PathBuf};

const SHARED: &[&str] = &["base", "model"];

/// In order. A module with a list may import only those.
const LAYERS: [(&str, Option<&[&str]>); 16] = [
    ("base", None),
    ("model", None),
    ("manifest", None),
    ("expand", None),
    ("plan", None),
    ("inspect", None),
    ("draft", None),
    ("report", Some(SHARED)),
    ("source", Some(SHARED)),
    ("kubernetes", Some(SHARED)),
    ("proxmox", Some(SHARED)),
    ("reconcile", None),
    ("watch", None),
    ("sandbox", Some(&["base", "manifest"])),
    ("cli", None),
    ("fuzz", None),
];
/// Down to `report`, a module has no network, files, clock or randomness.
const PURE_LAYERS: usize = 8;
const IMPURE: [&str; 11] = [
    "tokio::",
    "kube::",
    "reqwest::",
    "git2::",
    "fastrand",
    "std::fs",
    "std::env",
    "std::process",
    "Instant",
    "SystemTime",
    "::now()",
];

/// Each source file under a folder, without its tests.
fn sources(dir: &Path) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.extension() {
        None => sources(&path),
        Some(extension) if extension == "rs" => {
            let text = fs::read_to_string(&path).unwrap();
            vec![(path, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned())]
        }
        Some(_) => Vec::new(),
    };
    paths.filter(|path| path.file_stem().unwrap() != "tests").flat_map(read).collect()
}

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The modules that a text names after `crate::`, alone or in braces.
fn imports(text: &str) -> Vec<&str> {
    let word = |text: &'_ str| text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    let mut modules = Vec::new();
    for rest in text.split("crate::").skip(1) {
        let names = rest
            .strip_prefix('{')
            .map_or(vec![rest], |group| group.split('}').next().unwrap().split(',').map(str::trim).collect());
        modules.extend(names.into_iter().map(|name| &name[..word(name)]).filter(|name| !name.is_empty()));
    }
    modules
}

#[test]
fn every_module_has_a_layer() {
    for dir in fs::read_dir(src()).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()) {
        assert!(LAYERS.iter().any(|(name, _)| dir.ends_with(name)), "{} has no layer", dir.display());
    }
}

#[test]
fn a_module_imports_only_from_above() {
    assert_eq!(imports("use crate::{a, b::c};\ncrate::d::e();"), ["a", "b", "d"]);
    for (depth, (module, only)) in LAYERS.iter().enumerate() {
        let above: Vec<&str> = LAYERS[..depth].iter().map(|layer| layer.0).collect();
        for (file, text) in sources(&src().join(module)) {
            for import in imports(&text).into_iter().filter(|import| import != module) {
                assert!(only.unwrap_or(&above).contains(&import), "{} imports {import}", file.display());
            }
        }
    }
}

#[test]
fn the_upper_layers_are_pure() {
    for (file, text) in LAYERS[..PURE_LAYERS].iter().flat_map(|(module, _)| sources(&src().join(module))) {
        assert_eq!(IMPURE.iter().find(|name| text.contains(*name)), None, "in {}", file.display());
    }
}
