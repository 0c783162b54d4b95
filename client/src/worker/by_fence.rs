//! Renewing and ending an attempt from any process, given only its task's id and its fence.

use futures::future::{join_all, try_join_all};

use super::failure::Failure;
use super::gate;
use super::handler::progress_body;
use crate::error::{ErrorKind, Result};
use crate::machine;
use crate::protocol::payload::IntoPayload;
use crate::protocol::task::beside::stale;
use crate::protocol::task::lifecycle::{HAND_BACK, StopReason, Verdict};
use crate::protocol::task::report::{self, Answer, Report};
use crate::protocol::task::state::{HeldPermit, StateRecord};
use crate::run::tend;
use crate::step::owner::FencedTask;
use crate::store::{Seen, Written, nonce};

impl FencedTask {
    /// Extends the attempt's lease, and that of any permit which it runs under.
    ///
    /// Fails as [`ErrorKind::Stale`] once the attempt is over, and the error's
    /// [`stop_reason`](crate::Error::stop_reason) says why.
    pub async fn heartbeat(&self) -> Result<()> {
        self.keep(&Report::Heartbeat { progress: None }).await
    }

    /// A [`heartbeat`](Self::heartbeat) that also reports progress, of up to 8 KiB.
    pub async fn progress(&self, report: impl IntoPayload) -> Result<()> {
        self.keep(&Report::Heartbeat { progress: Some(progress_body(report)?) }).await
    }

    /// Ends the task with this result, or proposes it if it must be checked. Safe to repeat: the
    /// first result stands. One that its subject's schema refuses fails the attempt, and this call
    /// as [`ErrorKind::Rejected`].
    pub async fn complete(&self, result: impl IntoPayload) -> Result<()> {
        let (store, result) = (&self.0.store, result.into_payload()?);
        let size = result.check_size("result", store.config().max_payload_bytes);
        size.map_err(|cause| cause.about("result"))?;
        let body = match store.hand_in(self.task().await?, self.0.fence, &result).await {
            Err(cause) if cause.kind() == ErrorKind::Rejected => {
                return Box::pin(self.fail(Failure::rejected(&cause))).await.and(Err(cause));
            }
            body => body?,
        };
        let stored = self.report(&Report::End(Verdict::Done(body.clone()))).await;
        if stored.as_ref().map_or_else(|cause| cause.is_refusal(), Option::is_none) {
            store.discard_blob(&body).await;
        }
        stored.map(drop)
    }

    /// Ends the attempt without a result. Safe to repeat.
    pub async fn fail(&self, failure: Failure) -> Result<()> {
        self.report(&Report::End(failure.0)).await.map(drop)
    }

    async fn keep(&self, heartbeat: &Report) -> Result<()> {
        let (permits, task) =
            (self.report(heartbeat).await?.unwrap_or_default(), self.task().await?);
        let grips = gate::grips(&self.0.store, task, &permits).into_iter();
        match try_join_all(grips.map(async |grip| grip.await?.renew().await)).await {
            Err(cause) if cause.kind() == ErrorKind::Stale => {
                self.report(&Report::End(HAND_BACK)).await?;
                Err(cause.stopped_by(StopReason::LeaseLost))
            }
            renewed => renewed.map(drop),
        }
    }

    /// Returns the permits that the attempt had, or `None` if the report was a repeat.
    async fn report(&self, report: &Report) -> Result<Option<Vec<HeldPermit>>> {
        let (store, fence, task) = (&self.0.store, self.0.fence, self.task().await?);
        let refuse = |reason| stale(task, fence, reason);
        let (writer, jitter) = (nonce(), machine::random());
        let mut state = store.read_state(task).await?;
        loop {
            let current = state.ok_or_else(|| refuse(StopReason::LeaseLost))?;
            let answer = report::decide(task, &current, fence, report, store.now(), jitter);
            let answer = match answer {
                Ok(answer) => answer,
                Err(reason) => {
                    if report.shows_a_stop() {
                        let seen = Seen { task: task.clone(), current };
                        Box::pin(tend::after_attempt(store, seen, Some(fence), None)).await;
                    }
                    return Err(refuse(reason));
                }
            };
            let (next, stop) = match answer {
                Answer::Accept(next) => (next, None),
                Answer::Stop(next, reason) => (next, Some(reason)),
                Answer::Repeat => return Ok(None),
            };
            match store.write_state(task, &current, next, writer).await? {
                Written::Lost(found) => state = found,
                Written::Won(stored) => {
                    let permits = self
                        .follow_up(
                            Seen { task: task.clone(), current: stored },
                            current.record,
                            report,
                        )
                        .await;
                    return stop.map_or(Ok(Some(permits)), |reason| Err(refuse(reason)));
                }
            }
        }
    }

    /// Answers the delivery, and gives the permits back if the attempt is over. Should this be
    /// skipped, the delivery comes back and the permits run out.
    async fn follow_up(&self, seen: Seen, before: StateRecord, report: &Report) -> Vec<HeldPermit> {
        let (store, task, after) = (&self.0.store, &seen.task, &seen.current.record);
        let slip = store.bucket(task.id()).slip(task, &before);
        let permits = before.lease.map(|lease| lease.permits).unwrap_or_default();
        if after.lease.is_none() {
            let grips = gate::grips(store, task, &permits).into_iter();
            join_all(grips.map(async |grip| grip.await?.release().await)).await;
        }
        if let Some(slip) = slip.as_ref().filter(|_| !after.needs_tending()) {
            slip.answer(task, after).await;
        }
        if after.ties.is_some() {
            let stopped = report.shows_a_stop().then_some(self.0.fence);
            Box::pin(tend::after_attempt(store, seen, stopped, slip)).await;
        }
        permits
    }
}
