//! Where Proxmox is and how to prove who we are. These come from the environment, never from a manifest.

use std::fs::File;
use std::path::PathBuf;

use url::Url;

use super::{Error, Trust};
use crate::base::secret::{Open, Secret};
use crate::base::text::list;
use crate::model::proxmox::rights::is_token_id;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Nodes of one cluster, tried in order.
    pub urls: Vec<String>,
    pub token_id: String,
    pub secret: Secret,
    pub trust: Trust,
}

const OPEN: Open = |path| Ok(Box::new(File::open(path)?));

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Settings {
    pub fn from_env(insecure: bool) -> Result<Self, Error> {
        let file = variable("PROXMOX_SECRET_FILE").map(|file| (file.into(), OPEN));
        let secret = Secret::new("PROXMOX_SECRET", variable("PROXMOX_SECRET"), file);
        let has_secret = secret.has_file() || secret.value().is_some();
        let (Some(urls), Some(token_id), true) = (variable("PROXMOX_URL"), variable("PROXMOX_TOKEN"), has_secret)
        else {
            let unset = ["PROXMOX_URL", "PROXMOX_TOKEN"].into_iter().filter(|name| variable(name).is_none());
            return Err(Error::Unconfigured(list(unset.chain((!has_secret).then_some("PROXMOX_SECRET")))));
        };
        let stated = variable("PROXMOX_FINGERPRINT");
        let fingerprints = stated.iter().flat_map(|all| all.split(',')).map(str::parse).collect::<Result<_, _>>();
        let fingerprints = fingerprints.map_err(|why| Error::Settings(format!("PROXMOX_FINGERPRINT: {why}")))?;
        let ca_file = variable("PROXMOX_CA_FILE").map(PathBuf::from);
        Ok(Self {
            urls: urls.split(',').map(str::trim).filter(|url| !url.is_empty()).map(str::to_owned).collect(),
            token_id,
            secret,
            trust: Trust { insecure, ca_file, directory: None, fingerprints },
        })
    }

    /// The first URL, without the API's own path.
    pub fn base_url(&self) -> Result<String, Error> {
        let first = self.roots()?.into_iter().next().map(String::from).unwrap_or_default();
        Ok(first.trim_end_matches("/api2/json").to_owned())
    }

    /// Each URL as the root of the API. Never empty.
    pub(super) fn roots(&self) -> Result<Vec<Url>, Error> {
        if self.urls.is_empty() {
            return Err(bad_url("holds no URL"));
        }
        self.urls.iter().map(|text| root(text)).collect()
    }

    /// The error does not repeat it: a secret may have been put in the wrong variable.
    pub(super) fn check_token_id(&self) -> Result<(), Error> {
        if !is_token_id(&self.token_id) {
            return Err(Error::Settings(
                "PROXMOX_TOKEN must be a token's ID alone, such as 'labform@pve!labform' (in single quotes, for the \
                 shell); its secret goes in PROXMOX_SECRET"
                    .to_owned(),
            ));
        }
        Ok(())
    }
}

fn bad_url(problem: &str) -> Error {
    Error::Settings(format!("PROXMOX_URL {problem}; write it as https://pve.example.org:8006"))
}

/// Takes a bare host, the address bar of the web interface, and a URL that ends in `/api2/json`.
pub(super) fn root(text: &str) -> Result<Url, Error> {
    let bare = !text.contains("://");
    let full = if bare { format!("https://{text}") } else { text.to_owned() };
    let mut url = Url::parse(&full).map_err(|error| bad_url(&format!("is not a URL ({error})")))?;
    if url.scheme() != "https" {
        return Err(bad_url("must use https, or the token would travel in the clear"));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(bad_url("must not hold a user or a password"));
    }
    if bare && url.port().is_none() && !text.contains(":443") {
        url.set_port(Some(8006)).ok();
    }
    let prefix = url.path().trim_end_matches('/').trim_end_matches("/api2/json").to_owned();
    url.set_path(&format!("{prefix}/api2/json"));
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_taken_as_people_paste_them() {
        for text in ["pve.example", "pve.example:8006", "https://pve.example:8006/#v1:0:18", "pve.example/api2/json/"] {
            assert_eq!(root(text).unwrap().as_str(), "https://pve.example:8006/api2/json", "{text}");
        }
        assert_eq!(root("https://proxy.example/pve/").unwrap().as_str(), "https://proxy.example/pve/api2/json");
        for text in ["http://pve.example:8006", "https://root:hunter2@pve.example", "https://", "pve.example:hunter2"] {
            assert!(!root(text).unwrap_err().to_string().contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn a_secret_in_the_wrong_variable_is_refused_and_not_repeated() {
        for token_id in ["a@pve!b=hunter2", "hunter2", "PVEAPIToken=a@pve!hunter2", "a@pve"] {
            let settings = Settings {
                urls: vec![],
                token_id: token_id.into(),
                secret: Secret::default(),
                trust: Trust::default(),
            };
            assert!(!settings.check_token_id().unwrap_err().to_string().contains("hunter2"), "{token_id}");
        }
    }
}
