//! Reading and printing YAML.
//!
//! serde_yaml reads what programs write. What users write and what we print goes through serde-saphyr and its
//! parser, which keep positions and quote the words that kubectl's YAML 1.1 would turn into booleans.

mod compat;
mod encoding;
mod parse;
mod tree;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use encoding::{decode, decode_any_size};
pub use parse::{Fault, MAX_BYTES, MAX_DEPTH, parse, parse_documents, parse_documents_unmerged};
pub use tree::{Content, Entry, Node, Position};

/// Reads one document that is not a user's manifest: a template, or a static pod's manifest in a live cluster.
pub fn read<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_yaml::from_str(text).map_err(|error| error.to_string())
}

/// One document, without a leading `---`.
pub fn print(value: &Value) -> String {
    let options = serde_saphyr::ser_options! {
        folded_wrap_chars: usize::MAX,
        min_fold_chars: usize::MAX,
        prefer_block_scalars: !has_block_starting_with_tab(value),
    };
    // JSON is YAML too, so the fallback is only less pretty.
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|_| format!("{value}\n"))
}

/// Several documents, each after a `---`.
pub fn print_stream(documents: &[Value]) -> String {
    documents.iter().map(|document| format!("---\n{}", print(document))).collect()
}

/// libyaml, and so kubectl and Helm, take such a tab for bad indentation.
fn has_block_starting_with_tab(value: &Value) -> bool {
    match value {
        Value::String(text) => text.trim_start_matches([' ', '\n']).starts_with('\t'),
        Value::Array(items) => items.iter().any(has_block_starting_with_tab),
        Value::Object(entries) => entries.values().any(has_block_starting_with_tab),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn words_that_yaml_1_1_would_convert_are_quoted() {
        for word in ["yes", "no", "on", "y", "1_000", "0700", "1.30", "1e3", "", "null", "~"] {
            let printed = print(&json!({"key": word}));
            assert!(printed.contains(['"', '\'']), "{word} was printed as {printed}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded(2048))]

        #[test]
        fn printed_text_reads_back_unchanged(text in r#"[ a-c0-1:#\n\t'"{}\[\]|>&*!%@`\\,?é\r-]{0,12}"#) {
            let value = json!({"key": text, "list": [text, {&text: text}]});
            prop_assert_eq!(read::<serde_json::Value>(&print(&value)), Ok(value));
        }
    }
}
