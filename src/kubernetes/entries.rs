//! The Secrets and the bindings of ClusterResourceSets. No plan reads a Secret's content.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::list::Query;
use super::{Error, Kubernetes, MERGE};
use crate::base::json::text;
use crate::model::entry::{self, DATA_KEY, Payload, Record};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, LiveObject};
use crate::model::marks;
use crate::model::plan::Apply;

impl Kubernetes {
    /// Adds those two kinds to the listings of a namespace. It costs a lab without sets no request.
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
            let query = Query { selector: Some(ours), is_metadata_only: true, ..Query::new(Kind::Secret, namespace) };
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
        let (mut body, content) = (Value::clone(&apply.body), content.expose_secret().as_bytes());
        body["metadata"]["resourceVersion"] =
            json!(apply.resource_version.as_deref().unwrap_or(marks::VERSION_OF_NOTHING));
        body["data"][DATA_KEY] = json!(BASE64_STANDARD.encode(content));
        let written = self.server_side_apply(key, &body, "").await.map_err(without_content)?;
        self.set_record(key, Some(&Record::new(&body, payload, content, text(&written["metadata"]["uid"])))).await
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
