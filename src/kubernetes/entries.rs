//! The Secrets and the bindings of ClusterResourceSets. No plan reads a Secret's content.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value, json};

use super::query::Query;
use super::{Error, Kubernetes, MERGE, object_path};
use crate::base::json::{items, text};
use crate::model::entry::{self, DATA_KEY, Payload, Record};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, LiveObject};
use crate::model::marks;
use crate::model::plan::Apply;

impl Kubernetes {
    /// Adds those Secrets and bindings to the listings of a namespace. A lab without sets makes no request for them.
    pub(super) async fn add_entries(&self, lab: &str, namespace: &str, listings: &mut BTreeMap<Kind, Listing>) {
        let sets: Vec<&LiveObject> = match listings.get(&Kind::ClusterResourceSet) {
            Some(Listing::Listed(sets) | Listing::OwnNamespace(sets)) => {
                sets.values().map(|set| &**set).filter(|set| set.belongs_to(lab)).collect()
            }
            Some(Listing::NotServed) => Vec::new(),
            Some(Listing::Failed(_)) | None => return,
        };
        let with_entries: Vec<&LiveObject> = sets.iter().copied().filter(|set| entry::is_set(set)).collect();
        let secrets = async {
            if with_entries.is_empty() {
                return Listing::Listed(BTreeMap::new());
            }
            let ours = format!("{}={lab},{}", marks::LAB, marks::ENTRY);
            let query = Query {
                selector: Some(ours),
                is_metadata_only: true,
                is_whole: true,
                ..Query::new(Kind::Secret, namespace)
            };
            match self.list(&query, lab).await {
                Ok(listed) => entry::secrets(lab, &with_entries, Some(listed)),
                Err(error) if error.is_unauthorized() => entry::secrets(lab, &with_entries, None),
                Err(error) => self.unlisted(&query, &error).await,
            }
        };
        let bindings = async {
            let mut query = Query::new(Kind::ClusterResourceSetBinding, namespace);
            // In the version of the sets, which is an older one beside some attached clusters.
            sets.first()?.text("/apiVersion")?.clone_into(&mut query.api_version);
            // Only `status` and `--wait healthy` need them, so a plan does without.
            self.list(&query, lab).await.ok().map(|bindings| (query.kind, Listing::Listed(bindings)))
        };
        let (secrets, bindings) = tokio::join!(secrets, bindings);
        listings.extend([(Kind::Secret, secrets)].into_iter().chain(bindings));
    }

    /// Writes an entry's Secret with this content, and then its record.
    pub async fn write_entry(
        &self,
        key: &ObjectKey,
        apply: &Apply,
        payload: &Payload,
        content: &SecretString,
    ) -> Result<(), Error> {
        let (set, _) = entry::record_place(key).ok_or_else(|| self.unexpected("name of an entry"))?;
        let (api_version, set_path) = self.locate(&set).await?;
        let record = Record::all(&LiveObject::new(set.clone(), self.get(&set_path).await?)).remove(&key.name);
        let mut content = content.expose_secret().to_owned();
        if record.is_none() && self.was_applied(key, api_version, &content).await {
            content += &format!("# Added again at {}\n", Timestamp::now());
        }
        let version = apply.resource_version.as_deref().unwrap_or(marks::VERSION_OF_NOTHING);
        let mut body = Value::clone(&apply.body);
        (body["metadata"]["resourceVersion"], body["data"][DATA_KEY]) =
            (json!(version), json!(BASE64_STANDARD.encode(&content)));
        let mut written = self.server_side_apply(key, &body, "").await;
        // One that has lost its labels is in no list, and its UID shows that it is ours.
        let is_unlisted = version == marks::VERSION_OF_NOTHING && written.as_ref().is_err_and(Error::is_stale);
        if let Some(record) = record.filter(|_| is_unlisted) {
            (body["metadata"]["resourceVersion"], body["metadata"]["uid"]) = (json!(""), json!(record.uid));
            written = self.server_side_apply(key, &body, "").await;
        }
        let written = written.map_err(without_content)?;
        // Remove keys that others have added: an apply keeps them, and Cluster API would install their content.
        let keys = written["data"].as_object().into_iter().flat_map(|data| data.keys());
        let added: Map<_, _> = keys.filter(|name| *name != DATA_KEY).map(|name| (name.clone(), Value::Null)).collect();
        if !added.is_empty() {
            self.send(Method::PATCH, &object_path(key), MERGE, Some(&json!({"data": added})))
                .await
                .map_err(without_content)?;
        }
        self.set_record(key, Some(&Record::new(&body, payload, content.as_bytes(), text(&written["metadata"]["uid"]))))
            .await
    }

    /// Whether Cluster API may remember this content from before its file was dropped. It would then skip it, though the
    /// objects may have been deleted since.
    async fn was_applied(&self, secret: &ObjectKey, api_version: String, content: &str) -> bool {
        let query = Query { api_version, ..Query::new(Kind::ClusterResourceSetBinding, &secret.namespace) };
        let Ok(bindings) = self.list(&query, "").await else { return true };
        let sets = bindings.values().flat_map(|binding| binding.items("/spec/bindings"));
        let hash = entry::hash_of(content.as_bytes());
        sets.flat_map(|set| items(&set["resources"])).any(|noted| noted["name"] == secret.name && noted["hash"] == hash)
    }

    pub(super) async fn set_record(&self, secret: &ObjectKey, record: Option<&Record>) -> Result<(), Error> {
        let Some((set, patch)) = Record::patch(secret, record) else { return Ok(()) };
        let path = format!("{}?fieldManager={}-entries", self.locate(&set).await?.1, marks::FIELD_MANAGER);
        self.send(Method::PATCH, &path, MERGE, Some(&patch)).await.map(drop)
    }
}

/// An admission policy may quote what it objects to.
fn without_content(error: Error) -> Error {
    match error {
        Error::Refused { code, .. } if !error.is_unauthorized() && ![401, 404, 409, 429].contains(&code) => {
            let message = format!(
                "the API server refused the Secret with status {code}; its reason is not shown, as it may quote the content"
            );
            Error::Refused { code, message }
        }
        error => error,
    }
}
