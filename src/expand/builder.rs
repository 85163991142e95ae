//! Turns a filled template into a finished object: named, marked, patched, checked and hashed.

use serde_json::{Value, json};

use super::budget::Budget;
use super::cache::{Cached, ObjectCache};
use super::patches::Patches;
use super::template::Template;
use crate::base::diagnostic::Diagnostic;
use crate::base::digest;
use crate::base::path::Path;
use crate::manifest::{Lab, spec};
use crate::model::desired::Object;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::marks;

/// Long enough that two contents of one group never meet, short enough to read.
const HASH_DIGITS: usize = 10;

/// Builds the objects of one cluster.
pub struct Builder<'a> {
    pub lab: &'a spec::Lab,
    pub spec: &'a spec::Cluster,
    pub cluster: String,
    pub budget: &'a mut Budget,
    objects: Vec<Object>,
    patches: Patches<'a>,
    cache: Option<&'a mut ObjectCache>,
}

impl<'a> Builder<'a> {
    pub fn new(
        lab: &'a Lab,
        spec: &'a spec::Cluster,
        name: &str,
        path: &Path,
        budget: &'a mut Budget,
        cache: Option<&'a mut ObjectCache>,
    ) -> Self {
        let patches = Patches::of(lab, spec, path);
        Self { lab: lab.spec(), spec, cluster: name.to_owned(), budget, objects: Vec::new(), patches, cache }
    }

    pub fn key(&self, kind: Kind, name: &str) -> ObjectKey {
        ObjectKey::new(kind, self.lab.namespace(), name)
    }

    /// Adds an object. A template's name gets the hash of its patched content.
    pub fn add(&mut self, kind: Kind, name: &str, path: &Path, mut body: Value) -> Result<&mut Object, Diagnostic> {
        let mut key = self.key(kind, name);
        mark(&mut body, &key, &self.lab.name, &self.cluster, path);
        let selector_patch = self.patches.apply(kind, path, &mut body, self.budget)?;
        if kind.is_template() {
            key.name = template_name(name, &body);
            body["metadata"]["name"] = json!(key.name);
        }
        let mut object = Object { selector_patch, ..Object::new(key, path, body) };
        self.budget.add_object(&object)?;
        object.set_hash();
        Ok(self.objects.push_mut(object))
    }

    /// Fills the template and adds the object. If no patch applies, it reuses a cached object that had the same inputs.
    pub fn add_filled(
        &mut self,
        kind: Kind,
        name: &str,
        path: &Path,
        template: &Template,
        fills: &Value,
    ) -> Result<&mut Object, Diagnostic> {
        if self.cache.is_none() || self.patches.any_applies(kind, path) {
            return self.add(kind, name, path, template.fill(fills)?);
        }
        let names = json!([template.file, kind.name(), name, path, self.lab.name, self.lab.namespace(), self.cluster]);
        let digest = digest::of_bytes(format!("{names}{fills}").as_bytes());
        let cached = match self.cache.as_mut().and_then(|cache| cache.take(&digest)) {
            Some(cached) => {
                self.budget.add_bytes(cached.bytes, path)?;
                self.objects.push(Object::new(self.key(kind, &cached.name), path, cached.body.clone()));
                cached
            }
            None => {
                let before = self.budget.used();
                let object = self.add(kind, name, path, template.fill(fills)?)?;
                Cached { name: object.key.name.clone(), body: object.body.clone(), bytes: self.budget.used() - before }
            }
        };
        if let Some(cache) = &mut self.cache {
            cache.keep(digest, cached);
        }
        let last = self.objects.len() - 1;
        Ok(&mut self.objects[last])
    }

    /// Adds an object that no patch reaches.
    pub fn add_finished(&mut self, object: Object) -> Result<(), Diagnostic> {
        self.budget.add_object(&object)?;
        self.objects.push(object);
        Ok(())
    }

    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// The objects, and the warnings about their patches.
    pub fn finish(self) -> Result<(Vec<Object>, Vec<Diagnostic>), Vec<Diagnostic>> {
        let mut errors = Vec::new();
        self.patches.report_unused(&mut errors);
        if errors.is_empty() { Ok((self.objects, self.patches.into_warnings())) } else { Err(errors) }
    }
}

/// The name of a group's template with this content.
pub fn template_name(group: &str, body: &Value) -> String {
    let hosts = &body["metadata"]["annotations"][marks::HOSTS];
    let digest =
        if hosts.is_null() { digest::of_json(&body["spec"]) } else { digest::of_json(&json!([body["spec"], hosts])) };
    format!("{group}-{}", &digest[..HASH_DIGITS])
}

/// Gives a body its name and the marks of its lab.
pub fn mark(body: &mut Value, key: &ObjectKey, lab: &str, cluster: &str, path: &Path) {
    let metadata = &mut body["metadata"];
    metadata["name"] = json!(key.name);
    metadata["namespace"] = json!(key.namespace);
    metadata["labels"][marks::LAB] = json!(lab);
    metadata["labels"][marks::CLUSTER_NAME] = json!(cluster);
    metadata["annotations"][marks::PATH] = json!(path);
}
