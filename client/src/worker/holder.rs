//! The writes of a worker that holds a task: renewals, progress, and the attempt's end.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::Shared;
use super::handler::{Attempt, Inner, Progress};
use crate::machine;
use crate::protocol::limits::LEASE_MIN;
use crate::protocol::task::lifecycle::{self, StopReason, Verdict, renewal_interval};
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{Current, StateRecord};
use crate::protocol::telemetry::attempt;
use crate::protocol::time::Time;
use crate::run::tend;
#[cfg(test)]
use crate::sim::{Protection, lacks};
use crate::store::{Notices, Seen, Slip, Written, nonce};
use crate::telemetry::record::Handling;

pub(super) const OUTAGE_PAUSE: Duration = Duration::from_millis(250);
/// An attempt that ends sooner needs no renewal and no subscription. It must be well under the
/// queue's ack wait, since the first renewal is also what parks the delivery.
const FIRST_RENEWAL: Duration = Duration::from_millis(500);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Holder<'a> {
    pub shared: &'a Arc<Shared>,
    pub attempt: Attempt,
    slip: Option<Slip>,
    pub current: Current,
    pub handling: Handling,
    /// Whether the handler is known to have returned.
    pub has_stopped: bool,
    /// Whether this holder wrote the attempt's end, so that the delivery is still its own.
    wrote_end: bool,
    lease: Duration,
    /// How many of the attempt's progress reports the state has caught up with.
    reports: u64,
    /// How many of the handler's fenced writes `current` has caught up with.
    turns: u64,
    renew_at: Instant,
    notices: Option<Notices>,
}

impl<'a> Holder<'a> {
    pub fn new(
        shared: &'a Arc<Shared>,
        task: Arc<StoredTask>,
        current: Current,
        slip: Option<Slip>,
    ) -> Self {
        shared.running.insert((task.id().clone(), current.record.fence));
        let handling = Handling::begin(&shared.store, &task, &current.record);
        let span = handling.context.clone();
        let attempt =
            Attempt(Arc::new(Inner::new(shared.store.clone(), task, &current.record, span)));
        let lease =
            current.record.lease.as_ref().map_or(Duration::ZERO, |lease| lease.ttl_ms.get());
        let lease = lease.max(LEASE_MIN);
        let renew_at = Instant::now() + FIRST_RENEWAL.min(renewal_interval(lease));
        Self {
            shared,
            attempt,
            slip,
            current,
            handling,
            has_stopped: false,
            wrote_end: false,
            lease,
            reports: 0,
            turns: 0,
            renew_at,
            notices: None,
        }
    }

    /// Makes sure of a claim whose acknowledgement was so slow that the lease may be gone.
    pub async fn confirm(&mut self) -> Result<(), StopReason> {
        let interval = renewal_interval(self.lease);
        if self.shared.store.now() < self.current.record.at + interval {
            return Ok(());
        }
        Box::pin(self.renew()).await
    }

    /// Renews the lease and stores progress, until the lease is known to be lost. Cancel safe.
    pub async fn keep(&mut self) -> StopReason {
        self.keep_while_it_progresses(None).await
    }

    /// Like [`keep`](Self::keep), but also ends, as `TimedOut`, after `limit` with no report.
    pub async fn keep_while_it_progresses(&mut self, limit: Option<Duration>) -> StopReason {
        loop {
            let revision = self.current.revision;
            let changed = async {
                match &mut self.notices {
                    Some(notices) => notices.after(revision).await,
                    None => std::future::pending().await,
                }
            };
            let reported = tokio::select! {
                () = sleep_until(self.renew_at) => false,
                // Someone else wrote the state. Trying to renew finds out what that means.
                _ = changed => false,
                () = self.attempt.0.reported.notified() => true,
                // Renewing also brings the reports that other processes have stored.
                () = self.attempt.0.stalled(limit.unwrap_or_default()), if limit.is_some() => false,
            };
            if self.notices.is_none() {
                self.notices = self.shared.store.notices(&self.attempt.0.task).await.ok();
            }
            if let Err(reason) = self.renew().await {
                return reason;
            }
            if let Some(limit) =
                limit.filter(|limit| self.attempt.0.progress().at.elapsed() >= *limit)
            {
                let store = &self.shared.store;
                if store.now().since(store.bucket(self.attempt.id()).reachable_since()) >= limit {
                    return StopReason::TimedOut;
                }
                // Reports may have been kept away by the broker's absence.
                self.attempt.0.progress().at = Instant::now();
            }
            if reported {
                sleep_until(self.renew_at.min(Instant::now() + PROGRESS_INTERVAL)).await;
            }
        }
    }

