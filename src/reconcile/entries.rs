//! Decrypts the SOPS files under `manifests`: to try the key before a step is shown, and again for its write.
//!
//! Keys are read each time, so a new key file needs no restart, and no plain text is kept between the two.

use std::env;

use secrecy::SecretString;

use crate::base::sops::{DecryptError, Encrypted, Keys};
use crate::base::yaml;
use crate::kubernetes::{Error, Kubernetes};
use crate::model::entry::{Payload, Undecrypted};
use crate::model::kind::ObjectKey;
use crate::model::live::{DryRun, DryRuns, Verdict};
use crate::model::plan::{Blocker, Plan, Write};

const KEY: &str = "SOPS_AGE_KEY";
const KEY_FILE: &str = "SOPS_AGE_KEY_FILE";

/// Notes each file of the plan that cannot be decrypted. Returns whether there was any. A plan that is only shown needs
/// no key.
pub fn confirm(plan: &Plan, needs_key: bool, dry_runs: &mut DryRuns) -> bool {
    let mut has_any = false;
    for (key, apply) in plan.steps.iter().filter_map(|step| step.key().zip(step.apply())) {
        let verdict = match apply.payload.as_deref().map(content) {
            None | Some(Ok(_)) => continue,
            Some(Err(Undecrypted::NoKey(_))) if !needs_key => {
                Verdict::Untried("there is no key to decrypt its file".into())
            }
            Some(Err(cause)) => Verdict::Undecrypted(cause),
        };
        let (body, resource_version) = (apply.body.clone(), apply.resource_version.clone());
        dry_runs.insert(key.clone(), DryRun { body, resource_version, verdict });
        has_any = true;
    }
    has_any
}

/// Any write to Kubernetes. That of an entry's Secret gets its content here.
pub async fn write(kubernetes: &Kubernetes, key: &ObjectKey, write: &Write) -> Result<(), Error> {
    if let Write::Apply(apply) = write
        && let Some(payload) = &apply.payload
    {
        let explain = |cause| Error::Content(Blocker::Undecrypted(payload.entry.source.clone(), cause).to_string());
        return kubernetes.write_entry(key, apply, payload, &content(payload).map_err(explain)?).await;
    }
    kubernetes.write(key, write).await
}

fn content(payload: &Payload) -> Result<SecretString, Undecrypted> {
    if payload.entry.encrypted.is_none() {
        return Ok(payload.text.as_str().into());
    }
    let file = Encrypted::parse(&payload.text).ok().flatten().ok_or(Undecrypted::Altered)?;
    let plain = file.decrypt(&keys().map_err(Undecrypted::Unable)?).map_err(|error| match error {
        DecryptError::NoKey => Undecrypted::NoKey(file.recipients().to_vec()),
        DecryptError::WrongKey => Undecrypted::WrongKey(file.recipients().to_vec()),
        DecryptError::Altered => Undecrypted::Altered,
        DecryptError::NotJson => Undecrypted::NotJson,
    })?;
    // Cluster API publishes a hash of the content. Without a salt, a weak password could be found from it by trial.
    let mut salt = [0; 16];
    let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    random.fill(&mut salt).map_err(|_| Undecrypted::Unable("this system gives no random numbers".into()))?;
    Ok(format!("# {}\n{}", hex::encode(salt), yaml::print_stream(plain.expose())).into())
}

/// Those of both variables, as sops takes them.
fn keys() -> Result<Keys, String> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let inline = variable(KEY).map(|text| (KEY, text.into_encoded_bytes()));
    // The path is not shown, as it may be the key itself, set in the wrong variable.
    let file = variable(KEY_FILE).map(std::fs::read).transpose();
    let file = file.map_err(|error| format!("the file that {KEY_FILE} names cannot be read: {error}"))?;
    let (mut text, mut keys) = (String::new(), Keys::default());
    for (place, bytes) in inline.into_iter().chain(file.map(|bytes| (KEY_FILE, bytes))) {
        // The newest text comes first, so that an error counts its lines.
        text.insert_str(0, &(yaml::decode(&bytes).map_err(|_| format!("{place} is not text"))? + "\n"));
        keys = Keys::parse(&text).map_err(|error| format!("in {place}, {}; {}", error.message, error.fix))?;
    }
    Ok(keys)
}
