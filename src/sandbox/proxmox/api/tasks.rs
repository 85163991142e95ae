//! Reading tasks, which only the node that ran them knows.

use serde_json::{Value, json};

use super::params::{COUNT, Kind, Spec, VMID};
use super::{Call, Route, object};
use crate::sandbox::proxmox::refusal::{Outcome, Refusal};
use crate::sandbox::proxmox::world::tasks::Task;

const PAGE: Spec = &[("start", COUNT), ("limit", COUNT)];
const FILTERS: Spec = &[
    ("errors", Kind::Bool),
    ("since", COUNT),
    ("source", Kind::OneOf(&["archive", "active", "all"])),
    ("typefilter", Kind::Text),
    ("until", COUNT),
    ("userfilter", Kind::Text),
    ("vmid", VMID),
];

pub const ROUTES: &[Route] = &[
    Route::new("GET", "/nodes/{node}/tasks", list).takes(&[PAGE, FILTERS]),
    Route::new("GET", "/nodes/{node}/tasks/{upid}/status", status),
    Route::new("GET", "/nodes/{node}/tasks/{upid}/log", log).takes(&[PAGE]),
];

fn check_visible(call: &Call, task: &Task) -> Outcome {
    if task.user == call.user { Ok(()) } else { call.require(&format!("/nodes/{}", task.node), "Sys.Audit") }
}

fn find<'a>(call: &'a Call) -> Outcome<&'a Task> {
    let upid = call.params.text("upid");
    if !upid.starts_with("UPID:") || upid.split(':').count() != 9 {
        return Err(Refusal::parameter("upid", "unable to parse worker upid"));
    }
    let task = call.world.tasks.iter().find(|task| task.upid == upid && task.node == call.params.text("node"));
    let task = task.ok_or_else(|| Refusal::parameter("upid", "no such task"))?;
    check_visible(call, task).map(|()| task)
}

fn describe(call: &Call, task: &Task) -> Value {
    let (user, token) = task.user.rsplit_once('!').unwrap_or_default();
    json!({
        "upid": task.upid, "node": task.node, "type": task.kind, "id": task.id, "user": user, "tokenid": token,
        "pid": task.pid, "pstart": task.process_start(), "starttime": call.world.unix_time(task.started),
    })
}

/// Fifty rows unless asked otherwise. A limit of 0 means all of a log, but none of the task list.
fn page(call: &mut Call, rows: Vec<Value>, zero_means: usize) -> Outcome<Value> {
    call.envelope.insert("total".into(), rows.len().into());
    let limit = Some(call.params.number("limit").unwrap_or(50)).filter(|limit| *limit > 0).unwrap_or(zero_means);
    Ok(rows.into_iter().skip(call.params.number("start").unwrap_or(0)).take(limit).collect())
}

fn list(call: &mut Call) -> Outcome<Value> {
    let params = &call.params;
    let is_wanted = |task: &&Task| {
        let started = call.world.unix_time(task.started);
        let source = params.get("source").unwrap_or("archive");
        params.admits("node", &task.node)
            && (source == "all" || (source == "active") == task.end.is_none())
            && params.admits("typefilter", task.kind)
            && params.admits("vmid", &task.id)
            && task.user.to_lowercase().contains(&params.text("userfilter").to_lowercase())
            && (params.number("since").unwrap_or(0)..=params.number("until").unwrap_or(u64::MAX)).contains(&started)
            && (!params.is_set("errors") || task.end.as_ref().is_some_and(|(_, status)| status != "OK"))
            && check_visible(call, task).is_ok()
    };
    let row = |task: &Task| {
        let end = task.end.as_ref().map(|(at, status)| json!({"endtime": call.world.unix_time(*at), "status": status}));
        // Unlike the archive, the list of active tasks does not split a token's id.
        let active = json!({"status": "RUNNING", "user": task.user, "tokenid": null});
        object([describe(call, task), end.unwrap_or(active)])
    };
    let rows = call.world.tasks.iter().rev().filter(is_wanted).map(row).collect();
    page(call, rows, 0)
}

fn status(call: &mut Call) -> Outcome<Value> {
    let task = find(call)?;
    let end = task.end.as_ref().map(|(_, status)| json!({"status": "stopped", "exitstatus": status}));
    Ok(object([describe(call, task), end.unwrap_or(json!({"status": "running"}))]))
}

fn log(call: &mut Call) -> Outcome<Value> {
    let mut rows: Vec<_> = find(call)?.log.lines.iter().zip(1..).map(|(t, n)| json!({"n": n, "t": t})).collect();
    if rows.is_empty() {
        rows.push(json!({"n": 1, "t": "no content"}));
    }
    page(call, rows, usize::MAX)
}
