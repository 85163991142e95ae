//! Credentials that are replaced while `watch` runs.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Hosted;
use crate::support::{ONE_NODE, Running, Signal, Site, TestLab, eventually};

const PROXMOX_TOKEN: &str = "ci@pve!watch";

/// A lab with a credential of each kind that can be revoked, each in a file.
struct Scene {
    hosted: Hosted,
    kubeconfig: PathBuf,
    proxmox_file: PathBuf,
    git_file: PathBuf,
}

/// The contents of the three files.
struct Issued([String; 3]);

impl Scene {
    fn new() -> Self {
        let hosted = Hosted::new();
        hosted.lab.pveum("pveum user add ci@pve\npveum acl modify / --roles Administrator --users ci@pve");
        let [kubeconfig, proxmox_file, git_file] = ["kubeconfig", "pve", "git"].map(|name| hosted.lab.dir.join(name));
        Self { hosted, kubeconfig, proxmox_file, git_file }
    }

    /// Revokes the credentials of the generation before, and returns new ones.
    fn issue(&self, generation: u32) -> Issued {
        let Hosted { lab, forge, .. } = &self.hosted;
        let kubeconfig = administrator(lab, &format!("watch-{generation}"));
        if generation > 1 {
            lab.kube.delete("ServiceAccount", &format!("watch-{}", generation - 1));
            lab.pve.request("DELETE", "/access/users/ci@pve/token/watch", &[]).ok();
        }
        let git_token = format!("git-token-{generation}");
        forge.require_token(&git_token);
        Issued([kubeconfig, lab.pveum("pveum user token add ci@pve watch --privsep 0"), git_token])
    }

    /// As an editor on Windows would.
    fn save(&self, issued: &Issued) {
        for (file, text) in [&self.kubeconfig, &self.proxmox_file, &self.git_file].into_iter().zip(&issued.0) {
            fs::write(file, format!("\u{feff}{text}\r\n")).unwrap();
        }
    }

    fn watch(&self) -> Running {
        let mut command = self.hosted.command("1s");
        command.env_remove("PROXMOX_SECRET").env("PROXMOX_TOKEN", PROXMOX_TOKEN).env("LABFORM_FORGE", "gitea");
        command.env("KUBECONFIG", &self.kubeconfig).env("PROXMOX_SECRET_FILE", &self.proxmox_file);
        self.hosted.lab.launch(command.env("LABFORM_GIT_TOKEN_FILE", &self.git_file))
    }
}

/// The text of a kubeconfig for a new ServiceAccount with every right.
fn administrator(lab: &TestLab, account: &str) -> String {
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    fs::read_to_string(lab.kube.limited_kubeconfig(account, rules)).unwrap()
}

fn edited(kubeconfig: &str, edit: impl FnOnce(&mut Value)) -> String {
    let mut kubeconfig = serde_json::from_str(kubeconfig).unwrap();
    edit(&mut kubeconfig);
    kubeconfig.to_string()
}

fn token_in(kubeconfig: &str) -> String {
    serde_json::from_str::<Value>(kubeconfig).unwrap()["users"][0]["user"]["token"].as_str().unwrap().into()
}

#[test]
#[ignore = "slow"]
fn watch_carries_on_when_its_kubernetes_proxmox_and_git_credentials_are_replaced() {
    let scene = Scene::new();
    let Scene { hosted, .. } = &scene;
    let (lab, first) = (&hosted.lab, scene.issue(1));
    scene.save(&first);
    let mut watch = scene.watch();
    let site = Site::of(&mut watch);
    watch.wait_for_output(&format!("converged {:.7}", hosted.first));

    // A change under `proxmox` has it asked at once, and not at its next poll.
    lab.edit("proxmox:\n", "proxmox:\n  memoryOvercommit: 110%\n");
    let second = scene.issue(2);
    scene.save(&second);
    let commit = lab.ship(&hosted.repository, "Overcommit");
    watch.wait_for_output(&format!("accepted {commit:.7}"));
    watch.wait_for_output("read a new token from LABFORM_GIT_TOKEN_FILE");
    watch.wait_for_output("Proxmox accepts the new secret in PROXMOX_SECRET_FILE");
    watch.wait_for_output("read new credentials for");
    eventually("the commit has a status", || !hosted.forge.statuses(&commit).is_empty());
    lab.wait_for_renewal();
    lab.drift();
    eventually("the drift is repaired", || lab.max_workers() == "6");
    eventually("it is ready", || site.get("/readyz") == (200, "writing\n".into()));

    let log = watch.stop(Signal::TERM).exits(0).stderr;
    assert_eq!(log.matches("took the Lease").count(), 1, "{log}");
    for Issued([kubeconfig, proxmox, git]) in [first, second] {
        assert!([token_in(&kubeconfig), proxmox, git].iter().all(|secret| !log.contains(secret)), "{log}");
    }
}

