use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::samples::HOMELAB;
use crate::manifest::Lab;
use crate::model::entry::Entry;
use crate::model::files::{File, Files};

const TEAM: &str = include_str!("../../../labs/manifests/team.yaml");
const ENCRYPTED: &str = include_str!("../../../tests/sops/secret.yaml");

fn load(files: &[&[u8]]) -> Result<Lab, Vec<Diagnostic>> {
    let text = HOMELAB.replace("    controlPlane:\n", "    manifests: m\n    controlPlane:\n");
    let file = |(i, content): (usize, &&[u8])| File { name: format!("m/{i}.yaml"), content: (*content).into() };
    let files = Files::from([("m".to_owned(), Ok(files.iter().enumerate().map(file).collect()))]);
    Lab::parse("labs/lab.yaml", text).unwrap().with_files(&files)
}

fn entry(content: impl AsRef<[u8]>) -> Entry {
    load(&[content.as_ref()]).unwrap().payloads(&Path::parse("clusters.lab1"))[0].entry.clone()
}

/// Each finding about the files, with its line.
fn findings(files: &[&str]) -> Vec<(&'static str, usize)> {
    let found =
        load(&Vec::from_iter(files.iter().map(|text| text.as_bytes()))).map_or_else(|all| all, |lab| lab.warnings);
    let is_in_file = |finding: &Diagnostic| finding.location.as_ref().unwrap().file.starts_with("labs/m/");
    found.into_iter().filter(is_in_file).map(|finding| (finding.code, finding.line().unwrap())).collect()
}

#[test]
fn only_what_kubernetes_would_notice_changes_an_entry() {
    let clean = entry(TEAM);
    assert_eq!(Vec::from_iter(clean.objects.keys()), ["LimitRange team/defaults", "Namespace team"]);
    let utf16: Vec<u8> = format!("\u{feff}{TEAM}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(entry(utf16), clean);
    for same in [TEAM.replace('\n', "\r\n"), TEAM.trim_end().into(), format!("---\n# Note\n{TEAM}---\n")] {
        assert_eq!(entry(same), clean);
    }
    for other in [TEAM.replace("100m", "200m"), TEAM.replace("100m", "'100m'")] {
        assert_eq!(entry(other).change_from(&clean).changed, ["LimitRange team/defaults"]);
    }
}

#[test]
fn a_fault_is_found_at_its_line() {
    let object = |rest: &str| format!("apiVersion: v1\n{rest}\n");
    let named = "metadata: {name: a, namespace: b}";
    for (text, expected) in [
        (String::new(), ("empty", 1)),
        ("# Only this\n".into(), ("empty", 1)),
        (TEAM[..TEAM.find(" 128Mi").unwrap()].into(), ("syntax", 14)),
        (TEAM[..TEAM.find("\n    - type").unwrap()].into(), ("cut-short", 12)),
        (TEAM[..TEAM.find("metadata:\n  name: def").unwrap()].into(), ("not-an-object", 7)),
        ("Some notes.\n".into(), ("not-an-object", 1)),
        ("resources: [a.yaml]\n".into(), ("not-an-object", 1)),
        (object(&format!("kind: Configmap\n{named}")), ("not-an-object", 2)),
        (object(&format!("kind: ConfigMap.\n{named}")), ("not-an-object", 2)),
        (object("kind: List\nitems: []"), ("not-an-object", 2)),
        (object("kind: ConfigMap\nmetadata: {name: a}"), ("missing-namespace", 2)),
        (object(&format!("kind: PersistentVolumeClaim\n{named}")), ("fixed-object", 2)),
        (object(&format!("kind: Secret\n{named}\nstringData: {{a: b}}")), ("plain-secret", 2)),
        (ENCRYPTED[..ENCRYPTED.find("sops:").unwrap()].into(), ("sops", 7)),
    ] {
        assert_eq!(findings(&[&text]), [expected], "{text}");
    }
    assert_eq!(
        findings(&[TEAM, "{apiVersion: v1, kind: Namespace, metadata: {name: team}}"]),
        [("duplicate-object", 1)]
    );
    assert_eq!(findings(&[TEAM, ENCRYPTED]), []);
}

#[test]
fn no_cut_of_an_encrypted_file_passes_for_a_plain_secret() {
    let start = ENCRYPTED.find("ENC[").unwrap();
    for end in (start + "ENC[AES256_GCM,".len()..ENCRYPTED.len()).step_by(7) {
        let Ok(lab) = load(&[&ENCRYPTED.as_bytes()[..end]]) else { continue };
        assert!(lab.payloads(&Path::parse("clusters.lab1"))[0].entry.encrypted.is_some(), "{}", &ENCRYPTED[..end]);
    }
}

#[test]
fn a_finding_quotes_no_line_of_a_secret() {
    let broken = "apiVersion: v1\nkind: Secret\nmetadata: {name: a, namespace: b}\ndata:\n  a: aHVudGVyMg== : x\n";
    let found = format!("{:?}", load(&[broken.as_bytes()]).unwrap_err());
    assert!(found.contains("syntax") && !found.contains("aHVudGVy"), "{found}");
}

#[test]
fn a_value_added_in_the_clear_to_an_encrypted_file_gets_no_digest() {
    let with = |value: &str| ENCRYPTED.replace("stringData:\n", &format!("stringData:\n    user: {value}\n"));
    assert_eq!(findings(&[&with("a")]), [("sops", 7), ("plain-secret", 2)]);
    assert_eq!(entry(with("a")), entry(with("b")));
    assert_ne!(entry(with("a")), entry(ENCRYPTED));
}

#[test]
fn too_many_objects_are_refused() {
    let object = |i| format!("---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: n{i}}}}}\n");
    let many = |count| load(&[(0..count).map(object).collect::<String>().as_bytes()]);
    assert!(many(1000).is_ok());
    assert!(many(1001).unwrap_err().iter().any(|finding| finding.message.contains("the limit is 1000")));
}
