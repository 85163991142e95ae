//! A card for each Proxmox host: its memory, and the VMs that take it.

use maud::{Markup, html};

use super::parts::{Hues, percent, pool_name};
use crate::base::text::{count, list};
use crate::base::units::gib_figure;
use crate::model::status::{Host, HostState, Stage, Status, Vm, VmRole};

const MOST_TILES: usize = 48;

pub fn section(status: &Status, hues: &Hues) -> Markup {
    html! {
        @if !status.hosts.is_empty() {
            section {
                h2 { "Hosts" }
                div.hosts {
                    @for host in &status.hosts {
                        article.card.host { (heading(host)) (memory(host, hues)) (grid(host, hues)) (footnote(host)) }
                    }
                }
            }
        }
    }
}

fn heading(host: &Host) -> Markup {
    let (mark, tone) = match host.state {
        _ if host.lost => (", lost", "warn"),
        HostState::Online | HostState::Offline if host.maintenance => (", in maintenance", "warn"),
        HostState::Online => ("", "good"),
        HostState::Offline | HostState::Absent => ("", "bad"),
        HostState::Unknown => ("", "quiet"),
    };
    html! { div.between { h3 { (host.name) } span class={ "state " (tone) } { (host.state.word()) (mark) } } }
}

fn memory(host: &Host, hues: &Hues) -> Markup {
    let Some((used, total)) = host.used_mib.zip(host.total_mib) else {
        return html! { p.amounts { span.muted { "Memory unknown" } } div.memory.unknown {} };
    };
    let most = host.full_scale_mib.unwrap_or(0);
    let scale = total.max(used).max(most);
    let taken = host.vms.iter().filter_map(|vm| Some((vm, vm.memory_mib?)));
    html! {
        p.between.amounts {
            span.short[used >= total] { b { (gib_figure(used)) } " of " (gib_figure(total)) " GiB" }
            @if host.full_scale_mib.is_some() { span.muted.short[most > total] { (gib_figure(most)) " GiB at full scale" } }
        }
        div.memory.dense[host.vms.len() > MOST_TILES] {
            @for (vm, mib) in taken { i class=(class(vm, hues)) style={ "width:" (percent(mib, scale)) } {} }
            @if most > used { i.reserve style={ "width:" (percent(most - used, scale)) } {} }
        }
    }
}

fn class(vm: &Vm, hues: &Hues) -> String {
    match vm.role {
        VmRole::Machine | VmRole::Other => {
            format!("{} {}", hues.class(vm.group.as_ref()), vm.stage.unwrap_or(Stage::Ready).word())
        }
        VmRole::Stray | VmRole::Abandoned => "stray".into(),
    }
}

fn grid(host: &Host, hues: &Hues) -> Markup {
    let is_usual = |vm: &&Vm| match vm.role {
        VmRole::Machine => vm.stage.is_none_or(|stage| stage == Stage::Ready),
        VmRole::Stray | VmRole::Abandoned => false,
        VmRole::Other => true,
    };
    let mut vms: Vec<&Vm> = host.vms.iter().collect();
    if vms.len() > MOST_TILES {
        vms.sort_by_key(is_usual);
    }
    html! {
        @if vms.is_empty() && host.used_mib.is_some() { p.muted.empty { "No VMs" } }
        @if !vms.is_empty() { ul.vms { @for vm in vms.iter().take(MOST_TILES) { (tile(host, vm, hues)) } } }
        @if vms.len() > MOST_TILES { p.muted.more { "and " (count(vms.len() - MOST_TILES, "more VM")) } }
    }
}

fn tile(host: &Host, vm: &Vm, hues: &Hues) -> Markup {
    let (name, is_down) = (vm.name.as_deref().unwrap_or("guest"), host.state == HostState::Offline);
    let note = match (vm.role, vm.stage) {
        _ if is_down => "down".to_owned(),
        (_, Some(stage)) if stage != Stage::Ready => stage.word().to_owned(),
        _ => vm.memory_mib.map(|mib| format!("{} GiB", gib_figure(mib))).unwrap_or_default(),
    };
    let label = match vm.role {
        VmRole::Machine | VmRole::Other => vm.group.as_ref().map_or(name, pool_name),
        VmRole::Stray => "no Machine",
        VmRole::Abandoned => "given up",
    };
    html! {
        li class={ (class(vm, hues)) @if is_down { " down" } } title=(name) {
            span.between { b { @match vm.vmid { Some(vmid) => (vmid), None => "new" } } small { (note) } }
            span.label { (label) }
        }
    }
}

fn footnote(host: &Host) -> Markup {
    let templates = match &host.templates[..] {
        [] => None,
        [one] => Some(format!("Template {one}")),
        all => Some(format!("Templates {}", list(all))),
    };
    let overcommit = host.installed_mib.filter(|installed| host.total_mib.is_some_and(|total| total != *installed));
    let overcommit = overcommit.map(|installed| format!("{} GiB installed", gib_figure(installed)));
    let others =
        (host.state == HostState::Unknown).then(|| "Only the lab's machines are known, from Kubernetes".into());
    let notes: Vec<String> = [templates, overcommit, others].into_iter().flatten().collect();
    html! { @if !notes.is_empty() { p.muted.footnote { (notes.join(" · ")) } } }
}
