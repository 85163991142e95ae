//! The generated values that a patch overrides, and a warning where that takes the effect from a key.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::base::credentials;
use crate::base::diagnostic::Diagnostic;
use crate::base::json::{escaped, follow, items, text, unescaped};
use crate::base::path::Path;
use crate::base::text::clipped;
use crate::manifest::Lab;
use crate::manifest::spec::Patch;
use crate::model::kind::Kind;
use crate::model::marks;

/// Overriding the tags needs no warning: they come from the lab's and the cluster's names, not from a key of their own.
const VM_TAGS: &str = "/spec/template/spec/tags";
/// The maps in which a cluster, a control plane or a pool has keys that reach all of its objects.
const SECTIONS: [&str; 4] = ["network", "bootstrap", "rollout", "healthCheck"];
/// The key behind each field whose pointer ends so. Any other field has the name of its key, or has no key.
const KEYS: [(&str, &str); 31] = [
    ("/memoryMiB", "memory"),
    ("/numCores", "cores"),
    ("/numSockets", "sockets"),
    ("/bootVolume/sizeGb", "disk"),
    ("/templateID", "template"),
    ("/sourceNode", "template"),
    ("/spec/pool", "resourcePool"),
    ("/allowedNodes", "nodes"),
    ("/vmIDRange/start", "vmidRange"),
    ("/vmIDRange/end", "vmidRange"),
    ("/networkDevices", "network"),
    ("/users", "sshKeys"),
    ("/preKubeadmCommands", "preCommands"),
    ("/postKubeadmCommands", "postCommands"),
    ("-node-group-min-size", "min"),
    ("-node-group-max-size", "max"),
    ("/strategy/type", "strategy"),
    ("/certificatesExpiryDays", "renewCertificatesBefore"),
    ("/unhealthyLessThanOrEqualTo", "maxUnhealthy"),
    ("/nodeDrainTimeoutSeconds", "drainTimeout"),
    ("/nodeDeletionTimeoutSeconds", "nodeDeletionTimeout"),
    ("/nodeStartupTimeoutSeconds", "startupTimeout"),
    ("/unhealthyNodeConditions", "healthCheck"),
    ("/ipv4Config/prefix", "subnet"),
    ("/dnsServers", "dns"),
    ("/controlPlaneEndpoint/host", "endpoint"),
    ("/pods/cidrBlocks", "pods"),
    ("/services/cidrBlocks", "services"),
    ("/valuesTemplate", "values"),
    ("/repoURL", "repo"),
    ("/chartName", "chart"),
];
const LONGEST_VALUE: usize = 120;

/// A value that a patch replaces or removes. Where the patch gives the same value, it still hides an edit.
pub struct Override {
    /// A JSON pointer.
    at: String,
    generated: Value,
    patched: Value,
}

impl Override {
    fn field(&self) -> String {
        last_field(&self.at)
    }

    fn loses_something(&self) -> bool {
        match &self.generated {
            Value::Array(list) => !list.iter().all(|item| items(&self.patched).contains(item)),
            generated => *generated != self.patched,
        }
    }
}

pub fn of_merge(body: &Value, merge: &Value) -> Vec<Override> {
    fn collect(body: &Value, merge: &Value, at: String, found: &mut Vec<Override>) {
        match merge {
            Value::Object(entries) if body.is_object() => {
                entries
                    .iter()
                    .for_each(|(key, inner)| collect(&body[key], inner, format!("{at}/{}", escaped(key)), found));
            }
            _ if body.is_null() || at == VM_TAGS => {}
            _ => found.push(Override { at, generated: body.clone(), patched: merge.clone() }),
        }
    }
    let mut found = Vec::new();
    collect(body, merge, String::new(), &mut found);
    found
}

/// What a JSON Patch operation overrides. A value that `previous` tests does not count: editing it fails the patch.
pub fn of_operation(body: &Value, operation: &Value, previous: &Value) -> Option<Override> {
    let at = operation["path"].as_str().filter(|at| *at != VM_TAGS && operation["op"] != "test")?;
    let is_insertion = operation["op"] != "remove"
        && operation["op"] != "replace"
        && follow(body, at.rsplit_once('/')?.0).is_some_and(Value::is_array);
    let below_test =
        previous["path"].as_str().filter(|_| previous["op"] == "test").and_then(|path| at.strip_prefix(path));
    let is_tested = below_test.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    let generated = follow(body, at).filter(|_| !is_insertion && !is_tested)?;
    Some(Override { at: at.to_owned(), generated: generated.clone(), patched: operation["value"].clone() })
}

