//! The age layer of a backup, and its keys. No message quotes a key, or anything that may be one.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path as FilePath;

use age::armor::ArmoredReader;
use age::{DecryptError, Decryptor, Encryptor, Recipient, pq, x25519};

use crate::backup::format::{MAX_BYTES, too_large};
use crate::base::age_keys::{self, SecretKey, is_secret};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::yaml;

const BEGINNINGS: [&str; 2] = ["age-encryption.org/", "-----BEGIN AGE ENCRYPTED FILE-----"];
/// Room for age's header and tags, and for base64.
const LARGEST_FILE: u64 = MAX_BYTES as u64 * 3 / 2;

/// Public keys, each of which opens a backup.
pub struct Recipients(Vec<Box<dyn Recipient + Send + Sync>>);

#[expect(deprecated, reason = "age 1.1, which Debian ships, makes no other keys than X25519")]
fn recipient(key: &str) -> Option<Box<dyn Recipient + Send + Sync>> {
    let classic = key.parse().ok().map(|key: x25519::Recipient| Box::new(key) as _);
    classic.or_else(|| key.parse().ok().map(|key: pq::Recipient| Box::new(key) as _))
}

/// What messages call a file. A person may have given the key itself in its place.
pub fn shown(file: &FilePath) -> String {
    let name = file.display().to_string();
    if is_secret(&name) { "the secret key that was given in place of a file".to_owned() } else { name }
}

impl Recipients {
    /// `flag` is where they came from.
    pub fn parse(keys: &[String], flag: &str) -> Result<Self, Diagnostic> {
        let parse = |(number, key): (usize, &String)| {
            let reason = match key.trim() {
                key if is_secret(key) => "is a secret key",
                key if key.starts_with("ssh-") => "is an SSH key",
                _ => "is not a whole age public key, which starts with `age1`",
            };
            recipient(key.trim()).ok_or_else(|| {
                let which = if keys.len() > 1 { format!("{flag} number {number}") } else { flag.to_owned() };
                Diagnostic::error("key-invalid", &Path::root(), format!("{which} {reason}"))
                    .with_fix("make a key with `age-keygen -o key.txt`, and give what `age-keygen -y key.txt` prints")
            })
        };
        let recipients = (1..).zip(keys).map(parse).collect::<Result<_, _>>().map(Self)?;
        if !keys.is_empty() && recipients.encrypt(&[]).is_err() {
            let message = format!("{flag} mixes post-quantum keys with classic ones, which age does not allow");
            return Err(Diagnostic::error("key-invalid", &Path::root(), message).with_fix("give keys of one kind"));
        }
        Ok(recipients)
    }

    pub fn encrypt(&self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let encryptor = Encryptor::with_recipients(self.0.iter().map(|key| &**key as _)).map_err(io::Error::other)?;
        let mut writer = encryptor.wrap_output(Vec::new())?;
        writer.write_all(plain)?;
        writer.finish()
    }
}

/// Whether these first bytes of a file are age's.
pub fn is_encrypted(start: &[u8]) -> bool {
    BEGINNINGS.iter().any(|beginning| start.starts_with(beginning.as_bytes()))
}

fn unreadable(file: &FilePath, error: &io::Error) -> Diagnostic {
    Diagnostic::error("unreadable", &Path::root(), format!("cannot read {}: {error}", shown(file)))
}

/// Up to one byte more than `limit`.
pub fn read_start(file: &FilePath, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(limit + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read_identities(file: &FilePath) -> Result<Vec<SecretKey>, Diagnostic> {
    let invalid = |reason: &str| {
        Diagnostic::error("key-invalid", &Path::root(), format!("{} {reason}", shown(file)))
            .with_fix("give --identity the file that `age-keygen` wrote, with its line AGE-SECRET-KEY-1…")
    };
    let bytes = read_start(file, yaml::MAX_BYTES as u64).map_err(|error| unreadable(file, &error))?;
    if is_encrypted(&bytes) {
        let fix = "give the backup first, and the key after --identity. For a key with a passphrase, use --identity <(age -d FILE)";
        return Err(invalid("is itself encrypted").with_fix(fix));
    }
    let text = yaml::decode(&bytes).map_err(|_| invalid("is not a small text file"))?;
    let parse =
        |(number, line)| age_keys::parse(line).map_err(|reason| invalid(&format!("has a line {number} that {reason}")));
    let identities: Vec<_> = age_keys::lines(&text).map(parse).collect::<Result<_, _>>()?;
    if identities.is_empty() { Err(invalid("holds no key")) } else { Ok(identities) }
}

/// The whole content, every byte of which has passed age's check.
pub fn decrypt(file: &FilePath, identity: &FilePath) -> Result<Vec<u8>, Diagnostic> {
    let (identities, name) = (read_identities(identity)?, shown(file));
    let invalid = |reason: &str, fix: &str| {
        Diagnostic::error("backup-invalid", &Path::root(), format!("{name} {reason}")).with_fix(fix)
    };
    let damaged = || invalid("is cut short or has been altered", "use another copy of it, or an earlier backup");
    if file.metadata().is_ok_and(|metadata| metadata.len() > LARGEST_FILE) {
        return Err(too_large(&name));
    }
    let bytes = read_start(file, LARGEST_FILE).map_err(|error| unreadable(file, &error))?;
    if !is_encrypted(&bytes) {
        let reason = if bytes.is_empty() { "is empty" } else { "is not encrypted with age" };
        return Err(invalid(reason, "name a file that `labform backup` or `watch` has written"));
    }
    let decryptor = Decryptor::new_buffered(BufReader::new(ArmoredReader::new(&bytes[..]))).map_err(|_| damaged())?;
    let reader = decryptor.decrypt(identities.iter().map(|key| &**key as _)).map_err(|error| match error {
        DecryptError::NoMatchingKeys => {
            let message = format!("no key in {} opens {name}, or the file's header has been altered", shown(identity));
            Diagnostic::error("key-wrong", &Path::root(), message)
                .with_fix("give the secret key of one of the recipients that the backup was made for")
        }
        _ => damaged(),
    })?;
    let mut plain = Vec::new();
    reader.take(MAX_BYTES as u64 + 1).read_to_end(&mut plain).map_err(|_| damaged())?;
    if plain.len() > MAX_BYTES { Err(too_large(&name)) } else { Ok(plain) }
}
