//! Following a file, however it is saved.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use tempfile::TempDir;

use super::fixtures::*;
use crate::base::digest;
use crate::base::yaml::MAX_BYTES;
use crate::source::file_watcher::FileWatcher;
use crate::source::signal::Waker;
use crate::source::{Source, file};

#[tokio::test]
async fn every_way_of_saving_gives_one_snapshot() {
    let directory = TempDir::new().unwrap();
    let (path, draft) = (directory.path().join("lab.yaml"), directory.path().join("lab.yaml~"));
    fs::write(&path, "first").unwrap();
    let mut feed = without_polling(Source::file(&path));
    assert_eq!(next(&mut feed).await.unwrap().revision.id, digest::of_bytes(b"first"));

    for content in ["renamed", "renamed again"] {
        fs::write(&draft, content).unwrap();
        fs::rename(&draft, &path).unwrap();
        assert_eq!(next_text(&mut feed).await, content);
    }

    fs::remove_file(&path).unwrap();
    tokio::time::sleep(Duration::from_millis(40)).await;
    fs::write(&path, "created").unwrap();
    assert_eq!(next_text(&mut feed).await, "created");

    fs::write(&path, "").unwrap();
    tokio::time::sleep(Duration::from_millis(40)).await;
    fs::write(&path, "truncated").unwrap();
    assert_eq!(next_text(&mut feed).await, "truncated");

    fs::write(&path, "truncated").unwrap();
    assert_quiet(&mut feed).await;
}

#[tokio::test]
async fn a_mounted_config_map_is_followed_through_its_swaps() {
    let mount = TempDir::new().unwrap();
    let at = |name: &str| mount.path().join(name);
    symlink("..data/lab.yaml", at("lab.yaml")).unwrap();
    let mut feed = without_polling(Source::file(at("lab.yaml")));
    assert_says(&next_refusal(&mut feed).await, "does not exist");
    for version in ["..1", "..2", "..3"] {
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("lab.yaml"), version).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
        assert_eq!(next_text(&mut feed).await, version);
    }
    fs::write(at("..3/lab.yaml"), "edited behind the links").unwrap();
    assert_eq!(next_text(&mut feed).await, "edited behind the links");
}

#[tokio::test]
async fn a_file_is_found_again_after_its_directories_were_deleted() {
    let top = TempDir::new().unwrap();
    let path = top.path().join("a/b/lab.yaml");
    let mut feed = without_polling(Source::file(&path));
    for content in ["one", "two"] {
        assert_says(&next_refusal(&mut feed).await, "does not exist");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(top.path().join("draft"), content).unwrap();
        fs::rename(top.path().join("draft"), &path).unwrap();
        assert_eq!(next_text(&mut feed).await, content);
        fs::remove_dir_all(top.path().join("a")).unwrap();
    }
}

#[test]
fn what_cannot_be_a_manifest_is_refused_unread() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("lab.yaml");
    fs::File::create(&path).unwrap().set_len(MAX_BYTES as u64).unwrap();
    assert_eq!(file::snapshot(&path).0.content.unwrap().len(), MAX_BYTES);
    fs::File::create(&path).unwrap().set_len(1 << 36).unwrap();
    assert_says(&file::snapshot(&path).0.content.unwrap_err(), "larger than the limit of 4 MiB");
    assert_says(&file::snapshot(directory.path()).0.content.unwrap_err(), "not a regular file");
}

#[tokio::test]
async fn neither_reading_nor_another_file_nor_a_link_loop_wakes_the_feed() {
    let directory = TempDir::new().unwrap();
    let (path, endless) = (directory.path().join("lab.yaml"), directory.path().join("loop"));
    fs::write(&path, "first").unwrap();
    symlink("loop", &endless).unwrap();
    let waker = Waker::default();
    let mut file_watcher = FileWatcher::new(waker.clone()).unwrap();
    for _ in 0..2 {
        file_watcher.set(&[file::triggers(&path), vec![endless.clone()]].concat());
        file::snapshot(&path).0.content.unwrap();
    }
    fs::write(directory.path().join("plan.log"), "noise").unwrap();
    assert!(!waker.wait(Duration::from_millis(300)).await);
    fs::write(&path, "second").unwrap();
    assert!(waker.wait(TIMEOUT).await);
}

#[tokio::test]
async fn the_poll_finds_a_change_that_sent_no_notification() {
    let (watched, elsewhere) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (path, twin) = (watched.path().join("lab.yaml"), elsewhere.path().join("hard-link"));
    fs::write(&path, "first").unwrap();
    fs::hard_link(&path, &twin).unwrap();
    let mut feed = Source { poll: Duration::from_millis(50), ..Source::file(&path) }.follow().unwrap();
    assert_eq!(next_text(&mut feed).await, "first");
    fs::write(&twin, "second").unwrap();
    assert_eq!(next_text(&mut feed).await, "second");
}
