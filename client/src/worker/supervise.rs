//! Runs one attempt: starts the handler, keeps its lease, and stops it when it must.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinError;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::claim::Held;
use super::failure::Failure;
use super::gate::Permits;
use super::handler::Attempt;
use super::holder::{Holder, OUTAGE_PAUSE};
use super::{Handler, Shared};
use crate::error::{ErrorKind, Result};
use crate::protocol::payload::Body;
use crate::protocol::task::history::Cause;
use crate::protocol::task::lifecycle::{self, HAND_BACK, StopReason, Verdict};
use crate::protocol::time::spell;
use crate::telemetry::ambient;

/// A handler that ends this soon is spared the cost of setting up its timers.
const QUICK: Duration = Duration::from_millis(10);

pub(super) async fn run(shared: &Arc<Shared>, handler: Arc<Handler>, held: Held) {
    let Held { task, current, permits, slip, adopted } = held;
    let mut holder = Holder::new(shared, task, current, slip);
    let Some(ended) = attempt(&mut holder, handler, &permits, adopted).await.transpose() else {
        return permits.detach();
    };
    if let Err(reason) = ended {
        let (id, fence) = (holder.attempt.id(), holder.attempt.fence());
        // Another process may have ended it under this same fence.
        if reason == StopReason::LeaseLost && !holder.current.record.has_let_go(fence) {
            tracing::warn!(
                "lost the lease on {id}: fence {fence} is stale, so this attempt does not count"
            );
        } else {
            tracing::info!("the attempt on {id} under fence {fence} was stopped: {reason:?}");
        }
    }
    permits.release().await;
    holder.follow_up().await;
}

/// `None` if the worker has let go of the attempt without ending it.
async fn attempt(
    holder: &mut Holder<'_>,
    handler: Arc<Handler>,
    permits: &Permits,
    adopted: bool,
) -> Result<Option<()>, StopReason> {
    let (shared, attempt) = (holder.shared, holder.attempt.clone());
    holder.confirm().await?;
    let may_start = !shared.draining.is_cancelled() && permits.allow_a_start(shared.store.now());
    if !may_start && !adopted {
        return holder.finish(&HAND_BACK).await.map(Some);
    }

    let span = holder.handling.span.clone();
    let work = work(shared.clone(), handler, attempt.clone()).instrument(span);
    let mut handler = AbortOnDropHandle::new(shared.runtime.spawn(work));
    match timeout(QUICK, &mut handler).await {
        Ok(Err(_)) if shared.detached.is_cancelled() => Ok(None),
        Ok(ended) => conclude(holder, ended).await.map(Some),
        Err(_) => tokio::select! {
            biased;
            () = shared.detached.cancelled() => Ok(None),
            ended = Box::pin(watch_over(holder, permits, handler)) => ended.map(Some),
        },
    }
}

async fn watch_over(
    holder: &mut Holder<'_>,
    permits: &Permits,
    mut handler: AbortOnDropHandle<Result<Body, Failure>>,
) -> Result<(), StopReason> {
    let (shared, attempt) = (holder.shared, holder.attempt.clone());
    let task = &attempt.0.task;
    let (overrun_at, mut late) = lifecycle::time_limit(task, &holder.current.record).unzip();
    let stall = shared.settings.progress_timeout;
    let (reason, still_held) = tokio::select! {
        biased;
        ended = &mut handler => return conclude(holder, ended).await,
        reason = holder.keep_while_it_progresses(stall) => {
            late = stall.map(|limit| format!("the attempt reported no progress for {}", spell(limit)));
            (reason, reason == StopReason::TimedOut)
        }
        () = shared.store.sleep_until(task.record.deadline) => (StopReason::Expired, true),
        () = shared.store.sleep_until(overrun_at.unwrap_or_default()), if overrun_at.is_some() => (StopReason::TimedOut, true),
        () = permits.lost() => (StopReason::LeaseLost, true),
        () = shared.stopping.cancelled() => (StopReason::Shutdown, true),
    };

    _ = attempt.0.stop.set(reason);
    let mut stopped = std::pin::pin!(timeout(shared.settings.stop_grace, handler));
    if !still_held {
        holder.has_stopped = stopped.await.is_ok_and(|ended| has_stopped(&ended));
        return Err(reason);
    }
    if reason == StopReason::Expired {
        // The task ends on time, however slow its handler is to stop.
        let (expired, stopped) = tokio::join!(holder.expire(), stopped);
        holder.has_stopped = stopped.as_ref().is_ok_and(has_stopped);
        return expired;
    }
    // The lease is kept until the handler has stopped, so that the next attempt doesn't overlap it.
    let last_words = tokio::select! {
        ended = &mut stopped => ended,
        lost = holder.keep() => {
            holder.has_stopped = stopped.await.is_ok_and(|ended| has_stopped(&ended));
            return Err(lost);
        }
    };
    holder.has_stopped = last_words.as_ref().is_ok_and(has_stopped);
    if reason != StopReason::TimedOut {
        return holder.finish(&HAND_BACK).await;
    }
    let mut late = late.unwrap_or_default();
    if let Ok(Ok(Err(Failure(Verdict::Failed(_, said))))) = last_words {
        late = format!("{late}: {said}");
    }
    holder.finish(&Verdict::Failed(Cause::TimedOut, late)).await
}

