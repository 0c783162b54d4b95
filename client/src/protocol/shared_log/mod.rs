//! `shared_log.<name>.<version>`: one entry of a shared log, written once and never removed.
//!
//! A version is written only after the one before it has been seen, so the keys have no gaps.

pub mod call;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::codec::{self, Entry, FORMAT_VERSION, Record};
use super::name::token;
use super::payload::{Body, Payload};
use super::task::record::Nonce;
use super::time::Time;
use crate::error::{Error, ErrorKind, Result, quote};

pub const AUTHOR_BYTES_MAX: usize = 128;

/// The keys of one log.
#[derive(Clone, Debug)]
pub struct Keys(String);

impl Keys {
    pub fn of(name: &str) -> Result<Self> {
        Ok(Self(token("log name", name)?))
    }

    pub fn at(&self, version: u64) -> String {
        format!("shared_log.{}.{version}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    writer: Nonce,
    pub version: u64,
    pub author: String,
    pub at: Time,
    pub value: Body,
}

impl Record for LogRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

impl LogRecord {
    /// Decodes an entry that exists.
    pub fn decode(version: u64, entry: &Entry) -> Result<Self> {
        let bytes = entry.value.as_ref().ok_or_else(|| codec::corrupt("it has been deleted"))?;
        let record: Self = codec::decode(bytes)?;
        if record.version != version {
            return Err(codec::corrupt(&format!("it claims to be version {}", record.version)));
        }
        Ok(record)
    }
}

/// The last entry that someone has seen. Version zero is the empty log.
#[derive(Clone, Debug, Default)]
pub struct Head {
    pub version: u64,
    pub entry: Entry,
}

/// An entry that has been checked and has no version yet.
pub struct Draft {
    author: String,
    value: Body,
}

impl Draft {
    pub fn new(author: &str, value: &Payload, limit_bytes: usize) -> Result<Self> {
        if !(1..=AUTHOR_BYTES_MAX).contains(&author.len()) {
            let (author, size) = (quote(author), author.len());
            return Err(Error::invalid(format!(
                "the author {author} has {size} bytes; it must have 1 to {AUTHOR_BYTES_MAX}"
            ))
            .about("author"));
        }
        value.check_size("log entry", limit_bytes).map_err(|cause| {
            cause
                .reworded(format!("{cause}; append a reference to the data instead"))
                .about("value")
        })?;
        Ok(Self { author: author.to_owned(), value: Body::inline(value) })
    }

    /// The record that follows `head`. Times never go back along a log. A damaged head is built
    /// on, but a newer release's is not.
    pub fn after(&self, head: &Head, now: Time, writer: Nonce) -> Result<LogRecord> {
        let at = match LogRecord::decode(head.version, &head.entry) {
            Ok(last) => now.max(last.at),
            Err(cause) if cause.kind() == ErrorKind::Unsupported => return Err(cause),
            Err(_) => now,
        };
        Ok(LogRecord {
            v: FORMAT_VERSION,
            requires: Vec::new(),
            writer,
            version: head.version.saturating_add(1),
            author: self.author.clone(),
            at,
            value: self.value.clone(),
        })
    }
}

/// Finds the head in a logarithmic number of reads: by doubling steps, then by halving.
///
/// The answer was the head at some moment during the search, however fast the log grows.
pub struct Search {
    pub head: Head,
    absent: Option<u64>,
    step: u64,
}

impl Search {
    pub fn from(head: Head) -> Self {
        Self { head, absent: None, step: 1 }
    }

    /// The version to read next, or `None` once the head is found.
    pub fn question(&self) -> Option<u64> {
        let present = self.head.version;
        let next = match self.absent {
            Some(absent) => present + (absent - present) / 2,
            None => present.saturating_add(self.step),
        };
        (next > present).then_some(next)
    }

    pub fn answer(&mut self, version: u64, entry: Entry) {
        if entry.revision == 0 {
            self.absent = Some(version);
        } else {
            self.head = Head { version, entry };
            self.step = self.step.saturating_mul(2);
        }
    }
}
