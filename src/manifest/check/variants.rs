//! Variants: what they are made from, and the hardware that they add.

use std::collections::BTreeMap;

use super::Findings;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::units::format_mib;
use crate::manifest::resolve::unknown_reference;
use crate::manifest::spec;
use crate::model::proxmox::OLD_CPU_TYPES;

/// Proxmox has `scsi0` to `scsi30`, and `hostpci0` to `hostpci15`.
const MOST_DISKS: usize = 30;
const MOST_DEVICES: usize = 16;

pub fn check(lab: &spec::Lab, name: &str, template: &spec::Template, path: &Path, found: &mut Vec<Diagnostic>) {
    let Some(base) = template.from.as_deref() else {
        let stated =
            [("cpu", template.cpu.is_some()), ("disks", !template.disks.is_empty()), ("pci", !template.pci.is_empty())];
        for (key, _) in stated.into_iter().filter(|(_, is_stated)| *is_stated) {
            let fix = format!("move it to a new template that has `from: {name}` and `vmids` of its own");
            found.error("conflicting-keys", &path.join(key), format!("only a variant can have `{key}`"), fix);
        }
        return;
    };
    check_base(lab, name, base, template, path, found);
    let origins = [("copyFrom", template.copy_from.is_some()), ("image", template.image.is_some())];
    for (key, _) in origins.into_iter().filter(|(_, is_stated)| *is_stated) {
        let message = "labform makes each VMID of a variant from its base";
        found.error("conflicting-keys", &path.join(key), message, format!("remove `{key}` or `from`"));
    }
    if let Some(cpu) = template.cpu.as_deref().filter(|cpu| OLD_CPU_TYPES.contains(cpu)) {
        let message = format!("programs that are built for x86-64-v2 crash on the CPU type {cpu}");
        found.warning("template-cpu", &path.join("cpu"), message, "use `x86-64-v2-AES` or `host`");
    }
    check_disks(&template.disks, &path.join("disks"), found);
    check_devices(template, &path.join("pci"), found);
}

fn check_base(
    lab: &spec::Lab,
    name: &str,
    base_name: &str,
    template: &spec::Template,
    path: &Path,
    found: &mut Vec<Diagnostic>,
) {
    let at = path.join("from");
    let Some(base) = lab.templates.get(base_name) else {
        return found.add(unknown_reference(
            &at,
            base_name,
            "templates",
            lab.templates.keys().filter(|key| *key != name),
        ));
    };
    if base.from.is_some() {
        let what = if base_name == name { "this template" } else { "a variant" };
        let message = format!("`{base_name}` is {what} itself, so it cannot be the base");
        return found.error(
            "invalid-value",
            &at,
            message,
            "name a template without `from`, and list all the hardware here",
        );
    }
    if let Some((own, inherited)) = template.kubernetes.as_ref().zip(base.kubernetes.as_ref()).filter(|(a, b)| a != b) {
        let message = format!("a variant has the Kubernetes of its base, and `{base_name}` has {inherited}, not {own}");
        found.error("conflicting-keys", &path.join("kubernetes"), message, "remove `kubernetes`");
    }
}

fn check_disks(disks: &[spec::DataDisk], path: &Path, found: &mut Vec<Diagnostic>) {
    if disks.len() > MOST_DISKS {
        let message = format!("Proxmox has room for {MOST_DISKS} data disks, not {}", disks.len());
        found.error("limit", &path.join(MOST_DISKS), message, "use fewer and larger ones");
    }
    let mut mounted = BTreeMap::new();
    for (i, disk) in disks.iter().enumerate() {
        let (mib, at) = (disk.size.0, path.join(i));
        if mib == 0 || !mib.is_multiple_of(1024) {
            let message = format!("a data disk has a whole number of GiB, and {} is none", format_mib(mib));
            found.error("machine-size", &at.join("size"), message, format!("use {}Gi", mib.div_ceil(1024).max(1)));
        }
        let Some(point) = disk.mount.as_deref() else { continue };
        if hides_system(point) {
            let message = format!("an empty disk at {point} would hide files that the machine needs");
            found.error(
                "invalid-value",
                &at.join("mount"),
                message,
                "use a folder of its own, such as `/var/lib/data`",
            );
        } else if let Some(other) = mounted.insert(point, at.clone()) {
            let message = format!("`{other}` is mounted at {point} too");
            found.error("duplicate-entry", &at.join("mount"), message, "give each disk a mount point of its own");
        }
    }
}

fn hides_system(point: &str) -> bool {
    const SYSTEM: [&str; 14] = [
        "/bin",
        "/boot",
        "/dev",
        "/etc/kubernetes",
        "/lib",
        "/lib64",
        "/opt/cni/bin",
        "/proc",
        "/root",
        "/run/kubeadm",
        "/sbin",
        "/sys",
        "/usr/bin",
        "/var/lib/cloud",
    ];
    SYSTEM.iter().any(|folder| std::path::Path::new(folder).starts_with(point))
}

/// cloud-init writes files before it mounts disks. `path` is that of the `bootstrap` block.
pub fn check_files(template: &spec::Template, bootstrap: &spec::Bootstrap, path: &Path, found: &mut Vec<Diagnostic>) {
    for (i, file) in bootstrap.files.iter().enumerate().filter(|_| template.disks.len() <= MOST_DISKS) {
        let mut points = template.disks.iter().filter_map(|disk| disk.mount.as_deref());
        if let Some(point) = points.find(|point| std::path::Path::new(&*file.path).starts_with(point)) {
            let message = format!("this file is written before a disk is mounted at {point}, which then hides it");
            let fix = "write it elsewhere, and copy it there in `preCommands`";
            found.error("conflicting-keys", &path.join("files").join(i).join("path"), message, fix);
        }
    }
}

