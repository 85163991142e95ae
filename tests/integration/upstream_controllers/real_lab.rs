//! A lab whose controllers are the real ones. VMs boot only while a test waits in `until`.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::cloud_init::CloudInit;
use super::{documents, items, kubelet, name_of, programs};
use crate::support::*;

/// CAPMOX pauses 10 s between the steps of a machine, and a rollout makes machines in turn.
const PATIENCE: Duration = Duration::from_secs(900);

pub struct RealLab {
    pub programs: Vec<Running>,
    pub lab: TestLab,
    pub workload: Kube,
    pub workload_server: Sandbox,
    /// Every VM that has started, by name: as it was then, and what it found on its ISO.
    pub booted: BTreeMap<String, (Value, CloudInit)>,
}

impl RealLab {
    pub fn start(manifest: &str, hardware: &str) -> Self {
        programs::check_folder();
        let lab = TestLab::with(manifest).hardware(hardware).no_controllers().all_subnets().start();
        let dir = scratch();
        let workload_server =
            Sandbox::start(&dir, Sandbox::command(&dir, &["--no-controllers"]).env_remove("LABFORM_CRDS"));
        let workload = Kube::new(&workload_server.env["KUBECONFIG"], "default");
        let spec = documents(manifest).remove(0);
        let credentials = spec["proxmox"]["credentialsSecret"].as_str();
        let programs = programs::start_controllers(&lab, credentials.is_none());
        let real = Self { programs, lab, workload, workload_server, booted: BTreeMap::new() };

        let read = |path: &str| fs::read_to_string(path).unwrap();
        // Cluster API takes a kubeconfig that is already there, in place of making one for the endpoint.
        let cluster = spec["clusters"].as_object().unwrap().keys().next().unwrap();
        let kubeconfig = json!({"value": read(&real.workload_server.env["KUBECONFIG"])});
        real.add_secret(cluster, &format!("{cluster}-kubeconfig"), kubeconfig);
        if let Some(name) = credentials {
            let [url, ca] = ["PROXMOX_URL", "PROXMOX_CA_FILE"].map(|name| real.lab.env(name));
            let (token, secret) = programs::capmox_token(&real.lab);
            let data = json!({"url": url, "token": token, "secret": secret, "root_ca": read(ca), "insecure": "false"});
            real.lab.kube.apply(&json!({"kind": "Secret", "metadata": {"name": name}, "stringData": data}));
        }
        real
    }

    /// Cluster API sees only Secrets that carry a cluster's label.
    pub fn add_secret(&self, cluster: &str, name: &str, data: Value) {
        let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": cluster}});
        self.lab.kube.apply(&json!({"kind": "Secret", "metadata": metadata, "stringData": data}));
    }

    #[track_caller]
    pub fn until(&mut self, description: &str, mut check: impl FnMut(&Self) -> bool) {
        let started = Instant::now();
        while !check(self) {
            for program in &mut self.programs {
                assert!(program.is_running(), "{}", program.output());
            }
            assert!(started.elapsed() < PATIENCE, "gave up waiting until {description}\n{}", self.unmet_conditions());
            self.boot_vms();
            self.install_charts();
            std::thread::sleep(Duration::from_secs(1));
        }
        eprintln!("after {:>3} s: {description}", started.elapsed().as_secs());
    }

    /// An apply that must leave nothing undone.
    #[track_caller]
    pub fn apply(&mut self, flags: &[&str]) {
        let mut apply = self.lab.spawn(&[&["apply", "--yes"], flags].concat());
        self.until("apply has ended", |_| !apply.is_running());
        apply.output().exits(0);
    }

    /// Waits until the group has just this many machines, all up to date and with a healthy node. A control plane's
    /// are never available with stacked etcd, whose members Cluster API cannot reach here.
    #[track_caller]
    pub fn wait_for_nodes(&mut self, group: &str, count: usize) -> Vec<String> {
        self.until(&format!("{group} has {count} nodes"), |real| {
            let machines = real.lab.machines(group);
            let is_settled = |machine| holds(machine, "NodeHealthy") && holds(machine, "UpToDate");
            machines.len() == count && machines.iter().all(is_settled)
        });
        self.lab.machines(group).iter().map(|machine| name_of(machine).to_owned()).collect()
    }

