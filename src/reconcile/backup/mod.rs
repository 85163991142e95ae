//! Taking a backup, and opening one. Nothing is paused for it.

mod encryption;

use std::io::ErrorKind;
use std::path::Path as FilePath;
use std::time::Duration;

use jiff::Timestamp;

pub use self::encryption::{Recipients, shown};
use crate::backup::{format, select};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::files::write_private;
use crate::kubernetes::Kubernetes;
use crate::model::backup::Backup;
use crate::model::kind::Kind;
use crate::model::live::Live;
use crate::model::record::LastBackup;

const MOST_READS: u32 = 8;
const PAUSE: Duration = Duration::from_millis(250);

/// Each kind is listed on its own, so it reads until two readings agree.
pub async fn take(kubernetes: &Kubernetes, lab: &str, namespace: &str) -> Result<Backup, Diagnostic> {
    let mut previous = None;
    for reads in 0..MOST_READS {
        tokio::time::sleep(PAUSE * reads.saturating_sub(1)).await;
        let taken_at = Timestamp::now();
        let (live, record) = tokio::join!(kubernetes.observe_for_backup(namespace), kubernetes.record(lab, namespace));
        check_complete(&live, namespace)?;
        let record = record.map_err(|error| unreadable(format!("cannot read the lab's Lease: {error}")))?;
        let objects = select::select(&live, lab, namespace)?;
        let (lab, namespace, server) = (lab.to_owned(), namespace.to_owned(), kubernetes.identity().cloned());
        let backup = Backup { lab, namespace, taken_at, server, record, objects };
        let fingerprint = Some(select::fingerprint(backup.all()));
        if std::mem::replace(&mut previous, fingerprint) == previous {
            return Ok(backup);
        }
    }
    let message = format!("the lab's objects changed between each two of {MOST_READS} readings");
    Err(Diagnostic::error("backup-failed", &Path::root(), message).with_fix("try again when its machines have settled"))
}

fn unreadable(message: String) -> Diagnostic {
    Diagnostic::error("kubernetes-unreadable", &Path::root(), message)
}

fn check_complete(live: &Live, namespace: &str) -> Result<(), Diagnostic> {
    // Secrets are what restricted credentials lack on purpose, so they are named first.
    let mut kinds = [Kind::Secret].into_iter().chain(Backup::KINDS);
    let Some((kind, reason)) = kinds.find_map(|kind| Some((kind, live.failure(&[kind])?))) else { return Ok(()) };
    let fix = format!(
        "a backup needs credentials that may list all that it holds in {namespace}, Secrets included. \
         Those of `labform install` may not"
    );
    Err(unreadable(format!("cannot list {} for a backup: {reason}", kind.api().plural)).with_fix(fix))
}

/// Refuses to replace anything but an earlier backup, such as the key or the manifest.
pub fn check_destination(file: &FilePath) -> Result<(), Diagnostic> {
    let is_free = match file.metadata() {
        Ok(found) if found.is_file() => {
            encryption::read_start(file, 64).is_ok_and(|start| start.is_empty() || encryption::is_encrypted(&start))
        }
        Ok(_) => false,
        Err(error) if error.kind() == ErrorKind::NotFound => file != FilePath::new("-") && file.file_name().is_some(),
        Err(error) => return Err(unwritable(file, &error)),
    };
    let message = format!("{} is neither a new file nor an earlier backup", shown(file));
    let refusal = Diagnostic::error("backup-failed", &Path::root(), message).with_fix("name a new file");
    if is_free { Ok(()) } else { Err(refusal) }
}

fn unwritable(file: &FilePath, error: &std::io::Error) -> Diagnostic {
    Diagnostic::error("backup-failed", &Path::root(), format!("cannot write {}: {error}", shown(file)))
}

/// Returns the file's size.
pub fn save(backup: &Backup, recipients: &Recipients, file: &FilePath) -> Result<usize, Diagnostic> {
    check_destination(file)?;
    let encrypted = recipients.encrypt(&format::write(backup)?);
    encrypted
        .and_then(|bytes| write_private(file, &bytes).map(|()| bytes.len()))
        .map_err(|error| unwritable(file, &error))
}

/// Notes it on the lab's Lease, for `status`.
pub async fn note(kubernetes: &Kubernetes, backup: &Backup) -> Result<(), Diagnostic> {
    let last = LastBackup { at: Some(backup.taken_at), failure: None };
    kubernetes.note_backup(&backup.lab, &backup.namespace, &last).await.map_err(|error| {
        Diagnostic::warning(
            "backup-unrecorded",
            &Path::root(),
            format!("`status` will not know of this backup: {error}"),
        )
    })
}

pub fn open(file: &FilePath, identity: &FilePath) -> Result<Backup, Diagnostic> {
    format::read(&shown(file), &encryption::decrypt(file, identity)?)
}
