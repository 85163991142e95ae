//! A lab whose controllers are the real ones. VMs boot only while a test waits in `until`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::cloud_init::{CloudInit, seed_on};
use super::{kubelet, name_of, programs, progress};
use crate::support::guests::{Guest, Host, NetworkDevice, Vm};
use crate::support::*;

/// For the next machine to come or go. CAPMOX pauses 10 s between the steps of one.
const PATIENCE: Duration = Duration::from_secs(600);
const REPORT_EVERY: Duration = Duration::from_secs(60);

/// What is behind the simulator's VMs.
enum Machines {
    /// Nodes at a second API server, which `kubelet` registers.
    StandIn {
        workload: Kube,
        _server: Box<Sandbox>,
    },
    Booted {
        host: Host,
        guests: BTreeMap<String, Guest>,
    },
}

pub struct RealLab {
    pub programs: Vec<Running>,
    pub lab: TestLab,
    /// Every VM that has started, by name: as it was then, and what it found on its ISO.
    pub booted: BTreeMap<String, (Value, CloudInit)>,
    cluster: String,
    machines: Machines,
    has_helm_provider: bool,
}

impl RealLab {
    pub fn start(manifest: &str, hardware: &str) -> Self {
        Self::start_on(Sandbox::shared(), manifest, hardware)
    }

    pub fn start_on(management: &Sandbox, manifest: &str, hardware: &str) -> Self {
        let dir = scratch();
        let server = Sandbox::start(&dir, Sandbox::command(&dir, &["--no-controllers"]).env_remove("LABFORM_CRDS"));
        let kubeconfig = server.env["KUBECONFIG"].clone();
        let machines = Machines::StandIn { workload: Kube::new(&kubeconfig, "default"), _server: Box::new(server) };
        let real = Self::with(management, manifest, hardware, machines);
        // Cluster API takes a kubeconfig that is already there, in place of making one for the endpoint.
        real.add_secret("kubeconfig", json!({"value": fs::read_to_string(kubeconfig).unwrap()}));
        real
    }

    /// The host must have the manifest's gateway and bridges.
    pub fn with_guests(manifest: &str, host: Host) -> Self {
        Self::with(Sandbox::shared(), manifest, manifest, Machines::Booted { host, guests: BTreeMap::new() })
    }

    fn with(management: &Sandbox, manifest: &str, hardware: &str, machines: Machines) -> Self {
        programs::check_folder();
        let mut lab = TestLab::with(manifest).hardware(hardware).no_controllers().all_subnets().start();
        lab.move_to(management);
        let spec = documents(manifest).remove(0);
        let credentials = spec["proxmox"]["credentialsSecret"].as_str();
        let programs = programs::start_controllers(&lab, credentials.is_none());
        if let Some(name) = credentials {
            let (url, ca) = (lab.env("PROXMOX_URL"), fs::read_to_string(lab.env("PROXMOX_CA_FILE")).unwrap());
            let (token, secret) = programs::capmox_token(&lab);
            let data = json!({"url": url, "token": token, "secret": secret, "root_ca": ca, "insecure": "false"});
            lab.kube.apply(&json!({"kind": "Secret", "metadata": {"name": name}, "stringData": data}));
        }
        let cluster = spec["clusters"].as_object().unwrap().keys().next().unwrap().clone();
        Self { programs, lab, booted: BTreeMap::new(), cluster, machines, has_helm_provider: false }
    }

    /// Without it, each add-on is marked ready, since no chart of the example labs can be fetched here.
    pub fn start_helm_provider(&mut self) {
        self.programs.push(programs::start_helm_provider(&self.lab));
        self.has_helm_provider = true;
    }

    /// The Secret `<cluster>-<purpose>`. Cluster API sees only Secrets that carry a cluster's label.
    pub fn add_secret(&self, purpose: &str, data: Value) {
        let labels = json!({"cluster.x-k8s.io/cluster-name": self.cluster});
        let metadata = json!({"name": format!("{}-{purpose}", self.cluster), "labels": labels});
        self.lab.kube.apply(&json!({"kind": "Secret", "metadata": metadata, "stringData": data}));
    }

    /// As a user gets it.
    pub fn workload_kubeconfig(&self) -> PathBuf {
        let path = scratch().join("kubeconfig");
        fs::write(&path, self.lab.run(&["kubeconfig", &self.cluster]).exits(0).stdout).unwrap();
        path
    }

    pub fn workload(&self) -> Kube {
        Kube::new(self.workload_kubeconfig(), "default")
    }

    /// Those that run now, by name.
    pub fn guests(&self) -> &BTreeMap<String, Guest> {
        let Machines::Booted { guests, .. } = &self.machines else { panic!("this lab boots no guest") };
        guests
    }

    /// The node and VMID of the template that CAPMOX cloned for a machine, as in `pv1-1/101`.
    pub fn source_of(&self, machine: &str) -> String {
        let log = fs::read_to_string(&self.lab.pve.log).unwrap();
        let mut requests = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let clone = requests.find(|request| request["params"]["name"] == machine).unwrap();
        let path =
            clone["path"].as_str().and_then(|path| path.strip_prefix("/api2/json/nodes/")?.strip_suffix("/clone"));
        path.unwrap().replace("/qemu", "")
    }

