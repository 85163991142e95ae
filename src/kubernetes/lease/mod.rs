//! The Lease that admits one writer to a lab, and carries the lab's record.
//!
//! Every write to it is a compare-and-swap. No two clocks are compared: a Lease has lapsed when we ourselves have seen
//! it unrenewed for its duration, and its holder stops writing well before that, by its own clock.

mod guard;
mod holder;
mod permit;

use std::collections::BTreeMap;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease as LeaseObject, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::{List, Resource};
use serde_json::{Value, json};
use tokio::time::Instant;

pub use self::guard::LeaseGuard;
use self::holder::Identity;
use self::permit::Deadline;
pub use self::permit::Permit;
use super::{Error, JSON, Kubernetes, MERGE, collection_path, retried};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::printable;
use crate::model::kind::Kind;
use crate::model::marks::{self, FIELD_MANAGER};
use crate::model::record::{LastBackup, Origin, Record};

const DURATION: Duration = Duration::from_secs(15);
/// How often a waiting process reads the Lease.
const READ_INTERVAL: Duration = Duration::from_secs(1);

fn leases_path(namespace: &str) -> String {
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/apis/coordination.k8s.io/v1{scope}/leases")
}

fn lease_path(lab: &str, namespace: &str) -> String {
    format!("{}/{}", leases_path(namespace), marks::own_name(lab))
}

/// One process's view of a lab's Lease. Its requests may be cancelled at any point.
#[derive(Clone)]
pub struct Lease {
    kubernetes: Kubernetes,
    lab: String,
    namespace: String,
    me: Identity,
    /// As of the last read or write. None if it did not exist.
    object: Option<LeaseObject>,
    /// When we first saw its present spec.
    unrenewed_since: Instant,
}

/// Who has the Lease, as of one read.
pub struct LeaseHolder {
    pub name: String,
    /// Whether it has been renewed since the previous read.
    pub is_alive: bool,
    pub lapses_at: Instant,
}

impl LeaseHolder {
    pub fn next_read(&self) -> Instant {
        self.lapses_at.min(Instant::now() + READ_INTERVAL)
    }
}

impl Kubernetes {
    /// `command` goes into the holder's name. Sends nothing yet.
    pub fn lease(&self, lab: &str, namespace: &str, command: &str) -> Lease {
        Lease {
            kubernetes: self.clone(),
            lab: lab.to_owned(),
            namespace: namespace.to_owned(),
            me: Identity::this_process(command),
            object: None,
            unrenewed_since: Instant::now(),
        }
    }

    /// Reads the lab's record. It is empty if nothing was ever applied.
    pub async fn record(&self, lab: &str, namespace: &str) -> Result<Record, Error> {
        Ok(self.read_lease(lab, namespace).await?.as_ref().map(record_in).unwrap_or_default())
    }

    /// The record of the lab that `origin` fed last, for when no valid manifest says which lab that is.
    pub async fn find_record(&self, origin: &Origin) -> Result<Option<Record>, Error> {
        let path =
            |namespace| format!("{}?labelSelector={}%3D{}", leases_path(namespace), marks::SOURCE, origin.digest());
        let list = match self.get(&path("")).await {
            Err(error) if error.is_unauthorized() => self.get(&path(self.client.default_namespace())).await,
            list => list,
        }?;
        let leases = self.typed::<List<LeaseObject>>(list)?.items;
        let newest = leases.iter().max_by_key(|lease| lease.spec.as_ref()?.renew_time.as_ref());
        Ok(newest.map(record_in).filter(|record| record.is_from(origin)))
    }

    /// Asks the Lease's holder to fetch its source. It notices that at its next renewal.
    pub async fn request_wake(&self, lab: &str, namespace: &str) -> Result<(), Error> {
        self.annotate_lease(lab, namespace, marks::WAKE, json!(now())).await
    }

    pub async fn note_backup(&self, lab: &str, namespace: &str, backup: &LastBackup) -> Result<(), Error> {
        self.annotate_lease(lab, namespace, marks::BACKUP, json!(backup).to_string().into()).await
    }

    async fn annotate_lease(&self, lab: &str, namespace: &str, key: &str, value: Value) -> Result<(), Error> {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.send(Method::PATCH, &lease_path(lab, namespace), MERGE, Some(&patch)).await.map(drop)
    }

    async fn read_lease(&self, lab: &str, namespace: &str) -> Result<Option<LeaseObject>, Error> {
        self.find(&lease_path(lab, namespace)).await?.map(|reply| self.stored_lease(reply)).transpose()
    }

