//! One `ENC[…]` value.

use aes_gcm::AesGcm;
use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use aes_gcm::aes::Aes256;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::error::DecryptError;

const START: &str = "ENC[AES256_GCM,";

/// Also true of a value that is cut short. Other tools write `ENC[` too, with other ciphers.
pub fn looks_encrypted(text: &str) -> bool {
    text.starts_with(START) || (text.starts_with("ENC[") && START.starts_with(text))
}

/// sops uses nonces of 32 bytes, where GCM's usual size is 12.
pub struct Cipher(AesGcm<Aes256, U32>);

impl Cipher {
    pub fn new(data_key: &[u8]) -> Result<Self, DecryptError> {
        AesGcm::new_from_slice(data_key).map(Self).map_err(|_| DecryptError::Altered)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Text,
    Number,
    Bool,
    Comment,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncryptedValue {
    pub kind: Type,
    nonce: [u8; 32],
    data_and_tag: Vec<u8>,
    additional_data: String,
}

impl EncryptedValue {
    pub fn parse(text: &str, additional_data: &str) -> Option<Self> {
        let rest = text.strip_prefix(START)?.strip_prefix("data:")?.strip_suffix(']')?;
        let (data, rest) = rest.split_once(",iv:")?;
        let (nonce, rest) = rest.split_once(",tag:")?;
        let (tag, kind) = rest.split_once(",type:")?;
        let kind = match kind {
            "str" | "time" | "bytes" => Type::Text,
            "int" | "float" => Type::Number,
            "bool" => Type::Bool,
            "comment" => Type::Comment,
            _ => return None,
        };
        let decode = |part| STANDARD.decode(part).ok();
        let tag = decode(tag).filter(|tag| tag.len() == 16)?;
        Some(Self {
            kind,
            nonce: decode(nonce)?.try_into().ok()?,
            data_and_tag: [decode(data)?, tag].concat(),
            additional_data: additional_data.to_owned(),
        })
    }

    pub fn decrypt(&self, cipher: &Cipher) -> Result<Vec<u8>, DecryptError> {
        let payload = Payload { msg: &self.data_and_tag, aad: self.additional_data.as_bytes() };
        cipher.0.decrypt(&self.nonce.into(), payload).map_err(|_| DecryptError::Altered)
    }

    /// Nothing authenticates the type, so one that does not fit the bytes has been edited.
    pub fn to_json(&self, plain: &[u8]) -> Result<Value, DecryptError> {
        match (self.kind, str::from_utf8(plain).map_err(|_| DecryptError::NotJson)?) {
            (Type::Text, text) => Ok(text.into()),
            (Type::Number, "+Inf" | "-Inf" | "NaN") => Err(DecryptError::NotJson),
            (Type::Number, text) => text.parse().map(Value::Number).map_err(|_| DecryptError::Altered),
            (Type::Bool, "True" | "true") => Ok(true.into()),
            (Type::Bool, "False" | "false") => Ok(false.into()),
            (Type::Bool | Type::Comment, _) => Err(DecryptError::Altered),
        }
    }
}
