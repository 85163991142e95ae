//! Manifests, scenery and assertions that the tests of Proxmox's side share.

use serde_json::{Value, json};

use crate::support::{Output, TestLab};

/// Labs with no cluster, so that an apply does nothing but the template's work.
pub const COPY: &str = "version: 1
name: homelab
proxmox:
  nodes:
    pv1-1: {storage: local-lvm}
    pv1-2: {storage: local-lvm}
templates:
  ubuntu:
    kubernetes: v1.35.2
    vmids: {pv1-1: 101, pv1-2: 9101}
    copyFrom: pv1-1
";

pub const BUILD: &str = "version: 1
name: homelab
proxmox:
  nodes:
    pv1-2: {storage: local-lvm}
templates:
  ubuntu:
    kubernetes: v1.35.2
    vmids: {pv1-2: 9101}
    image:
      url: https://images.example.org/kube.img?a=1;b=2&c=3
      sha256: 5f1c0a9e6d7b4c3a2918f7e6d5c4b3a2918f7e6d5c4b3a2918f7e6d5c4b3a291
      storage: local
";

/// A pool with a variant.
pub const GPU: &str = "version: 1
name: homelab
proxmox:
  nodes:
    pv1-1: {storage: local-lvm}
    pv1-2: {storage: local-lvm}
templates:
  ubuntu:
    kubernetes: v1.35.2
    vmids: {pv1-1: 101}
  gpu:
    from: ubuntu
    vmids: {pv1-2: 9012}
    cpu: host
    disks: [{size: 100Gi, mount: /data}]
    pci:
      - gpu
clusters:
  lab1:
    template: ubuntu
    network: {bridge: vmbr0, subnet: 192.0.2.0/24, gateway: 192.0.2.1, dns: 192.0.2.1, addresses: 192.0.2.31-99}
    controlPlane: {endpoint: 192.0.2.30, nodes: pv1-1, cores: 2, memory: 4Gi, disk: 32Gi}
    pools:
      gpu:
        template: gpu
        cores: 2
        memory: 1Gi
        disk: 40Gi
        rollout: {maxSurge: 0, maxUnavailable: 1}
        perNode:
          pv1-2: {max: 1}
";

/// A lab without stand-in controllers, whose Proxmox tasks are short.
#[track_caller]
pub fn quick(manifest: &str) -> TestLab {
    hurried(TestLab::with(manifest).no_controllers().start())
}

/// For a test in which a template is deleted, which the machine templates of every other lab would prevent.
#[track_caller]
pub fn alone(manifest: &str) -> TestLab {
    hurried(TestLab::with(manifest).no_controllers().all_subnets().start())
}

/// The manual's commands for a token of labform that only applies, and for one of CAPMOX.
pub fn narrow_tokens() -> [&'static str; 2] {
    let (_, section) = include_str!("../../docs/reference/proxmox.md").split_once("### Narrower tokens").unwrap();
    [1, 2].map(|block| section.split("```sh").nth(block).unwrap())
}

fn hurried(lab: TestLab) -> TestLab {
    lab.set(json!({"taskMs": 30}));
    lab
}

impl TestLab {
    #[track_caller]
    pub fn set(&self, settings: Value) {
        self.pve.control("PATCH", "/settings", settings);
    }

    #[track_caller]
    pub fn configure(&self, vmid: u32, config: Value) {
        self.pve.control("PATCH", &format!("/guests/{vmid}"), json!({"config": config}));
    }

    /// Gives template 101 everything that a copy must shed.
    #[track_caller]
    pub fn clutter_source(&self) {
        self.configure(101, json!({"ide2": "local:iso/ubuntu.iso,media=cdrom", "protection": 1, "tags": "kube;v1"}));
    }

    /// Replaces the faults that there are.
    #[track_caller]
    pub fn fault(&self, fault: Value) {
        self.clear_faults();
        self.pve.control("POST", "/faults", fault);
    }

    pub fn clear_faults(&self) {
        self.pve.control("DELETE", "/faults", Value::Null);
    }

    /// The request that the fault met, if it has met one.
    pub fn faulted_request(&self) -> Option<String> {
        self.pve.control("GET", "/faults", Value::Null)[0]["request"].as_str().map(str::to_owned)
    }

    pub fn truth(&self) -> Value {
        self.pve.control("GET", "/state", Value::Null)
    }

    pub fn guest(&self, vmid: u32) -> Value {
        self.truth()["guests"][vmid.to_string()].take()
    }

    /// The volumes that bear a VMID, attached or not, in alphabetical order.
    pub fn disks_of(&self, vmid: u32) -> Vec<String> {
        let truth = self.truth();
        let volumes = truth["volumes"].as_array().unwrap().iter().map(|volume| volume["volid"].as_str().unwrap());
        let mut own: Vec<_> = volumes.filter(|id| id.contains(&format!("-{vmid}-disk-"))).map(str::to_owned).collect();
        own.sort();
        own
    }

    /// Asserts that Proxmox holds these finished templates, each on its node, and no other guest or disk.
    #[track_caller]
    pub fn has_exactly(&self, templates: &[(u32, &str)], context: &str) {
        let truth = self.truth();
        let guests = truth["guests"].as_object().unwrap().values();
        let mut found: Vec<_> =
            guests.map(|vm| json!([vm["vmid"], vm["node"], vm["template"], vm["config"]["lock"]])).collect();
        found.sort_by_key(|vm| vm[0].as_u64());
        let wanted: Vec<_> = templates.iter().map(|(vmid, node)| json!([vmid, node, true, null])).collect();
        assert_eq!(found, wanted, "{context}");
        let volumes = truth["volumes"].as_array().unwrap().iter().map(|volume| volume["volid"].as_str().unwrap());
        let disks: Vec<_> = volumes.filter(|volume| volume.contains("-disk-")).collect();
        assert!(
            disks.len() == templates.len() && disks.iter().all(|disk| disk.contains("base-")),
            "{context}: {disks:?}"
        );
    }

