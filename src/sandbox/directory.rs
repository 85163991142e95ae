//! The sandbox's directory. It may hold a user's files too, so only the names listed here are ever written or deleted.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Error;

pub const ENV: &str = "env";
pub const KUBECONFIG: &str = "kubeconfig";
pub const AUDIT_LOG: &str = "kubernetes-audit.log";
pub const PROXMOX_CA: &str = "proxmox-ca.pem";
pub const PROXMOX_LOG: &str = "proxmox-requests.log";
pub const API_SERVER_LOG: &str = "kube-apiserver.log";
pub const ETCD_LOG: &str = "etcd.log";
/// `env` comes first, since its presence says that the sandbox is ready.
const FILES: [&str; 7] = [ENV, KUBECONFIG, AUDIT_LOG, PROXMOX_CA, PROXMOX_LOG, API_SERVER_LOG, ETCD_LOG];
/// Holds the lock and the servers' data, and marks the files above as ours.
const PRIVATE: &str = ".labform-sandbox";

/// Locked until dropped.
pub struct Directory {
    root: PathBuf,
    _lock: File,
}

impl Directory {
    /// Takes the directory, and clears what an earlier sandbox left in it.
    pub fn claim(path: &Path) -> Result<Self, Error> {
        fs::create_dir_all(path).map_err(Error::file("create the directory", path))?;
        let root = std::path::absolute(path).map_err(Error::file("find", path))?;
        let private = root.join(PRIVATE);
        let files = FILES.map(|name| root.join(name));
        if let Some(foreign) = files.iter().find(|file| file.symlink_metadata().is_ok() && !private.is_dir()) {
            return Err(Error::ForeignFile(foreign.clone()));
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&private).map_err(Error::file("create", &private))?;
        let lock_path = private.join("lock");
        let lock = File::create(&lock_path).map_err(Error::file("create", &lock_path))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::DirectoryInUse(root)),
            Err(TryLockError::Error(error)) => return Err(Error::file("lock", &lock_path)(error)),
        }
        for file in &files {
            unless_missing(fs::remove_file(file)).map_err(Error::file("delete", file))?;
        }
        let directory = Self { root, _lock: lock };
        recreate(&directory.scratch())?;
        Ok(directory)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// For keys and data that end with the sandbox.
    pub fn scratch(&self) -> PathBuf {
        self.root.join(PRIVATE).join("run")
    }

    /// Writes a file that only its owner can read, and that appears whole.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf, Error> {
        let (draft, path) = (self.scratch().join("draft"), self.path(name));
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .and_then(|()| fs::rename(&draft, &path))
            .map_err(Error::file("write", &path))?;
        Ok(path)
    }
}

impl Drop for Directory {
    /// The logs stay. What cannot be deleted now is deleted by the next start.
    fn drop(&mut self) {
        fs::remove_file(self.path(ENV)).ok();
        fs::remove_dir_all(self.scratch()).ok();
    }
}

/// Makes an empty directory in the place of one of ours.
pub fn recreate(path: &Path) -> Result<(), Error> {
    remove(path)?;
    fs::create_dir_all(path).map_err(Error::file("create", path))
}

/// Deletes a directory of ours, if it exists.
pub fn remove(path: &Path) -> Result<(), Error> {
    unless_missing(fs::remove_dir_all(path)).map_err(Error::file("delete", path))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// `export` lines that any POSIX shell reads back unchanged.
pub fn exports(variables: &[(&str, String)]) -> String {
    variables.iter().map(|(name, value)| format!("export {name}={}\n", shell_quoted(value))).collect()
}

pub fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_an_exported_value_back_unchanged() {
        let value = "it's $HOME `id` \"a\\b\"!\n*";
        let script = exports(&[("VALUE", value.to_owned())]) + "printf %s \"$VALUE\"";
        let output = std::process::Command::new("/bin/sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), value);
    }

    #[test]
    fn a_users_file_under_one_of_our_names_is_refused_and_kept() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join(KUBECONFIG), "mine").unwrap();
        for _ in 0..2 {
            assert!(matches!(Directory::claim(root.path()), Err(Error::ForeignFile(_))));
        }
        assert_eq!(fs::read_to_string(root.path().join(KUBECONFIG)).unwrap(), "mine");
    }
}
