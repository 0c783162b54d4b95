//! A worker's main loop: pulls for its free slots, mends its queues, and drains.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};
use futures::stream::{FuturesUnordered, StreamExt, select_all};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::credit::Credit;
use super::{Handler, Shared, claim, supervise};
use crate::protocol::time::Time;
use crate::store::{Delivery, Opened, Pulled, Queue};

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
    drain(&shared, take(&shared, queues, slots, run).await).await;
}

/// Gives each delivery a slot until the worker drains, and returns the slots still in use.
pub(super) async fn take<F: Future<Output = ()> + Send + 'static>(
    shared: &Shared,
    queues: Vec<Opened>,
    Slots { mut count, mut extra }: Slots,
    handle: impl Fn(Delivery) -> F,
) -> JoinSet<()> {
    let (queues, streams): (Vec<_>, Vec<_>) = queues.into_iter().unzip();
    let numbered = streams.into_iter().enumerate();
    let mut pulled = select_all(numbered.map(|(n, stream)| stream.map(move |pulled| (n, pulled))));
    let mut credit = Credit::new(queues.len(), Instant::now());
    let mut slots = JoinSet::new();
    let mut mending = FuturesUnordered::new();
    // Whether the partition's pulls broke, and nothing has come from it since.
    let mut silent = vec![false; queues.len()];
    let mut drops = vec![Drops::new(shared.store.connects()); queues.len()];
    let mut pauses = shared.store.pause_changes();

    while !shared.draining.is_cancelled() {
        while slots.try_join_next().is_some() {}
        while let Ok(job) = extra.try_recv() {
            slots.spawn(job);
        }
        let free = count.borrow_and_update().saturating_sub(slots.len());
        let free = if shared.is_paused() { 0 } else { free };
        for pull in credit.pulls(free, Instant::now()) {
            queues[pull.partition].pull(pull.count, pull.expires).await;
        }
        let loss = credit.next_loss();
        let (loss_at, lossy) = loss.unwrap_or((Instant::now(), 0));
        let mut event = tokio::select! {
            biased;
            Some(event) = pulled.next() => Some(event),
            Some(_) = slots.join_next() => None,
            Some(partition) = mending.next() => {
                credit.resume(partition);
                None
            }
            () = sleep_until(loss_at), if loss.is_some() => Some((lossy, Pulled::Broken)),
            Ok(()) = count.changed() => None,
            Ok(()) = pauses.changed() => None,
            Some(job) = extra.recv() => {
                slots.spawn(job);
                None
            }
            () = shared.draining.cancelled() => None,
        };
        // Take all that has arrived before pulling again, so that one pull fills many slots.
        while let Some((partition, what)) = event {
            let broken = matches!(what, Pulled::Broken);
            if std::mem::replace(&mut silent[partition], broken) || broken {
                queues[partition].bucket.note_break();
            }
            match what {
                Pulled::Delivery(delivery) if slots.len() < *count.borrow() => {
                    credit.settle(partition, 1, delivery.more);
                    slots.spawn(Box::pin(handle(delivery)));
                }
                Pulled::Delivery(surplus) => {
                    credit.settle(partition, 1, true);
                    surplus.park(Time(0)).await;
                }
                Pulled::Unfilled(count) => credit.settle(partition, count, false),
                Pulled::Broken if credit.suspend(partition) => {
                    let suspects = drops[partition].note(shared.store.connects());
                    mending.push(mend(&queues[partition], suspects).map(move |()| partition));
                }
                Pulled::Broken => {}
            }
            event = pulled.next().now_or_never().flatten();
        }
    }

    while let Some(Some((_, what))) = pulled.next().now_or_never() {
        if let Pulled::Delivery(unclaimed) = what {
            unclaimed.park(Time(0)).await;
        }
    }
    // The broker drops the pulls of an inbox that nobody listens to.
    drop(pulled);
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
async fn mend(queue: &Queue, suspects: Option<u64>) {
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
