//! One test's lab: a folder with a lab.yaml, a namespace, a simulator and stand-in controllers.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::pve::Pve;
use super::subnets::Subnets;
use super::{Kube, Output, PATIENCE, Running, Sandbox, labform, poll, scratch};

/// Addresses are translated both ways, so a test sees only those that it wrote. On the way in, the lab's name
/// gets a suffix and its namespace is replaced; `name()` and `namespace()` give them.
///
/// The namespace does not exist until labform or `kube.apply` creates it.
pub struct TestLab {
    pub kube: Kube,
    pub pve: Pve,
    /// Where commands run, and where lab.yaml is.
    pub dir: PathBuf,
    pub(super) audit_log: PathBuf,
    sandbox: Sandbox,
    kubeconfig: PathBuf,
    name: String,
    names: Names,
    text: Mutex<String>,
    subnets: Arc<Subnets>,
}

pub struct Options<'a> {
    manifest: &'a str,
    hardware: &'a str,
    flags: Vec<&'static str>,
    all_subnets: bool,
    verbatim: bool,
    own_api_server: bool,
    neighbour: Option<&'a TestLab>,
}

struct Names {
    /// Empty for a lab whose manifest is used verbatim.
    suffix: String,
    namespace: String,
}

/// The lab's name, if this line states a well-formed one.
fn name_in(line: &str) -> Option<&str> {
    let name = line.strip_prefix("name:")?.split('#').next()?.trim();
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    (is_plain && !name.is_empty()).then_some(name)
}

impl Names {
    /// Keeps every line where it was, so that a test can assert line numbers.
    fn rewrite(&self, text: &str) -> String {
        if self.suffix.is_empty() {
            return text.to_owned();
        }
        let line = |line: &str| {
            let ending = &line[line.trim_end_matches(['\r', '\n']).len()..];
            match name_in(line) {
                Some(name) => format!("name: {name}{}{ending}", self.suffix),
                None if line.starts_with("namespace:") => format!("namespace: {}{ending}", self.namespace),
                None => line.to_owned(),
            }
        };
        let mut rewritten: String = text.split_inclusive('\n').map(line).collect();
        let has = |key| text.lines().any(|line| line.starts_with(key));
        if has("name:") && !has("namespace:") {
            rewritten += &format!("{}namespace: {}\n", if text.ends_with('\n') { "" } else { "\n" }, self.namespace);
        }
        rewritten
    }
}

/// A user of its own tells a lab's requests from the others' in the audit log.
fn own_kubeconfig(kube: &Kube, namespace: &str) -> PathBuf {
    kube.write_kubeconfig(|user| (user["as"], user["as-groups"]) = (json!(namespace), json!(["system:masters"])))
}

impl<'a> Options<'a> {
    pub fn no_controllers(mut self) -> Self {
        self.flags.push("--no-controllers");
        self
    }

    pub fn pve8(mut self) -> Self {
        self.flags.push("--proxmox-version=8");
        self
    }

    /// The manifest whose nodes, storages, bridges and templates the simulator has. It must be valid.
    pub fn hardware(self, hardware: &'a str) -> Self {
        Self { hardware, ..self }
    }

    /// For a test that later writes a documentation range that neither first manifest mentions. It runs alone.
    pub fn all_subnets(self) -> Self {
        Self { all_subnets: true, ..self }
    }

    /// Keeps the manifest's name, namespace and addresses, for a test that compares with stored hashes. The test must
    /// see to it that no other lab uses that namespace meanwhile.
    pub fn verbatim(self) -> Self {
        Self { verbatim: true, ..self }
    }

    /// For a test that changes what is cluster-wide, such as providers. It takes some seconds longer to start.
    pub fn own_api_server(self) -> Self {
        Self { own_api_server: true, ..self }
    }

    /// Shares the other lab's subnets. A test's second lab must use this, or it may wait for its first for ever.
    pub fn beside(self, neighbour: &'a TestLab) -> Self {
        Self { neighbour: Some(neighbour), ..self }
    }

