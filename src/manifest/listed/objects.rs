//! What a ClusterResourceSet needs of an object, and what it does badly.

use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::clipped;
use crate::base::yaml::{Content, Entry, Node, Position};

/// Its API group, and a name such as `ConfigMap team/settings`.
pub type Identity = (String, String);

/// Kubernetes' own kinds that lie in a namespace, by API group.
const NAMESPACED: [(&str, &[&str]); 7] = [
    (
        "",
        &[
            "ConfigMap",
            "Endpoints",
            "LimitRange",
            "PersistentVolumeClaim",
            "Pod",
            "ResourceQuota",
            "Secret",
            "Service",
            "ServiceAccount",
        ],
    ),
    ("apps", &["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"]),
    ("autoscaling", &["HorizontalPodAutoscaler"]),
    ("batch", &["CronJob", "Job"]),
    ("networking.k8s.io", &["Ingress", "NetworkPolicy"]),
    ("policy", &["PodDisruptionBudget"]),
    ("rbac.authorization.k8s.io", &["Role", "RoleBinding"]),
];
/// The API server fills in fields of these that may not be removed again, and an update would remove them.
const FIXED_ONCE_MADE: [(&str, &str); 3] = [("batch", "Job"), ("", "PersistentVolumeClaim"), ("", "Pod")];

/// The identity is none if the object has an error, or if SOPS has encrypted a part of it.
pub fn check(object: &Node, is_encrypted: bool, path: &Path) -> (Option<Identity>, Vec<(Diagnostic, Position)>) {
    let node = |keys: &[&str]| keys.iter().try_fold(object, |node, key| Some(&node.entry(key)?.value));
    let text = |keys: &[&str]| match &node(keys)?.content {
        Content::Scalar { text, .. } if !text.is_empty() => Some(&**text),
        _ => None,
    };
    let at = node(&["kind"]).unwrap_or(object).at;
    let refusal = |message: String, fix: &str| {
        (None, vec![(Diagnostic::error("not-an-object", path, message).with_fix(fix), at)])
    };
    let (api_version, kind) = (text(&["apiVersion"]), text(&["kind"]));
    let group = api_version.and_then(|text| text.split_once('/')).map_or("", |(group, _)| group);
    if group == "kustomize.config.k8s.io" || (kind.is_none() && node(&["resources"]).is_some()) {
        let fix = "list the objects' own files, or commit what `kubectl kustomize` prints";
        return refusal("this is a kustomization, and labform does not run kustomize".into(), fix);
    } else if matches!(object.content, Content::List(_))
        || (kind.is_some_and(|kind| kind.ends_with("List")) && node(&["items"]).is_some())
    {
        return refusal(
            "this is a list, and not one object".into(),
            "write its items as documents, with `---` between them",
        );
    }
    let (Some(api_version), Some(kind), Some(name)) = (api_version, kind, text(&["metadata", "name"])) else {
        let missing = if api_version.is_none() {
            "apiVersion"
        } else if kind.is_none() {
            "kind"
        } else {
            "metadata.name"
        };
        let message = format!("this has no `{missing}`, so it is cut short, or is not a Kubernetes object");
        return refusal(message, "complete it, or move the file out of the listed folder");
    };
    let namespace = text(&["metadata", "namespace"]);
    if is_encrypted && [api_version, kind, name].into_iter().chain(namespace).any(|part| part.starts_with("ENC[")) {
        return (None, Vec::new());
    }
    let mut known =
        NAMESPACED.iter().filter(|(own, _)| *own == group).flat_map(|(_, kinds)| *kinds).chain(&["Namespace"]);
    let is_word = kind.starts_with(|c: char| c.is_ascii_uppercase())
        && kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if !is_word || known.any(|known| *known != kind && known.eq_ignore_ascii_case(kind)) {
        return refusal(
            "this is not the name of a kind".into(),
            "write it as `kubectl api-resources` does, such as `ConfigMap`",
        );
    }
    let shown =
        clipped(namespace.map_or(format!("{kind} {name}"), |namespace| format!("{kind} {namespace}/{name}")), 400);
    let mut found = Vec::new();
    if namespace.is_none() && NAMESPACED.iter().any(|(own, kinds)| *own == group && kinds.contains(&kind)) {
        let message = format!("{shown} has no namespace, and Cluster API fills in none");
        found.push(
            Diagnostic::error("missing-namespace", path, message).with_fix("add `namespace: default` under `metadata`"),
        );
    }
    if FIXED_ONCE_MADE.contains(&(group, kind)) {
        let message = format!("Cluster API can create {shown}, but fails on it after any later edit of this file");
        found.push(
            Diagnostic::warning("fixed-object", path, message)
                .with_fix("give it a file of its own, or leave it to a chart, Argo CD or Flux"),
        );
    }
    let is_clear = |entry: &Entry| matches!(&entry.value.content, Content::Scalar { text, .. } if !text.is_empty() && !text.starts_with("ENC["));
    let has_clear_value = |key| {
        node(&[key]).is_some_and(|values| matches!(&values.content, Content::Map(all) if all.iter().any(is_clear)))
    };
    if (group, kind) == ("", "Secret") && ["data", "stringData"].into_iter().any(has_clear_value) {
        let message =
            format!("{shown} has a value that is not encrypted, so anyone who can read the repository has it");
        let fix = "sops encrypt --age RECIPIENT --encrypted-regex '^(data|stringData)$' --in-place FILE";
        found.push(Diagnostic::warning("plain-secret", path, message).with_fix(fix));
    }
    (Some((group.to_owned(), shown)), found.into_iter().map(|finding| (finding, at)).collect())
}
