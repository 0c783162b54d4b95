//! The limits that a task must pass before it is claimed, so that waiting costs it no attempt.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::{join_all, select_all};
use tokio::time::sleep;

use super::Shared;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::status::Named;
use crate::limit::{Permit, RateLimit, Semaphore};
use crate::protocol::layout::concurrency_key;
use crate::protocol::lease::Terms;
use crate::protocol::task::record::StoredTask;
use crate::protocol::time::Time;
use crate::store::{Cell, Delivery};
use crate::task::watch::Watch;

/// Bounds on how long a task whose key is busy is parked. A release usually wakes it sooner.
const BUSY_PAUSE: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(8));
/// How far ahead a delivery is parked while its task waits in a slot.
const WAITING_PARK: Duration = Duration::from_secs(3);

/// The limits on every task of one worker.
#[derive(Clone, Debug, Default)]
pub(super) struct Limits {
    /// Taken in the order of their names, so that no two workers hold what the other waits for.
    pub semaphores: BTreeMap<String, Semaphore>,
    pub rates: BTreeMap<String, RateLimit>,
}

impl Limits {
    pub fn check(&self) -> Result<()> {
        self.semaphores.values().try_for_each(Semaphore::check)?;
        self.rates.values().try_for_each(|rate| rate.check().map(drop))
    }

    pub fn apply_to(&self, task: &StoredTask) -> bool {
        task.submission.policy.concurrency.is_some()
            || !self.semaphores.is_empty()
            || !self.rates.is_empty()
    }
}

/// The permits that an attempt runs under.
#[derive(Default)]
pub(super) struct Permits {
    held: Vec<Permit>,
    /// When its turn under a rate limit lapses.
    start_by: Option<Time>,
}

impl Permits {
    pub fn allow_a_start(&self, now: Time) -> bool {
        self.start_by.is_none_or(|time| now < time)
            && self.held.iter().all(|permit| permit.0.loss().is_none())
    }

    pub async fn lost(&self) {
        if self.held.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.held.iter().map(|permit| Box::pin(permit.lost()))).await;
    }

    pub async fn release(self) {
        if !self.held.is_empty() {
            Box::pin(join_all(self.held.into_iter().map(Permit::release))).await;
        }
    }
}

/// `None` if the task is held back, in which case its delivery has been parked.
pub(super) async fn pass(
    shared: &Shared,
    task: &StoredTask,
    delivery: &Delivery,
) -> Result<Option<Permits>> {
    let store = &shared.store;
    let mut permits = Permits::default();
    let passed = tokio::select! {
        passed = take(shared, task, delivery, &mut permits) => passed,
        _ = shared.draining.run_until_cancelled(while_wanted(shared, task, delivery)) => Ok(Some(Duration::ZERO)),
    };
    let pause = match passed {
        Ok(None) => return Ok(Some(permits)),
        Ok(Some(pause)) => pause,
        // The fault is the limit's, so it must not be taken for a fault of the task's record.
        Err(cause) => return Err(Error::new(ErrorKind::Other, cause.to_string())),
    };
    permits.release().await;
    delivery.park((store.now() + pause).min(task.record.deadline)).await;
    Ok(None)
}

/// Collects the permits, or says how long to put the task off.
async fn take(
    shared: &Shared,
    task: &StoredTask,
    delivery: &Delivery,
    permits: &mut Permits,
) -> Result<Option<Duration>> {
    let (store, settings) = (&shared.store, &shared.settings);
    let held = |cause: &Error| cause.kind() == ErrorKind::Held;
    // A busy key must not hold a slot, or the tasks of other keys would wait behind it.
    if let Some((name, limit)) = &task.submission.policy.concurrency {
        let cell = Cell::passing(store, concurrency_key(name)?);
        let named = Named { cell, kind: "concurrency key", name: name.clone() };
        let terms =
            Terms { holder: settings.name.clone(), ttl: settings.lease, ..Terms::new(*limit) };
        match named
            .acquire(&terms, Duration::ZERO, Some((task.revision, delivery.ack_subject())))
            .await
        {
            Err(cause) if held(&cause) => {
                let pause = (BUSY_PAUSE.0 * (1 << delivery.count.min(8))).min(BUSY_PAUSE.1);
                return Ok(Some(pause.mul_f64(0.5 + rand::random::<f64>() / 2.0)));
            }
            hold => permits.held.push(Permit(hold?)),
        }
    }
    // These hold back all of the worker's tasks alike, so waiting in the slot delays no other.
    let left = || task.record.deadline.since(store.now());
    for semaphore in settings.limits.semaphores.values() {
        let semaphore = semaphore.clone().holder(&settings.name).ttl(settings.lease);
        match semaphore.acquire(left()).await {
            Err(cause) if held(&cause) => return Ok(Some(left())),
            permit => permits.held.push(permit?),
        }
    }
    if settings.limits.rates.is_empty() {
        return Ok(None);
    }
    // One reservation at a time, so that a worker which stops wastes one turn, not one for each slot.
    let _alone = shared.reserving.lock().await;
    for rate in settings.limits.rates.values() {
        match rate.take(left()).await {
            Err(cause) if held(&cause) => return Ok(Some(left())),
            lapses => permits.start_by = Some(lapses?),
        }
    }
    Ok(None)
}

/// Keeps the delivery from going to another worker, until the task is cancelled or expires.
async fn while_wanted(shared: &Shared, task: &StoredTask, delivery: &Delivery) {
    sleep(WAITING_PARK / 10).await;
    let park = async {
        loop {
            delivery.park(shared.store.now() + WAITING_PARK).await;
            sleep(WAITING_PARK / 3).await;
        }
    };
    let ended = async { Watch::start(shared.store.clone(), task.id(), None).await?.end().await };
    tokio::select! {
        () = park => {}
        _ = ended => {}
    }
}
