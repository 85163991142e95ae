//! `tests/sops/` has what sops 3.13.1 made of `plain.yaml`, for a key that protects nothing.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::*;

const KEY: &str = include_str!("../../../tests/sops/key.txt");
const PLAIN: &str = include_str!("../../../tests/sops/plain.yaml");
const DATA_ONLY: &str = include_str!("../../../tests/sops/data-only.yaml");
const MAC_ONLY_ENCRYPTED: &str = include_str!("../../../tests/sops/mac-only-encrypted.yaml");
const EVERYTHING: &str = include_str!("../../../tests/sops/everything.yaml");
const OTHER_KEY: &str = "AGE-SECRET-KEY-1MPDQNM9ZAN5DMGKSYRN2KUZ066WNQNKJMLWS5CS9CSCM42AW4GDSS7ZC4E";
const OTHER_RECIPIENT: &str = "age1z0hqwdm6y6eeg2xlevzj67e6032t8jzr9xehyd5uu2z2k9ex6ypqe886es";

fn expected() -> Vec<Value> {
    yaml::parse_documents(PLAIN).unwrap().iter().map(Node::to_json).collect()
}

fn decrypt(text: &str, keys: &str) -> Result<Vec<Value>, DecryptError> {
    let file = Encrypted::parse(text).unwrap().unwrap();
    file.decrypt(&Keys::parse(keys).unwrap()).map(|plain| plain.expose().to_vec())
}

fn line_with<'a>(text: &'a str, part: &str) -> (usize, &'a str) {
    (1..).zip(text.lines()).find(|(_, line)| line.contains(part)).unwrap()
}

fn recipient() -> &'static str {
    line_with(KEY, "public key").1.rsplit(' ').next().unwrap()
}

#[test]
fn files_decrypt_to_what_was_encrypted_however_they_were_saved() {
    for text in [DATA_ONLY, MAC_ONLY_ENCRYPTED, EVERYTHING] {
        assert_eq!(decrypt(text, KEY), Ok(expected()));
        assert_eq!(decrypt(&format!("\u{feff}---\n{text}\n---\n").replace('\n', "\r\n"), KEY), Ok(expected()));
    }
    assert_eq!(decrypt(&EVERYTHING.replace('\n', " \n"), KEY), Ok(expected()));
}

#[test]
fn without_a_key_only_the_recipients_are_known() {
    let file = Encrypted::parse(DATA_ONLY).unwrap().unwrap();
    assert_eq!(file.recipients(), [recipient()]);
    assert_eq!(file.decrypt(&Keys::default()).err(), Some(DecryptError::NoKey));
}

#[test]
fn plain_yaml_is_not_taken_for_sops() {
    let embedded = yaml::print(&json!({"data": {"file": EVERYTHING, "eyaml": "ENC[PKCS7,abc]", "short": "EN"}}));
    for text in [PLAIN, "", "- a\n", &embedded] {
        assert_eq!(Encrypted::parse(text), Ok(None));
    }
}

#[test]
fn keys_are_read_as_people_keep_them() {
    let (_, secret) = line_with(KEY, "AGE-SECRET");
    for keys in [format!("\u{feff}{OTHER_KEY}\n\n{KEY}").replace('\n', " \r\n"), format!("{OTHER_KEY} {secret}")] {
        assert_eq!(decrypt(DATA_ONLY, &keys), Ok(expected()));
    }
    assert_eq!(decrypt(DATA_ONLY, OTHER_KEY), Err(DecryptError::WrongKey));
    assert_eq!(decrypt(DATA_ONLY, "# none\n"), Err(DecryptError::NoKey));
    assert_eq!(format!("{:?}", Keys::parse(KEY).unwrap()), "Keys(..)");
    for (bad, reason) in [(&secret[..60], "cut short"), (recipient(), "public key"), ("hunter2", "neither")] {
        let error = Keys::parse(&format!("# mine\n{bad}\n")).unwrap_err();
        assert!(error.line == Some(2) && error.message.contains(reason), "{error:?}");
        assert!(!format!("{error:?}").contains(bad), "{error:?}");
    }
}

