//! Content hashes. They name templates and are stored on live objects, so their form never changes.

use serde_json::Value;
use sha2::{Digest, Sha256};

/// The SHA-256, in hex, of the value as compact JSON with sorted keys.
pub fn of_json(value: &Value) -> String {
    // serde_json sorts keys unless a dependency turns on `preserve_order`; the test below would notice.
    of_bytes(value.to_string().as_bytes())
}

/// The SHA-256, in hex.
pub fn of_bytes(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_keys_does_not_matter() {
        let value = serde_json::json!({"b": 1, "a": [true]});
        assert_eq!(of_json(&value), of_bytes(br#"{"a":[true],"b":1}"#));
    }
}
