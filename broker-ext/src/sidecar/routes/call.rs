//! The name that an agent gives to one call, so that it can repeat the request.

use std::borrow::Cow;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

const BYTES_MAX: usize = 64;

/// A random text of 1 to 64 bytes: new for each call, and the same in every repeat of it.
#[derive(Clone, Copy, ToSchema)]
#[schema(value_type = String, examples("5f0c9e1d7b2a4c68"))]
pub struct CallId(pub u64);

impl<'de> Deserialize<'de> for CallId {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let text = Cow::<str>::deserialize(reader)?;
        if !(1..=BYTES_MAX).contains(&text.len()) {
            return Err(D::Error::custom(format!("give a random text of 1 to {BYTES_MAX} bytes")));
        }
        let mut id = [0; 8];
        id.copy_from_slice(&Sha256::digest(text.as_bytes())[..8]);
        Ok(Self(u64::from_be_bytes(id)))
    }
}
