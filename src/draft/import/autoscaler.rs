//! The flags of a running cluster-autoscaler, as policy.

use serde_json::{Value, json};

use super::source::{Source, has_our_cni};
use super::{Draft, compact, insert, items};
use crate::manifest::{autoscaler_name, flags};
use crate::model::autoscaler::{Container, Flags};
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::marks;

const POD: &str = "/spec/template/spec";
const DISCOVERY: &str = "node-group-auto-discovery";
/// Flags for connecting and logging. They are not imported, because labform sets its own.
const CONNECTION_FLAGS: [&str; 8] = [
    "cloud-provider",
    "cloud-config",
    "kubeconfig",
    "clusterapi-cloud-config-authoritative",
    DISCOVERY,
    "namespace",
    "logtostderr",
    "stderrthreshold",
];
/// Flags that labform gives unless `null` removes them.
const REMOVABLE: [&str; 4] =
    ["balance-similar-node-groups", "balancing-label", "frequent-loops-enabled", "startup-taint"];
/// The tolerations that labform's own autoscaler always has.
const BUILT_IN_TOLERATIONS: usize = 2;

/// Ours stays off unless it runs already: another may run where we cannot see it, and two undo each other's work.
pub fn draft(source: &Source, draft: &mut Draft) -> Value {
    if let Some(ours) = ours(source) {
        return own_policy(source, ours);
    }
    let found = source.request.deployments.iter().flatten().find_map(|deployment| {
        Container::of(&deployment.body).filter(|found| serves(source, &found.flags)).map(|found| (deployment, found))
    });
    let has_bounds = source.workers.iter().any(|group| group.object.annotation(marks::MAX_SIZE).is_some());
    let enabled = source.path.join("autoscaler").join("enabled");
    let Some((deployment, container)) = found else {
        if !has_bounds {
            return Value::Null;
        }
        let seen = match source.request.deployments {
            Ok(_) => "no autoscaler for them runs in the management cluster".to_owned(),
            Err(reason) => format!("their autoscaler could not be looked for ({reason})"),
        };
        let fix = "if one runs elsewhere, such as in the cluster itself, stop it; then delete `enabled: false`";
        draft.warn("import-autoscaler", format!("groups have bounds, but {seen}"), fix);
        draft.comment(enabled, "delete this line when no other autoscaler runs");
        return json!({"enabled": false});
    };
    let (namespace, name) = (&deployment.key.namespace, &deployment.key.name);
    let retire = crate::model::autoscaler::retirement(deployment);
    let mut flags = container.flags;
    let is_dedicated = flags.get(DISCOVERY).is_some_and(|all| all.len() == 1 && all[0].contains("clusterName="));
    let caution = if is_dedicated { "" } else { " (it may serve other clusters too)" };
    draft.warn(
        "import-autoscaler",
        format!("the autoscaler {namespace}/{name} keeps running, and its flags are in the file as policy"),
        format!("to switch to labform's, run `{retire}`{caution}, then delete `enabled: false`"),
    );
    draft.comment(enabled, format!("delete this line when {namespace}/{name} is gone"));
    flags.retain(|flag, _| !CONNECTION_FLAGS.contains(&flag.as_str()));
    let mut policy = policy(flags);
    policy["enabled"] = json!(false);
    policy
}

pub fn ours<'a>(source: &Source<'a>) -> Option<&'a LiveObject> {
    let deployment = source.get(Kind::Deployment, &autoscaler_name(source.name()));
    deployment.filter(|deployment| deployment.label(marks::LAB).is_some())
}

fn own_policy(source: &Source, deployment: &LiveObject) -> Value {
    let pod = deployment.body.pointer(POD).unwrap_or(&Value::Null);
    let container = &pod["containers"][0];
    let mut flags = Container::of(&deployment.body).map(|found| found.flags).unwrap_or_default();
    let removed: Vec<&str> = REMOVABLE.into_iter().filter(|flag| !flags.contains_key(*flag)).collect();
    // A repeatable flag adds to the value that labform gives first.
    let has_taint = has_our_cni(source);
    for flag in [DISCOVERY, "balancing-label"].into_iter().chain(has_taint.then_some("startup-taint")) {
        flags.entry(flag.to_owned()).and_modify(|values| _ = values.drain(..1));
    }
    flags.retain(|_, values| !values.is_empty());
    let mut policy = policy(flags);
    removed.into_iter().for_each(|flag| policy["flags"][flag] = Value::Null);
    policy["image"] = container["image"].clone();
    policy["nodeSelector"] = pod["nodeSelector"].clone();
    policy["tolerations"] = items(&pod["tolerations"]).iter().skip(BUILT_IN_TOLERATIONS).cloned().collect();
    compact(policy)
}

fn policy(flags: Flags) -> Value {
    let mut policy = json!({});
    for (flag, values) in flags {
        let values: Vec<String> = values.iter().map(|value| value.replace("$$", "$")).collect();
        let last = values.last().map_or("", String::as_str);
        let at = flags::key_of(&flag).map_or(format!("flags/{flag}"), |key| key.replace('.', "/"));
        let value = match flag.as_str() {
            "expander" if last.contains(',') => last.split(',').collect(),
            "max-graceful-termination-sec" => json!(format!("{last}s")),
            _ if values.len() > 1 && flags::is_repeatable(&flag) => json!(values),
            _ => typed(last),
        };
        insert(&mut policy, &format!("/{at}"), value);
    }
    policy
}

/// A number or a boolean, where that prints as the same text, so that the file needs no quotes.
fn typed(text: &str) -> Value {
    let is_same = |value: &Value| (value.is_number() || value.is_boolean()) && format!("{value}").as_str() == text;
    text.parse().ok().filter(is_same).unwrap_or_else(|| json!(text))
}

fn serves(source: &Source, flags: &Flags) -> bool {
    let key = &source.cluster.key;
    let covers = |discovery: &String| {
        let mut terms = discovery.trim_start_matches("clusterapi:").split(',').filter_map(|term| term.split_once('='));
        terms.all(|term| match term {
            ("clusterName", name) => name == key.name,
            ("namespace", namespace) => namespace == key.namespace,
            _ => true,
        })
    };
    // With only `cloud-config`, it scales the groups of another management cluster.
    let is_remote = flags.contains_key("cloud-config") && !flags.contains_key("kubeconfig");
    !is_remote
        && flags.get("cloud-provider").is_some_and(|providers| providers == &["clusterapi"])
        && flags.get(DISCOVERY).is_none_or(|all| all.iter().any(covers))
}
