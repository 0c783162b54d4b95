//! Following one task's state until it is final.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::id::TaskId;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::State;
use crate::protocol::trust::rights::NOW;
use crate::run::tend::{By, tend};
use crate::store::{Notices, READ_AFTER, Seen, Store};

const OVERDUE_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Watch {
    store: Arc<Store>,
    notices: Notices,
    read_after: Duration,
    pub seen: Seen,
}

impl Watch {
    /// Subscribes, and then reads, so that no change falls between the two.
    pub async fn start(
        store: Arc<Store>,
        id: &TaskId,
        known: Option<Arc<StoredTask>>,
    ) -> Result<Self> {
        let remembered = known.is_some();
        let task = match known {
            Some(task) => task,
            None => store.read_task(id).await?,
        };
        let notices = store.notices(&task).await?;
        let mut seen = store.see(id, Some(task)).await?;
        let state = seen.current.record.state;
        if remembered && state.is_final() && state != State::Succeeded {
            // It may have been retried since it was remembered.
            let latest = store.see(id, None).await?;
            if latest.task.kin() == seen.task.kin() || !store.requires_signatures() {
                seen = latest;
            }
        }
        Ok(Self::resume(store, notices, seen))
    }

    /// `notices` must be older than `seen`.
    pub fn resume(store: Arc<Store>, notices: Notices, seen: Seen) -> Self {
        Self { read_after: READ_AFTER.0, store, notices, seen }
    }

    pub fn has_ended(&self) -> bool {
        self.seen.current.record.state.is_final()
    }

    pub async fn end(mut self) -> Result<Seen> {
        while !self.has_ended() {
            self.advance().await?;
        }
        Ok(self.seen)
    }

    /// Waits until `seen` has changed. Outlasts any outage that ends before the task's deadline.
    pub async fn advance(&mut self) -> Result<()> {
        let mut is_quiet = false;
        loop {
            let (task, revision) = (self.seen.task.clone(), self.seen.current.revision);
            let mut due = task.record.deadline;
            if task.submission.policy.vote.is_some() {
                // No worker has a vote's delivery, so its waiters are its timer too.
                let next = tend(&self.store, self.seen.clone(), By::Other).await;
                due = next.map_or(due, |next| next.unwrap_or_default().min(due));
            }
            let left = due.since(self.store.now());
            let notice = tokio::select! {
                biased;
                entry = self.notices.after(revision) => Some(entry),
                // The first read comes soon enough by itself.
                () = self.store.reconnected(), if self.read_after > READ_AFTER.0 => None,
                () = sleep(self.read_after.min(left.max(OVERDUE_PAUSE))) => None,
            };
            let noticed = notice.and_then(|entry| {
                self.store.judge(|judge| judge.state(&task, &entry, NOW)).ok()?
            });
            if let Some(current) = noticed.filter(|current| current.damage.is_none()) {
                self.seen.current = current;
                return Ok(());
            }
            // A task that stays quiet may be one that a restore has lost.
            let is_doubted =
                is_quiet && self.read_after == READ_AFTER.1 && !self.store.requires_signatures();
            self.read_after = (self.read_after * 2).min(READ_AFTER.1);
            match Box::pin(self.store.restore(&task)).await {
                Err(cause) if cause.kind() == ErrorKind::Untrusted => return Err(cause),
                _ => {}
            }
            let known = (!is_doubted).then(|| task.clone());
            let failure = match Box::pin(self.store.see(task.id(), known)).await {
                // Anyone can send a notice, with any revision.
                Ok(seen)
                    if seen.current.revision > revision
                        || seen.current.record.state.is_final()
                        || !seen.task.is_same_generation(&task) =>
                {
                    self.seen = seen;
                    return Ok(());
                }
                Ok(_) => {
                    is_quiet = true;
                    None
                }
                Err(cause) if cause.is_passing() => Some(cause),
                Err(cause) => return Err(cause),
            };
            if self.store.now() > task.record.deadline + self.store.request_timeout() {
                let message =
                    format!("{} is past its deadline, but its end cannot be stored", task.id());
                let failure = failure.or_else(|| self.store.denied_state(task.id()));
                return Err(failure.unwrap_or_else(|| Error::new(ErrorKind::Unavailable, message)));
            }
        }
    }
}
