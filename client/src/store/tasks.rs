//! Reads and writes a task's two records.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::bucket::Swap;
use super::{Store, nonce};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec;
use crate::protocol::id::TaskId;
use crate::protocol::layout::{STATE_HEADER, TASK_HEADER, state_key, task_key};
use crate::protocol::run::index;
use crate::protocol::task::lifecycle;
use crate::protocol::task::record::{Nonce, StoredTask};
use crate::protocol::task::state::{Current, StateRecord};

/// A task and its state, as they stood together at some moment.
#[derive(Clone, Debug)]
pub struct Seen {
    pub task: Arc<StoredTask>,
    pub current: Current,
}

pub enum Written {
    Won(Current),
    /// The state is this instead; `None` if it is about a later generation or incarnation.
    Lost(Option<Current>),
}

impl Store {
    pub async fn read_task(&self, id: &TaskId) -> Result<Arc<StoredTask>> {
        let entry = self.bucket(id).get_surely(&task_key(id)).await?;
        StoredTask::decode(id, &entry)?.map(Arc::new).ok_or_else(|| {
            let message = format!(
                "task {id} not found in the namespace {:?}: it was never submitted there, or its \
                 retention has passed",
                self.namespace.as_str()
            );
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// Writes the task over `expected`. The entry found instead is returned as the inner error.
    pub async fn write_task(
        &self,
        task: &StoredTask,
        expected: u64,
    ) -> Result<Result<u64, codec::Entry>> {
        let (id, value) = (task.id(), codec::encode(&task.record));
        let header = Some((TASK_HEADER, index::task_header(task)));
        Ok(match self.bucket(id).swap(&task_key(id), expected, header, &value).await? {
            Swap::Won(revision) => Ok(revision),
            Swap::Lost(entry) => Err(entry),
        })
    }

    /// `None` if the state is about a later generation or incarnation than `task`.
    pub async fn read_state(&self, task: &StoredTask) -> Result<Option<Current>> {
        Current::of(task, &self.bucket(task.id()).get(&state_key(task.id())).await?)
    }

    /// Swaps `next` in for `current`.
    ///
    /// A caller that tries again after an error passes the same `writer`, so that an earlier try
    /// which landed unseen is recognised as won.
    pub async fn write_state(
        &self,
        task: &StoredTask,
        current: &Current,
        mut next: StateRecord,
        writer: Nonce,
    ) -> Result<Written> {
        next.writer = writer;
        let (id, header, mut value) =
            (task.id(), (STATE_HEADER, index::state_header(&next)), codec::encode(&next));
        let won = match self
            .bucket(id)
            .swap(&state_key(id), current.revision, Some(header), &value)
            .await?
        {
            Swap::Won(revision) => Current { revision, record: next, damage: None },
            Swap::Lost(entry) => match Current::of(task, &entry)? {
                Some(found) if found.record.writer == writer => {
                    value = entry.value.unwrap_or_default();
                    found
                }
                found => return Ok(Written::Lost(found)),
            },
        };
        if lifecycle::is_news(task, &current.record, &won.record) {
            self.announce(task, won.revision, &value).await;
        }
        Ok(Written::Won(won))
    }

    /// Writes what `change` makes of the state, if anything, until that sticks. Says whether it
    /// wrote. It gives up on a task that has moved on to a later generation.
    pub async fn change(
        &self,
        seen: &mut Seen,
        mut change: impl FnMut(&StoredTask, &StateRecord) -> Result<Option<StateRecord>>,
    ) -> Result<bool> {
        while let Some(next) = change(&seen.task, &seen.current.record)? {
            let (won, current) =
                match self.write_state(&seen.task, &seen.current, next, nonce()).await? {
                    Written::Won(current) => (true, current),
                    Written::Lost(Some(current)) => (false, current),
                    Written::Lost(None) => break,
                };
            seen.current = current;
            if won {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads a task and its state, and ends the task if it is overdue.
    ///
    /// `known` saves reading the task record, at the price of not noticing a retry that no worker
    /// has claimed yet.
    pub async fn see(&self, id: &TaskId, mut known: Option<Arc<StoredTask>>) -> Result<Seen> {
        let deadline = self.api.link.deadline();
        loop {
            let task = match known.take() {
                Some(task) => task,
                None => self.read_task(id).await?,
            };
            let mut state = self.read_state(&task).await?;
            while let Some(current) = state {
                let Some(ended) = lifecycle::overdue(&task, &current, self.now()) else {
                    return Ok(Seen { task, current });
                };
                state = match self.write_state(&task, &current, ended, nonce()).await {
                    Ok(Written::Won(current)) => Some(current),
                    Ok(Written::Lost(found)) => found,
                    // A reader that cannot write still gets what is recorded.
                    Err(_) if current.damage.is_none() => return Ok(Seen { task, current }),
                    Err(cause) => return Err(cause),
                };
            }
            if Instant::now() >= deadline {
                let cause = codec::corrupt("it is ahead of its task record");
                return Err(codec::unreadable(&state_key(id), &cause));
            }
            sleep(Duration::from_millis(10)).await;
        }
    }
}
