//! `labform install`.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{
    Forge, HOMELAB, ONE_NODE, Output, Repository, Running, Signal, Site, TestLab, eventually, labform, scratch,
};

const URL: &str = "https://git.example.com/me/lab.git";

fn objects(output: Output) -> Vec<Value> {
    let text = output.exits(0).stdout;
    serde_yaml::Deserializer::from_str(&text).map(|document| Value::deserialize(document).unwrap()).collect()
}

impl TestLab {
    /// Applies what `install` prints, and returns a kubeconfig like that of its pods.
    pub fn install(&self) -> PathBuf {
        objects(self.run(&["install", "--git", URL])).iter().for_each(|object| drop(self.kube.apply(object)));
        eventually("the rights are in force", || self.may("create", "events") && self.may("list", "nodes"));
        let path = self.kube.kubeconfig_of(&format!("labform-{}", self.name()));
        let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        kubeconfig["contexts"][0]["context"]["namespace"] = self.namespace().into();
        std::fs::write(&path, kubeconfig.to_string()).unwrap();
        path
    }

    fn may(&self, verb: &str, resource: &str) -> bool {
        let user = format!("system:serviceaccount:{}:labform-{}", self.namespace(), self.name());
        let attributes = json!({"namespace": self.namespace(), "verb": verb, "resource": resource});
        let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
        self.kube.request("POST", &self.kube.path("SubjectAccessReview", ""), &review).ok()["status"]["allowed"] == true
    }
}

