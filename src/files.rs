//! Files that hold credentials, and the directory in which labform keeps its own.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// `LABFORM_CONFIG_DIR`, or `labform` in the user's configuration directory. It may not exist yet.
pub fn config_dir() -> io::Result<PathBuf> {
    let named = |variable: &str| std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user = || named("XDG_CONFIG_HOME").or_else(|| Some(std::env::home_dir()?.join(".config")));
    let found = named("LABFORM_CONFIG_DIR").or_else(|| Some(user()?.join("labform")));
    found.ok_or_else(|| io::Error::other("there is no home directory: set LABFORM_CONFIG_DIR"))
}

/// Replaces the file in one step, with mode 600. Missing directories are made, with mode 700.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}
