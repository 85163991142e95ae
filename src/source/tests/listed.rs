//! The files under `manifests` read the same from a checkout and from its commit.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::fixtures::*;
use crate::model::files::{MAX_FILE_BYTES, MAX_FILES};
use crate::source::{Source, describe_file, read_files, read_revision};

fn lab(path: &str) -> String {
    format!("clusters: {{a: {{manifests: ['{path}']}}}}\n")
}

fn put(top: &Path, name: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(top.join(name).parent().unwrap()).unwrap();
    fs::write(top.join(name), content).unwrap();
}

fn commit_all(repo: &Repo) -> git2::Oid {
    let mut index = repo.git.index().unwrap();
    index.add_all(["*"], git2::IndexAddOption::DEFAULT, None).unwrap();
    repo.point("refs/heads/trunk", repo.store(&repo.draft(None, index.write_tree().unwrap())))
}

#[test]
fn a_path_gives_the_same_files_on_disk_and_in_a_commit_and_never_leaves_the_repository() {
    let (repo, outside) = (Repo::new(false), tempfile::tempdir().unwrap());
    let top = repo.directory.path();
    put(outside.path(), "private.yaml", "private");
    for name in
        ["labs/m/b.yaml", "labs/m/a/c.YML", "labs/m/.sops.yaml", "labs/m/README.md", "common/d.json", "labs/none/x"]
    {
        put(top, name, name);
    }
    put(top, "labs/large.yaml", vec![b'#'; MAX_FILE_BYTES + 1]);
    (0..=MAX_FILES).for_each(|i| put(top, &format!("labs/many/{i}.yaml"), ""));
    let beside = Path::new("../..").join(outside.path().file_name().unwrap());
    for (link, target) in [
        ("labs/shared", Path::new("../common")),
        ("labs/out", &beside),
        ("labs/absolute", outside.path()),
        ("labs/none/here", Path::new(".")),
        ("labs/circle", Path::new("circle")),
    ] {
        symlink(target, top.join(link)).unwrap();
    }
    put(top, "labs/trap/a.yaml", "");
    symlink(Path::new("..").join(&beside).join("private.yaml"), top.join("labs/trap/b.yaml")).unwrap();

    let file = top.join("labs/lab.yaml");
    for (path, expected) in [
        ("./m/", "m/a/c.YML=labs/m/a/c.YML m/b.yaml=labs/m/b.yaml"),
        ("../common/d.json", "../common/d.json=common/d.json"),
        ("shared", "shared/d.json=common/d.json"),
        ("shared/../labs/m/README.md", "shared/../labs/m/README.md=labs/m/README.md"),
        (beside.to_str().unwrap(), "leaves the repository"),
        ("m/../../../x", "leaves the repository"),
        ("/etc/hostname", "leaves the repository"),
        ("../.git/config", "leaves the repository"),
        ("out/private.yaml", "leaves the repository, by a link"),
        ("trap", "trap/b.yaml leaves the repository, by a link"),
        ("absolute", "by a link to an absolute path"),
        ("circle", "lead in a circle"),
        ("none", "deeper than the limit"),
        ("m/b.yaml/x", "does not exist"),
        ("missing", "does not exist"),
        ("large.yaml", "larger than the limit of 1000000 bytes"),
        ("many", "passes the limit of 64 files"),
    ] {
        fs::write(&file, lab(path)).unwrap();
        commit_all(&repo);
        let files = read_files(&file, lab(path).as_bytes());
        assert_eq!(read_revision(&file, "HEAD").unwrap().unwrap().1, files, "{path}");
        match &files[path] {
            Ok(found) => {
                let show = found.iter().map(|file| format!("{}={}", file.name, String::from_utf8_lossy(&file.content)));
                assert_eq!(show.collect::<Vec<_>>().join(" "), expected);
            }
            Err(fault) => assert!(fault.message.contains(expected), "{fault:?}"),
        }
    }
}

#[test]
fn outside_a_checkout_the_folder_of_the_lab_is_the_repository() {
    let top = tempfile::tempdir().unwrap();
    put(top.path(), "labs/lab.yaml", "");
    put(top.path(), "a.yaml", "");
    let files = read_files(&top.path().join("labs/lab.yaml"), lab("../a.yaml").as_bytes());
    assert_eq!(files["../a.yaml"].as_ref().unwrap_err().code, "outside-repository");
}

#[test]
fn an_edited_file_makes_another_revision_than_head() {
    let repo = Repo::new(false);
    let (top, text) = (repo.directory.path(), lab("m"));
    put(top, "lab.yaml", &text);
    put(top, "m/a.yaml", "one");
    let (head, file) = (commit_all(&repo).to_string(), top.join("lab.yaml"));
    let revision = |content: &str| {
        put(top, "m/a.yaml", content);
        describe_file(&file, text.as_bytes(), &read_files(&file, text.as_bytes())).id
    };
    let ids = ["one", "two", "three"].map(revision);
    assert!(ids[0] == head && ids[1] != head && ids[2] != ids[1], "{ids:?}");
}

#[tokio::test]
async fn a_save_of_a_listed_file_and_a_new_file_in_a_listed_folder_wake_the_feed() {
    let top = tempfile::tempdir().unwrap();
    put(top.path(), "lab.yaml", lab("m"));
    put(top.path(), "m/a.yaml", "one");
    let mut feed = without_polling(Source::file(top.path().join("lab.yaml")));
    let mut until = async |expected: &[&str]| {
        let contents = |snapshot: crate::source::Snapshot| -> Vec<String> {
            snapshot.files["m"].iter().flatten().map(|file| String::from_utf8_lossy(&file.content).into()).collect()
        };
        while contents(next(&mut feed).await.unwrap()) != expected {}
    };
    until(&["one"]).await;
    put(top.path(), "m/a.yaml", "two");
    until(&["two"]).await;
    put(top.path(), "m/z/b.yaml", "three");
    until(&["two", "three"]).await;
}
