//! Bytes to text, for the encodings that editors and shells save.

use super::{Fault, MAX_BYTES, Position};

/// Reads UTF-8 or UTF-16, with or without a byte order mark. Every line ending becomes `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, Fault> {
    if bytes.len() > MAX_BYTES {
        let message = format!("the file is larger than the limit of {} MiB", MAX_BYTES >> 20);
        return Err(Fault::new("limit", Position::START, message, "split it into several labs"));
    }
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes),
        _ => str::from_utf8(bytes)
            .map(str::to_owned)
            .map_err(|error| undecodable(&String::from_utf8_lossy(&bytes[..error.valid_up_to()]))),
    }?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    // The parser takes a NUL for the end of the file, and would silently drop what follows.
    match text.find('\0') {
        Some(end) => Err(undecodable(&text[..end])),
        None => Ok(text),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Fault> {
    let (pairs, odd_byte) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| undecodable(&text))?);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(undecodable(&text)) }
}

fn undecodable(good_start: &str) -> Fault {
    let line = good_start.matches('\n').count() + 1;
    let column = good_start.chars().rev().take_while(|&c| c != '\n').count() + 1;
    let at = Position { line, column, width: 1 };
    Fault::new("encoding", at, "the file is not UTF-8 or UTF-16 text", "save it as UTF-8")
}
