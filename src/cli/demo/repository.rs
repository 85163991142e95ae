//! The demo's git repository: a clone to commit in, and the bare repository that it pushes to.

use std::path::{Path, PathBuf};

use git2::{RepositoryInitOptions, Signature};

use crate::cli::Failure;
use crate::cli::manifest::DEFAULT_FILE;

const BRANCH: &str = "refs/heads/main";

pub struct Repository {
    clone: git2::Repository,
    pub work_tree: PathBuf,
    pub origin: String,
}

impl Repository {
    pub fn create(dir: &Path) -> Result<Self, Failure> {
        let (work_tree, origin) = (dir.join("lab"), dir.join("origin.git").display().to_string());
        git2::Repository::init_opts(&origin, RepositoryInitOptions::new().bare(true).initial_head(BRANCH))?;
        let clone = git2::Repository::init_opts(
            &work_tree,
            RepositoryInitOptions::new().initial_head(BRANCH).origin_url(&origin),
        )?;
        let mut config = clone.config()?;
        config.set_str("branch.main.remote", "origin")?;
        config.set_str("branch.main.merge", BRANCH)?;
        Ok(Self { clone, work_tree, origin })
    }

    /// Returns the commit's id.
    pub fn commit(&self, subject: &str, manifest: &str) -> Result<String, Failure> {
        std::fs::write(self.work_tree.join(DEFAULT_FILE), manifest)?;
        let mut index = self.clone.index()?;
        index.add_path(Path::new(DEFAULT_FILE))?;
        index.write()?;
        let tree = self.clone.find_tree(index.write_tree()?)?;
        let parent = self.clone.head().and_then(|head| head.peel_to_commit()).ok();
        let author = Signature::now("labform demo", "demo@example.org")?;
        Ok(self.clone.commit(Some("HEAD"), &author, &author, subject, &tree, &Vec::from_iter(&parent))?.to_string())
    }

    pub fn push(&self) -> Result<(), Failure> {
        Ok(self.clone.find_remote("origin")?.push(&[BRANCH], None)?)
    }
}
