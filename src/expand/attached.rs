//! Attached clusters: their records, bounds, add-ons and manifests, and their autoscalers once the live facts are known.

use std::collections::BTreeMap;

use serde_json::json;

use super::addons::{Chart, Target};
use super::autoscaler::{self, TemplateKinds, Wiring};
use super::budget::Budget;
use super::builder::mark;
use super::manifests::{self, Destination};
use super::scaling::{self, Profile};
use super::template::template;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::yaml;
use crate::manifest::{Lab, autoscaler_name, flags, spec};
use crate::model::attached::{Annotations, Attached, Pool, RancherAccess, Reference};
use crate::model::desired::{Desired, Object};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::marks;

template! {
    RECORD = "attachment.yaml";
}

const RANCHER: &str = "cluster.provisioning.cattle.io/autoscaler-";
const RANCHER_RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

/// What only the live cluster can tell.
#[derive(Default)]
pub struct Facts {
    /// Without it, the newest that labform knows is assumed.
    pub minor: Option<u32>,
    pub templates: TemplateKinds,
}

pub(super) fn add(whole: &Lab, desired: &mut Desired, budget: &mut Budget) -> Result<(), Diagnostic> {
    let lab = whole.spec();
    for (name, spec) in lab.attached.iter() {
        let namespace = spec.namespace.as_deref().unwrap_or(lab.namespace());
        let cluster =
            Reference { name: name.clone(), namespace: namespace.to_owned(), is_rancher: spec.rancher.is_some() };
        let path = cluster.path();
        let record = ObjectKey::new(
            Kind::ConfigMap,
            lab.namespace(),
            &format!("labform.{}.attached.{namespace}.{name}", lab.name),
        );
        let provider = if cluster.is_rancher { "rancher" } else { "clusterapi" };
        let body = RECORD.fill(&json!({"cluster": name, "namespace": namespace, "provider": provider}))?;
        budget.add_object(desired.objects.push_mut(object(&lab.name, name, record.clone(), &path, body)))?;
        let first = desired.objects.len();
        let label = &marks::attached_label(&lab.name);
        let to = Destination { lab: &lab.name, namespace, cluster: name, label, path: &path };
        for object in manifests::objects(&to, Vec::new(), whole.payloads(&path))? {
            budget.add_object(desired.objects.push_mut(object))?;
        }
        add_addons(spec, &cluster, desired, budget)?;
        let installs = desired.objects[first..].iter().map(|object| object.key.kind).collect();
        let policy = || flags::policy(spec.autoscaler.as_ref(), &path);
        let attached = desired.attached.push_mut(Attached {
            pools: spec.pools.iter().map(|(name, spec)| pool(name, spec, &cluster)).collect(),
            autoscaler: spec.has_own_autoscaler().then(policy),
            existing: spec.has_existing_autoscaler().then(policy),
            rancher: spec.rancher.as_ref().map(|rancher| RancherAccess {
                secret: rancher.config_secret.to_string(),
                is_trusted: rancher.trust_secret != Some(false),
            }),
            installs,
            cluster,
            record,
        });
        // The planner makes these, with facts that hardly change their size.
        for object in autoscaler_objects(&lab.name, attached, &Facts::default())? {
            budget.add_object(&object)?;
        }
    }
    Ok(())
}

fn add_addons(
    spec: &spec::Attached,
    cluster: &Reference,
    desired: &mut Desired,
    budget: &mut Budget,
) -> Result<(), Diagnostic> {
    let label = &marks::attached_label(&desired.lab);
    let target = Target { cluster: &cluster.name, label, addons: &spec.addons, has_zones: false };
    let key = |name: &String| ObjectKey::new(Kind::HelmChartProxy, &cluster.namespace, name);
    for (name, addon) in spec.addons.iter() {
        let path = &cluster.path().join("addons").join(name);
        let proxy = target.proxy(&Chart { name, addon: Some(addon), is_cni: false, path }, json!({}), budget)?;
        let mut chart = object(&desired.lab, &cluster.name, key(&proxy.name), path, proxy.body);
        chart.after = proxy.after.iter().map(key).collect();
        budget.add_object(desired.objects.push_mut(chart))?;
    }
    Ok(())
}

fn object(lab: &str, cluster: &str, key: ObjectKey, path: &Path, mut body: serde_json::Value) -> Object {
    mark(&mut body, &key, lab, cluster, path);
    let mut object = Object::new(key, path, body);
    object.set_hash();
    object
}

