//! The real controllers and kube-vip, with a booted guest behind each VM that the simulator starts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use super::real_lab::RealLab;
use super::{CONTROL_PLANE, isolated, programs};
use crate::booted_machines::specimen;
use crate::support::guests::{Guest, Host};
use crate::support::*;

const WORKERS: &str = "lab1-workers";

pub fn host(gateway: &str) -> Host {
    Host::start(gateway, Some(&programs::upstream("kube-vip")))
}

/// The names of etcd's voting members, in alphabetical order, if the guest's own member answers.
pub fn etcd_members(guest: &Guest) -> Option<Vec<String>> {
    let credentials = [
        "--cacert=/etc/kubernetes/pki/etcd/ca.crt",
        "--cert=/etc/kubernetes/pki/etcd/peer.crt",
        "--key=/etc/kubernetes/pki/etcd/peer.key",
    ];
    let list = ["etcdctl", "member", "list", "--write-out=json", "--command-timeout=2s"];
    let list: serde_json::Value = serde_json::from_str(&guest.exec(&[&list[..], &credentials].concat()).stdout).ok()?;
    let voters = items(&list["members"]).iter().filter(|member| member["isLearner"] != true);
    let mut names = voters.map(|member| Some(member["name"].as_str()?.to_owned())).collect::<Option<Vec<_>>>()?;
    names.sort();
    Some(names)
}

fn require_available(workload: &Kube, pods: u32) {
    let spec = json!({"minAvailable": pods, "selector": {"matchLabels": {"app": "app"}}});
    workload.apply(&json!({"kind": "PodDisruptionBudget", "metadata": {"name": "app"}, "spec": spec}));
}

/// Two pods that do nothing, with a budget that lets neither go.
fn start_app(real: &mut RealLab) -> Kube {
    let workload = real.workload();
    let image = &workload.in_namespace("kube-system").get("Deployment", "coredns")["spec"]["template"]["spec"]["containers"]
        [0]["image"];
    let pod =
        json!({"metadata": {"labels": {"app": "app"}}, "spec": {"containers": [{"name": "app", "image": image}]}});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "app"}}, "template": pod});
    workload.apply(&json!({"kind": "Deployment", "metadata": {"name": "app"}, "spec": spec}));
    require_available(&workload, 2);
    real.until("both pods run", |_| workload.get("Deployment", "app")["status"]["availableReplicas"] == 2);
    workload
}

/// What a client saw that read the Deployment through the endpoint five times a second.
#[derive(Debug, Default)]
struct Seen {
    answers: u32,
    failures: u32,
    longest_gap: Duration,
    fewest_pods: Option<u64>,
}

fn keep_asking(workload: &Kube, is_done: &AtomicBool) -> Seen {
    let (path, mut seen, mut last) = (workload.path("Deployment", "app"), Seen::default(), Instant::now());
    while !is_done.load(Ordering::Relaxed) {
        let answer = workload.get_on_new_connection(&path, Duration::from_secs(2));
        seen.longest_gap = seen.longest_gap.max(last.elapsed());
        match answer {
            Some(deployment) => {
                let pods = deployment["status"]["availableReplicas"].as_u64().unwrap_or(0);
                seen.fewest_pods = Some(seen.fewest_pods.map_or(pods, |fewest| fewest.min(pods)));
                (seen.answers, last) = (seen.answers + 1, Instant::now());
            }
            None => seen.failures += 1,
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    seen
}

fn roll(real: &mut RealLab, workload: &Kube, old_worker: &str) {
    let mut apply = real.lab.spawn(&["apply", "--yes", "--wait", "healthy", "--timeout", "60m"]);
    real.until("the budget holds up the old worker's drain", |real| {
        assert!(apply.is_running(), "{}", apply.output());
        real.lab.kube.get("Machine", old_worker)["status"]["conditions"].to_string().contains("disruption budget")
    });
    assert!(real.guests().contains_key(old_worker));
    require_available(workload, 1);
    real.until("apply has ended", |_| !apply.is_running());
    eprintln!("{}", apply.output().exits(0).stdout);
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS, and all that booted_machines needs"]
fn one_commit_replaces_three_control_plane_machines_behind_kube_vip_and_drains_a_worker() {
    isolated(|| {
        let manifest =
            specimen::manifest().replace("      nodes: [pv1-1]\n", "      nodes: [pv1-1]\n      replicas: 3\n");
        let mut real = RealLab::with_guests(&manifest, host("192.0.2.1/24"));
        real.apply(&["--wait", "healthy", "--timeout", "60m"]);
        let worker = real.wait_for_nodes(WORKERS, 1).remove(0);
        let (mut old, workload) = (real.wait_for_nodes(CONTROL_PLANE, 3), start_app(&mut real));
        for guest in real.guests().values() {
            guest.wait_for_cloud_init().exits(0);
            specimen::assert_text_arrived(guest);
        }
        let uuid = real.booted[&worker].0["config"]["smbios1"].as_str().unwrap().trim_start_matches("uuid=");
        let (node, deployment) = (workload.get("Node", &worker), real.lab.kube.get("MachineDeployment", WORKERS));
        specimen::assert_worker_is_as_declared(&node, &deployment, uuid);
        assert_eq!(node["metadata"]["labels"]["node.cluster.x-k8s.io/pool"], "workers");

        real.lab.write(&manifest.replace("memory: 4Gi", "memory: 5Gi").replace("memory: 2Gi", "memory: 3Gi"));
        old.push(worker.clone());
        assert_eq!(real.announced_losses(), old);
        let is_done = AtomicBool::new(false);
        let seen = std::thread::scope(|scope| {
            let client = scope.spawn(|| keep_asking(&workload, &is_done));
            let rolled = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| roll(&mut real, &workload, &worker)));
            is_done.store(true, Ordering::Relaxed);
            rolled.map(|()| client.join().unwrap()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        eprintln!("{seen:?}");
        assert_eq!(seen.fewest_pods, Some(1), "the drain moved one pod at a time");

        let mut new = real.wait_for_nodes(CONTROL_PLANE, 3);
        assert_eq!(etcd_members(&real.guests()[&new[0]]).unwrap(), new);
        new.extend(real.wait_for_nodes(WORKERS, 1));
        assert!(new.iter().all(|name| !old.contains(name)), "{new:?}");
        assert_eq!(Vec::from_iter(real.guests().keys().cloned()), new);
        real.until("only the new nodes are left", |_| workload.names("Node") == new);
        real.guests().values().for_each(|guest| drop(guest.wait_for_cloud_init().exits(0)));
        real.assert_at_rest();
    });
}
