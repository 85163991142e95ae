//! Credentials that are known by their name: `password: x`, `"token":"x"`, `API_KEY=x`, `--token x`.
//!
//! This reads the text in one pass and parses nothing, since a file with a syntax error must be masked too.

use std::collections::HashSet;
use std::ops::Range;

use super::{HARMLESS, NAMES, after_scheme, has_bgp_password, is_computed, range_in};

/// More endings for `NAMES` and `HARMLESS`, which are frozen.
const MORE_NAMES: [&str; 14] = [
    "accountkey",
    "amzsignature",
    "apikeys",
    "certificatekey",
    "encryptionkey",
    "licensekey",
    "masterkey",
    "passwordhash",
    "passwords",
    "pwd",
    "secretid",
    "sharedkey",
    "signingkey",
    "tokens",
];
const MORE_HARMLESS: [&str; 12] = [
    "chpasswd",
    "casecret",
    "certsecret",
    "cgipass",
    "compass",
    "configsecret",
    "fromsecret",
    "maxtokens",
    "proxypass",
    "pullsecret",
    "servertokens",
    "wsgipass",
];
const SWITCHES: [&str; 12] =
    ["", "true", "false", "yes", "no", "on", "off", "enabled", "disabled", "none", "null", "~"];
/// How many bytes to read ahead without moving on. The bound keeps the pass linear.
const LOOKAHEAD: usize = 1024;

pub fn is_credential(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_', '.'], "");
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    // By Helm's convention, `existing…` names a Secret or a key in one.
    (ends_in(&NAMES) || ends_in(&MORE_NAMES))
        && !(ends_in(&HARMLESS) || ends_in(&MORE_HARMLESS) || name.contains("existing"))
}

/// Not a switch, a file, a variable or a template.
pub fn is_literal(value: &str) -> bool {
    let value = value.trim();
    let is_file = value.starts_with('/')
        && value.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "/._-".contains(c));
    let is_variable = value
        .strip_prefix('$')
        .is_some_and(|name| name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_'));
    let is_switch = SWITCHES.iter().any(|word| value.eq_ignore_ascii_case(word));
    let is_passed_on = after_scheme(value).is_some_and(is_computed);
    value.len() > LOOKAHEAD || !(is_passed_on || is_file || is_variable || is_switch || is_placeholder(value))
}

fn is_placeholder(value: &str) -> bool {
    ["${", "$(", "{{", "<hidden"].iter().any(|start| value.starts_with(start))
}

pub fn spans(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    Scanner::new(text).named_values(&mut |span| spans.push(span));
    let alias = |span: &Range<usize>| text[span.clone()].strip_prefix('*');
    let aliases: HashSet<&str> = spans.iter().filter_map(alias).collect();
    if !aliases.is_empty() {
        let anchors = Scanner::new(text).anchored(&aliases, &mut spans);
        // Without an anchor of that name, it is a password that starts with `*`.
        spans.retain(|span| !alias(span).is_some_and(|name| anchors.contains(name)));
    }
    spans
}

/// What stands between a name and its value, which tells where an unquoted value ends.
#[derive(Clone, Copy, PartialEq)]
enum Separator {
    /// `name: two words`, `name = two words`.
    Spaced,
    /// `name=word`, `--name word`.
    Tight,
    /// `<name>text</name>`.
    Tag,
}

#[derive(Clone, Copy)]
struct Scanner<'a> {
    text: &'a str,
    at: usize,
    line_start: usize,
    /// Only indentation and list dashes precede `at` on its line.
    starts_line: bool,
    /// Brackets that are open on this line.
    brackets: usize,
}

/// A name, with the scanner at the start of its value.
struct Pair<'a> {
    name: &'a str,
    column: usize,
    starts_line: bool,
    separator: Separator,
    value: Scanner<'a>,
}

