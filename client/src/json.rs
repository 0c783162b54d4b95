//! How the crate's public types spell times, absent fields and content in JSON.

use std::time::SystemTime;

use serde::ser::{Error as _, Serialize, SerializeMap};
use serde_json::value::RawValue;

use crate::protocol::payload::Payload;
pub(crate) use crate::protocol::time::rfc3339;

#[derive(serde::Serialize)]
pub(crate) struct Rfc3339(#[serde(serialize_with = "rfc3339")] pub SystemTime);

pub(crate) fn optional<M: SerializeMap>(
    map: &mut M,
    name: &str,
    value: Option<impl Serialize>,
) -> Result<(), M::Error> {
    value.map_or(Ok(()), |value| map.serialize_entry(name, &value))
}

pub(crate) fn content<M: SerializeMap>(
    map: &mut M,
    name: &str,
    payload: Option<&Payload>,
) -> Result<(), M::Error> {
    let Some(payload) = payload else { return Ok(()) };
    match payload.as_json() {
        Some(text) => {
            let raw: &RawValue = serde_json::from_str(text).map_err(M::Error::custom)?;
            map.serialize_entry(name, raw)
        }
        None => {
            let text = data_encoding::BASE64.encode(payload.as_bytes());
            map.serialize_entry(&format!("{name}_base64"), &text)
        }
    }
}