    async fn renew(&mut self) -> Result<(), StopReason> {
        let fence = self.attempt.fence();
        self.write(|_, current, now| lifecycle::renew(current, fence, now)).await?;
        let due = self.current.record.at + renewal_interval(self.lease);
        self.renew_at = Instant::now() + due.since(self.shared.store.now());
        Ok(())
    }

    /// Records how the attempt ended, unless the lease is gone.
    pub async fn finish(&mut self, verdict: &Verdict) -> Result<(), StopReason> {
        let (fence, jitter) = (self.attempt.fence(), machine::random());
        self.write(|task, current, now| {
            lifecycle::finish(task, current, fence, verdict, now, jitter)
        })
        .await
    }

    /// Records that the deadline has passed, unless the lease is gone.
    pub async fn expire(&mut self) -> Result<(), StopReason> {
        let fence = self.attempt.fence();
        self.write(|task, current, now| {
            lifecycle::held(current, fence)?;
            lifecycle::overdue(task, current, now.max(task.record.deadline))
                .ok_or(StopReason::Expired)
        })
        .await
    }

    /// Applies a change to the state, and only then answers the delivery to match.
    ///
    /// It rides out an outage for as long as the task could still count. After a refusal nothing
    /// is sent on the delivery, which is now another holder's.
    async fn write(
        &mut self,
        change: impl Fn(&StoredTask, &Current, Time) -> Result<StateRecord, StopReason>,
    ) -> Result<(), StopReason> {
        let (store, task) = (&self.shared.store, &self.attempt.0.task.clone());
        // The handler's own steps have moved the state on, so a swap would only be refused.
        let turns = self.attempt.0.turns();
        if std::mem::replace(&mut self.turns, turns) != turns
            && let Ok(Some(found)) = Box::pin(store.read_state(task)).await
            && found.revision > self.current.revision
        {
            self.catch_up(found);
        }
        let writer = nonce();
        loop {
            let mut next = change(task, &self.current, store.now())?;
            self.handling.note_in(&mut next, self.attempt.fence());
            let Progress { count, latest, .. } = self.attempt.0.progress().clone();
            if count > self.reports {
                next.progress = latest;
            }
            #[cfg(test)]
            if let Some(slip) = self.slip.as_ref().filter(|_| lacks(Protection::AckAfterStore)) {
                slip.answer(task, &next).await;
            }
            match store.write_state(task, &self.current, next, writer).await {
                Ok(Written::Won(current)) => {
                    // What won may be an earlier try, with an earlier report.
                    if current.record.progress == self.attempt.0.progress().latest {
                        self.reports = count;
                    }
                    break self.current = current;
                }
                Ok(Written::Lost(Some(current))) => self.catch_up(current),
                Ok(Written::Lost(None)) => return Err(StopReason::LeaseLost),
                Err(cause) => {
                    tracing::warn!("cannot write the state of {}: {cause}", task.id());
                    if !cause.is_passing() {
                        return Err(StopReason::LeaseLost);
                    }
                    if store.now() >= task.record.deadline {
                        return Err(StopReason::Expired);
                    }
                    sleep(OUTAGE_PAUSE).await;
                }
            }
        }
        self.wrote_end = self.current.record.lease.is_none();
        if let Some(slip) = self.slip.as_ref().filter(|_| !self.current.record.needs_tending()) {
            slip.answer(task, &self.current.record).await;
        }
        Ok(())
    }

    /// Takes in what others have written.
    fn catch_up(&mut self, found: Current) {
        let (before, after) = (&self.current.record, &found.record);
        // Another process has reported for this attempt.
        let reports = |state: &StateRecord| state.lease.as_ref().map(|lease| lease.reports);
        if after.progress != before.progress || reports(after) != reports(before) {
            self.attempt.0.progress().at = Instant::now();
        }
        if attempt::is_left_over(before, after) {
            self.shared.store.record_attempt(&self.attempt.0.task, before, after);
        }
        self.current = found;
    }

    /// Does what the attempt's end leaves to do in its run.
    pub async fn follow_up(mut self) {
        if self.current.record.ties.is_none() {
            return;
        }
        let (store, attempt) = (self.shared.store.clone(), self.attempt.clone());
        let seen = Seen { task: attempt.0.task.clone(), current: self.current.clone() };
        let slip = self.slip.take().filter(|_| self.wrote_end);
        let stopped = self.has_stopped.then_some(attempt.fence());
        drop(self);
        Box::pin(tend::after_attempt(&store, seen, stopped, slip)).await;
    }
}

impl Drop for Holder<'_> {
    fn drop(&mut self) {
        _ = self.attempt.0.counted.set(false);
        self.handling.end(self.attempt.fence(), &self.current.record);
        self.shared.running.remove(&(self.attempt.id().clone(), self.attempt.fence()));
    }
}
