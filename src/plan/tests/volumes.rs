//! `volumes`, and proxmox-csi-plugin as a plain add-on.

use serde_json::json;

use super::world::Proxmox;
use super::*;
use crate::base::samples::in_cluster;
use crate::model::chart_values;
use crate::model::kind::Kind;

const VOLUMES: &str = "volumes: {region: home, configSecret: csi, classes: {local: local-lvm}}";
const ADDON: &str = "addons: {csi: {repo: 'oci://example.org', chart: proxmox-csi-plugin, version: 0.5.9}}";
const REGION: &str = "labels: {topology.kubernetes.io/region: home}";
const CHART: &str = "HelmChartProxy lab1-proxmox-csi-plugin";

fn lab(line: &str) -> String {
    edited(&in_cluster(&format!("vmidRange: 1000-1099\n    {line}")), "    copyFrom: pv1-1\n", "")
}

fn in_pool(text: &str, line: &str) -> String {
    edited(text, "        disk: 20Gi\n", &format!("        disk: 20Gi\n        {line}\n"))
}

fn in_control_plane(text: &str, line: &str) -> String {
    edited(text, "      disk: 32Gi\n", &format!("      disk: 32Gi\n      {line}\n"))
}

fn unpinned(text: &str) -> String {
    let text = edited(text, "vmids: {pv1-1: 101, pv1-2: 9101}", "vmids: {pv1-1: 101}\n    shared: true");
    edited(&text, PER_NODE, "        max: 6\n")
}

fn with_proxmox(text: &str) -> World {
    let mut proxmox = Proxmox::new(&["pv1-1", "pv1-2"]);
    proxmox.add_template(101, "pv1-1", true);
    proxmox.add_template(9101, "pv1-2", true);
    proxmox.pools.insert("lab1".into());
    let mut world = World::default();
    world.proxmox = Some(proxmox);
    world.converge(&desired(text));
    world
}

#[test]
fn each_mistake_is_found_in_the_file() {
    let (volumes, addon) = (&lab(VOLUMES), &lab(ADDON));
    let labelled = &in_pool(addon, REGION);
    let controller = "0.5.9}, ccm: {repo: 'oci://example.org', chart: proxmox-cloud-controller-manager, version: '1'}}";
    let cases = [
        (volumes.clone(), ""),
        (in_pool(volumes, REGION), ""),
        (
            in_pool(volumes, &REGION.replace("home", "away")),
            "error conflicting-keys at pools.workers.labels.topology.kubernetes.io/region",
        ),
        (unpinned(volumes), "error placement at pools.workers.nodes"),
        (edited(volumes, "{local: local-lvm}", "{}"), "error missing-key at volumes.classes"),
        (edited(volumes, "classes", "defaultClass: locl, classes"), "error unknown-reference at volumes.defaultClass"),
        (edited(volumes, "region: home", "region: a b"), "error invalid-value at volumes.region"),
        (lab(&format!("{VOLUMES}\n    {ADDON}")), "error conflicting-keys at addons.csi"),
        (format!("{volumes}removed: [clusters.lab1.volumes]\n"), "error declared-and-removed at removed.0"),
        (edited(volumes, "1000-1099", "9900-9999"), "error vmid-overlap at vmidRange"),
        (edited(volumes, "9101", "9999"), "error vmid-overlap at templates.ubuntu-135.vmids.pv1-2"),
        (edited(volumes, "classes", "vmid: 1050, classes"), "error vmid-overlap at vmidRange"),
        (edited(&edited(volumes, "9101", "9999"), "classes", "vmid: 8000, classes"), ""),
        (in_cluster(VOLUMES), "warning volume-owner at vmidRange"),
        (edited(HOMELAB, "9101", "9999"), ""),
        (addon.clone(), "warning volume-labels at addons.csi"),
        (labelled.clone(), ""),
        (edited(addon, "0.5.9}}", controller), ""),
        (unpinned(labelled), "warning volume-labels at addons.csi"),
        (in_control_plane(labelled, "taints: []"), "warning volume-labels at addons.csi"),
        (edited(labelled, "1000-1099", "9900-9999"), "warning vmid-overlap at vmidRange"),
    ];
    for (text, expected) in cases {
        assert_eq!(findings_in(&text), expected, "{text}");
    }
}

#[test]
fn the_owners_vmid_is_never_suggested_and_no_patch_may_cover_it() {
    let one_copy = edited(HOMELAB, "{pv1-1: 101, pv1-2: 9101}", "{pv1-1: 999}");
    let fix = Lab::parse("lab.yaml", one_copy).unwrap_err().remove(0).fix.unwrap();
    assert!(fix.contains("pv1-2: 10000"), "{fix}");

    let mut world = with_proxmox(&lab(VOLUMES));
    world.proxmox.as_mut().unwrap().add_guest(9998, "pv1-2", 512);
    let plan = world.plan(&desired(&edited(&lab(VOLUMES), "9101}", "9998}\n    copyFrom: pv1-1")));
    assert!(plan.diagnostics[0].fix.as_ref().unwrap().ends_with("such as 10000"), "{:#?}", plan.diagnostics);

    let patch = "patches: {kind: ProxmoxMachineTemplate, merge: {spec: {template: {spec: {vmIDRange: {start: 9990, end: 9999}}}}}}";
    let plan = world.plan(&desired(&in_pool(&lab(VOLUMES), patch)));
    assert_eq!(codes(&plan), ["vmid-overlap"; 2]);
    assert!(!plan.steps.is_empty() && plan.steps.iter().all(|step| !step.is_ready()), "{:#?}", lines(&plan));

    world.proxmox.as_mut().unwrap().add_guest(9999, "pv1-2", 512);
    assert_eq!(codes(&world.plan(&desired(&lab(VOLUMES)))), ["volume-owner"]);
}

