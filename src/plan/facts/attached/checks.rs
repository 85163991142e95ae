//! What a live attached cluster tells of its autoscaler's wiring, and of the settings that would defeat it.

use serde_json::Value;

use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::{closest, list};
use crate::base::version::Version;
use crate::expand::attached::{Facts, missing_resources};
use crate::model::attached::{Annotations, AttachedPool, Form, Pool, Reference, is_magnums};
use crate::model::kind::Kind;
use crate::model::live::{Live, LiveObject};
use crate::model::marks;
use crate::plan::facts::scope::Scope;

pub const UNREADABLE: &str = crate::model::outcome::KUBERNETES_UNREADABLE;

pub fn gather(scope: &Scope, cluster: &LiveObject, pools: &[AttachedPool]) -> Facts {
    let live = scope.live;
    let mut facts = Facts { minor: minor(scope, cluster, pools), ..Facts::default() };
    // The autoscaler reads the template of every group that has bounds, whoever wrote those.
    let made = pools.iter().filter_map(|found| found.deployment?.body.pointer("/spec/template/spec/infrastructureRef"));
    let unmade =
        pools.iter().filter(|found| found.deployment.is_none()).filter_map(|found| class_template(live, found));
    for reference in made.chain(unmade) {
        let Some(kind) = reference["kind"].as_str() else { continue };
        let group =
            reference["apiGroup"].as_str().or(reference["apiVersion"].as_str().and_then(|both| both.split('/').next()));
        let group = group.unwrap_or("infrastructure.cluster.x-k8s.io");
        // The autoscaler forms the plural in this way.
        facts.templates.entry(group.to_owned()).or_default().insert(format!("{}s", kind.to_lowercase()));
    }
    facts
}

/// The template from which a topology's pool is going to be made.
fn class_template<'a>(live: &'a Live, found: &AttachedPool) -> Option<&'a Value> {
    let name = found.holder.text("/spec/topology/classRef/name").or(found.holder.text("/spec/topology/class"))?;
    let class = live.get(&found.holder.key.sibling(Kind::ClusterClass, name)).present()?;
    let worker = class
        .items("/spec/workers/machineDeployments")
        .iter()
        .find(|worker| worker["class"] == found.entry["class"])?;
    worker.pointer("/infrastructure/templateRef").or(worker.pointer("/template/infrastructure/ref"))
}

fn minor(scope: &Scope, cluster: &LiveObject, pools: &[AttachedPool]) -> Option<u32> {
    let minor = |text: Option<&str>| Some(text?.parse::<Version>().ok()?.minor);
    let groups = pools.iter().filter_map(|found| minor(found.deployment?.text("/spec/template/spec/version")));
    let machines = scope.members(Kind::Machine, &cluster.key.name);
    minor(cluster.text("/spec/topology/version").or(cluster.text("/spec/kubernetesVersion")))
        .or(groups.max())
        .or(machines.filter_map(|machine| minor(machine.text("/spec/version"))).max())
}

/// Why a cluster cannot be planned at all, if a list has failed.
pub fn unreadable(live: &Live, path: &Path, kinds: &[Kind]) -> Option<Diagnostic> {
    kinds.iter().find_map(|kind| Some(unreadable_kind(path, *kind, live.failure(&[*kind])?)))
}

pub fn unreadable_kind(path: &Path, kind: Kind, reason: &str) -> Diagnostic {
    let message = format!("the plan leaves out `{path}`, since {kind} objects are unknown: {reason}");
    Diagnostic::error(UNREADABLE, path, message)
        .with_fix("check KUBECONFIG and --context, and the rights in docs/guides/attached.md")
}

