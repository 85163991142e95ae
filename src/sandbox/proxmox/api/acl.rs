//! Roles, ACLs and the permissions that result.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::params::{Kind, Params, Spec, is_word};
use super::{Call, Route};
use crate::sandbox::proxmox::refusal::{Outcome, Refusal, die};
use crate::sandbox::proxmox::world::access::{Access, Grants};

const PRIVILEGES: Spec = &[("privs", Kind::Text)];
const ROLE: Kind = Kind::Format(|id| is_word(id, "._-"), "role name contains invalid characters");
const TOP_PATHS: [&str; 8] = ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"];

pub const ROUTES: &[Route] = &[
    Route::new("GET", "/access/permissions", permissions).takes(&[&[("path", Kind::Text), ("userid", Kind::Text)]]),
    Route::new("GET", "/access/acl", read_acl),
    Route::new("PUT", "/access/acl", update_acl)
        .needs(&[("path", Kind::Text), ("roles", Kind::Text)])
        .takes(&[&[("delete", Kind::Bool), ("propagate", Kind::Bool), ("tokens", Kind::Text), ("users", Kind::Text)]])
        .guard(|call| call.require(&normalize(call.params.text("path")), "Permissions.Modify")),
    Route::new("GET", "/access/roles", list_roles),
    Route::new("POST", "/access/roles", create_role).needs(&[("roleid", ROLE)]).takes(&[PRIVILEGES]).guard(may_edit),
    Route::new("GET", "/access/roles/{roleid}", read_role),
    Route::new("PUT", "/access/roles/{roleid}", update_role)
        .takes(&[PRIVILEGES, &[("append", Kind::Bool)]])
        .guard(may_edit),
    Route::new("DELETE", "/access/roles/{roleid}", delete_role).guard(may_edit),
];

fn may_edit(call: &Call) -> Outcome {
    call.require("/access", "Sys.Modify")
}

