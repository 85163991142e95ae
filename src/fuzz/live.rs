//! What an API server holds: the objects of a running lab, with any value put anywhere in them.
//!
//! Each line of the input is one edit: two bytes pick an object, two a place in it, and the rest is the new value, as
//! JSON or else as a string. With no rest, the value is removed.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::yaml;
use crate::draft::import::Request;
use crate::inspect::status::{Basis, Inputs, status};
use crate::model::attached::Attachments;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{DryRuns, Listing, Live, LiveObject};
use crate::model::marks;
use crate::model::outcome::WatchState;
use crate::model::record::Origin;
use crate::model::revision::Revision;
use crate::plan;
use crate::reconcile::Target;
use crate::report::{self, Detail};

const FULL: &str = include_str!("../../labs/full.yaml");
const ATTACHED: &str = include_str!("../../labs/attached.yaml");
/// What controllers and other tools add to the objects of `FULL`.
const SURROUNDINGS: &str = include_str!("../../fuzz/surroundings.yaml");

static LAB: LazyLock<Target> = LazyLock::new(|| {
    let attached = &ATTACHED[ATTACHED.find("\nattached:").expect("the example has attached clusters")..];
    Target::load("lab.yaml", [FULL, attached].concat().as_bytes(), &Default::default()).expect("the examples are valid")
});

static OBJECTS: LazyLock<Vec<LiveObject>> = LazyLock::new(|| {
    let ours = LAB.desired.objects.iter().map(|object| LiveObject::new(object.key.clone(), Value::clone(&object.body)));
    let others = yaml::read::<Vec<Value>>(SURROUNDINGS).expect("it is a list of objects").into_iter().map(|body| {
        let kind = kinds().find(|kind| body["kind"] == kind.name()).expect("labform reads this kind");
        let text = |key: &str| body["metadata"][key].as_str();
        let namespace = text("namespace").unwrap_or(&LAB.desired.namespace);
        LiveObject::new(ObjectKey::new(kind, namespace, text("name").unwrap_or_default()), body)
    });
    ours.chain(others).collect()
});

fn kinds() -> impl Iterator<Item = Kind> {
    [&Kind::MANAGED[..], &Kind::DERIVED, &Kind::FOR_ATTACHED, &[Kind::ConfigMap, Kind::Node, Kind::Pod]]
        .concat()
        .into_iter()
}

/// Planning, `status` and every report get through it.
pub fn plan(bytes: &[u8]) {
    let (desired, objects) = (&LAB.desired, edited(OBJECTS.clone(), bytes));
    let live = &listed(&objects, &desired.namespace);
    let namespaces = desired.attached.iter().map(|attached| &attached.cluster.namespace);
    let namespaces = namespaces.map(|namespace| (namespace.clone(), listed(&objects, namespace))).collect();
    let attachments = &Attachments { home: live.clone(), namespaces };
    let plan = plan::plan(&plan::Inputs {
        desired,
        live,
        attachments,
        dry_runs: &DryRuns::new(),
        is_file_changing: false,
        now: jiff::Timestamp::UNIX_EPOCH,
    })
    .into_plan();

    let (revision, now) = (Revision { id: "0".repeat(40), subject: None }, Timestamp::UNIX_EPOCH);
    report::text::plan(&plan, &revision, Detail::Lab);
    report::markdown::plan(&plan, &revision, Detail::Diffs);
    let pods: Vec<_> = live.all(Kind::Pod).cloned().collect();
    let inputs = Inputs { desired, live, attachments, basis: Basis::Plan(&plan), pods: &pods, now };
    report::status::text(&status(&Inputs { basis: Basis::LiveObjects, ..inputs }, None, None));
    let status = &status(&inputs, Some(revision), None);
    report::status::text(status);
    report::metrics::register(&mut Default::default(), Some(status));
    let state = &WatchState { desired: Some(desired.clone()), plan: Some(Arc::new(plan)), ..WatchState::default() };
    let (origin, status) = (&Origin::File("lab.yaml".into()), Some(status));
    report::page::html(&report::page::View { origin, state, status, activities: &HashMap::new(), now });
}

/// It refuses, or prints a manifest that loads.
pub fn import(bytes: &[u8]) {
    if let Ok(text) = imported(bytes) {
        assert_eq!(Target::load("lab.yaml", text.as_bytes(), &Default::default()).err(), None, "in\n{text}");
    }
}

fn imported(bytes: &[u8]) -> Result<String, Vec<Diagnostic>> {
    let desired = &LAB.desired;
    // With a handover under way, import would refuse nearly every input at its first check.
    let at_rest = OBJECTS.iter().filter(|object| object.annotation(marks::HANDOVER).is_none());
    let live = &listed(&edited(at_rest.cloned().collect(), bytes), &desired.namespace);
    let cluster = &ObjectKey::new(Kind::Cluster, &desired.namespace, &desired.clusters[0].name);
    let deployments = &Ok(live.all(Kind::Deployment).cloned().collect());
    let request = Request { cluster, lab: &desired.lab, live, deployments, show_secrets: true };
    crate::draft::import::import(request).map(|imported| imported.text)
}

fn edited(mut objects: Vec<LiveObject>, bytes: &[u8]) -> Vec<LiveObject> {
    let count = objects.len();
    for line in bytes.split(|byte| *byte == b'\n') {
        let [a, b, c, d, rest @ ..] = line else { continue };
        let [object, place] = [[*a, *b], [*c, *d]].map(|pair| usize::from(u16::from_le_bytes(pair)));
        let body = &mut objects[object % count].body;
        let mut places = Vec::new();
        collect_places(body, &Path::root(), &mut places);
        // An object without its metadata is refused when it is listed.
        places.retain(|place| place.segments() != ["metadata"]);
        let Some(place) = place.checked_rem(places.len()).map(|index| places[index].pointer()) else { continue };
        let value = serde_json::from_slice(rest).unwrap_or_else(|_| json!(String::from_utf8_lossy(rest)));
        let edit = json!([{"op": if rest.is_empty() { "remove" } else { "replace" }, "path": place, "value": value}]);
        let edit: json_patch::Patch = serde_json::from_value(edit).expect("it is a patch");
        json_patch::patch(body, &edit).expect("the place exists");
    }
    objects
}

fn collect_places(value: &Value, path: &Path, places: &mut Vec<Path>) {
    let members = value.as_object().into_iter().flatten().map(|(key, inner)| (path.join(key), inner));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(i, inner)| (path.join(i), inner));
    for (place, inner) in members.chain(items) {
        collect_places(inner, &place, places);
        places.push(place);
    }
}

fn listed(objects: &[LiveObject], namespace: &str) -> Live {
    let listing = |kind| {
        let here = objects.iter().filter(|object| object.key.kind == kind && object.key.namespace == namespace);
        (kind, Listing::of(here.cloned()))
    };
    Live::of(kinds().map(listing).collect::<BTreeMap<_, _>>())
}

#[test]
fn without_edits_the_lab_is_one_that_import_accepts() {
    assert!(imported(b"").unwrap().contains("gpu:"));
}
