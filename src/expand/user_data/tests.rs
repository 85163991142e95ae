//! What the scripts do is tested in booted machines.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::*;

fn parsed(user_data: &str) -> Value {
    yaml::read(user_data.strip_prefix("#cloud-config\n").unwrap()).unwrap()
}

fn content(config: &Value, name: &str) -> String {
    let files = config["write_files"].as_array().unwrap();
    let file = files.iter().find(|file| file["path"].as_str().unwrap().ends_with(name)).unwrap();
    let text = file["content"].as_str().unwrap_or_default();
    match file["encoding"].as_str() {
        Some(_) => String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap(),
        None => text.to_owned(),
    }
}

fn baked(kubernetes: &str, commands: &[String]) -> Value {
    parsed(&bake(&Recipe { kubernetes: &kubernetes.parse().unwrap(), packages: &[], commands }, "0a1b"))
}

fn managed(kubernetes: &str, ssh_keys: &[String]) -> Value {
    let node = Node {
        hostname: "home-management",
        kubernetes: &kubernetes.parse().unwrap(),
        address: "192.0.2.20".parse().unwrap(),
        pods: "198.51.100.0/24".parse().unwrap(),
        services: "203.0.113.0/24".parse().unwrap(),
        ssh_keys,
    };
    parsed(&management(&node, "0a1b"))
}

#[test]
fn commands_stay_text() {
    let commands =
        ["echo {{ x }} {% y", "a: 'b' # \"c\"", "\tprintf 'é\u{85}\u{2028}\r'", "a\n  b\n\nc"].map(String::from);
    let config = baked("1.35.2", &commands);
    for (n, command) in commands.iter().enumerate() {
        assert_eq!(content(&config, &format!("/commands/{n}")), format!("{command}\n"));
    }
}

#[test]
fn the_runtime_follows_the_minor() {
    for (kubernetes, containerd) in [("1.30.0", "2.0."), ("1.34.3", "2.0."), ("1.35.2", "2.3."), ("1.36.1", "2.3.")] {
        let settings = content(&baked(kubernetes, &[]), "/settings");
        assert!(settings.contains(&format!("kubernetes='v{kubernetes}'\ncontainerd='{containerd}")), "{settings}");
    }
}

#[test]
fn kubeadm_gets_a_format_that_it_knows() {
    for (kubernetes, format) in [("1.30.14", "v1beta3"), ("1.31.0", "v1beta4")] {
        assert_eq!(content(&managed(kubernetes, &[]), "/kubeadm.yaml").matches(format).count(), 2);
    }
}

#[test]
fn only_root_can_log_in_and_only_with_a_key() {
    assert_eq!(managed("1.35.2", &[])["users"], json!([]));
    let keys = ["ssh-ed25519 AAAA me: {{ here }}".to_owned()];
    assert_eq!(managed("1.35.2", &keys)["users"], json!([{"name": "root", "ssh_authorized_keys": keys}]));
}