/// As a patch's `overrides` states them: by field name, or by pointer where fields of one name differ.
pub fn stated(all: &[Override]) -> BTreeMap<String, Value> {
    let entry = |one: &Override| {
        let is_unique = all.iter().all(|other| other.field() != one.field() || other.generated == one.generated);
        (if is_unique { one.field() } else { one.at.clone() }, one.generated.clone())
    };
    all.iter().map(entry).collect()
}

/// A patch, as it is applied to one object.
pub struct AppliedPatch<'a> {
    pub lab: &'a Lab,
    pub patch: &'a Patch,
    /// The cluster, control plane, pool or group that states the patch.
    pub owner: &'a Path,
    pub patch_path: &'a Path,
    pub kind: Kind,
    pub object_path: &'a Path,
    /// The object before any patch.
    pub original: &'a Value,
}

impl AppliedPatch<'_> {
    /// With `overrides`, any other value is an edit that the patch hides. Without, only a key can tell what was meant.
    pub fn warning(&self, found: &Override) -> Option<Diagnostic> {
        let (field, patch) = (found.field(), self.patch_path);
        let meant = self.patch.overrides.as_ref();
        let stated = meant.and_then(|meant| meant.get_key_value(&found.at).or(meant.get_key_value(&field)));
        let is_harmless = match meant {
            Some(_) => stated.is_some_and(|(_, value)| value.0 == found.generated),
            None => {
                follow(self.original, &found.at) != Some(&found.generated)
                    || !found.loses_something()
                    || self.still_picks_template(found)
            }
        };
        if is_harmless {
            return None;
        }
        let key = self.key(found);
        // A patch further in than the key makes an exception, and the key still has an effect elsewhere.
        if meant.is_none() && !key.as_ref().is_some_and(|key| self.owner.covers(key)) {
            return None;
        }
        let entry = stated.map_or(&field, |(name, _)| name);
        let kind = self.kind;
        let message = match &key {
            Some(key) => format!("`{key}` does not reach the {kind}: the patch `{patch}` overrides its `{field}`"),
            None => {
                format!("what the file says of the {kind}'s `{field}` has no effect: the patch `{patch}` overrides it")
            }
        };
        let entry = clipped(credentials::masked(&format!("{entry}: {}", found.generated)), LONGEST_VALUE);
        let fix =
            format!("take `{field}` out of that patch; or, to keep it so, write `{entry}` in the patch's `overrides`");
        Some(Diagnostic::warning("patch-overrides", key.as_ref().unwrap_or(patch), message).with_fix(fix))
    }

    /// Without `allowedNodes`, a group's `nodes` still say whose VM template it clones.
    fn still_picks_template(&self, found: &Override) -> bool {
        let source = &self.original["spec"]["template"]["spec"]["sourceNode"];
        found.patched.is_null() && items(&found.generated) == std::slice::from_ref(source)
    }

    /// The innermost key of the file that is behind the overridden value.
    fn key(&self, found: &Override) -> Option<Path> {
        let mut names = Vec::new();
        add_keys(&found.at, &found.generated, &found.patched, &mut names);
        let owners = (2..=self.object_path.segments().len()).rev().map(|depth| self.object_path.truncated(depth));
        let maps =
            owners.flat_map(|owner| [owner.clone()].into_iter().chain(SECTIONS.map(|section| owner.join(section))));
        maps.flat_map(|map| names.iter().map(move |name| map.join(name))).find(|key| self.lab.has_key(key))
    }
}

/// The keys that may be behind a generated value, or behind a part of it.
fn add_keys(at: &str, generated: &Value, patched: &Value, names: &mut Vec<String>) {
    // That field names the device, and the key `disk` gives its size.
    names.extend((!at.ends_with("/bootVolume/disk")).then(|| last_field(at)));
    names.extend(KEYS.iter().filter(|(ending, _)| at.ends_with(ending)).map(|(_, key)| (*key).to_owned()));
    names.extend(at.starts_with(marks::CAPACITY_POINTER).then(|| "allocatable".to_owned()));
    for (field, inner) in generated.as_object().into_iter().flatten() {
        add_keys(&format!("{at}/{}", escaped(field)), inner, &patched[field], names);
    }
    if at.ends_with("/kubeletExtraArgs") {
        let lost = items(generated).iter().filter(|flag| !items(patched).contains(flag));
        names.extend(lost.filter_map(|flag| key_of_kubelet_flag(text(&flag["name"]))).map(str::to_owned));
    }
}

fn key_of_kubelet_flag(flag: &str) -> Option<&'static str> {
    match flag {
        "provider-id" => None,
        "max-pods" => Some("maxPods"),
        "node-labels" => Some("labels"),
        _ => Some("kubeletArgs"),
    }
}

/// The last part of a pointer that is no index.
fn last_field(at: &str) -> String {
    unescaped(at.rsplit('/').find(|part| part.parse::<usize>().is_err()).unwrap_or_default())
}
