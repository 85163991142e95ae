//! A git repository to push to, without the git program.

use std::path::PathBuf;

use git2::{Oid, RepositoryInitOptions, Signature};

use super::scratch;

const BRANCH: &str = "refs/heads/main";

/// A clone, and the bare repository that it pushes its branch `main` to.
pub struct Repository {
    clone: git2::Repository,
    origin: PathBuf,
}

impl Repository {
    pub fn create() -> Self {
        let origin = scratch().join("lab.git");
        let init =
            |path| git2::Repository::init_opts(path, RepositoryInitOptions::new().bare(true).initial_head("main"));
        init(origin.clone()).unwrap();
        Self { clone: init(scratch()).unwrap(), origin }
    }

    /// The bare repository's path, for `--git`.
    pub fn url(&self) -> &str {
        self.origin.to_str().unwrap()
    }

    /// Commits files over those of the last commit, and returns the commit's id. `lab.manifest()` is the usual content.
    pub fn commit(&self, message: &str, files: &[(&str, &str)]) -> String {
        let git = &self.clone;
        let parent = git.find_reference(BRANCH).and_then(|branch| branch.peel_to_commit()).ok();
        let empty = || git.treebuilder(None).unwrap().write().unwrap();
        let base = git.find_tree(parent.as_ref().map_or_else(empty, git2::Commit::tree_id)).unwrap();
        let mut update = git2::build::TreeUpdateBuilder::new();
        for (path, content) in files {
            update.upsert(*path, git.blob(content.as_bytes()).unwrap(), git2::FileMode::Blob);
        }
        let tree = git.find_tree(update.create_updated(git, &base).unwrap()).unwrap();
        let author = Signature::now("test", "test@example.org").unwrap();
        git.commit(Some(BRANCH), &author, &author, message, &tree, parent.as_ref().as_slice()).unwrap().to_string()
    }

    /// Moves the clone's branch back to a commit, so that the next push needs force.
    pub fn reset(&self, commit: &str) {
        self.clone.reference(BRANCH, Oid::from_str(commit).unwrap(), true, "reset").unwrap();
    }

    pub fn push(&self) {
        self.send(BRANCH);
    }

    pub fn force_push(&self) {
        self.send(&format!("+{BRANCH}"));
    }

    fn send(&self, source: &str) {
        self.clone.remote_anonymous(self.url()).unwrap().push(&[format!("{source}:{BRANCH}")], None).unwrap();
    }
}
