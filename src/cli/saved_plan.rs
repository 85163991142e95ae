//! A plan on disk, format version 1. It holds approvals, not writes: `apply` plans again and compares.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::Failure;
use super::manifest::{self, Loaded, fatal};
use crate::base::diagnostic::Diagnostic;
use crate::base::text::list;
use crate::model::approval::{Approval, Deviation};
use crate::model::files::{File, Files};
use crate::model::plan::Plan;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPlan {
    labform_plan: u32,
    lab: String,
    /// Where the manifest was, and its bytes in base64.
    file: PathBuf,
    manifest: String,
    /// For each path under `manifests`: the name of each file, and its bytes in base64. A SOPS file stays encrypted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    files: BTreeMap<String, Vec<(String, String)>>,
    steps: Approval,
}

pub fn save(file: &Path, loaded: &Loaded, plan: &Plan) -> Result<(), Failure> {
    let source = loaded.file.canonicalize().unwrap_or_else(|_| loaded.file.clone());
    if file.canonicalize().is_ok_and(|file| file == source) {
        return Err(Failure::new(format!("--out {} would overwrite the manifest; name another file", file.display())));
    }
    let encoded = |files: &Vec<File>| {
        files.iter().map(|file| (file.name.clone(), BASE64_STANDARD.encode(&file.content))).collect()
    };
    let listed = loaded.files.iter().filter_map(|(path, files)| Some((path, files.as_ref().ok()?)));
    let is_listed = |out: PathBuf| {
        let mut names = listed.clone().flat_map(|(_, files)| files).map(|file| source.with_file_name(&file.name));
        names.any(|name| name.canonicalize().is_ok_and(|name| name == out))
    };
    if file.canonicalize().is_ok_and(is_listed) {
        return Err(Failure::new(format!(
            "--out {} would overwrite a file under `manifests`; name another",
            file.display()
        )));
    }
    let saved = SavedPlan {
        labform_plan: VERSION,
        lab: plan.lab.clone(),
        file: source,
        manifest: BASE64_STANDARD.encode(&loaded.content),
        files: listed.map(|(path, files)| (path.clone(), encoded(files))).collect(),
        steps: Approval::of(plan),
    };
    fs::write(file, serde_json::to_string_pretty(&saved)? + "\n")
        .map_err(|error| Failure::new(format!("cannot save the plan to {}: {error}", file.display())))
}

impl SavedPlan {
    pub fn open(file: &Path) -> Result<Self, Vec<Diagnostic>> {
        let invalid = |reason: String| {
            let error = Diagnostic::error(
                "saved-plan-invalid",
                &Default::default(),
                format!("cannot use {} as a saved plan: {reason}", file.display()),
            );
            vec![error.with_fix("save one with `labform plan --out FILE`; to apply a manifest, use `-f FILE`")]
        };
        let content = fs::read(file).map_err(|error| invalid(error.to_string()))?;
        let value: serde_json::Value = serde_json::from_slice(&content).map_err(|_| invalid("it is not one".into()))?;
        match value["labformPlan"].as_u64() {
            Some(version) if version > VERSION.into() => {
                Err(invalid(format!("its format, {version}, needs a newer labform")))
            }
            _ => serde_json::from_value(value).map_err(|error| invalid(error.to_string())),
        }
    }

    /// The manifest as it is now, so that an edit since makes the plan stale. Where the file is not at hand, as in
    /// a later CI job, the copy in the plan stands in.
    pub fn manifest(&self, stated: Option<&Path>) -> Result<Loaded, Vec<Diagnostic>> {
        if let Some(file) = stated.or(Some(self.file.as_path()).filter(|file| file.is_file())) {
            return manifest::Args { file: file.to_owned() }.load();
        }
        let decode = |text: &str| BASE64_STANDARD.decode(text).map_err(|error| fatal("saved-plan-invalid", error));
        let mut files = Files::new();
        for (path, saved) in &self.files {
            let file =
                |(name, content): &(String, String)| Ok(File { name: name.clone(), content: decode(content)?.into() });
            files.insert(path.clone(), Ok(saved.iter().map(file).collect::<Result<_, Vec<Diagnostic>>>()?));
        }
        Loaded::new(&self.file, decode(&self.manifest)?, files.into())
    }

    pub fn check(&self, plan: &Plan) -> Result<(), Diagnostic> {
        let worded = |(id, deviation)| match deviation {
            Deviation::Gone => format!("{id} is gone"),
            Deviation::New => format!("{id} is new"),
            Deviation::Changed => format!("{id} differs"),
            Deviation::Larger => format!("{id} would add or lose more machines"),
        };
        let mut differences: Vec<String> = self.steps.deviations(plan).into_iter().map(worded).collect();
        if self.lab != plan.lab {
            differences = vec![format!("it is for the lab {}", self.lab)];
        }
        if differences.is_empty() {
            return Ok(());
        }
        let stale = Diagnostic::error(
            "saved-plan-stale",
            &Default::default(),
            format!("the saved plan is stale: {}", list(differences)),
        );
        Err(stale.with_fix("nothing was changed; plan again"))
    }
}
