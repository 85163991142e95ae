//! `one-node.yaml` with text that is easily mangled, and what its machines must look like once they have booted.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::support::guests::{Guest, kubernetes_version};
use crate::support::*;

/// Each passes through Go's templates, Jinja and YAML. Those in commands also pass through the shell.
const TEXTS: [&str; 9] = [
    "plain: text # that stays readable\n\n  and indented\n",
    "{{ ds.meta_data.instance_id }} {% raw %} {# note #} {{{ }}}\n",
    "${#name} $(date) `date` $HOME %s %q\n",
    "  starts with spaces, and ends without a line break  ",
    "tab\tand\r\nWindows line ends\r\n\n\n",
    "größe 日本語 🙂 \u{a0}\u{feff}\u{1b}[0m\n",
    r#"\n \\ \x41 \u0041 "double" 'single' \"#,
    "---\n...\n- a: b\n## template: jinja\n",
    "",
];
/// A command cannot hold these, but a file can.
const LINE_BREAKS: &str = "a\u{85}b \u{2028} c\u{7f}\n";
pub const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g admin@example.org";

pub fn manifest() -> String {
    let file =
        |(index, text)| json!({"path": format!("/etc/specimen/file {index}"), "content": text, "permissions": "640"});
    let command = |when: &str| {
        let write = |(index, text): (usize, &str)| {
            format!("printf %s '{}' > /etc/specimen/{when}-{index}", text.replace('\'', r"'\''"))
        };
        Vec::from_iter(TEXTS.into_iter().enumerate().map(write))
    };
    let last = "test -f /run/cluster-api/bootstrap-success.complete".to_owned();
    let bootstrap = json!({
        "files": Vec::from_iter(TEXTS.into_iter().chain([LINE_BREAKS]).enumerate().map(file)),
        "preCommands": command("before"), "postCommands": ([command("after"), vec![last]].concat()),
    });
    // JSON leaves these as they are, and YAML does not take them so.
    let escape = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    let bootstrap = ['\u{7f}', '\u{85}', '\u{2028}', '\u{feff}'].into_iter().fold(bootstrap.to_string(), escape);
    let pool = "min: 1
        maxPods: 42
        labels: {tier: apps}
        taints: ['example.org/dedicated=apps:PreferNoSchedule']
        bootstrap: {kubeletArgs: {system-reserved: memory=200Mi}}";
    ONE_NODE
        .replace("v1.35.2", &kubernetes_version())
        .replace("    network:", &format!("    sshKeys: [{KEY}]\n    bootstrap: {bootstrap}\n    network:"))
        .replace("min: 0", pool)
}

pub fn assert_text_arrived(guest: &Guest) {
    for (index, text) in TEXTS.into_iter().enumerate() {
        for name in ["file ", "before-", "after-"] {
            let path = format!("/etc/specimen/{name}{index}");
            assert_eq!(String::from_utf8(guest.read(&path)).unwrap(), text, "{path}");
        }
    }
    assert_eq!(guest.read(&format!("/etc/specimen/file {}", TEXTS.len())), LINE_BREAKS.as_bytes());
    assert_eq!(fs::metadata(guest.path("/etc/specimen/file 0")).unwrap().mode() & 0o777, 0o640);
    assert_eq!(String::from_utf8(guest.read("/root/.ssh/authorized_keys")).unwrap().trim(), KEY);
}

/// `deployment` is the worker's MachineDeployment, and `uuid` that of its VM.
pub fn assert_worker_is_as_declared(node: &Value, deployment: &Value, uuid: &str) {
    assert_eq!(node["spec"]["providerID"], format!("proxmox://{uuid}"));
    let labels = &node["metadata"]["labels"];
    assert_eq!([&labels["tier"], &labels["topology.kubernetes.io/zone"]], ["apps", "pv1-1"]);
    let taint = json!({"key": "example.org/dedicated", "value": "apps", "effect": "PreferNoSchedule"});
    assert_eq!(node["spec"]["taints"], json!([taint]));
    assert_eq!(node["status"]["allocatable"]["pods"], "42");

    let amount =
        |value: &Value, unit: &str| value.as_str().unwrap().strip_suffix(unit).unwrap().parse::<u64>().unwrap();
    let advertised =
        amount(&deployment["metadata"]["annotations"]["capacity.cluster-autoscaler.kubernetes.io/memory"], "Mi");
    let reported = amount(&node["status"]["allocatable"]["memory"], "Ki") / 1024;
    eprintln!("the autoscaler is told of {advertised} MiB, and the kubelet offers {reported} MiB");
    // An estimate that is far too low would keep pods that fit from getting a node.
    assert!((reported * 9 / 10..=reported).contains(&advertised));
}
