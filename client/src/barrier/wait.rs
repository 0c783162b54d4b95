//! Waiting for a barrier's outcome.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Barrier, BarrierState, BarrierStatus};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::barrier::{Place, Wish};
use crate::protocol::time::{Time, spell};
use crate::store::READ_AFTER;

const OVERDUE_PAUSE: Duration = Duration::from_millis(50);

impl Barrier {
    /// Waits until it is complete or has expired, and returns it either way.
    ///
    /// Fails as `NotFound` if it has not been opened. Outlasts any outage that ends before the
    /// barrier's deadline.
    pub async fn wait(&self) -> Result<BarrierStatus> {
        self.outcome(false).await
    }

    /// Like [`wait`](Self::wait), but it also waits for the barrier to be opened, and fails as
    /// `Timeout` after `limit`.
    pub async fn wait_timeout(&self, limit: Duration) -> Result<BarrierStatus> {
        if let Ok(outcome) = timeout(limit, self.outcome(true)).await {
            return outcome;
        }
        let standing = match self.status().await {
            Ok(status) if status.state != BarrierState::Open => return Ok(status),
            Ok(status) => format!("{} of {} have arrived", status.arrivals.len(), status.parties),
            Err(cause) if cause.kind() == ErrorKind::NotFound => "it has not been opened".into(),
            Err(cause) => return Err(cause),
        };
        let why = format!("timed out after {}: {standing}", spell(limit));
        Err(self.about(&Error::new(ErrorKind::Timeout, why)))
    }

    async fn outcome(&self, await_opening: bool) -> Result<BarrierStatus> {
        let (store, place) = (&self.client.store, Place::of(&self.name)?);
        let mut notices = store.barrier_notices(&place).await?;
        let (mut pause, mut deadline) = (READ_AFTER.0, None::<Time>);
        loop {
            let failure = match self.settle(&place, &Wish::Look).await {
                Ok(record) if record.state == BarrierState::Open => {
                    deadline = Some(record.deadline());
                    None
                }
                Ok(record) => {
                    let status = BarrierStatus::of(&self.name, &record);
                    return status.map_err(|cause| self.about(&cause));
                }
                Err(cause) => Some(cause),
            };
            if let Some(cause) = failure {
                let go_on = match deadline {
                    Some(deadline) => {
                        cause.is_passing() && store.now() < deadline + store.request_timeout()
                    }
                    None => {
                        await_opening && (cause.is_passing() || cause.kind() == ErrorKind::NotFound)
                    }
                };
                if !go_on {
                    return Err(self.about(&cause));
                }
            }
            let left = deadline.map_or(pause, |deadline| deadline.since(store.now()));
            tokio::select! {
                _ = notices.after(0) => {}
                () = store.reconnected() => pause = READ_AFTER.0,
                () = sleep(pause.min(left.max(OVERDUE_PAUSE))) => {
                    pause = (pause * 2).min(READ_AFTER.1);
                }
            }
        }
    }
}
