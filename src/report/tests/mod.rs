//! One set of hard states, given to `status`, its JSON, the page and the metrics, which must agree.
//!
//! With `LABFORM_PAGES=DIR` each state's page and text are written there, to be looked at.

mod states;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{metrics, page, status as report};
use crate::base::units::gib_figure;
use crate::inspect::status::{Basis, Inputs, polled, status};
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::live::{DeletedVm, DryRuns, Listing, LiveObject};
use crate::model::outcome::{Phase, Role, WatchState};
use crate::model::proxmox::ProxmoxState;
use crate::model::record::Origin;
use crate::plan::{self, tests::world::World};

#[derive(Clone)]
struct Scene {
    world: World,
    desired: Arc<Desired>,
    watch: WatchState,
    /// An earlier look at Proxmox, which `watch` still goes by.
    old_look: Option<Arc<ProxmoxState>>,
    deleted_vms: Vec<DeletedVm>,
    /// The world keeps none.
    binding: Option<LiveObject>,
    /// Since the world last changed.
    elapsed: SignedDuration,
}

/// The text and the JSON are those of `status`. The page and the metrics are those of `watch`, from what it has.
struct Outputs {
    text: String,
    json: Value,
    html: String,
    /// The page's words, with one blank for each run of tags and blanks.
    page: String,
    metrics: String,
}

impl Scene {
    fn now(&self) -> Timestamp {
        self.world.now() + self.elapsed
    }

    /// Checks that the four agree, before it returns them.
    fn show(&self, name: &str) -> Outputs {
        let (desired, now, mut view) = (&*self.desired, self.now(), self.world.view(&self.desired));
        view.live.listings.insert(Kind::ClusterResourceSetBinding, Listing::of(self.binding.clone()));
        let (attachments, dry_runs) = (&view.attachments, &DryRuns::new());
        let inputs = plan::Inputs { desired, live: &view.live, attachments, dry_runs, is_file_changing: false, now };
        let plan = Arc::new(plan::plan(&inputs).into_plan());
        let status_of = |live: &_, basis| {
            let inputs = Inputs { desired, live, attachments, basis, pods: &[], now };
            status(&inputs, self.watch.accepted.clone(), Some((*self.watch.record).clone()))
        };
        let fresh = status_of(&view.live, Basis::Plan(&plan));
        let json = report::json(&fresh);
        for (host, planned) in fresh.hosts.iter().zip(&plan.capacity.memory) {
            let planned = fresh.kubernetes.healthy.then_some(planned.needed_mib + planned.surge_mib);
            assert_eq!(host.full_scale_mib, planned, "{name}");
        }

        let live = &mut view.live;
        live.proxmox = self.old_look.clone().unwrap_or(live.proxmox.clone());
        polled::catch_up(live, &self.deleted_vms, &desired.lab, now);
        let watched = status_of(live, Basis::Watch(Some(&plan)));
        assert_eq!(json_patch::diff(&json, &report::json(&watched)).0, [], "{name}");
        let standby = report::json(&status_of(live, Basis::Watch(None)));
        assert!(["hosts", "clusters", "problems"].iter().all(|key| standby[key] == json[key]), "{name}");

        let error = plan.diagnostics.iter().find(|finding| finding.is_error());
        let phase = match error {
            Some(error) => Phase::Failed(error.message.clone()),
            None if plan.steps.is_empty() => Phase::Converged,
            None if plan.steps.iter().any(|step| step.is_held()) => Phase::Held(String::new()),
            None => Phase::Converging,
        };
        let state = &WatchState { role: Role::Writer, phase, plan: Some(plan.clone()), ..self.watch.clone() };
        let origin = &Origin::Git("https://git.example.org/me/lab HEAD:lab.yaml".into());
        let html = page::html(&page::View { origin, state, status: Some(&watched), activities: &HashMap::new(), now });
        let (mut registry, mut metrics) = (Default::default(), String::new());
        metrics::register(&mut registry, Some(&watched));
        prometheus_client::encoding::text::encode(&mut metrics, &registry).unwrap();
        let text = anstream::adapter::strip_str(&report::text(&fresh)).to_string();
        if let Some(folder) = std::env::var_os("LABFORM_PAGES").map(std::path::PathBuf::from) {
            std::fs::write(folder.join(format!("{name}.html")), &html).unwrap();
            std::fs::write(folder.join(format!("{name}.txt")), format!("{text}\n{metrics}")).unwrap();
        }
        let outputs = Outputs { text: squeezed(&text), json, page: words(&html), html, metrics };
        outputs.check_agreement();
        outputs
    }
}

