//! `--allowed-signers`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use git2::Oid;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::fixtures::*;
use crate::source::{Feed, GitOptions, Source};

fn key(seed: u8) -> PrivateKey {
    Ed25519Keypair::from_seed(&[seed; 32]).into()
}

fn public(seed: u8) -> String {
    key(seed).public_key().to_openssh().unwrap()
}

fn draft(repo: &Repo, content: &str) -> String {
    repo.draft(None, repo.tree("lab.yaml", repo.git.blob(content.as_bytes()).unwrap(), 0o100644))
}

fn signature(seed: u8, namespace: &str, draft: &str) -> String {
    key(seed).sign(namespace, HashAlg::Sha512, draft.as_bytes()).unwrap().to_pem(LineEnding::LF).unwrap()
}

fn push(repo: &Repo, draft: &str, signature: &str) -> Oid {
    repo.point("refs/heads/trunk", repo.git.commit_signed(draft, signature.trim_end(), None).unwrap())
}

fn allow(repo: &Repo, lines: &str) -> PathBuf {
    let file = repo.directory.path().join("signers");
    fs::write(&file, lines).unwrap();
    file
}

fn allowing(repo: &Repo, lines: &str) -> GitOptions {
    GitOptions { allowed_signers: Some(allow(repo, lines)), ..options(&repo.location(), None) }
}

fn follow_allowing(repo: &Repo, lines: &str) -> Feed {
    follow(allowing(repo, lines))
}

#[tokio::test]
async fn only_a_good_signature_by_a_listed_key_is_accepted() {
    let repo = Repo::new(true);
    let (good, bad) = (draft(&repo, "good"), draft(&repo, "bad"));
    let unsigned = repo.push("trunk", "unsigned");
    let mut feed = follow_allowing(&repo, &format!("# The owner\n\nme@example.com {} laptop\r\n", public(1)));
    assert_says(&next_refusal(&mut feed).await, "it is not signed");
    push(&repo, &good, &signature(1, "git", &good));
    assert_eq!(next_text(&mut feed).await, "good");
    assert_says(&feed.archive().at(&unsigned.to_string()).await.unwrap().content.unwrap_err(), "it is not signed");

    for (signature, reason) in [
        (signature(1, "git", &good), "does not verify"),
        (signature(1, "file", &bad), "does not verify"),
        ("-----BEGIN PGP SIGNATURE-----".into(), "not an SSH signature"),
        ("-----BEGIN SSH SIGNATURE-----\nAAAA".into(), "unreadable"),
        (signature(2, "git", &bad), "which is not in"),
    ] {
        push(&repo, &bad, &signature);
        assert_says(&next_refusal(&mut feed).await, reason);
    }

    allow(&repo, &format!("other@example.com {}", public(2)));
    feed.waker().wake();
    assert_eq!(next_text(&mut feed).await, "bad");
    push(&repo, &good, &signature(1, "git", &good));
    assert_says(&next_refusal(&mut feed).await, "which is not in");
}

#[tokio::test]
async fn options_restrict_a_key_and_a_faulty_line_is_named() {
    let repo = Repo::new(true);
    let commit = draft(&repo, "signed");
    push(&repo, &commit, &signature(1, "git", &commit));
    let line = |options| format!("\"Me Myself,*@example.com\" {options} {}", public(1));
    for (options, refusal) in [
        (r#"namespaces="file,g*",valid-after="20260101Z",VALID-BEFORE="20260101000000Z""#, None),
        (r#"namespaces="*,!git""#, Some("signers:1 does not allow in the namespace")),
        (r#"valid-after="202601010001Z""#, Some("at the time of the commit")),
        (r#"valid-before="20251201""#, Some("at the time of the commit")),
        ("cert-authority", Some("which is not in")),
    ] {
        let content = next(&mut follow_allowing(&repo, &line(options))).await.unwrap().content;
        match refusal {
            Some(reason) => assert_says(&content.unwrap_err(), reason),
            None => assert_eq!(&*content.unwrap(), b"signed"),
        }
    }
    for (lines, fault) in [
        (line(r#"valid-befor="20250101""#), "signers:1: `valid-befor"),
        (line(r#"valid-before="20251301""#), "signers:1: `20251301` is not a time"),
        (format!("\n{}", public(1)), "signers:2: expected a name"),
        ("# nobody".into(), "allows no signer"),
    ] {
        assert_says(&Source::git(allowing(&repo, &lines)).err().unwrap().to_string(), fault);
    }
}

#[tokio::test]
#[ignore = "needs the git and ssh-keygen programs"]
async fn commits_that_git_signs_are_accepted_with_each_kind_of_key_and_with_a_certificate() {
    let Some(home) = own_home() else { return };
    let repo = Repo::new(false);
    let commit = |key: &str| {
        fs::write(repo.directory.path().join("lab.yaml"), key).unwrap();
        git(repo.directory.path(), &["add", "lab.yaml"]);
        git(repo.directory.path(), &["commit", "-m", "Sign", &format!("-S{}", home.join(key).display())]);
    };
    for kind in ["rsa", "ecdsa", "ed25519"] {
        let public = generate_key(&home.join(kind), kind, "");
        commit(kind);
        assert_eq!(next_text(&mut follow_allowing(&repo, &format!("* {public}"))).await, kind);
    }

    let authority = generate_key(&home.join("authority"), "ed25519", "");
    let certify = ["-s", "authority", "-I", "test", "-n", "me@example.com", "-V", "-1h:+1h", "ed25519.pub"];
    run(Command::new("ssh-keygen").current_dir(&home).args(certify));
    commit("ed25519-cert.pub");
    let trusting = |line: &str| follow_allowing(&repo, &format!("{line} {authority}"));
    assert_eq!(next_text(&mut trusting("*@example.com cert-authority")).await, "ed25519-cert.pub");
    assert_says(&next_refusal(&mut trusting("*@example.org cert-authority")).await, "with this certificate");
    assert_says(&next_refusal(&mut trusting("*@example.com")).await, "which is not in");
}