    /// The machines that the plan names as going, in alphabetical order. It must know them all.
    #[track_caller]
    pub fn announced_losses(&self) -> Vec<String> {
        let plan = self.lab.plan();
        let lists =
            items(&plan["steps"]).iter().flat_map(|step| [&step["replaces"], &step["deletes"], &step["candidates"]]);
        let names =
            lists.flat_map(|list| list.as_array().unwrap_or_else(|| panic!("machines are unknown in {plan:#}")));
        let names: BTreeSet<_> = names.map(|name| name.as_str().unwrap().to_owned()).collect();
        assert_eq!(plan["loses"], names.len(), "{plan:#}");
        names.into_iter().collect()
    }

    /// Fails as soon as a program has ended or CAPMOX has given up on a machine, and says what it is waiting for.
    #[track_caller]
    pub fn until(&mut self, description: &str, mut check: impl FnMut(&Self) -> bool) {
        let (started, kube) = (Instant::now(), self.lab.kube.clone());
        let (mut reported, mut changed, mut machines) = (started, started, Vec::new());
        while !check(self) {
            for program in &mut self.programs {
                assert!(program.is_running(), "{}", program.output());
            }
            if let Some(failure) = progress::terminal_failure(&kube) {
                panic!("it will never be that {description}:\n{failure}");
            }
            let now = kube.names("Machine");
            if now != machines {
                (changed, machines) = (Instant::now(), now);
            }
            if reported.elapsed() > REPORT_EVERY {
                let waited = started.elapsed().as_secs();
                eprint!(
                    "after {waited:>3} s, still waiting until {description}\n{}",
                    progress::unmet_conditions(&kube)
                );
                assert!(changed.elapsed() < PATIENCE, "gave up waiting until {description}");
                reported = Instant::now();
            }
            self.follow_vms();
            if !self.has_helm_provider {
                self.mark_charts_ready();
            }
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
    /// are never available with stacked etcd and no guests, since Cluster API cannot reach its members.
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

    fn follow_vms(&mut self) {
        let name = |vm: &Value| vm["config"]["name"].as_str().unwrap().to_owned();
        let running = self.lab.pve.guests().into_iter().filter(|vm| vm["running"] == true);
        let mut running: BTreeMap<_, _> = running.map(|vm| (name(&vm), vm)).collect();
        if let Machines::Booted { guests, .. } = &mut self.machines {
            guests.retain(|name, _| running.contains_key(name));
        }
        running.retain(|name, _| !self.booted.contains_key(name));
        for (name, vm) in running {
            let option = |key: &str| vm["config"][key].as_str().unwrap().split(',').next().unwrap();
            let iso = self.lab.pve.control(
                "GET",
                &format!("/uploads/{}/{}", vm["node"].as_str().unwrap(), option("ide0")),
                Value::Null,
            );
            let seed = seed_on(&BASE64_STANDARD.decode(iso["base64"].as_str().unwrap()).unwrap());
            let data = CloudInit::render(&seed);
            match &mut self.machines {
                Machines::StandIn { workload, .. } => {
                    data.assert_kubeadm_accepts();
                    // Otherwise Cluster API asks the node's own API server, through a kubelet.
                    let expiry = json!({"machine.cluster.x-k8s.io/certificates-expiry": "2100-01-01T00:00:00Z"});
                    self.lab.kube.patch("KubeadmConfig", &name, json!({"metadata": {"annotations": expiry}}));
                    kubelet::join(workload, &vm, &data);
                }
                Machines::Booted { host, guests } => {
                    let [cores, memory_mib] = ["cores", "memory"].map(|key| option(key).parse().unwrap());
                    let devices = (0..).map_while(|n| vm["config"][format!("net{n}")].as_str());
                    let (vmid, networks) = (vm["vmid"].as_u64().unwrap(), devices.map(network_device).collect());
                    guests.insert(name.clone(), host.boot(Vm { vmid, cores, memory_mib, networks }, &seed));
                }
            }
            self.booted.insert(name, (vm, data));
        }
    }

    /// An add-on's `after` waits for this.
    fn mark_charts_ready(&self) {
        let is_behind = |chart: &&Value| chart["status"]["observedGeneration"] != chart["metadata"]["generation"];
        for chart in self.lab.kube.list("HelmChartProxy").iter().filter(is_behind) {
            crate::addons::report_ready(&self.lab.kube, name_of(chart), json!({}));
        }
    }
}

fn network_device(option: &str) -> NetworkDevice {
    let field = |key: &str| option.split(',').find_map(|pair| pair.strip_prefix(key)).map(str::to_owned);
    let mtu = field("mtu=").map_or(1500, |mtu| mtu.parse().unwrap());
    NetworkDevice { bridge: field("bridge=").unwrap(), mac: field("virtio=").unwrap(), mtu }
}
