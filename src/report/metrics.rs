//! A lab's status as Prometheus gauges. What is not known has no series, since 0 would say that it is down or empty.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::model::status::{Condition, Stage, Status};

type Labels = Vec<(&'static str, String)>;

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
    let attention = family("needs_attention", "Whether something is down or stuck, or cannot be read");
    let readable = family("readable", "Whether Kubernetes and Proxmox can be read");
    let problems = family("problems", "Mishaps that `labform status` lists");
    let host_up = family("host_up", "Whether a Proxmox host is online");
    let memory = family("host_memory_bytes", "Memory that a host's guests have, may have, and have at full scale");
    let strays = family("stray_vms", "VMs of the lab that no Machine accounts for");
    let available = family("cluster_available", "Whether a cluster is available");
    let machines = family("machines", "Machines in each stage");
    let wanted = family("machines_wanted", "Machines that a cluster's groups ask for");
    let autoscaler = family("autoscaler_running", "Whether a cluster's autoscaler runs");
    let addon = family("addon_ready", "Whether an add-on is ready");
    let manifest = family("manifest_applied", "Whether a file of `manifests` or an item of `resources` is applied");
    let certificates =
        family("certificates_expiry_timestamp_seconds", "When the first of a control plane's certificates expires");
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
