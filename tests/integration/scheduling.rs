//! Where pods land. Nodes belong to no namespace, so each of these tests has an API server of its own.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::autoscaler::{assert_finds, findings, rendered};
use crate::support::{FULL, HOMELAB, Kube, Output, Running, Sandbox, eventually, labform, scratch};

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

pub struct Management {
    pub sandbox: Sandbox,
    pub kube: Kube,
}

impl Management {
    fn start() -> Self {
        let dir = scratch();
        let sandbox = Sandbox::start(&dir, Sandbox::command(&dir, &["--no-controllers"]).env_remove("LABFORM_CRDS"));
        Self { kube: Kube::new(&sandbox.env["KUBECONFIG"], "default"), sandbox }
    }

    /// With the stand-ins, and so with the lab's attached clusters.
    pub fn for_lab(manifest: &str) -> Self {
        let dir = scratch();
        std::fs::write(dir.join("hardware.yaml"), manifest).unwrap();
        let sandbox = Sandbox::start(&dir, Sandbox::command(&dir, &["-f"]).arg(dir.join("hardware.yaml")));
        Self { kube: Kube::new(&sandbox.env["KUBECONFIG"], "default"), sandbox }
    }

    fn run(&self, manifest: &str, args: &[&str]) -> Output {
        let dir = scratch();
        std::fs::write(dir.join("lab.yaml"), manifest).unwrap();
        Running::start(labform(&dir, args).envs(&self.sandbox.env)).wait()
    }

    fn add_node(&self, name: &str, mut labels: Value, taints: Value, cores: u32) {
        labels["kubernetes.io/hostname"] = json!(name);
        self.kube.apply(&json!({"kind": "Node", "metadata": {"name": name, "labels": labels}}));
        let room = json!({"cpu": cores.to_string(), "memory": format!("{cores}Gi"), "pods": "110"});
        self.kube.patch("Node", &format!("{name}/status"), json!({"status": {"capacity": room, "allocatable": room}}));
        // This also lifts the taint with which the API server admits a node.
        self.kube.patch("Node", name, json!({"spec": {"taints": taints}}));
    }

    pub fn add_control_plane(&self) {
        self.add_node(
            "boss",
            json!({CONTROL_PLANE_ROLE: ""}),
            json!([{"key": CONTROL_PLANE_ROLE, "effect": "NoSchedule"}]),
            2,
        );
    }

    pub fn start_scheduler(&self) -> Running {
        let beside_the_api_server =
            std::env::var_os("KUBEBUILDER_ASSETS").map(|dir| PathBuf::from(dir).join("kube-scheduler"));
        let program = beside_the_api_server.filter(|program| program.exists());
        let mut command =
            Command::new(program.expect("KUBEBUILDER_ASSETS must name a folder with kube-scheduler in it"));
        command.args(["--kubeconfig", &self.sandbox.env["KUBECONFIG"], "--secure-port=0", "--leader-elect=false"]);
        Running::start(&mut command)
    }

    /// Makes a pod, as no controller does here, and waits for the scheduler's verdict: a node, or none.
    pub fn schedule(&self, name: &str, template: &Value) -> Option<String> {
        self.kube.apply(&json!({"kind": "ServiceAccount", "metadata": {"name": "default"}}));
        let metadata = json!({"name": name, "labels": template["metadata"]["labels"]});
        self.kube.apply(&json!({"kind": "Pod", "metadata": metadata, "spec": template["spec"]}));
        let pod = eventually("the scheduler has judged the pod", || {
            Some(self.kube.get("Pod", name)).filter(|pod| pod["status"]["conditions"][0]["type"] == "PodScheduled")
        });
        pod["spec"]["nodeName"].as_str().map(str::to_owned)
    }
}

#[test]
#[ignore = "slow"]
fn case_17_the_plan_names_the_label_or_taint_that_keeps_the_autoscaler_off_every_node() {
    let management = Management::start();
    let plan = |lines: &str| {
        management.run(&HOMELAB.replace("expander: least-waste", lines), &["plan", "-o", "json"]).exits(0).json()
    };
    let selector = "nodeSelector: {openstack-control-plane: enabled}";
    assert_eq!(findings(&plan(selector)), [""; 0], "no Node is listed");

    management.add_control_plane();
    assert_eq!(findings(&plan("")), [""; 0]);
    assert_finds(
        &plan(selector),
        &["warning autoscaler-unschedulable", "boss lacks the label openstack-control-plane=enabled"],
    );

    let taints = json!([{"key": "dedicated", "value": "db", "effect": "NoExecute"}]);
    management.add_node("db", json!({"openstack-control-plane": "enabled"}), taints, 2);
    management.kube.delete("Node", "boss");
    assert_finds(&plan(selector), &["db has the taint dedicated=db:NoExecute", "{key: dedicated, operator: Exists}"]);
    assert_finds(&plan("tolerations: [{key: dedicated, value: web}]"), &["dedicated=db"]);
    assert_eq!(findings(&plan("tolerations: [{key: dedicated, value: db}]")), [""; 0]);
}

#[test]
#[ignore = "needs kube-scheduler in KUBEBUILDER_ASSETS"]
fn the_autoscaler_lands_on_a_tainted_control_plane_that_is_the_only_node() {
    let management = Management::start();
    management.add_control_plane();
    let _scheduler = management.start_scheduler();
    management.run(HOMELAB, &["apply", "--yes", "--wait", "none"]).says("lab1-autoscaler");
    let enforce = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    management.kube.patch("Namespace", "default", enforce);

    let mut template = management.kube.get("Deployment", "lab1-autoscaler")["spec"]["template"].take();
    assert_eq!(management.schedule("ours", &template).as_deref(), Some("boss"));
    template["spec"]["tolerations"] = json!([]);
    assert_eq!(management.schedule("intolerant", &template), None);
}

#[test]
#[ignore = "needs kube-scheduler in KUBEBUILDER_ASSETS"]
fn three_pods_with_the_rendered_spread_land_on_three_nodes() {
    let management = Management::start();
    // One node is so much larger that the scheduler would put everything there.
    for (name, cores) in [("large", 64), ("small-1", 2), ("small-2", 2)] {
        management.add_node(name, json!({}), json!([]), cores);
    }
    let _scheduler = management.start_scheduler();
    let charts = rendered(FULL, "HelmChartProxy");
    let chart = charts.iter().find(|chart| chart["spec"]["releaseName"] == "keda-http").unwrap();
    let values: Value = serde_yaml::from_str(chart["spec"]["valuesTemplate"].as_str().unwrap()).unwrap();

    let nodes_of = |component: &str| {
        let template = json!({
            "metadata": {"labels": {"app.kubernetes.io/component": component}},
            "spec": {
                "topologySpreadConstraints": values[component]["topologySpreadConstraints"],
                "containers": [{"name": "main", "image": "example.org/a", "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}}}],
            },
        });
        let mut nodes: Vec<_> =
            (0..3).map(|i| management.schedule(&format!("{component}-{i}"), &template).unwrap()).collect();
        nodes.sort();
        nodes
    };
    assert_eq!(nodes_of("operator"), ["large"; 3], "it has no `spread`");
    assert_eq!(nodes_of("interceptor"), ["large", "small-1", "small-2"]);
}
