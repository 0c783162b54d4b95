//! Livelock: a chain of handoffs or rejections must bring something new at every hop.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, quote};
use crate::protocol::id::{Frames, TaskId};
use crate::protocol::limits::{HOP_REASON_BYTES_MAX, HOPS_MAX};
use crate::protocol::payload::{Body, Payload};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HopRecord {
    /// The task that handed off, or whose result was rejected.
    pub from: TaskId,
    pub reason: String,
    /// Of the next holder's subject, its task and the artifact.
    hash: Bytes,
    /// Where the next holder resumes, in its file format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Body>,
}

/// Case, spacing and punctuation don't make a reason new.
fn gist(reason: &str) -> String {
    let words: String = reason.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect();
    if words.is_empty() { reason.trim().to_owned() } else { words }
}

impl HopRecord {
    pub fn new(
        from: TaskId,
        reason: &str,
        subject: &str,
        task: &Payload,
        artifact: Option<&Payload>,
    ) -> Result<Self> {
        if reason.trim().is_empty() || reason.len() > HOP_REASON_BYTES_MAX {
            let message = format!(
                "give a reason of 1 to {HOP_REASON_BYTES_MAX} bytes, not {}",
                quote(reason)
            );
            return Err(Error::invalid(message).about("reason"));
        }
        let mut hash = Frames::default();
        hash.push("fencepost.hop.1").push(subject).push_content(task)?;
        artifact.map(|artifact| hash.push_content(artifact)).transpose()?;
        Ok(Self { from, reason: reason.to_owned(), hash: hash.finish(), checkpoint: None })
    }

    /// Refuses one more redo at a merge, once as many results have been rejected as `attempts`.
    pub fn check_rounds(&self, earlier: usize, attempts: u32) -> Result<()> {
        if earlier + 1 < (attempts as usize).min(HOPS_MAX) {
            return Ok(());
        }
        let message = format!(
            "{} result(s) in a row were rejected, the last from {}: {}",
            earlier + 1,
            self.from,
            self.reason
        );
        Err(Error::new(crate::ErrorKind::Rejected, message))
    }

    /// Why this hop may not follow the earlier ones.
    pub fn repeats(&self, earlier: &[Self]) -> Option<String> {
        if earlier.iter().any(|hop| hop.hash == self.hash) {
            Some("the same task and artifact would go to the same holder again".to_owned())
        } else if earlier.iter().any(|hop| gist(&hop.reason) == gist(&self.reason)) {
            Some(format!("the reason {} was given before", quote(&self.reason)))
        } else {
            (earlier.len() >= HOPS_MAX).then(|| format!("a chain may have at most {HOPS_MAX} hops"))
        }
    }
}
