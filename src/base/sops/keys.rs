//! The user's age keys, and the data key that they open.

use std::fmt;
use std::io::Read;
use std::sync::Arc;

use age::Decryptor;
use age::armor::ArmoredReader;

use super::error::{DecryptError, Error};
use crate::base::age_keys::{self, SecretKey};
use crate::base::yaml;

#[derive(Clone, Default)]
pub struct Keys(Arc<[SecretKey]>);

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Keys(..)")
    }
}

impl Keys {
    /// Text without a key gives none, as CI sets an empty variable for a pull request.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = yaml::decode(text.as_bytes())?;
        // sops takes several keys on one line of its variable.
        let words = age_keys::lines(&text).flat_map(|(line, text)| text.split_whitespace().map(move |key| (line, key)));
        let parse = |(line, key)| {
            age_keys::parse(key).map_err(|reason| {
                let fix = "give what `age-keygen` wrote, with its line AGE-SECRET-KEY-1…";
                Error::at(line, format!("line {line} {reason}"), fix)
            })
        };
        words.map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// `wrapped` has the data key once for each recipient, as an armored age file.
    pub(super) fn data_key(&self, wrapped: &[String]) -> Result<Vec<u8>, DecryptError> {
        if self.0.is_empty() {
            return Err(DecryptError::NoKey);
        }
        let mut error = DecryptError::WrongKey;
        for armored in wrapped {
            match self.open(armored) {
                Ok(key) => return Ok(key),
                Err(age::DecryptError::NoMatchingKeys) => {}
                Err(_) => error = DecryptError::Altered,
            }
        }
        Err(error)
    }

    fn open(&self, armored: &str) -> Result<Vec<u8>, age::DecryptError> {
        let decryptor = Decryptor::new_buffered(ArmoredReader::new(armored.as_bytes()))?;
        let mut key = Vec::new();
        decryptor.decrypt(self.0.iter().map(|key| &**key as _))?.read_to_end(&mut key)?;
        Ok(key)
    }
}