    /// Without a resource version, the next write could not be a compare-and-swap.
    fn stored_lease(&self, reply: Value) -> Result<LeaseObject, Error> {
        let lease: LeaseObject = self.typed(reply)?;
        lease.metadata.resource_version.is_some().then_some(lease).ok_or_else(|| self.unexpected(LeaseObject::KIND))
    }
}

fn spec(lease: Option<&LeaseObject>) -> Option<&LeaseSpec> {
    lease?.spec.as_ref()
}

fn annotation<'a>(lease: &'a LeaseObject, key: &str) -> Option<&'a str> {
    lease.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

fn holder_in(lease: &LeaseObject) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|name| !name.is_empty())
}

/// A history that cannot be read, such as a later version's, is dropped so that the source is still known.
fn record_in(lease: &LeaseObject) -> Record {
    let text = annotation(lease, marks::RECORD).unwrap_or_default();
    let mut stored: serde_json::Map<String, Value> = serde_json::from_str(text).unwrap_or_default();
    let record = serde_json::from_value(stored.clone().into()).unwrap_or_else(|_| {
        stored.remove("history");
        serde_json::from_value(stored.into()).unwrap_or_default()
    });
    let backup = annotation(lease, marks::BACKUP).and_then(|text| serde_json::from_str(text).ok());
    Record { holder: holder_in(lease).map(printable), backup, ..record }
}

/// Sets or removes one key of a map that may be missing.
fn set(map: &mut Option<BTreeMap<String, String>>, key: &str, value: Option<String>) {
    let entries = map.get_or_insert_default();
    match value {
        Some(value) => entries.insert(key.to_owned(), value),
        None => entries.remove(key),
    };
}

impl Lease {
    pub fn is_for(&self, lab: &str, namespace: &str) -> bool {
        self.lab == lab && self.namespace == namespace
    }

    /// As of the last read.
    pub fn record(&self) -> Record {
        self.object.as_ref().map(record_in).unwrap_or_default()
    }

    /// Reads the Lease. It has no holder if it is missing, released, lapsed, or held by a process known to be dead.
    pub async fn read(&mut self) -> Result<Option<LeaseHolder>, Error> {
        let object = self.kubernetes.read_lease(&self.lab, &self.namespace).await?;
        let is_changed = spec(object.as_ref()) != spec(self.object.as_ref());
        let is_alive = is_changed && self.object.is_some();
        if is_changed {
            self.unrenewed_since = Instant::now();
        }
        self.object = object;
        let Some(object) = &self.object else { return Ok(None) };
        let stated = object.spec.as_ref().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
        let lapses_at = self.unrenewed_since + stated.map_or(DURATION, Duration::from_secs);
        let process = annotation(object, marks::PROCESS).unwrap_or_default();
        let name = holder_in(object)
            .filter(|name| *name != self.me.name && Instant::now() < lapses_at && !self.me.is_dead(name, process));
        Ok(name.map(|name| LeaseHolder { name: printable(name), is_alive, lapses_at }))
    }

    /// Refuses a source other than the repository that feeds the lab, as of the last read.
    pub fn check_source(&self, origin: &Origin) -> Result<(), Diagnostic> {
        let Some(other_source) = self.record().other_source(origin).cloned() else { return Ok(()) };
        let message = printable(&format!("the lab {} is fed from {other_source}, and not from {origin}", self.lab));
        Err(Diagnostic::error("other-source", &Path::root(), message)
            .with_fix("commit the change there, or pass --take-over to feed the lab from here"))
    }

    /// Why the Lease cannot be had, after a request for it failed.
    pub fn unavailable(&self, error: &Error) -> Diagnostic {
        let message = format!("cannot take the Lease {}/{}: {error}", self.namespace, marks::own_name(&self.lab));
        let unavailable = Diagnostic::error("lease-unavailable", &Path::root(), message);
        if error.is_unauthorized() {
            unavailable
                .with_fix("writing needs get, create and update on leases; `labform install` prints all the rights")
        } else {
            unavailable
        }
    }

    /// Takes a Lease that the last read found free. If it has changed since, the error is stale.
    pub async fn take(&self, record: Record) -> Result<LeaseGuard, Error> {
        let mut lease = self.clone();
        let object = lease.object.get_or_insert_default();
        object.metadata.name = Some(marks::own_name(&self.lab));
        object.metadata.namespace = Some(self.namespace.clone());
        let transitions = spec(self.object.as_ref()).and_then(|spec| spec.lease_transitions?.checked_add(1));
        object.spec = Some(LeaseSpec {
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            acquire_time: Some(now()),
            lease_transitions: Some(transitions.unwrap_or(0)),
            ..LeaseSpec::default()
        });
        set(&mut object.metadata.annotations, marks::PROCESS, self.me.process());
        let deadline = Deadline::from_now();
        let made_namespace = match lease.claim(&record).await {
            Err(error) if error.is_not_found() && self.object.is_none() => {
                self.make_namespace().await?;
                lease.claim(&record).await.map(|()| true)
            }
            outcome => outcome.map(|()| false),
        }?;
        Ok(LeaseGuard::start(lease, record, deadline, made_namespace))
    }

