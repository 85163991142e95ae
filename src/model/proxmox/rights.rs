//! What a token may do, what labform and CAPMOX need it to, and the commands that close the gap.

use std::collections::{BTreeMap, BTreeSet};

use super::release::Release;
use super::seed::Seed;
use super::work::ProxmoxWork;
use crate::base::text::list;

/// A token's privileges, as `/access/permissions` reports them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rights {
    /// Such as `labform@pve!labform`. Never the secret.
    pub token: String,
    /// Path to privilege to whether it propagates. Being listed is the grant.
    pub granted: BTreeMap<String, BTreeMap<String, bool>>,
}

/// A privilege on a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Privilege {
    pub path: String,
    pub name: &'static str,
}

/// A tree of objects, and the privilege without which Proxmox silently leaves one out of a list.
pub type View = (&'static str, &'static str);
pub const NODES: View = ("/nodes", "Sys.Audit");
pub const GUESTS: View = ("/vms", "VM.Audit");
pub const STORAGES: View = ("/storage", "Datastore.Audit");
pub const BRIDGES: View = ("/sdn", "SDN.Audit");
pub const POOLS: View = ("/pool", "Pool.Audit");

const MAPPING_USE: &str = "Mapping.Use";
const EDIT_COPY: [&str; 5] = ["VM.Allocate", "VM.Config.CDROM", "VM.Config.Disk", "VM.Config.Options", "VM.Migrate"];
const CREATE: [&str; 6] =
    ["VM.Allocate", "VM.Config.CPU", "VM.Config.Disk", "VM.Config.HWType", "VM.Config.Memory", "VM.Config.Options"];

fn on(path: impl Into<String>, names: &[&'static str]) -> Vec<Privilege> {
    let path = path.into();
    names.iter().map(|name| Privilege { path: path.clone(), name }).collect()
}

/// Each major release refuses the other's name for using the guest agent.
pub fn guest_agent(release: Release) -> &'static str {
    if release.0 >= 9 { "VM.GuestAgent.Unrestricted" } else { "VM.Monitor" }
}

/// What it takes to use the resource mappings on these paths.
pub fn to_use(paths: &[String]) -> Vec<Privilege> {
    paths.iter().flat_map(|path| on(path, &[MAPPING_USE])).collect()
}

impl Rights {
    /// Gives the benefit of the doubt, since Proxmox checks again.
    pub fn allows(&self, path: &str, name: &str) -> bool {
        if let Some(here) = self.granted.get(path) {
            return here.contains_key(name);
        }
        self.granted.iter().any(|(above, granted)| lies_under(path, above) && granted.get(name) == Some(&true))
    }

    /// The paths that keep a list from being complete. This gives no benefit of the doubt, as nothing checks again.
    pub fn missing_to_see(&self, (tree, name): View) -> Vec<Privilege> {
        // Using a bridge or a storage shows it too.
        let alternative = match name {
            "SDN.Audit" => "SDN.Use",
            "Datastore.Audit" => "Datastore.AllocateSpace",
            _ => name,
        };
        let grant = |granted: &BTreeMap<String, bool>| granted.get(name).max(granted.get(alternative)).copied();
        if self.granted.get(tree).and_then(grant) != Some(true) {
            return on(tree, &[name]);
        }
        let overridden =
            self.granted.iter().filter(|(path, granted)| lies_under(path, tree) && grant(granted).is_none());
        overridden.flat_map(|(path, _)| on(path, &[name])).collect()
    }

    /// What `plan` lacks.
    pub fn missing_to_read(&self) -> Vec<Privilege> {
        let mut missing = self.missing(on("/", &["Sys.Audit"]));
        missing
            .extend([NODES, GUESTS, STORAGES, BRIDGES, POOLS].into_iter().flat_map(|view| self.missing_to_see(view)));
        missing
    }

