//! Reads one partition's headers into the books.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::Books;
use crate::error::Result;
use crate::protocol::admin::roster::WORKER_PREFIX;
use crate::protocol::task::header::Sighting;
use crate::store::Tail;

/// How often the tasks that the retention has removed are forgotten.
const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// After this many pages in a row, writes may be coming faster than they are read.
const PAGES_UNBOUNDED: usize = 16;

pub struct Follower {
    books: Arc<Books>,
    partition: usize,
    tail: Tail,
    asked: watch::Receiver<u64>,
    swept_at: Option<Instant>,
}

impl Follower {
    pub fn new(books: &Arc<Books>, partition: usize) -> Self {
        let tail = Tail::new(&books.store.partitions[partition]);
        Self {
            books: books.clone(),
            partition,
            tail,
            asked: books.asked.subscribe(),
            swept_at: None,
        }
    }

    /// Resolves when a reader waits for the next [`catch_up`](Self::catch_up).
    pub async fn wanted(&mut self) {
        _ = self.asked.changed().await;
        self.asked.mark_changed();
    }

    /// Reads all that has been written, and shows `also` each write of a task's records.
    pub async fn catch_up(&mut self, mut also: impl FnMut(&Sighting)) -> Result<()> {
        let is_wanted = self.asked.has_changed().unwrap_or(false);
        let ask = *self.asked.borrow_and_update();
        let read = async {
            if !is_wanted && self.swept_at.is_some_and(|time| time.elapsed() < SWEEP_EVERY) {
                for _ in 0..PAGES_UNBOUNDED {
                    if self.page(&mut also).await? != Some(true) {
                        return Ok(());
                    }
                }
            }
            self.read_to_the_end(&mut also).await
        };
        let read = read.await.map(|()| ask);
        if read.is_err() {
            self.asked.mark_changed();
        }
        _ = self.books.answered[self.partition].send_replace(read.clone());
        read.map(drop)
    }

    async fn read_to_the_end(&mut self, also: &mut impl FnMut(&Sighting)) -> Result<()> {
        let mut first = 0;
        // A key that is rewritten during a pass has moved beyond that pass's end.
        for _ in 0..2 {
            let last;
            (first, last) = self.tail.span().await?;
            let is_behind = self.tail.is_before(last);
            while self.tail.is_before(last) && self.page(also).await?.is_some() {}
            if !is_behind {
                break;
            }
        }
        if self.swept_at.is_none_or(|time| time.elapsed() >= SWEEP_EVERY) {
            let now = self.books.store.now();
            self.books.census(self.partition).sweep(first, now);
            self.books.roster().sweep(now);
            self.swept_at = Some(Instant::now());
        }
        Ok(())
    }

    /// `None` if there was nothing to read, and otherwise whether more is known to be waiting.
    async fn page(&mut self, also: &mut impl FnMut(&Sighting)) -> Result<Option<bool>> {
        let Some((page, more)) = self.tail.page().await? else { return Ok(None) };
        for found in page {
            if let Some(seen) = found.sighting() {
                self.books.census(self.partition).note(&seen);
                also(&seen);
            } else if let Some(key) = found.id.strip_prefix(WORKER_PREFIX) {
                let now = self.books.store.now();
                self.books.roster().note(key, found.header.as_deref(), found.at, now);
            }
        }
        Ok(Some(more))
    }
}