fn check_devices(template: &spec::Template, path: &Path, found: &mut Vec<Diagnostic>) {
    if template.pci.len() > MOST_DEVICES {
        let message = format!("Proxmox has room for {MOST_DEVICES} PCI devices, not {}", template.pci.len());
        found.error("limit", &path.join(MOST_DEVICES), message, "list fewer");
    }
    for (i, name) in template.pci.iter().enumerate().filter(|(_, name)| !is_mapping_name(name)) {
        let (message, fix) = match name.contains(':') {
            true => (
                format!("{name} is a device's address, and no token can clone a template that has one"),
                "map the device under Datacenter > Resource Mappings, and put the mapping's name here",
            ),
            false => (
                format!("`{name}` is not the name of a resource mapping"),
                "write the name alone: a letter, then one or more letters, digits, `-` and `_`",
            ),
        };
        found.error("invalid-value", &path.join(i), message, fix);
    }
}

/// Proxmox's own rule.
fn is_mapping_name(name: &str) -> bool {
    (2..=128).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

#[cfg(test)]
mod tests {
    use crate::base::samples::{HOMELAB, THREE_HOSTS, edited};
    use crate::manifest::Lab;

    /// The code, the text of the line and the fix of each finding, with these lines in a second template.
    fn findings(lines: &str) -> Vec<(&'static str, String, String)> {
        let template = format!("  v:\n    vmids: {{pv1-1: 9011}}\n    {}\nclusters:", lines.replace('\n', "\n    "));
        let text = edited(HOMELAB, "\nclusters:", &template);
        let found = Lab::parse("lab.yaml", &text).map_or_else(|found| found, |lab| lab.warnings().to_vec());
        let line = |number: usize| text.lines().nth(number - 1).unwrap().trim().to_owned();
        found.into_iter().map(|it| (it.code, line(it.line().unwrap()), it.fix.unwrap())).collect()
    }

    #[test]
    fn each_fault_is_found_once_at_its_line_with_a_fix() {
        let many = |item: &str, count: usize| format!("[{}]", vec![item; count].join(", "));
        let (disks, devices) = (format!("disks: {}", many("{size: 1Gi}", 31)), format!("pci: {}", many("gpu", 17)));
        let image = format!("image: {{url: 'https://example.org/a.qcow2', sha256: {:a<64}, storage: local}}", "");
        let (base, plain) = ("from: ubuntu-135\n", "kubernetes: v1.35.2\n");
        for (before, line, code, advice) in [
            ("", "from: ubuntu-153", "unknown-reference", "did you mean `ubuntu-135`?"),
            ("", "from: v", "invalid-value", "a template without `from`"),
            (base, "copyFrom: pv1-1", "conflicting-keys", "remove `copyFrom`"),
            (base, &image, "conflicting-keys", "remove `image`"),
            (base, "kubernetes: v1.35.3", "conflicting-keys", "remove `kubernetes`"),
            (plain, "cpu: host", "conflicting-keys", "`from: v`"),
            (plain, "disks: [{size: 1Gi}]", "conflicting-keys", "`from: v`"),
            (plain, "pci: [gpu]", "conflicting-keys", "`from: v`"),
            (base, "cpu: kvm64", "template-cpu", "x86-64-v2-AES"),
            ("from: ubuntu-135\npci:\n- gpu\n", "- '0000:01:00.0'", "invalid-value", "Resource Mappings"),
            (base, "pci: ['gpu,pcie=1']", "invalid-value", "the name alone"),
            (base, "disks: [{size: 1500Mi}]", "machine-size", "use 2Gi"),
            (base, "disks: [{size: 1Gi, mount: /var}]", "invalid-value", "a folder of its own"),
            (base, &disks, "limit", "fewer"),
            (base, &devices, "limit", "fewer"),
            (
                "from: ubuntu-135\ndisks:\n- {size: 1Gi, mount: /a}\n",
                "- {size: 2Gi, mount: /a}",
                "duplicate-entry",
                "own",
            ),
        ] {
            let found = findings(&format!("{before}{line}"));
            let [(found_code, found_line, fix)] = &found[..] else { panic!("for {line}: {found:#?}") };
            assert!((*found_code, found_line.as_str()) == (code, line) && fix.contains(advice), "{found:#?}");
        }
    }

    #[test]
    fn a_file_below_a_mount_point_is_refused() {
        let parse = |path: &str| {
            let files = format!("template: kube-135-data\n        bootstrap: {{files: {{path: {path}, content: a}}}}");
            Lab::parse("lab.yaml", edited(THREE_HOSTS, "template: kube-135-data", &files)).err()
        };
        let found = parse("/var/lib/longhorn/a").unwrap();
        assert_eq!(found[0].path.to_string(), "clusters.prod.pools.data.bootstrap.files.0.path");
        assert!(parse("/var/lib/longhorn.conf").is_none());
    }

    #[test]
    fn only_a_variant_may_leave_out_its_version_and_none_is_a_base() {
        assert_eq!(findings("from: ubuntu-135\npci: [gpu, gpu]\ndisks: [{size: 1Ti}]"), []);
        assert_eq!(findings("from: ubuntu-135\nkubernetes: v1.35.2"), []);
        assert_eq!(findings("shared: false")[0].0, "missing-key");
        let circle = edited(
            HOMELAB,
            "\nclusters:",
            "  a: {from: b, vmids: {pv1-1: 901}}\n  b: {from: a, vmids: {pv1-1: 902}}\nclusters:",
        );
        let found = Lab::parse("lab.yaml", &circle).err().unwrap();
        assert_eq!(
            found.iter().map(|it| it.path.to_string()).collect::<Vec<_>>(),
            ["templates.a.from", "templates.b.from"]
        );
    }
}
