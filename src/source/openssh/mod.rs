//! OpenSSH's two lists of trusted keys. Both are read afresh for each decision, so editing them needs no restart.

pub mod allowed_signers;
pub mod known_hosts;

/// Whether `name` matches one of the patterns, and none of those that start with `!`.
fn matches_list<'a>(patterns: impl IntoIterator<Item = &'a str>, name: &str) -> bool {
    let mut matched = false;
    for pattern in patterns {
        match pattern.strip_prefix('!') {
            Some(excluded) if matches(excluded, name) => return false,
            Some(_) => {}
            None => matched |= matches(pattern, name),
        }
    }
    matched
}

/// `*` stands for any run of characters, and `?` for one.
fn matches(pattern: &str, name: &str) -> bool {
    let mut rest = pattern.chars();
    let mut ends = name.char_indices().map(|(at, _)| at).chain([name.len()]);
    match rest.next() {
        None => name.is_empty(),
        Some('*') => ends.any(|at| matches(rest.as_str(), &name[at..])),
        Some(wanted) => {
            name.strip_prefix(|c| wanted == '?' || wanted == c).is_some_and(|name| matches(rest.as_str(), name))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exclusion_beats_a_wildcard() {
        let allows = |name| matches_list("*.example.com,g?t,!old.*".split(','), name);
        assert_eq!(["a.example.com", "git", "gét"].map(allows), [true; 3]);
        assert_eq!(["old.example.com", "example.com", "gt", "gits", ""].map(allows), [false; 5]);
    }
}
