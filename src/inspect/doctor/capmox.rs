//! CAPMOX's credentials for Proxmox: it makes the VMs, with labform's token or one of its own.

use super::prerequisites::UP;
use super::{Inputs, with_commands};
use crate::base::text::list;
use crate::model::checkup::{CAPMOX, Controller, Credentials, Finding, Management};
use crate::model::proxmox::rights::{Role, quoted};

pub fn check(inputs: &Inputs<'_>) -> Vec<Finding> {
    let (Ok(management), true) = (&inputs.management, inputs.needs_proxmox()) else { return Vec::new() };
    let ca_file = inputs.ca_file.as_deref();
    let secret = inputs.desired.and_then(|desired| {
        Some(Secret {
            ca_file,
            namespace: &desired.namespace,
            name: desired.proxmox.as_ref()?.credentials_secret.as_ref()?,
        })
    });
    let manager = management.controllers.as_ref().ok().and_then(|controllers| controllers.get(CAPMOX));
    let mut findings = match (&management.manager_credentials, manager, secret) {
        (Ok(Some(credentials)), Some(manager), _) => of_manager(manager, credentials, secret, ca_file),
        (_, _, Some(secret)) => of_secret(management, secret, inputs.management_vm().is_some()),
        (Err(reason), _, None) => vec![Finding::unknown("capmox-credentials", format!("its credentials: {reason}"))],
        (Ok(_), Some(_), None) => {
            let secret =
                Secret { ca_file, namespace: inputs.desired.map_or("default", |lab| &lab.namespace), name: "capmox" };
            let fix = with_authority(
                "set `proxmox.credentialsSecret: capmox` in the lab, and run:",
                &[secret.create()],
                ca_file,
            );
            vec![Finding::error("capmox-credentials", "it has no credentials for Proxmox", fix)]
        }
        (Ok(_), None, None) => Vec::new(),
    };
    findings.extend(management.capmox_credentials().and_then(|credentials| token(inputs, credentials)));
    findings
}

#[derive(Clone, Copy)]
struct Secret<'a> {
    namespace: &'a str,
    name: &'a str,
    ca_file: Option<&'a str>,
}

/// Without a file, labform itself relies on the system's authorities or checks nothing.
fn authority(ca_file: Option<&str>) -> String {
    ca_file.map_or("pve-root-ca.pem".to_owned(), quoted)
}

impl Secret<'_> {
    fn create(self) -> String {
        self.set(&format!(
            "--from-literal=url=\"$PROXMOX_URL\" --from-literal=token=\"$PROXMOX_TOKEN\" \
             --from-literal=secret=\"$PROXMOX_SECRET\" {}",
            self.tls_keys()
        ))
    }

    fn tls_keys(self) -> String {
        format!("--from-literal=insecure=false --from-file=root_ca={}", authority(self.ca_file))
    }

    /// Sets these keys and leaves the others, whether or not the Secret exists.
    fn set(self, keys: &str) -> String {
        let Secret { namespace, name, .. } = self;
        format!(
            "kubectl -n {namespace} create secret generic {name} {keys} --dry-run=client -o yaml | \
             kubectl apply --server-side --force-conflicts --field-manager=labform-doctor -f -"
        )
    }
}

