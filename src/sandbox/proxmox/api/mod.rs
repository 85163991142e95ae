//! The endpoints under `/api2/json`, as synchronous functions of the [`World`].
//!
//! A request passes Proxmox's checks in Proxmox's order: route, permission, forwarding, parameters, then the handler.

mod acl;
mod agent;
pub mod clone;
mod cluster;
mod config;
mod create;
mod download;
mod drives;
mod hardware;
mod identities;
pub mod lifecycle;
mod migrate;
mod nodes;
mod options;
pub mod params;
mod pools;
mod storage;
mod tasks;
mod upload;

use serde_json::{Map, Value};

use self::params::{Kind, Params, Spec};
use super::refusal::{Outcome, Refusal};
use super::world::World;
use super::world::tasks::{InjectedFault, Job, Origin};

pub use self::config::resize_disk;
pub use self::upload::read_multipart;

type Handler = fn(&mut Call) -> Outcome<Value>;
type Guard = fn(&Call) -> Outcome;

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub required: Spec,
    optional: &'static [Spec],
    guard: Guard,
    is_forwarded: bool,
    handler: Handler,
}

impl Route {
    const fn new(method: &'static str, path: &'static str, handler: Handler) -> Self {
        Self { method, path, required: &[], optional: &[], guard: |_| Ok(()), is_forwarded: true, handler }
    }

    const fn needs(self, required: Spec) -> Self {
        Self { required, ..self }
    }

    const fn takes(self, optional: &'static [Spec]) -> Self {
        Self { optional, ..self }
    }

    /// The permission check that the answering node makes before it forwards.
    const fn guard(self, guard: Guard) -> Self {
        Self { guard, ..self }
    }

    /// The node that answers does the work, whichever the path names.
    const fn not_forwarded(self) -> Self {
        Self { is_forwarded: false, ..self }
    }

    pub fn parameters(&self) -> impl Iterator<Item = &'static (&'static str, Kind)> {
        self.required.iter().chain(self.optional.iter().copied().flatten())
    }

    /// The values of the path's placeholders, if this route serves it.
    pub fn capture(&self, path: &str) -> Option<Params> {
        // A volume's name may hold slashes.
        let limit = if self.path.ends_with("{volume}") { self.path.split('/').count() } else { usize::MAX };
        let mut given = path.trim_end_matches('/').splitn(limit, '/');
        let mut captured = Params::default();
        for expected in self.path.split('/') {
            let part = given.next()?;
            match expected.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
                Some(name) => captured.set(name, part),
                None if expected == part => {}
                None => return None,
            }
        }
        given.next().is_none().then_some(captured)
    }
}

pub fn routes() -> impl Iterator<Item = &'static Route> {
    let tables = [
        cluster::ROUTES,
        nodes::ROUTES,
        hardware::ROUTES,
        tasks::ROUTES,
        config::ROUTES,
        create::ROUTES,
        clone::ROUTES,
        migrate::ROUTES,
        lifecycle::ROUTES,
        storage::ROUTES,
        download::ROUTES,
        upload::ROUTES,
        agent::ROUTES,
        pools::ROUTES,
        acl::ROUTES,
        identities::ROUTES,
    ];
    tables.into_iter().flatten()
}

/// An authenticated request. Its path is decoded, and lacks `/api2/json`.
pub struct Request<'a> {
    pub user: &'a str,
    pub method: &'a str,
    pub path: &'a str,
    pub params: Params,
    /// The file of a multipart body.
    pub file: Option<&'a [u8]>,
    /// The fault to inject into the task that this request starts.
    pub fault: Option<InjectedFault>,
}

/// Gives the body of a successful reply.
pub fn handle(world: &mut World, request: Request) -> Outcome<Value> {
    let Request { user, method, path, params: given, file, fault } = request;
    let found = routes().filter(|route| route.method == method).find_map(|route| Some((route, route.capture(path)?)));
    let (route, mut captured) =
        found.ok_or_else(|| Refusal::new(501, format!("Method '{method} {path}' not implemented")))?;
    if captured.get("node") == Some("localhost") {
        captured.set("node", world.local_node());
    }
    let mut call = Call { world, user, params: given.with_path(&captured)?, file, fault, envelope: Map::new() };
    (route.guard)(&call)?;
    if let Some(node) = captured.get("node").filter(|_| route.is_forwarded) {
        call.world.check_reachable(node)?;
    }
    call.params.validate(route, &captured)?;
    let data = (route.handler)(&mut call)?;
    call.envelope.insert("data".into(), data);
    Ok(call.envelope.into())
}

struct Call<'a> {
    world: &'a mut World,
    /// The token's id.
    user: &'a str,
    params: Params,
    file: Option<&'a [u8]>,
    fault: Option<InjectedFault>,
    /// What the reply holds beside `data`.
    envelope: Map<String, Value>,
}

impl Call<'_> {
    fn node(&self) -> String {
        self.params.text("node").to_owned()
    }

    fn vmid(&self) -> u32 {
        self.params.number("vmid").unwrap_or_default()
    }

    fn allows(&self, path: &str, any_of: &str) -> bool {
        self.world.access.allows(self.user, path, any_of)
    }

    fn require(&self, path: &str, any_of: &str) -> Outcome {
        self.world.access.require(self.user, path, any_of)
    }

    fn require_on_vm(&self, any_of: &str) -> Outcome {
        self.require(&format!("/vms/{}", self.params.text("vmid")), any_of)
    }

    fn require_on_storage(&self, any_of: &str) -> Outcome {
        self.world.access.require_on_storage(self.user, self.params.text("storage"), any_of)
    }

    /// A token is never root, not even root's own.
    fn refuse_root_options(&self, names: &[&str]) -> Outcome {
        match names.iter().find(|name| self.params.get(name).is_some_and(|value| value != "0")) {
            Some(name) => Err(Refusal::parameter(name, "Only root may use this option.")),
            None => Ok(()),
        }
    }

    fn spawn(&mut self, kind: &'static str, id: impl ToString, job: impl Job + 'static) -> Outcome<Value> {
        self.spawn_on(self.node(), kind, id, job)
    }

    fn spawn_on(
        &mut self,
        node: String,
        kind: &'static str,
        id: impl ToString,
        job: impl Job + 'static,
    ) -> Outcome<Value> {
        let origin = Origin { node, user: self.user.to_owned(), fault: self.fault.take() };
        Ok(self.world.spawn(origin, kind, id.to_string(), Box::new(job)).into())
    }

    /// Shuffles a list, since Proxmox returns it in the random order of a Perl hash.
    fn shuffled(&mut self, mut rows: Vec<Value>) -> Outcome<Value> {
        self.world.random.shuffle(&mut rows);
        Ok(rows.into())
    }
}

/// One object from the fields of several. Null fields are left out, as Proxmox leaves out what is unset.
fn object<const N: usize>(parts: [Value; N]) -> Value {
    let fields =
        parts.into_iter().filter_map(|part| if let Value::Object(fields) = part { Some(fields) } else { None });
    let mut merged: Map<_, _> = fields.flatten().collect();
    merged.retain(|_, value| !value.is_null());
    merged.into()
}
