//! A worker's main loop: pulls for its free slots, mends its queues, and drains.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, OptionFuture};
use futures::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::credit::Credit;
use super::lines::{Lines, send_back};
use super::plan::Plan;
use super::{Handler, Shared, claim, supervise};
use crate::protocol::task::ladder::{LEVELS, Ladder};
use crate::protocol::time::Time;
use crate::store::{Delivery, Lookout, Opened, Pulled, Queue};

pub(super) const MEND_PAUSE: Duration = Duration::from_millis(100);
const MEND_PAUSE_MAX: Duration = Duration::from_secs(2);

type Job = BoxFuture<'static, ()>;

/// Steers a running intake.
#[derive(Debug)]
pub(super) struct Control {
    pub count: watch::Sender<usize>,
    /// Work that gets a slot whether or not one is free.
    pub extra: mpsc::Sender<Job>,
}

pub(super) struct Slots {
    count: watch::Receiver<usize>,
    extra: mpsc::Receiver<Job>,
}

pub(super) fn slots(count: usize) -> (Control, Slots) {
    let (count, extra) = (watch::channel(count), mpsc::channel(1));
    (Control { count: count.0, extra: extra.0 }, Slots { count: count.1, extra: extra.1 })
}

pub(super) async fn serve(
    shared: Arc<Shared>,
    handler: Arc<Handler>,
    queues: Vec<Opened>,
    slots: Slots,
) {
    let run = |delivery| {
        let (shared, handler) = (shared.clone(), handler.clone());
        async move {
            if let Some(held) = claim::take(&shared, delivery).await {
                supervise::run(&shared, handler, held).await;
            }
        }
    };
    let slots = take(&shared, queues, shared.lookout.clone(), slots, run).await;
    drain(&shared, slots).await;
}

/// Gives each delivery a slot until the worker drains, and returns the slots still in use.
pub(super) async fn take<F: Future<Output = ()> + Send + 'static>(
    shared: &Shared,
    queues: Vec<Opened>,
    mut lookout: Option<Lookout>,
    Slots { mut count, mut extra }: Slots,
    handle: impl Fn(Delivery) -> F,
) -> JoinSet<()> {
    let partitions = queues.len();
    let mut plan = Plan::Plain(Credit::new(partitions, Instant::now()));
    // Pulls may still be open on the lines that the levels have replaced.
    let (mut lines, mut replaced) = (Lines::new(queues), Lines::new(Vec::new()));
    let mut slots = JoinSet::new();
    let mut mending = FuturesUnordered::new();
    // Whether the line's pulls broke, and nothing has come from it since.
    let mut silent = vec![false; partitions * LEVELS];
    let mut drops = vec![Drops::new(shared.store.connects()); partitions * LEVELS];
    let mut pauses = shared.store.pause_changes();

    while !shared.draining.is_cancelled() {
        let has_levels = lookout.as_mut().map_or(Some(false), Lookout::is_open);
        if has_levels == Some(true) {
            match Box::pin(Lines::by_level(shared)).await {
                Ok(levels) => {
                    lookout = None;
                    replaced = std::mem::replace(&mut lines, levels);
                    plan = Plan::ByLevel(Ladder::new(partitions));
                    mending.clear();
                }
                Err(cause) => {
                    tracing::warn!("cannot take tasks by priority for now: {cause}");
                    sleep(MEND_PAUSE).await;
                }
            }
        }
        while slots.try_join_next().is_some() {}
        while let Ok(job) = extra.try_recv() {
            slots.spawn(job);
        }
        let free = count.borrow_and_update().saturating_sub(slots.len());
        let free = if shared.is_paused() || has_levels.is_none() { 0 } else { free };
        for pull in plan.pulls(free) {
            lines.queues[pull.line].pull(pull.count, pull.expires).await;
        }
        let loss = plan.next_loss();
        let (loss_at, lossy) = loss.unwrap_or((Instant::now(), 0));
        let mut event = tokio::select! {
            biased;
            event = lines.next() => Some(event),
            Some(_) = slots.join_next() => None,
            Some(line) = mending.next() => {
                plan.resume(line);
                None
            }
            () = sleep_until(loss_at), if loss.is_some() => Some((lossy, Pulled::Broken)),
            Ok(()) = count.changed() => None,
            Ok(()) = pauses.changed() => None,
            Some(()) = OptionFuture::from(lookout.as_mut().map(Lookout::changed)) => None,
            (_, what) = replaced.next() => {
                send_back(what).await;
                None
            }
            Some(job) = extra.recv() => {
                slots.spawn(job);
                None
            }
            () = shared.draining.cancelled() => None,
        };
        // Take all that has arrived before pulling again, so that one pull fills many slots.
        while let Some((line, what)) = event {
            let broken = matches!(what, Pulled::Broken);
            if std::mem::replace(&mut silent[line], broken) || broken {
                lines.queues[line].bucket.note_break();
            }
            match what {
                Pulled::Delivery(delivery) => {
                    let has_slot = slots.len() < *count.borrow();
                    if plan.admit(line, &delivery, has_slot) {
                        slots.spawn(Box::pin(handle(delivery)));
                    } else {
                        delivery.park(Time(0)).await;
                    }
                }
                Pulled::Unfilled(count) => plan.unfilled(line, count),
                Pulled::Broken if plan.suspend(line) => {
                    let suspects = drops[line].note(shared.store.connects());
                    mending.push(mend(lines.queues[line].clone(), suspects).map(move |()| line));
                }
                Pulled::Broken => {}
            }
            event = lines.arrived();
        }
    }

    lines.close().await;
    replaced.close().await;
    extra.close();
    while let Some(job) = extra.recv().await {
        slots.spawn(job);
    }
    slots
}

