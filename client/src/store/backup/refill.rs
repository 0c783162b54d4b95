//! Writes a run of records to a stream that nobody else writes: many at once, yet each exactly once
//! and in order, since each names the revision that it must follow.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{HeaderMap, Subject};
use bytes::Bytes;
use futures::StreamExt;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::error::{Error, ErrorKind, Result};
use crate::store::Bucket;
use crate::store::api::{Refusal, WRONG_REVISION};
use crate::store::link::Silence;

const EXPECTED_LAST: &str = "Nats-Expected-Last-Sequence";
/// For all the buckets together.
const HELD_WRITES_MAX: usize = 1024;
const HELD_BYTES_MAX: usize = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
struct Ack {
    error: Option<Refusal>,
    #[serde(default)]
    seq: u64,
}

pub struct Refill {
    bucket: Arc<Bucket>,
    prefix: String,
    /// The revision that the first of `held` follows.
    stored: u64,
    held: VecDeque<(Subject, HeaderMap, Bytes)>,
    held_bytes: usize,
}

impl Refill {
    pub fn new(bucket: Arc<Bucket>, prefix: String, base: u64) -> Self {
        Self { bucket, prefix, stored: base, held: VecDeque::new(), held_bytes: 0 }
    }

    pub fn push(&mut self, key: &str, its: impl Iterator<Item = (String, String)>, value: Bytes) {
        let mut headers = HeaderMap::new();
        its.for_each(|(name, value)| headers.insert(name, value));
        headers.insert(EXPECTED_LAST, (self.stored + self.held.len() as u64).to_string());
        self.held_bytes += value.len();
        self.held.push_back(([&self.prefix, key].concat().into(), headers, value));
    }

    pub fn are_full<'a>(all: impl Iterator<Item = &'a Self>) -> bool {
        let (writes, bytes) = all
            .fold((0, 0), |(writes, bytes), one| (writes + one.held.len(), bytes + one.held_bytes));
        writes >= HELD_WRITES_MAX || bytes >= HELD_BYTES_MAX
    }

    pub async fn flush(&mut self) -> Result<()> {
        let api = self.bucket.api.clone();
        let mut deadline = api.link.deadline();
        while !self.held.is_empty() {
            let before = self.stored;
            self.send().await?;
            if !self.held.is_empty() {
                // An acknowledgement may have been lost.
                sleep(Duration::from_millis(50)).await;
                let info = api.stream_info(&self.bucket.stream).await?;
                self.confirm(info.map_or(0, |info| info.state.last_seq))?;
            }
            if self.stored > before {
                deadline = api.link.deadline();
            } else if Instant::now() >= deadline {
                return Err(api.link.unanswered(&Silence::NoAnswer));
            }
        }
        self.held_bytes = 0;
        Ok(())
    }

    /// Sends all that is held, and takes the replies until one is no acknowledgement.
    async fn send(&mut self) -> Result<()> {
        let api = self.bucket.api.clone();
        let inbox = api.link.nats.new_inbox();
        let mut replies = api.link.subscribe(inbox.clone()).await?;
        for (subject, headers, value) in self.held.iter().cloned() {
            let nats = &api.link.nats;
            let sent = nats.publish_with_reply_and_headers(subject, inbox.clone(), headers, value);
            let sent = timeout_at(api.link.deadline(), sent).await;
            let sent = sent.map_err(|_| api.link.unanswered(&Silence::Disconnected))?;
            sent.map_err(|cause| api.link.unanswered(&Silence::Unsendable(cause.to_string())))?;
        }
        while !self.held.is_empty()
            && let Ok(Some(reply)) = timeout(PATIENCE, replies.next()).await
            && let Ok(ack) = serde_json::from_slice::<Ack>(&reply.payload)
        {
            let Some(refusal) = ack.error else {
                self.confirm(ack.seq)?;
                continue;
            };
            let is_late = refusal.err_code == WRONG_REVISION;
            let error = refusal.into_error(&format!("write to {}", self.bucket.stream));
            return if is_late || !error.is_refusal() { Ok(()) } else { Err(error) };
        }
        Ok(())
    }

    fn confirm(&mut self, revision: u64) -> Result<()> {
        let count = revision.saturating_sub(self.stored);
        if count > self.held.len() as u64 {
            let message = format!("another restore has taken over {}", self.bucket.stream);
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        self.held.drain(..count as usize);
        self.stored += count;
        Ok(())
    }
}