    #[track_caller]
    pub fn start(self) -> TestLab {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let shared = (!self.own_api_server).then(Sandbox::shared);
        let subnets = match self.neighbour {
            Some(neighbour) => neighbour.subnets.clone(),
            None if self.verbatim => Arc::new(Subnets::lease_exact(&[self.manifest, self.hardware].concat())),
            None => Arc::new(Subnets::lease(&[self.manifest, self.hardware].concat(), self.all_subnets)),
        };
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let names = if self.verbatim {
            let namespace = self.manifest.lines().find_map(|line| line.strip_prefix("namespace: "));
            Names { suffix: String::new(), namespace: namespace.expect("the manifest names no namespace").to_owned() }
        } else {
            Names { suffix: format!("-{number:03}"), namespace: format!("test-{number:03}") }
        };
        let name = self.manifest.lines().find_map(name_in).unwrap_or("homelab").to_owned() + &names.suffix;

        let home = scratch();
        let hardware = home.join("hardware.yaml");
        fs::write(&hardware, names.rewrite(&subnets.to_real(self.hardware))).unwrap();
        let mut command = Sandbox::command(&home, &self.flags);
        command.args(shared.iter().flat_map(|shared| ["--join", &shared.env["KUBECONFIG"]]));
        let sandbox = Sandbox::start(&home, command.arg("-f").arg(hardware));
        let audit_log = shared.unwrap_or(&sandbox).dir.join("kubernetes-audit.log");

        let (mut kube, mut pve) = (Kube::new(&sandbox.env["KUBECONFIG"], &names.namespace), Pve::new(&sandbox));
        (kube.server.subnets, pve.api.server.subnets) = (Some(subnets.clone()), Some(subnets.clone()));
        let kubeconfig = own_kubeconfig(&kube, &names.namespace);
        let lab = TestLab {
            kube,
            pve,
            dir: scratch(),
            audit_log,
            sandbox,
            kubeconfig,
            name,
            names,
            text: Mutex::default(),
            subnets,
        };
        lab.write(self.manifest);
        lab
    }
}

impl TestLab {
    #[track_caller]
    pub fn start(manifest: &str) -> Self {
        Self::with(manifest).start()
    }

    /// A converged lab whose groups have these counts.
    #[track_caller]
    pub fn running(manifest: &str, counts: &[(&str, u32)]) -> Self {
        let lab = Self::start(manifest);
        lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
        for (group, count) in counts {
            lab.kube.scale("MachineDeployment", group, *count);
        }
        for (group, count) in counts {
            lab.wait_for_machines(group, *count as usize);
        }
        lab
    }