/// Notices a connection that keeps dropping, which one undeliverable record can cause.
#[derive(Clone)]
struct Drops {
    connects: u64,
    last: Option<Instant>,
    in_a_row: u32,
}

impl Drops {
    const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

    fn new(connects: u64) -> Self {
        Self { connects, last: None, in_a_row: 0 }
    }

    /// Called when pulls break. Says how many recent revisions to search, more each time.
    fn note(&mut self, connects: u64) -> Option<u64> {
        if std::mem::replace(&mut self.connects, connects) == connects {
            return None;
        }
        let again = self
            .last
            .replace(Instant::now())
            .is_some_and(|last| last.elapsed() < Self::FORGOTTEN_AFTER);
        self.in_a_row = if again { (self.in_a_row + 1).min(4) } else { 0 };
        again.then(|| 256 * 4_u64.pow(self.in_a_row))
    }
}

/// Waits until the queue exists again. Pulls break when it is deleted, but also in any outage.
async fn mend(queue: Arc<Queue>, suspects: Option<u64>) {
    let mut pause = MEND_PAUSE;
    loop {
        sleep(pause).await;
        match queue.ensure().await {
            Ok(()) => break,
            Err(cause) => tracing::warn!("cannot take tasks for now: {cause}"),
        }
        pause = (pause * 2).min(MEND_PAUSE_MAX);
    }
    if let Some(span) = suspects
        && let Err(cause) = queue.skip_undeliverable(span).await
    {
        tracing::warn!("cannot look for a record that breaks the connection: {cause}");
    }
}

async fn drain(shared: &Shared, mut slots: JoinSet<()>) {
    _ = shared.attendance.lock().map(|mut attendance| attendance.take());
    let mut all_done = async || while slots.join_next().await.is_some() {};
    _ = timeout(shared.settings.drain_timeout, shared.stopping.run_until_cancelled(all_done()))
        .await;
    shared.stopping.cancel();
    // If the broker is away, the leases of what is left run out instead.
    let limit = shared.settings.stop_grace.saturating_add(shared.store.request_timeout());
    _ = timeout(limit, all_done()).await;
    shared.store.hand_over_held(&shared.pattern);
    shared.store.finish_cleanups().await;
    shared.store.flush().await;
}
