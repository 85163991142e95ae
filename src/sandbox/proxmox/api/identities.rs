//! Users and their API tokens. A token's secret is shown once.

use serde_json::{Value, json};

use super::params::{COUNT, Kind, Spec, is_word, starts_with_letter};
use super::{Call, Route, object};
use crate::sandbox::proxmox::refusal::{Outcome, Refusal, die};
use crate::sandbox::proxmox::world::access::{Access, Token, User};

const TOKEN: &str = "/access/users/{userid}/token/{tokenid}";
const USER_ID: Kind = Kind::Format(is_user_id, "value does not look like a valid user name");
const DETAILS: Spec = &[("comment", Kind::Short(2048)), ("expire", COUNT)];

pub const ROUTES: &[Route] = &[
    Route::new("GET", "/access/users", list_users),
    Route::new("POST", "/access/users", create_user)
        .needs(&[("userid", USER_ID)])
        .takes(&[DETAILS, &[("enable", Kind::Bool), ("password", Kind::Short(64))]])
        .guard(may_allocate),
    Route::new("DELETE", "/access/users/{userid}", delete_user).guard(may_allocate),
    Route::new("GET", "/access/users/{userid}/token", list_tokens).guard(may_modify),
    Route::new("GET", TOKEN, read_token).guard(may_modify),
    Route::new("POST", TOKEN, create_token).takes(&[DETAILS, &[("privsep", Kind::Bool)]]).guard(may_modify),
    Route::new("DELETE", TOKEN, delete_token).guard(may_modify),
];

fn is_user_id(text: &str) -> bool {
    let (name, realm) = text.rsplit_once('@').unwrap_or_default();
    !name.is_empty() && !name.contains([' ', ':', '/', '!']) && is_word(realm, "._-")
}

fn may_modify(call: &Call) -> Outcome {
    call.require("/access/groups", "User.Modify").map_err(|_| Refusal::forbidden_without_detail())
}

fn may_allocate(call: &Call) -> Outcome {
    let realm = call.params.text("userid").rsplit('@').next().unwrap_or_default();
    call.require(&format!("/access/realm/{realm}"), "Realm.AllocateUser")?;
    call.require("/access/groups", "User.Modify")
}

fn user<'a>(access: &'a mut Access, id: &str) -> Outcome<&'a mut User> {
    Ok(access.users.get_mut(id).ok_or_else(|| format!("no such user ('{id}')"))?)
}

fn list_users(call: &mut Call) -> Outcome<Value> {
    let sees_all = call.allows("/access/groups", "User.Modify|Sys.Audit");
    let row = |(id, user): (&String, &User)| {
        let enable = u8::from(!user.disabled);
        object([json!({"userid": id, "enable": enable, "expire": user.expire, "comment": user.comment})])
    };
    call.shuffled(call.world.access.users.iter().filter(|_| sees_all).map(row).collect())
}

fn create_user(call: &mut Call) -> Outcome<Value> {
    let (params, id) = (&call.params, call.params.text("userid"));
    call.world.edit_access("create user failed", |access| {
        let (disabled, expire) = (params.flag("enable") == Some(false), params.number("expire").unwrap_or(0));
        let user = User { disabled, expire, comment: params.owned("comment"), ..User::default() };
        match access.users.insert(id.to_owned(), user) {
            Some(_) => die!("user '{id}' already exists"),
            None => Ok(Value::Null),
        }
    })
}

fn delete_user(call: &mut Call) -> Outcome<Value> {
    let id = call.params.text("userid");
    call.world.edit_access("delete user failed", |access| {
        user(access, id)?;
        access.users.remove(id);
        access.acl.values_mut().for_each(|entries| entries.retain(|who, _| who.split('!').next() != Some(id)));
        Ok(Value::Null)
    })
}

fn describe(token: &Token) -> Value {
    object([json!({"privsep": u8::from(token.privsep), "expire": token.expire, "comment": token.comment})])
}

fn list_tokens(call: &mut Call) -> Outcome<Value> {
    let tokens = &user(&mut call.world.access, call.params.text("userid"))?.tokens;
    Ok(tokens.iter().map(|(name, token)| object([describe(token), json!({"tokenid": name})])).collect())
}

fn no_such_token(id: &str, name: &str) -> String {
    format!("no such token '{name}' for user '{id}'")
}

fn read_token(call: &mut Call) -> Outcome<Value> {
    let (id, name) = (call.params.text("userid"), call.params.text("tokenid"));
    Ok(describe(user(&mut call.world.access, id)?.tokens.get(name).ok_or_else(|| no_such_token(id, name))?))
}

fn create_token(call: &mut Call) -> Outcome<Value> {
    let (params, id, name) = (&call.params, call.params.text("userid"), call.params.text("tokenid"));
    if name.len() < 2 || !starts_with_letter(name) || !is_word(name, "._-") {
        return Err(Refusal::parameter("tokenid", "value does not match the regex pattern"));
    }
    if user(&mut call.world.access, id)?.tokens.contains_key(name) {
        return Err(Refusal::parameter("tokenid", "Token already exists."));
    }
    call.world.edit_access("generating token failed", |access| {
        let (expire, comment) = (params.number("expire").unwrap_or(0), params.owned("comment"));
        let token = Token { expire, comment, ..Token::new(params.flag("privsep").unwrap_or(true)) };
        let reply = json!({"full-tokenid": format!("{id}!{name}"), "value": token.secret, "info": describe(&token)});
        user(access, id)?.tokens.insert(name.to_owned(), token);
        Ok(reply)
    })
}

fn delete_token(call: &mut Call) -> Outcome<Value> {
    let (id, name) = (call.params.text("userid"), call.params.text("tokenid"));
    call.world.edit_access("deleting token failed", |access| {
        user(access, id)?.tokens.remove(name).ok_or_else(|| no_such_token(id, name))?;
        access.acl.values_mut().for_each(|entries| drop(entries.remove(&format!("{id}!{name}"))));
        Ok(Value::Null)
    })
}
