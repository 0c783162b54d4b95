//! What a monitor knows, and how its readers get it brought up to date.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::census::{Census, Room};
use crate::protocol::admin::roster::Roster;
use crate::protocol::admin::status::{self, Counts};
use crate::protocol::codec;
use crate::store::Store;

/// For all partitions together, as the next is.
const TASKS_MAX: usize = 1_000_000;
const SUCCEEDED_IN_SHORT: usize = 10_000;
const CATCH_UP_MAX: Duration = Duration::from_secs(2);

/// Whether tasks that have succeeded can be searched for, or are only counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    Long,
    Short,
}

pub struct Books {
    pub store: Arc<Store>,
    censuses: Vec<Mutex<Census>>,
    roster: Mutex<Roster>,
    /// How many times a reader has asked for news.
    pub(super) asked: watch::Sender<u64>,
    /// For each partition: the last ask that it has caught up with, or why it could not.
    pub(super) answered: Vec<watch::Sender<Result<u64>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Books {
    pub fn new(store: &Arc<Store>, memory: Memory) -> Arc<Self> {
        let partitions = store.partitions.len();
        let succeeded = if memory == Memory::Long { TASKS_MAX } else { SUCCEEDED_IN_SHORT };
        let grain = store.config().retention_ms.get() / 100;
        let room = Room { tasks: TASKS_MAX / partitions, succeeded: succeeded / partitions, grain };
        let loading =
            Error::new(ErrorKind::Unavailable, "the monitor is still reading the namespace");
        Arc::new(Self {
            store: store.clone(),
            censuses: (0..partitions).map(|_| Mutex::new(Census::new(room, store.now()))).collect(),
            roster: Mutex::default(),
            asked: watch::Sender::new(0),
            answered: (0..partitions).map(|_| watch::Sender::new(Err(loading.clone()))).collect(),
        })
    }

    pub(super) fn census(&self, partition: usize) -> MutexGuard<'_, Census> {
        lock(&self.censuses[partition])
    }

    pub(super) fn roster(&self) -> MutexGuard<'_, Roster> {
        lock(&self.roster)
    }

    /// Waits until all that was written before this call has been noted.
    async fn catch_up(&self) -> Result<()> {
        let mut ask = 0;
        self.asked.send_modify(|count| (*count, ask) = (*count + 1, *count + 1));
        let all = async {
            for answered in &self.answered {
                let has = |answer: &Result<u64>| answer.as_ref().is_ok_and(|last| *last >= ask);
                _ = answered.subscribe().wait_for(has).await;
            }
        };
        timeout(CATCH_UP_MAX, all).await.map_err(|_| {
            let failure = self.answered.iter().find_map(|answer| answer.borrow().clone().err());
            failure.unwrap_or_else(|| {
                Error::new(ErrorKind::Unavailable, "the monitor is behind the brokers")
            })
        })
    }

    pub async fn read<T>(&self, read: impl FnOnce(&[&Census]) -> T) -> Result<T> {
        self.catch_up().await?;
        Ok(self.read_now(read))
    }

    fn read_now<T>(&self, read: impl FnOnce(&[&Census]) -> T) -> T {
        let guards: Vec<_> = self.censuses.iter().map(lock).collect();
        read(&guards.iter().map(|guard| &**guard).collect::<Vec<_>>())
    }

    pub async fn counts(&self) -> Result<Counts> {
        self.catch_up().await.map(|()| self.counts_now())
    }

    pub fn counts_now(&self) -> Counts {
        let now = self.store.now();
        let workers = self.roster().live(now);
        self.read_now(|all| Counts {
            subjects: status::count(all, &workers, now),
            truncated: all.iter().any(|census| census.is_truncated()),
            workers,
        })
    }

    /// Answers other clients, from when all has been read. It never ends.
    pub async fn answer_others(&self) {
        for answered in &self.answered {
            _ = answered.subscribe().wait_for(Result::is_ok).await;
        }
        loop {
            match self.store.inquiries().await {
                Ok(Some(mut inquiries)) => {
                    while let Some(replies) = inquiries.next().await {
                        let answer = self.counts().await.map(|counts| codec::encode(&counts));
                        for reply in replies {
                            self.store
                                .answer_inquiry(reply, answer.as_deref().unwrap_or_default())
                                .await;
                        }
                    }
                }
                Ok(None) => std::future::pending().await,
                Err(cause) => tracing::debug!("the monitor cannot answer others for now: {cause}"),
            }
            sleep(CATCH_UP_MAX).await;
        }
    }
}
