//! A running `labform sandbox`, the commands that talk to it, and its logs of requests.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Once;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api::Api;
use crate::lab::{Lab, MACHINES_1000};
use crate::measure::{PATIENCE, labform, stdout, time, wait_until};
use crate::objects::{Objects, collection};

const AUDIT_LOG: &str = "kubernetes-audit.log";
const PROXMOX_LOG: &str = "proxmox-requests.log";
/// A request is logged after it has been answered.
const LOG_DELAY: Duration = Duration::from_millis(200);

/// A process whose standard error goes to a file. Dropping it asks it to stop, and waits.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let child = command.stdout(Stdio::null()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        Self { child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn wait_for(&mut self, text: &str, patience: Duration) {
        wait_until(&format!("the log says `{text}`"), patience, || {
            assert!(self.child.try_wait().unwrap().is_none(), "the program has ended:\n{}", self.log());
            self.log().contains(text)
        });
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|ended| ended.is_none()) {
            kill_process(Pid::from_child(&self.child), Signal::TERM).ok();
            self.child.wait().ok();
        }
    }
}

/// Unless its lab has machines, it has no stand-in controllers, so nothing but the measured command loads the API server.
pub struct Sandbox {
    pub api: Api,
    pub lab: Lab,
    pub objects: Objects,
    variables: BTreeMap<String, String>,
    kubectl: PathBuf,
    _process: Daemon,
    directory: TempDir,
}

/// A moment in both logs.
#[derive(Clone, Copy)]
pub struct Mark(u64, u64);

impl Sandbox {
    /// Its directory is a checkout, as most labs are, with `lab.yaml` committed and the rendered objects in `objects.yaml`.
    pub fn start(lab: Lab) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path();
        fs::write(path.join("lab.yaml"), lab.manifest()).unwrap();
        let rendered = stdout(&mut labform(path, &["render"]));
        fs::write(path.join("objects.yaml"), &rendered).unwrap();
        let objects = Objects::parse(&rendered);

        // It keeps the user's directory and variables, which choose its servers and CRDs.
        let mut command = labform(Path::new("."), &["sandbox"]);
        command.args((lab.workers() == 0).then_some("--no-controllers")).arg("--dir");
        command.arg(path).arg("--file").arg(path.join("lab.yaml")).envs(env::vars_os());
        let mut process = Daemon::start(&mut command, path.join("sandbox.log"));
        // The first start on a machine downloads the servers.
        process.wait_for("The sandbox is ready", PATIENCE * 5);