#[test]
#[ignore = "slow"]
fn a_refusal_that_lasts_fails_readiness_until_the_files_are_mended() {
    let scene = Scene::new();
    let (hosted, mut issued) = (&scene.hosted, scene.issue(1));
    // Proxmox is refused from the start, as an idle `watch` asks it only once a minute.
    issued.0[1] = "00000000-0000-0000-0000-000000000000".into();
    scene.save(&issued);
    let mut watch = scene.watch();
    let site = Site::of(&mut watch);
    watch.wait_for_output("took the Lease");

    let next = scene.issue(2);
    // Nothing listens there, so a client that followed the file would never report a refusal.
    let moved = edited(&next.0[0], |file| file["clusters"][0]["cluster"]["server"] = "https://127.0.0.1:1".into());
    fs::write(&scene.kubeconfig, moved).unwrap();
    let reasons = [
        "does not accept the credentials; the kubeconfig now names another server, 127.0.0.1:1".to_owned(),
        format!("write the new one to {}, which needs no restart", scene.proxmox_file.display()),
        "the server rejected LABFORM_GIT_TOKEN_FILE".to_owned(),
    ];
    eventually("all three refusals fail the probe", || {
        let (status, text) = site.get("/readyz");
        status == 503 && reasons.iter().all(|reason| text.contains(reason))
    });
    assert_eq!(site.get("/healthz").0, 200);

    scene.save(&next);
    let commit = hosted.push("max: 6", "max: 5");
    super::call_webhook(&site, super::SECRET, "{}");
    watch.wait_for_output(&format!("converged {commit:.7}"));
    eventually("it is ready", || site.get("/readyz") == (200, "writing\n".into()));
    watch.stop(Signal::TERM).exits(0).says("the API server accepts the credentials again");
}

#[test]
fn a_user_that_lost_its_rights_is_replaced_from_a_token_file_and_another_context_is_not_followed() {
    let lab = TestLab::with(ONE_NODE).no_controllers().start();
    let (kubeconfig, token_file) = (lab.dir.join("kubeconfig"), lab.dir.join("token"));
    let (old, new) = (administrator(&lab, "old"), administrator(&lab, "new"));
    let save = |current: Option<&str>| {
        let text = edited(&old, |file| {
            file["users"][0]["user"] = json!({"tokenFile": token_file});
            let other = json!({"name": "other", "context": {"cluster": file["clusters"][0]["name"], "user": "nobody"}});
            file["contexts"].as_array_mut().unwrap().push(other);
            current.into_iter().for_each(|name| file["current-context"] = name.into());
        });
        fs::write(&kubeconfig, text).unwrap();
    };
    save(None);
    fs::write(&token_file, token_in(&old) + "\n").unwrap();
    let mut watch = lab.launch(lab.command(&["watch"]).env("KUBECONFIG", &kubeconfig));
    watch.wait_for_output("converged");

    save(Some("other"));
    fs::write(&token_file, token_in(&new) + "\r\n").unwrap();
    lab.kube.delete("ClusterRoleBinding", &format!("{}-old", lab.namespace()));
    watch.wait_for_output("read new credentials for");
    lab.drift();
    eventually("the drift is repaired", || lab.max_workers() == "6");
}

#[test]
fn a_refused_secret_is_explained_by_where_it_came_from() {
    let lab = TestLab::with(ONE_NODE).no_controllers().start();
    let plan = |variable: &str, value: &Path| {
        lab.launch(lab.command(&["plan"]).env_remove("PROXMOX_SECRET").env(variable, value)).wait()
    };
    let advice = "a new PROXMOX_SECRET needs a restart; a file named in PROXMOX_SECRET_FILE does not";
    plan("PROXMOX_SECRET", "wrong".as_ref()).exits(1).says(advice);
    let file = lab.dir.join("secret");
    plan("PROXMOX_SECRET_FILE", &file).exits(1).says("PROXMOX_SECRET_FILE names").says("which cannot be read");
    fs::write(&file, format!("{}\n", lab.env("PROXMOX_SECRET"))).unwrap();
    plan("PROXMOX_SECRET_FILE", &file).exits(0);
}
