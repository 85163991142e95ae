//! What `watch` holds over many commits, and what it asks for once nothing happens.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::lab::{GROUPS_200, Lab};
use crate::measure::{median, resident_mib};
use crate::objects::Objects;
use crate::report::{Report, mib};
use crate::sandbox::{Mark, Sandbox};
use crate::watcher::Watcher;

/// Memory is flat if the median of the last tenth of the commits is within this factor of that of the second tenth.
const MOST_GROWTH: f64 = 1.1;
/// Longer than the five minutes after which a watch is renewed.
const LEAST_IDLE: Duration = Duration::from_secs(310);
const UNRELATED_DEPLOYMENTS: usize = 3000;
/// What a poll of ten nodes takes, with the settings of a limited number of VMs.
const MOST_READS_IN_A_POLL: f64 = 70.0;

/// A watcher that has had its commits, and idles while the next has its own.
struct Idler<'a> {
    name: String,
    most_mib: f64,
    sandbox: &'a Sandbox,
    watcher: Watcher<'a>,
    since: (Mark, Instant),
}

pub fn run(report: &mut Report, with_machines: &Sandbox) {
    let (large, small, crowded) = (Sandbox::start(GROUPS_200), Sandbox::start(Lab::Reference), beside_deployments());
    let labs = [
        (with_machines.lab.name(), with_machines, 100, 96.0),
        (large.lab.name(), &large, 1000, 64.0),
        (format!("{}, {UNRELATED_DEPLOYMENTS} other Deployments", crowded.lab.name()), &crowded, 100, 64.0),
        (small.lab.name(), &small, 1000, 30.0),
    ];
    report.table("`watch` over many commits", &["Lab", "Commits", "Second tenth", "Last tenth"]);
    let mut idlers = Vec::new();
    for (name, sandbox, commits, most_mib) in labs {
        let mut watcher = Watcher::on_git(sandbox);
        let sample = |commit: usize| {
            watcher.push();
            if commit.is_multiple_of(10) {
                watcher.read_status();
            }
            resident_mib(watcher.process.id(), "VmRSS")
        };
        let sizes: Vec<f64> = (0..commits).map(sample).collect();
        watcher.settle();
        let [early, late] = [1, 9].map(|tenth| median(sizes.chunks(commits / 10).nth(tenth).unwrap().iter().copied()));
        report.row(&[name.clone(), commits.to_string(), mib(early), mib(late)]);
        report.at_most(&format!("`watch`, {name}: growth of memory"), late / early, MOST_GROWTH);
        // The notice of its own last write may bring one more pass.
        sleep(Duration::from_secs(2));
        idlers.push(Idler { name, most_mib, sandbox, watcher, since: (sandbox.mark(), Instant::now()) });
    }

    let columns =
        ["Lab", "Idle for", "Peak memory", "Lease", "Watch renewals", "Other", "Proxmox polls", "Reads", "Writes"];
    report.table("Requests of an idle `watch`", &columns);
    for Idler { name, most_mib, sandbox, watcher, since: (mark, began) } in idlers {
        sleep(LEAST_IDLE.saturating_sub(began.elapsed()));
        let (kubernetes, proxmox) = (sandbox.requests_since(mark, "labform"), sandbox.proxmox_requests_since(mark));
        let count = |all: &[Value], is_one: fn(&Value) -> bool| all.iter().filter(|request| is_one(request)).count();
        let leases = count(&kubernetes, |event| event["objectRef"]["resource"] == "leases" && event["verb"] != "watch");
        let watches = count(&kubernetes, |event| event["verb"] == "watch");
        let reads = count(&proxmox, |request| request["method"] == "GET");
        let polls = count(&proxmox, |request| request["path"] == "/api2/json/cluster/status");
        assert!(leases > 0 && polls > 0, "the logs show nothing of the watcher");
        let (others, writes) = (kubernetes.len() - leases - watches, proxmox.len() - reads);
        let peak = resident_mib(watcher.process.id(), "VmHWM");
        let mut cells = vec![name.clone(), format!("{} s", began.elapsed().as_secs()), mib(peak)];
        cells.extend([leases, watches, others, polls, reads, writes].map(|number| number.to_string()));
        report.row(&cells);
        report.at_most(&format!("`watch`, {name}: MiB at the peak"), peak, most_mib);
        report.at_most(&format!("Idle `watch`, {name}: other Kubernetes requests"), others as f64, 0.0);
        report.at_most(&format!("Idle `watch`, {name}: writes to Proxmox"), writes as f64, 0.0);
        let (minutes, in_a_poll) = (began.elapsed().as_secs_f64() / 60.0, reads as f64 / polls as f64);
        report.at_most(&format!("Idle `watch`, {name}: polls of Proxmox, one a minute"), polls as f64, minutes.ceil());
        report.at_most(&format!("Idle `watch`, {name}: reads in a poll"), in_a_poll, MOST_READS_IN_A_POLL);
    }
}

/// The reference lab, in a management cluster that also runs other people's applications.
fn beside_deployments() -> Sandbox {
    let sandbox = Sandbox::start(Lab::Reference);
    sandbox.api.time_writes(&Objects::parse("{apiVersion: v1, kind: Namespace, metadata: {name: apps}}"));
    let deployment = |number| {
        let labels = json!({"app.kubernetes.io/name": format!("app-{number}"), "app.kubernetes.io/part-of": "shop"});
        let variables: Vec<_> =
            (0..12).map(|n| json!({"name": format!("SETTING_{n}"), "value": "some text"})).collect();
        let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
        let container = json!({
            "name": "app", "image": "example.org/app:1", "env": variables, "ports": [{"containerPort": 8080}],
            "livenessProbe": probe, "readinessProbe": probe, "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
        });
        let pods = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
        let metadata = json!({"name": format!("app-{number}"), "namespace": "apps", "labels": labels});
        let spec = json!({"selector": {"matchLabels": labels}, "template": pods});
        format!("---\n{}\n", json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}))
    };
    sandbox.api.time_writes(&Objects::parse(&(0..UNRELATED_DEPLOYMENTS).map(deployment).collect::<String>()));
    sandbox
}
