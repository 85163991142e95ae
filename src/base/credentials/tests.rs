use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::base::{samples, yaml};

/// What stands between `«` and `»` is to be hidden.
const MARKED: &[&str] = &[
    "config:\n  clusters:\n  - token_id: kubernetes@pve!ccm\n    token_secret: «0000-1111»\n    region: a\n",
    "values: {clusters: [{token_id: \"a@pve!ccm\", token_secret: «0000-1111»}], replicas: 2}",
    "password: «two words, and} more» # a comment\nuser: a",
    "password: «first\n  second»\nuser: a",
    "password:\n  «hunter2»\nuser: a",
    "password: |-\n  «first\n\n  second: x»\nuser: a",
    "- apiKey: '«it''s»'\n  user: a",
    "password: \"«a\\\" b»\"\nuser: a",
    "password: \"«never closed»\nuser: a",
    "password: \"«a{{ \"{{\" }}b»\"",
    "password: !!str «1234»",
    "a: {password: «*star», token: «!bang», secret: «@at»}",
    "x-a: &shared «hunter2»\nb: {password: *shared}",
    "tokens: [«a, b»]\nuser: a",
    "tokens:\n«- a\n- b»\nuser: a",
    "env:\n- name: DB_PASSWORD\n  value: «hunter2»\n- name: MODE\n  value: fast",
    "env: [{value: «hunter2», name: DB_PASSWORD}, {value: fast, name: MODE}]",
    "{op: add, path: /spec/token, value: «hunter2»}",
    "secret:\n  create: true\n  value: «hunter2»\nmode:\n  value: fast",
    r#"{"user":"a","password":"«hunter2»","port":1}"#,
    r#"{"values":"user: a\npassword: «hunter2»\nport: 1"}"#,
    r#""{\"password\":\"«hunter2»\"}""#,
    "password:«hunter2»",
    "--api-token=«hunter2» --v=2",
    "kubeadm join --token «abc.def» --v 2",
    "args:\n- --password\n- «hunter2»\n- --v=2",
    "args: [\"--password\", \"«hunter2»\", --token=«abc», x]",
    "export DB_PASSWORD='«a b»'; run",
    "[registry]\n  password = \"«hunter2»\"\n  user = \"a\"",
    "auth_pass «hunter2»\n",
    "machine example.org login a password «hunter2»",
    "<password>«hunter2»</password>",
    "https://user:«hunter2»@example.org/a@b",
    "`https://user:«a/b»@example.org` is not a URL",
    "https://example.org/image?token=«hunter2»",
    "curl -H \"Authorization: «Bearer abc»\" -u a:«hunter2» example.org",
    "docker login -u a -p «hunter2» example.org && mkdir -p /a",
    "echo 'root:«hunter2»' | chpasswd",
    "chpasswd <<EOF\nroot:«hunter2»\nEOF\nchown a:b c",
    "usermod -p '«$6$salt$0123456789»' root",
    "echo a@pve!ccm=«0000-1111»",
    "key: |\n  -----BEGIN EC PRIVATE KEY-----\n  «AAAA\n  BBBB»\n  -----END EC PRIVATE KEY-----\n",
    "content: «cGFzc3dvcmQ6IGh1bnRlcjI=»",
    "- name: bgp_peers\n  value: «192.0.2.1:64513:hunter2:false»",
    "existingConfigSecret: proxmox-ccm\nexistingConfigSecretKey: config.yaml\ncredentialsSecret: capmox",
    "resources: [{secret: a}, {configMap: b}, {secret: c}]\ncontentFrom: {key: k, secret: d}",
    "auth:\n  enabled: true\nsecret: {create: false}\ntoken: ''\npassword:\nuser: a\ntokens: []",
    "token: /run/token\npassword: ${PASSWORD}\nsecret: $SECRET\napiKey: '{{ .Values.key }}'\nTOKEN=$(cat a)",
    "image: example.org/token:1.2\nurl: http://auth:8080/a@b\nrepo: ssh://git@example.org/a",
    "- name: bgp_peers\n  value: 192.0.2.1:64513::false",
    "curl -H \"Authorization: Bearer $(cat /run/token)\" -H \"Authorization: Bearer $token\" $1$2$3$4$5$6$7",
    "echo $1$2; passwd root; docker run -u 1:1 -p 80:80 --password-stdin a",
];

#[test]
fn only_the_values_of_credentials_are_hidden() {
    let wrong = MARKED.iter().filter_map(|marked| {
        let expected: Vec<_> = marked.split(['«', '»']).step_by(2).collect();
        let (expected, actual) = (expected.join(HIDDEN), masked(&marked.replace(['«', '»'], "")));
        (actual != expected || masked(&actual) != actual).then_some((marked, actual))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), []);
}

#[test]
fn the_example_labs_have_nothing_to_hide() {
    for lab in [samples::ONE_NODE, samples::HOMELAB, samples::FULL] {
        assert_eq!(masked(lab), lab);
    }
}

proptest! {
    #![proptest_config(crate::base::seeded(2048))]

    #[test]
    fn a_password_is_hidden_however_it_is_printed(middle in r#"[ a:#\n'"{}\[\]|>&*!\\,é-]{0,8}"#) {
        let password = format!("Q{middle}Z");
        let value = json!({"a": [{"password": password, "user": "u"}], "env": {"name": "TOKEN", "value": password}});
        for text in [yaml::print(&value), value.to_string(), format!("{value:#}")] {
            prop_assert!(!masked(&text).contains(['Q', 'Z']), "{}", masked(&text));
        }
    }

    #[test]
    fn any_text_keeps_its_spans_in_order(text in r#"(token|value|name|--|://|\{\{ | \}\}|[ :=\n'"{}\[\]|<>&*!@\\,é-]){0,16}"#) {
        let spans = spans(&text);
        prop_assert!(spans.iter().all(|span| text.get(span.clone()).is_some_and(|part| !part.is_empty())));
        prop_assert!(spans.is_sorted_by(|a, b| a.end < b.start));
    }
}
