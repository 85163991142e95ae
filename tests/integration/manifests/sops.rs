//! A SOPS file's plain text reaches its Secret and nothing else.

use std::fs;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{TEAM, content_of, put, secret_of, with_manifests, without_secrets};
use crate::support::*;

const KEY_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sops/key.txt");
const RECIPIENT: &str = "age1z5d3tcdjnrqtpv7xxwc52lepucw8svwhq0ha3rt3x0talxsvnenqfeva7t";
const ENCRYPTED: &str = include_str!("../../sops/secret.yaml");
const PASSWORD: &str = "correct horse battery staple";

fn with_key(lab: &TestLab, args: &[&str]) -> Running {
    lab.launch(lab.command(args).env("SOPS_AGE_KEY_FILE", KEY_FILE))
}

/// Every file in a folder and below it.
fn texts_in(dir: &Path) -> String {
    let text = |entry: fs::DirEntry| match entry.path() {
        path if path.is_dir() => texts_in(&path),
        path => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
    };
    fs::read_dir(dir).unwrap().flatten().map(text).collect()
}

#[test]
fn plain_text_and_its_digests_reach_only_the_secret() {
    let lab = TestLab::start(&with_manifests(ONE_NODE));
    put(&lab, "secret.yaml", ENCRYPTED);
    let mut seen = String::new();
    let mut show_everything = |lab: &TestLab| {
        for args in [
            "render",
            "validate",
            "status -o json",
            "plan --diff -vv --out saved",
            "plan --diff -o json",
            "plan --diff -o markdown",
        ] {
            seen += &with_key(lab, &Vec::from_iter(args.split(' '))).wait().to_string();
        }
        seen += &texts_in(&lab.dir);
    };
    show_everything(&lab);
    without_secrets(&lab, &["plan", "--out", "saved"]).exits(0).says("add Secret default/database");
    let applied = with_key(&lab, &["apply", "saved", "-vv", "--diff", "--wait", "healthy"]).wait().exits(0);
    let first = content_of(&lab, "secret").unwrap();
    assert_eq!(documents(&first)[0]["stringData"], json!({"password": PASSWORD}));
    lab.run(&["apply", "--yes"]).exits(0).says("No changes");

    let mut watch = with_key(&lab, &["watch", "-vv", "--listen", "0"]);
    let site = Site::of(&mut watch);
    lab.kube.delete("Secret", &secret_of(&lab, "secret").unwrap());
    let second = eventually("the Secret is back", || content_of(&lab, "secret"));
    assert_ne!(first, second, "the hash that Cluster API publishes must not follow from the plain text");
    watch.wait_for_output("converged");
    let pages = site.get("/").1 + &site.get("/metrics").1;
    let logged = watch.stop(Signal::TERM).exits(0);
    show_everything(&lab);
    lab.write(ONE_NODE);
    show_everything(&lab);

    seen += &format!("{applied}{pages}{logged}{:?}{:?}", lab.kube.list("Event"), lab.kube.list("Lease"));
    let unsalted = first.split_once('\n').unwrap().1;
    for secret in [PASSWORD, &first, &second, unsalted] {
        // Base64 of a part depends on where the part starts.
        let encoded = (0..3).map(|skip| BASE64_STANDARD.encode(&secret.as_bytes()[skip..skip + 24]));
        let encoded = encoded.filter(|_| secret != unsalted);
        for trace in encoded.chain([secret.to_owned(), hex::encode(Sha256::digest(secret))[..12].to_owned()]) {
            assert!(!seen.contains(&trace), "{trace} has leaked");
        }
    }
}

#[test]
fn a_missing_key_a_wrong_key_and_an_edit_each_hold_that_step_alone() {
    let lab = TestLab::start(&with_manifests(ONE_NODE));
    put(&lab, "secret.yaml", ENCRYPTED);
    let other = age::pq::Identity::generate();
    let other = age::secrecy::ExposeSecret::expose_secret(&other.to_string()).to_owned();
    let own = fs::read_to_string(KEY_FILE).unwrap();
    let cases = [
        (ENCRYPTED.to_owned(), "", format!("set SOPS_AGE_KEY or SOPS_AGE_KEY_FILE to the key of {RECIPIENT}")),
        (ENCRYPTED.to_owned(), &other, format!("opens manifests/secret.yaml, which is for {RECIPIENT}")),
        (ENCRYPTED.to_owned(), RECIPIENT, "in SOPS_AGE_KEY, line 1 is a public key".into()),
        (ENCRYPTED.replace("name: database", "name: other"), &own, "its MAC does not match".into()),
        (ENCRYPTED.replace("stringData:\n", "stringData:\n    user: by-hand\n"), &own, "its MAC does not match".into()),
    ];
    for (number, (text, key, reason)) in cases.into_iter().enumerate() {
        put(&lab, "secret.yaml", &text);
        put(&lab, "team.yaml", &TEAM.replace("100m", &format!("{number}00m")));
        let report =
            lab.launch(lab.command(&["apply", "--yes", "-o", "json"]).env("SOPS_AGE_KEY", key)).wait().exits(3).json();
        let undone: Vec<_> = items(&report["steps"]).iter().filter(|step| step["outcome"] != "done").collect();
        assert!(undone.len() == 1 && undone[0]["held"].as_str().unwrap().contains(&reason), "{undone:#?}");
        assert!(content_of(&lab, "team").unwrap().contains(&format!("{number}00m")));
        assert_eq!(secret_of(&lab, "secret"), None);
    }
    put(&lab, "secret.yaml", ENCRYPTED);
    with_key(&lab, &["apply", "--yes", "--wait", "healthy"]).wait().exits(0);
}

#[test]
#[ignore = "needs the sops program"]
fn what_sops_encrypts_arrives_as_it_was_written() {
    let plain = "# Two objects.\napiVersion: v1\nkind: Secret\nmetadata: {name: one, namespace: default}\nstringData:\n  # Why.\n  \
        a: \"yes\"\n  b: |\n    größe\n    ---\n    {{ x }}\n  c: \"0644\"\n---\napiVersion: example.org/v1\nkind: Thing\nmetadata: {name: two}\n\
        data:\n  # In a list.\n  - [1, 0.5, true, \"\"]\n  - {deep: text}\n";
    let lab = TestLab::start(&with_manifests(ONE_NODE));
    // Without the option, the kinds and names are encrypted too.
    for (options, ending, named) in
        [(&["--encrypted-regex", "^(data|stringData)$"][..], "\r\n", "Thing two"), (&[], "\n", "encrypted object 2")]
    {
        let source = scratch().join("plain.yaml");
        fs::write(&source, plain.replace('\n', ending)).unwrap();
        let output = Command::new("sops").args(["encrypt", "--age", RECIPIENT]).args(options).arg(&source).output();
        let output = output.expect("sops is not on PATH");
        assert!(output.status.success(), "{output:?}");
        put(&lab, "secret.yaml", &String::from_utf8(output.stdout).unwrap().replace('\n', ending));
        with_key(&lab, &["apply", "--yes"]).wait().exits(0).says(named);
        assert_eq!(documents(&content_of(&lab, "secret").unwrap()), documents(plain));
    }
}
