//! What stops a backup or a restore before its first write.

use age::secrecy::ExposeSecret;

use super::*;

fn encrypted(content: &Value) -> Vec<u8> {
    let identity: age::x25519::Identity = secret_key().parse().unwrap();
    age::encrypt(&identity.to_public(), content.to_string().as_bytes()).unwrap()
}

#[test]
#[ignore = "slow"]
fn a_damaged_backup_a_wrong_key_another_lab_and_an_unreadable_proxmox_write_nothing() {
    let lab = running_lab(ONE_NODE, WORKERS);
    back_up(&lab).exits(0);
    lose_management_cluster(&lab);
    let (file, mark) = (lab.dir.join(FILE), lab.mark());
    let whole = fs::read(&file).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    let edited = |pointer: &str, value: Value| {
        let mut content = decrypted(&whole);
        *content.pointer_mut(pointer).unwrap() = value;
        encrypted(&content)
    };
    let damaged = "is cut short or has been altered";
    for (content, message) in [
        (Vec::new(), "is empty"),
        (whole[..40].to_vec(), damaged),
        (whole[..whole.len() / 2].to_vec(), damaged),
        (whole[..whole.len() - 1].to_vec(), damaged),
        ([&whole[..], b"\n"].concat(), damaged),
        (flipped(whole.len() / 2), damaged),
        (ONE_NODE.into(), "is not encrypted with age"),
        (encrypted(&json!([AUTHORITY])), "is not a backup of labform's"),
        (edited("/version", json!(2)), "has format version 2"),
        (edited("/takenAt", json!(AUTHORITY)), "lacks a field or has a wrong one"),
        (edited("/objects/1/metadata/namespace", json!("kube-system")), "no backup holds, at number 2"),
        (edited("/objects/1/kind", json!("Pod")), "no backup holds, at number 2"),
        (edited("/lab", json!("other")), "is a backup of the lab other"),
    ] {
        fs::write(&file, content).unwrap();
        restore(&lab, &[]).exits(1).says(message);
    }
    fs::File::create(&file).unwrap().set_len(1 << 30).unwrap();
    restore(&lab, &[]).exits(1).says("larger than the limit of 256 MiB");
    fs::write(&file, &whole).unwrap();

    let other = age::pq::Identity::generate();
    for (content, message) in [
        (other.to_string().expose_secret(), "no key in key.txt opens lab.age"),
        (&secret_key()[..60], "line 1 that is cut short"),
        (recipient(), "is a public key"),
        ("# nothing\n", "holds no key"),
    ] {
        fs::write(lab.dir.join("key.txt"), content).unwrap();
        without_secrets(&lab, lab.run(&["restore", FILE, "-i", "key.txt", "-y"])).exits(1).says(message);
    }
    without_secrets(&lab, lab.run(&["restore", FILE, "-i", secret_key(), "-y"])).exits(1).says("in place of a file");
    without_secrets(&lab, lab.run(&["restore", KEY_FILE, "-i", FILE, "-y"])).exits(1).says("give the backup first");
    assert_eq!(restore(&lab, &["--lab", "other", "-o", "json"]).exits(1).json()["diagnostics"][0]["code"], "other-lab");

    let refused = lab.launch(lab.command(&RESTORE).env("PROXMOX_SECRET", "wrong")).wait();
    refused.exits(1).says("cannot compare the backup with Proxmox");
    lab.launch(lab.command(&RESTORE).env_remove("PROXMOX_URL")).wait().exits(1).says("vms-unknown");
    assert_eq!(lab.writes_since(mark), [""; 0]);

    lab.kube.apply(&json!({"kind": "Secret", "metadata": {"name": "lab1-ca"}, "stringData": {"tls.key": "another"}}));
    restore(&lab, &[]).exits(1).says("has no Cluster lab1, but it has the Secret lab1-ca");
    assert_eq!(lab.writes_since(mark), [""; 0]);

    lab.kube.delete("Secret", "lab1-ca");
    let as_windows_saves_it = format!("\u{feff}{}", KEY.replace('\n', " \r\n"));
    fs::write(lab.dir.join("key.txt"), Vec::from_iter(as_windows_saves_it.encode_utf16().flat_map(u16::to_le_bytes)))
        .unwrap();
    lab.run(&["restore", FILE, "-i", "key.txt", "-y"]).exits(0);
}

#[test]
fn a_backup_refuses_a_bad_key_another_file_and_a_lab_that_has_built_nothing() {
    let lab = TestLab::start(ONE_NODE);
    let run = |file: &str, keys: &[&str]| {
        let flags = keys.iter().flat_map(|key| ["--recipient", key]);
        without_secrets(&lab, lab.run(&Vec::from_iter(["backup", "--out", file].into_iter().chain(flags))))
    };
    let post_quantum = age::pq::Identity::generate();
    let public = post_quantum.to_public().to_string();
    run(FILE, &[secret_key()]).exits(1).says("--recipient is a secret key");
    run(FILE, &[recipient(), &recipient()[..50]]).exits(1).says("--recipient number 2 is not a whole age public key");
    run(FILE, &[recipient(), &public]).exits(1).says("mixes post-quantum keys");
    for file in ["lab.yaml", ".", "-"] {
        run(file, &[recipient()]).exits(1).says("is neither a new file nor an earlier backup");
    }
    run(FILE, &[recipient()]).exits(1).says("nothing-to-back-up");
    assert!(!lab.dir.join(FILE).exists());

    lab.apply();
    run(FILE, &[&public]).exits(0);
    fs::write(lab.dir.join("key.txt"), post_quantum.to_string().expose_secret()).unwrap();
    lab.run(&["restore", FILE, "-i", "key.txt"]).exits(0).says("No changes.");
}

#[test]
#[ignore = "slow"]
fn a_restore_refuses_while_the_old_management_cluster_answers() {
    let mut lab = running_lab(ONE_NODE, WORKERS);
    back_up(&lab).exits(0);
    let dir = scratch();
    let new = Sandbox::start(&dir, &mut Sandbox::command(&dir, &["--no-controllers"]));
    lab.move_to(&new);
    restore(&lab, &[]).exits(1).says("old-cluster-running");
    assert!(lab.kube.find("Namespace", lab.namespace()).is_none());
    restore(&lab, &["--take-over"]).exits(0);
    assert_eq!(lab.kube.names("Machine").len(), 3);
    lab.move_to(Sandbox::shared());
}
