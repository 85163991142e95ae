//! Finds and hides what looks like a credential.

mod by_format;
mod by_name;
#[cfg(test)]
mod tests;

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub use self::by_name::{is_credential, is_literal as is_literal_value};
use super::path::Path;

pub const HIDDEN: &str = "<hidden>";

/// How the name of a credential ends, in lower case and without separators.
const NAMES: [&str; 16] = [
    "accesskey",
    "apikey",
    "auth",
    "authkey",
    "authorization",
    "credentials",
    "keydata",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "psk",
    "secret",
    "secretkey",
    "token",
];
/// Names that end so, but are a setting or hold the name of a Kubernetes Secret.
const HARMLESS: [&str; 7] =
    ["bypass", "credentialssecret", "existingsecret", "imagepullsecret", "nopasswd", "oauth", "tlssecret"];
const MARKERS: [(&str, &str); 16] = [
    ("PRIVATE KEY", "a private key"),
    ("AGE-SECRET-KEY-", "a private key"),
    ("$1$", "a password hash"),
    ("$2a$", "a password hash"),
    ("$2b$", "a password hash"),
    ("$2y$", "a password hash"),
    ("$5$", "a password hash"),
    ("$6$", "a password hash"),
    ("$y$", "a password hash"),
    ("chpasswd", "a password"),
    ("Bearer ", "a token"),
    ("PVEAPIToken=", "a token"),
    ("ghp_", "a token"),
    ("github_pat_", "a token"),
    ("glpat-", "a token"),
    ("tskey-", "a token"),
];
const NAMED: &str = "a password or a token";

/// The text with each credential's value replaced by `<hidden>`. It may be YAML, JSON, a flag, a URL or a script,
/// and need not be valid.
pub fn masked(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut from = 0;
    for span in spans(text) {
        shown.extend([&text[from..span.start], HIDDEN]);
        from = span.end;
    }
    shown + &text[from..]
}

/// The bytes that `masked` hides, in order and without overlaps.
pub fn spans(text: &str) -> Vec<Range<usize>> {
    let mut spans = by_name::spans(text);
    spans.extend(by_format::spans(text));
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    spans
}

/// Each place that seems to hold one, and what it is in a few words.
pub fn find(value: &Value) -> Vec<(Path, &'static str)> {
    let mut found = Vec::new();
    scan(value, &Path::root(), &mut found);
    found
}

fn scan(value: &Value, path: &Path, found: &mut Vec<(Path, &'static str)>) {
    match value {
        Value::String(text) => found.extend(written_out(text).map(|what| (path.clone(), what))),
        Value::Array(items) => items.iter().enumerate().for_each(|(i, item)| scan(item, &path.join(i), found)),
        Value::Object(entries) => {
            let mut parents = path.segments().iter().rev().take(2);
            let is_reference = parents.any(|key| key == "contentFrom" || key == "resources");
            for (key, inner) in entries {
                // `{name: …, value: …}` and `{op: add, path: …, value: …}` name their value.
                let label =
                    [&value["name"], &value["path"]].into_iter().find_map(Value::as_str).filter(|_| key == "value");
                // As `configSecret` and `caSecret` do.
                let names_a_secret = key.ends_with("Secret") && !is_credential(key);
                let is_named = is_credential_name(label.unwrap_or(key))
                    && !is_reference
                    && !names_a_secret
                    && value["op"] != "test";
                let what = match inner.as_str() {
                    Some(content) if key == "content" && value["encoding"].is_string() => in_encoded(content),
                    Some(text) if is_named && is_literal(text) => Some(NAMED),
                    None if is_named && inner.is_number() => Some(NAMED),
                    _ => {
                        scan(inner, &path.join(key), found);
                        None
                    }
                };
                found.extend(what.map(|what| (path.join(key), what)));
            }
        }
        _ => {}
    }
}

/// As `in_text`, but a script may pass on a token from a variable, and may join its arguments as in `$1$2`.
fn written_out(text: &str) -> Option<&'static str> {
    let what = in_text(text)?;
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(next) = rest.chars().next() {
        let (skipped, put) = match after_scheme(rest) {
            Some(token) if is_computed(token) => (rest.len() - token.len(), "$X"),
            _ if next == '$' && rest[1..].starts_with(|c: char| c.is_ascii_digit()) && !starts_with_hash(rest) => {
                (1, "$X")
            }
            _ => (next.len_utf8(), &rest[..next.len_utf8()]),
        };
        plain.push_str(put);
        rest = &rest[skipped..];
    }
    (in_text(&plain).is_some() || !spans(text).is_empty()).then_some(what)
}

