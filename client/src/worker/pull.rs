//! Claiming one task for a holder that renews it by itself.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::{FutureExt, OptionFuture};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::claim::{self, Held};
use super::failure::Failure;
use super::intake::MEND_PAUSE;
use super::lines::{Lines, send_back};
use super::{Shared, Use, WorkerBuilder};
use crate::error::{ErrorKind, Result};
use crate::protocol::id::TaskId;
use crate::protocol::payload::Payload;
use crate::protocol::task::ladder::Ladder;
use crate::protocol::task::lifecycle::{HAND_BACK, renewal_interval};
use crate::protocol::telemetry::attempt;
use crate::protocol::time::Time;
use crate::protocol::topic::event::Origin;
use crate::protocol::trust::check::last_rejection;
use crate::run::Hop;
use crate::schedule::Tick;
use crate::step::owner::FencedTask;
use crate::store::{Lookout, Opened, Pulled, Queue};
use crate::telemetry::TraceContext;
use crate::trust::{Input, Signer};

/// Bounds on how long one pull stays open.
const PULL: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(3));
/// How long after its end a pull with no answer counts as lost.
const SLACK: Duration = Duration::from_millis(750);
/// How long past its wait a claim may go on with the tasks and limits that it has met.
const OVERTIME: Duration = Duration::from_secs(1);
const WAIT_MAX: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// An attempt that lasts only while someone sends heartbeats for it. Its id and fence are the whole
/// handle: see [`TaskHandle::under`](crate::TaskHandle::under).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Claim {
    /// The task's id.
    pub id: TaskId,
    /// For a subscriber: the event to handle.
    pub event: Option<Origin>,
    /// For a scheduled task: its schedule, and the time that it is for.
    pub tick: Option<Tick>,
    /// See [`Attempt::hop`](crate::Attempt::hop).
    pub hop: Option<Hop>,
    /// The task's input.
    pub payload: Payload,
    /// See [`Attempt::instructions`](crate::Attempt::instructions).
    pub instructions: Option<String>,
    /// See [`Attempt::inputs`](crate::Attempt::inputs).
    pub inputs: Vec<Input>,
    /// See [`Attempt::sender`](crate::Attempt::sender).
    pub sender: Option<Signer>,
    /// See [`Attempt::rejection`](crate::Attempt::rejection).
    pub rejection: Option<String>,
    /// See [`Attempt::trace_context`](crate::Attempt::trace_context).
    pub trace_context: Option<TraceContext>,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// See [`Attempt::fence`](crate::Attempt::fence).
    pub fence: u64,
    /// When the task expires, by the broker's clock.
    pub deadline: SystemTime,
    /// How long the attempt outlives its last heartbeat.
    pub lease: Duration,
}

/// An attempt that its caller has not seen yet. If this is dropped, the task is handed back.
struct Unseen {
    owner: Option<FencedTask>,
    number: u32,
    trace: Option<TraceContext>,
    rejection: Option<String>,
    /// When it needs a heartbeat, if the caller has not got it by then.
    renew_at: Time,
}

impl Drop for Unseen {
    fn drop(&mut self) {
        if let Some(owner) = self.owner.take() {
            owner.0.store.clone().clean_up(async move { owner.fail(Failure(HAND_BACK)).await });
        }
    }
}

impl WorkerBuilder {
    /// Claims one task, in place of starting a worker. `None` if there is none within `wait`.
    ///
    /// Nothing renews the claim. If the future is dropped, a task that it had claimed is handed
    /// back with no attempt charged.
    pub async fn claim(self, wait: Duration) -> Result<Option<Claim>> {
        let end = Instant::now() + wait.min(WAIT_MAX);
        loop {
            let (shared, queues, relay) = self.clone().open(Use::ClaimOne).await?;
            let _stop_on_drop = shared.draining.clone().drop_guard();
            let (sender, found) = oneshot::channel();
            let (searcher, done) = (shared.clone(), shared.draining.clone().drop_guard());
            // Spawned, so that no write is cut short between claiming and handing back.
            let search = async move {
                let _done = searcher.draining.clone().drop_guard();
                _ = sender.send(search(&searcher, queues, end).await);
            };
            shared.spawn(relay, search, done);
            let mut found = found.map(|found| found.unwrap_or(Ok(None)));
            let left = end.saturating_duration_since(Instant::now()) + OVERTIME;
            let found = match timeout(left, &mut found).await {
                Ok(found) => found,
                Err(_) => {
                    shared.draining.cancel();
                    found.await
                }
            };
            let Some(unseen) = found? else { return Ok(None) };
            if let Some(claim) = unseen.open(shared.settings.lease).await? {
                return Ok(Some(claim));
            }
        }
    }
}

