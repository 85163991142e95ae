//! The crate's structure: a module imports only from the layers above it, and no files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

const SHARED: &[&str] = &["base", "model"];

/// In order. A module with a list may import only those.
const LAYERS: [(&str, Option<&[&str]>); 19] = [
    ("base", None),
    ("model", None),
    ("manifest", None),
    ("expand", None),
    ("plan", None),
    ("backup", None),
    ("inspect", None),
    ("draft", None),
    ("report", Some(SHARED)),
    ("files", Some(SHARED)),
    ("source", Some(SHARED)),
    ("kubernetes", Some(SHARED)),
    ("proxmox", Some(SHARED)),
    ("providers", None),
    ("reconcile", None),
    ("watch", None),
    ("sandbox", Some(&["base", "manifest"])),
    ("cli", None),
    ("fuzz", None),
];
/// Down to `report`, a module has no network, files, clock or randomness.
const PURE_LAYERS: usize = 9;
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

/// A module is a folder, or one file.
fn sources_of(module: &str) -> Vec<(PathBuf, String)> {
    let file = src().join(format!("{module}.rs"));
    fs::read_to_string(&file).map_or_else(|_| sources(&src().join(module)), |text| vec![(file, text)])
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
        for (file, text) in sources_of(module) {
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

/// The verifier shares nothing with the phases that it checks, and each phase uses only those before it.
#[test]
fn the_planners_phases_import_only_what_they_may() {
    let phases: [(&str, &[&str]); 5] = [
        ("facts", &["inputs"]),
        ("propose", &["facts"]),
        ("policy", &["facts", "propose"]),
        ("order", &["facts", "propose"]),
        ("verify", &["inputs"]),
    ];
    let (root, files) = (src(), sources(&src()));
    let modules =
        modules(files.iter().map(|(file, text)| (file.strip_prefix(&root).unwrap().to_str().unwrap(), text.as_str())));
    for (phase, allowed) in phases {
        let inside = modules.iter().filter(|(from, _)| from.starts_with(&["plan".to_owned(), phase.to_owned()]));
        let targets =
            inside.flat_map(|(from, references)| references.paths.iter().map(|path| resolve(&modules, from, path)));
        let used: BTreeSet<String> =
            targets.filter(|to| to[0] == "plan").filter_map(|to| to.get(1).cloned()).filter(|to| to != phase).collect();
        assert_eq!(Vec::from_iter(&used), allowed, "{phase}");
    }
}

/// A Rust path, such as `["source", "git", "clone"]`.
type Segments = Vec<String>;

/// The paths that one file names.
#[derive(Default)]
struct References {
    paths: Vec<Segments>,
    /// What each name from a `use` stands for.
    imported: BTreeMap<String, Segments>,
}

impl References {
    /// Reads tokens instead of syntax, so that paths inside macro calls count. `prefix` is what precedes a `use` group.
    fn scan(&mut self, tokens: TokenStream, prefix: &[String]) {
        let is_punct = |token: &TokenTree, c: char| matches!(token, TokenTree::Punct(punct) if punct.as_char() == c);
        let tokens = Vec::from_iter(tokens);
        let (mut rest, mut is_use) = (&tokens[..], !prefix.is_empty());
        while let [first, tail @ ..] = rest {
            rest = tail;
            match first {
                TokenTree::Group(group) => self.scan(group.stream(), &[]),
                TokenTree::Ident(word) if word == "use" => is_use = matches!(rest.first(), Some(TokenTree::Ident(_))),
                TokenTree::Ident(word) => {
                    let mut path = [prefix, &[word.to_string()]].concat();
                    while let [one, two, next, tail @ ..] = rest
                        && is_punct(one, ':')
                        && is_punct(two, ':')
                    {
                        rest = tail;
                        match next {
                            TokenTree::Ident(word) => path.push(word.to_string()),
                            TokenTree::Group(group) => {
                                self.scan(group.stream(), &path);
                                path.clear();
                            }
                            _ => {}
                        }
                    }
                    if is_use && let Some(name) = path.iter().rfind(|segment| *segment != "self") {
                        let name = match rest {
                            [TokenTree::Ident(word), alias, tail @ ..] if word == "as" => {
                                rest = tail;
                                alias.to_string()
                            }
                            _ => name.clone(),
                        };
                        self.imported.insert(name, path.clone());
                    }
                    // A single word is a variable or a keyword, or its `use` has been counted.
                    self.paths.extend((path.len() > 1).then_some(path));
                }
                token => is_use &= !is_punct(token, ';'),
            }
        }
    }
}

/// The module that defines what `path` names in the module `from`, through any re-exports. For another crate's item it
/// is the module that imports it.
fn resolve(modules: &BTreeMap<Segments, References>, from: &[String], path: &[String]) -> Segments {
    let [first, rest @ ..] = path else { return from.to_vec() };
    let child = [from, &path[..1]].concat();
    match (first.as_str(), modules.get(from).and_then(|module| module.imported.get(first))) {
        ("crate", _) => resolve(modules, &[], rest),
        ("super", _) => resolve(modules, &from[..from.len() - 1], rest),
        ("self", _) => resolve(modules, from, rest),
        _ if modules.contains_key(&child) => resolve(modules, &child, rest),
        (_, Some(target)) if target[0] != *first => resolve(modules, from, &[target, rest].concat()),
        _ => from.to_vec(),
    }
}

fn modules<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> BTreeMap<Segments, References> {
    let mut modules = BTreeMap::<Segments, References>::new();
    for (file, text) in files {
        let segments = file.trim_end_matches(".rs").split('/').filter(|segment| !["mod", "lib"].contains(segment));
        modules.entry(segments.map(str::to_owned).collect()).or_default().scan(text.parse().unwrap(), &[]);
    }
    modules
}

/// The imports that are part of a circle, as `importer -> imported`. Files are named from `src/`.
///
/// A parent calls its children and they use its types, so those imports do not count. All others are compared between
/// siblings, where a folder stands for every file in it. That also finds a circle that passes through a `mod.rs`.
fn circular_imports<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let modules = modules(files);
    let mut edges = BTreeSet::new();
    for (from, references) in &modules {
        for to in references.paths.iter().map(|path| resolve(&modules, from, path)) {
            if let Some(fork) = from.iter().zip(&to).position(|(one, other)| one != other) {
                let import = format!("{} -> {}", from.join("/"), to.join("/"));
                edges.insert((from[..=fork].to_vec(), to[..=fork].to_vec(), import));
            }
        }
    }
    let leads_to = |start: &Segments, goal: &Segments| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(module) = pending.pop() {
            pending.extend(edges.iter().filter(|(from, to, _)| from == module && seen.insert(to)).map(|(_, to, _)| to));
        }
        seen.contains(goal)
    };
    edges.iter().filter(|(from, to, _)| leads_to(to, from)).map(|(.., import)| import.clone()).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let (root, files) = (src(), sources(&src()));
    let named = files.iter().map(|(file, text)| (file.strip_prefix(&root).unwrap().to_str().unwrap(), text.as_str()));
    let imports = circular_imports(named);
    assert!(imports.is_empty(), "move what these files share to a file of its own:\n{}", imports.join("\n"));
}

