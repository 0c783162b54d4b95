//! JSON Schemas for payloads and results. A schema can refer only to itself.

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::payload::Payload;

/// A schema's name in a policy. Its text is kept under `schema.<name>`.
pub fn name(text: &[u8]) -> String {
    HEXLOWER.encode(&Sha256::digest(text))
}

pub fn key(name: &str) -> String {
    format!("schema.{name}")
}

#[cfg(feature = "schema")]
pub use super::validator::Schema;

/// A build without the feature refuses a subject that has a schema, so it never skips a check.
#[cfg(not(feature = "schema"))]
pub enum Schema {}

#[cfg(not(feature = "schema"))]
impl Schema {
    pub fn compile(_: &Payload) -> Result<Self> {
        Err(Error::new(
            ErrorKind::Unsupported,
            "checking a schema needs fencepost-client's feature `schema`",
        ))
    }

    pub fn check(&self, _: &Payload) -> Result<(), String> {
        match *self {}
    }
}

/// The schema that a policy names, from what is stored under its key.
pub fn open(named: &str, stored: Option<&bytes::Bytes>) -> Result<Payload> {
    let text =
        stored.filter(|text| name(text) == named).and_then(|text| std::str::from_utf8(text).ok());
    let message =
        format!("the schema {named} is missing or altered; set the subject's policy again");
    text.and_then(|text| Payload::from_json(text).ok())
        .ok_or_else(|| Error::new(ErrorKind::WrongSettings, message))
}