#[test]
#[ignore = "slow"]
fn under_exactly_the_printed_rights_watch_builds_changes_and_removes_the_reference_lab() {
    let (lab, repository) = (TestLab::with(ONE_NODE).hardware(HOMELAB).start(), Repository::create());
    let kubeconfig = lab.install();
    assert!(!lab.may("get", "secrets") && !lab.may("create", "pods") && !lab.may("delete", "namespaces"));
    let start = || {
        lab.launch(lab.command(&["watch", "--git", repository.url(), "--listen", "0"]).env("KUBECONFIG", &kubeconfig))
    };
    let (mark, first) = (lab.mark(), lab.ship(&repository, "One node"));
    let mut watch = start();
    watch.wait_for_output(&format!("converged {first:.7}"));
    lab.kube.scale("MachineDeployment", "lab1-workers", 2);
    lab.wait_for_machines("lab1-workers", 2);

    lab.write(HOMELAB);
    let second = lab.ship(&repository, "Two nodes");
    watch.wait_for_output(&format!("converged {second:.7}"));
    assert_eq!(lab.plan()["steps"], json!([]));
    let site = Site::of(&mut watch);
    eventually("the page shows the machines", || site.get("/").1.contains(r#"id="ready">3<"#));
    watch.stop(Signal::TERM).exits(0);
    let forbidden: Vec<_> = lab.requests_since(mark).into_iter().filter(|request| request.status == 403).collect();
    assert_eq!(forbidden, []);

    repository.commit("Broken", &[("lab.yaml", "{")]);
    repository.push();
    let mut watch = start();
    watch.wait_for_output(&format!("converged {second:.7}"));
    lab.write(&format!("{}removed: [clusters.lab1]\n", HOMELAB.split("clusters:").next().unwrap()));
    watch.wait_for_output(&format!("converged {:.7}", lab.ship(&repository, "Remove the cluster")));
    assert_eq!(lab.kube.names("Cluster"), [""; 0]);
    assert_eq!(lab.kube.names("Deployment"), [format!("labform-{}", lab.name())], "watch does not prune itself");
}

#[test]
fn the_tokens_in_the_secret_reach_watch_as_files_and_those_that_it_lacks_do_no_harm() {
    let (lab, repository) = (TestLab::with(ONE_NODE).no_controllers().start(), Repository::create());
    let printed = objects(lab.run(&["install", "--git", URL]));
    let pod = &printed.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"]["spec"];
    let (container, secret) = (&pod["containers"][0], format!("labform-{}", lab.name()));
    assert_eq!(container["envFrom"][0]["secretRef"]["name"], secret);
    let volume = pod["volumes"].as_array().unwrap().iter().find(|volume| volume["secret"]["secretName"] == secret);
    let mounts = container["volumeMounts"].as_array().unwrap();
    let mount = mounts.iter().find(|mount| mount["name"] == volume.unwrap()["name"]).unwrap();

    // As the kubelet would mount a Secret with this one token.
    let mounted = scratch();
    std::fs::write(mounted.join("PROXMOX_SECRET"), lab.env("PROXMOX_SECRET")).unwrap();
    let (commit, forge) = (lab.ship(&repository, "Start"), Forge::serve(&repository));
    let mut command = lab.command(&["watch", "--git", &forge.url]);
    command.env("PROXMOX_SECRET", "as it was when the pod started");
    for variable in container["env"].as_array().unwrap() {
        let path = variable["value"].as_str().unwrap();
        let path = path.replace(mount["mountPath"].as_str().unwrap(), mounted.to_str().unwrap());
        command.env(variable["name"].as_str().unwrap(), path);
    }
    let mut watch = lab.launch(&mut command);
    watch.wait_for_output(&format!("converged {commit:.7}"));
    assert!(!watch.output().stderr.contains("_FILE"), "{}", watch.output());
}

#[test]
fn the_pods_meet_the_restricted_standard_and_run_a_command_that_labform_accepts() {
    let lab = TestLab::with(ONE_NODE).no_controllers().start();
    let key = ssh_key::PrivateKey::from(ssh_key::private::Ed25519Keypair::from_seed(&[1; 32]));
    let signers = format!("me@example.org {}\n", key.public_key().to_openssh().unwrap());
    std::fs::write(lab.dir.join("signers"), &signers).unwrap();
    let flags = ["install", "--git", URL, "--ref", "live", "--interval", "1h", "--allowed-signers", "signers"];
    let stored: Vec<_> = objects(lab.run(&flags)).iter().map(|object| lab.kube.apply(object)).collect();
    let of_kind = |kind: &str| stored.iter().find(|object| object["kind"] == kind);
    assert_eq!(of_kind("Namespace"), None, "deleting the installation must not delete the clusters");
    assert_eq!(of_kind("ConfigMap").unwrap()["data"]["allowed_signers"], signers);

    let deployment = &of_kind("Deployment").unwrap()["spec"];
    let (pod, container) = (&deployment["template"], &deployment["template"]["spec"]["containers"][0]);
    assert_eq!(
        (&deployment["replicas"], &container["securityContext"]["readOnlyRootFilesystem"]),
        (&json!(2), &json!(true))
    );
    assert_eq!(of_kind("Service").unwrap()["spec"]["selector"], pod["metadata"]["labels"]);
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    lab.kube.patch("Namespace", lab.namespace(), restricted);
    let trial = |spec: &Value| {
        let pod = json!({"kind": "Pod", "metadata": {"name": "trial"}, "spec": spec});
        lab.kube.try_apply(&pod, "fieldManager=harness&dryRun=All")
    };
    eventually("the standard is enforced", || {
        trial(&json!({"containers": [{"name": "a", "image": "a"}]})).body.to_string().contains("PodSecurity")
    });
    trial(&pod["spec"]).ok();

    // It gets past its flags, and ends at the first thing that only a pod has.
    let args: Vec<&str> = container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect();
    Running::start(&mut labform(&scratch(), &args)).wait().exits(1).says("/etc/labform-signers/allowed_signers");

    let refused = lab.run(&["install", "--git", "https://me:hunter2@git.example.com/me/lab.git"]).exits(1);
    assert!(!format!("{}{}", refused.stdout, refused.stderr).contains("hunter2"));
    refused.says("LABFORM_GIT_TOKEN");
}
