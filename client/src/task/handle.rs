//! What anyone can do with a task, given its id.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use tokio::time::{Instant, timeout};

use super::status::{Task, result_of};
use super::watch::Watch;
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::id::TaskId;
use crate::protocol::payload::FromPayload;
use crate::protocol::task::lifecycle;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::State;
use crate::protocol::time::spell;
use crate::run::tend::{By, tend};
use crate::run::{again, successor};
use crate::store::{Seen, Written, nonce};

const FIRST_READ: Duration = Duration::from_secs(1);

impl Client {
    /// A handle on the task with this id, whichever process submitted it.
    ///
    /// This only checks the id's form; the handle's methods report a task that doesn't exist.
    pub fn task(&self, id: impl AsRef<str>) -> Result<TaskHandle> {
        Ok(TaskHandle::new(self.clone(), id.as_ref().parse()?, None))
    }
}

/// Names one task. Dropping it, or any of its futures, does nothing to the task.
#[derive(Clone)]
pub struct TaskHandle {
    pub(crate) client: Client,
    id: TaskId,
    known: Option<Arc<StoredTask>>,
}

impl TaskHandle {
    pub(crate) fn new(client: Client, id: TaskId, known: Option<Arc<StoredTask>>) -> Self {
        Self { client, id, known }
    }

    /// The task's id.
    pub fn id(&self) -> &TaskId {
        &self.id
    }

    /// The task as it stands now.
    pub async fn status(&self) -> Result<Task> {
        self.load(&self.client.store.see(&self.id, None).await?).await
    }

    /// Waits until the task has ended, however it ends. That is by its deadline at the latest.
    pub async fn wait(&self) -> Result<Task> {
        self.load(&self.fetched(self.watch().await?.end().await?).await).await
    }

    /// Like [`wait`](Self::wait), but fails with [`ErrorKind::Timeout`] after `limit`. However
    /// short that is, the broker gets a second to say whether the task has already ended.
    pub async fn wait_timeout(&self, limit: Duration) -> Result<Task> {
        self.wait_until(limit, Watch::has_ended).await
    }

    pub(crate) async fn wait_until(
        &self,
        limit: Duration,
        is_over: fn(&Watch) -> bool,
    ) -> Result<Task> {
        let late = |_| {
            let message =
                format!("timed out after {}: {} has not ended yet", spell(limit), self.id);
            Error::new(ErrorKind::Timeout, message)
        };
        // A sidecar holds thousands of these futures, so only the wait itself is kept inline.
        let start = Instant::now();
        let mut watch =
            Box::new(timeout(limit.max(FIRST_READ), self.watch()).await.map_err(late)??);
        while !is_over(&watch) {
            timeout(limit.saturating_sub(start.elapsed()), watch.advance())
                .await
                .map_err(late)??;
        }
        Box::pin(async { self.load(&self.fetched(watch.seen).await).await }).await
    }

    /// Waits for the task's result. An end other than success is an error.
    pub async fn result<R: FromPayload>(&self) -> Result<R> {
        result_of(&self.client.store, &self.fetched(self.watch().await?.end().await?).await).await
    }

    /// Yields the task now, and again when its state, attempt or progress changes, until it ends.
    ///
    /// Changes in quick succession may arrive as one.
    pub fn follow(&self) -> BoxStream<'static, Result<Task>> {
        let next = async |(handle, last): (Self, Option<(Watch, Task)>)| {
            let (watch, payload) = match last {
                None => (handle.watch().await?, None),
                Some((watch, _)) if watch.has_ended() => return Ok(None),
                Some((mut watch, task)) => {
                    let shown = |watch: &Watch| {
                        let state = &watch.seen.current.record;
                        (state.state, state.fence, state.progress.clone())
                    };
                    let before = shown(&watch);
                    while shown(&watch) == before {
                        watch.advance().await?;
                    }
                    (watch, task.payload)
                }
            };
            if watch.has_ended() {
                handle.fetched(watch.seen.clone()).await;
            }
            let task = Task::load(&handle.client.store, &watch.seen, payload).await?;
            Ok(Some((task.clone(), (handle, Some((watch, task))))))
        };
        stream::try_unfold((self.clone(), None), next).boxed()
    }

    /// Ends the task as `cancelled`, at once, and then all that it has delegated to. A running
    /// handler is told to stop, and its result no longer counts.
    ///
    /// Cancelling twice is fine; a task that ended otherwise is refused.
    pub async fn cancel(&self) -> Result<Task> {
        let seen = self.client.store.see(&self.id, None).await?;
        self.load(&self.cancel_from(seen, |_| Ok(())).await?).await
    }

    /// Cancels the task unless `check` refuses the state that would be replaced.
    pub(crate) async fn cancel_from(
        &self,
        mut seen: Seen,
        check: impl Fn(&Seen) -> Result<()>,
    ) -> Result<Seen> {
        let store = &self.client.store;
        while let Some(next) = lifecycle::cancel(&seen.task, &seen.current, store.now())? {
            check(&seen)?;
            match store.write_state(&seen.task, &seen.current, next, nonce()).await? {
                Written::Won(current) => {
                    if let Some(hint) = &seen.current.record.ack {
                        store.bucket(&self.id).wake(hint).await;
                    }
                    // The caller may exit next, and the holder should hear of this now.
                    store.flush().await;
                    seen.current = current;
                }
                Written::Lost(Some(current)) => seen.current = current,
                Written::Lost(None) => seen = store.see(&self.id, None).await?,
            }
        }
        if seen.current.record.needs_tending() {
            match tend(store, seen.clone(), By::Other).await {
                // The state says what is left to do, and a worker or a keeper does it.
                Err(cause) if cause.kind() == ErrorKind::Unauthorized => {}
                tended => _ = tended?,
            }
            store.flush().await;
        }
        Ok(seen)
    }

    /// Queues a failed, cancelled or expired task again, with all its attempts and a new deadline.
    ///
    /// Retries that race count as one. A task in any other state is refused, and so is one whose
    /// steps have been undone.
    pub async fn retry(&self) -> Result<Task> {
        let store = &self.client.store;
        let seen = store.see(&self.id, None).await?;
        Box::pin(again::retry_by_hand(store, seen)).await?;
        self.status().await
    }

    async fn fetched(&self, ended: Seen) -> Seen {
        let (store, state) = (&self.client.store, &ended.current.record);
        successor::note_fetched(store, &ended).await;
        // A waiter may be the only one to see an expiry, and so to act on it.
        if (state.state == State::Expired || state.has_no_quorum()) && state.needs_tending() {
            _ = tend(store, ended.clone(), By::Other).await;
        }
        ended
    }

    pub(crate) async fn watch(&self) -> Result<Watch> {
        Box::pin(Watch::start(self.client.store.clone(), &self.id, self.known.clone())).await
    }

    pub(crate) async fn load(&self, seen: &Seen) -> Result<Task> {
        Box::pin(Task::load(&self.client.store, seen, None)).await
    }
}

impl fmt::Debug for TaskHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskHandle").field(&self.id.as_str()).finish()
    }
}