    /// The plan is empty, and `watch` writes nothing but its Lease, also when a controller's write wakes it.
    #[track_caller]
    pub fn assert_at_rest(&mut self) {
        let plan = self.lab.plan();
        assert_eq!(plan["steps"], json!([]), "{plan:#}");
        assert!(items(&plan["diagnostics"]).iter().all(|found| found["severity"] != "error"), "{plan:#}");
        let moment = self.moment();
        let mut watch = self.lab.spawn(&["watch"]);
        watch.wait_for_output("converged");
        let started = Instant::now();
        self.until("watch has run for a while", |_| started.elapsed() > Duration::from_secs(12));
        watch.stop(Signal::TERM).exits(0);
        assert_eq!(self.writes_since(moment), [""; 0]);
    }

    /// CAPMOX shares the simulator's log, so there a moment is a count of labform's own requests.
    pub fn moment(&self) -> (Mark, usize) {
        (self.lab.mark(), self.lab.pve.labform_requests().len())
    }

    /// The paths of labform's writes to either server, its Lease apart.
    pub fn writes_since(&self, (mark, requests): (Mark, usize)) -> Vec<String> {
        let kubernetes = self.lab.requests_since(mark).into_iter().filter(|it| it.is_write()).map(|it| it.path);
        let proxmox = self.lab.pve.labform_requests().into_iter().skip(requests).filter(|it| it["method"] != "GET");
        kubernetes.chain(proxmox.map(|it| it["path"].to_string())).filter(|path| !path.contains("/leases")).collect()
    }

    fn boot_vms(&mut self) {
        for vm in self.lab.pve.guests().into_iter().filter(|vm| vm["running"] == true) {
            let name = vm["config"]["name"].as_str().unwrap().to_owned();
            if self.booted.contains_key(&name) {
                continue;
            }
            let volume = vm["config"]["ide0"].as_str().unwrap().split(',').next().unwrap();
            let path = format!("/uploads/{}/{volume}", vm["node"].as_str().unwrap());
            let iso = self.lab.pve.control("GET", &path, Value::Null);
            let data = CloudInit::from_iso(&BASE64_STANDARD.decode(iso["base64"].as_str().unwrap()).unwrap());
            data.assert_kubeadm_accepts();
            // Otherwise Cluster API asks the node's own API server, through a kubelet.
            let expiry = json!({"machine.cluster.x-k8s.io/certificates-expiry": "2100-01-01T00:00:00Z"});
            self.lab.kube.patch("KubeadmConfig", &name, json!({"metadata": {"annotations": expiry}}));
            kubelet::join(&self.workload, &vm, &data);
            self.booted.insert(name, (vm, data));
        }
    }

    /// The Helm provider does not run here, and an add-on's `after` waits for it.
    fn install_charts(&self) {
        for chart in self.lab.kube.list("HelmChartProxy").iter().filter(|chart| !holds(chart, "Ready")) {
            let time = &chart["metadata"]["creationTimestamp"];
            let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": time});
            let status = json!({"status": {"conditions": [ready]}});
            self.lab.kube.patch("HelmChartProxy", &format!("{}/status", name_of(chart)), status);
        }
    }

    fn unmet_conditions(&self) -> String {
        let kinds = ["Cluster", "KubeadmControlPlane", "MachineDeployment", "Machine", "ProxmoxMachine"];
        let mut lines = String::new();
        for object in kinds.iter().flat_map(|kind| self.lab.kube.list(kind)) {
            for it in items(&object["status"]["conditions"]).iter().filter(|it| it["status"] != "True") {
                lines += &format!("{} {} {} {}\n", name_of(&object), it["type"], it["reason"], it["message"]);
            }
        }
        lines
    }
}

pub fn holds(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|it| it["type"] == condition && it["status"] == "True")
}
