//! Charts and resource sets. One that manifest keys cannot describe exactly stays unmanaged: a change reinstalls it.

use serde_json::{Map, Value, json};

use super::source::{Source, chart_of, has_our_cni, installed};
use super::{Draft, compact, entries, goal, remove};
use crate::base::credentials;
use crate::base::yaml::{self, Content, Node};
use crate::manifest::spec::CILIUM;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::plan::drop_empty;

pub const KEEP_LABELS: &str = "none is needed: it stays installed while the Cluster keeps the labels that it selects";
const ESCAPED_BRACES: &str = r#"{{ "{{" }}"#;
const FIELDS_WITH_KEYS: [&str; 7] =
    ["clusterSelector", "repoURL", "chartName", "version", "releaseName", "namespace", "valuesTemplate"];

/// A set under another name is left alone: a new one would apply its resources again.
pub fn resources(source: &Source) -> Vec<Value> {
    let name = format!("{}-resources", source.name());
    let own = installed(source, Kind::ClusterResourceSet)
        .find(|set| set.key.name == name && set.serves_only(source.cluster, source.request.live));
    let resource =
        |resource: &Value| json!({if resource["kind"] == "Secret" { "secret" } else { "configMap" }: resource["name"]});
    own.map(|set| set.items("/spec/resources").iter().map(resource).collect()).unwrap_or_default()
}

pub fn charts(source: &Source, draft: &mut Draft) -> Map<String, Value> {
    let mut addons = Map::new();
    let volumes = chart_of(source, &["volumes"]).map(|chart| &chart.key);
    for chart in installed(source, Kind::HelmChartProxy).filter(|chart| Some(&chart.key) != volumes) {
        match addon(source, chart) {
            Ok((name, keys)) => _ = addons.insert(name, keys),
            Err(reason) => {
                draft.warn("import-left-out", format!("{} is not in the file: {reason}", chart.key), KEEP_LABELS)
            }
        }
    }
    addons
}

fn addon(source: &Source, chart: &LiveObject) -> Result<(String, Value), String> {
    let spec = &chart.body["spec"];
    let release = spec["releaseName"].as_str().ok_or("its release has a generated name")?;
    let has_same_release = |other: &LiveObject| other.key != chart.key && other.body["spec"]["releaseName"] == release;
    if !chart.serves_only(source.cluster, source.request.live) {
        return Err("it may select other clusters too".into());
    } else if chart.is_terminating() {
        return Err("it is being deleted".into());
    } else if installed(source, Kind::HelmChartProxy).any(has_same_release) {
        return Err("another chart has the same release name".into());
    } else if spec["version"].as_str().is_none_or(str::is_empty) {
        return Err("it states no version".into());
    }
    let values = values(spec["valuesTemplate"].as_str().unwrap_or_default())?;
    if !source.is_ours(chart) {
        if !source.request.show_secrets && !credentials::find(&values).is_empty() {
            return Err("its values seem to hold a credential".into());
        }
        // A patch would reach every chart of the cluster.
        let mut plain = goal::without_defaults(chart);
        remove(&mut plain, "/spec/options/upgrade/resetValues");
        drop_empty(&mut plain);
        if let Some((key, _)) = entries(&plain["spec"]).find(|(key, value)| !has_key(key, value)) {
            return Err(format!("an add-on has no key for its `{key}`"));
        }
    }
    let default_namespace = if release == CILIUM && has_our_cni(source) { "kube-system" } else { "default" };
    let recorded =
        chart.recorded_path().filter(|path| source.is_ours(chart) && source.path.join("addons").covers(path));
    let name = recorded.and_then(|path| path.segments().get(3).cloned()).unwrap_or_else(|| release.to_owned());
    let keys = json!({
        "release": (name != release).then_some(release),
        "repo": spec["repoURL"],
        "chart": spec["chartName"],
        "version": spec["version"],
        "namespace": spec["namespace"].as_str().unwrap_or(default_namespace),
        "values": values,
        "wait": (spec["options"]["wait"] == true && spec["options"]["waitForJobs"] == true).then_some(true),
        "credentialsSecret": spec["credentials"]["secret"]["name"],
        "caSecret": spec["tlsConfig"]["caSecret"]["name"],
    });
    Ok((name, compact(keys)))
}

/// Whether an add-on's keys can give this field of a chart exactly.
fn has_key(field: &str, value: &Value) -> bool {
    match field {
        "options" => *value == json!({"wait": true, "waitForJobs": true}),
        "credentials" => *value == json!({"secret": {"name": value["secret"]["name"]}, "key": "config.json"}),
        "tlsConfig" => *value == json!({"caSecret": {"name": value["caSecret"]["name"]}}),
        _ => FIELDS_WITH_KEYS.contains(&field),
    }
}

fn values(template: &str) -> Result<Value, &'static str> {
    if template.replace(ESCAPED_BRACES, "").contains("{{") {
        return Err("its values are a Go template");
    } else if template.trim().is_empty() {
        return Ok(Value::Null);
    }
    match yaml::parse(&template.replace(ESCAPED_BRACES, "{{")) {
        (Some(tree), _) if is_ambiguous(&tree) => Err("its values have a bare word such as `yes` or `0700`"),
        (Some(tree), faults) if faults.is_empty() && matches!(tree.content, Content::Map(_) | Content::Null) => {
            Ok(tree.to_json())
        }
        _ => Err("its values are not one YAML map"),
    }
}

/// Whether Helm's YAML 1.1 takes for a number or a boolean what we would pass on as text.
fn is_ambiguous(node: &Node) -> bool {
    match &node.content {
        Content::Scalar { text, plain: true } if node.to_json().is_string() => {
            let word = text.to_lowercase().replace('_', "");
            ["y", "n", "yes", "no", "on", "off"].contains(&word.as_str())
                || word.parse::<f64>().is_ok()
                || ["0x", "0o", "0b"].iter().any(|base| word.starts_with(base))
        }
        Content::List(items) => items.iter().any(is_ambiguous),
        Content::Map(entries) => entries.iter().any(|entry| is_ambiguous(&entry.value)),
        _ => false,
    }
}