fn has_stopped(ended: &Result<Result<Body, Failure>, JoinError>) -> bool {
    !matches!(ended, Ok(Err(Failure(verdict))) if !verdict.shows_a_stop())
}

/// Stores how the handler ended.
async fn conclude(
    holder: &mut Holder<'_>,
    ended: Result<Result<Body, Failure>, JoinError>,
) -> Result<(), StopReason> {
    let returned = ended.is_ok();
    holder.has_stopped = has_stopped(&ended);
    holder.finish(&verdict(holder.shared, ended)).await?;
    _ = holder.attempt.0.counted.set(returned);
    Ok(())
}

/// All that may take long or use much CPU, so none of it runs beside the renewals.
async fn work(
    shared: Arc<Shared>,
    handler: Arc<Handler>,
    attempt: Attempt,
) -> Result<Body, Failure> {
    let (store, task) = (&shared.store, &attempt.0.task);
    let (payload, briefing) =
        patiently(|| store.take_in(task)).await.map_err(|cause| match cause.kind() {
            ErrorKind::WrongSettings | ErrorKind::Unsupported => Failure::retry(cause),
            _ => Failure::bad_content("payload", &cause),
        })?;
    _ = attempt.0.briefing.set(briefing);
    let result = tokio::select! {
        biased;
        result = ambient::within(&attempt, || handler(payload, attempt.clone())) => result?,
        wait = attempt.0.parked.wait() => return Err(Failure::park(wait.clone())),
    };
    let stored = async {
        result.check_size("result", store.config().max_payload_bytes)?;
        patiently(|| store.hand_in(task, attempt.fence(), &result)).await
    };
    let stored = stored.await.inspect_err(|_| _ = attempt.0.counted.set(false));
    stored.map_err(|cause| match cause.kind() {
        ErrorKind::Full
        | ErrorKind::Forbidden
        | ErrorKind::WrongSettings
        | ErrorKind::Unsupported => Failure::retry(format!("cannot store the result: {cause}")),
        ErrorKind::Rejected => Failure::rejected(&cause),
        _ => Failure::bad_content("result", &cause),
    })
}

/// Repeats a transfer through an outage. Stopping the attempt ends it.
async fn patiently<T, F: Future<Output = Result<T>>>(transfer: impl Fn() -> F) -> Result<T> {
    loop {
        match transfer().await {
            Err(cause) if cause.kind() == ErrorKind::Unavailable => {
                tracing::warn!("{cause}; trying again")
            }
            ended => return ended,
        }
        sleep(OUTAGE_PAUSE).await;
    }
}

fn verdict(shared: &Shared, ended: Result<Result<Body, Failure>, JoinError>) -> Verdict {
    match ended.map_err(JoinError::try_into_panic) {
        Ok(Ok(result)) => Verdict::Done(result),
        Ok(Err(Failure(verdict))) => verdict,
        Err(Ok(panic)) => {
            Verdict::Failed(Cause::Panicked, format!("the handler panicked: {}", text(&*panic)))
        }
        Err(Err(_)) => {
            // The handlers' runtime has shut down, so no other task could run either.
            shared.draining.cancel();
            HAND_BACK
        }
    }
}

fn text(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
