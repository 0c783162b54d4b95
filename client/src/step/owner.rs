//! The right to act for a task's attempt.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use dashmap::DashMap;
use tokio::sync::{Mutex, MutexGuard, OnceCell};
use tokio::time::{sleep, timeout};

use super::Step;
use crate::error::Result;
use crate::protocol::codec::Entry;
use crate::protocol::id::TaskId;
use crate::protocol::run::ties::Ties;
use crate::protocol::task::record::{Nonce, StoredTask};
use crate::protocol::task::state::Current;
use crate::protocol::telemetry::attempt;
use crate::store::Store;
use crate::telemetry::TraceContext;
use crate::worker::handler;
use crate::{Attempt, TaskHandle};

const STALLED_AFTER: Duration = Duration::from_millis(250);
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

/// A task's id and a fence: all that any process needs to act for the attempt that holds the
/// task. Under an old fence, writes fail as `Stale`. Clones are cheap.
#[derive(Clone)]
pub struct FencedTask(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub store: Arc<Store>,
    pub id: TaskId,
    pub fence: u64,
    task: OnceCell<Arc<StoredTask>>,
    /// Writers would otherwise keep taking each other's turns.
    writing: Mutex<()>,
    pub written: AtomicU64,
    /// Keeps rising while some step is under way and being polled.
    pub pulse: AtomicU64,
    /// Where a handler of this process leaves the wait that parks it.
    pub parking: OnceLock<Weak<handler::Inner>>,
    /// For each unfinished step, a lock that its running call holds, over the calls whose
    /// intent may be the recorded one.
    pub calls: DashMap<String, Arc<Mutex<Vec<Nonce>>>>,
}

impl TaskHandle {
    /// Acts for the attempt that holds this task under `fence`. Each write checks the fence.
    pub fn under(&self, fence: u64) -> FencedTask {
        FencedTask::new(self.client.store.clone(), self.id().clone(), fence, None)
    }
}

impl Attempt {
    /// A step of this task. Any name of 1 to 512 bytes will do.
    pub fn step(&self, name: impl Into<String>) -> Step {
        self.owner().step(name)
    }
}

impl FencedTask {
    pub(crate) fn new(
        store: Arc<Store>,
        id: TaskId,
        fence: u64,
        task: Option<Arc<StoredTask>>,
    ) -> Self {
        let (task, (writing, written, pulse, parking, calls)) =
            (OnceCell::new_with(task), Default::default());
        Self(Arc::new(Inner { store, id, fence, task, writing, written, pulse, parking, calls }))
    }

    /// A step of this task. Any name of 1 to 512 bytes will do.
    pub fn step(&self, name: impl Into<String>) -> Step {
        Step::new(self.clone(), name.into())
    }

    pub(crate) async fn task(&self) -> Result<&Arc<StoredTask>> {
        self.0.task.get_or_try_init(|| self.0.store.read_task(&self.0.id)).await
    }

    pub(crate) async fn amend<T>(
        &self,
        key: &str,
        change: impl FnMut(&Entry) -> Result<(Option<Bytes>, T)>,
    ) -> Result<T> {
        let task = self.task().await?;
        let _writing = self.take_turn().await;
        let amended = Box::pin(self.0.store.amend(task, Some(self.0.fence), key, change)).await;
        self.0.written.fetch_add(1, Ordering::Relaxed);
        amended
    }

    /// Proves the fence by a write that also changes the task's ties, and returns its revision.
    pub(crate) async fn turn(&self, change: impl Fn(&mut Ties)) -> Result<u64> {
        let task = self.task().await?;
        let _writing = self.take_turn().await;
        let taken = Box::pin(self.0.store.take_turn(task, self.0.fence, change)).await;
        self.0.written.fetch_add(1, Ordering::Relaxed);
        taken
    }

    /// The task's state, unless the fence is stale. Being a read, it proves nothing.
    pub(crate) async fn held(&self) -> Result<Current> {
        self.0.store.read_held(self.task().await?, self.0.fence).await
    }

    /// The context of the tasks that the attempt makes. `held` is what [`held`](Self::held) gave.
    pub(crate) fn trace_below(&self, task: &StoredTask, held: &Current) -> Option<TraceContext> {
        match self.0.parking.get().and_then(Weak::upgrade) {
            Some(here) => here.trace.clone(),
            None => attempt::within(task, &held.record),
        }
    }

    /// Waits for the lock while its queue moves. Its holder may be a future that nobody is polling,
    /// such as a sibling in a buffered stream, and the write is correct without it.
    async fn take_turn(&self) -> Option<MutexGuard<'_, ()>> {
        let mut lock = std::pin::pin!(self.0.writing.lock());
        loop {
            let written = self.0.written.load(Ordering::Relaxed);
            match timeout(STALLED_AFTER, &mut lock).await {
                Ok(guard) => return Some(guard),
                Err(_) if self.0.written.load(Ordering::Relaxed) == written => return None,
                Err(_) => {}
            }
        }
    }

    /// Repeats a write through an outage, which must not by itself cost an attempt or leave an
    /// outcome unknown.
    pub(crate) async fn patiently<T, F: Future<Output = Result<T>>>(
        &self,
        write: impl Fn() -> F,
    ) -> Result<T> {
        let deadline = self.task().await?.record.deadline;
        loop {
            match Box::pin(write()).await {
                Err(cause) if cause.is_passing() && self.0.store.now() < deadline => {
                    tracing::warn!("{cause}; trying again");
                }
                ended => return ended,
            }
            sleep(OUTAGE_PAUSE).await;
        }
    }
}

impl fmt::Debug for FencedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FencedTask").field("id", &self.0.id).field("fence", &self.0.fence).finish()
    }
}