/// What follows the scheme of an `Authorization` header.
fn after_scheme(text: &str) -> Option<&str> {
    ["Bearer ", "Basic ", "token ", "PVEAPIToken="].into_iter().find_map(|scheme| text.strip_prefix(scheme))
}

/// Whether a shell or a template fills it in.
fn is_computed(token: &str) -> bool {
    token.starts_with(['$', '`']) || token.starts_with("{{")
}

/// A password hash has an ID, a salt and a digest, each after a `$`.
fn starts_with_hash(text: &str) -> bool {
    let is_digest =
        |part: &str| part.chars().take_while(|c| c.is_ascii_alphanumeric() || "./".contains(*c)).count() > 6;
    let word = text[..text.floor_char_boundary(256)].split(char::is_whitespace).next().unwrap_or_default();
    word.split('$').skip(3).any(is_digest)
}

fn in_encoded(content: &str) -> Option<&'static str> {
    let bytes = BASE64_STANDARD.decode(content.split_whitespace().collect::<String>()).ok();
    match bytes.and_then(|bytes| String::from_utf8(bytes).ok()) {
        Some(text) => written_out(&text),
        None => Some("encoded content that cannot be checked"),
    }
}

fn is_credential_name(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_'], "");
    NAMES.iter().any(|ending| name.ends_with(ending)) && !HARMLESS.iter().any(|ending| name.ends_with(ending))
}

/// Not a switch, a variable or a file.
fn is_literal(value: &str) -> bool {
    let is_switch = ["", "true", "false", "yes", "no", "none", "null", "~"].contains(&value.to_lowercase().as_str());
    let is_variable =
        value.strip_prefix('$').is_some_and(|rest| rest.starts_with(|c: char| c.is_uppercase() || "{(".contains(c)));
    !is_switch && !is_variable && !value.starts_with(['/', '{'])
}

/// What kind of credential the text seems to hold. Step digests in saved plans depend on the answer, so it is frozen.
pub fn in_text(text: &str) -> Option<&'static str> {
    if let Some((_, what)) = MARKERS.iter().find(|(marker, _)| text.contains(marker)) {
        return Some(what);
    }
    let has_login = |rest: &str| {
        let authority = rest.split(['/', ' ', '\n']).next().unwrap_or_default();
        authority.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'))
    };
    if text.split("://").skip(1).any(has_login) {
        return Some("a password in a URL");
    }
    let spaced = text.replace(['"', '\''], "").replace('=', " = ").replace(": ", " = ").replace(":\n", " = \n");
    let words: Vec<&str> =
        spaced.split(|c: char| c.is_whitespace() || "{},".contains(c)).filter(|w| !w.is_empty()).collect();
    (0..words.len()).find_map(|i| match words[i..] {
        ["bgp_peers", "value", "=", ..] | ["bgp_peers", "=", ..] => {
            let peers = words[i + 2..].iter().skip_while(|word| **word == "=").take_while(|word| word.contains(':'));
            peers.into_iter().any(|peer| has_bgp_password(peer)).then_some("a BGP password")
        }
        // An empty value, followed by the next item of a list.
        [_, "value", "=", "-", ..] => None,
        [name, "=", value, ..] | [name, "value", "=", value, ..] if is_credential_name(name) => {
            (is_literal(value) && value != "$").then_some(NAMED)
        }
        [flag, value, ..] if flag.starts_with("--") && is_credential_name(flag) && !value.starts_with('-') => {
            is_literal(value).then_some(NAMED)
        }
        // JSON without spaces.
        [pair, ..] => {
            pair.split_once(':').filter(|(name, value)| is_credential_name(name) && is_literal(value)).map(|_| NAMED)
        }
        [] => None,
    })
}

/// A peer is `address:AS:password:multihop`.
fn has_bgp_password(peer: &str) -> bool {
    let after_address = peer.split_once("]:").or(peer.split_once(':')).map_or("", |(_, rest)| rest);
    after_address.split(':').nth(1).is_some_and(|password| !password.is_empty())
}

/// Where a slice of `text` lies in it.
fn range_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}
