//! Bytes to text, for the encodings that editors and shells save.

use encoding_rs::UTF_8;

use super::{Fault, MAX_BYTES, Position, compat};

/// Reads UTF-8 or UTF-16, with or without a byte order mark. Every line ending becomes `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, Fault> {
    if bytes.len() > MAX_BYTES {
        let message = format!("the file is larger than the limit of {} MiB", MAX_BYTES >> 20);
        return Err(Fault::new("limit", Position::START, message, "split it into several labs"));
    }
    decode_any_size(bytes)
}

/// For a caller with a limit of its own.
pub fn decode_any_size(bytes: &[u8]) -> Result<String, Fault> {
    let (text, _, is_malformed) = compat::unmarked_utf16(bytes).unwrap_or(UTF_8).decode(bytes);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    // The parser takes a NUL for the end of the file, and would silently drop what follows.
    match text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(end) => Err(undecodable(&text[..end])),
        None => Ok(text),
    }
}

fn undecodable(good_start: &str) -> Fault {
    let line = good_start.matches('\n').count() + 1;
    let column = good_start.chars().rev().take_while(|&c| c != '\n').count() + 1;
    let at = Position { line, column, width: 1 };
    Fault::new("encoding", at, "the file is not UTF-8 or UTF-16 text", "save it as UTF-8")
}
