//! `checkpoint.<id>`: the checkpoint that a task last saved.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::protocol::codec::{self, Entry, FORMAT_VERSION, Record, Unknown};
use crate::protocol::id::TaskId;
use crate::protocol::payload::Body;
use crate::protocol::task::record::{Nonce, StoredTask};
use crate::protocol::time::Time;

pub fn checkpoint_key(id: &TaskId) -> String {
    format!("checkpoint.{id}")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckpointRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    pub writer: Nonce,
    incarnation: Nonce,
    /// Absent if it was saved while nobody held the task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fence: Option<u64>,
    at: Time,
    /// The checkpoint, in its file format.
    pub content: Body,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for CheckpointRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

impl CheckpointRecord {
    pub fn new(
        task: &StoredTask,
        earlier: Option<Self>,
        content: Body,
        fence: Option<u64>,
        writer: Nonce,
        at: Time,
    ) -> Self {
        let (requires, unknown) =
            earlier.map(|old| (old.requires, old.unknown)).unwrap_or_default();
        let incarnation = task.submission.incarnation;
        Self { v: FORMAT_VERSION, requires, writer, incarnation, fence, at, content, unknown }
    }

    /// `None` if the key is absent, or left over from another incarnation.
    pub fn decode(task: &StoredTask, entry: &Entry) -> Result<Option<Self>> {
        let record = entry.value.as_deref().map(codec::decode::<Self>).transpose();
        let record =
            record.map_err(|cause| codec::unreadable(&checkpoint_key(task.id()), &cause))?;
        Ok(record.filter(|record| record.incarnation == task.submission.incarnation))
    }
}