    pub fn missing_for(&self, work: &ProxmoxWork, release: Release) -> Vec<Privilege> {
        let vm = |vmid: u32, names: &[&'static str]| on(format!("/vms/{vmid}"), names);
        let space = |storage: &str| on(format!("/storage/{storage}"), &["Datastore.AllocateSpace"]);
        let needed = match work {
            ProxmoxWork::CreatePool { pool } => on(format!("/pool/{pool}"), &["Pool.Allocate"]),
            ProxmoxWork::Management(work) => {
                let edits = ["VM.Allocate", "VM.Config.CPU", "VM.Config.Disk", "VM.Config.Memory", "VM.Config.Options"];
                let seeding = self.to_seed(work.mark.vmid, &work.seed, release);
                [vm(work.source, &["VM.Clone"]), vm(work.mark.vmid, &edits), space(&work.storage), seeding].concat()
            }
            ProxmoxWork::Retire(marker) => vm(marker.vmid, &["VM.Allocate", "VM.Config.Options"]),
            ProxmoxWork::StartOnBoot(work) => {
                work.vms.keys().flat_map(|vmid| vm(*vmid, &["VM.Config.Options"])).collect()
            }
            ProxmoxWork::Destroy(abandoned) => vm(abandoned.vmid, &["VM.Allocate", "VM.PowerMgmt"]),
            ProxmoxWork::Copy(copy) => {
                let (staging, landing) = (space(&copy.route.staging), space(&copy.route.landing));
                let hardware = copy.marker.content.hardware();
                let mut edits = EDIT_COPY.to_vec();
                edits.retain(|name| *name != "VM.Migrate" || copy.from != copy.to);
                edits.extend(hardware.is_some_and(|added| added.cpu.is_some()).then_some("VM.Config.CPU"));
                edits.extend(hardware.is_some_and(|added| !added.pci.is_empty()).then_some("VM.Config.HWType"));
                let mappings = to_use(&copy.mapping_paths);
                [vm(copy.source, &["VM.Clone"]), vm(copy.marker.vmid, &edits), staging, landing, mappings].concat()
            }
            ProxmoxWork::Build(build) => {
                let store = on(format!("/storage/{}", build.image.storage), &["Datastore.AllocateTemplate"]);
                let fetch: &[_] = if self.may_download_anywhere() { &[] } else { &["Sys.AccessNetwork"] };
                let fetch = on(format!("/nodes/{}", build.node), fetch);
                let seeding = build.seed.iter().flat_map(|seed| self.to_seed(build.marker.vmid, seed, release));
                [vm(build.marker.vmid, &CREATE), space(&build.storage), store, fetch, seeding.collect()].concat()
            }
        };
        self.missing(needed)
    }

    /// What it takes to boot a VM with a seed, and to ask its guest how far it is.
    fn to_seed(&self, vmid: u32, seed: &Seed, release: Release) -> Vec<Privilege> {
        let edits = ["VM.Config.CDROM", "VM.Config.Network", "VM.PowerMgmt", guest_agent(release)];
        let iso = on(format!("/storage/{}", seed.storage), &["Datastore.Allocate", "Datastore.AllocateTemplate"]);
        [on(format!("/vms/{vmid}"), &edits), iso, self.missing_for_bridge(&seed.network.bridge)].concat()
    }

    pub fn missing(&self, mut needed: Vec<Privilege>) -> Vec<Privilege> {
        needed.retain(|privilege| !self.allows(&privilege.path, privilege.name));
        needed.sort();
        needed.dedup();
        needed
    }

    /// Whether the list of mappings shows the one on this path, if it exists.
    pub fn sees_mapping(&self, path: &str) -> bool {
        ["Mapping.Audit", MAPPING_USE, "Mapping.Modify"].iter().any(|name| self.allows(path, name))
    }

    /// What is lacking to put a VM on a bridge. Its zone and VLAN are not known, so a grant on any of them will do.
    pub fn missing_for_bridge(&self, bridge: &str) -> Vec<Privilege> {
        let may_cover = |path: &str| match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["sdn", "zones", _] => true,
            ["sdn", "zones", _, name, ..] => name == bridge,
            _ => false,
        };
        if self.granted.iter().any(|(path, granted)| may_cover(path) && granted.contains_key("SDN.Use")) {
            return Vec::new();
        }
        self.missing(on(format!("/sdn/zones/localnetwork/{bridge}"), &["SDN.Use"]))
    }

    /// `Sys.Modify` allowed downloads before there was a privilege for them, and still does.
    pub fn may_download_anywhere(&self) -> bool {
        self.allows("/", "Sys.Modify")
    }

    pub fn has_anywhere(&self, name: &str) -> bool {
        self.granted.values().any(|granted| granted.contains_key(name))
    }

    pub fn is_read_only(&self) -> bool {
        self.granted.values().flat_map(BTreeMap::keys).all(|name| name.ends_with("Audit"))
    }

    /// "token a@pve!b lacks VM.Clone on /vms/101; Pool.Audit on /pool".
    pub fn lack(&self, missing: &[Privilege]) -> String {
        let mut by_path: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for privilege in missing {
            by_path.entry(&privilege.path).or_default().insert(privilege.name);
        }
        let parts: Vec<String> = by_path.iter().map(|(path, names)| format!("{} on {path}", list(names))).collect();
        format!("token {} lacks {}", self.token, parts.join("; "))
    }

