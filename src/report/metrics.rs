//! A lab's status as Prometheus gauges. What is not known has no series, since 0 would say that it is down or empty.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::model::status::{Condition, Stage, Status};

type Labels = Vec<(&'static str, String)>;

/// Each name, and its help.
pub const GAUGES: [(&str, &str); 13] = [
    ("needs_attention", "Whether a problem is urgent, a machine is stuck, or Kubernetes or Proxmox cannot be read"),
    ("readable", "Whether a `server` can be read: `kubernetes` or `proxmox`"),
    ("problems", "Problems that `labform status` lists, by `code` and `urgent`"),
    ("host_up", "Whether a Proxmox `host` is online"),
    ("host_memory_bytes", "Memory of a `host`, by `amount`: `used`, `total` or `full_scale`"),
    ("stray_vms", "VMs of the lab that no Machine accounts for"),
    ("cluster_available", "Whether a `cluster` is available, and not paused"),
    ("machines", "Machines of a `cluster`, by `stage`: `starting`, `ready`, `unready`, `stuck` or `leaving`"),
    ("machines_wanted", "Machines that the groups of a `cluster` ask for"),
    ("autoscaler_running", "Whether the autoscaler of a `cluster` has an available pod"),
    ("addon_ready", "Whether an `addon` of a `cluster` is ready"),
    ("manifest_applied", "Whether an `entry` of `manifests` or `resources` is applied in a `cluster`"),
    (
        "certificates_expiry_timestamp_seconds",
        "When the first control-plane certificate of a `cluster` expires, in Unix time",
    ),
];

/// None before a revision has said which lab this is.
pub fn register(registry: &mut Registry, status: Option<&Status>) {
    let mut family = |name, help| {
        let family = Family::<Labels, Gauge>::default();
        registry.register(name, help, family.clone());
        move |labels: &[(&'static str, &str)], value: i64| {
            family
                .get_or_create(&labels.iter().map(|(key, value)| (*key, (*value).to_owned())).collect())
                .inc_by(value);
        }
    };
    let [
        attention,
        readable,
        problems,
        host_up,
        memory,
        strays,
        available,
        machines,
        wanted,
        autoscaler,
        addon,
        manifest,
        certificates,
    ] = GAUGES.map(|(name, help)| family(name, help));
    let Some(status) = status else { return };

    attention(&[], status.needs_attention().into());
    for (server, state) in [("kubernetes", Some(&status.kubernetes)), ("proxmox", status.proxmox.as_ref())] {
        state.inspect(|state| readable(&[("server", server)], state.healthy.into()));
    }
    for problem in &status.problems {
        problems(&[("code", problem.code), ("urgent", &problem.urgent.to_string())], 1);
    }
    for host in &status.hosts {
        host.online.inspect(|online| host_up(&[("host", &host.name)], (*online).into()));
        let amounts = [("used", host.used_mib), ("total", host.total_mib), ("full_scale", host.full_scale_mib)];
        for (amount, mib) in amounts.into_iter().filter(|_| host.used_mib.is_some()) {
            mib.inspect(|mib| memory(&[("host", &host.name), ("amount", amount)], figure(mib.saturating_mul(1 << 20))));
        }
    }
    if status.kubernetes.healthy && status.proxmox.as_ref().is_some_and(|state| state.healthy) {
        strays(&[], figure(status.stray_vms.len()));
    }
    for cluster in &status.clusters {
        let name = ("cluster", cluster.name.as_str());
        let health = |state: &Condition| state.is_known().then_some(i64::from(state.healthy));
        health(&cluster.state).inspect(|health| available(&[name], *health));
        for group in cluster.groups.iter().filter(|group| group.available.is_some()) {
            wanted(&[name], group.now.unwrap_or(0).into());
            Stage::ALL.iter().for_each(|&stage| machines(&[name, ("stage", stage.word())], figure(group.count(stage))));
        }
        let runs =
            cluster.autoscaler.as_ref().filter(|it| it.state.code != "disabled").and_then(|it| health(&it.state));
        runs.inspect(|runs| autoscaler(&[name], *runs));
        for one in &cluster.addons {
            health(&one.state).inspect(|health| addon(&[name, ("addon", &one.name)], *health));
        }
        for one in &cluster.manifests {
            health(&one.state).inspect(|health| manifest(&[name, ("entry", &one.name)], *health));
        }
        cluster.certificates.as_ref().inspect(|found| certificates(&[name], found.expire_at.as_second()));
    }
}

fn figure(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
