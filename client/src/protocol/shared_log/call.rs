//! `append.<name>.<call>`: where the log stood before a call first tried to append.
//!
//! Every try of a call writes its entry with the call's id as the writer, and only once it has seen
//! that no entry since this version is the call's. So all its tries together store one entry.

use serde::{Deserialize, Serialize};

use super::{Draft, Head, Keys, LogRecord};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::{self, Entry, FORMAT_VERSION, Record};
use crate::protocol::payload::Body;
use crate::protocol::step::input_digest;
use crate::protocol::task::record::Nonce;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    after: u64,
}

impl Record for CallRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

impl CallRecord {
    pub fn new(after: u64) -> Self {
        Self { v: FORMAT_VERSION, requires: Vec::new(), after }
    }

    /// The version after which the call's entry is, if it has one. Zero is never wrong, only slow.
    pub fn after(entry: &Entry) -> u64 {
        let record = entry.value.as_deref().and_then(|bytes| codec::decode::<Self>(bytes).ok());
        record.map_or(0, |record| record.after)
    }
}

impl Keys {
    pub fn of_call(&self, call: Nonce) -> String {
        format!("append.{}.{call}", self.0)
    }
}

impl Draft {
    /// Whether `head` is the entry that an earlier try of this call stored.
    pub fn is_stored_as(&self, head: &Head, call: Nonce) -> Result<bool> {
        let record = LogRecord::decode(head.version, &head.entry).ok();
        let Some(record) = record.filter(|record| record.writer == call) else { return Ok(false) };
        let content = |body: &Body| input_digest(&body.open(body.data.clone())?);
        if content(&record.value)? == content(&self.value)? {
            return Ok(true);
        }
        let message = format!(
            "this call has appended another value, as version {}; give each append a call of its own",
            head.version
        );
        Err(Error::new(ErrorKind::Conflict, message).about("call_id"))
    }
}