/// Pulls one delivery at a time from each partition, until one can be claimed or all have run dry.
/// It also ends if the tasks turn out to have priorities.
async fn search_plainly(
    shared: &Shared,
    lines: &mut Lines,
    lookout: &mut Option<Lookout>,
    end: Instant,
) -> Result<Option<Held>> {
    let queues = lines.queues.clone();
    let mut lost_at: Vec<Option<Instant>> = vec![None; queues.len()];
    let mut dry = vec![false; queues.len()];
    let mut pauses = shared.store.pause_changes();
    loop {
        let has_levels = lookout.as_mut().map_or(Some(false), Lookout::is_open);
        if has_levels == Some(true) {
            return Ok(None);
        }
        let (now, paused) = (Instant::now(), shared.is_paused());
        let waits = paused || has_levels.is_none();
        let mut news = pin!(OptionFuture::from(lookout.as_mut().map(Lookout::changed)));
        if waits && lost_at.iter().all(Option::is_none) {
            tokio::select! {
                biased;
                () = shared.draining.cancelled() => return Ok(None),
                () = sleep_until(end), if paused => return Ok(None),
                _ = pauses.changed() => continue,
                Some(()) = &mut news => continue,
            }
        }
        for (n, queue) in queues.iter().enumerate() {
            if !waits && lost_at[n].is_none() && (now < end || !dry[n]) {
                let expires = end.saturating_duration_since(now).clamp(PULL.0, PULL.1);
                queue.pull(1, expires).await;
                lost_at[n] = Some(now + expires + SLACK);
            }
        }
        let open = lost_at.iter().enumerate().filter_map(|(n, time)| Some(((*time)?, n)));
        let Some((loss, lossy)) = open.min() else { return Ok(None) };
        let (n, what) = tokio::select! {
            biased;
            () = shared.draining.cancelled() => return Ok(None),
            event = lines.next() => event,
            Ok(()) = pauses.changed() => continue,
            Some(()) = &mut news => continue,
            () = sleep_until(loss) => (lossy, Pulled::Broken),
        };
        (lost_at[n], dry[n]) = (None, matches!(what, Pulled::Unfilled(_)));
        match what {
            Pulled::Delivery(delivery) => {
                if let Some(held) = Box::pin(claim::take(shared, delivery)).await {
                    return Ok(Some(held));
                }
            }
            Pulled::Unfilled(_) => {}
            Pulled::Broken => mend(&queues[n]).await?,
        }
    }
}

/// The same, by priority.
async fn search_by_level(shared: &Shared, lines: &mut Lines, end: Instant) -> Result<Option<Held>> {
    let mut ladder = Ladder::new(shared.store.partitions.len());
    let mut pauses = shared.store.pause_changes();
    let mut is_over = false;
    loop {
        let (now, paused) = (Instant::now(), shared.is_paused());
        is_over |= now >= end && (paused || ladder.is_dry());
        let watch = end.saturating_duration_since(now).clamp(PULL.0, PULL.1);
        for pull in ladder.pulls(usize::from(!paused && !is_over), watch, now.into_std()) {
            lines.queues[pull.line].pull(pull.count, pull.expires).await;
        }
        let loss = ladder.next_loss();
        if is_over && loss.is_none() {
            return Ok(None);
        }
        let (line, what) = tokio::select! {
            biased;
            () = shared.draining.cancelled() => return Ok(None),
            event = lines.next() => event,
            Ok(()) = pauses.changed() => continue,
            () = sleep_until(loss.map_or(end, |(time, _)| time.into())) => match loss {
                Some((_, lossy)) => (lossy, Pulled::Broken),
                None => continue,
            },
        };
        match what {
            Pulled::Delivery(delivery) if ladder.admit(line, true) => {
                let mut taking = Box::pin(claim::take(shared, delivery));
                // What is held here meanwhile could make another worker start a lower task.
                let held = loop {
                    let (line, what) = tokio::select! {
                        held = &mut taking => break held,
                        event = lines.next() => event,
                    };
                    match what {
                        Pulled::Delivery(_) => _ = ladder.admit(line, false),
                        Pulled::Unfilled(_) => ladder.unfilled(line),
                        Pulled::Broken => ladder.resume(line),
                    }
                    send_back(what).await;
                };
                if held.is_some() {
                    return Ok(held);
                }
            }
            Pulled::Delivery(_) => send_back(what).await,
            Pulled::Unfilled(_) => ladder.unfilled(line),
            Pulled::Broken => {
                mend(&lines.queues[line]).await?;
                ladder.resume(line);
            }
        }
    }
}

