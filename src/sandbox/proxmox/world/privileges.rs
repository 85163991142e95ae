//! The privileges that each generation knows, and the built-in roles made of them.

use std::collections::{BTreeMap, BTreeSet};

use super::settings::Release;

/// A category, and the privileges that start at each level: root, administrator, user and auditor.
type Group = (&'static str, [&'static str; 4]);

const COMMON: [Group; 7] = [
    (
        "VM",
        [
            "",
            "VM.Allocate VM.Clone VM.Config.CPU VM.Config.Disk VM.Config.HWType VM.Config.Memory VM.Config.Network \
             VM.Config.Options VM.Migrate VM.Snapshot VM.Snapshot.Rollback",
            "VM.Backup VM.Config.CDROM VM.Config.Cloudinit VM.Console VM.PowerMgmt",
            "VM.Audit",
        ],
    ),
    ("Sys", ["Sys.AccessNetwork Sys.Incoming Sys.Modify Sys.PowerMgmt", "Sys.Console Sys.Syslog", "", "Sys.Audit"]),
    ("Datastore", ["", "Datastore.Allocate Datastore.AllocateTemplate", "Datastore.AllocateSpace", "Datastore.Audit"]),
    ("SDN", ["", "SDN.Allocate", "SDN.Use", "SDN.Audit"]),
    ("User", ["Permissions.Modify Realm.Allocate", "Group.Allocate Realm.AllocateUser User.Modify", "", ""]),
    ("Pool", ["", "Pool.Allocate", "Pool.Audit", "Pool.Audit"]),
    ("Mapping", ["", "Mapping.Modify", "Mapping.Use", "Mapping.Audit"]),
];
const ONLY_8: Group = ("VM", ["", "VM.Monitor", "", ""]);
const ONLY_9: Group = (
    "VM",
    [
        "",
        "VM.GuestAgent.Unrestricted VM.Replicate",
        "VM.GuestAgent.FileRead VM.GuestAgent.FileSystemMgmt VM.GuestAgent.FileWrite",
        "VM.GuestAgent.Audit",
    ],
);

pub type Roles = BTreeMap<String, BTreeSet<String>>;

/// `Administrator` holds every privilege that exists.
pub fn built_in_roles(release: Release) -> Roles {
    let mut roles = Roles::new();
    let mut grant = |role: &str, lists: &[&str]| {
        let privileges = lists.iter().flat_map(|list| list.split_whitespace()).map(str::to_owned);
        roles.entry(role.to_owned()).or_default().extend(privileges);
    };
    for (category, [root, admin, user, audit]) in
        COMMON.into_iter().chain([if release.is_9() { ONLY_9 } else { ONLY_8 }])
    {
        grant("Administrator", &[root, admin, user, audit]);
        grant("PVEAdmin", &[if category == "Mapping" { "" } else { admin }, user, audit]);
        grant(&format!("PVE{category}Admin"), &[admin, user, audit]);
        if !user.is_empty() {
            grant(&format!("PVE{category}User"), &[user, audit]);
        }
        grant("PVEAuditor", &[audit]);
    }
    grant("PVETemplateUser", &["VM.Audit VM.Clone"]);
    grant("NoAccess", &[]);
    roles
}
