//! `labform providers install`, with the sandbox's stand-in release files. Providers are cluster-wide, so each test has an
//! API server of its own.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::faults::proxy::{Fault, Proxy};
use crate::support::{ONE_NODE, TestLab, eventually, items, scratch};

const INSTALL: &[&str] = &["providers", "install", "--yes"];

fn everywhere(lab: &TestLab, resource: &str) -> Vec<Value> {
    items(&lab.kube.request("GET", &format!("/apis/{resource}"), &Value::Null).ok()["items"]).to_vec()
}

fn inventory(lab: &TestLab) -> Vec<String> {
    let fields = ["/metadata/namespace", "/metadata/name", "/type", "/providerName", "/version"];
    let line = |entry: &Value| fields.map(|field| entry.pointer(field).unwrap().as_str().unwrap()).join(" ");
    everywhere(lab, "clusterctl.cluster.x-k8s.io/v1alpha3/providers").iter().map(line).collect()
}

fn copy_of_files(lab: &TestLab) -> PathBuf {
    let copy = scratch();
    for file in fs::read_dir(lab.env("LABFORM_PROVIDERS_DIR")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.join(file.file_name())).unwrap();
    }
    copy
}

fn deployment(namespace: &str, name: &str, labels: Value, image: &str) -> Value {
    json!({
        "kind": "Deployment", "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": image}]},
        }},
    })
}

#[test]
#[ignore = "slow"]
fn it_resumes_after_a_kill_at_each_write_and_records_what_clusterctl_needs() {
    let lab = TestLab::with(ONE_NODE).own_api_server().start();
    let proxy = Proxy::start(&lab);
    // Each run dies at the first write that no run has made yet, once that has taken effect. A Namespace is written twice.
    let mut made = Vec::new();
    loop {
        let known: Vec<(String, usize)> = made.clone();
        proxy.spoil(move |seen| {
            let is_new = !known.iter().any(|(line, repeats)| line == seen.line && *repeats == seen.repeats);
            (seen.is_write() && seen.line.starts_with("PATCH") && is_new).then_some(Fault::Hang)
        });
        let mark = lab.mark();
        let mut run = lab.launch(&mut proxy.command(&lab, INSTALL));
        eventually("a new write comes, or the run ends", || !proxy.spoiled().is_empty() || !run.is_running());
        let Some(line) = proxy.spoiled().pop() else { break drop(run.wait().exits(0)) };
        let repeats = made.iter().filter(|(earlier, _)| *earlier == line).count();
        eventually("it takes effect", || {
            lab.requests_since(mark).iter().filter(|request| line.ends_with(&request.path)).count() > repeats
        });
        made.push((line, repeats));
    }
    assert_eq!(made.len(), 32, "{made:#?}");

    assert_eq!(
        inventory(&lab),
        [
            "caaph-system addon-helm AddonProvider helm v0.6.4",
            "capi-ipam-in-cluster-system ipam-in-cluster IPAMProvider in-cluster v1.1.0",
            "capi-kubeadm-bootstrap-system bootstrap-kubeadm BootstrapProvider kubeadm v1.12.11",
            "capi-kubeadm-control-plane-system control-plane-kubeadm ControlPlaneProvider kubeadm v1.12.11",
            "capi-system cluster-api CoreProvider cluster-api v1.12.11",
            "capmox-system infrastructure-proxmox InfrastructureProvider proxmox v0.9.0",
        ]
    );
    let cert_manager = lab.kube.in_namespace("cert-manager").get("Deployment", "cert-manager")["metadata"].take();
    let labels = json!({"clusterctl.cluster.x-k8s.io": "", "clusterctl.cluster.x-k8s.io/core": "cert-manager"});
    assert_eq!(cert_manager["labels"], labels);
    assert_eq!(cert_manager["annotations"]["cert-manager.clusterctl.cluster.x-k8s.io/version"], "v1.21.0");
    let file = fs::read(Path::new(lab.env("LABFORM_PROVIDERS_DIR")).join("core-components.yaml")).unwrap();
    let record = json!({"labform.dev/release": format!("v1.12.11 sha256:{}", hex::encode(Sha256::digest(file)))});
    assert_eq!(lab.kube.get("Namespace", "capi-system")["metadata"]["annotations"], record);
    // The runs had labform's own PROXMOX_ variables.
    let capmox = lab.kube.in_namespace("capmox-system");
    let credentials = || capmox.get("Secret", "capmox-manager-credentials")["data"].take();
    assert_eq!(credentials(), json!({"url": "", "token": "", "secret": ""}));

    let mark = lab.mark();
    lab.run(&["providers", "install", "--from", "no-such-folder"]).exits(0).says("CAPMOX v0.9.0 is there");
    assert_eq!(lab.writes_since(mark), [""; 0]);

    capmox.patch("Secret", "capmox-manager-credentials", json!({"data": {"secret": "a2VwdA=="}}));
    capmox.delete("Deployment", "capmox-controller-manager");
    lab.run(INSTALL).exits(0).says("install CAPMOX v0.9.0");
    assert_eq!(credentials()["secret"], "a2VwdA==");
}

