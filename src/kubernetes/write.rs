//! Writes. Each carries the version of the object that the plan saw, so none acts on a state that has passed.

use std::borrow::Cow;

use http::Method;
use k8s_openapi::api::autoscaling::v1::{Scale, ScaleSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Map, Value, json};

use super::{APPLY, DRY_RUN, Error, JSON, Kubernetes, MERGE, object_path, ownership, wire};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::Verdict;
use crate::model::marks::{FIELD_MANAGER, VERSION_OF_NOTHING};
use crate::model::plan::{Apply, Resize, Write};

impl Kubernetes {
    pub async fn dry_run(&self, key: &ObjectKey, body: &Value) -> Verdict {
        verdict(self.server_side_apply(key, body, DRY_RUN).await)
    }

    pub async fn write(&self, key: &ObjectKey, write: &Write) -> Result<(), Error> {
        match write {
            Write::Apply(apply) => self.apply(key, apply).await,
            Write::Resize(resize) => self.resize(key, resize).await,
            Write::Patch(patch) => self.patch(key, patch, "").await.map(drop),
            Write::Scale { replicas, resource_version } => self.scale(key, *replicas, resource_version).await,
            Write::Delete { uid, resource_version, orphan } => {
                // A Secret that is known only by its record has no version.
                let version = Some(resource_version).filter(|version| key.kind != Kind::Secret || !version.is_empty());
                let preconditions = json!({"uid": uid, "resourceVersion": version});
                let policy = if *orphan { "Orphan" } else { "Background" };
                let options = json!({"preconditions": preconditions, "propagationPolicy": policy});
                let unless_gone = |error: Error| if error.is_not_found() { Ok(()) } else { Err(error) };
                self.send(Method::DELETE, &self.locate(key).await?.1, JSON, Some(&options))
                    .await
                    .map(drop)
                    .or_else(unless_gone)?;
                match key.kind {
                    Kind::Secret => self.set_record(key, None).await.or_else(unless_gone),
                    _ => Ok(()),
                }
            }
        }
    }

    async fn apply(&self, key: &ObjectKey, apply: &Apply) -> Result<(), Error> {
        let mut version = apply.resource_version.clone().unwrap_or_else(|| VERSION_OF_NOTHING.to_owned());
        if apply.adopt || apply.release_replicas {
            let managed_fields = ownership::rewrite(&self.get(&self.locate(key).await?.1).await?, apply.adopt);
            version = self.patch_metadata(key, &version, "managedFields", managed_fields).await?;
        }
        let mut body = Value::clone(&apply.body);
        body["metadata"]["resourceVersion"] = version.into();
        let applied = self.server_side_apply(key, &body, "").await?;
        let remaining =
            apply.strip_annotations.iter().filter(|name| !applied["metadata"]["annotations"][name].is_null());
        let removals: Map<_, _> = remaining.map(|name| ((*name).to_owned(), Value::Null)).collect();
        if !removals.is_empty() {
            self.patch_metadata(key, &version_of(&applied), "annotations", removals.into()).await?;
        }
        Ok(())
    }

    /// The bounds go first, so that the autoscaler never sees a count that it would undo.
    async fn resize(&self, key: &ObjectKey, resize: &Resize) -> Result<(), Error> {
        let mut version = resize.resource_version.clone();
        if !resize.is_annotated {
            version = self.patch_metadata(key, &version, "annotations", json!(resize.annotations)).await?;
        }
        match resize.replicas {
            Some(replicas) => self.scale(key, replicas, &version).await,
            None => Ok(()),
        }
    }

    async fn scale(&self, key: &ObjectKey, replicas: u32, version: &str) -> Result<(), Error> {
        // Unlike a patch, this also works on a group that has no count yet.
        let (name, namespace) = (Some(key.name.clone()), Some(key.namespace.clone()));
        let scale = Scale {
            metadata: ObjectMeta {
                name,
                namespace,
                resource_version: Some(version.to_owned()),
                ..ObjectMeta::default()
            },
            spec: Some(ScaleSpec { replicas: Some(replicas.try_into().unwrap_or(i32::MAX)) }),
            status: None,
        };
        let path = format!("{}/scale?fieldManager={FIELD_MANAGER}", object_path(key));
        self.send(Method::PUT, &path, JSON, Some(&json!(scale))).await.map(drop)
    }

    pub(super) async fn server_side_apply(&self, key: &ObjectKey, body: &Value, options: &str) -> Result<Value, Error> {
        let ((version, path), mut sent) = (self.locate(key).await?, Cow::Borrowed(body));
        if body["apiVersion"] != version {
            sent.to_mut()["apiVersion"] = version.into();
        }
        let path = format!("{path}?fieldManager={FIELD_MANAGER}&force=true&fieldValidation=Strict{options}");
        let reply = self.exchange(Method::PATCH, &path, APPLY, Some(&sent)).await?;
        let mut applied = self.parse::<wire::Object>(&reply)?.body;
        applied["apiVersion"] = body["apiVersion"].clone();
        Ok(applied)
    }

    /// Returns the object's new version.
    async fn patch_metadata(&self, key: &ObjectKey, version: &str, field: &str, value: Value) -> Result<String, Error> {
        let patch = json!({"metadata": {"resourceVersion": version, field: value}});
        let path = format!("{}?fieldManager={FIELD_MANAGER}", self.locate(key).await?.1);
        self.send(Method::PATCH, &path, MERGE, Some(&patch)).await.map(|patched| version_of(&patched))
    }
}

pub(super) fn verdict(reply: Result<Value, Error>) -> Verdict {
    match reply {
        Ok(mut outcome) => {
            outcome.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
            Verdict::Accepted(outcome)
        }
        Err(error) if error.is_unauthorized() => Verdict::Untried("the credentials are read-only".into()),
        Err(error) if error.is_invalid() => Verdict::Rejected(error.to_string()),
        Err(error) => Verdict::Untried(error.to_string()),
    }
}

fn version_of(object: &Value) -> String {
    object["metadata"]["resourceVersion"].as_str().unwrap_or(VERSION_OF_NOTHING).to_owned()
}
