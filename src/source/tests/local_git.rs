//! Repositories on this machine: following them, and asking about a file's history.

use std::fs;

use super::fixtures::*;
use crate::base::digest;
use crate::base::yaml::MAX_BYTES;
use crate::source::{GitOptions, Source, describe_file, read_revision};

#[tokio::test]
async fn head_is_followed_from_before_the_first_commit_through_a_force_push_and_a_switch() {
    for (bare, scheme) in [(true, "file://"), (false, "")] {
        let repo = Repo::new(bare);
        let mut feed = follow(options(&format!("{scheme}{}", repo.location()), None));
        assert_says(&next_failure(&mut feed).await, "default branch has no commit");

        let first = repo.push("trunk", "first");
        let revision = next(&mut feed).await.unwrap().revision;
        assert_eq!((revision.id, revision.subject.as_deref()), (first.to_string(), Some("Change the lab")));

        repo.point("refs/heads/trunk", repo.commit(None, "rewritten"));
        assert_eq!(next_text(&mut feed).await, "rewritten");
        assert_eq!(text(feed.archive().at(&first.to_string()).await), "first");
        assert_says(&feed.archive().at(&"1".repeat(40)).await.unwrap_err().to_string(), "is no longer there");
        assert_says(&feed.archive().at("3f2a9c1").await.unwrap_err().to_string(), "not a full commit id");

        repo.push("other", "other");
        assert_quiet(&mut feed).await;
        repo.git.set_head("refs/heads/other").unwrap();
        assert_eq!(next_text(&mut feed).await, "other");
        repo.push("other", "other again");
        assert_eq!(next_text(&mut feed).await, "other again");
    }
}

#[tokio::test]
async fn a_branch_with_slashes_is_followed_while_packed_loose_and_deleted() {
    let repo = Repo::new(true);
    let name = "refs/heads/labs/home/live";
    let pack = |commit| {
        fs::write(repo.git.path().join("packed-refs.new"), format!("{commit} {name}\n")).unwrap();
        fs::rename(repo.git.path().join("packed-refs.new"), repo.git.path().join("packed-refs")).unwrap();
    };
    pack(repo.commit(None, "packed"));
    let mut feed = follow(options(&repo.location(), Some("labs/home/live")));
    assert_eq!(next_text(&mut feed).await, "packed");
    pack(repo.commit(None, "packed again"));
    assert_eq!(next_text(&mut feed).await, "packed again");
    let loose = repo.push("labs/home/live", "loose");
    assert_eq!(next_text(&mut feed).await, "loose");

    repo.delete(name);
    assert_says(&next_failure(&mut feed).await, "no branch or tag `labs/home/live`");
    repo.point(name, loose);
    assert_eq!(next_text(&mut feed).await, "loose");
}

#[tokio::test]
async fn a_tag_is_followed_as_it_moves_and_never_shadows_a_branch() {
    let repo = Repo::new(true);
    repo.point("refs/tags/live", repo.commit(None, "lightweight"));
    let mut feed = follow(options(&repo.location(), Some("live")));
    assert_eq!(next_text(&mut feed).await, "lightweight");
    repo.annotate("live", repo.commit(None, "annotated"));
    assert_eq!(next_text(&mut feed).await, "annotated");
    repo.push("live", "branch");
    assert_eq!(next_text(&mut feed).await, "branch");
    assert_eq!(next_text(&mut follow(options(&repo.location(), Some("refs/tags/live")))).await, "annotated");
}

#[tokio::test]
#[ignore = "needs the git program"]
async fn what_git_itself_does_is_noticed_in_a_linked_work_tree_and_in_the_repository_pushed_to() {
    let Some(home) = own_home() else { return };
    let (repo, origin) = (Repo::new(false), Repo::new(true));
    repo.push("trunk", "first");
    let linked = home.join("linked");
    git(repo.directory.path(), &["worktree", "add", "-b", "labs/live", linked.to_str().unwrap()]);
    let mut checkout = follow(options(linked.to_str().unwrap(), None));
    let mut pushed_to = follow(options(&origin.location(), Some("labs/live")));
    assert_eq!(next_text(&mut checkout).await, "first");
    assert_says(&next_failure(&mut pushed_to).await, "no branch or tag");
    for content in ["second", "third"] {
        fs::write(linked.join("lab.yaml"), content).unwrap();
        git(&linked, &["commit", "--all", "--amend", "-m", content]);
        git(&linked, &["push", "--force", &origin.location(), "labs/live"]);
        assert_eq!([next_text(&mut checkout).await, next_text(&mut pushed_to).await], [content; 2]);
        git(&linked, &["gc"]);
        git(origin.directory.path(), &["gc"]);
    }
}

