//! How records become bytes, and what reading a key can find.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result, quote};

/// The format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;
/// The features that a record may list in `requires` and still be handled by this release.
const FEATURES: &[&str] = &[super::run::FEATURE, super::trust::FEATURE];
const RECORD_NESTING_MAX: usize = 64;

/// The fields that a newer release wrote. They survive a rewrite.
pub type Unknown = BTreeMap<String, rmpv::Value>;

/// The value of a key at one revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    /// Zero if the bucket holds nothing under the key.
    pub revision: u64,
    /// `None` if the key is absent or marked as deleted.
    pub value: Option<Bytes>,
}

/// A top-level record: a map with a format version, and the features that its reader must have.
pub trait Record: Serialize + DeserializeOwned {
    fn format(&self) -> (u32, &[String]);
}

#[derive(Deserialize)]
struct Envelope {
    v: u32,
    #[serde(default)]
    requires: Vec<String>,
}

pub fn encode<T: Serialize>(value: &T) -> Bytes {
    let mut bytes = Vec::with_capacity(768);
    rmp_serde::encode::write_named(&mut bytes, value)
        .expect("records hold only what MessagePack can express");
    bytes.into()
}

/// Decodes a statement nested in a record.
pub fn decode_part<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    if !matches!(bytes.first(), Some(0x80..=0x8f | 0xde | 0xdf)) {
        return Err(corrupt("it is not a MessagePack map"));
    }
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    reader.set_max_depth(RECORD_NESTING_MAX);
    T::deserialize(&mut reader).map_err(|cause| corrupt(&quote(&cause.to_string())))
}

/// Decodes a record, telling a newer release's (`Unsupported`) from a damaged one (`Corrupt`).
pub fn decode<T: Record>(bytes: &[u8]) -> Result<T> {
    match decode_part::<T>(bytes) {
        Ok(record) => {
            let (version, requires) = record.format();
            check_format(version, requires).map(|()| record)
        }
        Err(damage) => {
            if let Ok(envelope) = decode_part::<Envelope>(bytes) {
                check_format(envelope.v, &envelope.requires)?;
            }
            Err(damage)
        }
    }
}

fn check_format(version: u32, requires: &[String]) -> Result<()> {
    let needs = match requires.iter().find(|feature| !FEATURES.contains(&feature.as_str())) {
        _ if version > FORMAT_VERSION => format!("format version {version}"),
        Some(feature) => format!("the feature {}", quote(feature)),
        None => return Ok(()),
    };
    Err(Error::new(ErrorKind::Unsupported, format!("it needs {needs}; upgrade Fencepost")))
}

pub fn corrupt(why: &str) -> Error {
    Error::new(ErrorKind::Corrupt, why)
}

/// Says which record a decoding error is about.
pub fn unreadable(key: &str, cause: &Error) -> Error {
    Error::new(cause.kind(), format!("the record {key} cannot be read: {cause}"))
}
