//! Runs one attempt: starts the handler, keeps its lease, and stops it when it must.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinError;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::Shared;
use super::gate::Permits;
use super::handler::{Attempt, Failure};
use super::holder::{Holder, OUTAGE_PAUSE};
use crate::error::{ErrorKind, Result};
use crate::protocol::payload::Body;
use crate::protocol::task::history::Cause;
use crate::protocol::task::lifecycle::{StopReason, Verdict};
use crate::protocol::time::spell;

/// A handler that ends this soon is spared the cost of setting up its timers.
const QUICK: Duration = Duration::from_millis(10);
const HAND_BACK: Verdict = Verdict::Postponed(Duration::ZERO);

pub(super) async fn run(mut holder: Holder<'_>, permits: &Permits) {
    if let Err(reason) = attempt(&mut holder, permits).await {
        let (id, fence) = (holder.attempt.id(), holder.attempt.fence());
        if reason == StopReason::LeaseLost {
            tracing::warn!(
                "lost the lease on {id}: fence {fence} is stale, so this attempt does not count"
            );
        } else {
            tracing::info!("the attempt on {id} under fence {fence} was stopped: {reason:?}");
        }
    }
}

async fn attempt(holder: &mut Holder<'_>, permits: &Permits) -> Result<(), StopReason> {
    let (shared, attempt) = (holder.shared, holder.attempt.clone());
    holder.confirm().await?;
    if shared.draining.is_cancelled() || !permits.allow_a_start(shared.store.now()) {
        return holder.finish(&HAND_BACK).await;
    }

    let span = tracing::info_span!("attempt", task = %attempt.id(), number = attempt.number(), fence = attempt.fence());
    let work = work(shared.clone(), attempt.clone()).instrument(span);
    let mut handler = AbortOnDropHandle::new(shared.runtime.spawn(work));
    match timeout(QUICK, &mut handler).await {
        Ok(ended) => holder.finish(&verdict(shared, ended)).await,
        Err(_) => Box::pin(watch_over(holder, permits, handler)).await,
    }
}

async fn watch_over(
    holder: &mut Holder<'_>,
    permits: &Permits,
    mut handler: AbortOnDropHandle<Result<Body, Failure>>,
) -> Result<(), StopReason> {
    let (shared, attempt) = (holder.shared, holder.attempt.clone());
    let task = &attempt.0.task;
    let limit = task.submission.policy.attempt_timeout_ms.map(|limit| limit.get());
    let (reason, still_held) = tokio::select! {
        biased;
        ended = &mut handler => return holder.finish(&verdict(shared, ended)).await,
        reason = holder.keep() => (reason, false),
        () = shared.store.sleep_until(task.record.deadline) => (StopReason::Expired, true),
        () = sleep(limit.unwrap_or_default().saturating_sub(QUICK)), if limit.is_some() => (StopReason::TimedOut, true),
        () = permits.lost() => (StopReason::LeaseLost, true),
        () = shared.stopping.cancelled() => (StopReason::Shutdown, true),
    };

    _ = attempt.0.stop.set(reason);
    let mut stopped = std::pin::pin!(timeout(shared.settings.stop_grace, handler));
    if !still_held {
        _ = stopped.await;
        return Err(reason);
    }
    if reason == StopReason::Expired {
        // The task ends on time, however slow its handler is to stop.
        return tokio::join!(holder.expire(), stopped).0;
    }
    // The lease is kept until the handler has stopped, so that the next attempt doesn't overlap it.
    let last_words = tokio::select! {
        ended = &mut stopped => ended,
        lost = holder.keep() => {
            _ = stopped.await;
            return Err(lost);
        }
    };
    if reason != StopReason::TimedOut {
        return holder.finish(&HAND_BACK).await;
    }
    let mut reason = format!("the attempt timed out after {}", spell(limit.unwrap_or_default()));
    if let Ok(Ok(Err(Failure(Verdict::Failed(_, said))))) = last_words {
        reason = format!("{reason}: {said}");
    }
    holder.finish(&Verdict::Failed(Cause::TimedOut, reason)).await
}

/// All that may take long or use much CPU, so none of it runs beside the renewals.
async fn work(shared: Arc<Shared>, attempt: Attempt) -> Result<Body, Failure> {
    let (store, task) = (&shared.store, &attempt.0.task);
    let payload = patiently(|| store.unpack(&task.submission.payload)).await;
    let payload = payload.map_err(|cause| Failure::bad_content("payload", &cause))?;
    let result = (shared.handler)(payload, attempt.clone()).await?;
    let stored = async {
        result.check_size("result", store.config().max_payload_bytes)?;
        patiently(|| store.pack(task.id(), &result)).await
    };
    stored.await.map_err(|cause| match cause.kind() {
        ErrorKind::Full => Failure::retry(format!("cannot store the result: {cause}")),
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