impl<'a> Scanner<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, at: 0, line_start: 0, starts_line: true, brackets: 0 }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn advance_to(&mut self, end: usize) {
        for (i, byte) in self.text.as_bytes()[self.at..end.max(self.at)].iter().enumerate() {
            match byte {
                b'\n' => (self.line_start, self.brackets) = (self.at + i + 1, 0),
                b'{' | b'[' => self.brackets += 1,
                b'}' | b']' => self.brackets = self.brackets.saturating_sub(1),
                _ => {}
            }
            self.starts_line = *byte == b'\n' || (self.starts_line && b" \t-".contains(byte));
        }
        self.at = end.max(self.at);
    }

    fn advance_to_rest(&mut self, rest: &str) {
        self.advance_to(self.text.len() - rest.len());
    }

    fn next_pair(&mut self) -> Option<Pair<'a>> {
        loop {
            self.advance_to(self.at + self.rest().find(is_name_char)?);
            let (name, start) = (leading_name(self.rest()), *self);
            self.advance_to(self.at + name.len());
            if let Some((separator, rest)) = start.separator(name) {
                let mut value = *self;
                value.advance_to_rest(rest);
                let column = start.at - start.line_start;
                return Some(Pair { name, column, starts_line: start.starts_line, separator, value });
            }
        }
    }

    /// The separator after the name that starts here, and the text after that.
    fn separator(&self, name: &str) -> Option<(Separator, &'a str)> {
        let (before, after) = (&self.text[..self.at], &self.rest()[name.len()..]);
        let unquoted = after.trim_start_matches(['\\', '"', '\'']);
        let is_quoted = unquoted.len() < after.len();
        let sign = skip_blanks(unquoted);
        if let Some(rest) = sign.strip_prefix(':') {
            // Not `repository/token:1.2` or `auth:8080`.
            let lacks_space = !before.ends_with(['/', ':', '@']) && !name.ends_with("auth") && !rest.starts_with("//");
            let is_pair = is_quoted || rest.is_empty() || rest.starts_with(char::is_whitespace) || lacks_space;
            return is_pair.then(|| (Separator::Spaced, skip_blanks(rest)));
        }
        if let Some(rest) = sign.strip_prefix('=') {
            let is_spaced = sign.len() < unquoted.len();
            return match rest.strip_prefix("= ") {
                Some(_) => None,
                None if is_spaced => Some((Separator::Spaced, skip_blanks(rest))),
                None => Some((Separator::Tight, rest)),
            };
        }
        if before.ends_with('<') {
            return after.strip_prefix('>').map(|rest| (Separator::Tag, rest));
        }
        if name.starts_with("--") {
            // The value may be the next item of a list, or follow a line continuation.
            let next = unquoted.trim_start_matches([',', ' ', '\t', '\\']);
            let next = match next.strip_prefix('\n') {
                Some(line) if unquoted.len() == after.len() && after.starts_with(" \\") => skip_blanks(line),
                Some(line) => skip_blanks(line).strip_prefix("- ")?,
                None => next,
            };
            let is_value = !next.trim_start_matches(['"', '\'']).starts_with(['-', '|', '&', '<', '>', ';', ']', '`']);
            return (is_value && next.len() < unquoted.len()).then_some((Separator::Tight, next));
        }
        // A line of two words, as in keepalived.conf and .netrc. `passwd root` is a command.
        let is_setting = self.starts_line && !is_quoted && sign.len() < after.len() && !["passwd", "-"].contains(&name);
        let is_last_word = || ends_line(sign.trim_start_matches(|c: char| !c.is_whitespace()));
        (is_setting && is_last_word()).then_some((Separator::Tight, sign))
    }

    fn named_values(mut self, found: &mut impl FnMut(Range<usize>)) {
        // The key `value` is named by a `name` or `path` beside it, or by its parent. This is the name, and the
        // column left of which it no longer applies.
        let mut label: Option<(&str, usize)> = None;
        let mut unlabelled: Option<Pair> = None;
        let mut in_references = false;
        while let Some(pair) = self.next_pair() {
            label = label.filter(|(_, column)| !pair.starts_line || pair.column >= *column);
            unlabelled = unlabelled.filter(|value| !pair.starts_line || pair.column >= value.column);
            let name = match pair.name {
                "name" | "path" => {
                    let name = pair.first_word();
                    let is_sibling = |value: &Pair| {
                        let between = &self.text[value.value.at..self.at];
                        !between.contains("- ")
                            && !between.contains('}')
                            && (!pair.starts_line || value.column == pair.column)
                    };
                    let value = unlabelled.take().filter(is_sibling);
                    label = value.is_none().then_some((name, if pair.starts_line { pair.column } else { 0 }));
                    value.and_then(|value| value.credential(name)).into_iter().for_each(&mut *found);
                    continue;
                }
                "value" => label.take().map_or("", |label| label.0),
                // The names of Secrets, as a manifest gives them.
                "secret" if in_references => continue,
                name => name,
            };
            in_references = ["resources", "contentFrom"].contains(&pair.name)
                || (in_references && ["configMap", "key", "encoding"].contains(&pair.name));
            if let Some(span) = pair.credential(name) {
                self.advance_to(span.end);
                found(span);
            } else if pair.name == "value" {
                unlabelled = Some(pair);
            } else if (ends_line(pair.value.rest()) || pair.value.rest().starts_with('{')) && is_credential(name) {
                label = Some((name, if pair.starts_line { pair.column + 1 } else { 0 }));
            }
        }
    }

    /// Adds the values of these anchors to `spans`, and returns the anchors that exist.
    fn anchored(mut self, wanted: &HashSet<&str>, spans: &mut Vec<Range<usize>>) -> HashSet<&'a str> {
        let mut defined = HashSet::new();
        while let Some(sign) = self.rest().find('&') {
            self.advance_to(self.at + sign + 1);
            let name = leading_name(self.rest());
            if wanted.contains(name) {
                defined.insert(name);
                self.advance_to_rest(skip_blanks(&self.rest()[name.len()..]));
                let column = if self.brackets == 0 { indentation(&self.text[self.line_start..]) } else { 0 };
                let pair = Pair { name, column, starts_line: true, separator: Separator::Spaced, value: self };
                if let Some(span) = pair.span().filter(|span| is_literal(&self.text[span.clone()])) {
                    self.advance_to(span.end);
                    spans.push(span);
                }
            }
        }
        defined
    }
}

