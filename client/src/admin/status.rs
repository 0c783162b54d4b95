//! What is queued, running and stuck in a namespace.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use futures::TryStreamExt;
use futures::future::try_join_all;
use serde::Serialize;
use tokio::time::Instant;

use super::monitor::{Books, Follower, Memory};
use crate::client::Client;
use crate::error::Result;
use crate::protocol::admin::alarm::{self, Alarm};
use crate::protocol::admin::roster::{LiveWorker, Roster, WORKER_PREFIX};
use crate::protocol::admin::status::{Counts, SubjectStatus};
use crate::protocol::codec;
use crate::protocol::subject::{is_groups, overlap};
use crate::protocol::time::rfc3339;
use crate::store::Store;

/// A namespace at one moment. It is counted from the records' headers, which no signature covers.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// When, by the broker's clock.
    #[serde(serialize_with = "rfc3339")]
    pub at: SystemTime,
    /// Every subject that has a retained task, by name.
    pub subjects: Vec<SubjectStatus>,
    /// The workers that have been heard from in the last 15 seconds.
    pub workers: Vec<LiveWorker>,
    /// What needs an operator.
    pub alarms: Vec<Alarm>,
    /// Whether there were too many subjects or unfinished tasks to count them all.
    pub truncated: bool,
}

impl Status {
    pub(super) async fn of(store: &Store, counts: Counts) -> Result<Self> {
        let Counts { mut subjects, workers, truncated } = counts;
        let (pauses, mut alarms) = (Box::pin(store.read_pauses()).await?, Vec::new());
        let mut topics = HashMap::new();
        if !pauses.patterns.is_empty() && subjects.iter().any(|it| is_groups(&it.subject)) {
            let groups = Box::pin(store.read_groups()).await?.into_iter();
            topics.extend(groups.map(|group| (group.subject(), group.pattern)));
        }
        for it in &mut subjects {
            let pause = match topics.get(&it.subject) {
                Some(topics) => {
                    pauses.patterns.keys().map(|it| &**it).find(|it| overlap(it, topics))
                }
                None => pauses.holding(&it.subject).map(|(pattern, _)| pattern),
            };
            it.paused = pause.is_some();
            alarms.extend(alarm::raise(it, pause, &store.namespace));
        }
        Ok(Self { at: store.now().into(), subjects, workers, alarms, truncated })
    }

    /// Leaves out the subjects, and the workers' patterns, that `keep` does not pick.
    #[doc(hidden)]
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.subjects.retain(|it| keep(&it.subject));
        self.workers.retain(|it| keep(&it.subject));
        self.alarms.retain(|it| keep(&it.subject));
    }
}

impl Client {
    /// Where each subject's tasks stand, and what is stuck.
    ///
    /// A [keeper](Self::keeper) or a [monitor](Self::monitor) that runs anywhere answers this at
    /// once. Without one, it reads the header of every retained record.
    pub async fn status(&self) -> Result<Status> {
        let counts = match ask(&self.store).await {
            Some(counts) => counts,
            None => Box::pin(count(&self.store)).await?,
        };
        Status::of(&self.store, counts).await
    }
}

async fn ask(store: &Store) -> Option<Counts> {
    codec::decode_part(&store.inquire().await?).ok()
}

/// Those who ask while a walk is under way share the next one.
async fn count(store: &Arc<Store>) -> Result<Counts> {
    let asked = Instant::now();
    let mut last = store.last_count.lock().await;
    if let Some((_, counts)) = last.as_ref().filter(|(began, _)| *began >= asked) {
        return Ok(counts.clone());
    }
    let began = Instant::now();
    let books = Books::new(store, Memory::Short);
    let read = async |partition| Follower::new(&books, partition).catch_up(|_| {}).await;
    try_join_all((0..store.partitions.len()).map(read)).await?;
    Ok(last.insert((began, books.counts_now())).1.clone())
}

/// What a monitor has, or else only the live workers.
pub(super) async fn glance(store: &Store) -> Result<Counts> {
    if let Some(counts) = ask(store).await {
        return Ok(counts);
    }
    let mut roster = Roster::default();
    // A beat moves its key beyond the end of a walk that has begun.
    for _ in 0..2 {
        let mut found = store.partitions[0].scan::<String>(WORKER_PREFIX, "*");
        while let Some(found) = found.try_next().await? {
            roster.note(&found.id, found.header.as_deref(), found.at, store.now());
        }
    }
    Ok(Counts { workers: roster.live(store.now()), ..Counts::default() })
}