    /// The commands that grant `role` wherever something is missing.
    pub fn remedy(&self, role: &Role, missing: &[Privilege]) -> String {
        // An entry on a deeper path replaces what `/` gives, so it needs a grant of its own.
        let at_root = |name: &str| self.granted.get("/").is_some_and(|granted| granted.get(name) == Some(&true));
        let grants = missing.iter().map(|Privilege { path, name }| match *name {
            // No role of ours has it, so that a token gets only the devices that it is meant for.
            MAPPING_USE => (path.as_str(), "PVEMappingUser"),
            _ => (if at_root(name) { path } else { "/" }, role.name),
        });
        let grants: BTreeSet<(&str, &str)> = grants.collect();
        let user = self.token.split('!').next().unwrap_or_default();
        let mut lines = vec!["as root on a Proxmox node, run:".to_owned()];
        if grants.iter().any(|(_, granted)| *granted == role.name) {
            lines.extend(role.definition());
        }
        for (path, role) in grants {
            // A token with separated privileges has only what both it and its user were given.
            if user != "root@pam" {
                lines.push(format!("pveum acl modify {path} --roles {role} --users {}", quoted(user)));
            }
            lines.push(format!("pveum acl modify {path} --roles {role} --tokens {}", quoted(&self.token)));
        }
        lines.join("\n  ")
    }
}

/// Whether the text has the form `user@realm!name`, and so is no secret and holds none.
pub fn is_token_id(text: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    text.rsplit_once('!').is_some_and(|(user, name)| user.contains('@') && !user.contains(['=', ' ']) && is_name(name))
}

fn lies_under(path: &str, above: &str) -> bool {
    path.strip_prefix(above.trim_end_matches('/')).is_some_and(|rest| rest.starts_with('/'))
}

pub fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// A Proxmox role that we recommend.
pub struct Role {
    pub name: &'static str,
    pub privileges: Vec<Privilege>,
}

impl Role {
    pub fn auditor() -> Role {
        Role { name: "PVEAuditor", privileges: Vec::new() }
    }

    pub fn labform(release: Release) -> Role {
        let fetch: &[_] = if release >= Release::IMPORTS { &["Sys.AccessNetwork"] } else { &[] };
        let privileges = [
            on("/", &["Sys.Audit"]),
            on("/nodes", fetch),
            on("/vms", &["VM.Audit", "VM.Clone", "VM.PowerMgmt"]),
            on("/vms", &EDIT_COPY),
            on("/vms", &CREATE),
            on("/storage", &["Datastore.Audit", "Datastore.AllocateSpace", "Datastore.AllocateTemplate"]),
            on("/sdn", &["SDN.Audit", "SDN.Use"]),
            on("/pool", &["Pool.Audit", "Pool.Allocate"]),
        ];
        Role { name: "Labform", privileges: privileges.concat() }
    }

    pub fn capmox(release: Release) -> Role {
        let agent = guest_agent(release);
        let privileges = [
            on("/", &["Sys.Audit"]),
            on("/vms", &["VM.Allocate", "VM.Audit", "VM.Clone", "VM.PowerMgmt", agent]),
            on("/vms", &["VM.Config.CDROM", "VM.Config.CPU", "VM.Config.Disk", "VM.Config.Memory"]),
            on("/vms", &["VM.Config.Network", "VM.Config.Options"]),
            on("/storage", &["Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.AllocateTemplate"]),
            on("/storage", &["Datastore.Audit"]),
            on("/sdn", &["SDN.Use"]),
        ];
        Role { name: "Capmox", privileges: privileges.concat() }
    }

    /// `up` boots VMs as CAPMOX does, and gives CAPMOX the same token.
    pub fn up(release: Release) -> Role {
        let mut role = Role::labform(release);
        role.privileges.extend(Role::capmox(release).privileges);
        role
    }

    /// The role whose grant closes the gap for this work.
    pub fn for_work<'a>(work: impl IntoIterator<Item = &'a ProxmoxWork>, release: Release) -> Role {
        if work.into_iter().any(|work| work.seed().is_some()) { Role::up(release) } else { Role::labform(release) }
    }

    /// Two commands, so that they also mend a role that exists, and take nothing from it. A built-in role needs none.
    fn definition(&self) -> Vec<String> {
        let names: BTreeSet<&str> = self.privileges.iter().map(|privilege| privilege.name).collect();
        if names.is_empty() {
            return Vec::new();
        }
        vec![format!("pveum role add {}", self.name), self.extension(&Vec::from_iter(names).join(","))]
    }

    fn extension(&self, privileges: &str) -> String {
        format!("pveum role modify {} --append 1 --privs {privileges}", self.name)
    }

    /// The commands that make a user and a token for `up`. They are the same on Proxmox 8 and 9.
    pub fn one_token_setup() -> Vec<String> {
        let (mut role, [new, old]) = (Role::up(Release::LATEST), [Release::LATEST, Release::IMPORTS].map(guest_agent));
        role.privileges.retain(|privilege| privilege.name != new);
        let mut lines = role.definition();
        lines.push(format!("{} 2>/dev/null || {}", role.extension(new), role.extension(old)));
        lines.push("pveum user add labform@pve".to_owned());
        lines.push(format!("pveum acl modify / --roles {} --users labform@pve", role.name));
        lines.push("pveum user token add labform@pve labform --privsep 0".to_owned());
        lines
    }
}
