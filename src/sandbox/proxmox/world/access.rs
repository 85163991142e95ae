//! Users, tokens, roles, ACLs and pools, and the privileges that follow from them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::privileges::{Roles, built_in_roles};
use super::settings::Release;
use crate::sandbox::proxmox::refusal::{Outcome, Refusal};

/// May do anything. A token of this user is not this user.
pub const ROOT: &str = "root@pam";

/// Roles or privileges. Presence is the grant, and the flag only says whether it propagates.
pub type Grants = BTreeMap<String, bool>;

#[derive(Clone)]
pub struct Access {
    pub users: BTreeMap<String, User>,
    pub built_in_roles: Roles,
    pub custom_roles: Roles,
    /// Roles by path, then by user or token.
    pub acl: BTreeMap<String, BTreeMap<String, Grants>>,
    pub pools: BTreeMap<String, Pool>,
}

#[derive(Clone, Default)]
pub struct User {
    pub disabled: bool,
    pub expire: u64,
    pub comment: Option<String>,
    pub tokens: BTreeMap<String, Token>,
}

#[derive(Clone)]
pub struct Token {
    pub secret: String,
    pub privsep: bool,
    pub expire: u64,
    pub comment: Option<String>,
}

impl Token {
    pub fn new(privsep: bool) -> Self {
        Self { secret: super::uuid(fastrand::u128(..)), privsep, expire: 0, comment: None }
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Pool {
    pub comment: Option<String>,
    pub vms: BTreeSet<u32>,
    pub storages: BTreeSet<String>,
}

impl Pool {
    fn contains(&self, path: &str) -> bool {
        let vmid = path.strip_prefix("/vms/").and_then(|vmid| vmid.parse().ok());
        vmid.is_some_and(|vmid| self.vms.contains(&vmid))
            || path.strip_prefix("/storage/").is_some_and(|id| self.storages.contains(id))
    }
}

impl Access {
    pub fn new(release: Release) -> Self {
        Self {
            users: BTreeMap::from([(ROOT.to_owned(), User::default())]),
            built_in_roles: built_in_roles(release),
            custom_roles: Roles::new(),
            acl: BTreeMap::new(),
            pools: BTreeMap::new(),
        }
    }

    /// Adds a token that has all of root's privileges, and gives its id and secret.
    pub fn add_administrator_token(&mut self, name: &str) -> (String, String) {
        let token = Token::new(false);
        let secret = token.secret.clone();
        self.users.entry(ROOT.to_owned()).or_default().tokens.insert(name.to_owned(), token);
        (format!("{ROOT}!{name}"), secret)
    }

    pub fn token(&self, id: &str) -> Option<(&User, &Token)> {
        let (user, name) = id.rsplit_once('!')?;
        let user = self.users.get(user)?;
        Some((user, user.tokens.get(name)?))
    }

    /// The id of the token in an `Authorization` header.
    pub fn authenticate(&self, header: Option<&str>, unix_time: u64) -> Outcome<String> {
        let credentials = header.and_then(|header| header.strip_prefix("PVEAPIToken")?.strip_prefix(['=', ' ']));
        let credentials = credentials.ok_or_else(|| Refusal::new(401, "No ticket"))?;
        let credentials = percent_encoding::percent_decode_str(credentials).decode_utf8_lossy();
        let (id, secret) = credentials.rsplit_once('=').unwrap_or_default();
        let is_current = |expire| expire == 0 || expire >= unix_time;
        match self.token(id) {
            Some((user, token))
                if token.secret == secret && !user.disabled && is_current(user.expire) && is_current(token.expire) =>
            {
                Ok(id.to_owned())
            }
            _ => Err(Refusal::new(401, "Authentication failed!")),
        }
    }

    pub fn role(&self, id: &str) -> Option<&BTreeSet<String>> {
        self.built_in_roles.get(id).or_else(|| self.custom_roles.get(id))
    }

    /// An entry on a deeper path replaces what was inherited.
    fn roles_on(&self, who: &str, path: &str) -> Grants {
        let ancestors = path.rmatch_indices('/').map(|(end, _)| if end == 0 { "/" } else { &path[..end] });
        let own = |at: &str| self.acl.get(at).and_then(|entries| entries.get(who)).cloned().unwrap_or_default();
        let inherited = ancestors.map(|at| own(at).into_iter().filter(|(_, propagates)| *propagates).collect());
        std::iter::once(own(path)).chain(inherited).find(|roles: &Grants| !roles.is_empty()).unwrap_or_default()
    }

    fn privileges_from_acl(&self, who: &str, path: &str) -> Grants {
        let mut roles = self.roles_on(who, path);
        for (id, _) in self.pools.iter().filter(|(_, pool)| pool.contains(path)) {
            for role in self.roles_on(who, &format!("/pool/{id}")).into_keys() {
                roles.entry(role).or_insert(false);
            }
        }
        let mut privileges = Grants::new();
        for (role, propagates) in roles.iter().filter(|_| !roles.contains_key("NoAccess")) {
            for privilege in self.role(role).into_iter().flatten() {
                *privileges.entry(privilege.clone()).or_default() |= propagates;
            }
        }
        privileges
    }

    pub fn privileges(&self, who: &str, path: &str) -> Grants {
        if who == ROOT {
            return self.role("Administrator").into_iter().flatten().map(|name| (name.clone(), true)).collect();
        }
        let Some((user, _)) = who.rsplit_once('!') else { return self.privileges_from_acl(who, path) };
        let of_user = self.privileges(user, path);
        if self.token(who).is_some_and(|(_, token)| !token.privsep) {
            return of_user;
        }
        let in_both = |(name, propagates): (String, bool)| of_user.get(&name).map(|also| (name, propagates && *also));
        self.privileges_from_acl(who, path).into_iter().filter_map(in_both).collect()
    }

    /// Whether `who` has any one of the privileges, which are separated by `|`.
    pub fn allows(&self, who: &str, path: &str, any_of: &str) -> bool {
        let held = self.privileges(who, path);
        any_of.split('|').any(|privilege| held.contains_key(privilege))
    }

    pub fn require(&self, who: &str, path: &str, any_of: &str) -> Outcome {
        if self.allows(who, path, any_of) { Ok(()) } else { Err(Refusal::forbidden(format!("{path}, {any_of}"))) }
    }

    /// A right on the pool that a new VM will join counts as one on the VM.
    pub fn require_on_vm(&self, who: &str, vmid: u32, pool: Option<&str>, any_of: &str) -> Outcome {
        if pool.is_some_and(|pool| self.allows(who, &format!("/pool/{pool}"), any_of)) {
            return Ok(());
        }
        self.require(who, &format!("/vms/{vmid}"), any_of)
    }

    pub fn require_on_storage(&self, who: &str, storage: &str, any_of: &str) -> Outcome {
        self.require(who, &format!("/storage/{storage}"), any_of)
    }

    /// Proxmox reports a missing pool as a lack of permission.
    pub fn check_pool_exists(&self, pool: Option<&str>) -> Outcome {
        match pool {
            Some(pool) if !self.pools.contains_key(pool) => {
                Err(Refusal::forbidden(format!("pool '{pool}' does not exist")))
            }
            _ => Ok(()),
        }
    }

    pub fn pool_of(&self, vmid: u32) -> Option<&str> {
        self.pools.iter().find(|(_, pool)| pool.vms.contains(&vmid)).map(|(id, _)| id.as_str())
    }

    pub fn set_pool(&mut self, vmid: u32, wanted: Option<&str>) {
        for (id, pool) in &mut self.pools {
            if wanted == Some(id) {
                pool.vms.insert(vmid);
            } else {
                pool.vms.remove(&vmid);
            }
        }
    }

    pub fn forget_guest(&mut self, vmid: u32) {
        self.set_pool(vmid, None);
        self.acl.remove(&format!("/vms/{vmid}"));
    }
}