fn squeezed(text: &str) -> String {
    text.replace('`', " ").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn words(html: &str) -> String {
    let main = html.split_once("<main>").unwrap().1.split_once("</main>").unwrap().0;
    let text = main.split('<').map(|part| part.split_once('>').map_or("", |(_, text)| text)).collect::<Vec<_>>();
    squeezed(&text.join(" ").replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&"))
}

fn each(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap()
}

impl Outputs {
    fn metric(&self, series: &str) -> Option<u64> {
        self.metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    fn page_says(&self, phrase: &str) -> &Self {
        assert!(self.page.contains(&squeezed(phrase)), "no {phrase:?} in the page: {}", self.page);
        self
    }

    #[track_caller]
    fn page_lacks(&self, phrase: &str) -> &Self {
        assert!(!self.page.contains(phrase), "{phrase:?} is in the page: {}", self.page);
        self
    }

    #[track_caller]
    fn both_say(&self, phrase: &str) -> &Self {
        assert!(self.text.contains(&squeezed(phrase)), "no {phrase:?} in the text: {}", self.text);
        self.page_says(phrase)
    }

    /// Each fact of the JSON is in the other three.
    fn check_agreement(&self) {
        self.check_labels();
        for problem in each(&self.json["problems"]) {
            self.both_say(word(&problem["code"])).both_say(word(&problem["detail"]));
            let series = format!("problems{{code={},urgent=\"{}\"}}", problem["code"], problem["urgent"]);
            assert!(self.metric(&series) > Some(0), "{series}");
        }
        each(&self.json["hosts"]).iter().for_each(|host| self.check_host(host));
        for vm in each(&self.json["strayVms"]) {
            self.both_say(&format!("VM {} on {}", vm["vmid"], word(&vm["node"])));
        }
        let ready: Option<u64> = each(&self.json["clusters"]).iter().map(|cluster| self.check_cluster(cluster)).sum();
        self.page_says(&format!("machines ready {} ", ready.map_or("?".into(), |ready| format!("{ready} /"))));
    }

    /// The manual's page of metrics is made from their help, so that must name each label.
    fn check_labels(&self) {
        for (name, labels) in self.metrics.lines().filter_map(|line| line.split_once('{')) {
            let help = self.metrics.lines().find(|line| line.starts_with(&format!("# HELP {name} "))).unwrap();
            for (label, _) in labels.split("\",").filter_map(|pair| pair.split_once('=')) {
                assert!(help.contains(&format!("`{label}`")), "{help} lacks {label}");
            }
        }
    }

    fn check_host(&self, host: &Value) {
        let (name, label) = (word(&host["name"]), format!("host={}", host["name"]));
        self.page_says(&format!("{name} {}", word(&host["state"])));
        assert_eq!(self.metric(&format!("host_up{{{label}}}")), host["online"].as_bool().map(u64::from));
        let metric = |amount| self.metric(&format!("host_memory_bytes{{{label},amount=\"{amount}\"}}"));
        let amounts = ["usedMib", "totalMib", "fullScaleMib"].map(|key| host[key].as_u64());
        let metrics = ["used", "total", "full_scale"].map(metric);
        let [Some(used), Some(total), most] = amounts else {
            self.both_say(&format!("{name} {}", word(&host["state"])));
            return assert_eq!(metrics, [None; 3]);
        };
        assert_eq!(metrics, amounts.map(|mib| Some(mib? << 20)));
        assert_eq!(each(&host["vms"]).iter().filter_map(|vm| vm["memoryMib"].as_u64()).sum::<u64>(), used);
        let amount = format!("{} of {} GiB", gib_figure(used), gib_figure(total));
        self.both_say(&amount).page_says(&format!("{name} online {amount}"));
        if let Some(most) = most.map(gib_figure) {
            assert!(self.text.contains(&format!("{amount}, {most} at full scale")), "{}", self.text);
            self.page_says(&format!("{amount} {most} GiB at full scale"));
        }
    }

    /// Returns how many of its machines are ready.
    fn check_cluster(&self, cluster: &Value) -> Option<u64> {
        let label = format!("cluster={}", cluster["name"]);
        let health = |state: &Value| (state["code"] != "unknown").then(|| u64::from(state["healthy"] == true));
        let says = |before: String, state: &Value| {
            self.both_say(&format!("{before} {}", word(&state["code"]).replace('-', " ")));
        };
        self.page_says(&format!("{} {}", word(&cluster["name"]), word(&cluster["state"]["code"])));
        assert_eq!(self.metric(&format!("cluster_available{{{label}}}")), health(&cluster["state"]));
        for group in each(&cluster["groups"]).iter().filter(|group| group["now"].is_u64()) {
            self.both_say(&format!("{} {} {}", group["min"], group["now"], group["max"]));
            if health(&group["state"]) == Some(0) {
                says(String::new(), &group["state"]);
            }
        }
        let stuck: Vec<_> = each(&cluster["machines"]).iter().filter(|machine| machine["stuck"] == true).collect();
        for machine in &stuck {
            let explains = |problem: &Value| each(&problem["machines"]).contains(&machine["name"]);
            self.both_say(word(&machine["name"]));
            if !each(&self.json["problems"]).iter().any(explains) {
                self.both_say(word(&machine["detail"])).both_say(word(&machine["fix"]));
            }
        }
        for addon in each(&cluster["addons"]) {
            says(format!("add-on {} {}", word(&addon["name"]), word(&addon["version"])), &addon["state"]);
            assert_eq!(
                self.metric(&format!("addon_ready{{{label},addon={}}}", addon["name"])),
                health(&addon["state"])
            );
        }
        for entry in each(&cluster["manifests"]) {
            let metric = self.metric(&format!("manifest_applied{{{label},entry={}}}", entry["name"]));
            assert_eq!(metric, health(&entry["state"]));
            if metric == Some(0) {
                says(word(&entry["name"]).to_owned(), &entry["state"]);
            }
        }
        if let Some(state) = cluster["autoscaler"].get("state") {
            let tag = cluster["autoscaler"]["image"].as_str().and_then(|image| image.rsplit(':').next());
            says(format!("autoscaler {}", tag.unwrap_or_default()), state);
            assert_eq!(self.metric(&format!("autoscaler_running{{{label}}}")), health(state));
        }
        let expiry = cluster["certificates"]["expireAt"].as_str().map(|at| at.parse::<Timestamp>().unwrap());
        expiry.inspect(|at| _ = self.both_say(&format!("certificates until {}", at.strftime("%F"))));
        let metric = self.metric(&format!("certificates_expiry_timestamp_seconds{{{label}}}"));
        assert_eq!(json!(metric), json!(expiry.map(Timestamp::as_second)));

        let ready: Option<u64> = each(&cluster["groups"]).iter().map(|group| group["available"].as_u64()).sum();
        let machines = |stage| self.metric(&format!("machines{{{label},stage=\"{stage}\"}}"));
        assert_eq!((machines("ready"), machines("stuck")), (ready, ready.map(|_| stuck.len() as u64)));
        ready
    }
}