#[test]
#[ignore = "slow"]
fn nothing_is_written_without_every_file_the_rights_and_a_yes() {
    let lab = TestLab::with(ONE_NODE).own_api_server().no_controllers().start();
    let files = copy_of_files(&lab);
    fs::remove_file(files.join("addon-components.yaml")).unwrap();
    fs::write(files.join("ipam-components.yaml"), "<html>Not Found</html>").unwrap();
    fs::File::create(files.join("core-components.yaml")).unwrap().set_len(17 << 20).unwrap();
    let reader = lab
        .kube
        .limited_kubeconfig("reader", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]));

    let mark = lab.mark();
    lab.run(&["providers", "install", "--yes", "--from", files.to_str().unwrap()])
        .exits(1)
        .says("addon-components.yaml: No such file")
        .says("ipam-components.yaml: its document 1 is not a Kubernetes object")
        .says("core-components.yaml: it is larger than the limit of 16 MiB")
        .says("https://github.com/kubernetes-sigs/cluster-api-addon-provider-helm/releases/download/v0.6.4/addon-");
    lab.run(&["providers", "install"]).exits(1).says("+ CAPMOX v0.9.0, in namespace capmox-system").says("--yes");
    lab.launch(lab.command(INSTALL).env("KUBECONFIG", reader)).wait().exits(1).says("cluster-admin");
    let labels = json!({"cluster.x-k8s.io/provider": "cluster-api"});
    lab.kube.apply(&deployment("capi", "core", labels, "example.org/capi:v1.9.4"));
    lab.run(INSTALL).exits(1).says("Cluster API v1.9.4, which is too old");
    assert_eq!(lab.writes_since(mark), [""; 0]);
}

#[test]
#[ignore = "slow"]
fn what_is_there_is_kept_and_one_that_does_not_run_is_explained() {
    let lab = TestLab::with(ONE_NODE).own_api_server().start();
    let (tls, labels) = (lab.kube.in_namespace("tls"), json!({"app.kubernetes.io/name": "cert-manager"}));
    let by_helm = tls.apply(&deployment("tls", "by-helm", labels.clone(), "example.org/controller:v1.18.0"));
    let core = json!({"cluster.x-k8s.io/provider": "cluster-api", "clusterctl.cluster.x-k8s.io": ""});
    lab.kube.apply(&deployment("capi", "core", core, "example.org/capi:v1.11.3"));
    tls.apply(&json!({"kind": "ServiceAccount", "metadata": {"name": "default"}}));
    tls.apply(&json!({"kind": "Pod", "metadata": {"name": "pod", "labels": labels}, "spec": by_helm["spec"]["template"]["spec"]}));
    let waiting = json!({"waiting": {"reason": "ImagePullBackOff", "message": "no route to example.org"}});
    tls.patch("Pod", "pod/status", json!({"status": {"containerStatuses": [{"name": "manager", "state": waiting}]}}));

    let (mark, impatient) = (lab.mark(), [INSTALL, &["--timeout", "0"]].concat());
    lab.run(&impatient).exits(1).says("Deployment tls/by-helm has a pod that does not run (ImagePullBackOff: no route");
    tls.patch(
        "Deployment",
        "by-helm/status",
        json!({"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}}),
    );
    lab.run(&impatient).exits(1).says("gave up waiting for cert-manager: it admits no Issuer");
    assert_eq!(lab.writes_since(mark), [""; 0]);

    let files = copy_of_files(&lab);
    let release = crate::support::documents(&fs::read_to_string(files.join("cert-manager.yaml")).unwrap());
    for definition in release.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
        lab.kube.apply(definition);
    }
    for kept in ["cert-manager.yaml", "core-components.yaml"] {
        fs::remove_file(files.join(kept)).unwrap();
    }
    lab.run(&[INSTALL, &["--from", files.to_str().unwrap()]].concat())
        .exits(0)
        .says("cert-manager v1.18.0 is there")
        .says("warning: the cluster has Cluster API v1.11.3, and these providers go with v1.12.11");
    let writes = lab.writes_since(mark);
    assert!(!writes.iter().any(|write| ["/tls", "/capi/", "/capi-system"].iter().any(|kept| write.contains(kept))));
    assert_eq!(inventory(&lab).len(), 5);
}
