//! Plans the finished manifest against the cluster, and says what applying it would do and what it leaves alone.

use std::collections::{BTreeMap, BTreeSet};

use super::source::{Source, installed};
use super::{Draft, addons, remove, secrets};
use crate::base::diagnostic::Diagnostic;
use crate::base::text::{count, list};
use crate::model::compat::{self, Change};
use crate::model::desired::Desired;
use crate::model::entry::is_set;
use crate::model::kind::Kind;
use crate::model::marks;
use crate::model::plan::{Action, Step};
use crate::plan::built_clusters;

/// The tools that may delete what they applied: a mark of each, and how to stop it managing the cluster.
const FORMER_TOOLS: [(&str, &str, &str); 4] = [
    (
        "kustomize.toolkit.fluxcd.io/name",
        "Flux",
        "set `prune: false` on its Kustomization, then take the objects out of it",
    ),
    ("helm.toolkit.fluxcd.io/name", "Flux", "suspend its HelmRelease, and delete it only while it is suspended"),
    (
        "meta.helm.sh/release-name",
        "Helm",
        "never upgrade or uninstall the release: delete its `sh.helm.release.v1` Secrets",
    ),
    ("argocd.argoproj.io/tracking-id", "Argo CD", "delete its Application with `--cascade=false`"),
];

/// Returns the verdict.
pub fn review(source: &Source, desired: &Desired, draft: &mut Draft) -> String {
    let plan = built_clusters(desired, source.request.live);
    let is_adoption = |step: &&Step| step.apply().is_some_and(|apply| apply.adopt);
    let adopted = plan.steps.iter().filter(is_adoption).count();
    if adopted == 0 {
        remove(&mut draft.document, "/adopt");
    }
    former_tool(source, draft);
    left_alone(source, desired, draft);
    // The files under `manifests` are not at hand.
    let files = source.path.join("manifests");
    let is_comparable = |step: &&Step| step.path != files || draft.document.pointer(&files.pointer()).is_none();
    let (own, others): (Vec<&Step>, Vec<&Step>) = plan.steps.iter().filter(is_comparable).partition(|step| {
        source.path.covers(&step.path) || step.path.segments().first().is_some_and(|section| section != "clusters")
    });
    let clusters: BTreeSet<_> = others.iter().filter_map(|step| step.path.segments().get(1)).collect();
    if !clusters.is_empty() {
        let message = format!("the lab {} also has {}, which this file lacks", desired.lab, list(clusters));
        draft.warn("import-partial", message, "import each and join the files; until then their deletion is held");
    }
    own.iter().for_each(|step| draft.findings.extend(finding(step)));
    for error in plan.diagnostics.iter().filter(|finding| finding.is_error() || finding.code == "cluster-paused") {
        let message = format!("`labform plan` will report: {}", secrets::without_credentials(&error.message));
        draft.warn("import-plan", message, error.fix.as_deref().unwrap_or("run `labform plan`"));
    }
    let changes = draft.findings.iter().filter(|finding| finding.code == "import-change").count();
    match (own.iter().any(|step| costs_machines(step)), adopted, changes) {
        (true, ..) => "DO NOT APPLY this file as it is: it would replace or delete machines.".to_owned(),
        _ if own.is_empty() => "The cluster is as this file says: its plan is empty.".to_owned(),
        (_, 0, _) => format!("Applying this file replaces no machine, and takes {}.", count(own.len(), "step")),
        (_, _, 0) => format!("Applying this file adopts {} and replaces no machine.", count(adopted, "object")),
        _ => format!(
            "Applying this file adopts {} and replaces no machine. It changes {} in place.",
            count(adopted, "object"),
            count(changes, "object")
        ),
    }
}

fn costs_machines(step: &Step) -> bool {
    step.losses().next().is_some()
}

/// Names fields and never their values, which may be credentials.
fn finding(step: &Step) -> Option<Diagnostic> {
    let is_mark = |field: &str| {
        let is_ours =
            [marks::CLUSTER, marks::CLUSTER_NAME, marks::DEPLOYMENT_NAME].iter().any(|key| field.ends_with(key));
        is_ours
            || (field.starts_with("metadata.")
                && super::goal::is_tracking_key(field.splitn(3, '.').last().unwrap_or("")))
    };
    let is_costly = costs_machines(step);
    let all = compat::changes(&step.edits, |side| side.exact.value());
    let changes: Vec<&Change> =
        all.iter().filter(|change| !is_mark(&change.field) && (change.replaces || !step.is_rollout())).collect();
    let message = match step.action {
        Action::Update if changes.is_empty() && !is_costly => return None,
        Action::Update => format!("on {} {}, applying {}", step.kind, step.name, wording(&changes)),
        _ => format!("applying would {step}"),
    };
    Some(if is_costly {
        let fix = "add patches until `labform plan` replaces nothing, or accept the new machines";
        Diagnostic::error("import-rollout", &step.path, format!("{message}, which costs machines")).with_fix(fix)
    } else {
        Diagnostic::warning("import-change", &step.path, message)
    })
}

fn wording(changes: &[&Change]) -> String {
    let mut by_verb: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for Change { field, from, to, .. } in changes {
        let verb = match (field.as_str(), from, to) {
            ("services" | "memoryOvercommit percent" | "maxSurge" | "maxUnavailable", None, _) => {
                "states the default of"
            }
            ("addresses" | "values", Some(_), Some(_)) => "respells",
            (_, None, _) => "adds",
            (_, Some(was), None) if was == "[]" => "drops the empty list of",
            (_, _, None) => "drops",
            _ => "changes",
        };
        by_verb.entry(verb).or_default().push(field);
    }
    by_verb.into_iter().map(|(verb, fields)| format!("{verb} {}", list(fields))).collect::<Vec<_>>().join("; ")
}

fn former_tool(source: &Source, draft: &mut Draft) {
    if let Some(other) = source.cluster.label(marks::LAB).filter(|_| !source.is_ours(source.cluster)) {
        let fix = "before you apply, stop that lab's `labform watch`; take the cluster out of its file afterwards";
        draft.warn("import-former-tool", format!("the lab {other} owns this cluster"), fix);
    }
    let has = |mark: &str| source.cluster.label(mark).or(source.cluster.annotation(mark)).is_some();
    if let Some((_, tool, fix)) = FORMER_TOOLS.iter().find(|(mark, ..)| has(mark)) {
        let message = format!("{tool} manages this cluster, and can undo labform's changes or DELETE the cluster");
        draft.warn("import-former-tool", message, format!("before you apply, {fix}"));
    }
}

fn left_alone(source: &Source, desired: &Desired, draft: &mut Draft) {
    let checks = source.of_cluster(Kind::MachineHealthCheck).into_iter();
    for live in checks.chain(installed(source, Kind::ClusterResourceSet)) {
        if desired.objects.iter().all(|object| object.key != live.key) && !is_set(live) {
            let (reason, fix) = match live.key.kind {
                Kind::MachineHealthCheck => (
                    "labform names a check after its group",
                    "none is needed: it keeps working. To switch, delete it and `healthCheck: false`",
                ),
                _ => ("a new set would apply its resources again", addons::KEEP_LABELS),
            };
            draft.warn("import-left-out", format!("{} is not in the file: {reason}", live.key), fix);
        }
    }
}