#[tokio::test]
async fn a_commit_without_a_usable_manifest_is_refused_with_the_reason() {
    let repo = Repo::new(true);
    let blob = repo.git.blob(b"elsewhere.yaml").unwrap();
    let elsewhere = repo.tree("elsewhere.yaml", blob, 0o100644);
    let large = repo.git.blob(&vec![b' '; MAX_BYTES + 1]).unwrap();
    repo.push("trunk", "good");
    let mut feed = follow(options(&repo.location(), None));
    assert_eq!(next_text(&mut feed).await, "good");
    for (tree, reason) in [
        (elsewhere, "has no lab.yaml"),
        (repo.tree("lab.yaml", elsewhere, 0o040000), "is a directory"),
        (repo.tree("lab.yaml", blob, 0o120000), "is a symbolic link"),
        (repo.tree("lab.yaml", blob, 0o160000), "is a submodule"),
        (repo.tree("lab.yaml", large, 0o100644), "larger than the limit"),
    ] {
        repo.point("refs/heads/trunk", repo.store(&repo.draft(None, tree)));
        assert_says(&next_refusal(&mut feed).await, reason);
    }
}

#[test]
fn options_are_checked_at_once_and_spellings_share_an_identity() {
    let repo = Repo::new(false);
    let (top, good) = (repo.directory.path().canonicalize().unwrap(), || options(&repo.location(), None));
    for (bad, reason) in [
        (options(&format!("{}/.git/refs", repo.location()), None), "not a git repository"),
        (options(&repo.location(), Some("a b")), "--ref"),
        (GitOptions { path: "../lab.yaml".into(), ..good() }, "--path"),
        (GitOptions { interval: std::time::Duration::ZERO, ..good() }, "--interval"),
        (GitOptions { allowed_signers: Some(top.join("absent")), ..good() }, "cannot read the allowed signers"),
    ] {
        assert_says(&Source::git(bad).err().unwrap().to_string(), reason);
    }
    let identity = |options| Source::git(options).unwrap().identity();
    let respelled =
        GitOptions { path: "./lab.yaml".into(), ..options(&format!("file://{}/.git", top.display()), None) };
    assert_eq!([identity(good()), identity(respelled)], [(); 2].map(|()| format!("{} HEAD:lab.yaml", top.display())));
}

#[test]
fn a_file_is_read_as_of_a_revision_even_when_it_is_gone_from_the_checkout() {
    let repo = Repo::new(false);
    let without = repo.push("trunk", "at the top");
    let labs = repo.tree("labs", repo.tree("lab.yaml", repo.git.blob(b"old").unwrap(), 0o100644), 0o040000);
    let with = repo.point("refs/heads/trunk", repo.store(&repo.draft(Some(without), labs)));
    let file = repo.directory.path().join("labs/lab.yaml");
    assert_eq!(read_revision(&file, "trunk"), Ok(Some((b"old".into(), Default::default()))));
    assert_eq!(read_revision(&file, "HEAD~1"), Ok(None));
    assert_says(&read_revision(&file, "mian").unwrap_err().to_string(), "no such revision");
    assert_eq!(describe_file(&file, b"old", &Default::default()).id, with.to_string());
    let edited = describe_file(&file, b"new", &Default::default());
    assert_eq!((edited.id, edited.subject), (digest::of_bytes(b"new"), None));
}

#[test]
fn a_lost_directory_object_is_an_error_and_not_an_absent_file() {
    let repo = Repo::new(false);
    let inner = repo.tree("lab.yaml", repo.git.blob(b"old").unwrap(), 0o100644);
    repo.point("refs/heads/trunk", repo.store(&repo.draft(None, repo.tree("labs", inner, 0o040000))));
    let id = inner.to_string();
    fs::remove_file(repo.git.path().join("objects").join(&id[..2]).join(&id[2..])).unwrap();
    assert_says(&read_revision(&repo.directory.path().join("labs/lab.yaml"), "HEAD").unwrap_err().to_string(), &id);
}

#[test]
fn a_format_that_libgit2_lacks_is_named_with_the_way_out() {
    for (extension, advice) in [
        ("refstorage = reftable", "run `git refs migrate --ref-format=files`"),
        ("objectformat = sha256", "reads only SHA-1 repositories; give the manifest as a file: `watch -f`"),
        ("future = true", "uses extensions.future, which labform cannot read"),
    ] {
        let repo = Repo::new(false);
        let config = format!("[core]\nrepositoryformatversion = 1\n[extensions]\n{extension}\n");
        std::fs::write(repo.git.path().join("config"), config).unwrap();
        assert_says(&Source::git(options(&repo.location(), None)).err().unwrap().to_string(), advice);
        assert_says(&read_revision(&repo.directory.path().join("lab.yaml"), "HEAD").unwrap_err().to_string(), advice);
    }
}