#[test]
fn the_region_label_replaces_only_the_machines_that_mount_volumes_and_lack_it() {
    let replaced = |change: &dyn Fn(&str) -> String| {
        let mut world = running(&change(&lab("")), &[(ON_1, 2)]);
        let ran = world.converge(&desired(&change(&lab(VOLUMES))));
        assert!(ran.iter().any(|step| step.to_string() == format!("create {CHART}")));
        let costly = ran.iter().filter(|step| step.costs_machines());
        costly.map(|step| step.name.clone()).collect::<Vec<_>>()
    };
    assert_eq!(replaced(&|text| text.to_owned()), [ON_1]);
    assert_eq!(replaced(&|text| in_pool(text, REGION)), [""; 0]);
    assert_eq!(replaced(&|text| in_control_plane(text, "taints: []")), ["lab1-control-plane", ON_1]);
}

#[test]
fn the_chart_gets_the_secret_the_classes_and_the_users_values() {
    let text = edited(
        &lab(VOLUMES),
        "classes: {",
        "values: {node: {tolerations: []}}, defaultClass: fast, classes: {fast: nvme, ",
    );
    let desired = desired(&text);
    let chart = desired.objects.iter().find(|object| object.key.to_string() == CHART).unwrap();
    let values = chart_values::of(&chart.body).unwrap();
    let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    let classes =
        json!([{"name": "fast", "storage": "nvme", "annotations": default}, {"name": "local", "storage": "local-lvm"}]);
    assert_eq!((&values["storageClass"], &values["existingConfigSecret"]), (&classes, &json!("csi")));
    assert_eq!(values["node"], json!({"nodeSelector": {"topology.kubernetes.io/region": "home"}, "tolerations": []}));
    let group = desired.objects.iter().find(|object| object.key.kind == Kind::MachineDeployment).unwrap();
    let told = &group.body["metadata"]["annotations"]["capacity.cluster-autoscaler.kubernetes.io/labels"];
    assert!(told.as_str().unwrap().contains("topology.kubernetes.io/region=home"), "{told}");
}

#[test]
fn what_existing_volumes_depend_on_cannot_change() {
    let mut world = running(&lab(VOLUMES), &[(ON_1, 1)]);
    for (from, to) in [("region: home", "region: away"), ("local: local-lvm}}", "local: other}}")] {
        let plan = world.plan(&desired(&edited(&lab(VOLUMES), from, to)));
        assert_eq!(codes(&plan), ["fixed-field"]);
        assert!(!plan.steps.is_empty() && plan.steps.iter().all(Step::is_held), "{:#?}", lines(&plan));
    }
    let ran = world.converge(&desired(&edited(&lab(VOLUMES), "local: local-lvm}}", "fast: other}}")));
    assert_eq!(ran.iter().map(ToString::to_string).collect::<Vec<_>>(), [format!("update {CHART}")]);
}

#[test]
fn the_plugin_and_the_labels_stay_until_they_are_under_removed() {
    let mut world = running(&lab(VOLUMES), &[(ON_1, 2)]);
    let machines = world.names(ON_1);
    world.apply(&desired(&lab("")));
    assert!(lines(&world.plan(&desired(&lab("")))).contains(&format!("delete {CHART} (held)")));
    assert_eq!(world.names(ON_1), machines);

    let removed = desired(&(lab("") + "removed: [clusters.lab1.volumes]\n"));
    assert_eq!(codes(&world.plan(&removed)), ["volumes-stay"]);
    world.converge(&removed);
    assert_eq!(world.all(Kind::HelmChartProxy).count(), 1);
}

#[test]
fn a_storage_that_cannot_hold_volumes_holds_the_chart_alone() {
    let before = in_pool(&lab(""), REGION);
    let world = with_proxmox(&before);
    let plan = |storage: &str| {
        let text = in_pool(&edited(&lab(VOLUMES), "local: local-lvm}}", &format!("local: {storage}}}}}")), REGION);
        world.plan(&desired(&edited(&text, "max: 6", "max: 5")))
    };
    let resize = format!("update MachineDeployment {ON_1}");
    assert_eq!(
        (lines(&plan("local-lvm")), codes(&plan("local-lvm"))),
        (vec![resize.clone(), format!("create {CHART}")], vec![])
    );
    for (storage, code, fix) in
        [("local-lvn", "unknown-storage", "did you mean `local-lvm`?"), ("local", "storage-content", "pvesm set local")]
    {
        let plan = plan(storage);
        assert_eq!((lines(&plan), codes(&plan)), (vec![resize.clone(), format!("create {CHART} (held)")], vec![code]));
        assert!(plan.diagnostics[0].fix.as_ref().unwrap().contains(fix), "{:?}", plan.diagnostics);
    }
    let added = edited(&lab(VOLUMES), "classes: {", "classes: {fast: nvme, ");
    assert_eq!(lines(&with_proxmox(&lab(VOLUMES)).plan(&desired(&added))), [format!("update {CHART} (held)")]);
}