    /// Runs labform, and returns its output and its writes to Proxmox.
    #[track_caller]
    pub fn run_watched(&self, args: &[&str]) -> (Output, Vec<String>) {
        let mark = self.mark();
        let output = self.run(args);
        let writes = self.pve_requests_since(mark).into_iter().filter(|request| request.is_write());
        (
            output,
            writes.map(|write| format!("{} {}", write.verb, write.path.trim_start_matches("/api2/json"))).collect(),
        )
    }

    /// An apply that must end with this status and write nothing to Proxmox.
    #[track_caller]
    pub fn apply_leaving_proxmox_alone(&self, status: i32) -> Output {
        let (output, writes) = self.run_watched(&["apply", "--yes", "--wait", "none"]);
        assert_eq!(writes, [""; 0], "{output}");
        output.exits(status)
    }

    /// Runs `pveum` commands as printed, through the API calls that they stand for. Returns the last secret made.
    #[track_caller]
    pub fn pveum(&self, text: &str) -> String {
        let mut secret = String::new();
        for line in text.lines().filter_map(|line| line.trim().strip_prefix("pveum ")) {
            if let Some((first, otherwise)) = line.split_once(" 2>/dev/null || ") {
                let ["role", "modify", role, "--append", "1", "--privs", privs] = Vec::from_iter(first.split(' '))[..]
                else {
                    panic!("an unknown command: pveum {line}")
                };
                if self
                    .pve
                    .request("PUT", &format!("/access/roles/{role}"), &[("append", "1"), ("privs", privs)])
                    .status
                    != 200
                {
                    self.pveum(otherwise);
                }
                continue;
            }
            let words: Vec<&str> = line.split(' ').map(|word| word.trim_matches('\'')).collect();
            let (method, path, mut parameters, options) = match words[..] {
                ["role", "add", role] => ("POST", "/access/roles".to_owned(), vec![("roleid", role)], &[][..]),
                ["role", "modify", role, ref rest @ ..] => ("PUT", format!("/access/roles/{role}"), vec![], rest),
                ["user", "add", user] => ("POST", "/access/users".to_owned(), vec![("userid", user)], &[][..]),
                ["acl", "modify", path, ref rest @ ..] => ("PUT", "/access/acl".to_owned(), vec![("path", path)], rest),
                ["user", "token", "add", user, name, ref rest @ ..] => {
                    ("POST", format!("/access/users/{user}/token/{name}"), vec![], rest)
                }
                _ => panic!("an unknown command: pveum {line}"),
            };
            parameters.extend(options.chunks(2).map(|pair| (pair[0].trim_start_matches("--"), pair[1])));
            let reply = self.pve.request(method, &path, &parameters).ok();
            secret = reply["data"]["value"].as_str().map_or(secret, str::to_owned);
        }
        secret
    }

    /// Runs labform with another token.
    #[track_caller]
    pub fn run_as(&self, token: &str, secret: &str, args: &[&str]) -> Output {
        self.launch(self.command(args).env("PROXMOX_TOKEN", token).env("PROXMOX_SECRET", secret)).wait()
    }
}

/// Proxmox's steps in a JSON plan, as "copy 9101", with " held" or " waiting" where that is so, in alphabetical order.
pub fn proxmox_steps(plan: &Value) -> Vec<String> {
    let steps = plan["steps"].as_array().unwrap().iter();
    let ours = steps.filter(|step| step["kind"] == "ProxmoxTemplate" || step["kind"] == "ProxmoxPool");
    let word = |step: &Value, key: &str| step[key].as_str().unwrap().to_owned();
    let line = |step| format!("{} {} {}", word(step, "action"), word(step, "name"), gate(step)).trim().to_owned();
    let mut lines: Vec<_> = ours.map(line).collect();
    lines.sort();
    lines
}

fn gate(step: &Value) -> &'static str {
    ["held", "waiting"].into_iter().find(|gate| step[gate].is_string()).unwrap_or_default()
}

/// "held", "waiting" or "" for the step of a MachineDeployment.
#[track_caller]
pub fn gate_of(plan: &Value, group: &str) -> &'static str {
    let mut steps = plan["steps"].as_array().unwrap().iter();
    gate(steps.find(|step| step["kind"] == "MachineDeployment" && step["name"] == group).expect("the group has a step"))
}

/// A plan's diagnostics, as "error vmid-taken", in alphabetical order.
pub fn findings(plan: &Value) -> Vec<String> {
    let finding =
        |found: &Value| format!("{} {}", found["severity"].as_str().unwrap(), found["code"].as_str().unwrap());
    let mut all: Vec<_> = plan["diagnostics"].as_array().unwrap().iter().map(finding).collect();
    all.sort();
    all
}

/// The diagnostic with this code.
#[track_caller]
pub fn finding<'a>(plan: &'a Value, code: &str) -> &'a Value {
    let found = plan["diagnostics"].as_array().unwrap().iter().find(|found| found["code"] == code);
    found.unwrap_or_else(|| panic!("no {code} among {:#}", plan["diagnostics"]))
}

#[track_caller]
pub fn holds(text: &Value, part: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(part)), "expected {part:?} in {text}");
}
