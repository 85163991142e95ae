//! Credentials that are known by their own format, or by the URL or command that they are part of.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::by_name::is_literal;
use super::{is_computed, range_in, starts_with_hash};

/// How tokens, keys and password hashes start.
const PREFIXES: [&str; 14] = [
    "AGE-SECRET-KEY-",
    "ghp_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "tskey-",
    "$1$",
    "$2a$",
    "$2b$",
    "$2y$",
    "$5$",
    "$6$",
    "$apr1$",
    "$y$",
];
/// A shorter word is more likely `$1$2` in a script, or prose.
const SHORTEST_TOKEN: usize = 12;

pub fn spans(text: &str) -> Vec<Range<usize>> {
    let mut found = private_keys(text);
    let mut in_chpasswd = false;
    for line in text.lines() {
        let words = || line.split(|c: char| c.is_whitespace() || "\"'`".contains(c)).filter(|word| !word.is_empty());
        // Its input is on its own line, or on the lines that follow.
        let is_input = |word: &str| word.contains(':') || ["|", "true", "false"].contains(&&*word.to_lowercase());
        in_chpasswd = line.contains("chpasswd") || (in_chpasswd && words().all(is_input));
        let (mut previous, mut logs_in, mut has_user_flag) = ("", false, false);
        for word in words() {
            let argument = match previous {
                "Bearer" if is_computed(word) => None,
                "Bearer" if word.len() >= SHORTEST_TOKEN / 2 && !word.chars().all(char::is_alphabetic) => Some(word),
                "-p" | "password" if logs_in => Some(word),
                "-u" | "--user" if has_user_flag => after_colon(word),
                _ if in_chpasswd && !word.contains("://") => after_colon(word),
                _ => None,
            };
            found.extend(
                argument.into_iter().chain(prefixed(word)).chain(proxmox_token(word)).filter(|w| is_literal(w)),
            );
            found.extend(word.split("://").skip(1).filter_map(url_password));
            found.extend(word.split(|c: char| !is_base64(c)).filter(|run| encodes_credential(run)));
            logs_in = (logs_in || ["login", "sshpass"].contains(&word)) && !["&&", "|", "ssh"].contains(&word);
            has_user_flag |= word.ends_with("curl");
            previous = word;
        }
    }
    found.into_iter().map(|part| range_in(text, part)).collect()
}

/// The body of each PEM block, which may lack its last line.
fn private_keys(text: &str) -> Vec<&str> {
    let is_header = |part: &str| part.starts_with("BEGIN ") && part.contains("PRIVATE KEY");
    let pairs = text.split("-----").zip(text.split("-----").skip(1));
    pairs.filter(|(header, _)| is_header(header)).map(|(_, body)| body.trim()).filter(|body| is_literal(body)).collect()
}

fn after_colon(word: &str) -> Option<&str> {
    word.split_once(':').map(|(_, password)| password)
}

fn prefixed(word: &str) -> Option<&str> {
    if word.len() < SHORTEST_TOKEN || !word.contains(['$', '_', '-']) {
        return None;
    }
    let start = PREFIXES.iter().filter_map(|prefix| word.find(prefix)).min()?;
    let token = word[start..].trim_end_matches([',', ';', ')', ']', '}', '\\']);
    (token.len() >= SHORTEST_TOKEN && (!token.starts_with('$') || starts_with_hash(token))).then_some(token)
}

/// `user@realm!name=secret`.
fn proxmox_token(word: &str) -> Option<&str> {
    let (name, secret) = word.split_once('@')?.1.split_once('!')?.1.split_once('=')?;
    (!name.is_empty()).then(|| secret.trim_end_matches([',', ';', ')', ']', '}', '\\']))
}

/// The password in what follows `://`. One with a `/` in it makes the URL invalid, and is still a password.
fn url_password(rest: &str) -> Option<&str> {
    let (user, after_user) = rest.split_once(':').filter(|(user, _)| !user.contains(['/', '[']))?;
    let authority = after_user.split('/').next()?;
    let is_port = !user.is_empty() && authority.starts_with(|c: char| c.is_ascii_digit()) && {
        let after_digits = authority.trim_start_matches(|c: char| c.is_ascii_digit());
        after_digits.is_empty() || after_digits.starts_with([',', '?', '\\'])
    };
    let (password, _) = authority.rsplit_once('@').or_else(|| after_user.split_once('@').filter(|_| !is_port))?;
    is_literal(password).then_some(password)
}

fn is_base64(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '=')
}

fn encodes_credential(run: &str) -> bool {
    let decoded = (run.len() >= SHORTEST_TOKEN).then(|| BASE64_STANDARD.decode(run).ok()).flatten();
    decoded.and_then(|bytes| String::from_utf8(bytes).ok()).is_some_and(|text| !super::spans(&text).is_empty())
}