fn normalize(path: &str) -> String {
    format!("/{}", path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"))
}

fn is_acl_path(path: &str) -> bool {
    let parts: Vec<_> = path.split('/').skip(1).collect();
    let is_known = match parts.as_slice() {
        ["access"] | ["access", "groups" | "realm"] | ["access", "groups" | "realm", _] => true,
        ["nodes" | "storage" | "vms" | "sdn"] | ["nodes" | "storage", _] => true,
        ["vms", vmid] => vmid.parse::<u32>().is_ok_and(|vmid| vmid >= 100),
        ["pool", levels @ ..] | ["sdn", "zones", levels @ ..] => levels.len() <= 3,
        ["mapping", levels @ ..] => levels.len() <= 2,
        _ => false,
    };
    path == "/" || (is_known && parts.iter().all(|part| is_word(part, "._-")))
}

fn permissions(call: &mut Call) -> Outcome<Value> {
    let (access, who) = (&call.world.access, call.params.get("userid").unwrap_or(call.user));
    if who != call.user {
        call.require("/access", "Sys.Audit")?;
    }
    let numbers = |grants: Grants| grants.into_iter().map(|(name, flag)| (name, u8::from(flag))).collect::<Value>();
    if let Some(path) = call.params.get("path").filter(|path| !path.is_empty()) {
        return Ok(json!({path: numbers(access.privileges(who, path))}));
    }
    let members = access.pools.values().flat_map(|pool| {
        let storages = pool.storages.iter().map(|id| format!("/storage/{id}"));
        pool.vms.iter().map(|vmid| format!("/vms/{vmid}")).chain(storages)
    });
    let with_ancestors = access
        .acl
        .keys()
        .flat_map(|path| path.match_indices('/').skip(1).map(|(end, _)| path[..end].to_owned()).chain([path.clone()]));
    let paths = TOP_PATHS.map(str::to_owned).into_iter().chain(with_ancestors).chain(members);
    let granted = paths.map(|path| (access.privileges(who, &path), path)).filter(|(grants, _)| !grants.is_empty());
    Ok(granted.map(|(grants, path)| (path, numbers(grants))).collect())
}

fn read_acl(call: &mut Call) -> Outcome<Value> {
    let mut rows = Vec::new();
    let sees_all = call.allows("/access", "Sys.Audit");
    for (path, entries) in
        call.world.access.acl.iter().filter(|(path, _)| sees_all || call.allows(path, "Permissions.Modify"))
    {
        for (who, roles) in entries {
            let kind = if who.contains('!') { "token" } else { "user" };
            rows.extend(roles.iter().map(|(role, propagate)| {
                json!({"path": path, "type": kind, "ugid": who, "roleid": role, "propagate": u8::from(*propagate)})
            }));
        }
    }
    call.shuffled(rows)
}

fn update_acl(call: &mut Call) -> Outcome<Value> {
    let (params, path) = (&call.params, normalize(call.params.text("path")));
    if params.list("users").chain(params.list("tokens")).next().is_none() {
        return Err(Refusal::parameter("users", "either 'users', 'groups' or 'tokens' is required."));
    }
    if !is_acl_path(&path) {
        return Err(Refusal::parameter("path", format!("invalid ACL path '{}'", params.text("path"))));
    }
    call.world.edit_access("ACL update failed", |access| {
        if let Some(user) = params.list("users").find(|user| !access.users.contains_key(*user)) {
            die!("user '{user}' does not exist");
        }
        if let Some(token) = params.list("tokens").find(|token| access.token(token).is_none()) {
            let (user, name) = token.rsplit_once('!').unwrap_or((token, ""));
            die!("no such token '{name}' for user '{user}'");
        }
        for role in params.list("roles") {
            access.role(role).ok_or_else(|| no_such_role(role))?;
            for who in params.list("users").chain(params.list("tokens")) {
                let roles = access.acl.entry(path.clone()).or_default().entry(who.to_owned()).or_default();
                match params.is_set("delete") {
                    true => roles.remove(role),
                    false => roles.insert(role.to_owned(), params.flag("propagate").unwrap_or(true)),
                };
            }
        }
        Ok(Value::Null)
    })
}

fn no_such_role(id: &str) -> Refusal {
    format!("role '{id}' does not exist").into()
}

fn list_roles(call: &mut Call) -> Outcome<Value> {
    let access = &call.world.access;
    let row = |(id, privileges): (&String, &BTreeSet<String>)| {
        let privileges = privileges.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        json!({"roleid": id, "privs": privileges, "special": u8::from(access.built_in_roles.contains_key(id))})
    };
    call.shuffled(access.built_in_roles.iter().chain(&access.custom_roles).map(row).collect())
}

fn read_role(call: &mut Call) -> Outcome<Value> {
    let id = call.params.text("roleid");
    let privileges = call.world.access.role(id).ok_or_else(|| no_such_role(id))?;
    Ok(privileges.iter().map(|name| (name.clone(), 1.into())).collect::<Map<_, _>>().into())
}

/// Each generation refuses the other's names.
fn privileges_in(access: &Access, params: &Params) -> Outcome<BTreeSet<String>> {
    let exists = |name: &&str| access.role("Administrator").is_some_and(|all| all.contains(*name));
    match params.list("privs").find(|name| !exists(name)) {
        Some(name) => die!("invalid privilege '{name}'"),
        None => Ok(params.list("privs").map(str::to_owned).collect()),
    }
}

fn create_role(call: &mut Call) -> Outcome<Value> {
    let (params, id) = (&call.params, call.params.text("roleid"));
    if id.to_uppercase().starts_with("PVE") {
        let problem = "cannot use role ID starting with the (case-insensitive) 'PVE' namespace";
        return Err(Refusal::parameter("roleid", problem));
    }
    call.world.edit_access("create role failed", |access| {
        if access.role(id).is_some() {
            die!("role '{id}' already exists");
        }
        access.custom_roles.insert(id.to_owned(), privileges_in(access, params)?);
        Ok(Value::Null)
    })
}

fn update_role(call: &mut Call) -> Outcome<Value> {
    let (params, id) = (&call.params, call.params.text("roleid"));
    if call.world.access.built_in_roles.contains_key(id) {
        die!("auto-generated role '{id}' cannot be modified");
    }
    call.world.edit_access("update role failed", |access| {
        let given = privileges_in(access, params)?;
        let role = access.custom_roles.get_mut(id).ok_or_else(|| no_such_role(id))?;
        role.retain(|_| params.is_set("append"));
        role.extend(given);
        Ok(Value::Null)
    })
}

fn delete_role(call: &mut Call) -> Outcome<Value> {
    let id = call.params.text("roleid");
    if call.world.access.built_in_roles.contains_key(id) {
        die!("auto-generated role '{id}' cannot be deleted");
    }
    call.world.edit_access("delete role failed", |access| {
        access.custom_roles.remove(id).ok_or_else(|| no_such_role(id))?;
        for roles in access.acl.values_mut().flat_map(|entries| entries.values_mut()) {
            roles.remove(id);
        }
        Ok(Value::Null)
    })
}