    /// Makes the Secret that the full lab lists under `resources`. Without it, that lab is not healthy.
    pub fn add_listed_secret(&self) {
        let kind = "addons.cluster.x-k8s.io/resource-set";
        let data = json!({"a": "apiVersion: v1\nkind: Namespace\nmetadata: {name: csi}\n"});
        self.kube.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "proxmox-csi"}, "type": kind, "stringData": data}));
    }

    /// Keeps a Machine from finishing its deletion, or lets it.
    #[track_caller]
    pub fn block_drain(&self, machine: &str, is_blocked: bool) {
        let hook = json!({"pre-drain.delete.hook.machine.cluster.x-k8s.io/test": is_blocked.then_some("")});
        self.kube.patch("Machine", machine, json!({"metadata": {"annotations": hook}}));
    }

    /// The writes that change the lab, without labform's own bookkeeping.
    pub fn lab_writes_since(&self, mark: super::logs::Mark) -> Vec<String> {
        let mut writes = self.writes_since(mark);
        writes.retain(|write| !write.contains("/leases") && !write.contains("/events"));
        writes
    }

    /// As in `TestLab::with(HOMELAB).no_controllers().start()`.
    pub fn with(manifest: &str) -> Options<'_> {
        Options {
            manifest,
            hardware: manifest,
            flags: Vec::new(),
            all_subnets: false,
            verbatim: false,
            own_api_server: false,
            neighbour: None,
        }
    }

    /// Gives the lab another management cluster. Its stand-ins stay with the first.
    pub fn move_to(&mut self, server: &Sandbox) {
        self.kube = Kube::new(&server.env["KUBECONFIG"], self.namespace());
        self.kube.server.subnets = Some(self.subnets.clone());
        self.kubeconfig = own_kubeconfig(&self.kube, self.namespace());
        self.audit_log = server.dir.join("kubernetes-audit.log");
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn namespace(&self) -> &str {
        &self.names.namespace
    }

    /// A manifest as labform must get it: with this lab's name, namespace and subnets.
    #[track_caller]
    pub fn localize(&self, text: &str) -> String {
        self.names.rewrite(&self.subnets.to_real(text))
    }

    /// What lab.yaml holds now, ready for a commit.
    pub fn manifest(&self) -> String {
        fs::read_to_string(self.dir.join("lab.yaml")).unwrap()
    }

    /// Replaces lab.yaml, by rename.
    #[track_caller]
    pub fn write(&self, text: &str) {
        let draft = self.dir.join(".lab.yaml.new");
        fs::write(&draft, self.localize(text)).unwrap();
        fs::rename(draft, self.dir.join("lab.yaml")).unwrap();
        text.clone_into(&mut self.text.lock().unwrap());
    }

    /// Replaces the one place where lab.yaml has `from`.
    #[track_caller]
    pub fn edit(&self, from: &str, to: &str) {
        let text = self.text.lock().unwrap().clone();
        assert_eq!(text.matches(from).count(), 1, "lab.yaml must have {from:?} exactly once:\n{text}");
        self.write(&text.replace(from, to));
    }

    #[track_caller]
    pub fn append(&self, lines: &str) {
        let text = self.text.lock().unwrap().clone();
        self.write(&format!("{text}{lines}\n"));
    }

    /// labform with this lab's credentials. Change it at will, then pass it to `launch`.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = labform(&self.dir, args);
        command.envs(&self.sandbox.env).env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// One of the variables that `command` sets, such as `PROXMOX_SECRET`.
    pub fn env(&self, name: &str) -> &str {
        if name == "KUBECONFIG" { self.kubeconfig.to_str().unwrap() } else { &self.sandbox.env[name] }
    }

    /// This lab's kubeconfig, with another way to the API server.
    pub fn kubeconfig_for(&self, url: &str) -> PathBuf {
        let (text, path) = (fs::read_to_string(&self.kubeconfig).unwrap(), scratch().join("kubeconfig"));
        fs::write(&path, text.replace(&self.kube.connection().1, url)).unwrap();
        path
    }

    pub fn launch(&self, command: &mut Command) -> Running {
        Running::start(command).translated(&self.subnets)
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        self.launch(&mut self.command(args))
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.spawn(args).wait()
    }

    /// The JSON plan, whether or not it has errors.
    #[track_caller]
    pub fn plan(&self) -> Value {
        self.run(&["plan", "-o", "json"]).json()
    }

    /// An apply that must leave nothing undone.
    #[track_caller]
    pub fn apply(&self) -> Output {
        self.run(&["apply", "--yes"]).exits(0)
    }

    /// The Machines of a MachineDeployment or a KubeadmControlPlane.
    #[track_caller]
    pub fn machines(&self, group: &str) -> Vec<Value> {
        let mut machines = self.kube.list("Machine");
        let labels = ["cluster.x-k8s.io/deployment-name", "cluster.x-k8s.io/control-plane-name"];
        machines.retain(|machine| labels.iter().any(|label| machine["metadata"]["labels"][label] == group));
        machines
    }

    /// Waits until the group has just this many machines, all available and up to date, and returns their names.
    #[track_caller]
    pub fn wait_for_machines(&self, group: &str, count: usize) -> Vec<String> {
        let find =
            || self.kube.find("MachineDeployment", group).or_else(|| self.kube.find("KubeadmControlPlane", group));
        let settled = |owner: Value| {
            let status = &owner["status"];
            status["observedGeneration"] == owner["metadata"]["generation"]
                && ["replicas", "availableReplicas", "upToDateReplicas"].iter().all(|counter| status[counter] == count)
        };
        if poll(PATIENCE, || find().is_some_and(settled)).is_none() {
            panic!("{group} never had {count} machines. Its status: {:#}", find().unwrap_or_default()["status"]);
        }
        self.machines(group).iter().map(|machine| machine["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    /// Removes what labform sees across namespaces and would hold against the next user of these subnets, or would
    /// read in each later plan.
    fn clear(&self) {
        for kind in ["ProxmoxCluster", "ProxmoxMachineTemplate", "IPAddress", "Deployment"] {
            self.kube.purge(kind);
        }
    }
}

impl Drop for TestLab {
    fn drop(&mut self) {
        // The stand-ins go first, or they would put finalizers back.
        if self.sandbox.process.is_running() {
            let output = self.sandbox.process.stop(super::Signal::TERM);
            if std::thread::panicking() {
                eprintln!("{output}");
            }
        }
        // An API server of its own has gone with them. A second panic would abort the whole binary.
        if !self.audit_log.starts_with(&self.sandbox.dir) {
            std::thread::scope(|scope| scope.spawn(|| self.clear()).join().ok());
        }
        if !std::thread::panicking() {
            self.pve.check_against_schema();
        }
    }
}