#[test]
fn an_edit_is_noticed() {
    for text in [DATA_ONLY, MAC_ONLY_ENCRYPTED] {
        let (password, comment) = (line_with(text, "password:").1, line_with(text, "- ENC[").1);
        let item = line_with(&text[text.find(comment).unwrap() + comment.len()..], "type:str").1;
        let edits = [
            text.replace(&format!("{password}\n"), ""),
            text.replace("password:", "passphrase:"),
            text.replace(password, &password.replace("type:str", "type:int")),
            text.replace(comment, &comment.replace("type:comment", "type:str")),
            text.replace(item, &item.replace("type:str", "type:comment")),
            text.replace(item, &format!("{item}\n{item}")),
            text.replace("lastmodified: \"2", "lastmodified: \"1"),
            text.replace("^(data|stringData)$", "^data$"),
            text.split("\n---\n").next().unwrap().to_owned(),
        ];
        for (i, edited) in edits.iter().enumerate() {
            assert_eq!(decrypt(edited, KEY), Err(DecryptError::Altered), "edit {i}");
        }
    }
    let renamed = |text: &str| decrypt(&text.replace("name: database", "name: other"), KEY);
    assert_eq!(renamed(DATA_ONLY), Err(DecryptError::Altered));
    assert_eq!(renamed(MAC_ONLY_ENCRYPTED).unwrap()[0]["metadata"]["name"], "other");
    let weakened = DATA_ONLY.replace("    version:", "    mac_only_encrypted: true\n    version:");
    assert_eq!(decrypt(&weakened, KEY), Err(DecryptError::Altered));
}

#[test]
fn a_file_that_is_cut_short_is_never_plain_and_never_gives_part_of_its_content() {
    let (keys, start) = (Keys::parse(KEY).unwrap(), DATA_ONLY.find("ENC[").unwrap() + 4);
    let first_value = DATA_ONLY.find("    password:").unwrap();
    // Between an encrypted comment and the first value, the last line is a part of a key and shows no sign of SOPS.
    let hidden = first_value..DATA_ONLY[first_value..].find("ENC[").unwrap() + first_value + 4;
    let ends = (start..DATA_ONLY.len()).step_by(11).filter(|end| DATA_ONLY.is_char_boundary(*end));
    for end in ends.filter(|end| !hidden.contains(end)) {
        match Encrypted::parse(&DATA_ONLY[..end]) {
            Ok(Some(file)) => {
                assert!(file.decrypt(&keys).ok().is_none_or(|plain| plain.expose() == expected()), "{end}")
            }
            Ok(None) => panic!("cut at byte {end}, it passes as plain"),
            Err(error) => assert!(error.line.is_some(), "{error:?}"),
        }
    }
}

#[test]
fn what_cannot_be_read_is_refused_by_name_at_its_line() {
    let (_, password) = line_with(DATA_ONLY, "password:");
    let with = |setting: &str| DATA_ONLY.replace("    version:", &format!("    {setting}\n    version:"));
    let cases = [
        (with("key_groups: [{age: []}]"), "key_groups", "`key_groups`"),
        (with("encrypted_comment_regex: x"), "comment_regex", "`encrypted_comment_regex`"),
        (with("unencrypted_comment_regex: x"), "comment_regex", "`unencrypted_comment_regex`"),
        (with("unencrypted_suffix: x"), "unencrypted_suffix", "has both"),
        (DATA_ONLY.replace("    age:", "    pgp:"), "sops:", "no age recipient"),
        (DATA_ONLY.replace("recipient: age1", "recipient: ssh-ed25519 "), "sops:", "no age recipient"),
        (DATA_ONLY.replace("^(data|", "^((data|"), "encrypted_regex", "regular expression"),
        (DATA_ONLY.replace(password, &password.replace(",iv:", ",iv:A")), "password:", "cut short or has been edited"),
        (DATA_ONLY.replace(password, "    password: hunter2"), "password:", "in the clear"),
        (MAC_ONLY_ENCRYPTED.replace(password_of(MAC_ONLY_ENCRYPTED), "    password: 12"), "password:", "in the clear"),
        (DATA_ONLY[..DATA_ONLY.find("sops:").unwrap()].to_owned(), "password:", "no `sops` block"),
        (DATA_ONLY[..DATA_ONLY.find("    mac:").unwrap()].to_owned(), "sops:", "lacks `mac`"),
        (format!("{DATA_ONLY}---\nadded: hunter2\n"), "added:", "added by hand"),
        (DATA_ONLY.replace("stringData:", &format!("? {}\n:", "k".repeat(5000))), "kkk", "limit of 4096"),
    ];
    for (text, place, reason) in cases {
        let error = Encrypted::parse(&text).unwrap_err();
        assert_eq!(error.line, Some(line_with(&text, place).0), "{error:?}");
        assert!(error.message.contains(reason) && !format!("{error:?}").contains("hunter2"), "{error:?}");
    }
    let joined = Encrypted::parse(&format!("{DATA_ONLY}---\n{MAC_ONLY_ENCRYPTED}")).unwrap_err();
    assert!(joined.message.contains("joined"), "{joined:?}");
}

