//! Lines up the long polls for one subject, so that only some of them pull from the broker.
//!
//! A poll that pulls costs several times the memory of one that stands in line, and while those
//! before it find no work, neither would it.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use fencepost_client::{Claim, Result, WorkerBuilder};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

const PULLING_MAX: usize = 256;
/// A shorter wait could run out in the line although there is work.
const LONG: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Polls(DashMap<String, Arc<Semaphore>>);

/// Removes its line if it is the last one there.
struct Place<'a> {
    polls: &'a Polls,
    subject: &'a str,
    line: Option<Arc<Semaphore>>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.line = None;
        self.polls.0.remove_if(self.subject, |_, line| Arc::strong_count(line) == 1);
    }
}

impl Polls {
    /// Polls with the same `subject` must be able to claim the same tasks. Others give `None`.
    pub async fn claim(
        &self,
        subject: Option<&str>,
        builder: WorkerBuilder,
        wait: Duration,
    ) -> Result<Option<Claim>> {
        let Some(subject) = subject.filter(|_| wait >= LONG) else {
            return Box::pin(builder.claim(wait)).await;
        };
        let new = || Arc::new(Semaphore::new(PULLING_MAX));
        let line = Some(self.0.entry(subject.to_owned()).or_insert_with(new).clone());
        let (place, start) = (Place { polls: self, subject, line }, Instant::now());
        let Some(line) = &place.line else { return Ok(None) };
        let Ok(_turn) = timeout(wait, line.acquire()).await else { return Ok(None) };
        Box::pin(builder.claim(wait.saturating_sub(start.elapsed()))).await
    }
}