impl<'a> Pair<'a> {
    fn first_word(&self) -> &'a str {
        let text = lookahead(self.value.rest()).trim_start_matches(['\\', '"', '\'']);
        text.split(|c| !is_name_char(c) && c != '/').next().unwrap_or_default()
    }

    /// The value, if it is a credential under this name.
    fn credential(&self, name: &str) -> Option<Range<usize>> {
        let text = self.value.text;
        match name {
            "bgp_peers" => {
                let word = lookahead(self.value.rest()).split_whitespace().next()?;
                word.split(',').any(has_bgp_password).then(|| self.span())?
            }
            _ if is_credential(name) => self.span().filter(|span| is_literal(&text[span.clone()])),
            _ => None,
        }
    }

    /// The value without its quotes, unless it is a map.
    fn span(&self) -> Option<Range<usize>> {
        let text = self.value.text;
        let mut rest = self.value.rest();
        let is_yaml = self.separator == Separator::Spaced;
        while is_yaml && (rest.starts_with("!!") || rest.starts_with('&')) {
            let after = rest[1..].trim_start_matches(|c| is_name_char(c) || c == '!');
            if !after.starts_with(' ') && (!ends_line(after) || self.nested_lines(after).is_empty()) {
                break;
            }
            rest = skip_blanks(after);
        }
        let quote = ["\"", "'", "\\\""].into_iter().find(|quote| rest.starts_with(quote));
        let after_indicator =
            rest.strip_prefix(['|', '>']).map(|rest| rest.trim_start_matches(['+', '-', '1', '2', '4']));
        let value = match quote {
            Some(quote) => self.quoted(&rest[quote.len()..], quote),
            None if is_placeholder(rest) => return None,
            None if is_yaml && after_indicator.is_some_and(ends_line) => self.nested_lines(rest),
            None if is_yaml && ends_line(rest) => {
                let first = lookahead(rest).lines().skip(1).find(|line| !ends_line(line))?;
                if starts_map(first.trim_start_matches([' ', '-'])) { return None } else { self.nested_lines(rest) }
            }
            None if rest.starts_with(['{', '[']) && starts_map(rest) => return None,
            None if rest.starts_with('[') => &rest[1..rest.find(']').unwrap_or(rest.len())],
            None => self.unquoted(rest),
        };
        let value = value.trim();
        (!value.is_empty()).then(|| range_in(text, value))
    }

    /// Up to the closing quote. Without one, to the end of the line and of the lines nested under it.
    fn quoted(&self, inner: &'a str, quote: &str) -> &'a str {
        let mut chars = inner.char_indices();
        while let Some((i, c)) = chars.next() {
            let rest = &inner[i..];
            if let Some(length) = template_length(rest) {
                chars.nth(rest[..length].chars().count() - 2);
            } else if quote == "'" && rest.starts_with("''") {
                chars.next();
            } else if rest.strip_prefix(quote).is_some_and(ends_value) {
                return &inner[..i];
            } else if c == '\\' && quote == "\"" {
                chars.next();
            } else if c == '\n' && !self.continues(&rest[1..]) {
                return &inner[..i];
            }
        }
        inner
    }

    fn unquoted(&self, rest: &'a str) -> &'a str {
        let in_brackets = self.value.brackets > 0;
        if self.starts_line && !in_brackets && self.separator == Separator::Spaced {
            let line = rest.split('\n').next().unwrap_or_default();
            let nested = self.nested_lines(&rest[line.len()..]);
            // A nested key is a mistake in the indentation, and no part of the value.
            return match line.split_once(" #") {
                None if !nested.is_empty() && !starts_map(nested) => &rest[..line.len() + 1 + nested.len()],
                None => line,
                Some((value, _)) => value,
            };
        }
        let mut skip_to = 0;
        let end = rest.char_indices().find(|&(i, c)| {
            let after = &rest[i + c.len_utf8()..];
            skip_to = skip_to.max(template_length(&rest[i..]).map_or(0, |length| i + length));
            i >= skip_to
                && match c {
                    '\n' => true,
                    '<' => self.separator == Separator::Tag,
                    ' ' | '\t' => self.separator == Separator::Tight,
                    '"' | '\'' | '`' => ends_value(after),
                    '\\' => after.starts_with('n') || after.strip_prefix('"').is_some_and(ends_value),
                    ',' | '}' | ']' => in_brackets && ends_value(after),
                    _ => false,
                }
        });
        &rest[..end.map_or(rest.len(), |(i, _)| i)]
    }

    /// The lines after the current one that belong to this key.
    fn nested_lines(&self, rest: &'a str) -> &'a str {
        let below = lookahead(rest).find('\n').map_or("", |end| &rest[end + 1..]);
        let lines = below.split_inclusive('\n').take_while(|line| self.continues(line));
        below[..lines.map(str::len).sum()].trim_end()
    }

    fn continues(&self, line: &str) -> bool {
        let (depth, content) = (indentation(line), skip_blanks(line));
        let column =
            if self.starts_line { self.column } else { indentation(&self.value.text[self.value.line_start..]) };
        let is_own_item = depth == column && content.starts_with("- ") && ends_line(self.value.rest());
        depth > column || content.starts_with('\n') || is_own_item
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

fn leading_name(text: &str) -> &str {
    &text[..text.find(|c| !is_name_char(c)).unwrap_or(text.len())]
}

fn lookahead(text: &str) -> &str {
    &text[..text.floor_char_boundary(LOOKAHEAD)]
}

fn skip_blanks(text: &str) -> &str {
    text.trim_start_matches([' ', '\t', '\r', '\u{a0}'])
}

fn indentation(line: &str) -> usize {
    let line = lookahead(line);
    line.len() - skip_blanks(line).len()
}

/// Whether at most a comment is left on the line.
fn ends_line(rest: &str) -> bool {
    let rest = skip_blanks(rest);
    rest.is_empty() || rest.starts_with('\n') || rest.starts_with("# ")
}

fn ends_value(after: &str) -> bool {
    after.chars().next().is_none_or(|c| c.is_whitespace() || ",;)]}\\\"'`".contains(c))
}

/// Whether the text starts with a key, perhaps inside brackets, or with empty brackets.
fn starts_map(text: &str) -> bool {
    let text = lookahead(text).trim_start_matches(|c: char| c.is_whitespace() || "{[\\".contains(c));
    let after_key = text.trim_start_matches(|c| is_name_char(c) || "/<\\\"'".contains(c));
    let is_key = after_key.strip_prefix(':').is_some_and(|rest| ends_value(rest) || text.starts_with('"'));
    is_key || text.is_empty() || text.starts_with(['}', ']']) || text.starts_with("# ")
}

/// Rendering writes a brace as a template expression, such as `{{ "{{" }}`, whose quotes and spaces end nothing.
fn template_length(text: &str) -> Option<usize> {
    text.starts_with("{{ ").then(|| lookahead(text).find(" }}").map(|end| end + 3))?
}
