//! Ed25519 keys, spelled as NATS user nkeys.

use std::fmt;
use std::str::FromStr;

use ed25519_dalek::SigningKey;
use nkeys::{KeyPair, KeyPairType};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, quote};

const KEY_CHARS: usize = 56;
const SEED_CHARS: usize = 58;

/// An agent's public key. As text it is an nkey: 56 characters that begin with `U`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey(pub(crate) [u8; 32]);

impl PublicKey {
    pub(crate) fn of(secret: &SigningKey) -> Self {
        Self(secret.verifying_key().to_bytes())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The nkeys crate spells only the keys whose seeds it holds.
        let mut raw = vec![20 << 3];
        raw.extend(self.0);
        let sum = raw.iter().fold(0_u16, |sum, byte| {
            let shift = |sum: u16, _| (sum << 1) ^ if sum & 0x8000 == 0 { 0 } else { 0x1021 };
            (0..8).fold(sum ^ (u16::from(*byte) << 8), shift)
        });
        raw.extend(sum.to_le_bytes());
        f.pad(&data_encoding::BASE32_NOPAD.encode(&raw))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({self})")
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.starts_with('S') {
            // It is not quoted, since it may be a secret.
            let message =
                "this is a seed, which is private; give the public key, which begins with U";
            return Err(Error::invalid(message).about("key"));
        }
        let why = if text.len() != KEY_CHARS || !text.starts_with('U') {
            "a public key is 56 characters that begin with U"
        } else {
            match nkeys::from_public_key(text).map(|(_, bytes)| Self(bytes)) {
                Ok(key) if key.is_usable() && key.to_string() == text => return Ok(key),
                Ok(_) => "no seed has this key",
                Err(_) => "its checksum is wrong, so it is mistyped",
            }
        };
        Err(Error::invalid(format!("invalid public key {}: {why}", quote(text))).about("key"))
    }
}

impl PublicKey {
    fn is_usable(&self) -> bool {
        ed25519_dalek::VerifyingKey::from_bytes(&self.0).is_ok_and(|key| !key.is_weak())
    }
}

impl TryFrom<String> for PublicKey {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

/// The error never shows the text.
pub fn parse_seed(text: &str) -> Result<SigningKey> {
    let why = match nkeys::decode_seed(text) {
        _ if text.len() == KEY_CHARS && text.starts_with('U') => "it is a public key, not a seed",
        _ if text.len() != SEED_CHARS || !text.starts_with("SU") => {
            "it is not a user's nkey seed, which is 58 characters that begin with SU"
        }
        Ok((_, bytes)) => return Ok(SigningKey::from_bytes(&bytes)),
        Err(_) => "the seed's checksum is wrong, so it is damaged",
    };
    Err(Error::invalid(why))
}

pub fn spell_seed(secret: &SigningKey) -> Result<String> {
    let seed =
        KeyPair::new_from_raw(KeyPairType::User, secret.to_bytes()).and_then(|pair| pair.seed());
    seed.map_err(|cause| Error::invalid(format!("cannot spell the seed: {cause}")))
}
