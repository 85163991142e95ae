//! Puts a lab back as the release left it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::compare::assert_keeps;
use super::{golden, items, manifest_of};
use crate::attached::serve_rancher_clusters;
use crate::support::{Kube, Sandbox, TestLab};

/// Hashes cover the namespace, so all of these tests use the same ones, one test at a time.
static NAMESPACES: Mutex<[&str; 3]> = Mutex::new(["release-1", "release-1-magnum", "release-1-rancher"]);

/// All that labform and the stand-ins make.
const KINDS: &str = "Cluster ProxmoxCluster KubeadmControlPlane MachineDeployment MachineSet Machine ProxmoxMachine \
    ProxmoxMachineTemplate KubeadmConfigTemplate MachineHealthCheck IPAddressClaim IPAddress ClusterResourceSet \
    HelmChartProxy Deployment ServiceAccount Role RoleBinding ConfigMap Secret Lease";
const RANCHER: &str = "provisioning.cattle.io/v1";

pub struct Restored {
    pub lab: TestLab,
    state: Value,
    has_controllers: bool,
    _namespaces: MutexGuard<'static, [&'static str; 3]>,
}

impl Restored {
    /// The stand-ins make new machines for the stored groups, and this waits for them.
    pub fn new(name: &str, manifest: &str) -> Self {
        Self::on(&manifest_of("new-lab"), name, manifest)
    }

    /// `hardware` is the manifest whose hosts there are.
    pub fn on(hardware: &str, name: &str, manifest: &str) -> Self {
        let namespaces = NAMESPACES.lock().unwrap_or_else(PoisonError::into_inner);
        namespaces.iter().for_each(|namespace| empty_namespace(namespace));
        let has_controllers = !name.ends_with("attached");
        let options = TestLab::with(manifest).hardware(hardware).verbatim();
        let lab = if has_controllers { options } else { options.no_controllers() }.start();

        let state = golden(&format!("states/{name}.json"));
        for pool in items(&state["pools"]) {
            lab.pve.request("POST", "/pools", &[("poolid", pool.as_str().unwrap())]).ok();
        }
        for template in items(&state["templates"]) {
            let guest = json!({"node": template["node"], "config": template["config"], "pool": template["pool"]});
            lab.pve.control("PUT", &format!("/guests/{}", template["vmid"]), guest);
        }
        // Clusters are stored last, so no machine is made before its group has its count.
        items(&state["objects"]).iter().for_each(|stored| restore(&lab.kube, stored));
        let restored = Self { lab, state, has_controllers, _namespaces: namespaces };
        restored.wait_for_all_machines();
        restored
    }

    pub fn wait_for_all_machines(&self) {
        let groups = ["KubeadmControlPlane", "MachineDeployment"].map(|kind| self.lab.kube.list(kind)).concat();
        for group in groups.iter().filter(|_| self.has_controllers) {
            let count = group["spec"]["replicas"].as_u64().unwrap();
            self.lab.wait_for_machines(group["metadata"]["name"].as_str().unwrap(), count as usize);
        }
    }

    /// The release's saved plan, as it would be for these objects. Some digests cover a uid, and the API server has
    /// given each object a new one.
    pub fn saved_plan(&self, plan: &str) -> Value {
        let (mut saved, claims) = (golden(&format!("plans/{plan}.plan")), golden("claims.json"));
        let hash = |value: Value| hex::encode(Sha256::digest(value.to_string()));
        for step in items(&golden(&format!("plans/{plan}.json"))["steps"]) {
            let id = step["id"].as_str().unwrap();
            let (action, key) = id.split_once('/').unwrap();
            let Some(stored) = items(&self.state["objects"]).iter().find(|stored| key_of(&stored["apply"]) == key)
            else {
                continue;
            };
            let digest = |uid: &Value| match claims[plan].get(id) {
                Some(claim) => Some(hash(json!([id, hash(json!([uid, [claim]])), step["changes"], false]))),
                None => (action == "delete").then(|| hash(json!([id, uid, [], false]))),
            };
            if let Some(released) = digest(&stored["uid"]) {
                assert_eq!(saved["steps"][id]["digest"], released, "this is not how the release hashed {id}");
                saved["steps"][id]["digest"] = json!(digest(&self.live(stored)["metadata"]["uid"]));
            }
        }
        saved["file"] = json!(self.lab.dir.join("lab.yaml").canonicalize().unwrap());
        saved
    }

    /// Asserts that the objects and the templates' markers are as in that stored state.
    #[track_caller]
    pub fn assert_matches(&self, name: &str) {
        let (state, guests) = (golden(&format!("states/{name}.json")), self.lab.pve.guests());
        for stored in items(&state["objects"]).iter().filter(|stored| stored["apply"]["kind"] != "Lease") {
            let mut object = stored["apply"].clone();
            items(&stored["patches"]).iter().for_each(|patch| json_patch::merge(&mut object, &patch["merge"]));
            assert_keeps(&object, &self.live(stored), &key_of(&object));
        }
        for template in items(&state["templates"]) {
            let guest = guests.iter().find(|guest| guest["vmid"] == template["vmid"]).unwrap();
            let marks = |guest: &Value| json!([guest["config"]["name"], guest["config"]["description"]]);
            assert_eq!(marks(guest), marks(template));
        }
    }

    fn live(&self, stored: &Value) -> Value {
        self.lab.kube.request("GET", &path(&self.lab.kube, &stored["apply"]), &Value::Null).ok()
    }
}

fn identity(object: &Value) -> [&str; 3] {
    ["/kind", "/metadata/namespace", "/metadata/name"].map(|at| object.pointer(at).unwrap().as_str().unwrap())
}

/// The object as a step's id names it.
fn key_of(object: &Value) -> String {
    let [kind, namespace, name] = identity(object);
    let group = if object["apiVersion"] == RANCHER { ".provisioning.cattle.io" } else { "" };
    format!("{kind}{group}/{namespace}/{name}")
}

fn path(kube: &Kube, object: &Value) -> String {
    let [kind, namespace, name] = identity(object);
    if object["apiVersion"] == RANCHER {
        return format!("/apis/{RANCHER}/namespaces/{namespace}/clusters/{name}");
    }
    kube.in_namespace(namespace).path(kind, name)
}

/// Each field gets the manager that it had, and by the same kind of request.
fn restore(kube: &Kube, stored: &Value) {
    let (object, manager) = (&stored["apply"], |write: &Value| write["manager"].as_str().unwrap().to_owned());
    if object["apiVersion"] == RANCHER {
        serve_rancher_clusters(kube);
    }
    kube.try_apply(object, &format!("fieldManager={}", manager(stored))).ok();
    for patch in items(&stored["patches"]) {
        kube.merge_as(&manager(patch), &path(kube, object), &patch["merge"]);
    }
    if let Some(count) = stored["scale"].as_u64() {
        let [kind, _, name] = identity(object);
        kube.scale(kind, name, count as u32);
    }
}

/// Removes what the last test left. The sandbox cannot delete a namespace.
fn empty_namespace(namespace: &str) {
    let kube = Kube::new(&Sandbox::shared().env["KUBECONFIG"], namespace);
    kube.apply(&json!({"kind": "Namespace", "metadata": {"name": namespace}}));
    kube.request("DELETE", &format!("/apis/{RANCHER}/namespaces/{namespace}/clusters"), &Value::Null);
    KINDS.split_whitespace().for_each(|kind| kube.purge(kind));
}