fn of_manager(
    manager: &Controller,
    credentials: &Credentials,
    secret: Option<Secret<'_>>,
    ca_file: Option<&str>,
) -> Vec<Finding> {
    let Controller { namespace, name, .. } = manager;
    let mut findings = Vec::new();
    if let Some(secret) = secret {
        let message = format!("its manager has credentials of its own, which override Secret {}", secret.name);
        let unset =
            format!("kubectl -n {namespace} set env deployment/{name} PROXMOX_URL- PROXMOX_TOKEN- PROXMOX_SECRET-");
        let fix = with_commands("remove `credentialsSecret`; or, if every cluster names a Secret, run:", &[unset]);
        findings.push(Finding::warning("capmox-credentials", message, fix));
    }
    let commands = [
        format!(
            "kubectl -n {namespace} create configmap proxmox-ca --from-file=pve-root-ca.pem={}",
            authority(ca_file)
        ),
        format!(
            "kubectl -n {namespace} patch deployment {name} -p '{}'",
            r#"{"spec":{"template":{"spec":{"volumes":[{"name":"proxmox-ca","configMap":{"name":"proxmox-ca"}}],"containers":[{"name":"manager","volumeMounts":[{"name":"proxmox-ca","mountPath":"/proxmox-ca"}],"env":[{"name":"SSL_CERT_DIR","value":"/proxmox-ca"},{"name":"PROXMOX_INSECURE","value":"false"}]}]}}}}"#
        ),
    ];
    findings.push(tls(credentials, "its manager runs with the default, PROXMOX_INSECURE=true", &commands, ca_file));
    findings
}

fn of_secret(management: &Management, secret: Secret<'_>, is_written_by_up: bool) -> Vec<Finding> {
    let Secret { namespace, name, ca_file } = secret;
    let unusable = |problem: String| {
        let fix = if is_written_by_up {
            with_commands("run:", &[UP.into()])
        } else {
            with_authority("run:", &[secret.create()], ca_file)
        };
        vec![Finding::error("capmox-credentials", format!("Secret {namespace}/{name} {problem}"), fix)]
    };
    match &management.lab_credentials {
        Err(reason) => vec![Finding::unknown("capmox-credentials", format!("Secret {namespace}/{name}: {reason}"))],
        Ok(None) => unusable("does not exist".to_owned()),
        Ok(Some(found)) if !found.missing_keys.is_empty() => unusable(format!("lacks {}", list(&found.missing_keys))),
        Ok(Some(found)) => {
            let cause = format!("Secret {namespace}/{name} does not say `insecure: \"false\"`");
            vec![tls(found, &cause, &[secret.set(&secret.tls_keys())], ca_file)]
        }
    }
}

fn with_authority(sentence: &str, commands: &[String], ca_file: Option<&str>) -> String {
    let copy = if ca_file.is_none() { "copy /etc/pve/pve-root-ca.pem from a node, then " } else { "" };
    with_commands(&format!("{copy}{sentence}"), commands)
}

fn tls(credentials: &Credentials, cause: &str, commands: &[String], ca_file: Option<&str>) -> Finding {
    if credentials.verifies_tls {
        return Finding::ok("capmox-tls", "it verifies Proxmox's certificate");
    }
    let fix = with_authority("run:", commands, ca_file);
    Finding::warning("capmox-tls", format!("CAPMOX will not verify TLS: {cause}"), fix)
}

fn token(inputs: &Inputs<'_>, credentials: &Credentials) -> Option<Finding> {
    let Some(token) = &credentials.token else {
        let fix = "it must be the ID alone, such as capmox@pve!capmox; the secret has a key of its own";
        let error = Finding::error("capmox-credentials", "its token is not a token's ID", fix);
        return credentials.missing_keys.is_empty().then_some(error);
    };
    let release = inputs.proxmox.as_ref().ok()?.observed()?.release;
    let rights = match inputs.capmox_rights.as_ref()? {
        Ok(rights) => rights,
        Err(reason) => {
            return Some(Finding::unknown("capmox-rights", format!("the rights of token {token}: {reason}")));
        }
    };
    let role = Role::capmox(release);
    let mut missing = rights.missing(role.privileges.clone());
    if missing.is_empty() {
        return Some(Finding::ok("capmox-rights", format!("token {token} has the rights that it needs")));
    }
    let fix = rights.remedy(&role, &missing);
    // A token that is confined to pools and single storages may well be enough; only trying would tell.
    let lack = rights.lack(&missing);
    missing.retain(|privilege| !rights.has_anywhere(privilege.name));
    Some(match &missing[..] {
        [] => Finding::warning("capmox-rights", format!("{lack}, though it has them on other paths"), fix),
        _ => Finding::error("capmox-rights", rights.lack(&missing), fix),
    })
}