#[test]
fn a_circle_is_found_however_the_import_is_written() {
    let circle_with = |b: &str| {
        let parent = "mod a; mod b; pub use self::a::A as Renamed; struct Shared(a::A, b::B);";
        circular_imports([("m/mod.rs", parent), ("m/a.rs", "use super::{Shared, b::B};"), ("m/b.rs", b)])
    };
    for b in [
        "use super::a;",
        "use super::a::*;",
        "use crate::m::{Shared, a::{self, A}};",
        "use super::Renamed;",
        "use crate::m; fn f() { m::a::g() }",
        "fn f() { json!({\"key\": super::a::VALUE}); }",
    ] {
        assert_eq!(circle_with(b), ["m/a -> m/b", "m/b -> m/a"], "{b}");
    }
    for b in ["use super::Shared;", "// super::a::A\nconst TEXT: &str = \"super::a::A\";", "use other::a::A;"] {
        assert_eq!(circle_with(b), [""; 0], "{b}");
    }
}

#[test]
fn a_circle_is_found_through_several_files_and_a_folder() {
    let files = [
        ("a.rs", "use crate::b::B;"),
        ("b.rs", "use crate::c::C; use crate::leaf::Leaf;"),
        ("c/mod.rs", "mod inner; pub struct C;"),
        ("c/inner.rs", "use crate::a::A;"),
        ("leaf.rs", ""),
    ];
    assert_eq!(circular_imports(files), ["a -> b", "b -> c", "c/inner -> a"]);
}
