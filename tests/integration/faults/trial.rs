//! One change with every kind of step, and the judge of what became of it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

const POOL: &str = "cores: 1, disk: 20Gi";
const KINDS: [&str; 12] = [
    "Cluster",
    "ProxmoxCluster",
    "KubeadmControlPlane",
    "MachineDeployment",
    "ProxmoxMachineTemplate",
    "KubeadmConfigTemplate",
    "MachineHealthCheck",
    "HelmChartProxy",
    "Deployment",
    "Role",
    "RoleBinding",
    "Machine",
];

fn manifest(from: &str, pools: &[(&str, &str)]) -> String {
    let pools: String = pools.iter().map(|(name, rest)| format!("      {name}: {{{POOL}, {rest}}}\n")).collect();
    format!("{}    pools:\n{pools}", from.split("    pools:\n").next().unwrap())
}

/// A running lab whose lab.yaml has been changed: a template is copied to a new node for a new pool, a pool is
/// rolled, one is removed, and one has only its `max` changed.
pub struct Trial {
    pub lab: TestLab,
    mark: Mark,
    before: BTreeSet<(String, String)>,
    /// What the plan showed that it would delete or replace.
    doomed: BTreeSet<String>,
    new_machines: usize,
}

impl Trial {
    pub fn new() -> Self {
        Self::prepared(|_| ()).0
    }

    /// `prepare` gets the lab before its file is changed.
    pub fn prepared<T>(prepare: impl FnOnce(&TestLab) -> T) -> (Self, T) {
        let two_nodes = HOMELAB.replace(", pv1-2: 9101", "");
        let old = [
            ("steady", "nodes: pv1-1, memory: 2Gi, max: 4"),
            ("rolled", "nodes: pv1-1, memory: 2Gi, replicas: 1"),
            ("spent", "nodes: pv1-1, memory: 2Gi, replicas: 1"),
        ];
        let new = [
            ("steady", "nodes: pv1-1, memory: 2Gi, max: 5"),
            ("rolled", "nodes: pv1-1, memory: 3Gi, replicas: 1"),
            ("fresh", "nodes: pv1-2, memory: 2Gi, replicas: 1"),
        ];
        let lab = TestLab::with(&manifest(&two_nodes, &old)).hardware(HOMELAB).start();
        lab.set(json!({"taskMs": 30, "extraVotes": 1}));
        lab.apply();
        lab.kube.scale("MachineDeployment", "lab1-steady", 1);
        for group in ["lab1-control-plane", "lab1-steady", "lab1-rolled", "lab1-spent"] {
            lab.wait_for_machines(group, 1);
        }
        let prepared = prepare(&lab);

        // Under another name first, so that a watcher on the file does not act before the plan is made.
        let changed = manifest(HOMELAB, &new) + "removed: [clusters.lab1.pools.spent]\n";
        std::fs::write(lab.dir.join("next.yaml"), lab.localize(&changed)).unwrap();
        let plan = lab.run(&["plan", "-f", "next.yaml", "-o", "json"]).exits(0).json();
        let (mark, before, mut doomed) = (lab.mark(), census(&lab), BTreeSet::new());
        for step in plan["steps"].as_array().unwrap() {
            if step["action"] == "delete" {
                doomed.insert(format!("{} {}", text(&step["kind"]), text(&step["name"])));
            }
            for machine in step["machines"].as_array().unwrap() {
                doomed.extend(["Machine", "VM"].map(|kind| format!("{kind} {}", text(&machine["name"]))));
            }
        }
        assert_eq!(doomed.iter().filter(|name| name.starts_with("VM ")).count(), 2, "{plan:#}");
        lab.write(&changed);
        (Self { lab, mark, before, doomed, new_machines: 2 }, prepared)
    }

    /// Edits an object by hand, and waits for the repair.
    #[track_caller]
    pub fn drift_is_repaired(&self) {
        let before = self.drift();
        eventually("the drift is repaired", || self.steady_max() == before);
    }

    /// Returns the value that it has overwritten.
    pub fn drift(&self) -> Value {
        let before = self.steady_max();
        self.lab.kube.patch("MachineDeployment", "lab1-steady", json!({"metadata": {"annotations": {MAX_SIZE: "99"}}}));
        before
    }

    pub fn steady_max(&self) -> Value {
        self.lab.kube.get("MachineDeployment", "lab1-steady")["metadata"]["annotations"][MAX_SIZE].take()
    }

    /// Waits for convergence, and asserts that it cost just what the plan showed.
    #[track_caller]
    pub fn ends_as_planned(&self) {
        assert_eq!(self.departures(), [""; 0]);
    }

    #[track_caller]
    fn departures(&self) -> Vec<String> {
        let lab = &self.lab;
        eventually("the last step has run", || {
            let templates = lab.kube.names("ProxmoxMachineTemplate");
            templates.len() == 4 && templates.iter().any(|name| name.contains("fresh")) && self.steady_max() == "5"
        });
        eventually("nothing is left to do", || lab.run(&["plan", "--exit-code"]).code == 0);
        for group in ["lab1-control-plane", "lab1-steady", "lab1-rolled", "lab1-fresh"] {
            lab.wait_for_machines(group, 1);
        }
        eventually("only the machines have VMs", || lab.pve.guests().len() == 4 + 2);

        let lost: BTreeSet<String> = self.before.difference(&census(lab)).map(|(name, _)| name.clone()).collect();
        let mut found: Vec<_> = lost.difference(&self.doomed).map(|name| format!("lost {name}")).collect();
        found.extend(self.doomed.difference(&lost).map(|name| format!("kept {name}")));
        // A machine that came and went is in neither census.
        let is_birth =
            |event: &&Value| event["objectRef"]["resource"] == "machines" && event["responseStatus"]["code"] == 201;
        let births = lab.audit_events_since(self.mark).iter().filter(is_birth).count();
        found.extend((births != self.new_machines).then(|| format!("made {births} machines")));
        found
    }
}

/// Each object and VM by name, with what tells it from a later one of that name.
fn census(lab: &TestLab) -> BTreeSet<(String, String)> {
    let objects = KINDS.iter().flat_map(|kind| {
        let entry = move |object: Value| {
            (format!("{kind} {}", text(&object["metadata"]["name"])), text(&object["metadata"]["uid"]))
        };
        lab.kube.list(kind).into_iter().map(entry)
    });
    let guest = |vm: Value| (format!("VM {}", text(&vm["config"]["name"])), vm["config"]["smbios1"].to_string());
    objects.chain(lab.pve.guests().into_iter().map(guest)).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

#[test]
#[ignore = "slow"]
fn the_judge_notices_a_machine_and_an_object_that_were_made_again() {
    let trial = Trial::new();
    let machine = trial.lab.wait_for_machines("lab1-steady", 1).remove(0);
    trial.lab.kube.delete("Machine", &machine);
    trial.lab.kube.delete("Role", "lab1-autoscaler");
    trial.lab.apply();
    let lost = [format!("Machine {machine}"), "Role lab1-autoscaler".into(), format!("VM {machine}")];
    assert_eq!(
        trial.departures(),
        [&lost.map(|name| format!("lost {name}"))[..], &["made 3 machines".into()]].concat()
    );
}
