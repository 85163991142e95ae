//! What clusterctl does to a release file, and what it looks for when it upgrades.

use serde_json::{Value, json};

use crate::model::checkup::PROVIDER_LABEL;
use crate::model::providers::{Component, Provider};

const GROUP: &str = "clusterctl.cluster.x-k8s.io";
const CORE_LABEL: &str = "clusterctl.cluster.x-k8s.io/core";
pub const CERT_MANAGER_VERSION: &str = "cert-manager.clusterctl.cluster.x-k8s.io/version";
pub const INVENTORY_PATH: &str = "/apis/clusterctl.cluster.x-k8s.io/v1alpha3/providers";

/// Gives each variable its default. The environment is never read: CAPMOX's variables have the names of labform's, and
/// filled they would override every cluster's own credentials and turn TLS checks off.
pub fn with_defaults(text: &str) -> Result<String, String> {
    let (mut filled, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once('$') {
        filled.push_str(before);
        let Some(inside) = after.strip_prefix('{') else {
            filled.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
            continue;
        };
        let line = || text[..text.len() - inside.len()].lines().count();
        let (variable, tail) = inside.split_once('}').unwrap_or_default();
        let operation = variable.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let default = [":=", ":-", "="].iter().find_map(|operator| operation.strip_prefix(operator));
        let default = default.filter(|default| !default.contains(['\n', '{']));
        filled.push_str(default.ok_or_else(|| format!("line {} has a variable without a plain default", line()))?);
        rest = tail;
    }
    Ok(filled + rest)
}

/// What is merged into each object of a release.
pub fn marks(component: &Component, version: &str) -> Value {
    json!({"metadata": match component.provider {
        Some(_) => json!({"labels": {GROUP: "", PROVIDER_LABEL: component.label}}),
        None => json!({"labels": {GROUP: "", CORE_LABEL: "cert-manager"}, "annotations": {CERT_MANAGER_VERSION: version}}),
    }})
}

/// The order of creation. A provider's Certificate comes early, so that its CA is there to be put into the webhooks.
pub fn rank(object: &Value) -> u8 {
    match object["kind"].as_str() {
        Some("Namespace") => 0,
        _ if object["apiVersion"].as_str().is_some_and(|version| version.starts_with("cert-manager.io/")) => 1,
        Some("CustomResourceDefinition") => 2,
        Some("Secret" | "ConfigMap" | "ServiceAccount") => 3,
        _ => 4,
    }
}

pub fn inventory_entry(component: &Component, provider: &Provider, version: &str) -> Value {
    json!({
        "apiVersion": format!("{GROUP}/v1alpha3"), "kind": "Provider",
        "metadata": {
            "name": component.label, "namespace": component.namespace,
            "labels": {GROUP: "", PROVIDER_LABEL: component.label, CORE_LABEL: "inventory"},
        },
        "providerName": provider.name, "type": provider.role, "version": version,
    })
}

/// No release file has it, and clusterctl keeps one that it finds.
pub fn inventory_definition() -> Value {
    let text = json!({"type": "string"});
    let column = |name: &str, field: &str| json!({"name": name, "type": "string", "jsonPath": format!(".{field}")});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("providers.{GROUP}"), "labels": {CORE_LABEL: "inventory"}},
        "spec": {
            "group": GROUP, "scope": "Namespaced",
            "names": {"kind": "Provider", "plural": "providers", "categories": ["cluster-api"]},
            "versions": [{
                "name": "v1alpha3", "served": true, "storage": true,
                "additionalPrinterColumns":
                    [column("Type", "type"), column("Provider", "providerName"), column("Version", "version")],
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {
                    "providerName": text, "type": text, "version": text, "watchedNamespace": text,
                }}},
            }],
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_get_their_defaults_and_other_dollars_stay() {
        for (text, filled) in [
            (r#"url: ${PROXMOX_URL=""}"#, r#"url: """#),
            ("--address=${ADDRESS:=:8443},Pool=${POOL:-true}", "--address=:8443,Pool=true"),
            ("$(POD_NAME) ^a+$ $$(ESCAPED) $${TOO} $", "$(POD_NAME) ^a+$ $(ESCAPED) ${TOO} $"),
        ] {
            assert_eq!(with_defaults(text).unwrap(), filled);
        }
        for text in ["a\n${TOKEN}", "a\n${TOKEN", "a\n${A:=${B:=c}}", "a\n${A:=b\nc: {}", "a\n${A/b/c}"] {
            assert_eq!(with_defaults(text).unwrap_err(), "line 2 has a variable without a plain default");
        }
    }
}
