//! What `--git` names. Credentials inside a URL are split off here, so that nothing else can show them.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use secrecy::SecretString;
use url::Url;

use super::Error;

pub enum Location {
    /// An absolute path.
    Local(PathBuf),
    Remote(Box<Address>),
}

pub struct Address {
    /// Without a password, and for HTTP without a user, which is often a token.
    pub url: Url,
    /// The same, in the form that it was written in: `host:path` is relative to a home directory, and a URL is not.
    text: String,
    pub user: Option<SecretString>,
    pub password: Option<SecretString>,
}

impl Location {
    /// No error quotes `text`: in a mistyped URL there is no telling which part is the secret.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if text.contains("://") {
            return Self::from_url(text);
        }
        let host_end = text.find("]:").map(|at| at + 1).or_else(|| text.find(':'));
        match host_end.map(|at| text.split_at(at)) {
            Some((host, rest)) if !host.contains('/') => {
                let path = rest.strip_prefix(':').unwrap_or(rest).trim_start_matches('/');
                let url = Url::parse(&format!("ssh://{host}/{path}")).map_err(refuse)?;
                check(&url)?;
                if url.password().is_some() {
                    return Err(refuse("it has a password before the host"));
                }
                Ok(Self::Remote(Box::new(Address { url, text: text.into(), user: None, password: None })))
            }
            _ => Self::local(text.into()),
        }
    }

    fn from_url(text: &str) -> Result<Self, Error> {
        let mut url = Url::parse(text).map_err(refuse)?;
        match url.scheme() {
            "file" => return Self::local(url.to_file_path().map_err(|()| refuse("write file:///path"))?),
            "https" | "http" | "ssh" | "git" => check(&url)?,
            _ => return Err(refuse("its scheme is not https, http, ssh, git or file")),
        }
        let secret = |part: &str| {
            (!part.is_empty()).then(|| SecretString::from(percent_decode_str(part).decode_utf8_lossy().as_ref()))
        };
        let (mut user, password) = (None, url.password().and_then(secret));
        // Both setters fail only on a URL without a host.
        url.set_password(None).ok();
        if url.scheme() != "ssh" {
            user = secret(url.username());
            url.set_username("").ok();
        }
        Ok(Self::Remote(Box::new(Address { text: url.to_string(), url, user, password })))
    }

    fn local(path: PathBuf) -> Result<Self, Error> {
        match path.canonicalize() {
            Ok(path) => Ok(Self::Local(path)),
            Err(error) if path.to_string_lossy().contains('@') => Err(refuse(error)),
            Err(error) => Err(Error::Setting(format!("--git {}: {error}", path.display()))),
        }
    }
}

fn check(url: &Url) -> Result<(), Error> {
    if url.host().is_none() {
        Err(refuse("it has no host"))
    } else if url.path().contains('@') || url.query().is_some() || url.fragment().is_some() {
        // This is also what a password with a slash in it looks like.
        Err(refuse("it has `@`, `?` or `#` after the host; percent-encode that, and put a token in LABFORM_GIT_TOKEN"))
    } else {
        Ok(())
    }
}

fn refuse(reason: impl fmt::Display) -> Error {
    Error::Setting(format!(
        "--git is not a repository's location ({reason}): give https://host/path, user@host:path or a directory"
    ))
}

impl Address {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// In lower case, and without the brackets of an IPv6 address.
    pub fn host(&self) -> String {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_lowercase()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(address) => f.write_str(address.as_str()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_shown_without_its_credentials() {
        for (text, shown) in [
            ("https://me:hunter2@Git.Example.com:443/a/b.git", "https://git.example.com/a/b.git"),
            ("https://hunter2@example.com/a/b", "https://example.com/a/b"),
            ("ssh://git:hunter2@example.com:2222/a/b", "ssh://git@example.com:2222/a/b"),
            ("git@example.com:a/b.git", "git@example.com:a/b.git"),
            ("git@[2001:db8::1]:/srv/b.git", "git@[2001:db8::1]:/srv/b.git"),
            ("file:///", "/"),
        ] {
            assert_eq!(Location::parse(text).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_mistyped_url_is_refused_without_quoting_it() {
        for text in [
            "https://me:hunter2/x@example.com/a",
            "https://me:12/hunter2@example.com/a",
            "https://hunter2#x@example.com/a",
            "https://example.com/a?token=hunter2",
            "https//me:hunter2@example.com/a",
            "https:/me:hunter2@example.com/a",
            "htps://me:hunter2@example.com/a",
            "me:hunter2@example.com:a",
            "me:hunter2@[2001:db8::1]:a",
        ] {
            let message = Location::parse(text).err().expect(text).to_string();
            assert!(message.starts_with("--git is not") && !message.contains("hunter2"), "{message}");
        }
    }
}
