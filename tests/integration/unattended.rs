//! `watch` with nobody looking: the webhook, signed commits, commit statuses, Events, metrics, probes and JSON logs.

mod credentials;

use std::process::Command;

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use crate::support::{Forge, ONE_NODE, Repository, Running, Signal, Site, TestLab, eventually};

const SECRET: &str = "a webhook secret";
const TOKEN: &str = "a-forge-token";

/// A lab whose first commit is on a forge.
struct Hosted {
    lab: TestLab,
    repository: Repository,
    forge: Forge,
    first: String,
}

impl Hosted {
    fn new() -> Self {
        let (lab, repository) = (TestLab::with(ONE_NODE).no_controllers().start(), Repository::create());
        let first = lab.ship(&repository, "Start");
        Self { forge: Forge::serve(&repository), lab, repository, first }
    }

    fn command(&self, interval: &str) -> Command {
        let mut command =
            self.lab.command(&["watch", "--git", &self.forge.url, "--interval", interval, "--listen", "0"]);
        command.env("LABFORM_WEBHOOK_SECRET", SECRET);
        command
    }

    fn watch_with_statuses(&self) -> Running {
        self.lab.launch(self.command("1s").env("LABFORM_FORGE", "gitea").env("LABFORM_FORGE_TOKEN", TOKEN))
    }

    fn push(&self, from: &str, to: &str) -> String {
        self.lab.edit(from, to);
        self.lab.ship(&self.repository, to)
    }

    /// Waits for a last status in this state, and returns all states of the commit and the last description.
    #[track_caller]
    fn status(&self, commit: &str, state: &str) -> (Value, String) {
        eventually(&format!("the commit's status is {state}"), || {
            let statuses = self.forge.statuses(commit);
            let last = statuses.last().filter(|status| status["state"] == state)?;
            assert_eq!(last["context"], format!("labform/{}", self.lab.name()));
            let states = statuses.iter().map(|status| status["state"].clone()).collect();
            Some((states, last["description"].as_str()?.to_owned()))
        })
    }
}

fn call_webhook(site: &Site, secret: &str, body: &str) -> u16 {
    let tag = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(body).finalize().into_bytes();
    site.request("POST", "/webhook", &[("X-Hub-Signature-256", &format!("sha256={}", hex::encode(tag)))], body).0
}

#[test]
#[ignore = "slow"]
fn a_signed_webhook_converges_a_push_and_a_forged_one_fetches_nothing() {
    let hosted = Hosted::new();
    let mut watch = hosted.lab.launch(&mut hosted.command("1h"));
    let site = Site::of(&mut watch);
    watch.wait_for_output("converged");
    let (commit, fetches) = (hosted.push("max: 6", "max: 5"), hosted.forge.fetches());

    assert_eq!(call_webhook(&site, "a guess", "{}"), 401);
    assert_eq!(site.request("POST", "/webhook", &[], "{}").0, 401);
    assert_eq!(call_webhook(&site, SECRET, &"x".repeat(3 << 20)), 413);
    assert_eq!(site.get("/webhook").0, 405);
    // Time for a fetch that must not come.
    hosted.lab.wait_for_renewal();
    assert_eq!((hosted.forge.fetches(), hosted.lab.max_workers()), (fetches, json!("6")));

    // The payload names another commit and another repository, to no effect.
    let payload = json!({"after": hosted.first, "repository": {"clone_url": "/nowhere"}}).to_string();
    assert_eq!(call_webhook(&site, SECRET, &payload), 202);
    watch.wait_for_output(&format!("converged {commit:.7}"));
    assert_eq!((hosted.forge.fetches(), hosted.lab.max_workers()), (fetches + 1, json!("5")));
    let calls = ["accepted", "unauthorized", "too_large"]
        .map(|result| site.metric(&format!("labform_webhook_calls_total{{result=\"{result}\"}}")));
    assert_eq!(calls, [1.0, 2.0, 1.0]);
}

