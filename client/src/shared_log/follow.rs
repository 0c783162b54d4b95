//! Following: asking for each version in turn, so that none can be missed or repeated.

use std::time::Duration;

use futures::future::try_join_all;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::time::sleep;

use super::{Absence, LogEntry, READS_IN_FLIGHT, SharedLog, check_version};
use crate::error::Result;
use crate::protocol::codec::Entry;
use crate::store::READ_AFTER;

const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

struct Follower {
    log: SharedLog,
    next: u64,
    /// How many versions to ask for at once. It grows while all of them exist.
    window: u64,
}

impl SharedLog {
    /// Every entry from this version on, in order and each once, until the stream is dropped.
    ///
    /// It outlasts outages, and a slow reader costs no memory. An entry that cannot be decoded is
    /// an error item in its place (`Corrupt` or `Unsupported`). Any other error ends the stream.
    pub fn follow(&self, from: u64) -> BoxStream<'static, Result<LogEntry>> {
        let follower = Follower { log: self.clone(), next: from, window: 1 };
        let pages = stream::unfold(Some(follower), async |follower| {
            let mut follower = follower?;
            Some(match follower.page().await {
                Ok(page) => (page, Some(follower)),
                Err(cause) => (vec![Err(cause)], None),
            })
        });
        pages.flat_map(stream::iter).boxed()
    }
}

impl Follower {
    async fn page(&mut self) -> Result<Vec<Result<LogEntry>>> {
        check_version(self.next)?;
        let found = loop {
            match self.fetch().await {
                Err(cause) if cause.is_passing() => sleep(OUTAGE_PAUSE).await,
                found => break found?,
            }
        };
        let first = self.next;
        self.next = first.saturating_add(found.len() as u64);
        let versions = (first..=u64::MAX).zip(&found);
        Ok(versions.map(|(version, entry)| self.log.decode(version, entry)).collect())
    }

    /// At least one entry, starting with the next.
    async fn fetch(&mut self) -> Result<Vec<Entry>> {
        let versions = self.next..=self.next.saturating_add(self.window - 1);
        let reads = versions.map(|version| self.log.read(version, Absence::Likely));
        let read = try_join_all(reads).await?;
        let found: Vec<_> = read.into_iter().take_while(|entry| entry.revision > 0).collect();
        self.window = (2 * found.len()).clamp(1, READS_IN_FLIGHT) as u64;
        if found.is_empty() { Ok(vec![self.await_next().await?]) } else { Ok(found) }
    }

    async fn await_next(&self) -> Result<Entry> {
        let store = &self.log.shared.store;
        let mut notices = store.lasting_notices(&self.log.key(self.next)?).await?;
        let mut pause = READ_AFTER.0;
        loop {
            let entry = self.log.read(self.next, Absence::Likely).await?;
            if entry.revision > 0 {
                return Ok(entry);
            }
            tokio::select! {
                _ = notices.after(0) => {}
                () = store.reconnected() => pause = READ_AFTER.0,
                () = sleep(pause) => pause = (pause * 2).min(READ_AFTER.1),
            }
        }
    }
}
