//! cloud-init's user data for the two VMs that labform boots itself. Their scripts are in `templates/`.
//!
//! Neither has a Jinja header, and users' text travels as the content of files, so nothing on the way interprets it.

mod bake;
mod management;
#[cfg(test)]
mod tests;

pub use bake::{Recipe, bake};
pub use management::{INSTALL_WATCH, Node, management};
use serde_json::{Value, json};

use super::bootstrap::with_content;
use crate::base::yaml;

const STATUS_SCRIPT: &str = include_str!("../../../templates/status.sh");

fn cloud_config(config: &Value) -> String {
    format!("#cloud-config\n{}", yaml::print(config))
}

fn file(folder: &str, name: &str, content: &str) -> Value {
    with_content(json!({"path": format!("{folder}/{name}")}), content)
}

/// Variables, for a script to source.
fn settings(values: &[(&str, &str)]) -> String {
    values.iter().map(|(name, value)| format!("{name}='{}'\n", value.replace('\'', r"'\''"))).collect()
}