fn pool(name: &str, spec: &spec::AttachedPool, cluster: &Reference) -> Pool {
    let (min, max) = (spec.min.map_or(0, |min| min.0), spec.max.0);
    let (mut annotations, mut defaults) = (Annotations::new(), Annotations::new());
    if cluster.is_rancher {
        annotations
            .extend([("min", min), ("max", max)].map(|(end, size)| (format!("{RANCHER}{end}-size"), size.to_string())));
        annotations
            .extend(spec.allocatable.iter().map(|(resource, amount)| (rancher_resource(resource), amount.to_string())));
    } else {
        let profile = Profile {
            min,
            max,
            allocatable: spec
                .allocatable
                .iter()
                .map(|(resource, amount)| (resource.as_str(), amount.to_string()))
                .collect(),
            max_pods: spec.max_pods.map(|pods| pods.0),
            labels: spec.labels.iter().map(|(key, value)| (key.as_str(), value.0.as_str())).collect(),
            taints: &spec.taints,
            scale_down: spec.scale_down.as_ref(),
        };
        annotations.extend(profile.annotations().into_iter().map(|(key, value)| (key.to_owned(), value)));
        // With no labels stated, os and arch are our guess. It is needed only where the template reports nothing.
        if spec.labels.is_empty() {
            defaults.extend(annotations.remove_entry(scaling::LABELS).filter(|_| !spec.allocatable.is_empty()));
        }
    }
    Pool { name: name.to_owned(), path: cluster.path().join("pools").join(name), min, max, annotations, defaults }
}

fn rancher_resource(resource: &str) -> String {
    format!("{RANCHER}resource-{resource}")
}

/// The resources that the autoscaler needs to grow a pool from zero, and that its annotations lack.
pub fn missing_resources(cluster: &Reference, annotations: &Annotations) -> Vec<&'static str> {
    let needed = match cluster.is_rancher {
        true => RANCHER_RESOURCES.map(|resource| (resource, rancher_resource(resource))).to_vec(),
        false => vec![("cpu", scaling::CPU.to_owned()), ("memory", scaling::MEMORY.to_owned())],
    };
    needed.into_iter().filter(|(_, key)| !annotations.contains_key(key)).map(|(resource, _)| resource).collect()
}

fn is_shape(key: &str) -> bool {
    scaling::SHAPE.contains(&key) || key.starts_with(&rancher_resource(""))
}

/// The manifest's name for one of a pool's annotations.
pub fn field_name(key: &str) -> String {
    match key.strip_prefix(RANCHER) {
        Some(rest) => rest.trim_end_matches("-size").replace("resource-", "allocatable "),
        None if key == marks::MIN_SIZE => "min".to_owned(),
        None if key == marks::MAX_SIZE => "max".to_owned(),
        None => scaling::field_name(key).unwrap_or(key).to_owned(),
    }
}

pub fn autoscaler_objects(lab: &str, attached: &Attached, facts: &Facts) -> Result<Vec<Object>, Diagnostic> {
    let Some(policy) = &attached.autoscaler else { return Ok(Vec::new()) };
    let Reference { name, namespace, .. } = &attached.cluster;
    let shape = |pool: &Pool| {
        json!([pool.name, pool.annotations.iter().filter(|(key, _)| is_shape(key)).collect::<BTreeMap<_, _>>()])
    };
    let minor = policy.image_minor().or(facts.minor).unwrap_or(*flags::MINORS.end());
    let wiring = Wiring {
        cluster: name,
        namespace,
        minor,
        templates: &facts.templates,
        rancher: attached.rancher.as_ref(),
        has_pool_labels: false,
        // We do not know its CNI, and naming a taint that no node has does no harm. Old releases lack the flag.
        may_have_cilium: minor >= *flags::MINORS.start(),
        shapes: attached.pools.iter().map(shape).collect(),
    };
    let finish =
        |(kind, body)| object(lab, name, ObjectKey::new(kind, namespace, &autoscaler_name(name)), &policy.path, body);
    Ok(autoscaler::bodies(policy, &wiring)?.into_iter().map(finish).collect())
}

/// The edits of objects that labform does not own as a comment, and the autoscaler as far as it is known.
pub(super) fn render(lab: &str, attached: &Attached) -> String {
    let Reference { name, namespace, .. } = &attached.cluster;
    let pools: BTreeMap<_, _> = attached.pools.iter().map(|pool| (&pool.name, &pool.annotations)).collect();
    let mut note = String::new();
    if !attached.installs.is_empty() {
        note += &format!("The Cluster {namespace}/{name} gets the label {}={name}.\n", marks::attached_label(lab));
    }
    if attached.existing.is_some() {
        note += &format!("The existing autoscaler of {namespace}/{name} gets its nodeSelector and tolerations set.\n");
    }
    if !pools.is_empty() {
        note += &format!("The pools of {namespace}/{name} get these annotations:\n{}", yaml::print(&json!(pools)));
    }
    // Only a broken built-in template could fail here, and a plan reports that.
    let objects = autoscaler_objects(lab, attached, &Facts::default()).unwrap_or_default();
    if !objects.is_empty() {
        note += "The image's version and the Role's machine templates come from the live cluster: `plan --diff` shows them.";
    }
    let comment: String = note.lines().map(|line| format!("# {line}\n")).collect();
    comment + &objects.iter().map(super::document).collect::<String>()
}
