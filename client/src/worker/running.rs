//! The handle on a running worker.

use std::fmt;
use std::sync::{Arc, Weak};

use tokio_util::sync::{CancellationToken, DropGuard};

use super::claim::Held;
use super::failure::Failure;
use super::gate::Permits;
use super::intake::Control;
use super::{Handler, Shared, supervise};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::id::TaskId;
use crate::protocol::limits::CONCURRENCY_MAX;
use crate::protocol::task::beside::stale;
use crate::protocol::task::lifecycle::{self, HAND_BACK, StopReason};
use crate::step::owner::FencedTask;
use crate::store::Seen;

/// A running worker. It rides out broker outages by itself.
///
/// Dropping it begins a shutdown in the background.
#[must_use = "dropping a worker shuts it down"]
pub struct Worker {
    /// Weak, so that what a handler owns is dropped when the worker has ended.
    parts: (Weak<Shared>, Weak<Handler>),
    control: Control,
    draining: CancellationToken,
    stopping: CancellationToken,
    pub(super) done: CancellationToken,
    _drain_on_drop: DropGuard,
}

impl Worker {
    pub(super) fn new(shared: &Arc<Shared>, handler: &Arc<Handler>, control: Control) -> Self {
        Self {
            parts: (Arc::downgrade(shared), Arc::downgrade(handler)),
            control,
            draining: shared.draining.clone(),
            stopping: shared.stopping.clone(),
            done: CancellationToken::new(),
            _drain_on_drop: shared.draining.clone().drop_guard(),
        }
    }

    /// Changes how many tasks run at once. Zero pauses the worker. Running tasks go on.
    pub fn set_concurrency(&self, concurrency: usize) {
        self.control.count.send_replace(concurrency.min(CONCURRENCY_MAX));
    }

    /// Takes over an attempt that another process was keeping, on a subject that this worker
    /// serves. The handler is called for it under the same fence, even if no slot is free.
    ///
    /// Fails as [`ErrorKind::Stale`] if the attempt is over, and as [`ErrorKind::WrongState`] if
    /// the worker is shutting down.
    pub async fn adopt(&self, id: &TaskId, fence: u64) -> Result<()> {
        let ended = || Error::new(ErrorKind::WrongState, "the worker is shutting down");
        let (shared, handler) =
            self.parts.0.upgrade().zip(self.parts.1.upgrade()).ok_or_else(ended)?;
        if !shared.pattern.matches(id.subject()) {
            return Err(Error::invalid(format!("this worker does not serve the task {id}")));
        }
        let store = &shared.store;
        let Seen { task, current } = store.see(id, None).await?;
        let lease =
            lifecycle::held(&current, fence).map_err(|reason| stale(&task, fence, reason))?;
        let permits = match Permits::adopt(store, &task, &lease.permits).await {
            Err(cause) if cause.kind() == ErrorKind::Stale => {
                let owner = FencedTask::new(store.clone(), id.clone(), fence, Some(task));
                owner.fail(Failure(HAND_BACK)).await?;
                return Err(cause.stopped_by(StopReason::LeaseLost));
            }
            permits => permits?,
        };
        let Ok(slot) = self.control.extra.reserve().await else {
            permits.detach();
            return Err(ended());
        };
        let slip = store.bucket(id).slip(&task, &current.record);
        let held = Held { task, current, permits, slip, adopted: true };
        slot.send(Box::pin(async move { supervise::run(&shared, handler, held).await }));
        Ok(())
    }

    /// Takes no more tasks, and drops the running handlers without ending their attempts, for
    /// another process to [adopt](Self::adopt). Their leases and permits are no longer renewed.
    pub fn detach(&self) {
        self.draining.cancel();
        self.parts.0.upgrade().inspect(|shared| shared.detached.cancel());
    }

    /// Takes no more tasks, and waits for the running ones.
    ///
    /// Any that outlast the drain timeout are stopped and queued again, with no attempt charged.
    pub async fn shutdown(&self) {
        self.draining.cancel();
        self.done.cancelled().await;
    }

    /// Resolves once the worker has shut down, as a subscriber does by itself when its group is
    /// removed. Cancel safe.
    pub async fn ended(&self) {
        self.done.cancelled().await;
    }

    /// Like [`shutdown`](Self::shutdown), but stops the running handlers at once.
    pub async fn shutdown_now(&self) {
        self.stopping.cancel();
        self.shutdown().await;
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("ended", &self.done.is_cancelled()).finish_non_exhaustive()
    }
}
