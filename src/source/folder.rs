//! Reads the files that a lab lists, from a folder on disk or from a commit.
//!
//! It follows links itself, one name at a time, so that no path can leave the repository.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::model::files::{self, File, Files, MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES, Unreadable};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// For the whole lab. It also ends a walk through links that lead in a circle.
const MAX_LOOKUPS: usize = 20_000;
const MAX_DEPTH: usize = 16;
const EXTENSIONS: [&str; 3] = [".yaml", ".yml", ".json"];

/// A repository. Each path given to it starts at its top, and only the last name can be a link.
pub trait Tree {
    fn look_up(&mut self, path: &[String]) -> Result<Item, String>;
    fn names(&mut self, folder: &[String]) -> Result<Vec<String>, String>;
    /// At most one byte more than `MAX_FILE_BYTES`.
    fn read(&mut self, file: &[String]) -> Result<Vec<u8>, String>;
}

pub enum Item {
    File {
        bytes: u64,
    },
    Folder,
    Link(String),
    Absent,
    Submodule,
    /// Such as "not a regular file".
    Other(&'static str),
}

/// `home` is the folder of lab.yaml, and `lab` its content.
pub fn read(tree: &mut dyn Tree, home: &[String], lab: &[u8]) -> Files {
    let mut walk = Walk { tree, lookups: 0, bytes: 0 };
    let read = |listed: String| {
        let mut found = Vec::new();
        let outcome = walk.add(home, &listed, &tidy(&listed), 0, &mut found).and_then(|()| match found.is_empty() {
            true => Err(unreadable(
                format!("{listed} has no .yaml, .yml or .json file"),
                "add one, or take it off the list",
            )),
            false => Ok(found),
        });
        (listed, outcome)
    };
    files::listed(lab).into_iter().map(read).collect()
}

struct Walk<'a> {
    tree: &'a mut dyn Tree,
    lookups: usize,
    bytes: u64,
}

impl Walk<'_> {
    /// Adds the file at `path`, or the files below it. `name` is what messages call it.
    fn add(
        &mut self,
        from: &[String],
        path: &str,
        name: &str,
        depth: usize,
        found: &mut Vec<File>,
    ) -> Result<(), Unreadable> {
        let shown = if name.is_empty() { "." } else { name };
        let failed =
            |reason: String| unreadable(format!("cannot read {shown}: {reason}"), "check the file and its rights");
        let (place, item) = self.resolve(from, path, shown)?;
        match item {
            Item::Folder if depth >= MAX_DEPTH => Err(limit(
                format!("{shown} is deeper than the limit of {MAX_DEPTH} folders"),
                "look for a link to a folder above it",
            )),
            Item::Folder => {
                let mut names = self.tree.names(&place).map_err(failed)?;
                // Such as .sops.yaml, and what editors keep beside an open file.
                names.retain(|name| !name.starts_with('.'));
                names.sort();
                names
                    .iter()
                    .try_for_each(|inner| self.add(&place, inner, &tidy(&format!("{name}/{inner}")), depth + 1, found))
            }
            Item::Submodule => {
                Err(unreadable(format!("{shown} is in a submodule"), "copy its files into this repository"))
            }
            _ if depth > 0 && !EXTENSIONS.iter().any(|ending| path.to_ascii_lowercase().ends_with(ending)) => Ok(()),
            Item::File { .. } if found.len() >= MAX_FILES => {
                Err(limit(format!("{shown} passes the limit of {MAX_FILES} files"), "put several objects in one file"))
            }
            Item::File { bytes } => {
                let too_large = || {
                    limit(
                        format!("{shown} is larger than the limit of {MAX_FILE_BYTES} bytes"),
                        "split it, or install it as an add-on",
                    )
                };
                if bytes > MAX_FILE_BYTES as u64 {
                    return Err(too_large());
                }
                self.bytes += bytes;
                if self.bytes > MAX_TOTAL_BYTES as u64 {
                    let message =
                        format!("{shown} takes the lab's files past the limit of {} MiB", MAX_TOTAL_BYTES >> 20);
                    return Err(limit(message, "leave applications to Argo CD or Flux"));
                }
                let content: Arc<[u8]> = self.tree.read(&place).map_err(failed)?.into();
                if content.len() > MAX_FILE_BYTES {
                    return Err(too_large());
                }
                found.push(File { name: name.to_owned(), content });
                Ok(())
            }
            Item::Other(what) => {
                Err(unreadable(format!("{shown} is {what}"), "name a file or a folder of this repository"))
            }
            Item::Absent | Item::Link(_) => Err(unreadable(
                format!("{shown} does not exist"),
                "a path starts at the folder of lab.yaml, and under git the file must be committed",
            )),
        }
    }

    /// Where a path leads, and what is there.
    fn resolve(&mut self, from: &[String], path: &str, shown: &str) -> Result<(Vec<String>, Item), Unreadable> {
        let outside = |how: &str| Unreadable {
            code: "outside-repository",
            message: format!("{shown} leaves the repository{how}"),
            fix: "keep the file in the repository of lab.yaml, and lead to it by relative paths".to_owned(),
        };
        let parts = |path: &str| path.split('/').map(str::to_owned).collect::<VecDeque<_>>();
        if path.starts_with('/') {
            return Err(outside(""));
        }
        let (mut place, mut item, mut rest, mut links) = (from.to_vec(), Item::Folder, parts(path), 0);
        while let Some(part) = rest.pop_front() {
            let how = if links > 0 { ", by a link" } else { "" };
            match part.as_str() {
                "" | "." => {}
                _ if matches!(item, Item::Submodule) => break,
                _ if !matches!(item, Item::Folder) => return Ok((place, Item::Absent)),
                ".." => drop(place.pop().ok_or_else(|| outside(how))?),
                // It is in no commit, and can hold credentials.
                _ if part.eq_ignore_ascii_case(".git") => return Err(outside(how)),
                _ => {
                    self.lookups += 1;
                    if self.lookups > MAX_LOOKUPS {
                        let message = format!("the listed folders hold more than the limit of {MAX_LOOKUPS} names");
                        return Err(limit(message, "list a folder that holds only manifests"));
                    }
                    place.push(part);
                    item = self.tree.look_up(&place).map_err(|reason| {
                        unreadable(format!("cannot read {shown}: {reason}"), "check the path and its rights")
                    })?;
                }
            }
            if let Item::Link(target) = &item {
                links += 1;
                if target.starts_with('/') {
                    return Err(outside(", by a link to an absolute path"));
                } else if links > MAX_LINKS {
                    return Err(unreadable(format!("the links at {shown} lead in a circle"), "remove one of them"));
                }
                place.pop();
                rest = parts(target).into_iter().chain(rest).collect();
                item = Item::Folder;
            }
        }
        Ok((place, item))
    }
}

/// `./manifests/` and `manifests` name the same files.
fn tidy(path: &str) -> String {
    path.split('/').filter(|part| !["", "."].contains(part)).collect::<Vec<_>>().join("/")
}

fn unreadable(message: String, fix: &str) -> Unreadable {
    Unreadable { code: "unreadable", message, fix: fix.to_owned() }
}

fn limit(message: String, fix: &str) -> Unreadable {
    Unreadable { code: "limit", ..unreadable(message, fix) }
}
