//! A value that was written under a lease.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::protocol::codec::{self, Entry, FORMAT_VERSION, Record};
use crate::protocol::payload::Body;
use crate::protocol::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ValueRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    /// The fence that it was written under.
    pub fence: u64,
    pub at: Time,
    /// Absent once the value is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Body>,
}

impl Record for ValueRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

impl ValueRecord {
    pub fn new(fence: u64, at: Time, value: Option<Body>) -> Self {
        Self { v: FORMAT_VERSION, requires: Vec::new(), fence, at, value }
    }

    pub fn decode(key: &str, entry: &Entry) -> Result<Option<Self>> {
        let decoded = entry.value.as_deref().map(codec::decode).transpose();
        decoded.map_err(|cause| codec::unreadable(key, &cause))
    }
}
