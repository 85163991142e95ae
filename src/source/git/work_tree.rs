//! The history of a file in a git checkout.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use git2::{ErrorCode, Repository};

use super::commit::{self, Entry};
use super::{format, tree};
use crate::model::files::Files;
use crate::model::revision::Revision;
use crate::source::{Error, file};

/// A lab.yaml and the files that it lists, as of a revision such as `HEAD~1` or `origin/main`. `None` if that commit does
/// not have it.
pub fn read_revision(file: &Path, revision: &str) -> Result<Option<(Vec<u8>, Files)>, Error> {
    let failed = |reason: String| Error::Read { location: format!("{} as of {revision}", file.display()), reason };
    let (repository, path) = locate(file).map_err(failed)?;
    let commit = repository.revparse_single(revision).and_then(|object| object.peel_to_commit()).map_err(|error| {
        failed(match error.code() {
            ErrorCode::NotFound => "the repository has no such revision: check its spelling, or fetch it".into(),
            _ => error.message().into(),
        })
    })?;
    match commit::entry(&repository, &commit, &path).map_err(|error| failed(error.message().into()))? {
        Entry::File(bytes) => {
            let files = tree::read_files(&repository, &commit, &path, &bytes)
                .map_err(|error| failed(error.message().into()))?;
            Ok(Some((bytes, files)))
        }
        Entry::Absent => Ok(None),
        Entry::Unusable(reason) => Err(failed(reason)),
    }
}

/// HEAD, if `content` and `files` are what it holds, and else their hash.
pub fn describe_file(file: &Path, content: &[u8], files: &Files) -> Revision {
    let by_library = || {
        let (repository, path) = locate(file).ok()?;
        let head = repository.head().ok()?.peel_to_commit().ok()?;
        let entry = commit::entry(&repository, &head, &path).ok()?;
        let is_same = matches!(entry, Entry::File(bytes) if bytes == content)
            && tree::read_files(&repository, &head, &path, content).is_ok_and(|committed| committed == *files);
        is_same.then(|| commit::revision(&head))
    };
    // Starting libgit2 loads the system's certificates, which takes as long as all the rest of a small plan.
    let committed = match file.canonicalize().ok().and_then(|file| ask_git(&file)) {
        Some(answer) if files.is_empty() => head_if_it_holds(&answer, content),
        Some(answer) => head_if_it_holds(&answer, content).and_then(|_| by_library()),
        None => by_library(),
    };
    committed.unwrap_or_else(|| file::revision(content, files))
}

/// HEAD, and then the file in it, each as `ID TYPE SIZE`, its bytes and a line end. None if git cannot be run.
fn ask_git(file: &Path) -> Option<Vec<u8>> {
    if !file.ancestors().any(|top| top.join(".git").exists()) {
        return Some(Vec::new());
    }
    let mut git = Command::new("git");
    git.args(["cat-file", "--batch"]).current_dir(file.parent()?).env("GIT_NO_LAZY_FETCH", "1");
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let question = format!("HEAD\nHEAD:./{}\n", file.file_name().unwrap_or_default().to_string_lossy());
    git.stdin.take().map(|mut stdin| stdin.write_all(question.as_bytes()));
    git.wait_with_output().ok().filter(|output| output.status.success()).map(|output| output.stdout)
}

fn head_if_it_holds(mut answer: &[u8], content: &[u8]) -> Option<Revision> {
    let mut next = |kind: &str| {
        let (header, rest) = answer.split_at(answer.iter().position(|byte| *byte == b'\n')? + 1);
        let (id, size) = str::from_utf8(header).ok()?.trim_end().split_once(kind)?;
        let (body, rest) = rest.split_at_checked(size.parse().ok()?)?;
        answer = rest.get(1..)?;
        Some((id, body))
    };
    let ((id, commit), (_, blob)) = (next(" commit ")?, next(" blob ")?);
    let commit = String::from_utf8_lossy(commit);
    (blob == content).then(|| commit::described(id.into(), commit.split_once("\n\n").unwrap_or_default().1))
}

/// The repository around a file, and the file's path in it. The file and its directories may have been deleted.
fn locate(file: &Path) -> Result<(Repository, PathBuf), String> {
    let outside = || "the file is not in a git checkout".to_owned();
    let file = std::path::absolute(file).map_err(|error| error.to_string())?;
    let resolve = |start: &Path| {
        Some(start.canonicalize().ok()?.components().chain(file.strip_prefix(start).ok()?.components()).collect())
    };
    let file: PathBuf = file.ancestors().find_map(resolve).ok_or_else(outside)?;
    let directory = file.ancestors().skip(1).find(|directory| directory.is_dir()).ok_or_else(outside)?;
    let repository = Repository::discover(directory).map_err(|error| match error.code() {
        ErrorCode::NotFound => outside(),
        _ => format::unsupported(&error).unwrap_or_else(|| error.message().into()),
    })?;
    let top = repository.workdir().and_then(|top| top.canonicalize().ok()).ok_or_else(outside)?;
    let path = file.strip_prefix(top).map_err(|_| outside())?.to_owned();
    Ok((repository, path))
}