        let exports = fs::read_to_string(path.join("env")).unwrap();
        let pairs = exports.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
        let variables = pairs.map(|(name, value)| (name.into(), value.trim_matches('\'').into())).collect();
        let (api, kubectl) = (Api::new(&path.join("kubeconfig")), find_program("kubectl"));
        let kubectl = kubectl.expect("the benchmark needs kubectl, on PATH or in KUBEBUILDER_ASSETS");
        let sandbox = Self { api, lab, objects, variables, kubectl, _process: process, directory };
        sandbox.introduce();
        for args in [&["init", "--initial-branch=main"][..], &["add", "lab.yaml"], &["commit", "--message=Start"]] {
            sandbox.git(args);
        }
        sandbox
    }

    /// The lab of 1,000 machines, once the stand-ins have made them all and have nothing left to do.
    pub fn with_machines() -> Self {
        let sandbox = Self::start(MACHINES_1000);
        let authority = fs::read(&sandbox.variables["PROXMOX_CA_FILE"]).unwrap();
        let edit = |part: &str, patch| {
            let url = format!("{}/sandbox/{part}", sandbox.variables["PROXMOX_URL"]);
            sandbox.api.edit_simulator(&url, &authority, &patch);
        };
        (0..10).for_each(|node| edit(&format!("nodes/pv{node}"), json!({"memoryMib": 512 * 1024})));
        edit("storages/local-lvm", json!({"totalGib": 8192}));
        time(&mut sandbox.labform(&["apply", "--yes", "--wait", "none"]));
        // Each change of a kind makes the stand-ins list it, so polling is kept rare.
        let groups = collection("cluster.x-k8s.io/v1beta2", "MachineDeployment", "default");
        wait_until("every machine is available", PATIENCE * 10, || {
            std::thread::sleep(Duration::from_secs(5));
            let groups = sandbox.api.get(&groups);
            let available = |group: &Value| group["status"]["availableReplicas"].as_u64().unwrap_or_default();
            groups["items"].as_array().unwrap().iter().map(available).sum::<u64>() == u64::from(sandbox.lab.workers())
        });
        time(&mut sandbox.labform(&["apply", "--yes", "--wait", "healthy"]));
        Self { objects: sandbox.objects.with_machines(), ..sandbox }
    }

    fn introduce(&self) {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            let versions: Value = serde_json::from_str(&stdout(&mut self.kubectl(&["version", "-o", "json"]))).unwrap();
            let [client, server] = ["clientVersion", "serverVersion"].map(|side| &versions[side]["gitVersion"]);
            let log = self._process.log();
            let crds = log.lines().find_map(|line| line.trim().strip_prefix("CRDs")).unwrap_or_default().trim();
            eprintln!("kubectl {client}, kube-apiserver {server}, CRDs: {crds}");
        });
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn labform(&self, args: &[&str]) -> Command {
        let mut command = labform(self.path(), args);
        command.envs(&self.variables);
        command
    }

    pub fn git(&self, args: &[&str]) -> String {
        let mut command = Command::new("git");
        command.current_dir(self.path()).env_clear().env("PATH", env::var_os("PATH").unwrap_or_default());
        stdout(command.args(["-c", "user.name=bench", "-c", "user.email=bench@example.org"]).args(args))
    }

    /// Its home is the sandbox's directory, so it keeps its discovery cache from run to run, as a user's does.
    pub fn client(&self, program: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.path()).stdin(Stdio::null()).env_clear().env("HOME", self.path());
        command.env("PATH", env::var_os("PATH").unwrap_or_default()).envs(&self.variables);
        command
    }

    pub fn kubectl(&self, args: &[&str]) -> Command {
        self.client(&self.kubectl, args)
    }

    /// A verb on the rendered objects, under labform's field manager, so that equal values are no change.
    pub fn kubectl_on_objects(&self, verb: &str) -> Command {
        self.kubectl(&[verb, "--server-side", "--field-manager=labform", "--filename=objects.yaml"])
    }

    pub fn mark(&self) -> Mark {
        std::thread::sleep(LOG_DELAY);
        let length = |name| fs::metadata(self.path().join(name)).map_or(0, |file| file.len());
        Mark(length(AUDIT_LOG), length(PROXMOX_LOG))
    }

    /// The API server's audit events for one program's requests. A watch counts when it starts.
    pub fn requests_since(&self, mark: Mark, program: &str) -> Vec<Value> {
        std::thread::sleep(LOG_DELAY);
        let is_counted = |event: &Value| {
            event["stage"] == if event["verb"] == "watch" { "ResponseStarted" } else { "ResponseComplete" }
                && event["userAgent"].as_str().is_some_and(|agent| agent.starts_with(program))
        };
        self.read(AUDIT_LOG, mark.0).filter(is_counted).collect()
    }

    pub fn proxmox_requests_since(&self, mark: Mark) -> Vec<Value> {
        self.read(PROXMOX_LOG, mark.1).collect()
    }

    fn read(&self, log: &str, from: u64) -> impl Iterator<Item = Value> {
        let mut file = File::open(self.path().join(log)).unwrap();
        file.seek(SeekFrom::Start(from)).unwrap();
        BufReader::new(file).lines().filter_map(|line| serde_json::from_str(&line.ok()?).ok())
    }
}

/// Where the sandbox looks for its servers, or has installed them.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let installed = cache.and_then(|cache| fs::read_dir(cache.join("labform")).ok()).into_iter().flatten().flatten();
    let given = ["KUBEBUILDER_ASSETS", "PATH"].map(|name| env::var_os(name).unwrap_or_default());
    let directories = given.iter().flat_map(env::split_paths).chain(installed.map(|entry| entry.path().join("bin")));
    let found = directories.map(|directory| directory.join(name)).find(|program| program.is_file());
    std::path::absolute(found?).ok()
}