    /// The first write. It is retried, so a conflict may come from our own attempt whose reply was lost.
    async fn claim(&mut self, record: &Record) -> Result<(), Error> {
        let attempt = || async {
            let mut lease = self.clone();
            lease.compare_and_swap(record, true).await.map(|()| lease.object)
        };
        let outcome = retried(attempt).await;
        if outcome.as_ref().is_err_and(Error::is_stale) {
            let found = self.kubernetes.read_lease(&self.lab, &self.namespace).await?;
            let acquired = |lease: &Option<LeaseObject>| spec(lease.as_ref())?.acquire_time.clone();
            if found.as_ref().and_then(holder_in) == Some(&self.me.name) && acquired(&found) == acquired(&self.object) {
                self.object = found;
                return Ok(());
            }
        }
        outcome.map(|object| self.object = object)
    }

    /// The one write that needs no Lease, since the Lease needs the namespace.
    async fn make_namespace(&self) -> Result<(), Error> {
        let path = format!("{}?fieldManager={FIELD_MANAGER}", collection_path(Kind::Namespace, ""));
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
        match retried(|| self.kubernetes.send(Method::POST, &path, JSON, Some(&body))).await {
            Err(error) if !error.is_stale() => Err(error),
            _ => Ok(()),
        }
    }

    /// Writes the Lease, if it is still as we last saw it.
    async fn compare_and_swap(&mut self, record: &Record, keep: bool) -> Result<(), Error> {
        let mut body = self.object.clone().unwrap_or_default();
        let spec = body.spec.get_or_insert_default();
        spec.renew_time = Some(now());
        spec.holder_identity = keep.then(|| self.me.name.clone());
        let metadata = &mut body.metadata;
        metadata.managed_fields = None;
        set(&mut metadata.labels, marks::LAB, Some(self.lab.clone()));
        set(&mut metadata.labels, marks::SOURCE, record.source.as_ref().map(Origin::digest));
        set(&mut metadata.annotations, marks::RECORD, Some(json!(record).to_string()));
        let (method, path) = if metadata.resource_version.is_some() {
            (Method::PUT, format!("{}?fieldManager={FIELD_MANAGER}", lease_path(&self.lab, &self.namespace)))
        } else {
            (Method::POST, format!("{}?fieldManager={FIELD_MANAGER}", leases_path(&self.namespace)))
        };
        let reply = self.kubernetes.send(method, &path, JSON, Some(&json!(body))).await?;
        self.object = Some(self.kubernetes.stored_lease(reply)?);
        Ok(())
    }
}

/// Cut to the microseconds that the API server stores, so that it equals what is read back.
fn now() -> MicroTime {
    let now = Timestamp::now();
    MicroTime(Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_that_cannot_be_read_leaves_the_source_known() {
        let stored = json!({"source": {"git": "/srv/lab HEAD:lab.yaml"}, "history": [{"fate": "of a later version"}]});
        let lease = json!({"metadata": {"annotations": {marks::RECORD: stored.to_string()}}});
        let record = record_in(&serde_json::from_value(lease).unwrap());
        assert_eq!(record.source, Some(Origin::Git("/srv/lab HEAD:lab.yaml".into())));
    }

    #[test]
    fn a_time_is_read_back_as_it_was_written() {
        let written = now();
        assert_eq!(serde_json::from_value::<MicroTime>(json!(written)).unwrap(), written);
    }

    #[tokio::test]
    async fn only_a_stored_lease_passes_for_one() {
        let config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        let kubernetes = Kubernetes::new(config, crate::kubernetes::login::Origin::Fixed).unwrap();
        let metadata = json!({"resourceVersion": "1"});
        assert!(kubernetes.stored_lease(json!({"kind": "Lease", "metadata": metadata})).is_ok());
        for reply in [
            json!({}),
            json!({"metadata": metadata}),
            json!({"kind": "Status", "metadata": metadata}),
            json!({"kind": "Lease", "metadata": {}}),
            json!({"kind": "Lease", "metadata": metadata, "spec": {"holderIdentity": 7}}),
        ] {
            assert!(kubernetes.stored_lease(reply.clone()).is_err(), "{reply}");
        }
        assert!(kubernetes.typed::<List<LeaseObject>>(json!({})).is_err());
    }
}
