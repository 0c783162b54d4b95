//! A voter's commitment. The answer is stored beside it, encrypted under a key that only the voter's
//! seed gives, so any process of that agent can reveal it and none need wait.

use data_encoding::{BASE64, HEXLOWER};
use ed25519_dalek::SigningKey;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};

use super::Digest;
use super::vote::{Opening, commitment};
use crate::error::{Error, Result};
use crate::protocol::codec::corrupt;
use crate::protocol::id::{Frames, TaskId};
use crate::protocol::json;
use crate::protocol::limits::SMALL_CONTENT_BYTES_MAX;
use crate::protocol::payload::{Body, Payload};

/// A ballot's result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locked {
    pub commitment: String,
    locked: String,
}

/// Each commitment has a fresh salt in it, so no key is used twice and the nonce can be fixed.
fn cipher(secret: &SigningKey, commitment: &str) -> Result<(LessSafeKey, Nonce)> {
    let mut hash = Frames::default();
    hash.push("fencepost.lock.1").push(secret.as_bytes()).push(commitment);
    let key = UnboundKey::new(&CHACHA20_POLY1305, &hash.digest()).map_err(|_| corrupt("no key"))?;
    Ok((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
}

impl Locked {
    /// `salt` is random.
    pub fn new(
        secret: &SigningKey,
        ballot: &TaskId,
        agent: &str,
        answer: &Payload,
        salt: Digest,
    ) -> Result<Self> {
        let text =
            answer.as_json().ok_or_else(|| Error::invalid("a voter's answer must be JSON"))?;
        let answer = Payload::from_json(&json::canonical(text)?)?;
        answer.check_size("voter's answer", SMALL_CONTENT_BYTES_MAX)?;
        let opening = Opening::new(&Body::inline(&answer), &HEXLOWER.encode(&salt))?.body();
        let (commitment, mut bytes) = (commitment(ballot, agent, &opening), opening.data.to_vec());
        let (key, nonce) = cipher(secret, &commitment)?;
        key.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes)
            .map_err(|_| corrupt("too long"))?;
        Ok(Self { commitment, locked: BASE64.encode(&bytes) })
    }

    pub fn parse(result: &Body) -> Option<Self> {
        serde_json::from_slice(&result.data).ok().filter(|_| result.blob.is_none())
    }

    /// The result of the reveal.
    pub fn open(&self, secret: &SigningKey) -> Result<Payload> {
        let unopened = || corrupt("this key did not lock the answer");
        let mut bytes = BASE64.decode(self.locked.as_bytes()).map_err(|_| unopened())?;
        let (key, nonce) = cipher(secret, &self.commitment)?;
        let text = key.open_in_place(nonce, Aad::empty(), &mut bytes).map_err(|_| unopened())?;
        Payload::from_json(std::str::from_utf8(text).map_err(|_| unopened())?)
    }
}