async fn mend(queue: &Queue) -> Result<()> {
    queue.bucket.note_break();
    sleep(MEND_PAUSE).await;
    Box::pin(queue.ensure()).await
}

async fn search(shared: &Arc<Shared>, queues: Vec<Opened>, end: Instant) -> Result<Option<Unseen>> {
    let (mut lines, mut lookout) = (Lines::new(queues), shared.lookout.clone());
    let mut held = search_plainly(shared, &mut lines, &mut lookout, end).await?;
    lines.close().await;
    if held.is_none() && lookout.as_mut().and_then(Lookout::is_open) == Some(true) {
        let mut lines = Box::pin(Lines::by_level(shared)).await?;
        held = Box::pin(search_by_level(shared, &mut lines, end)).await?;
        lines.close().await;
    }
    let Some(Held { task, current, permits, slip, .. }) = held else { return Ok(None) };
    let state = current.record;
    if let Some(slip) = slip {
        slip.answer(&task, &state).await;
    }
    // A permit that was handed over from a queue is short until it is first renewed.
    let soon = if permits.recorded().is_empty() {
        renewal_interval(shared.settings.lease)
    } else {
        Duration::ZERO
    };
    permits.detach();
    let (rejection, trace) = (last_rejection(&task, &state), attempt::within(&task, &state));
    let owner = FencedTask::new(shared.store.clone(), task.id().clone(), state.fence, Some(task));
    Ok(Some(Unseen {
        owner: Some(owner),
        number: state.attempts,
        trace,
        rejection,
        renew_at: state.at + soon,
    }))
}

impl Unseen {
    /// `None` if the attempt has ended before it could be shown.
    async fn open(mut self, lease: Duration) -> Result<Option<Claim>> {
        let Some(owner) = self.owner.clone() else { return Ok(None) };
        let (store, task) = (&owner.0.store, owner.task().await?);
        let loaded = async {
            let payload = match store.take_in(task).await {
                Err(cause)
                    if matches!(cause.kind(), ErrorKind::Corrupt | ErrorKind::InvalidInput) =>
                {
                    return Box::pin(owner.fail(Failure::bad_content("payload", &cause)))
                        .await
                        .map(|()| None);
                }
                payload => payload?,
            };
            if store.now() >= self.renew_at {
                Box::pin(owner.heartbeat()).await?;
            }
            Ok(Some(payload))
        };
        let payload = match loaded.await {
            Err(cause) if cause.kind() == ErrorKind::Stale => None,
            loaded => loaded?,
        };
        self.owner = None;
        Ok(payload.map(|(payload, briefing)| Claim {
            instructions: briefing.instructions,
            inputs: briefing.inputs,
            sender: Signer::of_task(&store.charter(), task),
            rejection: self.rejection.take(),
            trace_context: self.trace.take(),
            id: task.id().clone(),
            event: task.submission.event.clone(),
            tick: Tick::of(task),
            hop: Hop::of(task),
            payload,
            attempt: self.number,
            fence: owner.0.fence,
            deadline: task.record.deadline.into(),
            lease,
        }))
    }
}
