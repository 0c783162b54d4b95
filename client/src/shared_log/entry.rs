//! An entry as its readers see it, in Rust and in JSON.

use std::time::SystemTime;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::SharedLog;
use crate::error::{Error, Result, quote};
use crate::json::{Rfc3339, content};
use crate::protocol::codec::Entry;
use crate::protocol::payload::Payload;
use crate::protocol::shared_log::LogRecord;

/// One entry of a shared log.
///
/// In JSON it is `{"version", "author", "at", "value"}`, with raw bytes as `value_base64`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEntry {
    /// Its place in the log, from 1.
    pub version: u64,
    /// Who says that they appended it.
    pub author: String,
    /// When, by the broker's clock. It is never before the previous entry's time.
    pub at: SystemTime,
    /// What was appended. [`Payload::decode`] reads it into a type.
    pub value: Payload,
}

impl SharedLog {
    pub(super) fn decode(&self, version: u64, entry: &Entry) -> Result<LogEntry> {
        let decoded = LogRecord::decode(version, entry).and_then(|record| {
            let value = record.value.open(record.value.data.clone())?;
            Ok(LogEntry { version, author: record.author, at: record.at.into(), value })
        });
        decoded.map_err(|cause| self.unreadable(version, &cause))
    }

    pub(super) fn unreadable(&self, version: u64, cause: &Error) -> Error {
        let name = quote(&self.shared.name);
        let message = format!("version {version} of the log {name} cannot be read: {cause}");
        Error::new(cause.kind(), message)
    }
}

impl Serialize for LogEntry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("version", &self.version)?;
        map.serialize_entry("author", &self.author)?;
        map.serialize_entry("at", &Rfc3339(self.at))?;
        content(&mut map, "value", Some(&self.value))?;
        map.end()
    }
}