fn password_of(text: &str) -> &str {
    line_with(text, "password:").1
}

/// `settings` are those of a creation rule in `.sops.yaml`.
fn encrypt(name: &str, plain: &str, mut settings: Value) -> String {
    let dir = tempfile::tempdir().unwrap();
    if settings.get("key_groups").is_none() {
        settings["age"] = format!("{OTHER_RECIPIENT},{}", recipient()).into();
    }
    fs::write(dir.path().join(".sops.yaml"), json!({"creation_rules": [settings]}).to_string()).unwrap();
    fs::write(dir.path().join(name), plain).unwrap();
    let output = Command::new("sops").args(["encrypt", name]).current_dir(&dir).output().expect("sops is not on PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs sops"]
fn what_the_real_sops_encrypts_is_decrypted_under_every_setting() {
    let rules = [
        json!({}),
        json!({"encrypted_regex": "^(data|stringData)$"}),
        json!({"encrypted_regex": "(?i)PASS|ist"}),
        json!({"unencrypted_regex": "^(apiVersion|kind|metadata|spec)$"}),
        json!({"encrypted_suffix": "Data"}),
        json!({"unencrypted_suffix": "ata"}),
    ];
    for mut settings in rules {
        for (mac_only_encrypted, newline) in [(false, "\n"), (false, "\r\n"), (true, "\n")] {
            settings["mac_only_encrypted"] = mac_only_encrypted.into();
            let text = encrypt("a.yaml", &PLAIN.replace('\n', newline), settings.clone());
            for key in [KEY, OTHER_KEY] {
                assert_eq!(decrypt(&text, key), Ok(expected()), "{settings}");
            }
        }
        for document in expected() {
            let text = encrypt("a.json", &document.to_string(), settings.clone());
            assert_eq!(decrypt(&text, KEY), Ok(vec![document]), "{settings}");
        }
    }
}

#[test]
#[ignore = "needs sops"]
fn values_that_the_real_sops_rewrites_arrive_as_it_would_decrypt_them() {
    let values = "[0644, 0x10, 1_000, 1.0, 1e21, 1e-7, 2024-01-02, 2024-01-02T03:04:05.120+02:00, !!binary aGk=]";
    let text = encrypt("a.yaml", &format!("data: {values}\nclear: {values}\n"), json!({"encrypted_regex": "^data$"}));
    let values = json!([420, 16, 1000, 1, 1e21, 1e-7, "2024-01-02T00:00:00Z", "2024-01-02T03:04:05.12+02:00", "hi"]);
    assert_eq!(decrypt(&text, KEY), Ok(vec![json!({"data": values, "clear": values})]));
    for value in [".inf", "!!binary /w=="] {
        assert_eq!(decrypt(&encrypt("a.yaml", &format!("a: {value}\n"), json!({})), KEY), Err(DecryptError::NotJson));
    }
}

#[test]
#[ignore = "needs sops"]
fn settings_of_the_real_sops_that_labform_lacks_are_refused() {
    let group = json!({"age": [recipient()]});
    let settings = [
        ("key_groups", json!([group, group])),
        ("encrypted_comment_regex", json!("x")),
        ("unencrypted_comment_regex", json!("^ x$")),
    ];
    for (name, value) in settings {
        let error = Encrypted::parse(&encrypt("a.yaml", PLAIN, json!({name: value}))).unwrap_err();
        assert!(error.message.contains(&format!("`{name}`")), "{error:?}");
    }
}
