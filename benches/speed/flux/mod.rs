//! labform beside Flux, at 200 groups. Flux gets the same objects in a namespace of its own, and the two take turns.

mod controller;

use std::fs;
use std::path::Path;
use std::thread::sleep;

use serde::Deserialize;
use serde_json::{Value, json};

use self::controller::Controller;
use crate::lab::GROUPS_200;
use crate::latency::PAUSE;
use crate::measure::{median, resident_mib, stdout, time};
use crate::objects::Objects;
use crate::report::{Report, mib, ms, times};
use crate::sandbox::{Sandbox, find_program};
use crate::side_by_side::{APPLY_ROUNDS, PLANS_IN_A_ROUND, ROUNDS, Series, apply_in_turn};
use crate::watcher::Watcher;

const NAMESPACE: &str = "flux";
const NAME: &str = "lab";
/// At its default of 50 requests a second, Flux would mostly wait.
const NO_RATE_LIMIT: [&str; 2] = ["--kube-api-qps=100000", "--kube-api-burst=100000"];
const CHANGES: u32 = 5;

pub fn run(report: &mut Report) {
    let Some(cli) = find_program("flux") else {
        return report.left_out("Flux", "`flux` is not on PATH; conda-forge has it");
    };
    let sandbox = Sandbox::start(GROUPS_200);
    install_crds(&sandbox, &cli);
    report.table("Beside Flux, at 200 groups", &["", "labform", "Flux", "Flux takes"]);
    let controller = find_program("kustomize-controller");
    if let Some(program) = &controller {
        beside_controller(report, &sandbox, program);
    }
    beside_cli(report, &sandbox, &cli);
    if controller.is_none() {
        report.left_out("Flux's first apply, one change and memory", "`kustomize-controller` is not on PATH");
    }
}

fn install_crds(sandbox: &Sandbox, cli: &Path) {
    let export = ["install", "--export", "--components=source-controller,kustomize-controller"];
    let exported = stdout(&mut sandbox.client(cli, &export));
    let all = serde_yaml::Deserializer::from_str(&exported).map(|document| Value::deserialize(document).unwrap());
    let mut items: Vec<Value> = all.filter(|object| object["kind"] == "CustomResourceDefinition").collect();
    items.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    fs::write(sandbox.path().join("crds.json"), list.to_string()).unwrap();
    time(&mut sandbox.kubectl(&["apply", "--server-side", "--filename=crds.json"]));
    time(&mut sandbox.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]));
}

fn kustomization() -> Value {
    json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization",
        "metadata": {"name": NAME, "namespace": NAMESPACE},
        "spec": {"interval": "1h", "path": "./", "prune": false, "sourceRef": {"kind": "GitRepository", "name": NAME}},
    })
}

/// The same lab under other names and addresses, so that labform sees no conflict with it.
fn rendered(sandbox: &Sandbox, changes: u32) -> String {
    let manifest = sandbox.lab.with_max(sandbox.lab.max_after(changes)).replace("192.0.2.", "198.51.100.");
    let manifest = manifest.replace("name: bench", &format!("name: other\nnamespace: {NAMESPACE}"));
    fs::write(sandbox.path().join("other.yaml"), manifest).unwrap();
    stdout(&mut sandbox.labform(&["render", "--file=other.yaml"]))
}

fn compare(report: &mut Report, what: &str, ours: f64, theirs: f64, least_factor: f64) {
    report.row(&[what.to_owned(), ms(ours), ms(theirs), times(theirs / ours)]);
    report.at_least(&format!("{what}, 200 groups: times faster than Flux"), theirs / ours, least_factor);
}

fn beside_cli(report: &mut Report, sandbox: &Sandbox, cli: &Path) {
    fs::create_dir(sandbox.path().join("objects")).unwrap();
    fs::write(sandbox.path().join("objects/all.yaml"), rendered(sandbox, 0)).unwrap();
    fs::write(sandbox.path().join("flux.yaml"), kustomization().to_string()).unwrap();
    let flux = |verb: &str, flag: &str| {
        let place = ["--namespace", NAMESPACE, "--path=objects", "--kustomization-file=flux.yaml"];
        sandbox.client(cli, &[&[verb, "kustomization", NAME, flag][..], &place, &NO_RATE_LIMIT].concat())
    };
    // With Flux's labels and under its field manager, as its controller leaves them.
    fs::write(sandbox.path().join("built.yaml"), stdout(&mut flux("build", "--dry-run"))).unwrap();
    time(&mut sandbox.kubectl(&["apply", "--server-side", "--field-manager=kustomize-controller", "-f=built.yaml"]));
    time(&mut sandbox.labform(&["apply", "--yes", "--take-over"]));

    let (mut ours, mut theirs) = (Series::default(), Series::default());
    // Both exit with 0 only if they find no change.
    for _ in 0..=ROUNDS {
        (0..PLANS_IN_A_ROUND).for_each(|_| ours.run(sandbox, "labform", sandbox.labform(&["plan", "--exit-code"])));
        theirs.run(sandbox, "flux", flux("diff", "--progress-bar=false"));
    }
    compare(report, "A plan with no change", ours.median(), theirs.median(), 30.0);
}

fn beside_controller(report: &mut Report, sandbox: &Sandbox, program: &Path) {
    let mut controller = Controller::start(sandbox, program);
    let first = rendered(sandbox, 0);
    let their_objects = Objects::parse(&first);
    let (mut ours, mut theirs, mut writes) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..APPLY_ROUNDS {
        sandbox.api.clear(&their_objects);
        let apply = || ours.push(time(&mut sandbox.labform(&["apply", "--yes"])).seconds);
        apply_in_turn(sandbox, round, apply, || writes.push(sandbox.api.time_writes(&sandbox.objects)));
        controller.prepare(&first);
        theirs.push(controller.time_until_applied(|| controller.announce()));
    }
    let (theirs, bare) = (median(theirs), median(writes));
    compare(report, "A first apply", median(ours), theirs, 4.0);
    report.row(&["Its writes, sent bare".to_owned(), ms(bare), ms(theirs), times(theirs / bare)]);

    let mut watcher = Watcher::on_git(sandbox);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for changes in 1..=CHANGES {
        sleep(PAUSE);
        ours.push(watcher.push());
        watcher.settle();
        controller.prepare(&rendered(sandbox, changes));
        let (group, max) = (sandbox.lab.varied_group(), sandbox.lab.max_after(changes));
        controller.time_until_applied(|| {
            theirs.push(sandbox.api.time_until_max(NAMESPACE, group, max, || controller.announce()));
        });
    }
    compare(report, "One change", median(ours), median(theirs), 40.0);

    let [ours, theirs] = [&watcher.process, &controller.process].map(|process| resident_mib(process.id(), "VmHWM"));
    report.row(&["Peak memory".to_owned(), mib(ours), mib(theirs), times(theirs / ours)]);
    report.at_least("`watch`, 200 groups: times less memory than kustomize-controller", theirs / ours, 3.0);
}
