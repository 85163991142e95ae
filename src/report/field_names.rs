//! The manifest's names for fields that format version 1 names by their place in the object.
//!
//! Those names enter digests and the JSON plan, and so cannot change. Text for people can use better ones.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::base::json::{escaped, items};
use crate::model::host_list::HostList;
use crate::model::marks;
use crate::model::packed::Packed;
use crate::model::plan::{Edit, Side};

/// By how the field's pointer ends.
const NAMES: [(&str, &str); 15] = [
    ("/initConfiguration/skipPhases", "skipPhases"),
    ("/labform.dev~1kube-proxy", "kubeProxy"),
    ("/labform.dev~1load-balancer", "loadBalancer addresses"),
    ("/options/upgrade/resetValues", "Helm option resetValues"),
    ("/options/wait", "wait"),
    ("/options/waitForJobs", "Helm option waitForJobs"),
    ("/credentials/secret/name", "credentialsSecret"),
    ("/credentials/key", "credentialsSecret key"),
    ("/caSecret/name", "caSecret"),
    ("/apiServer/certSANs", "certSANs"),
    ("/ipv6Config/addresses", "ipv6 addresses"),
    ("/ipv6Config/gateway", "ipv6 gateway"),
    ("/ipv6Config/prefix", "ipv6 subnet prefix"),
    ("/spec/addresses", "addresses"),
    ("/spec/prefix", "subnet prefix"),
];
/// Lists of named items, each with the key of an item that is worth showing.
const LISTS: [(&str, &str, &str); 2] =
    [("/apiServer/extraArgs", "apiServerArgs", "value"), ("/apiServer/extraVolumes", "apiServerVolumes", "hostPath")];

pub fn renamed(edit: &Edit) -> Vec<Edit> {
    let Edit::Field { kind, at, from, to, replaces } = edit else { return vec![edit.clone()] };
    let named = |name: &str, from, to| Edit::Field {
        kind: *kind,
        at: format!("/{}", escaped(name)),
        from,
        to,
        replaces: *replaces,
    };
    if let Some((_, name)) = NAMES.iter().find(|(ending, _)| at.ends_with(ending)) {
        return vec![named(name, from.clone(), to.clone())];
    }
    let summed_up = |name: &str, words: fn(&Value) -> Option<String>| {
        let side = |side: &Option<Side>| {
            let Some(side) = side else { return Some(None) };
            let packed = Packed::new(&words(&side.shown.value())?.into());
            Some(Some(Side { exact: packed.clone(), shown: packed }))
        };
        let (old, new) = (side(from)?, side(to)?);
        let differs = old.as_ref().map(|side| side.shown.value()) != new.as_ref().map(|side| side.shown.value());
        differs.then(|| vec![named(name, old, new)])
    };
    if at.ends_with(&escaped(marks::HOSTS)) {
        return summed_up("nodes", host_names).unwrap_or_else(|| vec![edit.clone()]);
    }
    if at.ends_with("/mounts") {
        return summed_up("mounts", mount_points).unwrap_or_else(|| vec![edit.clone()]);
    }
    if let Some(label) = at.strip_prefix("/spec/machineTemplate/metadata/labels") {
        let at = format!("/spec/template/metadata/labels{label}");
        return vec![Edit::Field { kind: *kind, at, from: from.clone(), to: to.clone(), replaces: *replaces }];
    }
    let Some((_, list, key)) = LISTS.iter().find(|(ending, ..)| at.ends_with(ending)) else {
        return vec![edit.clone()];
    };
    let [before, after] = [from, to].map(|side| side.as_ref().map(|side| side.shown.value()).unwrap_or_default());
    let names: BTreeSet<&str> =
        items(&before).iter().chain(items(&after)).filter_map(|item| item["name"].as_str()).collect();
    let of_item = |name: &str| {
        let [old, new] = [&before, &after].map(|all| items(all).iter().find(|item| item["name"] == name));
        let is_other_key = old.zip(new).is_some_and(|(old, new)| old[key] == new[key]);
        let side = |item: &Value| {
            let packed = Packed::new(if is_other_key { item } else { &item[key] });
            Side { exact: packed.clone(), shown: packed }
        };
        (old != new).then(|| named(&format!("{list} {name}"), old.map(side), new.map(side)))
    };
    let edits: Vec<Edit> = names.into_iter().filter_map(of_item).collect();
    if edits.is_empty() { vec![edit.clone()] } else { edits }
}

fn host_names(annotation: &Value) -> Option<String> {
    let list: HostList = serde_json::from_str(annotation.as_str()?).ok()?;
    Some(Vec::from_iter(list.hosts.into_keys()).join(", "))
}

fn mount_points(mounts: &Value) -> Option<String> {
    Some(items(mounts).iter().map(|mount| mount[1].as_str()).collect::<Option<Vec<_>>>()?.join(", "))
}
