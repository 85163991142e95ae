//! The files that a lab lists, out of a commit.

use std::path::Path;

use git2::{Commit, FileMode, ObjectType, Oid, Repository, TreeEntry};

use crate::model::files::Files;
use crate::source::folder::{self, Item, Tree};

/// Longer than any path.
const MAX_LINK_BYTES: usize = 4096;

/// `lab_file` starts at the top of the repository. An error means that the repository is damaged.
pub fn read_files(
    repository: &Repository,
    commit: &Commit,
    lab_file: &Path,
    content: &[u8],
) -> Result<Files, git2::Error> {
    let home: Vec<String> = lab_file.parent().into_iter().flatten().map(|name| name.to_string_lossy().into()).collect();
    let mut tree = CommitTree { repository, top: commit.tree_id(), damage: None };
    let files = folder::read(&mut tree, &home, content);
    tree.damage.map_or(Ok(files), Err)
}

struct CommitTree<'a> {
    repository: &'a Repository,
    top: Oid,
    damage: Option<git2::Error>,
}

impl CommitTree<'_> {
    fn entry(&self, path: &[String]) -> Result<Option<TreeEntry<'static>>, git2::Error> {
        let mut found: Option<TreeEntry> = None;
        for name in path {
            let folder = self.repository.find_tree(found.as_ref().map_or(self.top, TreeEntry::id))?;
            found = folder.get_name_bytes(name.as_bytes()).map(|entry| entry.to_owned());
            if found.is_none() {
                break;
            }
        }
        Ok(found)
    }

    /// Of something that is known to be there.
    fn id(&self, path: &[String]) -> Result<Oid, git2::Error> {
        Ok(self.entry(path)?.map_or(self.top, |entry| entry.id()))
    }

    fn noting_damage<T>(&mut self, read: impl FnOnce(&Self) -> Result<T, git2::Error>) -> Result<T, String> {
        read(self).map_err(|error| self.damage.insert(error).message().to_owned())
    }
}

impl Tree for CommitTree<'_> {
    fn look_up(&mut self, path: &[String]) -> Result<Item, String> {
        self.noting_damage(|tree| {
            let Some(entry) = tree.entry(path)? else { return Ok(Item::Absent) };
            let size = || Ok::<_, git2::Error>(tree.repository.odb()?.read_header(entry.id())?.0);
            Ok(match entry.kind() {
                Some(ObjectType::Tree) => Item::Folder,
                Some(ObjectType::Commit) => Item::Submodule,
                _ if entry.filemode() != i32::from(FileMode::Link) => Item::File { bytes: size()? as u64 },
                _ if size()? > MAX_LINK_BYTES => Item::Other("a link to no path"),
                _ => Item::Link(String::from_utf8_lossy(tree.repository.find_blob(entry.id())?.content()).into()),
            })
        })
    }

    fn names(&mut self, folder: &[String]) -> Result<Vec<String>, String> {
        self.noting_damage(|tree| {
            let folder = tree.repository.find_tree(tree.id(folder)?)?;
            Ok(folder.iter().map(|entry| String::from_utf8_lossy(entry.name_bytes()).into()).collect())
        })
    }

    fn read(&mut self, file: &[String]) -> Result<Vec<u8>, String> {
        self.noting_damage(|tree| Ok(tree.repository.find_blob(tree.id(file)?)?.content().to_vec()))
    }
}