/// Why a live cluster cannot be attached as the manifest has it.
pub fn unfit(live: &Live, wanted: &Reference) -> Option<Diagnostic> {
    let (key, path) = (wanted.key(), wanted.path());
    let Some(cluster) = live.get(&key).present() else {
        let near = closest(&wanted.name, live.all(key.kind).map(|other| other.key.name.as_str()));
        let fix = near.map_or("check its name, `namespace` and `rancher`, and the context".into(), |name| {
            format!("did you mean `{name}`?")
        });
        let message = format!("the namespace {} has no {key}", wanted.namespace);
        return Some(Diagnostic::error("attached-missing", &path, message).with_fix(fix));
    };
    let is_ranchers = live
        .get(&key.sibling(Kind::RancherCluster, &key.name))
        .present()
        .is_some_and(|rancher| rancher.body["spec"]["rkeConfig"].is_object());
    let (message, fix) = match cluster.label(marks::LAB) {
        Some(lab) => {
            (format!("the lab {lab} builds {key}, and scales it too"), "give its bounds in that lab's manifest")
        }
        None if is_ranchers && !wanted.is_rancher => (
            format!("Rancher provisions {key}, and would undo every change of size"),
            "add `rancher: {configSecret: NAME}`",
        ),
        None => return None,
    };
    Some(Diagnostic::error("attached-unfit", &path, message).with_fix(fix))
}

pub fn missing_pool(cluster: &Reference, pool: &Pool, pools: &[AttachedPool]) -> Diagnostic {
    let mut names: Vec<&str> = pools.iter().map(|found| found.name).collect();
    names.sort_unstable();
    let made_from = pools.iter().find(|found| found.deployment.is_some_and(|group| group.key.name == pool.name));
    let fix = match made_from.map(|found| found.name).or(closest(&pool.name, names.iter().copied())) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if names.is_empty() => "it has no pools yet: add one with the tool that builds it".to_owned(),
        None => format!("it has {}", list(names)),
    };
    Diagnostic::error("attached-missing", &pool.path, format!("{} has no pool `{}`", cluster.name, pool.name))
        .with_fix(fix)
}

/// What keeps the autoscaler from a pool. `annotations` are those that the pool will have.
pub fn check_pool(
    cluster: &Reference,
    pool: &Pool,
    found: &AttachedPool,
    annotations: &Annotations,
) -> Vec<Diagnostic> {
    let (name, entry, mut findings) = (found.name, found.entry, Vec::new());
    let mut warn = |message: String, fix: String| {
        findings.push(Diagnostic::warning("attached-pool", &pool.path, message).with_fix(fix))
    };
    let missing = missing_resources(cluster, annotations);
    if pool.min == 0 && pool.max > 0 && !missing.is_empty() {
        let unless = if cluster.is_rancher { "" } else { ", unless its machine template reports a capacity" };
        warn(
            format!("the autoscaler cannot grow {name} from zero{unless}"),
            format!("give {} under `allocatable`, or raise `min`", list(missing)),
        );
    }
    match (found.form, found.count()) {
        (Form::Rancher, None) => {
            warn(format!("{name} has no `quantity`, which stops the autoscaler"), "set one in Rancher".into())
        }
        (Form::Rancher, Some(count)) if count > pool.max => warn(
            format!("{name} has {count} machines, and the autoscaler removes only those that are not needed"),
            format!("labform never writes `quantity`: lower it to {} in Rancher, or wait", pool.max),
        ),
        _ => {}
    }
    // Cluster API's webhook would refuse the write, and with it the bounds of every other pool.
    if found.form == Form::Topology && !entry["replicas"].is_null() {
        let fix = match is_magnums(found.holder) {
            true => {
                "Magnum sets it unless the cluster has the label `auto_scaling_enabled=true`; \
                     with that label, use `autoscaler.existing: true` in place of `pools`"
            }
            false => "remove `replicas` from that entry, with the tool that builds the cluster",
        };
        let message = format!("the topology sets `replicas` for {name}, and Cluster API allows no bounds beside that");
        findings.push(Diagnostic::error("attached-pool", &pool.path, message).with_fix(fix));
    }
    if found.form == Form::Rancher && !entry["autoscalingMaxSize"].is_null() {
        let own = Diagnostic::error(
            "second-autoscaler",
            &pool.path,
            format!("Rancher runs an autoscaler of its own for {name}"),
        );
        findings.push(
            own.with_fix(
                "remove `autoscalingMinSize` and `autoscalingMaxSize` in Rancher, or leave this cluster to it",
            ),
        );
    }
    if found.form == Form::Rancher && pool.min == 0 && (entry["etcdRole"] == true || entry["controlPlaneRole"] == true)
    {
        let message =
            format!("{name} runs the control plane or etcd, and the autoscaler could remove its last machine");
        findings.push(Diagnostic::error("attached-pool", &pool.path, message).with_fix("raise `min`"));
    }
    findings
}
