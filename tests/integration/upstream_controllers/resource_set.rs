//! The real ClusterResourceSet controller, with a second API server as the workload cluster.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::changes::{healthy_lab, with_external_etcd};
use super::isolated;
use super::real_lab::RealLab;
use crate::manifests::{TEAM, put, with_manifests};
use crate::support::*;

const ENCRYPTED: &str = include_str!("../../sops/secret.yaml");
const KEY: &str = include_str!("../../sops/key.txt");
const REFUSED: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: nowhere}}\n";

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn objects_arrive_follow_pushes_and_reverts_and_a_failure_is_named() {
    isolated(|| {
        let bare = ONE_NODE.replace("      bridge: vmbr0\n", "      bridge: vmbr0\n      cni: none\n");
        let bare = with_external_etcd(&bare);
        let mut real = healthy_lab(&bare, &bare);
        real.lab.write(&with_manifests(&bare));
        let (repository, manifest, workload) = (Repository::create(), real.lab.manifest(), real.workload());
        let push = |team: &str| {
            repository.commit(
                "Change",
                &[("lab.yaml", &manifest), ("manifests/team.yaml", team), ("manifests/secret.yaml", ENCRYPTED)],
            );
            repository.push();
        };
        push(TEAM);
        let mut watch =
            real.lab.launch(real.lab.command(&["watch", "--git", repository.url()]).env("SOPS_AGE_KEY", KEY));
        // The revert shows that an earlier content is applied again.
        for cpu in ["100m", "200m", "100m"] {
            push(&TEAM.replace("100m", cpu));
            real.until(&format!("the workload cluster has {cpu}"), |_| {
                let found = workload.in_namespace("team").find("LimitRange", "defaults");
                found.is_some_and(|it| it["spec"]["limits"][0]["defaultRequest"]["cpu"] == cpu)
            });
        }
        let secret = workload.in_namespace("default").get("Secret", "database");
        assert_eq!(secret["data"], json!({"password": BASE64_STANDARD.encode("correct horse battery staple")}));
        watch.stop(Signal::TERM).exits(0);

        put(&real.lab, "team.yaml", TEAM);
        put(&real.lab, "secret.yaml", ENCRYPTED);
        let apply =
            |real: &RealLab| real.lab.run(&["apply", "--yes", "--take-over", "--wait", "healthy", "--timeout", "2s"]);
        real.until("every entry is applied", |real| apply(real).code == 0);
        std::fs::remove_file(real.lab.dir.join("manifests/secret.yaml")).unwrap();
        put(&real.lab, "other.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: other}}\n");
        std::fs::remove_file(real.lab.dir.join("manifests/team.yaml")).unwrap();
        real.until("the files are dropped", |real| apply(real).code == 0);
        workload.in_namespace("team").delete("LimitRange", "defaults");
        put(&real.lab, "team.yaml", TEAM);
        real.until("the file is back", |real| apply(real).code == 0);
        assert_eq!(workload.in_namespace("team").names("LimitRange"), ["defaults"]);
        put(&real.lab, "refused.yaml", REFUSED);
        real.lab.edit("    manifests:", "    resources: [{secret: extra}]\n    manifests:");
        let failure = "failed to apply manifests/refused.yaml";
        real.until("the failure is named", |real| apply(real).to_string().contains(failure));
        real.lab.run(&["status"]).says(failure);
        std::fs::remove_file(real.lab.dir.join("manifests/refused.yaml")).unwrap();
        real.until("the missing entry is named", |real| {
            apply(real).to_string().contains("Secret extra has not been applied, as")
        });

        real.lab.write(&bare);
        real.apply(&[]);
        assert!(real.lab.kube.names("Secret").iter().all(|name| !name.contains("manifests")));
        assert_eq!(workload.in_namespace("team").names("LimitRange"), ["defaults"]);
    });
}
