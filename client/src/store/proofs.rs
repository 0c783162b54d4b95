//! Reads that an acknowledged write has proved current.
//!
//! A leader that has just lost its place answers reads from the past, but can store nothing. So an
//! empty write that is conditional on what was read shows that it still stands. A bucket with one
//! replica needs no proof, and one who cannot write takes the leader's word.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use tokio::time::Instant;

use super::bucket::{Bucket, Guarded};
use crate::error::{ErrorKind, Result};
use crate::protocol::codec::Entry;

/// Which answers to a read need proof.
#[derive(Clone, Copy)]
enum Doubt {
    Absence,
    Anything,
    AnythingEvenIfFull,
}

impl Bucket {
    /// Whether the latest write under `keys` is at `revision`, or with zero that there is none.
    async fn probe(&self, keys: &str, revision: u64, deadline: Instant) -> Result<bool> {
        let probe = self.probe_key();
        if !self.replicated.load(Ordering::Relaxed) || self.denied(probe).is_some() {
            return Ok(true);
        }
        match Box::pin(self.write_under(probe, (keys, revision), &Bytes::new(), deadline)).await {
            Err(cause) if cause.kind() == ErrorKind::Unauthorized => Ok(true),
            written => Ok(matches!(written?, Guarded::Stored { .. })),
        }
    }

    /// Like [`probe`](Self::probe), but a full bucket can still be read.
    async fn proves(&self, keys: &str, revision: u64, deadline: Instant) -> Result<bool> {
        match self.probe(keys, revision, deadline).await {
            Err(cause) if cause.kind() == ErrorKind::Full => Ok(true),
            probed => probed,
        }
    }

    /// Like [`get`](Self::get), but the key's absence is proved.
    pub async fn get_surely(&self, key: &str) -> Result<Entry> {
        self.read_surely(key, self.api.link.deadline()).await
    }

    pub(super) async fn read_surely(&self, key: &str, deadline: Instant) -> Result<Entry> {
        self.read_proving(key, Doubt::Absence, deadline).await
    }

    /// Like [`get`](Self::get), but whatever it gives is proved. Not for a key that many write.
    pub async fn get_latest(&self, key: &str) -> Result<Entry> {
        self.read_proving(key, Doubt::Anything, self.api.link.deadline()).await
    }

    /// Like [`get_latest`](Self::get_latest), for one who is about to write: a full bucket is an error.
    pub async fn get_proved(&self, key: &str) -> Result<Entry> {
        self.read_proving(key, Doubt::AnythingEvenIfFull, self.api.link.deadline()).await
    }

    async fn read_proving(&self, key: &str, doubt: Doubt, deadline: Instant) -> Result<Entry> {
        loop {
            let entry = self.read(key, deadline).await?;
            let stands = match doubt {
                Doubt::Absence if entry.revision > 0 => true,
                Doubt::Absence | Doubt::Anything => {
                    self.proves(key, entry.revision, deadline).await?
                }
                Doubt::AnythingEvenIfFull => self.probe(key, entry.revision, deadline).await?,
            };
            if stands {
                return Ok(entry);
            }
            self.pause(deadline).await?;
        }
    }

    /// Like [`next_keyed`](Self::next_keyed), but `None` is proved. A walk by this misses no entry,
    /// though it may meet a replaced one before the one that replaced it.
    pub async fn next_surely(&self, keys: &str, after: u64) -> Result<Option<(String, Entry)>> {
        let deadline = self.api.link.deadline();
        loop {
            let next = self.next_keyed(keys, after).await?;
            if next.is_some() || self.proves(keys, after, deadline).await? {
                return Ok(next);
            }
            // The entry at `after` may have been removed since.
            let last = self.read(keys, deadline).await?.revision;
            if last < after && self.proves(keys, last, deadline).await? {
                return Ok(None);
            }
            self.pause(deadline).await?;
        }
    }
}
