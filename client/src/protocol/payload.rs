//! What tasks carry and return.

use std::fmt;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::json;
use crate::error::{Error, ErrorKind, Result};

/// A task's input or result: checked JSON, or raw bytes. Cloning is cheap.
///
/// Most code never names this type, because any `serde` value converts to and from it.
#[derive(Clone, PartialEq, Eq)]
pub struct Payload {
    encoding: Encoding,
    bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encoding {
    Json,
    Bytes,
}

impl Payload {
    /// Checks JSON text, and keeps it as written but for white space.
    ///
    /// Refuses malformed text, duplicate keys, nesting deeper than 100 levels, and numbers that
    /// would change in transit. The error says where.
    pub fn from_json(text: &str) -> Result<Self> {
        Ok(Self { encoding: Encoding::Json, bytes: json::compact(text)?.into() })
    }

    /// Converts a MessagePack value to JSON, so that both spellings of it name one task.
    pub fn from_msgpack(bytes: &[u8]) -> Result<Self> {
        Self::from_json(&json::from_msgpack(bytes)?)
    }

    /// Raw bytes. They never share an id with JSON, even if they spell the same text.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Self {
        Self { encoding: Encoding::Bytes, bytes: bytes.into() }
    }

    /// The JSON text on one line, or `None` for raw bytes.
    pub fn as_json(&self) -> Option<&str> {
        (self.encoding == Encoding::Json).then(|| std::str::from_utf8(&self.bytes).ok())?
    }

    /// The raw bytes, or the JSON text in UTF-8.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Reads JSON into a type.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        let refuse = |why: &dyn fmt::Display| {
            let wanted = std::any::type_name::<T>();
            Error::new(ErrorKind::Decode, format!("cannot decode as {wanted}: {why}"))
        };
        let text =
            self.as_json().ok_or_else(|| refuse(&"it is raw bytes; read it as a Payload"))?;
        serde_json::from_str(text).map_err(|cause| refuse(&cause))
    }

    pub(crate) fn check_size(&self, what: &str, limit: usize) -> Result<()> {
        let size = self.bytes.len();
        if size <= limit {
            return Ok(());
        }
        let message = format!("the {what} is too large: {size} bytes, over the limit of {limit}");
        Err(Error::new(ErrorKind::TooLarge, message))
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_json() {
            Some(text) if text.len() <= 256 => write!(f, "Payload({text})"),
            _ => write!(f, "Payload({:?}, {} bytes)", self.encoding, self.bytes.len()),
        }
    }
}

/// A value that a task can carry or return: anything that is `Serialize`, or a [`Payload`].
pub trait IntoPayload {
    /// Converts the value, or says why it has no exact JSON form.
    fn into_payload(self) -> Result<Payload>;
}

impl<T: Serialize> IntoPayload for T {
    fn into_payload(self) -> Result<Payload> {
        let text = json::check_finite(&self).and_then(|()| serde_json::to_string(&self));
        let refuse = |cause| Error::invalid(format!("the value has no JSON form: {cause}"));
        Payload::from_json(&text.map_err(refuse)?)
    }
}

impl IntoPayload for Payload {
    fn into_payload(self) -> Result<Payload> {
        Ok(self)
    }
}

/// A type that a payload or result can be read into: anything `Deserialize`, or a [`Payload`].
pub trait FromPayload: Sized {
    /// Converts the payload, or says why it does not fit.
    fn from_payload(payload: Payload) -> Result<Self>;
}

impl<T: DeserializeOwned> FromPayload for T {
    fn from_payload(payload: Payload) -> Result<Self> {
        payload.decode()
    }
}

impl FromPayload for Payload {
    fn from_payload(payload: Payload) -> Result<Self> {
        Ok(payload)
    }
}

/// A payload as a record holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Body {
    pub encoding: Encoding,
    /// The bytes themselves, unless `blob` says where they are.
    #[serde(default, skip_serializing_if = "Bytes::is_empty")]
    pub data: Bytes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blob: Option<Blob>,
}

/// Names an object in the namespace's object store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub name: String,
    pub size: u64,
    pub sha256: Bytes,
}

impl Body {
    pub fn inline(payload: &Payload) -> Self {
        Self { encoding: payload.encoding, data: payload.bytes.clone(), blob: None }
    }

    pub fn in_blob(payload: &Payload, name: String) -> Self {
        let sha256 = Bytes::copy_from_slice(&Sha256::digest(&payload.bytes));
        let blob = Blob { name, size: payload.bytes.len() as u64, sha256 };
        Self { encoding: payload.encoding, data: Bytes::new(), blob: Some(blob) }
    }

    /// The payload, given this body's `data` or its blob's content. Stored bytes are not trusted.
    pub fn open(&self, bytes: Bytes) -> Result<Payload> {
        let corrupt = |why: &dyn fmt::Display| {
            Error::new(ErrorKind::Corrupt, format!("the stored content is corrupt: {why}"))
        };
        if self.blob.as_ref().is_some_and(|blob| blob.sha256 != Sha256::digest(&bytes)[..]) {
            return Err(corrupt(&"it does not match its digest"));
        }
        match self.encoding {
            Encoding::Bytes => Ok(Payload::from_bytes(bytes)),
            Encoding::Json => {
                let text = std::str::from_utf8(&bytes).map_err(|cause| corrupt(&cause))?;
                Payload::from_json(text).map_err(|cause| corrupt(&cause))
            }
        }
    }
}