#[test]
fn a_standby_is_ready_and_passes_a_webhook_call_on_to_the_writer() {
    let hosted = Hosted::new();
    let mut writer = hosted.lab.launch(&mut hosted.command("1h"));
    writer.wait_for_output("converged");
    let mut standby = hosted.lab.launch(&mut hosted.command("1h"));
    let site = Site::of(&mut standby);
    eventually("the standby is ready", || site.get("/readyz") == (200, "standing by\n".into()));
    assert_eq!([&site, &Site::of(&mut writer)].map(|site| site.metric("labform_writer")), [0.0, 1.0]);

    let commit = hosted.push("max: 6", "max: 5");
    assert_eq!(site.request("POST", "/webhook", &[("X-Gitlab-Token", SECRET)], "{}").0, 202);
    writer.wait_for_output(&format!("converged {commit:.7}"));
    eventually("the standby's page tells of it", || site.get("/").1.contains(r#"<p id="subject">max: 5</p>"#));
}

#[test]
#[ignore = "slow"]
fn each_commit_gets_a_status_and_an_event_once_and_a_forge_that_hangs_delays_nothing() {
    let hosted = Hosted::new();
    let mut watch = hosted.watch_with_statuses();
    assert_eq!(hosted.status(&hosted.first, "success"), (json!(["pending", "success"]), "converged".into()));
    let typo = hosted.push("max: 6", "mxa: 6");
    let (states, reason) = hosted.status(&typo, "failure");
    assert!(
        states == json!(["failure"]) && reason.starts_with("refused: lab.yaml:") && reason.contains("mxa"),
        "{reason}"
    );

    hosted.lab.write(ONE_NODE.split("clusters:").next().unwrap());
    hosted.lab.append("clusters: {}");
    let omission = hosted.lab.ship(&hosted.repository, "Forget the cluster");
    let (_, reason) = hosted.status(&omission, "failure");
    assert!(reason.starts_with("held: ") && reason.contains("removed"), "{reason}");
    let site = Site::of(&mut watch);
    assert!(site.get("/").1.contains("Held: lab1"));
    assert_eq!(site.metric(r#"labform_phase{phase="held"}"#), 1.0);
    assert!(!watch.stop(Signal::TERM).exits(0).stderr.contains(TOKEN));

    let mut watch = hosted.watch_with_statuses();
    watch.wait_for_output(&format!("{omission:.7} is held"));
    hosted.forge.hang_statuses();
    hosted.lab.write(ONE_NODE);
    let last = hosted.push("max: 6", "max: 5");
    watch.wait_for_output(&format!("converged {last:.7}"));
    watch.stop(Signal::TERM).exits(0);
    assert_eq!(hosted.status(&omission, "failure").0, json!(["pending", "failure"]));

    let events = hosted.lab.kube.list("Event");
    let of = |commit: &str| {
        let about = events.iter().filter(|event| event["message"].as_str().unwrap().starts_with(&commit[..7]));
        let mut words: Vec<_> =
            about.map(|event| format!("{} {}", event["type"], event["reason"]).replace('"', "")).collect();
        words.sort();
        words.join(", ")
    };
    assert_eq!(
        [&hosted.first, &typo, &omission].map(|commit| of(commit)),
        ["Normal Accepted, Normal Converged", "Warning Refused", "Normal Accepted, Warning Held"]
    );
}

/// Replaces the pushed tip with a signed copy, and returns its id.
fn sign_tip(repository: &Repository, key: &PrivateKey) -> String {
    let git = git2::Repository::open(repository.url()).unwrap();
    let text = git.odb().unwrap().read(git.refname_to_id("HEAD").unwrap()).unwrap().data().to_vec();
    let signature = key.sign("git", HashAlg::Sha512, &text).unwrap().to_pem(LineEnding::LF).unwrap();
    let signed = git.commit_signed(str::from_utf8(&text).unwrap(), signature.trim_end(), None).unwrap();
    git.reference("refs/heads/main", signed, true, "sign").unwrap();
    signed.to_string()
}

#[test]
fn only_commits_by_an_allowed_signer_are_enforced_also_after_a_restart() {
    let Hosted { lab, repository, .. } = Hosted::new();
    let [owner, stranger] = [1, 2].map(|seed| PrivateKey::from(Ed25519Keypair::from_seed(&[seed; 32])));
    std::fs::write(lab.dir.join("signers"), format!("me@example.org {}", owner.public_key().to_openssh().unwrap()))
        .unwrap();
    let signed = sign_tip(&repository, &owner);
    let args = ["watch", "--git", repository.url(), "--allowed-signers", "signers"];
    let mut watch = lab.spawn(&args);
    watch.wait_for_output(&format!("converged {signed:.7}"));

    lab.edit("max: 6", "max: 5");
    let unsigned = repository.commit("Unsigned", &[("lab.yaml", &lab.manifest())]);
    repository.force_push();
    watch.wait_for_output(&format!("refused {unsigned:.7}"));
    watch.wait_for_output(&format!("refused {:.7}", sign_tip(&repository, &stranger)));
    watch.stop(Signal::TERM).exits(0).says("it is not signed").says("which is not in");

    lab.spawn(&args).wait_for_output(&format!("converged {signed:.7}"));
    assert_eq!(lab.max_workers(), "6");
}

#[test]
fn probes_and_metrics_tell_the_state_and_logs_are_json_on_request() {
    let lab = TestLab::with(ONE_NODE).no_controllers().start();
    lab.edit("max: 6", "mxa: 6");
    let mut watch = lab.spawn(&["watch", "--listen", "127.0.0.1:0", "--log-format", "json"]);
    let site = Site::of(&mut watch);
    watch.wait_for_output("refused");
    assert_eq!(["/", "/healthz", "/readyz", "/other"].map(|path| site.get(path).0), [200, 200, 503, 404]);
    assert_eq!(call_webhook(&site, "", "{}"), 404, "without a secret there is no webhook");
    let series = || site.get("/metrics").1.lines().map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect();
    let at_first: Vec<String> = series();
    assert_eq!(site.metric("labform_newest_refused"), 1.0);

    lab.edit("mxa: 6", "max: 6");
    watch.wait_for_output("converged");
    assert_eq!(site.get("/readyz"), (200, "writing\n".into()));
    let of_lab = ["needs_attention", "readable", "host_", "stray_vms", "machines", "autoscaler_"];
    let mut new: Vec<String> = series();
    new.retain(|name| {
        name.starts_with("labform_")
            && !at_first.contains(name)
            && !of_lab.iter().any(|start| name.starts_with(&format!("labform_{start}")))
    });
    assert_eq!(new, [""; 0], "every series of the process exists from the start");
    for name in [r#"phase{phase="converged"}"#, r#"revisions_total{result="refused"}"#, "source_up"] {
        assert_eq!(site.metric(&format!("labform_{name}")), 1.0, "{name}");
    }
    assert!(site.metric(r#"labform_steps_total{result="done"}"#) > 10.0);

    let taken = site.url.trim_start_matches("http://");
    let second = lab.run(&["watch", "--listen", taken, "--log-format", "json"]).exits(1).says("cannot listen on");
    for line in watch.stop(Signal::TERM).exits(0).stderr.lines().chain(second.stderr.lines()) {
        let entry: Value = serde_json::from_str(line).expect(line);
        assert!(["timestamp", "level", "message"].iter().all(|key| entry[key].is_string()), "{line}");
    }
}
